"""The scripts in scripts/slurm, under the cluster that scripts/test-slurm.sh starts."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from streampca import Model
from tests.pipelines.checks import assert_model, assert_scores, assert_statistics
from tests.support import svd

pytestmark = pytest.mark.slurm
SCRIPTS = Path(__file__).parents[2] / "scripts/slurm"


def shell(*words):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def logs():
    return "".join(path.read_text() for path in Path().glob("slurm-*.out"))


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, logs() + shell("scontrol", "show", "jobs")
        time.sleep(0.05)


def end_of(job):
    def state():
        return shell("squeue", "--noheader", "--states=all", "--format=%T", "--jobs", job)

    wait_for(lambda: state() in ("COMPLETED", "FAILED", "CANCELLED"))
    return state()


def test_an_array_and_its_merge(days):
    merge = shell(SCRIPTS / "array.sh", 3, 2, "my results", "runs/*.h5", "--dataset", "X")
    assert end_of(merge) == "COMPLETED", logs()
    assert_statistics("my results/statistics.h5", *days)
    assert_model("my results/model.h5", svd(np.concatenate(days)))


def test_a_job_outlasts_its_time_limit_and_a_preemption(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    block = np.random.default_rng(0).integers(-100, 100, (2000, 1000), np.int8)
    repeats = 150  # seconds of work, with an answer that one block gives
    np.save("data.npy", np.tile(block, (repeats, 1)))
    command = "fit data.npy -k 3 -o model.h5 -j 1 --precision float64 --checkpoint-every 0.2 -v"
    job = shell("sbatch", "--parsable", SCRIPTS / "requeue.sbatch", *command.split())

    wait_for(lambda: "saved a checkpoint" in logs())
    shell("scancel", "--batch", "--signal=USR1", job)  # as SLURM warns of the time limit
    wait_for(lambda: "saved a checkpoint" in logs().partition("resuming")[2])
    shell("sbatch", "--partition=urgent", "--cpus-per-task=2", "--mem=100M", "--wrap=true")

    assert end_of(job) == "COMPLETED", logs()
    assert "stopped by SIGUSR1" in logs() and "stopped by SIGTERM" in logs()
    assert logs().count("resuming") == 2
    model, n = Model.load("model.h5"), repeats * len(block)
    assert model.n_samples == n
    expected = svd(block, 3, ddof=0).variances * n / (n - 1)
    np.testing.assert_allclose(model.explained_variance, expected, rtol=1e-9)


def test_workers_from_dask_jobqueue(days):
    shell(sys.executable, SCRIPTS / "jobqueue.py", "runs/*.h5", "-k", 3)
    reference = svd(np.concatenate(days))
    assert_model("model.h5", reference)
    assert_scores("scores.zarr", reference)
