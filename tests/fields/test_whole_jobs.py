"""The commands that the single-cell and climate pages open with, against those fields' tools."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from tests.field_files import donor, write_decades, write_donors
from tests.support import planted, svd

pytestmark = pytest.mark.filterwarnings("ignore")


def check_atlas(cli, pattern, whole, least_genes, count, *more):
    cli(
        *("fit-transform", pattern, "-o", "atlas.h5ad", "-k", 10, "--join", "inner", *more),
        *("--select", "obs/tissue=lung", "--select", f"samples.nonzero={least_genes}:"),
        *("--select", "features.nonzero=3:", "--normalize-total", "1e4", "--log1p"),
        *("--variable-features", count, "--center-by", "obs/donor", "--standardize", "--clip", 10),
    )
    data = whole[whole.obs.tissue == "lung"].copy()
    data.X = data.X.astype(np.float64)
    sc.pp.filter_cells(data, min_genes=least_genes)
    sc.pp.filter_genes(data, min_cells=3)
    sc.pp.normalize_total(data, target_sum=1e4)
    sc.pp.log1p(data)
    sc.pp.highly_variable_genes(data, n_top_genes=count)
    found = anndata.read_h5ad("atlas.h5ad")
    assert len(data) < (whole.obs.tissue == "lung").sum() and data.n_vars < whole.n_vars
    assert [*found.obs_names] == [*data.obs_names]
    assert found.var.highly_variable.to_dict() == data.var.highly_variable.to_dict()

    data = data[:, data.var.highly_variable].copy()
    data.obs["donor"] = data.obs.donor.astype("category")
    sc.pp.regress_out(data, "donor")
    sc.pp.scale(data, max_value=10)
    expected = svd(data.X, 10)
    assert_allclose(found.uns["pca"]["variance"], expected.variances, rtol=1e-6)
    assert_allclose(abs(found.obsm["X_pca"][:, :3]), abs(expected.scores[:, :3]), atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_the_atlas_is_scanpys(cli, tmp_path, solver):
    write_donors(tmp_path)
    whole = anndata.concat([donor(number) for number in range(3)])
    check_atlas(cli, "donors/*.h5ad", whole, 200, 300, "--solver", solver)


@pytest.mark.slow
def test_an_atlas_of_real_counts_is_scanpys(cli, real_data):
    data = sc.read_10x_h5(real_data / "singlecell/filtered_feature_bc_matrix.h5")
    random, parts = np.random.default_rng(0), []
    data.obs["tissue"] = random.choice(["lung", "lung", "heart"], len(data))
    for number in range(3):
        parts.append(data[number::3, random.permutation(data.n_vars)[:-5]].copy())
        parts[-1].obs["donor"] = f"D{number}"
        parts[-1].write_h5ad(f"{number}.h5ad")
    check_atlas(cli, "?.h5ad", anndata.concat(parts), 15, 60)


def test_without_logarithms_the_largest_variances_stay():
    data = planted(200, 30)
    data[:, 5] = np.nan
    with pytest.warns(streampca.StreamPCAWarning, match="1 of 28 features are missing"):
        model = streampca.fit(data, n_components=2, features=range(28), variable_features=4)
    kept = np.sort(np.argsort(-data[:, :28].var(axis=0))[:4])
    assert_array_equal(np.flatnonzero(model.components[0]), kept)
    assert_allclose(model.to_sklearn().explained_variance_, svd(data[:, kept], 2).variances)


def check_enso(cli, pattern, whole, lat, lon):
    cli(
        *("fit-transform", pattern, "-o", "enso.nc", "-k", 5, "--select", f"{lat}=-30:30"),
        *("--select", f"{lon}=120:-80", "--select", "time=1981:2010", "--center-by", "time.month"),
        *("--regress-out", "time", "--feature-weights", "coslat"),
    )
    cut = whole.sel({lat: slice(-30, 30), lon: slice(120, 280), "time": slice("1981", "2010")})
    days = (cut.time - cut.time[0]) / np.timedelta64(1, "D")
    design = np.column_stack([pd.get_dummies(cut.time.dt.month.values).to_numpy(float), days])
    rows = (cut * np.sqrt(np.cos(np.radians(cut[lat].astype(float))))).values.reshape(len(days), -1)
    rows = rows[:, np.isfinite(rows[0])]
    expected = svd(rows - design @ np.linalg.lstsq(design, rows)[0], 5)
    with xr.open_dataset("enso.nc") as found:
        assert_array_equal(found.time, cut.time)
        assert_allclose(found.scores, expected.scores, atol=2e-5)


def test_the_modes_are_those_of_xarray_and_least_squares(cli, tmp_path):
    write_decades(tmp_path)
    whole = xr.concat([xr.load_dataset(p).sst for p in sorted(tmp_path.glob("sst/*"))], "time")
    check_enso(cli, "sst/*.nc", whole, "lat", "lon")


def test_the_modes_of_a_real_field(cli, real_data):
    path = real_data / "climate/sst_ndjfm_anom.nc"
    check_enso(cli, path, xr.load_dataset(path).sst, "latitude", "longitude")
