"""--center-by and --regress-out, against NumPy's least squares and a float64 SVD."""

import tracemalloc

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import streampca
from streampca import InputError, StreamPCAWarning
from streampca.reductions import extent
from tests.support import planted, read_h5, svd

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory
SOLVERS = "covariance", "gram", "krylov"


def cells(n=120, d=24, seed=0, groups=4):
    random = np.random.default_rng(seed)
    donor, depth = random.integers(groups, size=n), random.uniform(1, 3, n)
    rates = random.gamma(0.4, size=(groups, d))[donor] * depth[:, None]
    obs = {"donor": [f"d{i}" for i in donor], "depth": depth, "day": random.integers(3, size=n)}
    obs = pd.DataFrame(obs, index=[f"c{seed}-{i}" for i in range(n)]).astype({"donor": "category"})
    return anndata.AnnData(scipy.sparse.csr_matrix(random.poisson(rates).astype(float)), obs)


def residuals(values, obs, groups=(), numbers=(), weights=None):
    columns = [pd.get_dummies(obs[name]).to_numpy(float) for name in groups]
    design = np.column_stack([np.ones(len(obs)), *columns, *(obs[name] for name in numbers)])
    roots = np.ones((len(obs), 1)) if weights is None else np.sqrt(weights)[:, None]
    return values - design @ np.linalg.lstsq(design * roots, values * roots, rcond=1e-10)[0]


@pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
@pytest.mark.parametrize("solver", SOLVERS)
@settings(max_examples=25)
@given(
    groups=st.sampled_from([(), ("donor",), ("donor", "day")]),
    numbers=st.sampled_from([("depth",), ("samples.total", "samples.nonzero"), ("day", "depth")]),
    is_sparse=st.booleans(),
    clip=st.sampled_from([None, 0.7, 3]),
    is_weighted=st.booleans(),
    seed=st.integers(0, 99),
)
def test_any_terms(monkeypatch, solver, groups, numbers, is_sparse, clip, is_weighted, seed):
    monkeypatch.setattr(extent.Extent, "tile_rows", lambda *_, **__: 25)
    data = cells(seed=seed)
    counts, data.X = data.X.toarray(), data.X if is_sparse else data.X.toarray()
    repeats = (
        np.random.default_rng(seed + 1).integers(3, size=120) if is_weighted else np.ones(120, int)
    )
    obs = data.obs.assign(
        **{"samples.total": counts.sum(1), "samples.nonzero": (counts > 0).sum(1)}
    )
    left = residuals(np.log1p(counts[:, 2:]), obs, groups, numbers, repeats)
    if clip:
        deviations = np.repeat(left, repeats, 0).std(axis=0, ddof=1)
        left = np.clip(left / np.where(deviations > 1e-9, deviations, 1), -clip, clip)
    expected = svd(np.repeat(left, repeats, 0), 3)

    options = {"center_by": groups, "regress_out": numbers, "log1p": True, "features": range(2, 24)}
    options |= {
        "standardize": bool(clip),
        "clip": clip,
        "sample_weights": repeats if is_weighted else None,
    }
    model = streampca.fit_transform(
        data, "s.h5", n_components=3, solver=solver, diagnostics=True, overwrite=True, **options
    )
    assert_allclose(model.explained_variance, expected.variances, rtol=1e-7)
    centred = left - np.average(left, 0, repeats)
    scores = centred @ model.components[:, 2:].T
    assert_allclose(read_h5("s.h5"), scores, atol=1e-9)
    assert_allclose(read_h5("s.h5", "q"), (centred**2).sum(1) - (scores**2).sum(1), atol=1e-8)


@pytest.mark.parametrize("solver", SOLVERS)
def test_groups_far_apart_cost_no_digits(solver):
    data = cells(200, 12)
    noise = planted(200, 12, offset=0)
    data.X = noise + 2.0**28 * (1 + data.obs.donor.cat.codes.to_numpy()[:, None])
    exact = data.X - 2.0**28 * (1 + data.obs.donor.cat.codes.to_numpy()[:, None])
    model = streampca.fit(data, n_components=3, center_by="donor", solver=solver)
    expected = svd(residuals(exact, data.obs, ["donor"]), 3)
    assert_allclose(model.explained_variance, expected.variances, rtol=1e-9)


