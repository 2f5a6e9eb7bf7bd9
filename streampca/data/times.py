"""Times as files store them: numbers, with units and a calendar.

The units are read here, and cftime only counts the days between dates. Its own reader passes over
what it does not expect, such as an hour without minutes, and it knows no nanoseconds.
"""

import datetime
import math
import re
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from streampca.errors import InputError, require
from streampca.types import Array

DIMS = "time", "valid_time", "time_counter"  # as they are usually called

MIDDLE = "_middle"  # ends the name of the label that dates steps which are stamped at their end
_SECOND = 10**9  # everything is counted in nanoseconds
_MINUTE, _HOUR, _DAY = 60 * _SECOND, 3600 * _SECOND, 86400 * _SECOND
_STEPS = {
    "ns|nsecs?|nanosec(ond)?s?": 1,
    "[uµ]s|usecs?|microsec(ond)?s?": 10**3,
    "ms|msecs?|millisec(ond)?s?": 10**6,
    "s|sec(ond)?s?": _SECOND,
    "min(ute)?s?": _MINUTE,
    "h|hrs?|hours?": _HOUR,
    "d|days?": _DAY,
    "weeks?": 7 * _DAY,
}
_CALENDAR_STEPS = {"360_day": {"months?": 30 * _DAY}, "noleap": {"common_years?": 365 * _DAY}}
_CALENDAR_ALIASES = {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}
_UNITS = re.compile(
    r"""(?P<step>\w+) [ ] since [ ] (?P<year>[+-]?\d{1,4}) (-(?P<month>\d\d?) (-(?P<day>\d\d?))?)?
    ([t ] (?P<hour>\d\d?) (:(?P<minute>\d\d?) (:(?P<second>\d\d? (\.\d{0,18})?))?)?)?
    ([ ]? (z|utc|gmt) | ([ ]?(?P<sign>[+-])|[ ]) (?P<zone>\d\d?) (:?(?P<zone_minute>\d\d))?)?""",
    re.VERBOSE,
)
NOT_A_TIME = np.iinfo(np.int64).min  # as NumPy and xarray store it


class _Units(NamedTuple):
    """What a number of 0 means, and what one more does."""

    step: int
    date: tuple[int, int, int]
    since_midnight: int  # in UTC
    calendar: str

    @classmethod
    def of(cls, attrs: Mapping[str, Any]) -> "_Units":
        if not (found := _UNITS.fullmatch(_text(attrs))) or (step := time_step(attrs)) == math.inf:
            raise ValueError(f"{attrs['units']!r} is not a fixed step since a date")
        number = {key: int(found[key] or 0) for key in ("hour", "minute", "zone", "zone_minute")}
        second = Fraction(found["second"] or 0)
        if max(number["hour"], number["zone"]) > 24 or number["minute"] > 59 or second > 60:
            raise ValueError(f"{attrs['units']!r} has no time of day")
        zone = number["zone"] * _HOUR + number["zone_minute"] * _MINUTE
        clock = number["hour"] * _HOUR + number["minute"] * _MINUTE + round(second * _SECOND)
        date = int(found["year"]), int(found["month"] or 1), int(found["day"] or 1)
        return cls(
            int(step), date, clock + (zone if found["sign"] == "-" else -zone), calendar_of(attrs)
        )

    def midnight(self) -> Any:
        if self.date[0] < 1 and self.calendar in ("standard", "julian"):
            raise ValueError(f"the {self.calendar} calendar begins with the year 1")
        cftime = require("cftime", "joining times in different units")
        return cftime.datetime(*self.date, calendar=self.calendar)


def time_step(attrs: Mapping[str, Any]) -> float:
    """The unit of a time label in nanoseconds; infinite if it has no fixed length."""
    word = _text(attrs).partition(" ")[0]
    steps = _STEPS | _CALENDAR_STEPS.get(calendar_of(attrs), {})
    return next((step for names, step in steps.items() if re.fullmatch(names, word)), math.inf)


def since_1970(step: str) -> dict[str, str]:
    """The attributes of NumPy's and Arrow's times."""
    return {"units": f"{step} since 1970-01-01", "calendar": "proleptic_gregorian"}


def is_time(attrs: Mapping[str, Any]) -> bool:
    return " since " in _text(attrs)


def have_same_units(a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    return str(a.get("units")) == str(b.get("units")) and calendar_of(a) == calendar_of(b)


def converted(values: Array, own: Mapping[str, Any], wanted: Mapping[str, Any]) -> Array:
    """Times in another file's units, whole numbers if they all are. Other quantities stay."""
    if not values.size or have_same_units(own, wanted) or not (is_time(own) and is_time(wanted)):
        return values
    calendars = calendar_of(own), calendar_of(wanted)
    if calendars[0] != calendars[1] and {*calendars} != {"standard", "proleptic_gregorian"}:
        raise InputError(
            f"the inputs mix the calendars {calendars[1]} and {calendars[0]}; convert them to one"
        )
    try:
        old, new = _Units.of(own), _Units.of(wanted)
        shift = old.since_midnight - new.since_midnight
        if (old.date, old.calendar) != (new.date, new.calendar):
            shift += (old.midnight().toordinal() - new.midnight().toordinal()) * _DAY
        is_known = np.isfinite(values) & (values != NOT_A_TIME)
        elapsed = _nanoseconds(np.where(is_known, values, 0), old.step) + shift
        is_whole = is_known.all() and not (elapsed % new.step).any()
        if is_whole and np.abs(elapsed // new.step).max() < 2**63:
            return np.asarray(elapsed // new.step, np.int64)
        return np.where(is_known, (elapsed / new.step).astype(np.float64), np.nan)
    except (ValueError, TypeError, OverflowError) as error:
        units = own["units"], wanted["units"]
        raise InputError(f"cannot turn times in {units[0]!r} into {units[1]!r}: {error}") from None


def described(value: Any, attrs: Mapping[str, Any]) -> str:
    """A time as its date; anything else, and a time that cannot be placed, with its units."""
    try:
        units = _Units.of(attrs)
        elapsed = _nanoseconds(np.array([value]), units.step)[0] + units.since_midnight
        date = units.midnight() + datetime.timedelta(microseconds=elapsed // 1000)
    except (KeyError, ValueError, TypeError, OverflowError, ImportError):
        return f"{value!s} {attrs.get('units', '')}".strip()
    return str(date).removesuffix(" 00:00:00")


def _nanoseconds(values: Array, step: int) -> Array:
    """Times in nanoseconds, as Python's integers, which do not overflow."""
    if values.dtype.kind in "iu":
        return np.asarray(values.astype(object) * step)
    # A float holds a third of a day only roughly, so it is rounded as cftime does.
    grain = 1000 if step > 1000 else 1
    whole = np.floor(values := values.astype(np.float64))
    rest = np.rint((values - whole) * (step // grain))
    exact = np.vectorize(int, [object])
    found: Array = exact(whole) * step + exact(rest) * grain
    return found


def _text(attrs: Mapping[str, Any]) -> str:
    return " ".join(str(attrs.get("units")).lower().split())


def calendar_of(attrs: Mapping[str, Any]) -> str:
    name = str(attrs.get("calendar", "standard")).strip().lower()
    return _CALENDAR_ALIASES.get(name, name)
