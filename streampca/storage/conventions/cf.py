"""The CF conventions: named dimensions, and coordinates that attributes point to."""

from collections.abc import Iterable

from streampca.storage.conventions.convention import Convention, LabelPaths
from streampca.storage.formats.container import Node
from streampca.storage.matrix.axes import Axes

_REFERENCES = (
    "bounds",
    "climatology",
    "coordinates",
    "cell_measures",
    "grid_mapping",
    "ancillary_variables",
    "formula_terms",
)
_TIME_DIMS = "time", "valid_time", "time_counter"


class Cf(Convention):
    """An array whose format names its dimensions."""

    def applies(self) -> bool:
        return self.node.dims is not None

    def dims(self) -> tuple[str, ...] | None:
        return self.node.dims

    def label_paths(self, dims: tuple[str, ...]) -> LabelPaths:
        found = {}
        for name in [*dims, *str(self.node.attrs.get("coordinates", "")).split()]:
            node = self.container.node(self.node.neighbour(name)) or self.container.node(name)
            if not node or not node.value_dims or not set(node.value_dims) <= set(dims):
                continue
            if str(node.attrs.get("NAME", "")).startswith("This is a netCDF dimension"):
                continue  # a placeholder of zeros
            found[name.rpartition("/")[2]] = node.name, node.value_dims
        return found


def referred_to(nodes: Iterable[Node]) -> set[str]:
    """The arrays that only serve these: their bounds, coordinates, cell areas and so on."""
    return {
        node.neighbour(name)
        for node in nodes
        for key in _REFERENCES
        for name in str(node.attrs.get(key, "")).split()
    }


def time_axis_notice(features: Axes, label: str) -> tuple[str, ...]:
    """For an array whose first axis became the samples by default."""
    return tuple(
        f"{dim} is among the features of {label}, as it is not the first axis; to make it the "
        f"samples, use --sample-axes {dim}"
        for dim, length in zip(features.dims or (), features.shape, strict=False)
        if dim.lower() in _TIME_DIMS and length > 1
    )