def test_sparse_groups_far_apart_get_a_warning():
    data = cells(200, 12)
    data.X = scipy.sparse.csr_matrix(planted(200, 12) + 1e5 * data.obs.day.to_numpy()[:, None])
    with pytest.warns(StreamPCAWarning, match="1e-10 of the variance regressed out"):
        streampca.fit(data, n_components=3, center_by="day")


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
def test_a_feature_that_the_terms_explain_is_not_blown_up(form):
    data = cells()
    values = np.column_stack(
        [data.X.toarray()[:, 2:], 0.1 + data.obs.day / 3, data.obs.depth * 7.1]
    )
    data.X = form(values)
    terms = {"center_by": "day", "regress_out": "depth"}
    model = streampca.fit(data, n_components=3, standardize=True, **terms)
    left = residuals(values[:, :-2], data.obs, ["day"], ["depth"])
    assert_allclose(model.explained_variance, svd(left / left.std(0, ddof=1), 3).variances)


def test_collinear_and_constant_regressors():
    data = cells()
    data.obs = data.obs.assign(
        twice=2 * data.obs.depth + 1e9, one=0.1, site="here", same=data.obs.day
    )
    data.obs["depth"] = (data.obs.twice - 1e9) / 2
    terms = {"center_by": ["day", "same", "site"], "regress_out": ["depth", "twice", "one", "day"]}
    expected = svd(residuals(data.X.toarray(), data.obs, ["day"], ["depth"]), 4)
    model = streampca.fit(data, n_components=4, **terms)
    assert_allclose(model.transform(data), expected.scores, atol=1e-9)


@pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("rule", ["drop-samples", "drop-features", "mean"])
def test_gaps(monkeypatch, solver, rule):
    monkeypatch.setattr(extent.Extent, "tile_rows", lambda *_, **__: 25)
    data = cells()
    data.X = values = data.X.toarray()
    values[[3, 90], [5, 7]] = np.nan
    table = pd.DataFrame(values)
    means = table.groupby(data.obs["donor"].to_numpy()).transform("mean")
    table = table.fillna(means) if rule == "mean" else table.dropna(axis=int("feat" in rule))
    left = residuals(table.to_numpy(), data.obs.iloc[table.index], ["donor"])
    model = streampca.fit(data, n_components=3, center_by="donor", missing=rule, solver=solver)
    assert_allclose(model.explained_variance, svd(left, 3).variances, rtol=1e-7)


def test_a_thousand_groups_leave_sparse_data_sparse():
    random = np.random.default_rng(0)
    data = cells(20_000, 1, groups=1000)
    values = scipy.sparse.random(20_000, 300, 0.01, "csr", rng=random)
    data = anndata.AnnData(values, data.obs)
    left = values.toarray()
    left -= pd.DataFrame(left).groupby(data.obs.donor.to_numpy()).transform("mean").to_numpy()
    expected = np.linalg.eigvalsh(np.cov(left.T))[:-4:-1]
    for solver in ("covariance", "krylov"):
        model = streampca.fit(data, n_components=3, center_by="donor", solver=solver)
        assert_allclose(model.explained_variance, expected, rtol=1e-6)

    wide = anndata.AnnData(scipy.sparse.random(2000, 200_000, 1e-5, "csr", rng=0), data.obs[:2000])
    tracemalloc.start()
    streampca.fit(wide, n_components=1, center_by="day", solver="krylov", n_jobs=1).transform(wide)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * 200_000 * 8 / 2  # which one dense tile would take


