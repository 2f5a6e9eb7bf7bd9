"""Writing rows to HDF5 and NetCDF-4.

The file is laid out in full and closed before any row is written; rows then go straight to their
bytes. So a kill cannot damage it, and threads write without h5py's lock.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import h5py

from streampca.storage import records
from streampca.storage.files.location import Location
from streampca.storage.formats.arrays import as_bytes
from streampca.storage.writers.writer import Sink, Table, WriteRows, start_writeback
from streampca.types import Array, DType, Span

_BARE_DIMENSION = "This is a netCDF dimension but not a netCDF variable.{:10d}"


def lay_out(staging: Location, table: Table, netcdf: bool) -> None:
    """Dimensions are recorded where there are labels to attach, and always for NetCDF."""
    with records.create_file(staging.url) as file:
        records.write_tree(file, table.attrs)
        dims = {name: table.dims(name) for name in table.arrays}
        for name in table.arrays:
            dataset = allocate(file, name, table.shape(name), table.dtype)
            dataset.attrs.update(table.array_attrs(name))
        for name, coord in table.coords.items():
            records.write_array(file, name, coord.values).attrs.update(coord.attrs)
            dims[name] = coord.dims
        if netcdf or table.samples.dims or table.coords:
            _attach_dimensions(file, dims)


def allocate(group: Any, name: str, shape: tuple[int, ...], dtype: DType) -> Any:
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    return group.create_dataset(name, shape, dtype, dcpl=properties, fill_time="never")


def _attach_dimensions(file: Any, dims: Mapping[str, tuple[str, ...]]) -> None:
    for name, own in dims.items():
        for axis, dim in enumerate(own):
            if dim not in file:
                length = file[name].shape[axis]
                file.create_dataset(dim, (length,), "f4").make_scale(_BARE_DIMENSION.format(length))
            elif not file[dim].is_scale:
                file[dim].make_scale(dim)
            if dim != name:
                file[name].dims[axis].attach_scale(file[dim])


@dataclass(frozen=True)
class Hdf5Sink(Sink):
    """Only one process may write."""

    staging: Location
    target: Location  # only for messages
    offsets: Mapping[str, int]

    @classmethod
    def into(cls, staging: Location, target: Location, paths: Mapping[str, str]) -> "Hdf5Sink":
        """`paths` says where in the file each array of the table is."""
        with h5py.File(staging.url, "r") as file:
            offsets = {name: file[path].id.get_offset() for name, path in paths.items()}
        return cls(staging, target, offsets)

    @contextmanager
    def open(self) -> Iterator[WriteRows]:
        def write(rows: Span, arrays: Mapping[str, Array]) -> None:
            with self.target.writing():
                for name, values in arrays.items():
                    data = as_bytes(values)
                    offset = self.offsets[name] + rows.start * (len(data) // rows.size)
                    done = 0
                    while done < len(data):
                        done += os.pwrite(descriptor, data[done:].data, offset + done)
                    start_writeback(descriptor, offset, len(data))

        with self.target.writing():
            descriptor = os.open(self.staging.url, os.O_WRONLY)
        try:
            yield write
        finally:
            os.close(descriptor)
