"""Inputs written by xarray give the EOFs that eofs gives, with gaps and weights."""

import numpy as np
import pytest
import xarray as xr
from eofs.standard import Eof
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import Model
from tests.field_files import ocean
from tests.support import svd

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory
SOLVERS = "covariance", "gram", "krylov"


def write(data, path="sst.nc"):
    data.to_netcdf(path)
    return path


def assert_same_eofs(cli, path, *options, field, weights=None):
    """`field` and `weights` are what eofs is given; its scores, maps and reconstruction follow."""
    cli("fit-transform", path, *options, "-k", 3, "-o", "pcs.nc", "--save-model", "model.h5")
    cli("inverse-transform", "pcs.nc", "-m", "model.h5", "-o", "back.nc")
    ours, scores = Model.load("model.h5").to_xarray(), xr.load_dataset("pcs.nc")["scores"]
    roots = None if weights is None else np.sqrt(weights.fillna(1).values)
    theirs = Eof(field.values, roots)
    signs = np.sign(np.nansum(ours["components"] * theirs.eofs(neofs=3), axis=(1, 2)))

    assert ours["components"].dims == ("mode", *field.dims[1:])
    assert_allclose(ours["explained_variance"], theirs.eigenvalues(3), rtol=1e-6)
    assert_allclose(ours["explained_variance_ratio"], theirs.varianceFraction(3), rtol=1e-6)
    assert_allclose(ours["components"] * signs[:, None, None], theirs.eofs(neofs=3), atol=1e-5)
    assert_allclose(ours["mean"], field.mean("time", skipna=False), rtol=1e-9)
    pcs = theirs.pcs(npcs=3)
    assert_allclose(scores.dropna("time") * signs, pcs, atol=1e-5 * np.abs(pcs).max())
    back = xr.load_dataset("back.nc")["reconstruction"].dropna("time", how="all")
    assert_allclose(back - ours["mean"], theirs.reconstructedField(3), atol=1e-4)
    xr.testing.assert_equal(back.coords.to_dataset(), field.coords.to_dataset())


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("option", [None, "coslat", "area"])
def test_eofs(cli, solver, option):
    data = ocean()
    weights = {"coslat": np.cos(np.radians(data["lat"] + 0 * data["lon"])), "area": data["area"]}
    options = ["--solver", solver, *["--feature-weights", option] * bool(option)]
    assert_same_eofs(cli, write(data), *options, field=data["sst"], weights=weights.get(option))


@pytest.mark.parametrize(
    ("name", "attrs", "unit"),
    [
        ("nav_lat", {}, 1),
        ("TLAT", {"units": "degrees_north"}, 1),
        ("clat", {"standard_name": "latitude", "units": "radian"}, np.pi / 180),
    ],
)
def test_latitudes_in_two_dimensions(cli, name, attrs, unit):
    field = ocean()["sst"].drop_vars(["lat", "lon"]).rename(lat="y", lon="x")
    degrees = xr.DataArray(np.random.default_rng(0).uniform(-80, 80, (6, 8)), dims=("y", "x"))
    rotated = "y", np.arange(6.0), {"standard_name": "grid_latitude", "units": "degrees"}
    field = field.assign_coords({"y": rotated, name: (unit * degrees.T).assign_attrs(attrs)})
    weights = np.cos(np.radians(degrees))
    assert_same_eofs(cli, write(field), "--feature-weights", "coslat", field=field, weights=weights)


@pytest.mark.parametrize(
    "stored",
    [
        lambda area: area.T,
        lambda area: area.expand_dims(time=1),
        lambda area: area.rename(lat="latitude", lon="longitude"),
    ],
)
@pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
def test_areas_from_another_file(cli, stored):
    data, options = ocean(), ("--feature-weights", "fixed.nc::area")
    write(stored(data["area"]), "fixed.nc")
    assert_same_eofs(cli, write(data["sst"]), *options, field=data["sst"], weights=data["area"])

    write(stored(data["area"][::-1]), "fixed.nc")
    flipped = cli("fit", "sst.nc", *options, "--json").summary["explained_variance"]
    assert flipped == streampca.fit(data, feature_weights=data["area"]).explained_variance.tolist()

    write(stored(data["area"].assign_coords(lat=data["lat"] + 1)), "fixed.nc")
    assert "[0] = -74.0, not -75.0" in cli("fit", "sst.nc", *options, status=1).stderr


def test_a_weight_for_each_latitude(cli):
    data = ocean().assign(gw=("lat", np.arange(1.0, 7)))
    weights = data["gw"] + 0 * data["lon"]
    options = "--feature-weights", "gw"
    assert_same_eofs(cli, write(data), *options, field=data["sst"], weights=weights)


