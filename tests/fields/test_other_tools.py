"""NetCDF output in the C library, and in programs that are built on it."""

import subprocess

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import streampca
from tests.field_files import ocean
from tests.support import planted


@pytest.fixture
def written(cli):
    field = ocean()["sst"].assign_coords(zone=("lat", list("ééttnn")))
    field["lat"].attrs["long_name"] = "Breite in °"
    field.to_netcdf("sst.nc")
    options = "-k", 3, "--diagnostics", "--save-model", "model.h5"
    cli("fit-transform", "sst.nc", *options, "-o", "pcs.nc")
    cli("inverse-transform", "pcs.nc", "-m", "model.h5", "-o", "field.nc")


def tool(*command):
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.netcdf_tools
def test_text_attributes_are_characters(written):
    """ncdump puts `string` before an attribute that nc_get_att_text refuses."""
    header = tool("ncdump", "-h", "field.nc")
    assert '\t\tlat:units = "degrees_north"' in header and "\t\ttime:units = " in header
    assert not [line for line in header.splitlines() if "string" in line and ":" in line]
    assert xr.load_dataset("field.nc")["lat"].long_name == "Breite in °"


def test_a_file_can_be_changed_in_place_and_still_be_ours(cli, written):
    with netCDF4.Dataset("pcs.nc", "a") as file:
        file["scores"].units = "K"
        file.createVariable("phase", "i1", ("time",))[:] = 1
    cli("inverse-transform", "pcs.nc", "-m", "model.h5", "-o", "again.nc")
    xr.testing.assert_equal(xr.load_dataset("again.nc"), xr.load_dataset("field.nc"))


@pytest.mark.netcdf_tools
def test_nco_cuts_by_date_and_averages(written):
    tool("ncatted", "-a", "title,global,c,c,modes", "field.nc")
    tool("ncwa", "-a", "time", "-d", "time,2000-03-01,2000-05-01", "field.nc", "spring.nc")
    expected = xr.load_dataset("field.nc")["reconstruction"][2:5].mean("time")
    assert_allclose(xr.load_dataset("spring.nc")["reconstruction"], expected)


@pytest.mark.parametrize("output", ["pcs.nc", "pcs.zarr"])
def test_labels_that_netcdf_has_no_type_or_room_for(cli, output):
    labels = {
        "half": np.arange(6, dtype="f2"),
        "flag": np.arange(6) > 2,
        "day": np.arange(6).astype("M8[D]"),
    }
    group = zarr.create_group("x.zarr")
    attrs = {"coordinates": " ".join(labels)}
    group.create_array("v", data=planted(6, 3), dimension_names=["mode", "x"], attributes=attrs)
    for name, values in labels.items():
        group.create_array(name, data=values, dimension_names=["mode"])
    cli("fit-transform", "x.zarr", "-k", 2, "-o", output)
    scores = xr.load_dataset(output)["scores"]
    assert scores.sizes == {"mode": 6, "component": 2} and scores["flag"].dtype == bool
    for name, values in labels.items():
        assert (scores[name].values == values).all()


def test_a_coordinate_of_categories(cli):
    kinds = pd.Categorical(["dry", "wet"] * 3)
    streampca.fit_transform(
        xr.DataArray(planted(6, 3), {"kind": ("t", kinds)}, ("t", "x")), "pcs.nc"
    )
    assert list(xr.load_dataset("pcs.nc")["kind"].values) == list(kinds)
