"""Finding features by their labels: genes in another order, or a grid that runs the other way."""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np

from streampca.data import times
from streampca.data.axes import Axes, kind_of
from streampca.data.labels import Label, first_difference
from streampca.types import Array, Indices

ABSENT, REPEATED = -1, -2


def lookup(own: Axes, wanted: Axes) -> Indices | None:
    """The position in `own` of each wanted feature, or ABSENT, or REPEATED if its label is.

    None if their labels do not say.
    """
    if not (own.cut and wanted.cut) and not own.difference(wanted):
        return np.arange(own.size)
    if wanted.cut:
        found = lookup(own, wanted.cut.whole)
        return None if found is None else found[wanted.cut.positions]
    if own.cut:
        found, now = lookup(own.cut.whole, wanted), np.full(own.cut.whole.size, ABSENT)
        now[own.cut.positions] = np.arange(own.size)
        return None if found is None else np.where(found < 0, found, now[found])

    if (pairs := _paired(own, wanted)) is None:
        return None
    found, worst = np.zeros(wanted.shape, np.intp), np.zeros(wanted.shape, np.intp)
    for axis, own_axis in pairs.items():
        if (places := _along(own, own_axis, wanted, axis)) is None:
            return None
        places = places.reshape(-1, *[1] * (len(wanted.shape) - axis - 1))
        found += places * int(np.prod(own.shape[own_axis + 1 :]))
        worst = np.minimum(worst, places)
    found = np.where(worst < 0, worst, found).ravel()
    return found if _agree(own, wanted, found) else None


def joined(first: Axes, other: Axes, how: str) -> Axes:
    """What both have ("inner"), or either ("outer"), in the order of the first."""
    for axis, other_axis in (_paired(other, first) or {}).items():
        own, theirs = _index(first, axis), _index(other, other_axis)
        if not (own and theirs) or (here := _along(other, other_axis, first, axis)) is None:
            continue
        if how == "inner":
            first = first.along(axis, np.flatnonzero(here != ABSENT))
        elif (new := _find(own, theirs, _is_longitude(first, axis)) == ABSENT).any():
            more = times.converted(theirs.values, theirs.attrs, own.attrs)[new]
            first = _extended(first, axis, more)
    return first


def interned(axes: Axes) -> Axes:
    """So that a thousand lists of genes hold each name once."""
    if axes.names is None or not axes.dims:
        return axes
    names = np.array([sys.intern(str(name)) for name in axes.names], object)
    index = axes.coords[axes.dims[0]].holding(names)
    return replace(axes, coords={**axes.coords, axes.dims[0]: index})


def _paired(own: Axes, wanted: Axes) -> dict[int, int] | None:
    """For the wanted axes, those of `own`: by name, by what they measure, and then in order."""
    pairs: dict[int, int] = {}
    for describe in (_name, _kind):
        free = {describe(own, a): a for a in range(len(own.shape)) if a not in pairs.values()}
        for axis in range(len(wanted.shape)):
            if axis not in pairs and (key := describe(wanted, axis)) and key in free:
                pairs[axis] = free.pop(key)
    rest = [a for a, length in enumerate(wanted.shape) if length > 1 and a not in pairs]
    own_rest = [a for a, length in enumerate(own.shape) if length > 1 and a not in pairs.values()]
    return pairs | dict(zip(rest, own_rest, strict=True)) if len(rest) == len(own_rest) else None


def _name(axes: Axes, axis: int) -> str:
    return axes.dims[axis] if axes.dims else ""


def _kind(axes: Axes, axis: int) -> str:
    index = _index(axes, axis)
    return kind_of(_name(axes, axis), index.attrs) if index else ""


def _is_longitude(axes: Axes, axis: int) -> bool:
    return _kind(axes, axis) == "longitude"


def _index(axes: Axes, axis: int) -> Label | None:
    """The axis's own coordinate, or else names along it."""
    along = {name: c for name, c in axes.coords.items() if c.dims == (_name(axes, axis),)}
    texts = (coord for coord in along.values() if coord.values.dtype == object)
    return along.get(_name(axes, axis)) or next(texts, None)


def _along(own: Axes, own_axis: int, wanted: Axes, axis: int) -> Indices | None:
    have, want = _index(own, own_axis), _index(wanted, axis)
    if have is None or want is None:
        return np.arange(wanted.shape[axis]) if own.shape[own_axis] == wanted.shape[axis] else None
    if (have.values.dtype == object) != (want.values.dtype == object):
        return None
    return _find(have, want, _is_longitude(wanted, axis))


def _find(have: Label, want: Label, is_longitude: bool) -> Indices:
    own, wanted = have.values, times.converted(want.values, want.attrs, have.attrs)
    if not first_difference(own, wanted):
        return np.arange(len(own))
    if own.dtype == object:
        places = {name: place for place, name in enumerate(own.tolist())}
        places |= {name: REPEATED for name, count in Counter(own.tolist()).items() if count > 1}
        found = np.array([places.get(name, ABSENT) for name in wanted.tolist()], np.intp)
    else:
        margin: float = 0
        if "f" in own.dtype.kind + wanted.dtype.kind:  # as float32 in one, and float64 in the other
            margin = 2e-7 * (360 if is_longitude else np.abs(own[np.isfinite(own)]).max(initial=0))
            own, wanted = own.astype(np.float64), wanted.astype(np.float64)
        if is_longitude:
            own, wanted = ((values + 4 * margin) % 360 for values in (own, wanted))
        order = np.argsort(own)
        low = np.searchsorted(own[order], wanted - margin)
        count = np.searchsorted(own[order], wanted + margin, "right") - low
        found = np.select([count == 0, count > 1], [ABSENT, REPEATED], np.append(order, 0)[low])
    there = found[found >= 0]
    found[found >= 0] = np.where(np.bincount(there)[there] > 1, REPEATED, there)
    return found


def _agree(own: Axes, wanted: Axes, found: Indices) -> bool:
    """Whether the other labels that both have say the same of the features found."""
    for name in own.coords.keys() & wanted.coords.keys():
        have, want = own.coords[name], wanted.coords[name]
        ours = own.spread(times.converted(have.values, have.attrs, want.attrs), have.dims)
        ours, theirs = ours.ravel()[found[found >= 0]], wanted.spread(want.values, want.dims)
        theirs = theirs.ravel()[found >= 0]
        if kind_of(name, want.attrs) == "longitude" and object not in (ours.dtype, theirs.dtype):
            ours, theirs = (ours - theirs + 180.0) % 360 + 180, 360.0 + 0 * theirs
        if first_difference(ours, theirs):
            return False
    return True


def _extended(axes: Axes, axis: int, more: Array) -> Axes:
    """Names go at the end, and numbers where they belong. Other labels along it are unknown."""
    index, dim = _index(axes, axis), _name(axes, axis)
    assert index is not None
    values = np.concatenate([index.values, more])
    if values.dtype != object:
        values = np.sort(values)[:: -1 if index.values[0] > index.values[-1] else 1]
    coords = {
        name: coord.holding(values) if coord is index else coord
        for name, coord in axes.coords.items()
        if coord is index or dim not in coord.dims
    }
    return Axes((*axes.shape[:axis], len(values), *axes.shape[axis + 1 :]), axes.dims, coords)
