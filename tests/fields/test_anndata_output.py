"""`-o result.h5ad` is what anndata and scanpy expect."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from numpy.testing import assert_allclose

import streampca
from tests.field_files import cells, ocean
from tests.support import planted, read_h5, svd

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory


def test_scanpy_goes_on_from_the_result(cli):
    data = cells()
    data.write_h5ad("cells.h5ad")
    options = "--normalize-total 1e4 --log1p --features var/highly_variable -k 5 -o result.h5ad"
    cli("fit-transform", "cells.h5ad", *options.split(), "--diagnostics")
    result = sc.read_h5ad("result.h5ad")
    sc.pp.pca(data, 5)

    assert result.X is None and result.shape == data.shape
    assert result.obs.drop(columns=["t2", "q"]).equals(data.obs) and result.var.equals(data.var)
    assert result.obsm["X_pca"].dtype == data.obsm["X_pca"].dtype
    assert not result.varm["PCs"][~data.var["highly_variable"]].any()
    assert result.uns["pca"].keys() == data.uns["pca"].keys()
    for_older_scanpy = {"use_highly_variable": True}
    assert result.uns["pca"]["params"] == for_older_scanpy | data.uns["pca"]["params"]
    t2 = np.sum(result.obsm["X_pca"] ** 2 / result.uns["pca"]["variance"], axis=1)
    assert_allclose(result.obs["t2"], t2, rtol=1e-5)

    sc.pp.neighbors(result, method="gauss")
    rows, columns = result.obsp["distances"].nonzero()
    kinds = result.obs["kind"].to_numpy()
    assert np.mean(kinds[rows] == kinds[columns]) > 0.95
    axes = sc.pl.pca(result, color="kind", annotate_var_explained=True, show=False)
    assert_allclose(axes.collections[0].get_offsets(), result.obsm["X_pca"][:, :2])
    sc.pl.pca_loadings(result, show=False)
    result.write_h5ad("saved.h5ad")
    assert "neighbors" in anndata.read_h5ad("saved.h5ad").uns


def test_batches_with_different_columns(cli):
    first, second = cells(20), cells(30, seed=1)
    first.obs["doublet"], first.obs["donor"], first.obs["age"] = True, 1, 30
    second.obs["donor"], second.obs["note"] = "anonymous", second.obs_names + "!"
    second.obs["kind"] = second.obs["kind"].cat.rename_categories({"T": "CD4"})
    second.obs["reads"] = pd.array([None, *range(29)], "Int64")
    first.write_h5ad("1.h5ad")
    second.write_zarr("2.zarr")
    cli("fit-transform", "1.h5ad", "2.zarr", "-k", 2, "-o", "result.h5ad")
    obs = anndata.read_h5ad("result.h5ad").obs
    assert list(obs.index) == [*first.obs_names, *second.obs_names]
    assert obs["kind"].dtype == "category"
    assert list(obs["kind"]) == [*first.obs["kind"], *second.obs["kind"]]
    assert list(obs["donor"]) == ["1"] * 20 + ["anonymous"] * 30
    assert list(obs["doublet"].dropna()) == [True] * 20
    assert obs[["age", "note", "reads"]].count().tolist() == [20, 30, 29]


def test_names_stored_as_nullable_strings(cli):
    data = cells()
    data.obs.index, data.var.index = (t.index.astype("string") for t in (data.obs, data.var))
    data.var.index.name = "symbol"
    with anndata.settings.override(allow_write_nullable_strings=True):
        data.write_h5ad("cells.h5ad")
    cli("fit-transform", "cells.h5ad", "-k", 2, "-o", "result.h5ad")
    result = anndata.read_h5ad("result.h5ad")
    assert list(result.obs_names) == list(data.obs_names)
    assert list(result.var_names) == list(data.var_names)


def test_unlabelled_inputs_are_numbered():
    data = planted(9, 3)
    streampca.fit_transform([data[:4], data[4:]], "result.h5ad")
    result = anndata.read_h5ad("result.h5ad")
    assert list(result.obs_names) == list("012345678") and list(result.var_names) == list("012")
    assert_allclose(result.obsm["X_pca"], svd(data).scores, atol=1e-9)


def test_coordinates_become_columns(cli):
    for year in (2000, 2002):
        ocean(f"{year}-01-01", seed=year).to_netcdf(f"{year}.nc")
    cli("fit-transform", "*.nc", "-k", 2, "-o", "result.h5ad")
    result = anndata.read_h5ad("result.h5ad")
    assert result.obs["time"].is_monotonic_increasing
    assert result.var.iloc[9].to_dict() == {"lat": -45, "lon": 45}


def test_a_result_can_be_restored_or_scored_into_other_formats(cli):
    import xarray

    data = cells(genes=12)
    data.write_h5ad("cells.h5ad")
    cli("fit-transform", "cells.h5ad", "-o", "result.h5ad", "--save-model", "model.h5")
    cli("inverse-transform", "result.h5ad", "-m", "model.h5", "-o", "back.nc")
    cli("transform", "cells.h5ad", "-m", "model.h5", "-o", "scores.zarr")
    assert_allclose(read_h5("back.nc", "reconstruction"), data.X.toarray(), atol=1e-4)
    with xarray.open_dataset("back.nc") as back, xarray.open_zarr("scores.zarr") as scores:
        assert list(back["var"]) == list(data.var_names)
        assert list(back["obs"]) == list(scores["obs"]) == list(data.obs_names)
