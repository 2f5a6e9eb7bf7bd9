"""Scores as an AnnData file, laid out as scanpy leaves the results of `pp.pca`."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.errors import require
from streampca.storage import conventions, records
from streampca.storage.files.location import Location
from streampca.storage.formats import open_container
from streampca.storage.matrix.axes import Axes
from streampca.storage.matrix.samples import Member, Samples
from streampca.storage.writers import hdf5 as hdf5_sink
from streampca.storage.writers.writer import Table

PATHS = {"scores": "obsm/X_pca", "t2": "obs/t2", "q": "obs/q"}
_ARRAY = {"encoding-type": "array", "encoding-version": "0.2.0"}
_10X_COLUMNS = {
    "gene_ids": ("features/id", "genes"),
    "feature_types": ("features/feature_type",),
    "genome": ("features/genome",),
}


@dataclass(frozen=True)
class Annotations:
    """The inputs' `obs` and `var`, as data frames."""

    obs: Any
    var: Any

    @classmethod
    def of(cls, samples: Samples) -> "Annotations":
        require("anndata", "writing .h5ad")
        import pandas as pd

        members = samples.members
        if any(_is_cells_or_genes(member.samples) for member in members):
            obs = pd.concat([_frame(member, member.labelled_samples()) for member in members])
        else:  # joined first, which brings times into one unit
            obs = _frame(members[0], samples.sample_axes())
        for name in obs.select_dtypes(object):
            obs = obs.assign(**{name: _storable(obs[name])})
        var = _frame(members[0], samples.features)
        return cls(obs.rename(index=str), var.rename(index=str))


def lay_out(
    staging: Location, table: Table, annotations: Annotations, pca: Mapping[str, Any]
) -> None:
    """`pca` holds what goes in `uns/pca`, and the loadings as `PCs`."""
    import anndata

    obs = annotations.obs.drop(columns=list(table.arrays), errors="ignore")
    uns = {"pca": {key: value for key, value in pca.items() if key != "PCs"}}
    with warnings.catch_warnings(action="ignore"):  # repeated names are the input's own affair
        data = anndata.AnnData(obs=obs, var=annotations.var, varm={"PCs": pca["PCs"]}, uns=uns)
        data.write_h5ad(staging.url)
    with records.create_file(staging.url, "r+") as file:
        records.write_tree(file, table.attrs)
        for name, axes in table.arrays.items():
            shape = (table.samples.size, *axes.shape)
            hdf5_sink.allocate(file, PATHS[name], shape, table.dtype).attrs.update(_ARRAY)
        order = [*obs.columns, *(name for name in table.arrays if name != "scores")]
        if order:
            file["obs"].attrs["column-order"] = order


def _storable(column: Any) -> Any:
    """Joining files can leave a column with gaps, or with numbers among its text."""
    import pandas as pd

    kind = pd.api.types.infer_dtype(column)
    if kind == "boolean":
        return column.astype("boolean")
    if kind == "string" and not column.hasnans:
        return column
    return column.map(str, na_action="ignore").astype("category")


def _is_cells_or_genes(axes: Axes) -> bool:
    return axes.dims is not None and len(axes.dims) == 1 and axes.dims[0] in conventions.CELL_DIMS


def _frame(member: Member, axes: Axes) -> Any:
    """The table of an AnnData file for these axes; else one made of whatever labels there are."""
    import anndata
    import pandas as pd

    columns = {name: np.ravel(axes.spread(c.values, c.dims)) for name, c in axes.coords.items()}
    dim = axes.dims[0] if axes.dims else ""
    if dim in member.tables:
        return member.tables[dim]
    if member.location is not None and _is_cells_or_genes(axes):
        with open_container(member.location) as container:
            data = conventions.find_data(container, member.dataset)
            if table := conventions.annotation_tables(container, data).get(dim):
                with warnings.catch_warnings(action="ignore"):  # about old layouts
                    stored = anndata.io.read_elem(container.root[table])  # type: ignore[attr-defined]
                if isinstance(stored, pd.DataFrame):
                    return stored
                columns |= {f: container.values(f"{table}/{f}") for f in stored.dtype.names[1:]}
            elif dim == "var" and conventions.is_10x(container, data):
                for column, names in _10X_COLUMNS.items():
                    for name in filter(container.node, (f"{data.name}/{n}" for n in names)):
                        columns[column] = container.values(name)
    if axes.names is not None:
        del columns[dim]
    return pd.DataFrame(
        columns, index=pd.RangeIndex(axes.size) if axes.names is None else axes.names
    )
