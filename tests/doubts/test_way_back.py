"""What comes back has the values, axes, units and labels of what went in."""

import datetime

import anndata
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import streampca
from streampca import InputError, StreamPCAWarning
from tests.field_files import ocean
from tests.support import planted, read_h5, svd

DATA = planted(40, 4, offset=9)
FRAME = pd.DataFrame(DATA, columns=[*"abcd"]).assign(site=[*"xy"] * 20)


@pytest.fixture(autouse=True)
def _in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("suffix", ["nc", "zarr"])
def test_axes_units_and_projection(suffix):
    attrs, crs = {"units": "W m-2", "grid_mapping": "utm"}, {"zone": 33, "axes": [1.5, 2.5]}
    values = DATA.T.reshape(4, 5, 8)
    xr.Dataset({"r": (("band", "y", "x"), values, attrs), "utm": ((), 0, crs)}).to_netcdf("a.nc")
    model = streampca.fit_transform("a.nc", f"s.{suffix}", sample_axes="y,x", log1p=True)
    streampca.inverse_transform(f"s.{suffix}", f"back.{suffix}", model=model)
    streampca.denoise("a.nc", f"clean.{suffix}", model=model)
    streampca.export(streampca.fit("a.nc", n_components=2), f"maps.{suffix}")
    for name, array in {"s": "scores", "maps": "patterns", "clean": "reconstruction"}.items():
        found = xr.load_dataset(f"{name}.{suffix}")
        assert found[array].grid_mapping == "utm" and [*found["utm"].axes] == [1.5, 2.5]
    back = xr.load_dataset(f"back.{suffix}")["reconstruction"]
    assert (back.dims, back.units, back.grid_mapping) == (("band", "y", "x"), "W m-2", "utm")
    assert_allclose(back, values)
    assert_allclose(model.inverse_transform(model.transform("a.nc")), values)


@pytest.mark.parametrize("suffix", ["h5ad", "parquet", "csv"])
def test_the_regression_is_put_back_from_the_labels(suffix):
    obs = pd.DataFrame({"site": FRAME["site"], "age": np.arange(40.0) ** 2}).rename(index=str)
    options = {"center_by": "site", "regress_out": "age", "log1p": True, "standardize": True}
    model = streampca.fit_transform(anndata.AnnData(DATA, obs), f"s.{suffix}", **options)
    streampca.inverse_transform(f"s.{suffix}", "back.h5", model=model)
    assert_allclose(read_h5("back.h5", "reconstruction"), DATA)


def test_scores_without_their_labels_stop():
    model = streampca.fit_transform(FRAME, "s.npy", center_by="site")
    left = DATA - FRAME.groupby("site").transform("mean")
    with pytest.raises(InputError, match=r"has no site.*--accept residuals"):
        streampca.inverse_transform("s.npy", "back.h5", model=model)
    with pytest.raises(InputError, match="--accept residuals"):
        model.inverse_transform(np.load("s.npy"))
    streampca.inverse_transform("s.npy", "back.h5", model=model, accept="residuals")
    assert_allclose(read_h5("back.h5", "reconstruction"), left)
    assert_allclose(model.inverse_transform(np.load("s.npy"), accept="residuals"), left)


@pytest.mark.filterwarnings("ignore:component")
def test_totals_are_not_in_the_scores():
    model = streampca.fit_transform(DATA, "s.h5", normalize_total=100, log1p=True)
    with pytest.warns(StreamPCAWarning, match="come back normalised"):
        streampca.inverse_transform("s.h5", "back.h5", model=model)
    assert_allclose(read_h5("back.h5", "reconstruction"), 100 * DATA / DATA.sum(1, keepdims=True))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_comes_back_as_a_table(suffix):
    model = streampca.fit_transform(FRAME, f"s.{suffix}")
    streampca.inverse_transform(f"s.{suffix}", f"back.{suffix}", model=model)
    streampca.denoise(FRAME, f"clean.{suffix}", n_components=4)
    for name in ("back", "clean"):
        found = getattr(pd, f"read_{suffix}")(f"{name}.{suffix}")
        assert [*found] == ["site", *"abcd"] and [*found["site"]] == [*FRAME["site"]]
        assert_allclose(found[[*"abcd"]], DATA)


def test_a_column_of_lists_keeps_its_name():
    streampca.denoise(pa.table({"embedding": [*DATA]}), "clean.parquet", n_components=4)
    assert_allclose(pq.read_table("clean.parquet")["embedding"].to_pylist(), DATA)


def test_null_times_stay_null_across_units():
    tables = [
        pa.table({"e": [*DATA], "at": pa.array([datetime.datetime(2020, 1, 2), None] * 20, kind)})
        for kind in (pa.timestamp("s"), pa.timestamp("us"))
    ]
    streampca.fit_transform(tables, "s.parquet")
    assert (
        pq.read_table("s.parquet")["at"].to_pylist() == [datetime.datetime(2020, 1, 2), None] * 40
    )


@pytest.mark.parametrize(
    ("stored", "box", "expected"),
    [
        (np.arange(8) * 45, "-90:45", [-90, -45, 0, 45]),
        (np.arange(-4, 4) * 45.0, "135:-90", [135, 180, 225, 270]),
        (np.arange(8)[::-1] * 45.0, "45:135", [45, 90, 135]),
    ],
)
def test_a_range_of_longitudes_is_in_one_piece(stored, box, expected):
    field = ocean()["sst"].fillna(0).assign_coords(lon=stored)
    model = streampca.fit(field, n_components=2, select=f"lon={box}")
    assert [*model.to_xarray()["lon"].values] == expected
    region = field.assign_coords(lon=stored % 360).sel(lon=np.array(expected) % 360)
    assert_allclose(model.components, svd(region, 2).components, atol=1e-6)
    assert_allclose(model.transform(field), svd(region, 2).scores, atol=1e-5)


def test_no_overflow_in_silence():
    model = streampca.fit(DATA, whiten=True, standardize=True, feature_weights=np.full(4, 1e-4))
    with pytest.raises(InputError, match="too large for float32"):
        streampca.fit(1e5 * DATA, whiten=True).inverse_transform(np.full((1, 4), 1e37, "f4"))
    assert np.isfinite(model.inverse_transform(np.full((1, 4), 1e37))).all()


@pytest.mark.filterwarnings("ignore")
def test_the_share_explained_survives_squares_beyond_float32():
    values = planted(3000, 16, dtype="f4")
    model = streampca.fit(values, n_components=2, precision="float32")
    values[7] = 1e30
    shares = [
        streampca.transform(values.astype(dtype), f"{dtype}.h5", model=model)["variance_explained"]
        for dtype in ("f4", "f8")
    ]
    assert shares[0] == pytest.approx(shares[1], rel=1e-5) and shares[1] < 0.99
