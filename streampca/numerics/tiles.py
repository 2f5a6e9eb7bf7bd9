"""Tiles: the pieces of a matrix that are prepared and multiplied, dense or sparse."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import scipy.sparse

from streampca.numerics import blas, centring
from streampca.numerics.centring import Check, Mean
from streampca.numerics.design import Design
from streampca.numerics.scatter import Scatter
from streampca.types import FLOAT64, Array, Csr, DType, Floats, Indices, Mask, Matrix, Span

_DENSIFIED_VALUES = 2**17


class BadValue(Exception):
    """An unusable value, by its row and column in the input. The pass knows which file that is."""

    def __init__(self, row: int, column: int, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = row, column, problem


@dataclass
class Tile(ABC):
    """Some rows of the input, over some of its features. Methods change it in place."""

    values: Any
    rows: Indices
    columns: Indices  # ascending
    weights: Floats | None = None
    per_row: dict[str, Array] = field(default_factory=dict)  # what steps know of the whole rows
    # With a design, pass one takes its moments too. With coefficients as well, the tile stands for
    # values − design · coefficients, which would fill a sparse one in; each kernel allows for it.
    design: Design | None = None
    coefficients: Floats | None = None

    @staticmethod
    def of(values: Matrix, dtype: DType, rows: Indices, columns: Indices) -> "Tile":
        """Dense values are converted to `dtype`. Sparse ones are always float64."""
        if isinstance(values, np.ndarray):
            return Dense(values.astype(dtype, copy=False), rows, columns)
        return Sparse(values, rows, columns)

    def keep_rows(self, keep: Mask | Indices) -> None:
        self.values, self.rows = self.values[keep], self.rows[keep]
        self.weights = None if self.weights is None else self.weights[keep]
        self.per_row = {name: values[keep] for name, values in self.per_row.items()}

    def keep_columns(self, columns: Indices) -> None:
        """These input features, all of which it has."""
        if len(columns) < len(self.columns):
            self.values = self._take(np.searchsorted(self.columns, columns))
            self.columns = columns

    def gaps(self) -> Self | None:
        """A tile that is true where this one is NaN or infinite, or None if nowhere."""
        # One pass through BLAS clears most tiles; an overflow only costs the slower look.
        if np.isfinite(np.vdot(self.stored, self.stored)):
            return None
        gaps = ~np.isfinite(self.stored)
        return self.holding(gaps) if gaps.any() else None

    def counted(self, what: str, axis: int) -> Floats:
        """The "total" along an axis, or how many values are "nonzero". Gaps count as zeros."""
        present = np.isfinite(self.stored) & (self.stored != 0)
        values = np.where(present, self.stored if what == "total" else 1.0, 0.0)
        return np.asarray(self.holding(values).values.sum(axis=axis, dtype=FLOAT64))

    def refuse(self, where: Mask, problem: str) -> None:
        """Raise for the first of the `stored` values that is marked."""
        if where.any():
            marked = self.holding(where).values
            row = int(np.argmax(marked.sum(axis=1) > 0))
            column = marked[row : row + 1].nonzero()[1].min()
            raise BadValue(int(self.rows[row]), int(self.columns[column]), problem)

    @property
    @abstractmethod
    def stored(self) -> Array:
        """The values, but for the zeros that a sparse tile leaves out."""

    @abstractmethod
    def holding(self, stored: Array) -> Self:
        """A tile with other values in the same places."""

    @abstractmethod
    def dense(self) -> Floats: ...

    @abstractmethod
    def by_row(self, vector: Array) -> Array:
        """A value for each row, lined up with `stored`."""

    @abstractmethod
    def by_column(self, vector: Array) -> Array:
        """A value for each column, lined up with `stored`."""

    @abstractmethod
    def map(self, function: Callable[..., Floats], *per_column: Floats) -> None:
        """Call `function(values, *per_column, out=values)`, such as a ufunc, on every value."""

    @abstractmethod
    def subtract(self, design: Design, coefficients: Floats) -> None:
        """values −= design · coefficients. Only `clip` may change the tile after this."""

    def clip(self, lower: Floats, upper: Floats) -> None:
        self.map(np.clip, lower, upper)

    @abstractmethod
    def centre(self, coarse: bool, check: Check | None) -> Mean:
        """Subtract a shift near its own mean, and return that mean. See `centring.centre`."""

    @abstractmethod
    def centre_on(self, mean: Mean) -> Floats:
        """Subtract as much of `mean` as this kind of tile can, and return the remainder."""

    @abstractmethod
    def squares(self, axis: int) -> Floats:
        """The sums of squares along an axis."""

    @abstractmethod
    def add_scatter(self, total: Scatter) -> None:
        """total += tileᵀ tile"""

    @abstractmethod
    def add_product(self, factors: Floats, total: Floats) -> None:
        """total += factorsᵀ tile"""

    @abstractmethod
    def _take(self, positions: Indices) -> Matrix: ...

    def scale_rows(self, factors: Floats) -> None:
        np.multiply(self.stored, self.by_row(factors), out=self.stored)

    def scale_columns(self, factors: Floats) -> None:
        np.multiply(self.stored, self.by_column(factors), out=self.stored)


class Dense(Tile):
    """Its values are a float32 or float64 array."""

    @property
    def stored(self) -> Array:
        values: Array = self.values
        return values

    def holding(self, stored: Array) -> Self:
        return replace(self, values=stored)

    def dense(self) -> Floats:
        return self.stored

    def by_row(self, vector: Array) -> Array:
        return vector[:, None]

    def by_column(self, vector: Array) -> Array:
        return vector

    def map(self, function: Callable[..., Floats], *per_column: Floats) -> None:
        function(self.values, *per_column, out=self.values)

    def subtract(self, design: Design, coefficients: Floats) -> None:
        self.values -= design.matrix() @ coefficients

    def centre(self, coarse: bool, check: Check | None) -> Mean:
        return centring.centre(self.values, self.weights, check, coarse)

    def centre_on(self, mean: Mean) -> Floats:
        shift = mean.shift.astype(self.values.dtype, copy=False)
        centring.subtract_row(self.values, shift)
        remainder: Floats = (mean.shift - shift) + mean.residual
        return remainder

    def squares(self, axis: int) -> Floats:
        return np.asarray(np.einsum(f"ij,ij->{'ji'[axis]}", self.values, self.values))

    def add_scatter(self, total: Scatter) -> None:
        total.add(self.values)

    def add_product(self, factors: Floats, total: Floats) -> None:
        blas.gemm(factors.T, self.values, total, keep=1.0)

    def _take(self, positions: Indices) -> Matrix:
        return self.values.take(positions, axis=1)


class Sparse(Tile):
    """Its values are float64 CSR, with sorted and distinct indices.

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

    def dense(self) -> Floats:
        return np.asarray(self.values.toarray())

    def by_row(self, vector: Array) -> Array:
        return np.repeat(vector, np.diff(self.values.indptr))

    def by_column(self, vector: Array) -> Array:
        return np.asarray(vector[self.values.indices])

    def map(self, function: Callable[..., Floats], *per_column: Floats) -> None:
        assert self.coefficients is None
        zeros_become = np.zeros(len(self.columns))
        function(zeros_become, *per_column, out=zeros_become)
        function(self.stored, *map(self.by_column, per_column), out=self.stored)
        if zeros_become.any():
            self.values.data -= self.by_column(zeros_become)
            self.values = _plus_row(self.values, zeros_become)

    def subtract(self, design: Design, coefficients: Floats) -> None:
        self.design, self.coefficients = design, coefficients

    def fitted(self, coefficients: Floats) -> Floats:
        """design · coefficients, lined up with `stored`."""
        assert self.design is not None
        rows = self.by_row(np.arange(len(self.rows)))
        return self.design.fitted_at(coefficients, rows, self.values.indices)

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
        fitted = self.fitted(self.coefficients)
        bounds = (fitted + self.by_column(bound) for bound in (lower, upper))
        np.clip(self.stored, next(bounds), next(bounds), out=self.stored)
        self.values = sum((change for change in changes if change.nnz), self.values)
        return None

    def centre(self, coarse: bool, check: Check | None) -> Mean:
        if check:
            check()
        shares = np.ones(len(self.rows)) if self.weights is None else self.weights
        total, shift = shares.sum(), np.zeros(len(self.columns))
        if (full := np.flatnonzero(2 * self._column_sums(self.by_row(shares)) > total)).size:
            first = self.values[:1, full].toarray()[0]
            shift[full] = first + shares @ _plus_row(self.values[:, full], -first) / total
            self.values = _plus_row(self.values, -shift)
        return Mean(shift, shares @ self.values / total)

    def centre_on(self, mean: Mean) -> Floats:
        shift = np.where(2 * self._column_sums(None) > len(self.rows), mean.shift, 0.0)
        self.values = _plus_row(self.values, -shift)
        remainder: Floats = (mean.shift - shift) + mean.residual
        return remainder

    def squares(self, axis: int) -> Floats:
        return np.asarray(self.holding(self.stored**2).values.sum(axis=axis), FLOAT64)

    def add_scatter(self, total: Scatter) -> None:
        total.add_sparse(self.values)

    def add_product(self, factors: Floats, total: Floats) -> None:
        total += (self.values.T @ factors).T

    def _take(self, positions: Indices) -> Matrix:
        return self.values[:, positions]

    def _column_sums(self, stored: Floats | None) -> Array:
        return np.bincount(self.values.indices, stored, len(self.columns))


def _plus_row(matrix: Csr, row: Floats) -> Csr:
    """Add `row` to every row of a CSR matrix. Only its non-zero columns fill in."""
    columns, n_rows = np.flatnonzero(row).astype(matrix.indices.dtype), matrix.shape[0]
    if not columns.size:
        return matrix
    starts = np.arange(n_rows + 1, dtype=matrix.indptr.dtype) * len(columns)
    parts = np.tile(row[columns], n_rows), np.tile(columns, n_rows), starts
    return matrix + scipy.sparse.csr_array(parts, shape=matrix.shape)
