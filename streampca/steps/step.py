"""The contract of a preprocessing step. Every default is the safe one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from streampca.data.data import Data
from streampca.doubts import doubt
from streampca.engine.reduction import Reduction
from streampca.engine.run import Run
from streampca.numerics.tiles import Tile
from streampca.types import Floats, Indices

if TYPE_CHECKING:
    from streampca.steps.preparation import Preparation


@dataclass(frozen=True)
class Step:
    """One change to the values. Its option is named as its module is, and holds `setting`."""

    setting: Any

    keeps_sparsity: ClassVar[bool] = False  # zeros stay zero, so sparse tiles stay small
    keeps_values: ClassVar[bool] = False  # each result is a stored value, so as exact in float32
    keeps_units: ClassVar[bool] = False  # its results are in the units of the data
    needs_whole_rows: ClassVar[bool] = False  # then `screen` keeps what it finds in `Tile.per_row`
    counts_all_features: ClassVar[bool] = False  # in a total, whether they are kept or not
    is_reversible: ClassVar[bool] = False  # `undo` gives back what `apply` was given
    is_for_counts: ClassVar[bool] = False  # so data that are marked as logarithms are a doubt

    @classmethod
    def option(cls) -> str:
        return cls.__module__.rpartition(".")[2]

    @property
    def flag(self) -> str:
        """What asks for it on the command line."""
        return "--" + self.option().replace("_", "-")

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Step | None":
        """The step that a job's options ask for, or that `to_tree` stored; otherwise None."""
        return cls(tree[cls.option()]) if tree.get(cls.option()) else None

    def to_tree(self) -> dict[str, Any]:
        """All that decides its results, to be stored and compared, under keys of its own."""
        return {self.option(): self.setting}

    def bind(self, samples: Data) -> "tuple[Step, Data]":
        """The step for these samples, and the samples with any labels that tiles must carry."""
        return self, samples

    def needs(self, samples: Data, earlier: "Preparation") -> Sequence[Reduction[Any]]:
        """The passes over all the rows that `learn` makes, after the `earlier` steps."""
        return []

    def learn(self, run: Run, samples: Data, earlier: "Preparation") -> "Preparation":
        """The earlier steps and then this one, ready to be applied. It may keep fewer features."""
        return earlier.then(self)

    def screen(self, tile: Tile, kept: Indices) -> None:
        """Look at a tile, or change it, while it still has features other than the `kept` ones."""

    def apply(self, tile: Tile) -> None:
        """Change a tile of the kept features."""

    def undo(self, rows: Floats, tile: Tile) -> Floats | None:
        """Dense rows as they were before `apply`, given the tile's `columns` and `per_row`.

        None ends the way back at this step.
        """
        return None


def doubt_logarithms(step: Step, samples: Data) -> None:
    """Stop if the step is for counts, and the data say that they are logarithms."""
    if step.is_for_counts and samples.described.quantity.log_base:
        problem = (
            f"{step.flag} is for counts, and uns/log1p says that {samples.label} holds logarithms"
        )
        remedy = f"leave out {step.flag}, or choose the counts with --dataset"
        doubt("logged", samples.reading.accept, problem, remedy)
