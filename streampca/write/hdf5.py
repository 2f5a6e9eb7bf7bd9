"""Writing rows to HDF5 and NetCDF-4.

The file is laid out in full and closed before any row is written; rows then go straight to their
bytes. So a kill cannot damage it, and threads write without h5py's lock.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import h5py
import numpy as np

from streampca.data import boxes
from streampca.data.arrays import as_bytes
from streampca.data.labels import Label
from streampca.files.location import Location
from streampca.read.formats.hdf5_file import create_file
from streampca.read.formats.netcdf4 import BARE_DIMENSION
from streampca.types import FLOAT32, Array, DType, Span
from streampca.write.writer import Contents, FileWriter, Fitted, WriteRows, start_writeback

TEXT = h5py.string_dtype()


class Hdf5Writer(FileWriter):
    """Dimensions are recorded only where the inputs name them or there are labels."""

    def path(self, contents: Contents, name: str) -> str:
        """Where in the file an array is."""
        return name

    def lay_out(self, contents: Contents, fitted: Fitted | None = None) -> None:
        labels = self.labels(contents)
        with create_file(self.staging.url) as file:
            self._describe(file, contents.attrs)
            for name in contents.arrays:
                dataset = allocate(file, name, contents.shape(name), contents.dtype_of(name))
                self._describe(dataset, self.array_attrs(contents, name))
            for name, label in labels.items():
                self._describe(_copy(file, name, label), label.attrs)
            if self.is_always_labelled or contents.samples.dims or labels:
                dims = {name: contents.dims(name) for name in contents.arrays}
                _attach_dimensions(file, dims | {name: c.dims for name, c in labels.items()})

    def _describe(self, item: Any, attrs: Mapping[str, Any]) -> None:
        item.attrs.update(attrs)

    def sink(self, contents: Contents) -> "RawSink":
        with h5py.File(self.staging.url, "r") as file:
            offsets = {
                name: file[self.path(contents, name)].id.get_offset() for name in contents.arrays
            }
        return RawSink(self.staging, self.target, contents, offsets, is_final=self.copies == 1)


class NetcdfWriter(Hdf5Writer):
    """NetCDF-4 is HDF5 in which every axis has a dimension."""

    is_always_labelled = True

    def array_attrs(self, contents: Contents, name: str) -> dict[str, Any]:
        """CDO and NCO know a gap only by a fill value."""
        attrs = super().array_attrs(contents, name)
        if contents.dtype_of(name).kind == "f":  # xarray turns integers that have one into floats
            attrs["_FillValue"] = np.full(1, np.nan, contents.dtype)
        return attrs

    def labels(self, contents: Contents) -> dict[str, Label]:
        """NetCDF has no booleans, and its Python library crashes on half precision."""
        found = super().labels(contents)
        for name, label in found.items():
            if label.dtype == bool:  # marked as xarray marks them
                attrs = {**label.attrs, "dtype": "bool"}
                found[name] = replace(label, dtype=np.dtype(np.int8), attrs=attrs)
            elif label.dtype == np.float16:
                found[name] = replace(label, dtype=FLOAT32)
            elif name in contents.extras and label.dtype.kind == "f":
                found[name] = replace(
                    label, attrs={**label.attrs, "_FillValue": np.full(1, np.nan)}
                )
        return found

    def _describe(self, item: Any, attrs: Mapping[str, Any]) -> None:
        """Text of a fixed length is NC_CHAR, the only kind that C and Fortran programs expect."""
        fixed = {
            key: np.bytes_(text.encode()) for key, text in attrs.items() if isinstance(text, str)
        }
        super()._describe(item, {**attrs, **fixed})


def _copy(file: Any, name: str, label: Label) -> Any:
    """Numbers get a checksum, so that a damaged file is an error and not a wrong result."""
    dtype = TEXT if label.is_text else label.filled_dtype()
    has_checksum = bool(label.shape) and not label.is_text
    dataset = file.create_dataset(
        name, label.shape, dtype, fletcher32=has_checksum, track_order=True
    )
    for box in label.pieces():
        dataset[boxes.slices(box)] = label.filled(box).astype(dtype, copy=False)
    return dataset


def allocate(group: Any, name: str, shape: tuple[int, ...], dtype: DType) -> Any:
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    return group.create_dataset(
        name, shape, dtype, dcpl=properties, fill_time="never", track_order=True
    )


def _attach_dimensions(file: Any, dims: Mapping[str, tuple[str, ...]]) -> None:
    for name, own in dims.items():
        for axis, dim in enumerate(own):
            if dim not in file:
                length = file[name].shape[axis]
                file.create_dataset(dim, (length,), "f4").make_scale(f"{BARE_DIMENSION}{length:10}")
            elif not file[dim].is_scale:
                file[dim].make_scale(dim)
            if dim != name:
                file[name].dims[axis].attach_scale(file[dim])


@dataclass(frozen=True)
class RawSink:
    """Writes each array's rows from its offset in the file."""

    staging: Location
    target: Location
    contents: Contents
    offsets: Mapping[str, int]
    is_final: bool  # or else the rows need never reach the disk

    @contextmanager
    def open(self) -> Iterator[WriteRows]:
        def write(rows: Span, arrays: Mapping[str, Array]) -> None:
            with self.target.writing():
                for name, values in arrays.items():
                    for box, part in self.contents.placed(name, rows, values):
                        runs = boxes.runs(box, self.contents.shape(name))
                        data = as_bytes(np.ascontiguousarray(part)).reshape(len(runs), -1)
                        starts = (self.offsets[name] + runs * part.itemsize).tolist()
                        for offset, run in zip(starts, data, strict=True):
                            done = 0
                            while done < len(run):
                                done += os.pwrite(descriptor, run[done:].data, offset + done)
                        if self.is_final and len(runs) == 1:
                            start_writeback(descriptor, starts[0], data.size)

        with self.target.writing():
            descriptor = os.open(self.staging.url, os.O_WRONLY)
        try:
            yield write
        finally:
            os.close(descriptor)

    def read(self, rows: Span) -> dict[str, Array]:
        """Of arrays with the samples first. HDF5 would read ahead, into rows not yet written."""
        found = {}
        for name, axes in self.contents.arrays.items():
            dtype = self.contents.dtype_of(name)
            offset = self.offsets[name] + rows.start * axes.size * dtype.itemsize
            values = np.fromfile(self.staging.url, dtype, rows.size * axes.size, "", offset)
            found[name] = values.reshape(rows.size, *axes.shape)
        return found
