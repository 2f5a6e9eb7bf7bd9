"""--unit-length"""

import numpy as np

from streampca.numerics.tiles import Tile
from streampca.steps.normalize_total import NormalizeTotal
from streampca.types import Floats


class UnitLength(NormalizeTotal):
    """Scales each row to length 1 over all its features, kept or not. Zeros stay zeros."""

    is_for_counts = False

    def size_of(self, tile: Tile) -> Floats:
        return np.sqrt(tile.row_squares())
