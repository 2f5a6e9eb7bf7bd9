"""Where the values of a virtual HDF5 dataset are."""

import itertools
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import h5py
import numpy as np

from streampca.data import boxes
from streampca.data.boxes import Box, Shape
from streampca.files.location import Location
from streampca.types import Span, ceil_div

_UNLIMITED = h5py.h5s.UNLIMITED


class Piece(NamedTuple):
    """Values that come from one source."""

    file: Location
    dataset: str
    bounds: Box  # in the virtual dataset
    size: int
    selection: Any  # in the source
    space: Any  # the selection in the virtual dataset, of which it may be one block

    def fits(self, source: Any) -> bool:
        if self.selection.get_select_type() != h5py.h5s.SEL_HYPERSLABS or _slab(self.selection):
            return bool(source.size >= self.size)
        last = self.selection.get_select_bounds()[1]
        return len(last) == source.ndim and bool(np.less(last, source.shape).all())

    def blocks(self) -> Iterator[Box]:
        """The boxes of the virtual dataset that it fills."""
        if self.size == math.prod(boxes.shape_of(self.bounds)):
            yield self.bounds
        elif self.space.is_regular_hyperslab():
            axes = zip(self.bounds, *self.space.get_regular_hyperslab(), strict=True)
            sides = [
                [
                    Span(at, min(at + block, span.stop))
                    for at in range(span.start, span.stop, stride)
                ]
                if count > 1
                else [span]
                for span, _, stride, count, block in axes
            ]
            yield from itertools.product(*sides)
        else:
            for low, high in self.space.get_select_hyper_blocklist().tolist():
                yield _box(low, high)

    def mapped(self, regions: Iterable[Box], shape: Shape) -> Iterator[Box] | None:
        """Where regions of a source of this shape lie in the virtual dataset.

        None unless it maps a box to one of the same shape, axes of length 1 aside.
        """
        taken = boxes.whole(shape)
        if self.selection.get_select_type() == h5py.h5s.SEL_HYPERSLABS:
            if _slab(self.selection):
                return None
            taken = _box(*self.selection.get_select_bounds())
        ours, theirs = (
            [axis for axis, span in enumerate(box) if span.size > 1] for box in (self.bounds, taken)
        )
        sizes = [taken[axis].size for axis in theirs]
        if sizes != [self.bounds[axis].size for axis in ours] or math.prod(sizes) != self.size:
            return None

        def moved(region: Box) -> Box:
            box = [*self.bounds]
            for own, other in zip(ours, theirs, strict=True):
                box[own] = region[other].shifted(box[own].start - taken[other].start)
            return tuple(box)

        inside = (tuple(map(Span.overlap, region, taken)) for region in regions)
        return (moved(region) for region in inside if all(boxes.shape_of(region)))


def _box(low: Sequence[int], high: Sequence[int]) -> Box:
    """The box with these first and last positions."""
    return tuple(Span(a, b + 1) for a, b in zip(low, high, strict=True))


def pieces(dataset: Any, virtual: Location) -> Iterator[Piece]:
    for space, file, name, selection in dataset.virtual_sources():
        is_pattern = "%b" in (file + name).replace("%%", "")
        for number, (bounds, size) in enumerate(_regions(space, dataset.shape, is_pattern)):
            found = _source_file(virtual, _expanded(file, number))
            yield Piece(found, _expanded(name, number), bounds, size, selection, space)


def _slab(space: Any) -> list[tuple[int, int, int, int]]:
    """The start, stride, count and block along each axis, of a selection that is unlimited."""
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS or not space.is_regular_hyperslab():
        return []
    axes = list(zip(*space.get_regular_hyperslab(), strict=True))
    return axes if any(_UNLIMITED in axis for axis in axes) else []


def _regions(space: Any, shape: Shape, is_pattern: bool) -> Iterator[tuple[Box, int]]:
    """Each block of an unlimited selection has a source of its own, if their name is a pattern."""
    if not (axes := _slab(space)):
        yield _box(*space.get_select_bounds()), space.get_select_npoints()
        return
    grows = next(at for at, axis in enumerate(axes) if _UNLIMITED in axis)
    start, stride, _, block = axes.pop(grows)
    across = [Span(first, first + (n - 1) * step + size) for first, step, n, size in axes]
    width, end = math.prod(n * size for _, _, n, size in axes), shape[grows]
    if is_pattern:
        blocks = [(Span(at, min(at + block, end)), block) for at in range(start, end, stride)]
    elif block == _UNLIMITED:
        blocks = [(Span(start, end), end - start)]
    else:
        count = ceil_div(end - start, stride)
        gaps = (count - 1) * (stride - block)
        blocks = [(Span(start, end), min(count * block, end - start - gaps))]
    for span, length in blocks:
        if span.size > 0:
            yield (*across[:grows], span, *across[grows:]), length * width


def _expanded(name: str, number: int) -> str:
    return re.sub("%[b%]", lambda found: str(number) if found[0] == "%b" else "%", name)


def _source_file(virtual: Location, name: str) -> Location:
    """The first of the places where HDF5 looks; if it is in none, the one beside the file."""
    if name == ".":
        return virtual
    if os.path.isabs(name) and not os.path.exists(name):
        name = os.path.basename(name)
    beside, behind_link = os.path.dirname(virtual.url), os.path.dirname(virtual.canonical)
    given = os.environ.get("HDF5_VDS_PREFIX", "").replace("${ORIGIN}", beside).split(":")
    paths = [os.path.join(f, name) for f in (*filter(None, given), beside, ".", behind_link)]
    found = next(filter(os.path.exists, paths), os.path.join(beside, name))
    # The system resolves links before "..", which abspath would get wrong.
    return Location.of(os.path.realpath(found) if ".." in name else found, None)
