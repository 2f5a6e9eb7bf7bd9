"""What --select may say, and where a label meets it. Nothing is evaluated as code."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from streampca.data import dates, naming
from streampca.data.axes import kind_of
from streampca.data.labels import Label
from streampca.data.picked import Picked
from streampca.errors import InputError, OptionError
from streampca.types import Array, Mask

_FORM = re.compile(r"([^=<>]*[^=<>!\s])\s*(?:(!=|==?)\s*(.+))?", re.DOTALL)
_PERIODS = re.compile(rf"({dates.PERIOD})?\s*:\s*({dates.PERIOD})?")
_TRUTH = {"true": 1, "false": 0, "1": 1, "0": 0}
_MOST_COMMAS = 4  # within one value
_CYCLES = ".month", ".dayofyear", ".hour"


class _Test(NamedTuple):
    """One of the values or ranges between a condition's commas."""

    text: str
    passes: Callable[[Array], Mask]
    must_occur: bool


@dataclass(frozen=True)
class Condition:
    """`name=values`, `name!=values`, or a name alone."""

    text: str
    name: str
    is_negated: bool
    values: tuple[str, ...]  # none for "where it is true"

    @classmethod
    def of(cls, text: str) -> "Condition":
        if not (found := _FORM.fullmatch(text.strip())):
            raise OptionError(
                f"cannot read the selection {text!r}; write LABEL=A,B or LABEL!=A for values, "
                "LABEL=LOW:HIGH for a range with either end open, or LABEL alone for true"
            )
        name, sign, values = found.groups()
        return cls(text, name, sign == "!=", tuple(values.split(",")) if sign else ())

    def picks(self, parts: Sequence[Label]) -> list[Picked]:
        """Where it holds in each input's label. A value that occurs in none is an error."""
        values = self._regrouped(parts) if all(part.is_text for part in parts) else self.values
        patterns = {value.strip() for value in values if naming.is_pattern(value)}
        patterns -= _occurring(patterns, parts)
        seen, asked, picks = set[str](), set[str](), []
        for part in parts:
            tests, bits = self._tests(part, values, patterns), Picked.blank(part.shape[0])
            asked |= {test.text for test in tests if test.must_occur}
            label = dates.on_the_clock(part) if part.is_time else part
            for rows, own, gaps in label.in_pieces():
                passed = [test.passes(own) & ~gaps for test in tests]
                seen |= {test.text for test, mask in zip(tests, passed, strict=True) if mask.any()}
                Picked.mark(bits, rows.start + np.flatnonzero(np.any(passed, 0) ^ self.is_negated))
            picks.append(Picked(part.shape[0], bits))
        if never := sorted(asked - seen):
            verb = "never matches" if never[0] in patterns else "is never"
            advice = _advice(parts, never[0].rstrip("*"))
            raise InputError(f"{self.name} {verb} {never[0]!r}; {advice}")
        if not any(picked.size for picked in picks):
            raise InputError(f"--select {self.text} leaves nothing; {_advice(parts)}")
        return picks

    def western_edge(self, label: Label) -> float | None:
        """Where the range begins, if the condition is one range and the label a longitude."""
        if self.is_negated or len(self.values) != 1 or label.is_text:
            return None
        first, _, last = self.values[0].replace("−", "-").partition(":")
        is_range = first.strip() and last.strip()
        if is_range and kind_of(self.name, label.attrs) == "longitude":
            return _number(first)
        return None

    def holds(self, numbers: Array) -> Mask:
        """Which of these counts meet the condition."""
        tests = self._tests(Label.of(("",), numbers), self.values, ())
        passed = [test.passes(numbers) for test in tests]
        return np.asarray(np.any(passed, axis=0) ^ self.is_negated)

    def _tests(self, label: Label, values: Sequence[str], patterns: Collection[str]) -> list[_Test]:
        if not values:
            return [_Test("true", _is_true, False)]
        return [
            _Test(text, partial(naming.matches, text), True)
            if label.is_text and text in patterns
            else self._test(label, text)
            for text in map(str.strip, values)
        ]

    def _test(self, label: Label, text: str) -> _Test:
        if label.is_text and not (label.is_decimal and ":" in text):
            return _Test(text, partial(np.equal, np.array(text, object)), True)
        wanted = "true or false"
        with suppress(ValueError, KeyError, OverflowError):
            if label.dtype == bool:
                return _Test(text, partial(np.equal, _TRUTH[text.lower()]), True)
            if label.is_time:
                wanted = "a date of its calendar, such as 2001-06, or a range such as 1981:2010"
                return _time_test(text, label)
            wanted = "a number, or a range such as 10:20 or 10:"
            is_longitude = kind_of(self.name, label.attrs) == "longitude"
            return _number_test(text, is_longitude, self.name.endswith(_CYCLES))
        raise OptionError(f"in --select {self.text}, {text!r} must be {wanted}")

    def _regrouped(self, parts: Sequence[Label]) -> tuple[str, ...]:
        """A comma is part of a value where that value occurs, as in "T cell, naive"."""
        pieces, count = self.values, len(self.values)
        joins = {
            ",".join(pieces[start:stop]).strip()
            for start in range(count)
            for stop in range(start + 2, min(count, start + _MOST_COMMAS + 1) + 1)
        }
        known, grouped = _occurring(joins, parts), []
        while pieces:
            sizes = range(min(len(pieces), _MOST_COMMAS + 1), 1, -1)
            size = next((n for n in sizes if ",".join(pieces[:n]).strip() in known), 1)
            grouped.append(",".join(pieces[:size]))
            pieces = pieces[size:]
        return tuple(grouped)


