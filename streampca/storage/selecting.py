"""--select and --join: which rows and features of the inputs a job sees."""

import operator
from collections.abc import Sequence
from functools import reduce

import numpy as np

from streampca.errors import InputError
from streampca.storage.matrix import cutting, matching, naming
from streampca.storage.matrix.axes import Axes
from streampca.storage.matrix.conditions import Condition
from streampca.storage.matrix.labels import Label
from streampca.storage.matrix.picked import Picked
from streampca.storage.matrix.samples import Member, Samples
from streampca.types import Indices, Span

COUNTED = *naming.SAMPLE_COUNTS, *naming.FEATURE_COUNTS


def selected(samples: Samples, texts: Sequence[str]) -> Samples:
    """Where the conditions on stored labels hold. Those on counts are only checked."""
    of_features = feature_labels(samples) if texts else {}
    on_samples, on_features = dict[str, list[Picked]](), dict[str, list[Picked]]()
    for condition in map(Condition.of, texts):
        if condition.name in COUNTED:
            condition.holds(np.zeros(1))
            continue
        first = samples.members[0]
        known = [*first.labels_by_name, *of_features, *COUNTED]
        if (name := naming.resolve(condition.name, known, f"{first.label} has")) in of_features:
            on_features[condition.text] = condition.picks([of_features[name]])
        else:
            parts = [member.label_named(name)[1] for member in samples.members]
            on_samples[condition.text] = condition.picks(parts)
    if on_features:
        samples = keeping_features(samples, _all_of(on_features, "features")[0])
    return cutting.with_rows(samples, _all_of(on_samples, "samples")) if on_samples else samples


def feature_labels(samples: Samples) -> dict[str, Label]:
    coords = {name: Label.of(coord) for name, coord in samples.features.coords.items()}
    return naming.labels_along(samples.features, coords, samples.feature_frame())


def keeping_features(samples: Samples, picked: Picked) -> Samples:
    if picked.size == picked.length:
        return samples
    columns = picked.positions(Span(0, picked.size))
    return cutting.with_features(samples, columns, samples.features.keeping(columns))


def _all_of(picks: dict[str, list[Picked]], what: str) -> list[Picked]:
    common = [reduce(operator.and_, own) for own in zip(*picks.values(), strict=True)]
    if not any(picked.size for picked in common):
        counts = [f"{text} keeps {sum(p.size for p in own):,}" for text, own in picks.items()]
        raise InputError(f"no {what} meet all of --select together: {'; '.join(counts)}")
    return common


def joined(members: Sequence[Member], owns: Sequence[Axes], how: str) -> tuple[list[Member], Axes]:
    """The inputs over one set of features, whose order is that of the first with labels."""
    at = next((at for at, own in enumerate(owns) if own.coords), 0)
    standard, features = members[at], owns[at]
    distinct = {id(own): (member, own) for member, own in zip(members, owns, strict=True)}
    if len(distinct) == 1:  # nothing to match, and matching holds numbers for each feature
        return list(members), features
    for _, own in distinct.values() if how != "exact" else ():
        features = matching.joined(features, own, how)
    if not features.size:
        raise InputError(f"no feature is in all of {members[0].label} and the other inputs")

    places: dict[int, Indices] = {}
    for key, (member, own) in distinct.items():
        problem = f"{member.label} does not match {standard.label}: it has"
        places[key] = found = located(own, features, problem)
        refuse_repeats(found, features, problem)
        lacking, more = np.sum(found < 0), own.size - np.sum(found >= 0)
        if how == "exact" and (lacking or more):
            raise InputError(
                f"{problem} {own.difference(features)}. It lacks {lacking:,} of those features and "
                f"has {more:,} others; --join inner keeps the shared ones, and outer keeps all"
            )
    return [*map(cutting.with_columns, members, (places[id(own)] for own in owns))], features


def located(own: Axes, wanted: Axes, problem: str) -> Indices:
    """As `matching.lookup`. `problem` begins the message if their labels do not say."""
    found = matching.lookup(own, wanted)
    if found is None or (found == matching.ABSENT).all():
        raise InputError(f"{problem} {own.difference(wanted) or 'other features'}")
    return found


def refuse_repeats(found: Indices, wanted: Axes, problem: str) -> None:
    if (repeated := np.flatnonzero(found == matching.REPEATED)).size:
        raise InputError(
            f"{problem} other features, and the label of {wanted.describe(int(repeated[0]))} is "
            "not unique, so they cannot be matched; make the labels unique"
        )
