"""Other libraries' objects, laid out as those libraries would store them.

So the conventions that decode a file also decode an object, and its parts have the same names.
"""

import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from operator import getitem
from typing import Any

import numpy as np
import scipy.sparse

from streampca.data import times
from streampca.data.arrays import LiveArray, StoredArray, sliced
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.files.scratch import Scratch
from streampca.read.formats.container import (
    Container,
    ImpliedFill,
    Node,
    joined_path,
    netcdf_fill,
    plain_attribute,
)

_LINKS = "bounds", "climatology", "cell_measures", "grid_mapping", "formula_terms"


@dataclass(frozen=True)
class Item:
    """An array, or without values a group. An array's members are its own coordinates."""

    values: Any = None
    attrs: Mapping[str, Any] = field(default_factory=dict)
    dims: tuple[str, ...] | None = None
    members: Mapping[str, Any] = field(default_factory=dict)  # objects, or partials that give parts
    implied_fill: ImpliedFill | None = None
    is_from_integers: bool = False  # in part, though its values may be floats


class ObjectContainer(Container):
    """An object in this process."""

    format = "Python"

    def __init__(self, item: Any, scratch: Scratch | None = None) -> None:
        """Given a shared scratch, the object's numbers are copied there and not held."""
        root = _laid_out(item)
        self._parts = {"": _in_scratch(root, scratch) if scratch and scratch.is_for_all else root}

    def node(self, name: str) -> Node | None:
        if (part := self._part(name)) is None:
            return None
        if part.values is None:
            return Node(name, part.attrs)
        shape, dtype = tuple(part.values.shape), part.values.dtype
        return Node(name, part.attrs, shape, dtype, part.dims, implied_fill=part.implied_fill)

    def children(self, group: str) -> list[str]:
        return [joined_path(group, name) for name in self._parts[group].members]

    def array(self, name: str) -> StoredArray:
        self._part(name)
        part = self._parts[name]
        return replace(LiveArray.of(part.values), is_from_integers=part.is_from_integers)

    def _values(self, name: str, index: tuple[slice, ...]) -> Any:
        return sliced(self._parts[name].values, index)

    def _part(self, name: str) -> Item | None:
        if name not in self._parts:
            cuts = [at for at, letter in enumerate(name) if letter == "/"]
            for parent, own in [("", name), *((name[:at], name[at + 1 :]) for at in cuts)]:
                if (group := self._part(parent)) and own in group.members:  # which may hold a /
                    if found := _member(group, own):
                        self._parts[name] = found
                    break
        return self._parts.get(name)


def array_in_scratch(values: Any, file: Location) -> StoredArray:
    """Values in scratch, which stand for those of a file."""
    return replace(LiveArray.of(values), files=(file,), stamp=file.stamp())


def _member(group: Item, name: str) -> Item | None:
    member = group.members[name]
    found: Item | None = member() if isinstance(member, partial) else _laid_out(member)
    return found


def _in_scratch(part: Item, scratch: Scratch) -> Item:
    members = {
        name: _in_scratch(own, scratch) for name in part.members if (own := _member(part, name))
    }
    has_numbers = part.values is not None and part.values.dtype.kind in "biuf"
    return replace(
        part, values=scratch.keep(part.values) if has_numbers else part.values, members=members
    )


def _laid_out(item: Any) -> Item:
    kind = type(item)  # pandas and xarray offer their columns as attributes of the object
    library = kind.__module__.partition(".")[0]
    if isinstance(item, Item):
        return item
    if scipy.sparse.issparse(item):
        return _sparse(item)
    if hasattr(kind, "var_names"):
        return _anndata(item)
    if library == "xarray" or (hasattr(kind, "coords") and hasattr(kind, "dims")):
        return _xarray(item)
    if library in ("netCDF4", "scipy") and hasattr(item, "dimensions"):
        return _netcdf(item)
    if hasattr(kind, "to_numpy") and (hasattr(item, "columns") or hasattr(item, "index")):
        return _labelled_table(item)
    if hasattr(kind, "keys") and not hasattr(item, "shape"):
        return Item(members={str(name): item[name] for name in item.keys()})  # noqa: SIM118
    attrs = getattr(item, "attrs", {}) if library in ("h5py", "zarr") else {}
    attrs = {key: plain_attribute(value) for key, value in attrs.items()}
    values = _sliceable(item)  # masked integers are read as floats
    return Item(values, attrs, is_from_integers=is_integer(values.dtype))


