"""The pass that counts in each row and feature, for the conditions of --select on those counts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streampca.data.conditions import Condition
from streampca.data.picked import Picked
from streampca.engine.planning import Capacity, Cost, PassPlan
from streampca.numerics.tiles import Tile
from streampca.reductions.extent import Extent
from streampca.reductions.rows import RowReduction
from streampca.types import FLOAT64, Array, Floats


@dataclass(frozen=True)
class Counts:
    """The samples that meet the conditions, and what each feature has in those."""

    bits: Array  # as `Picked` has them
    nonzero: Floats
    ranges: Floats  # for each condition, the least and the most that was counted


@dataclass(frozen=True)
class CountingReduction(RowReduction[Counts]):
    """Over raw rows, whatever their weights."""

    conditions: tuple[Condition, ...]  # on samples

    needs_all_features = True

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        return Cost(
            tile_lines=extent.tile_rows(FLOAT64, 1, size=2**21),
            tile_line_bytes=3 * extent.preparing_bytes(FLOAT64) + int(16 * extent.entries),
            line_seconds=6e-9 * extent.entries,
            partial_bytes=extent.n_rows // 4 + 32 * extent.n_features,
        )

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> Counts:
        bits, nonzero = Picked.blank(self.samples.shape[0]), np.zeros(self.samples.shape[1])
        ranges = np.tile([np.inf, -np.inf], (len(self.conditions), 1))
        for tile in tiles:
            keep = np.ones(len(tile.rows), bool)
            for ends, condition in zip(ranges, self.conditions, strict=True):
                counted = tile.counted(condition.name.partition(".")[2], axis=1)
                ends[:] = counted.min(initial=ends[0]), counted.max(initial=ends[1])
                keep &= condition.holds(counted)
            if not keep.all():
                tile.keep_rows(keep)
            Picked.mark(bits, tile.rows)
            nonzero += tile.counted("nonzero", axis=0)
        return Counts(bits, nonzero, ranges)

    def merge(self, a: Counts, b: Counts) -> Counts:
        both = np.stack([a.ranges, b.ranges])
        ranges = np.column_stack([both[..., 0].min(axis=0), both[..., 1].max(axis=0)])
        return Counts(a.bits | b.bits, a.nonzero + b.nonzero, ranges)
