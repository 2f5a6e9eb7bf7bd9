"""Least squares for features with gaps: each is fitted over the rows that have it."""

import itertools
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from streampca.numerics.design import Design
from streampca.types import Floats, Indices, Mask, Span

_BATCH_VALUES = 2**19
_RIDGE = 1e-13  # a label's groups add up to the intercept, so the equations are singular
_RESIDUAL = 1e-14


class Pairs:
    """The pairs of regressors that can meet in a row, given how many each term has."""

    def __init__(self, sizes: tuple[int, ...]) -> None:
        self._sizes, self._firsts = sizes, np.cumsum([0, *sizes])
        self._terms = [*itertools.combinations_with_replacement(range(len(sizes)), 2)]
        counts = [sizes[a] * (1 if a == b else sizes[b]) for a, b in self._terms]
        self._starts, self.count = np.cumsum([0, *counts]), sum(counts)

    def regressors(self) -> tuple[Indices, Indices]:
        """The two of each pair. The first pairs are the intercept with each regressor."""
        own = [np.arange(*ends) for ends in itertools.pairwise(self._firsts)]
        grids = [
            (own[a], own[a]) if a == b else np.meshgrid(own[a], own[b], indexing="ij")
            for a, b in self._terms
        ]
        left, right = (np.concatenate([grid[side].ravel() for grid in grids]) for side in (0, 1))
        return left, right

    def products(self, design: Design, weights: Floats) -> scipy.sparse.csr_array:
        """Pairs × rows: the weighted product of each pair in each row."""
        within = design.places - self._firsts[:-1]
        places, values = [], []
        for start, (a, b) in zip(self._starts, self._terms, strict=False):
            place = within[:, a] if a == b else within[:, a] * self._sizes[b] + within[:, b]
            places.append(start + place)
            values.append(weights * design.values[:, a] * design.values[:, b])
        rows = np.tile(np.arange(len(weights)), len(places))
        entries = np.concatenate(values), (np.concatenate(places), rows)
        return scipy.sparse.csr_array(entries, shape=(self.count, len(weights)))


@dataclass(frozen=True)
class NormalEquations:
    """For each feature x, sums over the rows that have it. The first regressor r is 1."""

    shift: Floats  # one value of each feature, so that an offset costs no digits
    pairs: Floats  # pairs × features: Σ rᵢrⱼ
    products: Floats  # regressors × features: Σ r (x − shift)
    squares: Floats  # Σ x²

    @classmethod
    def of(
        cls, values: Floats, present: Mask, weights: Floats, design: Design, pairs: Pairs
    ) -> "NormalEquations":
        shift = values[0].copy()
        shifted = (values - shift) * present * weights[:, None]
        sums = pairs.products(design, weights) @ present.astype(float)
        return cls(shift, sums, design.matrix().T @ shifted, weights @ (values * present) ** 2)

    def __add__(self, other: "NormalEquations") -> "NormalEquations":
        """The equations of both sets of rows, built in the memory of the first."""
        pairs, products = self.pairs, self.products
        products += other.products + (other.shift - self.shift) * other.pairs[: len(products)]
        pairs += other.pairs
        return NormalEquations(self.shift, pairs, products, self.squares + other.squares)

    def solved(self, pairs: Pairs) -> Floats:
        """The coefficients, regressors × features."""
        coefficients = np.empty_like(self.products)
        for some in Span(0, len(self.shift)).split(max(1, _BATCH_VALUES // pairs.count)):
            sums, products = self.pairs[:, some.slice], self.products[:, some.slice]
            coefficients[:, some.slice] = _conjugate_gradients(sums, products, *pairs.regressors())
        coefficients[0] += self.shift
        return coefficients


def _conjugate_gradients(sums: Floats, products: Floats, left: Indices, right: Indices) -> Floats:
    """Solves one sparse, symmetric system for each column, all at once.

    Scaled to a unit diagonal, they have few distinct eigenvalues, so a few steps are enough.
    """
    size, is_diagonal = len(products), left == right
    diagonal = np.zeros_like(products)
    diagonal[left[is_diagonal]] = sums[is_diagonal]
    scale = (diagonal > 0) / np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    left, right = left[~is_diagonal], right[~is_diagonal]
    entries = sums[~is_diagonal] * scale[left] * scale[right]
    to_left, to_right = (scipy.sparse.eye_array(size, format="csc")[:, at] for at in (left, right))

    solution, residual = np.zeros_like(products), products * scale
    direction, norms = residual.copy(), np.sum(residual**2, axis=0)
    goal = _RESIDUAL**2 * norms
    for _ in range(20 * size):
        if not (is_open := norms > goal).any():
            break
        image = (1 + _RIDGE) * direction
        image += to_left @ (entries * direction[right]) + to_right @ (entries * direction[left])
        step = is_open * norms / np.where(is_open, np.sum(direction * image, axis=0), 1.0)
        solution += step * direction
        residual -= step * image
        before, norms = np.where(is_open, norms, 1.0), np.sum(residual**2, axis=0)
        direction = residual + is_open * norms / before * direction
    return np.asarray(solution * scale)
