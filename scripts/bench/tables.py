"""Markdown output."""

import os
import platform
from collections.abc import Iterable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info

from bench.measure import CORES, Failure, Outcome, Result
from bench.workloads import Variances

MISSING = "–"
MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
PACKAGES = (
    *("streampca", "numpy", "scipy", "h5py", "zarr", "dask", "numba", "anndata"),
    *("scikit-learn", "scikit-learn-intelex", "faiss-cpu", "scanpy", "dask-ml"),
    *("crest-sc", "xeofs", "pyarrow"),
)


def print_machine() -> None:
    print(f"{_processor()}, {CORES} cores, {MEMORY / 1e9:.0f} GB, {platform.system()}.")
    versions = ", ".join(f"{name} {_version(name)}" for name in PACKAGES)
    print(f"Python {platform.python_version()}, {versions}.")
    kernels = {
        f"{pool['internal_api']} {pool['version']}, {pool.get('architecture', 'default')} kernels"
        for pool in threadpool_info()
        if pool["user_api"] == "blas"
    }
    print(f"BLAS: {'; '.join(sorted(kernels))}.")


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    print(f"\n### {title}\n")
    for line in lines:
        print("|", " | ".join(map(str.ljust, line, widths)), "|", flush=True)


def print_outcomes(
    title: str, outcomes: Mapping[str, Outcome], reference: Variances | None = None
) -> None:
    rows = [[label, *cells(outcome, reference)] for label, outcome in outcomes.items()]
    print_table(title, ["", "Time", "Peak memory", "Variance error"], rows)


def print_ratio(label: str, numerator: Outcome | None, denominator: Outcome | None) -> None:
    print(f"\n{label}: {ratio(numerator, denominator)}", flush=True)


def cells(outcome: Outcome, reference: Variances | None) -> list[str]:
    """Time, peak memory, and the worst relative error among the kept variances."""
    if isinstance(outcome, Failure):
        return [outcome.reason.replace("|", "/"), MISSING, MISSING]
    if outcome.parts:
        parts = " + ".join(f"{name} {time:.2f}" for name, time in outcome.parts.items())
        return [f"{seconds(outcome)} ({parts})", MISSING, MISSING]
    error = MISSING
    if reference is not None and outcome.variances is not None:
        error = f"{np.abs(outcome.variances / reference - 1).max():.1e}"
    return [seconds(outcome), f"{outcome.peak / 1e6:,.0f} MB" if outcome.peak else MISSING, error]


def seconds(outcome: Outcome | None) -> str:
    return f"{outcome.seconds:.2f} s" if isinstance(outcome, Result) else MISSING


def ratio(numerator: Outcome | None, denominator: Outcome | None) -> str:
    if isinstance(numerator, Result) and isinstance(denominator, Result):
        return f"{numerator.seconds / denominator.seconds:.2f}"
    return MISSING


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    for line in info.read_text().splitlines() if info.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
