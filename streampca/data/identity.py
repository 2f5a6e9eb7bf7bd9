"""What tells samples and inputs apart, in terms that do not depend on their files."""

import hashlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from streampca.data import counts, times
from streampca.data.data import Data
from streampca.data.labels import Label
from streampca.data.member import Member
from streampca.data.source import Source
from streampca.errors import InputError, MissingExtraError
from streampca.types import FLOAT64, Array, Floats, Span, union

_EXCERPTS, _EXCERPT_VALUES = 8, 2**15
_BARCODE = re.compile(r"[ACGT]{6}|[ACGT]{2}-\d+$")  # bases, or some and Cell Ranger's suffix


def label_of(member: Member) -> Label | None:
    """A time along the first sample axis, or the names of the rows.

    Other coordinates, and names that are numbers, usually count from the start of each file.
    """
    dims, labels = member.samples.dims or ("",), member.sample_labels()
    along = {name: label for name, label in labels.items() if label.dims == dims[:1]}
    dated = [name for name, label in along.items() if label.is_time]
    if dims[0] in dated:
        return along[dims[0]]
    if "valid_time" in dated and not member.columns:  # the steps of each forecast repeat
        return along["valid_time"]
    if dated and dims[0].lower() in times.DIMS:  # and not, say, the cells of a swath
        return along[dated[0]]
    label = along.get(member.row_names or dims[0]) if len(dims) == 1 else None
    if label is None or not label.is_text:
        return label if member.row_names in dated else None
    return None if str(label.filled((Span(0, 1),))[0]).isdigit() else label


def has_barcodes(member: Member) -> bool:
    """Whether the rows are named by cell barcodes, to judge by the first."""
    label = label_of(member)
    if label is None or not label.is_text:
        return False
    return bool(_BARCODE.search(str(label.filled((Span(0, 1),))[0])))


def of_samples(member: Member) -> tuple[bool, Callable[[Span], Array] | None]:
    """Whether the rows have times, and a reader: of microseconds since 1970, or of names.

    It reads along the first sample axis. With further axes, the rows of one step share its time.
    """
    label = label_of(member)
    if label is None or label.shape != member.samples.shape[:1]:
        return False, None
    if label.is_text:
        return False, partial(_read, label)
    if member.row_names:  # several rows of a table may have one time
        return False, None
    common = {**label.attrs, "units": "microseconds since 1970-01-01"}
    try:
        origin, later = times.converted(np.array([0, 1000]), label.attrs, common).tolist()
    except (InputError, MissingExtraError):  # the values then tell the rows apart
        return False, None
    return True, partial(_read_times, label, origin, (later - origin) / 1000)


def _read(label: Label, rows: Span) -> Array:
    return label.filled((rows,))


def _read_times(label: Label, origin: int, step: float, rows: Span) -> Array:
    # A fraction of a day, centuries from its origin, is off by some microseconds.
    moments = _read(label, rows).astype(np.float64) * step + origin
    return np.asarray(moments.round(-3 if step > 1e6 else 0))


def fingerprint(source: Source, rows: Span | None = None) -> str:
    """A digest of a sample of these rows, by default of all. Files store it, so it must not change.

    It tells sources apart without reading them, but cannot prove them equal.
    """
    first, n_rows = (rows.start, rows.size) if rows else (0, source.shape[0])
    size = max(1, _EXCERPT_VALUES // source.shape[1])
    starts = [max(0, n_rows - size) * number // (_EXCERPTS - 1) for number in range(_EXCERPTS)]
    spans = [Span(start, min(start + size, n_rows)) for start in starts]
    spans += [Span(row, row + 1) for row in (0, *(4**power for power in range(27))) if row < n_rows]
    digest = hashlib.sha256()
    for values in dense_rows(source, (span.shifted(first) for span in union(spans))):
        digest.update(values.tobytes())
    return digest.hexdigest()[:32]


def dense_rows(source: Source, spans: Iterable[Span]) -> Iterator[Floats]:
    """The rows of each span in float64, with one bit pattern for NaN."""
    for block in source.dense_rows(spans):
        values = block.astype(FLOAT64)
        yield np.where(np.isnan(values), np.nan, values)


def of_rows(samples: Data, index: int, label_names: Sequence[str]) -> tuple[Any, ...] | None:
    """What changes whenever the rows of an input, their weights or these labels of theirs do.

    It reads no values of the matrix. None for an input that is no file.
    """
    member, digest = samples.members[index], hashlib.sha256()
    if member.location is None or not all(array.stamp for array in member.arrays):
        return None
    for name in label_names:
        if not counts.side_of(name):  # or else it comes from the values
            label = member.label_named(name)[1]
            digest.update(repr((name, sorted(label.attrs.items()))).encode())
            for _, values, _ in label.in_pieces():
                digest.update(repr(values.tolist()).encode())
    if samples.weights is not None:
        for rows in Span(*samples.source.starts[index : index + 2]).split(2**20):
            digest.update(samples.weights.read_rows(rows).tobytes())
    # A copy can keep a file's size and time of modification, but not the time of its last change.
    local = (os.stat(file.url) for array in member.arrays for file in array.files if file.is_local)
    versions = [*(array.stamp for array in member.arrays), *(each.st_ctime_ns for each in local)]
    layout = member.dataset, member.sample_axes, member.source.shape, member.selection
    return member.location.canonical, versions, layout, member.decoding, digest.hexdigest()
