"""Scores as an AnnData file, laid out as scanpy leaves the results of `pp.pca`."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.errors import require
from streampca.storage import records
from streampca.storage.conventions.convention import CELL_DIMS
from streampca.storage.files.location import Location
from streampca.storage.matrix.axes import Axes
from streampca.storage.matrix.labels import Frame, Label, index_of
from streampca.storage.matrix.samples import Member, Samples
from streampca.storage.writers.hdf5 import Hdf5Writer, allocate
from streampca.storage.writers.writer import Fitted, Table


class AnnDataWriter(Hdf5Writer):
    """Copies the inputs' `obs` and `var`, and leaves out `X`."""

    def __init__(self, samples: Samples, staging: Location, target: Location) -> None:
        super().__init__(samples, staging, target)
        self._anndata = require("anndata", "writing .h5ad")
        members = samples.members
        if any(_is_cells_or_genes(member.samples) for member in members):
            self._obs = [_frame(m, m.samples, m.sample_labels()) for m in members]
        else:  # joined first, which brings times into one unit
            self._obs = [_frame(members[0], samples.sample_axes(), samples.labels)]
        coords = {name: Label.of(coord) for name, coord in samples.features.coords.items()}
        self._var = _frame(members[0], samples.features, coords)

    def path(self, name: str) -> str:
        return "obsm/X_pca" if name == "scores" else f"obs/{name}"

    def lay_out(self, table: Table, fitted: Fitted | None = None) -> None:
        from streampca.storage.writers import frames  # it needs pandas

        assert fitted is not None
        loadings, uns = {"PCs": np.array(fitted.components.T)}, {"pca": _as_scanpy_has_it(fitted)}
        with warnings.catch_warnings(action="ignore"):  # repeated names are the input's own affair
            data = self._anndata.AnnData(var=frames.loaded(self._var), varm=loadings, uns=uns)
            data.write_h5ad(self.staging.url)
        kept = [
            replace(obs, columns={n: c for n, c in obs.columns.items() if n not in table.arrays})
            for obs in self._obs
        ]
        with records.create_file(self.staging.url, "r+") as file:
            records.write_tree(file, table.attrs)
            del file["obs"]
            frames.write(file.create_group("obs"), kept, [n for n in table.arrays if n != "scores"])
            for name, axes in table.arrays.items():
                shape = (table.samples.size, *axes.shape)
                frames.mark(allocate(file, self.path(name), shape, table.dtype), "array")


def _as_scanpy_has_it(fitted: Fitted) -> dict[str, Any]:
    table, _, column = fitted.features.removeprefix("raw/").partition("/")
    params: dict[str, Any] = {
        "zero_center": fitted.is_centred,
        "use_highly_variable": column == "highly_variable",
    }
    if table == "var":
        params["mask_var"] = column
    variance, ratio = np.array(fitted.variance), np.array(fitted.variance_ratio)
    return {"variance": variance, "variance_ratio": ratio, "params": params}


def _is_cells_or_genes(axes: Axes) -> bool:
    return axes.dims is not None and len(axes.dims) == 1 and axes.dims[0] in CELL_DIMS


def _frame(member: Member, axes: Axes, labels: Mapping[str, Label]) -> Frame:
    """The input's own table for these axes; else one made of whatever labels there are."""
    if own := member.frame(axes):
        return own
    index = index_of(axes, labels)
    columns = {name: label.flattened(axes) for name, label in labels.items() if label is not index}
    return Frame(axes.size, columns, index)
