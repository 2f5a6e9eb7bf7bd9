"""Jobs on a dask.distributed cluster of real processes, all on loopback."""

import functools
import json
import os
import pickle
import signal
import socket
from contextlib import contextmanager
from pathlib import Path

import distributed
import fsspec
import numpy as np
import pandas as pd
import psutil
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca.data.source import Stack
from streampca.engine import clients
from tests.pipelines.checks import (
    assert_model,
    assert_scores,
    assert_statistics,
    listing,
    read_array,
)
from tests.support import planted, read_h5

pytestmark = pytest.mark.slow

LOOPBACK = "127.0.0.1:0"
WORKER_MEMORY = 10**9
N_ROWS = 40_000


def local_cluster(**settings):
    return distributed.LocalCluster(
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        worker_dashboard_address=LOOPBACK,
        scheduler_kwargs={"dashboard_address": LOOPBACK, "dashboard": False},
        **settings,
    )


@pytest.fixture(scope="module")
def cluster():
    """Its client is not the default one, so a job uses it only when told to."""
    environment = dict(os.environ)
    with (
        local_cluster(n_workers=2, threads_per_worker=2, memory_limit=WORKER_MEMORY) as started,
        distributed.Client(started, set_as_default=False) as client,
    ):
        yield client
    os.environ.clear()  # it leaves its workers' thread settings behind
    os.environ.update(environment)


