"""The steps of one job, in order, and the features that they keep.

Standardising and feature weights are linear, so they are applied to the moments instead.
"""

import functools
import hashlib
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from streampca.data.data import Data
from streampca.engine.reduction import Reduction
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.numerics.projection import Projection
from streampca.numerics.tally import Tally
from streampca.numerics.tiles import Tile
from streampca.options import FILLING_RULES, Preparing, declared
from streampca.steps.center_by import Regression
from streampca.steps.clip import Clip
from streampca.steps.filling import AtMean, FromComponents
from streampca.steps.missing import DropFeatures, DropSamples, FillMean, Missing, Refuse
from streampca.steps.step import Step, doubt_logarithms
from streampca.steps.variable_features import VariableFeatures
from streampca.types import FLOAT64, Floats, Indices


@dataclass(frozen=True)
class Preparation:
    """Takes a tile of raw rows to what PCA sees."""

    n_features: int
    columns: Indices  # the features that are kept, ascending
    steps: tuple[Step, ...]  # the rule for gaps comes first
    # What a fit has learned beside the steps, which is not stored:
    scale: Floats | None = None  # of each input feature, if a step has fixed its deviation
    passed_over: Indices | None = None  # features that a step left out by choice

    @classmethod
    def of(cls, options: Mapping[str, Any], n_features: int, columns: Indices) -> "Preparation":
        """The steps in the options of a job, or in what `to_tree` stored."""
        rule, *steps = filter(None, (kind.from_tree(options) for kind in _kinds_of_step()))
        if isinstance(rule, DropFeatures):
            flags = (step.flag for step in steps if step.needs_whole_rows)
            rule = replace(rule, hidden_from=" and ".join(flags))
        return cls(n_features, columns, (rule, *steps))

    @classmethod
    def none(cls, n_features: int) -> "Preparation":
        """A preparation that changes nothing, for a pass over raw values."""
        return cls.of({"missing": "error"}, n_features, np.arange(n_features))

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Preparation":
        preparation = cls.of(tree, tree["n_features"], tree["columns"])
        if unknown := tree.keys() - preparation.to_tree().keys():
            raise InputError(
                f"it was prepared with {', '.join(sorted(unknown))}, which this streampca does not "
                "know; upgrade it"
            )
        return preparation

    def to_tree(self) -> dict[str, Any]:
        """What files store of it. `log1p` is always there, as it was in the first format."""
        tree = {"n_features": self.n_features, "columns": self.columns, "log1p": False}
        for step in self.steps:
            tree |= {key: value for key, value in step.to_tree().items() if value is not None}
        return tree

    @property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for key, value in sorted(self.to_tree().items()):
            digest.update(key.encode())
            digest.update(value.encode() if isinstance(value, str) else np.float64(value).tobytes())
        return digest.hexdigest()[:32]

    def difference(self, other: "Preparation") -> str | None:
        """For messages: how this preparation differs from `other`; None if it does not."""
        own, others = self.to_tree(), other.to_tree()
        for key in sorted((own.keys() | others.keys()) - {"columns"}):
            if not np.array_equal(own.get(key, ()), others.get(key, ())):
                return f"{key}={own.get(key)}, not {others.get(key)}"
        if not np.array_equal(self.columns, other.columns):
            return "another selection of features"
        return None

    @property
    def missing(self) -> Missing:
        return cast(Missing, self.steps[0])

    @property
    def regression(self) -> Regression | None:
        return next((step for step in self.steps if isinstance(step, Regression)), None)

    @property
    def label_names(self) -> tuple[str, ...]:
        """The labels that the steps read, which in a table are therefore no features."""
        return self.regression.label_names if self.regression else ()

    @property
    def n_regressors(self) -> int:
        return len(self.regression.names) if self.regression else 0

    @property
    def only_refuses_gaps(self) -> bool:
        """Whether the kept features either stay as they are, or have a gap that is an error."""
        return self.missing.refuses and len(self.steps) == 1

    @property
    def only_treats_gaps(self) -> bool:
        """Whether every sample and value stays, and each gap is an error or becomes its `fills`."""
        kinds = [type(step) for step in self.steps]
        is_simple = kinds in ([Refuse], [DropFeatures], [FillMean], [FillMean, AtMean])
        return is_simple and not self.missing.iterates

    def fills(self) -> Floats:
        """For each kept feature, what takes the place of a gap; NaN if nothing does."""
        last = self.steps[-1]
        values = last.setting if isinstance(last, AtMean) else getattr(last, "fill", None)
        return np.full(len(self.columns), np.nan) if values is None else values[self.columns]

    @property
    def keeps_values(self) -> bool:
        return all(step.keeps_values for step in self.steps)

    @property
    def keeps_sparsity(self) -> bool:
        return all(step.keeps_sparsity for step in self.steps)

    @property
    def needs_whole_rows(self) -> bool:
        return any(step.needs_whole_rows for step in self.steps)

    @property
    def counts_all_features(self) -> bool:
        return any(step.counts_all_features for step in self.steps)

    @property
    def keeps_units(self) -> bool:
        return all(step.keeps_units for step in self.steps)

    @property
    def scales_samples(self) -> bool:
        """Whether each sample is divided by a total of its own, which its scores do not hold."""
        return any(step.counts_all_features and not step.keeps_units for step in self.steps)

    def then(self, step: Step) -> "Preparation":
        return replace(self, steps=(*self.steps, step))

    def expected(self, position: int | None = None) -> "Preparation":
        """For plans: the steps before this position, with as many features as they will keep."""
        steps = self.steps[:position]
        most = next((step.setting for step in steps if isinstance(step, VariableFeatures)), None)
        return replace(self, columns=self.columns[:most], steps=steps)

    def needs(self, samples: Data) -> list[tuple[Step, Reduction[Any]]]:
        """The passes that `learned` is expected to make, each with the step that needs it."""
        return [
            (step, reduction)
            for position, step in enumerate(self.steps)
            for reduction in step.needs(samples, self.expected(position))
        ]

    def learned(self, run: Run, samples: Data) -> "Preparation":
        """The preparation, once its steps have made the passes that they need."""
        preparation = replace(self, steps=())
        for step in self.steps:
            preparation = step.learn(run, samples, preparation)
        return preparation

    def bound(self, samples: Data) -> "tuple[Preparation, Data]":
        steps = [*self.steps]
        for position, step in enumerate(steps):
            steps[position], samples = step.bind(samples)
        return replace(self, steps=tuple(steps)), samples

    def after_pass(self, tally: Tally) -> "tuple[Preparation, Tally]":
        """The preparation with the features that a pass kept, and the tally of what PCA sees.

        Any regression is fitted from the tally, which is then that of the residuals.
        """
        steps = self.steps
        if regression := self.regression:
            fitted, tally = regression.settle(tally)
            steps = tuple(fitted if step is regression else step for step in steps)
        return replace(self, columns=tally.columns, steps=steps), tally

    def check(self, samples: Data) -> None:
        """Stop if a step cannot, or probably should not, be taken on these samples."""
        for step in self.steps:
            doubt_logarithms(step, samples)
        if self.regression:
            self.regression.check(samples)

    def with_rule(self, rule: str, mean: Floats) -> "Preparation":
        """A model's preparation with another rule for gaps. `mean` is of the prepared features."""
        own, *steps = self.steps
        if rule == own.setting:
            return self
        if rule not in FILLING_RULES:
            return replace(self, steps=(Missing.from_tree({"missing": rule}), *steps))
        if self.regression:
            steps = [replace(s, fills_gaps=True) if s is self.regression else s for s in steps]
        elif rule == "mean":
            steps.insert(sum(not isinstance(step, Clip) for step in steps), AtMean(mean))
        return replace(self, steps=(FillMean(rule, np.zeros(self.n_features)), *steps))

    def without_means(self, rule: str) -> "Preparation":
        """A model's preparation with this rule for gaps, set to learn the means of other data."""
        fills_gaps, steps = rule in FILLING_RULES, list[Step]()
        for step in self.steps[1:]:
            if isinstance(step, Regression):
                steps.append(type(step)(step.setting, fills_gaps=fills_gaps, shares=step.shares))
            else:
                steps.append(step.movable() if isinstance(step, Clip) else step)
        first = self.missing
        if fills_gaps:
            first = FillMean(rule, keeps_empty=True)
        elif rule != first.setting:
            first = Missing.from_tree({"missing": rule})
        return replace(self, steps=(first, *steps))

    def filling_from(
        self, projection: Projection, noise: float, shrinks: bool = False
    ) -> "Preparation":
        """Under --missing iterate, with a last step that fills gaps from these components."""
        if self.missing.setting != "iterate":
            return self
        return self.then(FromComponents(noise, projection, self.columns, shrinks))

    def lacking(self, absent: Indices) -> "Preparation":
        """A model's preparation for data that lack these features. Unused ones drop no sample."""
        rule = self.missing
        if not (absent.size and isinstance(rule, DropSamples) and rule.complete is not None):
            return self
        complete = np.union1d(np.setdiff1d(rule.complete, absent), self.columns)
        return replace(self, steps=(rule.narrowed(complete), *self.steps[1:]))

    def widen(self, tile: Tile) -> None:
        """Bring a tile to the type that the steps work in, before any gap is closed.

        Steps work in float64, so that a value is rounded only once it is centred.
        """
        tile.widen(tile.precision if self.keeps_values else FLOAT64)
        if self.regression:
            self.regression.count_gaps(tile)

    def screen(self, tile: Tile) -> None:
        """Leave only the kept features, without gaps, and what steps need to know of the others."""
        self.widen(tile)
        for step in self.steps:
            step.screen(tile, self.columns)
        tile.keep_columns(self.columns)

    def apply(self, tile: Tile) -> None:
        """Take a tile through the steps, in place. Centre it next, since that may find a gap."""
        if not self.needs_whole_rows:  # then gaps in other features, such as land, need no closing
            tile.keep_columns(self.columns)
        if self.only_refuses_gaps:
            tile.check = functools.partial(self.screen, replace(tile, room=None))
            return
        self.screen(tile)
        for step in self.steps:
            step.apply(tile)

    def undo(self, rows: Floats, tile: Tile) -> Floats:
        """Back through the steps, with what `tile` knows of the rows. Features left out are NaN."""
        for step in reversed(self.steps):
            if (earlier := step.undo(rows, tile)) is None:
                break
            rows = earlier
        return self.widened(rows, np.nan)

    def widened(self, values: Floats, fill: float) -> Floats:
        """Values of the kept features, spread over all the features along the last axis."""
        if len(self.columns) == self.n_features:
            return values
        wide = np.full((*values.shape[:-1], self.n_features), fill)
        wide[..., self.columns] = values
        return wide


@functools.cache
def _kinds_of_step() -> list[type[Step]]:
    names = [f"{name}:{option.step}" for name, option in declared(Preparing).items() if option.step]
    return [pkgutil.resolve_name(f"streampca.steps.{name}") for name in names]
