"""--clip"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.numerics.spectrum import Frame
from streampca.numerics.tiles import Tile
from streampca.steps.step import Look, Step
from streampca.types import Floats, Indices


@dataclass(frozen=True)
class Clip(Step):
    """Clipping z-scores to ±c is clipping values to mean ± c·σ, with σ fixed beforehand.

    The vectors have an entry for each input feature.
    """

    lower: Floats | None = None
    upper: Floats | None = None
    scale: Floats | None = None

    keeps_units = True
    keeps_sparsity = True  # a zero is clipped only in a column that is mostly filled

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> Step | None:
        if "lower" in tree:
            return cls(None, tree["lower"], tree["upper"])
        return super().from_tree(tree)

    def to_tree(self) -> dict[str, Any]:
        return {"lower": self.lower, "upper": self.upper}

    def look(self, steps: tuple[Step, ...]) -> Look:
        return Look(Frame, "scale pass", "--clip")

    def learn(self, found: Frame, columns: Indices, n_features: int) -> tuple[Step, Indices]:
        centre, scale = np.zeros(n_features), np.ones(n_features)
        centre[columns], scale[columns] = found.origin.value, found.scale
        reach = self.setting * scale
        return Clip(self.setting, centre - reach, centre + reach, scale), columns

    @property
    def deviations(self) -> Floats | None:
        return self.scale

    def apply(self, tile: Tile) -> None:
        assert self.lower is not None and self.upper is not None
        tile.clip(self.lower[tile.columns], self.upper[tile.columns])

    def undo(self, rows: Floats, columns: Indices) -> Floats:
        return rows  # what was clipped is lost, but the rest is as it was
