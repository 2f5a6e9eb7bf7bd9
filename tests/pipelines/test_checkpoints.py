"""Stopping and resuming, with real signals to real processes."""

import os
import random
import re
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca.engine import checkpoint
from tests.pipelines.checks import (
    assert_model,
    assert_scores,
    assert_statistics,
    listing,
    read_array,
)
from tests.support import planted, read_h5, svd, write_h5

pytestmark = pytest.mark.slow

SAVING = "--checkpoint", "saved"
OFTEN = *SAVING, "--checkpoint-every", 1e-6  # a round is then one step for each worker
N_ROWS = 40_000


def stop(command, number=signal.SIGTERM, status=75):
    return command.held().signal(number).ends(status)


def both_passes(path, output="scores.zarr"):
    return "fit-transform", path, "-o", output, "--save-model", "model.h5"


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 75), (signal.SIGUSR1, 75), (signal.SIGINT, 130)]
)
@pytest.mark.parametrize("name", ["scatter pass", "projection pass"])
def test_a_signal_saves_and_no_row_is_read_twice(launch, tall, name, number, status):
    path, reference = tall
    job = *both_passes(path), *OFTEN
    first = stop(launch(*job, "-j", 1, hold=f"step of .*{name}", nth=2), number, status)
    assert 0 < first.lines_done(name) < N_ROWS
    assert not {"scores.zarr", "model.h5"} & {*listing()}

    second = launch(*job, "-j", 3, "--memory-limit", "1GB").ends()
    for each in ("scatter pass", "projection pass"):
        assert first.lines_done(each) + second.lines_done(each) == N_ROWS
    assert_model("model.h5", reference)
    assert_scores("scores.zarr", reference)
    assert (listing(), listing("saved")) == (["model.h5", "saved", "scores.zarr"], [])


def test_a_signal_does_not_wait_for_the_round_or_the_interval(launch, tall):
    job = "fit", tall[0], "-o", "model.h5", *SAVING, "-j", 1
    first = stop(launch(*job, hold="step of"))
    assert first.lines_done("pass") == first.steps("pass")[0] < N_ROWS
    assert "run the same command" in first.stderr
    assert first.lines_done("pass") + launch(*job).ends().lines_done("pass") == N_ROWS


def test_a_job_resumes_with_other_blocks(launch, caplog):
    rows = planted(N_ROWS, 128)
    job = "accumulate", write_h5("rows.h5", rows), "-o", "stats.h5", *OFTEN, "-j", 1
    first = stop(launch(*job, hold="step of", nth=3))
    with pytest.raises(MemoryError) as refusal:
        streampca.accumulate("rows.h5", "stats.h5", checkpoint="saved", memory_limit="1MB")
    with caplog.at_level("DEBUG", "streampca"):
        least = refusal.value.needed
        streampca.accumulate("rows.h5", "stats.h5", checkpoint="saved", memory_limit=least)
    assert "resuming from" in caplog.text
    assert int(re.search(r"blocks of (\d+)", caplog.text)[1]) < first.steps("pass")[0]
    assert_statistics("stats.h5", rows)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
@pytest.mark.parametrize("output", ["scores.zarr", "scores.h5"])
def test_without_a_checkpoint_a_signal_leaves_nothing(launch, tall, output, number, status):
    stop(launch(*both_passes(tall[0], output), hold="step of projection"), number, status)
    assert listing() == []


@pytest.mark.parametrize("output", ["scores.zarr", "scores.h5"])
def test_kills_at_random_moments_end_in_the_uninterrupted_result(launch, tall, output):
    path, reference = tall
    job, seeded = (*both_passes(path, output), *OFTEN), random.Random(output)
    moments = ["scatter pass", "projection pass", "checkpoint", r"^os\.", output, "model.h5"]
    killed_in = set()
    for hold in moments * 2:
        if seeded.random() < 0.3 or hold == "scatter pass":  # or later runs would only publish
            shutil.rmtree("saved", ignore_errors=True)
        command = launch(*job, "-j", seeded.randint(1, 3), hold=hold, nth=seeded.randint(1, 4))
        delay = seeded.choice([0, seeded.uniform(0, 0.01)])
        if command.is_held():
            if delay:  # so that a kill can also fall inside a write
                command.release()
                time.sleep(delay)
            killed_in.add(hold)
            command.kill()
        assert command.wait() in (0, -signal.SIGKILL), command.stderr
        if Path(output).exists():
            assert_scores(output, reference)
        if Path("model.h5").exists():
            assert_model("model.h5", reference)
    assert killed_in >= {"scatter pass", "projection pass"}

    launch(*job).ends()
    assert_model("model.h5", reference)
    assert_scores(output, reference)
    assert (listing(), listing("saved")) == (["model.h5", "saved", output], [])


