"""denoise, and --poisson."""

import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import InputError
from streampca.reductions import writing
from tests.field_files import cells, ocean
from tests.support import planted, read_h5, run_measured, svd, write_h5

pytestmark = [
    pytest.mark.usefixtures("cli"),  # for its working directory
    pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning"),
]


def denoised(data, **options):
    streampca.denoise(data, "clean.h5", overwrite=True, **options)
    return read_h5("clean.h5", "reconstruction")


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"standardize": True, "whiten": True, "feature_weights": np.arange(1.0, 61)},
        {"center": False, "sample_weights": "obs/copies"},
        {"normalize_total": 1e4, "log1p": True, "features": "var/highly_variable"},
        {"log1p": True, "variable_features": 21, "center_by": "kind", "standardize": True},
        {"regress_out": ["samples.total", "copies"]},
        {"poisson": True},
        {"poisson": True, "features": "var/highly_variable", "solver": "gram"},
    ],
)
def test_every_component_gives_the_input_back(form, options):
    data = cells(form=lambda counts: form(counts.astype(float)))
    count = streampca.fit(data, **options).n_components
    assert_allclose(denoised(data, n_components=count, **options), data.to_df(), atol=1e-8)


@pytest.mark.parametrize("rule", ["drop-features", "drop-samples", "mean"])
def test_gaps_stay_gaps(rule):
    data = planted(50, 8)
    data[:, 1] = data[[3, 9], [4, 6]] = np.nan
    count = 5 if rule == "drop-features" else 7
    assert_allclose(denoised(data, missing=rule, n_components=count), data, atol=1e-12)
    assert_array_equal(np.isnan(denoised(data, missing=rule, n_components=2)), np.isnan(data))


def test_a_step_that_cannot_be_undone_is_refused_by_name(tmp_path):
    data, options = planted(50, 8), {"standardize": True, "clip": 3, "n_components": 2}
    for given in (options, {"model": streampca.fit(data, **options)}):
        with pytest.raises(InputError, match="--clip cannot be undone"):
            denoised(data, **given)
    with pytest.raises(InputError, match="denoise needs -k"):
        denoised(data)
    with pytest.raises(InputError, match="n_components is for fitting a model"):
        denoised(data, model=streampca.fit(data), n_components=2)
    assert not [*tmp_path.iterdir()]


@pytest.mark.parametrize("suffix", [".h5", ".zarr"])
@pytest.mark.parametrize("axes", [(0, 1), (1, 2), (2, 0), (2,), (1,)])
def test_the_axes_stay_in_their_order(monkeypatch, axes, suffix):
    monkeypatch.setattr(writing, "_CHUNK_BYTES", 1000)
    data = planted(42, 9).reshape(6, 7, 9)
    streampca.denoise(write_h5("scan.h5", data), f"clean{suffix}", sample_axes=axes, n_components=2)
    moved = np.moveaxis(data, axes, range(len(axes)))
    rows = moved.reshape(np.prod(moved.shape[: len(axes)]), -1)
    found = svd(rows, 2)
    expected = (found.scores @ found.components + rows.mean(axis=0)).reshape(moved.shape)
    result = (
        read_h5("clean.h5", "reconstruction")
        if suffix == ".h5"
        else xr.open_zarr("clean.zarr").reconstruction
    )
    assert_allclose(result, np.moveaxis(expected, range(len(axes)), axes), atol=1e-12)


def test_a_field_keeps_its_grid_units_land_and_seasons(cli):
    field = ocean(months=72)["sst"]
    field = field + 9 * np.cos(field.time.dt.month.drop_vars("time"))
    field.rename("sst").assign_attrs(units="degC").to_netcdf("sst.nc")
    cli(
        "denoise",
        "sst.nc",
        "-k",
        3,
        "--center-by",
        "time.month",
        "-o",
        "clean.nc",
        "--save-model",
        "m.h5",
    )
    clean = xr.load_dataset("clean.nc").reconstruction
    anomalies = (field.groupby("time.month") - field.groupby("time.month").mean()).fillna(0)
    found = svd(anomalies.values, 3)
    expected = field - anomalies + (found.scores @ found.components).reshape(field.shape)
    xr.testing.assert_allclose(clean, expected.drop_vars("month"))
    assert clean.units == "degC"

    turned = xr.load_dataset("sst.nc").sst[:, ::-1]
    turned.to_netcdf("turned.nc")
    cli("denoise", "turned.nc", "-m", "m.h5", "-o", "again.nc", "--scheduler", "threads")
    xr.testing.assert_allclose(xr.load_dataset("again.nc").reconstruction, clean[:, ::-1])


def scan(seed=0):
    """A few counts in each channel, from three spectra with peaks."""
    random, channels = np.random.default_rng(seed), np.arange(128)
    peaks = np.exp(-(((channels - random.uniform(10, 118, (3, 3, 1))) / 3) ** 2)).sum(axis=1)
    rates = (
        random.dirichlet([0.6] * 3, (40, 40))
        * random.uniform(0.3, 2, (40, 40, 1))
        @ (0.3 + 15 * peaks)
    )
    return rates, random.poisson(rates).astype(np.uint16)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_poisson_scaling_is_keenan_and_kotulas(solver, form):
    counts = scan()[1].reshape(-1, 128)[:300].astype(float)
    counts[5] = counts[:, 7] = 0
    roots = np.sqrt(np.outer(counts.sum(axis=1), counts.sum(axis=0)))
    expected = svd(counts / np.where(roots > 0, roots, 1), 3, center=False)
    streampca.fit(form(counts), "m.h5", n_components=3, poisson=True, solver=solver)
    model = streampca.Model.load("m.h5")
    assert_allclose(model.explained_variance, expected.variances, rtol=1e-7)
    rebuilt = model.inverse_transform(model.transform(form(counts)))
    assert_allclose(rebuilt, expected.scores @ expected.components * roots, atol=1e-3)


def test_poisson_scaling_comes_closer_to_the_rates():
    rates, counts = scan()
    errors = {
        name: np.sqrt(np.mean((denoised(counts, sample_axes=(0, 1), **options) - rates) ** 2))
        for name, options in {
            "poisson": {"poisson": True, "n_components": "auto"},
            "plain": {"n_components": 3},
        }.items()
    }
    assert errors["poisson"] < errors["plain"] < np.sqrt(np.mean((counts - rates) ** 2))


def test_poisson_refuses_what_is_not_counts():
    with pytest.raises(InputError, match="leave out log1p"):
        streampca.fit(np.ones((5, 3)), poisson=True, log1p=True)
    with pytest.raises(InputError, match="row 1, column 2 is negative"):
        streampca.fit(np.array([[1, 2, 3], [1, 2, -1], [3, 1, 1]]), poisson=True)


@pytest.mark.slow
def test_the_memory_limit_holds():
    with h5py.File("scan.h5", "w") as file:
        stored = file.create_dataset("X", (200, 400, 1024), "u1", chunks=(4, 400, 1024))
        random = np.random.default_rng(0)
        block = random.poisson(random.random((4, 400, 3)) @ random.gamma(1, size=(3, 1024)))
        for start in range(0, 200, 4):
            stored[start : start + 4] = block
    options = "--sample-axes", "0,1", "--poisson", "-k", 3, "--memory-limit", "220MB"
    summary, peak = run_measured("denoise", "scan.h5", "-o", "clean.h5", *options)
    assert peak < 220e6 < summary["plan"]["output_bytes"]