def _sliceable(values: Any) -> Any:
    is_sliceable = hasattr(values, "shape") and hasattr(values, "__getitem__")
    is_usable = is_sliceable and isinstance(getattr(values, "dtype", None), np.dtype)
    if isinstance(values, np.matrix) or not is_usable:
        has_masks = isinstance(values, list | tuple) and any(map(np.ma.isMaskedArray, values))
        try:
            values = np.ma.stack(values) if has_masks else np.asarray(values)
        except ValueError:
            raise InputError("the rows differ in length") from None
    if not all(isinstance(length, int | np.integer) for length in values.shape):
        raise InputError("the array's length is unknown; call its compute_chunk_sizes() first")
    return values


def _sparse(matrix: Any) -> Item:
    if matrix.ndim != 2:
        raise InputError(f"a sparse array must have two axes, not {matrix.ndim}")
    matrix = matrix if matrix.format == "csc" else matrix.tocsr()
    used = slice(matrix.indptr[-1])
    members = {"data": matrix.data[used], "indices": matrix.indices[used], "indptr": matrix.indptr}
    return Item(attrs={"encoding-type": matrix.format, "shape": matrix.shape}, members=members)


def _anndata(cells: Any) -> Item:
    """Or MuData. A view computes each array when it is asked for, so none is before its time."""
    names = "X", "obs", "var", "layers", "obsm", "varm", "obsp", "varp", "raw", "mod"
    members: dict[str, Any] = {
        name: partial(_annotation, getattr, cells, name)
        for name in names
        if hasattr(type(cells), name)
    }
    if "log1p" in getattr(cells, "uns", ()):
        members["uns"] = Item(members={"log1p": Item()})
    return Item(members=members)


def _annotation(get: Callable[[Any, str], Any], owner: Any, name: str) -> Item | None:
    if (item := get(owner, name)) is None:
        return None
    is_frame = hasattr(item, "columns")
    if isinstance(item, Mapping) and not (is_frame or scipy.sparse.issparse(item)):
        return Item(members={key: partial(_annotation, getitem, item, key) for key in item if key})
    if not is_frame:
        return _laid_out(item)
    if hasattr(type(item), "true_index"):  # from read_lazy
        names = item.true_index
        columns = {str(key): partial(_lazy_column, item, key) for key in item.columns}
    else:
        names = item.index
        columns = {str(key): partial(_column, column) for key, column in item.items()}
    index = names.name if isinstance(names.name, str) else "_index"
    attrs = {"encoding-type": "dataframe", "_index": index, "column-order": list(columns)}
    return Item(attrs=attrs, members={index: np.asarray(names, object), **columns})


def _lazy_column(frame: Any, name: str) -> Item:
    return _column(frame[[name]].to_memory()[name])


def _column(series: Any) -> Item:
    if series.dtype == "category":
        members = {
            "codes": series.cat.codes.to_numpy(),
            "categories": series.cat.categories.to_numpy(),
        }
        return Item(attrs={"ordered": series.cat.ordered}, members=members)
    if series.dtype == object:
        if sys.modules["pandas"].api.types.infer_dtype(series) == "boolean":
            series = series.astype("boolean")
    elif isinstance(series.dtype, np.dtype):
        return Item(series.to_numpy())
    values = series.to_numpy(getattr(series.dtype, "numpy_dtype", object), na_value=0)
    return Item(members={"values": values, "mask": series.isna().to_numpy()})


def _labelled_table(table: Any) -> Item:
    """A data frame, whose columns are features, or one column."""
    values, is_frame = table.to_numpy(), hasattr(table, "columns")
    dtypes = table.dtypes if is_frame else [table.dtype]
    if values.dtype == object and all(getattr(dtype, "kind", "O") in "biuf" for dtype in dtypes):
        values = table.to_numpy(np.float64, na_value=np.nan)
    names, dims = (table.columns, ("sample", "feature")) if is_frame else (table.index, ("index",))
    # A column of integers under an index of numbers lists positions, as the result of a sort does.
    has_positions = not is_frame and values.dtype.kind in "iu" and names.dtype.kind in "iu"
    bare = Item(values, is_from_integers=any(map(is_integer, dtypes)))
    if has_positions or only_counts(names):
        return bare
    members: dict[str, Any] = {dims[-1]: Item(np.array([*map(str, names)], object), {}, dims[-1:])}
    index: Any = getattr(table, "index", None) if is_frame else None
    if index is None or (type(index).__name__ == "RangeIndex" and not index.name):
        return replace(bare, dims=dims, members=members)
    labels = {
        str(name or "index"): _index(index.get_level_values(at))
        for at, name in enumerate(index.names)
    }
    return replace(bare, attrs={"coordinates": [*labels]}, dims=dims, members=labels | members)


