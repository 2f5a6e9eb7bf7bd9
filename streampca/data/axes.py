"""The sample axes and the feature axes: their shapes, their names and the features' labels."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.data import boxes, times
from streampca.data.boxes import Box, Shape
from streampca.data.labels import Label, constant, first_difference, joined
from streampca.types import Array, Indices, Span

VARIABLE = "variable"  # the label that says which of several variables a feature belongs to

_LATITUDE_NAMES = "lat", "latitude", "nav_lat", "xlat"
_NORTH = re.compile(r"deg(ree)?s?[_ ]?n(orth)?")
_LONGITUDE_NAMES = "lon", "long", "longitude", "nav_lon", "xlong"
_EAST = re.compile(r"deg(ree)?s?[_ ]?e(ast)?")
_FLAT = ("feature",)
_ANGLE = re.compile(r"(deg|rad|°).*|")


@dataclass(frozen=True)
class Axes:
    """The axes that are flattened into the samples, or into the features.

    Several variables side by side make one axis without labels; each keeps its own in `variables`.
    """

    shape: Shape
    dims: tuple[str, ...] | None = None
    coords: Mapping[str, Label] = field(default_factory=dict)  # held in memory
    variables: Mapping[str, "Axes"] = field(default_factory=dict)
    # For features that were selected: the axes that they came from, and their positions in those.
    whole: "Axes | None" = None
    positions: Indices = field(default_factory=lambda: np.arange(0), compare=False)

    @classmethod
    def side_by_side(cls, variables: Mapping[str, "Axes"]) -> "Axes":
        return cls((sum(own.size for own in variables.values()),), _FLAT, variables=variables)

    def by_variable(self) -> Iterator[tuple[str, "Axes", Span]]:
        """Each variable's name, axes and positions. Plain axes are one variable without a name."""
        start = 0
        for name, own in (self.variables or {"": self}).items():
            yield name, own, Span(start, start + own.size)
            start += own.size

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def names(self) -> Array | None:
        """A name for each position, where there is one axis and it is labelled with text."""
        index = self.index_in(self.coords)
        return index.values if index else None

    @property
    def squeezed(self) -> "Axes":
        return self.only([axis for axis, length in enumerate(self.shape) if length != 1])

    def dims_or(self, stem: str) -> tuple[str, ...]:
        numbered = tuple(f"{stem}_{axis}" for axis in range(len(self.shape)))
        return self.dims or ((stem,) if len(self.shape) == 1 else numbered)

    def only(self, axes: Sequence[int]) -> "Axes":
        """Just these axes, in this order, with the labels that lie along them."""
        dims = self.dims and tuple(self.dims[axis] for axis in axes)
        return Axes(tuple(self.shape[axis] for axis in axes), dims).labelled(self.coords)

    def labelled(self, coords: Mapping[str, Label]) -> "Axes":
        """The axes, labelled by those of `coords` that need no other axis."""
        dims = {*(self.dims or ())}
        return replace(self, coords={name: c for name, c in coords.items() if {*c.dims} <= dims})

    def along(self, axis: int, positions: Indices) -> "Axes":
        """The axes, with one of them and its labels cut down to these positions."""
        dim, coords = self.dims_or("")[axis], dict(self.coords)
        for name, coord in self.coords.items():
            if dim in coord.dims:
                values = coord.values.take(positions, coord.dims.index(dim))
                coords[name] = coord.holding(values)
        shape = (*self.shape[:axis], len(positions), *self.shape[axis + 1 :])
        return Axes(shape, self.dims, coords)

    def keeping(self, positions: Indices) -> "Axes":
        """With only these ascending positions, as one axis unless they are a rectangle."""
        if self.variables:
            left = {
                name: own.keeping(inside) if inside.size < own.size else own
                for name, own, span in self.by_variable()
                if (inside := within(positions, span)).size
            }
            return Axes.side_by_side(left)
        sides, kept = [*map(np.unique, np.unravel_index(positions, self.shape))], self
        if math.prod(map(len, sides)) == len(positions):
            for axis, side in enumerate(sides):
                kept = kept.along(axis, side)
        else:
            flat = {
                name: Label.of(_FLAT, self.spread(label.values, label.dims).ravel(), label.attrs)
                for name, label in self.coords.items()
            }
            kept = Axes((self.size,), self.dims and _FLAT, flat).along(0, positions)
        return kept.taken_from(self, positions)

    def taken_from(self, axes: "Axes", positions: Indices) -> "Axes":
        """The same axes, known to be these positions of others, which may be a selection too."""
        if axes.whole:
            return self.taken_from(axes.whole, axes.positions[positions])
        return replace(self, whole=axes, positions=positions)

    def is_same_grid(self, other: "Axes") -> bool:
        """Whether they have the same shape, names and labels."""
        forms = [(axes.shape, axes.dims, axes.coords.keys()) for axes in (self, other)]
        return self is other or (forms[0] == forms[1] and not self.difference(other))

    def apart_from(self, others: Sequence["Axes"], suffix: str) -> "Axes":
        """With the suffix on each axis or label whose name means something else in `others`."""
        dims = self.dims_or("feature")

        def clashes(name: str, own_dims: tuple[str, ...] = ()) -> bool:
            own = self.coords.get(name)
            for other in others:
                theirs, their_dims = other.coords.get(name), other.dims_or("feature")
                is_axis = name in their_dims
                length = other.shape[their_dims.index(name)] if is_axis else None
                if is_axis and name in dims and length != self.shape[dims.index(name)]:
                    return True
                if own and theirs:
                    lies_alike = theirs.dims == (own_dims or own.dims)
                    if not lies_alike or first_difference(own.values, theirs.values):
                        return True
                elif is_axis and (own or theirs):
                    return True
            return False

        new = {dim: dim + suffix if clashes(dim) else dim for dim in dims}
        coords = {}
        for name, label in self.coords.items():
            along = tuple(new[dim] for dim in label.dims)
            renamed = new.get(name) or (name + suffix if clashes(name, along) else name)
            coords[renamed] = replace(label, dims=along)
        return replace(self, dims=tuple(new.values()), coords=coords)

    def has_shape_of(self, other: "Axes") -> bool:
        """Whether axes of one size agree, but for lengths of 1. A flat shape fits any."""
        shapes = self.squeezed.shape, other.squeezed.shape
        return shapes[0] == shapes[1] or min(map(len, shapes)) <= 1

    def spread(self, values: Array, dims: tuple[str, ...]) -> Array:
        """Values over some of these axes, repeated along the others."""
        own = self.dims or ()
        ordered = values.transpose([dims.index(dim) for dim in own if dim in dims])
        index = tuple(slice(None) if dim in dims else None for dim in own)
        return np.broadcast_to(ordered[index], self.shape)

    def flattened(self, label: Label) -> Label:
        """A label along some of these axes, with one value for each position, in C order."""
        if len(self.shape) == 1:
            return label
        read = partial(_spread, label, self)
        return Label(("position",), (self.size,), label.dtype, read, label.attrs)

    def flat_labels(self) -> Mapping[str, Label]:
        """Its labels. For variables: `variable`, and any that all have, along the one axis."""
        if not self.variables:
            return self.coords
        each = []
        for name, own in self.variables.items():
            labels = {key: own.flattened(label) for key, label in own.coords.items()}
            if index := own.index_in(own.coords):
                labels[_FLAT[0]] = labels.pop(index.dims[0])
            labels = {VARIABLE: constant("", np.array(name, object), own.size), **labels}
            each.append({key: replace(label, dims=_FLAT) for key, label in labels.items()})
        return joined(each, _FLAT[0])

    def index_in(self, labels: Mapping[str, Label]) -> Label | None:
        """The names of the positions, where there is one axis and it is labelled with text."""
        index = labels.get(self.dims[0]) if self.dims and len(self.dims) == 1 else None
        return index if index and index.is_text else None

    def latitudes(self) -> Array | None:
        """Each position's latitude in degrees, or None if some have none."""
        if self.variables:
            each = [own.latitudes() for own in self.variables.values()]
            known = [values.ravel() for values in each if values is not None]
            return np.concatenate(known) if len(known) == len(each) else None
        ranked = [(latitude_rank(name, c.attrs), name) for name, c in self.coords.items()]
        rank, name = max(ranked, key=lambda pair: pair[0], default=(0, ""))
        if not rank or (coord := self.coords[name]).values.dtype == object:
            return None
        values, is_radians = coord.values.astype(np.float64), "rad" in _units(coord.attrs)
        return self.spread(np.degrees(values) if is_radians else values, coord.dims)

    def describe(self, position: int) -> str:
        """A position as its number, with its name or its place on the grid."""
        for name, own, span in self.by_variable():
            if name and position < span.stop:
                return f"{own.describe(position - span.start)} of {name}"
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
        if self.variables or other.variables:
            return self._difference_in_variables(other)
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

    def _difference_in_variables(self, other: "Axes") -> str | None:
        if [*self.variables] == [*other.variables]:
            found = (
                (name, own.difference(other.variables[name]))
                for name, own in self.variables.items()
            )
            return next((f"{text} in {name}" for name, text in found if text), None)
        plain = other if self.variables else self
        if self.size == other.size and not (plain.variables or plain.coords or plain.shape[1:]):
            return None  # a bare matrix
        own, theirs = (", ".join(axes.variables) or "one variable" for axes in (self, other))
        return f"{own}, not {theirs}"

    def _index(self, axis: int) -> Label | None:
        return self.coords.get(self.dims[axis]) if self.dims else None


