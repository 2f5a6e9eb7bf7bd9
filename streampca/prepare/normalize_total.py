"""--normalize-total"""

import numpy as np

from streampca.numerics.tiles import Tile
from streampca.prepare.step import Step
from streampca.types import Indices


class NormalizeTotal(Step):
    """Scales each row to one sum over all its features, kept or not. An empty row stays empty."""

    keeps_sparsity = needs_whole_rows = True

    def screen(self, tile: Tile, kept: Indices) -> None:
        if "factors" not in tile.per_row:
            totals = tile.values @ np.ones(len(tile.columns))
            factors = np.divide(self.setting, totals, out=np.ones_like(totals), where=totals != 0)
            tile.per_row["factors"] = factors

    def apply(self, tile: Tile) -> None:
        tile.scale_rows(tile.per_row["factors"])
