"""The pass over blocks of columns that gives ZZᵀ, and the one that tells it about whole rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from streampca.data.data import Data
from streampca.engine.planning import Capacity, Cost, PassPlan, plan_pass
from streampca.numerics import scatter
from streampca.numerics.scatter import Scatter
from streampca.numerics.spectrum import Frame
from streampca.numerics.tiles import Dense
from streampca.reductions import Reduction
from streampca.reductions.extent import Extent, flops
from streampca.reductions.rows import RowReduction, block_reader, locating
from streampca.steps.preparation import Preparation
from streampca.types import COLUMNS, FLOAT64, ROWS, Array, DType, Floats, Matrix, Span

TILE_COLUMNS = 4096, 2**14  # the fewest and the most

RowFacts: TypeAlias = dict[str, Array]
"""What a block of columns cannot tell: the "indices" of the rows that count, their "weights", and
whatever the steps keep in `Tile.per_row`."""


@dataclass(frozen=True)
class RowFactsReduction(RowReduction[RowFacts]):
    """Its rows come in any order."""

    preparation: Preparation
    result_type = dict[str, Array]

    def run(self, spans: Iterator[Span], plan: PassPlan) -> RowFacts:
        found: RowFacts = {"indices": np.arange(0)}
        with self.tiles(spans, plan) as tiles:
            for tile in tiles:
                self.preparation.apply(tile)
                weights = np.ones(len(tile.rows)) if tile.weights is None else tile.weights
                facts = {"indices": tile.rows, "weights": weights, **tile.per_row}
                found = self.merge(found, facts)
        return found

    def merge(self, a: RowFacts, b: RowFacts) -> RowFacts:
        if not (len(a["indices"]) and len(b["indices"])):
            return a if len(a["indices"]) else b
        return {name: np.r_[a[name], b[name]] for name in a if name in b}


@dataclass(frozen=True)
class GramReduction(Reduction[Floats]):
    """ZZᵀ, with unit trace."""

    key: str
    samples: Data
    dtype: DType
    preparation: Preparation
    frame: Frame
    rows: RowFacts
    result_type = np.ndarray

    def run(self, spans: Iterator[Span], plan: PassPlan) -> Floats:
        gram = Scatter(len(self.rows["indices"]), plan.threads)
        with locating(self.samples), block_reader(self.samples.source, plan, COLUMNS) as read:
            for columns in plan.blocks.blocks_of(spans):
                block = read(columns)
                for some in columns.split_evenly(plan.tile_lines):
                    values = block[:, some.shifted(-columns.start).slice]
                    gram.add(self._standardized(values, some).T)
                del block, values
        matrix = gram.result()
        matrix *= 1 / self.frame.divisor / self.frame.unit
        return matrix

    def _standardized(self, values: Matrix, features: Span) -> Floats:
        indices, weights, columns = self.rows["indices"], self.rows["weights"], np.arange(*features)
        values = values if len(indices) == values.shape[0] else values[indices]
        values = values if isinstance(values, np.ndarray) else values.toarray()
        tile = Dense(values, indices, columns, per_row=self.rows, precision=self.dtype)
        kept = slice(*np.searchsorted(self.preparation.columns, features))
        replace(self.preparation, columns=self.preparation.columns[kept]).apply(tile)

        tile.centre_on(self.frame.origin.shift[kept])
        if self.dtype == FLOAT64:  # float32 is too coarse to show it
            tile.values -= self.frame.origin.residual[kept]
        if ((multiplier := self.frame.multiplier[kept]) != 1).any():
            tile.scale_columns(multiplier)
        if (weights != 1).any():
            tile.scale_rows(np.sqrt(weights))
        return tile.dense()

    def merge(self, a: Floats, b: Floats) -> Floats:
        a += b
        return a


def plan_row_facts(extent: Extent, capacity: Capacity) -> PassPlan:
    tile = extent.tile_rows(FLOAT64, 1), extent.preparing_bytes(FLOAT64)
    cost = Cost(*tile, 1e-9 * extent.entries, 48 * extent.n_rows)
    return plan_pass("row pass", extent.layout(ROWS), cost, capacity)


def plan_gram(extent: Extent, dtype: DType, capacity: Capacity) -> PassPlan:
    n_rows, kept_share = extent.n_rows, extent.width / extent.n_features
    scratch = scatter.scratch_bytes(n_rows, dtype)
    copies = 3 + bool(extent.regression_bytes)
    cost = Cost(
        tile_lines=int(np.clip(2**19 // n_rows, *TILE_COLUMNS)),
        tile_line_bytes=128 + n_rows * (copies * dtype.itemsize + 2),
        line_seconds=n_rows * 1e-9 + kept_share * n_rows**2 / flops(dtype),
        partial_bytes=8 * n_rows**2,
        worker_bytes=scratch,
        shared_bytes=80 * extent.n_features + 2 * extent.regression_bytes,
        thread_bytes=scratch + 2**23 if n_rows > scatter.PANEL else 0,
    )
    return plan_pass(f"{dtype} Gram pass", extent.layout(COLUMNS), cost, capacity)
