"""One suite for all three solvers, against a float64 SVD."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca.solvers import krylov
from tests.support import planted, svd, walsh, write_h5

SOLVERS = ["covariance", "gram", "krylov"]
pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")


@pytest.fixture(params=SOLVERS)
def solver(request):
    return request.param


def tolerance(solver):
    return 1e-5 if solver == "krylov" else 1e-9


def with_spectrum(n, d, variances, seed=0):
    """Rows whose sample variances are exactly these."""
    random = np.random.default_rng(seed)
    left = np.linalg.qr(np.c_[np.ones(n), random.standard_normal((n, len(variances)))])[0][:, 1:]
    right = np.linalg.qr(random.standard_normal((d, len(variances))))[0]
    return left * np.sqrt((n - 1) * np.asarray(variances)) @ right.T


def assert_is_pca_of(model, data, rtol):
    """Holds for tied variances too, where the components are not unique."""
    k = model.n_components
    assert_allclose(model.explained_variance, svd(data, k).variances, rtol=rtol)
    assert_allclose(model.total_variance, svd(data).variances.sum(), rtol=1e-9)
    assert_allclose(model.components @ model.components.T, np.eye(k), atol=1e-9)
    centred = data - data[0]
    scores = (centred - centred.mean(axis=0)) @ model.components.T
    whitened = scores / np.sqrt(model.explained_variance)
    assert_allclose(np.cov(whitened.T), np.eye(k), atol=max(1e-7, 10 * rtol))


SPECTRA = {
    "falling": 1 / np.arange(1, 200),
    "rank-deficient": 1 / np.arange(1, 13),
    "tied": np.r_[[4.0] * 5, [1.0] * 60, 0.5 / np.arange(1, 100)],
    "nearly flat": 1 - 1e-3 * np.arange(199),
    "flat to 1e-6": np.r_[1 - 1e-6 * np.arange(60), 0.5 / np.arange(1, 100)],
    "steep": np.geomspace(1, 1.1e-6, 10),
}


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("shape", [(600, 250), (220, 700)])
@pytest.mark.parametrize("name", SPECTRA)
def test_spectra(solver, name, shape, offset):
    data = with_spectrum(*shape, SPECTRA[name]) + offset
    model = streampca.fit(data, n_components=10, solver=solver)
    assert model.solver == solver
    assert_is_pca_of(model, data, tolerance(solver))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_variances_down_to_1e_10_of_the_largest(solver, dtype):
    data = with_spectrum(500, 300, np.geomspace(1, 1.2e-10, 12)).astype(dtype)
    model = streampca.fit(data, n_components=12, solver=solver)
    assert_allclose(model.explained_variance, svd(data, 12).variances, rtol=1e-5)


def test_components_and_scores(solver):
    data = planted(400, 260)
    model, expected = streampca.fit(data, n_components=6, solver=solver), svd(data, 6)
    assert_allclose(model.components, expected.components, atol=10 * tolerance(solver))
    assert_allclose(model.transform(data), expected.scores, atol=100 * tolerance(solver))


def test_more_components_than_the_rank(solver):
    data = with_spectrum(150, 200, [3, 2, 1])
    with pytest.warns(streampca.StreamPCAWarning, match="components 4 to 8 are unresolved"):
        model = streampca.fit(data, n_components=8, solver=solver, whiten=True)
    assert_allclose(model.explained_variance, [3, 2, 1, 0, 0, 0, 0, 0], rtol=1e-9)
    assert_allclose(model.components @ model.components.T, np.eye(8), atol=1e-9)
    assert_array_equal(model.transform(data)[:, 3:], 0)


def test_no_variance_at_all(solver):
    with pytest.warns(streampca.StreamPCAWarning, match="no variance"):
        model = streampca.fit(np.full((40, 90), 0.1), n_components=3, solver=solver)
    assert_array_equal(model.explained_variance, 0)
    assert_array_equal(model.explained_variance_ratio, 0)


@pytest.mark.parametrize("fraction", [0.2, 0.6, 0.9])
def test_variance_fraction(solver, fraction):
    data = planted(500, 300)
    variances = svd(data).variances
    count = np.searchsorted(np.cumsum(variances) / variances.sum(), fraction) + 1
    model = streampca.fit(data, n_components=fraction, solver=solver)
    assert_allclose(model.explained_variance, variances[:count], rtol=tolerance(solver))


@pytest.mark.parametrize("shape", [(30, 7), (7, 30), (2, 1), (2, 5)])
def test_all_components(solver, shape):
    data = planted(*shape)
    model = streampca.fit(data, solver=solver)
    assert_allclose(model.explained_variance, svd(data).variances, rtol=1e-9, atol=1e-20)
    assert_allclose(model.inverse_transform(model.transform(data)), data, atol=1e-9)


@pytest.mark.parametrize("scale", [1e-120, 1e-30, 1e30, 1e120])
def test_any_scale(solver, scale):
    data = planted(200, 120)
    model = streampca.fit(data * scale, n_components=4, solver=solver)
    assert_allclose(model.explained_variance / scale**2, svd(data, 4).variances, rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_scales_that_float64_cannot_square_are_refused(solver, scale):
    with pytest.raises(streampca.InputError, match="to be squared"):
        streampca.fit(planted(50, 10) * scale, solver=solver)


def prepared_by_hand(data, options):
    """The options' meaning, written out on a whole array."""
    rows, weights = data.copy(), options.get("sample_weights")
    rows = rows if weights is None else np.repeat(rows, weights, axis=0)
    wanted = options.get("features", np.ones(rows.shape[1], bool))
    gaps, missing = np.isnan(rows), options.get("missing")
    usable = ~gaps.any(axis=0) if missing == "drop-features" else ~gaps.all(axis=0)
    if missing == "drop-samples":
        rows = rows[~gaps[:, usable & wanted].any(axis=1)]
    elif missing == "mean":
        rows[:, usable] = np.where(gaps[:, usable], np.nanmean(rows[:, usable], 0), rows[:, usable])
    if total := options.get("normalize_total"):
        totals = np.nansum(rows[:, usable], axis=1, keepdims=True)
        rows *= total / np.where(totals == 0, total, totals)
    rows = (np.log1p(rows) if options.get("log1p") else rows)[:, usable & wanted]
    if options.get("standardize"):
        spread = np.where(np.ptp(rows, axis=0) > 0, rows.std(axis=0, ddof=options["ddof"]), 1)
        rows = (rows - options["center"] * rows.mean(axis=0)) / spread
        rows = np.clip(rows, -options.get("clip", np.inf), options.get("clip", np.inf))
    return rows * np.sqrt(options.get("feature_weights", np.ones(data.shape[1]))[usable & wanted])


