"""Inputs written by anndata give what scanpy's `pp.pca` gives."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse
from numpy.testing import assert_allclose

import streampca
from streampca import InputError, Model
from tests.field_files import cells, write_10x
from tests.support import read_h5, svd

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory

CSR, CSC = scipy.sparse.csr_matrix, scipy.sparse.csc_matrix
STEPS = [
    "--normalize-total 1e4",
    "--log1p",
    "--features var/highly_variable",
    "--standardize",
    "--clip 10",
]
RECIPE = " ".join(STEPS).split()
N_STEPS = len(STEPS)


def by_scanpy(data, n_steps=N_STEPS, k=5):
    data = data.copy()
    data.X = CSR(data.X).toarray().astype(np.float64)
    if n_steps > 0:
        with pytest.warns(UserWarning, match="zero counts"):
            sc.pp.normalize_total(data, target_sum=1e4)
    if n_steps > 1:
        sc.pp.log1p(data)
    if n_steps > 3:
        sc.pp.scale(data, max_value=10 if n_steps > 4 else None)
    if n_steps <= 2:
        del data.var["highly_variable"]  # which scanpy heeds wherever it is present
    sc.pp.pca(data, k, svd_solver="full", dtype="float64")
    return data


def assert_same_pca(ours, theirs):
    signs = np.sign(np.sum(ours.varm["PCs"] * theirs.varm["PCs"], axis=0))
    assert_allclose(ours.varm["PCs"] * signs, theirs.varm["PCs"], atol=1e-7)
    scores = theirs.obsm["X_pca"]
    assert_allclose(ours.obsm["X_pca"] * signs, scores, atol=1e-6 * np.abs(scores).max())
    for key in ("variance", "variance_ratio"):
        assert_allclose(ours.uns["pca"][key], theirs.uns["pca"][key], rtol=1e-6)


def write(data, path):
    (data.write_zarr if path.endswith(".zarr") else data.write_h5ad)(path)
    return path


@pytest.mark.parametrize("form", [CSR, np.array])
@pytest.mark.parametrize("n_steps", range(len(STEPS) + 1))
def test_each_step_of_the_recipe(cli, form, n_steps):
    data, options = cells(form=form), " ".join(STEPS[:n_steps]).split()
    arguments = write(data, "cells.h5ad"), *options, "-k", 5, "-o", "result.h5ad", "--json"
    summary = cli("fit-transform", *arguments).summary
    assert_same_pca(anndata.read_h5ad("result.h5ad"), by_scanpy(data, n_steps))
    assert summary["passes"] == 1 + ("--clip" in options)
    assert summary["warnings"] == []


@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("path", ["cells.h5ad", "cells.zarr"])
@pytest.mark.parametrize("form", [CSR, CSC, np.array])
def test_every_layout(cli, form, path, solver):
    data, options = cells(form=form), ("-k", 5, "--solver", solver, "-o", "result.h5ad")
    cli("fit-transform", write(data, path), *RECIPE, *options)
    assert_same_pca(anndata.read_h5ad("result.h5ad"), by_scanpy(data))


@pytest.mark.parametrize("path", ["cells.h5ad", "cells.zarr"])
@pytest.mark.parametrize(("name", "table"), [("layers/counts", "var"), ("raw/X", "raw/var")])
def test_counts_kept_beside_scaled_data(cli, path, name, table):
    counts = cells()
    data = counts.copy()
    data.raw, data.layers["counts"], data.X = counts, counts.X, -counts.X
    data = data[:, 10:30].copy() if name == "raw/X" else data
    options = [option.replace("var/", f"{table}/") for option in RECIPE]
    cli("fit-transform", write(data, path), "-d", name, *options, "-k", 5, "-o", "result.h5ad")
    result = anndata.read_h5ad("result.h5ad")
    assert_same_pca(result, by_scanpy(counts))
    assert list(result.var_names) == list(counts.var_names)
    assert result.uns["pca"]["params"]["mask_var"] == "highly_variable"


def test_cell_ranger_with_genes_chosen_elsewhere(cli):
    data = cells()
    options = [option.replace("var/", "chosen.h5ad::var/") for option in RECIPE]
    write(anndata.AnnData(var=data.var), "chosen.h5ad")
    cli("fit-transform", write_10x("10x.h5", data), *options, "-k", 5, "-o", "result.h5ad")
    result, theirs = anndata.read_h5ad("result.h5ad"), sc.read_10x_h5("10x.h5")
    assert_same_pca(result, by_scanpy(data))
    assert list(result.obs_names) == list(theirs.obs_names)
    assert result.var.astype(str).equals(theirs.var.astype(str))


def test_antibody_counts_among_the_genes_are_noticed(cli):
    kinds = ["Gene Expression"] * 57 + ["Antibody Capture"] * 3
    stderr = cli("fit", write_10x("10x.h5", cells(), kinds), "-k", 2, status=1).stderr
    assert "3 of 60 features" in stderr and "Antibody Capture" in stderr
    streampca.fit("10x.h5", features=np.arange(57), n_components=2)
    with pytest.raises(streampca.InputError, match="Antibody"):  # they would count in the totals
        streampca.fit("10x.h5", features=np.arange(57), normalize_total=100)


def test_repeated_gene_names_match_their_unique_forms():
    data = cells()
    data.var_names = ["TBCE", "TBCE", *data.var_names[2:]]
    theirs = sc.read_10x_h5(write_10x("10x.h5", data))
    theirs.var_names_make_unique()
    model = streampca.fit(write(theirs, "cells.h5ad"), n_components=2)
    assert_allclose(model.transform("10x.h5"), svd(data.X.toarray(), 2).scores, atol=1e-4)


def test_a_second_logarithm_is_noticed(cli):
    data = cells()
    data.layers["counts"] = data.X.copy()
    sc.pp.log1p(data)
    path = write(data, "cells.h5ad")
    for option in ("--log1p", "--normalize-total=100", "--poisson"):
        assert "logarithm" in cli("fit", path, option, "-k", 2, status=1).stderr
    for options in (["--log1p", "-d", "layers/counts"], ["--log1p", "--accept", "logged"], []):
        assert cli("fit", path, *options, "-k", 2, "--json").summary["warnings"] == []


def test_new_cells_are_prepared_as_the_old_were(cli):
    old, new = cells(), cells(seed=1)
    cli("fit", write(old, "old.h5ad"), *RECIPE, "-k", 5, "-o", "model.h5")
    del new.var["highly_variable"]
    cli("transform", write(new, "new.h5ad"), "-m", "model.h5", "-o", "result.h5ad")

    def lognorm(data):
        counts = data.X.toarray().astype(np.float64)
        return np.log1p(1e4 * counts / counts.sum(axis=1, keepdims=True).clip(1))

    spread = lognorm(old).std(axis=0, ddof=1)
    old_z, new_z = (
        np.clip((lognorm(data) - lognorm(old).mean(axis=0)) / np.where(spread, spread, 1), -10, 10)
        for data in (old, new)
    )
    expected = (new_z - old_z.mean(axis=0)) @ Model.load("model.h5").components.T
    assert_allclose(anndata.read_h5ad("result.h5ad").obsm["X_pca"], expected, atol=1e-5)


def test_batches_accumulate_and_merge(cli):
    batches = [cells(seed=0), cells(90, seed=1, form=CSC), cells(50, seed=2, form=np.array)]
    for index, batch in enumerate(batches):
        options = " ".join(STEPS[:3]).split()
        cli("accumulate", write(batch, f"{index}.h5ad"), *options, "-o", f"part{index}.h5")
    cli("merge", "part*.h5", "-o", "all.h5")
    cli("solve", "all.h5", "--standardize", "-k", 5, "-o", "model.h5")
    cli("transform", "?.h5ad", "-m", "model.h5", "-o", "result.h5ad")
    expected = by_scanpy(anndata.concat(batches, merge="same"), 4)
    assert_same_pca(anndata.read_h5ad("result.h5ad"), expected)


@pytest.mark.parametrize(
    "options", ["--clip 10", "--missing mean", "--missing drop-features --normalize-total 1e4"]
)
def test_accumulate_refuses_what_cannot_be_merged(cli, options):
    path = write(cells(), "cells.h5ad")
    assert "merged" in cli("accumulate", path, *options.split(), "-o", "s.h5", status=2).stderr


@pytest.mark.parametrize("form", [CSR, CSC])
def test_unsorted_and_repeated_indices_are_summed_before_the_logarithm(cli, form):
    data = cells(form=form)
    with h5py.File(write(data, "cells.h5ad"), "r+") as file:
        starts = data.X.indptr
        lines = np.repeat(np.arange(len(starts) - 1), 2 * np.diff(starts))
        order = np.lexsort((np.random.default_rng(0).random(len(lines)), lines)) // 2
        parts = {"data": data.X.data[order] / 2, "indices": data.X.indices[order]}
        for name, values in (parts | {"indptr": 2 * starts}).items():
            del file["X"][name]
            file["X"][name] = values
    cli("fit-transform", "cells.h5ad", *RECIPE, "-k", 5, "-o", "result.h5ad")
    assert_same_pca(anndata.read_h5ad("result.h5ad"), by_scanpy(data))


@pytest.mark.parametrize("form", [CSR, CSC])
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_an_index_out_of_range(cli, form, solver):
    with h5py.File(write(cells(form=form), "cells.h5ad"), "r+") as file:
        file["X/indices"][-1] = 10**9
    stderr = cli("fit", "cells.h5ad", "-k", 2, "--solver", solver, status=1).stderr
    assert "cells.h5ad is damaged: the index 1000000000 is out of range" in stderr


def test_planning_for_many_cells_does_not_read_their_indices(cli):
    counts = scipy.sparse.random_array((3000, 2800), density=0.01, dtype="f4", rng=0)
    with h5py.File(write(anndata.AnnData(CSR(counts)), "cells.h5ad"), "r+") as file:
        file["X/indices"][-1] = 10**9
    assert "covariance" in cli("fit", "cells.h5ad", "-k", 2, "--dry-run").stdout
    assert "out of range" in cli("fit", "cells.h5ad", "-k", 2, status=1).stderr


@pytest.mark.parametrize(("form", "limit", "says"), [(CSR, 120, 0), (CSC, 999, 0), (CSC, 120, 1)])
def test_csc_says_when_it_costs_extra_passes(form, limit, says):
    counts = scipy.sparse.random_array((60_000, 100), density=0.3, dtype="f4", rng=0)
    path = write(anndata.AnnData(form(counts)), "cells.h5ad")
    model = streampca.fit(path, "model.h5", n_components=2, memory_limit=f"{limit}MB")
    assert " ".join(streampca.inspect("model.h5")["warnings"]).count("store them as CSR") == says
    assert_allclose(model.total_variance, counts.toarray().var(0, "f8", ddof=1).sum())


@pytest.mark.parametrize(("form", "rule"), [(CSR, "error"), (CSC, "drop-features")])
def test_a_sparse_gene_that_is_missing_in_every_cell(cli, form, rule):
    data = cells(form=np.array)
    data.X[:, 9] = np.nan
    expected = svd(np.delete(data.X, 9, axis=1), 3).variances
    data.X = form(data.X)
    summary = cli("fit", write(data, "cells.h5ad"), "--missing", rule, "-k", 3, "--json").summary
    assert_allclose(summary["explained_variance"], expected)
    assert "9 (gene9)" in summary["warnings"][0]


def test_a_column_of_obs_as_frequencies(cli):
    batches = cells(), cells(50, seed=1)
    paths = [write(batch, f"{index}.h5ad") for index, batch in enumerate(batches)]
    summary = cli("fit", *paths, "--sample-weights", "obs/copies", "-k", 3, "--json").summary
    both = anndata.concat(batches)
    expected = svd(np.repeat(both.X.toarray(), both.obs["copies"], axis=0), 3).variances
    assert_allclose(summary["explained_variance"], expected)


def test_an_embedding_in_obsm(cli):
    data = cells()
    data.obsm["X_latent"] = data.X[:, 10:18].toarray()
    cli("fit-transform", write(data, "cells.h5ad"), "-d", "obsm/X_latent", "-o", "result.h5ad")
    assert list(anndata.read_h5ad("result.h5ad").obs_names) == list(data.obs_names)
    scores = read_h5("result.h5ad", "obsm/X_pca")
    assert_allclose(scores, svd(data.obsm["X_latent"]).scores, atol=1e-4)


def test_anndata_in_memory():
    data = cells()
    options = {"normalize_total": 1e4, "log1p": True, "standardize": True, "clip": 10}
    mask = data.var["highly_variable"]
    streampca.fit_transform(data, "result.h5ad", features=mask, n_components=5, **options)
    result = anndata.read_h5ad("result.h5ad")
    assert_same_pca(result, by_scanpy(data))
    assert result.obs.equals(data.obs) and result.var.equals(data.var)
    assert (data.X != cells().X).nnz == 0
    assert streampca.fit(data, sample_weights=data.obs["copies"]).n_samples == data.obs.copies.sum()
    assert streampca.fit(data, features=mask[::-1]) == streampca.fit(data, features=mask)
    with pytest.raises(InputError, match="does not match the data: it has 59 features, not 60"):
        streampca.fit(data, features=mask[1:])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit a.h5ad renamed.h5ad", "var[20] = 'other', not 'gene20'"),
        ("fit a.h5ad renamed.h5", "var[20] = 'other', not 'gene20'"),
        ("transform renamed.h5ad -m model.h5", "not in the data, first 20 (gene20)"),
        ("transform fewer.h5ad -m model.h5", "10 of the 60 features that the model uses"),
        ("fit a.h5ad --features renamed.h5ad::var/highly_variable", "'other', not 'gene20'"),
        ("fit a.h5ad --features var/variable", "has no array 'var/variable'"),
        ("fit a.h5ad --sample-weights obs/kind", "holds text"),
        ("fit scaled.h5ad --log1p", "check that the input holds raw counts"),
    ],
)
def test_refusals(cli, command, message):
    data = cells()
    streampca.fit(write(data, "a.h5ad"), "model.h5", n_components=2)
    renamed = data.copy()
    renamed.var_names = [*data.var_names[:20], "other", *data.var_names[21:]]
    write(renamed, "renamed.h5ad")
    write_10x("renamed.h5", renamed)
    write(data[:, :50].copy(), "fewer.h5ad")
    write(anndata.AnnData(-data.X), "scaled.h5ad")
    assert message in cli(*command.split(), "-o", "out.h5", status=1).stderr


def test_gaps_in_a_nullable_mask_are_not_chosen(cli):
    data = cells()
    data.var["chosen"] = pd.array([True, None, False] * 20, "boolean")
    summary = cli("fit", write(data, "cells.h5ad"), "--features", "var/chosen", "--json").summary
    assert summary["n_features_used"] == 20
