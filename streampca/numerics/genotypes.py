"""Products with packed genotypes: filling, centring and scaling go into the small factor."""

from dataclasses import dataclass

import numpy as np

from streampca.loops import loops
from streampca.numerics.census import Census
from streampca.numerics.centring import Mean
from streampca.numerics.moments import Moments
from streampca.types import FLOAT64, Array, Floats, Span


def counts_by_code(fills: Floats) -> Floats:
    """For each variant, what the four codes of a call stand for: 2, its fill, 1 and 0."""
    return np.column_stack(np.broadcast_arrays(2.0, fills, 1.0, 0.0))


def census_of(tallies: Array) -> Census:
    """The census of some variants, from how many of their calls have each code."""
    twos, gaps, ones, zeros = tallies.T.astype(FLOAT64)
    lowest = np.select([zeros > 0, ones > 0, twos > 0], [0.0, 1.0, 2.0], np.inf)
    highest = np.select([twos > 0, ones > 0, zeros > 0], [2.0, 1.0, 0.0], -np.inf)
    return Census(twos + ones + zeros, 2 * twos + ones, gaps, lowest, highest)


def moments_of(tallies: Array, fills: Floats, n_people: int) -> Moments:
    """Each variant's mean and sum of squares, once its gaps are filled."""
    values = counts_by_code(fills)
    means = np.einsum("ij,ij->i", tallies, values) / n_people
    values -= means[:, None]
    squares = np.einsum("ij,ij,ij->i", tallies, values, values)
    return Moments(n_people, Mean(means, np.zeros(len(means))), squares)


@dataclass(frozen=True)
class Coding:
    """Makes Z, people × variants, of the calls: z = (the count or the fill − origin) · multiplier.

    Its methods take the packed calls of some variants, whose rows have a place for each person.
    """

    fills: Floats
    origin: Floats
    multiplier: Floats

    def values(self, variants: Span) -> Floats:
        """z for each code of each variant."""
        some = variants.slice
        centred = counts_by_code(self.fills[some]) - self.origin[some, None]
        return centred * self.multiplier[some, None]

    def by_variant(self, calls: Array, variants: Span, factors: Floats, sums: Floats) -> Floats:
        """Zᵀ factors. `sums` are those of their columns."""
        some = variants.slice
        # The loop works on the counts less 1, whose partial sums stay smaller.
        product = loops.sum_people(calls, self.fills[some] - 1, factors)
        product -= np.outer(self.origin[some] - 1, sums)
        product *= self.multiplier[some, None]
        return product

    def add_by_person(self, calls: Array, variants: Span, factors: Floats, total: Floats) -> None:
        """total += Z factors."""
        loops.sum_variants(calls, self.values(variants), factors, total)
