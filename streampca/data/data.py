"""All the inputs of a job as one matrix, with their labels and weights."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.data import times
from streampca.data.axes import Axes, stacked
from streampca.data.description import Description
from streampca.data.labels import Label, joined
from streampca.data.member import Member
from streampca.data.picked import Picked
from streampca.data.reading import Reading
from streampca.data.source import Source, Stack
from streampca.data.taken import taken
from streampca.files.location import Location
from streampca.files.scratch import Scratch
from streampca.types import DType, Indices, Span

if TYPE_CHECKING:
    from streampca.read.formats.places import Place


@dataclass(frozen=True, repr=False)
class Data:
    """An n × d matrix that is read only when needed. It holds no open file, and can be pickled."""

    members: Sequence[Member]
    described: Description
    weights: Source | None = None
    storage_options: Mapping[str, Any] | None = None
    covariates: Mapping[str, Source] | None = None  # columns that tiles get in `per_row`
    scratch: Scratch = field(default_factory=Scratch)
    notices: tuple[str, ...] = ()
    # The same rows, before --select feature=... left some features out.
    with_every_name: "Data | None" = None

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

    @property
    def inputs(self) -> list[str]:
        """The path of each input, or what messages call it."""
        names = (name for member in self.members for name in (member.label, *member.others))
        return [*dict.fromkeys(names)] if self.members[0].others else [*names]

    @property
    def home(self) -> "Place":
        """Where the arrays that options name, such as masks, are looked for."""
        return self.members[0].home

    @property
    def absent(self) -> Indices:
        """The features that some input lacks."""
        return np.unique(np.concatenate([member.absent for member in self.members]))

    def stores_label(self, name: str) -> bool:
        """Whether every input has this label for its samples."""
        return all(member.spelling(name) in member.labels_by_name for member in self.members)

    def sample_axes(self) -> Axes:
        """The shape and the names of the sample axes. Their coordinates are `labels`."""
        return stacked([member.samples for member in self.members])

    @cached_property
    def labels(self) -> Mapping[str, Label]:
        """The coordinates of the samples, such as `time`, or `obs` for the names of cells."""
        if not (dims := self.sample_axes().dims):
            return {}
        found = [
            _with_time_axis_as(dims[0], member.samples, member.sample_labels())
            for member in self.members
        ]
        middle = dims[0] + times.MIDDLE
        if any(middle in own for own in found):  # only some inputs may stamp the ends
            found = [{middle: own[dims[0]], **own} if dims[0] in own else own for own in found]
        return joined(found, dims[0])

    @property
    def columns(self) -> Mapping[str, Label]:
        """The columns that every input's own table of samples has, such as AnnData's `obs`."""
        tables = [member.table(member.samples) for member in self.members]
        return joined(tables, self.sample_axes().dims_or("sample")[0])

    def feature_columns(self) -> Mapping[str, Label]:
        """The first input's table of features. Any that it lacks come from the next with them."""
        first, *others = self.members
        table, absent = first.table(self.features), first.absent
        if not (table and absent.size):
            return table
        everything = (Span(0, self.features.size),)
        values: dict[str, Any] = {
            name: np.ma.array(column.read(everything), copy=True) for name, column in table.items()
        }
        for member in others:
            new = np.setdiff1d(absent, member.absent)
            if new.size and (own := member.table(self.features)):
                for name in values.keys() & own.keys():
                    more = own[name].read(everything)[new]
                    values[name] = values[name].astype(np.result_type(values[name], more))
                    values[name][new] = more
                absent = np.setdiff1d(absent, new)
        return {name: replace(table[name], categories=None).holding(values[name]) for name in table}

    def take(
        self,
        rows: Picked | None = None,
        columns: Indices | None = None,
        features: Axes | None = None,
    ) -> "Data":
        """Some of the rows and columns, as if the files had only those. Nothing is read.

        The columns ascend, unless `features` gives their axes. Then they may come in any order,
        and a negative one is a feature that the data lack.
        """
        data = self if rows is None else self._with_rows(rows)
        if columns is None or (features is None and len(columns) == self.features.size):
            return data
        data = replace(data, members=[member.with_columns(columns) for member in data.members])
        return data.describing(features=features or self.features.keeping(columns))

    def _with_rows(self, rows: Picked) -> "Data":
        """An input with none goes. The samples keep their axes if what is left is a rectangle."""
        starts = self.source.starts
        picks = map(rows.within, map(Span, starts, starts[1:]))
        inputs = zip(self.members, picks, starts, strict=False)
        kept = [(member, picked, start) for member, picked, start in inputs if picked.size]
        sides = [picked.along_axes(member.samples.shape) for member, picked, _ in kept]
        inner_shapes = {tuple(side.size for side in own[1:]) for own in sides if own}
        is_grid = all(sides) and len(inner_shapes) == 1
        members = [
            member.with_rows(picked, own if is_grid else None, start)
            for (member, picked, start), own in zip(kept, sides, strict=True)
        ]
        weights, wider = self.weights and taken(self.weights, rows), self.with_every_name
        return replace(
            self, members=members, weights=weights, with_every_name=wider and wider.take(rows)
        )

    def gap_advice(self, row: int) -> str:
        advice = self.members[self.source.member_at(row)].gap_advice
        return advice and f". In this input, {advice}"

    def describe_row(self, row: int) -> str:
        index = self.source.member_at(row)
        member = self.members[index]
        others = [name for name in dict.fromkeys(member.others) if name != member.label]
        beside = f" with {others[0]}" if others else ""
        beside += f" and {len(others) - 1:,} more" if others[1:] else ""
        return f"{member.label}{beside}, row {member.describe(row - self.source.starts[index])}"


def _with_time_axis_as(dim: str, axes: Axes, labels: Mapping[str, Label]) -> Mapping[str, Label]:
    """One series may call its first axis `time` in older files and `valid_time` in newer ones."""
    own = axes.dims[0] if axes.dims else dim
    if dim in (axes.dims or ()) or own not in labels or not times.is_time(labels[own].attrs):
        return labels
    moved = {
        name: replace(label, dims=tuple(dim if d == own else d for d in label.dims))
        for name, label in labels.items()
    }
    return {dim: moved[own], **moved}
