"""The sections that each measure one thing beyond the fit."""

import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from bench import contenders, floors
from bench.contenders import fit_plain_loop, fit_streampca, fit_with_checkpoint
from bench.fits import Settings
from bench.measure import (
    CORES,
    Outcome,
    Result,
    interleave,
    run_function,
    run_python,
    run_work,
    time_work,
)
from bench.tables import cells, print_outcomes, print_ratio, print_table
from bench.workloads import ROW_CHUNKS, SHORT, SMALL_FILES, TALL


def transform(settings: Settings) -> None:
    """The second pass, to HDF5, beside a plain loop and the floor."""
    case = settings.store.case(TALL)

    def trial(function: Callable[..., Result], source: object) -> Outcome:
        case.data.warm()
        with settings.store.scratch() as scratch:
            outcome = run_function(function, source, Path(scratch, "scores.h5"))
        # streampca's process fits a model first, so its peak is not the second pass's.
        return replace(outcome, peak=0) if isinstance(outcome, Result) else outcome

    trials = {
        "streampca": partial(trial, contenders.time_streampca_transform, case),
        "plain loop": partial(trial, contenders.time_plain_transform, case),
        "floor": partial(trial, floors.transform_floor, case.data),
    }
    outcomes = interleave(trials, settings.repeats)
    print_outcomes("The second pass, on tall", outcomes)
    print_ratio("Times as fast as the loop", outcomes["plain loop"], outcomes["streampca"])
    print_ratio("Over the floor", outcomes["streampca"], outcomes["floor"])


def checkpoint(settings: Settings) -> None:
    """The cost of checkpoints at the default interval."""
    case = settings.store.case(TALL)
    trials = {
        "without": partial(run_work, fit_streampca, case),
        "with": partial(run_work, fit_with_checkpoint, case),
    }
    outcomes = interleave(trials, settings.repeats)
    print_outcomes("Checkpoints, on tall", outcomes, case.reference)
    print_ratio("With over without", outcomes["with"], outcomes["without"])


def accumulate(settings: Settings) -> None:
    """accumulate and solve against fit, in each precision."""
    case = settings.store.case(TALL)
    for precision in ("float32", "float64"):
        verbs = {"accumulate": contenders.accumulate_and_solve, "fit": fit_streampca}
        trials = {
            name: partial(run_work, partial(verb, precision=precision), case)
            for name, verb in verbs.items()
        }
        outcomes = interleave(trials, settings.repeats)
        print_outcomes(f"Statistics in {precision}, on tall", outcomes, case.reference)
        print_ratio("accumulate over fit", *outcomes.values())


def processes(settings: Settings) -> None:
    """Two worker processes of a dask cluster against one, and against two threads."""
    case = settings.store.case(TALL)
    trials = {
        "threads": partial(run_function, contenders.time_threads, case.data, 2),
        "one process": partial(run_function, contenders.time_processes, case.data, 1),
        "two processes": partial(run_function, contenders.time_processes, case.data, 2),
    }
    outcomes = interleave(trials, settings.repeats)
    title = "Workers that have started, on tall (the peak is the largest single process's)"
    print_outcomes(title, outcomes, case.reference)
    print_ratio("Two processes over one", outcomes["two processes"], outcomes["one process"])
    print_ratio("Two processes over threads", outcomes["two processes"], outcomes["threads"])


def cold(settings: Settings) -> None:
    """A file that is not in the page cache, against the disk and the warm fit."""
    if not hasattr(os, "posix_fadvise"):
        print("\nA cold file cannot be measured here: there is no posix_fadvise.")
        return
    case = settings.store.case(TALL)

    def from_disk(trial: Callable[[], Outcome]) -> Outcome:
        case.data.evict()
        return trial()

    fit = partial(run_function, time_work, fit_streampca, case.data, case.tiny)
    read = partial(run_function, floors.read_floor, case.data)
    reads = {
        f"bare read, {threads} at a time": partial(from_disk, partial(read, threads))
        for threads in sorted({1, CORES})
    }
    fits = {"cold fit": partial(from_disk, fit), "warm fit": partial(run_work, fit_streampca, case)}
    outcomes = interleave(fits | reads, settings.repeats)
    print_outcomes("A cold file, on tall", outcomes, case.reference)
    times = {name: item.seconds for name, item in outcomes.items() if isinstance(item, Result)}
    if len(times) == len(outcomes):
        bound = Result(max(times["warm fit"], min(times[name] for name in reads)))
        print_ratio(
            "Over the larger of the best read and the warm fit", outcomes["cold fit"], bound
        )


def small(settings: Settings) -> None:
    """2,000 small files, and chunks of one row, beside a plain loop."""
    for workload in (SMALL_FILES, ROW_CHUNKS):
        case = settings.store.case(workload)
        trials = {
            "streampca": partial(run_work, fit_streampca, case),
            "plain loop": partial(run_work, fit_plain_loop, case),
        }
        outcomes = interleave(trials, settings.repeats)
        print_outcomes(str(case.data.workload), outcomes, case.reference)
        print_ratio("Times as fast as the loop", outcomes["plain loop"], outcomes["streampca"])


def startup(settings: Settings) -> None:
    """streampca --help against import numpy."""
    trials = {
        "streampca --help": partial(run_python, "-m", "streampca", "--help"),
        "import numpy": partial(run_python, "-c", "import numpy"),
    }
    # Such short runs are noisy, and more of them cost little.
    outcomes = interleave(trials, 5 * settings.repeats)
    print_outcomes("Start-up", outcomes)
    print_ratio("Over NumPy", *outcomes.values())


def scaling(settings: Settings) -> None:
    """Time and peak memory with ten times the rows."""
    cases = {workload.name: settings.store.case(workload) for workload in (SHORT, TALL)}
    trials = {name: partial(run_work, fit_streampca, case) for name, case in cases.items()}
    outcomes = interleave(trials, settings.repeats)
    rows = [
        [f"{case.data.workload.n:,}", *cells(outcomes[name], case.reference)]
        for name, case in cases.items()
    ]
    print_table("Ten times the rows", ["Rows", "Time", "Peak memory", "Variance error"], rows)
    print_ratio("Ratio of the times", outcomes[TALL.name], outcomes[SHORT.name])
