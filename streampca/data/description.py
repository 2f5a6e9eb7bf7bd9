"""What data are, and the one comparison that says whether two sets of them are alike."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from streampca.data import matching
from streampca.data.axes import Axes
from streampca.data.reading import Reading
from streampca.doubts import doubt
from streampca.errors import InputError
from streampca.types import FLOAT64, DType, Indices

# What formats and libraries call any array.
_ANONYMOUS = {
    *("x", "matrix", "data", "values", "array", "arr_0"),
    *("__xarray_dataarray_variable__", "reconstruction"),
}


class Quantity(NamedTuple):
    """What the values of an input are. Whatever it does not declare is empty, or None."""

    variable: str = ""
    units: str = ""
    log_base: float | None = None  # of log(1 + x); 0 for values that are no logarithms


def variable_of(dataset: str) -> str:
    """The name of the array at this path, unless that says nothing of its values."""
    name = dataset.rpartition("/")[2]
    return "" if name.lower() in _ANONYMOUS else name


@dataclass(frozen=True)
class Description:
    """Of one input, or of all the data behind a model or statistics. None is unknown."""

    features: Axes
    quantity: Quantity = field(default_factory=Quantity)
    label_units: Mapping[str, str] = field(default_factory=dict)  # of those that options name
    is_weighted: bool | None = None
    selections: tuple[str, ...] | None = None  # each --select that samples were taken with

    # New data are read in the same way, and the way back gives the same layout.
    reading: Reading = field(default_factory=Reading)
    dtype: DType = FLOAT64  # of scores and reconstructions
    sample_positions: tuple[int, ...] | None = None  # of the sample axes among all
    projection: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)  # CF grid mappings

    def fallback(self, label_names: tuple[str, ...]) -> Reading:
        """How to read new data. In a table, the same columns are features, and these are labels."""
        names = () if self.features.names is None else tuple(self.features.names)
        return replace(self.reading, label_names=label_names, feature_names=names)

    def joined(self, other: "Description") -> "Description":
        """Of both sets of data: what this one does not know comes from the other."""
        own, more = self.quantity, other.quantity
        log_base = more.log_base if own.log_base is None else own.log_base
        selections = {*(self.selections or ()), *(other.selections or ())}
        return replace(
            self,
            quantity=Quantity(own.variable or more.variable, own.units or more.units, log_base),
            label_units={**other.label_units, **self.label_units},
            is_weighted=other.is_weighted if self.is_weighted is None else self.is_weighted,
            selections=tuple(sorted(selections)) or None,
            dtype=max(self.dtype, other.dtype),
        )

    def axis_order(self, n_sample_axes: int) -> tuple[int, ...] | None:
        """The transposition from samples × features to the data's own layout, if it has one."""
        positions = self.sample_positions or ()
        ndim = n_sample_axes + len(self.features.shape)
        is_flattened = (
            self.features.cut and self.features.cut.whole.shape[len(self.features.shape) :]
        )
        if len(positions) != n_sample_axes or is_flattened:
            return None
        stored = [*positions, *(axis for axis in range(ndim) if axis not in positions)]
        return tuple(map(stored.index, range(ndim)))


def compare(
    new: Description, known: Description, names: tuple[str, str], accepted: Collection[str]
) -> Indices:
    """Stop unless `new` is the same kind of data as `known`; `names` are theirs, for messages.

    Returns the position in `new` of each feature of `known`, as `matching.lookup` does.
    """

    def differ(kind: str, own: str, theirs: str, remedy: str) -> None:
        doubt(kind, accepted, f"{names[0]} has {own}, but {names[1]} has {theirs}", remedy)

    own, theirs = new.quantity, known.quantity
    if own.variable and theirs.variable and own.variable != theirs.variable:
        arrays = f"the variable {own.variable}", theirs.variable
        differ("variable", *arrays, "choose the right one with --dataset")
    if not are_same_units(own.units, theirs.units):
        differ("units", f"values in {own.units}", theirs.units, "convert one to the other")
    for label in sorted(new.label_units.keys() & known.label_units.keys()):
        units = new.label_units[label], known.label_units[label]
        if not are_same_units(*units):
            differ("units", f"{label} in {units[0]}", units[1], "convert one to the other")
    if None not in (own.log_base, theirs.log_base) and own.log_base != theirs.log_base:
        differ("logged", _scale(own), _scale(theirs), "choose arrays on one scale with --dataset")
    if {new.is_weighted, known.is_weighted} == {True, False}:
        texts = ["weights" if each.is_weighted else "no weights" for each in (new, known)]
        differ("weights", texts[0], texts[1], "give both the same --sample-weights")
    if new.selections and known.selections:
        these, those = {*new.selections}, {*known.selections}
        if not (these <= those or those <= these):
            texts = [min(each) or "no --select" for each in (these - those, those - these)]
            differ("selection", texts[0], texts[1], "give both the same --select")

    found = matching.lookup(new.features, known.features)
    if found is None or (found == matching.ABSENT).all():
        difference = new.features.difference(known.features) or "other features"
        raise InputError(f"{names[0]} does not match {names[1]}: it has {difference}")
    return found


def refuse_repeated(found: Indices, features: Axes, name: str) -> None:
    """Stop if `compare` could not find one of these features, because its label repeats."""
    if (repeated := np.flatnonzero(found == matching.REPEATED)).size:
        raise InputError(
            f"the features of {name} must be matched by label, and the label of "
            f"{features.describe(int(repeated[0]))} is not unique; make the labels unique"
        )


def are_same_units(a: str, b: str) -> bool:
    """Two spellings, such as K and kelvin, are one unit if UDUNITS says so."""
    if not (a and b) or a == b:
        return True
    with suppress(ImportError, ValueError):  # it comes with the climate extra
        from cf_units import Unit

        return bool(Unit(a) == Unit(b))
    return False


def _scale(quantity: Quantity) -> str:
    if not (base := quantity.log_base):
        return "values that are not marked as logarithms"
    return "natural logarithms" if base == math.e else f"logarithms to base {base:g}"
