from contextlib import ExitStack

import numpy as np
import pytest

from tests.pipelines.watched import Watched
from tests.support import planted, svd, write_h5


@pytest.fixture
def launch(tmp_path, tmp_path_factory, monkeypatch):
    """Start a `Watched` command in `tmp_path`. None outlives the test."""
    monkeypatch.chdir(tmp_path)
    logs = tmp_path_factory.mktemp("logs")
    with ExitStack() as stack:

        def start(*arguments, **settings):
            command = Watched(logs, arguments, **settings)
            stack.callback(command.kill)
            return command

        yield start


@pytest.fixture(scope="session")
def tall(tmp_path_factory):
    """A file that takes several blocks to read and several chunks to score, and its PCA."""
    data = planted(40_000, 128)
    path = write_h5(tmp_path_factory.mktemp("tall") / "tall.h5", data, chunks=(1000, 128))
    return path, svd(data)


@pytest.fixture(scope="session")
def wide(tmp_path_factory):
    """A file that takes several blocks to read by rows or by columns, and its PCA."""
    data = planted(40, 30_000, variances=0.5 ** np.arange(8))
    path = write_h5(tmp_path_factory.mktemp("wide") / "wide.h5", data, chunks=(20, 4000))
    return path, svd(data, 4)


@pytest.fixture
def days(tmp_path, monkeypatch):
    """The rows of runs/day1.h5 to runs/day3.h5, which are in the working directory."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    rows = [planted(300 + 50 * day, 8, seed=day, offset=day) for day in (1, 2, 3)]
    for day, data in enumerate(rows, start=1):
        write_h5(f"runs/day{day}.h5", data, chunks=(25, 8), maxshape=(None, 8))
    return rows


@pytest.fixture
def empty_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