@pytest.mark.parametrize("output", ["scores.zarr", "scores.h5"])
def test_a_kill_at_each_step_of_publishing_is_recovered_from(launch, days, output):
    job, reference = (*both_passes("runs/*.h5", output), *SAVING), svd(np.concatenate(days))
    changes = r"^os\.(?!mkdir)(?!.*/new-\w+/).*/"  # not those within a store
    for nth in range(1, 100):
        command = launch(*job, hold=changes, nth=nth)
        if not command.is_held():
            break
        command.kill()
        streampca.fit_transform("runs/*.h5", output, save_model="model.h5", checkpoint="saved")
        assert_scores(output, reference)
        assert (listing(), listing("saved")) == (["model.h5", "runs", "saved", output], [])
    assert command.wait() == 0 and nth > 4


def test_a_kill_loses_only_the_work_since_the_last_save(launch, tall):
    job = "fit", tall[0], "-o", "model.h5", *OFTEN, "-j", 1, "-v"
    first = launch(*job, hold="saved a checkpoint").held().kill()
    assert 0 < first.lines_done("pass") == N_ROWS - launch(*job).ends().lines_done("pass")
    assert_model("model.h5", tall[1])


def test_saves_come_within_the_interval_and_not_much_more_often(monkeypatch):
    now, saves = 0, [0]
    monkeypatch.setattr(checkpoint.time, "monotonic", lambda: now)
    progress = checkpoint.Checkpoint({}, lambda entries: saves.append(now), every=60)
    while now < 1000:
        now += 14
        progress.save_if_due(next_chance=14)
    assert set(np.diff(saves)) == {56}


@pytest.mark.parametrize(
    ("solver", "name", "nth"),
    [
        ("gram", "survey pass", 1),
        ("gram", "Gram pass", 1),
        ("gram", "component pass", 1),
        ("krylov", "Krylov pass", 1),
        ("krylov", "Krylov pass", 2),
    ],
)
def test_the_other_solvers_resume(launch, wide, solver, name, nth):
    path, reference = wide
    job = "fit", path, "-k", 4, "--solver", solver, *OFTEN
    whole = launch(*job[: -len(OFTEN)], "-o", "whole.h5").ends()
    first = stop(launch(*job, "-o", "model.h5", "-j", 1, hold=f"step of .*{name}", nth=nth))
    second = launch(*job[:-2], "-o", "model.h5", "-j", 2).ends()
    assert first.lines_done("pass") + second.lines_done("pass") == whole.lines_done("pass")
    assert_model("model.h5", reference, rtol=1e-9 if solver == "gram" else 1e-5)
    assert_allclose(*(read_h5(f, "components") for f in ("model.h5", "whole.h5")), atol=1e-9)


@pytest.mark.parametrize("name", ["census pass", "scale pass", "scatter pass"])
def test_the_preparing_passes_resume(launch, name):
    rows = planted(N_ROWS, 32)
    rows[::7, 3] = np.nan
    options = {"missing": "mean", "standardize": True, "clip": 2}
    job = "fit", write_h5("gaps.h5", rows), "--missing=mean", "--standardize", "--clip=2", *OFTEN
    first = stop(launch(*job, "-o", "model.h5", "-j", 1, hold=f"step of .*{name}"))
    second = launch(*job, "-o", "model.h5").ends()
    assert first.lines_done("pass") + second.lines_done("pass") == 3 * N_ROWS
    expected = streampca.fit(rows, **options).explained_variance
    assert_allclose(read_h5("model.h5", "explained_variance"), expected, rtol=1e-9)


@pytest.mark.parametrize("scores", ["scores.nc", "scores.zarr"])
def test_transform_and_its_inverse_resume(launch, tall, scores):
    streampca.fit(tall[0], "model.h5")
    for job in [("transform", tall[0], "-o", scores), ("inverse-transform", scores, "-o", "x.h5")]:
        job += "-m", "model.h5", *OFTEN
        first = stop(launch(*job, "-j", 1, hold="step of", nth=2))
        assert first.lines_done("pass") + launch(*job).ends().lines_done("pass") == N_ROWS
    assert_allclose(read_array("x.h5", "reconstruction"), read_h5(tall[0], "X"), atol=1e-9)


