"""Moments of data with gaps, in one pass.

Which features to keep is known only at the end, so each tally says which ones it kept, and
merging reconciles them. That is exact under every rule:

- error: the sets must agree;
- drop-features: keep their intersection;
- drop-samples: keep their union. A tally that lacks a feature of the union has a gap there in
  every row, so all its rows go.
"""

from dataclasses import dataclass, replace

import numpy as np

from streampca.numerics import moments
from streampca.numerics.moments import Moments, MomentsAccumulator
from streampca.numerics.preparation import Preparation, find_gaps
from streampca.types import DType, Floats, Indices, Matrix


@dataclass(frozen=True)
class Tally:
    columns: Indices  # the input features that `moments` describes
    moments: Moments
    n_rows: int  # rows in the moments
    n_dropped: int = 0  # rows left out for their gaps

    @classmethod
    def empty(cls, diagonal: bool) -> "Tally":
        return cls(np.arange(0), Moments.empty(0, diagonal), 0)

    @property
    def is_blank(self) -> bool:
        return not (self.n_rows or self.n_dropped)


def merge(a: Tally, b: Tally, missing: str) -> Tally:
    """The tally of both sets of rows. Reuses the memory of either."""
    if a.is_blank or b.is_blank:
        return b if a.is_blank else a
    if not np.array_equal(a.columns, b.columns):
        join = np.union1d if missing == "drop-samples" else np.intersect1d
        columns = join(a.columns, b.columns)
        a, b = _conform(a, columns), _conform(b, columns)
    both = moments.merge(a.moments, b.moments)
    return Tally(a.columns, both, a.n_rows + b.n_rows, a.n_dropped + b.n_dropped)


def _conform(tally: Tally, columns: Indices) -> Tally:
    if len(columns) > len(tally.columns):
        nothing = Moments.empty(len(columns), tally.moments.is_diagonal)
        return Tally(columns, nothing, 0, tally.n_dropped + tally.n_rows)
    kept = tally.moments.take(np.searchsorted(tally.columns, columns))
    return replace(tally, columns=columns, moments=kept)


class TallyAccumulator:
    """Prepares raw tiles and adds them up, settling on the features to keep as it goes.

    `absent` are features that the first row lacks: under the error rule, every row must lack them.
    """

    def __init__(
        self,
        preparation: Preparation,
        absent: Indices,
        dtype: DType,
        diagonal: bool,
        threads: int = 1,
        compiled: bool = False,
    ) -> None:
        self._wanted, self._absent, self._dtype = preparation, absent, dtype
        self._settings = diagonal, threads, compiled
        self._closed = Tally.empty(diagonal)
        self._current = preparation
        self._open: MomentsAccumulator | None = None
        self._n_rows = self._n_dropped = 0

    def add(self, tile: Matrix, weights: Floats | None = None) -> None:
        """Add a tile, which is overwritten. Rows of weight zero must have been taken out."""
        # Where any gap ends the job, centring can watch for one, which spares reading the tile.
        watches = self._wanted.only_refuses_gaps and isinstance(tile, np.ndarray)
        gaps = None if watches else find_gaps(tile)
        self._check_absent(tile, gaps)
        columns = self._columns_to_keep(gaps)
        if self._open is None or len(columns) != len(self._current.columns):
            self.result()
            self._current = replace(self._wanted, columns=columns)
            self._open = MomentsAccumulator(len(columns), *self._settings)
        rows, complete = self._current.apply(tile, self._dtype, gaps)
        self._n_rows += rows.shape[0]
        self._n_dropped += tile.shape[0] - rows.shape[0]
        weights = weights if weights is None or complete is None else weights[complete]
        self._open.add(rows, weights, self._refuse_gaps if watches else None)

    def result(self) -> Tally:
        if self._open is not None:
            last = Tally(self._current.columns, self._open.result(), self._n_rows, self._n_dropped)
            self._closed = merge(self._closed, last, self._wanted.missing)
            self._open, self._n_rows, self._n_dropped = None, 0, 0
        return self._closed

    def _refuse_gaps(self, tile: Floats) -> None:
        self._current.close_gaps(tile, find_gaps(tile))  # under this rule it raises at the first

    def _columns_to_keep(self, gaps: Matrix | None) -> Indices:
        wanted, current = self._wanted.columns, self._current.columns
        if self._wanted.missing == "drop-features" and gaps is not None:
            return np.extract(gaps.sum(axis=0)[current] == 0, current)
        if self._wanted.missing == "drop-samples":
            if gaps is None:
                return wanted
            present = wanted[gaps.sum(axis=0)[wanted] < gaps.shape[0]]
            return present if self._open is None else np.union1d(present, current)
        return current

    def _check_absent(self, tile: Matrix, gaps: Matrix | None) -> None:
        if self._absent.size:
            counts = np.zeros(tile.shape[1]) if gaps is None else gaps.sum(axis=0)
            if (seen := self._absent[counts[self._absent] < tile.shape[0]]).size:
                raise FeatureAppeared(int(seen[0]))


class FeatureAppeared(Exception):
    """A feature that the first row lacks has a value further on, so the first row has a gap."""

    def __init__(self, column: int) -> None:
        super().__init__(column)
        self.column = column
