"""A gap is filled so that it adds nothing, in the fit and in new data."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose

import streampca
from streampca import InputError
from streampca.reductions import extent
from tests.support import planted, svd

pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
RANDOM = np.random.default_rng(0)
OBS = pd.DataFrame(
    {
        "site": RANDOM.choice([*"abcd"], 120),
        "kit": RANDOM.choice([*"xy"], 120),
        "age": 1e9 + 1e4 * RANDOM.random(120),
        "copies": RANDOM.integers(1, 4, 120),
    }
).rename(index=str)
DESIGN = np.c_[pd.get_dummies(OBS[["site", "kit"]]), (OBS["age"] - 1e9) / 1e4].astype(float)
WHOLE = 300 + planted(120, 9) + DESIGN @ RANDOM.uniform(0, 20, (7, 9))
WHOLE[:, 8] = 0.1
GAPPY = np.where(RANDOM.random(WHOLE.shape) < 0.3, np.nan, WHOLE)
GAPPY[OBS["site"] == "a", 0] = np.nan
TERMS = {"center_by": ["site", "kit"], "regress_out": "age"}


def residuals(values, weights):
    """Each feature's, over the rows that have it; and zero in its gaps."""
    left = np.zeros_like(values)
    for column, own in zip(left.T, values.T, strict=True):
        rows, roots = ~np.isnan(own), np.sqrt(weights[~np.isnan(own)])
        fit = np.linalg.lstsq(DESIGN[rows] * roots[:, None], own[rows] * roots)[0]
        column[rows] = own[rows] - DESIGN[rows] @ fit
    return left


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("more", [{}, {"log1p": True, "sample_weights": "obs/copies"}])
def test_a_gap_has_no_residual(tmp_path, solver, form, more):
    data = anndata.AnnData(form(GAPPY), OBS)
    copies = OBS["copies"].to_numpy() if more else np.ones(120, int)
    left = residuals(np.log1p(GAPPY) if more else GAPPY, copies)
    expected = svd(np.repeat(left, copies, axis=0), 3)
    options = {"n_components": 3, "missing": "mean", "solver": solver, **TERMS, **more}
    streampca.fit(data, tmp_path / "model.h5", checkpoint=tmp_path / "saved", **options)
    model = streampca.Model.load(tmp_path / "model.h5")
    assert_allclose(model.explained_variance, expected.variances, rtol=1e-7)
    assert_allclose(model.transform(data), left @ model.components.T, atol=1e-7)


def test_tiles_add_up_and_a_constant_feature_stays_silent(monkeypatch):
    monkeypatch.setattr("streampca.reductions.gaps._TILE_VALUES", 1)
    monkeypatch.setattr(extent.Extent, "tile_rows", lambda *_, **__: 25)
    left = residuals(GAPPY, np.ones(120))[:, :8]
    model = streampca.fit(anndata.AnnData(GAPPY, OBS), missing="mean", standardize=True, **TERMS)
    assert_allclose(model.explained_variance[:8], svd(left / left.std(0, ddof=1)).variances)
    assert model.total_variance == pytest.approx(8)


@pytest.mark.parametrize("options", [{}, {"log1p": True, "standardize": True, "clip": 9}, TERMS])
def test_transform_overrides_the_rule(options):
    model = streampca.fit(anndata.AnnData(WHOLE, OBS), n_components=8, **options)
    new, is_gap = anndata.AnnData(GAPPY, OBS), np.isnan(GAPPY)
    with pytest.raises(InputError, match="--missing"):
        model.transform(new)
    centred = model.transform(anndata.AnnData(WHOLE, OBS)) @ model.components
    filled = model.transform(new, missing="mean")
    assert_allclose(filled, np.where(is_gap, 0, centred) @ model.components.T, atol=1e-8)
    dropped = np.isnan(model.transform(new, missing="drop-samples")).all(axis=1)
    assert (dropped == is_gap.any(axis=1)).all()


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_samples_are_dropped_before_features_are_ranked(solver):
    values = np.random.default_rng(1).normal(size=(30, 4)) * [9, 6, 1, 1]
    values[4, 3] = np.nan
    options = {"missing": "drop-samples", "variable_features": 2, "solver": solver}
    model = streampca.fit(values, **options)
    assert_allclose(model.explained_variance, svd(np.delete(values, 4, 0)[:, :2]).variances)


def test_a_trend_carries_over_to_another_calendar():
    def series(calendar):
        time = xr.date_range("1900", periods=120, freq="YS", calendar=calendar, use_cftime=True)
        return xr.DataArray(WHOLE + np.arange(120)[:, None], {"time": time}, ("time", "x"))

    model = streampca.fit(series("standard"), n_components=2, regress_out="time")
    for calendar in ("noleap", "360_day"):
        assert_allclose(
            model.transform(series(calendar)), model.transform(series("standard")), atol=0.02
        )


def test_no_advice_to_drop_features_again():
    with pytest.raises(InputError, match="every feature has a gap") as error:
        streampca.fit(np.r_[np.full((1, 9), np.nan), WHOLE], missing="drop-features")
    assert "drop-features" not in str(error.value)
