"""Labels are read and written by range, so the memory limit holds however many there are."""

import re
import subprocess
import sys

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zarr

from tests.storage.tables import vectors
from tests.support import run, run_measured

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


@pytest.mark.parametrize(("count", "length", "distinct"), [(40, 60, 10**6), (1, 3000, 50)])
def test_the_least_limit_holds_for_the_labels_of_a_table(tmp_path, count, length, distinct):
    """Many columns, and long text that a dictionary stores in a few bits."""
    texts = pa.array([f"{row % distinct:0{length}}" for row in range(70_000)])
    table = vectors(np.random.default_rng(0).random((len(texts), 4), "f4"))
    for number in range(count):
        table = table.append_column(f"text {number}", texts)
    pq.write_table(table, tmp_path / "a.parquet")
    job = "fit-transform", tmp_path / "a.parquet", "-k", 1, "-o", tmp_path / "scores.parquet"
    refusal = run(*job, "--memory-limit", "100MB", status=1).stderr
    limit = int(re.search(r"needs (\d+) MB", refusal)[1]) * 10**6 + 2**23  # imports vary a little
    assert run_measured(*job, "--memory-limit", limit)[1] < limit
    assert pq.read_table(job[-1]).drop_columns("scores") == table.drop_columns("embedding")


def test_the_least_limit_holds_for_long_texts_after_short_ones(tmp_path):
    texts = ["x"] * 50_000 + [f"{row:040000}" for row in range(2500)]
    table = vectors(np.random.default_rng(0).random((len(texts), 4), "f4"))
    pq.write_table(table.append_column("text", [texts]), tmp_path / "a.parquet")
    job = "fit-transform", tmp_path / "a.parquet", "-k", 1, "-o", tmp_path / "scores.parquet"
    refusal = run(*job, "--memory-limit", "100MB", status=1).stderr
    limit = int(re.search(r"needs (\d+) MB", refusal)[1]) * 10**6 + 2**23
    assert run_measured(*job, "--memory-limit", limit)[1] < limit
