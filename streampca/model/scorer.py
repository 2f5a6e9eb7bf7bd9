"""What pass two does to a tile: samples to scores, or scores to samples."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.numerics.projection import Projection
from streampca.numerics.tiles import BadValue, Dense, Tile
from streampca.reductions.writing import Results
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT32, FLOAT64, Array, DType, Floats, Indices

if TYPE_CHECKING:
    from streampca.model import Model


@dataclass(frozen=True)
class Scorer:
    """Every score comes from here, whether it goes to a file or to memory."""

    preparation: Preparation
    projection: Projection
    precision: str  # of the fit

    @classmethod
    def of(cls, model: "Model") -> "Scorer":
        return cls(model.preparation, model.projection, model.precision)

    def dtype_for(self, stored: DType) -> DType:
        """The precision of its products: float32 serves where it served the fit."""
        return FLOAT32 if self.precision == "float32" and np.can_cast(stored, FLOAT32) else FLOAT64

    def score(self, tile: Tile, diagnostics: bool = False) -> Results:
        """Of consecutive raw rows, which are overwritten. A dropped sample scores NaN."""
        rows, projection = tile.rows, self.projection
        self.preparation.apply(tile)
        scores, distance = projection.project(tile, by_row=diagnostics)
        explained = projection.explained(scores)
        if not (np.isfinite(explained).all() or np.isfinite(scores).all()):
            raise FloatingPointError  # BLAS overflows without a word
        arrays = {"scores": scores}
        if diagnostics:
            arrays["t2"] = projection.hotelling(scores)
            arrays["q"] = projection.residual(distance, explained)
        if n_dropped := len(rows) - len(tile.rows):
            arrays = {k: _among_nans(v, tile.rows - rows[0], len(rows)) for k, v in arrays.items()}
        return Results(arrays, _sums(explained, distance, n_dropped))

    def denoise(self, tile: Tile, columns: Indices) -> Results:
        """There and back. `columns` has the place of each of the model's features in the tile.

        Gaps, and whatever the model leaves out, stay as they are.
        """
        preparation, raw, is_there = self.preparation, tile.dense(), columns >= 0
        values = raw.take(columns * is_there, axis=1)
        values[:, ~is_there] = np.nan if isinstance(tile, Dense) else 0.0
        own = Dense(values, tile.rows, np.arange(len(columns)), per_row=tile.per_row)
        try:
            preparation.apply(own)
        except BadValue as bad:
            raise BadValue(bad.row, max(0, int(columns[bad.column])), bad.problem) from None
        scores, distance = self.projection.project(own, by_row=False)
        rows: Any = self.projection.reconstruct(scores)
        for step in reversed(preparation.steps):
            rows = step.undo(rows, own)

        places = columns[preparation.columns]
        if len(own.rows) == len(raw) and np.array_equal(places, tile.columns):
            np.copyto(raw, rows, where=np.isfinite(raw))
        else:
            cells = np.ix_(own.rows - tile.rows[0], places[places >= 0])
            raw[cells] = np.where(np.isfinite(raw[cells]), rows[:, places >= 0], raw[cells])
        sums = _sums(self.projection.explained(scores), distance, len(raw) - len(own.rows))
        return Results({"reconstruction": raw}, sums)

    def restore(self, tile: Tile) -> Results:
        """The way back, from a tile of scores."""
        rows = self.projection.reconstruct(tile.dense())
        rows = self.preparation.undo(rows, replace(tile, columns=self.preparation.columns))
        return Results({"reconstruction": rows})


def _sums(explained: Floats, distance: Floats, n_dropped: int) -> dict[str, Any]:
    """Squared lengths within the components' span, and from the mean, of the rows that count."""
    lengths = {"explained": float(explained.sum(dtype=float)), "total": float(distance.sum())}
    return {**lengths, "n_dropped": n_dropped}


def _among_nans(values: Floats, positions: Array, length: int) -> Floats:
    """`values` at these positions of the first axis."""
    spread = np.full((length, *values.shape[1:]), np.nan, values.dtype)
    spread[positions] = values
    return spread
