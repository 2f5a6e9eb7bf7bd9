"""Matching the variants of one cohort to those of another, whichever allele each counts."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.data.labels import Label
from streampca.types import Array, Indices, Mask

VARIANT = "variant"
LABELS = VARIANT, "chromosome", "position", "allele", "other_allele"

_NO_ID = "", "."
_UNKNOWN_ALLELES = "", ".", "0"  # as of a variant of which a cohort has only one allele
_CHROMOSOMES = {"23": "X", "24": "Y", "25": "XY", "26": "MT", "M": "MT"}


def labels_of(*columns: Array) -> dict[str, Label]:
    """The labels of some variants, from a column for each of `LABELS`.

    A variant without an id is named by its place, and one whose name repeats gets its alleles too.
    """
    ids, chromosomes, positions, *alleles = columns
    names = ids.copy()
    for at in np.flatnonzero((ids == _NO_ID[0]) | (ids == _NO_ID[1])).tolist():
        names[at] = f"{chromosomes[at]}:{positions[at]}"
    if len({*names}) < len(names):
        counts = Counter(names)
        for at in (at for at, name in enumerate(names) if counts[name] > 1):
            names[at] += _ending(alleles[0][at], alleles[1][at])
    pairs = zip(LABELS, (names, *columns[1:]), strict=True)
    return {name: Label.of((VARIANT,), values) for name, values in pairs}


def are_variants(features: Axes) -> bool:
    return features.dims == (VARIANT,) and features.coords.keys() >= {*LABELS}


def aligned(cohorts: Sequence[Data], known: Axes | None, join: str) -> list[Data]:
    """Each cohort with the labels and the counted alleles that its variants have in those before.

    The `known` variants, if any, come before all. After this, variants are matched by name.
    """
    if not all(are_variants(each.features) and each.source.calls for each in cohorts):
        return [*cohorts]
    known = known if known and are_variants(known) else None
    if known is None and len(cohorts) == 1:
        return [*cohorts]
    first = known or cohorts[0].features
    parts, every, places = [], first, []
    for cohort in cohorts:
        found, is_swapped = _matches(cohort.features, every)
        parts.append(_relabelled(cohort, every, found, is_swapped))
        if len(cohorts) > 1:
            every = _with_more(every, parts[-1].features, is_new := found < 0)
            found[is_new] = np.arange(every.size - is_new.sum(), every.size)
            places.append(found)
    if join != "outer" or len(cohorts) == 1:
        return parts
    # A join by name would lose the alleles of the variants that it adds.
    used = np.unique(np.concatenate(places))
    features = every.along(0, used)
    return [
        part.take(columns=_inverse(own, every.size)[used], features=features)
        for part, own in zip(parts, places, strict=True)
    ]


class _Variant(NamedTuple):
    id: str  # empty if it has none
    place: str
    alleles: tuple[str, str]


def _each(features: Axes) -> Iterator[_Variant]:
    columns = (features.coords[name].values.tolist() for name in LABELS)
    for name, chromosome, position, allele, other in zip(*columns, strict=True):
        name = name.removesuffix(_ending(allele, other))
        short = chromosome.upper().removeprefix("CHR")
        place = f"{_CHROMOSOMES.get(short, short)}:{position}"
        has_id = name != f"{chromosome}:{position}"
        yield _Variant(name if has_id else "", place, (allele.upper(), other.upper()))


def _matches(own: Axes, known: Axes) -> tuple[Indices, Mask]:
    """Each variant's position among the known ones, or −1; and whether its alleles are swapped."""
    found, is_swapped = np.full(own.size, -1), np.zeros(own.size, bool)
    if not own.difference(known):
        return np.arange(own.size), is_swapped
    by_id, by_place = defaultdict[str, list[int]](list), defaultdict[str, list[int]](list)
    theirs = [*_each(known)]
    for at, variant in enumerate(theirs):
        by_id[variant.id].append(at)
        by_place[variant.place].append(at)
    for at, variant in enumerate(_each(own)):
        near = by_place.get(variant.place, [])
        if variant.id:
            near = by_id.get(variant.id) or [each for each in near if not theirs[each].id]
        for each in near:
            is_straight = _are_same(variant.alleles, theirs[each].alleles)
            if is_straight or _are_same(variant.alleles[::-1], theirs[each].alleles):
                found[at], is_swapped[at] = each, not is_straight
                break
    return found, is_swapped


def _are_same(a: tuple[str, str], b: tuple[str, str]) -> bool:
    """Whether two pairs of alleles agree as far as both are known, which must be in one."""
    if a == b:
        return True
    pairs = zip(a, b, strict=True)
    agree = [x == y for x, y in pairs if x not in _UNKNOWN_ALLELES and y not in _UNKNOWN_ALLELES]
    return bool(agree) and all(agree)


def _relabelled(cohort: Data, known: Axes, found: Indices, is_swapped: Mask) -> Data:
    own = cohort.features.coords
    values = {n: np.where(found < 0, own[n].values, known.coords[n].values[found]) for n in LABELS}
    taken = {*known.coords[VARIANT].values} if (found < 0).any() else set()
    for at in np.flatnonzero(found < 0):
        if values[VARIANT][at] in taken:  # by a variant with other alleles
            values[VARIANT][at] += _ending(values["allele"][at], values["other_allele"][at])
    members = [
        replace(
            member, source=calls.swapped(is_swapped), decoding=member.decoding_after(is_swapped)
        )
        for member in cohort.members
        if (calls := member.source.calls)
    ]
    features = replace(cohort.features, coords={n: own[n].holding(v) for n, v in values.items()})
    return replace(cohort, members=members).describing(features=features)


def _with_more(known: Axes, own: Axes, is_new: Mask) -> Axes:
    coords = {
        name: label.holding(np.concatenate([label.values, own.coords[name].values[is_new]]))
        for name, label in known.coords.items()
    }
    return Axes((known.size + int(is_new.sum()),), known.dims, coords)


def _inverse(places: Indices, size: int) -> Indices:
    columns = np.full(size, -1)
    columns[places] = np.arange(len(places))
    return columns


def _ending(allele: str, other: str) -> str:
    return f":{min(allele, other)}:{max(allele, other)}"
