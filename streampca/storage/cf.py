"""The CF conventions: packed values, fill values and times."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.errors import InputError, require
from streampca.storage.container import Node
from streampca.storage.source import ReadBlock, Source
from streampca.types import FLOAT32, FLOAT64, Array, DType, Layout, Matrix, Span

_TIME_STEPS = "nano", "micro", "milli", "sec", "min", "hour", "day"
_NEVER_WRITTEN = 9.969209968386869e36  # what NetCDF puts in floats that have no _FillValue


@dataclass(frozen=True)
class Packing:
    """value = stored · scale + offset, and NaN where stored is one of `fills`."""

    stored: DType  # with its signedness put right
    fills: tuple[Any, ...]
    scale: float
    offset: float

    @classmethod
    def of(cls, node: Node) -> "Packing | None":
        """None if the stored values stand for themselves."""
        attrs, dtype = node.attrs, node.dtype
        if dtype is None or dtype.kind not in "iuf":
            return None
        marks = [attrs[key] for key in ("_FillValue", "missing_value") if key in attrs]
        if node.dims and "_FillValue" not in attrs and dtype.kind == "f" and dtype.itemsize > 2:
            marks.append(_NEVER_WRITTEN)
        stored = dtype
        if "_Unsigned" in attrs and dtype.kind != "f":
            kind = "u" if str(attrs["_Unsigned"]).lower() == "true" else "i"
            stored = np.dtype(f"{dtype.byteorder}{kind}{dtype.itemsize}")
        fills = tuple({fill for mark in marks for fill in _as_stored(mark, dtype, stored)})
        scale, offset = float(attrs.get("scale_factor", 1)), float(attrs.get("add_offset", 0))
        if stored == dtype and not fills and (scale, offset) == (1, 0):
            return None
        return cls(stored, fills, scale, offset)

    @property
    def dtype(self) -> DType:
        is_scaled = (self.scale, self.offset) != (1, 0)
        return FLOAT32 if np.can_cast(self.stored, FLOAT32) and not is_scaled else FLOAT64

    def decode(self, raw: Array, out: Array) -> Array:
        """`out` may be `raw` itself."""
        stored = raw.view(self.stored)
        if out is not raw:
            out[...] = stored
        for fill in self.fills:
            np.copyto(out, np.nan, where=stored == fill)
        if (self.scale, self.offset) != (1, 0):
            out *= self.scale
            out += self.offset
        return out


def _numbers(mark: Any) -> Iterator[Any]:
    """A mark may be text such as -9999.f, or a float32 that only rounds what the data hold."""
    for value in np.ravel([] if mark is None else mark):
        if value.dtype.kind in "iuf":
            yield value.item()
        if value.dtype.kind == "U" or value.dtype.char == "f":
            with suppress(ValueError):
                yield float(str(value).removesuffix("f"))


def _as_stored(mark: Any, written: DType, stored: DType) -> Iterator[Any]:
    """Fill values as they appear among the stored ones. Some cannot appear, and are passed over."""
    for value in _numbers(mark):
        if written.kind == "f":
            if np.isfinite(value) and abs(value) <= float(np.finfo(written).max):
                yield written.type(value)
        elif float(value).is_integer():
            for dtype in (written, stored):
                if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
                    yield np.array(value, dtype).view(stored)[()]
                    break


def decoded(values: Array, node: Node) -> Array:
    if (packing := Packing.of(replace(node, dtype=values.dtype))) is None:
        return values
    return packing.decode(values, np.empty(values.shape, packing.dtype))


def decoding(raw: Source, node: Node) -> Source:
    packing = Packing.of(replace(node, dtype=raw.dtype))
    return raw if packing is None else Decoded(raw, packing)


class Decoded(Source):
    def __init__(self, raw: Source, packing: Packing) -> None:
        self._raw, self._packing = raw, packing
        self.shape, self.dtype = raw.shape, packing.dtype
        self._in_place = raw.dtype == self.dtype

    def layout(self, axis: int) -> Layout:
        layout = self._raw.layout(axis)
        more = self.shape[1 - axis] * (1 + (0 if self._in_place else self.dtype.itemsize))
        return replace(layout, line_bytes=layout.line_bytes + more)

    @contextmanager
    def open(self) -> Iterator[ReadBlock]:
        def read(rows: Span, columns: Span, out: Array | None) -> Matrix:
            out = self._block(rows, columns, out)
            raw = read_raw(rows, columns, out if self._in_place else None)
            return self._packing.decode(raw, out)

        with self._raw.open() as read_raw:
            yield read


def time_step(attrs: Mapping[str, Any]) -> int:
    """Ranks units of time, finest first."""
    units = str(attrs.get("units")).lower()
    return next((i for i, s in enumerate(_TIME_STEPS) if units.startswith(s)), len(_TIME_STEPS))


def in_units_of(values: Array, own: Mapping[str, Any], wanted: Mapping[str, Any]) -> Array | None:
    """Times in another file's units; None for other quantities whose units differ."""
    units = [str(attrs.get("units")) for attrs in (own, wanted)]
    calendars = [_calendar(attrs) for attrs in (own, wanted)]
    if not values.size or (units[0] == units[1] and calendars[0] == calendars[1]):
        return values
    if not all(" since " in text for text in units):
        return None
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
