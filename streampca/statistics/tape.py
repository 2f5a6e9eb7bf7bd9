"""Counted rows laid end to end, whatever has become of their files."""

import itertools
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from streampca.numerics import sketch as sketches
from streampca.numerics.digests import Digests
from streampca.numerics.sketch import Kind, Sketch, Sums
from streampca.types import Indices, Span


class Run(NamedTuple):
    """Consecutive rows of one file, as it was when they were counted."""

    path: str
    first: int  # its row in that file
    size: int
    split: str = ""  # the set of parts that it was counted in

    def describe(self, rows: Span) -> str:
        """Some of its own rows, by their numbers in the file."""
        first, last = self.first + rows.start, self.first + rows.stop - 1
        numbers = f"rows {first:,} to {last:,}" if last > first else f"row {first:,}"
        return f"{numbers} of {self.path}"


@dataclass(frozen=True, eq=False)
class Tape:
    """Runs, and a sketch whose rows count from the start of the first."""

    runs: tuple[Run, ...] = ()
    sketch: Sketch = field(default_factory=Sketch)
    level: int = 0

    @cached_property
    def edges(self) -> Indices:
        return np.array([0, *itertools.accumulate(run.size for run in self.runs)], np.int64)

    @property
    def n_rows(self) -> int:
        return int(self.edges[-1])

    def span(self, run: int) -> Span:
        return Span(*self.edges[run : run + 2].tolist())

    def run_at(self, rows: Any) -> Any:
        return np.searchsorted(self.edges, rows, "right") - 1

    def describe(self, rows: Span) -> str:
        run = int(self.run_at(rows.start))
        return self.runs[run].describe(rows.shifted(-self.span(run).start))

    def marks_in(self, rows: Span) -> tuple[Indices, Digests]:
        """Their rows, and their keys."""
        marks = slice(*np.searchsorted(self.sketch.rows, rows))
        return self.sketch.rows[marks], self.sketch.keys[marks]

    @cached_property
    def labels(self) -> Indices:
        """The kind of each run's label; ROW if it has none."""
        kinds, labels = sketches.kinds_of(self.sketch.keys), np.zeros(len(self.runs), np.int8)
        for kind in (Kind.TIME, Kind.NAME):
            labels[self.run_at(self.sketch.rows[kinds == kind])] = kind
        return labels

    def keys_unsampled_at(self, level: int) -> Digests:
        """Those that other rows would be marked by only near an edge, in ascending order."""
        keys = np.unique(self.sketch.keys)
        return keys[~sketches.is_sampled(keys, level)]

    def widened(self, rows: Span) -> Span:
        """To whole cells."""
        starts, (first, stop) = self.sketch.starts, self._cells(rows)
        return Span(int(starts[first]), int(starts[stop]) if stop < len(starts) else self.n_rows)

    def sums(self, rows: Span) -> Sums:
        """Of the cells that these rows are in."""
        return Sums.of(self.sketch.sums[slice(*self._cells(rows))])

    def _cells(self, rows: Span) -> tuple[int, int]:
        first, stop = np.searchsorted(self.sketch.starts, [rows.start + 1, rows.stop]).tolist()
        return first - 1, stop

    def only(self, spans: Iterable[Span]) -> "Tape":
        """Each span is whole cells of one run."""
        runs, spans = [], list(spans)
        for span in spans:
            run = self.run_at(span.start)
            first = self.runs[run].first + span.start - self.span(run).start
            runs.append(self.runs[run]._replace(first=first, size=span.size))
        return Tape(tuple(runs), self.sketch.only(spans), self.level)

    def thinned(self, n_rows: int = 0) -> "Tape":
        """As much as suits its length, or that of a longer tape that it will be part of."""
        level = max(self.level, sketches.level_for(max(n_rows, self.n_rows)))
        return replace(self, sketch=self.sketch.thinned(self.edges, level), level=level)

    def to_tree(self) -> dict[str, Any]:
        runs = np.array(json.dumps(self.runs), object)
        return {"runs": runs, "level": self.level, **vars(self.sketch)}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "Tape":
        runs = tuple(Run(*run) for run in json.loads(str(tree["runs"])))
        return cls(runs, Sketch(*(tree[name] for name in Sketch.STORED)), tree["level"])


def spliced(tapes: Sequence[Tape]) -> Tape:
    offsets = itertools.accumulate((tape.n_rows for tape in tapes), initial=0)
    parts = [tape.sketch.shifted(offset) for tape, offset in zip(tapes, offsets, strict=False)]
    runs = tuple(run for tape in tapes for run in tape.runs)
    return Tape(runs, Sketch.joined(parts), max((t.level for t in tapes if t.runs), default=0))
