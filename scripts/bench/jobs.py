"""Whole jobs, from a field's usual files to scores on disk, beside that field's tool."""

import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from bench import genotypes, job_files, job_floors, job_peers
from bench.fits import Settings
from bench.measure import Failure, Outcome, Result, interleave, run_function, run_python
from bench.tables import print_outcomes, print_ratio

CELLS = "-k 50 --normalize-total 1e4 --log1p --standardize --clip 10"


class Job(NamedTuple):
    """A command, and the peers that do the same."""

    inputs: str
    options: str
    suffix: str  # of the output
    peers: str
    verb: str = "fit-transform"


JOBS = {
    "cells": Job("cells.h5ad", f"{CELLS} --features var/highly_variable", ".h5ad", "scanpy crest"),
    "raw-cells": Job("cells.h5ad", f"{CELLS} --variable-features 2000", ".h5ad", "scanpy_from_raw"),
    "sst": Job("sst/*.nc", "-k 10 --feature-weights coslat", ".nc", "xeofs"),
    "frames": Job("frames.h5", "-k 30 --sample-axes 0,1", ".h5", "sklearn"),
    "embeddings": Job("embeddings/*.npy", "-k 128 --whiten", ".zarr", "faiss"),
    "parquet": Job("parquet/*.parquet", "-k 128 --whiten", ".parquet", "pyarrow_and_faiss"),
    "topics": Job(
        "topics/*.npy", "-k 64 --clusters 1000", ".zarr", "faiss_kmeans superkmeans", "cluster"
    ),
    "genotypes": Job("genotypes/all.bed", "-k 10 --missing mean --binomial", ".csv", "plink2"),
}
ARCHIVES = {"sst": "", "frames": "--sample-axes 0,1"}
LIMIT = "--memory-limit", "500MB"


def jobs(settings: Settings) -> None:
    """Each job as whole processes in 500 MB, with its peers and its floor. Choose with --jobs."""
    for name in settings.jobs or JOBS:
        job = JOBS[name]
        folder = job_files.made(settings.store, job.inputs.partition("/")[0])
        inputs, peers = folder / job.inputs, job.peers.split()
        trials = {
            "streampca": partial(_streampca, settings, job, inputs),
            **{peer: partial(_peer, settings, peer, inputs, job.suffix) for peer in peers},
            "floor": partial(run_function, job_floors.floor, name, inputs),
        }
        if settings.baseline:
            trials["baseline"] = partial(_streampca, settings, job, inputs, settings.baseline)
        warmed = {label: partial(_warmed, folder, job.inputs, run) for label, run in trials.items()}
        outcomes = interleave(warmed, settings.repeats)
        found = outcomes["streampca"]
        print_outcomes(name, outcomes, found.variances if isinstance(found, Result) else None)
        for other in outcomes.keys() - {"streampca", "floor"}:
            print_ratio(f"Times as fast as {other}", outcomes[other], found)
        print_ratio("Over the floor", found, outcomes["floor"])
        _print_figures("Inertia", outcomes)


def archive(settings: Settings) -> None:
    """`compress` at 1% and `decompress`, in 500 MB, beside SZ3 at the same bound."""
    for name, options in ARCHIVES.items():
        pattern = JOBS[name].inputs
        folder = job_files.made(settings.store, pattern.partition("/")[0])
        with settings.store.scratch() as scratch:
            store, theirs, back = (Path(scratch, each) for each in ("c.zarr", "sz3.h5", "back.h5"))
            compress = "compress", folder / pattern, "--max-error", "1%", *options.split()
            trials = {
                "compress": partial(_fresh, store, "-m", "streampca", *compress, *LIMIT, "-o"),
                "SZ3 compress": partial(
                    _fresh, theirs, job_peers.__file__, "sz3", folder / pattern
                ),
                "decompress": partial(
                    _fresh, back, "-m", "streampca", "decompress", store, *LIMIT, "-o"
                ),
                "SZ3 decompress": partial(_fresh, back, job_peers.__file__, "unsz3", theirs),
            }
            warmed = {
                label: partial(_warmed, folder, pattern, run) for label, run in trials.items()
            }
            outcomes = interleave(warmed, settings.repeats)
        print_outcomes(f"archive of {name}", outcomes)
        for verb in ("compress", "decompress"):
            print_ratio(f"Time of {verb} over SZ3's", outcomes[verb], outcomes[f"SZ3 {verb}"])
        _print_figures("Bytes written", outcomes)


def cohorts(settings: Settings) -> None:
    """The genotypes job at ten times the people, and at ten times the variants, in 1 GB."""
    outcomes, options = {}, JOBS["genotypes"].options.split()
    for n_people, n_variants in ((10**4, 10**5), (10**5, 10**5), (10**4, 10**6)):
        with settings.store.scratch() as scratch:
            calls, shape = (
                Path(scratch, "all.bed"),
                (n_people, round(n_variants * settings.store.scale)),
            )
            genotypes.write(calls, *shape, np.random.default_rng(0))
            command = "fit-transform", calls, *options, "-o", Path(scratch, "scores.csv")
            name = "{:,} people × {:,} variants".format(*shape)
            outcomes[name] = run_python("-m", "streampca", *command, "--memory-limit", "1GB")
    print_outcomes("Cohorts, one run each", outcomes)


def _fresh(output: Path, *arguments: str | Path) -> Outcome:
    """Run a program whose last argument is its output, and give the size of that."""
    shutil.rmtree(output, ignore_errors=True)
    output.unlink(missing_ok=True)
    outcome = run_python(*arguments, output)
    if isinstance(outcome, Failure):
        return outcome
    files = (path for path in [output, *output.rglob("*")] if path.is_file())
    return replace(outcome, figure=sum(path.stat().st_size for path in files))


def _print_figures(title: str, outcomes: dict[str, Outcome]) -> None:
    figures = {name: each.figure for name, each in outcomes.items() if getattr(each, "figure", 0)}
    if figures:
        print(f"\n{title}:", ", ".join(f"{name} {figure:,.0f}" for name, figure in figures.items()))
    sys.stdout.flush()


def _warmed(folder: Path, pattern: str, trial: Callable[[], Outcome]) -> Outcome:
    """A peer that fills the memory may have pushed the inputs out of the page cache."""
    for path in folder.glob(pattern):
        job_files.warm(path)
    return trial()


def _streampca(settings: Settings, job: Job, inputs: Path, checkout: Path | None = None) -> Outcome:
    with settings.store.scratch() as scratch:
        output, model = Path(scratch, f"scores{job.suffix}"), Path(scratch, "model.h5")
        arguments = job.verb, inputs, *job.options.split(), "-o", output, "--save-model", model
        outcome = run_python("-m", "streampca", *arguments, *LIMIT, folder=checkout)
        if isinstance(outcome, Failure):
            return outcome
        with h5py.File(model) as file:
            return replace(
                outcome, variances=file["explained_variance"][:], figure=_inertia(output)
            )


def _peer(settings: Settings, peer: str, inputs: Path, suffix: str) -> Outcome:
    with settings.store.scratch() as scratch:
        output, variances = Path(scratch, f"scores{suffix}"), Path(scratch, "variances.npy")
        outcome = run_python(job_peers.__file__, peer, inputs, output, variances)
        if isinstance(outcome, Failure):
            return outcome
        return replace(outcome, variances=np.load(variances), figure=_inertia(output))


def _inertia(output: Path) -> float:
    """Over all the rows, if the output has clusters."""
    import zarr

    if not (output / "distance").is_dir():
        return 0.0
    return float(np.square(zarr.open_array(output / "distance")[:], dtype=float).sum())
