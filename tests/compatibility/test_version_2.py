"""Files with selections, regressions and Poisson scaling keep opening. Running this wrote them."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import streampca
from tests.support import svd

STORED = Path(__file__).with_name("version-2")
ROWS = np.arange(30)
COUNTS = (ROWS[:, None] ** 2 * np.arange(1, 7) + ROWS[:, None] * 5) % 17 + 1.0
LABELS = {"site": ("row", np.array(["a", "b", "c"])[ROWS % 3]), "age": ("row", ROWS), "x": range(6)}
DATA = xr.DataArray(COUNTS, LABELS, ("row", "x"))
REGRESSED = {"select": "x=1:4", "center_by": "site", "regress_out": "age"}


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))


@pytest.mark.filterwarnings("error")
def test_a_regression_on_selected_features():
    design = np.column_stack([pd.get_dummies(ROWS % 3), ROWS]).astype(float)
    expected = svd(COUNTS[:, 1:5] - design @ np.linalg.lstsq(design, COUNTS[:, 1:5])[0], 2)
    later = streampca.Statistics.load("statistics.h5").update(DATA[20:])
    for model in (streampca.Model.load("regressed.h5"), streampca.solve(later, n_components=2)):
        assert_allclose(model.transform(DATA[:, ::-1]), expected.scores, atol=1e-10)


def test_poisson_scaling():
    scaled = COUNTS / np.sqrt(np.outer(COUNTS.sum(axis=1), COUNTS.sum(axis=0)))
    scores = streampca.Model.load("poisson.h5").transform(COUNTS)
    assert_allclose(scores, svd(scaled, 2, center=False).scores, atol=1e-12)


def test_the_first_release_would_refuse_them():
    assert {streampca.inspect(path)["format_version"] for path in Path().iterdir()} == {2}


if __name__ == "__main__":
    streampca.fit(DATA, STORED / "regressed.h5", n_components=2, **REGRESSED)
    streampca.accumulate(DATA[:20], STORED / "statistics.h5", **REGRESSED)
    streampca.fit(COUNTS, STORED / "poisson.h5", n_components=2, poisson=True)
