"""Moments over features that are settled only as the rows come, because some have gaps."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from streampca.errors import InputError
from streampca.numerics import moments, spectrum
from streampca.numerics.moments import Moments
from streampca.types import Floats, Indices


@dataclass(frozen=True)
class Tally:
    """The result of pass one: the moments, with the features and rows that they cover."""

    columns: Indices  # the input features that `moments` describes
    moments: Moments
    n_rows: int  # rows in the moments
    n_dropped: int = 0  # rows left out for their gaps
    cancelled: Floats | None = None  # each feature's squares that were taken off the moments
    n_terms: int = 0  # that a regression fitted, each at the cost of a row's worth of noise

    @classmethod
    def empty(cls, diagonal: bool) -> "Tally":
        return cls(np.arange(0), Moments.empty(0, diagonal), 0)

    @property
    def is_blank(self) -> bool:
        return not (self.n_rows or self.n_dropped)

    def check(self) -> None:
        """Stop if gaps have left nothing, or if the values are out of range."""
        if self.n_dropped and not self.n_rows:
            raise InputError("every sample has a gap, so none is left; try --missing mean")
        if self.n_rows and not self.columns.size:
            raise InputError("every feature has a gap, so none is left; try --missing mean")
        spectrum.check_range(self.moments)


def merge(a: Tally, b: Tally, join: Callable[[Indices, Indices], Indices]) -> Tally:
    """The tally of both sets of rows, over the `join` of their features. Reuses their memory.

    A tally that lacks one of those features has a gap there in every row, so all its rows go.
    """
    if a.is_blank or b.is_blank:
        return b if a.is_blank else a
    if not np.array_equal(a.columns, b.columns):
        columns = join(a.columns, b.columns)
        a, b = over(a, columns), over(b, columns)
    both = moments.merge(a.moments, b.moments)
    return Tally(a.columns, both, a.n_rows + b.n_rows, a.n_dropped + b.n_dropped)


def over(tally: Tally, columns: Indices) -> Tally:
    """The tally of these features. If it lacks one, every row has a gap there, and is dropped."""
    if len(columns) > len(tally.columns):
        nothing = Moments.empty(len(columns), tally.moments.is_diagonal)
        return Tally(columns, nothing, 0, tally.n_dropped + tally.n_rows)
    kept = tally.moments.take(np.searchsorted(tally.columns, columns))
    return replace(tally, columns=columns, moments=kept)
