"""Whole jobs, from a field's usual files to scores on disk, beside that field's tool."""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from bench import job_files, job_floors, job_peers
from bench.fits import Settings
from bench.measure import Failure, Outcome, Result, interleave, run_function, run_python
from bench.tables import print_outcomes, print_ratio

CELLS = "-k 50 --normalize-total 1e4 --log1p --standardize --clip 10"
# The inputs, the options, the suffix of the output, and the peers.
JOBS = {
    "cells": ("cells.h5ad", f"{CELLS} --features var/highly_variable", ".h5ad", "scanpy crest"),
    "raw-cells": ("cells.h5ad", f"{CELLS} --variable-features 2000", ".h5ad", "scanpy_from_raw"),
    "sst": ("sst/*.nc", "-k 10 --feature-weights coslat", ".nc", "xeofs"),
    "embeddings": ("embeddings/*.npy", "-k 128 --whiten", ".zarr", "faiss"),
    "frames": ("frames.h5", "-k 30 --sample-axes 0,1", ".h5", "sklearn"),
    "genotypes": ("genotypes/all.bed", "-k 10 --missing mean --binomial", ".csv", "plink2"),
    "parquet": ("parquet/*.parquet", "-k 128 --whiten", ".parquet", "pyarrow_and_faiss"),
}


def jobs(settings: Settings) -> None:
    """Each job as whole processes, also in 500 MB, with its floor. Choose with --jobs."""
    for name in settings.jobs or JOBS:
        pattern, options, suffix, peers = JOBS[name]
        folder = job_files.made(settings.store, pattern.partition("/")[0])
        ours = partial(_streampca, settings, folder / pattern, options, suffix)
        trials = {
            "streampca": ours,
            "in 500 MB": partial(ours, "--memory-limit", "500MB"),
            **{p: partial(_peer, settings, p, folder / pattern, suffix) for p in peers.split()},
            "floor": partial(run_function, job_floors.floor, name, folder / pattern),
        }
        warmed = {label: partial(_warmed, folder, pattern, run) for label, run in trials.items()}
        outcomes = interleave(warmed, settings.repeats)
        found = outcomes["streampca"]
        print_outcomes(name, outcomes, found.variances if isinstance(found, Result) else None)
        for peer in peers.split():
            print_ratio(f"Times as fast as {peer}", outcomes[peer], found)
        print_ratio("Over the floor", found, outcomes["floor"])
        sys.stdout.flush()


def _warmed(folder: Path, pattern: str, trial: Callable[[], Outcome]) -> Outcome:
    """A peer that fills the memory may have pushed the inputs out of the page cache."""
    for path in folder.glob(pattern):
        job_files.warm(path)
    return trial()


def _streampca(settings: Settings, inputs: Path, options: str, suffix: str, *more: str) -> Outcome:
    with settings.store.scratch() as scratch:
        files = "-o", Path(scratch, f"scores{suffix}"), "--save-model", Path(scratch, "model.h5")
        outcome = run_python(
            "-m", "streampca", "fit-transform", inputs, *options.split(), *files, *more
        )
        if isinstance(outcome, Failure):
            return outcome
        with h5py.File(files[-1]) as model:
            return Result(outcome.seconds, outcome.peak, model["explained_variance"][:])


def _peer(settings: Settings, peer: str, inputs: Path, suffix: str) -> Outcome:
    with settings.store.scratch() as scratch:
        output, variances = Path(scratch, f"scores{suffix}"), Path(scratch, "variances.npy")
        outcome = run_python(job_peers.__file__, peer, inputs, output, variances)
        if isinstance(outcome, Failure):
            return outcome
        return Result(outcome.seconds, outcome.peak, np.load(variances))
