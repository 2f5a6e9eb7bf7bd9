"""What a file declares decides, and what would be a guess stops the job."""

import shutil

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy
import scipy.sparse
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import streampca
from streampca import InputError
from tests.field_files import ocean
from tests.support import planted, svd, write_h5

pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
DATA = planted(48, 6)
MONTHS = pd.date_range("2001-01-01", periods=49, freq="MS")


@pytest.fixture(autouse=True)
def _in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_fits(values, data, **options):
    model = streampca.fit(data, n_components=2, **options)
    assert model.n_samples == len(values)
    assert_allclose(model.explained_variance, svd(values, 2).variances, rtol=1e-6)
    return model


def as_release_2_wrote_it(path):
    with h5py.File(path, "a") as file:
        file.attrs["format_version"] = 2
        del file.attrs["checksums"]
    return streampca.Model.load(path)


def test_time_indexes_the_samples_wherever_it_lies():
    field = ocean()["sst"].fillna(0)
    field.transpose("lat", "time", "lon").to_netcdf("a.nc")
    for given in ("a.nc", field.transpose("lat", "lon", "time")):
        assert_fits(field, given)


def test_an_earlier_model_goes_on_taking_the_first_axis():
    square = xr.DataArray(DATA[:6], {"time": MONTHS[:6]}, ("x", "time"))
    streampca.fit(DATA[:6], "model.h5", n_components=2)
    assert_allclose(as_release_2_wrote_it("model.h5").transform(square), svd(DATA[:6], 2).scores)


@pytest.mark.parametrize(
    "data",
    [
        xr.DataArray(DATA, dims=("trial", "time")),
        ocean()["sst"].rename(time="band").drop_vars("band").transpose("lat", "lon", "band"),
    ],
)
def test_axes_in_doubt(data):
    with pytest.raises(InputError, match="--sample-axes"):
        streampca.fit(data)
    assert_fits(data.fillna(0), data.fillna(0), sample_axes=0)


def test_hyperspy_gives_the_axes_and_their_calibration():
    with h5py.File("a.hspy", "w") as file:
        file.attrs["file_format"] = "HyperSpy"
        file["Experiments/scan/data"] = DATA.reshape(6, 8, 6)
        file["Experiments/scan/learning_results/factors"] = DATA
        for number, (name, units) in enumerate([("y", "nm"), ("x", "nm"), ("Energy", "eV")]):
            axis = file.create_group(f"Experiments/scan/axis-{number}")
            axis.attrs.update(name=name, units=units, navigate=number < 2, offset=9.0, scale=0.5)
    model = assert_fits(DATA, "a.hspy")
    assert model.transform(DATA.reshape(6, 8, 6)).shape == (6, 8, 2)
    streampca.denoise("a.hspy", "clean.nc", model=model)
    clean = xr.load_dataset("clean.nc")
    assert_allclose(clean["Energy"], 9 + np.arange(6) / 2)
    assert (clean["x"].units, clean["reconstruction"].dims) == ("nm", ("y", "x", "Energy"))


@pytest.mark.parametrize("name", ["NoData", "_NoDataValue", "data ignore value", "GDAL_NODATA", ""])
def test_no_data(name):
    values = np.r_[DATA, np.full((3, 6), -9999)]
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("X", data=values).attrs[name or "note"] = "-9999"
    options = {} if name else {"nodata": -9999}
    assert_fits(DATA, "a.h5", missing="drop-samples", **options).save("model.h5")
    assert np.isnan(streampca.Model.load("model.h5").transform("a.h5")[-1]).all()


def test_no_data_in_a_sparse_matrix():
    values = scipy.sparse.csr_array(np.r_[DATA, np.full((3, 6), -1)])
    assert_fits(DATA, values, missing="drop-samples", nodata=-1)


def test_packed_values_outside_their_range():
    stored = np.rint(100 * DATA).astype("i2")
    stored[5, 1] = 30000
    with h5py.File("a.h5", "w") as file:
        attrs = {"scale_factor": 0.01, "_FillValue": np.int16(-999), "valid_max": np.int16(2000)}
        file.create_dataset("X", data=stored).attrs.update(attrs)
    assert_fits(np.delete(stored, 5, 0) / 100, "a.h5", missing="drop-samples")


def test_missing_genotype_calls_are_gaps():
    calls = np.random.default_rng(0).integers(0, 2, (9, 30, 2)).astype("i1")
    calls[3, 4] = -1
    dims = {"_ARRAY_DIMENSIONS": ["variants", "samples", "ploidy"]}
    zarr.open_group("g.vcz", mode="w", zarr_format=2).create_array(
        "call_genotype", data=calls, attributes=dims
    )
    assert_fits(np.delete(calls, 4, 1).sum(axis=2).T, "g.vcz", missing="drop-samples")


def stamped_at_the_end(rows):
    edges = np.c_[MONTHS[:-1], MONTHS[1:]][rows]
    time = ("time", edges[:, 1], {"bounds": "edges"})
    data = xr.Dataset({"z": (("time", "x"), DATA[rows]), "edges": (("time", "n"), edges)})
    data = data.assign_coords(time=time)
    data["time"].encoding["units"] = "days since 2001-01-01"
    return data


