"""Error-bounded coding: whole scores, whole components, and a whole residual for every value.

Decoding must give the same bits on every machine. So the product of scores and components is one
of whole numbers below 2⁵³, which float64 sums exactly in any order, and all else is elementwise.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from streampca.loops import loops
from streampca.types import FLOAT64, Array, DType, Floats, Indices, Mask, Quantizer, Scaling

_EXACT = 2.0**52  # float64 holds every whole number up to twice this
_MARGIN = 2.0**-10  # of the bound, which is left for rounding
_FINEST_UNIT = 3  # the smallest unit of a component is at least 2 to this power


@dataclass(frozen=True)
class Lattice:
    """How values are quantised: to within `bound`, in steps from a prediction."""

    bound: float
    step: float
    offset: float
    low: float  # this and the next are the data's range, which no value leaves
    high: float
    is_whole: bool  # the prediction is rounded, and the step is odd
    dtype: str

    @classmethod
    def of(cls, bound: float, low: float, high: float, are_whole: bool, dtype: DType) -> "Lattice":
        is_whole = dtype.kind != "f" or not bound or (are_whole and bound < 0.5)
        within = min(bound, high / 2 - low / 2) or bound  # a larger step would gain nothing
        step = 2.0 * math.floor(within) + 1 if is_whole else 2 * within * (1 - _MARGIN)
        offset = float(np.rint(low / 2 + high / 2)) if is_whole else low / 2 + high / 2
        lattice = cls(bound, step, offset, low, high, is_whole, dtype.name)
        return lattice if lattice.allows_prediction(1) else replace(lattice, offset=0.0)

    @property
    def quantizer(self) -> Quantizer:
        return Quantizer(self.step, self.offset, self.low, self.high, self.is_whole)

    def reach(self, width: int) -> float:
        """In steps, the most that two rows of so many features can differ by."""
        return (self.high - self.low) / self.step * math.sqrt(width) + 1

    def allows_prediction(self, width: int) -> bool:
        """Not where float64 could not tell one step from the next."""
        largest = max(-self.low, self.high) / (1 if self.is_whole else self.step)
        return 16 * max(largest, self.reach(width)) < _EXACT


@dataclass(frozen=True)
class Coder:
    """The prediction is offset + step · ([1, scores] · units) @ components / 2^`bits`."""

    lattice: Lattice
    n_features: int
    columns: Indices  # the features that it codes; the others are NaN throughout
    components: Array  # whole numbers; the first row is the mean
    units: Array  # whole numbers, one for each row of `components`
    bits: int

    @cached_property
    def _basis(self) -> Floats:
        basis: Floats = self.components * (self.units * 2.0**-self.bits)[:, None]
        return basis

    @cached_property
    def is_coded(self) -> Mask:
        return np.isin(np.arange(self.n_features), self.columns)

    @property
    def residual_dtype(self) -> DType:
        reach = 4 * self.lattice.reach(len(self.columns))
        fits = (kind for kind in ("i2", "i4") if reach < np.iinfo(kind).max)
        return np.dtype(next(fits, "i8") if self.lattice.allows_prediction(1) else "i8")

    def decode(self, scores: Array, residuals: Array, exact: Array) -> Array:
        """The rows. A value of `exact` that has any bit set replaces the one that is decoded."""
        values = np.empty(residuals.shape, self.lattice.dtype)
        loops.rebuild(self._products(scores), residuals, self.lattice.quantizer, values)
        if _bits(exact).max(initial=0):
            np.copyto(values, exact, where=_bits(exact) != 0)
        if len(self.columns) == self.n_features:
            return values
        rows = np.full((len(values), self.n_features), np.nan, values.dtype)
        for row, coded in zip(rows, values, strict=True):  # a mask copies runs at a time
            row[self.is_coded] = coded
        return rows

    def encode(self, stored: Array, values: Floats, scores: Array) -> tuple[Array, Array, Floats]:
        """The residuals, the values to keep exactly, and the error of every value.

        `values` are the `stored` ones in float64, which may have lost digits of integers.
        """
        lattice, residuals = self.lattice, np.empty(values.shape, self.residual_dtype)
        products, dtype = self._products(scores), np.dtype(lattice.dtype)
        errors = loops.quantize(values, products, lattice.quantizer, dtype, residuals)
        is_missed = ~(errors <= lattice.bound)
        if stored.dtype.kind != "f" and stored.itemsize == 8:
            is_missed |= np.abs(values) >= _EXACT
        exact = np.zeros(values.shape, lattice.dtype)
        if is_missed.any():
            kept = stored[is_missed].astype(lattice.dtype)
            if kept.dtype.kind == "f":
                kept[kept == 0] = -0.0  # it has a bit set
            exact[is_missed], residuals[is_missed] = kept, 0
            with np.errstate(invalid="ignore"):
                errors[is_missed] = np.nan_to_num(np.abs(kept - values[is_missed]))
        return residuals, exact, errors

    def _products(self, scores: Array) -> Floats:
        products: Floats = np.column_stack([np.ones(len(scores)), scores]) @ self._basis
        return products


@dataclass(frozen=True)
class Basis:
    """Orthonormal directions and a mean, over the coded features, and how coarsely to store them.

    The mean is in steps from the lattice's offset.
    """

    mean: Floats
    directions: Floats
    lengths: Floats  # for each direction, the norm of all the rows' scores along it, in steps
    n_rows: int
    score_step: float = 1.0  # this and the next are in steps of the lattice
    component_step: float = 1.0

    def leading(self, count: int) -> "Basis":
        return replace(self, directions=self.directions[:count], lengths=self.lengths[:count])

    def along(self, lattice: Lattice, values: Floats) -> Floats:
        """The rows' coordinates, in steps. Gaps count as the mean."""
        if not len(self.directions):
            return np.empty((len(values), 0))
        centred = np.empty(values.shape, self.directions.dtype)
        in_steps = Scaling(scale=1 / lattice.step, offset=-lattice.offset / lattice.step)
        with np.errstate(all="ignore"):
            sums = loops.subtract(values, self.mean, centred, in_steps)[0]
        if not np.isfinite(sums).all():
            np.copyto(centred, 0, where=~np.isfinite(centred))
        return np.asarray(centred @ self.directions.T, FLOAT64)

    def scores(self, lattice: Lattice, along: Floats, width: int) -> Array:
        most = self._largest_score(lattice, width)
        scores: Array = np.rint(along[:, : len(self.directions)] / self.score_step)
        return np.clip(scores, -most, most, out=scores)

    def coder(self, lattice: Lattice, n_features: int, columns: Indices, width: int) -> Coder:
        """`width` is the number of features that the scores are taken over."""
        rows = np.vstack([self.mean, self.directions * self.score_step])
        lengths = np.append(math.sqrt(self.n_rows), self.lengths / self.score_step)
        # An error in a component is multiplied by its scores, so the longer those, the finer it is.
        wanted = self.component_step / np.maximum(lengths, 1)
        peaks = np.abs(rows).max(axis=1, initial=0)
        largest_sum = 2 * (1 + peaks[0] + peaks[1:].sum() * self._largest_score(lattice, width))
        bits = min(
            _FINEST_UNIT - math.floor(math.log2(wanted.min())),
            math.floor(math.log2(_EXACT / largest_sum)),
        )
        units = np.maximum(1, np.rint(wanted * 2.0**bits))
        rows *= (2.0**bits / units)[:, None]
        return Coder(
            lattice, n_features, columns, _narrowed(np.rint(rows)), units.astype(np.int64), bits
        )

    def _largest_score(self, lattice: Lattice, width: int) -> float:
        return (
            float(math.ceil(lattice.reach(width) / self.score_step)) if len(self.lengths) else 0.0
        )


def _narrowed(whole: Floats) -> Array:
    return whole.astype(np.int32 if np.abs(whole).max(initial=0) < 2**31 else np.int64, order="C")


def _bits(values: Array) -> Any:
    return values.view(f"u{values.itemsize}")
