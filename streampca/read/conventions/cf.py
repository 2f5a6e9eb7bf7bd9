"""The CF conventions: named dimensions, and coordinates that attributes point to."""

import math
import posixpath
from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np

from streampca.data import boxes, times
from streampca.data.axes import kind_of, latitude_rank
from streampca.data.labels import Label
from streampca.errors import InputError
from streampca.read.conventions.convention import Convention, LabelPaths, SampleAxes
from streampca.read.conventions.stored_labels import stored_label
from streampca.read.formats.container import Node, ancestors
from streampca.types import FLOAT64, Array, Span

_REFERENCES = (
    "bounds",
    "climatology",
    "coordinates",
    "cell_measures",
    "grid_mapping",
    "ancillary_variables",
    "formula_terms",
)
_PRESSURES = "Pa", "hPa", "mbar", "millibar", "millibars"


class Cf(Convention):
    """An array whose format names its dimensions."""

    def applies(self) -> bool:
        return self.node.dims is not None

    def dims(self) -> tuple[str, ...] | None:
        return self.node.dims

    def label_paths(self, dims: tuple[str, ...]) -> LabelPaths:
        return {
            name: (node.name, node.value_dims)
            for name, node in self._coordinates.items()
            if node.value_dims and set(node.value_dims) <= set(dims)
        }

    def single_labels(self) -> Mapping[str, Node]:
        return {name: node for name, node in self._coordinates.items() if node.shape == ()}

    def computed_labels(self, dims: tuple[str, ...]) -> Mapping[str, Label]:
        """WRF repeats its latitudes at each time. If the grid moves, it has none of its own."""
        found = {}
        for name, node in self._coordinates.items():
            own, shape = node.dims or (), node.shape or ()
            is_repeated = own[1:] and own[0] not in dims and {*own[1:]} <= {*dims} and shape[0]
            if is_repeated and own[0].lower() in times.DIMS and latitude_rank(name, node.attrs):
                label, grid = stored_label(self.container, node.name, own, True), boxes.whole(shape)
                steps = 0, shape[0] // 2, shape[0] - 1
                first, *others = (label.filled((Span(at, at + 1), *grid[1:]))[0] for at in steps)
                if all(np.array_equal(first, other, equal_nan=True) for other in others):
                    found[name] = Label.of(own[1:], first, label.attrs)
        return found

    def middle_of(self, name: str, stamps: Label) -> Label | None:
        node = self._coordinates.get(name)
        if not (node and times.is_time(stamps.attrs) and math.prod(stamps.shape)):
            return None
        edges = next(filter(None, map(self._nearest, _named(node, "bounds"))), None)
        if not edges or edges.shape != (*stamps.shape, 2) or not edges.is_numeric:
            return None
        bounds = stored_label(self.container, edges.name)
        attrs = bounds.attrs if times.is_time(bounds.attrs) else stamps.attrs
        first = boxes.whole((1,) * len(stamps.shape))
        low, high = np.sort(bounds.filled((*first, Span(0, 2))).ravel())
        stamp = times.converted(stamps.filled(first).ravel(), stamps.attrs, attrs)[0]
        if not (low < high and (stamp >= high or stamp < low)):
            return None
        return Label(stamps.dims, stamps.shape, FLOAT64, partial(_middles, bounds), attrs)

    def declared_axes(self, label: str) -> SampleAxes:
        """The time axis, wherever it lies. A map without one is a single sample."""
        dims = self.node.dims or ()
        dated = [dim for dim in dims if self._is_time(dim)]
        if dims[0] in dated or (dims[0].lower() in times.DIMS and not dated):
            return None
        if len(dated) == 1:
            return (dated[0],)
        if named := dated or [dim for dim in dims if dim.lower() in times.DIMS]:
            raise InputError(
                f"the first axis of {label} is {dims[0]}, but it also has {' and '.join(named)}; "
                f"say which are the samples, as with --sample-axes {named[0]}"
            )
        on_map = [dim for dim in dims if self._is_horizontal(dim)]
        if len(on_map) < 2:
            return None
        is_step = any(times.is_time(node.attrs) for node in self.single_labels().values())
        if len(dims) == 2 or (is_step and (dims[0] in on_map or self._is_vertical(dims[0]))):
            return ()
        if dims[0] in on_map:
            raise InputError(
                f"the first axis of {label} is {dims[0]}, one side of a map; say which are the "
                f"samples, as with --sample-axes {','.join(on_map)} for its points"
            )
        return None

    def projection(self) -> Mapping[str, Mapping[str, Any]]:
        names = (name.removesuffix(":") for name in _named(self.node, "grid_mapping"))
        return {
            node.name.rpartition("/")[2]: {
                key: np.asarray(value).tolist()
                for key, value in node.attrs.items()
                if np.asarray(value).dtype.kind in "iufU" and key[0] != "_" and key != "coordinates"
            }
            for node in filter(None, map(self._nearest, names))
            if math.prod(node.shape or ()) == 1
        }

    def _is_time(self, dim: str) -> bool:
        if dim in self._coordinates:
            node = self._coordinates[dim]
            return times.is_time(node.attrs) or (node.dtype is not None and node.dtype.kind == "M")
        along = (node for node in self._coordinates.values() if node.dims == (dim,))
        return dim.lower() in times.DIMS and any(times.is_time(node.attrs) for node in along)

    def _is_horizontal(self, dim: str) -> bool:
        """Whether latitude or longitude is its own coordinate, or lies on a grid with it."""
        return any(
            kind_of(name, node.attrs) and dim in dims and (name == dim or len(dims) == 2)
            for name, node in self._coordinates.items()
            if (dims := node.dims or ())
        )

    def _is_vertical(self, dim: str) -> bool:
        attrs = self._coordinates[dim].attrs if dim in self._coordinates else {}
        return "positive" in attrs or attrs.get("axis") == "Z" or attrs.get("units") in _PRESSURES

    @cached_property
    def _coordinates(self) -> dict[str, Node]:
        dims, group = self.node.dims or (), self.container.node(self.node.neighbour(""))
        names = [*dims, *_named(self.node, "coordinates"), *_named(group, "coordinates")]
        found = {}
        for name in dict.fromkeys(names):
            node, short = self._nearest(name), name.rpartition("/")[2]
            # A variable may bear a dimension's name without being its coordinate.
            if node and (short not in dims or node.value_dims == (short,)):
                found[short] = node
        return found

    def _nearest(self, name: str) -> Node | None:
        """In the array's group, or else in the nearest above that has the same dimensions."""
        sizes = dict(zip(self.node.dims or (), self.node.shape or (), strict=True))
        for depth, group in enumerate(ancestors(self.node.name)):  # an object holds its own
            if (node := self.container.node(_resolved(group, name))) and node.shape is not None:
                own = zip(node.dims or (), node.shape, strict=False)
                return node if depth < 2 or all(sizes.get(d, n) == n for d, n in own) else None
        return None


def _middles(bounds: Label, box: boxes.Box) -> Array:
    return np.asarray(bounds.filled((*box, Span(0, 2))).mean(axis=-1, dtype=FLOAT64))


def referred_to(nodes: Iterable[Node]) -> set[str]:
    """The arrays that only serve these: their bounds, coordinates, cell areas and so on."""
    return {
        _resolved(group, name)
        for node in nodes
        for key in _REFERENCES
        for name in _named(node, key)
        for group in ancestors(node.name)
    }


def _resolved(group: str, name: str) -> str:
    return posixpath.normpath(posixpath.join(f"/{group}", name)).strip("/")


def _named(node: Node | None, key: str) -> list[str]:
    names = node.attrs.get(key, "") if node else ""
    return list(map(str, names)) if isinstance(names, list) else str(names).split()
