"""Cell Ranger's HDF5 files: genes × cells by columns, which is cells × genes by rows."""

from streampca.data.description import Quantity
from streampca.data.labels import Label
from streampca.errors import InputError
from streampca.read.conventions.convention import (
    CELL_DIMS,
    Convention,
    LabelPaths,
    SampleAxes,
    SparseForm,
)
from streampca.read.conventions.stored_labels import stored_label
from streampca.types import ROWS

# Where each column of scanpy's `var` is, since version 3 and before it.
_COLUMNS = {
    "features/id": "gene_ids",
    "genes": "gene_ids",
    "features/feature_type": "feature_types",
    "features/genome": "genome",
}


class TenX(Convention):
    """A group of counts with their barcodes."""

    def applies(self) -> bool:
        is_inner_group = bool(self.node.name) and self.node.shape is None
        return is_inner_group and all(map(self._has, ("barcodes", "indptr", "shape")))

    def sparse_form(self) -> SparseForm:
        genes, cells = self.container.values(self._path("shape"))
        return SparseForm((int(cells), int(genes)), ROWS)

    def dims(self) -> tuple[str, ...]:
        return CELL_DIMS

    def sample_axes(self, given: SampleAxes, remembered: SampleAxes, label: str) -> SampleAxes:
        if given not in (None, (1,), (-1,), ("obs",)):
            raise InputError(f"the samples of {label} are its cells; leave out --sample-axes")
        return None

    def label_paths(self, dims: tuple[str, ...]) -> LabelPaths:
        names = {
            "obs": "barcodes",
            "var": "features/name" if self._has("features") else "gene_names",
        }
        return {dim: (self._path(names[dim]), (dim,)) for dim in dims}

    def table(self, dim: str) -> dict[str, Label]:
        return {
            column: stored_label(self.container, self._path(name), (dim,))
            for name, column in _COLUMNS.items()
            if dim == "var" and self._has(name)
        }

    def quantity(self) -> Quantity:
        return Quantity(log_base=0.0)

    def _path(self, name: str) -> str:
        return f"{self.node.name}/{name}"

    def _has(self, name: str) -> bool:
        return self.container.node(self._path(name)) is not None