@pytest.fixture
def address(cluster, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    cluster.wait_for_workers(2, timeout=120)
    return cluster.scheduler.address


def tasks_run(cluster):
    return sum(cluster.run(lambda dask_worker: dask_worker.state.executed_count).values())


@pytest.mark.parametrize("output", ["scores.zarr", "scores.h5"])
def test_a_cluster_gives_what_threads_give(cli, cluster, address, tall, output):
    """Open HDF5 handles cannot be pickled, so none may reach a task."""
    before = tasks_run(cluster)
    cli("fit", tall[0], "-o", "model.h5", "--scheduler", address)
    assert tasks_run(cluster) > before
    assert_model("model.h5", tall[1])
    cli("transform", tall[0], "-m", "model.h5", "-o", output, "--scheduler", address)
    cli("transform", tall[0], "-m", "model.h5", "-o", f"threads-{output}")
    assert_array_equal(read_array(output), read_array(f"threads-{output}"))
    cli("inverse-transform", output, "-m", "model.h5", "-o", "x.h5", "--scheduler", address)
    assert_allclose(read_h5("x.h5", "reconstruction"), read_h5(tall[0], "X"), rtol=0, atol=1e-9)


@pytest.mark.parametrize(("solver", "rtol"), [("gram", 1e-9), ("krylov", 1e-5)])
def test_the_other_solvers_run_on_a_cluster(address, wide, solver, rtol):
    path, reference = wide
    model = streampca.fit(path, n_components=4, solver=solver, scheduler=address)
    assert_model(model, reference, rtol)
    on_threads = streampca.fit(path, n_components=4, solver=solver)
    assert_allclose(model.components, on_threads.components, rtol=0, atol=1e-9)


def test_a_scheduler_file_names_the_cluster(cli, cluster, address, days):
    Path("scheduler.json").write_text(json.dumps({"type": "Scheduler", "address": address}))
    before = tasks_run(cluster)
    cli("accumulate", "runs/*.h5", "-o", "stats.h5", "--scheduler-file", "scheduler.json")
    assert tasks_run(cluster) > before
    assert_statistics("stats.h5", *days)


def test_an_active_client_is_used_unless_threads_are_asked_for(cluster, address, days):
    with distributed.Client(address):
        before = tasks_run(cluster)
        streampca.accumulate("runs/*.h5", scheduler="threads")
        assert tasks_run(cluster) == before
        assert_statistics(streampca.accumulate(["runs/day1.h5", days[1]]), *days[:2])
        assert tasks_run(cluster) > before


def test_the_plan_uses_the_cores_and_memory_of_the_workers(cli, address, tall, wide):
    dry = "--scheduler", address, "--dry-run", "--json"
    assert cli("fit", tall[0], *dry).summary["plan"]["workers"] == 4
    assert cli("fit", tall[0], *dry, "-j", 3).summary["plan"]["workers"] == 3
    too_large = wide[0], "-o", "stats.h5", "--memory-limit", "100GB"
    message = cli("accumulate", *too_large, *dry, status=1).stderr
    assert "for each worker thread, which has 265 MB" in message  # (0.7 × 1 GB − 170 MB) / 2


def test_a_round_of_few_tasks_is_spread_over_the_workers(cluster, address, tall):
    with distributed.get_task_stream(cluster) as stream:
        streampca.accumulate(tall[0], scheduler=address, n_jobs=2)
    homes = [task["worker"] for task in stream.data if "run_task" in task["key"]]
    assert sorted(homes) == sorted(cluster.nthreads())


def test_what_the_client_gets_does_not_grow_with_the_workers(cli, address, tall, monkeypatch):
    """One matrix for the fit, and none of the 40 MB of scores."""
    traffic, fetch = [], distributed.Future.result

    def counted(future):
        result = fetch(future)
        traffic[-1] += len(pickle.dumps(result))
        return result

    monkeypatch.setattr(distributed.Future, "result", counted)
    for n_jobs in (1, 4):
        job = "fit-transform", tall[0], "-o", f"{n_jobs}.zarr", "--scheduler", address, "-j", n_jobs
        traffic.append(0)
        cli(*job)
    matrix = 8 * 128**2
    assert all(matrix < size < 1.5 * matrix for size in traffic), traffic


def die_once(flag):
    """On a worker: be killed in the third read that any task of any worker makes."""
    Stack.open = getattr(Stack.open, "plain", Stack.open)
    if flag is None:
        return
    plain = Stack.open

    def counted(read, *arguments):
        with open(flag, "ab", buffering=0) as file:
            file.write(b".")
            if file.tell() == 3:
                os.kill(os.getpid(), signal.SIGKILL)
        return read(*arguments)

    @contextmanager
    def doomed(source):
        with plain(source) as read:
            yield functools.partial(counted, read)

    doomed.plain, Stack.open = plain, doomed


@pytest.mark.parametrize("verb", ["fit", "transform"])
def test_a_killed_worker_changes_nothing(cluster, address, tall, tmp_path, verb):
    path, reference = tall
    model = streampca.fit(path, scheduler=address)
    workers = set(cluster.run(os.getpid).values())
    cluster.run(die_once, tmp_path / "reads")
    if verb == "fit":
        again = streampca.fit(path, scheduler=address)
        assert again.n_samples == N_ROWS
        assert_array_equal(again.components, model.components)
    else:
        streampca.transform(path, "scores.zarr", model=model, scheduler=address)
        assert_scores("scores.zarr", reference)
    cluster.wait_for_workers(2, timeout=120)
    assert len(workers - set(cluster.run(os.getpid).values())) == 1
    cluster.run(die_once, None)


@pytest.mark.parametrize("output", ["scores.zarr", "scores.h5"])
def test_a_job_stopped_on_a_cluster_resumes_on_threads(launch, address, tall, output):
    job = "fit-transform", tall[0], "-o", output, "--checkpoint", "saved"
    remote = "--scheduler", address, "-j", 2, "--checkpoint-every", 1e-6
    first = launch(*job, *remote, hold="step of projection").held().signal(signal.SIGTERM).ends(75)
    second = launch(*job).ends()
    assert 0 < second.lines_done("pass") == N_ROWS - first.lines_done("projection pass")
    assert_scores(output, tall[1])


def test_paths_that_workers_cannot_see_are_named(cli, address, days):
    """fsspec's memory file system is private to each process, as a node's scratch disk is."""
    memory = fsspec.filesystem("memory")
    memory.pipe_file("/private/day1.h5", Path("runs/day1.h5").read_bytes())
    try:
        for job, path in [
            (("fit", "memory://private/day1.h5"), "private/day1.h5"),
            (("fit-transform", "runs/*.h5", "-o", "memory://private/x.zarr"), "private/x.zarr"),
        ]:
            message = cli(*job, "--scheduler", address, status=1).stderr
            assert path in message and "Workers must see the same paths" in message
    finally:
        memory.rm("/private", recursive=True)


def test_a_file_that_workers_lack_is_named(address, days, monkeypatch):
    monkeypatch.setattr(
        "streampca.engine.sweep.InputWatch.check", lambda _: None
    )  # here it is seen
    source = streampca.open_source("runs/*.h5")
    os.remove("runs/day3.h5")
    with pytest.raises(streampca.InputError, match=r"on a worker, .*day3\.h5 does not exist"):
        streampca.fit(source, scheduler=address)


def test_bad_data_on_a_worker_give_the_usual_message(address, days):
    days[0][77, 2] = np.inf
    with pytest.raises(streampca.InputError, match=r"row 77.*--missing") as error:
        streampca.fit(days[0], scheduler=address)
    assert "worker" not in str(error.value)


@pytest.mark.parametrize("listens", [False, True], ids=["refused", "silent"])
def test_a_scheduler_that_does_not_answer_is_an_error(cli, days, monkeypatch, listens):
    monkeypatch.setattr(clients, "CONNECT_SECONDS", 0.3)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        message = cli("fit", "runs/*.h5", "--scheduler", address, status=1).stderr
    assert f"no dask scheduler answers at {address}" in message
    message = cli("fit", "runs/*.h5", "--scheduler-file", "none.json", status=1).stderr
    assert "none.json does not exist" in message


@pytest.mark.parametrize("hold", ["step of .*scatter", "projection pass: . workers"])
def test_a_scheduler_that_goes_away_is_an_error(launch, tall, hold):
    with local_cluster(n_workers=1, threads_per_worker=1, processes=False) as doomed:
        job = "fit-transform", tall[0], "-o", "scores.zarr", "--scheduler", doomed.scheduler_address
        command = launch(*job, "-v", hold=hold).held()
    assert "the connection to the scheduler was lost" in command.ends(1).stderr
    assert listing() == []


def test_a_job_waits_for_the_first_worker(launch, days):
    with local_cluster(n_workers=0, threads_per_worker=1, processes=False) as empty:
        job = "accumulate", "runs/*.h5", "-o", "stats.h5", "--scheduler", empty.scheduler_address
        command = launch(*job, hold="waiting for the cluster").held().release()
        empty.scale(1)
        command.ends()
    assert_statistics("stats.h5", *days)


def test_our_own_processes_listen_on_loopback_and_end_with_the_job(launch, tall):
    job = "fit-transform", tall[0], "-o", "scores.h5", "--scheduler", "processes", "-j", 2
    command = launch(*job, hold="step of projection").held()
    family = [main := psutil.Process(command.pid), *main.children(recursive=True)]
    listening = [c for p in family for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert len(listening) > 2 and {c.laddr.ip for c in listening} == {"127.0.0.1"}
    workers = [process for process in family[1:] if process.net_connections()]
    assert command.ends().stderr == ""
    assert len(workers) == 2 and not any(worker.is_running() for worker in workers)
    assert_scores("scores.h5", tall[1])


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 75), (signal.SIGINT, 130)])
def test_a_signal_to_all_our_processes_saves(launch, tall, number, status):
    """SLURM signals every process of a job, as a terminal does for Ctrl-C."""
    job = "fit", tall[0], "-o", "model.h5", "--checkpoint", "saved"
    remote = "--scheduler", "processes", "-j", 1, "--checkpoint-every", 1e-6
    first = launch(*job, *remote, hold="step of").held().signal(number, group=True).ends(status)
    assert len(first.stderr.splitlines()) == 1, first.stderr
    assert first.lines_done("pass") + launch(*job).ends().lines_done("pass") == N_ROWS
    assert_model("model.h5", tall[1])


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_tables_are_selected_regressed_and_denoised_on_a_cluster(address, solver):
    rows = planted(400, 20) + np.arange(400)[:, None] % 3
    table = pd.DataFrame({"site": np.arange(400) % 3, "age": np.arange(400), "v": [*rows]})
    for number in range(2):
        table[200 * number :][:200].to_parquet(f"{number}.parquet", row_group_size=64)
    options = {
        "select": ["age=50:", "samples.total=10:"],
        "center_by": "site",
        "regress_out": "age",
    }
    options |= {"regress_out": "age", "n_components": 3, "solver": solver}
    for name, scheduler in (("there", address), ("here", "threads")):
        streampca.fit_transform("?.parquet", f"{name}.csv", scheduler=scheduler, **options)
        streampca.denoise("?.parquet", f"{name}.zarr", scheduler=scheduler, **options)
    pd.testing.assert_frame_equal(pd.read_csv("there.csv"), pd.read_csv("here.csv"))
    there, here = (zarr.open_array(f"{name}.zarr/reconstruction") for name in ("there", "here"))
    assert_allclose(there[...], here[...], atol=1e-9)
