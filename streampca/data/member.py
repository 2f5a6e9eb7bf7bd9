"""One input of a job, a file or an object in memory: its matrix and the labels of its rows."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.data import boxes, naming, times
from streampca.data.arrays import StoredArray
from streampca.data.axes import Axes
from streampca.data.boxes import Box
from streampca.data.description import Quantity
from streampca.data.labels import Label, constant
from streampca.data.naming import INPUT, INPUT_ROW
from streampca.data.picked import Picked
from streampca.data.source import Source
from streampca.data.taken import taken
from streampca.files.location import IN_MEMORY, Location
from streampca.types import Array, DType, Indices, Span

if TYPE_CHECKING:
    from streampca.read.formats.places import Place

_FLAT = ("sample",)


@dataclass(frozen=True)
class Member:
    """What a reader makes of one input. `Data` has several, one below another."""

    source: Source
    arrays: tuple[StoredArray, ...]
    samples: Axes  # without coordinates
    sample_axes: tuple[int, ...]  # none if the whole array is one sample
    home: "Place"  # the group in which options name other arrays
    quantity: Quantity = field(default_factory=Quantity)
    location: Location | None = None
    dataset: str = ""
    projection: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    gap_advice: str = ""  # about a fill value that its owner may not know of
    gap_rule: str = ""  # in place of the default of --missing
    decoding: str = ""  # how its arrays become its columns: their attributes, then each change
    kind: str = ""  # if it is an output of ours
    find_labels: Callable[[], Mapping[str, Label]] | None = None  # of the samples
    find_table: Callable[[str], Mapping[str, Label]] | None = None  # for a dimension: obs or var
    columns: tuple[str, ...] = ()  # if it is a table, those that hold the features
    row_names: str = ""  # if it is a table, the label that names its rows
    absent: Indices = field(default_factory=lambda: np.arange(0))  # the features that it lacks
    selection: str = ""  # a digest, if it is not simply the rows of its first array
    describe_stored: Callable[[int], str] | None = None  # then, which of those a row is
    input_rows: Label | None = None  # if some were left out, the others' rows in the stacked inputs
    first_row: int = 0  # then, the row there at which the whole input began
    name: str = ""  # the label `input`, which tells it from the other inputs of the job
    others: tuple[str, ...] = ()  # the further inputs that it is made of, if it is stacked
    splits_features: bool = False  # other inputs with the same samples hold more of their features

    @property
    def label(self) -> str:
        return str(self.location or IN_MEMORY)

    @property
    def stored_dtype(self) -> DType:
        return self.arrays[0].dtype

    def sample_labels(self) -> Mapping[str, Label]:
        return self.find_labels() if self.find_labels else {}

    @cached_property
    def labels_by_name(self) -> dict[str, Label]:
        """The stored labels of the samples and the parts of times, with one value for each row."""
        return naming.labels_along(self.samples, self.sample_labels(), self.table(self.samples))

    @property
    def nameable_labels(self) -> dict[str, Label]:
        """Every label of the samples that an option can name: the stored ones, and `input`."""
        implied = {} if self.has_own_input else {INPUT: self.input_label()}
        return {**self.labels_by_name, **implied}

    @property
    def has_own_input(self) -> bool:
        """Whether it stores a label called `input`, which then is the one that options name."""
        return any(name.rpartition("/")[2] == INPUT for name in self.labels_by_name)

    def input_label(self) -> Label:
        """A label that gives the name of this input for each of its rows."""
        return constant(INPUT, np.array(self.name, object), self.samples.size)

    def label_named(self, name: str) -> tuple[str, Label]:
        """The full name of the label that an option names, and that label."""
        labels = self.nameable_labels
        own = naming.resolve(self.spelling(name), labels, f"{self.label} has")
        return (name if self.spelling(name) != name else own), labels[own]

    def spelling(self, name: str) -> str:
        """What it calls a label: a series may have `time` in old files and `valid_time` in new."""
        labels, (stem, dot, part) = self.labels_by_name, name.partition(".")
        if name not in labels and stem in times.DIMS:
            dated = (d for d in self.samples.dims or () if d in labels and labels[d].is_time)
            return next(dated, stem) + dot + part
        if self.kind and name not in labels and f"obs/{name}" in labels:  # as .h5ad keeps any label
            return f"obs/{name}"
        column = name.rpartition("/")[2]
        is_flat = self.columns or self.kind  # tables and our outputs have `donor` for `obs/donor`
        return column if name not in labels and column in labels and is_flat else name

    def label_units(self, names: Sequence[str]) -> dict[str, str]:
        """The units of those of these labels that its samples have. Times are converted instead."""
        found = {name: self.labels_by_name.get(name) for name in names}
        return {
            name: label.attrs["units"]
            for name, label in found.items()
            if label and "units" in label.attrs and not label.is_time
        }

    def describe(self, row: int) -> str:
        return (self.describe_stored or self.samples.describe)(row)

    def table(self, axes: Axes) -> Mapping[str, Label]:
        """The columns of the input's own table for these axes, such as AnnData's `obs`."""
        dims = axes.dims or ()
        return self.find_table(dims[0]) if self.find_table and len(dims) == 1 else {}

    def decoding_after(self, change: Array) -> str:
        """Its `decoding`, once its columns are moved or recoded as this array says."""
        return hashlib.sha256(self.decoding.encode() + change.tobytes()).hexdigest()

    def with_columns(self, columns: Indices) -> "Member":
        """With the features at these positions. A negative one is a feature that it lacks."""
        if np.array_equal(columns, np.arange(self.source.shape[1])):
            return self
        columns = np.maximum(columns, -1)
        return replace(
            self,
            source=taken(self.source, None, columns),
            decoding=self.decoding_after(columns),
            absent=np.flatnonzero((columns < 0) | np.isin(columns, self.absent)),
            find_table=self.find_table and partial(_table_of_columns, self, columns),
        )

    def with_rows(self, rows: Picked, sides: list[Picked] | None, start: int) -> "Member":
        """With only these rows. Its first row is row `start` of all the inputs.

        `sides` has their positions on each sample axis; without it they become one axis.
        """
        axes = Axes((rows.size,), _FLAT)
        if sides:
            axes = Axes(tuple(side.size for side in sides), self.samples.dims_or("sample"))
        digest = hashlib.sha256(self.selection.encode() + rows.bits.tobytes()).hexdigest()
        flat = Axes((self.samples.size,))
        every = Label(_FLAT, flat.shape, np.dtype(int), partial(_rows, flat, start))
        return replace(
            self,
            source=taken(self.source, rows),
            input_rows=(self.input_rows or every).picked({_FLAT[0]: rows}),
            first_row=self.first_row if self.input_rows else start,
            samples=axes,
            selection=digest[:16],
            describe_stored=partial(_describe, self, rows),
            find_labels=partial(_labels, self, rows, axes, sides, start),
            find_table=self.find_table and partial(_table_of_rows, self, rows),
        )


def _describe(member: Member, picked: Picked, row: int) -> str:
    return member.describe(int(picked.positions(Span(row, row + 1))[0]))


def _labels(
    member: Member, picked: Picked, axes: Axes, sides: list[Picked] | None, start: int
) -> dict[str, Label]:
    """Samples that have no label get their row in the stacked inputs, to tell which are left."""
    whole = Axes(member.samples.shape, member.samples.dims_or("sample"))
    rows = Label(whole.dims or (), whole.shape, np.dtype(int), partial(_rows, whole, start))
    labels = member.sample_labels() or {INPUT_ROW: rows}
    if sides is None:
        flat = {name: replace(whole.flattened(each), dims=_FLAT) for name, each in labels.items()}
        return {name: label.picked({_FLAT[0]: picked}) for name, label in flat.items()}
    by_dim = dict(zip(axes.dims or (), sides, strict=True))
    return {name: label.picked(by_dim) for name, label in labels.items()}


def _rows(axes: Axes, start: int, box: Box) -> Array:
    return start + boxes.positions(box, axes.shape)


def _table_of_rows(member: Member, rows: Picked, dim: str) -> Mapping[str, Label]:
    assert member.find_table is not None
    table = member.find_table(dim)
    if (dim,) != member.samples.dims:
        return table
    return {name: label.picked({dim: rows}) for name, label in table.items()}


def _table_of_columns(member: Member, columns: Indices, dim: str) -> Mapping[str, Label]:
    assert member.find_table is not None
    table = member.find_table(dim)
    if dim in (member.samples.dims or ()):
        return table
    return {name: label.taken(columns) for name, label in table.items()}
