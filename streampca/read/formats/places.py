"""Where an input is: in which file or object, and where within that."""

import os
import sys
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import h5py
import numpy as np

from streampca.data.reading import Reading
from streampca.files.location import Location
from streampca.files.scratch import Scratch
from streampca.read.formats import Opener, identifiers, open_container, reopener
from streampca.read.formats.container import Container
from streampca.read.formats.csv_settings import CsvSettings
from streampca.read.formats.hdf5 import Hdf5Tree
from streampca.read.formats.objects import ObjectContainer, is_integer


class Place(NamedTuple):
    """`path` is that of the array or group that was given as an object."""

    open: Opener
    path: str = ""


def place_of(item: Any, scratch: Scratch | None = None, reading: Reading | None = None) -> Place:
    """An open object is read from its file, if any process could open that and find the same."""
    reading = reading or Reading()
    CsvSettings.of(reading.csv)  # a bad setting is an error, whatever the input
    if isinstance(item, Location):
        return Place(partial(open_container, item, scratch, reading))
    if is_table(item) and not _is_a_matrix(item, reading):
        from streampca.read.formats.arrow import table_of  # it needs pyarrow

        return _held(table_of(item, scratch or Scratch(), is_held=not is_lazy_table(item)))
    library = type(item).__module__.partition(".")[0]
    if library == "h5netcdf":
        item = item._h5ds if hasattr(item, "dtype") else item._h5group
    if isinstance(item, h5py.Dataset | h5py.Group) and item.name:
        return _hdf5(item)
    if (zarr := sys.modules.get("zarr")) and isinstance(item, zarr.Array | zarr.Group):
        return _zarr(item, isinstance(item.store, zarr.storage.LocalStore))
    if library == "netCDF4" and hasattr(item, "group" if hasattr(item, "shape") else "path"):
        return _netcdf4(item)
    return _held(ObjectContainer(item, scratch))


def is_table(item: Any) -> bool:
    """Or a query that gives one. A single column offers a stream too."""
    has = partial(hasattr, type(item))
    is_query = any(map(has, ("sink_parquet", "scanner", "projected_schema")))
    is_dask = has("npartitions") and has("merge") and has("columns")
    has_stream = has("__arrow_c_stream__") and (has("columns") or has("schema"))
    return is_query or is_dask or has_stream


def is_lazy_table(item: Any) -> bool:
    """A table whose rows are not in memory, and may not fit there."""
    has = partial(hasattr, type(item))
    is_held = any(map(has, ("estimated_size", "nbytes", "iloc"))) and not has("npartitions")
    return is_table(item) and not is_held


def _is_a_matrix(table: Any, reading: Reading) -> bool:
    """A data frame whose columns are all features is read as an array, which needs no extra."""
    if reading.dataset or reading.labels or reading.label_names or is_lazy_table(table):
        return False
    kinds = [*table.dtypes] if hasattr(type(table), "to_numpy") else [None]
    if not all(
        getattr(k, "kind", "O") in "biuf" or getattr(k, "is_numeric", bool)() for k in kinds
    ):
        return False
    names = [*table.columns]
    if not all(isinstance(name, str) for name in names) or len({*names}) < len(names):
        return True
    whole = [name for name, kind in zip(names, kinds, strict=True) if is_integer(kind)]
    columns = (np.asarray(table[name].to_numpy(), float) for name in identifiers.outermost(whole))
    has_rising = any(identifiers.only_rises([values]) for values in columns)
    return not (has_rising or any(map(identifiers.is_named_as_one, names)))


def _file(location: Location, path: str = "") -> Place:
    return Place(partial(open_container, location), path.strip("/"))


def _held(container: Container, path: str = "") -> Place:
    return Place(reopener(container), path.strip("/"))


def _hdf5(item: Any) -> Place:
    if item.file.driver == "sec2" and item.file.mode == "r":
        path = os.fsdecode(item.file.filename)
        with suppress(OSError), h5py.File(path, "r") as again:
            if again.id.fileno == item.id.fileno:  # the name may have passed to another file
                return _file(Location.of(path, None), item.name)
    return _held(Hdf5Tree(item.file), item.name)


def _zarr(item: Any, is_local: bool) -> Place:
    from streampca.read.formats.zarr import ZarrTree  # slow to import

    if not is_local:
        return _held(ZarrTree(item.store, "", item.metadata.zarr_format), item.path)
    root = Location.of(item.store.root, None)
    return _file(root, item.path) if root.is_zarr_store() else _file(root / item.path)


def _netcdf4(item: Any) -> Place:
    """From its root, since coordinates lie beside and above a variable."""
    is_variable = isinstance(item.dimensions, tuple)
    group = item.group() if is_variable else item
    path = f"{group.path.rstrip('/')}/{item.name}" if is_variable else group.path
    while group.parent is not None:
        group = group.parent
    return _held(ObjectContainer(group), path)
