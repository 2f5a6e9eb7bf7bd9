"""What every output offers: arrays with one row for each sample, written a chunk at a time."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, Protocol, TypeAlias, TypeVar

import numpy as np

from streampca.data import boxes
from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.data.labels import Label
from streampca.files.location import Location
from streampca.types import Array, DType, Mask, Segment, Span

T = TypeVar("T")

WriteRows: TypeAlias = Callable[[Span, Mapping[str, Array]], None]
"""Writes whole chunks of every array, each given as rows × values. Doing so twice is harmless."""


@dataclass(frozen=True)
class Contents:
    """What an output holds: arrays that have the sample axes first and then axes of their own."""

    samples: Axes  # a writer takes their labels from the inputs
    arrays: Mapping[str, Axes]
    dtype: DType
    chunk_rows: int
    attrs: Mapping[str, Any] = field(default_factory=dict)
    notes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # each array's attributes
    # For an array whose axes are stored in another order, that order.
    orders: Mapping[str, tuple[int, ...] | None] = field(default_factory=dict)
    projection: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # CF grid mappings
    column: str = ""  # the name of its only array in a table, if that is one column of lists
    # The arrays that hold codes from 0, or −1 for none; and how many codes each has.
    categories: Mapping[str, int] = field(default_factory=dict)
    dtypes: Mapping[str, DType] = field(default_factory=dict)  # where they are not `dtype`
    extras: Mapping[str, Label] = field(default_factory=dict)  # arrays along other axes

    def dtype_of(self, name: str) -> DType:
        return np.dtype(np.int32) if name in self.categories else self.dtypes.get(name, self.dtype)

    @property
    def row_bytes(self) -> int:
        return sum(axes.size * self.dtype_of(name).itemsize for name, axes in self.arrays.items())

    @property
    def sample_chunks(self) -> boxes.Shape:
        shape = self.samples.shape
        return boxes.grouped(shape, (1,) * len(shape), self.chunk_rows)

    @property
    def segments(self) -> tuple[Segment, ...]:
        return boxes.chunk_segments(self.samples.shape, self.sample_chunks)

    def shape(self, name: str) -> boxes.Shape:
        return self.stored(name, self.samples.shape + self.arrays[name].shape)

    def dims(self, name: str) -> tuple[str, ...]:
        dims = self.samples.dims_or("sample") + self.arrays[name].dims_or("feature")
        return self.stored(name, tuple(beside(dim, self.arrays) for dim in dims))

    def stored(self, name: str, by_axis: tuple[T, ...]) -> tuple[T, ...]:
        """Something for each axis of an array, in the order in which those are stored."""
        return tuple(by_axis[axis] for axis in self.orders.get(name) or range(len(by_axis)))

    def placed(self, name: str, rows: Span, values: Array) -> Iterator[tuple[boxes.Box, Array]]:
        """Where some rows of an array go, with their values in that shape."""
        for own, box in boxes.cover(rows, self.samples.shape):
            box += boxes.whole(self.arrays[name].shape)
            part = values[own.shifted(-rows.start).slice].reshape(boxes.shape_of(box))
            yield self.stored(name, box), part.transpose(self.stored(name, tuple(range(part.ndim))))

    def nbytes(self) -> int:
        return self.samples.size * self.row_bytes


@dataclass(frozen=True)
class Fitted:
    """The model behind some scores, for a format that stores the two together."""

    components: Array  # k × d
    variance: Array
    variance_ratio: Array
    is_centred: bool
    features: str = ""  # the array that chose them, as the option names it
    variable: Mask | None = None  # for each feature, if the most variable were chosen


class Sink(Protocol):
    """A picklable recipe for writing rows into an output that has been laid out."""

    def open(self) -> AbstractContextManager[WriteRows]: ...


class Writer(ABC):
    """An output for the rows of some samples."""

    is_shared: ClassVar[bool] = False  # any process may write, not only the one that laid it out
    has_axes: ClassVar[bool] = True  # or else it has one row for each sample
    is_always_labelled: ClassVar[bool] = False  # it names its axes even if the inputs do not

    @abstractmethod
    def lay_out(self, contents: Contents, fitted: Fitted | None = None) -> None:
        """Write everything but the rows."""

    @abstractmethod
    def sink(self, contents: Contents) -> Sink:
        """An earlier run may have laid the table out."""


class FileWriter(Writer):
    """Making one loads its libraries, so that the plan counts them, and checks the labels."""

    is_store: ClassVar[bool] = False  # a folder of files
    copies: ClassVar[int] = 1  # of the rows, on disk at once

    def __init__(self, samples: Data, staging: Location, target: Location) -> None:
        """It writes to `staging`; `target` is only for messages."""
        self.staging, self.target, self._sample_labels = staging, target, samples.labels

    @contextmanager
    def filling(self, contents: Contents, waiting: Callable[[], None]) -> Iterator[Sink]:
        """For the rows that are left to write. The output is complete when this ends.

        If that takes a while, `waiting` is called now and then.
        """
        yield self.sink(contents)

    def filling_bytes(self, contents: Contents) -> int:
        """The memory that it holds meanwhile."""
        return 0

    def labels(self, contents: Contents) -> dict[str, Label]:
        """The labels of the samples, and of every array's own axes."""
        own = {n: c for axes in contents.arrays.values() for n, c in axes.coords.items()}
        mappings = {
            name: Label.of((), np.zeros((), np.int32), attrs)
            for name, attrs in contents.projection.items()
        }
        found = {**self._sample_labels, **own, **mappings, **contents.extras}
        renamed = partial(beside, results=contents.arrays)
        return {
            renamed(name): replace(label, dims=tuple(map(renamed, label.dims)))
            for name, label in found.items()
        }

    def array_attrs(self, contents: Contents, name: str) -> dict[str, Any]:
        """CF names the coordinates that are not simply a dimension's own."""
        dims, labels = {*contents.dims(name)}, self.labels(contents)
        others = [n for n, label in labels.items() if label.dims != (n,) and {*label.dims} <= dims]
        attrs = dict(contents.notes.get(name, {}))
        if others:
            attrs["coordinates"] = " ".join(others)
        if contents.projection and len(dims) > 1:
            attrs.setdefault("grid_mapping", next(iter(contents.projection)))
        return {key: value for key, value in attrs.items() if value}


def beside(name: str, results: Collection[str]) -> str:
    """What an output calls an input's label or axis, so that no result takes its place."""
    return f"input_{name}" if name in results else name


def start_writeback(descriptor: int, offset: int = 0, size: int = 0) -> None:
    """Have the disk begin on these bytes now, so that the final fsync finds little left to do."""
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(descriptor, offset, size, os.POSIX_FADV_DONTNEED)
