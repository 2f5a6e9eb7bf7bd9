"""Opening whatever is given as the inputs of a job."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from streampca.errors import InputError
from streampca.options import Reading
from streampca.storage.conventions.member import open_member
from streampca.storage.files.location import Location
from streampca.storage.matrix.samples import Samples
from streampca.storage.side_arrays import open_weights

MOST_FEATURES = 2**31 - 1  # BLAS counts in 32 bits
MOST_ROWS = 2**53  # float64 counts exactly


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
