"""--tf-idf"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.data.data import Data
from streampca.engine.run import Run
from streampca.numerics.tiles import Tile
from streampca.reductions.tallying import TallyReduction, prepared_tally
from streampca.steps.normalize_total import NormalizeTotal
from streampca.steps.step import Step
from streampca.types import FLOAT64, Floats

if TYPE_CHECKING:
    from streampca.steps.preparation import Preparation

_TOTAL = 1e4


@dataclass(frozen=True)
class TfIdf(NormalizeTotal):
    """Takes log(1 + 10⁴ · x / its sample's total / its feature's mean), as Signac does."""

    means: Floats | None = None  # of each input feature

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> Step | None:
        return cls(_TOTAL, tree.get("tf_idf_means")) if tree.get("tf_idf") else None

    def to_tree(self) -> dict[str, Any]:
        return {"tf_idf": True, "tf_idf_means": self.means}

    def needs(self, samples: Data, earlier: "Preparation") -> list[TallyReduction]:
        if self.means is not None:
            return []
        return [TallyReduction("totals pass", samples, earlier, FLOAT64)]

    def learn(self, run: Run, samples: Data, earlier: "Preparation") -> "Preparation":
        if not (passes := self.needs(samples, earlier)):
            return earlier.then(self)
        earlier, tally = prepared_tally(run, passes[0])
        tally.check()
        return earlier.then(TfIdf(_TOTAL, earlier.widened(tally.moments.mean.value, 0.0)))

    def apply(self, tile: Tile) -> None:
        assert self.means is not None
        if tile.stored.min(initial=0) < 0:
            tile.refuse(tile.stored < 0, "is negative, and --tf-idf is for counts")
        super().apply(tile)
        means = self.means[tile.columns]
        tile.scale_columns(np.divide(1, means, out=np.zeros_like(means), where=means > 0))
        tile.map(np.log1p)

    def undo(self, rows: Floats, tile: Tile) -> Floats:
        assert self.means is not None
        with np.errstate(over="raise"):
            return super().undo(np.expm1(rows) * self.means[tile.columns], tile)
