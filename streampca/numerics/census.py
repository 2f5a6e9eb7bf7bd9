"""Counts and means of raw features, gaps aside."""

from dataclasses import dataclass

import numpy as np

from streampca.types import FLOAT64, Floats


@dataclass(frozen=True)
class Census:
    """For each raw feature, what filling or dropping it needs to know."""

    weight: Floats  # of the rows that have a value
    total: Floats
    gaps: Floats
    lowest: Floats
    highest: Floats

    @classmethod
    def of(cls, tile: Floats, weights: Floats | None) -> "Census":
        shares = np.ones(len(tile)) if weights is None else weights
        present = np.isfinite(tile)
        values = np.where(present, tile, 0).astype(FLOAT64, copy=False)
        return cls(
            shares @ present,
            shares @ values,
            len(tile) - present.sum(axis=0, dtype=FLOAT64),
            values.min(axis=0, where=present, initial=np.inf),
            values.max(axis=0, where=present, initial=-np.inf),
        )

    def __add__(self, other: "Census") -> "Census":
        return Census(
            self.weight + other.weight,
            self.total + other.total,
            self.gaps + other.gaps,
            np.minimum(self.lowest, other.lowest),
            np.maximum(self.highest, other.highest),
        )

    @property
    def means(self) -> Floats:
        """Zero where there is no value. Clipped, so that a constant feature stays constant."""
        seen = self.weight > 0
        means = np.clip(self.total / np.where(seen, self.weight, 1), self.lowest, self.highest)
        return np.where(seen, means, 0.0)
