"""--normalize-total"""

import numpy as np

from streampca.numerics.tiles import Tile
from streampca.steps.step import Step
from streampca.types import Floats, Indices

_NEGATIVE = (
    "is negative, and so is its sample's total; {} is for counts, so leave it out, "
    "or leave out such samples with --select samples.total=0:"
)


class NormalizeTotal(Step):
    """Scales each row to one sum over all its features, kept or not. An empty row stays empty."""

    keeps_sparsity = needs_whole_rows = counts_all_features = is_reversible = is_for_counts = True

    def screen(self, tile: Tile, kept: Indices) -> None:
        if "factors" not in tile.per_row:
            sizes = self.size_of(tile)
            tile.per_row["factors"] = np.divide(1, sizes, out=np.ones_like(sizes), where=sizes != 0)

    def size_of(self, tile: Tile) -> Floats:
        """What each row is divided by."""
        totals: Floats = tile.values.sum(axis=1)
        if (totals < 0).any():
            tile.refuse((tile.stored < 0) & tile.by_row(totals < 0), _NEGATIVE.format(self.flag))
        return totals / float(self.setting)

    def apply(self, tile: Tile) -> None:
        tile.scale_rows(tile.per_row["factors"])

    def undo(self, rows: Floats, tile: Tile) -> Floats:
        factors = tile.per_row.get("factors")
        return rows if factors is None else np.divide(rows, factors[:, None], out=rows)