def within(positions: Indices, span: Span) -> Indices:
    """Those of some positions that lie in a span, counted from its start."""
    return positions[(positions >= span.start) & (positions < span.stop)] - span.start


def _spread(label: Label, axes: Axes, box: Box) -> Array:
    found, dims = [np.empty(0, label.dtype)], axes.dims or ()
    for _, part in boxes.cover(box[0], axes.shape):
        values = label.filled(tuple(part[dims.index(dim)] for dim in label.dims))
        found.append(Axes(boxes.shape_of(part), dims).spread(values, label.dims).ravel())
    return np.concatenate(found)


def latitude_rank(name: str, attrs: Mapping[str, Any]) -> int:
    """How surely a label is a latitude, from 0 for not at all. Declarations outrank names."""
    units, standard_name = _units(attrs), attrs.get("standard_name")
    if standard_name == "latitude":
        return 3
    if _NORTH.fullmatch(units):
        return 2
    return int(name.lower() in _LATITUDE_NAMES and bool(_ANGLE.fullmatch(units)))


def kind_of(name: str, attrs: Mapping[str, Any]) -> str:
    """What a label measures: "latitude", "longitude" (in degrees), or "" for anything else."""
    units = _units(attrs)
    is_named = name.lower() in _LONGITUDE_NAMES or attrs.get("standard_name") == "longitude"
    if _EAST.fullmatch(units) or (is_named and _ANGLE.fullmatch(units) and "rad" not in units):
        return "longitude"
    return "latitude" if latitude_rank(name, attrs) else ""


def _units(attrs: Mapping[str, Any]) -> str:
    return str(attrs.get("units", "")).strip().lower()


def stacked(parts: Sequence[Axes]) -> Axes:
    """Sample axes joined along the first, without their labels."""
    first = parts[0]
    if any(part.shape[1:] != first.shape[1:] for part in parts):
        return Axes((sum(part.size for part in parts),))
    return Axes((sum(part.shape[0] for part in parts), *first.shape[1:]), first.dims)
