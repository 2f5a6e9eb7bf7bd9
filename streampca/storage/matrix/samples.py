"""All the inputs of a job as one matrix, with their labels and weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streampca.errors import InputError
from streampca.options import Reading
from streampca.storage.files.location import Location
from streampca.storage.formats.arrays import StoredArray
from streampca.storage.matrix import times
from streampca.storage.matrix.axes import Axes, stacked
from streampca.storage.matrix.labels import Frame, Label, count_repeats, joined
from streampca.storage.matrix.source import Source, Stack
from streampca.types import FLOAT32, FLOAT64, Array, DType, Span

IN_MEMORY = "the array"


@dataclass(frozen=True)
class Member:
    """One input, a file or an object in memory, as a source with its labels."""

    source: Source
    arrays: tuple[StoredArray, ...]
    samples: Axes  # with coordinates only if the input is in memory
    sample_axes: tuple[int, ...]
    units: str = ""
    location: Location | None = None
    dataset: str = ""
    notices: tuple[str, ...] = ()  # about what the values are; the arrays have their own
    is_logarithmic: bool = False
    find_labels: Callable[[], Mapping[str, Label]] | None = None  # in the file, when needed
    find_frame: Callable[[str], Frame | None] | None = None

    @property
    def label(self) -> str:
        return str(self.location or IN_MEMORY)

    @property
    def stored_dtype(self) -> DType:
        return self.arrays[0].dtype

    def sample_labels(self) -> Mapping[str, Label]:
        if self.find_labels:
            return self.find_labels()
        return {name: Label.of(coord) for name, coord in self.samples.coords.items()}

    def frame(self, axes: Axes) -> Frame | None:
        """The input's own table for these axes, if they are one and it has one."""
        dims = axes.dims or ()
        return self.find_frame(dims[0]) if self.find_frame and len(dims) == 1 else None


@dataclass(frozen=True, repr=False)
class Samples:
    """An n × d matrix that is read only when needed. It holds no open file, and can be pickled."""

    members: Sequence[Member]
    features: Axes
    reading: Reading
    weights: Source | None = None
    storage_options: Mapping[str, Any] | None = None

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<{rows:,} samples × {columns:,} features, {self.dtype}, from {self.label}>"

    @cached_property
    def source(self) -> Stack:
        return Stack([member.source for member in self.members])

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    @property
    def dtype(self) -> DType:
        return self.source.dtype

    @property
    def label(self) -> str:
        more = f" and {len(self.members) - 1:,} more" if len(self.members) > 1 else ""
        return self.members[0].label + more

    @property
    def score_dtype(self) -> DType:
        narrow = all(np.can_cast(member.stored_dtype, FLOAT32) for member in self.members)
        return FLOAT32 if narrow else FLOAT64

    @property
    def files(self) -> list[Location]:
        return [file for member in self.members for array in member.arrays for file in array.files]

    @property
    def notices(self) -> list[str]:
        found = [text for member in self.members for a in member.arrays for text in a.notices]
        more = [f"{len(found) - 3:,} more arrays have absent chunks"] if found[3:] else []
        mixed = []
        for what in ("dataset", "units"):
            kinds = {getattr(member, what): member.label for member in self.members}
            if len(named := [f"{kind} in {label}" for kind, label in kinds.items() if kind]) > 1:
                mixed.append(f"the inputs differ in their {what}: {named[0]}, but {named[1]}")
        about_values = next((member.notices for member in self.members if member.notices), ())
        return [*found[:3], *more, *mixed, *about_values]

    @property
    def overlap_notices(self) -> list[str]:
        """For a job that reads the labels anyway."""
        dim = self.sample_axes().dims_or("sample")[0]
        index = self.labels.get(dim) if len(self.members) > 1 else None
        if index is None or index.is_text or not times.is_time(index.attrs):
            return []
        repeats = count_repeats(index)
        return [
            f"{repeats:,} of {index.shape[0]:,} values of {dim} repeat an earlier one; "
            "if the inputs overlap, those samples count twice"
        ] * bool(repeats)

    def sample_axes(self) -> Axes:
        """Their shape and names. Their coordinates are `labels`."""
        return stacked([member.samples for member in self.members])

    @cached_property
    def labels(self) -> Mapping[str, Label]:
        """The coordinates of the samples, such as `time`, or `obs` for the names of cells."""
        found, dims = [member.sample_labels() for member in self.members], self.sample_axes().dims
        return joined(found, dims[0]) if dims else {}

    @cached_property
    def columns(self) -> Mapping[str, Label]:
        """The columns that every input's table of samples has, such as `obs/tissue`."""
        frames = [member.frame(member.samples) for member in self.members]
        dim = self.sample_axes().dims_or("sample")[0]
        found = joined([frame.columns if frame else {} for frame in frames], dim)
        return {f"{dim}/{name}": label for name, label in found.items()}

    def read_label(self, name: str, rows: Span) -> Array:
        """One value of a coordinate or a column for each row. Gaps are masked."""
        label = self.labels.get(name) or self.columns.get(name)
        if label is None:
            known = ", ".join([*self.labels, *self.columns]) or "none"
            raise InputError(
                f"the samples of {self.label} have no label {name!r}; they have {known}"
            )
        return label.flattened(self.sample_axes()).read((rows,))

    def describe_row(self, row: int) -> str:
        index = self.source.member_at(row)
        member = self.members[index]
        return f"{member.label}, row {member.samples.describe(row - self.source.starts[index])}"
