"""The sections that take minutes, or tens of gigabytes. Each runs its command once."""

import math
import os
import shutil
import sys
from pathlib import Path
from time import perf_counter

import numpy as np

from bench import floors, formats, generate
from bench.fits import Settings, run_command
from bench.measure import Outcome, Result, run_function
from bench.tables import MEMORY, print_outcomes, print_ratio
from bench.workloads import LARGE_SPARSE, TALL, WORKLOADS, Dataset, Workload


def larger_than_ram(settings: Settings) -> None:
    """Each pass in 300 MB over a file of 32 GB or more, which is then deleted."""
    rows = settings.store.scale * max(32e9, 1.25 * MEMORY) / (4 * TALL.d)
    n = math.ceil(rows / generate.EXACT_BLOCK_ROWS) * generate.EXACT_BLOCK_ROWS
    workload = Workload("larger-than-ram", n, TALL.d, TALL.k)
    size = 4 * n * workload.d
    with settings.store.scratch() as scratch:
        needed, free = 1.1 * (size + 4 * n * workload.k), shutil.disk_usage(scratch).free
        if free < needed:
            print(
                f"\n{workload.name} needs {needed / 1e9:.0f} GB in {settings.store.folder}, which "
                f"has {free / 1e9:.0f} GB free. Name another folder with --data."
            )
            return
        data = Dataset(workload, Path(scratch, "large.h5"))
        print(f"Generating {data.path}", file=sys.stderr)
        formats.write(workload, data.path, generate.exact_blocks(workload))
        os.sync()
        outcomes = _both_passes(data, scratch)
        outcomes["one bare read"] = read = run_function(floors.read_floor, data, 1)
    print_outcomes(f"{workload}, {size / 1e9:.1f} GB", outcomes, generate.exact_variances(workload))

    (cached := settings.store.case(TALL).data).warm()
    with settings.store.scratch() as scratch:
        for verb, warm in _both_passes(cached, scratch).items():
            if isinstance(warm, Result) and isinstance(read, Result):
                bound = Result(max(read.seconds, warm.seconds * n / cached.workload.n))
                print_ratio(
                    f"{verb} over the longer of the read and its warm time", outcomes[verb], bound
                )


def _both_passes(data: Dataset, scratch: str) -> dict[str, Outcome]:
    return {verb: run_function(_time_pass, verb, data, scratch) for verb in ("fit", "transform")}


def _time_pass(verb: str, data: Dataset, scratch: str) -> Result:
    """The command, without its imports."""
    import streampca.jobs.fit
    from streampca.cli import main

    model, start = f"{scratch}/model.h5", perf_counter()
    fitting = "-k", str(data.workload.k), "-o", model
    own = fitting if verb == "fit" else ("-m", model, "-o", f"{scratch}/scores.h5")
    main([verb, data.input, *own, "--memory-limit", "300MB", "-q"], standalone_mode=False)
    return Result(perf_counter() - start, variances=streampca.Model.load(model).explained_variance)


def stream(settings: Settings) -> None:
    """A generator of 10 GB, fitted with a limit of 300 MB."""
    with settings.store.scratch() as scratch:
        outcome = run_function(_fit_stream, round(610 * settings.store.scale), scratch)
    print_outcomes("A generator of 8,192 × 512 batches", {"fit": outcome})


def _fit_stream(count: int, scratch: str) -> Result:
    import streampca

    batch, start = np.random.default_rng(0).random((8192, 512), np.float32), perf_counter()
    batches = (np.roll(batch, number, axis=1) for number in range(count))
    streampca.fit(batches, n_components=32, memory_limit="300MB", scratch=scratch)
    return Result(perf_counter() - start)


def large_d(settings: Settings) -> None:
    """The covariance route at d = 20,000."""
    _fit_once(settings, WORKLOADS["square"], "--solver", "covariance")


def large_sparse(settings: Settings) -> None:
    """A 200,000 × 30,000 sparse matrix."""
    _fit_once(settings, LARGE_SPARSE)


def _fit_once(settings: Settings, workload: Workload, *options: str) -> None:
    case = settings.store.case(workload)
    outcome = run_command(settings.store, "fit", case.data, *options)
    print_outcomes(str(case.data.workload), {" ".join(["fit", *options]): outcome}, case.reference)
