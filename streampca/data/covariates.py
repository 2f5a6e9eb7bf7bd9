"""A label of the samples as a column of numbers, which passes read beside the rows."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from streampca.data import dates, naming
from streampca.data.data import Data
from streampca.data.labels import PIECE, Label
from streampca.data.source import ReadBlock, Source, Stack
from streampca.errors import InputError
from streampca.types import FLOAT64, Array, Layout, Matrix, Segment, Span

MOST_GROUPS = 5000


def named(samples: Data, name: str, calendar: str | None = None) -> tuple[str, list[Label]]:
    """The full name of a label, and the label in each input. Times are put in `calendar`."""
    found = [member.label_named(name) for member in samples.members]
    parts = [dates.in_calendar(part, calendar) if calendar else part for _, part in found]
    return found[0][0], parts


def in_pieces(samples: Data, name: str, parts: list[Label]) -> Iterator[Array]:
    """The values of each input's label, with times in seconds. A gap is an error."""
    for start, part in zip(samples.source.starts, parts, strict=False):
        for rows, values, gaps in _comparable(part).in_pieces():
            if gaps.any():
                row = samples.describe_row(start + rows.start + int(np.argmax(gaps)))
                raise InputError(
                    f"{row} has no value of {name}; give it one, or leave such samples out with "
                    "--select"
                )
            yield values


def middle(samples: Data, name: str, parts: list[Label]) -> float:
    """The middle of the range of a label's numbers."""
    pieces = (values.astype(float) for values in in_pieces(samples, name, parts) if values.size)
    ends = [end for values in pieces for end in (values.min(), values.max())]
    return float(min(ends, default=0) + max(ends, default=0)) / 2


def groups(samples: Data, name: str, parts: list[Label]) -> list[str]:
    """The distinct values of a label, as text."""
    found: set[str] = set()
    for values in in_pieces(samples, name, parts):
        found.update(naming.as_text(values))
        if len(found) > MOST_GROUPS:
            raise InputError(
                f"{name} has more than {MOST_GROUPS:,} values, which is the limit for "
                "groups; for a number or a time, use --regress-out or a part such as .month"
            )
    return sorted(found)


def source(parts: list[Label], codes: Mapping[str, int] | None = None) -> Source:
    """A column of a label's numbers, with times in seconds; or of the code for each value."""
    return Stack([_Column(_comparable(part), codes) for part in parts])


def _comparable(label: Label) -> Label:
    return dates.in_seconds(label) if label.is_time else label


class _Column(Source):
    """The label of one input."""

    dtype = FLOAT64

    def __init__(self, label: Label, codes: Mapping[str, int] | None) -> None:
        self._label, self._codes, self.shape = label, codes, (label.shape[0], 1)

    def layout(self, axis: int) -> Layout:
        return Layout((Segment(self.shape[axis], 1),), 8, 0, 0.0)

    @contextmanager
    def open(self) -> Iterator[ReadBlock]:
        held, numbers = Span(0, 0), np.empty(0)

        def read(rows: Span, columns: Span, out: Array | None) -> Matrix:
            nonlocal held, numbers
            if held.overlap(rows) != rows:  # a read opens the file, so it takes many blocks' worth
                held = Span(rows.start, min(self.shape[0], max(rows.stop, rows.start + PIECE)))
                numbers = self._label.filled((held,))
                if self._codes:
                    numbers = np.array([self._codes[text] for text in naming.as_text(numbers)])
            out = self._block(rows, columns, out)
            out[:, 0] = numbers[rows.shifted(-held.start).slice]
            return out

        yield read
