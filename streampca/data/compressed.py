"""Sparse matrices stored as data, indices and indptr."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import lru_cache

import numpy as np
import scipy.sparse

from streampca.data.arrays import ReadBox, StoredArray
from streampca.data.source import ReadBlock, Source
from streampca.errors import InputError
from streampca.types import FLOAT64, ROWS, Array, Csr, Layout, Matrix, Segment, Span, ceil_div

_WINDOW = 256  # lines over which density is measured
_SCAN = 2**19  # entries held at a time while scanning
_OFFSETS = 2**13  # read at a time
_ENTRY_BYTES = 12  # a float64 and an int32


class Compressed(Source):
    """CSR if `major` is ROWS, else CSC.

    A range along the major axis is read directly; a range along the other scans the whole matrix.
    """

    is_sparse = True

    def __init__(
        self, parts: Sequence[StoredArray], shape: tuple[int, int], major: int, label: str
    ) -> None:
        self._parts = self._data, self._indices, self._indptr = parts
        self.shape, self.dtype, self._major, self._label = shape, parts[0].dtype, major, label
        self._layouts: dict[int, Layout] = {}
        if self._indptr.shape != (shape[major] + 1,) or self._data.shape != self._indices.shape:
            raise self._damaged("the lengths of data, indices and indptr do not fit its shape")
        if self._indices.dtype.kind not in "iu" or self._indptr.dtype.kind not in "iu":
            raise self._damaged("its indices are not integers")

    def layout(self, axis: int) -> Layout:
        if axis not in self._layouts:
            self._layouts[axis] = self._measure(axis)
        return self._layouts[axis]

    def _measure(self, axis: int) -> Layout:
        length, n_entries = self.shape[axis], self._data.shape[0]
        per_window = np.zeros(ceil_div(length, _WINDOW) + 1, np.int64)
        with self._open_parts() as (_, read_indices, read_indptr):
            if axis == self._major:
                for lines in Span(0, length).split(_SCAN):
                    offsets = self._offsets(read_indptr, lines)
                    counts = np.diff(offsets[::_WINDOW], append=offsets[-1])
                    per_window[lines.start // _WINDOW :][: len(counts)] = counts
            else:
                for entries in Span(0, n_entries).split(_SCAN):
                    indices = self._checked_indices(read_indices, entries)
                    per_window += np.bincount(indices // _WINDOW, minlength=len(per_window))

        stored_bytes = self._data.dtype.itemsize + self._indices.dtype.itemsize
        entry_bytes = (_ENTRY_BYTES + stored_bytes) * (1 if axis == self._major == ROWS else 2)
        densest = int(per_window.max())
        # A block need not begin where a window does, so it can hold two windows' worth more.
        spare = (2 * densest + (0 if axis == self._major else 2 * _SCAN)) * entry_bytes
        if axis != self._major:  # a scan keeps the offsets of every line that it crosses
            spare += 24 * self.shape[self._major]
        return Layout(
            (Segment(length, 1 if axis == self._major else max(1, length)),),
            8 + ceil_div(densest * entry_bytes, max(1, min(length, _WINDOW))),
            spare + sum(part.scratch_bytes for part in self._parts),
            n_entries / max(1, length) * (stored_bytes / self._data.rate + 5e-9),
            n_entries / max(1, self.shape[0] * self.shape[1]),
        )

    @contextmanager
    def open(self) -> Iterator[ReadBlock]:
        @lru_cache(1)  # indptr is mostly compressed, in chunks far longer than a block
        def window(start: int, stop: int) -> Array:
            return self._offsets(readers[2], Span(start, min(stop, self.shape[self._major])))

        def read(rows: Span, columns: Span, out: Array | None) -> Matrix:
            lines, across = (rows, columns) if self._major == ROWS else (columns, rows)
            if across.size == self.shape[1 - self._major]:
                start = lines.start // _OFFSETS * _OFFSETS
                offsets = window(start, ceil_div(lines.stop, _OFFSETS) * _OFFSETS)
                block = self._lines(readers, offsets[lines.start - start :][: lines.size + 1])
            else:
                pieces = [piece[:, across.slice] for piece in self._scan(readers, lines)]
                block = scipy.sparse.vstack(pieces, format="csr")
                del pieces
            block = block if self._major == ROWS else block.T.tocsr()
            block.sum_duplicates()
            return block

        with self._open_parts() as readers:
            yield read

    @contextmanager
    def _open_parts(self) -> Iterator[list[ReadBox]]:
        with ExitStack() as stack:
            yield [stack.enter_context(part.open()) for part in self._parts]

    def _scan(self, readers: list[ReadBox], lines: Span) -> Iterator[Csr]:
        for some in lines.split(_SCAN):
            offsets = self._offsets(readers[2], some)
            while len(offsets) > 1:
                count = max(1, int(np.searchsorted(offsets, offsets[0] + _SCAN, "right")) - 1)
                yield self._lines(readers, offsets[: count + 1])
                offsets = offsets[count:]

    def _lines(self, readers: list[ReadBox], offsets: Array) -> Csr:
        entries, width = Span(int(offsets[0]), int(offsets[-1])), self.shape[1 - self._major]
        index_type = np.int32 if max(width, entries.size) < 2**31 else np.int64
        data = _read(readers[0], self._data, entries).astype(FLOAT64, copy=False)
        indices = self._checked_indices(readers[1], entries).astype(index_type, copy=False)
        indptr = (offsets - offsets[0]).astype(index_type)
        return scipy.sparse.csr_array((data, indices, indptr), shape=(len(offsets) - 1, width))

    def _offsets(self, read: ReadBox, lines: Span) -> Array:
        offsets = _read(read, self._indptr, Span(lines.start, lines.stop + 1)).astype(np.int64)
        starts_wrong = offsets[0] < 0 or (lines.start == 0 and offsets[0] != 0)
        left = self._data.shape[0] - offsets[-1]
        ends_wrong = left < 0 or (lines.stop == self.shape[self._major] and left)
        if starts_wrong or ends_wrong or (np.diff(offsets) < 0).any():
            raise self._damaged("indptr does not rise from 0 to the number of entries")
        return offsets

    def _checked_indices(self, read: ReadBox, entries: Span) -> Array:
        """Stop if an index is out of range, as it would crash the compiled loops."""
        indices, width = _read(read, self._indices, entries), self.shape[1 - self._major]
        for extreme in (indices.min(), indices.max()) if entries.size else ():
            if not 0 <= extreme < width:
                raise self._damaged(f"the index {extreme} is out of range for {width:,} positions")
        return indices if indices.dtype == np.int32 else indices.astype(np.int64, copy=False)

    def _damaged(self, problem: str) -> InputError:
        return InputError(f"the sparse matrix in {self._label} is damaged: {problem}")


def _read(read: ReadBox, array: StoredArray, span: Span) -> Array:
    out = np.empty(span.size, array.dtype)
    if span.size:
        read((span,), out)
    return out
