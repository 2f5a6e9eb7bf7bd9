"""How NetCDF-4 keeps its dimensions in HDF5."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import h5py

from streampca.data import boxes
from streampca.data.arrays import ReadBox, StoredArray
from streampca.data.boxes import Box, Shape
from streampca.data.holes import BoxHoles, stored_regions
from streampca.read.formats.container import Node, ancestors, plain_attribute
from streampca.types import Array, Span

BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable."
RENAMED = "_nc4_non_coord_"  # before the name of a variable that a dimension has taken


def is_scale(dataset: Any) -> bool:
    """The library's own test crashes on some other values of this attribute."""
    return str(plain_attribute(dataset.attrs.get("CLASS"))) == "DIMENSION_SCALE"


def is_bare_dimension(dataset: Any) -> bool:
    """A dimension without a coordinate is stored as an array of zeros."""
    return str(plain_attribute(dataset.attrs.get("NAME"))).startswith(BARE_DIMENSION)


def dimensions(dataset: Any, known: dict[str, int]) -> tuple[tuple[str, ...] | None, Shape]:
    """Their names, if all have one, and their lengths. `known` keeps those of unlimited ones."""
    scales = _scales(dataset)
    names = [
        dataset.dims[axis].label if scale is None else scale.name.rpartition("/")[2]
        for axis, scale in enumerate(scales)
    ]
    if is_scale(dataset) and dataset.dtype == "S1" and names[1:] == [""]:
        names[1] = "character"
    shape = list(dataset.shape)
    for axis, (most, scale) in enumerate(zip(dataset.maxshape, scales, strict=True)):
        if most is None and scale is not None:
            if (key := f"{scale.id.fileno}{scale.name}") not in known:
                known[key] = _longest(scale)
            shape[axis] = max(shape[axis], known[key])
    return tuple(names) if all(names) else None, tuple(shape)


def _scales(dataset: Any) -> list[Any]:
    if not is_scale(dataset):
        return [axis[0] if len(axis) else None for axis in dataset.dims]
    if dataset.ndim < 2 or "_Netcdf4Coordinates" not in dataset.attrs:
        return [dataset, *[None] * (dataset.ndim - 1)][: dataset.ndim]
    # A variable named like its first dimension is a scale itself, and can only number the others.
    numbered = {
        int(item.attrs["_Netcdf4Dimid"]): item
        for group in reversed(ancestors(dataset.parent.name.strip("/")))
        for item in dataset.file[f"/{group}"].values()
        if isinstance(item, h5py.Dataset) and is_scale(item) and "_Netcdf4Dimid" in item.attrs
    }
    return [dataset, *map(numbered.get, dataset.attrs["_Netcdf4Coordinates"][1:].tolist())]


def _longest(scale: Any) -> int:
    """An unlimited dimension is as long as the longest variable on it. In plain HDF5, 0."""
    if "_Netcdf4Dimid" not in scale.attrs and "_NCProperties" not in scale.file.attrs:
        return 0
    users = scale.attrs.get("REFERENCE_LIST", ())
    own = 0 if is_bare_dimension(scale) else scale.shape[0]
    opened = ((h5py.h5r.dereference(user, scale.id), axis) for user, axis in users)
    return int(max([own, *(user.shape[axis] for user, axis in opened)]))


def padded(written: StoredArray, node: Node, dataset: Any) -> StoredArray:
    """A variable that stops short of an unlimited dimension goes on with its fill value."""
    if node.shape == written.shape:
        return written
    shape, fill = node.shape or (), dataset.fillvalue
    stored = stored_regions(written.shape, written.holes) if all(written.shape) else []
    holes = BoxHoles(shape, stored, (fill,))
    return _Padded.like(written, shape=shape, holes=holes, written=written, fill=fill)


@dataclass(frozen=True, kw_only=True)
class _Padded(StoredArray):
    """An array that is larger than what is stored of it."""

    written: StoredArray
    fill: Any

    reads_in_place = False

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        def read(box: Box, out: Array) -> None:
            out[...] = self.fill
            inside = tuple(map(Span.overlap, box, boxes.whole(self.written.shape)))
            if (part := out[boxes.slices(inside, box)].copy()).size:
                read_written(inside, part)
                out[boxes.slices(inside, box)] = part

        with self.written.open() as read_written:
            yield read
