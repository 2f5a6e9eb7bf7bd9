"""From Cell Ranger's folders to an atlas: `input`, sample sheets, patterns, counts and ids."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca.data.naming import shortest_parts
from streampca.errors import InputError, OptionError
from tests.field_files import ranger_run, write_ranger_folder, write_ranger_runs
from tests.fields.labelled import dense, field
from tests.support import planted, svd

pytestmark = pytest.mark.filterwarnings("ignore:(Variable|Observation) names are not unique")

RUNS = "runs/*/outs/matrix"
COUNTS = np.vstack([dense(ranger_run(seed)) for seed in range(3)]).astype(float)
SYMBOLS = ranger_run(0).var_names
IS_MT = SYMBOLS.str.startswith("MT-")
SHARES = COUNTS[:, IS_MT].sum(axis=1) / np.where(COUNTS.any(axis=1), COUNTS.sum(axis=1), np.nan)
LIMIT = round(float(np.nanmedian(SHARES)), 3)


@pytest.fixture(autouse=True)
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_ranger_runs(tmp_path)


def residuals(values, *terms):
    design = np.column_stack([np.ones(len(values)), *terms])
    return values - design @ np.linalg.lstsq(design, values)[0]


def variances(data, **options):
    return streampca.fit(data, n_components=3, **options).explained_variance


@pytest.mark.parametrize(
    ("paths", "names"),
    [
        (["/d/s1/outs/m.h5", "/d/s2/outs/m.h5"], ["s1", "s2"]),
        (["/d/a.mtx.gz", "/e/b.mtx.gz"], ["a", "b"]),
        (["/a/x.h5", "/a/y.h5", "/b/x.h5"], ["a/x", "a/y", "b/x"]),
        (["/d/a.h5", "/d/a.npy"], ["a.h5", "a.npy"]),
        (["/d/run.1.h5", "/d/run.2.h5"], ["run.1", "run.2"]),
        (["/d/a.h5"], ["a"]),
        (["memory", "memory"], ["0", "1"]),
    ],
)
def test_the_names_of_inputs(paths, names):
    assert shortest_parts(paths) == names


@pytest.mark.slow
def test_the_atlas_has_the_cells_and_variances_of_scanpy(cli):
    import scanpy as sc

    each = {f"s{n}": sc.read_10x_mtx(f"runs/s{n}/outs/matrix") for n in (1, 2, 3)}
    data = anndata.concat(each, label="input")
    data.X, data.var["mt"] = data.X.astype(float), data.var_names.str.startswith("MT-")
    data.obs["donor"] = pd.Categorical(data.obs.input.map({"s1": "A", "s2": "B", "s3": "A"}))
    sc.pp.calculate_qc_metrics(data, qc_vars=["mt"], percent_top=None, inplace=True)
    data = data[data.obs.pct_counts_mt <= 100 * LIMIT, ~data.var.mt].copy()
    sc.pp.filter_cells(data, min_genes=12)
    sc.pp.filter_genes(data, min_cells=10)
    sc.pp.highly_variable_genes(data, n_top_genes=25, flavor="seurat_v3", batch_key="input")
    sc.pp.normalize_total(data, target_sum=100)
    sc.pp.log1p(data)
    genes, data = data.var.highly_variable, data[:, data.var.highly_variable].copy()
    sc.pp.regress_out(data, "donor")
    sc.pp.scale(data, max_value=3)
    expected = svd(data.X, 3)

    conditions = f"samples.share[MT-*]=:{LIMIT}", "feature!=MT-*", "samples.nonzero=12:"
    selection = [f"--select={text}" for text in (*conditions, "features.nonzero=10:")]
    steps = (
        "--normalize-total 100 --log1p --variable-features 25 --variable-method seurat_v3 "
        "--variable-by input --center-by donor --standardize --clip 3 -k 3 -o a.h5ad"
    )
    cli("fit-transform", RUNS, "--sample-sheet", "samples.csv", *selection, *steps.split())
    atlas = anndata.read_h5ad("a.h5ad")
    assert_array_equal(atlas.var.highly_variable, genes)
    assert_allclose(atlas.uns["pca"]["variance"], expected.variances, rtol=1e-5)
    assert_array_equal(atlas.obs.input, data.obs.input)
    assert_array_equal(atlas.obs.donor, data.obs.donor)
    assert_array_equal(atlas.obs.age, np.where(data.obs.donor == "A", 31, 58))
    assert atlas.obs.input.dtype == atlas.obs.donor.dtype.name == "category"


def test_input_selects_and_groups():
    assert_allclose(
        variances(RUNS, select="input=s1,s3"),
        svd(np.delete(COUNTS, range(80, 160), 0), 3).variances,
    )
    groups = np.eye(3).repeat(80, axis=0)
    assert_allclose(variances(RUNS, center_by="input"), svd(residuals(COUNTS, groups), 3).variances)
    with pytest.raises(OptionError, match="--sample-sheet"):
        streampca.accumulate(RUNS, "stats.h5", center_by="input", update=True)
    for number in 1, 2, 3:
        path = f"runs/s{number}/outs/matrix"
        streampca.accumulate(
            path,
            "stats.h5",
            center_by="donor",
            sample_sheet="samples.csv",
            update=True,
            repeats="count",
        )
    expected = svd(residuals(COUNTS, groups[:, 1]), 3)
    assert_allclose(
        streampca.solve("stats.h5", n_components=3).explained_variance, expected.variances
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("input,donor\ns1,A\ns2,B\n", "no row for the input 's3'"),
        ("input,donor\ns1,A\ns2,B\ns3,A\ns1,C\n", "several rows for input s1"),
        ("library,donor\ns1,A\n", "first column .* no label 'library'"),
        ("obs,donor\n0000AC-1,A\n", "no row for obs '0001AC-1'"),
        ("input\ns1\ns2\ns3\n", "only the column input"),
    ],
)
def test_a_bad_sheet(text, message):
    Path("bad.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        streampca.fit(RUNS, sample_sheet="bad.csv")


def test_sheets_by_other_labels(cli):
    data = ranger_run(0)
    sheet = pd.DataFrame({"kind": ["T", "B", "NK"], "lineage": ["t", "b", "t"]})
    expected = svd(dense(data[data.obs.kind != "B"]), 3)
    assert_allclose(
        variances(data, sample_sheet=sheet, select="lineage=t"), expected.variances, 1e-5
    )
    with pytest.raises(InputError, match="has a label of that name already"):
        streampca.fit(data, sample_sheet=sheet.assign(copies=1))

    field().to_netcdf("sst.nc")
    pd.DataFrame({"time.year": range(1999, 2003), "co2": [368.5, 369.7, 371.3, 373.4]}).to_csv(
        "co2.csv", index=False
    )
    options = "--sample-sheet", "co2.csv", "--regress-out", "co2", "--save-model", "model.h5"
    cli("fit-transform", "sst.nc", *options, "-k", 46, "-o", "pcs.nc")
    assert_array_equal(xr.load_dataset("pcs.nc").co2[11:13], [368.5, 369.7])
    cli("inverse-transform", "pcs.nc", "-m", "model.h5", "-o", "back.nc")
    assert_allclose(xr.load_dataset("back.nc").reconstruction, field(), atol=1e-9)
    cli("fit-transform", "sst.nc", *options[:2], "-k", 2, "-o", "co2.csv", "--overwrite", status=1)


def test_patterns():
    kept = ~SYMBOLS.str.match("MT-|RPS")
    model = streampca.fit(RUNS, n_components=3, select="feature!=MT-*,RPS*")
    assert_array_equal(model.feature_names, SYMBOLS[kept])
    assert_allclose(model.explained_variance, svd(COUNTS[:, kept], 3).variances)
    for select in "feature!=mt-*", "samples.share[mt-*]=:0.1":
        with pytest.raises(InputError, match=r"matches 'mt-\*'; did you mean 'MT-1'"):
            streampca.fit(RUNS, select=select)
    table = pd.DataFrame(planted(20, 4), columns=["a*", "ab", "x[1]", "x1"])
    assert [*streampca.fit(table, select="feature=a*,x[1]").feature_names] == ["a*", "x[1]"]


def test_regressing_a_share_out():
    model = streampca.fit(RUNS, "model.h5", n_components=3, regress_out="samples.share[MT-*]")
    expected = svd(residuals(COUNTS, np.nan_to_num(SHARES)), 3)
    assert_allclose(model.explained_variance, expected.variances)
    scores = streampca.Model.load("model.h5").transform(ranger_run(1)[:, ::-1].copy())
    assert_allclose(scores, expected.scores[80:160], atol=1e-4)
    with pytest.raises(InputError, match="counts features that --select leaves out"):
        streampca.fit(RUNS, regress_out="samples.share[MT-*]", select="feature!=MT-1")


def test_gaps_and_allele_frequencies():
    random = np.random.default_rng(0)
    calls = random.binomial(2, random.random(50), (200, 50)).astype(float)
    calls[random.random(calls.shape) < random.random((200, 1)) * random.random(50) / 2] = np.nan
    rows = calls[np.isnan(calls).mean(axis=1) <= 0.2]
    frequency = np.nanmean(rows, axis=0) / 2
    rows = rows[:, (np.isnan(rows).mean(axis=0) <= 0.15) & (abs(frequency - 0.5) <= 0.4)]
    assert 20 < len(rows) < 190 and 10 < rows.shape[1] < 40
    select = ["samples.missing=:0.2", "features.missing=:0.15", "features.maf=0.1:"]
    expected = svd(np.where(np.isnan(rows), np.nanmean(rows, axis=0), rows), 3)
    assert_allclose(variances(calls, select=select, missing="mean"), expected.variances)
    with pytest.raises(InputError, match="not from 0 to 2"):
        streampca.fit(2 * calls, select="features.maf=0.1:", missing="mean")

    share, left = np.isnan(calls).mean(axis=1), np.zeros_like(calls)
    for column, values in enumerate(calls.T):
        there = ~np.isnan(values)
        left[there, column] = residuals(values[there], share[there])
    found = variances(calls, regress_out="samples.missing", missing="mean")
    assert_allclose(found, svd(left, 3).variances)


def test_a_query_is_matched_by_its_ids():
    model = streampca.fit(RUNS, "model.h5", n_components=3)
    expected, model = svd(COUNTS, 3).scores[:80], streampca.Model.load("model.h5")
    query = ranger_run(0)
    more = anndata.AnnData(query.X[:, :1], query.obs, pd.DataFrame({"gene_ids": ["X"]}, ["GFP"]))
    query = anndata.concat([more, query[:, ::-1]], axis=1)
    query.var_names = query.var_names.str.replace("G5", "RENAMED5")
    write_ranger_folder(Path("query"), query)
    assert_allclose(model.transform("query"), expected, atol=1e-4)
    assert_allclose(model.transform(query), expected, atol=1e-4)

    by_id = anndata.AnnData(query.X, var=pd.DataFrame(index=query.var.gene_ids.values))
    assert_allclose(model.transform(by_id), expected, atol=1e-4)
    query.var = query.var.rename(columns={"gene_ids": "ensg"})
    with pytest.raises(InputError, match=r"TBCE.* is not unique"):
        model.transform(query)
    assert_allclose(
        model.transform(streampca.open_source(query, match_on="ensg")), expected, atol=1e-4
    )
    with pytest.raises(InputError, match="no label 'ensx'; did you mean 'ensg'"):
        model.transform(streampca.open_source(query, match_on="ensx"))


@pytest.mark.parametrize("join", ["inner", "outer"])
def test_inputs_are_joined_by_their_ids(cli, join):
    a, b = ranger_run(0)[:, :50].copy(), ranger_run(1)[:, :9:-1].copy()
    write_ranger_folder(Path("a"), a)
    write_ranger_folder(Path("b"), b)
    cli("fit-transform", "a", "b", "--join", join, "-k", 3, "-o", "atlas.h5ad")
    atlas = anndata.read_h5ad("atlas.h5ad")
    symbols = pd.Series(SYMBOLS, ranger_run(0).var.gene_ids)
    assert_array_equal(atlas.var_names, symbols[atlas.var.gene_ids])
    a.var_names, b.var_names = a.var.gene_ids.values, b.var.gene_ids.values
    expected = svd(dense(anndata.concat([a, b], join=join)), 3)
    assert_allclose(atlas.uns["pca"]["variance"], expected.variances, rtol=1e-5)


def test_names_can_overrule_ids():
    a, b = ranger_run(0)[:, :15].copy(), ranger_run(1)[:, :15].copy()
    b.var["gene_ids"] = b.var.gene_ids.values[::-1]
    by_name, by_id = (svd(np.vstack([dense(a), dense(b)[:, ::step]]), 3) for step in (1, -1))
    assert_allclose(variances([a, b]), by_id.variances, rtol=1e-5)
    assert_allclose(variances([a, b], match_on="feature"), by_name.variances, rtol=1e-5)
    b = b[:, ::-1].copy()
    a.var["gene_ids"] = b.var["gene_ids"] = [*map(str, range(15))]  # these only count rows
    assert_allclose(variances([a, b]), by_name.variances, rtol=1e-5)
