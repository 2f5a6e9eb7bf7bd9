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
from streampca.types import FLOAT64, DType, Indices, Span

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


class Variable(NamedTuple):
    """What differs between variables that lie side by side, but for their features."""

    quantity: Quantity
    sample_positions: tuple[int, ...] | None
    projection: Mapping[str, Mapping[str, Any]]


_UNKNOWN = Variable(Quantity(), None, {})


def variable_of(dataset: str) -> str:
    """The name of the array at this path, unless that says nothing of its values."""
    name = dataset.rpartition("/")[2]
    return "" if name.lower() in _ANONYMOUS else name


@dataclass(frozen=True)
class Description:
    """What one input is, or all the data behind a model or statistics. None is unknown."""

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
    variables: Mapping[str, Variable] = field(default_factory=dict)  # as `features` names them

    def by_variable(self) -> dict[str, "Description"]:
        """A description of each variable. Plain data are one variable, without a name."""
        each = {
            name: replace(
                self, features=axes, variables={}, **self.variables.get(name, _UNKNOWN)._asdict()
            )
            for name, axes in self.features.variables.items()
        }
        return each or {"": self}

    def arrays(self, stem: str) -> dict[str, tuple["Description", Span]]:
        """For an output with a value for each feature: its arrays by name, and their features.

        Each variable has one, `stem`_NAME. Where two would give one name to different axes, labels
        or projections, the later gets _NAME there too.
        """
        found, grids = {}, list[tuple[Axes, Axes]]()  # each as it is, and as it is named here
        projections = dict[str, Mapping[str, Any]]()
        spans = (span for _, _, span in self.features.by_variable())
        for (name, own), span in zip(self.by_variable().items(), spans, strict=True):
            if name:
                twins = (renamed for axes, renamed in grids if axes.is_same_grid(own.features))
                earlier = [renamed for _, renamed in grids]
                renamed = next(twins, None) or own.features.apart_from(earlier, f"_{name}")
                grids.append((own.features, renamed))
                projection = {
                    key if projections.setdefault(key, attrs) == attrs else f"{key}_{name}": attrs
                    for key, attrs in own.projection.items()
                }
                own = replace(own, features=renamed, projection=projection)
            found[f"{stem}_{name}" if name else stem] = own, span
        return found

    def attributes(self) -> dict[str, str]:
        """The CF attributes of an array of such values. Any that is unknown is empty."""
        return {"units": self.quantity.units, "grid_mapping": next(iter(self.projection), "")}

    def without_units(self) -> "Description":
        variables = {
            name: own._replace(quantity=own.quantity._replace(units=""))
            for name, own in self.variables.items()
        }
        return replace(self, quantity=self.quantity._replace(units=""), variables=variables)

    def doubt_unlike_units(self, accepted: Collection[str]) -> None:
        """Stop if the variables have different units, as the largest numbers would prevail."""
        units = [
            (n, own.quantity.units) for n, own in self.by_variable().items() if own.quantity.units
        ]
        for name, unit in units[1:]:
            if not are_same_units(unit, units[0][1]):
                problem = f"{units[0][0]} is in {units[0][1]}, but {name} is in {unit}"
                doubt("units", accepted, problem, "use --balance or --standardize")

    def fallback(self, label_names: tuple[str, ...]) -> Reading:
        """How to read new data. In a table, the same columns are features, and these are labels."""
        each = [own.names for _, own, _ in self.features.by_variable()]
        names = tuple(name for own in each if own is not None for name in own)
        whole = self.features.whole or self.features
        return replace(self.reading, label_names=label_names, feature_names=names, variants=whole)

    def joined(self, other: "Description") -> "Description":
        """A description of both sets of data. What this one lacks comes from the other."""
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
        whole = self.features.whole or self.features
        is_flattened = len(whole.shape) > len(self.features.shape)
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
    compare_values(new, known, names, accepted)
    found = matching.lookup(new.features, known.features)
    if found is None or (found == matching.ABSENT).all():
        difference = new.features.difference(known.features) or "other features"
        raise InputError(f"{names[0]} does not match {names[1]}: it has {difference}")
    return found


def compare_values(
    new: Description, known: Description, names: tuple[str, str], accepted: Collection[str]
) -> None:
    """The part of `compare` that does not look at the features."""

    def differ(kind: str, own: str, theirs: str, remedy: str) -> None:
        doubt(kind, accepted, f"{names[0]} has {own}, but {names[1]} has {theirs}", remedy)

    quantities = [(new.quantity, known.quantity)]
    for name, own_name in matching.paired_variables(new.features, known.features).items():
        pair = new.variables.get(own_name, _UNKNOWN), known.variables.get(name, _UNKNOWN)
        quantities.append((pair[0].quantity, pair[1].quantity))
    for own, theirs in quantities:
        if own.variable and theirs.variable and own.variable != theirs.variable:
            arrays = f"the variable {own.variable}", theirs.variable
            differ("variable", *arrays, "give both the same array")
        if not are_same_units(own.units, theirs.units):
            differ("units", f"values in {own.units}", theirs.units, "convert one to the other")
        if None not in (own.log_base, theirs.log_base) and own.log_base != theirs.log_base:
            scales = _scale(own), _scale(theirs)
            differ("logged", *scales, "give both an array on the same scale")
    for label in sorted(new.label_units.keys() & known.label_units.keys()):
        units = new.label_units[label], known.label_units[label]
        if not are_same_units(*units):
            differ("units", f"{label} in {units[0]}", units[1], "convert one to the other")
    if {new.is_weighted, known.is_weighted} == {True, False}:
        texts = ["weights" if each.is_weighted else "no weights" for each in (new, known)]
        differ("weights", texts[0], texts[1], "give both the same --sample-weights")
    if new.selections and known.selections:
        these, those = {*new.selections}, {*known.selections}
        if not (these <= those or those <= these):
            texts = [min(each) or "no --select" for each in (these - those, those - these)]
            differ("selection", texts[0], texts[1], "give both the same --select")


def refuse_repeated(found: Indices, features: Axes, name: str) -> None:
    """Stop if `compare` could not find one of these features, because its label repeats."""
    if (repeated := np.flatnonzero(found == matching.REPEATED)).size:
        raise InputError(
            f"the features of {name} must be matched by label, and the label of "
            f"{features.describe(int(repeated[0]))} is not unique; make the labels unique"
        )


def are_same_units(a: str, b: str) -> bool:
    """Whether two spellings, such as K and kelvin, are one unit. An empty one fits any."""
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
