"""--missing: the rules for gaps. One of them is always the first step.

Which features to keep is known only at the end of pass one. So each task keeps those that its own
rows allow, and the rule says how two such sets are joined, which is exact under each.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from streampca.data.data import Data
from streampca.engine.reduction import Reduction
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.numerics import genotypes
from streampca.numerics.tiles import BadValue, Tile
from streampca.reductions.calls import CallCounting, calls_of
from streampca.reductions.gaps import CensusReduction
from streampca.steps.step import Step
from streampca.types import FLOAT64, Floats, Indices, Mask

if TYPE_CHECKING:
    from streampca.steps.preparation import Preparation

_GAP = "is missing (NaN, infinite or a fill value)"


@dataclass(frozen=True)
class Missing(Step):
    """What the rules share. Gaps in features that are not kept become zeros."""

    keeps_sparsity = keeps_values = keeps_units = is_reversible = True
    refuses: ClassVar[bool] = False  # any gap in a kept feature ends pass one
    drops: ClassVar[bool] = False  # the features kept may change during pass one
    trusts_first_row: ClassVar[bool] = False  # a feature that it lacks cannot be kept
    why_left_out: ClassVar[str] = "are missing in every sample"
    problem: ClassVar[str] = (
        f"{_GAP}; to go on despite gaps, use --missing drop-features, drop-samples, mean or iterate"
    )

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Missing":
        setting = tree["missing"]
        rules = {
            "error": Refuse(setting),
            "drop-features": DropFeatures(setting, tree.get("uncounted")),
            "drop-samples": DropSamples(setting, tree.get("complete")),
            "mean": FillMean(setting, tree.get("fill")),
            "iterate": FillMean(setting, tree.get("fill")),
        }
        return rules[setting]

    @property
    def flag(self) -> str:
        return f"--missing {self.setting}"

    def screen(self, tile: Tile, kept: Indices) -> None:
        if (gaps := tile.gaps()) is not None:
            self.close(tile, gaps, kept)

    def close(self, tile: Tile, gaps: Tile, kept: Indices) -> None:
        """Leave the tile without gaps."""
        np.copyto(tile.stored, 0.0, where=gaps.stored)
        gaps.keep_columns(kept)
        self._answer(tile, gaps)

    def _answer(self, tile: Tile, kept_gaps: Tile) -> None:
        kept_gaps.refuse(kept_gaps.stored, self.problem)

    def undo(self, rows: Floats, tile: Tile) -> Floats:
        return rows

    @property
    def iterates(self) -> bool:
        """Whether gaps are filled from the components, and those then fitted again."""
        return False

    def narrowed(self, columns: Indices) -> "Missing":
        """For a fit that has ranked these features, and keeps only some."""
        return self

    def given_first_row(self, row: int, wanted: Indices, present: Mask) -> "Missing":
        """For a rule that trusts it, once it is known which features the first row has."""
        if not present.any():
            raise BadValue(row, int(wanted[0]), Missing.problem)
        return self

    def confirm(self, tile: Tile) -> None:
        """Raise if a raw tile has a value in a feature that the rule takes to be absent."""

    def features_to_keep(
        self, gaps: Tile | None, wanted: Indices, so_far: Indices | None
    ) -> Indices:
        """The features that a task of pass one goes on with, given the gaps in its next tile."""
        return wanted

    def join(self, a: Indices, b: Indices) -> Indices:
        """The features to keep of two tasks' results."""
        return np.intersect1d(a, b)


@dataclass(frozen=True)
class Refuse(Missing):
    """A gap is an error, unless every row has it."""

    first_row: int = 0
    absent: Indices = field(default_factory=lambda: np.arange(0))  # what the first row lacks

    refuses = trusts_first_row = True

    def given_first_row(self, row: int, wanted: Indices, present: Mask) -> Missing:
        super().given_first_row(row, wanted, present)
        return replace(self, first_row=row, absent=wanted[~present])

    def confirm(self, tile: Tile) -> None:
        if not self.absent.size:
            return
        if self.absent[0] not in tile.columns:  # scratch narrows only tiles that have no gap at all
            raise BadValue(self.first_row, int(self.absent[0]), self.problem)
        lacking = replace(tile, values=tile.values[:, self.absent], columns=self.absent, room=None)
        gaps = lacking.gaps()
        if gaps is None or np.count_nonzero(gaps.stored) < len(tile.rows) * len(self.absent):
            seen = self.absent[lacking.counted("gaps", axis=0) < len(tile.rows)]
            raise BadValue(self.first_row, int(seen[0]), self.problem)


