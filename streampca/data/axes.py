"""The shapes and names of the sample axes and of the feature axes, with labels in memory."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from streampca.data import times
from streampca.data.boxes import Shape
from streampca.types import Array, Indices

_LATITUDE_NAMES = "lat", "latitude", "nav_lat", "xlat"
_NORTH = re.compile(r"deg(ree)?s?[_ ]?n(orth)?")
_LONGITUDE_NAMES = "lon", "long", "longitude", "nav_lon", "xlong"
_EAST = re.compile(r"deg(ree)?s?[_ ]?e(ast)?")
_FLAT = ("feature",)
_ANGLE = re.compile(r"(deg|rad|°).*|")


@dataclass(frozen=True)
class Coordinate:
    """A label that is held in memory."""

    dims: tuple[str, ...]
    values: Array
    attrs: Mapping[str, Any] = field(default_factory=dict)


class Cut(NamedTuple):
    """The axes that some features were selected from, and their positions in those."""

    whole: "Axes"
    positions: Indices


@dataclass(frozen=True)
class Axes:
    """The axes that are flattened into the samples, or into the features."""

    shape: Shape
    dims: tuple[str, ...] | None = None
    coords: Mapping[str, Coordinate] = field(default_factory=dict)
    cut: Cut | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def names(self) -> Array | None:
        """A name for each position, where there is one axis and it is labelled with text."""
        index = self._index(0) if len(self.shape) == 1 else None
        return index.values if index and index.values.dtype == object else None

    @property
    def squeezed(self) -> "Axes":
        return self.only([axis for axis, length in enumerate(self.shape) if length != 1])

    def dims_or(self, stem: str) -> tuple[str, ...]:
        numbered = tuple(f"{stem}_{axis}" for axis in range(len(self.shape)))
        return self.dims or ((stem,) if len(self.shape) == 1 else numbered)

    def only(self, axes: Sequence[int]) -> "Axes":
        """These axes, in this order."""
        dims = self.dims and tuple(self.dims[axis] for axis in axes)
        return Axes(tuple(self.shape[axis] for axis in axes), dims).labelled(self.coords)

    def labelled(self, coords: Mapping[str, Coordinate]) -> "Axes":
        """With those of `coords` that lie along these axes alone."""
        dims = {*(self.dims or ())}
        return replace(self, coords={name: c for name, c in coords.items() if {*c.dims} <= dims})

    def along(self, axis: int, positions: Indices) -> "Axes":
        """With these positions of one axis."""
        dim, coords = self.dims_or("")[axis], dict(self.coords)
        for name, coord in self.coords.items():
            if dim in coord.dims:
                values = coord.values.take(positions, coord.dims.index(dim))
                coords[name] = replace(coord, values=values)
        shape = (*self.shape[:axis], len(positions), *self.shape[axis + 1 :])
        return Axes(shape, self.dims, coords)

    def keeping(self, positions: Indices) -> "Axes":
        """These, in ascending order. They become one axis unless they are a rectangle."""
        sides, kept = [*map(np.unique, np.unravel_index(positions, self.shape))], self
        if math.prod(map(len, sides)) == len(positions):
            for axis, side in enumerate(sides):
                kept = kept.along(axis, side)
        else:
            flat = {
                name: Coordinate(_FLAT, self.spread(c.values, c.dims).ravel(), c.attrs)
                for name, c in self.coords.items()
            }
            kept = Axes((self.size,), self.dims and _FLAT, flat).along(0, positions)
        whole, earlier = self.cut or (self, np.arange(self.size))
        return replace(kept, cut=Cut(whole, earlier[positions]))

    def has_shape_of(self, other: "Axes") -> bool:
        """For equal sizes. Axes of length 1 do not count, and a flat shape fits any other."""
        shapes = self.squeezed.shape, other.squeezed.shape
        return shapes[0] == shapes[1] or min(map(len, shapes)) <= 1

    def spread(self, values: Array, dims: tuple[str, ...]) -> Array:
        """Values over some of these axes, repeated along the others."""
        own = self.dims or ()
        ordered = values.transpose([dims.index(dim) for dim in own if dim in dims])
        index = tuple(slice(None) if dim in dims else None for dim in own)
        return np.broadcast_to(ordered[index], self.shape)

    def latitudes(self) -> Array | None:
        """Each position's latitude in degrees."""
        ranked = [(latitude_rank(name, c.attrs), name) for name, c in self.coords.items()]
        rank, name = max(ranked, key=lambda pair: pair[0], default=(0, ""))
        if not rank or (coord := self.coords[name]).values.dtype == object:
            return None
        values, is_radians = coord.values.astype(np.float64), "rad" in _units(coord.attrs)
        return self.spread(np.degrees(values) if is_radians else values, coord.dims)

    def describe(self, position: int) -> str:
        """A position as its number, with its name or its place on the grid."""
        if self.names is not None:
            return f"{position} ({self.names[position]})"
        if len(self.shape) < 2:
            return str(position)
        index = np.unravel_index(position, self.shape)
        places = map(self._place, self.dims, index) if self.dims else map(str, index)
        return f"{position} ({', '.join(places)})"

    def _place(self, dim: str, index: Any) -> str:
        coord = self.coords.get(dim)
        if coord is None or coord.dims != (dim,) or times.is_time(coord.attrs):
            return f"{dim}[{index}]"
        return f"{dim}={coord.values[index]!s}"

    def difference(self, other: "Axes") -> str | None:
        """The first way in which these differ from `other`. Labels that one lacks cannot."""
        if self.size != other.size:
            return f"{self.size:,} features, not {other.size:,}"
        if not self.has_shape_of(other):
            return f"features of shape {self.shape}, not {other.shape}"
        a, b = self.squeezed, other.squeezed
        if a.dims and b.dims and a.dims != b.dims and {*a.dims} == {*b.dims}:
            return f"feature axes {', '.join(a.dims)}, not {', '.join(b.dims)}"
        pairs = {name: (coord, other.coords.get(name)) for name, coord in self.coords.items()}
        if a.shape == b.shape:  # then the axes correspond, whatever they are called
            for axis, dim in enumerate(a.dims or ()):
                if (index := a._index(axis)) is not None:
                    pairs[dim] = index, b._index(axis)
        for name, (own, theirs) in pairs.items():
            if theirs is None:
                continue
            values = times.converted(own.values, own.attrs, theirs.attrs)
            if {*own.dims} == {*theirs.dims}:
                values = values.transpose([own.dims.index(dim) for dim in theirs.dims])
            if found := first_difference(values, theirs.values):
                return f"{name}{found}"
        return None

    def _index(self, axis: int) -> Coordinate | None:
        return self.coords.get(self.dims[axis]) if self.dims else None


