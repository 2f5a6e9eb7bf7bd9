"""Rotated EOFs against xeofs, cloudy fields against their truth, and a model run's own climate."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose

import streampca
from streampca import InputError, Model, StreamPCAError
from streampca.solvers import filling
from tests.support import planted, read_h5, svd

pytestmark = [pytest.mark.usefixtures("cli"), pytest.mark.filterwarnings("ignore")]
NOISE = 0.3


def field_of(values, start="2000-01-01"):
    time = pd.date_range(start, periods=len(values), freq="MS")
    coords = {"time": time, "lat": np.linspace(-60, 60, 15), "lon": np.arange(20) * 18.0}
    return xr.DataArray(values.reshape(-1, 15, 20), coords, name="sst", attrs={"units": "K"})


def cloudy(seed=0, n=240):
    """The truth, and what is seen of it: noise, land, and clouds that cover 30% in patches."""
    random = np.random.default_rng(seed)
    truth = planted(n, 300, seed, variances=[900, 400, 200, 100], offset=285)
    seen = field_of(truth + NOISE * random.standard_normal(truth.shape))
    clouds = (random.random((n, 5, 5)) < 0.3).repeat(3, axis=1).repeat(4, axis=2)
    seen.values[clouds] = seen.values[:, 0, :3] = np.nan
    return field_of(truth), seen


@pytest.mark.slow
def test_rotated_eofs_are_xeofss():
    import xeofs

    field = field_of(planted(120, 300))
    eof = xeofs.single.EOF(6, use_coslat=True, solver="full").fit(field, "time")
    rotated = xeofs.single.EOFRotator(6, rtol=1e-13, max_iter=20_000).fit(eof)
    options = {"n_components": 6, "feature_weights": "coslat", "rotate": "varimax"}
    streampca.fit_transform(field, "s.h5", save_model="m.h5", **options)
    model, expected = Model.load("m.h5"), rotated.components().transpose("mode", ...).values
    signs = np.sign(np.sum(model.components * expected.reshape(6, -1), axis=1))
    assert_allclose(model.explained_variance, rotated.explained_variance(), rtol=1e-5)
    assert_allclose(model.components * signs[:, None], expected.reshape(6, -1), atol=1e-4)
    scores = rotated.scores(normalized=False).transpose("time", "mode")
    assert_allclose(read_h5("s.h5") * signs, scores, atol=1e-3)


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_rotation_leaves_the_diagnostics_and_the_way_back(whiten, form):
    data, models = form(planted(100, 20)), {}
    for name, rotate in {"plain": None, "turned": "varimax"}.items():
        options = {"n_components": 5, "whiten": whiten, "rotate": rotate, "standardize": True}
        models[name] = streampca.fit_transform(data, f"{name}.h5", diagnostics=True, **options)
        streampca.denoise(data, f"{name}-clean.h5", **options)
    for name in ("t2", "q"):
        assert_allclose(read_h5("turned.h5", name), read_h5("plain.h5", name))
    assert_allclose(*(read_h5(f"{name}-clean.h5", "reconstruction") for name in models))
    assert_allclose(
        *(model.inverse_transform(read_h5(f"{name}.h5")) for name, model in models.items())
    )
    variances = models["turned"].explained_variance
    assert_allclose(read_h5("turned.h5").var(axis=0, ddof=1), 1 if whiten else variances)
    assert (np.diff(variances) < 0).all() and models["turned"] != models["plain"]


def test_rotated_modes_can_be_aligned():
    data = planted(100, 20)
    first = streampca.fit(data, n_components=4, rotate="varimax")
    flipped = replace(first, rotation=-first.rotation)
    again = streampca.fit(data, n_components=4, rotate="varimax", align_to=flipped)
    assert_allclose(again.components, -first.components)
    assert_allclose(again.transform(data), -first.transform(data))


@pytest.mark.parametrize(
    "more",
    [
        {},
        {"solver": "gram"},
        {"solver": "krylov"},
        {"n_components": 7, "standardize": True},
        {"center_by": "time.month", "feature_weights": "coslat"},
    ],
)
def test_clouds_are_filled_close_to_the_truth(more):
    truth, seen = cloudy()
    options = {"n_components": 4, "missing": "iterate", "save_model": "m.h5", **more}
    summary = streampca.denoise(seen, "filled.nc", fill_gaps=True, **options)
    assert 2 < summary["iterations"] < 100
    filled, is_land = xr.load_dataset("filled.nc").reconstruction, seen.isnull().all("time")
    assert (filled.isnull() == is_land).all()
    errors = (filled - truth).where(seen.isnull())
    if "center_by" not in more:  # whose means come from the values that are there
        assert np.sqrt((errors**2).mean()) < 0.6 * NOISE
    if more.keys() <= {"solver"}:
        expected = svd(truth.where(~is_land, 0).values, 4).components
        assert (np.abs(np.sum(Model.load("m.h5").components * expected, axis=1)) > 0.99).all()


def test_new_data_are_scored_on_the_features_that_they_have():
    _, seen = cloudy()
    rows = seen.values.reshape(len(seen), -1)
    for missing in ("iterate", "mean"):
        streampca.fit(seen[:200], "m.h5", n_components=4, missing=missing, overwrite=True)
        model = Model.load("m.h5")
        scores = model.transform(seen[200:], missing=None if missing == "iterate" else "iterate")
        for row, found in zip(rows[200:], scores, strict=True):
            there = np.isfinite(row)
            expected = np.linalg.lstsq(model.components.T[there], (row - model.mean)[there])[0]
            assert_allclose(found, expected, atol=1e-8)
    assert_allclose(model.transform(seen[:1] * np.nan, missing="iterate"), 0, atol=1e-12)


def test_gaps_stay_unless_they_are_to_be_filled():
    _, seen = cloudy()
    streampca.denoise(seen, "clean.nc", n_components=4, missing="iterate")
    assert (xr.load_dataset("clean.nc").reconstruction.isnull() == seen.isnull()).all()
    with pytest.raises(InputError, match="needs --missing iterate or mean"):
        streampca.denoise(seen, "x.nc", n_components=4, missing="drop-samples", fill_gaps=True)


def test_filling_that_does_not_converge_is_an_error(monkeypatch, tmp_path):
    monkeypatch.setattr(filling, "MOST_ITERATIONS", 2)
    with pytest.raises(StreamPCAError, match="did not converge in 2 iterations"):
        streampca.fit(cloudy()[1], "m.h5", n_components=4, missing="iterate")
    with pytest.raises(InputError, match="-k must be a count"):
        streampca.fit(cloudy()[1], "m.h5", n_components=0.9, missing="iterate")
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("more", [{}, {"standardize": True, "clip": 1.5}, {"missing": "mean"}])
@pytest.mark.parametrize("center_by", [None, "time.month"])
def test_a_model_run_is_projected_about_its_own_climate(center_by, more):
    observed = field_of(planted(120, 300))
    if "missing" in more:
        observed.values[::7, 3, 4] = np.nan
    model = streampca.fit(observed, n_components=5, center_by=center_by, **more)
    bias = np.random.default_rng(0).standard_normal((12 if center_by else 1, 15, 20))
    run = observed + np.resize(bias, observed.shape)
    streampca.transform(run, "s.h5", model=model, recenter=True)
    assert_allclose(read_h5("s.h5"), model.transform(observed), atol=1e-9)
    assert not np.allclose(model.transform(run), model.transform(observed), atol=0.01)