def test_an_update_resumes(launch, tall):
    job = "accumulate", tall[0], "-o", "stats.h5", "--update", *OFTEN, "-j", 1
    first = stop(launch(*job, hold="step of", nth=2))
    assert first.lines_done("pass") + launch(*job).ends().lines_done("pass") == N_ROWS
    assert_statistics("stats.h5", read_h5(tall[0], "X"))
    copy = write_h5("copy.h5", read_h5(tall[0], "X")[:30_000])  # from both sides of the stop
    with pytest.warns(streampca.StreamPCAWarning, match="0 of its 30,000 rows"):
        assert streampca.accumulate(copy, "stats.h5", update=True).n_samples == N_ROWS


def test_a_stopped_update_counts_nothing_that_another_has_added_since(launch, tall):
    more = write_h5("more.h5", planted(50, 128, seed=1))
    job = "accumulate", more, tall[0], "-o", "stats.h5", "--update", *OFTEN, "-j", 1
    stop(launch(*job, hold="step of", nth=2))
    streampca.accumulate(more, "stats.h5", update=True)
    launch(*job).ends()
    assert_statistics("stats.h5", read_h5(more, "X"), read_h5(tall[0], "X"))


def test_scores_are_written_again_if_the_unfinished_file_is_gone(launch, tall):
    job = *both_passes(tall[0]), *OFTEN, "-j", 1
    stop(launch(*job, hold="step of projection", nth=2))
    shutil.rmtree(".scores.zarr.partial")
    second = launch(*job).ends()
    assert (second.lines_done("scatter pass"), second.lines_done("projection pass")) == (0, N_ROWS)
    assert_scores("scores.zarr", tall[1])


@pytest.mark.parametrize("change", ["option", "output", "verb", "inputs", "values"])
def test_the_checkpoint_of_another_job_is_refused(launch, cli, days, change):
    job = ["fit", "runs/*.h5", "-o", "model.h5", *SAVING]
    stop(launch(*job, hold="step of"))
    saved = Path("saved/streampca.checkpoint").read_bytes()
    if change == "option":
        job.append("--standardize")
    elif change == "output":
        job[3] = "other.h5"
    elif change == "verb":
        job[0] = "accumulate"
    else:
        os.remove("runs/day2.h5")
        if change == "values":
            write_h5("runs/day2.h5", days[1] + 1, chunks=(25, 8), maxshape=(None, 8))
    assert "belongs to another job, or the inputs have changed" in cli(*job, status=1).stderr
    assert Path("saved/streampca.checkpoint").read_bytes() == saved


def test_a_damaged_checkpoint_is_refused_by_name(launch, cli, days):
    job = "fit", "runs/*.h5", "-o", "model.h5", *SAVING
    stop(launch(*job, hold="step of"))
    os.truncate("saved/streampca.checkpoint", 2000)
    assert "saved/streampca.checkpoint" in cli(*job, status=1).stderr


def test_a_job_started_twice_runs_once(launch, cli, tall):
    job = *both_passes(tall[0]), *SAVING
    first = launch(*job, hold="step of projection").held()
    assert "another run is using the checkpoint" in cli(*job, status=1).stderr
    first.ends()
    assert_scores("scores.zarr", tall[1])


def test_a_finished_job_may_be_requeued_but_replaces_only_its_own_result(cli, days):
    job = "fit", "runs/*.h5", "-o", "model.h5", *SAVING
    cli(*job)
    cli(*job)
    assert "--overwrite" in cli(*job, "-k", 2, status=1).stderr
    assert_model("model.h5", svd(np.concatenate(days)))


def test_python_gets_an_exception_and_its_handlers_back(tmp_path):
    rows, before = planted(5000, 4), signal.getsignal(signal.SIGUSR1)

    class Preempted:
        shape, dtype = rows.shape, rows.dtype

        def __getitem__(self, index):
            os.kill(os.getpid(), signal.SIGUSR1)
            return rows[index]

    with pytest.raises(streampca.StreamPCAError, match="stopped by SIGUSR1"):
        streampca.fit(Preempted(), checkpoint=tmp_path)
    assert signal.getsignal(signal.SIGUSR1) is before
    assert_model(streampca.fit(rows, checkpoint=tmp_path), svd(rows))
