"""Times as people name them: months, seasons and periods, in the file's own calendar."""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta
from functools import partial
from typing import Any

import numpy as np

from streampca.data import times
from streampca.data.boxes import Box
from streampca.data.labels import Label
from streampca.errors import require
from streampca.types import FLOAT64, Array

PARTS = "year", "month", "dayofyear", "season", "hour"
PERIOD = r"\d{1,4}(?:-\d\d?(?:-\d\d?(?:[T ]\d\d?(?::\d\d){0,2})?)?)?"

_SECONDS = "seconds since 1970-01-01"
_YEARS = {"noleap": 365, "all_leap": 366, "360_day": 360, "julian": 365.25}  # in days
_SEASONS = np.array(["DJF", "MAM", "JJA", "SON"], object)


def calendar_kind(label: Label) -> str:
    """The calendar of a time, with one name for those that count the same seconds since 1970."""
    return times.calendar_of(label.attrs).replace("proleptic_gregorian", "standard")


def in_seconds(label: Label) -> Label:
    """A time as seconds since 1970 in its own calendar, whatever its units are."""
    attrs = {"units": _SECONDS, "calendar": times.calendar_of(label.attrs)}
    return replace(label, dtype=FLOAT64, read=partial(_seconds, label, attrs), attrs=attrs)


def in_calendar(label: Label, calendar: str) -> Label:
    """As `in_seconds`, stretched so that a year is as long as in that calendar: for a trend."""
    if not times.is_time(label.attrs) or calendar_kind(label) == calendar:
        return label
    stretch = _YEARS.get(calendar, 365.2425) / _YEARS.get(calendar_kind(label), 365.2425)
    seconds = in_seconds(label)
    attrs = {"units": _SECONDS, "calendar": calendar}
    return replace(seconds, read=partial(_stretched, seconds, stretch), attrs=attrs)


def _stretched(seconds: Label, stretch: float, box: Box) -> Array:
    return seconds.read(box) * stretch


def on_the_clock(label: Label) -> Label:
    """As `in_seconds`, but as read in its own time zone, which is how periods are named."""
    is_zoned = getattr(label.stored_type, "tz", None)
    return in_seconds(replace(label, read=partial(_local, label)) if is_zoned else label)


def part_of(label: Label, part: str) -> Label:
    dtype, read = np.dtype(object if part == "season" else int), partial(_part, label, part)
    return replace(label, dtype=dtype, read=read, attrs={}, may_have_gaps=True, stored_type=None)


def period(text: str, label: Label) -> tuple[float, float]:
    """Where a year, month, day, hour, minute or second begins, and where the next one does."""
    given = [int(number) for number in re.findall(r"\d+", text)]
    date = partial(_cftime().datetime, calendar=times.calendar_of(label.attrs))
    start = date(*given, *[1, 1][len(given) - 1 :])
    if len(given) > 2:
        stop = start + timedelta(seconds=(86400, 3600, 60, 1)[len(given) - 3])
    else:
        year, month = divmod(12 * start.year + start.month - 1 + (12, 1)[len(given) - 1], 12)
        stop = date(year, month + 1, 1)
    return tuple(_cftime().date2num([start, stop], _SECONDS, start.calendar))


def _seconds(label: Label, attrs: Mapping[str, Any], box: Box) -> Array:
    values = label.filled(box)
    seconds, known = np.full(values.shape, np.nan), np.isfinite(values)
    seconds[known] = times.converted(values[known], label.attrs, attrs)
    return seconds


def _local(label: Label, box: Box) -> Array:
    pa, pc = (require(name, "reading tables") for name in ("pyarrow", "pyarrow.compute"))
    read = label.read(box)
    local = pc.local_timestamp(pa.array(np.ma.getdata(read), label.stored_type))
    return np.ma.masked_array(local.cast(pa.int64()).to_numpy(), np.ma.getmask(read))


def _part(label: Label, part: str, box: Box) -> Array:
    seconds = on_the_clock(label).read(box)
    distinct, places = np.unique(np.nan_to_num(seconds), return_inverse=True)
    field = {"dayofyear": "dayofyr", "season": "month"}.get(part, part)
    calendar = times.calendar_of(label.attrs)
    dates = _cftime().num2date(distinct, _SECONDS, calendar) if seconds.size else ()
    values = np.array([getattr(date, field) for date in dates], int)[places]
    values = _SEASONS[values % 12 // 3] if part == "season" else values
    return np.ma.masked_array(values, np.isnan(seconds))


def _cftime() -> Any:
    return require("cftime", "reading dates")
