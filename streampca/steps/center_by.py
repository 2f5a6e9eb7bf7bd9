"""--center-by and --regress-out: one least-squares fit with an intercept, and its residuals.

Until the fit is known, tiles only carry their design into pass one, whose moments then give it.
"""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.data import counts, covariates, dates
from streampca.data.data import Data
from streampca.data.labels import Label
from streampca.engine.reduction import Reduction
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.numerics.centring import Mean
from streampca.numerics.design import Design
from streampca.numerics.gapped_regression import NormalEquations, Pairs
from streampca.numerics.moments import Moments
from streampca.numerics.regression import Crossed
from streampca.numerics.tally import Tally
from streampca.numerics.tiles import Tile
from streampca.options import FILLING_RULES
from streampca.reductions.counts import counted_in
from streampca.reductions.gaps import GappedReduction
from streampca.steps.missing import FillMean
from streampca.steps.step import Step
from streampca.types import FLOAT64, Floats, Indices, Mask

if TYPE_CHECKING:
    from streampca.steps.preparation import Preparation

_CALENDAR = re.compile(r"(.+) in the (\w+) calendar")
_OPTIONS = "center_by", "regress_out"
_MISSING = "samples.missing"
_FIT = "regressor_origin", "coefficients", "regressed_columns"
# What is left of a feature that the terms explain wholly is rounding, below these shares of:
_ROUNDING_IN_MOMENTS = 1e-13  # its squares about its mean
_ROUNDING_IN_VALUES = 1e-24  # its squares about zero


