"""Stored data keeps opening. The files in version-1 are never written again."""

import shutil
from pathlib import Path

import anndata
import numpy as np
import pytest
import xarray

import streampca
from tests.support import svd, write_h5

STORED = Path(__file__).with_name("version-1")
# Integers, so that every machine makes the very same values.
DATA = (np.arange(1, 241).reshape(40, 6) ** 3 % 101).astype(np.float64)
STANDARDIZED = svd(DATA / DATA.std(axis=0, ddof=1), 3)


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def test_a_model():
    model = streampca.Model.load("model.h5")
    np.testing.assert_allclose(model.explained_variance, STANDARDIZED.variances)
    np.testing.assert_allclose(model.transform(DATA), STANDARDIZED.scores)
    assert list(model.to_xarray()["band"].values) == list("abcdef")
    assert streampca.inspect("model.h5")["options"]["standardize"]


def test_a_model_that_prepares_its_samples():
    gappy = DATA.copy()
    gappy[0, 1] = np.nan
    filled = np.where(np.isnan(gappy), np.nanmean(gappy, axis=0), gappy)
    logs = np.log1p(100 * filled / filled.sum(axis=1, keepdims=True))[:, 1:]
    clipped = np.clip((logs - logs.mean(axis=0)) / logs.std(axis=0, ddof=1), -1.5, 1.5)
    expected = svd(clipped * np.sqrt([2, 3, 4, 5, 6]), 2)
    model = streampca.Model.load("prepared.h5")
    whitened = expected.scores / np.sqrt(expected.variances)
    np.testing.assert_allclose(model.transform(gappy), whitened)
    assert model.residuals.shape == (2,)


def test_statistics_and_their_ledger():
    write_h5("day1.h5", DATA[:30])
    write_h5("day2.h5", DATA[30:])
    statistics = streampca.accumulate("day*.h5", "statistics.h5", update=True)
    assert statistics.n_samples == 40
    np.testing.assert_allclose(statistics.covariance(), np.cov(DATA.T))


def test_a_part_joins_one_made_today():
    rest = streampca.accumulate(write_h5("day1.h5", DATA[:30]), part="1/2")
    model = streampca.solve(["part-0.h5", rest])
    np.testing.assert_allclose(model.explained_variance, svd(DATA[:30]).variances)


@pytest.mark.parametrize("suffix", ["h5", "nc", "zarr", "h5ad"])
def test_scores(suffix):
    if suffix == "h5ad":
        np.testing.assert_allclose(
            anndata.read_h5ad("scores.h5ad").obsm["X_pca"], STANDARDIZED.scores
        )
    streampca.inverse_transform(f"scores.{suffix}", "restored.nc", model="model.h5")
    restored = STANDARDIZED.scores @ STANDARDIZED.components * DATA.std(axis=0, ddof=1)
    np.testing.assert_allclose(
        xarray.load_dataset("restored.nc")["reconstruction"], restored + DATA.mean(axis=0)
    )


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_a_checkpoint(solver, caplog):
    caplog.set_level("INFO", "streampca")
    model = streampca.fit(DATA, n_components=3, solver=solver, checkpoint=f"checkpoint-{solver}")
    assert "starting again" in caplog.text
    np.testing.assert_allclose(model.explained_variance, svd(DATA, 3).variances)


def test_a_config(cli):
    write_h5("day1.h5", DATA)
    summary = cli("run", "job.toml", "--json").summary
    np.testing.assert_allclose(summary["explained_variance"], STANDARDIZED.variances)
