"""Subtracting a mean from a tile before any product, so that nothing cancels afterwards."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

from streampca.loops import loops
from streampca.types import FLOAT32, FLOAT64, UNSCALED, Array, DType, Floats, Scaling

Check: TypeAlias = Callable[[], object]
"""Raises an error if a tile has a gap."""

_SAMPLE_ROWS = 64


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


class Shifted(NamedTuple):
    """What was subtracted from each column of a tile, and the sums of what is left."""

    shift: Floats
    sums: Floats
    squares: Floats


def subtract(
    values: Array, shift: Floats, out: Floats, check: Check | None, scaling: Scaling = UNSCALED
) -> Shifted:
    """out = values − shift. Only sums that are not finite cost a `check` of the values."""
    # Below half the widest spacing of floats, a shift overflows nothing that `check` looks at.
    limits = np.finfo(out.dtype)
    if check and not np.abs(shift).max(initial=0) < limits.max * limits.eps / 4:
        check()
        check = None
    sums, squares = loops.subtract(values, shift, out, scaling)
    if check and not np.isfinite(sums).all():
        check()
    return Shifted(shift, sums, squares)


def centre(
    values: Array, weights: Floats | None, out: Floats, check: Check | None, for_products: bool
) -> Shifted:
    """Subtract a shift near the tile's own mean. A constant column becomes exactly zero."""
    total = len(values) if weights is None else weights.sum()
    is_coarse = for_products and out.dtype == FLOAT32

    def subtracted(values: Array, shift: Floats, check: Check | None) -> Shifted:
        found = subtract(values, shift, out, check)
        if weights is None:
            return found
        return Shifted(shift, weights @ out, np.einsum("i,ij,ij->j", weights, out, out))

    if is_short := len(values) < 4 * _SAMPLE_ROWS:
        found = subtracted(values, values[0].astype(FLOAT64), check)
    else:
        shift, spread = _sample_moments(values, out.dtype)
        found = subtracted(values, _coarsened(shift, spread) if is_coarse else shift, check)
    # About one of its own rows, a column's squares grow at most by the number of rows.
    if is_short and weights is None and not for_products:
        return found
    residual = found.sums / total
    variance = found.squares / total - residual**2
    if (residual**2 <= variance / 2).all():
        return found

    # The sample was unlike the tile, so move on to the true mean.
    target = found.shift + residual
    if is_coarse:
        target = _coarsened(target, np.sqrt(np.maximum(variance, 0)))
    step = target - found.shift
    return subtracted(out, step, None)._replace(shift=found.shift + step)


def _coarsened(shift: Floats, spread: Floats) -> Floats:
    """The nearest multiple of a power of two, between an eighth and a quarter of the spread.

    Small integers then multiply exactly in float32. A finer shift, such as a mean of 64 integers,
    can make every sum round the same way, in tiles of one length but not of another.
    """
    exponent = np.frexp(spread)[1] - 3
    return np.where(spread > 0, np.ldexp(np.round(np.ldexp(shift, -exponent)), exponent), shift)


def _sample_moments(values: Array, dtype: DType) -> tuple[Floats, Floats]:
    """The mean and standard deviation of a few rows; an odd stride avoids most periodic data."""
    sample, first = values[:: len(values) // _SAMPLE_ROWS | 1], values[0].astype(FLOAT64)
    offset, square = loops.subtract(sample, first, np.empty(sample.shape, dtype)) / len(sample)
    return first + offset, np.sqrt(np.maximum(square - offset**2, 0))
