"""A sample of a file's values: all that ledgers without a tape, and checkpoints, know it by."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streampca.data.source import Source
from streampca.types import FLOAT64, Floats, Span, union

_WINDOWS, _WINDOW_VALUES = 8, 2**15
_MANY_ROWS = 16


class Fingerprint(NamedTuple):
    """Some rows of a source."""

    n_rows: int
    marks: tuple[str, ...]  # of rows 0, 1, 4, 16 and so on: the same however many rows follow
    digest: str  # of those and of windows spread over all the rows; of everything in a small file
    is_varied: bool  # whether many of those rows differ

    @classmethod
    def of(cls, source: Source, rows: Span | None = None) -> "Fingerprint":
        """By default of all."""
        first, n_rows = (rows.start, rows.size) if rows else (0, source.shape[0])
        marked = [row for row in (0, *(4**power for power in range(27))) if row < n_rows]
        size = max(1, _WINDOW_VALUES // source.shape[1])
        starts = [max(0, n_rows - size) * window // (_WINDOWS - 1) for window in range(_WINDOWS)]
        spans = [Span(start, min(start + size, n_rows)) for start in starts]
        spans += [Span(row, row + 1) for row in marked]

        marks, digest, distinct = list[str](), hashlib.sha256(), set[str]()
        for span, values in _read(source, union(spans), first):
            digest.update(values.tobytes())
            marks += [_mark(values[row - span.start]) for row in marked if row in range(*span)]
            distinct.update(map(_mark, values[: 2 * _MANY_ROWS]))
        return cls(n_rows, tuple(marks), digest.hexdigest()[:32], len(distinct) >= _MANY_ROWS)

    def begins_like(self, other: "Fingerprint") -> bool:
        return all(a == b for a, b in zip(self.marks, other.marks, strict=False))

    def is_akin(self, other: "Fingerprint") -> bool:
        """Whether they agree beyond chance. Files full of repeated rows may agree by chance."""
        shared = self.marks[: len(other.marks)]
        no_repeats = len(set(shared)) == len(shared) > 1
        return (self.begins_like(other) and no_repeats) or (self == other and self.is_varied)


def mark_of(source: Source, row: int) -> str:
    """The first mark of rows that begin with this one."""
    return Fingerprint.of(source, Span(row, row + 1)).marks[0]


def _mark(row: Floats) -> str:
    return hashlib.sha256(row.tobytes()).hexdigest()[:16]


def _read(source: Source, spans: Iterable[Span], first: int) -> Iterator[tuple[Span, Floats]]:
    with source.open() as read:
        for span in spans:
            block = read(span.shifted(first), Span(0, source.shape[1]), None)
            values = (block if isinstance(block, np.ndarray) else block.toarray()).astype(FLOAT64)
            yield span, np.where(np.isnan(values), np.nan, values)  # NaN has many bit patterns