def _occurring(texts: set[str], parts: Sequence[Label]) -> set[str]:
    """Those of these texts that some label has, character for character."""
    found = set[str]()
    if not texts:  # which spares reading the labels
        return found
    for part in parts:
        for _, values, _ in part.in_pieces():
            found |= texts.intersection(values.tolist())
    return found


def _is_true(values: Array) -> Mask:
    if values.dtype == object:
        return np.array([str(value).lower() == "true" for value in values], bool)
    return np.asarray(values != 0)


def _time_test(text: str, label: Label) -> _Test:
    if is_one := bool(re.fullmatch(dates.PERIOD, text)):
        ends = [dates.period(text, label)] * 2
    elif found := _PERIODS.fullmatch(text):
        ends = [
            dates.period(end, label) if end else (-math.inf, math.inf) for end in found.groups()
        ]
        ends = sorted(ends) if all(found.groups()) and ends[1][1] <= ends[0][0] else ends
    else:
        raise ValueError
    start, stop = ends[0][0], ends[1][1]
    return _Test(text, lambda seconds: (seconds >= start) & (seconds < stop), is_one)


def _number_test(text: str, is_longitude: bool, is_cycle: bool) -> _Test:
    first, colon, last = text.replace("−", "-").partition(":")
    low = _number(first) if first.strip() or not colon else -math.inf
    high = (_number(last) if last.strip() else math.inf) if colon else low
    is_circle = is_longitude and math.isfinite(high - low)

    def passes(values: Array) -> Mask:
        if values.dtype == object:  # decimals
            values = np.where(values == "", np.nan, values).astype(float)
        # A coordinate's 0.1 may be a float32, or the sum of many steps.
        grain = max(float(np.finfo(values.dtype).eps), 1e-13) if values.dtype.kind == "f" else 0
        if is_circle:
            width = high - low if high - low >= 360 else (high - low) % 360
            return np.asarray(
                (values.astype(float) - low + 360 * grain) % 360 <= width + 720 * grain
            )
        if is_cycle and low > high:  # over the new year, or midnight
            return np.asarray((values >= low) | (values <= high))
        least, most = sorted([low, high])
        if grain:
            values = values.astype(float)
            least, most = least - abs(least) * grain, most + abs(most) * grain
        return np.asarray((values >= least) & (values <= most))

    return _Test(text, passes, not colon)


def _number(text: str) -> int | float:
    with suppress(ValueError):
        return int(text)  # a long identifier would not survive as a float
    if not math.isfinite(number := float(text)):
        raise ValueError
    return number


def _advice(parts: Sequence[Label], wanted: str = "") -> str:
    found = naming.survey(parts)
    if "range" in found:
        return "it runs from {} to {}".format(*found["range"])
    return naming.hint(wanted, found["values"])
