"""--variable-features"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.data.data import Data
from streampca.doubts import advice
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.numerics.moments import Moments
from streampca.numerics.tiles import Tile
from streampca.reductions.tallying import TallyReduction, tallied
from streampca.steps.log1p import Log1p
from streampca.steps.step import Step
from streampca.types import FLOAT64, Floats, Indices

if TYPE_CHECKING:
    from streampca.steps.preparation import Preparation

_BINS = 20
_TIE = 1e-9


@dataclass(frozen=True)
class VariableFeatures(Step):
    """Narrows the features that are kept, and so leaves nothing of its own to apply or to store."""

    by_dispersion: bool = False
    log_base: float = 0.0  # if the values are stored as logarithms

    keeps_sparsity = keeps_values = is_reversible = True

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> Step | None:
        count = tree.get("variable_features")
        return cls(count, tree["log1p"]) if count else None

    def to_tree(self) -> dict[str, Any]:
        return {}

    def bind(self, samples: Data) -> tuple[Step, Data]:
        base = samples.described.quantity.log_base
        if not base or "logged" in samples.reading.accept:
            return self, samples
        return replace(self, by_dispersion=True, log_base=base), samples

    def needs(self, samples: Data, earlier: "Preparation") -> list[TallyReduction]:
        counts = replace(earlier, steps=tuple(s for s in earlier.steps if not isinstance(s, Log1p)))
        if self.log_base:
            counts = counts.then(_Expm1(self.log_base))
        return [TallyReduction("variance pass", samples, counts, FLOAT64)]

    def learn(self, run: Run, samples: Data, earlier: "Preparation") -> "Preparation":
        _, tally = tallied(run, self.needs(samples, earlier)[0])
        tally.check()
        kept = tally.columns[self._most_variable(tally.moments)]
        steps = earlier.missing.narrowed(tally.columns), *earlier.steps[1:]
        passed_over = np.setdiff1d(tally.columns, kept)
        return replace(earlier, columns=kept, steps=steps, passed_over=passed_over)

    def _most_variable(self, moments: Moments) -> Indices:
        variances = moments.squares / max(1, moments.count - 1)
        if not self.by_dispersion:
            return np.sort(np.argsort(-variances, kind="stable")[: self.setting])
        dispersions = _normalised_dispersions(moments.mean.value, variances)
        if not (ranked := -np.sort(-dispersions[~np.isnan(dispersions)])).size:
            raise InputError("no feature varies about a positive mean, so none is variable")
        # As in scanpy, all that tie with the last one stay.
        return np.flatnonzero(dispersions >= ranked[: self.setting][-1] - _TIE)


class _Expm1(Step):
    """Takes logarithms to the base `setting` back to counts, whose dispersion is what ranks."""

    keeps_sparsity = True

    def apply(self, tile: Tile) -> None:
        if tile.stored.min(initial=0) < 0:
            problem = "is negative, though uns/log1p says that it is log(1 + count)"
            tile.refuse(tile.stored < 0, f"{problem}; {advice('logged')}")
        np.multiply(tile.stored, np.log(self.setting), out=tile.stored)
        tile.map(np.expm1)


def _normalised_dispersions(means: Floats, variances: Floats) -> Floats:
    """z-scores of log(variance / mean) within bins of equal width in log1p(mean).

    NaN for a feature that has none, and 1 for one that is alone in its bin.
    """
    with np.errstate(all="ignore"):
        dispersions, levels = np.log(variances / means), np.log1p(means)
        edges = np.linspace(levels.min(), levels.max(), _BINS + 1)[1:-1]
        bins, scores = np.searchsorted(edges, levels), np.full(len(means), np.nan)
        for number in range(_BINS):
            own = dispersions[inside := (bins == number) & np.isfinite(dispersions)]
            scores[inside] = (own - own.mean()) / own.std(ddof=1) if len(own) > 1 else 1.0
    return np.where(np.isfinite(scores), scores, np.nan)
