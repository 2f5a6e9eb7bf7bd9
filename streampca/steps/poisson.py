"""--poisson"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.data.data import Data
from streampca.numerics.tally import Tally
from streampca.numerics.tiles import Tile
from streampca.steps.step import Look, Step, doubt_logarithms
from streampca.types import Floats, Indices


@dataclass(frozen=True)
class Poisson(Step):
    """Divides a count by √(its sample's total · its feature's), which evens out counting noise.

    See Keenan and Kotula 2004. Both totals are over the kept features.
    """

    roots: Floats | None = None  # of each input feature's total

    keeps_sparsity = needs_whole_rows = is_reversible = True

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> Step | None:
        return cls(True, tree.get("poisson_roots")) if tree.get("poisson") else None

    def to_tree(self) -> dict[str, Any]:
        return {"poisson": True, "poisson_roots": self.roots}

    def look(self, steps: tuple[Step, ...]) -> Look:
        return Look(Tally, "totals pass", "--poisson")

    def learn(self, found: Tally, columns: Indices, n_features: int) -> tuple[Step, Indices]:
        roots = np.zeros(n_features)
        roots[columns] = np.sqrt(np.maximum(found.moments.mean.value, 0) * found.moments.count)
        return Poisson(True, roots), columns

    def check(self, samples: Data) -> None:
        doubt_logarithms("--poisson", samples)

    def screen(self, tile: Tile, kept: Indices) -> None:
        if "totals" not in tile.per_row:
            tile.per_row["totals"] = tile.values @ np.isin(tile.columns, kept).astype(float)

    def apply(self, tile: Tile) -> None:
        assert self.roots is not None
        if tile.stored.min(initial=0) < 0:
            tile.refuse(tile.stored < 0, "is negative, and --poisson is for counts")
        tile.scale_rows(_inverse(np.sqrt(tile.per_row["totals"])))
        tile.scale_columns(_inverse(self.roots[tile.columns]))

    def undo(self, rows: Floats, columns: Indices) -> Floats:
        """The first component lies along the roots, and so its score holds the sample's total."""
        assert self.roots is not None
        roots = self.roots[columns]
        counts: Floats = rows * (rows @ roots)[:, None] * roots
        return counts


def _inverse(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
