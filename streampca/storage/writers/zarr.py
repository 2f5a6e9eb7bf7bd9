"""Writing rows to Zarr version 3. Each task owns whole chunks, so any process may write."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from streampca.storage.files.location import Location
from streampca.storage.formats import boxes
from streampca.storage.formats.zarr import open_store
from streampca.storage.writers.writer import Sink, Table, WriteRows, start_writeback
from streampca.types import Array, Span


def lay_out(staging: Location, table: Table) -> None:
    if staging.is_local:
        os.mkdir(staging.url)
    store = open_store(staging, read_only=False)
    root = zarr.create_group(store, attributes=dict(table.attrs), zarr_format=3)
    for name, axes in table.arrays.items():
        root.create_array(
            name,
            shape=table.shape(name),
            chunks=table.sample_chunks + axes.shape,
            dtype=table.dtype,
            fill_value=np.nan,  # so that a lost chunk cannot pass for numbers
            compressors=None,  # scores are mostly mantissa, which does not compress
            dimension_names=table.dims(name),
            attributes=dict(table.array_attrs(name)),
        )
    for name, coord in table.coords.items():
        is_text = coord.values.dtype == object
        dtype = np.dtypes.StringDType() if is_text else coord.values.dtype.newbyteorder("=")
        root.create_array(
            name,
            data=coord.values.astype(dtype),
            dimension_names=coord.dims,
            attributes=dict(coord.attrs),
        )
    with warnings.catch_warnings(action="ignore"):  # it is not in the standard, but xarray wants it
        zarr.consolidate_metadata(store)


@dataclass(frozen=True)
class ZarrSink(Sink):
    staging: Location
    target: Location  # only for messages
    sample_shape: boxes.Shape

    @contextmanager
    def open(self) -> Iterator[WriteRows]:
        opened: dict[str, Any] = {}

        def write(rows: Span, arrays: Mapping[str, Array]) -> None:
            # Chunks lie within one index of every axis before their own, so the rows are one box.
            ((_, box),) = boxes.cover(rows, self.sample_shape)
            with self.target.writing():
                for name, values in arrays.items():
                    if name not in opened:
                        opened[name] = self._open_array(name)
                    array = opened[name]
                    shape = boxes.shape_of(box) + array.shape[len(box) :]
                    array[boxes.slices(box)] = values.reshape(shape)
                    if self.staging.is_local:
                        self._start_writeback(array, box)

        yield write

    def _open_array(self, name: str) -> Any:
        array = zarr.open_array(open_store(self.staging, read_only=False), path=name, mode="r+")
        return array.with_config({"write_empty_chunks": True, "order": "C"})

    def _start_writeback(self, array: Any, box: boxes.Box) -> None:
        index = [span.start // size for span, size in zip(box, array.chunks, strict=False)]
        key = array.metadata.encode_chunk_key((*index, *[0] * (array.ndim - len(box))))
        with open(os.path.join(self.staging.url, array.path, key), "rb") as file:
            start_writeback(file.fileno())
