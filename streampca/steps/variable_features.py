"""--variable-features, --variable-method and --variable-by, which rank features as scanpy does."""

import copy
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import reduce
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.data import covariates
from streampca.data.data import Data
from streampca.doubts import advice, doubt
from streampca.engine.planning import Capacity, Cost, PassPlan
from streampca.engine.run import Run
from streampca.errors import InputError, require
from streampca.numerics import tally as tallies
from streampca.numerics import variability
from streampca.numerics.moments import Moments
from streampca.numerics.tally import Tally
from streampca.numerics.tiles import Tile
from streampca.reductions.extent import Extent
from streampca.reductions.rows import RowReduction
from streampca.reductions.tallying import TallyAccumulator, survey_cost
from streampca.steps.clip import Clip
from streampca.steps.log1p import Log1p
from streampca.steps.step import Step
from streampca.types import FLOAT64, Floats, Indices

if TYPE_CHECKING:
    from streampca.steps.preparation import Preparation

_BATCH = "batch"  # in `Tile.per_row`


@dataclass(frozen=True)
class VariableFeatures(Step):
    """Narrows the features that are kept, and so leaves nothing of its own to apply or to store."""

    method: str | None = None
    by: str | None = None
    follows_log1p: bool = False
    log_base: float = 0.0  # if the values are stored as logarithms
    batches: tuple[str, ...] = ("",)

    keeps_sparsity = keeps_values = is_reversible = True

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> Step | None:
        if not (count := tree.get("variable_features")):
            return None
        return cls(count, tree["variable_method"], tree["variable_by"], tree["log1p"])

    def to_tree(self) -> dict[str, Any]:
        return {}

    def bind(self, samples: Data) -> tuple[Step, Data]:
        accepted, step = samples.reading.accept, self
        base = 0.0 if "logged" in accepted else samples.described.quantity.log_base or 0.0
        method = self.method or ("dispersion" if self.follows_log1p or base else "variance")
        if method == "seurat_v3":
            require("skmisc.loess", "--variable-method seurat_v3", "scikit-misc")
        if method == "seurat_v3" and base:
            problem = (
                f"seurat_v3 is for counts, and uns/log1p says that {samples.label} holds logarithms"
            )
            doubt("logged", accepted, problem, "choose the counts with --dataset")
        if self.by:
            _, parts = covariates.named(samples, self.by)
            step = replace(step, batches=tuple(covariates.groups(samples, self.by, parts)))
            codes = covariates.source(parts, {name: code for code, name in enumerate(step.batches)})
            samples = replace(samples, covariates={**(samples.covariates or {}), _BATCH: codes})
        return replace(step, method=method, log_base=base), samples

    def needs(self, samples: Data, earlier: "Preparation") -> list["_BatchReduction"]:
        seen = earlier  # the variance is that of the values as PCA would see them
        if self.method == "seurat_v3":
            seen = replace(earlier, steps=earlier.steps[:1])
        elif self.method == "dispersion":
            seen = replace(earlier, steps=tuple(s for s in earlier.steps if type(s) is not Log1p))
            seen = seen.then(_Expm1(self.log_base)) if self.log_base else seen
        first = _BatchReduction("variance pass", samples, seen, FLOAT64, self.batches, self.by)
        return [first, first] if self.method == "seurat_v3" else [first]

    def learn(self, run: Run, samples: Data, earlier: "Preparation") -> "Preparation":
        survey = self.needs(samples, earlier)[0]
        columns, batches = survey.by_batch(run)
        if self.method == "seurat_v3":
            ranked = variability.by_median_rank(
                _clipped_variances(run, survey, columns, batches), self.setting
            )
        elif self.method == "dispersion":
            ranked = _by_dispersion(batches, self.setting, is_by_batch=bool(self.by))
        else:
            variances = np.array([variability.variances(each) for each in batches.values()])
            ranked = variability.by_votes(variances / variances.max(initial=1e-300), self.setting)
        kept = columns[np.sort(ranked)]
        steps = earlier.missing.narrowed(columns), *earlier.steps[1:]
        return replace(earlier, columns=kept, steps=steps, passed_over=np.setdiff1d(columns, kept))


def _by_dispersion(batches: Mapping[str, Moments], count: int, is_by_batch: bool) -> Indices:
    scores = np.array([variability.dispersions(each, is_by_batch) for each in batches.values()])
    if np.isnan(scores).all():
        raise InputError("no feature varies about a positive mean, so none is variable")
    if not is_by_batch:
        return np.flatnonzero(variability.is_among_largest(scores[0], count))
    is_unseen = np.array([moments.mean.value == 0 for moments in batches.values()])
    return variability.by_votes(scores, count, averaged=np.where(is_unseen, 0.0, scores))


