"""Values that lie in a file as they do in memory: .npy, NetCDF-3, contiguous HDF5."""

import itertools
import math
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from streampca.data import arrays, boxes
from streampca.data.arrays import PAGE_BYTES, ReadBox, StoredArray, as_bytes
from streampca.data.boxes import Box
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.read.formats.container import Node
from streampca.types import Array, Span

ReadRuns: TypeAlias = Callable[[Iterable[int], Array], None]
"""Fills each row of an array of bytes from its offset in the file."""

_SPARE_BYTES = 2**19
_PREFETCH_BYTES = 2**19  # Linux heeds only about this much of one request


@dataclass(frozen=True, kw_only=True)
class RawArray(StoredArray):
    """Values at an offset in a file, read without any library."""

    location: Location
    offset: int
    record_bytes: int | None = None  # the stride of the first axis, if other data lie between
    fortran: bool = False
    scratch_bytes: int = 2 * _SPARE_BYTES

    @property
    def reads_in_place(self) -> bool:
        return self.location.is_local and not self.fortran

    @property
    def _c_shape(self) -> boxes.Shape:
        return self.shape[::-1] if self.fortran else self.shape

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        def read(box: Box, out: Array) -> None:
            with self.location.reading():
                if self.fortran:
                    stored = np.empty(out.shape[::-1], out.dtype)
                    self._read_box(read_runs, box[::-1], stored)
                    out[...] = stored.T
                else:
                    self._read_box(read_runs, box, out)

        with ExitStack() as stack:
            read_runs: ReadRuns = self._fetch
            if self.location.is_local:
                with self.location.reading():
                    file = stack.enter_context(self.location.open())
                read_runs = partial(self._read, file.fileno())
            yield read

    def _read_box(self, read_runs: ReadRuns, box: Box, out: Array) -> None:
        """Last axes that span less than a page are read whole, which spares a call for each run."""
        shape, itemsize = self._c_shape, self.dtype.itemsize
        wide = tuple(
            Span(0, shape[axis])
            if axis and math.prod(shape[axis:]) * itemsize <= PAGE_BYTES
            else span
            for axis, span in enumerate(box)
        )
        if wide == box:
            read_runs(*self._runs(box, out))
            return
        steps = boxes.grouped(shape, (1,) * len(shape), _SPARE_BYTES // itemsize)
        for piece in boxes.pieces(wide, steps):
            spare = np.empty(boxes.shape_of(piece), self.dtype)
            read_runs(*self._runs(piece, spare))
            wanted = tuple(map(Span.overlap, piece, box))
            out[boxes.slices(wanted, box)] = spare[boxes.slices(wanted, piece)]

    def _runs(self, box: Box, out: Array) -> tuple[Iterator[int], Array]:
        """Where each unbroken run of the box begins, and the bytes of `out` that it fills."""
        shape = self._c_shape
        strides = [math.prod(shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(shape))]
        outer = max((a for a in range(len(shape)) if box[a].size < shape[a]), default=0)
        if self.record_bytes:
            strides[0], outer = self.record_bytes, max(outer, 1)
        first = sum(span.start * stride for span, stride in zip(box, strides, strict=True))
        counts = boxes.shape_of(box[:outer])
        steps = [range(0, n * stride, stride) for n, stride in zip(counts, strides, strict=False)]
        offsets = (self.offset + first + sum(step) for step in itertools.product(*steps))
        return offsets, as_bytes(out).reshape(math.prod(counts), -1)

    def _read(self, descriptor: int, offsets: Iterable[int], runs: Array) -> None:
        for offset, run in zip(offsets, runs, strict=True):
            while (count := os.preadv(descriptor, [run], offset)) < len(run):
                if not count:
                    raise self._truncated()
                run, offset = run[count:], offset + count
        if len(runs) == 1:  # the next block most likely follows
            _prefetch(descriptor, offset + len(run), runs.size)

    def _fetch(self, offsets: Iterable[int], runs: Array) -> None:
        starts = list(offsets)
        ends = [start + runs.shape[1] for start in starts]
        paths = [self.location.path] * len(starts)
        for run, data in zip(runs, self.location.fs.cat_ranges(paths, starts, ends), strict=True):
            if isinstance(data, Exception):
                raise data
            if len(data) != len(run):
                raise self._truncated()
            run[...] = np.frombuffer(data, np.uint8)

    def _truncated(self) -> InputError:
        return InputError(f"{self.location} is truncated: it ends before its data do")


def raw_array(location: Location, node: Node, fortran: bool = False, **where: Any) -> RawArray:
    """The array of a node. A single value gets one axis."""
    assert node.dtype is not None
    shape = node.shape or (1,)
    return RawArray(
        shape=shape,
        dtype=node.dtype,
        chunks=arrays.page_chunks(shape, node.dtype.itemsize, fortran),
        rate=arrays.read_rate(location, compressed=False),
        files=(location,),
        **arrays.stamped(location),
        location=location,
        fortran=fortran,
        **where,
    )


def _prefetch(descriptor: int, offset: int, size: int) -> None:
    """Keep the disk busy while the processor works. Asking takes time, even for what is cached."""
    starts = range(offset, offset + size - _PREFETCH_BYTES + 1, _PREFETCH_BYTES)
    if sys.platform == "linux" and starts and not _is_cached(descriptor, starts[-1]):
        for start in starts:
            os.posix_fadvise(descriptor, start, _PREFETCH_BYTES, os.POSIX_FADV_WILLNEED)


def _is_cached(descriptor: int, offset: int) -> bool:
    """False too where the file system, or this build of Python, cannot tell."""
    try:
        return os.preadv(descriptor, [bytearray(1)], offset, os.RWF_NOWAIT) == 1
    except (OSError, AttributeError):
        return False
