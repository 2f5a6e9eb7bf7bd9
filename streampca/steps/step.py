"""What a step declares, and what it may do. Every default is the safe one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from streampca.data.data import Data
from streampca.doubts import doubt
from streampca.numerics.census import Census
from streampca.numerics.gapped_regression import Pairs
from streampca.numerics.spectrum import Frame
from streampca.numerics.tally import Tally
from streampca.numerics.tiles import Tile
from streampca.types import Floats, Indices


class Look(NamedTuple):
    """A pass over all the rows, which a step needs before it can be applied to any."""

    # A census is of the raw values; the others are of what the steps before it give.
    at: type[Census | Tally | Frame] | Pairs  # pairs ask for a regression's normal equations
    key: str  # the pass's name in checkpoints
    culprit: str  # the flags that ask for it
    without: str = ""  # the option of an earlier step that the pass is to skip
    then: "Step | None" = None  # one more step, for the pass alone


@dataclass(frozen=True)
class Step:
    """A picklable value. Its option is named as its module is, and `setting` is what that holds."""

    setting: Any

    keeps_sparsity: ClassVar[bool] = False  # zeros stay zero, so sparse tiles stay small
    keeps_values: ClassVar[bool] = False  # each result is a stored value, so as exact in float32
    needs_whole_rows: ClassVar[bool] = False  # then it keeps what it finds in `Tile.per_row`
    counts_all_features: ClassVar[bool] = False  # in a total, whether they are kept or not
    is_in_scores: ClassVar[bool] = True  # scores and their labels are enough to undo it
    keeps_units: ClassVar[bool] = False  # its results are in the units of the data
    is_reversible: ClassVar[bool] = False  # `restore` gives back what `apply` was given
    differs_by_row: ClassVar[bool] = False  # it finds there what `bind` has added to the samples

    @classmethod
    def option(cls) -> str:
        return cls.__module__.rpartition(".")[2]

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Step | None":
        """From the options of a job, or from what `to_tree` stored. None if it is not there."""
        return cls(tree[cls.option()]) if tree.get(cls.option()) else None

    def to_tree(self) -> dict[str, Any]:
        """All that decides its results, to be stored and compared, under keys of its own."""
        return {self.option(): self.setting}

    def bind(self, samples: Data) -> "tuple[Step, Data]":
        """The step for these samples, and the samples with any covariates that it needs."""
        return self, samples

    def screen(self, tile: Tile, kept: Indices) -> None:
        """Look at a tile, or change it, while it still has features other than the `kept` ones."""

    def apply(self, tile: Tile) -> None:
        """Change a tile of the kept features."""

    def undo(self, rows: Floats, columns: Indices) -> Floats | None:
        """Dense rows as they were before `apply`. None ends the way back at this step."""
        return None

    def restore(self, rows: Floats, tile: Tile) -> Floats | None:
        """As `undo`, for rows that stand for those of a prepared tile, with its `per_row`."""
        return self.undo(rows, tile.columns)

    def look(self, steps: "tuple[Step, ...]") -> Look | None:
        """The pass that it needs first, if any, among these steps."""
        return None

    def learn(self, found: Any, columns: Indices, n_features: int) -> "tuple[Step | None, Indices]":
        """Given what `look` asked for: the step to apply, if any, and the columns to keep."""
        return self, columns

    def settle(self, tally: Tally) -> "tuple[Step, Tally]":
        """Finish, on the moments of a pass, what `apply` could only begin on its tiles."""
        return self, tally

    @property
    def most_features(self) -> int | None:
        """How many it expects to keep, if its look narrows them."""
        return None

    @property
    def label_names(self) -> tuple[str, ...]:
        """The labels that `bind` reads, which in a table are therefore no features."""
        return ()

    @property
    def n_regressors(self) -> int:
        """The columns of the design that it gives tiles."""
        return 0

    @property
    def deviations(self) -> Floats | None:
        """What standardising must divide each input feature by, if this step has fixed that."""
        return None

    def check(self, samples: Data) -> None:
        """Stop if this step cannot, or probably should not, be taken on these samples."""


def doubt_logarithms(flag: str, samples: Data) -> None:
    """For a step that is meant for counts."""
    if samples.described.quantity.log_base:
        problem = f"{flag} is for counts, and uns/log1p says that {samples.label} holds logarithms"
        remedy = f"leave out {flag}, or choose the counts with --dataset"
        doubt("logged", samples.reading.accept, problem, remedy)
