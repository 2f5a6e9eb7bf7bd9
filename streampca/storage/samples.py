"""All the inputs of a job as one matrix, with their labels and weights."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streampca.errors import InputError
from streampca.options import Reading
from streampca.storage.axes import Axes, stacked
from streampca.storage.location import Location
from streampca.storage.member import Member, open_member
from streampca.storage.side_arrays import open_weights
from streampca.storage.side_arrays import read_feature_array as read_feature_array
from streampca.storage.source import Source, Stack
from streampca.types import FLOAT32, FLOAT64, DType

MOST_FEATURES = 2**31 - 1  # BLAS counts in 32 bits
MOST_ROWS = 2**53  # float64 counts exactly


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


def open_samples(
    data: Any,
    reading: Reading,
    sample_weights: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    fallback: Reading | None = None,
) -> Samples:
    opened = (open_member(i, reading, fallback or Reading()) for i in _items(data, storage_options))
    first, features = next(opened)
    members, standard = [first], first
    for member, own in opened:
        if difference := own.difference(features):
            raise InputError(f"{member.label} does not match {standard.label}: it has {difference}")
        if own.coords and not features.coords:  # later inputs are held to the first labels seen
            features, standard = own, member
        members.append(member)

    # Names outlast numbers when another file stores the same axes in another order.
    axes = reading.sample_axes and (first.samples.dims or first.sample_axes)
    remembered = Reading(first.dataset or None, axes)
    samples = Samples(members, features, remembered, None, storage_options)
    rows, columns = samples.shape
    if not 0 < columns <= MOST_FEATURES or rows > MOST_ROWS:
        raise InputError(
            f"{samples.label} has {rows:,} rows and {columns:,} features; the limits are "
            f"{MOST_ROWS:,} rows and 1 to {MOST_FEATURES:,} features"
        )
    return with_weights(samples, sample_weights)


def with_weights(samples: Samples, given: Any) -> Samples:
    if given is None:
        return samples
    return replace(samples, weights=open_weights(given, samples.members, samples.storage_options))


def _items(data: Any, options: Mapping[str, Any] | None) -> list[Any]:
    """Locations and arrays. A list of numbers, or of rows of them, is itself an array."""
    is_list = isinstance(data, list | tuple | Iterator)
    items = list(data) if is_list else [data]
    if not items:
        raise InputError("no inputs were given")
    if is_list and not any(_is_path(item) or len(getattr(item, "shape", ())) > 1 for item in items):
        return [items]

    expanded: list[Any] = []
    seen: set[str] = set()
    for item in items:
        for each in Location.of(item, options).matches() if _is_path(item) else [item]:
            if isinstance(each, Location):
                if (name := each.canonical) in seen:
                    raise InputError(f"{each} is among the inputs twice, so its rows would be too")
                seen.add(name)
            expanded.append(each)
    return expanded


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)
