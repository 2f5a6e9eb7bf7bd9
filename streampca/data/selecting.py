"""--select and --join: which rows and features of the inputs a job sees."""

import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from streampca.data import matching, naming
from streampca.data.axes import Axes, Cut
from streampca.data.conditions import Condition
from streampca.data.data import Data
from streampca.data.description import Description, compare, refuse_repeated
from streampca.data.labels import Label
from streampca.data.member import Member
from streampca.data.picked import Picked
from streampca.data.reading import Reading
from streampca.errors import InputError
from streampca.types import Indices, Span

COUNTED = *naming.SAMPLE_COUNTS, *naming.FEATURE_COUNTS
_ONE = Axes((1,))
_ROUNDING = 1e-4  # degrees


def selected(samples: Data, texts: Sequence[str]) -> Data:
    """Where the conditions on stored labels hold. Those on counts are only checked."""
    of_features = feature_labels(samples) if texts else {}
    on_samples, on_features = dict[str, list[Picked]](), dict[str, list[Picked]]()
    conditions, wests = [*map(Condition.of, texts)], dict[str, float]()
    for condition in conditions:
        if condition.name in COUNTED:
            condition.holds(np.zeros(1))
            continue
        first = samples.members[0]
        known = [*first.labels_by_name, *of_features, *COUNTED]
        name = naming.resolve(first.spelling(condition.name), known, f"{first.label} has")
        if name in of_features:
            on_features[condition.text] = condition.picks([of_features[name]])
            if (west := condition.western_edge(of_features[name])) is not None:
                wests[name] = west
        else:
            parts = [member.label_named(condition.name)[1] for member in samples.members]
            on_samples[condition.text] = condition.picks(parts)
    if on_features:
        [kept] = _all_of(on_features, "features")
        samples = samples.take(columns=kept.positions(Span(0, kept.size)))
    for name, west in wests.items():
        samples = _eastwards(samples, name, west)
    if on_samples:
        samples = samples.take(Picked.end_to_end(_all_of(on_samples, "samples")))
    return _noting(samples, [c for c in conditions if c.text not in on_features])


def _noting(samples: Data, conditions: Sequence[Condition]) -> Data:
    """With these conditions on its samples in its description."""
    texts = sorted(c.text for c in conditions if c.name not in naming.FEATURE_COUNTS)
    earlier = (samples.described.selections or ("",))[0]
    selection = " ".join([earlier, *(f"--select {text}" for text in texts)]).strip()
    return samples.describing(selections=(selection,))


def _eastwards(samples: Data, name: str, west: float) -> Data:
    """With a range of longitudes ascending and in one piece, however the file counts them."""
    features = samples.features
    coord, dims = features.coords[name], features.dims or ()
    if len(coord.dims) > 1 or len(np.unique(coord.values)) < len(coord.values):
        return samples  # the longitudes of scattered points make no axis
    turns = np.floor((coord.values.astype(float) - west + _ROUNDING) / 360)
    values = (coord.values - 360 * turns).astype(np.promote_types(coord.values.dtype, np.int16))
    if (np.diff(values) > 0).all() and np.ptp(turns) == 0:
        return samples
    axis, order = dims.index(coord.dims[0]), np.argsort(values, kind="stable")
    columns = np.arange(features.size).reshape(features.shape).take(order, axis).ravel()
    whole, positions = features.cut or (features, np.arange(features.size))
    turned = replace(features, coords={**features.coords, name: coord.holding(values)})
    turned = replace(turned.along(axis, order), cut=Cut(whole, positions[columns]))
    return samples.take(columns=columns, features=turned)


def feature_labels(samples: Data) -> dict[str, Label]:
    return naming.labels_along(samples.features, samples.features.coords, samples.feature_columns())


def _all_of(picks: dict[str, list[Picked]], what: str) -> list[Picked]:
    common = [reduce(operator.and_, own) for own in zip(*picks.values(), strict=True)]
    if not any(picked.size for picked in common):
        counts = [f"{text} keeps {sum(p.size for p in own):,}" for text, own in picks.items()]
        raise InputError(f"no {what} meet all of --select together: {'; '.join(counts)}")
    return common


def joined(
    members: Sequence[Member], owns: Sequence[Axes], how: str, reading: Reading
) -> tuple[list[Member], Description, tuple[str, ...]]:
    """The inputs over one set of features, in the order of the first with labels; and notices."""
    at = next((at for at, own in enumerate(owns) if own.coords), 0)
    standard, features = members[at], owns[at]
    distinct = {id(own): own for own in owns}
    for own in distinct.values() if how != "exact" and len(distinct) > 1 else ():
        features = matching.joined(features, own, how)
    if not features.size:
        raise InputError(f"no feature is in all of {members[0].label} and the other inputs")

    known, owner = standard.description(features, reading.label_names), standard.label
    places: dict[int, Indices] = {}
    for member, own in zip(members, owns, strict=True):
        new = member.description(own, reading.label_names)
        is_matched = own is features or id(own) in places  # matching takes time for each feature
        pair = (replace(each, features=_ONE) if is_matched else each for each in (new, known))
        found = compare(next(pair), next(pair), (member.label, owner), reading.accept)
        if not is_matched:
            places[id(own)] = found
            _check_features(found, own, features, how, (member.label, standard.label))
        if (both := known.joined(new)).quantity != known.quantity:
            owner = member.label
        known = both

    notices, most = list[str](), max(own.size for own in distinct.values())
    if features.size < most:
        notices.append(f"--join inner keeps {features.size:,} features; one input has {most:,}")
    matched = [
        member.with_columns(places[id(own)]) if id(own) in places else member
        for member, own in zip(members, owns, strict=True)
    ]
    return matched, known, tuple(notices)


def _check_features(
    found: Indices, own: Axes, features: Axes, how: str, names: tuple[str, str]
) -> None:
    refuse_repeated(found, features, names[0])
    lacking, more = np.sum(found < 0), own.size - np.sum(found >= 0)
    if how == "exact" and (lacking or more):
        raise InputError(
            f"{names[0]} does not match {names[1]}: it has {own.difference(features)}. It lacks "
            f"{lacking:,} of those features and has {more:,} others; --join inner keeps the "
            "shared ones, and outer keeps all"
        )
