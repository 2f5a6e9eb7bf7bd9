"""Which stored values of an array are no data: as its file declares, or as the user says.

Chunks that were never written count too, though HDF5 and Zarr read them as the fill value.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.data import boxes
from streampca.data.arrays import LiveArray, StoredArray
from streampca.data.boxes import Shape
from streampca.data.holes import Holes
from streampca.data.reading import Reading
from streampca.data.source import Altered, Flattened, Source
from streampca.doubts import advice, doubt
from streampca.errors import InputError
from streampca.read.conventions import packing
from streampca.read.formats.container import Node
from streampca.types import FLOAT32, ROWS, Array, Layout, Mask, Scaling, Span

_DOUBT = "absent-chunks"
_MOST_PIECES_SEARCHED = 256


def as_declared(node: Node, reading: Reading) -> Node:
    """Without a fill value of zero that the user has said is no gap."""
    is_overruled = _fills_zeros(node) and "zero-fill" in reading.accept
    return replace(node, implied_fill=None) if is_overruled else node


def decoded(raw: Source, node: Node, label: str, reading: Reading) -> tuple[Source, list[str]]:
    """The values, with NaN in the gaps; and what an error about a gap should add."""
    if raw.is_sparse:
        if reading.nodata == 0:
            raise InputError(f"{label} is sparse, so --nodata 0 would need it dense; store it so")
        return (_Screened(raw, partial(np.equal, reading.nodata)) if reading.nodata else raw), []

    notes = []
    if _fills_zeros(node) and reading.nodata != 0 and not reading.is_by_position:
        raw = _Screened(raw, partial(_doubt_zeros, label), 0)
    elif (implied := packing.implied_fill(node)) and implied.advice:
        notes.append(implied.advice)
    source = packing.decoding(raw, node, reading.nodata)
    if (valid := packing.valid_range(node)) and "valid-range" not in reading.accept:
        source = _Screened(source, valid)
        notes.append(f"a value outside its {valid.declared} is a gap; {advice('valid-range')}")
    return source, notes


def _fills_zeros(node: Node) -> bool:
    """Zarr 2 gives every array the fill value 0 unasked, and xarray reads that as a gap."""
    implied = packing.implied_fill(node)
    return implied is not None and implied.value == 0 and "scale_factor" not in node.attrs


def _doubt_zeros(label: str, values: Array) -> Mask:
    if not values.all():
        problem = f"{label} has zeros, and its Zarr fill_value is 0, so they may be gaps"
        doubt("zero-fill", (), problem, "if they are, use --nodata 0")
    return np.zeros(1, bool)


def with_absent_chunks(
    source: Source,
    arrays: Sequence[StoredArray],
    sample_axes: tuple[int, ...],
    node: Node,
    label: str,
    reading: Reading,
) -> tuple[Source, str]:
    """The decoded source, and what to add to an error about a gap in it.

    A sample that lies wholly in absent chunks becomes a gap. One that lies partly in them is a
    doubt, unless the stored values include the fill value: writers leave out chunks of only that.
    """
    array, holes = arrays[0], arrays[0].holes
    if _DOUBT in reading.accept:
        return source, ""
    if source.is_sparse:
        if arrays[1].holes or (holes and not np.isnan(holes.fills).all()):
            problem = f"chunks of the sparse matrix {label} are absent, so entries may be lost"
            doubt(_DOUBT, reading.accept, problem, "restore them")
        return source, ""
    if holes is None or all(_is_gap(fill, array, node, reading) for fill in holes.fills):
        return source, ""

    samples = holes.occupied(sample_axes)
    features = holes.occupied([a for a in range(len(array.shape)) if a not in sample_axes])
    is_ragged = holes.n_stored < np.count_nonzero(samples) * np.count_nonzero(features)
    if not holes.is_exact or (is_ragged and not _holds_fill(array, holes)):
        problem = (
            f"parts of some samples of {label} are absent, and would read as the fill value "
            f"{holes.fills[-1]}, so they may be lost"
        )
        doubt(_DOUBT, reading.accept, problem, "restore them")
    if samples.all():
        return source, ""
    shape, steps = (tuple(each[a] for a in sample_axes) for each in (holes.shape, holes.steps))
    note = f"some samples are absent (never written, or lost); {advice(_DOUBT)}"
    return _WithAbsentSamples(source, shape, steps, samples), note


def _is_gap(fill: Any, array: StoredArray, node: Node, reading: Reading) -> bool:
    one = Flattened(LiveArray.of(np.full((1, 1), fill, array.dtype)), (0,))
    return bool(np.isnan(packing.decoding(one, node, reading.nodata).read_rows(Span(0, 1))).all())


def _holds_fill(array: StoredArray, holes: Holes) -> bool:
    """Whether the fill value occurs among the first stored values."""
    pieces = itertools.chain.from_iterable(map(array.pieces, holes.stored()))
    with array.open() as read:
        for piece in itertools.islice(pieces, _MOST_PIECES_SEARCHED):
            read(piece, values := np.empty(boxes.shape_of(piece), array.dtype))
            if any((values == fill).any() for fill in holes.fills):
                return True
    return False


class _Screened(Altered):
    """A source with `gap` in place of the values that `is_gap` marks."""

    work_bytes = 3

    def __init__(self, raw: Source, is_gap: Callable[[Array], Mask], gap: float = np.nan) -> None:
        super().__init__(raw, np.promote_types(raw.dtype, FLOAT32) if np.isnan(gap) else raw.dtype)
        self._is_gap, self._gap = is_gap, gap

    @property
    def packed(self) -> tuple[Source, Scaling] | None:
        if not (isinstance(self._is_gap, packing.ValidRange) and (packed := self.raw.packed)):
            return None
        raw, scaling = packed
        if np.isnan(scaling.fill):
            return None
        return _Screened(raw, self._is_gap.packed(scaling), scaling.fill), scaling

    def alter(self, rows: Span, values: Array, out: Array) -> None:
        out[...] = values
        np.copyto(out, self._gap, where=self._is_gap(out))


class _WithAbsentSamples(Altered):
    """A dense source with NaN in the samples that are not stored.

    The sample axes, of the shape `lengths`, are a grid of cells of the shape `steps`.
    """

    def __init__(self, raw: Source, lengths: Shape, steps: Shape, is_stored: Mask) -> None:
        super().__init__(raw, np.promote_types(raw.dtype, FLOAT32))
        self._lengths, self._steps, self._is_stored = lengths, steps, is_stored

    def layout(self, axis: int) -> Layout:
        layout = super().layout(axis)
        line_bytes, read_bytes = layout.line_bytes, layout.read_bytes + self._is_stored.size
        index_bytes = 16 * (1 + len(self._lengths))  # for each row
        if axis == ROWS:
            line_bytes += index_bytes
        else:
            read_bytes += index_bytes * self.shape[0]
        return replace(layout, line_bytes=line_bytes, read_bytes=read_bytes)

    def alter(self, rows: Span, values: Array, out: Array) -> None:
        out[...] = values
        out[~self._stored_among(rows)] = np.nan

    def _stored_among(self, rows: Span) -> Mask:
        if not self._lengths:  # the whole array is one sample
            return np.full(rows.size, self._is_stored)
        index = np.unravel_index(np.arange(*rows), self._lengths)
        cells = tuple(at // step for at, step in zip(index, self._steps, strict=True))
        return self._is_stored[cells]