def test_the_model_removes_what_it_fitted_and_refuses_a_new_group():
    data = cells()
    model = streampca.fit(data[:80].copy(), "m.h5", n_components=2, center_by="donor")
    means = data[:80].to_df().groupby(data.obs.donor[:80], observed=True).mean()
    expected = (data.to_df().to_numpy() - means.loc[data.obs.donor].to_numpy()) @ model.components.T
    assert streampca.Model.load("m.h5") == model
    assert_allclose(streampca.Model.load("m.h5").transform(data), expected, atol=1e-12)
    with pytest.raises(InputError, match="has obs/donor=d4, which the model was not fitted on"):
        model.transform(cells(groups=5))
    with pytest.raises(InputError, match="no label 'obs/donor'"):
        model.transform(data.X.toarray())
    with pytest.raises(InputError, match="center_by"):
        model.to_sklearn()


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"center_by": "doner"}, "no label 'doner'; did you mean 'obs/donor'"),
        ({"regress_out": "donor"}, "holds text"),
        ({"center_by": "site"}, r"row 7 has no value of obs/site"),
        ({"regress_out": "age"}, r"row 9 has no value of obs/age"),
        ({"center_by": "depth"}, "more than 5,000 values"),
    ],
)
def test_bad_labels(terms, message):
    data = cells(6000, 3)
    data.obs["site"] = pd.Categorical(np.where(np.arange(6000) == 7, None, "a"))
    data.obs["age"] = np.where(np.arange(6000) == 9, np.nan, 1)
    data.write_h5ad("cells.h5ad")
    with pytest.raises(InputError, match=message):
        streampca.fit("cells.h5ad", **terms)


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize("part", ["month", "season", "dayofyear", "year", "hour"])
def test_parts_of_times_in_files_with_different_units(calendar, part):
    time = xr.date_range("1999-11-20", periods=900, freq="36h", calendar=calendar, use_cftime=True)
    field = xr.DataArray(
        planted(900, 8) + np.arange(900)[:, None] / 300, {"time": time}, ("time", "x")
    )
    for name, rows, units in (("a", slice(400), "days"), ("b", slice(400, None), "hours")):
        encoding = {"time": {"units": f"{units} since {1900 + ord(name)}-01-01", "dtype": "f8"}}
        field[rows].to_dataset(name="v").to_netcdf(f"{name}.nc", encoding=encoding)
    obs = pd.DataFrame({part: getattr(field.time.dt, part), "time": np.arange(900)})
    model = streampca.fit("?.nc", n_components=3, center_by=f"time.{part}", regress_out="time")
    expected = svd(residuals(field.values, obs, [part], ["time"]), 3)
    assert_allclose(model.transform("?.nc"), expected.scores, atol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_matrix])
@pytest.mark.parametrize("way", ["update", "merge", "parts", "method"])
def test_statistics_take_groups_and_orders_of_genes_as_they_come(form, way):
    nights = [cells(60, seed=seed, groups=groups) for seed, groups in enumerate([2, 5, 3])]
    for number, night in enumerate(nights):
        night.X, night.obs["depth"] = form(night.X.toarray()), night.obs.depth + 1e3 * number
        night[:, :: (-1) ** number].copy().write_h5ad(f"{number}.h5ad")
    options = {"center_by": "donor", "regress_out": ["depth", "samples.total"], "log1p": True}
    options["features"] = [str(gene) for gene in range(20)]
    if way == "update":
        for pattern in ("0.h5ad", "1.h5ad", "?.h5ad"):
            streampca.accumulate(pattern, held := "all.h5", update=True, **options)
    elif way == "method":
        held = streampca.accumulate("0.h5ad", **options).update("1.h5ad").update(nights[2])
    else:
        for number in range(3):
            given, part = ("?.h5ad", (number, 3)) if way == "parts" else (f"{number}.h5ad", None)
            streampca.accumulate(given, f"part{number}.h5", part=part, **options)
        streampca.merge("part?.h5", held := "all.h5")

    whole = anndata.concat(nights)
    counts = whole.to_df().to_numpy()
    obs = whole.obs.assign(total=counts.sum(axis=1))
    left = residuals(np.log1p(counts[:, :20]), obs, ["donor"], ["depth", "total"])
    model = streampca.solve(held, n_components=3, standardize=True)
    assert_allclose(model.transform(whole), svd(left / left.std(0, ddof=1), 3).scores, atol=1e-8)
    assert_allclose(streampca.merge(held).covariance()[:20, :20], np.cov(left.T), atol=1e-10)


def test_an_update_counts_what_is_selected_and_notices_another_selection():
    nights = [cells(200, seed=seed) for seed in range(2)]
    for number, night in enumerate(nights):
        night.obs["half"] = np.arange(200) % 2
        night.write_h5ad(f"{number}.h5ad")
        held = streampca.accumulate("?.h5ad", "all.h5", update=True, select="half=0")
    assert_allclose(held.mean, anndata.concat(nights)[::2].to_df().mean())
    cells(seed=2).write_h5ad("more.h5ad")
    with pytest.raises(InputError, match=r"no --select, but .* has --select half=0"):
        streampca.accumulate("more.h5ad", "all.h5", update=True)
    streampca.accumulate("more.h5ad", "all.h5", update=True, accept="selection")
    with pytest.raises(InputError, match="--accept selection"):
        streampca.accumulate("?.h5ad", "all.h5", update=True, select="half=1")


@pytest.mark.parametrize("option", [{"variable_features": 5}, {"select": "features.nonzero=3:"}])
def test_accumulate_refuses_what_needs_all_the_rows(option):
    with pytest.raises(InputError, match=r"all the rows at once.* use fit"):
        streampca.accumulate(cells(), **option)
