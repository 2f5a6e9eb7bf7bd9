"""Each fast path against the plain formula."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca.errors import StreamPCAError
from streampca.numerics import blas, eigensolve, moments, scatter, spectrum
from streampca.numerics.moments import MomentsAccumulator
from streampca.numerics.spectrum import Space
from streampca.numerics.tiles import BadValue, tile_of
from streampca.reductions.tallying import TallyAccumulator
from streampca.steps.preparation import Preparation
from tests.support import planted, svd


@given(
    shape=st.tuples(st.integers(1, 700), st.integers(1, 70)),
    dtype=st.sampled_from([np.float32, np.float64]),
    order=st.sampled_from("CF"),
    threads=st.integers(1, 3),
)
def test_dense_scatter(monkeypatch, shape, dtype, order, threads):
    monkeypatch.setattr(scatter, "PANEL", 25)
    tile = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype, order=order)
    total = scatter.Scatter(shape[1], threads)
    total.add(tile)
    total.add(tile[:1].astype(np.float64), sign=-1.0)
    assert_array_equal(total.result(), tile[1:].T @ tile[1:])


def test_a_long_tile_is_summed_in_runs_that_float32_can_hold(monkeypatch):
    monkeypatch.setattr(scatter, "PANEL", 3)
    tile = np.random.default_rng(0).integers(19, 23, (4 * 2**15 - 5, 5))
    total = scatter.Scatter(5)
    total.add(tile.astype(np.float32))
    assert_array_equal(total.result(), tile.T @ tile)


@pytest.mark.parametrize("density", [0, 0.01, 0.1, 0.5])
def test_sparse_scatter(monkeypatch, density):
    monkeypatch.setattr(scatter, "BATCH_ENTRIES", 4000)
    tile = scipy.sparse.random_array((600, 300), density=density, format="csr", rng=0)
    total = scatter.Scatter(300)
    for start in range(0, 600, 60):
        total.add_sparse(tile[start : start + 60])
    assert_allclose(total.result(), (tile.T @ tile).toarray(), rtol=1e-13)


def test_a_size_at_which_threaded_syrk_crashes_is_never_asked_for(monkeypatch):
    sizes = []
    monkeypatch.setattr(blas, "_call", lambda name, like, *given: sizes.append((name, given[2])))
    scatter.Scatter(16_000).add(np.zeros((1, 16_000)))
    assert max(size for name, size in sizes if name == "syrk") <= 2048


def whole_tile(values):
    return tile_of(values.copy(), values.dtype, *map(np.arange, values.shape))


def moments_of(tiles):
    width = tiles[0].shape[1]
    accumulator = MomentsAccumulator(width, scatter.Scatter(width))
    for values in tiles:
        accumulator.add(whole_tile(values))
    return accumulator.result()


@given(st.lists(st.integers(0, 300), max_size=80), st.randoms())
def test_merging_in_any_order_equals_one_pass(cuts, random):
    data = planted(300, 5, offset=1e7) + np.arange(300)[:, None]
    tiles = np.split(data, sorted(cuts))
    parts = [moments_of([tile]) for tile in tiles]
    while len(parts) > 1:
        random.shuffle(parts)
        parts.append(moments.merge(parts.pop(), parts.pop()))
    for found in (parts[0], moments_of(tiles)):
        assert found.count == 300
        assert_allclose(found.scatter, 299 * np.cov((data - data[0]).T), rtol=1e-13)
        assert_allclose(found.mean.value, data.mean(axis=0), rtol=1e-14)


@pytest.mark.parametrize("iterate_from", [1, 10**6])
@pytest.mark.parametrize("tied", [False, True])
def test_eigenpairs_leave_the_matrix_as_it_was(monkeypatch, iterate_from, tied):
    monkeypatch.setattr(eigensolve, "_ITERATE_FROM", iterate_from)
    matrix = np.eye(300) - 1 / 300 if tied else scatter.symmetrize(np.cov(planted(900, 300).T))
    original = matrix.copy()
    values, vectors = eigensolve.leading_eigenpairs(matrix, 5)
    assert_array_equal(matrix, original)
    assert_allclose(values, np.linalg.eigvalsh(matrix)[:-6:-1], rtol=1e-13)
    assert_allclose(vectors @ matrix, values[:, None] * vectors, atol=1e-13)
    assert_allclose(vectors @ vectors.T, np.eye(5), atol=1e-13)


def test_a_wrong_answer_from_the_library_is_caught(monkeypatch):
    for method in ("_by_iteration", "_by_subset", "_by_full_solve"):
        monkeypatch.setattr(eigensolve, method, lambda matrix, count: np.eye(len(matrix))[:count])
    with pytest.raises(StreamPCAError, match="passed its check"):
        eigensolve.leading_eigenpairs(np.cov(planted(50, 6).T), 2)


LIES = {
    "zeros": np.zeros_like,
    "one vector many times": lambda vectors: np.broadcast_to(vectors[-1], vectors.shape),
    "not of unit length": lambda vectors: vectors * 1e-30,
    "not numbers": lambda vectors: vectors * np.nan,
}


@pytest.mark.parametrize("lie", LIES)
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_a_lying_lapack_is_replaced_or_refused(monkeypatch, lie, solver):
    data, syevr, eigh = planted(60, 40), blas.syevr, np.linalg.eigh
    monkeypatch.setattr(blas, "syevr", lambda *given: (None, LIES[lie](syevr(*given)[1])))
    model = streampca.fit(data, n_components=3, solver=solver)
    assert_allclose(model.explained_variance, svd(data, 3).variances, rtol=1e-5)

    monkeypatch.setattr(np.linalg, "eigh", lambda m: (eigh(m)[0], LIES[lie](eigh(m)[1].T).T))
    with pytest.raises(StreamPCAError, match="passed its check"):
        streampca.fit(data, n_components=3, solver=solver)


def add_unprepared(values, weights=None):
    tile = whole_tile(values)
    tile.weights = weights
    preparation = Preparation.of({"missing": "error"}, len(tile.columns), tile.columns)
    accumulator = TallyAccumulator(preparation, is_survey=False)
    with np.errstate(all="ignore"):
        accumulator.add(tile)
        return accumulator.result().moments


@settings(max_examples=300)
@given(
    n_rows=st.sampled_from([1, 2, 300, 1000]),
    dtype=st.sampled_from([np.float32, np.float64]),
    offset=st.sampled_from([0, 1e-9, 2e-8, 1e-7, 1]),
    cells=st.lists(
        st.tuples(
            st.integers(0, 999),
            st.integers(0, 2),
            st.sampled_from([np.nan, np.inf, -np.inf, 1, -1]),
        ),
        max_size=4,
    ),
    weighted=st.booleans(),
)
def test_centring_finds_the_first_gap_and_mistakes_no_overflow_for_one(
    n_rows, dtype, offset, cells, weighted
):
    largest = np.finfo(dtype).max
    tile = np.random.default_rng(0).random((n_rows, 3), dtype) + dtype(offset) * largest
    for row, column, share in cells:
        tile[row % n_rows, column] = dtype(share) * largest
    found = []
    try:
        add_unprepared(tile, np.full(n_rows, 3.0) if weighted else None)
    except BadValue as bad:
        found = [[bad.row, bad.column]]
    assert found == np.argwhere(~np.isfinite(tile))[:1].tolist()


@pytest.mark.parametrize("weighted", [False, True])
def test_a_tile_with_large_offsets(weighted):
    tile = np.c_[planted(1001, 4, offset=1e7), np.full(1001, 1e300)]
    weights = np.arange(1001) % 3 + 1 if weighted else None
    found = add_unprepared(tile, weights.astype(float) if weighted else None)
    expected = np.cov((tile - tile[0]).T, fweights=weights, ddof=0)
    assert_allclose(found.scatter / found.count, expected, rtol=1e-12)
    assert_allclose(found.mean.value, tile[0] + np.average(tile - tile[0], 0, weights), rtol=1e-14)


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("variances", [[4, 3, 2, 1, 0.5], [2, 2, 2, 1, 0.5]])
def test_variances_within_nearby_components_show_an_error(center, variances):
    data = planted(500, 5, variances=np.array(variances), offset=0.1)
    exact, rough = moments_of([data]), moments_of([data + 1e-6 * np.sign(data[:, ::-1])])
    frames = [Space.of(each, center, ddof=1) for each in (exact, rough)]
    found = spectrum.solve_moments(exact, frames[0], center, 3)
    errors = spectrum.solve_moments(rough, frames[1], center, 3).variances - found.variances
    within = spectrum.variances_within(found.components, rough, frames[1], center)
    assert_allclose(within - found.variances, errors, atol=1e-4 * np.abs(errors).max())
