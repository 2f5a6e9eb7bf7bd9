"""What the cells of a text table hold. A block of rows is one array, however wide it is."""

import re
from contextlib import suppress
from typing import Any

import numpy as np

from streampca.read.formats.csv_dialect import NUMBER, Dialect
from streampca.read.formats.table import pa, pc
from streampca.types import Floats, Mask

# What a person would call a number: 1,5 or 1 200 or 12% or (3.10).
_NUMERAL = r"^[^\pL\d]{0,3}\d[\d.,'’\pZ]*([eE][+-]?\d+)?[^\pL\d]{0,2}$"
_DATE = r"^\d\d?\.\d\d?\.\d{2,4}$"
_CODE = r"^(0\d+|\d{16,})$"  # a float would lose its zeros in front, or its last digits
_TOTAL = r"(?i)^(grand |sub-?)?totals?:?$"
_SUMMARY = r"(?i)^(sum|average|avg|mean|median):?$"
_SUMMARY_ROWS = 4  # at the end; elsewhere such a word is a category
_TRUE, _FALSE = ("True", "TRUE", "true"), ("False", "FALSE", "false")


def matches(cells: Any, pattern: str) -> Mask:
    return _mask(pc.match_substring_regex(cells, pattern))


def among(cells: Any, texts: tuple[str, ...]) -> Mask:
    return _mask(pc.is_in(cells, pa.array(texts, cells.type)))


def _mask(truths: Any) -> Mask:
    return np.asarray(truths.to_numpy(zero_copy_only=False))


def with_points(cells: Any, dialect: Dialect) -> Any:
    """Numbers as programs write them. A sign in the wrong place leaves a cell no number."""
    cells = pc.replace_substring(cells, "−", "-")
    if dialect.thousands:
        sign = "[ \xa0\u202f]" if dialect.thousands == " " else re.escape(dialect.thousands)
        grouped = rf"^[+-]?\d{{1,3}}({sign}\d{{2,3}})*{sign}\d{{3}}(\D.*)?$"
        joined = pc.replace_substring_regex(cells, sign, "")
        cells = pc.if_else(pc.match_substring_regex(cells, grouped), joined, cells)
    if dialect.decimal == ",":
        cells = pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".")
    return cells


