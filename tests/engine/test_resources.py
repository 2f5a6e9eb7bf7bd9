import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import threadpoolctl

import streampca
from streampca.engine import resources
from streampca.numerics import blas
from tests.support import planted

GB = 10**9


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Lay out control-group files, and return the arguments that point to them."""
    monkeypatch.setattr(resources, "resident_memory", lambda: 0)

    def lay_out(membership, files):
        (tmp_path / "membership").write_text(membership)
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        return tmp_path, tmp_path / "membership"

    return lay_out


def test_an_ancestor_limits_a_version_2_group(cgroups):
    files = {"job/memory.max": str(GB // 4), "job/cpu.max": "50000 100000"}
    where = cgroups(
        "0::/job/step\n", files | {"job/step/memory.max": "max", "job/step/cpu.max": "max 100000"}
    )
    assert resources.cores({}, *where) == 1
    assert resources.free_memory({}, *where) == 0.9 * GB / 4


@pytest.mark.parametrize(
    ("membership", "folder", "limit", "usage", "prefix"),
    [
        ("0::/job/step", "job", "memory.max", "memory.current", ""),
        ("4:memory:/job", "memory/job", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    ],
)
def test_what_the_group_holds_is_not_free(cgroups, membership, folder, limit, usage, prefix):
    cached = f"{prefix}active_file {GB // 20}\n{prefix}inactive_file {GB // 10}\n"
    files = {limit: str(GB // 2), usage: str(GB // 4), "memory.stat": "shmem 7\n" + cached}
    where = cgroups(membership, {f"{folder}/{name}": text for name, text in files.items()})
    assert resources.free_memory({}, *where) == pytest.approx(0.45 * GB - 0.1 * GB, abs=2)


def test_a_version_1_group(cgroups):
    files = {"memory/job/memory.limit_in_bytes": str(GB // 4)}
    files |= {
        "cpu,cpuacct/job/cpu.cfs_quota_us": "100000",
        "cpu,cpuacct/job/cpu.cfs_period_us": "100000",
    }
    where = cgroups("4:memory:/job\n2:cpu,cpuacct:/job\n", files)
    assert resources.cores({}, *where) == 1
    assert resources.free_memory({}, *where) == 0.9 * GB / 4


@pytest.mark.parametrize(
    "allocation",
    [
        {"SLURM_CPUS_ON_NODE": "1", "SLURM_MEM_PER_NODE": "300"},
        {"SLURM_CPUS_PER_TASK": "1", "SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_CPU": "300"},
    ],
)
def test_a_slurm_allocation(cgroups, allocation):
    where = cgroups("", {})
    assert resources.cores(allocation, *where) == 1
    assert resources.free_memory(allocation, *where) == int(0.9 * 300 * 2**20)


def blas_settings():
    """Of NumPy's and SciPy's. Other tests load FAISS, which brings one that no job uses."""
    found = threadpoolctl.threadpool_info()
    ours = (lib for lib in found if lib["user_api"] == "blas" and "faiss" not in lib["filepath"])
    return [lib["num_threads"] for lib in ours]


def test_tasks_see_one_blas_thread_and_the_setting_is_restored(monkeypatch):
    """Whichever thread ran a job before, and lives on."""
    before, seen, syrk = blas_settings(), [], blas.syrk
    monkeypatch.setattr(blas, "syrk", lambda *given: (seen.extend(blas_settings()), syrk(*given)))
    fit = partial(streampca.fit, planted(20_000, 100), n_components=2, n_jobs=2)
    with ThreadPoolExecutor(1) as pool:
        fit()
        pool.submit(fit).result()
        fit()
    assert set(seen) == {1}
    assert blas_settings() == before


ONE_CORE = """
import os, threading, numpy as np, streampca, threadpoolctl
from streampca.numerics import blas
busy, call = set(), blas._call
def watched(name, *rest):
    busy.update(lib["num_threads"] for lib in threadpoolctl.threadpool_info())
    busy.add(sum(thread.name.startswith("streampca") for thread in threading.enumerate()))
    call(name, *rest)
blas._call = watched
streampca.fit(np.random.default_rng(0).random((30_000, 100)), n_components=2)
print(max(busy))
"""


def test_one_core_allowed_means_one_busy_thread():
    settings = {"SLURM_CPUS_PER_TASK": "1", "OMP_NUM_THREADS": "64", "OPENBLAS_NUM_THREADS": "64"}
    busy = subprocess.check_output([sys.executable, "-c", ONE_CORE], env=os.environ | settings)
    assert np.int64(busy) == 1


EVERY_BLAS = """
import threading, numpy as np, streampca, threadpoolctl
seen = set()
def watch(frame, event, argument):
    if event == "call" and frame.f_code.co_name == "syrk":
        seen.update(lib["num_threads"] for lib in threadpoolctl.threadpool_info())
threading.setprofile(watch)  # importing the module to patch it would load SciPy
streampca.fit(np.random.default_rng(0).random((300, 10)), n_jobs=2)
print(*seen)
"""


def test_tasks_hold_every_blas_to_one_thread_from_the_first_job_on():
    settings = os.environ | {"OPENBLAS_NUM_THREADS": "2"}
    assert subprocess.check_output([sys.executable, "-c", EVERY_BLAS], env=settings) == b"1\n"