@dataclass(frozen=True)
class DropFeatures(Missing):
    """Leaves out each feature that has a gap."""

    uncounted: Indices | None = None  # all of those, where a step must not see them in its rows
    hidden_from: str = ""  # the flags of such steps

    drops = trusts_first_row = True
    why_left_out = "have gaps"
    problem = f"{_GAP}; the model uses this feature, so use --missing drop-samples or mean"

    def given_first_row(self, row: int, wanted: Indices, present: Mask) -> Missing:
        if not present.any():
            problem = "as is its whole row, so every feature has a gap and none is left"
            raise BadValue(row, int(wanted[0]), f"{_GAP}, {problem}; try --missing drop-samples")
        return self

    def to_tree(self) -> dict[str, Any]:
        return {**super().to_tree(), "uncounted": self.uncounted}

    @property
    def flag(self) -> str:
        return f"{super().flag} with {self.hidden_from}"

    def needs(self, samples: Data, earlier: "Preparation") -> list[Reduction[Any]]:
        is_needed = self.hidden_from and self.uncounted is None
        return [_census(samples, earlier)] if is_needed else []

    def learn(self, run: Run, samples: Data, earlier: "Preparation") -> "Preparation":
        if not self.needs(samples, earlier):
            return earlier.then(self)
        gaps, columns = run.reduce(_census(samples, earlier)).gaps, earlier.columns
        whole = replace(earlier, columns=columns[gaps[columns] == 0])
        return whole.then(replace(self, uncounted=np.flatnonzero(gaps)))

    def screen(self, tile: Tile, kept: Indices) -> None:
        super().screen(tile, kept)
        if self.uncounted is not None:
            np.copyto(tile.stored, 0.0, where=tile.by_column(np.isin(tile.columns, self.uncounted)))

    def features_to_keep(
        self, gaps: Tile | None, wanted: Indices, so_far: Indices | None
    ) -> Indices:
        kept = wanted if so_far is None else so_far
        return kept if gaps is None else np.extract(gaps.values.sum(axis=0)[kept] == 0, kept)


@dataclass(frozen=True)
class DropSamples(Missing):
    """Leaves out each sample that has a gap in a feature that some sample has."""

    complete: Indices | None = None  # the features that it must have, if fewer are kept

    drops = needs_whole_rows = True

    def to_tree(self) -> dict[str, Any]:
        return {**super().to_tree(), "complete": self.complete}

    def narrowed(self, columns: Indices) -> Missing:
        return replace(self, complete=columns)

    def close(self, tile: Tile, gaps: Tile, kept: Indices) -> None:
        needed = kept if self.complete is None else np.intersect1d(self.complete, tile.columns)
        super().close(tile, gaps, needed)

    def _answer(self, tile: Tile, kept_gaps: Tile) -> None:
        if not (complete := kept_gaps.values.sum(axis=1) == 0).all():
            tile.keep_rows(complete)

    def features_to_keep(
        self, gaps: Tile | None, wanted: Indices, so_far: Indices | None
    ) -> Indices:
        if gaps is None:
            return wanted
        present: Indices = wanted[gaps.values.sum(axis=0)[wanted] < len(gaps.rows)]
        return present if so_far is None else self.join(present, so_far)

    def join(self, a: Indices, b: Indices) -> Indices:
        return np.union1d(a, b)


@dataclass(frozen=True)
class FillMean(Missing):
    """Puts each feature's mean in its gaps. Under `iterate`, a last step improves on that."""

    fill: Floats | None = None  # for each input feature
    has_gaps: bool = True  # until the census has shown otherwise
    keeps_empty: bool = False  # features that have no value at all, as a model needs them

    keeps_values = False

    def to_tree(self) -> dict[str, Any]:
        return {**super().to_tree(), "fill": self.fill}

    @property
    def iterates(self) -> bool:
        return bool(self.setting == "iterate" and self.has_gaps)

    def bind(self, samples: Data) -> tuple[Step, Data]:
        if self.iterates and samples.source.is_sparse:
            raise InputError(
                f"{samples.label} is sparse, and --missing iterate is for dense data; use mean"
            )
        return self, samples

    def needs(self, samples: Data, earlier: "Preparation") -> list[Reduction[Any]]:
        return [_census(samples, earlier)]

    def learn(self, run: Run, samples: Data, earlier: "Preparation") -> "Preparation":
        census = run.reduce(_census(samples, earlier))
        columns = earlier.columns[(census.weight[earlier.columns] > 0) | self.keeps_empty]
        rule = replace(self, fill=census.means, has_gaps=bool(census.gaps[columns].any()))
        return replace(earlier, columns=columns).then(rule)

    def close(self, tile: Tile, gaps: Tile, kept: Indices) -> None:
        assert self.fill is not None
        np.copyto(tile.stored, tile.by_column(self.fill[tile.columns]), where=gaps.stored)
        tile.filled = gaps


def _census(samples: Data, earlier: "Preparation") -> Reduction[Any]:
    if calls_of(samples):
        return CallCounting("census pass", samples, earlier, genotypes.census_of)
    return CensusReduction("census pass", samples, earlier, FLOAT64)
