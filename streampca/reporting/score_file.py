"""A file of scores: the scores, what it declares beside them, and where its rows came from."""

import bisect
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streampca.data import naming, times
from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.data.labels import Label
from streampca.data.picked import Picked
from streampca.engine.run import Progress, Run
from streampca.jobs.inverse_transform import open_scores
from streampca.model import Model
from streampca.read.conventions.marks import marks_of
from streampca.read.conventions.stored_labels import stored_label
from streampca.types import FLOAT64, Array, Floats, Indices, Span

_BLOCK_VALUES = 2**20
_MOST_LABELS = 4  # that describe one sample


class Origin(NamedTuple):
    """One of the inputs that were scored."""

    name: str  # empty for an array in memory
    n_rows: int  # among the scores
    first_row: int | None  # if only some of its rows were scored, what `input_row` counts from


@dataclass(frozen=True)
class ScoreFile:
    """A file or array of scores, open for reading."""

    name: str
    samples: Data
    arrays: Mapping[str, Label]  # those that it declares as ours, such as t2, q and cluster
    origins: list[Origin]  # none if it does not say
    progress: Progress
    colour: tuple[str, Label] | None = None  # the label to colour the samples by

    @classmethod
    def open(cls, run: Run, scores: Any, model: Model) -> "ScoreFile":
        samples = open_scores(run, scores, model)
        opened = cls("these scores", samples, {}, [], run.caller.progress)
        if isinstance(scores, str | os.PathLike):
            with samples.home.open() as container:
                marks = marks_of(container)
                marks = marks if "streampca_kind" in marks else {}
                names = [name for name in marks.get("arrays", "").split() if name != "scores"]
                found = {name: opened._array(container, name) for name in names}
            opened = replace(
                opened,
                name=run.locate(scores).name,
                arrays={name: label for name, label in found.items() if label},
                origins=[Origin(*entry) for entry in json.loads(marks.get("inputs", "[]"))],
            )
        by = run.options["color_by"]
        if label := opened.arrays.get(by or "cluster"):
            return replace(opened, colour=(by or "cluster", label))
        return replace(opened, colour=samples.members[0].label_named(by) if by else None)

    def _array(self, container: Any, name: str) -> Label | None:
        if container.is_table:
            return self.samples.labels.get(name)
        path = next(filter(container.node, (f"obs/{name}/codes", f"obs/{name}", name)), None)
        if path is None:
            return None
        return self.axes.flattened(stored_label(container, path, self.axes.dims_or("")))

    @cached_property
    def axes(self) -> Axes:
        """The sample axes, with their labels, which are not held in memory."""
        axes, labels = self.samples.sample_axes(), self.samples.labels
        return Axes(axes.shape, axes.dims_or("axis" if axes.shape[1:] else "row"), labels)

    @property
    def batch(self) -> str:
        """What to call the samples: by their inputs, or else by the file of scores."""
        if not (self.origins and (first := self.origins[0].name)):
            return self.name
        return f"{first} and {len(self.origins) - 1:,} more" if self.origins[1:] else first

    @property
    def is_coloured_by_cluster(self) -> bool:
        return self.colour is not None and self.colour[1] is self.arrays.get("cluster")

    def blocks(self) -> Iterator[tuple[Span, Floats, dict[str, Floats]]]:
        """Some rows, their scores, and their t2, q and cluster where it has those."""
        n_rows, count = self.samples.shape
        wanted = {name: self.arrays[name] for name in ("t2", "q", "cluster") if name in self.arrays}
        with self.samples.source.open() as read, self.progress("survey", 0, n_rows) as advance:
            for rows in Span(0, n_rows).split(max(1, _BLOCK_VALUES // max(count, 16))):
                beside = {n: own.filled((rows,)).astype(FLOAT64) for n, own in wanted.items()}
                yield rows, np.asarray(read(rows, Span(0, count), None), FLOAT64), beside
                advance(rows.size)

    def describe(self, rows: Indices) -> dict[str, list[str]]:
        """Columns of text that tell which samples these are: their labels, input and row."""
        axes, columns = self.axes, {}
        stored = {**axes.coords, **self.samples.columns}
        labels = {name: label for name, label in stored.items() if name not in self.arrays}
        for name, label in itertools.islice(labels.items(), _MOST_LABELS):
            flat = axes.flattened(label if label.is_time else label.as_written())
            values, gaps = values_at(flat, rows)
            columns[name] = [
                "" if gap else shown(value, flat) for value, gap in zip(values, gaps, strict=True)
            ]
        if len(axes.shape) > 1:
            places = zip(axes.dims_or(""), np.unravel_index(rows, axes.shape), strict=True)
            columns |= {dim: naming.as_text(at) for dim, at in places if dim not in columns}

        starts = [0, *itertools.accumulate(origin.n_rows for origin in self.origins)]
        numbers = [bisect.bisect(starts, row) - 1 for row in rows] if self.origins else []
        origins = [self.origins[number] for number in numbers]
        if any(origin.name for origin in origins):
            columns["File"] = [origin.name for origin in origins]
        firsts = [origin.first_row for origin in origins]
        if origins and {*firsts} == {None}:
            columns["Row"] = naming.as_text(rows - np.take(starts, numbers))
        elif origins and (stacked := self.arrays.get(naming.INPUT_ROW)):
            inputs, _ = values_at(stacked, rows)
            columns["Row"] = naming.as_text(inputs - np.array(firsts))
        else:
            columns["Row of the scores"] = naming.as_text(rows)
        return columns


def values_at(label: Label, rows: Indices) -> tuple[Array, Array]:
    """The values and the gaps at some distinct positions of a label with one axis."""
    picked = label.picked({label.dims[0]: Picked.at(label.shape[0], [rows])})
    _, values, gaps = zip(*picked.in_pieces(), strict=True)
    order = np.argsort(np.argsort(rows))
    return np.concatenate(values)[order], np.concatenate(gaps)[order]


def shown(value: Any, label: Label) -> str:
    """A value of a label as text: a date, or a number with its units."""
    if isinstance(value, float | np.floating) and not label.is_time:
        value = f"{value:.15g}" if float(value).is_integer() else f"{value:.7g}"
    if label.is_text:
        return str(value)
    return times.described(value, label.attrs) + zone_of(label)


def zone_of(label: Label) -> str:
    """What follows a date, if its column has a time zone: such dates are shown in UTC."""
    return " UTC" if getattr(label.stored_type, "tz", None) else ""
