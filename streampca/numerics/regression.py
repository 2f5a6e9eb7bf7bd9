"""Least squares from moments alone, so that sparse rows stay sparse and statistics still merge."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from streampca.numerics import blas, checks
from streampca.numerics.centring import Mean
from streampca.numerics.scatter import symmetrize
from streampca.numerics.tiles import Tile
from streampca.types import Floats, Indices

_COLLINEAR = 1e-11  # the least eigenvalue of the regressors' correlations that is not rounding


@dataclass(frozen=True)
class Crossed:
    """The moments of the regressors r, and their products with the features x."""

    names: tuple[str, ...]
    mean: Mean
    scatter: Floats  # Σ (r − r̄)(r − r̄)ᵀ
    products: Floats  # Σ (r − r̄)(x − x̄)ᵀ

    def to_tree(self) -> dict[str, Any]:
        mean = {"mean_shift": self.mean.shift, "mean_residual": self.mean.residual}
        sums = {"scatter": self.scatter, "products": self.products}
        return {"names": json.dumps(self.names), **mean, **sums}

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Crossed":
        mean = Mean(tree["mean_shift"], tree["mean_residual"])
        return cls(tuple(json.loads(tree["names"])), mean, tree["scatter"], tree["products"])

    def take(self, features: Indices) -> "Crossed":
        return replace(self, products=self.products.take(features, axis=1))

    def over(self, names: tuple[str, ...]) -> "Crossed":
        """For these regressors. One that it lacks is a group that none of its rows is in."""
        if names == self.names:
            return self
        own = {name: place for place, name in enumerate(self.names)}
        places = np.array([own.get(name, -1) for name in names])

        def taken(values: Floats) -> Floats:
            rows: Floats = values[places]
            rows[places < 0] = 0.0
            return rows

        mean = Mean(taken(self.mean.shift), taken(self.mean.residual))
        return Crossed(names, mean, taken(taken(self.scatter).T), taken(self.products))

    def slopes(self) -> Floats:
        """Regressors × features. Collinear regressors share their effect."""
        squares = self.scatter.diagonal()
        scale = (squares > 0) / np.sqrt(np.where(squares > 0, squares, 1.0))
        values, vectors = checks.eigh(self.scatter * scale * scale[:, None])
        kept = values > _COLLINEAR
        roots = vectors[kept] * scale / np.sqrt(values[kept])[:, None]
        return roots.T @ roots @ self.products

    def removed_from(self, scatter: Floats, slopes: Floats) -> Floats:
        """The scatter of x − r · slopes, given that of x, or the diagonals of both.

        For the least-squares slopes this is the Schur complement, but their error counts less.
        """
        halves = self.products - self.scatter @ slopes / 2
        if scatter.ndim == 1:
            return np.asarray(scatter - 2 * np.einsum("ij,ij->j", slopes, halves))
        scatter = scatter.copy()
        blas.gemm(slopes.T, halves, scatter, 1.0, -1.0)
        blas.gemm(halves.T, slopes, scatter, 1.0, -1.0)
        return symmetrize(scatter)


def merge(a: Crossed, b: Crossed, counts: tuple[float, float], gap: Floats) -> Crossed:
    """Chan's formula again. `gap` is the mean of b's features less that of a's."""
    names = tuple(dict.fromkeys(a.names + b.names))
    a, b, share = a.over(names), b.over(names), counts[1] / sum(counts)
    own_gap = b.mean - a.mean
    products = a.products + b.products
    if products.size:
        blas.gemm(own_gap[:, None], gap[None, :], products, 1.0, counts[0] * share)
    scatter = a.scatter + b.scatter + np.outer(own_gap, counts[0] * share * own_gap)
    mean = Mean(a.mean.shift, a.mean.residual + share * own_gap).rounded()
    return Crossed(names, mean, scatter, products)


class CrossedAccumulator:
    """Adds tiles that have a design. It sums about the first, so that offsets cost no digits."""

    def __init__(self, first: Tile) -> None:
        assert first.design is not None
        design, size = first.design, len(first.design.names)
        self._names, self._origin = design.names, _copy(first).centre(False).shift
        self._offsets, self._shift = design.values[0] * design.is_number, np.zeros(size)
        self._shift[design.places[0]] = self._offsets
        self._squares, self._products = np.zeros((size, size)), np.zeros((size, len(first.columns)))

    def add(self, tile: Tile) -> None:
        assert tile.design is not None
        rows = replace(tile.design, values=tile.design.values - self._offsets).matrix()
        weighted = rows if tile.weights is None else scipy.sparse.diags_array(tile.weights) @ rows
        squares = (weighted.T @ rows).tocoo()
        self._squares[squares.coords] += squares.data
        if self._origin.any():
            tile = _copy(tile)
            tile.map(np.subtract, self._origin)
        used = np.unique(rows.indices)
        self._products[used] += _dense(weighted[:, used].T.tocsr() @ tile.values)

    def result(self) -> Crossed:
        """The first regressor is the intercept, so the first rows hold the plain sums."""
        sums, products = self._squares[0], self._products
        mean = sums / sums[0]
        scatter = self._squares - np.outer(mean, sums)
        scatter[0] = scatter[:, 0] = 0.0
        if products.size:
            blas.gemm(mean[:, None], products[:1].copy(), products, 1.0, -1.0)
        return Crossed(
            self._names, Mean(self._shift, mean).rounded(), symmetrize(scatter), products
        )


def _copy(tile: Tile) -> Tile:
    return replace(tile, values=tile.values.copy(), design=None, coefficients=None, room=None)


def _dense(matrix: Any) -> Floats:
    return np.asarray(matrix.toarray() if scipy.sparse.issparse(matrix) else matrix)