@dataclass(frozen=True)
class Regression(Step):
    """`setting` holds the labels of groups, and those of numbers.

    The regressors are the intercept, the numbers, and then each group, named as `label=value`.
    """

    names: tuple[str, ...] = ()
    origin: Floats | None = None  # for each regressor: what a number is measured from
    coefficients: Floats | None = None  # regressors × `columns`
    columns: Indices | None = None
    rounding: Floats | None = None  # each feature's squares that count as none
    fills_gaps: bool = False  # with what it predicts, under --missing mean
    centres: Floats | None = None  # for each regressor: a typical value of a number, or else zero
    shares: str | None = None  # as JSON: for each regressor that is a share, its features

    keeps_sparsity = keeps_units = is_reversible = True

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> Step | None:
        labels = json.loads(tree["regression"]) if "regression" in tree else tree
        groups, numbers = (tuple(sorted({*(labels.get(key) or ())})) for key in _OPTIONS)
        kind = _OnCounts if any(map(_is_counted, numbers)) else Regression
        names = tuple(json.loads(tree.get("regressors", "[]")))
        if not (groups or numbers):
            return None
        is_stored = "regression" in tree
        fills_gaps = bool(tree.get("fills_gaps")) if is_stored else tree["missing"] in FILLING_RULES
        origin, coefficients, columns = map(tree.get, _FIT)
        step = kind((groups, numbers), names, origin, coefficients, columns, fills_gaps=fills_gaps)
        return replace(step, shares=tree.get("shares"))

    def to_tree(self) -> dict[str, Any]:
        """Statistics have no fit yet, and their groups may differ."""
        tree = {
            "regression": json.dumps(dict(zip(_OPTIONS, self.setting, strict=True))),
            "shares": self.shares,
        }
        if self.coefficients is None:
            return tree
        fit = dict(zip(_FIT, (self.origin, self.coefficients, self.columns), strict=True))
        return {
            **tree,
            "regressors": json.dumps(self.names),
            **fit,
            "fills_gaps": self.fills_gaps or None,
        }

    @property
    def label_names(self) -> tuple[str, ...]:
        return *self.setting[0], *self.setting[1]

    def check(self, samples: Data) -> None:
        """Stop if a label is unknown, without reading any."""
        for name in self.label_names:
            if not _is_counted(name):
                covariates.named(samples, name)
        if counted := [*filter(_is_counted, self.setting[0])]:
            raise InputError(f"{counted[0]} makes no groups; remove it with --regress-out")

    def bind(self, samples: Data) -> tuple[Step, Data]:
        """Reads the labels once, so that a gap or a new group is refused before any data are."""
        is_fitted = self.coefficients is not None
        fitted = [_CALENDAR.fullmatch(name) for name in self.names if is_fitted]
        calendars = {found[1]: found[2] for found in fitted if found}

        def labelled(names: Iterable[str]) -> dict[str, list[Label]]:
            """These labels, by their full names or by those that the model has for them."""
            found = {name: covariates.named(samples, name, calendars.get(name)) for name in names}
            return {name if is_fitted else full: own for name, (full, own) in found.items()}

        groups = dict(sorted(labelled(self.setting[0]).items()))
        numbers = labelled(name for name in self.setting[1] if not _is_counted(name))
        setting = tuple(groups), tuple(sorted([*numbers, *filter(_is_counted, self.setting[1])]))
        names, typical = ["intercept"], [0.0]
        for name in setting[1]:
            is_stored = name in numbers
            names.append(_number_name(name, numbers[name]) if is_stored else name)
            typical.append(covariates.middle(samples, name, numbers[name]) if is_stored else 0.0)
        for name, parts in groups.items():
            names += [f"{name}={value}" for value in covariates.groups(samples, name, parts)]
        if is_fitted:
            self._refuse_unknown(names, samples)
            names = [*self.names]

        sources = {_key(name): covariates.source(parts) for name, parts in numbers.items()}
        for name, parts in groups.items():
            prefix = f"{name}="
            codes = {n.removeprefix(prefix): i for i, n in enumerate(names) if n.startswith(prefix)}
            sources[_key(prefix)] = covariates.source(parts, codes)
        centres = np.append(typical, np.zeros(len(names) - len(typical)))
        bound = replace(self, setting=setting, names=tuple(names), centres=centres)
        return bound, replace(samples, covariates={**(samples.covariates or {}), **sources})

    def _refuse_unknown(self, names: list[str], samples: Data) -> None:
        if new := sorted({*names} - {*self.names}):
            more = f" and {len(new) - 1:,} more" if new[1:] else ""
            raise InputError(
                f"{samples.label} has {new[0]}{more}, which the model was not fitted on, so there "
                "is nothing to remove; fit on such samples too, leave them out with --select, or "
                "transform them with --recenter"
            )

    def count_gaps(self, tile: Tile) -> None:
        """Look at a raw tile, before the rule for gaps has closed them."""

    def _design(self, tile: Tile) -> Design:
        groups, numbers = self.setting
        places = np.zeros((len(tile.rows), 1 + len(numbers) + len(groups)), np.intp)
        values = np.ones(places.shape)
        for term, name in enumerate(numbers, 1):
            origin = 0.0 if self.origin is None else self.origin[term]
            places[:, term], values[:, term] = term, tile.per_row[_key(name)] - origin
        for term, name in enumerate(groups, 1 + len(numbers)):
            places[:, term] = tile.per_row[_key(f"{name}=")]
        return Design(self.names, self._is_number[: places.shape[1]], places, values)

    def apply(self, tile: Tile) -> None:
        if self.coefficients is None:
            tile.design = self._design(tile)
            return
        design, coefficients = self._design(tile), self._of(self.coefficients, tile.columns)
        if self.fills_gaps and (gaps := tile.gap_places()) is not None:
            np.copyto(tile.stored, tile.fitted(design, coefficients), where=gaps)
        tile.subtract(design, coefficients)

    @property
    def flag(self) -> str:
        return "--regress-out" if self.setting[1] else "--center-by"

    def needs(self, samples: Data, earlier: "Preparation") -> list[Reduction[Any]]:
        """Where there are gaps, each feature has its own rows, and so its own equations."""
        rule = earlier.missing
        if not (self.fills_gaps and isinstance(rule, FillMean) and rule.has_gaps):
            return []
        designed = earlier.then(replace(self, origin=self.centres))
        return [GappedReduction("regression pass", samples, designed, FLOAT64, self._pairs)]

    def learn(self, run: Run, samples: Data, earlier: "Preparation") -> "Preparation":
        if not (passes := self.needs(samples, earlier)):
            return earlier.then(self)
        equations: NormalEquations = run.reduce(passes[0])
        fit = replace(
            self,
            origin=self.centres,
            coefficients=equations.solved(self._pairs),
            columns=earlier.columns,
            rounding=_ROUNDING_IN_VALUES * equations.squares,
        )
        return earlier.then(fit)

    @property
    def _pairs(self) -> Pairs:
        groups, numbers = self.setting
        sizes = [sum(name.startswith(f"{label}=") for name in self.names) for label in groups]
        return Pairs((1, *[1] * len(numbers), *sizes))

    def undo(self, rows: Floats, tile: Tile) -> Floats | None:
        assert self.coefficients is not None
        if not tile.per_row:  # scores without their labels
            return None
        rows += self._design(tile).matrix() @ self._of(self.coefficients, tile.columns)
        return rows

    def settle(self, tally: Tally) -> tuple[Step, Tally]:
        """The fitted step and the moments of the residuals, from those of a pass."""
        moments, step = tally.moments, self
        if (crossed := moments.crossed) is None:  # the rows were residuals already
            if self.rounding is not None:
                _silence(moments.scatter, moments.squares <= self._of(self.rounding, tally.columns))
            return self, replace(tally, n_terms=self._n_terms)
        if self.coefficients is None:
            step = self._fitted(moments, crossed, tally.columns)
        assert step.coefficients is not None
        crossed, coefficients = crossed.over(step.names), step._of(step.coefficients, tally.columns)
        mean: Floats = np.zeros(len(tally.columns))
        if step is self:
            mean = moments.mean - Mean(coefficients[0], crossed.mean.value[1:] @ coefficients[1:])
        scatter = crossed.removed_from(moments.scatter, coefficients)
        left = Moments(moments.count, Mean(mean, 0 * mean), scatter)
        cancelled = np.maximum(moments.squares - left.squares, 0)
        _silence(scatter, left.squares <= _ROUNDING_IN_MOMENTS * moments.squares)
        return step, replace(tally, moments=left, cancelled=cancelled, n_terms=step._n_terms)

    def _fitted(self, moments: Moments, crossed: Crossed, columns: Indices) -> "Regression":
        """Groups whose samples all went, or weigh nothing, were not seen."""
        first = 1 + len(self.setting[1])
        seen = (crossed.names[first + at] for at in np.flatnonzero(crossed.mean.value[first:] > 0))
        step = replace(self, names=(*crossed.names[:first], *sorted(seen)), columns=columns)
        if odd := [name for name in step.names[first:] if "=" not in name]:
            raise InputError(f"the statistics mix calendars: {odd[0]}, and {step.names[1:first]}")
        crossed = crossed.over(step.names)
        coefficients, origin = crossed.slopes(), crossed.mean.shift * step._is_number
        coefficients[0] = (
            moments.mean.value - (crossed.mean - Mean(origin, 0 * origin)) @ coefficients
        )
        rounding = _ROUNDING_IN_VALUES * (moments.squares + moments.count * moments.mean.value**2)
        return replace(step, origin=origin, coefficients=coefficients, rounding=rounding)

    @property
    def _n_terms(self) -> int:
        """A label's groups add up to the intercept."""
        return len(self.names) - len(self.setting[0])

    @cached_property
    def _is_number(self) -> Mask:
        """Which regressors are numbers, and neither the intercept nor a group."""
        places = np.arange(len(self.names))
        return (places > 0) & (places <= len(self.setting[1]))

    def _of(self, values: Floats, columns: Indices) -> Floats:
        """Along the last axis, from the features that were fitted to some of them."""
        assert self.columns is not None
        is_all = len(columns) == len(self.columns)
        return values if is_all else values.take(np.searchsorted(self.columns, columns), axis=-1)


