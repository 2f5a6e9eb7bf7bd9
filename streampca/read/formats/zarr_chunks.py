"""Which chunks of a Zarr array are stored. Zarr reads the others as the fill value, silently."""

import asyncio
import hashlib
import itertools
import math
import operator
import re
import zipfile
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from zarr.abc.store import RangeByteRequest, SuffixByteRequest
from zarr.core.sync import sync

from streampca.data import arrays
from streampca.data.boxes import Shape
from streampca.data.holes import ChunkHoles, Holes
from streampca.errors import InputError
from streampca.files.location import Location, stamp_of
from streampca.read.formats.container import joined_path
from streampca.types import ceil_div

_AT_ONCE = 32  # requests
_MOST_BANDS = 2**17


class StoredChunks(NamedTuple):
    """`stamp` changes when a chunk does."""

    holes: Holes | None
    stamp: str
    has_all_objects: bool
    band_stamps: bytes


def census(array: Any, location: Location | None, where: str) -> StoredChunks:
    total = arrays.count_chunks(array.shape, array.chunks, where)
    grid = tuple(map(ceil_div, array.shape, array.shards or array.chunks))
    digest, objects = _Digest(grid), 0
    holes = ChunkHoles(array.shape, array.chunks, array.fill_value or 0)
    for batch in _batches(_stored_objects(array, grid, location, where)):
        for place, version in batch:
            digest.add(place, version)
        objects += len(batch)
        places = [place for place, _ in batch]
        by_object = _each(lambda at: _filled(array, at), places) if array.shards else [places]
        for place in itertools.chain(*by_object):
            holes.add(place)
    found = holes if holes.n_stored < total else None
    stamp, bands = digest.result()
    return StoredChunks(found, stamp, objects == math.prod(grid), bands)


def stamps(array: Any, shape: Shape, location: Location) -> tuple[str, bytes]:
    """The `stamp` and `band_stamps` of a census, of the objects within an earlier shape."""
    grid = tuple(map(ceil_div, shape, array.shards or array.chunks))
    digest = _Digest(grid)
    for place, version in _stored_objects(array, grid, location, str(location)):
        digest.add(place, version)
    return digest.result()


class _Digest:
    """Of the versions of all stored objects, and of those in each band along the first axis."""

    def __init__(self, grid: Shape) -> None:
        self._whole = hashlib.sha256()
        self._bands = np.zeros(min(grid[0], _MOST_BANDS), np.uint64)

    def add(self, place: Shape, version: str) -> None:
        self._whole.update(version.encode())
        own = hashlib.sha256(version.encode()).digest()
        if place[0] < len(self._bands):
            self._bands[place[0]] ^= np.uint64(int.from_bytes(own[:8], "little"))

    def result(self) -> tuple[str, bytes]:
        return self._whole.hexdigest(), self._bands.tobytes()


def _stored_objects(
    array: Any, grid: Shape, location: Location | None, where: str
) -> Iterator[tuple[Shape, str]]:
    """The place in the grid, and the version, of each chunk or shard."""
    if location is None:
        for batch in _batches(np.ndindex(grid)):
            there = _each(lambda at: _path(array, at).exists(), batch)
            yield from ((place, "") for place in itertools.compress(batch, there))
        return
    listing = _probed(array, grid, location) if location.is_http else _listed(array.path, location)
    for key, size, version in listing:
        # A stray file, or one left by a larger array, must not make up for a lost chunk.
        own = "/".join(key.split("/")[-len(grid) - 1 :])
        place = tuple(map(int, re.findall(r"\d+", own)[-len(grid) :]))
        is_inside = len(place) == len(grid) and all(map(operator.lt, place, grid))
        expected = joined_path(array.path, array.metadata.encode_chunk_key(place))
        if is_inside and f"/{key}".endswith(f"/{expected}"):
            if size == 0:
                raise InputError(f"the chunk {key} is empty, so {where} is damaged")
            yield place, f"{key.removeprefix(location.url)}:{version}"


def _listed(path: str, location: Location) -> Iterator[tuple[str, int, str]]:
    """The key, size and version of everything stored under `path`, in a fixed order."""
    if location.is_local and not location.is_directory():
        with zipfile.ZipFile(location.url) as archive:
            for key, entry in sorted({e.filename: e for e in archive.infolist()}.items()):
                if key.startswith(f"{path}/".lstrip("/")) and not entry.is_dir():
                    yield key, entry.file_size, str(entry.CRC)
        return
    yield from _walked(location.fs, (location / path).path)


def _walked(fs: Any, folder: str) -> Iterator[tuple[str, int, str]]:
    """fsspec's `walk` takes a folder that it fails to list for an empty one."""
    try:
        entries = sorted(fs.ls(folder, detail=True), key=lambda info: info["name"].rstrip("/"))
    except FileNotFoundError:
        return
    for info in entries:
        if info["type"] != "directory":
            yield info["name"], info["size"], stamp_of(info)
    for info in entries:
        if info["type"] == "directory" and info["name"].rstrip("/") != folder.rstrip("/"):
            yield from _walked(fs, info["name"])


def _probed(array: Any, grid: Shape, location: Location) -> Iterator[tuple[str, int, str]]:
    """What `_listed` gives, for a store that cannot be listed: each chunk is asked for."""
    fs = location.fs

    def look(place: Shape) -> tuple[str, int, str] | None:
        with suppress(FileNotFoundError):
            info = fs.info(url := joined_path(location.url, _path(array, place).path))
            return url, info["size"], stamp_of(info)
        return None

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        for batch in _batches(np.ndindex(grid)):
            yield from filter(None, pool.map(look, batch))


async def _filled(array: Any, place: Shape) -> Iterator[Shape]:
    """The places of a shard's chunks. Its index has two numbers for each, all ones if absent."""
    codec = next(codec for codec in array.metadata.codecs if hasattr(codec, "index_codecs"))
    counts = tuple(map(ceil_div, array.shards, array.chunks))
    size = 16 * math.prod(counts)
    padded = size + 4 * (len(codec.index_codecs) - 1)  # with its checksum
    at_end = codec.to_dict()["configuration"]["index_location"] == "end"
    request = SuffixByteRequest(padded) if at_end else RangeByteRequest(0, padded)
    data = (await _path(array, place).get(byte_range=request)).to_bytes()
    if len(data) != padded:
        raise OSError(f"the shard {_path(array, place).path} has a wrong size")
    is_filled = np.frombuffer(data[:size], np.int64)[::2].reshape(counts) != -1
    first = np.multiply(place, counts)
    return (tuple((first + at).tolist()) for at in np.argwhere(is_filled))


def _path(array: Any, place: Shape) -> Any:
    return array.store_path / array.metadata.encode_chunk_key(place)


def _each(ask: Callable[[Shape], Awaitable[Any]], places: Iterable[Shape]) -> list[Any]:
    async def together() -> list[Any]:
        return await asyncio.gather(*map(ask, places))

    return sync(together())


def _batches(items: Iterator[Any]) -> Iterator[list[Any]]:
    while batch := list(itertools.islice(items, _AT_ONCE)):
        yield batch
