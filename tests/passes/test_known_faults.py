"""Inputs on which other PCA tools have given wrong numbers."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from tests.support import planted, read_h5, svd, walsh, write_h5

C = 4096 / 4095
pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_offset_in_float32(tmp_path, precision):
    centred = walsh(4096, 3, 2, 1)
    path = write_h5(tmp_path / "x.h5", (centred + 1e6).astype(np.float32))
    model = streampca.fit_transform(path, tmp_path / "s.h5", precision=precision)
    assert_allclose(model.explained_variance, [9 * C, 4 * C, C], rtol=1e-9)
    assert_allclose(read_h5(tmp_path / "s.h5"), centred, atol=1e-6)


@pytest.mark.parametrize("rows", [1, 7, 4096])
def test_offset_in_float64(tmp_path, rows):
    data = walsh(4096, 2**-17, 2**-19) + np.array([1e5, 2e5])
    model = streampca.fit(write_h5(tmp_path / "x.h5", data, chunks=(rows, 2)))
    assert_allclose(model.explained_variance, [2**-34 * C, 2**-38 * C], rtol=1e-9)


def test_offset_survives_merges_and_files(tmp_path):
    data = planted(700, 3, offset=0) * 1e-7 + 1e5
    paths = [tmp_path / f"{i}.h5" for i in range(100)]
    for path, rows in zip(paths, np.split(data, 100), strict=True):
        streampca.accumulate(rows, path)
    streampca.solve(paths, tmp_path / "m.h5")
    model, expected = streampca.Model.load(tmp_path / "m.h5"), svd(data)
    assert_allclose(model.explained_variance, expected.variances, rtol=1e-9)
    assert_allclose(model.transform(data), expected.scores, atol=1e-15)


def test_variance_between_chunks(tmp_path):
    data = np.repeat([[0.0, 0], [10, 0]], 500, axis=0)
    model = streampca.fit(write_h5(tmp_path / "x.h5", data, chunks=(500, 2)), n_components=1)
    assert_allclose(model.explained_variance, [25.025025], rtol=1e-7)
    assert_allclose(model.explained_variance_ratio, [1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_nothing_is_subsampled(dtype):
    data = np.zeros((10**6, 2), dtype)
    data[-1, 0] = 1000
    assert_allclose(streampca.fit(data).explained_variance, [1, 0], rtol=1e-9)


def test_the_default_is_not_approximate():
    data = np.random.default_rng(0).random((1000, 1000))
    model = streampca.fit(data, n_components=5)
    assert_allclose(model.explained_variance, svd(data, 5).variances, rtol=1e-9)


def test_integers_do_not_wrap():
    data = (walsh(4096, 100, 50, 20) + 128).astype(np.uint8)
    assert_allclose(streampca.fit(data).explained_variance, np.array([10000, 2500, 400]) * C)


def test_transform_centres():
    data = [[1, 1], [1, 2], [4, 4], [5, 4]]
    scores = streampca.fit(data, n_components=1).transform(data)
    assert_allclose(scores[:, 0], [-2.441200, -1.859962, 1.743715, 2.557448], atol=1e-6)


def test_whitening_a_null_component():
    data = planted(100, 3)[:, [0, 1, 2, 2]]
    with pytest.warns(streampca.StreamPCAWarning, match="component 4 is unresolved"):
        scores = streampca.fit(data, whiten=True).transform(data)
    assert_allclose(scores.var(axis=0, ddof=1), [1, 1, 1, 0])
    assert_array_equal(scores[:, 3], 0)


def test_small_components_are_named():
    with pytest.warns(streampca.StreamPCAWarning, match="component 2 is below 1e-10"):
        streampca.fit(walsh(8, 1, 3e-6))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_constant_columns(dtype, form):
    data = np.c_[walsh(64, 3, 2, 1), np.zeros(64), np.full(64, 0.1)].astype(dtype)
    model = streampca.fit(form(data), standardize=True)
    assert_allclose(model.explained_variance, [1, 1, 1, 0, 0])


@pytest.mark.parametrize("ddof", [0, 1])
def test_standardising_uses_the_same_ddof(ddof):
    model = streampca.fit(walsh(8, 3, 2, 1), standardize=True, ddof=ddof)
    assert_allclose(model.explained_variance, 1)


@pytest.mark.parametrize(("fraction", "count"), [(0.6, 1), (9 / 14, 1), (0.9, 2), (0.95, 3)])
def test_variance_fraction(fraction, count):
    assert streampca.fit(walsh(8, 3, 2, 1), n_components=fraction).n_components == count


@pytest.mark.parametrize(("d", "k"), [(50, 1), (50, 2), (300, 5), (300, 150)])
def test_tied_eigenvalues(d, k):
    data = np.tile(np.eye(d), (4, 1))
    model = streampca.fit(data, n_components=k)
    assert_allclose(model.explained_variance, svd(data, k).variances, rtol=1e-9)
    assert_allclose(model.components @ model.components.T, np.eye(k), atol=1e-9)


def test_signs_do_not_depend_on_order_or_chunks(tmp_path):
    data, t = planted(500, 8), np.arange(11.0)
    reversed_rows = write_h5(tmp_path / "x.h5", data[::-1], chunks=(7, 3))
    assert_allclose(streampca.fit(reversed_rows).components, svd(data).components, atol=1e-9)
    for rows in (np.c_[t, -t], np.c_[-t, t], np.c_[t, -t][::-1]):
        assert_allclose(streampca.fit(rows, n_components=1).components, [[0.5**0.5, -(0.5**0.5)]])


def test_sparse_equals_dense():
    data = scipy.sparse.csr_array(np.c_[walsh(4096, 3, 2, 1) + 1e8, np.zeros((4096, 20))])
    model = streampca.fit(data, n_components=3)
    assert_allclose(model.explained_variance, [9 * C, 4 * C, C], rtol=1e-9)
    assert_allclose(model.transform(data), walsh(4096, 3, 2, 1), atol=1e-9)


def test_short_batches_and_empty_files(tmp_path):
    data = planted(102, 4)
    write_h5(tmp_path / "part1.h5", data[:101], chunks=(10, 4))
    write_h5(tmp_path / "part2.h5", data[:0])
    write_h5(tmp_path / "part10.h5", data[101:])
    model = streampca.fit_transform(str(tmp_path / "part*.h5"), tmp_path / "s.h5")
    assert_allclose(model.explained_variance, svd(data).variances, rtol=1e-9)
    assert_allclose(read_h5(tmp_path / "s.h5"), svd(data).scores, atol=1e-9)


def test_row_weights_are_frequencies():
    model = streampca.fit(np.array([[0, 0], [2, 0], [0, 4]]), sample_weights=[2, 1, 1])
    assert_allclose(model.explained_variance, [4.1414763, 0.8585237], rtol=1e-7)
    assert model.n_samples == 4


def test_wide_data_in_a_few_megabytes():
    data = np.ones((3, 70_000))
    data[:, 0], data[:, 1] = [-3, 0, 3], [1, -2, 1]
    model = streampca.fit(data, n_components=2, memory_limit="30MB")
    assert_allclose(model.explained_variance, [9, 3], rtol=1e-9)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_gap_is_named(tmp_path, solver, value):
    data = planted(100, 4)
    write_h5(tmp_path / "a.h5", data)
    data[-1, 2] = value
    with pytest.raises(streampca.InputError, match=r"b\.h5, row 99, column 2 .*--missing"):
        streampca.fit([tmp_path / "a.h5", write_h5(tmp_path / "b.h5", data)], solver=solver)


def test_a_gap_in_the_first_rows_is_not_taken_for_an_absent_feature():
    data = planted(40_000, 4)
    data[:30_000, 1] = np.nan
    with pytest.raises(streampca.InputError, match="row 0, column 1 is missing"):
        streampca.fit(data)


def test_an_absent_feature_is_left_out_and_comes_back_as_nan():
    data = planted(50, 4)
    data[:, 1] = np.nan
    with pytest.warns(streampca.StreamPCAWarning, match="1 of 4 features are missing in every"):
        model = streampca.fit(data)
    assert_array_equal(model.components[:, 1], 0)
    assert_allclose(model.inverse_transform(model.transform(data)), data)
    filled = np.nan_to_num(data, nan=7.0)
    assert_array_equal(model.transform(filled), model.transform(data))
