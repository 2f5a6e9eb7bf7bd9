"""Step one of PCA: the count, the mean and the centred scatter Σ (x − x̄)(x − x̄)ᵀ."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streampca.numerics import blas, regression
from streampca.numerics.centring import Mean
from streampca.numerics.regression import Crossed, CrossedAccumulator
from streampca.numerics.scatter import Scatter
from streampca.numerics.tiles import Dense, Tile
from streampca.types import FLOAT64, Floats, Indices

FOLD_TILES = 32
_SHARED_SHIFT_ROWS = 1024  # about a shift among them, their squares grow at most this many times


@dataclass(frozen=True)
class Moments:
    """`scatter` is the d × d matrix, or only its diagonal where that is all a solver needs."""

    count: int | float
    mean: Mean
    scatter: Floats
    crossed: Crossed | None = None  # if the rows have regressors that are still to be removed
    errors: Floats | None = None  # of `scatter`, times some rows of probes, if they were measured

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
        """The moments of these features, in this order."""
        if np.array_equal(features, np.arange(len(self.scatter))):
            return self
        scatter = self.scatter[np.ix_(*[features] * self.scatter.ndim)]
        crossed = self.crossed and self.crossed.take(features)
        errors = None if self.errors is None else self.errors[:, features]
        return Moments(self.count, self.mean[features], scatter, crossed, errors)


def merge(a: Moments, b: Moments) -> Moments:
    """The moments of both sets of rows (Chan's formula), built in the memory of `a`."""
    if not b.count:
        return a
    scatter = a.scatter
    scatter += b.scatter
    if not a.count:
        return replace(b, scatter=scatter)
    count = a.count + b.count
    gap = b.mean - a.mean
    add_outer(scatter, gap * np.sqrt(a.count * b.count / count))
    heavier, step = (a.mean, b.count / count) if a.count >= b.count else (b.mean, -a.count / count)
    mean = Mean(heavier.shift, heavier.residual + step * gap).rounded()
    counts = a.count, b.count
    crossed = a.crossed and b.crossed and regression.merge(a.crossed, b.crossed, counts, gap)
    errors = None if a.errors is None or b.errors is None else a.errors + b.errors
    return Moments(count, mean, scatter, crossed, errors)


def add_outer(scatter: Floats, vector: Floats) -> None:
    """scatter += vector vectorᵀ, with no temporary matrix."""
    if scatter.ndim == 1:
        scatter += vector**2
    elif vector.size:
        blas.gemm(vector[:, None], vector[None, :], scatter, keep=1.0)


class _CentredRows(NamedTuple):
    """Rows that were centred on one shift, and the sums of what that left."""

    weight: int | float
    shift: Floats
    sums: Floats


class MomentsAccumulator:
    """Adds tiles, each centred on a shift of its own.

    So drifting or sorted data lose no digits, and a tile's contribution does not depend on which
    task it fell in. What the shifts leave out is added for many tiles at once, in `_fold`.
    Without a `scatter` to add to, it keeps only the diagonal.
    """

    def __init__(self, size: int, scatter: Scatter | None) -> None:
        self._scatter, self._squares = scatter, np.zeros(size)
        self._count: int | float = 0
        self._mean = Mean.zeros(size)
        self._runs: list[_CentredRows] = []
        self._crossed: CrossedAccumulator | None = None

    def add(self, tile: Tile) -> None:
        """Add the rows of `tile`, which is overwritten."""
        if not len(tile.rows):
            return
        if tile.design is not None:
            self._crossed = self._crossed or CrossedAccumulator(tile)
            self._crossed.add(tile)
        if self._scatter:
            self._add_products_of(tile, self._scatter)
        else:
            self._add_squares_of(tile)

    def result(self) -> Moments:
        self._fold()
        crossed = self._crossed.result() if self._crossed else None
        if not self._scatter:
            return Moments(self._count, self._mean, self._squares, crossed)
        scatter = self._scatter.result()
        return Moments(self._count, self._mean, scatter, crossed, self._scatter.errors())

    def _add_products_of(self, tile: Tile, scatter: Scatter) -> None:
        shift, sums, _ = tile.centre(for_products=True)
        self._runs.append(_CentredRows(tile.weight, shift, sums))
        if tile.weights is not None:
            tile.scale_rows(np.sqrt(tile.weights))
        tile.add_scatter(scatter)
        if len(self._runs) >= FOLD_TILES:
            self._fold()

    def _add_squares_of(self, tile: Tile) -> None:
        """Wide tiles have few rows, so several share a shift, or folding would outweigh them."""
        if self._runs:
            count, shift, sums = self._runs.pop()
            found = tile.centre_on(shift)
            sums += found.sums
        else:
            found = tile.centre(for_products=False)
            count, shift, sums = 0, found.shift, found.sums
        count += tile.weight
        self._runs.append(_CentredRows(count, shift, sums))
        self._squares += found.squares
        if count >= _SHARED_SHIFT_ROWS or tile.weights is not None or not isinstance(tile, Dense):
            self._fold()

    def _add_products(self, rows: Floats, sign: float) -> None:
        if self._scatter:
            self._scatter.add(rows, sign)
        else:
            self._squares += sign * np.einsum("ij,ij->j", rows, rows)

    def _fold(self) -> None:
        """Turn products about the tiles' shifts into products about the mean of all rows."""
        if not self._runs:
            return
        runs = [(count, Mean(shift, sums / count)) for count, shift, sums in self._runs]
        excess = np.array([np.sqrt(count) * mean.residual for count, mean in runs])
        self._add_products(excess, -1.0)

        groups = [(self._count, self._mean), *runs] if self._count else runs
        counts = np.array([count for count, _ in groups], FLOAT64)
        origin = groups[int(counts.argmax())][1]
        gaps = np.array([mean - origin for _, mean in groups])
        step = counts @ gaps / counts.sum()
        gaps -= step
        gaps *= np.sqrt(counts)[:, None]
        self._add_products(gaps, 1.0)

        self._count = sum(count for count, _ in groups)
        self._mean = Mean(origin.shift, origin.residual + step).rounded()
        self._runs = []
