"""Labels are read and written by range, so the memory limit holds however many there are."""

import subprocess
import sys

import h5py
import numpy as np
import pytest
import zarr

from tests.support import run_measured

pytestmark = pytest.mark.slow

N, ROOM = 600_000, 80 * 10**6  # held whole, their labels alone would take twice that


@pytest.fixture(scope="module")
def imported():
    """What the libraries take, which grows with their versions."""
    program = (
        "import streampca.jobs.fit, anndata, psutil; print(psutil.Process().memory_info().rss)"
    )
    return int(subprocess.check_output([sys.executable, "-c", program]))


def name(row):
    return f"{row:09d}-" + "ACGT" * 40


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    """Two AnnData files of N cells in all, with long names."""
    folder = tmp_path_factory.mktemp("labels")
    for start in (0, N // 2):
        rows = np.arange(start, start + N // 2)
        with h5py.File(folder / f"{start}.h5ad", "w") as file:
            file["X"] = np.random.default_rng(start).random((len(rows), 2), "f4")
            file["obs/_index"] = np.array([name(row) for row in rows.tolist()], "S")
            file["obs/depth"], file["var/_index"] = rows, [b"a", b"b"]
            file["obs"].attrs["column-order"] = ["depth"]
    return folder


@pytest.mark.parametrize("suffix", [".h5ad", ".nc", ".zarr"])
def test_the_limit_holds_for_many_names(batches, imported, tmp_path, suffix):
    output, limit = tmp_path / f"scores{suffix}", imported + ROOM
    options = "-k", 1, "-j", 1, "--memory-limit", limit, "-o", output
    assert run_measured("fit-transform", batches / "*.h5ad", *options)[1] < limit
    if suffix == ".zarr":
        ends = zarr.open_array(output / "obs", mode="r")[N // 2 - 1 :: N // 2]
    else:
        with h5py.File(output) as file:
            ends = file["obs/_index" if suffix == ".h5ad" else "obs"].asstr()[N // 2 - 1 :: N // 2]
    assert list(ends) == [name(N // 2 - 1), name(N - 1)]


def test_the_plan_counts_the_writers_library(batches, imported, tmp_path):
    options = "-k", 1, "--dry-run", "-o", tmp_path / "scores.h5ad"
    summary, _ = run_measured("fit-transform", batches / "*.h5ad", *options)
    assert summary["plan"]["peak_memory_bytes"] > imported
