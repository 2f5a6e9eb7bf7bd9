"""Labels that no file stores, because they are counted in the values: `samples.total` and so on."""

import re
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeAlias

import numpy as np

from streampca.data import naming
from streampca.data.axes import Axes
from streampca.errors import InputError
from streampca.types import Floats, Indices

Sum: TypeAlias = Callable[[str], Floats]
"""Gives a sum for each sample or feature: one that `Tile.counted` knows, "values" for how many
there are, or "named" for the total in the features that a pattern names."""


class _Formula(NamedTuple):
    sums: tuple[str, ...]  # those that it asks for
    of: Callable[[Sum], Floats]


def _minor_allele_frequency(sum_of: Sum) -> Floats:
    if sum_of("no genotypes").any():
        raise InputError("features.maf is for allele counts, and some values are not from 0 to 2")
    frequency = sum_of("total") / (2 * (sum_of("values") - sum_of("gaps")))
    # Rounded, so that a variant that is exactly at a threshold passes for either allele.
    return np.asarray(np.minimum(frequency, 1 - frequency).round(14))


_NONZERO = _Formula(("nonzero",), lambda sum_of: sum_of("nonzero"))
_MISSING = _Formula(("gaps",), lambda sum_of: sum_of("gaps") / sum_of("values"))
_SHARE = "samples.share[PATTERN]"
_FORMULAS = {
    "samples.nonzero": _NONZERO,
    "samples.total": _Formula(("total",), lambda sum_of: sum_of("total")),
    "samples.missing": _MISSING,
    _SHARE: _Formula(("total",), lambda sum_of: sum_of("named") / sum_of("total")),
    "features.nonzero": _NONZERO,
    "features.missing": _MISSING,
    "features.maf": _Formula(("total", "gaps", "no genotypes"), _minor_allele_frequency),
}
NAMES = tuple(_FORMULAS)
_WITH_PATTERN = re.compile(r"samples\.share\[(.+)\]")


def side_of(name: str) -> str:
    """ "samples" or "features" for a label that is counted, and "" for any other."""
    return name.partition(".")[0] if name in _FORMULAS or is_share(name) else ""


def is_share(name: str) -> bool:
    return bool(_WITH_PATTERN.fullmatch(name))


def sums_for(names: Iterable[str]) -> list[str]:
    """The sums over the values from which these labels follow."""
    return sorted({each for name in names for each in _formula(name).sums})


def counted(name: str, sum_of: Sum) -> Floats:
    """The values of a label. A share of nothing is NaN."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return _formula(name).of(sum_of)


def named_columns(name: str, features: Axes) -> Indices:
    """The features whose share this label is. Its patterns are parted by commas."""
    found = _WITH_PATTERN.fullmatch(name)
    assert found is not None
    each = [(own.names, own.size) for _, own, _ in features.by_variable()]
    if all(names is None for names, _ in each):
        raise InputError(f"{name} needs features that have names, and these have none")
    names = np.concatenate(
        [np.full(size, "", object) if own is None else own for own, size in each]
    )
    known, is_named = dict.fromkeys(names.tolist()), np.zeros(len(names), bool)
    for pattern in [found[1]] if found[1] in known else map(str.strip, found[1].split(",")):
        matches = names == pattern if pattern in known else naming.matches(pattern, names)
        if not matches.any():
            hint = naming.hint(pattern.rstrip("*"), known)
            raise InputError(f"in {name}, no feature matches {pattern!r}; {hint}")
        is_named |= matches
    return np.flatnonzero(is_named)


def _formula(name: str) -> _Formula:
    return _FORMULAS[_SHARE if is_share(name) else name]
