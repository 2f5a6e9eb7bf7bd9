"""What the estimator has been given so far: its statistics, and small batches that still wait."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streampca import api
from streampca.errors import InputError
from streampca.model import Model
from streampca.numerics.probabilistic import likeliest_rank
from streampca.statistics import Statistics
from streampca.types import FLOAT64, Array, DType

BLOCK_VALUES = 2**20


@dataclass
class SamplesSoFar:
    """The samples seen so far, and their model once it has been asked for.

    A pickle of a fitted `PCA` names this class and its fields, so they must stay.
    """

    options: dict[str, Any]
    by_mle: bool
    precision: str
    dtype: DType = FLOAT64
    statistics: Statistics | None = field(default_factory=Statistics)
    model: Model | None = None
    held: list[tuple[Array, Array]] = field(default_factory=list)  # rows and their weights
    held_values: int = 0

    def add(self, data: Any, weights: Any) -> None:
        assert self.statistics is not None
        limits = {name: self.options[name] for name in ("memory_limit", "n_jobs")}
        self.statistics = self.statistics + api.accumulate(
            data, sample_weights=weights, precision=self.precision, **limits
        )

    def hold(self, rows: Array, weights: Array | None) -> None:
        """A pass has a fixed cost, so small batches share one."""
        self.held.append((rows.copy(), np.ones(len(rows)) if weights is None else weights.copy()))
        self.held_values += max(rows.size, 64)  # an array's own overhead counts too
        if self.held_values >= BLOCK_VALUES:
            self._add_held()

    def solved(self) -> Model:
        if self.model is not None:
            return self.model
        self._add_held()
        assert self.statistics is not None
        # Weighted rows have as many components as the repeated rows would.
        record = self.statistics._filled
        n_rows = max(record.tally.n_rows, int(self.statistics.n_samples))
        repeated = Statistics._of(replace(record, tally=replace(record.tally, n_rows=n_rows)))
        return self.finish(api.solve(repeated, **self.options))

    def finish(self, model: Model) -> Model:
        if self.by_mle:
            found = model.spectrum
            if model.n_components < found.components.shape[1]:
                raise InputError("n_components='mle' needs at least as many samples as features")
            found = found.finished(likeliest_rank(found.variances, model.n_samples))
            model = replace(model, spectrum=found)
        self.model = model
        return model

    def _add_held(self) -> None:
        if self.held:
            rows, weights = map(np.concatenate, zip(*self.held, strict=True))
            self.add(rows, None if (weights == 1).all() else weights)
            self.held, self.held_values = [], 0
