"""Zarr, versions 2 and 3, in a directory, a zip file or an object store."""

import base64
import hashlib
import math
import os
import struct
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numcodecs
import numpy as np
import zarr

from streampca.data import arrays, boxes
from streampca.data.arrays import LiveArray, ReadBox, StoredArray
from streampca.data.boxes import Box, Shape
from streampca.errors import InputError
from streampca.files.location import ZARR_METADATA, Location
from streampca.files.version import changed
from streampca.read.formats.container import Container, ImpliedFill, Node, joined_path
from streampca.read.formats.zarr_chunks import census, stamps
from streampca.types import Array

_NOT_CHUNKS = (*ZARR_METADATA, ".zattrs", ".zmetadata")
_ZERO_FILL = (
    "its Zarr fill_value is 0, so every zero is a gap, as in xarray; if zeros are values, set "
    "fill_value to null in its .zarray"
)
_DIRECT_CODECS = {"zstd": numcodecs.Zstd, "blosc": numcodecs.Blosc}
_DECODER_BYTES = 2**18
_UNWRITTEN = np.frombuffer(b"\x9b\xe7\x01\x5a\xc3\x7f\xf1\xfe", np.uint8)


def open_store(location: Location, read_only: bool = True) -> Any:
    if location.is_http:
        files = type(location.fs)(**{**location.options, "asynchronous": True})
        return zarr.storage.FsspecStore(files, read_only, location.url)
    if not location.is_local:
        options = dict(location.options)
        return zarr.storage.FsspecStore.from_url(location.url, options, read_only=read_only)
    if not location.exists():
        raise FileNotFoundError(location.url)
    if location.is_directory():
        return zarr.storage.LocalStore(location.url, read_only=read_only)
    return zarr.storage.ZipStore(location.url, mode="r")


class ZarrTree(Container):
    """A Zarr store that its owner has open."""

    format = "Zarr"

    def __init__(self, store: Any, prefix: str = "", version: Any = None) -> None:
        self._store, self._prefix, self._version = store, prefix, version
        self._items: dict[str, Any] = {}

    def node(self, name: str) -> Node | None:
        item = self.item(name)
        return None if item is None else _describe(item, name)

    def children(self, group: str) -> list[str]:
        item = self.item(group)
        with warnings.catch_warnings(action="ignore"):  # about stray files among the members
            return sorted(joined_path(group, name) for name in item.keys())  # noqa: SIM118

    def _values(self, name: str, index: tuple[slice, ...]) -> Any:
        return self.item(name)[index or ...]

    def array(self, name: str) -> StoredArray:
        found = census(self.item(name), None, str(self))
        return replace(LiveArray.of(self.item(name)), holes=found.holes)

    def item(self, name: str) -> Any:
        """Each from its own metadata: consolidated ones go stale when rows are appended."""
        if name not in self._items:
            self._items[name] = None
            is_in_array = name and isinstance(self.item(name.rpartition("/")[0]), zarr.Array)
            if not is_in_array and not {".", ".."} & {*name.split("/")}:
                with suppress(FileNotFoundError):
                    self._items[name] = self._open(name)
        return self._items[name]

    def _open(self, name: str) -> Any:
        place = {"path": joined_path(self._prefix, name), "zarr_format": self._version}
        return zarr.open(self._store, mode="r", use_consolidated=False, **place)


class ZarrContainer(ZarrTree):
    """A Zarr group, or one array."""

    location: Location

    def __init__(self, location: Location) -> None:
        self.location, store = location, open_store(location)
        self._is_zip = isinstance(store, zarr.storage.ZipStore)
        super().__init__(store, _zip_prefix(location) if self._is_zip else "")
        self._items[""] = root = self._open("")
        self._version = root.metadata.zarr_format

    def close(self) -> None:
        self._store.close()

    def children(self, group: str) -> list[str]:
        if not self.location.is_http:
            return super().children(group)
        try:
            root = zarr.open_consolidated(self._store, mode="r", zarr_format=self._version)
        except ValueError:
            raise InputError(
                f"{self} has no consolidated metadata, and HTTP cannot list its arrays; name one "
                "with --dataset"
            ) from None
        members: Any = root[group] if group else root
        return sorted(joined_path(group, name) for name in members.keys())  # noqa: SIM118

    def array(self, name: str) -> StoredArray:
        array = self.item(name)
        found = census(array, self.location, str(self))
        codec = _direct_codec(array) if self.location.is_local and not self._is_zip else None
        chunk_bytes = math.prod(array.chunks) * array.dtype.itemsize
        held = 2 * chunk_bytes if codec else 4 * max(chunk_bytes, arrays.PIECE_BYTES)
        return ZarrArray(
            shape=array.shape,
            dtype=array.dtype,
            chunks=array.chunks,
            rate=arrays.read_rate(self.location, codec != "none"),
            scratch_bytes=held + _DECODER_BYTES,
            files=(self.location,),
            stamp=found.stamp,
            versions=(),
            holes=found.holes,
            location=self.location,
            path=array.path,
            codec=codec,
            has_all_objects=found.has_all_objects,
            band=(array.shards or array.chunks)[0],
            band_stamps=found.band_stamps,
        )


