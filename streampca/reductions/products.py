"""Passes that multiply the centred data by a thin matrix."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streampca.engine.planning import Capacity, Cost, PassPlan
from streampca.numerics.centring import Mean
from streampca.numerics.noise import counting_noise_sums
from streampca.numerics.products import ProductAccumulator
from streampca.numerics.tiles import Tile
from streampca.reductions.extent import Extent
from streampca.reductions.rows import RowReduction
from streampca.types import DType, Floats


@dataclass(frozen=True)
class ProductReduction(RowReduction[Floats]):
    """Σ yᵀz over the centred rows z, with one short vector y for each row.

    If it `projects`, `factors` are directions V (d × count) and y = zV, which gives VᵀZᵀZ.
    Otherwise they are n × count, and y is their row.
    """

    origin: Mean
    factors: Floats
    projects: bool
    kept_bytes: int  # what its solver holds meanwhile

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        return _cost(extent, self.dtype, self.factors.shape[1], self.projects, self.kept_bytes)

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> Floats:
        directions = self.factors if self.projects else None
        total = ProductAccumulator(self.factors.shape[1], self.origin, self.dtype, directions)
        for tile in tiles:
            self.preparation.apply(tile)
            if self.projects:
                total.add_projected(tile)
            else:
                total.add_combined(tile, self.factors[tile.rows])
        return total.result()

    def merge(self, a: Floats, b: Floats) -> Floats:
        a += b
        return a


@dataclass(frozen=True)
class CountingNoiseReduction(RowReduction[Floats]):
    """The Poisson noise along each component of scaled counts, as `counting_noise_sums` has it."""

    components: Floats

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        count = len(self.components)
        return _cost(extent, self.dtype, count, True, kept_bytes=8 * count * extent.width)

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> Floats:
        total = np.zeros((5, len(self.components)))
        directions = np.ascontiguousarray(self.components.T)
        squares = directions**2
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


def stand_in(*shape: int) -> Floats:
    """An array that takes no memory, to plan a pass before its operand is known."""
    return np.broadcast_to(0.0, shape)


def _cost(extent: Extent, dtype: DType, count: int, projects: bool, kept_bytes: int) -> Cost:
    block, is_sparse = count * extent.width, extent.is_sparse
    operations = 2 * count * (1 + projects)
    return Cost(
        tile_lines=extent.tile_rows(dtype, 32, most=2**14 if is_sparse else 1024),
        tile_line_bytes=extent.preparing_bytes(dtype) + 32 * count,
        line_seconds=extent.entries * (3e-10 + operations / extent.product_rate(dtype)),
        partial_bytes=8 * block,
        worker_bytes=8 * block + 64 * extent.width,
        shared_bytes=(block if projects else count * extent.n_rows) * dtype.itemsize,
        kept_bytes=kept_bytes + extent.regression_bytes,
    )
