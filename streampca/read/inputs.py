"""Opening whatever is given as the inputs of a job."""

import copy
import itertools
import math
import operator
import os
import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from streampca.data import matching, naming, variants
from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.data.description import Description, variable_of
from streampca.data.member import Member
from streampca.data.naming import FEATURE
from streampca.data.reading import Reading
from streampca.data.stacking import stack
from streampca.errors import InputError, OptionError
from streampca.files.location import Location
from streampca.files.scratch import Scratch
from streampca.read.folders import files_in
from streampca.read.formats.container import joined_path
from streampca.read.formats.places import is_table, place_of
from streampca.read.lookalikes import Template
from streampca.read.member import check_shape, open_member
from streampca.types import COLUMNS, FLOAT32, FLOAT64, ROWS

_Opened: TypeAlias = tuple[Member, Axes]
"""One input, and its own features."""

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
    """The inputs as one matrix. `fallback` is how a model read its own."""
    scratch, fallback = scratch or Scratch(), fallback or Reading()
    datasets = reading.datasets
    if not (datasets or reading.dataset or isinstance(data, np.ndarray)):
        datasets = fallback.datasets
    reading = replace(reading.over(fallback), datasets=datasets)
    scratch.is_for_all = isinstance(data, Iterator)
    items = _items(data, storage_options)
    if datasets:
        if scratch.is_for_all:
            raise OptionError("an iterator is read once, so it cannot give several variables")
        samples = _variables([*items], reading, fallback, join, scratch)
    else:
        opened = _opened(items, reading, fallback, scratch)
        samples = _stacked(opened, reading, join, _names_of(data), fallback.variants)
    names = naming.shortest_parts([member.label for member in samples.members])
    members = [replace(m, name=name) for m, name in zip(samples.members, names, strict=True)]
    samples = replace(samples, members=members, storage_options=storage_options, scratch=scratch)
    check_shape(samples.shape, samples.source.is_sparse, samples.label)
    return samples


def _opened(
    items: Iterable[tuple[Any, bool]], reading: Reading, fallback: Reading, scratch: Scratch
) -> list[_Opened]:
    opened, has_pattern, template = list[_Opened](), False, None
    for item, is_match in items:
        if template and (member := template.matching(item)):
            own = opened[-1][1]
        else:
            member, own = open_member(item, reading, fallback, scratch)
            template = Template(member)
            if name := reading.match_on:
                own = _matched_on(name, member, own, is_the_models=name == fallback.match_on)
        has_pattern |= is_match
        if has_pattern and opened:
            _check_kinds(opened[0][0], member)
        # Most inputs have the features of the one before, which are then held once.
        if opened and own.is_same_grid(opened[-1][1]):
            own = opened[-1][1]
        elif not member.splits_features:  # those share no names
            own = matching.interned(own)
        opened.append((member, own))
    if not opened:
        raise InputError("no inputs were given")
    return opened


def _check_kinds(first: Member, member: Member) -> None:
    """Stop if a pattern has found one of our outputs beside the data."""
    if member.kind != first.kind:
        ours = member if member.kind else first
        raise InputError(
            f"{ours.label} is among the inputs, but is a {ours.kind} file that streampca wrote; "
            "move it, or give a pattern that leaves it out"
        )


def _matched_on(name: str, member: Member, features: Axes, is_the_models: bool) -> Axes:
    """With the label that --match-on names. New data may have a model's under another name."""
    labels = {**member.table(features), **features.coords}
    if index := features.index_in(features.coords):
        labels.setdefault(FEATURE, index)
    if (own := name.removeprefix(f"{features.dims_or('')[0]}/")) not in labels:
        if is_the_models:
            return features
        raise InputError(
            f"the features of {member.label} have no label {name!r}; {naming.hint(name, labels)}"
        )
    is_index = labels[own] is index
    return matching.matched_on(features, labels[own].dims[0] if is_index else own, labels[own])


def _variables(
    items: list[tuple[Any, bool]], reading: Reading, fallback: Reading, join: str, scratch: Scratch
) -> Data:
    """Several arrays side by side. With --stack features, each is in just some of the inputs."""
    holders = dict.fromkeys(reading.datasets, items)
    if reading.stack == "features" and len(items) > 1:
        held = [_held_by(item, reading, scratch) for item, _ in items]
        pairs = [*zip(items, held, strict=True)]
        holders = {name: [item for item, own in pairs if name in own] or items for name in holders}
    parts = []
    for name, own_items in holders.items():
        own = replace(reading, dataset=name)
        parts.append(_series(_opened(own_items, own, fallback, scratch), own, join))
    samples = stack(parts, COLUMNS, join, _variable_names(reading.datasets))
    return samples.describing(reading=replace(samples.reading, dataset=None))


