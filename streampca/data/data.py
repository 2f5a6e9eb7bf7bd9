"""All the inputs of a job as one matrix, with their labels and weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from streampca.data import naming, times
from streampca.data.arrays import StoredArray
from streampca.data.axes import Axes, stacked
from streampca.data.description import Description, Quantity
from streampca.data.labels import Frame, Label, joined, with_time_axis_as
from streampca.data.source import Source, Stack
from streampca.files.decoded import DecodedChunks
from streampca.files.location import Location
from streampca.options import Reading
from streampca.read.formats.container import IN_MEMORY
from streampca.read.formats.places import Place
from streampca.types import DType, Indices, Span


@dataclass(frozen=True)
class Member:
    """One input, a file or an object in memory, as a source with its labels."""

    source: Source
    arrays: tuple[StoredArray, ...]
    samples: Axes  # without coordinates
    sample_axes: tuple[int, ...]  # none if the whole array is one sample
    home: Place  # the group in which options name other arrays
    quantity: Quantity = field(default_factory=Quantity)
    location: Location | None = None
    dataset: str = ""
    projection: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    gap_advice: str = ""  # about a fill value that its owner may not know of
    kind: str = ""  # if it is an output of ours
    find_labels: Callable[[], Mapping[str, Label]] | None = None  # when they are needed
    find_frame: Callable[[str], Frame | None] | None = None
    columns: tuple[str, ...] = ()  # if it is a table, those that hold the features
    row_names: str = ""  # if it is a table, the label that names its rows
    absent: Indices = field(default_factory=lambda: np.arange(0))  # features that it is given
    selection: str = ""  # a digest, if it has only some of the stored rows
    describe_stored: Callable[[int], str] | None = None  # then, which of those a row is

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
        """Of the samples, as options name them."""
        return naming.labels_along(self.samples, self.sample_labels(), self.frame(self.samples))

    def label_named(self, name: str) -> tuple[str, Label]:
        """With its full name."""
        own = naming.resolve(self.spelling(name), self.labels_by_name, f"{self.label} has")
        return (name if self.spelling(name) != name else own), self.labels_by_name[own]

    def spelling(self, name: str) -> str:
        """What it calls a label: a series may have `time` in old files and `valid_time` in new."""
        labels, (stem, dot, part) = self.labels_by_name, name.partition(".")
        if name not in labels and stem in times.DIMS:
            dated = (
                d for d in self.samples.dims or () if d in labels and naming.is_time(labels[d])
            )
            return next(dated, stem) + dot + part
        column = name.rpartition("/")[2]  # a table has `donor` for AnnData's `obs/donor`
        return column if name not in labels and column in labels and self.columns else name

    def description(self, features: Axes, label_names: Sequence[str]) -> Description:
        """With the units of those of these labels that its samples have."""
        found = {name: self.labels_by_name.get(name) for name in label_names}
        units = {
            name: label.attrs["units"]
            for name, label in found.items()
            if label and "units" in label.attrs and not naming.is_time(label)
        }
        return Description(features, self.quantity, units)

    def describe(self, row: int) -> str:
        return (self.describe_stored or self.samples.describe)(row)

    def frame(self, axes: Axes) -> Frame | None:
        """The input's own table for these axes, if they are one and it has one."""
        dims = axes.dims or ()
        return self.find_frame(dims[0]) if self.find_frame and len(dims) == 1 else None


@dataclass(frozen=True, repr=False)
class Data:
    """An n × d matrix that is read only when needed. It holds no open file, and can be pickled."""

    members: Sequence[Member]
    described: Description
    weights: Source | None = None
    storage_options: Mapping[str, Any] | None = None
    covariates: Mapping[str, Source] | None = None  # columns that tiles get in `per_row`
    kept: DecodedChunks | None = None  # for what passes select of its rows
    notices: tuple[str, ...] = ()

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<{rows:,} samples × {columns:,} features, {self.dtype}, from {self.label}>"

    @property
    def features(self) -> Axes:
        return self.described.features

    @property
    def reading(self) -> Reading:
        return self.described.reading

    def describing(self, **changes: Any) -> "Data":
        return replace(self, described=replace(self.described, **changes))

    @cached_property
    def source(self) -> Stack:
        return Stack([member.source for member in self.members])

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    @property
    def dtype(self) -> DType:
        return self.source.dtype

    @property
    def label(self) -> str:
        more = f" and {len(self.members) - 1:,} more" if len(self.members) > 1 else ""
        return self.members[0].label + more

    @property
    def score_dtype(self) -> DType:
        return self.described.dtype

    @property
    def files(self) -> list[Location]:
        return [file for member in self.members for array in member.arrays for file in array.files]

    def sample_axes(self) -> Axes:
        """Their shape and names. Their coordinates are `labels`."""
        return stacked([member.samples for member in self.members])

    @cached_property
    def labels(self) -> Mapping[str, Label]:
        """The coordinates of the samples, such as `time`, or `obs` for the names of cells."""
        if not (dims := self.sample_axes().dims):
            return {}
        found = [
            with_time_axis_as(dims[0], member.samples, member.sample_labels())
            for member in self.members
        ]
        middle = dims[0] + times.MIDDLE
        if any(middle in own for own in found):  # only some inputs may stamp the ends
            found = [{middle: own[dims[0]], **own} if dims[0] in own else own for own in found]
        return joined(found, dims[0])

    @property
    def columns(self) -> Mapping[str, Label]:
        """Those that every input's own table of samples has, such as AnnData's `obs`."""
        frames = [member.frame(member.samples) for member in self.members]
        dim = self.sample_axes().dims_or("sample")[0]
        return joined([frame.columns if frame else {} for frame in frames], dim)

    def feature_frame(self) -> Frame | None:
        """The first input's table of features. Any that it lacks come from the next with them."""
        first, *others = self.members
        frame, absent = first.frame(self.features), first.absent
        if frame is None or not absent.size:
            return frame
        everything = (Span(0, frame.length),)
        values: dict[str, Any] = {
            n: np.ma.array(c.read(everything), copy=True) for n, c in frame.columns.items()
        }
        for member in others:
            new = np.setdiff1d(absent, member.absent)
            if new.size and (own := member.frame(self.features)):
                for name in values.keys() & own.columns.keys():
                    more = own.columns[name].read(everything)[new]
                    values[name] = values[name].astype(np.result_type(values[name], more))
                    values[name][new] = more
                absent = np.setdiff1d(absent, new)
        columns = {
            n: replace(frame.columns[n], categories=None).holding(v) for n, v in values.items()
        }
        names = self.features.names
        index = frame.index and (frame.index if names is None else frame.index.holding(names))
        return Frame(frame.length, columns, index, frame.index_name)

    def gap_advice(self, row: int) -> str:
        advice = self.members[self.source.member_at(row)].gap_advice
        return advice and f". In this input, {advice}"

    def describe_row(self, row: int) -> str:
        index = self.source.member_at(row)
        member = self.members[index]
        return f"{member.label}, row {member.describe(row - self.source.starts[index])}"
