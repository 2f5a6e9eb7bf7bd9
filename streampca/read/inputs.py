"""Opening whatever is given as the inputs of a job."""

import copy
import math
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.data import matching, selecting
from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.data.member import Member
from streampca.data.reading import Reading
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.files.scratch import Scratch
from streampca.read.folders import files_in
from streampca.read.formats.places import is_table
from streampca.read.lookalikes import Template
from streampca.read.member import check_shape, open_member
from streampca.read.side_arrays import open_weights
from streampca.types import FLOAT32, FLOAT64

MOST_FILES = 10**6
_BATCH_VALUES = 2**19


def open_samples(
    data: Any,
    reading: Reading,
    storage_options: Mapping[str, Any] | None = None,
    fallback: Reading | None = None,
    join: str = "exact",
    scratch: Scratch | None = None,
) -> Data:
    scratch, fallback = scratch or Scratch(), fallback or Reading()
    reading = reading.over(fallback)
    scratch.is_for_all = isinstance(data, Iterator)
    members, owns = list[Member](), list[Axes]()
    has_pattern, template = False, None
    for item, is_match in _items(data, storage_options):
        if template and (member := template.matching(item)):
            own = owns[-1]
        else:
            member, own = open_member(item, reading, fallback, scratch)
            template = Template(member)
        if not members:
            first = member
        if (has_pattern := has_pattern or is_match) and member.kind != first.kind:
            ours = member if member.kind else first
            raise InputError(
                f"{ours.label} is among the inputs, but is a {ours.kind} file that streampca "
                "wrote; move it, or give a pattern that leaves it out"
            )
        # Most inputs have the features of the one before, which are then held once.
        is_new = not owns or _differ(own, owns[-1])
        owns.append(matching.interned(own) if is_new else owns[-1])
        members.append(member)
    if not members:
        raise InputError("no inputs were given")
    # A table without rows has no say, as its writer may not have known its types.
    used = [at for at, each in enumerate(members) if each.samples.size or not each.columns] or [0]
    members, owns = [members[at] for at in used], [owns[at] for at in used]
    if all(member.columns for member in members):
        from streampca.read.conventions import table  # it needs pyarrow

        members, owns = table.with_empty_features(members, owns, reading)
        members = table.typed_alike(members)
    first = members[0]
    for member in members:
        if member.columns and first.columns and join == "exact":
            _check_labels(first, member)
    members, described, notices = selecting.joined(members, owns, join, reading)
    first = members[0]
    # Names outlast numbers when another file stores the same axes in another order.
    axes = reading.sample_axes and (first.samples.dims or first.sample_axes)
    is_narrow = all(np.can_cast(member.stored_dtype, FLOAT32) for member in members)
    described = replace(
        described,
        reading=replace(reading, dataset=first.dataset or None, sample_axes=axes),
        dtype=FLOAT32 if is_narrow else FLOAT64,
        sample_positions=first.sample_axes,
        projection=first.projection,
        is_weighted=False if first.location else None,
        selections=("",),
    )
    samples = Data(members, described, None, storage_options, scratch=scratch, notices=notices)
    check_shape(samples.shape, samples.source.is_sparse, samples.label)
    return samples


def _differ(a: Axes, b: Axes) -> bool:
    return a is not b and bool(a.difference(b) or a.coords.keys() != b.coords.keys())


def _check_labels(first: Member, table: Member) -> None:
    """Or a column would be missing from the output without a word."""

    def kinds(member: Member) -> dict[str, str]:
        labels = member.sample_labels().items()
        return {n: "text" if c.is_text else "times" if c.is_time else "numbers" for n, c in labels}

    own, theirs = kinds(table), kinds(first)
    for name in {**own, **theirs}:
        if own.get(name) != theirs.get(name):
            raise InputError(
                f"the columns change at {table.label}: it has {own.get(name, 'nothing')} in "
                f"{name}, where {first.label} has {theirs.get(name, 'nothing')}; --join inner "
                "keeps only the columns that agree"
            )


def with_weights(samples: Data, given: Any) -> Data:
    if given is None:
        return samples
    weights = open_weights(given, samples.members, samples.storage_options)
    # Weights in memory are given afresh with each batch, and leaving them out is no slip.
    return replace(samples, weights=weights).describing(is_weighted=isinstance(given, str) or None)


def _items(data: Any, options: Mapping[str, Any] | None) -> Iterator[tuple[Any, bool]]:
    """Locations and arrays, and whether a pattern found each."""
    seen: set[str] = set()
    is_list = isinstance(data, list | tuple)
    _check_count(sum(map(_is_path, data)) if is_list else 0)
    for item in _gathered(data) if is_list or isinstance(data, Iterator) else [data]:
        if not _is_path(item):
            yield item, False
            continue
        given = Location.of(item, options)
        matches = [file for match in given.matches() for file in files_in(match)]
        _check_count(len(seen) + len(matches))
        for each in matches:
            if (name := each.canonical) in seen:
                raise InputError(f"{each} is among the inputs twice, so its rows would be too")
            seen.add(name)
            yield each, each != given


def _check_count(files: int) -> None:
    if files > MOST_FILES:
        raise InputError(
            f"there are {files:,} input files, and the limit is {MOST_FILES:,}; accumulate them in "
            "parts, and merge those"
        )


def _gathered(items: Iterable[Any]) -> Iterator[Any]:
    """A run of numbers, or of rows of them, is itself an array. An iterator's comes in batches."""
    most = _BATCH_VALUES if isinstance(items, Iterator) else math.inf
    rows, size = list[Any](), 0
    for item in items:
        is_row = _is_row(item)
        if rows and (size >= most or not is_row):
            yield rows
            rows, size = [], 0
        if is_row:
            rows.append(copy.copy(item) if most < math.inf else item)  # its maker may reuse it
            size += max(64, operator.length_hint(item))
        else:
            yield item
    if rows:
        yield rows


def _is_row(item: Any) -> bool:
    if is_table(item):
        return False
    if hasattr(item, "shape"):
        return len(item.shape) < 2
    return not (_is_path(item) or hasattr(item, "keys") or hasattr(item, "variables"))


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)