def _describe(item: Any, name: str) -> Node:
    attrs = dict(item.attrs)
    if isinstance(item, zarr.Group):
        return Node(name, attrs)
    dims, implied = attrs.pop("_ARRAY_DIMENSIONS", None), None
    # How xarray stores _FillValue: as the fill value in version 2, as base64 in version 3.
    if dims is not None and item.fill_value is not None and item.metadata.zarr_format == 2:
        implied = ImpliedFill(item.fill_value, _ZERO_FILL if item.fill_value == 0 else "")
    fill = attrs.get("_FillValue")
    if isinstance(fill, str) and fill.endswith("=") and item.dtype.kind == "f":
        (attrs["_FillValue"],) = struct.unpack("<d", base64.b64decode(fill))
    dims = dims or getattr(item.metadata, "dimension_names", None)
    dims = tuple(dims) if dims and all(dims) and len(dims) == item.ndim else None
    return Node(name, attrs, item.shape, item.dtype, dims, item.chunks, implied)


def _zip_prefix(location: Location) -> str:
    """Zipping a store's folder, rather than its contents, puts the root one level down."""
    with zipfile.ZipFile(location.url) as archive:
        roots = [name for name in archive.namelist() if os.path.basename(name) in ZARR_METADATA]
    if not roots:
        raise InputError(f"{location} is a zip file with no Zarr store in it; unpack it first")
    return os.path.dirname(min(roots, key=lambda name: name.count("/")))


def _direct_codec(array: Any) -> str | None:
    """The compressor, if a chunk's file is just its C-order values through it."""
    metadata = array.metadata.to_dict()
    if metadata["zarr_format"] == 2:
        plain = metadata["order"] == "C" and not metadata["filters"]
        names = [codec.codec_id for codec in array.compressors]
    else:
        first, *rest = metadata["codecs"]
        endian = first.get("configuration", {}).get("endian", "little")
        plain = first["name"] == "bytes" and endian == "little" and array.dtype.isnative
        names = [codec["name"] for codec in rest]
    if plain and not names:
        return "none"
    return names[0] if plain and len(names) == 1 and names[0] in _DIRECT_CODECS else None


def _gone(chunk: str) -> InputError:
    return InputError(f"the chunk {chunk} has gone since the job began")


class _CompleteStore(zarr.storage.WrapperStore[Any]):
    """Of an array that had all its chunks. Zarr would read one that goes as the fill value."""

    async def get(self, key: str, prototype: Any = None, byte_range: Any = None) -> Any:
        data = await self._store.get(key, prototype, byte_range)
        if data is None and not key.endswith(_NOT_CHUNKS):
            raise _gone(key)
        return data


@dataclass(frozen=True, kw_only=True)
class ZarrArray(StoredArray):
    """A Zarr array."""

    location: Location
    path: str
    codec: str | None  # set where chunks are decoded here, straight into the block
    has_all_objects: bool
    band: int  # how far one stored object reaches along the first axis
    band_stamps: bytes  # eight for the objects of each band

    def sealed(self, length: int) -> tuple[int, str]:
        bands = min(length // self.band, self.shape[0] // self.band, len(self.band_stamps) // 8)
        return bands * self.band, hashlib.sha256(self.band_stamps[: 8 * bands]).hexdigest()[:16]

    def check_unchanged(self) -> None:
        """Appending may rewrite a last band of objects that was not full, but no earlier one."""
        with self.location.reading(), open_store(self.location) as store:
            array = zarr.open_array(store, path=self.path, mode="r")
            if array.ndim != len(self.shape) or np.less(array.shape, self.shape).any():
                raise changed(self.location)
            stamp, bands = stamps(array, self.shape, self.location)
        n_full = self.shape[0] // self.band
        is_appended = n_full and self.shape[0] % self.band and array.shape[0] > self.shape[0]
        if is_appended and bands[: 8 * n_full] == self.band_stamps[: 8 * n_full]:
            return
        if stamp != self.stamp:
            raise changed(self.location)

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        with self.location.reading():
            store = open_store(self.location)
            store = _CompleteStore(store) if self.has_all_objects else store
            array = zarr.open_array(store, path=self.path, mode="r")
        buffer = np.empty(self.chunk_bytes + 4096, np.uint8)
        by_chunk = arrays.chunk_reader(self, lambda at, out: self._decode(array, at, buffer, out))

        def read(box: Box, out: Array) -> None:
            with self.location.reading():
                if self.codec:
                    by_chunk(box, out)
                    return
                for piece in self.pieces(box):
                    out[boxes.slices(piece, box)] = array[boxes.slices(piece)]

        with store:
            yield read

    def _decode(self, array: Any, corner: Shape, buffer: Array, out: Array) -> None:
        index = tuple(start // size for start, size in zip(corner, self.chunks, strict=True))
        path = os.path.join(self.location.url, self.path, array.metadata.encode_chunk_key(index))
        target = arrays.as_bytes(out)
        try:
            size = os.path.getsize(path)
        except FileNotFoundError:
            if self.has_all_objects:
                raise _gone(path) from None
            out[...] = array.fill_value or 0
            return
        with open(path, "rb") as file:
            if self.codec == "none":
                whole = size == file.readinto(target.data) == len(target)
            else:
                data = buffer[:size] if size <= len(buffer) else np.empty(size, np.uint8)
                whole = file.readinto(data.data) == size and self._decompress(data, target)
        if not whole:
            raise OSError(f"the chunk {os.path.relpath(path, self.location.url)} has a wrong size")

    def _decompress(self, data: Array, target: Array) -> bool:
        """False unless the data exactly fill the target, which the codecs do not check."""
        sizes = len(target), len(data)
        if self.codec == "blosc" and struct.unpack_from("<4xI4xI", data.data) != sizes:
            return False
        mark = _UNWRITTEN[: len(target)]
        target[-len(mark) :] = mark
        _DIRECT_CODECS[str(self.codec)]().decode(data, target)
        return len(mark) < len(_UNWRITTEN) or not np.array_equal(target[-len(mark) :], mark)
