"""Loom: genes × cells, with a group of labels for each."""

from streampca.data.labels import Label
from streampca.read.conventions.convention import Convention, LabelPaths, SampleAxes
from streampca.read.conventions.stored_labels import stored_label
from streampca.read.formats.container import Container, Node

_GROUPS = {"var": "row_attrs", "obs": "col_attrs"}
_INDEXES = {"var": ("Gene", "var_names"), "obs": ("CellID", "obs_names")}


class Loom(Convention):
    """The main matrix, a layer, or a label."""

    @staticmethod
    def main_array(container: Container, group: str) -> Node | None:
        return container.node("matrix") if not group and _is_loom(container) else None

    def applies(self) -> bool:
        return self.dims() is not None and _is_loom(self.container)

    def dims(self) -> tuple[str, ...] | None:
        part, rank = self.node.name.partition("/")[0], len(self.node.shape or ())
        dims = tuple(dim for dim, group in _GROUPS.items() if part in (group, "matrix", "layers"))
        return dims if dims and len(dims) == rank else None

    def sample_axes(self, given: SampleAxes, remembered: SampleAxes, label: str) -> SampleAxes:
        return given or remembered or ("obs",)

    def label_paths(self, dims: tuple[str, ...]) -> LabelPaths:
        return {dim: (index, (dim,)) for dim in dims if (index := self._index(dim))}

    def table(self, dim: str) -> dict[str, Label]:
        length = (self.node.shape or ())[list(_GROUPS).index(dim)]
        return {
            node.name.partition("/")[2]: stored_label(self.container, node.name, (dim,))
            for node in self.container.walk(_GROUPS[dim])
            if node.shape == (length,) and node.name != self._index(dim)
        }

    def _index(self, dim: str) -> str:
        paths = (f"{_GROUPS[dim]}/{name}" for name in _INDEXES[dim])
        return next(filter(self.container.node, paths), "")


def _is_loom(container: Container) -> bool:
    return all(map(container.node, ("matrix", *_GROUPS.values())))
