"""Packed values and fill values, as CF defines them and other files borrow them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.storage.formats.container import Node
from streampca.storage.matrix.source import ReadBlock, Source
from streampca.types import FLOAT32, FLOAT64, Array, DType, Layout, Matrix, Span

_NEVER_WRITTEN = 9.969209968386869e36  # what NetCDF puts in floats that have no _FillValue


@dataclass(frozen=True)
class Packing:
    """value = stored · scale + offset, and NaN where stored is one of `fills`."""

    stored: DType  # with its signedness put right
    fills: tuple[Any, ...]
    scale: float
    offset: float

    @classmethod
    def of(cls, node: Node, dtype: DType) -> "Packing | None":
        """None if the stored values stand for themselves."""
        attrs = node.attrs
        if dtype.kind not in "iuf":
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


def decoding(raw: Source, node: Node) -> Source:
    packing = Packing.of(node, raw.dtype)
    return raw if packing is None else Decoded(raw, packing)


class Decoded(Source):
    """A source with its values unpacked."""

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
