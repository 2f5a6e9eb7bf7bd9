"""The jobs `accumulate` and `merge`."""

import copy
import logging
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.api import record
from streampca.api.catch_up import catch_up
from streampca.api.job import Job, Path, start
from streampca.api.ledger import Ledger
from streampca.api.record import Record
from streampca.api.schema import Schema
from streampca.api.statistics import Statistics
from streampca.engine.grid import Grid
from streampca.engine.plan import Stage
from streampca.errors import InputError, OptionError
from streampca.numerics import spectrum
from streampca.numerics.preparation import Preparation
from streampca.numerics.tally import Tally
from streampca.options import Arithmetic, Preparing, Sharing
from streampca.passes.problem import selection, without_absent
from streampca.passes.rows import allows_float32
from streampca.passes.tallying import TallyPass
from streampca.storage.location import Location
from streampca.storage.output import Output, Superseded
from streampca.storage.samples import Samples
from streampca.types import FLOAT32, FLOAT64, ROWS, Span

log = logging.getLogger("streampca")
_UPDATE_TRIES = 8


def accumulate(job: Job, data: Any, output: Path | None = None) -> Record | None:
    """None for a dry run."""
    sharing = Sharing.pick(job.options)
    if sharing.update:
        if output is None:
            raise OptionError("update needs an output: the statistics file to bring up to date")
        return _update(job, data, output)
    samples = job.open(data)
    blank = _blank(job, samples)
    rows = _share(samples, sharing.part)
    job.resume(samples, output and job.locate(output), blank.preparation.columns)
    claimed = None if output is None else job.claim(output)
    if (tally := _count(job, samples, blank, [rows] if rows.size else [])) is None:
        return None
    counted = replace(blank, tally=tally, ledger=Ledger.of(samples, rows, sharing.part))
    if claimed:
        record.write(counted, claimed)
    return _summarized(job, counted, output, n_rows_added=rows.size)


def _update(job: Job, data: Any, output: Path) -> Record | None:
    """A lock orders local runs. A remote file is replaced only if it is still the one that was read."""
    claimed = job.claim(output, update=True)
    for _ in range(_UPDATE_TRIES - 1):
        try:
            return _update_once(job, data, claimed)
        except Superseded as conflict:
            log.info("%s; starting again from its result", conflict)
    return _update_once(job, data, claimed)


def _update_once(job: Job, data: Any, claimed: Output) -> Record | None:
    target, version = claimed.target, claimed.version()
    samples = job.open(data)
    claimed.refuse_inputs(job.inputs)
    blank = _blank(job, samples)
    with target.reading():
        exists = target.exists()
    old = record.read(target, with_scatter=False) if exists else blank
    record.check_alike(str(target), old, "the new input", blank)
    check_complete(old, str(target))
    catchup = catch_up(old.ledger, samples)
    job.warn(catchup.notices)

    # The checkpoint goes before the file changes, as it would not suit a rerun after that.
    with job.resuming(samples, target, old.ledger.to_json()):
        tally = _count(job, samples, blank, catchup.todo)
    if tally is None:
        return None
    both = record.read(target) if exists else blank
    if catchup.todo or not exists:
        parts = [(str(target), both), ("the new input", replace(blank, tally=tally))]
        both = replace(record.merged(parts, lambda held: held.tally), ledger=catchup.ledger)
        record.write(both, claimed, version)
    return _summarized(job, both, str(target), n_rows_added=sum(span.size for span in catchup.todo))


def extended(old: Record | None, data: Any, sample_weights: Any) -> Record:
    with start("accumulate", {"sample_weights": sample_weights}) as job:
        samples = job.open(data, old.schema.reading if old else None)
        new = _blank(job, samples)
        if old:
            new = replace(new, preparation=old.preparation)
            record.check_alike("the earlier samples", old, "the new input", new)
        rows = Span(0, samples.shape[0])
        tally = _count(job, samples, new, [rows] if rows.size else [])
        assert tally is not None
        new = replace(new, tally=tally, ledger=Ledger.of(samples, rows, None))
        parts = [("the new input", new), *([("the earlier samples", old)] if old else [])]
        return record.merged(
            parts, lambda held: held.tally if held is new else copy.deepcopy(held.tally)
        )


