"""The jobs `accumulate` and `merge`."""

import logging
import pickle
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from streampca.api import record
from streampca.api.catch_up import catch_up
from streampca.api.job import Job, Path, start
from streampca.api.ledger import Ledger
from streampca.api.record import Named, Record
from streampca.api.schema import Schema
from streampca.api.statistics import Statistics
from streampca.engine.grid import Grid
from streampca.engine.plan import Stage
from streampca.errors import InputError, OptionError, OutputError
from streampca.numerics import spectrum
from streampca.numerics.preparation import Preparation
from streampca.numerics.tally import Tally
from streampca.options import Arithmetic, Preparing, Sharing
from streampca.passes.problem import selection, without_absent
from streampca.passes.rows import allows_float32
from streampca.passes.tallying import TallyPass
from streampca.storage.files.output import Output
from streampca.storage.matrix.samples import Samples
from streampca.types import FLOAT32, FLOAT64, ROWS, Span, union

T = TypeVar("T")
log = logging.getLogger("streampca")


def accumulate(job: Job, data: Any, output: Path | None = None) -> Record | None:
    """None for a dry run."""
    sharing = Sharing.pick(job.options)
    if sharing.update:
        return _update(job, data, output)
    samples = job.open(data)
    blank, rows = _blank(job, samples), _share(samples, sharing.part)
    job.resume(samples, output and job.locate(output), blank.preparation.columns)
    claimed = None if output is None else job.claim(output)
    if (counted := _count(job, samples, blank, union([rows]))) is None:
        return None
    counted = replace(counted, ledger=Ledger.of(samples, rows, sharing.part))
    if claimed:
        record.write(counted, claimed)
    job.summary |= _summary(counted, claimed) | {"n_rows_added": rows.size}
    return counted


def _update(job: Job, data: Any, output: Path | None) -> Record | None:
    """A lock orders local runs. A remote file is replaced only if it is the one that was read."""
    if output is None:
        raise OptionError("update needs an output: the statistics file to bring up to date")
    claimed = job.claim(output, update=True)
    while True:
        version, samples = claimed.version(), job.open(data)
        claimed.refuse_inputs(job.inputs)
        try:
            return _add_missing_rows(job, samples, claimed, version)
        except (InputError, OutputError):
            if claimed.version() == version:
                raise
            log.info("another run replaced %s; starting again from its result", claimed.target)


def _add_missing_rows(job: Job, samples: Samples, claimed: Output, version: str) -> Record | None:
    name, blank = str(claimed.target), _blank(job, samples)
    old = record.read(claimed.target, with_scatter=False) if version else blank
    record.check_alike(name, old, "the new input", blank)
    check_complete(old, name)
    catchup = catch_up(old.ledger, samples)
    job.warn(catchup.notices)

    with job.resuming(samples, claimed.target, blank.preparation.columns):
        checkpoint, todo = job.session.checkpoint, str(catchup.todo)
        if checkpoint.get("rows", str) != todo:  # the file has had some of them added since
            checkpoint.drop("")
        checkpoint.put("rows", todo)
        if (new := _count(job, samples, blank, catchup.todo)) is None:
            return None
        both = record.merged([(name, old), ("the new input", new)], consume=True)
        del new
        if catchup.todo or not version:
            both = replace(both, ledger=catchup.ledger)
            record.write(both, claimed, version)
    added = sum(span.size for span in catchup.todo)
    job.summary |= _summary(both, claimed) | {"n_rows_added": added}
    return both


def extended(old: Record | None, data: Any, sample_weights: Any) -> Record:
    """`old` and more samples, which are read and prepared as its own were."""
    with start("accumulate", {"sample_weights": sample_weights}) as job:
        samples = job.open(data, old.schema.reading if old else None)
        blank, rows = _blank(job, samples), Span(0, samples.shape[0])
        if old:
            blank = replace(blank, preparation=old.preparation)
            record.check_alike("the earlier samples", old, "the new input", blank)
        new = _count(job, samples, blank, union([rows]))
        assert new is not None
        new = replace(new, ledger=Ledger.of(samples, rows))
    return record.merged([("the earlier samples", old), ("the new input", new)]) if old else new


def _blank(job: Job, samples: Samples) -> Record:
    preparing = Preparing.pick(job.options)
    preparation = selection(samples, preparing)
    if preparing.clip or preparation.needs_census:
        culprit = "--missing drop-features with --normalize-total"
        if preparing.clip or preparing.missing == "mean":
            culprit = "--clip" if preparing.clip else "--missing mean"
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


def _count(job: Job, samples: Samples, blank: Record, todo: list[Span]) -> Record | None:
    """`blank` with the tally of these rows. None for a dry run."""
    session = job.session
    preparation, absent = without_absent(session, samples, blank.preparation, todo)
    scatter = TallyPass(samples, preparation, np.dtype(blank.precision), absent)
    scatter = scatter.at_best_speed(session)
    stages = [session.plan(scatter), _plan_merge(job, scatter.width, preparation)]
    if not job.should_run(stages, 8 * scatter.width**2, precision=blank.precision):
        return None
    tally = session.sweep(scatter, todo) if todo else blank.tally
    spectrum.check_range(tally.moments)
    return replace(blank, tally=tally)


def merge(job: Job, statistics: Any, output: Path | None = None) -> Record | None:
    """None for a dry run."""
    parts = open_statistics(job, statistics)
    claimed = None if output is None else job.claim(output)
    width = max(len(held.tally.columns) for _, held in parts)
    if not job.should_run([_plan_merge(job, width, parts[0][1].preparation)], 8 * width**2):
        return None
    both = record.merged(parts)
    if claimed:
        record.write(both, claimed)
    job.summary |= _summary(both, claimed)
    return both


def open_statistics(job: Job, statistics: Any) -> list[Named]:
    """Ready for `record.merged`: the matrices in files are not read yet."""
    seen: dict[bytes, Any] = {}

    def shared(value: T) -> T:
        """So that a thousand files do not cost a thousand copies of the features' names."""
        return cast(T, seen.setdefault(pickle.dumps(value), value))

    parts: list[Named] = []
    items = statistics if isinstance(statistics, list | tuple) else [statistics]
    for number, item in enumerate(items):
        if isinstance(item, Statistics):
            parts.append((f"statistics {number}", item._filled))
            continue
        for location in job.locate(item).matches():
            job.inputs.append(location)
            held = record.read(location, with_scatter=False)
            held = replace(
                held,
                tally=replace(held.tally, columns=shared(held.tally.columns)),
                preparation=shared(held.preparation),
                schema=shared(held.schema),
            )
            parts.append((str(location), held))
    if not parts:
        raise InputError("no statistics were given")
    return parts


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


def _summary(held: Record, claimed: Output | None) -> dict[str, Any]:
    return {**describe(held), "output": claimed and str(claimed.target)}
