"""Stored values mean what xarray says they mean, in each of its formats."""

import netCDF4
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca.types import Span
from tests.field_files import ocean
from tests.support import svd

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory

FORMATS = {
    "netcdf4": lambda data, path: data.to_netcdf(path, engine="netcdf4"),
    "h5netcdf": lambda data, path: data.to_netcdf(path, engine="h5netcdf"),
    "netcdf3": lambda data, path: data.to_netcdf(path, engine="scipy", unlimited_dims=["time"]),
    "zarr2": lambda data, path: data.to_zarr(path, zarr_format=2, consolidated=False),
    "zarr3": lambda data, path: data.to_zarr(path, zarr_format=3, consolidated=False),
}
ENCODINGS = {
    "float64": {},
    "float32 with a fill": {"dtype": "f4", "_FillValue": 1e20},
    "missing_value": {"dtype": "f4", "_FillValue": None, "missing_value": -9.96921e36},
    "integers": {"dtype": "i2", "_FillValue": -999},
    "packed": {"dtype": "i2", "scale_factor": 0.001, "add_offset": 15.0, "_FillValue": -32767},
    "packed, zero as fill": {"dtype": "i4", "scale_factor": 1e-6, "_FillValue": 0},
    "offset alone": {"dtype": "f4", "add_offset": 273.15, "_FillValue": -1.0},
    "unsigned": {"dtype": "i1", "_Unsigned": "true", "scale_factor": 0.1, "_FillValue": -1},
}


def write(data, kind, name="data", **encoding):
    data, path = data.copy(), f"{name}.zarr" if "zarr" in kind else f"{name}.nc"
    data["sst"].encoding = encoding
    FORMATS[kind](data, path)
    return path


def read(path):
    return xr.load_dataset(path, **{"consolidated": False} if path.endswith("zarr") else {})


def decoded(data, **options):
    source = streampca.open_source(data, **options).source
    return source.read_rows(Span(0, source.shape[0]))


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_decoding(kind, encoding):
    path = write(ocean(), kind, **ENCODINGS[encoding])
    expected = read(path)["sst"].values.reshape(24, -1)
    assert_allclose(expected, ocean()["sst"].values.reshape(24, -1), atol=0.5)
    assert_allclose(decoded(path), expected, rtol=1e-6)


def test_each_file_has_its_own_packing(cli):
    paths = [
        write(ocean(f"{2000 + 2 * i}-01-01", seed=i), kind, str(i), **ENCODINGS[encoding])
        for i, (kind, encoding) in enumerate(zip(FORMATS, [*ENCODINGS][3:], strict=True))
    ]
    field = xr.concat([read(path)["sst"] for path in paths], "time")
    cli("fit-transform", *paths, "-k", 3, "-o", "pcs.nc")
    expected = svd(field.stack(cell=["lat", "lon"]).dropna("cell"), 3).scores
    assert_allclose(xr.load_dataset("pcs.nc")["scores"], expected, atol=1e-4)


@pytest.mark.parametrize("kind", FORMATS)
def test_zero_is_a_value_where_no_fill_is_declared(kind):
    data = xr.Dataset({"sst": (("time", "x"), np.arange(6, dtype="i2").reshape(3, 2))})
    assert_array_equal(decoded(write(data, kind)), data["sst"])


@pytest.mark.parametrize("form", ["NETCDF4", "NETCDF3_CLASSIC"])
@pytest.mark.parametrize(
    ("dtype", "attrs", "gaps"),
    [
        ("i2", {"missing_value": np.array([-1, -2], "i2")}, [-1, -2]),
        ("i2", {"_FillValue": np.int16(-1), "missing_value": np.int16(-2)}, [-1, -2]),
        ("f4", {"missing_value": 1e20}, [1e20]),
        ("f8", {"missing_value": np.float32(1e20)}, [1e20, np.float32(1e20)]),
        ("f4", {"missing_value": "-999.9"}, [-999.9]),
        ("f4", {"missing_value": "-9999.f"}, [-9999]),
        ("f4", {"missing_value": "none"}, [netCDF4.default_fillvals["f4"]]),
    ],
)
def test_fill_values_as_other_programs_write_them(form, dtype, attrs, gaps):
    with netCDF4.Dataset("data.nc", "w", format=form) as file:
        file.createDimension("time", 1)
        file.createDimension("x", 1 + len(gaps))
        variable = file.createVariable(
            "v", dtype, ("time", "x"), fill_value=attrs.get("_FillValue")
        )
        variable[0] = [7, *gaps]
        variable.setncatts({key: value for key, value in attrs.items() if key != "_FillValue"})
    assert_array_equal(decoded("data.nc"), [[7, *[np.nan] * len(gaps)]])


@pytest.mark.parametrize("options", [{}, {"mask_and_scale": False}, {"chunks": {"time": 5}}])
def test_an_open_data_array_is_decoded_once(options):
    path = write(ocean(), "netcdf4", **ENCODINGS["packed"])
    with xr.open_dataset(path, **options) as data:
        assert_allclose(decoded(data["sst"]), decoded(path), rtol=1e-12)


@pytest.mark.parametrize("kind", FORMATS)
def test_axes_by_name(cli, kind):
    data = ocean()
    expected = svd(data["sst"].stack(cell=["lat", "lon"]).dropna("cell"), 3).variances
    write(data, kind, "first")
    FORMATS["netcdf4" if kind == "netcdf3" else kind](data.transpose("lat", ..., "time"), "last")
    summary = cli("fit", "last", "--sample-axes", "time", "-k", 3, "--json").summary
    assert_allclose(summary["explained_variance"], expected)


@pytest.mark.parametrize("kind", FORMATS)
def test_two_variables_need_a_choice(cli, kind):
    data = ocean()
    path = write(data.assign(salt=2 * data["sst"]), kind)
    listing = cli("fit", path, status=1).stderr.partition("from: ")[2]
    assert "salt (24, 6, 8)" in listing and "sst (24, 6, 8)" in listing and "lat" not in listing


def test_a_variable_in_a_group():
    ocean().to_netcdf("data.nc", group="model/ocean")
    samples = streampca.open_source("data.nc", sample_axes="time")
    assert_array_equal(samples.features.latitudes()[:, 0], ocean()["lat"])


@pytest.mark.parametrize("kind", ["netcdf4", "netcdf3", "zarr3"])
def test_names_of_stations(cli, kind):
    def stations(*names):
        return xr.Dataset({"sst": (("time", "station"), np.eye(3))}, {"station": list(names)})

    paths = write(stations("Oslo", "Tromsø", "Å"), kind, "a"), write(stations(*"ABC"), kind, "b")
    assert list(streampca.fit(paths[0]).to_xarray()["station"]) == ["Oslo", "Tromsø", "Å"]
    assert "station[0] = 'A', not 'Oslo'" in cli("fit", *paths, status=1).stderr
