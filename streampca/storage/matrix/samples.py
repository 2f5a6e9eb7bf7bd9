"""All the inputs of a job as one matrix, with their labels and weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from streampca.options import Reading
from streampca.storage.files.location import Location
from streampca.storage.formats.arrays import StoredArray
from streampca.storage.matrix.axes import Axes, stacked
from streampca.storage.matrix.source import Source, Stack
from streampca.types import FLOAT32, FLOAT64, DType

IN_MEMORY = "the array"


@dataclass(frozen=True)
class Member:
    source: Source
    arrays: tuple[StoredArray, ...]
    samples: Axes  # a file's coordinates are read only when an output needs them
    sample_axes: tuple[int, ...]
    units: str = ""
    location: Location | None = None
    dataset: str = ""
    notices: tuple[str, ...] = ()  # about what the values are; the arrays have their own
    is_logarithmic: bool = False
    tables: Mapping[str, Any] = field(default_factory=dict)  # obs and var of AnnData in memory
    read_labels: Callable[[], Axes] | None = None

    @property
    def label(self) -> str:
        return str(self.location or IN_MEMORY)

    @property
    def stored_dtype(self) -> DType:
        return self.arrays[0].dtype

    def labelled_samples(self) -> Axes:
        return self.read_labels() if self.read_labels else self.samples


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
    def log1p_notices(self) -> list[str]:
        """For a job that takes logarithms."""
        return [
            f"X in {member.label} seems to hold logarithms already, as uns/log1p is set; leave "
            "out --log1p, or choose the counts with --dataset"
            for member in self.members
            if member.is_logarithmic
        ][:1]

    def sample_axes(self) -> Axes:
        return stacked([member.labelled_samples() for member in self.members])

    def describe_row(self, row: int) -> str:
        index = self.source.member_at(row)
        member = self.members[index]
        return f"{member.label}, row {member.samples.describe(row - self.source.starts[index])}"
