"""What happens to each value before PCA sees it: fill, normalise, log, select, clip.

Standardising and feature weights are linear, so they are applied to the moments instead.
"""

from dataclasses import dataclass, replace

import numpy as np

from streampca.numerics import sparse
from streampca.types import FLOAT64, DType, Floats, Indices, Mask, Matrix, Span


class BadValue(Exception):
    """An unusable value in a tile. The caller knows which file and row that is."""

    def __init__(self, row: int, column: int, problem: str) -> None:
        super().__init__(row, column, problem)
        self.row, self.column, self.problem = row, column, problem


GAP = "is missing (NaN, infinite or a fill value)"


@dataclass(frozen=True)
class Preparation:
    """Vectors have one entry for each input feature."""

    n_features: int
    columns: Indices  # the features that are kept, ascending
    missing: str = "error"
    normalize_total: float | None = None
    log1p: bool = False
    fill: Floats | None = None
    uncounted: Indices | None = None  # features dropped for their gaps, which totals leave out
    lower: Floats | None = None
    upper: Floats | None = None

    @property
    def keeps_values(self) -> bool:
        """Whether every prepared value is a stored one, and so as exact in float32."""
        changes = self.normalize_total, self.fill, self.lower
        return not self.log1p and all(change is None for change in changes)

    @property
    def only_refuses_gaps(self) -> bool:
        """Whether a tile either stays as it is, or has a gap that is an error."""
        keeps_all = len(self.columns) == self.n_features
        return self.missing == "error" and self.keeps_values and keeps_all

    @property
    def needs_census(self) -> bool:
        """Whether a row can be prepared only after all rows have been seen."""
        totals_change = self.missing == "drop-features" and self.normalize_total is not None
        return self.missing == "mean" or totals_change

    def widened(self, values: Floats, fill: float) -> Floats:
        """From the kept features to all of them, along the last axis."""
        if len(self.columns) == self.n_features:
            return values
        wide = np.full((*values.shape[:-1], self.n_features), fill)
        wide[..., self.columns] = values
        return wide

    def window(self, features: Span) -> "Preparation":
        """The preparation of a block that holds only these input features."""
        first, last = np.searchsorted(self.columns, features)
        fill, lower, upper = (
            None if vector is None else vector[features.slice]
            for vector in (self.fill, self.lower, self.upper)
        )
        return replace(
            self,
            n_features=features.size,
            columns=self.columns[first:last] - features.start,
            uncounted=None,
            fill=fill,
            lower=lower,
            upper=upper,
        )

    def apply(
        self, tile: Matrix, dtype: DType, gaps: Matrix | None, factors: Floats | None = None
    ) -> tuple[Matrix, Mask | None]:
        """The prepared rows, and which rows of the tile they are if some were dropped.

        `gaps` is `find_gaps(tile)`. `factors` stands in for `row_factors` where the tile holds only
        part of each row. The tile may be overwritten.
        """
        tile = tile.astype(dtype if isinstance(tile, np.ndarray) else FLOAT64, copy=False)
        complete = self.close_gaps(tile, gaps)
        if self.normalize_total and factors is None:
            factors = self.row_factors(tile)
        tile = take_columns(tile, self.columns)
        if complete is not None:  # zeroed now and removed last, so that errors name the right row
            factors = complete * (1.0 if factors is None else factors)
        if factors is not None:
            _scale_rows(tile, factors)
        if self.log1p:
            self._take_logarithm(tile)
        if self.lower is not None and self.upper is not None:
            tile = _clip(tile, self.lower[self.columns], self.upper[self.columns])
        return (tile, None) if complete is None else (tile[complete], complete)

    def row_factors(self, tile: Matrix) -> Floats:
        """What scales each row, whose gaps are closed, to the wanted total; empty rows stay."""
        counted = np.ones(self.n_features)
        if self.uncounted is not None:
            counted[self.uncounted] = 0
        totals = tile @ counted
        wanted = self.normalize_total or 1.0
        return np.divide(wanted, totals, out=np.ones_like(totals), where=totals != 0)

    def close_gaps(self, tile: Matrix, gaps: Matrix | None) -> Mask | None:
        """Put the fill, or zero, in every gap; return the complete rows if others must go."""
        if gaps is None:
            return None
        if isinstance(tile, np.ndarray):
            np.copyto(tile, 0.0 if self.fill is None else self.fill, where=gaps)
        else:
            tile.data[gaps.data] = 0.0 if self.fill is None else self.fill[tile.indices[gaps.data]]
        if self.fill is not None:
            return None
        kept_gaps = take_columns(gaps, self.columns)
        complete: Mask = kept_gaps.sum(axis=1) == 0
        if complete.all():
            return None
        if self.missing != "drop-samples":
            row, column = first_true(kept_gaps)
            raise BadValue(row, int(self.columns[column]), GAP)
        return complete

    def _take_logarithm(self, tile: Matrix) -> None:
        values = tile if isinstance(tile, np.ndarray) else tile.data
        if values.size and values.min() <= -1:
            row, column = first_true(tile <= -1)
            raise BadValue(row, int(self.columns[column]), "is -1 or less, so log1p is undefined")
        np.log1p(values, out=values)


def find_gaps(tile: Matrix) -> Matrix | None:
    """Where the tile is NaN or infinite, or None if nowhere."""
    values = tile if isinstance(tile, np.ndarray) else tile.data
    # One pass through BLAS clears most tiles; an overflow only costs the slower look.
    if values.dtype.kind != "f" or (values.itemsize > 2 and np.isfinite(np.vdot(values, values))):
        return None
    gaps = ~np.isfinite(values)
    if not gaps.any():
        return None
    return gaps if isinstance(tile, np.ndarray) else sparse.with_values(tile, gaps)


def first_true(mask: Matrix) -> tuple[int, int]:
    row = int(np.argmax(mask.sum(axis=1) > 0))
    return row, int(mask[row : row + 1].nonzero()[1].min())


def take_columns(tile: Matrix, columns: Indices) -> Matrix:
    if len(columns) == tile.shape[1]:
        return tile
    return tile.take(columns, axis=1) if isinstance(tile, np.ndarray) else tile[:, columns]


def _scale_rows(tile: Matrix, factors: Floats) -> None:
    if isinstance(tile, np.ndarray):
        tile *= factors[:, None]
    else:
        tile.data *= sparse.per_entry(tile, factors)


def _clip(tile: Matrix, lower: Floats, upper: Floats) -> Matrix:
    if isinstance(tile, np.ndarray):
        return np.clip(tile, lower, upper, out=tile)
    zeros_become = np.clip(0.0, lower, upper)
    np.clip(tile.data, lower[tile.indices], upper[tile.indices], out=tile.data)
    tile.data -= zeros_become[tile.indices]
    return sparse.plus_row(tile, zeros_become)
