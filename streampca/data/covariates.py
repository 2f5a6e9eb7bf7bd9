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


class Covariate:
    """One label, as each input has it."""

    def __init__(
        self, samples: Data, name: str, keeps_name: bool = False, calendar: str | None = None
    ) -> None:
        """A model's label `keeps_name`, and its times are measured in the model's `calendar`."""
        found = [member.label_named(name) for member in samples.members]
        self._samples, self.name = samples, name if keeps_name else found[0][0]
        self._parts = [part for _, part in found]
        if calendar:
            self._parts = [dates.in_calendar(part, calendar) for part in self._parts]

    def values(self) -> Iterator[tuple[int, Array]]:
        """Pieces, each with its first row. A gap is an error."""
        for start, part in zip(self._samples.source.starts, self._parts, strict=False):
            for rows, values, gaps in _comparable(part).in_pieces():
                if gaps.any():
                    row = self._samples.describe_row(start + rows.start + int(np.argmax(gaps)))
                    raise InputError(
                        f"{row} has no value of {self.name}; give it one, or leave such samples "
                        "out with --select"
                    )
                yield start + rows.start, values

    @property
    def is_text(self) -> bool:
        """Or categories, even if those are numbers."""
        return any(
            (part.is_text and not part.is_decimal) or part.categories is not None
            for part in self._parts
        )

    def middle(self) -> float:
        """Of the range of its numbers."""
        ends = [end for _, values in self.values() for end in _ends(values.astype(float))]
        return float(min(ends, default=0) + max(ends, default=0)) / 2

    @property
    def calendars(self) -> set[str]:
        """With "" for an input in which it is no time."""
        return {dates.calendar_kind(part) if part.is_time else "" for part in self._parts}

    def source(self, codes: Mapping[str, int] | None = None) -> Source:
        """Of its numbers, with times in seconds; or of the code for each value."""
        return Stack([_Column(_comparable(part), codes) for part in self._parts])


def _ends(values: Array) -> list[float]:
    return [values.min(), values.max()] if values.size else []


def _comparable(label: Label) -> Label:
    return dates.in_seconds(label) if label.is_time else label


class _Column(Source):
    """One input's share."""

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
