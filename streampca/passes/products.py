"""A pass for Σ yᵀz over the rows z of the centred data, with one short vector y for each row."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streampca.engine.plan import Cost, PassPlan
from streampca.numerics.centring import Mean
from streampca.numerics.products import ProductAccumulator
from streampca.passes.rows import RowPass, flops
from streampca.types import Floats, Span


@dataclass(frozen=True)
class ProductPass(RowPass[Floats]):
    """With `directions` V (d × count), y = zV and the result is VᵀZᵀZ. With `coefficients`
    (n × count), y is their row. A pass that is only planned has neither, and no origin."""

    count: int
    name: str
    kept_bytes: int = 0
    origin: Mean | None = None
    directions: Floats | None = None
    coefficients: Floats | None = None
    multiplies_twice: bool = True
    result_type = np.ndarray

    def cost(self) -> Cost:
        block, itemsize = self.count * self.width, self.dtype.itemsize
        is_sparse = self.samples.source.is_sparse
        given = block if self.multiplies_twice else self.count * self.samples.shape[0]
        rate = 3e9 if is_sparse else 0.7 * flops(self.dtype)
        return Cost(
            tile_lines=self.tile_rows(16, size=2**24, most=2**14 if is_sparse else 1024),
            tile_line_bytes=self.preparing_bytes + 32 * self.count,
            line_seconds=self.entries
            * (3e-10 + 2 * self.count * (1 + self.multiplies_twice) / rate),
            partial_bytes=8 * block,
            worker_bytes=block * (itemsize if is_sparse or itemsize < 8 else 0) + 64 * self.width,
            shared_bytes=given * itemsize,
            kept_bytes=self.kept_bytes,
        )

    def run(self, steps: Iterator[Span], plan: PassPlan) -> Floats:
        assert self.origin is not None
        total = ProductAccumulator(self.count, self.origin, self.dtype, self.directions)
        for tile in map(self.prepared, self.tiles(steps, plan)):
            if self.coefficients is None:
                total.add_projected(tile.values, tile.weights)
            else:
                total.add_combined(tile.values, self.coefficients[tile.rows])
        return total.result()

    def merge(self, a: Floats, b: Floats) -> Floats:
        a += b
        return a
