"""`merge`, and what the other jobs on statistics share with it."""

import pickle
from dataclasses import replace
from typing import Any, TypeVar, cast

from streampca.engine.plan import Plan
from streampca.engine.run import Run
from streampca.errors import InputError, OptionError
from streampca.files.output import Output
from streampca.options import Path
from streampca.statistics import Statistics, accumulating, merging, record
from streampca.statistics.merging import Named
from streampca.statistics.record import Record
from streampca.statistics.search import working_bytes

T = TypeVar("T")


def plan(run: Run, statistics: Any, output: Path | None = None) -> Plan[Statistics]:
    parts = open_statistics(run, statistics)
    claimed = None if output is None else run.claim(output)
    if run.options["repeats"] == "skip":
        raise OptionError("repeats cannot be skip here, as rows cannot be taken out of statistics")
    width = max(len(held.tally.columns) for _, held in parts)

    def execute() -> tuple[Statistics, dict[str, Any]]:
        repeats, scratch = run.options["repeats"], run.options["scratch"]
        both = merging.merged(parts, False, repeats, run.accepted, scratch)
        if claimed:
            record.write(both, claimed)
        return result(both, claimed)

    n_rows, capacity = sum(held.ledger.n_rows for _, held in parts), run.capacity
    stage = accumulating.plan_merge(
        width, parts[0][1].preparation, working_bytes(n_rows, 0), capacity
    )
    return Plan(execute, [stage], 8 * (width**2 + n_rows))


def open_statistics(run: Run, statistics: Any) -> list[Named]:
    """Ready for `merging.merged`: the matrices in files are not read yet."""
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
        for location in run.locate(item).matches():
            run.inputs.append(location)
            held = record.read(location, with_scatter=False, scratch=run.scratch)
            held = replace(
                held,
                tally=replace(held.tally, columns=shared(held.tally.columns)),
                preparation=shared(held.preparation),
                description=shared(held.description),
            )
            parts.append((str(location), held))
    if not parts:
        raise InputError("no statistics were given")
    return merging.aligned(parts)


def check_complete(held: Record, name: str) -> None:
    if missing := held.ledger.missing_parts():
        raise InputError(
            f"{name} lacks {len(missing):,} of its parts: {', '.join(missing)}; accumulate those "
            "from the same inputs, and merge again"
        )


def describe(held: Record) -> dict[str, Any]:
    return {
        "n_samples": held.tally.moments.count,
        "n_samples_dropped": held.tally.n_dropped,
        "n_features": held.preparation.n_features,
        "n_features_used": len(held.tally.columns),
        "n_files": len({entry.place for entry in held.ledger.entries}),
        "missing_parts": held.ledger.missing_parts(),
    }


def result(held: Record, claimed: Output | None, **more: int) -> tuple[Statistics, dict[str, Any]]:
    facts = {**describe(held), "output": claimed and str(claimed.target), **more}
    return Statistics._of(held), facts
