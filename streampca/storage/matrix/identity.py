"""The label that says which sample a row is, in terms that do not depend on its file."""

from collections.abc import Callable
from functools import partial

import numpy as np

from streampca.errors import InputError, MissingExtraError
from streampca.storage.matrix import times
from streampca.storage.matrix.labels import Label
from streampca.storage.matrix.samples import Member
from streampca.types import Array, Span


def of_samples(member: Member) -> tuple[bool, Callable[[Span], Array] | None]:
    """Whether it is a time, and its reader: of microseconds since 1970, or of names.

    Other coordinates, and names that are numbers, usually count from the start of each file.
    """
    dims = member.samples.dims or ()
    label = member.sample_labels().get(dims[0]) if len(dims) == 1 else None
    if label is None or label.shape != member.samples.shape:
        return False, None
    if label.is_text:
        is_number = str(label.filled((Span(0, 1),))[0]).isdigit()
        return False, None if is_number else partial(_read, label)
    if not times.is_time(label.attrs):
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
