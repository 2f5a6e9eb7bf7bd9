"""Reading one HDF5 dataset, as fast as its layout allows."""

import math
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import deflate
import h5py
import numpy as np

from streampca.errors import InputError, require
from streampca.storage import arrays, boxes
from streampca.storage.arrays import RawArray, ReadBox, StoredArray
from streampca.storage.boxes import Box, Shape
from streampca.storage.location import Location
from streampca.types import Array, Span, ceil_div

_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
_OWN_DECODING_FROM = 16 * 2**10  # smaller chunks are faster in the library's own loop
_LIBRARY_BYTES = 12 * 2**20  # its metadata cache and conversion buffers
_OPEN_SOURCES = 32


@contextmanager
def open_file(location: Location) -> Iterator[Any]:
    """Without a chunk cache: reads follow the chunks, so it would only take memory."""
    with ExitStack() as stack:
        with location.reading():
            target = location.url if location.is_local else stack.enter_context(location.open())
            file = stack.enter_context(h5py.File(target, "r", rdcc_nbytes=0))
        yield file


def recipe(dataset: Any, opened: Location) -> StoredArray:
    """The fastest way to read `dataset` that is sure to be right."""
    # Behind an external link, names and offsets belong to another file.
    filename = os.fsdecode(h5py.h5f.get_name(dataset.id))
    location = Location.of(filename, None) if opened.is_local else opened
    shape, dtype, chunks = dataset.shape, dataset.dtype, dataset.chunks
    filters = load_filters(dataset, location)
    common: dict[str, Any] = {
        "shape": shape,
        "dtype": dtype,
        "location": location,
        "files": (opened, location),
        "stamp": location.stamp(),
        "rate": arrays.read_rate(location, bool(filters)),
    }
    pages = arrays.page_chunks(shape, dtype.itemsize)
    plain_type = dataset.id.get_type() == h5py.h5t.py_create(dtype)
    stored_bytes, size = dataset.id.get_storage_size(), math.prod(shape)
    offset = None if chunks else dataset.id.get_offset()
    if offset and plain_type and stored_bytes == size * dtype.itemsize and not dataset.external:
        return RawArray(**common, chunks=pages, offset=offset)

    array = Hdf5Array(**common, chunks=chunks or pages, name=dataset.name, fill=dataset.fillvalue)
    if dataset.is_virtual or dataset.external:
        array = _with_other_files(array, dataset)
    else:
        total = math.prod(map(ceil_div, shape, chunks)) if chunks else min(size, 1)
        absent = total - (dataset.id.get_num_chunks() if chunks else bool(stored_bytes))
        notices = arrays.absent_chunks_notice(str(location), absent, total, array.fill)
        array = replace(array, notices=notices, has_holes=absent > 0)

    ours = filters in ((_DEFLATE,), (_SHUFFLE, _DEFLATE)) and plain_type and not array.has_holes
    if chunks and not filters and array.chunk_bytes > arrays.PIECE_BYTES and location.is_local:
        array = replace(array, chunks=pages)  # part of an unfiltered chunk can be read alone
    return replace(
        array,
        own_filters=filters if ours and array.chunk_bytes >= _OWN_DECODING_FROM else (),
        scratch_bytes=_LIBRARY_BYTES + 4 * array.chunk_bytes,
    )


@dataclass(frozen=True, kw_only=True)
class Hdf5Array(StoredArray):
    location: Location
    name: str
    fill: Any
    has_holes: bool = False
    own_filters: tuple[int, ...] = ()  # undone here, outside h5py's process-wide lock
    reopen_steps: Shape | None = None

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        with open_file(self.location) as file:
            with self.location.reading():
                size = self._file_size()
                _limit_metadata_cache(file)
                dataset = file[self.name]
                load_filters(dataset, self.location)
            by_chunk = arrays.chunk_reader(self, lambda at, out: self._inflate(dataset, at, out))

            def read(box: Box, out: Array) -> None:
                with self.location.reading():
                    if self.own_filters:
                        by_chunk(box, out)
                    else:
                        self._read_by_library(file, dataset, box, out)
                    if self._file_size() < size:  # the library reads what is gone as zeros
                        raise OSError("it shrank while it was being read")

            if self.reopen_steps:
                dataset.id.close()
            yield read

    def _file_size(self) -> int:
        return os.path.getsize(self.location.url) if self.location.is_local else 0

    def _read_by_library(self, file: Any, dataset: Any, box: Box, out: Array) -> None:
        if self.has_holes:  # the library may leave them untouched
            out[...] = self.fill
        steps = self.reopen_steps or boxes.grouped(self.shape, self.chunks, arrays.PIECE_CHUNKS)
        for piece in boxes.pieces(box, steps):
            source = file[self.name] if self.reopen_steps else dataset
            target = out[boxes.slices(piece, box)]
            if target.flags.c_contiguous:
                source.read_direct(target, boxes.slices(piece))
            else:
                target[...] = source[boxes.slices(piece)]
            del source

    def _inflate(self, dataset: Any, corner: Shape, out: Array) -> None:
        skipped, data = dataset.id.read_direct_chunk(corner)
        applied = [f for bit, f in enumerate(self.own_filters) if not skipped >> bit & 1]
        if _DEFLATE in applied:
            data = deflate.zlib_decompress(data, out.nbytes)
        planes = np.frombuffer(data, np.uint8).reshape(out.itemsize, out.size)
        if _SHUFFLE in applied:
            target = arrays.as_bytes(out)
            for byte, plane in enumerate(planes):
                target[byte :: out.itemsize] = plane
        else:
            arrays.as_bytes(out)[...] = planes.reshape(-1)


