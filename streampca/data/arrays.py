"""Stored N-d arrays, and the ways of reading them that several formats share."""

import itertools
import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, fields
from typing import Any, Self, TypeAlias

import numpy as np
import scipy.sparse

from streampca.data import boxes
from streampca.data.boxes import Box, Shape
from streampca.data.holes import Holes
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.files.scratch import Scratch
from streampca.files.version import Version
from streampca.types import Array, DType, Indices, Span, ceil_div

ReadBox: TypeAlias = Callable[[Box, Array], None]
"""Fills a C-contiguous array, of the box's shape and the stored dtype."""

# Bytes a second, only to choose between plans.
PLAIN_RATE, COMPRESSED_RATE, REMOTE_RATE = 3e9, 5e8, 5e7

MOST_CHUNKS = 10**8
PIECE_BYTES = 4 * 2**20
PIECE_CHUNKS = 128  # libraries slow down with more in one read, and spend kilobytes on each
PAGE_BYTES = 4096
_MOST_RUNS = 8  # of chunks on one axis of a sliced array; each takes a read of its own
_WORTHWHILE = 0.8  # slicing pays where it leaves at most this share of an axis
_FOREIGN_LOCK = threading.Lock()  # netCDF4, for one, crashes if two threads read at once


@dataclass(frozen=True, kw_only=True)
class StoredArray(ABC):
    """A picklable recipe for reading an array, never an open handle."""

    shape: Shape
    dtype: DType
    chunks: Shape  # reading less than one saves nothing
    seams: tuple[int, ...] = ()  # of the first axis, as in a `Layout`
    rate: float = PLAIN_RATE
    scratch_bytes: int = 0  # needed during a read, whatever its size
    files: tuple[Location, ...] = ()
    stamp: str = ""  # changes when the stored bytes do
    versions: tuple[Version, ...] | None = None  # of its files; by default, as they are now
    is_from_integers: bool = False  # though it is read as floats
    holes: Holes | None = None  # if some of it is not stored
    kept: tuple[Scratch, Hashable] | None = None  # for later passes, and its key there

    def __post_init__(self) -> None:
        if self.versions is None and self.files:
            found = map(Version.of, dict.fromkeys(self.files))
            object.__setattr__(self, "versions", tuple(filter(None, found)))

    @classmethod
    def like(cls, other: "StoredArray", **changes: Any) -> Self:
        """An array that is read through `other`, and so has its layout, files and costs."""
        same = {field.name: getattr(other, field.name) for field in fields(StoredArray)}
        return cls(**same | changes)

    @abstractmethod
    def open(self) -> AbstractContextManager[ReadBox]: ...

    def read(self, box: Box) -> Array:
        """The values in one box, for which the array is opened and closed again."""
        values = np.empty(boxes.shape_of(box), self.dtype)
        if values.size:
            with self.open() as read:
                read(box, values)
        return values

    def check_unchanged(self) -> None:
        """Raise if a read might not give the values that it had when it was opened."""
        for version in self.versions or ():
            version.check()

    def sealed(self, length: int) -> tuple[int, str]:
        """How many of the first `length` rows an append cannot change, and their stamp."""
        return 0, ""

    @property
    def reads_in_place(self) -> bool:
        """False if a read holds a second copy of the box."""
        return True

    @property
    def is_remote(self) -> bool:
        return not all(file.is_local for file in self.files)

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    def pieces(self, box: Box) -> Iterator[Box]:
        """The box in pieces of whole chunks, each small enough to hand to a library."""
        most = min(PIECE_CHUNKS, PIECE_BYTES // self.chunk_bytes)
        return boxes.pieces(box, boxes.grouped(self.shape, self.chunks, most))


@contextmanager
def opened_in_turn(recipes: Sequence[Any], most: int = 1) -> Iterator[Callable[[int], Any]]:
    """Gives the reader of each array or source by its number, and keeps at most `most` open."""
    readers: dict[int, Any] = {}

    def reader(number: int) -> Any:
        if number not in readers:
            if len(readers) == most:
                readers.clear()
                handles.close()
            readers[number] = handles.enter_context(recipes[number].open())
        return readers[number]

    with ExitStack() as handles:
        yield reader


def stamped(location: Location, is_growing: bool = False) -> dict[str, Any]:
    """The `stamp` and `versions` of an array in this file, from one request."""
    if (version := Version.of(location)) is None:
        return {"stamp": location.stamp(), "versions": ()}
    return {"stamp": version.stamp, "versions": (version._replace(is_growing=is_growing),)}


def read_rate(location: Location | None, compressed: bool) -> float:
    if location is None:
        return PLAIN_RATE
    if not location.is_local:
        return REMOTE_RATE
    return COMPRESSED_RATE if compressed else PLAIN_RATE


def page_chunks(shape: Shape, itemsize: int, fortran: bool = False) -> Shape:
    """A chunk shape for data that have none: one memory page along the fastest axis."""
    if fortran:
        return page_chunks(shape[::-1], itemsize)[::-1]
    return (*[1] * (len(shape) - 1), max(1, min(shape[-1], PAGE_BYTES // itemsize)))


def count_chunks(shape: Shape, chunks: Shape, where: str) -> int:
    if (count := math.prod(map(ceil_div, shape, chunks))) > MOST_CHUNKS:
        raise InputError(
            f"{where} has {count:,} chunks, and the limit is {MOST_CHUNKS:,}; make them larger"
        )
    return count


def chunk_reader(array: StoredArray, decode: Callable[[Shape, Array], None]) -> ReadBox:
    """Read boxes with `decode`, which turns the chunk at a given corner into a whole chunk."""
    spare = np.empty(array.chunks, array.dtype)  # takes no memory until it is written
    spare_corner: Shape | None = None

    def load(corner: Shape, out: Array) -> None:
        if array.kept is None:
            return decode(corner, out)
        scratch, key, data = array.kept[0], (array.kept[1], corner), as_bytes(out)
        if scratch.recall(key, data) is None:
            decode(corner, out)
            scratch.cache("chunks", key, data)
        return None

    def read(box: Box, out: Array) -> None:
        nonlocal spare_corner
        for piece in boxes.pieces(box, array.chunks):
            corner = tuple(s.start - s.start % c for s, c in zip(piece, array.chunks, strict=True))
            target = out[boxes.slices(piece, box)]
            if target.shape == array.chunks and target.flags.c_contiguous:
                load(corner, target)
                continue
            if corner != spare_corner:
                load(corner, spare)
                spare_corner = corner
            target[...] = spare[boxes.slices(piece, tuple(Span(c, c) for c in corner))]

    return read


def as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


@dataclass(frozen=True, kw_only=True)
class LiveArray(StoredArray):
    """An object in this process that can be sliced: NumPy, dask and the like."""

    values: Any

    @property
    def reads_in_place(self) -> bool:
        return type(self.values) is np.ndarray

    @classmethod
    def of(cls, values: Any) -> "LiveArray":
        shape = tuple(values.shape)
        # What comes out may differ from what is declared: netCDF4 unpacks and masks as it reads.
        probe = values if _is_thread_safe(values) else values[(slice(1),) * len(shape)]
        dtype = np.dtype(getattr(probe, "dtype", values.dtype))
        if np.ma.isMaskedArray(getattr(probe, "_meta", probe)):
            dtype = np.promote_types(dtype, np.float32)  # to hold NaN
        chunks = getattr(values, "chunksize", None) or getattr(values, "chunks", None)
        chunks = tuple(max(1, chunk) for chunk in chunks or [1] * len(shape))
        scratch = 3 * math.prod(chunks) * dtype.itemsize
        return cls(shape=shape, dtype=dtype, chunks=chunks, scratch_bytes=scratch, values=values)

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        def read(box: Box, out: Array) -> None:
            out[...] = piece = sliced(self.values, boxes.slices(box))
            if np.ma.is_masked(piece):
                out[piece.mask] = np.nan

        yield read


def sliced(values: Any, index: tuple[slice, ...]) -> Any:
    """Part of another library's array, computed and dense."""
    with nullcontext() if _is_thread_safe(values) else _FOREIGN_LOCK:
        piece = values[index]
    if hasattr(piece, "dask"):  # this may already run in a task
        piece = piece.compute(scheduler="synchronous")
    return piece.toarray() if scipy.sparse.issparse(piece) else piece


def _is_thread_safe(values: Any) -> bool:
    return isinstance(values, np.ndarray) or type(values).__module__.startswith(("dask", "zarr"))


@dataclass(frozen=True, kw_only=True)
class _Sliced(StoredArray):
    """An array without the chunks that a job has no use for.

    It has, on each axis, some runs of whole chunks, laid end to end.
    """

    whole: StoredArray
    runs: tuple[tuple[Span, ...], ...]

    @property
    def reads_in_place(self) -> bool:
        return self.whole.reads_in_place and math.prod(map(len, self.runs)) == 1

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        def read(box: Box, out: Array) -> None:
            for parts in itertools.product(*map(_parts, box, self.runs)):
                own, stored = zip(*parts, strict=True)
                if own == box:
                    read_whole(stored, out)
                else:
                    read_whole(stored, piece := np.empty(boxes.shape_of(own), self.dtype))
                    out[boxes.slices(own, box)] = piece

        with self.whole.open() as read_whole:
            yield read


def with_used_chunks(
    array: StoredArray, used: Mapping[int, Indices]
) -> tuple[StoredArray, dict[int, Indices]]:
    """The array cut down to the chunks that hold these positions, and their new positions."""
    runs: list[tuple[Span, ...]] = [(Span(0, length),) for length in array.shape]
    moved = dict(used)
    for axis, positions in used.items():
        step, length = array.chunks[axis], array.shape[axis]
        chunks = np.unique(positions // step)
        groups = np.split(chunks, np.flatnonzero(np.diff(chunks) > 1) + 1)
        if len(groups) > _MOST_RUNS:
            chunks = np.arange(chunks[0], chunks[-1] + 1)
            groups = [chunks]
        if len(chunks) * step <= _WORTHWHILE * length:
            runs[axis] = tuple(
                Span(int(g[0]) * step, min(length, int(g[-1] + 1) * step)) for g in groups
            )
            moved[axis] = np.searchsorted(chunks, positions // step) * step + positions % step
    shape = tuple(sum(run.size for run in axis) for axis in runs)
    if shape == array.shape:
        return array, moved
    return _Sliced.like(array, shape=shape, holes=None, whole=array, runs=tuple(runs)), moved


def _parts(span: Span, runs: tuple[Span, ...]) -> Iterator[tuple[Span, Span]]:
    """The share of `span` in each run, as it is numbered here and in the whole."""
    starts = [0, *itertools.accumulate(run.size for run in runs)]
    for at, own, _ in boxes.parts(span, starts):
        yield own.shifted(starts[at]), own.shifted(runs[at].start)
