"""--variable-features"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.data.data import Data
from streampca.doubts import advice
from streampca.errors import InputError
from streampca.numerics.tally import Tally
from streampca.numerics.tiles import Tile
from streampca.steps.step import Look, Step
from streampca.types import Floats, Indices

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

    @property
    def most_features(self) -> int:
        return int(self.setting)

    def look(self, steps: tuple[Step, ...]) -> Look:
        counts = _Counts(self.log_base) if self.log_base else None
        return Look(Tally, "variance pass", "--variable-features", without="log1p", then=counts)

    def bind(self, samples: Data) -> tuple[Step, Data]:
        base = samples.described.quantity.log_base
        if not base or "logged" in samples.reading.accept:
            return self, samples
        return replace(self, by_dispersion=True, log_base=base), samples

    def learn(self, found: Tally, columns: Indices, n_features: int) -> tuple[None, Indices]:
        moments = found.moments
        variances = moments.squares / max(1, moments.count - 1)
        if not self.by_dispersion:
            return None, np.sort(columns[np.argsort(-variances, kind="stable")[: self.setting]])
        dispersions = _normalised_dispersions(moments.mean.value, variances)
        if not (ranked := -np.sort(-dispersions[~np.isnan(dispersions)])).size:
            raise InputError("no feature varies about a positive mean, so none is variable")
        # As in scanpy, all that tie with the last one stay.
        return None, columns[dispersions >= ranked[: self.setting][-1] - _TIE]


class _Counts(Step):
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
