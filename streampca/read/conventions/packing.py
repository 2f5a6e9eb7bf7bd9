"""Packed values and fill values, as CF defines them and other files borrow them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.data.source import Altered, Source
from streampca.errors import InputError
from streampca.loops import loops
from streampca.read.formats.container import ImpliedFill, Node
from streampca.types import (
    FLOAT32,
    FLOAT64,
    UNSCALED,
    Array,
    DType,
    Mask,
    Scaling,
    Span,
)

_NEVER_WRITTEN = 9.969209968386869e36  # what NetCDF puts in floats that have no _FillValue
# CF's two, and what GDAL, ENVI, NEON and HDF-EOS call the same.
_NO_DATA = re.compile(
    r"(?i)_?fill[_ ]?value|missing[_ ]?value|(gdal)?_?no[_ ]?data([_ ]?val(ue)?s?)?"
    r"|data[_ ]ignore[_ ]value"
)


@dataclass(frozen=True)
class Packing:
    """value = stored · scale + offset, and NaN where stored is one of `fills`."""

    stored: DType  # with its signedness put right
    fills: tuple[Any, ...]
    scale: float
    offset: float

    @classmethod
    def of(cls, node: Node, dtype: DType, nodata: float | None = None) -> "Packing | None":
        """The packing that an array declares; None if its values stand for themselves."""
        attrs = node.attrs
        if dtype.kind not in "iuf":
            return None
        marks = [nodata, *(mark for key, mark in attrs.items() if _NO_DATA.fullmatch(key))]
        if implied := implied_fill(node):
            marks.append(implied.value)
        elif node.dims and "_FillValue" not in attrs and dtype.kind == "f" and dtype.itemsize > 2:
            marks.append(_NEVER_WRITTEN)
        stored = _signed_as_meant(node, dtype)
        fills = tuple({fill for mark in marks for fill in _as_stored(mark, dtype, stored)})
        scale, offset = _factors(node)
        if stored == dtype and not fills and (scale, offset) == (1, 0):
            return None
        return cls(stored, fills, scale, offset)

    @property
    def dtype(self) -> DType:
        return FLOAT32 if np.can_cast(self.stored, FLOAT32) and not self.is_scaled else FLOAT64

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    @property
    def scaling(self) -> Scaling:
        """The scale and the offset, with only the first of the fill values."""
        return Scaling(self.fills[0] if self.fills else UNSCALED.fill, self.scale, self.offset)

    def decode(self, raw: Array, out: Array) -> Array:
        """`out` may be `raw` itself."""
        stored = raw.view(self.stored)
        others = [stored == fill for fill in self.fills[1:]]
        loops.unpack(stored, out, self.scaling)
        for is_fill in others:
            np.copyto(out, np.nan, where=is_fill)
        return out


@dataclass(frozen=True)
class ValidRange:
    """The range that a file declares for its values, in their decoded units."""

    low: float
    high: float
    declared: str  # as the file has it

    def __call__(self, values: Array) -> Mask:
        """Which values lie outside the range."""
        return (values < self.low) | (values > self.high)

    def packed(self, scaling: Scaling) -> "ValidRange":
        """The same range, in the stored integers that are scaled to the values."""
        low, high = sorted((end - scaling.offset) / scaling.scale for end in (self.low, self.high))
        ends = [end if np.isinf(end) else int(end) for end in (np.ceil(low), np.floor(high))]
        return replace(self, low=ends[0], high=ends[1])


def implied_fill(node: Node) -> ImpliedFill | None:
    return None if "_FillValue" in node.attrs else node.implied_fill


def valid_range(node: Node) -> ValidRange | None:
    """In the units of the decoded values. None if no value could lie outside it."""
    attrs, dtype = node.attrs, node.dtype
    given = {key: attrs[key] for key in ("valid_range", "valid_min", "valid_max") if key in attrs}
    if not given or dtype is None or dtype.kind not in "iuf":
        return None
    ends: list[Any] = [given.get("valid_min"), given.get("valid_max")]
    if np.size(given.get("valid_range", ())) == 2:
        ends = list(given["valid_range"])
    # Floats beside packed integers are in the unpacked units, against the rule but commonly.
    was_unpacked = "applied_scale_factor" in attrs or "applied_add_offset" in attrs
    scale, offset = _factors(node, "applied_" if was_unpacked else "")
    stored, bounds = _signed_as_meant(node, dtype), [-np.inf, np.inf]
    for side, end in enumerate(ends):
        if not np.issubdtype(np.asarray(end).dtype, np.number) or np.size(end) != 1:
            continue
        is_whole = np.issubdtype(np.asarray(end).dtype, np.integer)
        value = float(next(_as_stored(end, dtype, stored), end))
        if is_whole and value < 0 and str(attrs.get("applied__Unsigned")).lower() == "true":
            value += 256.0 ** np.asarray(end).itemsize
        if is_whole or not (was_unpacked or dtype.kind != "f"):
            bounds[side if scale > 0 else 1 - side] = value * scale + offset
        else:
            bounds[side] = float(end)
    if (scale, offset) != (1, 0) and (was_unpacked or dtype.kind != "f"):
        bounds = [bounds[0] - abs(scale) / 2, bounds[1] + abs(scale) / 2]  # rounding is no excess
    if dtype.kind != "f":
        possible = np.array([np.iinfo(stored).min, np.iinfo(stored).max]) * scale + offset
        if bounds[0] <= possible.min() and possible.max() <= bounds[1]:
            return None
    text = ", ".join(f"{key} {np.ravel(value).tolist()}" for key, value in given.items())
    return ValidRange(bounds[0], bounds[1], text) if np.isfinite(bounds).any() else None


def _factors(node: Node, prefix: str = "") -> tuple[float, float]:
    given = node.attrs.get(f"{prefix}scale_factor", 1), node.attrs.get(f"{prefix}add_offset", 0)
    try:
        scale, offset = (float(np.asarray(factor).item()) for factor in given)
    except (TypeError, ValueError):
        scale = offset = np.nan
    if not (scale and np.isfinite([scale, offset]).all()):
        raise InputError(
            f"{node.name or 'the array'} cannot be unpacked with the scale_factor {given[0]} and "
            f"add_offset {given[1]}; each must be one finite number, and the first not zero"
        )
    return scale, offset


def _signed_as_meant(node: Node, dtype: DType) -> DType:
    if "_Unsigned" not in node.attrs or dtype.kind == "f":
        return dtype
    kind = "u" if str(node.attrs["_Unsigned"]).lower() == "true" else "i"
    return np.dtype(f"{dtype.byteorder}{kind}{dtype.itemsize}")


def _numbers(mark: Any) -> Iterator[Any]:
    """A mark may be text such as -9999.f, or a float32 that only rounds what the data hold."""
    values = np.ravel(mark)
    if values.dtype == object:
        return
    for value in values:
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


def decoding(raw: Source, node: Node, nodata: float | None = None) -> Source:
    """`nodata` is one more stored value that stands for a gap."""
    packing = Packing.of(node, raw.dtype, nodata)
    return raw if packing is None else Decoded(raw, packing)


class Decoded(Altered):
    """A source with its values unpacked."""

    work_bytes = 1

    def __init__(self, raw: Source, packing: Packing) -> None:
        super().__init__(raw, packing.dtype)
        self._packing = packing

    @property
    def packed(self) -> tuple[Source, Scaling] | None:
        packing = self._packing
        is_simple = packing.stored == self.raw.dtype and len(packing.fills) <= 1
        is_whole = packing.stored.kind != "f" and packing.is_scaled
        return (self.raw, packing.scaling) if is_simple and is_whole else None

    def alter(self, rows: Span, values: Array, out: Array) -> None:
        self._packing.decode(values, out)
