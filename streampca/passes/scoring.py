"""What pass two does to a tile: samples to scores, or scores to samples."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from streampca.numerics.projection import Projection
from streampca.numerics.tiles import Tile
from streampca.prepare.preparation import Preparation
from streampca.types import Array, Floats


@dataclass(frozen=True)
class Scored:
    """Results for every row of a tile, and sums over those that were not dropped."""

    arrays: Mapping[str, Floats]
    explained: float = 0.0
    total: float = 0.0  # squared distance from the model's mean
    n_dropped: int = 0


@dataclass(frozen=True)
class Scorer:
    """Every score comes from here, whether it goes to a file or to memory."""

    preparation: Preparation
    projection: Projection

    def score(self, tile: Tile, diagnostics: bool = False) -> Scored:
        """Of consecutive raw rows, which are overwritten. A dropped sample scores NaN."""
        rows, projection = tile.rows, self.projection
        self.preparation.apply(tile)
        scores, distance = projection.project(tile, by_row=diagnostics)
        explained = projection.explained(scores)
        arrays = {"scores": scores}
        if diagnostics:
            arrays["t2"] = projection.hotelling(scores)
            arrays["q"] = projection.residual(distance, explained)
        if n_dropped := len(rows) - len(tile.rows):
            arrays = {k: _among_nans(v, tile.rows - rows[0], len(rows)) for k, v in arrays.items()}
        return Scored(arrays, float(explained.sum()), float(distance.sum()), n_dropped)

    def restore(self, tile: Tile) -> Scored:
        """The way back, from a tile of scores."""
        rows = self.preparation.undo(self.projection.reconstruct(tile.dense()))
        return Scored({"reconstruction": rows})


def _among_nans(values: Floats, positions: Array, length: int) -> Floats:
    """`values` at these positions of the first axis."""
    spread = np.full((length, *values.shape[1:]), np.nan, values.dtype)
    spread[positions] = values
    return spread
