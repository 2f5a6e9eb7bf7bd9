"""Sinks: outputs with one row for each sample, written a chunk at a time."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from streampca.storage.formats import boxes
from streampca.storage.matrix.axes import Axes, Coordinate
from streampca.types import Array, DType, Segment, Span

WriteRows: TypeAlias = Callable[[Span, Mapping[str, Array]], None]
"""Writes whole chunks of every array, each given as rows × values. Doing so twice is harmless."""


@dataclass(frozen=True)
class Table:
    """What an output holds: arrays that have the sample axes first and then axes of their own."""

    samples: Axes
    arrays: Mapping[str, Axes]
    dtype: DType
    chunk_rows: int
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def row_bytes(self) -> int:
        return sum(axes.size for axes in self.arrays.values()) * self.dtype.itemsize

    @property
    def sample_chunks(self) -> boxes.Shape:
        shape = self.samples.shape
        return boxes.grouped(shape, (1,) * len(shape), self.chunk_rows)

    @property
    def segments(self) -> tuple[Segment, ...]:
        return boxes.chunk_segments(self.samples.shape, self.sample_chunks)

    @property
    def coords(self) -> dict[str, Coordinate]:
        every = (self.samples, *self.arrays.values())
        found = {name: coord for axes in every for name, coord in axes.coords.items()}
        return {name: coord for name, coord in found.items() if name not in self.arrays}

    def shape(self, name: str) -> boxes.Shape:
        return self.samples.shape + self.arrays[name].shape

    def dims(self, name: str) -> tuple[str, ...]:
        return self.samples.dims_or("sample") + self.arrays[name].dims_or("feature")

    def array_attrs(self, name: str) -> dict[str, str]:
        """CF names the coordinates that are not simply a dimension's own."""
        dims = self.dims(name)
        others = [n for n, c in self.coords.items() if c.dims != (n,) and {*c.dims} <= {*dims}]
        return {"coordinates": " ".join(others)} if others else {}

    def nbytes(self) -> int:
        return math.prod(self.samples.shape) * self.row_bytes


class Sink(ABC):
    """A picklable recipe for writing into an output that has been laid out."""

    @abstractmethod
    def open(self) -> AbstractContextManager[WriteRows]: ...


@dataclass(frozen=True)
class MemorySink(Sink):
    arrays: Mapping[str, Array]

    @contextmanager
    def open(self) -> Iterator[WriteRows]:
        def write(rows: Span, arrays: Mapping[str, Array]) -> None:
            for name, values in arrays.items():
                self.arrays[name].reshape(-1, values.shape[1])[rows.slice] = values

        yield write


def start_writeback(descriptor: int, offset: int = 0, size: int = 0) -> None:
    """Have the disk begin on these bytes now, so that the final fsync finds little left to do."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)
