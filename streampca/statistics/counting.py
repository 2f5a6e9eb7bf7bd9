"""Pass one on its own: from samples to a record of their statistics."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.context import Context, start
from streampca.data import cutting
from streampca.data.data import Data
from streampca.data.description import compare, refuse_repeated
from streampca.engine.planning import Capacity, Stage, plan_pass, plan_stage, scan_notices
from streampca.errors import InputError, OptionError
from streampca.numerics import spectrum
from streampca.numerics.sketch import Sketch, Sums, level_for
from streampca.numerics.tally import Tally
from streampca.reductions.extent import Extent
from streampca.reductions.marking import Marking, MarkingReduction
from streampca.reductions.rows import without_absent
from streampca.reductions.tallying import TallyReduction, scatter_cost
from streampca.statistics import echoes, merging
from streampca.statistics.ledger import Ledger, Part
from streampca.statistics.record import Record
from streampca.statistics.tape import Run, Tape
from streampca.steps.features import asked_for
from streampca.steps.preparation import Preparation
from streampca.types import ROWS, Span, union, without

_TAPE_COPIES = 6  # as it is spliced, sorted and searched


def blank_record(
    context: Context, samples: Data, preparation: Preparation | None = None
) -> tuple[Record, Data]:
    """Of no rows yet, by default prepared as the options say; and the samples to add to it."""
    asked, notices_on_steps = asked_for(context.options, samples)
    preparation = preparation or asked
    if looks := list(preparation.looks.values()):
        raise OptionError(
            f"{looks[-1].culprit} depends on all the rows at once, so its statistics could not be "
            "merged; use fit for it"
        )
    context.warn(notices_on_steps)
    preparation, samples = preparation.bound(samples)
    is_rough = context.options["precision"] == "float32"
    is_rough = is_rough and Extent.of(samples, preparation).allows_float32
    precision = "float32" if is_rough else "float64"
    empty = Tally.empty(diagonal=False)
    return Record(empty, preparation, samples.described, Ledger(), precision), samples


def matched(samples: Data, name: str, old: Record, join: str) -> Data:
    """With the features of earlier statistics, which can neither gain nor lose one."""
    own, features = samples.features, old.schema.features
    found = compare(samples.described, old.schema, (samples.label, name), samples.reading.accept)
    if not (own.difference(features) or (own.cut and features.cut)):
        return samples
    refuse_repeated(found, features, samples.label)
    lacking, more = np.sum(found < 0), own.size - np.sum(found >= 0)
    if (lacking and join != "outer") or (more and join != "inner"):
        raise InputError(
            f"{samples.label} cannot be joined with {name}: it has {own.difference(features)}. It "
            f"lacks {lacking:,} of their features, which --join outer fills in, and has {more:,} "
            "others, which --join inner leaves out; or accumulate everything afresh"
        )
    return cutting.with_features(samples, found, features)


class Count:
    """The plan for adding some rows to a blank record, and for sketching those of files."""

    def __init__(
        self,
        context: Context,
        samples: Data,
        blank: Record,
        todo: list[Span],
        marking: Marking | None = None,
        key: str = "scatter pass",
    ) -> None:
        """By default the rows are sketched as finely as suits their number."""
        self._session, self._samples = context.session, samples
        self._blank, self._todo = blank, todo
        capacity, dtype = context.session.capacity, np.dtype(blank.precision)
        preparation = without_absent(samples, blank.preparation, todo, capacity.memory)
        extent = Extent.of(samples, preparation)
        self._marking = marking or Marking.of(samples, todo, level_for(sum(s.size for s in todo)))
        tallying = TallyReduction(key, samples, dtype, preparation, is_survey=False)
        self._job = MarkingReduction(key, samples, dtype, self._marking, tallying)
        cost = self._marking.added_to(scatter_cost(extent, dtype, capacity), samples)
        self._plan = plan_pass("scatter pass", extent.layout(ROWS), cost, capacity)
        merging = plan_merge(extent.width, preparation, self._marking.sketch_bytes, capacity)
        self.stages = [self._plan, merging]
        self.output_bytes = 8 * extent.width**2 + self._marking.sketch_bytes
        self.sketch = Sketch()  # of the rows to do, once it has run
        context.warn(scan_notices(self.stages))

    def run(self) -> Record:
        """With a tape, and no ledger yet."""
        if not self._todo:
            return self._blank
        marked = self._session.sweep(self._job, self._plan, self._todo)
        spectrum.check_range(marked.moments)
        # A checkpoint of the first release has rows in its tally that are in no sketch.
        rest = self.sketch_of(without(self._todo, marked.spans), f"{self._job.key} digests")
        self.sketch = self._marking.joined([marked.sketch, rest])
        return replace(self._blank, tally=marked.tally, tape=self.tape_of(self._todo, self.sketch))

    def sketch_of(self, spans: list[Span], key: str, marking: Marking | None = None) -> Sketch:
        """Of rows that are not added."""
        if not (spans and self._marking.sketch_bytes):
            return Sketch()
        job = MarkingReduction(key, self._samples, self._job.dtype, marking or self._marking)
        return self._session.sweep(job, replace(self._plan, name="digest pass"), spans).sketch

    def sums_of(self, rows: Span) -> Sums:
        """Of a few rows, read here and now."""
        marked = replace(self._job, tallying=None).run(iter(union([rows])), self._plan)
        return Sums.of(marked.sketch.sums)

    def tape_of(self, spans: list[Span], sketch: Sketch) -> Tape:
        source, runs, own_rows = self._samples.source, [], []
        for index, own in (piece for span in spans for piece in source.split(span)):
            if (member := self._samples.members[index]).location:
                runs.append(Run(member.label, own.start, own.size))
                own_rows.append(own.shifted(source.starts[index]))
        return Tape(tuple(runs), sketch.only(own_rows), self._marking.level)


def counted(count: Count, samples: Data, rows: Span, part: Part | None = None) -> Record:
    """With a ledger. All the rows count, as in a fit, but files that repeat others get a notice."""
    held = count.run()
    runs = tuple(run._replace(split=part.split if part else "") for run in held.tape.runs)
    tape = replace(held.tape, runs=runs)
    found = echoes.find(tape, np.arange(len(runs))) if len(runs) > 1 else []
    notices = (*held.notices, *echoes.notices_on(tape, found))
    ledger = Ledger.of(samples, rows, tape, count.sums_of, part)
    return replace(held, ledger=ledger, tape=tape, notices=notices)


def plan_merge(width: int, preparation: Preparation, tape_bytes: int, capacity: Capacity) -> Stage:
    matrices = 3 if preparation.missing.drops else 2
    return plan_stage("merge", matrices * 8 * width**2 + _TAPE_COPIES * tape_bytes, 0.0, capacity)


def extended(old: Record | None, data: Any, options: Mapping[str, Any]) -> Record:
    """`old` and more samples, which are read and prepared as its own were."""
    with start("accumulate", options) as context:
        samples = context.distinct(context.open(data, old.reading if old else None))
        if old:
            join = "inner" if old.schema.features.cut else "exact"
            samples = matched(samples, "the earlier samples", old, join)
        blank, samples = blank_record(context, samples, old.preparation if old else None)
        rows = Span(0, samples.shape[0])
        new = counted(Count(context, samples, blank, union([rows])), samples, rows)
        context.warn(new.notices)
    if old is None:
        return new
    parts = [("the earlier samples", old), ("the new input", new)]
    return merging.merged(parts, accepted=samples.reading.accept)
