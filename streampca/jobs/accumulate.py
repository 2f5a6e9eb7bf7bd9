"""`accumulate`: of all the rows, of one part, or of those that a file of statistics lacks."""

import logging
from dataclasses import replace
from typing import Any

from streampca.data.data import Data
from streampca.data.naming import INPUT
from streampca.data.reading import Reading
from streampca.engine.grid import Grid
from streampca.engine.plan import Plan
from streampca.engine.planning import PassPlan
from streampca.engine.run import Run
from streampca.errors import InputError, OptionError, OutputError
from streampca.files.output import Output
from streampca.jobs import merge
from streampca.jobs.counted import conditions, within_counts
from streampca.options import Path
from streampca.parsers import part as parse_part
from streampca.statistics import Statistics, merging, record
from streampca.statistics.accumulating import Accumulation, blank_record, matched
from streampca.statistics.ledger import Part, split_identity
from streampca.steps.features import asked_for
from streampca.types import ROWS, Span

log = logging.getLogger("streampca")


def plan(run: Run, data: Any, output: Path | None = None) -> Plan[Statistics]:
    if run.options["update"]:
        if output is None:
            raise OptionError("update needs an output: the statistics file to bring up to date")
        return _plan_update(run, data, run.claim(output))
    samples, stages = _opened(run, data)
    blank, samples = blank_record(run, samples)
    part = parse_part(run.options["part"]) if run.options["part"] else None
    rows = _share(samples, part)
    run.resume(samples, output and run.locate(output), blank.preparation.columns)
    claimed = None if output is None else run.claim(output)
    accumulation = Accumulation(run, samples, blank, rows)

    def execute() -> tuple[Statistics, dict[str, Any]]:
        if run.options["repeats"] == "refuse":  # before any pass, where labels or sizes tell
            run.distinct(samples)
        held, n_added = accumulation.run(part and Part(split_identity(samples, part[1]), *part))
        if claimed:
            record.write(held, claimed)
        return merge.result(held, claimed, n_rows_added=n_added)

    return Plan(
        execute,
        [*stages, *accumulation.stages],
        accumulation.output_bytes,
        {"precision": blank.precision},
    )


def _opened(run: Run, data: Any, reading: Reading | None = None) -> tuple[Data, list[PassPlan]]:
    if on_features := conditions(run, "features"):
        raise OptionError(
            f"--select {on_features[0].text} depends on all the rows at once, so its statistics "
            "could not be merged; use fit for it, or name the features with --features"
        )
    samples = run.open(data, reading)
    is_by_input = INPUT in (run.options["center_by"] or ()) and not samples.members[0].has_own_input
    if is_by_input and (run.options["update"] or len(samples.members) == 1):
        raise OptionError(
            "input only tells apart the inputs of one run, and other runs may add to these "
            "statistics; name the groups in a --sample-sheet"
        )
    if run.options["repeats"] == "skip" and not run.options["update"]:
        samples = run.distinct(samples)
    asked_for(run, samples)  # its errors come before any counting
    return within_counts(run, samples)


def _plan_update(run: Run, data: Any, claimed: Output) -> Plan[Statistics]:
    """A lock orders local runs. A remote file is replaced only if it is the one that was read."""
    version = claimed.version()

    def again(error: Exception) -> Plan[Statistics]:
        if claimed.version() == version:
            raise error
        log.info("another run replaced %s; starting again from its result", claimed.target)
        return _plan_update(run, data, claimed)

    def execute() -> tuple[Statistics, dict[str, Any]]:
        try:
            return planned.execute()
        except (InputError, OutputError) as error:
            retry = again(error)
        return retry.execute()

    try:
        planned = _plan_missing_rows(run, data, claimed, version)
    except (InputError, OutputError) as error:
        return again(error)
    return replace(planned, execute=execute)


def _plan_missing_rows(run: Run, data: Any, claimed: Output, version: str) -> Plan[Statistics]:
    name = str(claimed.target)
    try:
        old = (
            record.read(claimed.target, with_scatter=False, scratch=run.scratch)
            if version
            else None
        )
    except InputError:
        run.open(data)
        claimed.refuse_inputs(run.inputs)  # which would be the cause
        raise
    samples, _ = _opened(run, data, old.reading if old else None)
    claimed.refuse_inputs(run.inputs)
    if old:
        samples = matched(samples, name, old, run.options["join"])
    blank, samples = blank_record(run, samples)
    old = old or blank
    merging.check_alike(name, old, samples.label, blank, samples.reading.accept)
    merge.check_complete(old, name)
    if not all(member.location for member in samples.members):
        raise InputError("update needs files as inputs, since arrays cannot be recognised later")
    ledger = old.ledger if old.ledger.entries else replace(old.ledger, order=blank.ledger.order)
    accumulation = Accumulation(run, samples, blank, Span(0, samples.shape[0]), ledger)

    def execute() -> tuple[Statistics, dict[str, Any]]:
        run.resume(samples, claimed.target, blank.preparation.columns, start=version)
        new, n_added = accumulation.run()
        parts, accepted = [(name, old), ("the new input", new)], samples.reading.accept
        both = merging.merged(
            parts, consume=run.options["checkpoint"] is None, accepted=accepted, ledger=new.ledger
        )
        if new.ledger is not ledger or not version:
            record.write(both, claimed, version)
        return merge.result(both, claimed, n_rows_added=n_added)

    return Plan(
        execute, accumulation.stages, accumulation.output_bytes, {"precision": blank.precision}
    )


def _share(samples: Data, part: tuple[int, int] | None) -> Span:
    """An equal share of the rows, cut between chunks where there are enough of them."""
    index, count = part or (0, 1)
    segments, n_rows = samples.source.layout(ROWS).segments, samples.shape[0]
    chunks = Grid(segments, max(1, *(min(segment) for segment in segments)))
    start, stop = (n_rows * edge // count for edge in (index, index + 1))
    if len(chunks) >= 4 * count:
        start, stop = chunks.nearest_edge(start), chunks.nearest_edge(stop)
    return Span(start, stop)
