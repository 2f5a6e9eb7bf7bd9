"""One input, a file or an object in memory, as a source with its labels."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np
import scipy.sparse

from streampca.errors import InputError
from streampca.options import Reading
from streampca.storage import cf, conventions, hdf5
from streampca.storage.arrays import LiveArray, StoredArray
from streampca.storage.axes import Axes, Coordinate
from streampca.storage.compressed import Compressed
from streampca.storage.container import Container, Node, plain_text
from streampca.storage.formats import is_zarr_store, open_container
from streampca.storage.location import Location
from streampca.storage.source import Flattened, Source
from streampca.types import COLUMNS, ROWS, DType

_SPARSE_PARTS = "data", "indices", "indptr"


@dataclass(frozen=True)
class Member:
    source: Source
    arrays: tuple[StoredArray, ...]
    samples: Axes  # a file's coordinates are read only when an output needs them
    sample_axes: tuple[int, ...]
    location: Location | None = None
    dataset: str = ""

    @property
    def label(self) -> str:
        return str(self.location or "the array")

    @property
    def stored_dtype(self) -> DType:
        return self.arrays[0].dtype

    def labelled_samples(self) -> Axes:
        if self.location is None or self.samples.dims is None:
            return self.samples
        with open_container(self.location) as container:
            data = conventions.find_data(container, self.dataset)
            coords = conventions.coordinates(container, data, self.samples.dims)
        return replace(self.samples, coords=coords)


def open_member(item: Any, reading: Reading, fallback: Reading) -> tuple[Member, Axes]:
    """The member and its feature axes. `fallback` fills in for `reading` where it applies."""
    if isinstance(item, Location):
        with open_container(item) as container:
            return from_container(container, reading, fallback)
    return _from_object(item, reading, fallback)


def from_container(
    container: Container, reading: Reading, fallback: Reading
) -> tuple[Member, Axes]:
    name = reading.dataset
    if name is None and fallback.dataset and container.node(fallback.dataset):
        name = fallback.dataset
    data = conventions.find_data(container, name)
    location, dims = container.location, conventions.dimensions(container, data)
    label = f"{data.name} in {location}" if data.name else str(location)
    if form := conventions.sparse_form(container, data):
        for part in _SPARSE_PARTS:
            _check_numeric(
                container.node(f"{data.name}/{part}") or Node(part), f"{part} of {label}"
            )
        parts = [container.array(f"{data.name}/{part}") for part in _SPARSE_PARTS]
        axes = reading.sample_axes or _applicable(fallback, 2, dims)
        if conventions.is_10x(container, data):  # cells are the samples, though stored as axis 1
            axes = None
        member, features = _sparse(parts, *form, dims, axes, label)
    else:
        _check_numeric(data, label)
        axes = reading.sample_axes or _applicable(fallback, len(data.shape or ()), dims)
        member, features = _dense(container.array(data.name), replace(data, dims=dims), axes, label)
    if features.dims:
        features = replace(features, coords=conventions.coordinates(container, data, features.dims))
    return replace(member, location=location, dataset=data.name), features


def _from_object(item: Any, reading: Reading, fallback: Reading) -> tuple[Member, Axes]:
    if (stored := _stored_twin(item)) is not None:
        return open_member(stored[0], replace(reading, dataset=stored[1]), fallback)
    values, node, coords = _unwrap(item)
    _check_numeric(node, "the array")
    axes = reading.sample_axes or _applicable(fallback, len(node.shape or ()), node.dims)
    if scipy.sparse.issparse(values):
        values = values if values.format == "csc" else values.tocsr()
        used = slice(values.indptr[-1])
        parts: list[StoredArray] = [
            LiveArray.of(part) for part in (values.data[used], values.indices[used], values.indptr)
        ]
        major = COLUMNS if values.format == "csc" else ROWS
        member, features = _sparse(parts, values.shape, major, node.dims, axes, "the array")
    else:
        member, features = _dense(LiveArray.of(values), node, axes, "the array")

    def labelled(axes: Axes) -> Axes:
        own = {
            name: c for name, c in coords.items() if c.dims and {*c.dims} <= {*(axes.dims or ())}
        }
        return replace(axes, coords=own)

    return replace(member, samples=labelled(member.samples)), labelled(features)


def _stored_twin(item: Any) -> tuple[Location, str] | None:
    """Where an open h5py or Zarr array lies, if any process could open it from there."""
    if isinstance(item, h5py.Dataset) and item.file.driver == "sec2" and item.file.mode == "r":
        return Location.of(os.fsdecode(item.file.filename), None), item.name
    zarr = sys.modules.get("zarr")
    if zarr and isinstance(item, zarr.Array) and isinstance(item.store, zarr.storage.LocalStore):
        root = Location.of(item.store.root, None)
        return (root, item.path) if is_zarr_store(root) else (root / item.path, "/")
    return None


def _unwrap(item: Any) -> tuple[Any, Node, Mapping[str, Coordinate]]:
    """The values of an object, its description and its coordinates."""
    dims: tuple[str, ...] | None = None
    attrs: Mapping[str, Any] = {}
    coords = {}
    if isinstance(item, h5py.Dataset):
        return item, hdf5.describe(item, ""), {}
    if hasattr(item, "variable") and hasattr(item, "coords"):  # xarray
        dims, attrs = tuple(map(str, item.dims)), item.attrs
        coords = {str(name): _xarray_coordinate(c.variable) for name, c in item.coords.items()}
        item = item.data if item.chunks else item.variable  # slicing a variable reads lazily
    elif hasattr(item, "obs_names") and hasattr(item, "X"):  # AnnData
        dims = conventions.CELL_DIMS
        names = zip(dims, (item.obs_names, item.var_names), strict=True)
        coords = {dim: Coordinate((dim,), plain_text(np.asarray(index))) for dim, index in names}
        item = item.X
    elif hasattr(item, "columns") and hasattr(item, "to_numpy"):  # a data frame
        if all(isinstance(name, str) for name in item.columns):
            dims = "sample", "feature"
            coords = {"feature": Coordinate(("feature",), np.array(list(item.columns), object))}
        item = item.to_numpy()
    if not hasattr(item, "shape") or isinstance(item, np.matrix):
        try:
            item = np.asarray(item)
        except ValueError:
            raise InputError("the rows differ in length") from None
    if not all(isinstance(length, int | np.integer) for length in item.shape):
        raise InputError("the array's length is unknown; call its compute_chunk_sizes() first")
    return item, Node("", attrs, tuple(item.shape), np.dtype(item.dtype), dims), coords


def _xarray_coordinate(variable: Any) -> Coordinate:
    encoded = sys.modules["xarray"].conventions.encode_cf_variable(variable.to_base_variable())
    attrs = {key: value for key, value in encoded.attrs.items() if isinstance(value, str)}
    return Coordinate(tuple(map(str, encoded.dims)), plain_text(encoded.values), attrs)


def _dense(
    array: StoredArray, node: Node, wanted: tuple[int | str, ...] | None, label: str
) -> tuple[Member, Axes]:
    sample_axes = _resolve(wanted, len(array.shape), node.dims, label)
    source: Source = Flattened(array, sample_axes)
    if packing := cf.Packing.of(node):
        source = cf.Decoded(source, packing)
    samples, features = _split(array.shape, node.dims, sample_axes)
    return Member(source, (array,), samples, sample_axes), features


def _sparse(
    parts: list[StoredArray],
    shape: tuple[int, int],
    major: int,
    dims: tuple[str, ...] | None,
    wanted: tuple[int | str, ...] | None,
    label: str,
) -> tuple[Member, Axes]:
    sample_axes = _resolve(wanted, 2, dims, label)
    samples, features = _split(shape, dims, sample_axes)
    source = Compressed(parts, (samples.size, features.size), major ^ sample_axes[0], label)
    return Member(source, tuple(parts), samples, sample_axes), features


def _split(
    shape: tuple[int, ...], dims: tuple[str, ...] | None, sample_axes: tuple[int, ...]
) -> list[Axes]:
    feature_axes = [axis for axis in range(len(shape)) if axis not in sample_axes]
    return [
        Axes(tuple(shape[a] for a in axes), dims and tuple(dims[a] for a in axes))
        for axes in (sample_axes, feature_axes)
    ]


def _applicable(
    fallback: Reading, ndim: int, dims: tuple[str, ...] | None
) -> tuple[int | str, ...] | None:
    """The remembered sample axes, unless this array cannot be read that way."""
    axes = fallback.sample_axes or ()
    fits = all(a in (dims or ()) if isinstance(a, str) else a < ndim for a in axes)
    return axes if fits and 0 < len(axes) < ndim else None


def _resolve(
    wanted: tuple[int | str, ...] | None, ndim: int, dims: tuple[str, ...] | None, label: str
) -> tuple[int, ...]:
    axes = []
    for axis in wanted or (0,):
        if isinstance(axis, str) and dims and axis in dims:
            axes.append(dims.index(axis))
        elif isinstance(axis, int) and -ndim <= axis < ndim:
            axes.append(axis % ndim)
        else:
            names = f" ({', '.join(dims)})" if dims else ""
            raise InputError(f"{label} has no axis {axis!r}; its axes are 0 to {ndim - 1}{names}")
    if len(set(axes)) < len(axes) or len(axes) == ndim > 1:
        raise InputError(
            f"--sample-axes must name each axis of {label} at most once, and leave one for features"
        )
    return tuple(axes)


def _check_numeric(node: Node, label: str) -> None:
    if not node.is_numeric:
        kinds = {"c": "complex numbers", "V": "records", "M": "dates", "m": "durations"}
        found = kinds.get(node.dtype.kind, "text or objects") if node.dtype else "no array"
        raise InputError(f"{label} holds {found}; PCA needs real numbers, so choose or make those")
    if not node.shape:
        raise InputError(f"{label} is a single value; PCA needs samples × features")
