"""An array without the chunks that a job has no use for."""

import itertools
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from streampca.data import boxes
from streampca.data.arrays import ReadBox, StoredArray
from streampca.data.boxes import Box
from streampca.types import Array, Indices, Span

_MOST_RUNS = 8  # on one axis; each takes a read of its own
_WORTHWHILE = 0.8  # the share of an axis that may be left


@dataclass(frozen=True, kw_only=True)
class _Sliced(StoredArray):
    """On each axis, some runs of whole chunks, laid end to end."""

    whole: StoredArray
    runs: tuple[tuple[Span, ...], ...]

    @property
    def reads_in_place(self) -> bool:
        return self.whole.reads_in_place and math.prod(map(len, self.runs)) == 1

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        def read(box: Box, out: Array) -> None:
            for parts in itertools.product(*map(_parts, box, self.runs)):
                own, stored = zip(*parts, strict=True)
                if own == box:
                    read_whole(stored, out)
                else:
                    read_whole(stored, piece := np.empty(boxes.shape_of(own), self.dtype))
                    out[boxes.slices(own, box)] = piece

        with self.whole.open() as read_whole:
            yield read


def sliced(
    array: StoredArray, used: Mapping[int, Indices]
) -> tuple[StoredArray, dict[int, Indices]]:
    """With just the chunks that hold these positions of some axes, and where those then lie."""
    runs: list[tuple[Span, ...]] = [(Span(0, length),) for length in array.shape]
    moved = dict(used)
    for axis, positions in used.items():
        step, length = array.chunks[axis], array.shape[axis]
        chunks = np.unique(positions // step)
        if (groups := np.split(chunks, np.flatnonzero(np.diff(chunks) > 1) + 1))[_MOST_RUNS:]:
            groups = [chunks := np.arange(chunks[0], chunks[-1] + 1)]
        if len(chunks) * step <= _WORTHWHILE * length:
            runs[axis] = tuple(
                Span(int(g[0]) * step, min(length, int(g[-1] + 1) * step)) for g in groups
            )
            moved[axis] = np.searchsorted(chunks, positions // step) * step + positions % step
    shape = tuple(sum(run.size for run in axis) for axis in runs)
    if shape == array.shape:
        return array, moved
    return _Sliced.like(array, shape=shape, holes=None, whole=array, runs=tuple(runs)), moved


def _parts(span: Span, runs: tuple[Span, ...]) -> Iterator[tuple[Span, Span]]:
    """The share of `span` in each run, as it is numbered here and in the whole."""
    start = 0
    for run in runs:
        if (own := span.overlap(Span(start, start + run.size))).size:
            yield own, own.shifted(run.start - start)
        start += run.size
