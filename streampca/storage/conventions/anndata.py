"""AnnData: cells × genes, dense or sparse, with the tables `obs` and `var`."""

import numpy as np

from streampca.storage.conventions.convention import CELL_DIMS, Convention, LabelPaths, SparseForm
from streampca.storage.conventions.stored_labels import stored_label
from streampca.storage.formats.container import Container, Node, plain_text
from streampca.storage.matrix.labels import Frame
from streampca.types import COLUMNS, ROWS


class AnnData(Convention):
    """An array in an AnnData file, or a sparse matrix stored as anndata does."""

    @staticmethod
    def main_array(container: Container) -> Node | None:
        return container.node("X") if _is_anndata(container) else None

    def applies(self) -> bool:
        return bool(self.sparse_form() or self._tables())

    def sparse_form(self) -> SparseForm | None:
        attrs = self.node.attrs
        kind = str(attrs.get("encoding-type") or attrs.get("h5sparse_format"))[:3]
        if self.node.shape is not None or kind not in ("csr", "csc"):
            return None
        rows, columns = attrs.get("shape", attrs.get("h5sparse_shape"))
        return (int(rows), int(columns)), ROWS if kind == "csr" else COLUMNS

    def dims(self) -> tuple[str, ...] | None:
        tables = self._tables()
        dims = ("var",) if [*tables] == ["var"] else CELL_DIMS
        return dims if tables and len(self.node.shape or dims) == len(dims) else None

    def label_paths(self, dims: tuple[str, ...]) -> LabelPaths:
        tables = {dim: table for dim, table in self._tables().items() if dim in dims}
        return {d: (f"{table.name}/{_columns(table)[0]}", (d,)) for d, table in tables.items()}

    def frame(self, dim: str) -> Frame | None:
        if (table := self._tables().get(dim)) is None:
            return None
        first, *names = _columns(table)
        found = {
            name: stored_label(self.container, f"{table.name}/{name}", (dim,))
            for name in (first, *names)
        }
        index, is_named = found[first], first != "_index" and table.dtype is None
        return Frame(
            index.shape[0], {n: found[n] for n in names}, index, first if is_named else None
        )

    def is_logarithmic(self) -> bool:
        """Whether scanpy has left its mark of `pp.log1p`."""
        return self.node.name == "X" and self.container.node("uns/log1p") is not None

    def _tables(self) -> dict[str, Node]:
        """The table that describes each dimension."""
        var = "raw/var" if self.node.name.startswith("raw/") else "var"
        names = {
            "X": {"obs": "obs", "var": var},
            "layers": {"obs": "obs", "var": var},
            "obsm": {"obs": "obs"},
            "var": {"var": var},
        }.get(self.node.name.removeprefix("raw/").partition("/")[0])
        if not names or not _is_anndata(self.container):
            return {}
        return {dim: node for dim, name in names.items() if (node := self.container.node(name))}


def _is_anndata(container: Container) -> bool:
    return all(container.node(name) for name in CELL_DIMS)


def _columns(table: Node) -> list[str]:
    """The index first. In old files a table is an array of records."""
    if table.dtype and table.dtype.names:
        return list(table.dtype.names)
    order = plain_text(np.array(table.attrs.get("column-order", []), object))
    return [table.attrs.get("_index", "_index"), *order.flat]