def is_integer(dtype: Any) -> bool:
    """Whether a type of NumPy, pandas or polars is one of integers."""
    return getattr(dtype, "kind", "O") in "iu" or bool(getattr(dtype, "is_integer", bool)())


def only_counts(names: Any) -> bool:
    """Whether these are the 0, 1, 2 that pandas gives in place of names."""
    return all(isinstance(name, int) and name == at for at, name in enumerate(names))


def _index(index: Any) -> Item:
    if index.dtype.kind == "M":
        return Item(index.asi8, times.since_1970(index.unit), ("sample",))
    is_number = isinstance(index.dtype, np.dtype) and index.dtype.kind in "biuf"
    return Item(np.asarray(index, None if is_number else object), {}, ("sample",))


def _xarray(item: Any) -> Item:
    if hasattr(item, "data_vars"):  # a Dataset or a DataTree
        names = [*item.data_vars, *getattr(item, "children", ())]
        return Item(members=_coordinates(item) | {str(name): item[name] for name in names})
    if not hasattr(item, "coords"):
        return _variable(item)
    data, coords = _variable(item.variable, as_data=True), _coordinates(item)
    attrs = {**data.attrs, "coordinates": [*coords, *data.attrs.get("coordinates", "").split()]}
    return Item(data.values, attrs, data.dims, coords, data.implied_fill)


def _coordinates(item: Any) -> dict[str, Any]:
    return {str(name): coord.variable for name, coord in item.coords.items()}


def _variable(variable: Any, as_data: bool = False) -> Item:
    """A coordinate is encoded as in a file, with times as numbers."""
    variable, encoding = variable.to_base_variable(), variable.encoding
    if not isinstance(variable.dtype, np.dtype):  # pandas' categories and the like
        variable = variable.copy(data=np.asarray(variable))
    if variable.dtype.kind in "mMOb" and not as_data:
        with suppress(ValueError, NotImplementedError):  # objects other than dates become text
            variable = sys.modules["xarray"].conventions.encode_cf_variable(variable)
    attrs = {key: encoding[key] for key in _LINKS if key in encoding} | variable.attrs
    # xarray unpacks the values and leaves their valid range packed.
    attrs |= {
        f"applied_{key}": encoding[key]
        for key in ("scale_factor", "add_offset", "_Unsigned")
        if key in encoding
    }
    is_from_netcdf = "source" in encoding and "compressors" not in encoding
    fill = netcdf_fill(variable.dtype) if is_from_netcdf else None
    values = variable.data if variable.chunks else variable  # slicing a variable reads lazily
    return Item(_sliceable(values), attrs, tuple(map(str, variable.dims)), implied_fill=fill)


def _netcdf(item: Any) -> Item:
    """A file, group or variable of netCDF4's, or of SciPy's."""
    is_scipy = not hasattr(item, "ncattrs")
    if not (is_scipy or hasattr(item, "getncattr") or hasattr(item, "variables")):
        return Item(item, {}, tuple(item.dimensions))  # it spans files, and decodes each itself
    stored = item._attributes if is_scipy else item.__dict__
    attrs = {key: plain_attribute(value) for key, value in stored.items()}
    if isinstance(item.dimensions, Mapping):
        return Item(attrs=attrs, members={**item.variables, **({} if is_scipy else item.groups)})
    values = item.data if is_scipy else _Undecoded(item)
    return Item(values, attrs, tuple(item.dimensions), implied_fill=netcdf_fill(values.dtype))


class _Undecoded:
    """A netCDF4 variable's values as they are stored. Its owner's settings stay."""

    def __init__(self, variable: Any) -> None:
        self._variable, self.shape = variable, variable.shape
        self.dtype = np.dtype(object if variable.dtype is str else variable.dtype)
        self.chunks = chunks if isinstance(chunks := variable.chunking(), list) else None

    def __getitem__(self, index: tuple[slice, ...]) -> Any:
        variable = self._variable
        settings = {name: getattr(variable, name) for name in ("mask", "scale", "chartostring")}
        try:
            for name in settings:
                getattr(variable, f"set_auto_{name}")(False)
            return variable[index or ...]
        finally:
            for name, value in settings.items():
                getattr(variable, f"set_auto_{name}")(value)
