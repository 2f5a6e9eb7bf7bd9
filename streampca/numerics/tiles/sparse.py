"""Tiles of a sparse matrix, which centring must not fill in."""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import numpy as np
import scipy.sparse

from streampca.loops import loops
from streampca.numerics.centring import Shifted
from streampca.numerics.design import Design
from streampca.numerics.scatter import Scatter
from streampca.numerics.tiles.tile import Tile
from streampca.types import FLOAT64, Array, DType, Floats, Indices, Matrix, Span

_DENSIFIED_VALUES = 2**17


class Sparse(Tile):
    """A tile of float64 CSR, with sorted and distinct indices.

    Only columns that are mostly filled are centred. In any other the mean is below the standard
    deviation, so it cancels no digits and can be removed after the products.
    """

    @property
    def stored(self) -> Array:
        data: Array = self.values.data
        return data

    def holding(self, stored: Array) -> Self:
        parts = stored, self.values.indices, self.values.indptr
        return replace(self, values=scipy.sparse.csr_array(parts, shape=self.values.shape))

    def widen(self, least: DType) -> None:
        pass

    def dense(self) -> Floats:
        return np.asarray(self.values.toarray())

    def by_row(self, vector: Array) -> Array:
        return np.repeat(vector, np.diff(self.values.indptr))

    def by_column(self, vector: Array) -> Array:
        return np.asarray(vector.take(self.values.indices))

    def map(self, function: Callable[..., Floats], *per_column: Floats) -> None:
        assert self.coefficients is None
        zeros_become = np.zeros(len(self.columns))
        function(zeros_become, *per_column, out=zeros_become)
        function(self.stored, *map(self.by_column, per_column), out=self.stored)
        if zeros_become.any():
            self.values.data -= self.by_column(zeros_become)
            self.values = loops.add_row(self.values, zeros_become)

    def subtract(self, design: Design, coefficients: Floats) -> None:
        self.design, self.coefficients = design, coefficients

    def fitted(self, design: Design, coefficients: Floats) -> Floats:
        rows = self.by_row(np.arange(len(self.rows)))
        return design.fitted_at(coefficients, rows, self.values.indices)

    def clip(self, lower: Floats, upper: Floats) -> None:
        if self.design is None or self.coefficients is None:
            return super().clip(lower, upper)
        # Only where the fitted terms alone can pass a bound does a zero have to be looked at.
        risky = np.flatnonzero(self.design.reach(self.coefficients) > np.minimum(-lower, upper))
        changes = []
        for some in Span(0, len(risky)).split(max(1, _DENSIFIED_VALUES // max(1, len(self.rows)))):
            columns = risky[some.slice]
            zeros = -(self.design.matrix() @ self.coefficients[:, columns])
            change = np.clip(zeros, lower[columns], upper[columns]) - zeros
            change[self.holding(np.ones_like(self.stored)).values[:, columns].nonzero()] = 0.0
            rows, at = change.nonzero()
            parts = change[rows, at], (rows, columns[at])
            changes.append(scipy.sparse.csr_array(parts, shape=self.values.shape))
        fitted = self.fitted(self.design, self.coefficients)
        bounds = (fitted + self.by_column(bound) for bound in (lower, upper))
        np.clip(self.stored, next(bounds), next(bounds), out=self.stored)
        self.values = sum((change for change in changes if change.nnz), self.values)
        return None

    def centre(self, for_products: bool) -> Shifted:
        shares = np.ones(len(self.rows)) if self.weights is None else self.weights

        def means(full: Indices) -> Floats:
            some = loops.take_sparse(self.values, full)
            first = some[:1].toarray()[0]
            return np.asarray(first + shares @ loops.add_row(some, -first) / shares.sum())

        return self._shift_full_columns(shares, means)

    def centre_on(self, mean: Floats) -> Shifted:
        return self._shift_full_columns(np.ones(len(self.rows)), mean.take)

    def row_squares(self) -> Floats:
        return np.asarray(self.holding(self.stored**2).values.sum(axis=1), FLOAT64)

    def add_scatter(self, total: Scatter) -> None:
        total.add_sparse(self.values)

    def add_product(self, factors: Floats, total: Floats) -> None:
        total += (self.values.T @ factors).T

    def _take(self, positions: Indices) -> Matrix:
        return loops.take_sparse(self.values, positions)

    def _shift_full_columns(self, shares: Floats, shift_of: Callable[[Indices], Floats]) -> Shifted:
        filled, sums, squares = loops.column_sums(self.values, shares)
        if self.check and not np.isfinite(sums).all():
            self.check()
        shift, self.check = np.zeros(len(self.columns)), None
        if (full := np.flatnonzero(2 * filled > shares.sum())).size:
            shift[full] = shift_of(full)
            self.values = loops.add_row(self.values, -shift)
            _, sums, squares = loops.column_sums(self.values, shares)
        return Shifted(shift, sums, squares)
