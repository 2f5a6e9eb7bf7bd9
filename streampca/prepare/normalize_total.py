"""--normalize-total"""

import numpy as np

from streampca.numerics.tiles import Tile
from streampca.prepare.step import Step
from streampca.types import Floats, Indices


class NormalizeTotal(Step):
    """Scales each row to one sum over all its features, kept or not. An empty row stays empty."""

    keeps_sparsity = needs_whole_rows = is_reversible = True

    def screen(self, tile: Tile, kept: Indices) -> None:
        if "factors" not in tile.per_row:
            totals = tile.values.sum(axis=1)
            factors = np.divide(self.setting, totals, out=np.ones_like(totals), where=totals != 0)
            tile.per_row["factors"] = factors

    def apply(self, tile: Tile) -> None:
        tile.scale_rows(tile.per_row["factors"])

    def restore(self, rows: Floats, tile: Tile) -> Floats:
        return np.divide(rows, tile.per_row["factors"][:, None], out=rows)