def _limit_metadata_cache(file: Any) -> None:
    """Left alone, it grows with the number of chunks read."""
    config = file.id.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = config.max_size = 2**19
    file.id.set_mdc_config(config)


def load_filters(dataset: Any, location: Location) -> tuple[int, ...]:
    properties = dataset.id.get_create_plist()
    filters = tuple(properties.get_filter(i)[0] for i in range(properties.get_nfilters()))
    for number in filters:
        if not h5py.h5z.filter_avail(number):
            require("hdf5plugin", f"{location} is compressed with filter {number}, and reading it")
        if not h5py.h5z.filter_avail(number):
            raise InputError(
                f"{location} needs HDF5 filter {number}; point HDF5_PLUGIN_PATH to its plug-in"
            )
    return filters


def _with_other_files(array: Hdf5Array, dataset: Any) -> Hdf5Array:
    """Check the files that hold the values: HDF5 reads a missing one as fill, with no error."""
    location = array.location
    if not location.is_local:
        raise InputError(f"{location} keeps its data in other files, so it must be on a local disk")
    files = []
    remaining = math.prod(array.shape) * array.dtype.itemsize
    for name, offset, size in dataset.external or ():
        files.append(Location.of(name, None))
        if not files[-1].exists() or os.path.getsize(name) < offset + min(size, remaining):
            raise InputError(f"{location} keeps its data in {name}, which is missing or too short")
        remaining -= min(size, remaining)
    if dataset.is_virtual:
        array, files = _with_virtual_sources(array, dataset.virtual_sources())
    stamp = ",".join([array.stamp, *(file.stamp() for file in files)])
    return replace(array, files=(*array.files, *files), stamp=stamp)


def _with_virtual_sources(array: Hdf5Array, sources: list[Any]) -> tuple[Hdf5Array, list[Location]]:
    files: list[Location] = []
    mapped, regions = 0, []
    for source in sources:
        path = os.path.join(os.path.dirname(array.location.url), source.file_name)
        file = array.location if source.file_name == "." else Location.of(path, None)
        problem = f"{array.location} is a virtual dataset of {source.dset_name} in {file}, which"
        if not file.exists():
            raise InputError(f"{problem} is missing; put it back")
        with open_file(file) as opened:
            if (member := opened.get(source.dset_name)) is None:
                raise InputError(f"{problem} does not hold that dataset")
            if member.size < source.vspace.get_select_npoints():
                raise InputError(f"{problem} is smaller than it was; make the virtual file anew")
            part = recipe(member, file)
        if not files and len(part.chunks) == len(array.chunks):
            array = replace(array, chunks=part.chunks, rate=part.rate)
        files += part.files
        array = replace(array, notices=array.notices + part.notices)
        mapped += source.vspace.get_select_npoints()
        regions.append(
            [Span(a, b + 1) for a, b in zip(*source.vspace.get_select_bounds(), strict=True)]
        )

    if (unmapped := math.prod(array.shape) - mapped) > 0:
        notice = f"{unmapped:,} values of {array.location} have no source and read as {array.fill}"
        array = replace(array, notices=(*array.notices, notice))
    # Each source stays open as long as the dataset does, so read a few at a time and reopen it.
    smallest = [min(span.size for span in spans) for spans in zip(*regions, strict=True)]
    steps = boxes.grouped(array.shape, tuple(smallest or array.chunks), _OPEN_SOURCES)
    return replace(array, reopen_steps=steps, has_holes=True), files
