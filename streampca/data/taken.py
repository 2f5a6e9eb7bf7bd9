"""The view that selects and matches: some rows of a source, and its columns in any order."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np
import scipy.sparse

from streampca.data.picked import Picked
from streampca.data.source import ReadBlock, Source
from streampca.types import (
    COLUMNS,
    FLOAT32,
    ROWS,
    Array,
    Csr,
    Indices,
    Layout,
    Matrix,
    Segment,
    Span,
    ceil_div,
)

_SMALL_CHUNK = 2**18  # bytes; blocks need not follow these
_LARGE_CHUNK = 2**24  # a piece of one is read, as the block's size allows
_CALL_SECONDS = {False: 2e-5, True: 3e-4}  # what one more read costs, if dense and if sparse


def taken(source: Source, rows: Picked | None = None, columns: Indices | None = None) -> Source:
    """Some rows and columns of a source. Column −1 is zeros if it is sparse, and else gaps."""
    columns = np.arange(source.shape[1]) if columns is None else columns
    rows = None if rows and rows.size == rows.length else rows
    if rows is None and np.array_equal(columns, np.arange(source.shape[1])):
        return source
    if calls := source.calls:  # they are picked from while they are still packed
        people = rows.positions(Span(0, rows.size)) if rows else np.arange(source.shape[0])
        if calls := calls.with_people(people):
            return calls.with_variants(columns)
    if isinstance(source, _Taken):  # one view copies less than two
        rows = source.rows.then(rows) if source.rows and rows else rows or source.rows
        columns = np.where(columns < 0, -1, source.columns[columns])
        source = source.whole
    columns, is_there = columns.copy(), columns >= 0
    if is_there.any():
        source, columns[is_there] = source.narrowed(columns[is_there])
    return _Taken(source, rows, columns)


class _Taken(Source):
    """Reads runs of rows of the whole, and passes over chunks that hold none of its own."""

    def __init__(self, whole: Source, rows: Picked | None, columns: Indices) -> None:
        self.whole, self.rows, self.columns = whole, rows, columns
        self.shape = rows.size if rows else whole.shape[0], len(columns)
        self.is_sparse = whole.is_sparse
        has_gaps = (columns < 0).any() and not whole.is_sparse
        self.dtype = np.promote_types(whole.dtype, FLOAT32) if has_gaps else whole.dtype

    @cached_property
    def _step(self) -> int:
        return max(1, *(min(segment) for segment in self.whole.layout(ROWS).segments))

    @cached_property
    def _counts(self) -> Indices:
        """How many of its rows lie in each chunk of the whole that has any."""
        pieces = self.rows.pieces() if self.rows else [np.arange(0)]
        size = ceil_div(self.whole.shape[0], self._step)
        counts = sum(np.bincount(piece // self._step, minlength=size) for piece in pieces)
        return np.extract(counts, counts)

    @cached_property
    def _chunk_bytes(self) -> int:
        return self._step * self.whole.layout(ROWS).line_bytes

    @cached_property
    def _reach(self) -> int:
        """How many rows of the whole a read may span for each of its own."""
        if not self.rows or self._chunk_bytes <= _LARGE_CHUNK:
            return 1
        return ceil_div(len(self._counts) * self._step, self.rows.size)

    def layout(self, axis: int) -> Layout:
        whole, (n_rows, width) = self.whole.layout(axis), self.shape
        spare = self._chunk_bytes if self._chunk_bytes <= _LARGE_CHUNK else 0
        across = self.shape[1 - axis] * self.dtype.itemsize
        if axis == COLUMNS:
            steps = np.abs(np.diff(self.columns[self.columns >= 0]))
            is_scattered = steps.size and np.median(steps) > 8  # then each block reads them all
            step = width if is_scattered else min(width, whole.segments[0].step)
            line_bytes = whole.line_bytes + (48 * n_rows if self.is_sparse else 2 * across)
            spare += self.whole.layout(ROWS).line_bytes
            sizes = line_bytes, whole.read_bytes + spare
            return Layout((Segment(width, step),), *sizes, whole.line_seconds, whole.density)
        own = 2 * whole.line_bytes if self.is_sparse else 2 * across
        line_bytes = self._reach * whole.line_bytes + own + 32
        segments, seconds = self._segments(whole), whole.line_seconds + 1e-10 * own
        seams = tuple(map(self.rows.count_before, whole.seams)) if self.rows else whole.seams
        return Layout(segments, line_bytes, whole.read_bytes + spare, seconds, whole.density, seams)

    def _segments(self, whole: Layout) -> tuple[Segment, ...]:
        if not self.rows:
            return whole.segments
        if self._step == 1 or self._chunk_bytes < _SMALL_CHUNK:
            return (Segment(self.rows.size, 1),)
        runs = itertools.groupby(self._counts.tolist())
        return tuple(Segment(count * len([*run]), count) for count, run in runs)

    @contextmanager
    def open(self) -> Iterator[ReadBlock]:
        def read(rows: Span, columns: Span, out: Array | None) -> Matrix:
            wanted = self.columns[columns.slice]
            places = np.flatnonzero(wanted >= 0)
            ends = (wanted[places].min(), wanted[places].max() + 1) if places.size else (0, 1)
            across = Span(*map(int, ends))
            if self.is_sparse and columns.size == self.shape[1]:  # a row is read whole anyway
                across = Span(0, self.whole.shape[1])
            inside = wanted[places] - across.start
            pieces = (
                _rows_of(read_whole(span, across, None), own)
                for span, own in self._runs(rows, columns.size, across.size)
            )
            if self.is_sparse:
                return _spread([*pieces], inside, places, (rows.size, columns.size))
            out, done = self._block(rows, columns, out), 0
            for piece in pieces:
                target, done = out[done : done + len(piece)], done + len(piece)
                if len(places) < columns.size:
                    target[...] = np.nan
                    target[:, places] = piece[:, inside]
                elif piece.dtype == out.dtype:
                    np.take(piece, inside, axis=1, out=target, mode="clip")
                else:
                    target[...] = piece[:, inside]
            return out

        with self.whole.open() as read_whole:
            yield read

    def _runs(self, rows: Span, width: int, spanned: int) -> Iterator[tuple[Span, Indices]]:
        """The rows of the whole to read at once, and which of those are wanted."""
        positions = self.rows.positions(rows) if self.rows else np.arange(*rows)
        if not positions.size:
            return
        longest, step = rows.size * self._reach, self._step
        if width < self.shape[1]:  # a block of columns, which must not grow with what it spans
            longest = max(1, rows.size * width // max(width, spanned))
        if longest >= step or self._chunk_bytes <= _LARGE_CHUNK:
            longest = max(1, longest // step) * step
        skipped = (np.diff(positions // step) - 1) * step
        worth = _CALL_SECONDS[self.is_sparse] / max(1e-12, self.whole.layout(ROWS).line_seconds)
        pieces = (positions - positions[0] // step * step) // longest
        cuts = (skipped > (0 if step > 1 else worth)) | (np.diff(pieces) > 0)
        for run in np.split(positions, np.flatnonzero(cuts) + 1):
            yield Span(int(run[0]), int(run[-1]) + 1), run - run[0]


def _rows_of(block: Matrix, rows: Indices) -> Matrix:
    return block if len(rows) == block.shape[0] else block[rows]


def _spread(pieces: list[Csr], inside: Indices, places: Indices, shape: tuple[int, int]) -> Matrix:
    """Sparse pieces, one below another, with their columns `inside` moved to `places`."""
    if not pieces:
        return scipy.sparse.csr_array(shape)
    if not np.array_equal(inside, np.arange(pieces[0].shape[1])):
        pieces = [piece[:, inside] for piece in pieces]
    block = pieces[0] if len(pieces) == 1 else scipy.sparse.vstack(pieces, format="csr")
    if len(places) < shape[1]:
        indices = places.astype(block.indices.dtype)[block.indices]
        block = scipy.sparse.csr_array((block.data, indices, block.indptr), shape=shape)
    # Going by way of columns sorts each row's indices in linear time.
    return block.tocsc().tocsr() if (np.diff(inside) < 0).any() else block
