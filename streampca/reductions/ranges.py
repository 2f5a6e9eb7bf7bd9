"""The passes that `compress` chooses its coding from: the range of the values, and a few rows."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from streampca.engine.planning import Capacity, Cost, PassPlan
from streampca.numerics.tiles import Tile
from streampca.reductions.extent import Extent
from streampca.reductions.rows import RowReduction
from streampca.types import FLOAT64, Array, Floats, Mask


@dataclass(frozen=True)
class Range:
    """Of the finite values; `low` is above `high` if there are none."""

    low: float
    high: float
    are_whole: bool
    is_there: Mask  # for each feature, whether it is anything but NaN


class RangeReduction(RowReduction[Range]):
    """Over the raw values."""

    needs_all_features = True

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        whole = extent.n_features
        return Cost(max(1, 2**18 // whole), 32 * whole, 2e-9 * whole, whole, 32 * whole)

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> Range:
        total = Range(np.inf, -np.inf, True, np.zeros(self.samples.shape[1], bool))
        for tile in tiles:
            values = tile.unpacked()
            lows, highs = np.fmin.reduce(values), np.fmax.reduce(values)
            is_there = ~np.isnan(lows)
            if np.isinf(lows).any() or np.isinf(highs).any():
                lows = highs = values[np.isfinite(values)]
            low = np.fmin.reduce(lows.astype(FLOAT64), initial=np.inf)
            high = np.fmax.reduce(highs.astype(FLOAT64), initial=-np.inf)
            are_whole = total.are_whole and _are_whole(values)
            total = self.merge(total, Range(float(low), float(high), are_whole, is_there))
        return total

    def merge(self, a: Range, b: Range) -> Range:
        ends = min(a.low, b.low), max(a.high, b.high)
        return Range(*ends, a.are_whole and b.are_whole, a.is_there | b.is_there)


def _are_whole(values: Array) -> bool:
    return values.dtype.kind != "f" or np.array_equal(values, np.rint(values), equal_nan=True)


@dataclass(frozen=True)
class GatheringReduction(RowReduction[Floats]):
    """The raw rows themselves, of which it is given `count`."""

    count: int

    needs_all_features = True

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        whole = extent.n_features
        return Cost(max(1, 2**18 // whole), 32 * whole, 2e-9 * whole, 16 * self.count * whole)

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> Floats:
        none = np.empty((0, self.samples.shape[1]))
        return np.vstack([none, *(tile.dense().astype(FLOAT64) for tile in tiles)])

    def merge(self, a: Floats, b: Floats) -> Floats:
        return np.vstack([a, b])
