"""`accumulate`: of all the rows, of one part, or of those that a file of statistics lacks."""

import logging
from dataclasses import replace
from typing import Any

from streampca.context import Context
from streampca.data.data import Data
from streampca.data.naming import FEATURE_COUNTS
from streampca.engine.grid import Grid
from streampca.engine.planning import PassPlan
from streampca.errors import InputError, OptionError, OutputError
from streampca.files.output import Output
from streampca.jobs import merge
from streampca.jobs.counted import conditions, within_counts
from streampca.jobs.plan import Plan, Result
from streampca.jobs.resuming import resuming
from streampca.numerics.sketch import level_for
from streampca.options import Path, Reading
from streampca.parsers import part as parse_part
from streampca.reductions.marking import Marking
from streampca.statistics import Statistics, merging, record
from streampca.statistics.counting import Count, blank_record, counted, matched
from streampca.statistics.ledger import Part, split_identity
from streampca.statistics.update import Update
from streampca.steps.features import asked_for
from streampca.types import ROWS, Span, union

log = logging.getLogger("streampca")


def plan(context: Context, data: Any, output: Path | None = None) -> Plan[Statistics]:
    if context.options["update"]:
        if output is None:
            raise OptionError("update needs an output: the statistics file to bring up to date")
        return _plan_update(context, data, context.claim(output))
    samples, stages = _opened(context, data)
    blank, samples = blank_record(context, samples)
    part = parse_part(context.options["part"]) if context.options["part"] else None
    rows = _share(samples, part)
    more = output and context.locate(output), blank.preparation.columns
    job = context.stack.enter_context(resuming(context, samples, *more))
    claimed = None if output is None else context.claim(output, job=job)
    marking = Marking.of(samples, union([rows]), level_for(samples.shape[0]))
    count = Count(context, samples, blank, union([rows]), marking)

    def run() -> Result[Statistics]:
        share = part and Part(split_identity(samples, part[1]), *part)
        held = counted(count, samples, rows, share)
        context.warn(held.notices)
        if claimed:
            record.write(held, claimed)
        return merge.result(held, claimed, n_rows_added=rows.size)

    return Plan(run, [*stages, *count.stages], count.output_bytes, {"precision": blank.precision})


def _opened(
    context: Context, data: Any, reading: Reading | None = None
) -> tuple[Data, list[PassPlan]]:
    if on_features := conditions(context, FEATURE_COUNTS):
        raise OptionError(
            f"--select {on_features[0].text} depends on all the rows at once, so its statistics "
            "could not be merged; use fit for it, or name the features with --features"
        )
    samples = context.open(data, reading)
    if not context.options["update"]:  # the ledger judges those of an update
        samples = context.distinct(samples)
    asked_for(context.options, samples)  # its errors come before any counting
    return within_counts(context, samples)


def _plan_update(context: Context, data: Any, claimed: Output) -> Plan[Statistics]:
    """A lock orders local runs. A remote file is replaced only if it is the one that was read."""
    version = claimed.version()

    def again(error: Exception) -> Plan[Statistics]:
        if claimed.version() == version:
            raise error
        log.info("another run replaced %s; starting again from its result", claimed.target)
        return _plan_update(context, data, claimed)

    def run() -> Result[Statistics]:
        try:
            return planned.run()
        except (InputError, OutputError) as error:
            retry = again(error)
        return retry.run()

    try:
        planned = _plan_missing_rows(context, data, claimed, version)
    except (InputError, OutputError) as error:
        return again(error)
    return replace(planned, run=run)


def _plan_missing_rows(
    context: Context, data: Any, claimed: Output, version: str
) -> Plan[Statistics]:
    name = str(claimed.target)
    old = record.read(claimed.target, with_scatter=False) if version else None
    samples, _ = _opened(context, data, old.reading if old else None)
    claimed.refuse_inputs(context.inputs)
    if old:
        samples = matched(samples, name, old, context.options["join"])
    blank, samples = blank_record(context, samples)
    old = old or blank
    merging.check_alike(name, old, samples.label, blank, samples.reading.accept)
    merge.check_complete(old, name)
    update = Update(context, samples, blank, old)

    def run() -> Result[Statistics]:
        with resuming(context, samples, claimed.target, blank.preparation.columns):
            checkpoint, todo = context.session.checkpoint, update.first_rows
            rows = f"[{', '.join(f'Span(start={start}, stop={stop})' for start, stop in todo)}]"
            is_stale = checkpoint.get("statistics", str) not in (version, None)
            if is_stale or checkpoint.get("rows", str) != rows:  # another run has added some since
                checkpoint.drop("")
            checkpoint.put("rows", rows)
            checkpoint.put("statistics", version)
            both, n_added = update.run(name)
            if both.ledger != old.ledger or not version:
                record.write(both, claimed, version)
        return merge.result(both, claimed, n_rows_added=n_added)

    count = update.count
    return Plan(run, count.stages, count.output_bytes, {"precision": blank.precision})


def _share(samples: Data, part: tuple[int, int] | None) -> Span:
    """An equal share of the rows, cut between chunks where there are enough of them."""
    index, count = part or (0, 1)
    segments, n_rows = samples.source.layout(ROWS).segments, samples.shape[0]
    chunks = Grid(segments, max(1, *(min(segment) for segment in segments)))
    start, stop = (n_rows * edge // count for edge in (index, index + 1))
    if len(chunks) >= 4 * count:
        start, stop = chunks.nearest_edge(start), chunks.nearest_edge(stop)
    return Span(start, stop)