class Columns:
    """What each column has turned out to hold so far."""

    def __init__(self, dialect: Dialect) -> None:
        self._dialect, width = dialect, len(dialect.names)
        self.n_rows = 0
        self.filled, self.numbers, self.truths = np.zeros((3, width), np.int64)
        self.has_codes, self.has_fractions = np.zeros((2, width), bool)
        self._numerals, self._repeats = np.zeros((2, width), np.int64)
        self._strays = np.full(width, "", object)  # the first cell that is no number
        self._stray_rows = np.zeros(width, np.int64)
        self._sums, self._last, self._nonzero = np.zeros((3, width))
        self._named: dict[tuple[str, int], tuple[int, str]] = {}  # rows that are called totals
        self._gap_values = [float(mark) for mark in dialect.gaps if re.match(NUMBER, mark)]

    def add(self, text: Any) -> Floats:
        """Count whole rows of cells, and give their numbers: 1 and 0 for truths, else NaN."""
        width, cells = len(self.filled), pc.utf8_trim_whitespace(text)
        is_filled = ~among(cells, self._dialect.gaps).reshape(-1, width)
        values, is_number = self._parsed(with_points(cells, self._dialect), is_filled)
        is_whole = is_number & (values == np.rint(values))
        places = np.flatnonzero(is_whole & ~self.has_fractions & ~self.has_codes)
        self.has_codes[places[matches(cells.take(places), _CODE)] % width] = True
        self.has_fractions |= (is_number & ~is_whole).any(axis=0)
        self.filled += is_filled.sum(axis=0)
        self.numbers += is_number.sum(axis=0)
        values[np.isin(values, self._gap_values)] = np.nan
        if (places := np.flatnonzero(is_filled & ~is_number)).size:
            values.flat[places] = self._add_words(cells.take(places), *np.divmod(places, width))
        with np.errstate(all="ignore"):
            self._sums += np.nansum(values, axis=0)
        self._nonzero += (np.abs(values) > 0).sum(axis=0)
        self._last, self.n_rows = values[-1].copy(), self.n_rows + len(values)
        return values

    def _parsed(self, cells: Any, is_filled: Mask) -> tuple[Floats, Mask]:
        """Matching is slower than casting, so it is kept for columns that have had words."""
        is_number, values = is_filled.copy(), np.full(is_filled.shape, np.nan)
        for suspects in (self.numbers < self.filled, True):
            places = np.flatnonzero(is_filled & suspects)
            is_number.flat[places] = matches(cells.take(places), NUMBER)
            with suppress(pa.ArrowInvalid):
                values[is_number] = cells.filter(is_number.ravel()).cast(pa.float64()).to_numpy()
                break
        return values, is_number

    def _add_words(self, words: Any, rows: Any, columns: Any) -> Floats:
        def count(mask: Mask) -> Any:
            return np.bincount(columns[mask], minlength=len(self.filled))

        own, firsts = np.unique(columns, return_index=True)
        firsts = firsts[self._strays[own] == ""]
        self._strays[columns[firsts]] = pc.utf8_slice_codeunits(words.take(firsts), 0, 60).tolist()
        self._stray_rows[columns[firsts]] = self.n_rows + rows[firsts]
        strays = pa.array(self._strays, words.type).take(columns)
        self._repeats += count(_mask(pc.equal(words, strays)))
        self._numerals += count(matches(words, _NUMERAL) & ~matches(words, _DATE))
        for pattern in _TOTAL, _SUMMARY:
            for at in np.flatnonzero(matches(words, pattern)):
                found = self.n_rows + int(rows[at]), words[at].as_py()
                self._named.setdefault((pattern, int(columns[at])), found)
        is_true, is_false = among(words, _TRUE), among(words, _FALSE)
        self.truths += count(is_true | is_false)
        return np.select([is_true, is_false], [1.0, 0.0], np.nan)

    def problem(self, column: int) -> str:
        """Why a column of text may be meant as numbers, with the setting that would read it so."""
        numbers, filled, stray = self.numbers[column], self.filled[column], self._strays[column]
        has_one_mark = numbers > 1 and numbers + self._repeats[column] == filled
        if 2 * (numbers + self._numerals[column]) < filled and not has_one_mark:
            return ""
        if re.fullmatch(r"[+-]?\d[\d.,'’\s]*\d", stray):
            remedy = "say how numbers are written with --csv decimal=SIGN or --csv thousands=SIGN"
        elif any(map(str.isdigit, stray)) and not stray.startswith("#"):
            remedy = "save the column as plain numbers, without units or brackets"
        elif stray.startswith("#") and not column:
            remedy = "if that begins a comment, use --csv comment='#'"
        elif self._stray_rows[column] == 0 and self._repeats[column] == 1:
            remedy = f"if that is a gap, use --csv na={stray!r}, and if a second heading, remove it"
        else:
            remedy = f"if that is a gap, use --csv na={stray!r}"
        place = f"in row {self._stray_rows[column]} (counting from 0)"
        return f"looks like numbers, but has {stray!r} {place}; {remedy}"

    def named_totals(self) -> dict[int, str]:
        """For each column that calls a row a total or an average, the word."""
        last_rows = max(self.n_rows - _SUMMARY_ROWS, _SUMMARY_ROWS)
        return {
            column: word
            for (pattern, column), (row, word) in self._named.items()
            if pattern == _TOTAL or row >= last_rows
        }

    def ends_with_sums(self, columns: list[int]) -> bool:
        """Whether the last row is the sum of the others. A few ones and zeros may be by chance."""
        sums, last, nonzero = (each[columns] for each in (self._sums, self._last, self._nonzero))
        is_sum = np.isclose(sums, 2 * last, rtol=1e-4, atol=0)
        return bool(is_sum[~np.isnan(last)].all() and np.sum(is_sum & (nonzero > 3)) > 1)
