"""Variables side by side, and inputs that stack along the features."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import InputError
from streampca.read.conventions.anndata import AnnData
from tests.field_files import tropics, write_tropics
from tests.fields.labelled import cells, dense
from tests.support import planted, read_h5, run_measured, svd, write_h5

FIELDS = tropics()
FILES = [f"{name}.nc" for name in FIELDS]
COMBINED = {"stack": "features", "balance": True, "feature_weights": "coslat", "n_components": 3}
FLAGS = "--stack", "features", "--balance", "--feature-weights", "coslat"


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tropics(tmp_path)


def flat(field):
    return field.values.reshape(len(field), -1)


def balanced(fields):
    weighted = [field * np.sqrt(np.cos(np.radians(field.lat))) for field in fields]
    return [field / np.sqrt(field.var("time", ddof=1).sum()) for field in weighted]


def write(field, name, path):
    field.to_dataset(name=name).to_netcdf(path)
    return path


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_a_balanced_fit_is_the_svd_of_the_scaled_variables(solver):
    model = streampca.fit(FILES, solver=solver, **COMBINED)
    expected = svd(np.hstack([*map(flat, balanced(FIELDS.values()))]), 3)
    assert_allclose(model.explained_variance, expected.variances, rtol=1e-7)
    assert_allclose(model.total_variance, 3)
    assert_allclose(model.transform(FILES), expected.scores, atol=1e-5)


@pytest.mark.slow
def test_the_maps_are_those_of_xeofs(cli):
    import xeofs

    scaled = [
        field / np.sqrt((field.var("time", ddof=1) * np.cos(np.radians(field.lat))).sum())
        for field in FIELDS.values()
    ]
    theirs = xeofs.single.EOF(3, use_coslat=True, solver="full").fit(scaled, "time")
    cli("fit-transform", *FILES, *FLAGS, "-k", 3, "-o", "pcs.nc", "--save-model", "model.h5")
    cli("export", "model.h5", "-o", "maps.nc")
    ours, scores = xr.load_dataset("maps.nc"), xr.load_dataset("pcs.nc")["scores"]
    signs = np.sign((scores * theirs.scores()).sum("time"))
    assert_allclose(ours.explained_variance, theirs.explained_variance(), rtol=1e-9)
    assert_allclose(scores * signs, theirs.scores().transpose("time", "mode"), atol=1e-9)
    for name, expected in zip(FIELDS, theirs.components(), strict=True):
        found = ours[f"components_{name}"] * signs
        found = found.rename(dict(zip(found.dims[1:], ("lat", "lon"), strict=True)))
        xr.testing.assert_allclose(found, expected.reindex_like(found).transpose(*found.dims))


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_each_variable_comes_out_on_its_own_grid(cli, suffix):
    cli("fit-transform", *FILES, *FLAGS, "-k", 59, "-o", "pcs.nc", "--save-model", "model.h5")
    cli("export", "model.h5", "-o", f"maps{suffix}")
    cli("inverse-transform", "pcs.nc", "-m", "model.h5", "-o", f"back{suffix}")
    cli("denoise", *FILES, "-m", "model.h5", "-o", f"clean{suffix}")
    maps, in_memory = xr.load_dataset(f"maps{suffix}"), streampca.Model.load("model.h5").to_xarray()
    first = xr.load_dataset("pcs.nc")["scores"].sel(mode=1, drop=True)
    for name, field in FIELDS.items():
        for path in f"back{suffix}", f"clean{suffix}":
            found = xr.load_dataset(path)[f"reconstruction_{name}"]
            assert_allclose(found, field, atol=1e-8)
            assert found.units == field.units
            for dim, own in zip(field.dims, found.dims, strict=True):
                assert_array_equal(found[own], field[dim])
        pattern = maps[f"patterns_{name}"]
        assert_allclose(pattern[0], xr.cov(field, first / first.std(ddof=1), "time"), atol=1e-8)
        assert pattern.units == field.units
        xr.testing.assert_allclose(in_memory[f"patterns_{name}"], pattern)
    assert maps.components_u850.dims == maps.components_u200.dims != maps.components_olr.dims


def test_loadings_as_a_table(cli):
    model = streampca.fit(FILES, "model.h5", **COMBINED)
    for name, read in ("loadings.csv", pd.read_csv), ("loadings.parquet", pd.read_parquet):
        cli("export", "model.h5", "-o", name)
        table = read(name)
        assert_allclose(table.PC2, model.components[1])
        assert_array_equal(table[table.variable == "u200"].lat.unique(), FIELDS["u200"].lat)
    cli("report", "model.h5", "-o", "report.html")
    cli("transform", *FILES, "-m", "model.h5", "-o", "scores.h5ad")
    assert_array_equal(anndata.read_h5ad("scores.h5ad").var.variable, table.variable)


def test_repeated_datasets_over_a_series_of_files(cli):
    winds = xr.Dataset(
        {"u850": FIELDS["u850"], "u200": FIELDS["u200"].transpose("lat", "time", "lon")}
    )
    winds.isel(time=slice(25)).to_netcdf("a.nc")
    winds.isel(time=slice(25, None), lat=slice(None, None, -1)).to_netcdf("b.nc")
    expected, both = (
        svd(np.hstack([flat(FIELDS["u850"]), flat(FIELDS["u200"])]), 3),
        ["u850", "u200"],
    )
    cli("fit", "a.nc", "b.nc", "-d", "u850", "-d", "u200", "-k", 3, "-o", "model.h5")
    model = streampca.Model.load("model.h5")
    assert_allclose(model.transform(["a.nc", "b.nc"]), expected.scores, atol=1e-9)
    assert_allclose(model.transform(winds), expected.scores, atol=1e-9)
    assert_allclose(
        model.transform(streampca.open_source(winds, dataset=both[::-1])),
        expected.scores,
        atol=1e-9,
    )
    assert_allclose(
        model.transform(streampca.open_source(FILES[1:], stack="features")),
        expected.scores,
        atol=1e-9,
    )
    cli("denoise", "a.nc", "-m", "model.h5", "-o", "clean.nc")
    assert xr.load_dataset("clean.nc").reconstruction_u200.dims == ("lat", "time", "lon")

    for path in "a.nc", "b.nc", "a.nc":
        streampca.accumulate(path, "stats.h5", dataset=both, update=True)
    assert_allclose(
        streampca.solve("stats.h5", n_components=3).explained_variance, expected.variances
    )


def test_variables_that_are_split_over_files_in_different_ways():
    Path("u850.nc").unlink()
    halves = [
        write(FIELDS["u850"][rows], "u850", f"{rows.stop}.nc")
        for rows in (slice(20), slice(20, 60))
    ]
    model = streampca.fit(["olr.nc", *halves], dataset=["olr", "u850"], **COMBINED)
    expected = svd(np.hstack([*map(flat, balanced([FIELDS["olr"], FIELDS["u850"]]))]), 3)
    assert_allclose(model.explained_variance, expected.variances)
    with pytest.raises(InputError, match=r"u200.nc has none of olr, u850"):
        streampca.fit(["olr.nc", *halves, "u200.nc"], dataset=["olr", "u850"], **COMBINED)


def test_new_data_are_matched_variable_by_variable():
    model = streampca.fit(FILES, "model.h5", select=["lat=-30:30", "lon=-60:60"], **COMBINED)
    region = [
        f.sel(lat=abs(f.lat) <= 30, lon=(f.lon >= 300) | (f.lon <= 60)) for f in FIELDS.values()
    ]
    expected = svd(np.hstack([*map(flat, balanced(region))]), 3)
    assert_allclose(model.explained_variance, expected.variances)
    assert_array_equal(model.to_xarray().components_olr.lon, [-60, -30, 0, 30, 60])
    write(FIELDS["u850"][::-1].isel(lat=slice(None, None, -1)), "u850", "other.nc")
    scores = streampca.Model.load("model.h5").transform(["u200.nc", "olr.nc", "other.nc"])
    assert_allclose(abs(scores), abs(expected.scores), atol=1e-9)
    with pytest.raises(InputError, match=r"not in the data, first .* of u850"):
        model.transform(["u200.nc", "olr.nc"])
    write(FIELDS["u850"].assign_attrs(units="knots"), "u850", "other.nc")
    with pytest.raises(InputError, match="knots"):
        model.transform(["olr.nc", "other.nc", "u200.nc"])


def test_arrays_in_memory_keep_their_names():
    model = streampca.fit([field.rename(name) for name, field in FIELDS.items()], **COMBINED)
    assert_allclose(model.transform(FILES[::-1]), streampca.fit(FILES, **COMBINED).transform(FILES))


def test_a_gap_is_reported_with_its_variable():
    field = FIELDS["u850"].copy()
    field[3, 1, 1] = np.nan
    with pytest.raises(InputError, match=r"u850.nc, row 3, .*lon=60.0\) of u850 is missing"):
        streampca.fit(["olr.nc", write(field, "u850", "u850.nc")], **COMBINED)


def test_selecting_by_a_label_that_variables_spell_differently():
    write(FIELDS["u200"].rename(lat="latitude"), "u200", "u200.nc")
    source = streampca.open_source(FILES, stack="features", select=["lat=0", "variable=u*"])
    assert source.shape == (60, 12)


def test_unlike_units_are_a_doubt():
    with pytest.raises(InputError, match="olr is in W m-2, but u850 is in m s-1; use --balance"):
        streampca.fit(FILES, stack="features", n_components=2)
    streampca.accumulate(FILES, "stats.h5", stack="features")
    with pytest.raises(InputError, match="--balance"):
        streampca.solve("stats.h5", n_components=2)
    assert_allclose(streampca.solve("stats.h5", n_components=2, balance=True).total_variance, 3)
    for way in {"standardize": True}, {"accept": "units"}:
        assert streampca.fit(FILES, stack="features", n_components=2, **way).n_features == 168


def test_times_that_differ():
    write(FIELDS["u850"][5:], "u850", "u850.nc")
    with pytest.raises(InputError, match=r"times of u850 in .* lacks 5 of them, first 2000-01-01"):
        streampca.fit(FILES, **COMBINED)
    with pytest.warns(streampca.StreamPCAWarning, match="keeps 55 samples"):
        model = streampca.fit(FILES, join="inner", **COMBINED)
    expected = svd(np.hstack([*map(flat, balanced([f[5:] for f in FIELDS.values()]))]), 3)
    assert_allclose(model.explained_variance, expected.variances)
    late = FIELDS["u850"].assign_coords(time=FIELDS["u850"].time + np.timedelta64(1, "h"))
    write(late, "u850", "u850.nc")
    with pytest.raises(InputError, match=r"times of u850 in .* differ"):
        streampca.fit(FILES, **COMBINED)
    with pytest.raises(InputError, match=r"has 9 samples, but .* has 10"):
        streampca.fit([planted(10, 3), planted(9, 3)], stack="features")


def test_tables_are_matched_by_their_row_names(cli):
    table = pd.DataFrame(planted(40, 5), [f"p{i}" for i in range(40)], [*"abcde"])
    table[[*"abc"]].to_csv("blood.csv")
    table[[*"de"]].assign(site="north").sample(frac=1, random_state=0).to_csv("urine.csv")
    cli(
        "fit-transform",
        "blood.csv",
        "urine.csv",
        "--stack",
        "features",
        "-k",
        5,
        "-o",
        "s.csv",
        "--save-model",
        "m.h5",
    )
    scores = pd.read_csv("s.csv")
    assert_allclose(scores.filter(like="PC"), svd(table.values).scores, atol=1e-9)
    assert_array_equal(scores.site, "north")
    cli("inverse-transform", "s.csv", "-m", "m.h5", "-o", "back.csv")
    assert_allclose(pd.read_csv("back.csv")[[*"abcde"]], table, atol=1e-9)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_a_format_whose_files_are_pieces_of_one_list_of_features(monkeypatch, solver):
    monkeypatch.setattr(AnnData, "splits_features", True)
    cohorts = [cells(seed=seed) for seed in range(2)]
    for number, cohort in enumerate(cohorts):
        cohort[:, :12].write_h5ad(f"c{number}-chr1.h5ad")
        cohort[::-1, 12:].write_h5ad(f"c{number}-chr2.h5ad")
    whole = anndata.concat(cohorts, merge="same")
    model = streampca.fit("c*.h5ad", n_components=3, select="kind=rna", solver=solver)
    expected = svd(dense(whole[:, whole.var.kind == "rna"]), 3)
    assert_allclose(model.explained_variance, expected.variances)
    assert_allclose(model.transform(whole), expected.scores, atol=1e-8)
    cohorts[0][:, :12].write_h5ad("copy.h5ad")
    with pytest.raises(InputError, match="has the samples and the features of"):
        streampca.fit(["c0-chr1.h5ad", "copy.h5ad"])


@pytest.mark.slow
def test_other_processes_and_little_memory():
    parts = [planted(300_000, 100, seed, dtype=np.float32) for seed in range(3)]
    paths = [write_h5(f"{number}.h5", part) for number, part in enumerate(parts)]
    options = *paths, "--stack", "features", "--balance", "-k", 3
    _, peak = run_measured("fit-transform", *options, "--memory-limit", "200MB", "-o", "one.h5")
    assert peak < 200e6
    run_measured("fit-transform", *options, "--scheduler", "processes", "-j", 2, "-o", "two.h5")
    assert_allclose(read_h5("two.h5"), read_h5("one.h5"), atol=1e-4)
