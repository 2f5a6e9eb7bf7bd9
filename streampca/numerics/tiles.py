"""Tiles: the pieces of a matrix that are prepared and multiplied, dense or sparse."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import scipy.sparse

from streampca.loops import loops
from streampca.numerics import blas, centring
from streampca.numerics.centring import Check, Shifted
from streampca.numerics.design import Design
from streampca.numerics.scatter import Scatter
from streampca.types import (
    FLOAT64,
    UNSCALED,
    Array,
    DType,
    Floats,
    Indices,
    Mask,
    Matrix,
    Scaling,
    Span,
)

_DENSIFIED_VALUES = 2**17
_REPAYS_A_COPY = 64  # rows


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
    scaling: Scaling = UNSCALED  # of values that are still packed
    precision: DType = FLOAT64  # of its products: centring rounds to it
    check: Check | None = None  # for gaps, left to centring, whose sums show whether there are any
    room: Floats | None = None  # memory that tiles take turns to be converted into

    @staticmethod
    def of(values: Matrix, precision: DType, rows: Indices, columns: Indices) -> "Tile":
        """Sparse values are always float64."""
        if isinstance(values, np.ndarray):
            return Dense(values, rows, columns, precision=precision)
        return Sparse(values, rows, columns)

    @property
    def weight(self) -> int | float:
        return len(self.rows) if self.weights is None else float(self.weights.sum())

    def keep_rows(self, keep: Mask | Indices | slice) -> None:
        self.values, self.rows = self.values[keep], self.rows[keep]
        self.weights = None if self.weights is None else self.weights[keep]
        self.per_row = {name: values[keep] for name, values in self.per_row.items()}

    def keep_columns(self, columns: Indices) -> None:
        """These input features, all of which it has."""
        if len(columns) < len(self.columns):
            is_whole = self.columns[-1] == len(self.columns) - 1
            self.values = self._take(columns if is_whole else self.columns.searchsorted(columns))
            self.columns = columns

    def gaps(self) -> Self | None:
        """A tile that is true where this one is NaN or infinite, or None if nowhere."""
        self.widen(self.precision)
        # One pass through BLAS clears most tiles; an overflow only costs the slower look.
        if np.isfinite(np.vdot(self.stored, self.stored)):
            return None
        gaps = ~np.isfinite(self.stored)
        return self.holding(gaps) if gaps.any() else None

    def counted(self, what: str, axis: int) -> Floats:
        """The "total" along an axis, or how many values are "nonzero". Gaps count as zeros."""
        self.widen(self.precision)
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
    def widen(self, least: DType) -> None:
        """Make the values floats that hold them exactly, of at least this type."""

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
    def centre(self, for_products: bool) -> Shifted:
        """Subtract a shift near its own mean. The sums are weighted."""

    @abstractmethod
    def centre_on(self, mean: Floats) -> Shifted:
        """Subtract as much of `mean` as this kind of tile can."""

    @abstractmethod
    def row_squares(self) -> Floats: ...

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
    """Its values keep the stored type until it is widened or centred."""

    @property
    def stored(self) -> Array:
        values: Array = self.values
        return values

    def holding(self, stored: Array) -> Self:
        return replace(self, values=stored)

    def widen(self, least: DType) -> None:
        is_held = self.scaling is UNSCALED and np.can_cast(self.values.dtype, least)
        if (out := self._room_for(least if is_held else FLOAT64)) is not self.values:
            loops.unpack(self.values, out, self.scaling)
            self.values, self.scaling = out, UNSCALED

    def dense(self) -> Floats:
        self.widen(self.precision)
        return self.stored

    def by_row(self, vector: Array) -> Array:
        return vector[:, None]

    def by_column(self, vector: Array) -> Array:
        return vector

    def map(self, function: Callable[..., Floats], *per_column: Floats) -> None:
        function(self.values, *per_column, out=self.values)

    def subtract(self, design: Design, coefficients: Floats) -> None:
        self.values -= design.matrix() @ coefficients

    def centre(self, for_products: bool) -> Shifted:
        if self.scaling is not UNSCALED:
            self.widen(FLOAT64)
        out = self._room_for(self.precision)
        found = centring.centre(self.values, self.weights, out, self.check, for_products)
        self.values, self.check = out, None
        return found

    def centre_on(self, mean: Floats) -> Shifted:
        out = self._room_for(self.precision)
        found = centring.subtract(self.values, mean, out, self.check, self.scaling)
        self.values, self.scaling, self.check = out, UNSCALED, None
        return found

    def row_squares(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", self.values, self.values))

    def add_scatter(self, total: Scatter) -> None:
        total.add(self.values)

    def add_product(self, factors: Floats, total: Floats) -> None:
        if len(factors) < _REPAYS_A_COPY:
            blas.gemm(factors.T, self.values, total, keep=1.0)
        else:  # NumPy's BLAS is a third faster than SciPy's on this shape, but cannot add in place
            total += factors.T @ self.values

    def _take(self, positions: Indices) -> Matrix:
        return loops.take(self.values, positions)

    def _room_for(self, dtype: DType) -> Floats:
        """Where the values go in this type: where they are, if that will do."""
        values, room = self.stored, self.room
        if values.dtype == dtype and values.flags.c_contiguous:
            return values
        if room is None or room.dtype != dtype or np.may_share_memory(room, values):
            return np.empty(values.shape, dtype)
        return room[: values.size].reshape(values.shape)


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
