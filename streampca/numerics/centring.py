"""Subtracting a mean from a tile before any product, so that nothing cancels afterwards."""

from dataclasses import dataclass

import numpy as np

from streampca.numerics import sparse
from streampca.types import FLOAT64, Array, Floats, Matrix, ceil_div

_SAMPLE_ROWS = 64
_LONG_ROW = 8192  # NumPy copies shorter rows through a buffer, at twice the cost


@dataclass(frozen=True)
class Mean:
    """A mean as `shift + residual`: one float64 would round away the spread at a large offset."""

    shift: Floats
    residual: Floats

    @classmethod
    def zeros(cls, size: int) -> "Mean":
        return cls(np.zeros(size), np.zeros(size))

    @property
    def value(self) -> Floats:
        return self.shift + self.residual

    def __getitem__(self, columns: Array | slice) -> "Mean":
        return Mean(self.shift[columns], self.residual[columns])

    def __sub__(self, other: "Mean") -> Floats:
        return (self.shift - other.shift) + (self.residual - other.residual)

    def rounded(self) -> "Mean":
        """The same mean, with the nearest float64 as its shift."""
        return Mean(self.value, (self.shift - self.value) + self.residual)


def subtract_row(tile: Floats, row: Floats) -> None:
    """tile -= row. Rows are joined into long ones, as NumPy's inner loop is one row."""
    group = ceil_div(_LONG_ROW, max(1, tile.shape[1]))
    if 1 < group <= len(tile) and tile.flags.c_contiguous:
        joined = tile[: len(tile) // group * group].reshape(len(tile) // group, -1)
        joined -= np.tile(row, group)
        tile = tile[len(joined) * group :]
    tile -= row


def centre_on(tile: Matrix, mean: Mean) -> tuple[Matrix, Floats]:
    """Subtract as much of `mean` as the tile's type allows; return the tile and the remainder."""
    if isinstance(tile, np.ndarray):
        shift = mean.shift.astype(tile.dtype, copy=False)
        subtract_row(tile, shift)
    else:
        tile, shift = sparse.shift_full_columns(tile, mean.shift)
    return tile, (mean.shift - shift) + mean.residual


def centre(tile: Matrix, weights: Floats | None) -> tuple[Matrix, Mean]:
    """Subtract a shift near the tile's own mean; return the tile and its mean.

    A constant column becomes exactly zero.
    """
    shares = np.ones(tile.shape[0], tile.dtype) if weights is None else weights
    total = tile.shape[0] if weights is None else weights.sum()

    def average(rows: Matrix) -> Floats:
        sums: Floats = np.asarray(shares @ rows, FLOAT64)
        return sums / float(total)

    if isinstance(tile, np.ndarray):
        shift, spread = _sample_moments(tile)
        subtract_row(tile, shift)
        residual = average(tile)
        if weights is None and (np.abs(residual) <= 0.7 * spread).all():
            return tile, Mean(shift.astype(FLOAT64), residual)
        # The sample was unlike the tile, so move on to the true mean.
        step = (shift + residual).astype(tile.dtype) - shift
        subtract_row(tile, step)
        return tile, Mean(shift.astype(FLOAT64) + step, average(tile))

    shift = np.zeros(tile.shape[1])
    filled = np.bincount(tile.indices, sparse.per_entry(tile, shares), tile.shape[1]) / total
    if (full := np.flatnonzero(filled > 0.5)).size:
        first = tile[:1, full].toarray()[0]
        shift[full] = first + average(sparse.plus_row(tile[:, full], -first))
        tile = sparse.plus_row(tile, -shift)
    return tile, Mean(shift, average(tile))


def _sample_moments(tile: Floats) -> tuple[Floats, Floats]:
    """The mean and standard deviation of a few rows; an odd stride avoids most periodic data."""
    if len(tile) < 4 * _SAMPLE_ROWS:  # it would cost more than the second step that it spares
        return tile[0].copy(), np.zeros(1)
    sample = tile[:: len(tile) // _SAMPLE_ROWS | 1] - tile[0]
    offset = sample.mean(axis=0)
    sample -= offset
    return tile[0] + offset, np.sqrt(np.einsum("ij,ij->j", sample, sample) / len(sample))
