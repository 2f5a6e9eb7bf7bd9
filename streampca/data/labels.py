"""Labels: times, names and other values that lie along the axes of the data.

They are read by range, so that memory does not grow with the samples.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from streampca.data import boxes, times
from streampca.data.boxes import Box, Shape
from streampca.data.picked import Picked
from streampca.types import Array, DType, Indices, Mask, Span

PIECE = 2**15  # values read at a time; as Python strings they take a few megabytes


class Shown(str):
    """The text of a value that is neither text nor a number, and that a table can take back."""

    value: Any

    def __new__(cls, value: Any) -> "Shown":
        shown = super().__new__(cls, "" if value is None else value)
        shown.value = value
        return shown


@dataclass(frozen=True)
class Label:
    """A picklable recipe for values along some axes. Text has the dtype `object`."""

    dims: tuple[str, ...]
    shape: Shape
    dtype: DType
    read: Callable[[Box], Array]  # gives a masked array if the label may have gaps
    attrs: Mapping[str, Any] = field(default_factory=dict)
    chunks: Shape | None = None
    may_have_gaps: bool = False
    categories: Array | None = None
    is_ordered: bool = False
    find_piece: Callable[[], int] | None = None  # how many values to read at a time
    stored_type: Any = None  # Arrow's, for a column of a table
    find_bytes: Callable[[], int] = int  # the memory that reading takes, beside the values
    find_text: "Callable[[], Label] | None" = None  # of numbers or times from a text table

    @classmethod
    def of(
        cls, dims: tuple[str, ...], values: Array, attrs: Mapping[str, Any] | None = None
    ) -> "Label":
        """A label that holds these values in memory."""
        return cls(dims, values.shape, values.dtype, partial(_from_memory, values), attrs or {})

    @property
    def values(self) -> Array:
        """All of them, with gaps as `filled` gives them. This reads a label that is not held."""
        return self.filled(boxes.whole(self.shape))

    @property
    def is_time(self) -> bool:
        return not self.is_text and times.is_time(self.attrs)

    @property
    def is_text(self) -> bool:
        return self.dtype == object

    @property
    def is_decimal(self) -> bool:
        """Whether it is a column of decimals, which are held as text so that no digit is lost."""
        return str(self.stored_type).startswith("decimal")

    @cached_property
    def piece(self) -> int:
        """How many values to read at a time: fewer for long texts."""
        return self.find_piece() if self.find_piece else PIECE

    def pieces(self) -> Iterator[Box]:
        """The boxes in which to read it all. Each is made of whole chunks."""
        chunks = self.chunks or (1,) * len(self.shape)
        steps = boxes.grouped(self.shape, chunks, self.piece // math.prod(chunks))
        return boxes.pieces(boxes.whole(self.shape), steps)

    def in_pieces(self) -> Iterator[tuple[Span, Array, Mask]]:
        """The positions, values and gaps of a label with one axis. Empty text is a gap."""
        for box in self.pieces():
            read = self.read(box)
            values, gaps = np.ma.getdata(read), np.ma.getmaskarray(read)
            if values.dtype.kind in "fO":
                gaps = gaps | (values == "" if self.is_text else ~np.isfinite(values))
            yield box[0], values, gaps

    def filled(self, box: Box) -> Array:
        """The values in a box, with False, empty text or NaN in the gaps."""
        values = self.read(box)
        if self.is_text and values.size and isinstance(np.ma.getdata(values).flat[0], Shown):
            values = np.vectorize(str, [object])(values)
        if not np.ma.is_masked(values):
            return np.asarray(values)
        blank = {"b": False, "O": ""}.get(self.dtype.kind, np.nan)
        return np.where(np.ma.getmask(values), np.array(blank), values)

    def filled_dtype(self) -> DType:
        """The type that holds all that `filled` gives: integers with a gap need floats."""
        is_doubtful = self.may_have_gaps and self.dtype.kind in "iu"
        has_gaps = is_doubtful and any(np.ma.is_masked(self.read(box)) for box in self.pieces())
        return np.dtype(np.float64) if has_gaps else self.dtype

    def as_written(self) -> "Label":
        """Its text, if it has numbers or times that came from a text table; otherwise itself."""
        return self.find_text() if self.find_text else self

    def loaded(self) -> "Label":
        """The same label, held in memory."""
        return Label.of(self.dims, self.values, self.attrs)

    def as_one_step(self, dim: str) -> "Label":
        """A label that is a single value, put on an axis of length 1."""
        return replace(self, dims=(dim,), shape=(1,), read=partial(_repeated, self), chunks=None)

    def picked(self, picks: Mapping[str, Picked]) -> "Label":
        """The label at the picked positions of each of its axes."""
        label = self
        for axis, dim in enumerate(self.dims):
            shape = (*label.shape[:axis], picks[dim].size, *label.shape[axis + 1 :])
            read = partial(_some, label, axis, picks[dim])
            label = replace(label, shape=shape, read=read, chunks=None)
        return replace(label, find_text=self.find_text and partial(_picked_text, self, picks))

    def taken(self, positions: Indices) -> "Label":
        """These positions of a label with one axis, in memory. A negative one gives a gap."""
        values: Array = np.ma.masked_array(self.read(boxes.whole(self.shape)))[positions]
        values[positions < 0] = np.ma.masked
        return self.holding(values)

    def holding(self, values: Array) -> "Label":
        """A label like this one, with these values in memory in place of its own."""
        has_gaps = np.ma.is_masked(values)
        read = partial(_from_memory, values if has_gaps else np.ma.getdata(values))
        held = replace(self, shape=values.shape, dtype=values.dtype, read=read, chunks=None)
        return replace(held, may_have_gaps=has_gaps or self.may_have_gaps, find_text=None)

    def blank(self, length: int) -> "Label":
        """A label of the same type that has nothing but gaps."""
        read = partial(_gaps, self.dtype)
        blank = replace(self, shape=(length,), read=read, chunks=None, may_have_gaps=True)
        return replace(blank, find_text=self.find_text and partial(_blank_text, self, length))

    def with_gaps(self, mask: "Label") -> "Label":
        return replace(self, read=partial(_masked, self, mask), may_have_gaps=True)

    def as_codes_of(self, categories: Array, is_ordered: bool) -> "Label":
        """The categories that these integers pick. A negative one is a gap."""
        read = partial(_picked, self, np.append(categories, np.zeros(1, categories.dtype)))
        label = replace(self, dtype=categories.dtype, read=read, may_have_gaps=True)
        return replace(label, categories=categories, is_ordered=is_ordered)


def constant(dim: str, value: Array, length: int) -> Label:
    """A label that has one value all along an axis, and takes no memory."""
    return Label.of((dim,), np.broadcast_to(value, length))


def first_difference(own: Array, theirs: Array) -> str | None:
    """Where the values of two labels first differ, as the end of a message; or None."""
    if own.shape != theirs.shape:
        return f" of shape {own.shape}, not {theirs.shape}"
    if own.dtype != object and theirs.dtype != object and "f" in own.dtype.kind + theirs.dtype.kind:
        # One grid may be stored as float32 in one file and as float64 in another.
        margin = 2e-7 * np.abs(own[np.isfinite(own)]).max(initial=0)
        same = np.isclose(own, theirs, rtol=0, atol=margin, equal_nan=True)
    elif not (same := own == theirs).all() and own.dtype == theirs.dtype == object:
        same |= _made_unique(own) == _made_unique(theirs)
    if same.all():
        return None
    at = np.unravel_index(np.argmin(same), same.shape)
    return f"[{', '.join(map(str, at))}] = {own.item(at)!r}, not {theirs.item(at)!r}"


def _made_unique(names: Array) -> Array:
    """Gene symbols repeat in 10x files, and anndata numbers the repeats: TBCE, TBCE-1."""
    seen, unique = Counter[str](), []
    for name in names.flat:
        unique.append(f"{name}-{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return np.array(unique, object).reshape(names.shape)


def joined(inputs: Sequence[Mapping[str, Label]], dim: str) -> dict[str, Label]:
    """The labels of inputs stacked along `dim`: those that all have, and agree about."""
    shared = [name for name in inputs[0] if all(name in labels for labels in inputs)]
    found = {name: _joined([labels[name] for labels in inputs], dim) for name in shared}
    return {name: label for name, label in found.items() if label}


def _joined(parts: Sequence[Label], dim: str) -> Label | None:
    if len(parts) == 1:
        return parts[0]
    if len({(part.dims, part.is_text) for part in parts}) > 1:
        return None
    # Times go into the finest of the units, so that whole numbers stay whole.
    finest = min(parts, key=lambda part: times.time_step(part.attrs))
    converted = [found for part in parts if (found := _in_units_of(part, finest))]
    if len(converted) < len(parts):
        return None
    if dim not in finest.dims:
        return finest if all(_is_same(part, finest) for part in converted) else None
    axis = finest.dims.index(dim)
    starts = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    dtype = np.result_type(*{part.dtype for part in converted})
    # Times are in the type of the finest now. Text stands for values of any type.
    kinds = {part.stored_type if part.is_text else part.dtype for part in parts}
    has_text = all(part.find_text for part in parts)
    return Label(
        finest.dims,
        (*finest.shape[:axis], starts[-1], *finest.shape[axis + 1 :]),
        dtype,
        partial(_concatenated, converted, starts, axis, dtype),
        finest.attrs,
        max((part.chunks for part in parts if part.chunks), key=math.prod, default=None),
        any(part.may_have_gaps for part in parts),
        find_piece=partial(_least_piece, parts),
        stored_type=finest.stored_type if len(kinds) == 1 and finest.dtype == dtype else None,
        find_bytes=partial(_most_bytes, parts),
        find_text=partial(_joined_text, parts, dim) if has_text else None,
    )


def _picked_text(label: Label, picks: Mapping[str, Picked]) -> Label:
    return label.as_written().picked(picks)


def _blank_text(label: Label, length: int) -> Label:
    return label.as_written().blank(length)


def _joined_text(parts: Sequence[Label], dim: str) -> Label:
    text = _joined([part.as_written() for part in parts], dim)
    assert text is not None
    return text


def _most_bytes(parts: Sequence[Label]) -> int:
    return max(part.find_bytes() for part in parts)


def _least_piece(parts: Sequence[Label]) -> int:
    return min(part.piece for part in parts)


def _in_units_of(label: Label, other: Label) -> Label | None:
    if not math.prod(label.shape) or times.have_same_units(label.attrs, other.attrs):
        return label
    if not times.is_time(label.attrs) or not times.is_time(other.attrs):
        return None
    read = partial(_converted, label, other.attrs)
    # Only the values tell whether they stay whole numbers.
    dtype = np.result_type(*{read(box).dtype for box in label.pieces()})
    return replace(label, dtype=dtype, read=read, attrs=other.attrs)


def _is_same(label: Label, other: Label) -> bool:
    return label.shape == other.shape and not any(
        first_difference(label.filled(box), other.filled(box)) for box in label.pieces()
    )


def _from_memory(values: Array, box: Box) -> Array:
    return np.asanyarray(values[boxes.slices(box)], values.dtype)


def _gaps(dtype: DType, box: Box) -> Array:
    return np.ma.masked_array(np.full(box[0].size, "" if dtype.kind == "O" else 0, dtype), True)


def _repeated(label: Label, box: Box) -> Array:
    return np.full(box[0].size, label.filled(()), label.dtype)


def _some(label: Label, axis: int, picked: Picked, box: Box) -> Array:
    positions, found = picked.positions(box[axis]), []
    for run in np.split(positions, np.flatnonzero(np.diff(positions // label.piece)) + 1):
        span = Span(int(run[0]), int(run[-1]) + 1) if run.size else Span(0, 0)
        found.append(label.read((*box[:axis], span, *box[axis + 1 :])).take(run - span.start, axis))
    return _end_to_end(found, axis)


def _end_to_end(pieces: list[Array], axis: int) -> Array:
    join: Any = np.ma.concatenate if any(map(np.ma.isMaskedArray, pieces)) else np.concatenate
    values: Array = join(pieces, axis)
    return values


def _masked(values: Label, mask: Label, box: Box) -> Array:
    return np.ma.masked_array(values.read(box), mask.read(box))


def _picked(codes: Label, categories: Array, box: Box) -> Array:
    numbers = codes.read(box)
    return np.ma.masked_array(categories[numbers], numbers < 0)


def _converted(label: Label, attrs: Mapping[str, Any], box: Box) -> Array:
    read = label.read(box)
    values = times.converted(np.ma.filled(read, 0), label.attrs, attrs)
    return np.ma.masked_array(values, np.ma.getmask(read)) if np.ma.is_masked(read) else values


def _concatenated(
    parts: Sequence[Label], starts: Sequence[int], axis: int, dtype: DType, box: Box
) -> Array:
    found = [np.empty((*boxes.shape_of(box[:axis]), 0, *boxes.shape_of(box[axis + 1 :])), dtype)]
    for at, own, _ in boxes.parts(box[axis], starts):
        found.append(parts[at].read((*box[:axis], own, *box[axis + 1 :])))
    return _end_to_end(found, axis)
