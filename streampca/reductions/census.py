"""The pass that counts each raw feature's gaps."""

from collections.abc import Iterator
from functools import reduce
from operator import add

import numpy as np

from streampca.engine.planning import Capacity, Cost, PassPlan, plan_pass
from streampca.numerics.census import Census
from streampca.reductions.extent import Extent
from streampca.reductions.rows import RowReduction
from streampca.types import ROWS, Span


class CensusReduction(RowReduction[Census]):
    """Over all the features, before any step."""

    result_type = Census

    def run(self, spans: Iterator[Span], plan: PassPlan) -> Census:
        nothing = Census.of(np.empty((0, self.samples.shape[1])), None)
        with self.tiles(spans, plan) as tiles:
            return reduce(add, (Census.of(tile.dense(), tile.weights) for tile in tiles), nothing)

    def merge(self, a: Census, b: Census) -> Census:
        return a + b


def plan_census(extent: Extent, capacity: Capacity) -> PassPlan:
    whole = extent.n_features
    rows = max(1, min(2**14, 2**19 // whole))
    cost = Cost(rows, 40 * whole, 4e-9 * whole, 40 * whole, 80 * whole)
    return plan_pass("census pass", extent.layout(ROWS), cost, capacity)
