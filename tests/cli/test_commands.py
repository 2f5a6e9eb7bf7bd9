import inspect
import json
import os
import pty
import re
import subprocess
import sys

import h5py
import numpy as np
import pytest
import zarr

import streampca
from streampca.cli import console
from tests.support import COMMAND, planted, read_h5, run, run_measured, svd, write_h5

DATA = planted(600, 20)


@pytest.fixture
def data(tmp_path):
    return write_h5(tmp_path / "data.h5", DATA, chunks=(50, 20))


def test_there_and_back(cli, data):
    cli("fit", data, "-o", "model.h5", "--whiten")
    cli("transform", data, "-m", "model.h5", "-o", "scores.zarr")
    cli("inverse-transform", "scores.zarr", "-m", "model.h5", "-o", "restored.h5")
    expected = svd(DATA)
    np.testing.assert_allclose(read_h5("model.h5", "explained_variance"), expected.variances)
    whitened = expected.scores / np.sqrt(expected.variances)
    np.testing.assert_allclose(zarr.open("scores.zarr")["scores"][:], whitened, atol=1e-9)
    np.testing.assert_allclose(read_h5("restored.h5", "reconstruction"), DATA, atol=1e-12)


def test_options_reach_the_model(cli, data):
    summary = cli("fit", data, "-k", "3", "--no-center", "--ddof", "0", "--json").summary
    expected = svd(DATA, 3, ddof=0, center=False).variances
    np.testing.assert_allclose(summary["explained_variance"], expected)


def test_the_table_is_short_and_alone_on_stdout(cli, data):
    result = cli("fit", data, "-v")
    lines = result.stdout.splitlines()
    assert lines[0].startswith("600 samples × 20 features")
    assert lines[2].split()[:2] == ["1", f"{svd(DATA).variances[0]:.7g}"]
    assert lines[-1].split()[::3] == ["20", "100.00%"]
    assert len(lines) < 16
    assert "scatter pass" in result.stderr


def test_quiet_keeps_only_warnings(cli, tmp_path):
    write_h5(tmp_path / "twice.h5", np.c_[DATA, DATA[:, 0]])
    result = cli("fit", "twice.h5", "-q")
    assert not result.stdout
    assert result.stderr.startswith("streampca: warning: component 21 is unresolved")


def test_a_dry_run_writes_nothing(cli, data, tmp_path):
    arguments = "fit-transform", data, "-k", "4", "-o", "out/scores.zarr", "--checkpoint", "saved"
    text = cli(*arguments, "--dry-run").stdout
    assert all(word in text for word in ("solver", "passes", "blocks", "workers", "peak memory"))
    plan = cli(*arguments, "--dry-run", "--json").summary["plan"]
    assert (plan["solver"], plan["passes"], plan["output_bytes"]) == ("covariance", 2, 600 * 4 * 8)
    assert list(tmp_path.iterdir()) == [data]


@pytest.mark.parametrize(("limit", "solver"), [("4GB", "covariance"), ("1GB", "krylov")])
def test_one_pass_is_worth_more_work_only_with_memory_to_spare(tmp_path, limit, solver):
    with h5py.File(tmp_path / "large.h5", "w") as file:
        file.create_dataset("x", (20_000, 6000), "f4")
    arguments = "fit", "large.h5", "-k", "50", "--memory-limit", limit, "--dry-run", "--json"
    plans = [
        json.loads(run(*arguments, "--solver", asked, cwd=tmp_path).stdout)["plan"]
        for asked in ("auto", "covariance")
    ]
    assert [plan["solver"] for plan in plans] == [solver, "covariance"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["-k", "0"], "n_components must be a count from 1"),
        (["-k", "1.0"], "n_components must be a count from 1"),
        (["--memory-limit", "lots"], "a size such as 500MB"),
        (["--solver", "svd"], "one of auto, covariance, gram, krylov"),
        (["-j", "0"], "a whole number, 1 or more"),
        (["--clip", "10"], "needs standardize"),
        (["--scheduler", "fast"], "threads, processes or an address"),
        (["--storage-option", "anon"], "KEY=VALUE"),
        (["-o", "model.pkl"], "must end in .h5"),
        (["--whitten"], "--whiten"),
    ],
)
def test_bad_usage_exits_with_2(cli, data, options, words):
    result = cli("fit", data, *options, status=2)
    assert words in result.stderr
    assert not result.stdout


