"""Step one of PCA: the count, the mean and the centred scatter Σ (x − x̄)(x − x̄)ᵀ."""

from dataclasses import dataclass

import numpy as np

from streampca.numerics import blas, sparse
from streampca.numerics.centring import Check, Mean, centre, centre_sparse
from streampca.numerics.scatter import Scatter, symmetrize
from streampca.types import FLOAT32, FLOAT64, Csr, Floats, Indices, Matrix

FOLD_TILES = 32


@dataclass(frozen=True)
class Moments:
    """`scatter` is the d × d matrix, or only its diagonal where that is all a solver needs."""

    count: int | float
    mean: Mean
    scatter: Floats

    @classmethod
    def empty(cls, size: int, diagonal: bool) -> "Moments":
        return cls(0, Mean.zeros(size), np.zeros(size if diagonal else (size, size)))

    @property
    def is_diagonal(self) -> bool:
        return self.scatter.ndim == 1

    @property
    def squares(self) -> Floats:
        """Each feature's sum of squares about its mean."""
        return np.maximum(self.scatter if self.is_diagonal else self.scatter.diagonal(), 0)

    def take(self, features: Indices) -> "Moments":
        """The moments of these features, which are in ascending order."""
        if len(features) == len(self.scatter):
            return self
        scatter = self.scatter[np.ix_(*[features] * self.scatter.ndim)]
        return Moments(self.count, self.mean[features], scatter)


def merge(a: Moments, b: Moments) -> Moments:
    """The moments of both sets of rows (Chan's formula), built in the memory of `a`."""
    if not b.count:
        return a
    scatter = a.scatter
    scatter += b.scatter
    if not a.count:
        return Moments(b.count, b.mean, scatter)
    count = a.count + b.count
    gap = b.mean - a.mean
    add_outer(scatter, gap * np.sqrt(a.count * b.count / count))
    heavier, step = (a.mean, b.count / count) if a.count >= b.count else (b.mean, -a.count / count)
    return Moments(count, Mean(heavier.shift, heavier.residual + step * gap).rounded(), scatter)


def add_outer(scatter: Floats, vector: Floats) -> None:
    """scatter += vector vectorᵀ, with no temporary matrix."""
    if scatter.ndim == 1:
        scatter += vector**2
    elif vector.size:
        blas.gemm(vector[:, None], vector[None, :], scatter, keep=1.0)


class _Squares:
    """The diagonal of a `Scatter`."""

    def __init__(self, size: int) -> None:
        self.matrix: Floats = np.zeros(size)

    def add(self, tile: Floats, sign: float = 1.0) -> None:
        self.matrix += sign * np.einsum("ij,ij->j", tile, tile)

    def add_sparse(self, tile: Csr, compiled: bool) -> None:
        self.matrix += np.bincount(tile.indices, tile.data**2, tile.shape[1])


class MomentsAccumulator:
    """Adds tiles, each centred on a shift of its own.

    So drifting or sorted data lose no digits, and a tile's contribution does not depend on which
    task it fell in. What the shifts leave out is added for many tiles at once, in `_fold`.
    """

    def __init__(self, size: int, diagonal: bool, threads: int = 1, compiled: bool = False) -> None:
        self._products = _Squares(size) if diagonal else Scatter(size, threads)
        self._compiled = compiled
        self._fold_at = 1 if diagonal else FOLD_TILES
        self._count: int | float = 0
        self._mean = Mean.zeros(size)
        self._tiles: list[tuple[int | float, Mean]] = []

    def add(self, tile: Matrix, weights: Floats | None = None, check: Check | None = None) -> None:
        """Add the rows of `tile`, which is overwritten. For `check`, see `centre`."""
        if not tile.shape[0]:
            return
        if isinstance(tile, np.ndarray):
            coarse = tile.dtype == FLOAT32 and isinstance(self._products, Scatter)
            mean = centre(tile, weights, check, coarse)
            if weights is not None:
                tile *= np.sqrt(weights)[:, None]
            self._products.add(tile)
        else:
            tile, mean = centre_sparse(tile, weights)
            if weights is not None:
                tile.data *= sparse.per_entry(tile, np.sqrt(weights))
            self._products.add_sparse(tile, self._compiled)
        self._tiles.append((tile.shape[0] if weights is None else float(weights.sum()), mean))
        if len(self._tiles) >= self._fold_at:
            self._fold()

    def result(self) -> Moments:
        self._fold()
        scatter = self._products.matrix
        return Moments(
            self._count, self._mean, symmetrize(scatter) if scatter.ndim > 1 else scatter
        )

    def _fold(self) -> None:
        """Turn products about the tiles' shifts into products about the mean of all rows."""
        if not self._tiles:
            return
        excess = np.array([np.sqrt(count) * mean.residual for count, mean in self._tiles])
        self._products.add(excess, sign=-1.0)

        groups = [(self._count, self._mean), *self._tiles] if self._count else self._tiles
        counts = np.array([count for count, _ in groups], FLOAT64)
        origin = groups[int(counts.argmax())][1]
        gaps = np.array([mean - origin for _, mean in groups])
        step = counts @ gaps / counts.sum()
        gaps -= step
        gaps *= np.sqrt(counts)[:, None]
        self._products.add(gaps)

        self._count = sum(count for count, _ in groups)
        self._mean = Mean(origin.shift, origin.residual + step).rounded()
        self._tiles = []
