"""AnnData: cells × genes, dense or sparse, with tables `obs` and `var`. MuData nests several."""

import math
from functools import cached_property

import numpy as np

from streampca.data.description import Quantity
from streampca.data.labels import Label
from streampca.read.conventions.convention import Convention, LabelPaths, SparseForm
from streampca.read.conventions.stored_labels import stored_label
from streampca.read.formats.container import Container, Node, ancestors, joined_path, plain_text
from streampca.types import COLUMNS, ROWS

# The dimensions that each part's leading axes have. Before version 0.6, cells were `smp`.
_DIMS = {
    "X": ("obs", "var"),
    "layers": ("obs", "var"),
    **dict.fromkeys(("obs", "obsm", "obsp", "smp", "smpm"), ("obs",)),
    **dict.fromkeys(("var", "varm"), ("var",)),
}
_OLD_INDEXES = "index", "obs_names", "smp_names", "var_names"


class AnnData(Convention):
    """An array in an AnnData file, or a sparse matrix stored as anndata does."""

    @staticmethod
    def main_array(container: Container, group: str) -> Node | None:
        return container.node(joined_path(group, "X")) if _is_anndata(container, group) else None

    def applies(self) -> bool:
        return bool(self.sparse_form() or self._tables)

    def sparse_form(self) -> SparseForm | None:
        attrs = self.node.attrs
        kind = str(attrs.get("encoding-type") or attrs.get("h5sparse_format"))[:3]
        if self.node.shape is not None or kind not in ("csr", "csc"):
            return None
        rows, columns = attrs.get("shape", attrs.get("h5sparse_shape"))
        return SparseForm((int(rows), int(columns)), ROWS if kind == "csr" else COLUMNS)

    def columns(self) -> list[str]:
        is_embedding = self.node.name.removeprefix(self.home()).lstrip("/").startswith("obsm/")
        if not is_embedding or self.node.attrs.get("encoding-type") != "dataframe":
            return []
        return [f"{self.node.name}/{name}" for name in _columns(self.node)[1:]]

    def dims(self) -> tuple[str, ...] | None:
        dims, shape = tuple(self._tables), self.shape()
        if dims == ("obs",) and len(shape or ()) == 2:  # an embedding
            return "obs", "var"
        return dims if dims and len(shape or dims) == len(dims) else None

    def home(self) -> str:
        return self._root or ""

    def label_paths(self, dims: tuple[str, ...]) -> LabelPaths:
        tables = {dim: table for dim, table in self._tables.items() if dim in dims}
        return {d: (f"{table.name}/{_columns(table)[0]}", (d,)) for d, table in tables.items()}

    def table(self, dim: str) -> dict[str, Label]:
        if (table := self._tables.get(dim)) is None:
            return {}
        return {
            name: stored_label(self.container, f"{table.name}/{name}", (dim,))
            for name in _columns(table)[1:]
        }

    def title(self, name: str) -> str:
        table = self._tables[name]
        index = _columns(table)[0]
        return index if index != "_index" and table.dtype is None else ""

    def quantity(self) -> Quantity:
        """scanpy leaves `uns/log1p` when it takes logarithms of X."""
        if self._root is None:
            return super().quantity()
        name = self.node.name.removeprefix(self._root).lstrip("/").replace("raw.", "raw/")
        if name != "X":
            return Quantity(name.removeprefix("layers/").removeprefix("obsm/"))
        values = self.container.node(f"{self.node.name}/data") or self.node
        mark = self.container.node(joined_path(self._root, "uns/log1p"))
        if mark is None or values.dtype is None or values.dtype.kind != "f":
            return Quantity(name, log_base=0.0)
        base = self.container.node(f"{mark.name}/base")
        if (
            base
            and base.is_numeric
            and base.shape == ()
            and base.attrs.get("encoding-type") != "null"
        ):
            return Quantity(name, log_base=float(self.container.values(base.name)))
        return Quantity(name, log_base=math.e)

    @cached_property
    def _root(self) -> str | None:
        groups = ancestors(self.node.name)[1:]
        return next((group for group in groups if _is_anndata(self.container, group)), None)

    @cached_property
    def _tables(self) -> dict[str, Node]:
        """The table that describes each dimension."""
        if (root := self._root) is None:
            return {}
        own = self.node.name.removeprefix(root).lstrip("/")
        raw = own[:4] if own.startswith(("raw/", "raw.")) else ""
        tables = {
            "obs": _cells(self.container, root),
            "var": self.container.node(joined_path(root, f"{raw}var")),
        }
        dims = _DIMS.get(own.removeprefix(raw).partition("/")[0], ())
        return {dim: table for dim in dims if (table := tables[dim])}


def _cells(container: Container, group: str) -> Node | None:
    return container.node(joined_path(group, "obs")) or container.node(joined_path(group, "smp"))


def _is_anndata(container: Container, group: str) -> bool:
    tables = _cells(container, group), container.node(joined_path(group, "var"))
    return all(table and (table.dtype is None or table.dtype.names) for table in tables)


def _columns(table: Node) -> list[str]:
    """The index first. In old files a table is an array of records."""
    if table.dtype and table.dtype.names:
        return sorted(table.dtype.names, key=lambda name: name not in _OLD_INDEXES)
    order = plain_text(np.array(table.attrs.get("column-order", []), object))
    return [table.attrs.get("_index", "_index"), *order.flat]
