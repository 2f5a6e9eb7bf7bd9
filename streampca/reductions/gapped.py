"""The pass that fits a regression to features with gaps, so that it can fill them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streampca.engine.planning import Capacity, Cost, PassPlan, plan_pass
from streampca.numerics.gapped_regression import NormalEquations, Pairs
from streampca.numerics.tiles import Tile
from streampca.reductions.extent import Extent
from streampca.reductions.rows import RowReduction
from streampca.steps.preparation import Preparation
from streampca.types import ROWS, Span

_TILE_VALUES = 2**19


@dataclass(frozen=True)
class GappedReduction(RowReduction[NormalEquations | None]):
    """Its preparation ends with the regression. Rows that all weigh nothing give None."""

    preparation: Preparation
    pairs: Pairs

    result_type = NormalEquations

    def run(self, spans: Iterator[Span], plan: PassPlan) -> NormalEquations | None:
        total = None
        with self.tiles(spans, plan) as tiles:
            for tile in tiles:
                total = self.merge(total, self._sums(tile))
        return total

    def _sums(self, tile: Tile) -> NormalEquations:
        self.preparation.apply(tile)
        assert tile.design is not None
        values, gaps = tile.dense(), tile.gap_places()
        present = np.ones(values.shape, bool) if gaps is None else tile.holding(gaps).dense() == 0
        weights = np.ones(len(values)) if tile.weights is None else tile.weights
        return NormalEquations.of(values, present, weights, tile.design, self.pairs)

    def merge(self, a: NormalEquations | None, b: NormalEquations | None) -> NormalEquations | None:
        return a + b if a and b else a or b


def plan_gapped(name: str, extent: Extent, pairs: Pairs, capacity: Capacity) -> PassPlan:
    whole, result = (
        extent.n_features,
        8 * extent.width * (pairs.count + extent.preparation.n_regressors),
    )
    rows = max(16, min(2**14, _TILE_VALUES // whole))
    cost = Cost(rows, 64 * whole + 512, 1e-8 * whole, result, 2 * result, kept_bytes=2**25)
    return plan_pass(name, extent.layout(ROWS), cost, capacity)
