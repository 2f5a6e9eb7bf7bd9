"""--clip"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from streampca.data.data import Data
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.numerics.spectrum import standard_deviations
from streampca.numerics.tiles import Tile
from streampca.reductions.tallying import TallyReduction, prepared_tally
from streampca.steps.step import Step
from streampca.types import FLOAT64, Floats

if TYPE_CHECKING:
    from streampca.steps.preparation import Preparation


@dataclass(frozen=True)
class Clip(Step):
    """Clipping z-scores to ±c is clipping values to mean ± c·σ, with σ fixed beforehand.

    The vectors have an entry for each input feature.
    """

    lower: Floats | None = None
    upper: Floats | None = None
    is_centred: bool = True
    ddof: int = 1
    reach: Floats | None = None  # to either side of the mean, if only the mean is to be learned

    keeps_units = True
    keeps_sparsity = True  # a zero is clipped only in a column that is mostly filled

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> Step | None:
        if "lower" in tree:
            return cls(None, tree["lower"], tree["upper"])
        if not tree.get("clip"):
            return None
        return cls(tree["clip"], is_centred=tree["center"], ddof=tree["ddof"])

    def to_tree(self) -> dict[str, Any]:
        return {"lower": self.lower, "upper": self.upper}

    def movable(self) -> "Clip":
        """A fitted one, with its limits as far apart, but around the mean of other data."""
        assert self.lower is not None and self.upper is not None
        return Clip(self.setting, reach=(self.upper - self.lower) / 2)

    def needs(self, samples: Data, earlier: "Preparation") -> list[TallyReduction]:
        return [TallyReduction("scale pass", samples, earlier, FLOAT64)]

    def learn(self, run: Run, samples: Data, earlier: "Preparation") -> "Preparation":
        earlier, tally = prepared_tally(run, self.needs(samples, earlier)[0])
        tally.check()
        moments = tally.moments
        if moments.count <= self.ddof:
            raise InputError(f"there are too few samples for --clip: {moments.count:,} usable")
        centre = earlier.widened(moments.mean.value, 0.0) if self.is_centred else 0.0
        scale = earlier.widened(standard_deviations(moments, self.ddof), 1.0)
        reach = self.setting * scale if self.reach is None else self.reach
        clip = Clip(self.setting, centre - reach, centre + reach)
        return replace(earlier.then(clip), scale=scale)

    def apply(self, tile: Tile) -> None:
        assert self.lower is not None and self.upper is not None
        tile.clip(self.lower[tile.columns], self.upper[tile.columns])

    def undo(self, rows: Floats, tile: Tile) -> Floats:
        return rows  # what was clipped is lost, but the rest is as it was
