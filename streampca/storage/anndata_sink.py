"""Scores as an AnnData file, laid out as scanpy leaves the results of `pp.pca`."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.errors import require
from streampca.storage import conventions, hdf5_sink, records
from streampca.storage.axes import Axes
from streampca.storage.formats import open_container
from streampca.storage.location import Location
from streampca.storage.member import Member
from streampca.storage.samples import Samples
from streampca.storage.sink import Table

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

        frames = [_frame(member, member.labelled_samples()) for member in samples.members]
        obs = pd.concat(frames) if frames[1:] else frames[0]
        if all(isinstance(frame.index, pd.RangeIndex) for frame in frames):
            obs = obs.reset_index(drop=True)
        var = _frame(samples.members[0], samples.features)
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
        for frame in (data.obs, data.var):
            for name in frame.select_dtypes(object):  # joined files can leave gaps in a column
                if frame[name].isna().any():
                    frame[name] = frame[name].astype("category")
        data.write_h5ad(staging.url)
    with records.create_file(staging.url, "r+") as file:
        records.write_tree(file, table.attrs)
        for name, axes in table.arrays.items():
            shape = (table.samples.size, *axes.shape)
            hdf5_sink.allocate(file, PATHS[name], shape, table.dtype).attrs.update(_ARRAY)
        order = [*obs.columns, *(name for name in table.arrays if name != "scores")]
        if order:
            file["obs"].attrs["column-order"] = order


def _frame(member: Member, axes: Axes) -> Any:
    """The table of an AnnData file for these axes; else one made of whatever labels there are."""
    import anndata
    import pandas as pd

    columns = {name: np.ravel(axes.spread(c.values, c.dims)) for name, c in axes.coords.items()}
    dim = axes.dims[0] if axes.dims else ""
    if member.location is not None and dim in conventions.CELL_DIMS:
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
