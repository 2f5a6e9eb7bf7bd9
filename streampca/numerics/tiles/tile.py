"""What steps and products may ask of a tile."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np

from streampca.numerics.centring import Check, Shifted
from streampca.numerics.design import Design
from streampca.numerics.scatter import Scatter
from streampca.types import FLOAT64, UNSCALED, Array, DType, Floats, Indices, Mask, Matrix, Scaling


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
    filled: "Tile | None" = None  # true where a gap holds a stand-in, which a step may replace
    scaling: Scaling = UNSCALED  # of values that are still packed
    precision: DType = FLOAT64  # of its products: centring rounds to it
    check: Check | None = None  # for gaps, left to centring, whose sums show whether there are any
    room: Floats | None = None  # memory that tiles take turns to be converted into

    @property
    def weight(self) -> int | float:
        return len(self.rows) if self.weights is None else float(self.weights.sum())

    def keep_rows(self, keep: Mask | Indices | slice) -> None:
        self.values, self.rows = self.values[keep], self.rows[keep]
        self.weights = None if self.weights is None else self.weights[keep]
        self.per_row = {name: values[keep] for name, values in self.per_row.items()}

    def keep_columns(self, columns: Indices) -> None:
        """Keep only these input features. The tile must have them all."""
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

    def gap_places(self) -> Mask | None:
        """Which values of `stored` only fill a gap; None if no gap was filled."""
        if self.filled is None:
            return None
        self.filled.keep_columns(self.columns)
        return self.filled.stored

    def counted(self, what: str, axis: int) -> Floats:
        """Along an axis: the "total", or how many are "nonzero", "gaps" or "no genotypes"."""
        self.widen(self.precision)
        stored, is_there = self.stored, np.isfinite(self.stored)
        if what == "total":
            values = np.where(is_there, stored, 0.0)
        elif what == "gaps":
            values = ~is_there
        else:
            values = is_there & (stored != 0 if what == "nonzero" else (stored < 0) | (stored > 2))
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

    def unpacked(self) -> Array:
        """The values as a dense array, in the stored type if that holds them as they are."""
        is_plain = isinstance(self.values, np.ndarray) and self.scaling is UNSCALED
        return self.stored if is_plain else self.dense()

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
    def fitted(self, design: Design, coefficients: Floats) -> Floats:
        """design · coefficients, lined up with `stored`."""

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

    def times(self, matrix: Floats) -> Floats:
        """tile @ matrix"""
        return np.asarray(self.values @ matrix)

    @abstractmethod
    def add_product(self, factors: Floats, total: Floats) -> None:
        """total += factorsᵀ tile"""

    @abstractmethod
    def _take(self, positions: Indices) -> Matrix: ...

    def scale_rows(self, factors: Floats) -> None:
        np.multiply(self.stored, self.by_row(factors), out=self.stored)

    def scale_columns(self, factors: Floats) -> None:
        np.multiply(self.stored, self.by_column(factors), out=self.stored)
