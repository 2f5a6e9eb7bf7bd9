"""Coordinates travel from the inputs to the outputs, and inputs that differ in them are refused."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from tests.field_files import ocean

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory


def write(data, path, **time):
    data = data.copy()
    data["time"].encoding = time
    (data.to_zarr if path.endswith(".zarr") else data.to_netcdf)(path)
    return path


@pytest.mark.parametrize("output", ["pcs.nc", "pcs.zarr"])
@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
def test_times_in_different_units(cli, output, calendar):
    units = [
        {"units": "days since 2000-01-01", "dtype": "i4"},
        {"units": "hours since 1900-01-01 06:00:00", "dtype": "f8"},
        {"units": "days since 2003-12-30T12:00:00", "dtype": "f4"},
        {"units": "seconds since 1970-01-01", "dtype": "i8"},
    ]
    parts = [ocean(f"{2000 + 2 * i}-01-01", seed=i, calendar=calendar) for i in range(4)]
    names = "0.nc", "1.zarr", "2.nc", "3.nc"
    paths = [
        write(part, name, **time) for part, name, time in zip(parts, names, units, strict=True)
    ]
    cli("fit-transform", *paths, "-k", 2, "-o", output, "--diagnostics")
    result = xr.load_dataset(output)
    assert_array_equal(result["time"], np.concatenate([part["time"] for part in parts]))
    assert result["scores"].dims == ("time", "mode") and result["q"].dims == ("time",)
    assert list(result["mode"]) == [1, 2]


@pytest.mark.parametrize(
    "second",
    [
        {"units": "hours since 0001-01-01 00:00:00", "calendar": "standard", "dtype": "f8"},
        {"units": "nanoseconds since 1970-01-01", "dtype": "i8"},
        {"units": "minutes since 2002-01-01 00:00:00+02:00"},
    ],
)
def test_unusual_origins_and_steps(cli, second):
    parts = ocean(), ocean("2002-01-01", seed=1)
    paths = write(parts[0], "0.nc"), write(parts[1], "1.nc", **second)
    cli("fit-transform", *paths, "-k", 2, "-o", "pcs.nc")
    found = xr.load_dataset("pcs.nc")["time"].dt.strftime("%F %T")
    assert list(found) == [t for part in parts for t in part["time"].dt.strftime("%F %T")]


def test_calendars_that_cannot_be_joined(cli):
    paths = write(ocean(), "0.nc"), write(ocean("2002-01-01", calendar="360_day"), "1.nc")
    assert "calendars" in cli("fit-transform", *paths, "-o", "pcs.nc", status=1).stderr


def test_times_that_two_files_share_are_noticed(cli):
    paths = write(ocean(), "0.nc"), write(ocean("2001-12-01", seed=1), "1.nc")
    assert "such as 2001-12-01" in cli("fit-transform", *paths, "-o", "s.nc", status=1).stderr


@pytest.mark.parametrize("output", ["pcs.nc", "pcs.zarr"])
def test_an_ensemble(cli, output):
    members = xr.concat([ocean(seed=seed)["sst"] for seed in range(3)], "member")
    lead = np.arange(24).astype("m8[h]").astype("m8[ns]")
    members = members.assign_coords(member=["r1", "r2", "r10"], lead=("time", lead))
    members = members.assign_coords(spun_up=("member", [True, False, True]))
    options = "--sample-axes", "time,member", "-k", 2, "--save-model", "model.h5"
    cli("fit-transform", write(members, "members.nc"), *options, "-o", output)
    scores = xr.load_dataset(output)["scores"]
    assert scores.dims == ("time", "member", "mode")
    for name in ("time", "member", "lead", "spun_up"):
        xr.testing.assert_equal(scores[name], members[name])
    alone = streampca.Model.load("model.h5").transform(write(members[1], "r2.nc"))
    assert_allclose(scores.sel(member="r2"), alone)


def test_cells_as_the_samples(cli):
    data = ocean()
    options = "--sample-axes", "lat,lon", "--missing", "drop-samples", "--save-model", "model.h5"
    cli("fit-transform", write(data, "sst.nc"), *options, "-k", 2, "-o", "maps.nc")
    maps, model = xr.load_dataset("maps.nc")["scores"], streampca.Model.load("model.h5")
    assert_array_equal(maps.sel(mode=1).isnull(), data["area"].isnull())
    assert_array_equal(xr.decode_cf(model.to_xarray())["time"], data["time"])


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_data_arrays_in_memory(calendar):
    parts = [ocean(f"{year}-01-01", seed=year, calendar=calendar)["sst"] for year in (2000, 2002)]
    with pytest.warns(UserWarning, match="missing in every sample"):
        model = streampca.fit_transform(parts, "pcs.nc", feature_weights="coslat", n_components=2)
    assert_array_equal(xr.load_dataset("pcs.nc")["time"], xr.concat(parts, "time")["time"])
    xr.testing.assert_equal(model.to_xarray()["lat"], parts[0]["lat"])
    model.to_xarray().to_netcdf("eofs.nc")
    assert xr.load_dataset("eofs.nc")["lat"].units == "degrees_north"


@pytest.mark.parametrize(
    "change",
    [
        lambda data: data.sortby("lat", ascending=False),
        lambda data: data.assign_coords(lon=(data["lon"] + 180) % 360 - 180).sortby("lon"),
        lambda data: data.transpose("time", "lon", ...),
        lambda data: data.rename(lat="y").sortby("y", ascending=False),
        lambda data: data.sortby("lat", ascending=False).expand_dims("z", 1),
        lambda data: data.rename(lat="y").sortby("y", ascending=False).expand_dims("z", 1),
    ],
)
def test_one_grid_in_another_order(cli, change):
    first, second = ocean()["sst"], ocean("2002-01-01", seed=1)["sst"]
    paths = write(first, "a.nc"), write(change(second), "b.nc")
    cli("fit", "a.nc", write(second, "plain.nc"), "-k", 2, "-o", "expected.h5")
    cli("fit", *paths, "-k", 2, "-o", "fitted.h5")
    for index, path in enumerate(paths):
        cli("accumulate", path, "-o", f"{index}.h5")
    cli("solve", "0.h5", "1.h5", "-k", 2, "-o", "merged.h5")
    expected = streampca.Model.load("expected.h5").transform("plain.nc")
    for model in ("expected.h5", "fitted.h5", "merged.h5"):
        np.testing.assert_allclose(
            streampca.Model.load(model).transform("b.nc"), expected, atol=1e-9
        )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.assign_coords(lon=data["lon"] + 1), "lon[0] = 1.0, not 0.0"),
        (lambda data: data.drop_vars("lon").isel(lon=slice(7)), "42 features, not 48"),
        (
            lambda data: data.assign_coords(lat=data["lat"] + 1).rename(lat="y"),
            "= -74.0, not -75.0",
        ),
    ],
)
def test_another_grid_is_refused(cli, change, message):
    paths = write(ocean()["sst"], "a.nc"), write(change(ocean()["sst"]), "b.nc")
    cli("fit", paths[0], "-k", 2, "-o", "model.h5")
    for index, path in enumerate(paths):
        cli("accumulate", path, "-o", f"{index}.h5")
    for command in ("fit a.nc b.nc", "transform b.nc -m model.h5", "merge 0.h5 1.h5"):
        assert message in cli(*command.split(), "-o", "out.h5", status=1).stderr


def test_one_grid_in_two_precisions(cli):
    data = ocean().assign_coords(lon=np.linspace(0.1, 359.9, 8))
    rounded = ocean("2002-01-01").assign_coords(lon=data["lon"].astype("f4"))
    summary = cli("fit", write(data, "a.nc"), write(rounded, "b.nc"), "-k", 2, "--json").summary
    assert summary["n_samples"] == 48
