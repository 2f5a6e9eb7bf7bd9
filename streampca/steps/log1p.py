"""--log1p"""

import numpy as np

from streampca.numerics.tiles import Tile
from streampca.steps.step import Step
from streampca.types import Floats


class Log1p(Step):
    """Takes log(1 + x)."""

    keeps_sparsity = is_reversible = is_for_counts = True

    def apply(self, tile: Tile) -> None:
        if tile.stored.min(initial=0) <= -1:
            problem = "is -1 or less, so log1p is undefined; check that the input holds raw counts"
            tile.refuse(tile.stored <= -1, problem)
        tile.map(np.log1p)

    def undo(self, rows: Floats, tile: Tile) -> Floats:
        with np.errstate(over="raise"):
            return np.expm1(rows, out=rows)
