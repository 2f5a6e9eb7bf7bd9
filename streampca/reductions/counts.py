"""The pass that counts in each row and feature, for the conditions of --select on those counts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from streampca.data import counts
from streampca.data.conditions import Condition
from streampca.data.picked import Picked
from streampca.engine.planning import Capacity, Cost, PassPlan
from streampca.numerics.tiles import Tile
from streampca.reductions.extent import Extent
from streampca.reductions.rows import RowReduction
from streampca.types import FLOAT64, Array, Floats, Indices


@dataclass(frozen=True)
class Counts:
    """The samples that meet the conditions, and what each feature has in those."""

    bits: Array  # as `Picked` has them
    sums: Mapping[str, Floats]  # for each feature, as `Tile.counted` names them
    ranges: Floats  # for each condition, the least and the most that was counted

    @classmethod
    def of_calls(cls, tallies: Array) -> "Counts":
        """For no condition on samples, from how many calls of each variant have each code."""
        twos, gaps, ones, _ = tallies.T.astype(FLOAT64)
        sums = {"total": 2 * twos + ones, "gaps": gaps, "nonzero": twos + ones}
        return cls(Picked.blank(0), {**sums, "no genotypes": 0 * gaps}, np.empty((0, 2)))


@dataclass(frozen=True)
class CountingReduction(RowReduction[Counts]):
    """Over raw rows, whatever their weights."""

    conditions: tuple[Condition, ...]  # on samples
    named: Mapping[str, Indices]  # for each of those that is on a share, its features
    feature_sums: Sequence[str]

    needs_all_features = True

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        return Cost(
            tile_lines=extent.tile_rows(FLOAT64, 1, size=2**21),
            tile_line_bytes=3 * extent.preparing_bytes(FLOAT64) + int(16 * extent.entries),
            line_seconds=6e-9 * extent.entries,
            partial_bytes=extent.n_rows // 4 + 32 * len(self.feature_sums) * extent.n_features,
        )

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> Counts:
        n_rows, width = self.samples.shape
        bits, sums = Picked.blank(n_rows), {what: np.zeros(width) for what in self.feature_sums}
        ranges = np.tile([np.inf, -np.inf], (len(self.conditions), 1))
        for tile in tiles:
            keep = np.ones(len(tile.rows), bool)
            for ends, condition in zip(ranges, self.conditions, strict=True):
                counted = counted_in(tile, condition.name, self.named.get(condition.name))
                known = counted[~np.isnan(counted)]
                ends[:] = known.min(initial=ends[0]), known.max(initial=ends[1])
                keep &= condition.holds(counted)
            if not keep.all():
                tile.keep_rows(keep)
            Picked.mark(bits, tile.rows)
            for what, total in sums.items():
                total += tile.counted(what, axis=0)
        return Counts(bits, sums, ranges)

    def merge(self, a: Counts, b: Counts) -> Counts:
        both = np.stack([a.ranges, b.ranges])
        ranges = np.column_stack([both[..., 0].min(axis=0), both[..., 1].max(axis=0)])
        sums = {what: total + b.sums[what] for what, total in a.sums.items()}
        return Counts(a.bits | b.bits, sums, ranges)


def counted_in(tile: Tile, name: str, named: Indices | None) -> Floats:
    """A counted label of the rows of a tile that has all the features. A share needs `named`."""

    def sum_of(what: str) -> Floats:
        if what == "values":
            return np.full(len(tile.rows), float(len(tile.columns)))
        if what != "named":
            return tile.counted(what, axis=1)
        assert named is not None
        tile.widen(tile.precision)
        # A copy, since `keep_columns` would overwrite the values that the tile still needs.
        some = replace(tile, values=tile.values[:, named], columns=named, room=None)
        return some.counted("total", axis=1)

    return counts.counted(name, sum_of)
