"""The view that looks at values as they are read, and makes gaps of those that are no data."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from streampca.data.source import ReadBlock, Source
from streampca.types import FLOAT32, Array, Indices, Layout, Mask, Matrix, Scaling, Span


@dataclass(frozen=True)
class ValidRange:
    """In the units of the decoded values."""

    low: float
    high: float
    declared: str  # as the file has it

    def __call__(self, values: Array) -> Mask:
        """Where the values lie outside it."""
        return (values < self.low) | (values > self.high)

    def packed(self, scaling: Scaling) -> "ValidRange":
        """For the integers that are scaled to the values."""
        low, high = sorted((end - scaling.offset) / scaling.scale for end in (self.low, self.high))
        ends = [end if np.isinf(end) else int(end) for end in (np.ceil(low), np.floor(high))]
        return replace(self, low=ends[0], high=ends[1])


class Screened(Source):
    """A source with `gap` in place of the values that `is_gap` marks."""

    def __init__(self, whole: Source, is_gap: Callable[[Array], Mask], gap: float = np.nan) -> None:
        self._whole, self._is_gap, self._gap = whole, is_gap, gap
        self.shape, self.is_sparse = whole.shape, whole.is_sparse
        self.dtype = np.promote_types(whole.dtype, FLOAT32) if np.isnan(gap) else whole.dtype

    @property
    def packed(self) -> tuple[Source, Scaling] | None:
        if not (isinstance(self._is_gap, ValidRange) and (packed := self._whole.packed)):
            return None
        raw, scaling = packed
        if np.isnan(scaling.fill):
            return None
        return Screened(raw, self._is_gap.packed(scaling), scaling.fill), scaling

    def narrowed(self, columns: Indices) -> tuple[Source, Indices]:
        whole, columns = self._whole.narrowed(columns)
        return Screened(whole, self._is_gap, self._gap), columns

    def layout(self, axis: int) -> Layout:
        layout = self._whole.layout(axis)
        if self.is_sparse:
            return replace(layout, line_bytes=layout.line_bytes * 9 // 8)
        copied = 0 if self.dtype == self._whole.dtype else self.dtype.itemsize
        return replace(layout, line_bytes=layout.line_bytes + self.shape[1 - axis] * (3 + copied))

    @contextmanager
    def open(self) -> Iterator[ReadBlock]:
        def read(rows: Span, columns: Span, out: Array | None) -> Matrix:
            block: Matrix
            if self.is_sparse or self.dtype == self._whole.dtype:
                block = read_whole(rows, columns, out)
            else:
                block = self._block(rows, columns, out)
                block[...] = read_whole(rows, columns, None)
            values = block if isinstance(block, np.ndarray) else block.data
            np.copyto(values, self._gap, where=self._is_gap(values))
            return block

        with self._whole.open() as read_whole:
            yield read
