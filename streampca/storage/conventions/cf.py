"""The CF conventions: named dimensions, and coordinates that attributes point to."""

import posixpath
from collections.abc import Iterable, Mapping
from functools import cached_property

import numpy as np

from streampca.storage.conventions.convention import Convention, LabelPaths
from streampca.storage.conventions.stored_labels import stored_label
from streampca.storage.formats import boxes
from streampca.storage.formats.container import Node, ancestors
from streampca.storage.matrix import times
from streampca.storage.matrix.axes import Coordinate, latitude_rank
from streampca.types import Span

_REFERENCES = (
    "bounds",
    "climatology",
    "coordinates",
    "cell_measures",
    "grid_mapping",
    "ancillary_variables",
    "formula_terms",
)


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

    def steady_labels(self, dims: tuple[str, ...]) -> Mapping[str, Coordinate]:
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
                    found[name] = Coordinate(own[1:], first, label.attrs)
        return found

    def axes_notices(self, features: tuple[str, ...], label: str) -> tuple[str, ...]:
        dims = self.node.dims or ()
        sizes = dict(zip(dims, self.node.shape or (), strict=True))
        if any(dim.lower() in times.DIMS for dim in dims):
            return tuple(
                f"{dim} is among the features of {label}, as it is not the first axis; to make it "
                f"the samples, use --sample-axes {dim}"
                for dim in features
                if dim.lower() in times.DIMS and sizes[dim] > 1
            )
        return tuple(
            f"{label} is one step of {name}, and its {dims[0]} became the samples; to make each "
            f"input a sample, use --sample-axes {name}"
            for name, node in self.single_labels().items()
            if times.is_time(node.attrs) and latitude_rank(dims[0], self._attrs_of(dims[0]))
        )[:1]

    def _attrs_of(self, name: str) -> Mapping[str, object]:
        return self._coordinates[name].attrs if name in self._coordinates else {}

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
