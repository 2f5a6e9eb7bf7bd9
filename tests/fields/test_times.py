"""Times keep their meaning when inputs are joined, and samples that come twice are noticed."""

import anndata
import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import streampca
from streampca import InputError
from streampca.data import repeats, times
from streampca.data.labels import Label
from tests.field_files import cells, ocean
from tests.support import planted


def write(path, units, values, dtype="i8"):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 2)
        file.createVariable("v", "f8", ("time", "x"))[:] = planted(len(values), 2)
        file.createVariable("time", dtype, ("time",))[:] = values
        file["time"].units = units
    return path


@pytest.mark.parametrize(
    ("units", "hours"),
    [
        ("hours since 2000-01-01 6", 7),
        ("hours since 2000-1-1T06", 7),
        ("hours since 2000-01-01  06:30", 7.5),
        ("Hours  since  2000-01-01 06:00:00.0 UTC", 7),
        ("hr since 2000-01-01 00:00:00 -6:00", 7),
        ("hours since 2000-01-01 06:00:00 0:00", 7),
        ("d since 2000-01", 24),
        ("weeks since 1999-12-25", 0),
    ],
)
def test_units_as_udunits_allows_them(units, hours):
    wanted = {"units": "hours since 2000-01-01"}
    assert times.converted(np.array([1]), {"units": units}, wanted).tolist() == [hours]


@pytest.mark.parametrize(
    "units", ["months since 2000-01-01", "days since 2000-01-01 noon", "days since 2000-02-30"]
)
def test_units_that_cannot_be_placed(cli, units):
    paths = write("0.nc", "days since 1990-01-01", [0, 1]), write("1.nc", units, [0, 1])
    assert cli("fit", *paths, "--json").summary["n_samples"] == 4
    with pytest.raises(InputError, match=units):
        streampca.fit_transform(paths, "pcs.nc")


def test_nanoseconds_stay_exact(cli):
    write("0.nc", "nanoseconds since 1970-01-01", [10**18 + 1, 10**18 + 2])
    write("1.nc", "nanoseconds since 2020-01-01 00:00:00.000000005", [1, 2])
    write("2.nc", "days since 2021-01-01", [0.25], "f4")
    cli("fit-transform", "?.nc", "-o", "pcs.nc")
    expected = xr.concat([xr.load_dataset(f"{n}.nc") for n in range(3)], "time")["time"]
    assert_array_equal(xr.load_dataset("pcs.nc")["time"], expected)


@pytest.mark.parametrize("scalar_step", [True, False])
def test_a_forecast_keeps_both_of_its_times(cli, scalar_step):
    parts = [ocean(f"{year}-01-01", 12, year)["sst"].fillna(0) for year in (2000, 2001)]
    lead = np.timedelta64(6, "h").astype("m8[ns]")
    for number, part in enumerate(parts):
        step = lead if scalar_step else ("time", [lead] * 12)
        parts[number] = part.assign_coords(valid_time=part["time"] + lead, step=step)
        parts[number].to_netcdf(f"{number}.nc")
    for inputs in ("?.nc", parts):
        streampca.fit_transform(inputs, "pcs.nc", n_components=2, overwrite=True)
        for name in ("time", "valid_time"):
            assert_array_equal(xr.load_dataset("pcs.nc")[name], xr.concat(parts, "time")[name])


@pytest.mark.parametrize("names", [("time", "valid_time"), ("valid_time", "time")])
def test_a_series_whose_time_axis_was_renamed(cli, names):
    parts = [ocean(start, 12)["sst"].fillna(0) for start in ("2000-01-01", "2000-12-01")]
    for number, name in enumerate(names):
        parts[number].rename(time=name).to_netcdf(f"{number}.nc")
    assert "such as 2000-12-01" in cli("fit", "?.nc", status=1).stderr
    cli("fit-transform", "?.nc", "-k", 2, "-o", "pcs.nc", "--repeats", "count")
    for name in names:
        winter = cli("fit", "?.nc", "--select", f"{name}.month=1:2", "-k", 1, "--json")
        assert winter.summary["n_samples"] == 4
    assert_array_equal(xr.load_dataset("pcs.nc")[names[0]], xr.concat(parts, "time")["time"])


def test_a_fit_names_a_time_that_repeats(cli):
    write("0.nc", "days since 2001-03-01", [0, 1, 2])
    write("1.nc", "hours since 2001-03-02", [48, 24, 0])
    with pytest.raises(InputError, match=r"2 times of \S*1\.nc, such as 2001-03-0[23], are in"):
        streampca.fit("?.nc")


def test_barcodes_that_two_batches_share(cli):
    first, second = cells(20, seed=1), cells(20, seed=2)
    second.obs_names = [*second.obs_names[:19], "cell-1-5"]
    first.write_h5ad("0.h5ad")
    second.write_h5ad("1.h5ad")
    assert cli("fit", "?.h5ad", "-k", 2, "--json").summary["warnings"] == []
    cli("fit-transform", "?.h5ad", "-k", 2, "-o", "out.h5ad")
    expected = anndata.concat([first, second], index_unique="-").obs_names
    assert list(anndata.read_h5ad("out.h5ad").obs_names) == list(expected)


@settings(max_examples=40)
@given(st.lists(st.integers(-40, 40), max_size=60), st.sampled_from(["i8", "f4", "text"]))
def test_repeats_among_more_labels_than_are_held(numbers, kind):
    values = (
        np.array([f"n{n}" for n in numbers], object) if kind == "text" else np.array(numbers, kind)
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(repeats, "HELD", 8)
        patch.setattr("streampca.data.labels.PIECE", 3)
        batches = [*repeats.equal_pairs(Label.of(("x",), values))]
    found = sorted(pair for batch in batches for pair in zip(*batch, strict=True))
    again = np.flatnonzero(pd.Index(values).duplicated())
    assert found == [(at, np.flatnonzero(values[:at] == values[at])[-1]) for at in again]
