"""Σ yᵀ(x − origin) over rows x: the product that the Gram and Krylov routes are built from."""

from typing import NamedTuple

import numpy as np

from streampca.numerics import blas
from streampca.numerics.centring import Mean
from streampca.numerics.tiles import Tile
from streampca.types import FLOAT64, DType, Floats

_FLOAT32_ROWS = 1024  # how many may be summed before the sum moves to float64


class _FittedTerms(NamedTuple):
    """A regression's coefficients, their products with the directions, and Σ rᵀy so far."""

    coefficients: Floats
    projected: Floats | None
    sums: Floats


class ProductAccumulator:
    """Adds tiles, which are overwritten."""

    def __init__(self, count: int, origin: Mean, dtype: DType, directions: Floats | None) -> None:
        self._origin, self._directions = origin, directions
        self._total = np.zeros((count, len(origin.shift)))
        self._recent = self._total if dtype == FLOAT64 else np.zeros(self._total.shape, dtype)
        self._recent_rows = 0
        # What centring leaves of the origin is the same for all dense tiles, so it is removed late.
        self._remainder: Floats | None = None
        self._offsets, self._sums = np.zeros(count), np.zeros(count)
        # So are the fitted terms that sparse tiles still hold.
        self._fitted: _FittedTerms | None = None

    def add_projected(self, tile: Tile) -> None:
        """Add a tile's products with y = weight · (x − origin) · directions."""
        assert self._directions is not None
        self._centre(tile)
        projected = tile.times(self._directions)
        projected -= self._offsets.astype(projected.dtype)
        if self._fitted and tile.design:
            projected -= tile.design.matrix() @ self._fitted.projected
        if tile.weights is not None:
            projected *= tile.weights[:, None]
        self._add(tile, projected)

    def add_combined(self, tile: Tile, coefficients: Floats) -> None:
        """Add a tile's products with a y that is given for each row."""
        self._centre(tile)
        self._add(tile, coefficients)

    def result(self) -> Floats:
        self._flush()
        self._remove_remainder()
        if self._fitted:
            blas.gemm(self._fitted.sums.T, self._fitted.coefficients, self._total, 1.0, -1.0)
        return self._total

    def _centre(self, tile: Tile) -> None:
        remainder: Floats
        if (coefficients := tile.coefficients) is None:
            shift = tile.centre_on(self._origin.shift).shift
            remainder = (self._origin.shift - shift) + self._origin.residual
        else:
            remainder = self._origin.value
            if self._fitted is None:
                projected = None if self._directions is None else coefficients @ self._directions
                sums = np.zeros((len(coefficients), len(self._total)))
                self._fitted = _FittedTerms(coefficients, projected, sums)
        if self._remainder is None or not np.array_equal(remainder, self._remainder):
            self._remove_remainder()
            self._remainder = remainder
            if self._directions is not None:
                self._offsets = remainder.astype(self._directions.dtype) @ self._directions

    def _add(self, tile: Tile, factors: Floats) -> None:
        if not len(factors):
            return
        self._sums += factors.sum(axis=0, dtype=FLOAT64)
        if self._fitted and tile.design:
            self._fitted.sums[...] += tile.design.matrix().T @ factors
        tile.add_product(factors, self._recent)
        self._recent_rows += len(factors)
        if self._recent_rows >= _FLOAT32_ROWS:
            self._flush()

    def _flush(self) -> None:
        if self._recent is not self._total and self._recent_rows:
            self._total += self._recent
            self._recent[...] = 0
        self._recent_rows = 0

    def _remove_remainder(self) -> None:
        if self._remainder is not None:
            blas.gemm(self._sums[:, None], self._remainder[None, :], self._total, 1.0, -1.0)
            self._sums[...] = 0
