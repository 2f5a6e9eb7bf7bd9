"""What pass two does to a tile: samples to scores, or scores to samples."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.data.data import Data
from streampca.numerics import kmeans
from streampca.numerics.projection import Projection
from streampca.numerics.tiles import BadValue, Dense, Tile
from streampca.reductions.calls import Projected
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
    noise: float  # the variance of a feature that the components leave, on average
    centres: Floats | None = None
    clusters: Array | None = None  # of every row, if a pass has found them already

    @classmethod
    def of(cls, model: "Model") -> "Scorer":
        noise = model.spectrum.left_over(model.space)
        return cls(model.preparation, model.projection, model.precision, noise, model.centres)

    def dtype_for(self, samples: Data) -> DType:
        """The precision of its products: float32 serves where it served the fit."""
        is_narrow = samples.score_dtype == FLOAT32 and not samples.source.is_sparse
        return FLOAT32 if self.precision == "float32" and is_narrow else FLOAT64

    def project(self, tile: Tile, by_row: bool = False) -> tuple[Floats, Floats]:
        """The scores of raw rows, and their squared distance from the mean, or its sum.

        The tile is overwritten, and loses the samples that are dropped.
        """
        if isinstance(tile, Projected):
            return tile.stored, tile.per_row["distance"]
        self._preparation.apply(tile)
        return self.projection.project(tile, by_row)

    def score(self, tile: Tile, wanted: Collection[str] = (), dtype: DType = FLOAT64) -> Results:
        """The scores of consecutive raw rows, and those `wanted` of t2, q, cluster and distance.

        Clusters go by the scores as they are in `dtype`. A dropped sample gets NaN, or cluster −1.
        """
        rows, projection = tile.rows, self.projection
        scores, distance = self.project(tile, by_row="q" in wanted)
        explained = projection.explained(scores)
        if not (np.isfinite(explained).all() or np.isfinite(scores).all()):
            raise FloatingPointError  # BLAS overflows without a word
        arrays: dict[str, Array] = {"scores": scores}
        sums = _sums(explained, distance, n_dropped := len(rows) - len(tile.rows))
        if "q" in wanted:
            arrays["t2"] = projection.hotelling(scores)
            arrays["q"] = projection.residual(distance, explained)
        if "cluster" in wanted and self.centres is not None:
            stored = scores.astype(dtype, copy=False)
            labels = (
                self.clusters[tile.rows]
                if self.clusters is not None
                else kmeans.nearest(stored, self.centres)
            )
            squares = kmeans.squared_distances(stored, self.centres, labels)
            arrays |= {"cluster": labels, "distance": np.sqrt(squares)}
            sums["cluster_sizes"] = np.bincount(labels, minlength=len(self.centres))
            sums["inertia"] = float(squares.sum())
        if n_dropped:
            arrays = {k: _among_gaps(v, tile.rows - rows[0], len(rows)) for k, v in arrays.items()}
        return Results(arrays, sums)

    @cached_property
    def _preparation(self) -> Preparation:
        return self.preparation.filling_from(self.projection, self.noise)

    def denoise(self, tile: Tile, columns: Indices, fills_gaps: bool) -> Results:
        """There and back. `columns` has the place of each of the model's features in the tile.

        Whatever the model leaves out stays as it is, and so do gaps unless it `fills_gaps`.
        """
        preparation, raw, is_there = self.preparation, tile.dense(), columns >= 0
        values = raw.take(columns * is_there, axis=1)
        values[:, ~is_there] = np.nan if isinstance(tile, Dense) else 0.0
        own = Dense(values, tile.rows, np.arange(len(columns)), per_row=tile.per_row)
        try:
            scores, distance = self.project(own)
        except BadValue as bad:
            raise BadValue(bad.row, max(0, int(columns[bad.column])), bad.problem) from None
        rows: Any = self.projection.reconstruct(scores)
        for step in reversed(preparation.steps):
            rows = step.undo(rows, own)

        places = columns[preparation.columns]
        if len(own.rows) == len(raw) and np.array_equal(places, tile.columns):
            np.copyto(raw, rows, where=fills_gaps or np.isfinite(raw))
        else:
            cells = np.ix_(own.rows - tile.rows[0], places[places >= 0])
            raw[cells] = np.where(
                fills_gaps or np.isfinite(raw[cells]), rows[:, places >= 0], raw[cells]
            )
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


def _among_gaps(values: Array, positions: Array, length: int) -> Array:
    """`values` at these positions of the first axis."""
    spread = np.full(
        (length, *values.shape[1:]), np.nan if values.dtype.kind == "f" else -1, values.dtype
    )
    spread[positions] = values
    return spread
