"""The views that put sources beside one another, with their rows in one order."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, reduce

import numpy as np
import scipy.sparse

from streampca.data import boxes
from streampca.data.arrays import opened_in_turn
from streampca.data.calls import Calls
from streampca.data.source import ReadBlock, Source
from streampca.types import COLUMNS, FLOAT64, ROWS, Array, Indices, Layout, Matrix, Segment, Span

_MOST_OPEN = 64  # sources at a time, as a process may open only so many files
_WINDOW_BYTES = 2**22  # of the stored rows that are read at once, to pick some from


class SideBySide(Source):
    """Sources with the same rows, whose columns follow one another. Sparse if any of them is."""

    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts = parts
        self._starts = [0, *itertools.accumulate(part.shape[1] for part in parts)]
        self.shape = parts[0].shape[0], self._starts[-1]
        self.dtype = reduce(np.promote_types, (part.dtype for part in parts))
        self.is_sparse = any(part.is_sparse for part in parts)

    @cached_property
    def calls(self) -> Calls | None:
        found = [each for part in self.parts if (each := part.calls)]
        return found[0].beside(found[1:]) if len(found) == len(self.parts) else None

    def layout(self, axis: int) -> Layout:
        layouts = [part.layout(axis) for part in self.parts]
        widths = [part.shape[1] for part in self.parts]
        read_bytes = sum(sorted(layout.read_bytes for layout in layouts)[-_MOST_OPEN:])
        sizes = [layout.line_bytes for layout in layouts]
        for at, part in enumerate(self.parts):
            if self.is_sparse and not part.is_sparse:
                sizes[at] += 40 * part.shape[1 - axis]  # to convert its values
        density = None
        if self.is_sparse:
            filled = [1.0 if layout.density is None else layout.density for layout in layouts]
            density = float(np.average(filled, weights=widths))
        if axis == ROWS:
            coarsest = max(layouts, key=lambda layout: max(s.step for s in layout.segments))
            segments, seams = coarsest.segments, coarsest.seams
            seconds = sum(layout.line_seconds for layout in layouts)
        else:
            segments, seams = tuple(s for layout in layouts for s in layout.segments), ()
            seconds = float(np.average([own.line_seconds for own in layouts], weights=widths))
        if self.is_sparse:  # all the pieces are held, and then copied
            line_bytes = 3 * (sum(sizes) if axis == ROWS else max(sizes))
        else:
            line_bytes = self.shape[1 - axis] * self.dtype.itemsize + max(sizes)
        return Layout(segments, line_bytes, read_bytes, seconds, density, seams)

    @contextmanager
    def open(self) -> Iterator[ReadBlock]:
        def pieces(rows: Span, columns: Span) -> Iterator[tuple[Span, Matrix]]:
            for at, own, place in boxes.parts(columns, self._starts):
                yield place, reader(at)(rows, own, None)

        def read_dense(rows: Span, columns: Span, out: Array | None) -> Matrix:
            out = self._block(rows, columns, out)
            for place, piece in pieces(rows, columns):
                out[:, place.slice] = piece
            return out

        def read_sparse(rows: Span, columns: Span, out: Array | None) -> Matrix:
            blocks = [
                scipy.sparse.csr_array(piece.astype(FLOAT64, copy=False))
                for _, piece in pieces(rows, columns)
            ]
            return scipy.sparse.hstack(blocks, format="csr")

        with opened_in_turn(self.parts, _MOST_OPEN) as reader:
            yield read_sparse if self.is_sparse else read_dense


class Reordered(Source):
    """Some rows of a source, in any order. If they are shuffled, each block reads most of it."""

    def __init__(self, whole: Source, rows: Indices) -> None:
        self._whole, self._rows = whole, rows
        self.shape = len(rows), whole.shape[1]
        self.dtype, self.is_sparse = whole.dtype, whole.is_sparse

    def layout(self, axis: int) -> Layout:
        whole, by_rows = self._whole.layout(axis), self._whole.layout(ROWS)
        window = max(_WINDOW_BYTES, by_rows.line_bytes)
        return replace(
            whole,
            segments=whole.segments if axis == COLUMNS else (Segment(self.shape[0], 1),),
            line_bytes=3 * whole.line_bytes + 32,
            read_bytes=max(whole.read_bytes, by_rows.read_bytes) + window,
            seams=(),
        )

    @contextmanager
    def open(self) -> Iterator[ReadBlock]:
        window = max(1, _WINDOW_BYTES // self._whole.layout(ROWS).line_bytes)

        def read(rows: Span, columns: Span, out: Array | None) -> Matrix:
            if not rows.size:
                return read_whole(Span(0, 0), columns, out)
            order = np.argsort(self._rows[rows.slice])
            stored, pieces = self._rows[rows.slice][order], []
            for run in np.split(stored, np.flatnonzero(np.diff(stored // window)) + 1):
                span = Span(int(run[0]), int(run[-1]) + 1)
                pieces.append(read_whole(span, columns, None)[run - span.start])
            if self.is_sparse:
                return scipy.sparse.vstack(pieces, format="csr")[np.argsort(order)]
            out = self._block(rows, columns, out)
            out[order] = np.concatenate(pieces)
            return out

        with self._whole.open() as read_whole:
            yield read
