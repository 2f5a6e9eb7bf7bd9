"""Pass one on its own: from samples to a record of their statistics."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.context import Context, start
from streampca.errors import OptionError
from streampca.numerics import spectrum
from streampca.numerics.tally import Tally
from streampca.passes.extent import Extent
from streampca.passes.rows import without_absent
from streampca.passes.tallying import TallyPass, fastest_kernel, plan_scatter
from streampca.planning.plan import Capacity, Stage, plan_stage, scan_notices
from streampca.prepare.features import asked_for
from streampca.prepare.preparation import Preparation
from streampca.schema import Schema
from streampca.statistics import record
from streampca.statistics.ledger import Ledger
from streampca.statistics.record import Record
from streampca.storage.matrix.samples import Samples
from streampca.types import Span, union


def blank_record(context: Context, samples: Samples) -> Record:
    """Of no rows yet, prepared as the options say."""
    preparation = asked_for(context.options, samples)
    if looks := list(preparation.looks.values()):
        raise OptionError(
            f"{looks[-1].culprit} depends on all the rows at once, so its statistics could not be "
            "merged; use fit for it"
        )
    context.warn(preparation.notices(samples))
    is_rough = context.options["precision"] == "float32"
    precision = (
        "float32" if is_rough and Extent.of(samples, preparation).allows_float32 else "float64"
    )
    empty, notices = Tally.empty(diagonal=False), tuple(samples.notices)
    return Record(empty, preparation, Schema.of(samples), Ledger(), precision, notices)


class Count:
    """The plan for adding some rows to a blank record."""

    def __init__(self, context: Context, samples: Samples, blank: Record, todo: list[Span]) -> None:
        self._session, self._blank, self._todo = context.session, blank, todo
        capacity, dtype = context.session.capacity, np.dtype(blank.precision)
        preparation = without_absent(samples, blank.preparation, todo, capacity.memory)
        extent = Extent.of(samples, preparation)
        kernel = fastest_kernel(extent, context.options["device"], capacity)
        self._job = TallyPass("scatter pass", samples, dtype, preparation, kernel)
        self._plan = plan_scatter("scatter pass", extent, dtype, kernel, capacity)
        self.stages = [self._plan, plan_merge(extent.width, preparation, capacity)]
        self.output_bytes = 8 * extent.width**2
        context.warn(scan_notices(self.stages))

    def run(self) -> Record:
        if not self._todo:
            return self._blank
        tally = self._session.sweep(self._job, self._plan, self._todo)
        spectrum.check_range(tally.moments)
        return replace(self._blank, tally=tally)


def plan_merge(width: int, preparation: Preparation, capacity: Capacity) -> Stage:
    matrices = 3 if preparation.missing.drops else 2
    return plan_stage("merge", matrices * 8 * width**2, 0.0, capacity)


def extended(old: Record | None, data: Any, sample_weights: Any) -> Record:
    """`old` and more samples, which are read and prepared as its own were."""
    with start("accumulate", {"sample_weights": sample_weights}) as context:
        samples = context.open(data, old.schema.reading if old else None)
        blank, rows = blank_record(context, samples), Span(0, samples.shape[0])
        if old:
            blank = replace(blank, preparation=old.preparation)
            record.check_alike("the earlier samples", old, "the new input", blank)
        new = Count(context, samples, blank, union([rows])).run()
        new = replace(new, ledger=Ledger.of(samples, rows))
    return record.merged([("the earlier samples", old), ("the new input", new)]) if old else new
