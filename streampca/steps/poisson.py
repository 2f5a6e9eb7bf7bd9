"""--poisson"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.data.data import Data
from streampca.engine.run import Run
from streampca.numerics.tiles import Tile
from streampca.reductions.tallying import TallyReduction, prepared_tally
from streampca.steps.step import Step
from streampca.types import FLOAT64, Floats, Indices

if TYPE_CHECKING:
    from streampca.steps.preparation import Preparation


@dataclass(frozen=True)
class Poisson(Step):
    """Divides a count by √(its sample's total · its feature's), which evens out counting noise.

    See Keenan and Kotula 2004. Both totals are over the kept features.
    """

    roots: Floats | None = None  # of each input feature's total

    keeps_sparsity = needs_whole_rows = is_reversible = is_for_counts = True

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> Step | None:
        return cls(True, tree.get("poisson_roots")) if tree.get("poisson") else None

    def to_tree(self) -> dict[str, Any]:
        return {"poisson": True, "poisson_roots": self.roots}

    def needs(self, samples: Data, earlier: "Preparation") -> list[TallyReduction]:
        return [TallyReduction("totals pass", samples, earlier, FLOAT64)]

    def learn(self, run: Run, samples: Data, earlier: "Preparation") -> "Preparation":
        earlier, tally = prepared_tally(run, self.needs(samples, earlier)[0])
        tally.check()
        totals = np.maximum(tally.moments.mean.value, 0) * tally.moments.count
        return earlier.then(Poisson(True, earlier.widened(np.sqrt(totals), 0.0)))

    def screen(self, tile: Tile, kept: Indices) -> None:
        if "totals" not in tile.per_row:
            tile.per_row["totals"] = tile.values @ np.isin(tile.columns, kept).astype(float)

    def apply(self, tile: Tile) -> None:
        assert self.roots is not None
        if tile.stored.min(initial=0) < 0:
            tile.refuse(tile.stored < 0, "is negative, and --poisson is for counts")
        tile.scale_rows(_inverse(np.sqrt(tile.per_row["totals"])))
        tile.scale_columns(_inverse(self.roots[tile.columns]))

    def undo(self, rows: Floats, tile: Tile) -> Floats:
        """The first component lies along the roots, and so its score holds the sample's total."""
        assert self.roots is not None
        roots = self.roots[tile.columns]
        counts: Floats = rows * (rows @ roots)[:, None] * roots
        return counts


def _inverse(values: Floats) -> Floats:
    return np.divide(1, values, out=np.zeros_like(values), where=values > 0)
