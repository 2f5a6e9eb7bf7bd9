"""Opening whatever is given as the inputs of a job."""

import copy
import math
import operator
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from streampca.errors import InputError
from streampca.options import Reading
from streampca.storage.conventions.member import open_member
from streampca.storage.files.location import Location
from streampca.storage.files.spool import Spool
from streampca.storage.matrix.samples import Samples
from streampca.storage.side_arrays import open_weights

MOST_FEATURES = 2**31 - 1  # BLAS counts in 32 bits
MOST_ROWS = 2**53  # float64 counts exactly
_BATCH_VALUES = 2**19


def open_samples(
    data: Any,
    reading: Reading,
    sample_weights: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    fallback: Reading | None = None,
) -> Samples:
    spool, items = Spool() if isinstance(data, Iterator) else None, _items(data, storage_options)
    opened = (open_member(item, reading, fallback or Reading(), spool) for item in items)
    if (found := next(opened, None)) is None:
        raise InputError("no inputs were given")
    first, features = found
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


def _items(data: Any, options: Mapping[str, Any] | None) -> Iterator[Any]:
    """Locations and arrays."""
    seen: set[str] = set()
    for item in _gathered(data) if isinstance(data, list | tuple | Iterator) else [data]:
        for each in Location.of(item, options).matches() if _is_path(item) else [item]:
            if isinstance(each, Location):
                if (name := each.canonical) in seen:
                    raise InputError(f"{each} is among the inputs twice, so its rows would be too")
                seen.add(name)
            yield each


def _gathered(items: Iterable[Any]) -> Iterator[Any]:
    """A run of numbers, or of rows of them, is itself an array. An iterator's comes in batches."""
    most = _BATCH_VALUES if isinstance(items, Iterator) else math.inf
    rows, size = list[Any](), 0
    for item in items:
        is_row = not _is_path(item) and len(getattr(item, "shape", ())) < 2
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


def _is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)
