"""Block Krylov iteration for the leading eigenpairs of a matrix known only through products.

Vectors are rows throughout. All products go through NumPy: SciPy brings its own BLAS, and taking
turns with it leaves each one's idle threads spinning on the cores that the other needs.
"""

from dataclasses import dataclass, replace

import numpy as np

from streampca.numerics import checks
from streampca.types import Floats

RESIDUAL = 1e-4  # relative to each eigenvalue
_EIGENVALUE_ERROR = 2e-6
_NOISE = 1e-14  # residuals cannot fall much below this share of the largest eigenvalue
_SEED = 20_240_229


def block_size(count: int, size: int) -> int:
    """Spare vectors speed convergence, and BLAS is fastest on multiples of 16."""
    return min(size, (count + max(8, count // 4) + 15) // 16 * 16)


def random_rows(count: int, size: int, draw: int = 0) -> Floats:
    return np.random.default_rng([_SEED, draw]).standard_normal((count, size))


@dataclass(frozen=True)
class Ritz:
    """The best approximations in a subspace, by descending value."""

    values: Floats
    vectors: Floats
    residuals: Floats  # rows A v − θ v
    asymmetry: Floats  # half of uᵀ(Av) − vᵀ(Au) for u across the subspace; only rounding makes it

    @property
    def norms(self) -> Floats:
        squares: Floats = np.einsum("ij,ij->i", self.residuals, self.residuals)
        return np.sqrt(squares)

    def shortfall(self, count: int) -> float:
        """The worst ratio of a leading residual to what the accuracy promise allows it."""
        values = np.maximum(self.values[:count], 0)
        # An eigenvalue is off by at most r, and by about r²/gap when a gap parts it from the rest.
        gaps = values - self.values[count] if count < len(self.values) else 0 * values
        error = _EIGENVALUE_ERROR * values
        allowed = np.maximum(error, np.sqrt(error) * np.sqrt(np.maximum(gaps, 0)))
        allowed = np.maximum(np.minimum(allowed, RESIDUAL * values), _NOISE * values[0])
        return float((self.norms[:count] / np.maximum(allowed, np.finfo(float).tiny)).max())


@dataclass(frozen=True)
class Subspace:
    """An orthonormal basis V with its products V A, and the block to multiply next."""

    basis: Floats
    products: Floats
    projected: Floats  # V (V A)ᵀ
    block: Floats
    steps: int = 0

    @classmethod
    def starting_from(cls, guess: Floats, steps: int = 0) -> "Subspace":
        nothing = np.empty((0, guess.shape[1]))
        return cls(nothing, nothing, np.empty((0, 0)), orthonormalize(guess, nothing), steps)

    def widened(self, width: int) -> "Subspace":
        """The subspace, with random directions added to its block, up to `width`."""
        size = self.block.shape[1]
        extra = min(width, size - len(self.basis)) - len(self.block)
        if extra <= 0:
            return self
        block = np.vstack([self.block, random_rows(extra, size, self.steps + 1)])
        return replace(self, block=orthonormalize(block, self.basis))

    def advance(self, product: Floats, width: int, capacity: int) -> tuple["Subspace", Ritz]:
        """Take in `product` = block A. Restarts so that the basis stays within `capacity` rows."""
        basis = _extended(self.basis, self.block, capacity)
        products = _extended(self.products, product, capacity)
        projected = np.block([[self.projected, self.basis @ product.T], [self.block @ products.T]])
        values, rotation = checks.eigh((projected + projected.T) / 2)

        vectors, residuals = rotation[:width] @ basis, rotation[:width] @ products
        residuals -= values[:width, None] * vectors
        asymmetry = rotation[:width] @ (projected - projected.T) @ rotation.T / 2
        ritz = Ritz(values[:width], vectors, residuals, asymmetry)

        size = basis.shape[1]
        if len(basis) + width > capacity and capacity < size:
            best = rotation[: max(width, (capacity - width) * 2 // 3)]
            basis = best @ basis
            products = best @ products
            projected = best @ projected @ best.T
        # The residuals span the next Krylov block, and unlike the products they survive a restart.
        block = orthonormalize(residuals[: size - len(basis)].copy(), basis, self.steps + 1)
        return Subspace(basis, products, projected, block, self.steps + 1), ritz


def _extended(rows: Floats, more: Floats, capacity: int) -> Floats:
    """`rows` and then `more`, as the top of an array of `capacity` rows.

    If `rows` are the result of an earlier call, `more` is written below them without a copy.
    """
    room, length = rows.base, len(rows) + len(more)
    if not (isinstance(room, np.ndarray) and room.ndim == 2 and len(room) >= length):
        room = np.empty((max(length, capacity), more.shape[1]))  # untouched pages take no memory
        room[: len(rows)] = rows
    room[len(rows) : length] = more
    return room[:length]


def orthonormalize(rows: Floats, basis: Floats, draw: int = 0) -> Floats:
    """As many orthonormal rows, orthogonal to `basis`, that span `rows`. Overwrites them.

    Directions that rounding has swallowed are replaced by random ones.
    """
    while rows.size:
        peaks = np.abs(rows).max(axis=1, keepdims=True)
        rows /= np.where(peaks > 0, peaks, 1)
        rows /= np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1)
        if len(basis):
            rows -= rows @ basis.T @ basis
        lengths, directions = checks.eigh(rows @ rows.T)
        lost = lengths < 1e-12
        rows = directions / np.sqrt(np.where(lost, 1, lengths))[:, None] @ rows
        if lengths[-1] > 0.5:  # well conditioned, so this round left only rounding errors
            break
        draw += 1_000_000
        rows[lost] = random_rows(int(lost.sum()), rows.shape[1], draw)
    return rows
