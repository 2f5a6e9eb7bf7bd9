"""Writing rows to Zarr version 3. Each task owns whole chunks, so any process may write."""

import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import zarr

from streampca.data import boxes
from streampca.data.labels import PIECE, Label
from streampca.files.location import Location
from streampca.read.formats.zarr import open_store
from streampca.types import Array, Span
from streampca.write.writer import Contents, FileWriter, Fitted, Sink, WriteRows, start_writeback


class ZarrWriter(FileWriter):
    """A Zarr group as xarray would write it."""

    is_shared = is_always_labelled = is_store = True

    def lay_out(self, contents: Contents, fitted: Fitted | None = None) -> None:
        if self.staging.is_local:
            os.mkdir(self.staging.url)
        store = open_store(self.staging, read_only=False)
        root = zarr.create_group(store, attributes=dict(contents.attrs), zarr_format=3)
        for name, axes in contents.arrays.items():
            root.create_array(
                name,
                shape=contents.shape(name),
                chunks=contents.stored(name, contents.sample_chunks + axes.shape),
                dtype=contents.dtype_of(name),
                fill_value=_fill_value(contents, name),
                compressors=None,  # scores are mostly mantissa, which does not compress
                dimension_names=contents.dims(name),
                attributes=dict(self.array_attrs(contents, name)),
            )
        for name, label in self.labels(contents).items():
            copy_label(root, name, label)
        with warnings.catch_warnings(action="ignore"):  # not in the standard, but xarray wants it
            zarr.consolidate_metadata(store)

    def sink(self, contents: Contents) -> Sink:
        return _ZarrSink(self.staging, self.target, contents)


def _fill_value(contents: Contents, name: str) -> Any:
    """Where the type has one, a value by which a lost chunk cannot pass for numbers."""
    if name in contents.categories:
        return -1
    return np.nan if contents.dtype_of(name).kind == "f" else 0


def copy_label(root: Any, name: str, label: Label, compressors: Any = "auto") -> None:
    dtype = np.dtypes.StringDType() if label.is_text else label.filled_dtype().newbyteorder("=")
    array = root.create_array(
        name,
        shape=label.shape,
        chunks=boxes.grouped(label.shape, (1,) * len(label.shape), PIECE),
        dtype=dtype,
        compressors=compressors,
        dimension_names=label.dims,
        attributes=dict(label.attrs),
    )
    for box in label.pieces():
        array[boxes.slices(box)] = label.filled(box).astype(dtype)


@dataclass(frozen=True)
class _ZarrSink:
    """Writes whole chunks, each as a file of its own."""

    staging: Location
    target: Location
    contents: Contents

    @contextmanager
    def open(self) -> Iterator[WriteRows]:
        opened: dict[str, Any] = {}

        def write(rows: Span, arrays: Mapping[str, Array]) -> None:
            with self.target.writing():
                for name, values in arrays.items():
                    if name not in opened:
                        opened[name] = self._open_array(name)
                    array = opened[name]
                    # A chunk lies within one index of every axis before its own, so it is one box.
                    ((box, part),) = self.contents.placed(name, rows, values)
                    array[boxes.slices(box)] = part
                    if self.staging.is_local:
                        self._start_writeback(array, box)

        yield write

    def _open_array(self, name: str) -> Any:
        array = zarr.open_array(open_store(self.staging, read_only=False), path=name, mode="r+")
        return array.with_config({"write_empty_chunks": True, "order": "C"})

    def _start_writeback(self, array: Any, box: boxes.Box) -> None:
        index = [span.start // size for span, size in zip(box, array.chunks, strict=True)]
        key = array.metadata.encode_chunk_key(tuple(index))
        with open(os.path.join(self.staging.url, array.path, key), "rb") as file:
            start_writeback(file.fileno())
