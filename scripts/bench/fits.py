"""The main sections: the time of a fit beside the peers, and peak memory under a limit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import h5py

from bench import floors, tables
from bench.contenders import CONTENDERS
from bench.datasets import Store
from bench.measure import Failure, Outcome, Result, interleave, run_function, run_python, run_work
from bench.workloads import Dataset, Workload

FLOOR = "floor"


@dataclass(frozen=True)
class Settings:
    store: Store
    repeats: int
    workloads: Sequence[Workload]
    contenders: Sequence[str]  # keys of CONTENDERS, or FLOOR
    jobs: Sequence[str] = ()
    baseline: Path | None = None  # another checkout, to run the jobs with too


def fit(settings: Settings) -> None:
    """A fit from the file with default options, beside the peers and the floor."""
    summary = []
    for workload in settings.workloads:
        case = settings.store.case(workload)
        trials: dict[str, Callable[[], Outcome]] = {
            contender.label: partial(run_work, contender.fit, case)
            for name, contender in CONTENDERS.items()
            if name in settings.contenders and contender.suits(workload)
        }
        if FLOOR in settings.contenders:
            trials[FLOOR] = partial(run_function, floors.fit_floor, case.data)
        outcomes = interleave(trials, settings.repeats)
        tables.print_outcomes(str(case.data.workload), outcomes, case.reference)
        summary.append([workload.name, *_ratios(outcomes)])
    header = ["Workload", "streampca", "Fastest peer", "Its time", "Times as fast", "Over floor"]
    tables.print_table("Summary", header, summary)


def memory(settings: Settings) -> None:
    """The whole command's peak under --memory-limit."""
    rows = []
    for workload in settings.workloads:
        case = settings.store.case(workload)
        if workload.route == "covariance":
            verb, limit = "fit-transform", 500 if workload.layout == "csr" else 300
        else:
            verb, limit = "fit", 600
        outcome = run_command(settings.store, verb, case.data, "--memory-limit", f"{limit}MB")
        kept = "yes" if isinstance(outcome, Result) and outcome.peak <= limit * 1e6 else "NO"
        cells = tables.cells(outcome, case.reference)
        rows.append([workload.name, verb, f"{limit} MB", *cells, kept])
    header = ["Workload", "Command", "Limit", "Time", "Peak memory", "Variance error", "Within"]
    tables.print_table("Under a memory limit, start-up included", header, rows)


def run_command(store: Store, verb: str, data: Dataset, *options: str) -> Outcome:
    """Run `fit` or `fit-transform` once from the command line, and read the model's variances."""
    with store.scratch() as scratch:
        model, scores = Path(scratch, "model.h5"), Path(scratch, "scores.zarr")
        outputs = ["-o", model] if verb == "fit" else ["-o", scores, "--save-model", model]
        k = str(data.workload.k)
        outcome = run_python("-m", "streampca", verb, data.input, "-k", k, *outputs, *options)
        if isinstance(outcome, Failure):
            return outcome
        with h5py.File(model) as file:
            return replace(outcome, variances=file["explained_variance"][:])


def _ratios(outcomes: Mapping[str, Outcome]) -> list[str]:
    peers = {
        label: outcome
        for label, outcome in outcomes.items()
        if label not in ("streampca", FLOOR) and isinstance(outcome, Result)
    }
    fastest = min(peers, key=lambda label: peers[label].seconds, default=tables.MISSING)
    ours, theirs = outcomes.get("streampca"), peers.get(fastest)
    return [
        tables.seconds(ours),
        fastest,
        tables.seconds(theirs),
        tables.ratio(theirs, ours),
        tables.ratio(ours, outcomes.get(FLOOR)),
    ]
