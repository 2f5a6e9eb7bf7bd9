"""The range that a file declares valid.

Many files declare a wrong one, and xarray ignores it. So values outside it become gaps only in a
job that has a rule for gaps, and are pointed out either way.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from streampca.storage.matrix.source import ReadBlock, Source
from streampca.types import FLOAT32, ROWS, Array, Layout, Mask, Matrix, Span

_CHECKED_VALUES = 2**23  # in all, so that looking costs a large job next to nothing
_BLOCK_VALUES = 2**19


@dataclass(frozen=True)
class ValidRange:
    """In the units of the decoded values."""

    low: float
    high: float
    declared: str  # as the file has it

    def excludes(self, values: Array) -> Mask:
        return (values < self.low) | (values > self.high)

    def applied_to(self, source: Source) -> Source:
        return _Within(source, self)


class _Within(Source):
    """A dense source with gaps where its values are not valid."""

    def __init__(self, whole: Source, valid: ValidRange) -> None:
        self._whole, self._valid = whole, valid
        self.shape, self.dtype = whole.shape, np.promote_types(whole.dtype, FLOAT32)

    def layout(self, axis: int) -> Layout:
        layout = self._whole.layout(axis)
        more = self.shape[1 - axis] * (3 + self.dtype.itemsize * (self.dtype != self._whole.dtype))
        return replace(layout, line_bytes=layout.line_bytes + more)

    @contextmanager
    def open(self) -> Iterator[ReadBlock]:
        def read(rows: Span, columns: Span, out: Array | None) -> Matrix:
            out = self._block(rows, columns, out)
            if self.dtype == self._whole.dtype:
                read_whole(rows, columns, out)
            else:
                out[...] = read_whole(rows, columns, None)
            np.copyto(out, np.nan, where=self._valid.excludes(out))
            return out

        with self._whole.open() as read_whole:
            yield read


def notices(inputs: Sequence[tuple[str, Source, ValidRange]], as_gaps: bool) -> list[str]:
    """About the first input that has values outside its range, or is too large to look through."""
    fate = (
        "count as gaps"
        if as_gaps
        else "are used as they are; to make gaps of them, use --missing drop-features, "
        "drop-samples or mean"
    )
    left = _CHECKED_VALUES
    for label, source, valid in inputs:
        n_rows, n_columns = source.shape
        if (left := left - n_rows * n_columns) < 0:
            return [f"{label} declares {valid.declared}; any values outside that {fate}"]
        step = max(1, _BLOCK_VALUES // n_columns, source.layout(ROWS).segments[0].step)
        with source.open() as read:
            for rows in Span(0, n_rows).split(step):
                block = read(rows, Span(0, n_columns), None)
                if (outside := valid.excludes(block)).any():
                    row, column = np.unravel_index(outside.argmax(), block.shape)
                    return [
                        f"{label} has values outside its {valid.declared}, first "
                        f"{block[row, column]:g} in row {rows.start + row}; they {fate}"
                    ]
    return []
