"""The pass over blocks of columns that gives ZZᵀ, and the one that tells it about whole rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from streampca.data.arrays import StoredArray
from streampca.data.data import Data
from streampca.engine.planning import Capacity, Cost, PassPlan, plan_pass
from streampca.engine.reduction import Reduction
from streampca.numerics import scatter
from streampca.numerics.scatter import Scatter
from streampca.numerics.spectrum import Space
from streampca.numerics.tiles import Dense, Tile
from streampca.reductions.extent import Extent, flops
from streampca.reductions.rows import RowReduction, block_reader, locating
from streampca.types import COLUMNS, FLOAT64, Array, DType, Floats, Matrix, Span

if TYPE_CHECKING:
    from streampca.steps.preparation import Preparation

TILE_COLUMNS = 4096, 2**14  # the fewest and the most

RowFacts: TypeAlias = dict[str, Array]
"""What a block of columns cannot tell: the "indices" of the rows that count, their "weights", and
whatever the steps keep in `Tile.per_row`."""


class RowFactsReduction(RowReduction[RowFacts]):
    """Gathers the `RowFacts`, with the rows in any order."""

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        tile = extent.tile_rows(FLOAT64, 1), extent.preparing_bytes(FLOAT64)
        return Cost(*tile, 1e-9 * extent.entries, 48 * extent.n_rows)

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> RowFacts:
        found: RowFacts = {"indices": np.arange(0)}
        for tile in tiles:
            self.preparation.apply(tile)
            weights = np.ones(len(tile.rows)) if tile.weights is None else tile.weights
            found = self.merge(found, {"indices": tile.rows, "weights": weights, **tile.per_row})
        return found

    def merge(self, a: RowFacts, b: RowFacts) -> RowFacts:
        if not (len(a["indices"]) and len(b["indices"])):
            return a if len(a["indices"]) else b
        return {name: np.r_[a[name], b[name]] for name in a if name in b}


@dataclass(frozen=True)
class GramReduction(Reduction[Floats]):
    """ZZᵀ, with unit trace."""

    name: str
    samples: Data
    preparation: "Preparation"
    dtype: DType
    space: Space
    rows: RowFacts

    def plan(self, capacity: Capacity) -> PassPlan:
        extent, dtype = Extent.of(self.samples, self.preparation), self.dtype
        n_rows, kept_share = extent.n_rows, extent.width / extent.n_features
        scratch = scatter.scratch_bytes(n_rows, dtype)
        copies = 4 if extent.regression_bytes else 3
        cost = Cost(
            tile_lines=int(np.clip(2**19 // n_rows, *TILE_COLUMNS)),
            tile_line_bytes=128 + n_rows * (copies * dtype.itemsize + 2),
            line_seconds=n_rows * 1e-9 + kept_share * n_rows**2 / flops(dtype),
            partial_bytes=8 * n_rows**2,
            worker_bytes=scratch,
            shared_bytes=80 * extent.n_features + 2 * extent.regression_bytes,
            thread_bytes=scratch + 2**23 if n_rows > scatter.PANEL else 0,
        )
        return plan_pass(self.name, extent.layout(COLUMNS), cost, capacity)

    def inputs(self, spans: list[Span]) -> list[StoredArray]:
        return [array for member in self.samples.members for array in member.arrays]

    def task(self, spans: Iterator[Span], plan: PassPlan) -> Floats:
        gram = Scatter(len(self.rows["indices"]), plan.threads)
        with locating(self.samples), block_reader(self.samples.source, plan, COLUMNS) as read:
            for columns in plan.blocks.blocks_of(spans):
                block = read(columns)
                for some in columns.split_evenly(plan.tile_lines):
                    values = block[:, some.shifted(-columns.start).slice]
                    gram.add(self._standardized(values, some).T)
                del block, values
        matrix = gram.result()
        matrix *= 1 / self.space.divisor / self.space.unit
        return matrix

    def _standardized(self, values: Matrix, features: Span) -> Floats:
        indices, weights, columns = self.rows["indices"], self.rows["weights"], np.arange(*features)
        values = values if len(indices) == values.shape[0] else values[indices]
        values = values if isinstance(values, np.ndarray) else values.toarray()
        tile = Dense(values, indices, columns, per_row=self.rows, precision=self.dtype)
        kept = slice(*np.searchsorted(self.preparation.columns, features))
        replace(self.preparation, columns=self.preparation.columns[kept]).apply(tile)

        tile.centre_on(self.space.origin.shift[kept])
        if self.dtype == FLOAT64:  # float32 is too coarse to show it
            tile.values -= self.space.origin.residual[kept]
        if ((multiplier := self.space.multiplier[kept]) != 1).any():
            tile.scale_columns(multiplier)
        if (weights != 1).any():
            tile.scale_rows(np.sqrt(weights))
        return tile.dense()

    def merge(self, a: Floats, b: Floats) -> Floats:
        a += b
        return a