def _held_by(item: Any, reading: Reading, scratch: Scratch) -> list[str]:
    """The variables that are asked for and that this input has."""
    place = place_of(item, scratch, replace(reading, dataset=reading.datasets[0]))
    with place.open() as container:
        found = [
            n for n in reading.datasets if container.find(joined_path(place.path, n.strip("/")))
        ]
        if not found:
            raise InputError(f"{container} has none of {', '.join(reading.datasets)}; leave it out")
    return found


def _variable_names(paths: Sequence[str]) -> list[str]:
    """The shortest names that tell these arrays or files apart, without slashes."""
    return [name.replace("/", "_") for name in naming.shortest_parts(paths)]


def _names_of(data: Any) -> list[str]:
    """What a list of xarray's arrays calls them, if that is what the inputs are."""
    is_list = isinstance(data, list | tuple) and all(hasattr(item, "coords") for item in data)
    return [str(getattr(item, "name", None) or "") for item in data] if is_list else []


def _stacked(
    opened: list[_Opened], reading: Reading, join: str, names: list[str], known: Axes | None
) -> Data:
    """Inputs with one array each, joined as --stack says, or else as their format does."""
    members = [member for member, _ in opened]
    are_pieces = all(member.splits_features for member in members)
    if not (are_pieces or (reading.stack == "features" and len(members) > 1)):
        return _series(opened, reading, join)
    parts = [_as_data([each], reading) for each in opened]
    if are_pieces:
        groups = defaultdict(list)
        for part in parts:
            groups[None if reading.stack or len(parts) == 1 else _sample_names(part)].append(part)
        if reading.stack != "samples":
            parts = [stack(group, COLUMNS, join) for group in groups.values()]
        return stack(variants.aligned(parts, known, join), ROWS, join)

    datasets = [member.dataset for member in members]
    names = names if any(names) else datasets
    if len({*map(variable_of, names)} - {""}) < len(members):
        names = [member.label for member in members]
    samples = stack(parts, COLUMNS, join, _variable_names(names))
    if len({*datasets}) > 1:  # new data are searched for their own arrays
        samples = samples.describing(reading=replace(samples.reading, dataset=None))
    return samples


def _sample_names(part: Data) -> Hashable:
    """A key that is equal for inputs with the same samples, in whatever order."""
    index = part.sample_axes().index_in(part.labels)
    return frozenset(map(sys.intern, index.values)) if index else part.shape[0]


def _series(opened: list[_Opened], reading: Reading, join: str) -> Data:
    """The inputs one below another."""
    # A table without rows has no say, as its writer may not have known its types.
    opened = [(m, own) for m, own in opened if m.samples.size or not m.columns] or opened[:1]
    if all(member.columns for member, _ in opened):
        from streampca.read.conventions.table import made_alike  # it needs pyarrow

        opened = made_alike(opened, reading)
    first = opened[0][0]
    for member, _ in opened:
        if member.columns and first.columns and join == "exact":
            _check_labels(first, member)
    # Inputs that are alike, as a series of thousands usually is, are described once.
    runs = itertools.groupby(opened, partial(_traits, reading))
    return stack([_as_data([*run], reading) for _, run in runs], ROWS, join)


def _traits(reading: Reading, opened: _Opened) -> tuple[Any, ...]:
    """All that `_as_data` says of an input and that could differ from one to the next."""
    member, features = opened
    return (
        id(features),
        member.quantity,
        member.label_units(reading.label_names),
        member.stored_dtype,
    )


def _as_data(alike: Sequence[_Opened], reading: Reading) -> Data:
    """Inputs with the same features and traits, described by the first."""
    member, features = alike[0]
    # Names outlast numbers when another file stores the same axes in another order.
    axes = reading.sample_axes and (member.samples.dims or member.sample_axes)
    described = Description(
        features,
        member.quantity,
        member.label_units(reading.label_names),
        is_weighted=False if member.location else None,
        selections=("",),
        reading=replace(reading, dataset=member.dataset or None, sample_axes=axes),
        dtype=FLOAT32 if np.can_cast(member.stored_dtype, FLOAT32) else FLOAT64,
        sample_positions=member.sample_axes,
        projection=member.projection,
    )
    return Data([member for member, _ in alike], described)


def _check_labels(first: Member, table: Member) -> None:
    """Stop if two tables have different labels, as some would be missing from the output."""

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
