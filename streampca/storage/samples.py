"""All the inputs of a job as one matrix, with their labels and weights."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streampca.errors import InputError
from streampca.options import Reading
from streampca.storage import cf
from streampca.storage.axes import Axes, stacked
from streampca.storage.container import Node
from streampca.storage.formats import open_container
from streampca.storage.location import Location
from streampca.storage.member import Member, open_member
from streampca.storage.source import Flattened, Source, Stack
from streampca.types import FLOAT32, FLOAT64, Array, DType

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
        return found[:3] + more

    def sample_axes(self) -> Axes:
        return stacked([member.labelled_samples() for member in self.members])

    def describe_row(self, row: int) -> str:
        index = self.source.member_at(row)
        member = self.members[index]
        return f"{member.label}, row {member.samples.describe(row - self.source.starts[index])}"


def _find_dataset(
    text: str, default: Location | None, options: Mapping[str, Any] | None
) -> tuple[Location, str]:
    """The file and the array that NAME, FILE::PATH or FILE.npy stands for."""
    file, mark, name = text.rpartition("::")
    if not mark and text.endswith(".npy"):
        file, name = text, ""
    location = Location.of(file, options) if file else default
    if location is None:
        raise InputError(f"there is no input file to find {text!r} in; give it as FILE::PATH")
    return location, name.strip("/")


def read_feature_array(
    given: Any, features: Axes, first: Location | None, options: Mapping[str, Any] | None
) -> Array:
    """An array, or the one that a DATASET names, spread over the features if its axes say how."""
    if isinstance(given, str):
        location, name = _find_dataset(given, first, options)
        with open_container(location) as container:
            values, node = container.values(name), container.node(name) or Node(name)
        values = cf.decoded(values, node)
    else:
        values, node = np.asarray(given), Node("", dims=getattr(given, "dims", None))
    sizes = dict(zip(features.dims or (), features.shape, strict=False))
    if node.dims and tuple(sizes.get(dim) for dim in node.dims) == values.shape:
        return features.spread(values, node.dims)
    return values


def open_samples(
    data: Any,
    reading: Reading,
    sample_weights: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    fallback: Reading | None = None,
) -> Samples:
    members: list[Member] = []
    features = Axes(())
    for item in _items(data, storage_options):
        member, own = open_member(item, reading, fallback or Reading())
        if not members:
            features = own
        elif difference := own.difference(features):
            raise InputError(
                f"{member.label} does not match {members[0].label}: it has {difference}"
            )
        members.append(member)

    first = members[0]
    if (
        not 0 < features.size <= MOST_FEATURES
        or sum(m.source.shape[0] for m in members) > MOST_ROWS
    ):
        raise InputError(
            f"{first.label} has {first.source.shape[0]:,} rows and {features.size:,} features; the "
            f"limits are {MOST_ROWS:,} rows and 1 to {MOST_FEATURES:,} features"
        )
    # Names outlast numbers when another file stores the same axes in another order.
    remembered = Reading(
        first.dataset or None, reading.sample_axes and (first.samples.dims or first.sample_axes)
    )
    return with_weights(
        Samples(members, features, remembered, None, storage_options), sample_weights
    )


def with_weights(samples: Samples, given: Any) -> Samples:
    """A plain name is looked up in every input; anything else covers all the rows."""
    if given is None:
        return samples
    if isinstance(given, str):
        places = [
            _find_dataset(given, member.location, samples.storage_options)
            for member in samples.members
        ]
        parts = [_weights(*places[0])]
        if parts[0].shape[0] < samples.shape[0] and places[0] != places[-1]:
            parts += [_weights(*place) for place in places[1:]]
    else:
        parts = [open_member(np.ravel(given), Reading(), Reading())[0].source]
    wanted = [m.source.shape[0] for m in samples.members] if parts[1:] else [samples.shape[0]]
    for index, (part, rows) in enumerate(zip(parts, wanted, strict=True)):
        if part.shape != (rows, 1):
            owner = samples.members[index].label if parts[1:] else samples.label
            raise InputError(
                f"there are {math.prod(part.shape):,} sample weights for {rows:,} samples in {owner}"
            )
    return replace(samples, weights=Stack(parts))


def _weights(location: Location, name: str) -> Source:
    with open_container(location) as container:
        node = container.node(name)
        if node is None or not node.shape or not node.is_numeric:
            values = np.ravel(container.values(name))
            return open_member(values, Reading(), Reading())[0].source
        source = Flattened(container.array(name), tuple(range(len(node.shape))))
    packing = cf.Packing.of(node)
    return cf.Decoded(source, packing) if packing else source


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
