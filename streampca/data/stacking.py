"""Several inputs as one matrix: one below another with their features matched, or side by side
with their samples matched."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from streampca.data import dates, identity, matching, naming, times
from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.data.description import (
    Description,
    Quantity,
    Variable,
    compare,
    compare_values,
    refuse_repeated,
)
from streampca.data.labels import Label, first_difference, joined
from streampca.data.member import Member
from streampca.data.picked import Picked
from streampca.data.side_by_side import Reordered, SideBySide
from streampca.errors import InputError
from streampca.types import ROWS, Array, Indices


def stack(parts: Sequence[Data], axis: int, join: str = "exact", names: Sequence[str] = ()) -> Data:
    """The parts one below another (ROWS), or side by side (COLUMNS).

    `join` says what to do where they differ along the other axis. Parts side by side are variables
    with these `names`. Without names they are pieces of one list of features.
    """
    if len(parts) == 1:
        return parts[0]
    return _one_below_another(parts, join) if axis == ROWS else _side_by_side(parts, join, names)


# Along the samples


def _one_below_another(parts: Sequence[Data], join: str) -> Data:
    """The features come in the order of the first part that has labels."""
    standard = next((part for part in parts if part.features.coords), parts[0])
    features, distinct = standard.features, {id(part.features): part.features for part in parts}
    if join != "exact" and len(distinct) > 1:
        for own in distinct.values():
            features = matching.joined(features, own, join)
    if not features.size:
        raise InputError(
            f"no feature is in all of {parts[0].members[0].label} and the other inputs"
        )

    known = replace(parts[0].described, features=features, quantity=standard.described.quantity)
    owner = first = standard.members[0].label
    places: dict[int, Indices] = {}
    for part in parts:
        new, own, name = part.described, part.features, part.members[0].label
        if own is features or id(own) in places:  # matching takes time for each feature
            compare_values(new, known, (name, owner), new.reading.accept)
        else:
            found = places[id(own)] = compare(new, known, (name, owner), new.reading.accept)
            _check_features(found, own, features, join, (name, first))
        if (both := known.joined(new)).quantity != known.quantity:
            owner = name
        known = both

    notices = [notice for part in parts for notice in part.notices]
    if features.size < (most := max(own.size for own in distinct.values())):
        notices.append(f"--join inner keeps {features.size:,} features; one input has {most:,}")
    members = [
        member.with_columns(places[id(part.features)]) if id(part.features) in places else member
        for part in parts
        for member in part.members
    ]
    known = replace(known, is_weighted=parts[0].described.is_weighted)
    return replace(parts[0], members=members, described=known, notices=tuple(notices))


def _check_features(
    found: Indices, own: Axes, features: Axes, join: str, names: tuple[str, str]
) -> None:
    refuse_repeated(found, features, names[0])
    lacking, more = np.sum(found < 0), own.size - np.sum(found >= 0)
    if join == "exact" and (lacking or more):
        raise InputError(
            f"{names[0]} does not match {names[1]}: it has {own.difference(features)}. It lacks "
            f"{lacking:,} of those features and has {more:,} others; --join inner keeps the "
            "shared ones, and outer keeps all"
        )


# Along the features


def _side_by_side(parts: Sequence[Data], join: str, names: Sequence[str]) -> Data:
    """The samples come in the order of the first part that has labels for them."""
    titles = [f"{name} in {part.label}" for name, part in zip(names, parts, strict=False)]
    titles = titles or [part.label for part in parts]
    lead = next((at for at, part in enumerate(parts) if _keys(part)), 0)
    orders = [
        None if at == lead else _order(part, parts[lead], (titles[at], titles[lead]), join)
        for at, part in enumerate(parts)
    ]
    notices = [notice for part in parts for notice in part.notices]
    parts, is_shared = [*parts], [order >= 0 for order in orders if order is not None]
    if is_shared:
        kept = np.flatnonzero(np.all(is_shared, axis=0))
        if not kept.size:
            raise InputError(f"no sample is in {titles[lead]} and in all that lies beside it")
        if kept.size < (most := max(part.shape[0] for part in parts)):
            notices.append(f"--join inner keeps {kept.size:,} samples; one input has {most:,}")
        rows = Picked.at(parts[lead].shape[0], [kept])
        for at, order in enumerate(orders):
            if order is not None:
                parts[at] = _as_one_input(parts[at], order[kept])
            elif rows.size < rows.length:
                parts[at] = parts[at].take(rows)
    if any(part.source.starts != parts[0].source.starts for part in parts):
        parts = [_as_one_input(part) for part in parts]

    described = _as_variables(parts, names) if names else _as_pieces(parts)
    members = [
        _beside(own, lead, [part.features for part in parts], described.features)
        for own in zip(*(part.members for part in parts), strict=True)
    ]
    return replace(parts[lead], members=members, described=described, notices=tuple(notices))


def _keys(part: Data) -> dict[int, Label]:
    """For each sample axis that has one, the label that says which sample is which."""
    axes, keys = part.sample_axes(), {}
    for axis, dim in enumerate(axes.dims or ()):
        if (label := part.labels.get(dim)) and label.dims == (dim,):
            keys[axis] = label
    if 0 not in keys and axes.dims:
        first = part.members[0]
        own = identity.label_of(first)
        if first.row_names in part.labels:
            keys[0] = part.labels[first.row_names]
        elif own and len(part.members) == 1:
            keys[0] = own
    return {axis: dates.in_seconds(key) if key.is_time else key for axis, key in keys.items()}


def _order(part: Data, lead: Data, titles: tuple[str, str], join: str) -> Indices | None:
    """The row of `part` for each row of `lead`, or −1 if it has none. None if they are in step."""
    own, theirs = _keys(part), _keys(lead)
    shapes = part.sample_axes().shape, lead.sample_axes().shape
    shared = sorted(own.keys() & theirs.keys()) if len(shapes[0]) == len(shapes[1]) else []
    differing = [axis for axis in shared if not _are_same(own[axis], theirs[axis])]
    if not differing and shapes[0] == shapes[1]:
        return None
    if differing != [0] or len(shapes[0]) > 1:
        sizes = [" × ".join(f"{length:,}" for length in shape) for shape in shapes]
        reason = f"{sizes[0]} samples, but {titles[1]} has {sizes[1]}"
        if shapes[0] == shapes[1]:
            reason = f"other labels on sample axis {differing[0]} than {titles[1]}"
        raise InputError(f"{titles[0]} has {reason}; what lies side by side needs the same samples")

    have, want = (_comparable(keys[0].values, keys[0]) for keys in (own, theirs))
    places = {key: row for row, key in enumerate(have)}
    for title, count, distinct in zip(
        titles, map(len, (have, want)), (places, {*want}), strict=True
    ):
        if len(distinct) < count:
            raise InputError(
                f"the samples of {titles[0]} and {titles[1]} must be matched by label, and some "
                f"label comes twice in {title}; make the labels unique"
            )
    order = np.array([places.get(key, -1) for key in want], np.intp)
    if join == "inner" or (len(have) == len(want) and (order >= 0).all()):
        return order
    label, lacking, rows = theirs[0], titles[0], np.flatnonzero(order < 0)
    if not rows.size:
        label, lacking, rows = own[0], titles[1], np.setdiff1d(np.arange(len(have)), order)
    what, example = "times" if label.is_time else "samples", label.values[rows[0]]
    raise InputError(
        f"the {what} of {titles[0]} and {titles[1]} differ: {lacking} lacks {rows.size:,} of them, "
        f"first {times.described(example, label.attrs)}; --join inner keeps the shared ones"
    )


def _are_same(a: Label, b: Label) -> bool:
    if a.shape != b.shape:
        return False
    if a.dtype.kind == "f" and not (a.is_time or b.is_time):  # one may be float32
        return not first_difference(a.values, b.values)
    return all(_comparable(a.filled(box), a) == _comparable(b.filled(box), b) for box in a.pieces())


def _comparable(values: Array, label: Label) -> list[object]:
    """Values as keys of a dict. A time is its calendar and its seconds, to the millisecond."""
    if not label.is_time:
        return [*naming.as_text(values)]
    calendar = dates.calendar_kind(label)
    return [(calendar, seconds) for seconds in values.round(3).tolist()]


def _as_one_input(part: Data, rows: Indices | None = None) -> Data:
    """The data as if they were a single input, with these rows in this order."""
    if rows is not None and (np.diff(rows) > 0).all():
        return part.take(Picked.at(part.shape[0], [rows]))
    if rows is None and len(part.members) == 1:
        return part
    source, axes, labels, columns = part.source, part.sample_axes(), part.labels, part.columns
    selection = "".join(member.selection for member in part.members)
    member = replace(
        part.members[0],
        source=source,
        arrays=tuple(array for member in part.members for array in member.arrays),
        samples=axes,
        absent=reduce(np.union1d, (member.absent for member in part.members)),
        decoding="|".join(member.decoding for member in part.members),
        describe_stored=None,
        others=tuple(member.label for member in part.members[1:]),
    )
    if rows is not None:
        labels, columns = ({n: c.taken(rows) for n, c in own.items()} for own in (labels, columns))
        selection += hashlib.sha256(rows.tobytes()).hexdigest()
        member = replace(
            member, source=Reordered(source, rows), samples=Axes((len(rows),), axes.dims)
        )
    tables = {
        axes.dims_or("sample")[0]: columns,
        part.features.dims_or("feature")[0]: part.feature_columns(),
    }
    member = replace(
        member,
        find_labels=partial(dict, labels),
        find_table=partial(_held_table, tables),
        selection=selection,
    )
    return replace(part, members=[member])


def _held_table(tables: Mapping[str, Mapping[str, Label]], dim: str) -> Mapping[str, Label]:
    return tables.get(dim, {})


def _as_variables(parts: Sequence[Data], names: Sequence[str]) -> Description:
    each = {name: part.described for name, part in zip(names, parts, strict=True)}
    bases = [own.quantity.log_base for own in each.values()]
    return replace(
        reduce(Description.joined, each.values()),
        features=Axes.side_by_side({name: own.features for name, own in each.items()}),
        quantity=Quantity(log_base=next(filter(None, bases), None)),
        variables={
            name: Variable(own.quantity, own.sample_positions, own.projection)
            for name, own in each.items()
        },
    )


def _as_pieces(parts: Sequence[Data]) -> Description:
    """Of one variable, whose features keep the labels that all the pieces have."""
    known, seen = parts[0].described, dict[int, Data]()
    for part in parts:
        compare_values(part.described, known, (part.label, parts[0].label), part.reading.accept)
        twin = seen.setdefault(part.features.size, part)
        if (
            twin is not part
            and part.features.coords
            and not part.features.difference(twin.features)
        ):
            raise InputError(
                f"{part.label} has the samples and the features of {twin.label}; leave one out"
            )
        known = known.joined(part.described)
    dims = parts[0].features.dims_or("feature")
    coords = joined([part.features.coords for part in parts], dims[0])
    size = sum(part.features.size for part in parts)
    features = Axes((size,), dims, {name: label.loaded() for name, label in coords.items()})
    return replace(known, features=features)


def _beside(members: Sequence[Member], lead: int, owns: Sequence[Axes], features: Axes) -> Member:
    """One input from several with the same rows, each with its own features."""
    starts = np.cumsum([0, *(own.size for own in owns)])
    mixed = "|".join(f"{member.dataset} {member.selection}" for member in members)
    in_order = [members[lead], *members[:lead], *members[lead + 1 :]]
    return replace(
        members[lead],
        source=SideBySide([member.source for member in members]),
        arrays=tuple(array for member in members for array in member.arrays),
        decoding="|".join(member.decoding for member in members),
        find_labels=partial(_labels_of_all, in_order),
        find_table=partial(_table_of_all, members, lead, owns, features),
        columns=tuple(name for member in members for name in member.columns),
        absent=np.concatenate(
            [m.absent + start for m, start in zip(members, starts, strict=False)]
        ),
        others=tuple(name for member in members for name in (member.label, *member.others)),
        gap_advice=next(filter(None, (member.gap_advice for member in members)), ""),
        selection=hashlib.sha256(mixed.encode()).hexdigest()[:16],
    )


def _labels_of_all(members: Sequence[Member]) -> dict[str, Label]:
    """The first member's labels, and any further ones of those whose axes have the same names."""
    found, features = dict[str, Label](), {name for member in members for name in member.columns}
    for member in members:
        if member.samples.dims == members[0].samples.dims:
            found |= {n: c for n, c in member.sample_labels().items() if n not in found}
    return {name: label for name, label in found.items() if name not in features}


def _table_of_all(
    members: Sequence[Member], lead: int, owns: Sequence[Axes], features: Axes, dim: str
) -> Mapping[str, Label]:
    if (dim,) != features.dims:
        return members[lead].table(members[lead].samples)
    tables = [
        {name: replace(column, dims=(dim,)) for name, column in member.table(own).items()}
        for member, own in zip(members, owns, strict=True)
    ]
    return joined(tables, dim)
