"""Outputs appear whole or not at all, and replace only what they may."""

import errno
import os
import resource
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import zarr

import streampca
from streampca import write as writers
from streampca.files import lock
from streampca.files.location import Location
from tests.support import planted, run, write_h5

ROWS = planted(200, 6)
JOBS = {
    "model": ("fit", "data.h5", "-o", "out.h5"),
    "statistics": ("accumulate", "data.h5", "-o", "out.h5"),
    "merged": ("merge", "stats.h5", "-o", "out.h5"),
    "solved": ("solve", "stats.h5", "-o", "out.h5"),
    "HDF5 scores": ("transform", "data.h5", "-m", "model.h5", "-o", "out.h5"),
    "Zarr scores": ("transform", "data.h5", "-m", "model.h5", "-o", "out.zarr"),
}


@pytest.fixture(autouse=True)
def inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    streampca.solve(streampca.accumulate(write_h5("data.h5", ROWS), "stats.h5"), "model.h5")


def snapshot():
    """Everything in the working directory, hidden or not."""
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def refused(cli, *job, status=1):
    """The message of a command that must fail and change nothing."""
    before = snapshot()
    message = cli(*job, status=status).stderr
    assert snapshot() == before
    return message


@pytest.mark.parametrize("kind", JOBS)
def test_an_output_is_replaced_only_when_asked(cli, kind):
    *job, output = JOBS[kind]
    before = snapshot()
    zarr.create_array(output, data=ROWS) if output.endswith(".zarr") else write_h5(output, ROWS)
    assert f"{output} exists; add --overwrite" in refused(cli, *job, output)
    cli(*job, output, "--overwrite")
    assert streampca.inspect(output)["kind"] != "data"
    assert {path: data for path, data in snapshot().items() if path.parts[0] != output} == before


@pytest.mark.parametrize("output", ["out.h5", "out.zarr", "out.nc"])
@pytest.mark.parametrize("exists", [False, True])
def test_a_failure_in_the_last_row_changes_nothing(cli, output, exists):
    write_h5("bad.h5", np.vstack([ROWS, np.full(6, np.inf)]))
    job = "-m", "model.h5", "-o", output, "--overwrite"
    if exists:
        cli("transform", "data.h5", *job)
    assert "row 200" in refused(cli, "transform", "bad.h5", *job)


@pytest.mark.parametrize(
    "job",
    [
        ("fit", "data.h5", "-o", "data.h5"),
        ("fit", "d*.h5", "-o", "folder/../data.h5"),
        ("fit", "data.h5", "-o", "link.h5"),
        ("fit", "link.h5", "-o", "data.h5"),
        ("fit", "data.h5", "--features", "side.h5::X", "-o", "side.h5"),
        ("accumulate", "data.h5", "--update", "-o", "data.h5"),
        ("transform", "data.h5", "-m", "model.h5", "-o", "model.h5"),
        ("merge", "stats.h5", "-o", "stats.h5"),
        ("solve", "stats.h5", "-o", "stats.h5"),
        ("fit-transform", "store.zarr", "-o", "store.zarr"),
        ("fit-transform", "store.zarr", "-o", "store.zarr/scores.zarr"),
        ("fit-transform", "store.zarr/X", "-o", "store.zarr"),
    ],
    ids=" ".join,
)
def test_an_input_is_never_replaced(cli, job):
    os.symlink("data.h5", "link.h5")
    write_h5("side.h5", [0, 1, 2])
    zarr.create_group("store.zarr").create_array("X", data=ROWS)
    assert "would change the input" in refused(cli, *job, "--overwrite")


@pytest.mark.parametrize("output", ["thesis.zarr", "thesis.h5"])
def test_a_directory_that_is_no_store_is_never_replaced(cli, output):
    Path(output).mkdir()
    Path(output, "chapter1.tex").write_text("mine")
    assert "is a directory" in refused(cli, "fit-transform", "data.h5", "-o", output, "--overwrite")


def test_a_special_file_is_never_replaced(cli):
    os.mkfifo("pipe.h5")
    assert "not a regular file" in refused(cli, "fit", "data.h5", "-o", "pipe.h5", "--overwrite")


def test_a_name_that_says_no_format_is_a_usage_error(cli):
    assert ".zarr" in refused(cli, "fit-transform", "data.h5", "-o", "scores.xlsx", status=2)
    both = "-o", "out.h5", "--save-model", "out.h5"
    assert "different files" in refused(cli, "fit-transform", "data.h5", *both, status=2)


def test_a_link_keeps_pointing_at_the_new_output(cli):
    os.symlink(shutil.copy("stats.h5", "tonight.h5"), "latest.h5")
    cli("fit", "data.h5", "-o", "latest.h5", "--overwrite")
    assert os.readlink("latest.h5") == "tonight.h5"
    assert streampca.inspect("tonight.h5")["kind"] == "model"


def test_missing_folders_are_made_and_a_dry_run_makes_none(cli):
    job = "fit-transform", "data.h5", "-o", "a/b/scores.zarr", "--checkpoint", "saved"
    refused(cli, *job, "--dry-run", status=0)
    cli(*job)
    assert os.listdir("a/b") == ["scores.zarr"]


@pytest.mark.parametrize(
    "options", [("-o", "data.h5.txt/out.h5"), ("-o", "out.h5", "--checkpoint", "data.h5.txt")]
)
def test_an_unwritable_place_is_refused_before_the_data_are_read(cli, options):
    Path("data.h5.txt").touch()
    write_h5("bad.h5", np.vstack([ROWS, np.full(6, np.inf)]))
    message = refused(cli, "fit", "bad.h5", *options)
    assert "cannot write" in message and "data.h5.txt" in message


@pytest.mark.parametrize("job", [("accumulate", "-oout.h5"), ("fit-transform", "-oout.zarr")])
def test_a_disk_that_fills_leaves_the_old_output(cli, job):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))

    cli(*job, "data.h5")
    write_h5("large.h5", planted(200, 100))
    before = snapshot()
    done = run(*job, "large.h5", "--overwrite", status=1, preexec_fn=limit_file_size)
    assert "cannot write" in done.stderr and len(done.stderr.splitlines()) == 1
    assert snapshot() == before


def test_an_output_larger_than_the_free_space_is_refused(cli):
    write_h5("huge.h5", None, shape=(10**12, 6), dtype="f4", chunks=(2**16, 6))
    job = "transform", "huge.h5", "-m", "model.h5", "-o", "out.zarr"
    assert "space is free" in refused(cli, *job)


def test_two_runs_cannot_write_one_output(cli):
    with writers.claim(Location.of("out.h5", None), overwrite=True):
        assert "another run is writing" in refused(cli, *JOBS["model"], "--overwrite")
    cli(*JOBS["model"])


def test_a_file_that_appears_during_the_work_is_kept():
    with writers.claim(Location.of("out.h5", None), overwrite=False) as output:
        Path(output.staging.url).write_text("ours")
        Path("out.h5").write_text("theirs")
        with pytest.raises(streampca.StreamPCAError, match="exists"):
            output.publish()
    assert Path("out.h5").read_text() == "theirs"


def test_a_file_system_without_locks_gets_a_warning(cli, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(lock.fcntl, "flock", unsupported)
    assert "has no file locks" in cli(*JOBS["model"]).stderr
    assert streampca.inspect("out.h5")["kind"] == "model"
