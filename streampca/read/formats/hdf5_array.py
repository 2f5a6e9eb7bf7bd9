"""Reading one HDF5 dataset, as fast as its layout allows."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from operator import floordiv
from typing import Any

import deflate
import h5py
import numpy as np

from streampca.data import arrays, boxes
from streampca.data.arrays import ReadBox, StoredArray
from streampca.data.boxes import Box, Shape
from streampca.data.holes import BoxHoles, ChunkHoles, Holes
from streampca.errors import InputError, require
from streampca.files.location import Location
from streampca.files.version import Version
from streampca.loops import loops
from streampca.read.formats import hdf5_virtual
from streampca.read.formats.hdf5_file import limit_metadata_cache, open_file
from streampca.read.formats.raw_array import RawArray
from streampca.types import Array, Span

_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE
_OWN_DECODING_FROM = 16 * 2**10  # smaller chunks are faster in the library's own loop
_INDEX_BYTES = 4 * 2**20  # the library's metadata cache
_LIBRARY_BYTES = 12 * 2**20  # with its conversion buffers
_OPEN_SOURCES = 8


def recipe(dataset: Any, opened: Location) -> StoredArray:
    """The fastest way to read `dataset` that is sure to be right."""
    # Behind an external link, names and offsets belong to another file.
    filename = os.fsdecode(h5py.h5f.get_name(dataset.id))
    location = Location.of(filename, None) if opened.is_local else opened
    shape, dtype, chunks = dataset.shape, dataset.dtype, dataset.chunks
    filters = filters_of(dataset)
    load_filters(filters, str(location))
    check_chunks(dataset)
    common: dict[str, Any] = {
        "shape": shape,
        "dtype": dtype,
        "location": location,
        "files": (opened, location),
        **arrays.stamped(location, is_growing=dataset.file.swmr_mode),
        "rate": arrays.read_rate(location, bool(filters)),
    }
    if opened != location:
        common["versions"] += arrays.stamped(opened)["versions"]
    pages = arrays.page_chunks(shape, dtype.itemsize)
    plain_type = dataset.id.get_type() == h5py.h5t.py_create(dtype)
    # Asked of a chunked dataset, this would visit every chunk.
    stored_bytes, size = 0 if chunks else dataset.id.get_storage_size(), math.prod(shape)
    # If this process also has the file open to write, some values may not have reached the disk.
    offset = None if chunks or dataset.file.mode != "r" else dataset.id.get_offset()
    if offset and plain_type and stored_bytes == size * dtype.itemsize and not dataset.external:
        return RawArray(**common, chunks=pages, offset=offset)

    array = Hdf5Array(
        **common, chunks=chunks or pages, name=dataset.name, fill=dataset.fillvalue, filters=filters
    )
    if dataset.is_virtual or dataset.external:
        array = _with_other_files(array, dataset)
    else:
        array = replace(array, holes=holes_of(dataset, str(location)))

    ours = filters in ((_DEFLATE,), (_SHUFFLE, _DEFLATE)) and plain_type and not array.holes
    if chunks and not filters and array.chunk_bytes > arrays.PIECE_BYTES and location.is_local:
        array = replace(array, chunks=pages)  # part of an unfiltered chunk can be read alone
    inflates = ours and array.chunk_bytes >= _OWN_DECODING_FROM
    scratch_bytes = 4 * array.chunk_bytes + (_INDEX_BYTES if inflates else _LIBRARY_BYTES)
    return replace(array, inflates=inflates, scratch_bytes=scratch_bytes)


def count_absent(dataset: Any, where: str) -> tuple[int, int]:
    """How many chunks are not stored, and of how many."""
    if dataset.chunks:
        total = arrays.count_chunks(dataset.shape, dataset.chunks, where)
        return max(0, total - dataset.id.get_num_chunks()), total
    total = min(dataset.size, 1)
    return 0 if dataset.id.get_storage_size() else total, total


def holes_of(dataset: Any, where: str) -> Holes | None:
    if not count_absent(dataset, where)[0]:
        return None
    chunks = dataset.chunks
    holes = ChunkHoles(dataset.shape, chunks or dataset.shape, dataset.fillvalue)
    if chunks and dataset.id.get_num_chunks():
        dataset.id.chunk_iter(lambda chunk: holes.add(map(floordiv, chunk.chunk_offset, chunks)))
    return holes


@dataclass(frozen=True, kw_only=True)
class Hdf5Array(StoredArray):
    """A dataset that needs the library: chunked, virtual, external or of an odd type."""

    location: Location
    name: str
    fill: Any
    filters: tuple[int, ...]  # with those of a virtual dataset's sources
    inflates: bool = False  # the filters are undone here, outside h5py's process-wide lock
    reopen_steps: Shape | None = None
    folder: str | None = None  # the working directory, in which HDF5 looks for sources too

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        with open_file(self.location) as file:
            with self.location.reading():
                self._check_folder()
                sizes = self._file_sizes()
                limit_metadata_cache(file)
                dataset = file[self.name]
                load_filters(self.filters, str(self.location))
            by_chunk = arrays.chunk_reader(self, lambda at, out: self._inflate(dataset, at, out))

            def read(box: Box, out: Array) -> None:
                with self.location.reading():
                    if self.inflates:
                        by_chunk(box, out)
                    else:
                        self._read_by_library(file, dataset, box, out)
                    for other, size in self._file_sizes().items():
                        if size < sizes[other]:  # the library reads what is gone as zeros
                            raise InputError(f"{other} was truncated while it was being read")

            if self.reopen_steps:
                dataset.id.close()
            yield read

    def _check_folder(self) -> None:
        if self.folder in (None, os.getcwd()):
            return
        with open_file(self.location) as file:
            found = {piece.file for piece in hdf5_virtual.pieces(file[self.name], self.location)}
        if not found <= {*self.files}:
            raise InputError(
                f"{self.location} finds its sources only from the folder {self.folder}; run every "
                "worker there, or name it in HDF5_VDS_PREFIX"
            )

    def _file_sizes(self) -> dict[Location, int]:
        try:
            return {file: os.path.getsize(file.url) for file in self.files if file.is_local}
        except FileNotFoundError as error:
            raise InputError(f"{error.filename} has gone since the job began") from None

    def _read_by_library(self, file: Any, dataset: Any, box: Box, out: Array) -> None:
        if self.holes or self.reopen_steps:  # the library may leave holes untouched
            out[...] = self.fill
        steps = self.reopen_steps or boxes.grouped(self.shape, self.chunks, arrays.PIECE_CHUNKS)
        for piece in boxes.pieces(box, steps):
            source = file[self.name] if self.reopen_steps else dataset
            target = out[boxes.slices(piece, box)]
            if target.flags.c_contiguous:
                _read_into(target, source, piece)
            else:
                target[...] = source[boxes.slices(piece)]
            del source

    def _inflate(self, dataset: Any, corner: Shape, out: Array) -> None:
        skipped, data = dataset.id.read_direct_chunk(corner)
        edge = tuple(
            Span(at, min(at + size, length))
            for at, size, length in zip(corner, self.chunks, self.shape, strict=True)
        )
        # H5Pset_chunk_opts stores partial chunks unfiltered, and their masks do not say so.
        if len(data) == out.nbytes and boxes.shape_of(edge) != self.chunks:
            out[boxes.slices(edge, edge)] = dataset[boxes.slices(edge)]
            return
        applied = [f for bit, f in enumerate(self.filters) if not skipped >> bit & 1]
        if _DEFLATE in applied:
            data = deflate.zlib_decompress(data, out.nbytes)
        planes = np.frombuffer(data, np.uint8).reshape(out.itemsize, out.size)
        shuffled = planes if _SHUFFLE in applied else planes.reshape(1, -1)
        loops.unshuffle(shuffled, arrays.as_bytes(out))


def _read_into(out: Array, dataset: Any, box: Box) -> None:
    """As `read_direct`, whose selections take longer to build than a small read takes."""
    stored = dataset.id.get_space()
    stored.select_hyperslab(tuple(span.start for span in box), out.shape)
    dataset.id.read(h5py.h5s.create_simple(out.shape), stored, out)


def filters_of(dataset: Any) -> tuple[int, ...]:
    properties = dataset.id.get_create_plist()
    return tuple(properties.get_filter(i)[0] for i in range(properties.get_nfilters()))


def check_chunks(dataset: Any) -> None:
    """The library crashes on a chunk that is recorded as smaller than its checksum."""
    has_checksums = h5py.h5z.FILTER_FLETCHER32 in filters_of(dataset)
    if has_checksums and dataset.id.chunk_iter(lambda chunk: chunk.size <= 4 or None):
        raise OSError(f"the index of the chunks of {dataset.name} is damaged")


def load_filters(filters: tuple[int, ...], where: str) -> None:
    for number in filters:
        if not h5py.h5z.filter_avail(number):
            require("hdf5plugin", f"{where} is compressed with filter {number}, and reading it")
        if not h5py.h5z.filter_avail(number):
            raise InputError(
                f"{where} needs HDF5 filter {number}; point HDF5_PLUGIN_PATH to its plug-in"
            )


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
    versions = [*(array.versions or ()), *filter(None, map(Version.of, files))]
    array = replace(array, versions=tuple(versions))
    if dataset.is_virtual:
        array, files = _with_virtual_sources(array, dataset)
    stamp = ",".join([array.stamp, *(file.stamp() for file in files)])
    return replace(array, files=tuple(dict.fromkeys([*array.files, *files])), stamp=stamp)


def _with_virtual_sources(array: Hdf5Array, dataset: Any) -> tuple[Hdf5Array, list[Location]]:
    files: list[Location] = []
    parts: list[StoredArray] = []
    pieces = list(hdf5_virtual.pieces(dataset, array.location))
    for piece in pieces:
        problem = f"{array.location} is a virtual dataset of {piece.dataset} in {piece.file}, which"
        if not piece.file.exists():
            raise InputError(f"{problem} is missing; put it back")
        with open_file(piece.file) as opened:
            if (source := opened.get(piece.dataset)) is None:
                raise InputError(f"{problem} does not hold that dataset")
            if not piece.fits(source):
                raise InputError(f"{problem} is smaller than it was; make the virtual file anew")
            part = recipe(source, piece.file)
            filters = {*array.filters, *getattr(part, "filters", ())}
        if not files and len(part.chunks) == len(array.chunks):
            array = replace(array, chunks=part.chunks, rate=part.rate)
        files += part.files
        parts.append(part)
        array = replace(array, filters=tuple(filters))

    versions = (version for each in (array, *parts) for version in each.versions or ())
    array = replace(array, versions=tuple(dict.fromkeys(versions)))
    is_mapped = sum(piece.size for piece in pieces) >= math.prod(array.shape)
    if not is_mapped or any(part.holes for part in parts):
        array = replace(array, holes=_virtual_holes(array, pieces, parts, is_mapped))
    # Each source stays open as long as the dataset does, so read a few at a time and reopen it.
    sizes = zip(*(boxes.shape_of(piece.bounds) for piece in pieces), strict=True)
    steps = boxes.grouped(array.shape, tuple(map(min, sizes)) or array.chunks, _OPEN_SOURCES)
    return replace(array, reopen_steps=steps, folder=os.getcwd()), files


def _virtual_holes(
    array: Hdf5Array, pieces: list[hdf5_virtual.Piece], parts: list[StoredArray], is_mapped: bool
) -> Holes:
    """What is unmapped, and what is mapped to the holes of a source."""
    fills = [] if is_mapped else [array.fill]
    stored, is_exact = list[Iterable[Box]](), True
    for piece, part in zip(pieces, parts, strict=True):
        regions = None
        if part.holes:
            fills += part.holes.fills
            regions = piece.mapped(part.holes.stored(), part.shape)
            is_exact = is_exact and part.holes.is_exact and regions is not None
        stored.append(piece.blocks() if regions is None else regions)
    holes = BoxHoles(array.shape, itertools.chain(*stored), tuple(np.unique(fills)))
    holes.is_exact = is_exact
    return holes
