"""What the NetCDF user guide and CF say of values and coordinates, by path and as open objects."""

import os
import warnings

import h5netcdf
import h5py
import netCDF4
import numpy as np
import pytest
import scipy.io
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import InputError, StreamPCAWarning
from tests.field_files import ocean
from tests.storage.reading import labels_of, values_of
from tests.support import planted, svd

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory

DATA = planted(12, 4, offset=5)
DEGREES = np.array([0.0, 20, 50, 80])
FORMS = "NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_DATA"


def create(form="NETCDF4", **dims):
    file = netCDF4.Dataset("x.nc", "w", format=form)
    for dim, length in ({"time": None, "x": 4} | dims).items():
        file.createDimension(dim, length)
    return file


def add(group, name, dims, values, dtype="f8", **attrs):
    variable = group.createVariable(name, dtype, dims)
    variable[: len(values)] = values
    variable.setncatts(attrs)


def assert_weighted_by_latitude(data, **options):
    model = streampca.fit(data, feature_weights="coslat", **options)
    assert_allclose(model.explained_variance, svd(DATA * np.cos(np.radians(DEGREES)) ** 0.5)[0])


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("dtype", ["i2", "i4", "f4"])
def test_a_step_that_was_never_written_is_a_gap(form, dtype):
    with create(form) as file:
        add(file, "time", ("time",), np.arange(13), "i4")
        add(file, "v", ("time", "x"), (100 * DATA).round(), dtype)
    with netCDF4.Dataset("x.nc") as file:
        for given in ("x.nc", file, file["v"]):
            assert_array_equal(values_of(given), [*(100 * DATA).round(), [np.nan] * 4])
            assert labels_of(given) == {"time": list(range(13))}
        assert file["v"].mask and file["v"].scale
    advice = "default fill value" if dtype != "f4" else "missing"
    with pytest.raises(InputError, match=f"row 12.*{advice}"):
        streampca.fit("x.nc")


def test_a_saturated_pixel_in_plain_hdf5_is_a_value():
    with h5py.File("x.h5", "w") as file:
        frames = file.create_dataset("frames", data=np.array([[1, 65535]], "u2"))
        frames.dims[0].label, frames.dims[1].label = "frame", "pixel"
    assert values_of("x.h5").tolist() == [[1, 65535]]


@pytest.mark.parametrize(
    "attrs",
    [
        {"valid_range": np.array([0, 999], "i2")},
        {"valid_max": np.int16(999), "scale_factor": 0.01, "add_offset": 3.0},
        {"valid_max": np.int16(999), "scale_factor": -0.01},
        {"valid_range": np.array([0, 9.99], "f4"), "scale_factor": np.float32(0.01)},
        {"valid_range": np.array([0, -30000], "i2"), "_Unsigned": "true"},
    ],
)
def test_values_outside_the_valid_range(attrs):
    stored = (100 * DATA).astype("i2")
    stored[0, 0] = 999

    def write():
        with create() as file:
            add(file, "v", ("time", "x"), stored, "i2", **attrs)

    write()
    with warnings.catch_warnings(action="error"):
        streampca.fit("x.nc")
    stored[7, 2] = -20 if "_Unsigned" in attrs else 1000
    write()
    field = xr.load_dataset("x.nc")["v"]
    for given in ("x.nc", field):
        with pytest.raises(InputError, match=r"row 7, column 2 .*outside its valid_.*valid-range"):
            streampca.fit(given)
        kept = streampca.fit(given, accept="valid-range")
        assert np.isfinite(kept.transform(given)).all()
        with pytest.warns(StreamPCAWarning) as seen:
            model = streampca.fit(given, missing="drop-samples")
            assert np.isnan(model.transform(given)).any(axis=1).nonzero()[0].tolist() == [7]
        assert "1 samples have gaps" in str(seen[0].message)
        assert_allclose(kept.explained_variance, svd(field)[0], rtol=1e-5)
        assert_allclose(model.explained_variance, svd(np.delete(field, 7, 0))[0], rtol=1e-5)


def test_a_valid_range_holds_in_a_large_input(cli):
    values = np.ones((2**22, 4), "f4")
    values[-1, 2] = -1
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("X", data=values).attrs["valid_min"] = 0.0
    assert "row 4194303, column 2" in cli("fit", "x.h5", status=1).stderr


def test_zarr_2_with_zero_as_its_fill_value():
    counts = np.arange(48).reshape(12, 4) % 7
    attrs = {"_ARRAY_DIMENSIONS": ["time", "x"]}
    zarr.create_array("x.zarr", data=counts, zarr_format=2, fill_value=0, attributes=attrs)
    for rule in ("error", "mean"):
        with pytest.raises(InputError, match=r"--nodata 0.*--accept zero-fill"):
            streampca.fit("x.zarr", missing=rule)
    as_values = streampca.fit("x.zarr", n_components=2, accept="zero-fill")
    assert_allclose(as_values.explained_variance, svd(counts, 2).variances)
    gappy = np.where(counts == 0, np.nan, counts)
    filled = np.where(counts == 0, np.nanmean(gappy, axis=0), counts)
    as_gaps = streampca.fit("x.zarr", n_components=2, nodata=0, missing="mean")
    assert_allclose(as_gaps.explained_variance, svd(filled, 2).variances)