def _clipped_variances(
    run: Run, survey: "_BatchReduction", columns: Indices, batches: Mapping[str, Moments]
) -> Floats:
    """Batches × features: the variance of clipped counts, over what their mean leads to expect."""
    kept = replace(survey.preparation, columns=columns)
    kept = replace(kept, steps=(kept.missing.narrowed(columns),))
    expected, ceilings = {}, {}
    for name, moments in batches.items():
        try:
            expected[name] = variability.expected_variances(moments)
        except ValueError as error:
            where = f" in the batch {name}" if survey.by else ""
            raise InputError(
                f"seurat_v3 cannot fit the variances to the means{where}: {error}; it needs raw "
                "counts and enough samples. Leave rare features or small batches out with --select"
            ) from None
        ceiling = moments.mean.value + np.sqrt(moments.count * expected[name])
        ceilings[name] = kept.widened(ceiling, np.inf)
    _, clipped = replace(survey, preparation=kept, ceilings=ceilings).by_batch(run)
    return np.array(
        [variability.about(clipped[name], batches[name]) / expected[name] for name in batches]
    )


@dataclass(frozen=True)
class _BatchReduction(RowReduction[dict[str, Tally]]):
    """Each feature's mean and variance in each batch, with any values above its ceiling clipped."""

    batches: tuple[str, ...]
    by: str | None
    ceilings: Mapping[str, Floats] | None = None

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        one, count = survey_cost(extent), len(self.batches)
        return replace(
            one,
            tile_line_bytes=2 * one.tile_line_bytes if self.by else one.tile_line_bytes,
            partial_bytes=count * one.partial_bytes,
            worker_bytes=count * one.worker_bytes,
            shared_bytes=8 * count * extent.n_features,
        )

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> dict[str, Tally]:
        totals: dict[str, TallyAccumulator] = {}
        for tile in tiles:
            codes = tile.per_row[_BATCH].astype(int) if self.by else np.zeros(1, int)
            for code in (found := np.unique(codes)):
                own, name = replace(tile), self.batches[code]
                if len(found) > 1:
                    own.keep_rows(codes == code)
                if name not in totals:
                    totals[name] = TallyAccumulator(self._preparation_of(name), is_survey=True)
                totals[name].add(own)
        return {name: total.result() for name, total in totals.items()}

    def merge(self, a: dict[str, Tally], b: dict[str, Tally]) -> dict[str, Tally]:
        join = self.preparation.missing.join
        return a | b | {name: tallies.merge(a[name], b[name], join) for name in a.keys() & b.keys()}

    def cache_key(self, member: int) -> tuple[Any, ...] | None:
        if self.ceilings:
            return None  # they change with any input
        return self.identity(member, [self.by] if self.by else [])

    def by_batch(self, run: Run) -> tuple[Indices, dict[str, Moments]]:
        """The features that gaps leave, and their moments in each batch of two samples or more."""
        found, join = run.reduce(self), self.preparation.missing.join
        whole = reduce(
            lambda a, b: tallies.merge(a, b, join),
            copy.deepcopy(found).values(),
            Tally.empty(diagonal=True),
        )
        whole.check()
        kept = {name: tallies.over(found[name], whole.columns).moments for name in sorted(found)}
        if not (batches := {name: each for name, each in kept.items() if each.count > 1}):
            raise InputError("there are too few samples to rank the features; a batch needs two")
        return whole.columns, batches

    def _preparation_of(self, batch: str) -> "Preparation":
        if not self.ceilings or (ceiling := self.ceilings.get(batch)) is None:
            return self.preparation
        return self.preparation.then(Clip(None, np.full(len(ceiling), -np.inf), ceiling))


class _Expm1(Step):
    """Takes logarithms to the base `setting` back to counts, whose dispersion is what ranks."""

    keeps_sparsity = True

    def apply(self, tile: Tile) -> None:
        if tile.stored.min(initial=0) < 0:
            problem = "is negative, though uns/log1p says that it is log(1 + count)"
            tile.refuse(tile.stored < 0, f"{problem}; {advice('logged')}")
        np.multiply(tile.stored, np.log(self.setting), out=tile.stored)
        tile.map(np.expm1)
