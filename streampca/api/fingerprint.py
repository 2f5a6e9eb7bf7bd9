"""Recognising rows by a sample of their values, whatever file they are in and however it is stored."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streampca.storage.source import Source
from streampca.types import FLOAT64, Floats, Span, union

_WINDOWS, _WINDOW_VALUES = 8, 2**15


class Fingerprint(NamedTuple):
    marks: tuple[str, ...]  # of rows 0, 1, 4, 16 and so on: the same however many rows follow
    digest: str  # of windows spread over all the rows, or of everything in a small file


def digest_rows(source: Source, n_rows: int) -> Fingerprint:
    """Of the first `n_rows`."""
    marked = [row for row in (0, *(4**power for power in range(27))) if row < n_rows]
    size = max(1, _WINDOW_VALUES // source.shape[1])
    starts = [max(0, n_rows - size) * window // (_WINDOWS - 1) for window in range(_WINDOWS)]
    windows = [Span(start, min(start + size, n_rows)) for start in starts]
    marks, digest = [], hashlib.sha256()
    for span, values in _read(source, union([*windows, *(Span(row, row + 1) for row in marked)])):
        digest.update(values.tobytes())
        for row in marked:
            if span.start <= row < span.stop:
                marks.append(hashlib.sha256(values[row - span.start].tobytes()).hexdigest()[:16])
    return Fingerprint(tuple(marks), digest.hexdigest()[:32])


def _read(source: Source, spans: Iterable[Span]) -> Iterator[tuple[Span, Floats]]:
    with source.open() as read:
        for span in spans:
            block = read(span, Span(0, source.shape[1]), None)
            values = (block.toarray() if source.is_sparse else block).astype(FLOAT64)
            yield span, np.where(np.isnan(values), np.nan, values)  # NaN has many bit patterns
