"""What a convention says about an array in a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from streampca.storage.formats.container import Container, Node
from streampca.storage.matrix.labels import Frame

SampleAxes: TypeAlias = tuple[int | str, ...] | None
"""As the user gives them."""

SparseForm: TypeAlias = tuple[tuple[int, int], int]
"""The shape and the major axis of a group that holds data, indices and indptr."""

LabelPaths: TypeAlias = Mapping[str, tuple[str, tuple[str, ...]]]
"""For each label, where in the file it is, and its dimensions."""

CELL_DIMS = "obs", "var"


@dataclass(frozen=True)
class Convention:
    """A plain array, of which nothing is known. A subclass overrides what it knows better."""

    container: Container
    node: Node

    @staticmethod
    def main_array(container: Container) -> Node | None:
        """The array that is meant when none is named."""
        return None

    def applies(self) -> bool:
        return True

    def sparse_form(self) -> SparseForm | None:
        return None

    def dims(self) -> tuple[str, ...] | None:
        return None

    def sample_axes(self, given: SampleAxes, remembered: SampleAxes, label: str) -> SampleAxes:
        return given or remembered

    def label_paths(self, dims: tuple[str, ...]) -> LabelPaths:
        """Of the labels that lie along these dimensions alone."""
        return {}

    def frame(self, dim: str) -> Frame | None:
        """The table that describes a dimension."""
        return None

    def is_logarithmic(self) -> bool:
        return False

    def notices(self) -> tuple[str, ...]:
        """About what the values are."""
        return ()
