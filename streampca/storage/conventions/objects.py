"""Other libraries' objects as inputs: where their values and their labels are."""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np
import scipy.sparse

from streampca.errors import InputError
from streampca.storage.conventions.convention import CELL_DIMS
from streampca.storage.conventions.stored_labels import kept_attributes
from streampca.storage.files.location import Location
from streampca.storage.formats import hdf5
from streampca.storage.formats.container import Node, plain_text
from streampca.storage.matrix.axes import Coordinate
from streampca.storage.matrix.labels import Frame, Label


class Unwrapped(NamedTuple):
    """An object taken apart."""

    values: Any  # can be sliced, or is a SciPy matrix
    node: Node
    coords: Mapping[str, Coordinate]


def chosen(item: Any, dataset: str | None) -> Any:
    """The named array of a collection: an xarray Dataset, an h5py or Zarr group, or AnnData."""
    if _is_anndata(item) and dataset not in (None, "X"):
        raise InputError(f"only X is read from AnnData in memory; pass {dataset} itself")
    if hasattr(item, "shape") or not hasattr(item, "keys"):
        return item
    names = [str(name) for name in item.keys()]  # noqa: SIM118
    if dataset in item if dataset else len(names) == 1:
        return chosen(item[dataset or names[0]], None)
    raise InputError(f"choose one array with dataset= from: {', '.join(names)}")


def stored_twin(item: Any) -> tuple[Location, str] | None:
    """Where an open h5py or Zarr array lies, if any process could open it from there."""
    if isinstance(item, h5py.Dataset) and item.file.driver == "sec2" and item.file.mode == "r":
        path = os.fsdecode(item.file.filename)
        with suppress(OSError), h5py.File(path, "r") as again:
            if again.id.fileno == item.id.fileno:  # the name may have passed to another file
                return Location.of(path, None), item.name
    zarr = sys.modules.get("zarr")
    if zarr and isinstance(item, zarr.Array) and isinstance(item.store, zarr.storage.LocalStore):
        root = Location.of(item.store.root, None)
        return (root, item.path) if root.is_zarr_store() else (root / item.path, "/")
    return None


def unwrap(item: Any) -> Unwrapped:
    if isinstance(item, h5py.Dataset):
        return Unwrapped(item, hdf5.describe(item, ""), {})
    if hasattr(item, "variable") and hasattr(item, "coords"):  # xarray
        coords = {str(name): _encoded(c.variable) for name, c in item.coords.items() if c.dims}
        values = item.data if item.chunks else item.variable  # slicing a variable reads lazily
        return _described(values, tuple(map(str, item.dims)), coords, item.attrs)
    if _is_anndata(item):
        names = _names("obs", item.obs_names) | _names("var", item.var_names)
        return _described(item.X, CELL_DIMS, names, {})
    if hasattr(item, "columns") and hasattr(item, "to_numpy"):  # a data frame
        values = item.to_numpy()
        if values.dtype == object and all(getattr(t, "kind", "O") in "biuf" for t in item.dtypes):
            values = item.to_numpy(np.float64, na_value=np.nan)
        if all(isinstance(name, str) for name in item.columns):
            return _described(values, ("sample", "feature"), _names("feature", item.columns), {})
        item = values
    elif hasattr(item, "index") and hasattr(item, "to_numpy"):  # a column of one
        if item.index.inferred_type == "string":
            return _described(item.to_numpy(), ("index",), _names("index", item.index), {})
        item = item.to_numpy()
    return _described(item, None, {}, {})


def frame_finder(item: Any) -> Callable[[str], Frame] | None:
    """For AnnData, what gives its `obs` and `var`."""
    return partial(_frame, {"obs": item.obs, "var": item.var}) if _is_anndata(item) else None


def _frame(tables: Mapping[str, Any], dim: str) -> Frame:
    table = tables[dim]
    columns = {str(name): _column(dim, column) for name, column in table.items()}
    return Frame(len(table), columns, Label.of(_names(dim, table.index)[dim]), table.index.name)


def _column(dim: str, series: Any) -> Label:
    def held(values: Any) -> Label:
        return Label.of(Coordinate((dim,), plain_text(np.asarray(values))))

    if series.dtype == "category":
        categories = plain_text(np.asarray(series.cat.categories))
        return held(series.cat.codes).as_codes_of(categories, series.cat.ordered)
    if series.dtype == object:
        if sys.modules["pandas"].api.types.infer_dtype(series) == "boolean":
            series = series.astype("boolean")
    elif isinstance(series.dtype, np.dtype):
        return held(series)
    dtype = getattr(series.dtype, "numpy_dtype", object)
    return held(series.to_numpy(dtype, na_value=0)).with_gaps(held(series.isna()))


def _is_anndata(item: Any) -> bool:
    return hasattr(item, "obs_names") and hasattr(item, "var_names")


def _names(dim: str, index: Any) -> dict[str, Coordinate]:
    return {dim: Coordinate((dim,), plain_text(np.array(list(index), object)))}


def _encoded(variable: Any) -> Coordinate:
    """As it would be in a file, with times as numbers."""
    variable = variable.to_base_variable()
    if variable.dtype.kind in "mMOb":
        with suppress(ValueError, NotImplementedError):  # objects other than dates become text
            variable = sys.modules["xarray"].conventions.encode_cf_variable(variable)
    attrs = kept_attributes(variable.attrs)
    return Coordinate(tuple(map(str, variable.dims)), plain_text(variable.values), attrs)


def _described(
    values: Any,
    dims: tuple[str, ...] | None,
    coords: Mapping[str, Coordinate],
    attrs: Mapping[str, Any],
) -> Unwrapped:
    is_sliceable = hasattr(values, "shape") and hasattr(values, "__getitem__")
    is_usable = is_sliceable and isinstance(getattr(values, "dtype", None), np.dtype)
    if isinstance(values, np.matrix) or not (is_usable or scipy.sparse.issparse(values)):
        try:
            values = np.asarray(values)
        except ValueError:
            raise InputError("the rows differ in length") from None
    if not all(isinstance(length, int | np.integer) for length in values.shape):
        raise InputError("the array's length is unknown; call its compute_chunk_sizes() first")
    return Unwrapped(values, Node("", attrs, tuple(values.shape), values.dtype, dims), coords)
