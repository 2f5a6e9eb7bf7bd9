"""--select: which rows and features of the inputs a job sees."""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from streampca.data import counts, naming
from streampca.data.axes import VARIABLE, Axes, kind_of
from streampca.data.conditions import Condition
from streampca.data.data import Data
from streampca.data.labels import Label, constant
from streampca.data.naming import FEATURE
from streampca.data.picked import Picked
from streampca.errors import InputError
from streampca.types import Indices, Span

_ROUNDING = 1e-4  # degrees


def selected(samples: Data, texts: Sequence[str]) -> Data:
    """The data where the conditions on stored labels hold. Those on counts are only checked."""
    conditions, first = [*map(Condition.of, texts)], samples.members[0]
    of_features = _labels_by_variable(samples) if texts else []
    on_samples, on_features = dict[str, list[Picked]](), dict[str, list[Picked]]()
    wests = dict[tuple[int, str], float]()  # for a variable's number and its longitudes
    for condition in conditions:
        if counts.side_of(condition.name):
            condition.holds(np.zeros(1))
            continue
        known = [
            *first.nameable_labels,
            *(name for own in of_features for name in own),
            *counts.NAMES,
        ]
        name = naming.resolve(
            first.spelling(condition.name), dict.fromkeys(known), f"{first.label} has"
        )
        if not (named := _named_in_each(name, of_features)):
            parts = [member.label_named(condition.name)[1] for member in samples.members]
            on_samples[condition.text] = condition.picks(parts)
            continue
        labels = [of_features[at][own] for at, own in named.items()]
        picks = dict(zip(named, condition.picks(labels), strict=True))
        # A variable that lacks the label, such as a surface field among levels, stays whole.
        sizes = enumerate(own.size for _, own, _ in samples.features.by_variable())
        on_features[condition.text] = [picks.get(at) or ~Picked.at(size, []) for at, size in sizes]
        for place, label in zip(named.items(), labels, strict=True):
            if (west := condition.western_edge(label)) is not None:
                wests[place] = west
    if on_samples:
        samples = samples.take(Picked.end_to_end(_all_of(on_samples, "samples")))
    if on_features:
        others = {
            text: own for text, own in on_features.items() if Condition.of(text).name != FEATURE
        }
        wider = None
        if len(others) < len(on_features):
            wider = _with_features(samples, _all_of(others, "features"), {}) if others else samples
        samples = _with_features(samples, _all_of(on_features, "features"), wests)
        samples = replace(samples, with_every_name=wider)
    return _noting(samples, [c for c in conditions if c.text not in on_features])


def feature_labels(samples: Data) -> dict[str, Label]:
    """The labels that the inputs store for their features."""
    return naming.labels_along(samples.features, samples.features.coords, samples.feature_columns())


def _labels_by_variable(samples: Data) -> list[dict[str, Label]]:
    """Every label that an option can name, for the features of each variable."""
    table, found = samples.feature_columns(), []
    for name, axes, span in samples.features.by_variable():
        implied = {FEATURE: index} if (index := axes.index_in(axes.coords)) else {}
        columns = table
        if name:
            implied[VARIABLE] = constant(FEATURE, np.array(name, object), axes.size)
            columns = {key: column.taken(np.arange(*span)) for key, column in table.items()}
        stored = naming.labels_along(axes, axes.coords, columns)
        found.append(stored | {key: label for key, label in implied.items() if key not in stored})
    return found


def _named_in_each(name: str, variables: Sequence[Mapping[str, Label]]) -> dict[int, str]:
    """What the variables that have this label call it: one may say lat, and another latitude."""
    kinds = {kind_of(name, own[name].attrs) for own in variables if name in own} - {""}
    found = {}
    for at, own in enumerate(variables):
        alike = (other for other, label in own.items() if kind_of(other, label.attrs) in kinds)
        if spelt := name if name in own else next(alike, None):
            found[at] = spelt
    return found


def _with_features(
    samples: Data, picks: Sequence[Picked], wests: Mapping[tuple[int, str], float]
) -> Data:
    """The samples, with only the picked features of each variable."""
    columns, kept = [], {}
    for at, (name, axes, span) in enumerate(samples.features.by_variable()):
        if not (own := picks[at].positions(Span(0, picks[at].size))).size:
            continue
        axes = axes.keeping(own) if own.size < axes.size else axes
        for (variable, label), west in wests.items():
            if variable == at:
                axes, order = _eastwards(axes, label, west)
                own = own[order]
        kept[name] = axes
        columns.append(span.start + own)
    features = Axes.side_by_side(kept) if samples.features.variables else kept[""]
    return samples.take(columns=np.concatenate(columns), features=features)


def _noting(samples: Data, conditions: Sequence[Condition]) -> Data:
    """The samples, with the conditions that chose them noted in their description."""
    texts = sorted(c.text for c in conditions if counts.side_of(c.name) != "features")
    earlier = (samples.described.selections or ("",))[0]
    selection = " ".join([earlier, *(f"--select {text}" for text in texts)]).strip()
    return samples.describing(selections=(selection,))


def _eastwards(features: Axes, name: str, west: float) -> tuple[Axes, Indices]:
    """The axes with a range of longitudes ascending and in one piece, and the order for that."""
    coord, dims, columns = features.coords.get(name), features.dims or (), np.arange(features.size)
    if not coord or len(coord.dims) > 1 or len(np.unique(coord.values)) < len(coord.values):
        return features, columns  # the longitudes of scattered points make no axis
    turns = np.floor((coord.values.astype(float) - west + _ROUNDING) / 360)
    values = (coord.values - 360 * turns).astype(np.promote_types(coord.dtype, np.int16))
    if (np.diff(values) > 0).all() and np.ptp(turns) == 0:
        return features, columns
    axis, order = dims.index(coord.dims[0]), np.argsort(values, kind="stable")
    columns = columns.reshape(features.shape).take(order, axis).ravel()
    turned = replace(features, coords={**features.coords, name: coord.holding(values)})
    return turned.along(axis, order).taken_from(features, columns), columns


def _all_of(picks: dict[str, list[Picked]], what: str) -> list[Picked]:
    common = [reduce(operator.and_, own) for own in zip(*picks.values(), strict=True)]
    if not any(picked.size for picked in common):
        sizes = [f"{text} keeps {sum(p.size for p in own):,}" for text, own in picks.items()]
        raise InputError(f"no {what} meet all of --select together: {'; '.join(sizes)}")
    return common