def test_a_failure_is_one_line_and_exits_with_1(tmp_path):
    done = run("fit", tmp_path / "absent.h5", "--json", status=1)
    (line,) = done.stderr.splitlines()
    assert "absent.h5" in line
    assert not done.stdout


def test_names_from_files_cannot_drive_the_terminal(cli, tmp_path):
    for name in ("\x1b[2Jone", "two"):
        write_h5(tmp_path / "odd.h5", DATA, name)
    for result in (cli("inspect", "odd.h5"), cli("fit", "odd.h5", status=1)):
        assert "[2Jone" in result.output
        assert "\x1b" not in result.output


@pytest.mark.parametrize("command", ["inspect", "fit"])
def test_a_terminal_may_know_only_ascii(tmp_path, command):
    path = write_h5(tmp_path / "data.h5", planted(9, 3), name="température")
    assert run(command, path, env=os.environ | {"PYTHONIOENCODING": "ascii"}).stdout.isascii()


def test_inspect_describes_each_kind_of_file(cli, data):
    cli("fit-transform", data, "-k", "2", "-o", "scores.h5", "--save-model", "model.h5")
    cli("accumulate", data, "-o", "stats.h5")
    found = {
        name: cli("inspect", f"{name}.h5", "--json").summary
        for name in ("data", "model", "scores", "stats")
    }
    assert [each["kind"] for each in found.values()] == ["data", "model", "scores", "statistics"]
    assert found["data"]["arrays"][0]["chunks"] == [50, 20]
    assert found["scores"]["arrays"][0]["shape"] == [600, 2]
    assert found["model"]["n_samples"] == found["stats"]["n_samples"] == 600
    assert found["model"] == json.loads(json.dumps(streampca.inspect("model.h5")))


def test_a_batch_log_gets_a_line_now_and_then(cli, data, monkeypatch):
    assert not cli("fit", data).stderr
    monkeypatch.setattr(console, "LOG_EVERY_SECONDS", 0)
    assert "scatter pass: 100%" in cli("fit", data).stderr


def test_a_terminal_gets_a_bar(data):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TQDM_NCOLS": "80", "TQDM_NROWS": "24"}
    subprocess.run([*COMMAND, "fit", data], stderr=theirs, env=environment, check=True)
    assert "scatter pass:   0%|" in os.read(ours, 4096).decode()
    os.close(ours)
    os.close(theirs)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [(["--help"], {"numpy", "dask"}), (["fit", "data.h5"], {"sklearn", "zarr", "distributed"})],
)
def test_a_command_imports_only_what_it_needs(data, arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "streampca", *arguments]
    done = subprocess.run(command, cwd=data.parent, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & unwanted


@pytest.mark.slow
def test_the_demo(tmp_path):
    summary, _ = run_measured("demo", tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {"model.h5", "report.html", "scores.zarr"}
    assert summary["plan"]["peak_memory_bytes"] < 4 * summary["n_samples"] * summary["n_features"]
    scores = zarr.open(tmp_path / "scores.zarr")["scores"][:]
    variances = scores.var(axis=0, ddof=1, dtype=np.float64)
    np.testing.assert_allclose(variances, summary["explained_variance"], rtol=1e-5)


def test_help_begins_with_five_options_and_python_explains_them_all(cli):
    first = cli("fit-transform", "--help").stdout.split("Start with:")[1].split("\n\n")[0]
    flags = re.findall(r"^  (?:-\w, )?(--[\w-]+)", first, re.MULTILINE)
    assert sorted(flags) == [
        "--dataset",
        "--memory-limit",
        "--n-components",
        "--output",
        "--select",
    ]
    for name in inspect.signature(streampca.fit).parameters:
        assert name == "data" or re.search(
            rf"^{name} : .*\n    \w", streampca.fit.__doc__, re.MULTILINE
        )
