"""Scores as an AnnData file, laid out as scanpy leaves the results of `pp.pca`."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca import records
from streampca.data.boxes import Box
from streampca.data.data import Data
from streampca.data.labels import Label, joined
from streampca.data.naming import INPUT
from streampca.data.repeats import equal_pairs
from streampca.errors import require
from streampca.files.location import Location
from streampca.read.formats.hdf5_file import create_file
from streampca.types import Array
from streampca.write.hdf5 import Hdf5Writer, allocate
from streampca.write.writer import Contents, Fitted, beside


class AnnDataWriter(Hdf5Writer):
    """Copies the inputs' `obs` and `var`, and leaves out `X`."""

    def __init__(self, samples: Data, staging: Location, target: Location) -> None:
        super().__init__(samples, staging, target)
        require("pandas", "writing .h5ad")
        from streampca.write import frames  # it needs pandas

        members, features = samples.members, samples.features
        inputs: list[dict[str, Label]] = [{}]
        if len(members) > 1:
            inputs = [{} if m.has_own_input else {INPUT: m.input_label()} for m in members]
        if any(frames.is_cells_or_genes(member.samples) for member in members):
            self._obs = [
                frames.annotations(m.samples, m.sample_labels(), {**m.table(m.samples), **more})
                for m, more in zip(members, inputs, strict=True)
            ]
            if _share_names(samples):
                self._obs = [
                    obs._replace(names=obs.names and _numbered(obs.names, number))
                    for number, obs in enumerate(self._obs)
                ]
        else:  # joined first, which brings times into one unit
            self._obs = [
                frames.annotations(samples.sample_axes(), samples.labels, joined(inputs, INPUT))
            ]
        self._var = frames.annotations(features, features.flat_labels(), samples.feature_columns())

    def path(self, contents: Contents, name: str) -> str:
        if name in contents.categories:
            return f"obs/{name}/codes"
        return "obsm/X_pca" if name == "scores" else f"obs/{name}"

    def lay_out(self, contents: Contents, fitted: Fitted | None = None) -> None:
        from streampca.write import frames  # it needs pandas

        assert fitted is not None
        var = self._var
        if fitted.variable is not None:
            marks = Label.of(("var",), fitted.variable)
            var = var._replace(columns={**var.columns, "highly_variable": marks})
        elements: dict[str, Any] = {name: {} for name in ("varp", "obsm", "obsp", "layers")}
        elements["varm"] = {"PCs": fitted.components.T}
        elements["uns"] = {"pca": _as_scanpy_has_it(fitted)}
        kept = [
            obs._replace(columns={beside(n, contents.arrays): c for n, c in obs.columns.items()})
            for obs in self._obs
        ]
        with create_file(self.staging.url) as file:
            records.write_tree(frames.mark(file, "anndata"), contents.attrs)
            frames.write_elements(file, elements)
            frames.write(file.create_group("var"), [var], [])
            frames.write(
                file.create_group("obs"), kept, [n for n in contents.arrays if n != "scores"]
            )
            for name, count in contents.categories.items():
                column = frames.mark(file.create_group(f"obs/{name}"), "categorical")
                column.attrs["ordered"] = False
                frames.write_elements(column, {"categories": np.arange(count).astype(str)})
            for name, axes in contents.arrays.items():
                shape = (contents.samples.size, *axes.shape)
                frames.mark(
                    allocate(file, self.path(contents, name), shape, contents.dtype_of(name)),
                    "array",
                )


def _as_scanpy_has_it(fitted: Fitted) -> dict[str, Any]:
    table, _, column = fitted.features.removeprefix("raw/").partition("/")
    if fitted.variable is not None:
        table, column = "var", "highly_variable"
    params: dict[str, Any] = {
        "zero_center": fitted.is_centred,
        "use_highly_variable": column == "highly_variable",
    }
    if table == "var":
        params["mask_var"] = column
    variance, ratio = np.array(fitted.variance), np.array(fitted.variance_ratio)
    return {"variance": variance, "variance_ratio": ratio, "params": params}


def _share_names(samples: Data) -> bool:
    """Whether a name is in more than one input."""
    if len(samples.members) == 1 or not (names := samples.sample_axes().index_in(samples.labels)):
        return False
    starts = samples.source.starts
    inputs = (np.searchsorted(starts, pairs, "right") for pairs in equal_pairs(names))
    return any((later != earlier).any() for later, earlier in inputs)


def _numbered(index: Label, number: int) -> Label:
    """The names with "-" and this number appended, as `anndata.concat` makes them unique."""

    def read(box: Box) -> Array:
        return np.array([f"{name}-{number}" for name in index.filled(box)], object)

    return replace(index, read=read, dtype=np.dtype(object))
