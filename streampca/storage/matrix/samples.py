"""All the inputs of a job as one matrix, with their labels and weights."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from streampca.errors import InputError, MissingExtraError
from streampca.options import Reading
from streampca.storage.files.decoded import DecodedChunks
from streampca.storage.files.location import Location
from streampca.storage.formats.arrays import StoredArray
from streampca.storage.formats.container import IN_MEMORY
from streampca.storage.formats.places import Place
from streampca.storage.matrix import naming, times, valid_range
from streampca.storage.matrix.axes import Axes, stacked
from streampca.storage.matrix.labels import Frame, Label, joined, with_time_axis_as
from streampca.storage.matrix.repeats import Repeats, find_repeats
from streampca.storage.matrix.source import Source, Stack
from streampca.storage.matrix.valid_range import ValidRange
from streampca.types import FLOAT32, FLOAT64, DType, Indices, Span


@dataclass(frozen=True)
class Member:
    """One input, a file or an object in memory, as a source with its labels."""

    source: Source
    arrays: tuple[StoredArray, ...]
    samples: Axes  # without coordinates
    sample_axes: tuple[int, ...]  # none if the whole array is one sample
    home: Place  # the group in which options name other arrays
    units: str = ""
    location: Location | None = None
    dataset: str = ""
    notices: tuple[str, ...] = ()  # about what the values are; the arrays have their own
    is_logarithmic: bool = False
    valid_range: ValidRange | None = None
    gap_advice: str = ""  # about a fill value that its owner may not know of
    kind: str = ""  # if it is an output of ours
    find_labels: Callable[[], Mapping[str, Label]] | None = None  # when they are needed
    find_frame: Callable[[str], Frame | None] | None = None
    columns: tuple[str, ...] = ()  # if it is a table, those that hold the features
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
        name = naming.resolve(name, self.labels_by_name, f"the samples of {self.label} have")
        return name, self.labels_by_name[name]

    def describe(self, row: int) -> str:
        return (self.describe_stored or self.samples.describe)(row)

    def frame(self, axes: Axes) -> Frame | None:
        """The input's own table for these axes, if they are one and it has one."""
        dims = axes.dims or ()
        return self.find_frame(dims[0]) if self.find_frame and len(dims) == 1 else None


@dataclass(frozen=True, repr=False)
class Samples:
    """An n × d matrix that is read only when needed. It holds no open file, and can be pickled."""

    members: Sequence[Member]
    features: Axes
    reading: Reading
    weights: Source | None = None
    storage_options: Mapping[str, Any] | None = None
    covariates: Mapping[str, Source] | None = None  # columns that tiles get in `per_row`
    kept: DecodedChunks | None = None  # for what passes select of its rows

    def __repr__(self) -> str:
        rows, columns = self.shape
        return f"<{rows:,} samples × {columns:,} features, {self.dtype}, from {self.label}>"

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
        narrow = all(np.can_cast(member.stored_dtype, FLOAT32) for member in self.members)
        return FLOAT32 if narrow else FLOAT64

    @property
    def files(self) -> list[Location]:
        return [file for member in self.members for array in member.arrays for file in array.files]

    @property
    def notices(self) -> list[str]:
        mixed = []
        for what in ("dataset", "units"):
            kinds = {getattr(member, what): member.label for member in self.members}
            if len(named := [f"{kind} in {label}" for kind, label in kinds.items() if kind]) > 1:
                mixed.append(f"the inputs differ in their {what}: {named[0]}, but {named[1]}")
        about_values = next((member.notices for member in self.members if member.notices), ())
        return [*mixed, *about_values]

    def checked_for_range(self, as_gaps: bool) -> tuple["Samples", list[str]]:
        """With values outside their valid range made gaps, or left; and a notice of them."""
        ranged = [(m.label, m.source, m.valid_range) for m in self.members if m.valid_range]
        notices = valid_range.notices(ranged, as_gaps)
        if not (ranged and as_gaps):
            return self, notices
        members = [
            replace(m, source=m.valid_range.applied_to(m.source), valid_range=None)
            if m.valid_range
            else m
            for m in self.members
        ]
        return replace(self, members=members), notices

    @property
    def overlap_notices(self) -> list[str]:
        """It reads the labels that tell the samples apart."""
        try:
            name, repeats = self._identifying_label(), self.repeats
        except (InputError, MissingExtraError) as error:  # the values are still good
            return [f"the samples were not checked for repeats: {error}"]
        if not (name and repeats):
            return []
        index, at = self.labels[name], Span(repeats.first, repeats.first + 1)
        value = times.described(index.filled((at,))[0], index.attrs)
        member = self.members[self.source.member_at(at.start * self.shape[0] // index.shape[0])]
        return [
            f"{repeats.total:,} of {index.shape[0]:,} values of {name} repeat an earlier one, "
            f"first {value} in {member.label}; if those are the same samples, they count twice"
        ]

    @cached_property
    def repeats(self) -> Repeats | None:
        name = self._identifying_label()
        return find_repeats(self.labels[name]) if name else None

    def _identifying_label(self) -> str | None:
        """The index, or a time along the first axis. An index of several axes is only a place."""
        dims = self.sample_axes().dims
        if not dims or not self.shape[0]:
            return None
        along = {name: label for name, label in self.labels.items() if label.dims == dims[:1]}
        dated = [name for name, label in along.items() if times.is_time(label.attrs)]
        if "valid_time" in dated and dims[0] not in dated:  # the steps of each forecast repeat
            return "valid_time"
        if dims[0] in along and (len(dims) == 1 or dims[0] in dated):
            return dims[0]
        is_time = dims[0].lower() in times.DIMS  # and not, say, the cells of a swath
        return dated[0] if dated and is_time else None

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
