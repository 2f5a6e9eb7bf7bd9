"""Labels: the shapes, names and coordinates of the sample axes and of the feature axes."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca.storage import cf
from streampca.storage.boxes import Shape
from streampca.types import Array

_LATITUDE_NAMES = "lat", "latitude", "nav_lat", "xlat"
_LATITUDE_UNITS = "degrees_north", "degree_north", "degrees_n", "degree_n"


@dataclass(frozen=True)
class Coordinate:
    dims: tuple[str, ...]
    values: Array
    attrs: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Axes:
    shape: Shape
    dims: tuple[str, ...] | None = None
    coords: Mapping[str, Coordinate] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def names(self) -> Array | None:
        """A name for each position, where there is one axis and it is labelled with text."""
        index = self._index(0) if len(self.shape) == 1 else None
        return index.values if index and index.values.dtype == object else None

    def dims_or(self, stem: str) -> tuple[str, ...]:
        if self.dims is not None:
            return self.dims
        return (
            (stem,)
            if len(self.shape) == 1
            else tuple(f"{stem}_{i}" for i in range(len(self.shape)))
        )

    def spread(self, values: Array, dims: tuple[str, ...]) -> Array:
        """Values over some of these axes, repeated along the others."""
        own = self.dims or ()
        ordered = values.transpose([dims.index(dim) for dim in own if dim in dims])
        index = tuple(slice(None) if dim in dims else None for dim in own)
        return np.broadcast_to(ordered[index], self.shape)

    def latitudes(self) -> Array | None:
        """Each position's latitude in degrees."""
        for name, coord in self.coords.items():
            units = str(coord.attrs.get("units", "")).lower()
            named = (
                name.lower() in _LATITUDE_NAMES or coord.attrs.get("standard_name") == "latitude"
            )
            if named or units in _LATITUDE_UNITS:
                values = coord.values.astype(np.float64)
                return self.spread(np.degrees(values) if "rad" in units else values, coord.dims)
        return None

    def describe(self, position: int) -> str:
        """A position as its number, with its name or grid index."""
        if self.names is not None:
            return f"{position} ({self.names[position]})"
        if len(self.shape) < 2:
            return str(position)
        index = np.unravel_index(position, self.shape)
        prefixes = [f"{dim}=" for dim in self.dims] if self.dims else [""] * len(index)
        return f"{position} ({', '.join(f'{p}{i}' for p, i in zip(prefixes, index, strict=True))})"

    def difference(self, other: "Axes") -> str | None:
        """The first way in which these differ from `other`. Labels that one lacks cannot."""
        if self.size != other.size:
            return f"{self.size:,} features, not {other.size:,}"
        shapes = [[n for n in axes.shape if n != 1] for axes in (self, other)]
        if shapes[0] != shapes[1] and min(map(len, shapes)) > 1:
            return f"features of shape {self.shape}, not {other.shape}"
        if self.dims and other.dims and self.dims != other.dims and {*self.dims} == {*other.dims}:
            return f"feature axes {', '.join(self.dims)}, not {', '.join(other.dims)}"
        pairs = {name: (coord, other.coords.get(name)) for name, coord in self.coords.items()}
        if self.shape == other.shape:
            for axis, dim in enumerate(self.dims or ()):
                if (index := self._index(axis)) is not None:
                    pairs[dim] = index, other._index(axis)
        for name, (own, theirs) in pairs.items():
            if theirs is not None and (found := _first_difference(own.values, theirs.values)):
                return f"{name}{found}"
        return None

    def _index(self, axis: int) -> Coordinate | None:
        return self.coords.get(self.dims[axis]) if self.dims else None


def _first_difference(own: Array, theirs: Array) -> str | None:
    if own.shape != theirs.shape:
        return f" of shape {own.shape}, not {theirs.shape}"
    if own.dtype != object and theirs.dtype != object and "f" in own.dtype.kind + theirs.dtype.kind:
        # One grid may be stored as float32 in one file and as float64 in another.
        margin = 2e-7 * np.abs(own[np.isfinite(own)]).max(initial=0)
        same = np.isclose(own, theirs, rtol=0, atol=margin, equal_nan=True)
    else:
        same = own == theirs
    if same.all():
        return None
    at = np.unravel_index(np.argmin(same), same.shape)
    return f"[{', '.join(map(str, at))}] = {own.item(at)!r}, not {theirs.item(at)!r}"


def stacked(parts: Sequence[Axes]) -> Axes:
    """Sample axes joined along the first, with the coordinates that all parts can supply."""
    first = parts[0]
    if any(part.shape[1:] != first.shape[1:] for part in parts):
        return Axes((sum(part.size for part in parts),))
    coords = {}
    for name, coord in first.coords.items():
        others = [part.coords.get(name) for part in parts]
        pieces = [
            cf.in_units_of(other.values, other.attrs, coord.attrs)
            for other in others
            if other is not None and other.dims == coord.dims
        ]
        found = [piece for piece in pieces if piece is not None]
        if len(found) < len(parts) or not first.dims:
            continue
        if first.dims[0] in coord.dims:
            values = np.concatenate(found, axis=coord.dims.index(first.dims[0]))
            coords[name] = Coordinate(coord.dims, values, coord.attrs)
        elif not any(_first_difference(piece, coord.values) for piece in found):
            coords[name] = coord
    return Axes((sum(part.shape[0] for part in parts), *first.shape[1:]), first.dims, coords)
