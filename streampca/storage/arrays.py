"""Stored N-d arrays, and the ways of reading them that several formats share."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from streampca.errors import InputError
from streampca.storage import boxes
from streampca.storage.boxes import Box, Shape
from streampca.storage.location import Location
from streampca.types import Array, DType, Span

ReadBox: TypeAlias = Callable[[Box, Array], None]
"""Fills a C-contiguous array, of the box's shape and the stored dtype."""

# Bytes a second, only to choose between plans.
PLAIN_RATE, COMPRESSED_RATE, REMOTE_RATE = 3e9, 5e8, 5e7

PIECE_BYTES = 4 * 2**20
PIECE_CHUNKS = 512  # libraries spend kilobytes on each chunk of a read
_PAGE = 4096


@dataclass(frozen=True, kw_only=True)
class StoredArray(ABC):
    """A picklable recipe for reading an array, never an open handle."""

    shape: Shape
    dtype: DType
    chunks: Shape  # reading less than one saves nothing
    rate: float = PLAIN_RATE
    scratch_bytes: int = 0  # needed during a read, whatever its size
    files: tuple[Location, ...] = ()
    stamp: str = ""  # changes when the stored bytes do
    notices: tuple[str, ...] = ()

    @abstractmethod
    def open(self) -> AbstractContextManager[ReadBox]: ...

    @property
    def reads_in_place(self) -> bool:
        """False if a read holds a second copy of the box."""
        return True

    @property
    def chunk_bytes(self) -> int:
        return math.prod(self.chunks) * self.dtype.itemsize

    def pieces(self, box: Box) -> Iterator[Box]:
        """The box in pieces of whole chunks, each small enough to hand to a library."""
        most = min(PIECE_CHUNKS, PIECE_BYTES // self.chunk_bytes)
        return boxes.pieces(box, boxes.grouped(self.shape, self.chunks, most))


def read_rate(location: Location, compressed: bool) -> float:
    return REMOTE_RATE if not location.is_local else COMPRESSED_RATE if compressed else PLAIN_RATE


def page_chunks(shape: Shape, itemsize: int, fortran: bool = False) -> Shape:
    """Chunks for unchunked data: a page along the fastest axis is the least worth reading."""
    if fortran:
        return page_chunks(shape[::-1], itemsize)[::-1]
    return (*[1] * (len(shape) - 1), max(1, min(shape[-1], _PAGE // itemsize)))


def absent_chunks_notice(where: str, absent: int, total: int, fill: Any) -> tuple[str, ...]:
    if absent <= 0:
        return ()
    return (
        f"{absent:,} of {total:,} chunks of {where} are absent and read as the fill value {fill}; "
        "that is right only if they were left out for holding nothing else",
    )


def chunk_reader(array: StoredArray, load: Callable[[Shape, Array], None]) -> ReadBox:
    """Read boxes with `load`, which decodes the chunk at a given corner into a whole chunk."""
    spare = np.empty(array.chunks, array.dtype)  # takes no memory until it is written
    spare_corner: Shape | None = None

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
class RawArray(StoredArray):
    """Values that lie in a file as they do in memory: .npy, NetCDF-3, contiguous HDF5."""

    location: Location
    offset: int
    record_bytes: int | None = None  # the stride of the first axis, if other data lie between
    fortran: bool = False

    @property
    def reads_in_place(self) -> bool:
        return self.location.is_local and not self.fortran

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        with self.location.reading():
            file = self.location.open() if self.location.is_local else None

        def read(box: Box, out: Array) -> None:
            stored = np.empty(out.shape[::-1], out.dtype) if self.fortran else out
            offsets = self._run_offsets(box[::-1] if self.fortran else box)
            runs = as_bytes(stored).reshape(len(offsets), -1)
            with self.location.reading():
                if file is None:
                    self._fetch(offsets, runs)
                else:
                    self._read(file.fileno(), offsets, runs)
            if self.fortran:
                out[...] = stored.T

        try:
            yield read
        finally:
            if file is not None:
                file.close()

    def _run_offsets(self, box: Box) -> list[int]:
        """Where each unbroken run of the box begins."""
        shape = self.shape[::-1] if self.fortran else self.shape
        strides = [math.prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]
        outer = max((a for a in range(len(shape)) if box[a].size < shape[a]), default=0)
        if self.record_bytes:
            strides[0], outer = self.record_bytes, max(outer, 1)
        first = sum(span.start * stride for span, stride in zip(box, strides, strict=True))
        offsets = [self.offset + first]
        for span, stride in zip(box[:outer], strides, strict=False):
            offsets = [o + step for o in offsets for step in range(0, span.size * stride, stride)]
        return offsets

    def _read(self, descriptor: int, offsets: list[int], runs: Array) -> None:
        for offset, run in zip(offsets, runs, strict=True):
            while (count := os.preadv(descriptor, [run], offset)) < len(run):
                if not count:
                    raise self._truncated()
                run, offset = run[count:], offset + count

    def _fetch(self, offsets: list[int], runs: Array) -> None:
        ends = [offset + runs.shape[1] for offset in offsets]
        paths = [self.location.path] * len(offsets)
        for run, data in zip(runs, self.location.fs.cat_ranges(paths, offsets, ends), strict=True):
            if isinstance(data, Exception):
                raise data
            if len(data) != len(run):
                raise self._truncated()
            run[...] = np.frombuffer(data, np.uint8)

    def _truncated(self) -> InputError:
        return InputError(f"{self.location} is truncated: it ends before its data do")


@dataclass(frozen=True, kw_only=True)
class LiveArray(StoredArray):
    """An object in this process that can be sliced: NumPy, dask and the like."""

    values: Any

    @property
    def reads_in_place(self) -> bool:
        return type(self.values) is np.ndarray

    @classmethod
    def of(cls, values: Any) -> "LiveArray":
        shape, dtype = tuple(values.shape), np.dtype(values.dtype)
        if np.ma.isMaskedArray(values):
            dtype = np.promote_types(dtype, np.float32)  # to hold NaN
        chunks = getattr(values, "chunksize", None) or getattr(values, "chunks", None)
        chunks = tuple(max(1, chunk) for chunk in chunks or [1] * len(shape))
        scratch = 3 * math.prod(chunks) * dtype.itemsize
        return cls(shape=shape, dtype=dtype, chunks=chunks, scratch_bytes=scratch, values=values)

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        def read(box: Box, out: Array) -> None:
            piece = self.values[boxes.slices(box)]
            if hasattr(piece, "dask"):  # this already runs in a task
                piece = piece.compute(scheduler="synchronous")
            out[...] = piece
            if np.ma.is_masked(piece):
                out[piece.mask] = np.nan

        yield read
