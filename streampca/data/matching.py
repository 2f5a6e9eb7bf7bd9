"""Finding features by their labels: genes in another order, or a grid that runs the other way."""

import itertools
import sys
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from streampca.data import times
from streampca.data.axes import Axes, kind_of
from streampca.data.labels import Label, first_difference
from streampca.types import Array, Indices

ABSENT, REPEATED = -1, -2

_MARK = "matched"  # the attribute of a label by which features are found, in place of their names
_ID_COLUMNS = "gene_ids", "gene_id", "ensembl_id", "ensembl_gene_id", "feature_id", "accession"


def lookup(own: Axes, wanted: Axes) -> Indices | None:
    """The position in `own` of each wanted feature, or ABSENT, or REPEATED if its label is.

    None if their labels do not say.
    """
    if own.variables and wanted.variables:
        return _lookup_by_variable(own, wanted)
    if not (own.whole and wanted.whole) and not own.difference(wanted):
        return np.arange(own.size)
    if own.variables or wanted.variables:
        return None
    if wanted.whole:
        found = lookup(own, wanted.whole)
        return None if found is None else found[wanted.positions]
    if own.whole:
        found, now = lookup(own.whole, wanted), np.full(own.whole.size, ABSENT)
        now[own.positions] = np.arange(own.size)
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


def paired_variables(own: Axes, wanted: Axes) -> dict[str, str]:
    """For the wanted variables, those of `own`: by name, or in order if no name is shared."""
    shared = {name: name for name in wanted.variables if name in own.variables}
    if shared or len(own.variables) != len(wanted.variables):
        return shared
    return dict(zip(wanted.variables, own.variables, strict=True))


def _lookup_by_variable(own: Axes, wanted: Axes) -> Indices | None:
    pairs, found = paired_variables(own, wanted), np.full(wanted.size, ABSENT)
    starts = {name: span.start for name, _, span in own.by_variable()}
    for name, axes, span in wanted.by_variable():
        if name in pairs:
            if (places := lookup(own.variables[pairs[name]], axes)) is None:
                return None
            found[span.slice] = np.where(places < 0, places, places + starts[pairs[name]])
    return found


def with_ids(axes: Axes, table: Mapping[str, Label]) -> Axes:
    """With the unique ids in the table of these features, if it has some, to match them by."""
    for name, column in table.items():
        if name.lower() in _ID_COLUMNS and column.is_text:
            ids = column.values
            # Numerals may only count the rows of each file.
            if len({*ids} - {""}) == axes.size and not all(str(each).isdigit() for each in ids):
                marked = Label.of(column.dims, ids, {_MARK: "by default"})
                return replace(axes, coords={**axes.coords, name: marked})
    return axes


def matched_on(axes: Axes, name: str, label: Label) -> Axes:
    """Features that are to be matched by this label of theirs, and by no other."""
    marked = Label.of(label.dims, label.values, {**label.attrs, _MARK: "always"})
    return replace(axes, coords={**axes.coords, name: marked})


def joined(first: Axes, other: Axes, how: str) -> Axes:
    """The features that both have ("inner"), or either ("outer"), in the order of the first."""
    for axis, other_axis in (_paired(other, first) or {}).items():
        own, theirs = _keys(first, axis, other, other_axis)
        if not (own and theirs) or (here := _along(other, other_axis, first, axis)) is None:
            continue
        if how == "inner":
            first = first.along(axis, np.flatnonzero(here != ABSENT))
        elif (new := _find(own, theirs, _is_longitude(first, axis)) == ABSENT).any():
            sources = {name: other.coords.get(name) for name in first.coords}
            sources |= {name: theirs for name, label in first.coords.items() if label is own}
            more = {
                name: times.converted(source.values, source.attrs, first.coords[name].attrs)[new]
                for name, source in sources.items()
                if source is theirs or (source and own.is_text and source.dims == theirs.dims)
            }
            first = _extended(first, axis, more, own)
    return first


def interned(axes: Axes) -> Axes:
    """With its text interned, so that a thousand lists of genes hold each name once."""
    texts = {
        name: label.holding(np.array([sys.intern(str(text)) for text in label.values], object))
        for name, label in axes.coords.items()
        if label.is_text and len(label.dims) == 1
    }
    return replace(axes, coords={**axes.coords, **texts}) if texts else axes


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


def _marked(axes: Axes, axis: int) -> dict[str, Label]:
    """The labels along an axis that were chosen to match it by."""
    dims = (_name(axes, axis),)
    return {name: c for name, c in axes.coords.items() if _MARK in c.attrs and c.dims == dims}


def _keys(a: Axes, a_axis: int, b: Axes, b_axis: int) -> tuple[Label | None, Label | None]:
    """The labels by which to match two axes: the one asked for, or else ids, or else names.

    Where only one side has such a label, it meets whichever of the other's it shares most with.
    """
    marked = _marked(a, a_axis), _marked(b, b_axis)
    indexes = _index(a, a_axis), _index(b, b_axis)
    if not any(marked):
        return indexes
    asked = [name for own in marked for name, c in own.items() if c.attrs[_MARK] == "always"][:1]
    choices = [
        [axes.coords[name] for name in asked if name in axes.coords]
        or [*own.values(), *filter(None, [index])]
        for axes, own, index in zip((a, b), marked, indexes, strict=True)
    ]
    pairs = [*itertools.product(choices[0], choices[1])]
    shared = [len({*x.values.tolist()}.intersection(y.values.tolist())) for x, y in pairs]
    if not pairs:
        return indexes
    return pairs[0] if all(marked) and shared[0] and not asked else pairs[int(np.argmax(shared))]


def _along(own: Axes, own_axis: int, wanted: Axes, axis: int) -> Indices | None:
    have, want = _keys(own, own_axis, wanted, axis)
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
    """Whether the other labels that both have say the same of the features found.

    Names may change from one release of a genome to the next, so ids overrule them.
    """
    marked = (c for axes in (own, wanted) for c in axes.coords.values() if _MARK in c.attrs)
    keyed_dims = {label.dims for label in marked}
    for name in own.coords.keys() & wanted.coords.keys():
        have, want = own.coords[name], wanted.coords[name]
        if have.is_text and have.dims in keyed_dims:
            continue
        ours = own.spread(times.converted(have.values, have.attrs, want.attrs), have.dims)
        ours, theirs = ours.ravel()[found[found >= 0]], wanted.spread(want.values, want.dims)
        theirs = theirs.ravel()[found >= 0]
        if kind_of(name, want.attrs) == "longitude" and object not in (ours.dtype, theirs.dtype):
            ours, theirs = (ours - theirs + 180.0) % 360 + 180, 360.0 + 0 * theirs
        if first_difference(ours, theirs):
            return False
    return True


def _extended(axes: Axes, axis: int, more: Mapping[str, Array], key: Label) -> Axes:
    """With more values for some labels of one axis. Its other labels are unknown there, and go.

    If they are matched by text, the new ones come last; numbers go where they belong.
    """
    coords, dim = {}, _name(axes, axis)
    for name, label in axes.coords.items():
        if name in more and label.dims == (dim,):
            values = np.concatenate([label.values, more[name]])
            if not key.is_text:
                values = np.sort(values)[:: -1 if key.values[0] > key.values[-1] else 1]
            coords[name], length = label.holding(values), len(values)
        elif dim not in label.dims:
            coords[name] = label
    return Axes((*axes.shape[:axis], length, *axes.shape[axis + 1 :]), axes.dims, coords)
