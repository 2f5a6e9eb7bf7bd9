"""Step three of PCA: the scores W(x − mean), their diagnostics, and the way back."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.numerics.centring import Mean
from streampca.numerics.spectrum import RESOLVED
from streampca.numerics.tiles import Sparse, Tile
from streampca.types import FLOAT32, FLOAT64, Floats, Span

_MOST_CANCELLED = 1e4
_DENSIFIED_VALUES = 2**17


@dataclass(frozen=True)
class Projection:
    """A fitted map over the kept features."""

    components: Floats
    variances: Floats
    origin: Mean
    multiplier: Floats
    whiten: bool
    rotation: Floats | None = None  # orthogonal, of the whitened scores

    @cached_property
    def score_variances(self) -> Floats:
        """The variance along each mode, after any rotation and before whitening."""
        return self.variances if self.rotation is None else self.variances @ self.rotation**2

    @cached_property
    def _turn(self) -> Floats:
        """The matrix that takes plain scores to rotated ones, before whitening."""
        assert self.rotation is not None
        deviations = np.sqrt(np.where(self.variances > 0, self.variances, 1.0))
        new = np.sqrt(np.where(self.variances > 0, self.score_variances, 1.0))
        turn: Floats = self.rotation / deviations[:, None] * new
        return turn

    @cached_property
    def _turn_back(self) -> Floats:
        return np.linalg.inv(self._turn)

    @cached_property
    def _gain(self) -> Floats:
        """What multiplies each score: zero for an unresolved component."""
        resolved = self.variances > 0
        return resolved / np.sqrt(np.where(resolved & self.whiten, self.score_variances, 1.0))

    @cached_property
    def _matrix(self) -> Floats:
        """d × k, with the multiplier and the gain folded in."""
        return self.directions(slice(None), self.multiplier)

    def directions(self, features: slice, multiplier: Floats) -> Floats:
        """What takes some centred features to the scores, with a row for each."""
        matrix = np.multiply(self.components[:, features].T, multiplier[:, None], order="C")
        if self.rotation is not None:
            matrix = matrix @ self._turn
        matrix *= self._gain
        return matrix

    @cached_property
    def _matrix32(self) -> Floats:
        return self._matrix.astype(FLOAT32)

    @cached_property
    def _offsets(self) -> Floats:
        """The remainder of every dense tile, projected."""
        return self.origin.residual @ self._matrix

    @cached_property
    def _weights(self) -> Floats:
        return self.multiplier**2

    @cached_property
    def _is_scaled(self) -> bool:
        return bool((self.multiplier != 1).any())

    def project(self, tile: Tile, by_row: bool) -> tuple[Floats, Floats]:
        """The scores of a prepared tile, which is overwritten, and its squared distance from the
        origin: one for each row, or their sum."""
        if isinstance(tile, Sparse) and tile.coefficients is not None:
            return self._project_residuals(tile)
        shift, sums, squares = tile.centre_on(self.origin.shift)
        if tile.values.dtype == FLOAT32 and not by_row:  # too coarse to show what the shift left
            if not np.isfinite(squares).all():  # they were summed in float32
                squares = np.einsum("ij,ij->j", tile.values, tile.values, dtype=FLOAT64)
            return tile.times(self._matrix32), np.asarray(squares @ self._weights)
        remainder = (self.origin.shift - shift) + self.origin.residual
        scores: Floats = tile.values @ self._matrix
        scores -= self._offsets if shift is self.origin.shift else remainder @ self._matrix
        if by_row:
            return scores, self._squared_distances(tile, remainder)
        squares += remainder * (len(scores) * remainder - 2 * sums)
        return scores, np.asarray(squares @ self._weights)

    def explained(self, scores: Floats) -> Floats:
        """Each row's squared length within the span of the components."""
        unit = self.variances if self.whiten else np.ones_like(self.variances)
        if self.rotation is not None:
            scores, unit = self._plain(scores), np.ones_like(self.variances)
        with np.errstate(over="ignore", invalid="ignore"):
            lengths: Floats = np.square(scores) @ unit.astype(scores.dtype)
        return lengths if np.isfinite(lengths).all() else np.square(scores, dtype=FLOAT64) @ unit

    def hotelling(self, scores: Floats) -> Floats:
        """Each row's T²: the sum of its squared scores, each over its variance."""
        variances = np.where((self.variances > 0) & (not self.whiten), self.score_variances, 1.0)
        return np.square(scores) @ (1 / variances)

    @staticmethod
    def residual(distance: Floats, explained: Floats) -> Floats:
        """Each row's Q: zero where the difference is only rounding."""
        return np.where(distance - explained <= RESOLVED * distance, 0.0, distance - explained)

    def reconstruct(self, scores: Floats) -> Floats:
        """Prepared rows from scores. A feature of weight zero comes back as its mean."""
        rows: Floats = self._plain(scores) @ self.components
        if self._is_scaled:
            rows /= np.where(self.multiplier > 0, self.multiplier, np.inf)
        rows += self.origin.shift
        return rows

    def _plain(self, scores: Floats) -> Floats:
        """Scores without their whitening and rotation."""
        plain: Floats = scores.astype(FLOAT64) * (
            np.sqrt(self.score_variances) if self.whiten else 1.0
        )
        return plain if self.rotation is None else plain @ self._turn_back

    @cached_property
    def _fitted(self) -> list[Floats]:
        """Filled from the first tile that has coefficients, as all have the same."""
        return []

    def _project_residuals(self, tile: Sparse) -> tuple[Floats, Floats]:
        assert tile.design is not None and tile.coefficients is not None
        if not self._fitted:
            scaled: Floats = tile.coefficients.copy()
            scaled[0] += self.origin.value  # the intercept's
            projected: Floats = scaled @ self._matrix
            scaled *= self.multiplier
            self._fitted[:] = projected, scaled, scaled @ scaled.T
        design, (projected, scaled, form) = tile.design.matrix(), self._fitted
        scores: Floats = tile.values @ self._matrix - design @ projected

        tile.scale_columns(self.multiplier)
        crossed = tile.stored - 2 * tile.fitted(tile.design, scaled)
        own = tile.holding(tile.stored * crossed).values.sum(axis=1)
        fitted = tile.design.quadratic(form)
        distance: Floats = np.add(own, fitted)
        doubtful = np.flatnonzero(fitted > _MOST_CANCELLED * distance)
        for some in Span(0, len(doubtful)).split(max(1, _DENSIFIED_VALUES // len(tile.columns))):
            rows = doubtful[some.slice]
            distance[rows] = np.square(tile.values[rows].toarray() - design[rows] @ scaled).sum(1)
        return scores, distance

    def _squared_distances(self, tile: Tile, remainder: Floats) -> Floats:
        """Σⱼ (tileⱼ − remainderⱼ)² multiplierⱼ², expanded so that a sparse tile stays sparse."""
        if self._is_scaled:
            remainder = remainder * self.multiplier
            tile.scale_columns(self.multiplier)
        cross = remainder @ remainder - 2 * (tile.values @ remainder)
        return np.asarray(tile.row_squares() + cross)