def _blank(job: Job, samples: Samples) -> Record:
    preparing = Preparing.pick(job.options)
    preparation = selection(samples, preparing)
    if preparing.clip or preparation.needs_census:
        culprit = "--clip" if preparing.clip else f"--missing {preparing.missing}"
        culprit += " with --normalize-total" * culprit.endswith("features")
        raise OptionError(
            f"{culprit} depends on all the rows at once, so its statistics could not be merged; "
            "use fit for it"
        )
    rough = Arithmetic.pick(job.options).precision == "float32"
    dtype = FLOAT32 if rough and allows_float32(samples, preparation) else FLOAT64
    empty, notices = Tally.empty(diagonal=False), tuple(samples.notices)
    return Record(empty, preparation, Schema.of(samples), Ledger(), dtype.name, notices)


def _share(samples: Samples, part: tuple[int, int] | None) -> Span:
    """An equal share of the rows, cut between chunks where there are enough of them."""
    index, count = part or (0, 1)
    segments, n_rows = samples.source.layout(ROWS).segments, samples.shape[0]
    chunks = Grid(segments, max(1, *(min(segment) for segment in segments)))
    start, stop = (n_rows * edge // count for edge in (index, index + 1))
    if len(chunks) >= 4 * count:
        start, stop = chunks.nearest_edge(start), chunks.nearest_edge(stop)
    return Span(start, stop)


def _count(job: Job, samples: Samples, blank: Record, todo: list[Span]) -> Tally | None:
    session = job.session
    preparation, absent = without_absent(session, samples, blank.preparation, todo)
    scatter = TallyPass(samples, preparation, np.dtype(blank.precision), absent).at_best_speed(
        session
    )
    size = 8 * scatter.width**2
    stages = [session.plan(scatter), _plan_merge(job, scatter.width, preparation)]
    if not job.should_run(stages, size, precision=blank.precision):
        return None
    tally = session.sweep(scatter, todo) if todo else blank.tally
    spectrum.check_range(tally.moments)
    return tally


def merge(job: Job, statistics: Any, output: Path | None = None) -> Record | None:
    parts, files = gather(job, statistics)
    claimed = None if output is None else job.claim(output)
    width = max(len(held.tally.columns) for _, held in parts)
    if not job.should_run([_plan_merge(job, width, parts[0][1].preparation)], 8 * width**2):
        return None
    both = join(parts, files)
    if claimed:
        record.write(both, claimed)
    return _summarized(job, both, output)


def gather(job: Job, statistics: Any) -> tuple[list[tuple[str, Record]], dict[int, Location]]:
    """Named records, and where the scatter matrices of those from files are, by the record's id."""
    parts, files = [], {}
    for number, item in enumerate(
        statistics if isinstance(statistics, list | tuple) else [statistics]
    ):
        if isinstance(item, Statistics):
            parts.append((f"statistics {number}", item._filled))
            continue
        for location in job.input(item).matches():
            job.inputs.append(location)
            parts.append((str(location), record.read(location, with_scatter=False)))
            files[id(parts[-1][1])] = location
    if not parts:
        raise InputError("no statistics were given")
    return parts, files


def join(parts: list[tuple[str, Record]], files: dict[int, Location]) -> Record:
    def tally_of(held: Record) -> Tally:
        if id(held) not in files:
            return copy.deepcopy(held.tally)
        whole = record.read(files[id(held)])
        if whole.ledger != held.ledger:
            raise InputError(f"{files[id(held)]} changed while it was being read; try again")
        return whole.tally

    return record.merged(parts, tally_of)


def check_complete(held: Record, name: str) -> None:
    if missing := held.ledger.missing_parts():
        raise InputError(
            f"{name} lacks {len(missing):,} of its parts: {', '.join(missing)}; accumulate those "
            "from the same inputs, and merge again"
        )


def _plan_merge(job: Job, width: int, preparation: Preparation) -> Stage:
    matrices = 3 if preparation.missing.startswith("drop") else 2
    return job.session.plan_stage("merge", matrices * 8 * width**2)


def describe(held: Record) -> dict[str, Any]:
    return {
        "n_samples": held.tally.moments.count,
        "n_samples_dropped": held.tally.n_dropped,
        "n_features": held.preparation.n_features,
        "n_features_used": len(held.tally.columns),
        "n_files": len(held.ledger.entries),
        "missing_parts": held.ledger.missing_parts(),
    }


def _summarized(job: Job, held: Record, output: Path | None, **more: int) -> Record:
    job.summary |= {**describe(held), **more, "output": output and str(job.locate(output))}
    return held
