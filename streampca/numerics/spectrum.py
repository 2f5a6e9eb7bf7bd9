"""From moments and eigenpairs to principal components: scaling, counts, signs and limits."""

from dataclasses import dataclass

import numpy as np

from streampca.errors import InputError
from streampca.numerics import checks, krylov
from streampca.numerics.centring import Mean
from streampca.numerics.eigensolve import leading_eigenpairs
from streampca.numerics.moments import Moments, add_outer
from streampca.numerics.noise import Noise
from streampca.types import Floats, Indices

# Shares of the largest variance.
PROMISED = 1e-10
RESOLVED = 1e-12

_LARGEST_SQUARES, _SMALLEST_MEAN = 1e290, 1e-130
_NEAR_TIE = 1e-4


@dataclass(frozen=True)
class Space:
    """The space in which PCA is done: z = (x − origin) · multiplier, over the kept features."""

    origin: Mean
    scale: Floats  # standard deviations, or ones
    multiplier: Floats  # √weight / scale, and any factor that balances the variables
    divisor: float  # n − ddof
    total_variance: float
    feature_variances: Floats | None = None  # before the multiplier; None unless centred

    @classmethod
    def of(
        cls,
        moments: Moments,
        center: bool,
        ddof: int,
        scale: Floats | None = None,
        weights: Floats | None = None,
        variables: Indices | None = None,
    ) -> "Space":
        """Features with one number in `variables` get a total variance of 1 together."""
        size, divisor = len(moments.scatter), moments.count - ddof
        scale = np.ones(size) if scale is None else scale
        multiplier = (1.0 if weights is None else np.sqrt(weights)) / scale
        squares = moments.squares + (0 if center else moments.count * moments.mean.value**2)
        if variables is not None:
            totals = np.bincount(variables, squares * multiplier**2 / divisor)[variables]
            multiplier = multiplier / np.sqrt(np.where(totals > 0, totals, 1.0))
        origin = moments.mean.rounded() if center else Mean.zeros(size)
        total = float(squares @ multiplier**2 / divisor)
        return cls(origin, scale, multiplier, divisor, total, squares / divisor if center else None)

    @classmethod
    def blank(cls, size: int) -> "Space":
        """One that takes no memory, to plan a pass before the moments are known."""
        zeros, ones = np.broadcast_to(0.0, size), np.broadcast_to(1.0, size)
        return cls(Mean(zeros, zeros), ones, ones, 1.0, 1.0)

    @property
    def unit(self) -> float:
        """Solvers divide the covariance by this, so that no later square leaves the range."""
        return self.total_variance or 1.0


def standard_deviations(moments: Moments, ddof: int) -> Floats:
    """With 1 for a constant feature, so that dividing leaves it at zero."""
    deviations = np.sqrt(moments.squares / (moments.count - ddof))
    return np.where(deviations > 0, deviations, 1.0)


def check_range(moments: Moments) -> None:
    """Refuse values whose squares float64 cannot hold."""
    squares, mean = moments.squares, np.abs(moments.mean.value)
    too_large = not (squares < _LARGEST_SQUARES).all() or not (mean < _LARGEST_SQUARES**0.5).all()
    if too_large or ((mean > 0) & (mean < _SMALLEST_MEAN) & (squares < 1 / _LARGEST_SQUARES)).any():
        raise InputError(
            f"some values are too {'large' if too_large else 'small'} to be squared in float64; "
            "magnitudes must lie between 1e-130 and 1e130, so rescale the data or mask those values"
        )


@dataclass(frozen=True)
class Spectrum:
    """Variances, descending, and their directions as rows."""

    variances: Floats
    components: Floats
    residuals: Floats | None = None  # relative, from an iterative solver
    noise: Noise | None = None  # if that decided their number

    def left_over(self, space: Space) -> float:
        """The variance of a feature that the components leave unexplained, on average."""
        left = space.total_variance - float(self.variances.sum())
        return max(left, RESOLVED * space.unit) / len(space.scale)

    def finished(self, count: int) -> "Spectrum":
        """The first `count`, with unresolved variances set to zero and signs made repeatable."""
        variances = self.variances[:count].copy()
        variances[variances <= RESOLVED * variances[0]] = 0.0
        components = self.components[:count].copy()
        components *= signs_of(components)[:, None]
        residuals = None if self.residuals is None else self.residuals[:count]
        return Spectrum(variances, components, residuals, self.noise)


def signs_of(rows: Floats) -> Floats:
    """For each row, the sign of its largest entry, or of the first that nearly ties with it."""
    signs = np.empty(len(rows))
    for at, row in enumerate(rows):
        magnitudes = np.abs(row)
        signs[at] = np.sign(row[np.argmax(magnitudes >= (1 - _NEAR_TIE) * magnitudes.max())])
    return signs


def count_for(wanted: int | float | None, variances: Floats, total_variance: float) -> int:
    """How many of `variances` to keep: a count, the fewest that reach a fraction, or all."""
    if not isinstance(wanted, float):
        return min(wanted or len(variances), len(variances))
    # The margin keeps a fraction that is met exactly from depending on rounding.
    reached = np.searchsorted(np.cumsum(variances), wanted * total_variance * (1 - 1e-12))
    return min(int(reached) + 1, len(variances))


def solve_moments(moments: Moments, space: Space, center: bool, count: int) -> Spectrum:
    """The `count` leading eigenpairs of the covariance in `space`."""
    values, vectors = leading_eigenpairs(_covariance(moments, space, center), count)
    return Spectrum(values * space.unit, vectors)


def variances_within(rows: Floats, moments: Moments, space: Space, center: bool) -> Floats:
    """The variances, descending, of the principal components in the span of orthonormal rows.

    For the components of nearly equal moments, these are the leading variances to second order.
    """
    projected = rows @ _covariance(moments, space, center) @ rows.T
    return np.linalg.eigvalsh(projected)[::-1] * space.unit


def _covariance(moments: Moments, space: Space, center: bool) -> Floats:
    """The covariance of the scaled features, in units of `space.unit`."""
    covariance = moments.scatter.copy()
    if not center:
        add_outer(covariance, np.sqrt(moments.count) * moments.mean.value)
    factors = space.multiplier / np.sqrt(space.divisor) / np.sqrt(space.unit)
    covariance *= factors
    covariance *= factors[:, None]
    return covariance


def from_scaled_components(rows: Floats, space: Space) -> Spectrum:
    """From UᵀX, where U are eigenvectors of the Gram matrix. Overwrites `rows`.

    Each row is a component times its singular value, with an error of second order in that of U.
    """
    rows *= space.multiplier / np.sqrt(space.divisor) / np.sqrt(space.unit)
    variances = np.einsum("ij,ij->i", rows, rows)
    order = np.argsort(-variances, kind="stable")
    variances, rows = variances[order], rows[order]
    rank = int(np.sum(variances > RESOLVED * variances[0]))
    resolved = rows[:rank]
    resolved /= np.sqrt(variances[:rank, None])
    # A small component picks up rounding errors from the large ones, so clean them in order.
    resolved[...] = np.linalg.inv(np.linalg.cholesky(resolved @ resolved.T)) @ resolved
    rows[rank:] = krylov.orthonormalize(krylov.random_rows(*rows[rank:].shape), resolved)
    if not checks.are_orthonormal(rows):
        raise checks.failure()
    return Spectrum(variances * space.unit, rows)
