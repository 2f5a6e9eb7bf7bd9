"""A pass for Σ yᵀz over the rows z of the centred data, with one short vector y for each row."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streampca.engine.planning import Cost, PassPlan
from streampca.numerics.centring import Mean
from streampca.numerics.products import ProductAccumulator
from streampca.reductions.extent import Extent
from streampca.reductions.rows import RowReduction
from streampca.steps.preparation import Preparation
from streampca.types import DType, Floats, Span


@dataclass(frozen=True)
class ProductReduction(RowReduction[Floats]):
    """If it `projects`, `factors` are directions V (d × count) and y = zV, which gives VᵀZᵀZ.
    Otherwise they are n × count, and y is their row."""

    preparation: Preparation
    origin: Mean
    factors: Floats
    projects: bool
    result_type = np.ndarray

    def run(self, spans: Iterator[Span], plan: PassPlan) -> Floats:
        directions = self.factors if self.projects else None
        total = ProductAccumulator(self.factors.shape[1], self.origin, self.dtype, directions)
        with self.tiles(spans, plan, self.preparation) as tiles:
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


def product_cost(extent: Extent, dtype: DType, count: int, projects: bool, kept_bytes: int) -> Cost:
    block, is_sparse = count * extent.width, extent.is_sparse
    operations = 2 * count * (1 + projects)
    return Cost(
        tile_lines=extent.tile_rows(dtype, 16, size=2**24, most=2**14 if is_sparse else 1024),
        tile_line_bytes=extent.preparing_bytes(dtype) + 32 * count,
        line_seconds=extent.entries * (3e-10 + operations / extent.product_rate(dtype)),
        partial_bytes=8 * block,
        worker_bytes=8 * block + 64 * extent.width,
        shared_bytes=(block if projects else count * extent.n_rows) * dtype.itemsize,
        kept_bytes=kept_bytes + extent.regression_bytes,
    )
