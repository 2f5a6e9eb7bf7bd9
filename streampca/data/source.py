"""Sources: n × d matrices that yield blocks, and the views that make them from stored arrays."""

import bisect
import copy
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import cached_property, reduce
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
import scipy.sparse

from streampca.data import boxes
from streampca.data.arrays import StoredArray, opened_in_turn, with_used_chunks
from streampca.types import (
    FLOAT64,
    ROWS,
    Array,
    Csr,
    DType,
    Indices,
    Layout,
    Matrix,
    Scaling,
    Segment,
    Span,
)

if TYPE_CHECKING:
    from streampca.data.calls import Calls

ReadBlock: TypeAlias = Callable[[Span, Span, Array | None], Matrix]
"""Reads rows × columns. A dense source fills the C-contiguous array if one is given; a sparse one
returns float64 CSR with sorted, distinct indices. The caller may overwrite the result."""


class Source(ABC):
    """A picklable recipe for a matrix."""

    shape: tuple[int, int]
    dtype: DType
    is_sparse = False

    @abstractmethod
    def layout(self, axis: int) -> Layout: ...

    @abstractmethod
    def open(self) -> AbstractContextManager[ReadBlock]: ...

    @property
    def packed(self) -> "tuple[Source, Scaling] | None":
        """The integers that its values are scaled from, if one scaling serves them all."""
        return None

    @property
    def calls(self) -> "Calls | None":
        """The same matrix as two-bit genotype calls, if it is made of nothing else."""
        return None

    def read_rows(self, rows: Span) -> Matrix:
        with self.open() as read:
            return read(rows, Span(0, self.shape[1]), None)

    def dense_rows(self, spans: Iterable[Span]) -> Iterator[Array]:
        """The rows of each span as a dense array."""
        with self.open() as read:
            for rows in spans:
                block = read(rows, Span(0, self.shape[1]), None)
                yield block if isinstance(block, np.ndarray) else block.toarray()

    def narrowed(self, columns: Indices) -> "tuple[Source, Indices]":
        """A source with these columns that may decode fewer others, and where it has them."""
        return self, columns

    def _block(self, rows: Span, columns: Span, out: Array | None) -> Array:
        return np.empty((rows.size, columns.size), self.dtype) if out is None else out


class Flattened(Source):
    """An N-d array with some axes as the samples and the others, in C order, as the features."""

    def __init__(self, array: StoredArray, sample_axes: tuple[int, ...]) -> None:
        self._array = array
        feature_axes = tuple(a for a in range(len(array.shape)) if a not in sample_axes)
        self._axes = sample_axes, feature_axes
        self._order = sample_axes + feature_axes
        self._shapes = [tuple(array.shape[a] for a in axes) for axes in self._axes]
        self.shape = math.prod(self._shapes[0]), math.prod(self._shapes[1])
        self.dtype = array.dtype

    def layout(self, axis: int) -> Layout:
        array = self._array
        step = boxes.chunk_step(
            self._shapes[axis], tuple(array.chunks[a] for a in self._axes[axis])
        )
        line_bytes = self.shape[1 - axis] * self.dtype.itemsize
        copies = 1 if array.reads_in_place else 2
        if axis != ROWS or not self._is_in_order:  # it is read first, and then rearranged
            copies += 1
        return Layout(
            (Segment(self.shape[axis], step),),
            copies * line_bytes,
            array.scratch_bytes,
            line_bytes / array.rate,
            seams=array.seams if self._axes[axis] == (0,) else (),
        )

    def narrowed(self, columns: Indices) -> tuple[Source, Indices]:
        if not self._axes[1]:
            return self, columns
        used = dict(zip(self._axes[1], np.unravel_index(columns, self._shapes[1]), strict=True))
        array, moved = with_used_chunks(self._array, used)
        narrow = Flattened(array, self._axes[0])
        return narrow, np.asarray(np.ravel_multi_index([*moved.values()], narrow._shapes[1]))

    @property
    def _is_in_order(self) -> bool:
        return list(self._order) == sorted(self._order)

    @contextmanager
    def open(self) -> Iterator[ReadBlock]:
        in_order, stored_order = self._is_in_order, np.argsort(self._order)

        def read(rows: Span, columns: Span, out: Array | None) -> Matrix:
            out = self._block(rows, columns, out)
            row_boxes = boxes.cover(rows, self._shapes[0])
            column_boxes = boxes.cover(columns, self._shapes[1])
            for (down, samples), (across, features) in itertools.product(row_boxes, column_boxes):
                wanted = samples + features
                target = out[boxes.slices((down, across), (rows, columns))]
                target = target.reshape(boxes.shape_of(wanted))  # only splits axes, so a view
                if in_order and target.flags.c_contiguous:
                    read_box(wanted, target)
                else:
                    box = tuple(wanted[axis] for axis in stored_order)
                    stored = np.empty(boxes.shape_of(box), self.dtype)
                    read_box(box, stored)
                    target[...] = stored.transpose(self._order)
            return out

        with self._array.open() as read_box:
            yield read