def latitude_rank(name: str, attrs: Mapping[str, Any]) -> int:
    """What a file declares outranks a likely name, which counts only if nothing contradicts it."""
    units, standard_name = _units(attrs), attrs.get("standard_name")
    if standard_name == "latitude":
        return 3
    if _NORTH.fullmatch(units):
        return 2
    return int(name.lower() in _LATITUDE_NAMES and bool(_ANGLE.fullmatch(units)))


def kind_of(name: str, attrs: Mapping[str, Any]) -> str:
    """Whether it is a "latitude", or a "longitude" in degrees."""
    units = _units(attrs)
    is_named = name.lower() in _LONGITUDE_NAMES or attrs.get("standard_name") == "longitude"
    if _EAST.fullmatch(units) or (is_named and _ANGLE.fullmatch(units) and "rad" not in units):
        return "longitude"
    return "latitude" if latitude_rank(name, attrs) else ""


def _units(attrs: Mapping[str, Any]) -> str:
    return str(attrs.get("units", "")).strip().lower()


def first_difference(own: Array, theirs: Array) -> str | None:
    if own.shape != theirs.shape:
        return f" of shape {own.shape}, not {theirs.shape}"
    if own.dtype != object and theirs.dtype != object and "f" in own.dtype.kind + theirs.dtype.kind:
        # One grid may be stored as float32 in one file and as float64 in another.
        margin = 2e-7 * np.abs(own[np.isfinite(own)]).max(initial=0)
        same = np.isclose(own, theirs, rtol=0, atol=margin, equal_nan=True)
    elif not (same := own == theirs).all() and own.dtype == theirs.dtype == object:
        same |= _made_unique(own) == _made_unique(theirs)
    if same.all():
        return None
    at = np.unravel_index(np.argmin(same), same.shape)
    return f"[{', '.join(map(str, at))}] = {own.item(at)!r}, not {theirs.item(at)!r}"


def _made_unique(names: Array) -> Array:
    """Gene symbols repeat in 10x files, and anndata numbers the repeats: TBCE, TBCE-1."""
    seen, unique = Counter[str](), []
    for name in names.flat:
        unique.append(f"{name}-{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return np.array(unique, object).reshape(names.shape)


def stacked(parts: Sequence[Axes]) -> Axes:
    """Sample axes joined along the first, without their labels."""
    first = parts[0]
    if any(part.shape[1:] != first.shape[1:] for part in parts):
        return Axes((sum(part.size for part in parts),))
    return Axes((sum(part.shape[0] for part in parts), *first.shape[1:]), first.dims)