class _OnCounts(Regression):
    """With a regressor that is counted in each raw row, over all its features."""

    needs_whole_rows = counts_all_features = True

    def screen(self, tile: Tile, kept: Indices) -> None:
        for name in filter(_is_counted, self.setting[1]):
            self._count(tile, name)

    def count_gaps(self, tile: Tile) -> None:
        if _MISSING in self.setting[1]:
            self._count(tile, _MISSING)

    def _count(self, tile: Tile, name: str) -> None:
        if _key(name) not in tile.per_row:
            counted = counted_in(tile, name, self._shared_columns.get(name))
            tile.per_row[_key(name)] = np.where(np.isnan(counted), 0.0, counted)

    @cached_property
    def _shared_columns(self) -> dict[str, Indices]:
        return {name: np.array(own) for name, own in json.loads(self.shares or "{}").items()}


def shares_in(samples: Data, names: Iterable[str]) -> str | None:
    """What `Regression.shares` is to hold, for these labels of --regress-out."""
    found, wider = {}, samples.with_every_name
    for name in filter(counts.is_share, names):
        wanted = counts.named_columns(name, wider.features) if wider else None
        try:
            found[name] = counts.named_columns(name, samples.features).tolist()
        except InputError:
            if wanted is None:
                raise
        if wanted is not None and len(found.get(name, ())) < len(wanted):
            raise InputError(
                f"--regress-out {name} counts features that --select leaves out; keep them, or "
                "leave them out of the components alone, with --features"
            )
    return json.dumps(found, sort_keys=True) if found else None


def _is_counted(name: str) -> bool:
    return counts.side_of(name) == "samples"


def _key(name: str) -> str:
    """In `Tile.per_row`, which a checkpoint may store: there a slash would start a group."""
    return f"label {name}".replace("/", "|")


def _number_name(name: str, parts: list[Label]) -> str:
    """A time is measured in its calendar, so that is a part of its name."""
    calendars = sorted({dates.calendar_kind(part) if part.is_time else "" for part in parts})
    if any((part.is_text and not part.is_decimal) or part.categories is not None for part in parts):
        raise InputError(
            f"{name} holds text or categories, so it has no slope; remove it with --center-by"
        )
    if len(calendars) > 1:
        kinds = " and ".join(calendar or "none" for calendar in calendars)
        raise InputError(f"the inputs mix the calendars {kinds} in {name}; convert them to one")
    return f"{name} in the {calendars[0]} calendar" if calendars[0] else name


def _silence(scatter: Floats, constant: Mask) -> None:
    """Zero the scatter of constant features, whose rounding errors standardising would blow up."""
    scatter[constant] = scatter[..., constant] = 0.0
