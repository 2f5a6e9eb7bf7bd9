"""What a convention says about an array in a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

from streampca.data.arrays import StoredArray
from streampca.data.boxes import Shape
from streampca.data.description import Quantity, variable_of
from streampca.data.labels import Label
from streampca.data.source import Flattened, Source
from streampca.read.conventions.stored_labels import stored_label
from streampca.read.formats.container import Container, Node

SampleAxes: TypeAlias = tuple[int | str, ...] | None
"""The sample axes as the user gives them. With none, the whole array is one sample."""

LabelPaths: TypeAlias = Mapping[str, tuple[str, tuple[str, ...]]]
"""For each label, where in the file it is, and its dimensions."""

CELL_DIMS = "obs", "var"


class SparseForm(NamedTuple):
    """A group that holds a compressed matrix."""

    shape: tuple[int, int]
    major: int
    parts: tuple[str, str, str] = "data", "indices", "indptr"


@dataclass(frozen=True)
class Convention:
    """A plain array, of which nothing is known. A subclass overrides what it knows better."""

    container: Container
    node: Node
    gap_rule: ClassVar[str] = ""  # for --missing, where the field has one

    # Files with the same samples hold different features of them, such as a chromosome each.
    splits_features: ClassVar[bool] = False

    @staticmethod
    def main_array(container: Container, group: str) -> Node | None:
        """The array that is meant when none is named."""
        return None

    def applies(self) -> bool:
        return True

    def sparse_form(self) -> SparseForm | None:
        return None

    def columns(self) -> list[str]:
        """The paths of the columns, if the matrix is stored as a table."""
        return []

    def shape(self) -> Shape | None:
        """The shape of the array, be it dense, sparse or a table; None for any other group."""
        if form := self.sparse_form():
            return form.shape
        if columns := self.columns():
            return *stored_label(self.container, columns[0]).shape[:1], len(columns)
        return self.node.shape

    def dims(self) -> tuple[str, ...] | None:
        return None

    def source(self, array: StoredArray, sample_axes: tuple[int, ...]) -> Source:
        """The matrix that a dense array holds."""
        return Flattened(array, sample_axes)

    def home(self) -> str:
        """The group that holds what belongs to the array, if it is not the root."""
        return ""

    def sample_axes(self, given: SampleAxes, remembered: SampleAxes, label: str) -> SampleAxes:
        return given or remembered

    def declared_axes(self, label: str) -> SampleAxes:
        """The axes that the file says are the samples, or None. It stops where that is in doubt."""
        return None

    def label_paths(self, dims: tuple[str, ...]) -> LabelPaths:
        """Where in the file the labels are that lie along these dimensions alone."""
        return {}

    def single_labels(self) -> Mapping[str, Node]:
        """The labels that have one value for the whole array, such as the time of one step."""
        return {}

    def computed_labels(self, dims: tuple[str, ...]) -> Mapping[str, Label]:
        """The labels along these dimensions that the file implies, and does not store."""
        return {}

    def middle_of(self, name: str, stamps: Label) -> Label | None:
        """For a time whose steps are stamped at their end: the middle of each."""
        return None

    def table(self, dim: str) -> Mapping[str, Label]:
        """The columns of the table that describes a dimension, without its index."""
        return {}

    def title(self, name: str) -> str:
        """What the file calls a label that goes by its dimension's name here, if it has a name."""
        return ""

    def quantity(self) -> Quantity:
        return Quantity(variable_of(self.node.name), str(self.node.attrs.get("units", "")).strip())

    def declared(self) -> Node:
        """The array, with any attributes that the convention implies."""
        return self.node

    def projection(self) -> Mapping[str, Mapping[str, Any]]:
        """The attributes of each CF grid mapping, by its name."""
        return {}
