"""Step three of PCA: the scores W(x − mean), their diagnostics, and the way back."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streampca.numerics.centring import Mean, centre_on, subtract_row
from streampca.numerics.spectrum import RESOLVED
from streampca.types import FLOAT32, FLOAT64, Floats, Matrix


@dataclass(frozen=True)
class Projection:
    """A fitted map over the kept features."""

    components: Floats
    variances: Floats
    origin: Mean
    multiplier: Floats
    whiten: bool

    @cached_property
    def _gain(self) -> Floats:
        """What multiplies each score: zero for an unresolved component."""
        resolved = self.variances > 0
        return resolved / np.sqrt(np.where(resolved & self.whiten, self.variances, 1.0))

    @cached_property
    def _matrix(self) -> Floats:
        """d × k, with the multiplier and the gain folded in."""
        matrix = np.multiply(self.components.T, self.multiplier[:, None], order="C")
        matrix *= self._gain
        return matrix

    @cached_property
    def _matrix32(self) -> Floats:
        return self._matrix.astype(FLOAT32)

    @cached_property
    def _is_scaled(self) -> bool:
        return bool((self.multiplier != 1).any())

    def project(self, tile: Matrix, by_row: bool = False) -> tuple[Floats, Floats]:
        """The scores of a prepared tile, which is overwritten, and its squared distance from the
        origin: one for each row, or their sum."""
        tile, remainder = centre_on(tile, self.origin)
        scores: Floats = tile @ (self._matrix32 if tile.dtype == FLOAT32 else self._matrix)
        subtract_row(scores, (remainder @ self._matrix).astype(scores.dtype))
        return scores, self._squared_distance(tile, remainder, by_row)

    def explained(self, scores: Floats) -> Floats:
        """Each row's squared length within the span of the components."""
        unit = self.variances if self.whiten else np.ones_like(self.variances)
        return np.square(scores) @ unit.astype(scores.dtype)

    def hotelling(self, scores: Floats) -> Floats:
        """Each row's T²: the sum of its squared scores, each over its variance."""
        variances = np.where((self.variances > 0) & (not self.whiten), self.variances, 1.0)
        return np.square(scores) @ (1 / variances)

    @staticmethod
    def residual(distance: Floats, explained: Floats) -> Floats:
        """Each row's Q: zero where the difference is only rounding."""
        return np.where(distance - explained <= RESOLVED * distance, 0.0, distance - explained)

    def reconstruct(self, scores: Floats) -> Floats:
        """Prepared rows from scores. A feature of weight zero comes back as its mean."""
        spread = np.sqrt(self.variances) if self.whiten else 1.0
        rows: Floats = (scores.astype(FLOAT64) * spread) @ self.components
        if self._is_scaled:
            rows /= np.where(self.multiplier > 0, self.multiplier, np.inf)
        rows += self.origin.shift
        return rows

    def _squared_distance(self, tile: Matrix, remainder: Floats, by_row: bool) -> Floats:
        """Σⱼ (tileⱼ − remainderⱼ)² multiplierⱼ², expanded so that a sparse tile stays sparse."""
        remainder = remainder * self.multiplier
        if isinstance(tile, np.ndarray):
            if self._is_scaled:
                tile *= self.multiplier.astype(tile.dtype)
            squares = np.einsum("ij,ij->i", tile, tile) if by_row else np.vdot(tile, tile)
        else:
            tile.data *= self.multiplier[tile.indices]
            squares = tile.power(2).sum(axis=1) if by_row else tile.data @ tile.data
        cross = remainder @ remainder - 2 * (tile @ remainder.astype(tile.dtype))
        return np.asarray(squares + (cross if by_row else cross.sum()), FLOAT64)