@st.composite
def jobs(draw):
    random = np.random.default_rng(draw(st.integers(0, 2**16)))
    n, d = draw(st.integers(40, 120)), draw(st.integers(20, 60))
    data = random.poisson(random.gamma(0.5, 2, d), (n, d)).astype(float)
    data[:, 1], data[:, 2], data[:, 3] = 0, 50 + random.random(n), 0.1
    data[5] *= draw(st.sampled_from([0, 1]))
    missing = draw(st.sampled_from(["error", "drop-features", "drop-samples", "mean"]))
    options = {"missing": missing, "center": draw(st.booleans()), "ddof": draw(st.integers(0, 2))}
    is_sparse = draw(st.booleans())
    if missing != "error":
        data[random.integers(n, size=4), random.integers(d, size=4)] = np.nan
        data[: draw(st.sampled_from([0, 1, n // 2])), 4] = np.nan
    if draw(st.booleans()) and not (is_sparse and missing == "error"):
        data[:, 7] = np.nan
    choices = {
        "normalize_total": 100.0,
        "log1p": True,
        "features": (random.random(d) < 0.8) | (np.arange(d) >= d - 8),
        "standardize": True,
        "feature_weights": random.random(d) * (np.arange(d) != 9),
        "sample_weights": random.integers(0, 4, n),
    }
    options |= {name: value for name, value in choices.items() if draw(st.booleans())}
    if options.get("standardize") and draw(st.booleans()):
        options["clip"] = 2.0
    cuts = sorted(draw(st.lists(st.integers(0, n), max_size=3)))
    form = draw(st.sampled_from([scipy.sparse.csr_array, scipy.sparse.csc_array]))
    parts = [form(part) if is_sparse else part for part in np.split(data, cuts)]
    return data, parts, options


@pytest.fixture
def small_tiles(monkeypatch):
    """So that small inputs cross many tiles and tasks."""
    monkeypatch.setattr("streampca.reductions.extent.Extent.tile_rows", lambda *_, **__: 7)
    monkeypatch.setattr("streampca.reductions.gram.TILE_COLUMNS", (9, 9))


@settings(max_examples=60)
@given(job=jobs())
def test_every_combination_of_preparing_options(solver, small_tiles, job):
    data, parts, options = job
    model = streampca.fit(parts, n_components=3, solver=solver, n_jobs=3, **options)
    rows = prepared_by_hand(data, options)
    expected = svd(rows, 3, options["ddof"], options["center"])
    assert model.n_samples == len(rows)
    assert_allclose(model.explained_variance, expected.variances, rtol=tolerance(solver))
    if "sample_weights" not in options:
        scores = model.transform(parts)
        scores = scores[~np.isnan(scores).all(axis=1)]
        assert_allclose(
            scores, expected.scores, atol=1e3 * tolerance(solver) * np.abs(scores).max()
        )


@settings(max_examples=25)
@given(
    chunks=st.tuples(st.integers(1, 150), st.integers(1, 40)),
    n_jobs=st.integers(1, 5),
    dtype=st.sampled_from(["f4", "f8", ">f4", "i2"]),
    compression=st.sampled_from([None, "gzip"]),
)
def test_any_chunking_and_worker_count(
    solver, small_tiles, tmp_path_factory, chunks, n_jobs, dtype, compression
):
    data = (100 * planted(150, 40, seed=chunks[0])).astype(dtype)
    path = tmp_path_factory.mktemp("chunks") / "x.h5"
    write_h5(path, data, chunks=chunks, compression=compression)
    model = streampca.fit(path, n_components=5, solver=solver, n_jobs=n_jobs)
    assert_allclose(model.explained_variance, svd(data, 5).variances, rtol=tolerance(solver))


def test_the_same_plan_gives_the_same_bytes(solver, small_tiles, tmp_path):
    data = planted(300, 100, dtype=np.float32)
    for name in "ab":
        streampca.fit(data, tmp_path / f"{name}.h5", n_components=5, solver=solver, n_jobs=3)
    assert (tmp_path / "a.h5").read_bytes() == (tmp_path / "b.h5").read_bytes()


def test_krylov_stores_its_residuals(tmp_path):
    data = planted(500, 400)
    streampca.fit(data, tmp_path / "m.h5", n_components=5, solver="krylov")
    model = streampca.Model.load(tmp_path / "m.h5")
    errors = (
        model.components @ np.cov(data.T) - model.explained_variance[:, None] * model.components
    )
    actual = np.linalg.norm(errors, axis=1) / model.explained_variance
    assert_allclose(model.residuals, actual, atol=1e-12)
    assert actual.max() < 1e-4


@pytest.mark.slow
def test_krylov_restarts_when_its_basis_is_small(monkeypatch):
    monkeypatch.setattr(krylov, "_BASIS_BLOCKS", (3,))
    data = with_spectrum(500, 400, 1 - 2e-3 * np.arange(399))
    assert_is_pca_of(streampca.fit(data, n_components=8, solver="krylov"), data, 1e-5)


def test_krylov_fails_clearly(monkeypatch):
    monkeypatch.setattr(krylov, "MOST_PASSES", 2)
    with pytest.raises(streampca.StreamPCAError, match="did not converge in 2 passes"):
        streampca.fit(planted(500, 400), n_components=5, solver="krylov")


def test_krylov_finds_a_direction_that_its_starting_sample_lacks():
    data = np.zeros((9000, 700))
    data[:, :10] = walsh(9000, *range(20, 10, -1))
    data[-3, -1] = 1900
    model = streampca.fit(data, n_components=3, solver="krylov")
    assert_allclose(model.explained_variance, svd(data, 3).variances, rtol=1e-5)


@pytest.mark.parametrize(
    ("shape", "options", "chosen", "reason"),
    [
        ((2000, 50), {}, "covariance", "takes one pass"),
        ((20, 30_000), {}, "gram", "covariance route"),
        ((4000, 4000), {"memory_limit": "100MB"}, "krylov", "covariance route needs"),
    ],
)
def test_auto_says_what_it_chose_and_why(tmp_path, shape, options, chosen, reason):
    data = planted(*shape, variances=[9, 4, 1], dtype=np.float32)
    streampca.fit(data, tmp_path / "m.h5", n_components=2, **options)
    found = streampca.inspect(tmp_path / "m.h5")
    assert found["solver"] == chosen
    assert reason in found["solver_reason"]
