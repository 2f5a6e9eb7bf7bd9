"""Times as files store them: numbers, with units and a calendar."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streampca.errors import InputError, require
from streampca.types import Array

_TIME_STEPS = "nano", "micro", "milli", "sec", "min", "hour", "day"


def time_step(attrs: Mapping[str, Any]) -> int:
    """Ranks units of time, finest first."""
    units = str(attrs.get("units")).lower()
    return next((i for i, s in enumerate(_TIME_STEPS) if units.startswith(s)), len(_TIME_STEPS))


def is_time(attrs: Mapping[str, Any]) -> bool:
    return " since " in str(attrs.get("units"))


def have_same_units(a: Mapping[str, Any], b: Mapping[str, Any]) -> bool:
    return str(a.get("units")) == str(b.get("units")) and _calendar(a) == _calendar(b)


def converted(values: Array, own: Mapping[str, Any], wanted: Mapping[str, Any]) -> Array:
    """Times in another file's units. Other quantities stay as they are."""
    if not values.size or have_same_units(own, wanted) or not (is_time(own) and is_time(wanted)):
        return values
    units = [str(attrs["units"]) for attrs in (own, wanted)]
    calendars = [_calendar(attrs) for attrs in (own, wanted)]
    if calendars[0] != calendars[1] and {*calendars} != {"standard", "proleptic_gregorian"}:
        raise InputError(
            f"the inputs mix the calendars {calendars[1]} and {calendars[0]}; convert them to one"
        )
    cftime = require("cftime", "joining times in different units")
    # cftime knows nothing finer than microseconds.
    gains = [1000 if text.startswith("nano") else 1 for text in units]
    known = [text.replace("nano", "micro") for text in units]
    try:
        dates = cftime.num2date(
            values // gains[0] if gains[0] > 1 else values, known[0], calendars[0]
        )
        numbers = cftime.date2num(dates, known[1], calendars[1]) * gains[1]
    except (ValueError, OverflowError) as error:
        raise InputError(f"cannot turn times in {units[0]!r} into {units[1]!r}: {error}") from None
    return (
        np.where(np.ma.getmask(numbers), np.nan, numbers)
        if np.ma.is_masked(numbers)
        else np.asarray(numbers)
    )


def _calendar(attrs: Mapping[str, Any]) -> str:
    name = str(attrs.get("calendar", "standard")).lower()
    return {"gregorian": "standard", "365_day": "noleap", "366_day": "all_leap"}.get(name, name)