@pytest.mark.parametrize("outside", [False, 0, np.nan])
def test_values_outside_a_region_are_never_an_error(cli, outside):
    data = ocean()
    inside = (data["lat"] < 0) & (data["lon"] < 200)
    data["basin"] = (
        inside if outside is False else inside.astype(type(outside)).where(inside, outside)
    )
    data["sst"][3, -1, :2], data["area"][-1] = [np.inf, np.nan], -1
    options = "-d", "sst", "--features", "basin", "--feature-weights", "area"
    field, weights = data["sst"].where(inside), data["area"].where(inside)
    assert_same_eofs(cli, write(data), *options, field=field, weights=weights)


def cloudy():
    data = ocean()
    data["sst"][0, 0, 3] = data["sst"][9, 5, 5] = data["sst"][9, 0, 3] = np.nan
    return data


def test_land_is_left_out_with_a_notice(cli):
    (notice,) = cli("fit", write(ocean()), "-k", 2, "--json").summary["warnings"]
    assert (
        "4 of 48 features are missing in every sample" in notice and "lat=-15.0, lon=45.0" in notice
    )


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("row", [0, 23])
def test_any_other_gap_is_an_error(cli, solver, row):
    data = ocean()
    data["sst"][row, 5, 1] = np.nan
    stderr = cli("fit", write(data), "-k", 2, "--solver", solver, status=1).stderr
    assert f"sst.nc, row {row}, column 41 (lat=75.0, lon=45.0) is missing" in stderr


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("rule", ["drop-features", "drop-samples", "mean"])
def test_rules_for_gaps(cli, solver, rule):
    sst = cloudy()["sst"]
    field, notice = {
        "drop-features": (sst.where(sst.notnull().all("time")), "6 of 48 features have gaps"),
        "drop-samples": (sst.drop_isel(time=[0, 9]), "2 samples have gaps"),
        "mean": (sst.fillna(sst.mean("time")), "4 of 48 features are missing"),
    }[rule]
    assert_same_eofs(cli, write(sst), "--missing", rule, "--solver", solver, field=field)
    assert notice in " ".join(streampca.inspect("model.h5")["warnings"])


def test_new_gaps_follow_the_models_rule(cli):
    clear, gappy = ocean(seed=1)["sst"], cloudy()["sst"]
    write(clear, "clear.nc")
    write(gappy, "gappy.nc")
    for rule in ("error", "drop-features", "drop-samples", "mean"):
        cli("fit", "clear.nc", "--missing", rule, "-k", 2, "-o", f"{rule}.h5")
    for rule in ("error", "drop-features"):
        stderr = cli("transform", "gappy.nc", "-m", f"{rule}.h5", "-o", "s.nc", status=1).stderr
        assert "gappy.nc, row 0, column 3 (lat=-75.0, lon=135.0)" in stderr
    scores = Model.load("drop-samples.h5").transform("gappy.nc")
    assert_array_equal(np.flatnonzero(np.isnan(scores).any(axis=1)), [0, 9])
    model = Model.load("mean.h5")
    assert_allclose(model.transform("gappy.nc"), model.transform(gappy.fillna(clear.mean("time"))))
    assert_allclose(model.transform(clear.fillna(1e30)), model.transform(clear))


def test_land_that_differs_between_files(cli):
    first, second = ocean(), ocean("2002-01-01", seed=1)
    second["sst"][:, 0, 0] = np.nan
    paths = write(first, "1.nc"), write(second, "2.nc")
    for inputs in (paths, paths[::-1]):
        assert "2.nc, row 0, column 0" in cli("fit", *inputs, "-k", 2, status=1).stderr


def test_lengths_of_months_as_frequencies(cli):
    years = [ocean(f"{year}-01-01", 12, seed=year) for year in (2000, 2001)]
    years = [year.assign(days=year["time"].dt.days_in_month) for year in years]
    paths = [write(year, f"{index}.nc") for index, year in enumerate(years)]
    summary = cli("fit", *paths, "--sample-weights", "days", "-k", 3, "--json").summary
    both = xr.concat([year[["sst", "days"]] for year in years], "time")
    rows = both["sst"].stack(cell=["lat", "lon"]).dropna("cell").values
    assert summary["n_samples"] == 366 + 365
    assert_allclose(summary["explained_variance"], svd(rows.repeat(both["days"], 0), 3).variances)


def test_weights_are_applied_when_statistics_are_solved(cli):
    paths = [write(ocean(f"{year}-01-01", seed=year), f"{year}.nc") for year in (2000, 2002)]
    for path in paths:
        cli("accumulate", path, "-o", "stats.h5", "--update")
    for weights in ("coslat", "area"):
        options = "--feature-weights", weights, "--standardize", "-k", 3, "--json"
        solved, fitted = cli("solve", "stats.h5", *options), cli("fit", *paths, *options)
        assert_allclose(solved.summary["explained_variance"], fitted.summary["explained_variance"])
