"""Subtracting a mean from a tile before any product, so that nothing cancels afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from streampca.numerics.precision import LONGEST_SUM
from streampca.types import FLOAT64, Array, Floats, Span, ceil_div

Check: TypeAlias = Callable[[], object]

_SAMPLE_ROWS = 64
_PIECE_BYTES = 2**21
_LONG_ROW = 8192  # NumPy copies shorter rows through a buffer, at twice the cost


@dataclass(frozen=True)
class Mean:
    """A mean as `shift + residual`: one float64 would round away the spread at a large offset."""

    shift: Floats
    residual: Floats
    STORED = "shift", "residual"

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


def centre(tile: Floats, weights: Floats | None, check: Check | None, coarse: bool) -> Mean:
    """Subtract a shift near the tile's own mean, and return that mean.

    A constant column becomes exactly zero. If the tile may have gaps, `check` is called at a
    moment when they are its only values that are not finite. For `coarse`, see `_coarsened`.
    """
    shift, spread = _sample_moments(tile)
    if coarse:
        shift = _coarsened(shift, spread)
    # Below half the widest spacing of floats, a shift overflows nothing, and the sums show any gap.
    limits = np.finfo(tile.dtype)
    keeps_finite = (np.abs(shift) < limits.max * limits.eps / 4).all()
    if check and not keeps_finite:
        check()
    residual = _subtract_and_average(tile, shift, weights)
    if check and keeps_finite and not np.isfinite(residual).all():
        check()
    if weights is None and (np.abs(residual) <= 0.7 * spread).all():
        return Mean(shift.astype(FLOAT64), residual)

    # The sample was unlike the tile, so move on to the true mean.
    target: Floats = shift + residual
    if coarse:
        variance = np.einsum("ij,ij->j", tile, tile) / len(tile) - residual**2
        target = _coarsened(target, np.sqrt(np.maximum(variance, 0)))
    if (step := target.astype(tile.dtype) - shift).any():
        residual = _subtract_and_average(tile, step, weights)
    return Mean(shift.astype(FLOAT64) + step, residual)


def _coarsened(shift: Floats, spread: Floats) -> Floats:
    """The nearest multiple of a power of two, between an eighth and a quarter of the spread.

    Small integers then multiply exactly in float32. A finer shift, such as a mean of 64 integers,
    can make every sum round the same way, in tiles of one length but not of another.
    """
    exponent = np.frexp(spread)[1] - 3
    return np.where(spread > 0, np.ldexp(np.round(np.ldexp(shift, -exponent)), exponent), shift)


def _subtract_and_average(tile: Floats, shift: Floats, weights: Floats | None) -> Floats:
    """tile -= shift, and then its mean.

    Each piece is summed while it is in cache. The last is first, as it was the last to be read.
    """
    shares = np.ones(len(tile), tile.dtype) if weights is None else weights
    sums = np.zeros(tile.shape[1])
    piece = min(LONGEST_SUM, max(_SAMPLE_ROWS, _PIECE_BYTES // max(1, shift.nbytes)))
    for rows in reversed([*Span(0, len(tile)).split_evenly(piece)]):
        subtract_row(tile[rows.slice], shift)
        sums += shares[rows.slice] @ tile[rows.slice]
    return sums / (len(tile) if weights is None else weights.sum())


def _sample_moments(tile: Floats) -> tuple[Floats, Floats]:
    """The mean and standard deviation of a few rows; an odd stride avoids most periodic data."""
    if len(tile) < 4 * _SAMPLE_ROWS:  # it would cost more than the second step that it spares
        return tile[0].copy(), np.zeros(1)
    sample = tile[:: len(tile) // _SAMPLE_ROWS | 1] - tile[0]
    offset = sample.mean(axis=0)
    sample -= offset
    return tile[0] + offset, np.sqrt(np.einsum("ij,ij->j", sample, sample) / len(sample))