class Stack(Source):
    """Sources one below another. Only one is open at a time."""

    def __init__(self, members: Sequence[Source]) -> None:
        self._members = members
        self.starts = [0, *itertools.accumulate(member.shape[0] for member in members)]
        self.shape = self.starts[-1], members[0].shape[1]
        self.dtype = reduce(np.promote_types, (member.dtype for member in members))
        self.is_sparse = any(member.is_sparse for member in members)
        self._layouts: dict[int, Layout] = {}

    @cached_property
    def packed(self) -> tuple[Source, Scaling] | None:
        found = [each for member in self._members if (each := member.packed)]
        kinds = {(raw.dtype, repr(scaling)) for raw, scaling in found}  # NaN equals nothing
        if len(found) < len(self._members) or len(kinds) > 1:
            return None
        return Stack([raw for raw, _ in found]), found[0][1]

    @property
    def calls(self) -> "Calls | None":
        found = [each for member in self._members if (each := member.calls)]
        return found[0].below(found[1:]) if len(found) == len(self._members) else None

    def layout(self, axis: int) -> Layout:
        if axis not in self._layouts:  # planning asks often, and there may be thousands of members
            self._layouts[axis] = self._joined_layout(axis)
        return self._layouts[axis]

    def _joined_layout(self, axis: int) -> Layout:
        members = [member for member in self._members if member.shape[0]] or self._members
        layouts = [member.layout(axis) for member in members]
        sizes = [
            layout.line_bytes + self._conversion_bytes(member) * member.shape[1 - axis]
            for member, layout in zip(members, layouts, strict=True)
        ]
        if axis == ROWS:
            segments = tuple(segment for layout in layouts for segment in layout.segments)
            seconds = sum(x.line_seconds * x.length for x in layouts) / max(1, self.shape[0])
            starts = itertools.accumulate((x.length for x in layouts), initial=0)
            seams = tuple(
                at + seam for x, at in zip(layouts, starts, strict=False) for seam in x.seams
            )
        else:
            segments = max((layout.segments for layout in layouts), key=lambda s: s[0].step)
            seconds, seams = sum(layout.line_seconds for layout in layouts), ()
        line_bytes = max(sizes) if axis == ROWS else sum(sizes)
        density = None
        if self.is_sparse:
            density = max(1.0 if x.density is None else x.density for x in layouts)
            line_bytes *= min(len(members), 2)  # joining the pieces copies them
        read_bytes = max(layout.read_bytes for layout in layouts)
        return Layout(segments, line_bytes, read_bytes, seconds, density, seams)

    def _conversion_bytes(self, member: Source) -> int:
        if self.is_sparse:
            return 0 if member.is_sparse else 40
        return 0 if member.dtype == self.dtype else self.dtype.itemsize

    def member_at(self, row: int) -> int:
        return bisect.bisect_right(self.starts, row) - 1

    def split(self, rows: Span) -> Iterator[tuple[int, Span]]:
        """Each member that holds some of `rows`, and which of its own rows those are."""
        return ((index, own) for index, own, _ in boxes.parts(rows, self.starts))

    @contextmanager
    def open(self) -> Iterator[ReadBlock]:
        def read_dense(rows: Span, columns: Span, out: Array | None) -> Matrix:
            out = self._block(rows, columns, out)
            for index, own, place in boxes.parts(rows, self.starts):
                if self._members[index].dtype == self.dtype:
                    reader(index)(own, columns, out[place.slice])
                else:
                    out[place.slice] = reader(index)(own, columns, None)
            return out

        def read_sparse(rows: Span, columns: Span, out: Array | None) -> Matrix:
            pieces = [reader(index)(own, columns, None) for index, own in self.split(rows)]
            pieces = [scipy.sparse.csr_array(piece.astype(FLOAT64, copy=False)) for piece in pieces]
            return pieces[0] if len(pieces) == 1 else scipy.sparse.vstack(pieces, format="csr")

        with opened_in_turn(self._members) as reader:
            yield read_sparse if self.is_sparse else read_dense


class Altered(Source):
    """Another source with its values changed one by one: unpacked, or made gaps."""

    work_bytes = 0  # that `alter` takes for each value

    def __init__(self, raw: Source, dtype: DType) -> None:
        self.raw, self.dtype = raw, dtype
        self.shape, self.is_sparse = raw.shape, raw.is_sparse

    @abstractmethod
    def alter(self, rows: Span, values: Array, out: Array) -> None:
        """Fill `out` from the raw values of these rows. The two may be one array."""

    def narrowed(self, columns: Indices) -> tuple[Source, Indices]:
        narrow = copy.copy(self)
        narrow.raw, columns = self.raw.narrowed(columns)
        narrow.shape = narrow.raw.shape
        return narrow, columns

    def layout(self, axis: int) -> Layout:
        layout = self.raw.layout(axis)
        if self.is_sparse:
            return replace(layout, line_bytes=layout.line_bytes * 9 // 8)
        copied = 0 if self.dtype == self.raw.dtype else self.dtype.itemsize
        more = self.shape[1 - axis] * (self.work_bytes + copied)
        return replace(layout, line_bytes=layout.line_bytes + more)

    @contextmanager
    def open(self) -> Iterator[ReadBlock]:
        def read_dense(rows: Span, columns: Span, out: Array | None) -> Matrix:
            out = self._block(rows, columns, out)
            values = read_raw(rows, columns, out if self.dtype == self.raw.dtype else None)
            self.alter(rows, values, out)
            return out

        def read_sparse(rows: Span, columns: Span, out: Array | None) -> Matrix:
            block: Csr = read_raw(rows, columns, None)
            self.alter(rows, block.data, block.data)
            return block

        with self.raw.open() as read_raw:
            yield read_sparse if self.is_sparse else read_dense
