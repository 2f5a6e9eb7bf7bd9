"""A pass for the Poisson noise that lies along each component of scaled counts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streampca.engine.planning import Capacity, PassPlan, plan_pass
from streampca.numerics.noise import counting_noise_sums
from streampca.reductions.extent import Extent
from streampca.reductions.products import product_cost
from streampca.reductions.rows import RowReduction
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT64, ROWS, Floats, Span

KEY = "noise pass"


@dataclass(frozen=True)
class CountingNoiseReduction(RowReduction[Floats]):
    """Its result is `counting_noise_sums` over all the rows."""

    preparation: Preparation
    components: Floats
    result_type = np.ndarray

    def run(self, spans: Iterator[Span], plan: PassPlan) -> Floats:
        total = np.zeros((5, len(self.components)))
        directions = np.ascontiguousarray(self.components.T)
        squares = directions**2
        with self.tiles(spans, plan, self.preparation) as tiles:
            for tile in tiles:
                self.preparation.apply(tile)
                scores = tile.values @ directions
                # A count estimates its own variance, which takes the scaling twice.
                self.preparation.apply(tile)
                noise = tile.values @ squares, tile.values.sum(axis=1)
                total += counting_noise_sums(scores, *noise, tile.weights)
        return total

    def merge(self, a: Floats, b: Floats) -> Floats:
        return a + b


def plan_counting_noise(extent: Extent, count: int, capacity: Capacity) -> PassPlan:
    cost = product_cost(extent, FLOAT64, count, True, kept_bytes=8 * count * extent.width)
    return plan_pass(KEY, extent.layout(ROWS), cost, capacity)
