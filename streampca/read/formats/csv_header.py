"""The top of a text table: titles, and then a header or the first row of data."""

import re
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streampca.errors import InputError
from streampca.read.formats.csv_settings import CsvSettings
from streampca.types import Floats, Mask

_LONG_SCALE = 8  # so many numbers are in order by chance once in 20,000 rows
_TRUTHS = "true", "false"


@dataclass(frozen=True)
class Row:
    """One of the first rows of a file."""

    cells: list[str]
    numbers: Floats  # of its first cells; NaN for any that is no number
    gaps: tuple[str, ...]
    last_line: int  # counting from 1

    @cached_property
    def words(self) -> Mask:
        """Which of its first cells have text."""
        cells = self.cells[: len(self.numbers)]
        is_text = [cell not in self.gaps and cell.lower() not in _TRUTHS for cell in cells]
        return np.asarray(is_text & np.isnan(self.numbers))

    @property
    def has_numbers(self) -> bool:
        return bool(np.isfinite(self.numbers).any())

    @property
    def is_remark(self) -> bool:
        return self.cells[0].startswith("#")


def find_header(
    rows: list[Row], width: int, given: CsvSettings, label: str, asks: bool
) -> tuple[list[str], int, list[Row]]:
    """The header, if any; the number of lines above the data; and the first rows of data."""
    start = 0 if given.skip is not None else _count_titles(rows, width)
    first, below = rows[start], [row for row in rows[start + 1 :] if len(row.cells) == width]
    if len(first.cells) == width - 1 and not any(row.cells[-1] for row in below):
        # Only the rows below end with a delimiter.
        numbers = np.append(first.numbers, np.nan)[: len(below[0].numbers) if below else None]
        first = replace(first, cells=[*first.cells, ""], numbers=numbers)
    is_header = given.header
    if is_header is None:
        is_header = _lacks_first_name(first, below, width) or _is_header(first, below)
    if is_header is None and asks:
        raise InputError(
            f"the first row of {label} ({', '.join(first.cells[:5]):.80}) could be a header or "
            "data; say which with --csv header=true or --csv header=false"
        )
    if not is_header:
        above = rows[start - 1].last_line if start else given.skip or 0
        return [], above, [first, *below]
    header = ["", *first.cells] if len(first.cells) == width - 1 else first.cells
    return header, first.last_line, below


def _count_titles(rows: list[Row], width: int) -> int:
    """A title fills few of the table's columns. With a number in it, a header must follow."""
    count = 0
    for at, row in enumerate(rows[:-1]):
        filled, following = sum(map(bool, row.cells)), rows[at + 1]
        is_remark = row.is_remark and (len(row.cells) != width or not row.has_numbers)
        if not is_remark and len(row.cells) >= width and 2 * filled > width:
            break
        if is_remark:  # one with a cell for each column is the header, unless a better one follows
            is_title = len(row.cells) != width or (
                following.is_remark and not following.has_numbers
            )
        else:
            is_title = filled == 1 and any(row.words) and len(row.cells) < width - 1
        below = [each for each in rows[at + 2 :] if len(each.cells) == width]
        if is_title or _has_names(following, below):
            count = at + 1
    return count


def _lacks_first_name(row: Row, below: list[Row], width: int) -> bool:
    """R writes no name above the row names."""
    has_row_names = all(each.words[0] for each in below) and not row.words[0]
    return len(row.cells) == width - 1 and (has_row_names or not row.has_numbers)


def _has_names(row: Row, below: list[Row]) -> bool:
    """Whether most of its cells above numbers are words."""
    if not below or not 0 <= (lacking := len(below[0].cells) - len(row.cells)) <= 1:
        return False
    is_numeric = np.sum(np.isfinite([each.numbers for each in below]), axis=0)[lacking:] > 0
    size = min(len(is_numeric), len(row.numbers))
    has_letter = [any(map(str.isalpha, cell)) for cell in row.cells[:size]]
    words = np.sum(row.words[:size] & has_letter & is_numeric[:size])
    return bool(words and words >= np.isfinite(row.numbers).sum())


def _is_header(first: Row, below: list[Row]) -> bool | None:
    """Whether the first row is a header; None if it could be data as well."""
    is_number = np.isfinite(first.numbers)
    if not first.has_numbers:  # but truths and gaps alone are data
        return bool(first.words.any()) or not first.cells[0]
    if _has_names(first, below):
        return True
    if not below or len(first.cells) != len(below[0].cells):
        return False if not below else None
    own, table = first.numbers[is_number], np.array([row.numbers for row in below])
    others = table[:, is_number]
    is_counting = [cell for cell in first.cells if cell][: len(own)] == [*map(str, range(len(own)))]
    has_fractions = bool((np.nan_to_num(others, posinf=0, neginf=0) % 1).any())
    if is_counting and len(own) > 1 and (len(own) > 4 or has_fractions):  # as pandas numbers them
        return True
    has_index = all(row.words[0] for row in below) or (np.diff(table[:, 0]) == 1).all()
    if not first.cells[0] and has_index and below[1:]:
        return True
    is_scale = _is_in_order(own) and not any(map(_is_in_order, others))
    if is_scale and len(own) >= _LONG_SCALE:
        return True
    has_letter = [any(map(str.isalpha, cell)) for cell in first.cells[: len(is_number)]]
    if (first.words & has_letter & np.isfinite(table).any(axis=0)).any():
        return None
    return None if _is_unlike(own, others) or _may_be_codes(first, own, below) else False


def _may_be_codes(first: Row, own: Floats, below: list[Row]) -> bool:
    """Whether its words could head columns of text, and its numbers be codes or doses."""

    def form(text: str) -> str:
        return re.sub("[A-Z]+", "A", re.sub("[a-z]+", "a", re.sub("[0-9]+", "9", text)))

    pairs = [
        (first.cells[at], row.cells[at]) for at in np.flatnonzero(first.words) for row in below
    ]
    if not pairs or any(a == b for a, b in pairs) or len(np.unique(own)) < len(own):
        return False
    is_of_another_form = all(form(a) != form(b) for a, b in pairs)
    return not (own % 1).any() or (is_of_another_form and _is_in_order(own))


def _is_in_order(numbers: Floats) -> bool:
    steps = np.diff(numbers)
    return bool((steps > 0).all() or (steps < 0).all())


def _is_unlike(own: Floats, others: Floats) -> bool:
    """Whether distinct numbers differ in kind from those below them, as years or codes would."""
    if len(np.unique(own)) < len(own):
        return False
    with np.errstate(invalid="ignore"):
        steps = np.diff([own, *others])
        is_even = [np.allclose(row, row[:1], rtol=1e-6, atol=0) for row in steps]
        if len(own) > 2 and is_even[0] and not any(is_even[1:]):
            return True
        if len(own) > 1 and not (own % 1).any() and np.mean(others % 1 > 0) > 0.75:
            return True
        low, high = np.fmin.reduce(others), np.fmax.reduce(others)
        is_far = (own < 2 * low - high) | (own > 2 * high - low)
    return len(others) > 4 and bool(is_far.mean() > 0.5)
