"""The passes that learn what to put in gaps: each feature's mean, or its regression."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.engine.planning import Capacity, Cost, PassPlan
from streampca.numerics.census import Census
from streampca.numerics.gapped_regression import NormalEquations, Pairs
from streampca.numerics.tiles import Tile
from streampca.reductions.extent import Extent
from streampca.reductions.rows import RowReduction

_TILE_VALUES = 2**19


class CensusReduction(RowReduction[Census]):
    """Counts the gaps of all the features, before any step."""

    needs_all_features = True

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        whole = extent.n_features
        rows = max(1, min(2**14, _TILE_VALUES // whole))
        return Cost(rows, 40 * whole, 4e-9 * whole, 40 * whole, 80 * whole)

    def cache_key(self, member: int) -> tuple[Any, ...] | None:
        return self.identity(member, ())

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> Census:
        total = Census.of(np.empty((0, self.samples.shape[1])), None)
        for tile in tiles:
            total += Census.of(tile.dense(), tile.weights)
        return total

    def merge(self, a: Census, b: Census) -> Census:
        return a + b


@dataclass(frozen=True)
class GappedReduction(RowReduction[NormalEquations | None]):
    """Each feature's normal equations, over the rows that have it; None if no row has weight.

    Its preparation ends with the regression.
    """

    pairs: Pairs

    needs_all_features = True

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        whole = extent.n_features
        result = 8 * extent.width * (self.pairs.count + extent.preparation.n_regressors)
        rows = max(16, min(2**14, _TILE_VALUES // whole))
        return Cost(rows, 64 * whole + 512, 1e-8 * whole, result, 2 * result, kept_bytes=2**25)

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> NormalEquations | None:
        total = None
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
