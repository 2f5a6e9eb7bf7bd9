"""`accumulate`: of all the rows, of one part, or of those that a file of statistics lacks."""

import logging
from dataclasses import replace
from typing import Any

from streampca.context import Context
from streampca.errors import InputError, OptionError, OutputError
from streampca.jobs import merge
from streampca.jobs.counted import conditions, within_counts
from streampca.jobs.plan import Plan, Result
from streampca.jobs.resuming import resuming
from streampca.options import Path, Reading
from streampca.parsers import part as parse_part
from streampca.engine.grid import Grid
from streampca.engine.planning import PassPlan
from streampca.steps.features import asked_for
from streampca.statistics import Statistics, merging, record
from streampca.statistics.counting import Count, blank_record, matched
from streampca.statistics.ledger import Part, split_identity
from streampca.files.output import Output
from streampca.files.spool import Spool
from streampca.data.naming import FEATURE_COUNTS
from streampca.data.data import Data
from streampca.data.overlaps import without_repeats
from streampca.types import ROWS, Span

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
    count = Count(context, samples, blank, rows)

    def run() -> Result[Statistics]:
        if context.options["repeats"] == "refuse":  # before any pass, where labels or sizes tell
            without_repeats(samples, "refuse", context.options["scratch"])
        held, n_added = count.run(part and Part(split_identity(samples, part[1]), *part))
        if claimed:
            record.write(held, claimed)
        return merge.result(held, claimed, n_rows_added=n_added)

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
    if context.options["repeats"] == "skip" and not context.options["update"]:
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
    spool = Spool(context.options["scratch"])
    try:
        old = record.read(claimed.target, with_scatter=False, spool=spool) if version else None
    except InputError:
        context.open(data)
        claimed.refuse_inputs(context.inputs)  # which would be the cause
        raise
    samples, _ = _opened(context, data, old.reading if old else None)
    claimed.refuse_inputs(context.inputs)
    if old:
        samples = matched(samples, name, old, context.options["join"])
    blank, samples = blank_record(context, samples)
    old = old or blank
    merging.check_alike(name, old, samples.label, blank, samples.reading.accept)
    merge.check_complete(old, name)
    if not all(member.location for member in samples.members):
        raise InputError("update needs files as inputs, since arrays cannot be recognised later")
    ledger = old.ledger if old.ledger.entries else replace(old.ledger, order=blank.ledger.order)
    count = Count(context, samples, blank, Span(0, samples.shape[0]), ledger)

    def run() -> Result[Statistics]:
        with resuming(context, samples, claimed.target, blank.preparation.columns):
            new, n_added = count.run()
            parts, accepted = [(name, old), ("the new input", new)], samples.reading.accept
            both = merging.merged(parts, consume=True, accepted=accepted, ledger=new.ledger)
            if new.ledger is not ledger or not version:
                record.write(both, claimed, version)
        return merge.result(both, claimed, n_rows_added=n_added)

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
