"""The result of pass one, as a value that can be stored, added to and solved later."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streampca import records
from streampca.engine.run import start
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.numerics.moments import Moments, add_outer
from streampca.options import Path, Writing
from streampca.statistics import accumulating, merging, record
from streampca.statistics.record import Record
from streampca.types import Floats


class Statistics:
    """The count, mean and centred scatter matrix of some samples, and a ledger of their files.

    `Statistics()` is empty; `accumulate`, `merge` and `load` give filled ones. Arrays cover all d
    input features, with zeros for any that were left out.
    """

    _record: Record | None = None

    @classmethod
    def _of(cls, held: Record | None) -> "Statistics":
        statistics = cls()
        statistics._record = held
        return statistics

    @property
    def _filled(self) -> Record:
        if self._record is None:
            raise InputError("these statistics are empty; update them with some samples first")
        return self._record

    @property
    def _moments(self) -> Moments:
        """Of the residuals, if terms are to be regressed out."""
        return self._filled.preparation.after_pass(self._filled.tally)[1].moments

    @property
    def n_samples(self) -> int | float:
        """With sample weights, the sum of the weights."""
        return 0 if self._record is None else self._record.tally.moments.count

    @property
    def mean(self) -> Floats:
        """(d,)"""
        return self._filled.kept.widened(self._moments.mean.value, 0.0)

    @property
    def sum(self) -> Floats:
        """(d,)"""
        return self.mean * self.n_samples

    def scatter(self, centered: bool = True) -> Floats:
        """(d, d): Σ (x − mean)(x − mean)ᵀ, or Σ xxᵀ."""
        kept = self._filled.kept
        matrix = np.zeros((kept.n_features, kept.n_features))
        matrix[np.ix_(kept.columns, kept.columns)] = self._moments.scatter
        if not centered:
            add_outer(matrix, np.sqrt(float(self.n_samples)) * self.mean)
        return matrix

    def covariance(self, ddof: int = 1) -> Floats:
        """(d, d): the centred scatter over n − ddof."""
        if self.n_samples <= ddof:
            raise InputError(f"a covariance with ddof={ddof} needs more than {ddof} samples")
        return self.scatter() / (self.n_samples - ddof)

    def update(
        self, data: Any, *, sample_weights: Any = None, accept: str | Sequence[str] | None = None
    ) -> "Statistics":
        """Add samples, read and prepared as the earlier ones were, in place. Returns `self`."""
        options = {"sample_weights": sample_weights, "accept": accept}
        self._record = accumulating.extended(self._record, data, options)
        return self

    def __add__(self, other: "Statistics") -> "Statistics":
        if not isinstance(other, Statistics):
            return NotImplemented
        named = {"the first statistics": self._record, "the second": other._record}
        parts = [(name, held) for name, held in named.items() if held is not None]
        return self._of(merging.merged(parts) if parts else None)

    def save(
        self,
        path: Path,
        *,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        options = {"overwrite": overwrite, "storage_options": storage_options}
        with start("save", Writing, options) as run:
            record.write(self._filled, run.claim(path))

    @classmethod
    def load(cls, path: Path, *, storage_options: Mapping[str, Any] | None = None) -> "Statistics":
        return cls._of(record.read(Location.of(path, storage_options)))

    def __getstate__(self) -> bytes | None:
        if self._record is None:
            return None
        return records.to_bytes("statistics", record.to_tree(self._record))

    def __setstate__(self, state: bytes) -> None:
        self._record = record.from_tree(records.from_bytes("statistics", state))

    def __repr__(self) -> str:
        features = "" if self._record is None else f" of {self._record.kept.n_features:,} features"
        return f"<Statistics: {self.n_samples:,} samples{features}>"