def test_bounds_say_which_month_it_is():
    stamped_at_the_end(slice(24)).to_netcdf("0.nc")
    xr.Dataset(
        {"z": (("time", "x"), DATA[24:])}, {"time": MONTHS[24:48] + pd.Timedelta("9D")}
    ).to_netcdf("1.nc")
    assert_fits(DATA[::12], "?.nc", select="time.month=1")
    assert_fits(DATA[:12], "?.nc", select="time=2001")
    model = streampca.fit_transform("?.nc", "s.nc", center_by="time.season")
    streampca.inverse_transform("s.nc", "back.nc", model=model)
    assert_allclose(xr.load_dataset("back.nc")["reconstruction"], DATA)


def test_an_earlier_model_goes_on_taking_the_stamps():
    stamped = stamped_at_the_end(slice(None))
    stamped.to_netcdf("a.nc")
    model = streampca.fit(stamped["z"], "model.h5", center_by="time.month")
    assert_allclose(
        as_release_2_wrote_it("model.h5").transform("a.nc"), model.transform(stamped["z"])
    )


def test_an_array_in_a_store_has_its_coordinates():
    ocean().to_zarr("a.zarr", consolidated=False)
    assert "lat" in streampca.fit("a.zarr/sst", n_components=1).to_xarray().coords


@pytest.mark.parametrize("base", [None, 2])
def test_variable_features_of_logarithms_are_scanpys(base):
    random = np.random.default_rng(0)
    rates = random.gamma(random.uniform(0.5, 9, 200), 1, (150, 200))
    cells = anndata.AnnData(scipy.sparse.csr_matrix(random.poisson(rates).astype(float)))
    scanpy.pp.log1p(cells, base=base)
    cells.write_h5ad("a.h5ad")
    kept = scanpy.pp.highly_variable_genes(cells, n_top_genes=30, inplace=False)["highly_variable"]
    assert_fits(cells.X.toarray()[:, kept], "a.h5ad", variable_features=30)


def test_categories_get_no_slope():
    plates = pd.DataFrame({"plate": pd.Categorical(np.arange(48) % 3)}).rename(index=str)
    with pytest.raises(InputError, match="--center-by"):
        streampca.fit(anndata.AnnData(DATA, plates), regress_out="plate")


def test_a_negative_total_is_refused():
    with pytest.raises(InputError, match="so is its sample's total"):
        streampca.fit(DATA - 1, normalize_total=1)
    rows = DATA[(DATA - 1).sum(axis=1) > 0] - 1
    options = {"normalize_total": 1, "select": "samples.total=0:"}
    assert_fits(rows / rows.sum(axis=1, keepdims=True), DATA - 1, **options)


@pytest.mark.parametrize("total", [0.99, 1, 1.0001])
def test_weights_that_are_shares(total):
    weights = np.full(48, total / 48)
    with pytest.raises(InputError, match=r"weights add up .*--ddof 0"):
        streampca.fit(DATA, sample_weights=weights)
    model = streampca.fit(DATA, sample_weights=weights, ddof=0)
    assert_allclose(model.explained_variance, svd(DATA, ddof=0).variances)


@pytest.mark.parametrize(
    "twice", ["-k 2 -k 3", "--join inner --join outer", "-o a.h5 -o b.h5", "--csv a=1 --csv a=2"]
)
def test_an_option_given_twice(cli, twice):
    assert "given" in cli("fit", "a.h5", *twice.split(), status=2).stderr


@pytest.mark.parametrize("suffix", ["npy", "csv"])
def test_scores_are_known_in_every_format(suffix):
    np.save("a.npy", DATA)
    pd.DataFrame(DATA).add_prefix("PC").to_csv("a.csv", index=False)
    model = streampca.fit_transform(f"a.{suffix}", f"scores.{suffix}")
    with pytest.raises(InputError, match="scores file that streampca wrote"):
        streampca.fit(f"*.{suffix}")
    with pytest.raises(InputError, match="another model"):
        streampca.inverse_transform(f"scores.{suffix}", "b.h5", model=streampca.fit(DATA[1:]))
    streampca.inverse_transform(f"scores.{suffix}", "b.h5", model=model)


def test_an_output_takes_no_model_with_it():
    streampca.fit_transform(write_h5("a.h5", DATA), "out.zarr", save_model="model.h5")
    with pytest.raises(InputError, match="outside each other"):
        streampca.fit_transform("a.h5", "out.zarr", save_model="out.zarr/m.h5", overwrite=True)
    before = shutil.copy("model.h5", "before.h5")
    with pytest.raises(streampca.StreamPCAError, match="would change the input"):
        streampca.fit_transform("a.h5", "model.h5", align_to="model.h5", overwrite=True)
    assert streampca.Model.load("model.h5") == streampca.Model.load(before)


def test_the_nearest_names_include_longer_ones():
    field = ocean()["sst"].rename(lat="latitude").assign_coords(alt=("time", np.arange(24)))
    with pytest.raises(InputError, match="did you mean 'latitude'"):
        streampca.fit(field, select="lat=0:")
