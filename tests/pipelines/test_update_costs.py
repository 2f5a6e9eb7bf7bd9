"""What an update reads, holds and stores."""

import os
import shutil
import tempfile

import numpy as np
import psutil
import pytest
import zarr

import streampca
from tests.pipelines.checks import assert_statistics
from tests.pipelines.nights import A, put, refused, remove, update
from tests.support import planted, run_measured

pytestmark = [
    pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning"),
    pytest.mark.usefixtures("empty_runs"),
]


def bytes_read():
    """By an update."""
    before = psutil.Process().io_counters().read_chars
    update(n_jobs=1)
    return psutil.Process().io_counters().read_chars - before


@pytest.mark.skipif(not hasattr(psutil.Process, "io_counters"), reason="the system counts no reads")
def test_a_night_reads_its_new_file_once_and_no_other():
    for day in range(4):
        size = os.path.getsize(put(f"day{day}", planted(5000, 512, seed=day, variances=[1, 1])))
        night = bytes_read()
    assert size < night < 1.5 * size
    os.rename("runs/day0.h5", "runs/first.h5")
    assert size < bytes_read() < 1.5 * size
    assert bytes_read() < 0.5 * size


@pytest.mark.skipif(not hasattr(psutil.Process, "io_counters"), reason="the system counts no reads")
def test_a_store_that_grows_is_not_read_again_and_its_changes_are_noticed():
    rows = planted(30_333, 256, variances=[1, 1])
    layout = {"chunks": (100, 256), "compressors": None}
    store = zarr.create_array("runs/live.zarr", data=rows[:29_950], **layout)
    streampca.accumulate("runs/*", "stats.h5")
    for stop in (30_000, 30_222, 30_333):
        store.append(rows[store.shape[0] : stop])
        assert bytes_read() < 0.3 * rows.nbytes
    assert_statistics("stats.h5", rows)
    for row in (12_345, 30_310):
        store[row, 7] += 1
        refused("live.zarr")
        store[row] = rows[row]
    shutil.rmtree("runs/live.zarr")
    put("all", A[:, :1].repeat(256, 1), rows)
    assert update().n_samples == 30_633


def test_memory_does_not_grow_with_the_rows_and_the_ledger_takes_8_bytes_for_each():
    rows = np.random.default_rng(0).standard_normal((10_000_000, 2), "f4")
    put("a", rows[:5_000_001]), put("b", rows[5_000_001:9_000_000])
    job = "accumulate", "runs/*", "-o", "stats.h5", "--update", "--memory-limit", "300MB"
    assert run_measured(*job)[1] < 300e6
    remove("a", "b")
    put("all", rows)
    summary, peak = run_measured(*job)
    assert (summary["n_samples"], summary["n_rows_added"]) == (10_000_000, 1_000_000)
    assert peak < 300e6 and os.path.getsize("stats.h5") < 8.1 * len(rows)


def test_digests_spill_to_the_scratch_folder(monkeypatch):
    rows = np.random.default_rng(0).standard_normal((600_000, 2), "f4")
    put("a", rows[:550_000])
    monkeypatch.setattr(tempfile, "tempdir", os.path.abspath("runs/a.h5/unusable"))
    update(scratch="scratch")
    put("b", rows[549_000:])
    assert update(scratch="scratch").n_samples == len(rows)
    assert os.listdir("scratch") == []