def test_coordinates_in_the_groups_above():
    with create() as file:
        add(file, "time", ("time",), np.arange(12))
        add(file.createGroup("grid"), "phi", ("x",), DEGREES, units="degrees_north")
        add(file.createGroup("a/b"), "v", ("time", "x"), DATA, coordinates="../../grid/phi")
        file.createGroup("own").createDimension("time", 3)
        add(file["own"], "v", ("time", "x"), DATA[:3])
    with netCDF4.Dataset("x.nc") as file:
        for given, name in (("x.nc", "a/b/v"), (file["a"], None), (file["a/b/v"], None)):
            assert labels_of(given, dataset=name) == {"time": [*range(12)], "phi": [*DEGREES]}
            assert_weighted_by_latitude(given, dataset=name)
    assert labels_of("x.nc", dataset="own/v") == {}


@pytest.mark.parametrize(
    "attrs",
    [
        *({"units": units} for units in ("degreeN", "degreesN", "degree_N", "Degrees North")),
        {"standard_name": "latitude", "units": "degrees"},
    ],
)
def test_a_declared_latitude_outranks_a_name(attrs):
    coords = {"lat": np.arange(4), "phi": ("lat", DEGREES, attrs)}
    assert_weighted_by_latitude(xr.DataArray(DATA, coords, ("time", "lat")))


def test_metres_are_no_latitude():
    field = xr.DataArray(DATA, {"lat": ("lat", DEGREES, {"units": "km"})}, ("time", "lat"))
    with pytest.raises(InputError, match="needs a latitude"):
        streampca.fit(field, feature_weights="coslat")


@pytest.mark.parametrize("drift", [0, 0.1])
def test_a_latitude_that_is_stored_for_each_time(drift):
    dims, grid = ("Time", "south_north", "west_east"), DEGREES + drift * np.arange(12)[:, None]
    with create(Time=None, south_north=2, west_east=2) as file:
        add(file, "T2", dims, DATA.reshape(12, 2, 2), coordinates="XLONG XLAT")
        add(file, "XLAT", dims, grid.reshape(12, 2, 2), units="degree_north")
    if not drift:
        assert_weighted_by_latitude("x.nc")
        return
    with pytest.raises(InputError, match="needs a latitude"):
        streampca.fit("x.nc", feature_weights="coslat")


def test_a_classic_file_with_awkward_names():
    with create("NETCDF3_CLASSIC", höhe=4) as file:
        file.setncatts({"mode": "w", "variables": "all", "dimensions": 2, "fp": "", "data": 1.0})
        add(file, "température", ("time", "höhe"), DATA, data="raw", units="°C")
        add(file, "höhe", ("höhe",), DEGREES)
    assert_array_equal(values_of("x.nc", dataset="température"), DATA)
    assert labels_of("x.nc") == {"höhe": [*DEGREES]}
    with open("x.nc", "r+b") as file:  # as a stream leaves the number of records
        file.seek(4)
        file.write(b"\xff" * 4)
    assert_array_equal(values_of("x.nc"), DATA)
    os.truncate("x.nc", 40)
    with pytest.raises(InputError, match="ends within its header"):
        streampca.fit("x.nc")


OPENERS = {
    "netCDF4": netCDF4.Dataset,
    "h5netcdf": h5netcdf.File,
    "h5py": h5py.File,
    "h5py to write": lambda path: h5py.File(path, "r+"),
    "xarray": xr.open_dataset,
    "xarray undecoded": lambda path: xr.open_dataset(path, decode_cf=False),
    "xarray with all coordinates": lambda path: xr.open_dataset(path, decode_coords="all"),
    "xarray tree": xr.open_datatree,
    "scipy": lambda path: scipy.io.netcdf_file(path, mmap=False),
}


@pytest.mark.parametrize("library", OPENERS)
def test_an_open_file_is_read_as_its_path_is(library):
    packing = {"dtype": "i2", "scale_factor": 0.001, "add_offset": 15.0, "_FillValue": -1}
    engine = "scipy" if library == "scipy" else "netcdf4"
    ocean().to_netcdf("x.nc", engine=engine, encoding={"sst": packing})
    values, labels = values_of("x.nc"), labels_of("x.nc")
    with OPENERS[library]("x.nc") as file:
        for given in (file, [file], *([] if library == "scipy" else [file["sst"]])):
            assert_allclose(values_of(given), values, rtol=1e-12)
            assert {name: labels_of(given)[name] for name in labels} == labels


def test_one_step_at_a_time(cli):
    field = ocean()["sst"].fillna(0)
    model = streampca.fit(field, "model.h5", n_components=2)
    scores = model.transform(field)
    assert_allclose(model.transform(field[3]), scores[3])
    assert_allclose(model.transform(field[3].values), scores[3])
    assert_allclose(model.transform(field[3, ::-1]), scores[3])  # matched by its latitudes

    for step in range(5):
        field[step].to_netcdf(f"step{step}.nc")
    cli("transform", "step*.nc", "-m", "model.h5", "-o", "pcs.nc")
    found = xr.load_dataset("pcs.nc")["scores"]
    assert_allclose(found, scores[:5])
    assert_array_equal(found["time"], field["time"][:5])
    for axes in ([], ["--sample-axes", "time"]):
        summary = cli("fit", "step*.nc", *axes, "-k", 2, "--json").summary
        assert_allclose(summary["explained_variance"], svd(field[:5], 2).variances)
    assert "--sample-axes" in cli("fit", "step0.nc", status=1).stderr


def test_files_that_netcdf4_has_joined():
    for number in range(2):
        with create("NETCDF4_CLASSIC") as file:
            add(file, "time", ("time",), 12 * number + np.arange(12))
            add(file, "v", ("time", "x"), DATA, scale_factor=1.0 + number)
        os.rename("x.nc", f"{number}.nc")
    with netCDF4.MFDataset("?.nc") as joined:
        for given in (joined, joined["v"]):
            assert_array_equal(values_of(given), [*DATA, *2 * DATA])
