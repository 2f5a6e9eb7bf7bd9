"""Ranking genes by batch as scanpy does, TF-IDF as Signac does, and rows of unit length."""

import anndata
import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import normalize
from skmisc.loess import loess

import streampca
from streampca import InputError, Model
from streampca.numerics.centring import Mean
from streampca.numerics.moments import Moments
from streampca.numerics.variability import expected_variances
from tests.field_files import donor
from tests.support import planted, read_h5, svd

pytestmark = [pytest.mark.usefixtures("cli"), pytest.mark.filterwarnings("ignore")]
SOLVERS = "covariance", "gram", "krylov"


@pytest.fixture(scope="module")
def donors():
    data = anndata.concat([donor(number) for number in range(3)])
    data = data[np.random.default_rng(0).permutation(len(data))].copy()
    data.X, data.obs["donor"] = data.X.astype(np.float64), data.obs.donor.astype("category")
    return data


@pytest.mark.parametrize("by", [None, "donor"])
@pytest.mark.parametrize("method", ["seurat_v3", "dispersion"])
def test_the_variable_genes_are_scanpys(donors, method, by):
    options = {"normalize_total": 1e4, "log1p": True, "n_components": 3, "variable_features": 200}
    model = streampca.fit(donors, variable_method=method, variable_by=by, **options)
    data = donors.copy()
    if method == "dispersion":
        sc.pp.normalize_total(data, target_sum=1e4)
        sc.pp.log1p(data)
    flavor = "seurat" if method == "dispersion" else method
    sc.pp.highly_variable_genes(data, n_top_genes=200, flavor=flavor, batch_key=by)
    assert_array_equal(model.components.any(axis=0), data.var.highly_variable)


def test_variance_within_batches_ignores_their_offsets():
    data, batch = planted(200, 6, variances=np.ones(6)) * [1, 1, 1, 1, 3, 3], np.arange(200) % 2
    data[:, :2] += 50 * batch[:, None]
    table = pd.DataFrame(data).add_prefix("x").assign(site=batch)
    for by, expected in ((None, [0, 1]), ("site", [4, 5])):
        model = streampca.fit(table, variable_features=2, variable_by=by, labels="site")
        assert [*np.flatnonzero(model.components.any(axis=0))] == expected


def test_a_new_donor_maps_onto_an_atlas_with_recenter(donors):
    old, new = (
        donors[(donors.obs.donor == donors.obs.donor.iloc[0]) == is_new] for is_new in (False, True)
    )
    options = {"log1p": True, "variable_features": 100, "center_by": "donor", "standardize": True}
    model = streampca.fit(old.copy(), n_components=3, **options)
    with pytest.raises(InputError, match=r"was not fitted on.*--recenter"):
        streampca.transform(new.copy(), "s.h5", model=model)
    streampca.transform(new.copy(), "s.h5", model=model, recenter=True)
    logs = np.log1p(new.X.toarray())
    assert_allclose(
        read_h5("s.h5"), (logs - logs.mean(axis=0)) / model.scale @ model.components.T, atol=1e-9
    )


def test_a_share_of_dense_data_selects_and_regresses():
    values = np.random.default_rng(0).poisson(5, (200, 8)).astype(float)
    frame = pd.DataFrame(values, columns=["a", "MT-1", "MT-2", *"bcdef"])
    share = values[:, 1:3].sum(axis=1) / values.sum(axis=1)
    chosen = streampca.fit(frame, select="samples.share[MT-*]=:0.2501")
    assert_allclose(chosen.mean, values[share <= 0.2501].mean(axis=0))
    regressed = streampca.fit(frame, n_components=3, regress_out="samples.share[MT-*]")
    design = np.c_[np.ones(200), share]
    residuals = values - design @ np.linalg.lstsq(design, values)[0]
    assert_allclose(regressed.singular_values, np.linalg.svd(residuals)[1][:3])


def test_recenter_regresses_on_a_share_of_the_new_data():
    names = ["MT-1", "MT-2", *"abcdef"]
    old, new = np.random.default_rng(0).poisson(5, (2, 200, 8)).astype(float)
    model = streampca.fit(
        pd.DataFrame(old, columns=names), n_components=2, regress_out="samples.share[MT-*]"
    )
    streampca.transform(pd.DataFrame(new, columns=names), "s.h5", model=model, recenter=True)
    design = np.c_[np.ones(200), new[:, :2].sum(axis=1) / new.sum(axis=1)]
    residuals = new - design @ np.linalg.lstsq(design, new)[0]
    assert_allclose(read_h5("s.h5"), residuals @ model.components.T, atol=1e-9)


@pytest.mark.parametrize("solver", SOLVERS)
def test_tf_idf(solver):
    counts = np.random.default_rng(0).poisson(np.linspace(0, 0.5, 90), (150, 90)).astype(float)
    counts[3] = 0
    with np.errstate(all="ignore"):
        ratios = counts / counts.sum(axis=1, keepdims=True) * len(counts) / counts.sum(axis=0)
    expected = svd(np.log1p(1e4 * np.nan_to_num(ratios)), 4, center=False)
    options = {"tf_idf": True, "center": False, "solver": solver}
    sparse = scipy.sparse.csr_array(counts)
    streampca.fit(sparse, "m.h5", n_components=4, **options)
    model = Model.load("m.h5")
    assert model.preparation.keeps_sparsity
    assert_allclose(model.explained_variance, expected.variances, rtol=1e-6)
    assert_allclose(model.transform(sparse[:9]), expected.scores[:9], atol=1e-2)
    streampca.denoise(sparse, "same.h5", n_components=90, **options)
    assert_allclose(read_h5("same.h5", "reconstruction"), counts, atol=1e-6)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_unit_length(solver, form):
    data = planted(80, 12, offset=-0.2)
    data[5] = 0
    expected = svd(normalize(data), 3)
    model = streampca.fit(form(data), n_components=3, unit_length=True, solver=solver)
    assert_allclose(model.explained_variance, expected.variances, rtol=1e-6)
    assert_allclose(model.transform(form(7 * data)), expected.scores, atol=1e-3)
    parts = [streampca.accumulate(form(half), unit_length=True) for half in (data[:30], data[30:])]
    assert_allclose(streampca.solve(parts, n_components=3).explained_variance, expected.variances)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"unit_length": True, "normalize_total": 1}, "both scale the samples"),
        ({"tf_idf": True, "log1p": True}, "leave out log1p"),
        ({"variable_by": "donor"}, "needs variable_features"),
        ({"tf_idf": True}, "is negative"),
        ({"variable_features": 2, "variable_method": "seurat_v3"}, "it needs raw counts"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        streampca.fit(planted(30, 40, offset=0.05), **options)


def test_roundings_between_equal_means_do_not_move_the_loess():
    random = np.random.default_rng(0)
    counts = random.poisson(random.gamma(1, 0.3, 300), (100, 300))
    counts = counts[:, counts.any(axis=0)]
    means, variances = counts.mean(axis=0), counts.var(axis=0, ddof=1)
    curve = loess(np.log10(means), np.log10(variances), span=0.3, degree=2)
    curve.fit()
    rounded = means * (1 + random.integers(-2, 3, len(means)) * np.finfo(float).eps)
    found = expected_variances(Moments(100, Mean(rounded, 0 * means), 99 * variances))
    assert_allclose(found, 10**curve.outputs.fitted_values, rtol=1e-8)
