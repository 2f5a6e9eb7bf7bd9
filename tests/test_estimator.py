import pickle

import dask.array as da
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import zarr
from numpy.testing import assert_allclose
from sklearn import decomposition
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

import streampca
from streampca import PCA, InputError, api
from tests.support import planted, svd, write_h5

ATTRIBUTES = (
    *("components_", "mean_", "explained_variance_", "explained_variance_ratio_"),
    *("singular_values_", "noise_variance_", "n_components_", "n_samples_", "n_features_in_"),
)


def assert_same_fit(ours, theirs):
    for name in ATTRIBUTES:
        assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-9, 1e-10, err_msg=name)


@pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
@estimator_checks.parametrize_with_checks([PCA()])
def test_scikit_learns_own_checks(estimator, check, monkeypatch):
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # or one check skips itself
    check(estimator)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_get_feature_names_out_error,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform_pandas,
    ],
)
@pytest.mark.filterwarnings("ignore:X .* feature names")
def test_scikit_learns_checks_of_names(check):
    check("PCA", PCA(2))


def test_takes_every_argument_of_scikit_learns():
    theirs = decomposition.PCA().get_params()
    assert PCA().get_params().items() >= theirs.items()


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize(
    ("shape", "k"),
    [((300, 8), None), ((300, 8), 3), ((300, 8), 0.8), ((400, 120), 5), ((30, 150), 4)],
)
def test_matches_scikit_learn(shape, k, whiten):
    data, new = planted(*shape), planted(20, shape[1], seed=1)
    ours = PCA(k, whiten=whiten).fit(data)
    theirs = decomposition.PCA(k, whiten=whiten, svd_solver="full").fit(data)
    assert_same_fit(ours, theirs)
    scores = theirs.transform(new)
    calls = {"transform": [new], "inverse_transform": [scores], "score_samples": [new]}
    for name, arguments in (
        calls | {"score": [new], "get_covariance": [], "get_precision": []}
    ).items():
        found, wanted = (getattr(pca, name)(*arguments) for pca in (ours, theirs))
        assert_allclose(found, wanted, 1e-8, 1e-9, err_msg=name)
    assert list(ours.get_feature_names_out()) == list(theirs.get_feature_names_out())


@pytest.mark.parametrize("seed", range(8))
def test_mle_chooses_as_scikit_learn_does(seed):
    data = planted(40 + 30 * seed, 12, seed, variances=0.1 + 0.5 ** np.arange(12))
    assert_same_fit(PCA("mle").fit(data), decomposition.PCA("mle", svd_solver="full").fit(data))


@pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
def test_mle_finds_an_exact_rank_and_refuses_wide_data():
    assert PCA("mle").fit(planted(200, 9, variances=[3, 2, 1])).n_components_ == 3
    with pytest.raises(InputError, match="as many samples as features"):
        PCA("mle").fit(planted(5, 9))


@pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
def test_a_singular_model_has_no_likelihood():
    data = planted(50, 5, variances=[2, 1])
    pca = PCA(3).fit(data)
    assert pca.score(data) == -np.inf
    with pytest.raises(InputError, match="singular"):
        pca.get_precision()


def test_small_integers_score_in_float64():
    data = np.random.default_rng(0).integers(0, 255, (100, 6), np.uint8)
    assert_allclose(PCA(3).fit_transform(data), svd(data, 3).scores, atol=1e-9)


class NeverWhole:
    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype

    def __getitem__(self, index):
        return self.values[index]

    def __array__(self, *args, **kwargs):
        raise AssertionError("converted whole")


@pytest.mark.parametrize("width", [6, 110])
@pytest.mark.parametrize("kind", ["path", "paths", "source", "h5py", "zarr", "sparse", "lazy"])
def test_every_kind_of_input(tmp_path, kind, width):
    data = planted(200, width)
    path = write_h5(tmp_path / "all.h5", data)
    with h5py.File(path) as file:
        given = {
            "path": lambda: path,
            "paths": lambda: [write_h5(tmp_path / f"{i}.h5", data[i : i + 100]) for i in (0, 100)],
            "source": lambda: streampca.open_source(path),
            "h5py": lambda: file["X"],
            "zarr": lambda: zarr.create_array(tmp_path / "x.zarr", data=data, chunks=(64, width)),
            "sparse": lambda: scipy.sparse.coo_array(data),
            "lazy": lambda: NeverWhole(data),
        }[kind]()
        pca, theirs = (
            PCA(3, memory_limit="200MB", n_jobs=1),
            decomposition.PCA(3, svd_solver="full"),
        )
        assert_allclose(pca.fit_transform(given), theirs.fit_transform(data), atol=1e-9)
        assert_allclose(pca.score(given), theirs.score(data))
        assert_same_fit(pca, theirs)


@pytest.mark.parametrize("features", [(6,), (2, 3)])
def test_dask_in_gives_lazy_dask_out(features):
    data, reads = planted(90, 6).reshape(90, *features), []
    lazy = da.from_array(data, chunks=(40, *(2 for _ in features)))
    lazy = lazy.map_blocks(lambda block: reads.append(1) or block, meta=data[:0])
    pca = PCA().fit(lazy)
    reads.clear()
    scores = pca.transform(lazy)
    restored = pca.inverse_transform(scores)
    assert not reads
    assert (scores.shape, restored.shape) == ((90, 6), data.shape)
    assert_allclose(scores.compute(), svd(data).scores, atol=1e-10)
    assert_allclose(restored.compute(), data, atol=1e-10)
    with pytest.raises(InputError, match="features"):
        pca.transform(da.zeros((10, 5)))


@pytest.mark.parametrize("size", [1, 7, 101])
def test_partial_fit_is_exact_for_any_batch_size(size):
    data, pca, buffer = planted(101, 4, offset=1e3), PCA(3), np.empty((size, 4))
    for start in range(0, 101, size):
        batch = buffer[: len(data[start : start + size])]
        batch[...] = data[start : start + size]
        pca.partial_fit(batch)
    assert_same_fit(pca, decomposition.PCA(3, svd_solver="full").fit(data))


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_partial_fit_shares_passes_and_solves_only_when_asked(monkeypatch, form):
    calls = []

    def count(name):
        verb = getattr(api, name)
        monkeypatch.setattr(api, name, lambda *a, **k: calls.append(name) or verb(*a, **k))

    count("accumulate")
    count("solve")
    data, pca = planted(3000, 400), PCA(2)
    for batch in np.split(data, 300):
        pca.partial_fit(form(batch))
    assert calls == ["accumulate"] * 2
    pca = pickle.loads(pickle.dumps(pca))
    assert_allclose(pca.explained_variance_, svd(data, 2).variances)
    assert pca.n_samples_seen_ == 3000
    assert calls == ["accumulate"] * 3 + ["solve"]


def test_partial_fit_mixes_kinds_and_survives_a_bad_batch(tmp_path):
    data = planted(120, 5)
    pca = PCA(2).fit(data[:30]).partial_fit(write_h5(tmp_path / "x.h5", data[30:60]))
    assert pca.n_samples_ == 60
    with pytest.raises(ValueError, match="NaN"):
        pca.partial_fit(np.full((2, 5), np.nan))
    with pytest.raises(ValueError, match="negative"):
        pca.partial_fit(data[:2], sample_weight=[1, -1])
    pca.partial_fit(data[60:90]).partial_fit(scipy.sparse.csr_array(data[90:]))
    assert_same_fit(pca, PCA(2).fit(data))
    assert pca.fit(data[:30]).n_samples_ == 30


def test_a_bad_memory_mapped_batch_is_refused_at_once(tmp_path):
    data = planted(40, 5)
    pca = PCA(2).partial_fit(data[:20])
    bad = {"4 features": data[:, :4], "missing": np.where(data > 1.5, np.nan, data)}
    for number, (problem, batch) in enumerate(bad.items()):
        np.save(path := tmp_path / f"{number}.npy", batch)
        with pytest.raises(InputError, match=problem):
            pca.partial_fit(np.load(path, mmap_mode="r"))
    assert_same_fit(pca.partial_fit(data[20:]), PCA(2).fit(data))


def test_too_few_batches_count_as_not_fitted():
    data = planted(40, 5)
    pca = PCA(4).partial_fit(data[:2])
    assert not hasattr(pca, "components_")
    assert "n_components" in pca._repr_html_()
    with pytest.raises(NotFittedError, match="2 usable samples"):
        pca.transform(data)
    assert pca.partial_fit(data[2:]).components_.shape == (4, 5)


def test_images_in_memory_go_there_and_back():
    images = planted(40, 6).reshape(40, 2, 3)
    for pca in (PCA().fit(images), PCA().partial_fit(images[:9]).partial_fit(images[9:])):
        assert_allclose(pca.transform(images), svd(images).scores, atol=1e-10)
        assert_allclose(pca.inverse_transform(pca.transform(images)), images, atol=1e-10)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_changing_an_attribute_is_refused_rather_than_ignored(dtype):
    pca = PCA(2).fit(planted(20, 3, dtype=dtype))
    assert pca.components_.dtype == dtype
    with pytest.raises(ValueError, match="read-only"):
        pca.components_[0] *= -1


def test_partial_fit_after_a_wide_fit_is_refused():
    data = planted(20, 101)
    with pytest.raises(InputError, match="give the first batch to partial_fit"):
        PCA(2).fit(data).partial_fit(data)


@pytest.mark.parametrize("width", [5, 110])
def test_weights_count_as_repeats(width):
    data, weights = planted(150, width), np.arange(150) % 3
    theirs = decomposition.PCA(2, svd_solver="full").fit(data.repeat(weights, axis=0))
    assert_same_fit(PCA(2).fit(data, sample_weight=weights), theirs)
    pca = PCA(2)
    for rows in np.split(np.arange(150), [1, 2, 80]):
        pca.partial_fit(data[rows], sample_weight=weights[rows])
    assert_same_fit(pca, theirs)


def test_column_names_reach_the_model():
    frame = pd.DataFrame(planted(40, 3), columns=["a", "b", "c"])
    for pca in (PCA(2).fit(frame), PCA(2).partial_fit(frame[:9]).partial_fit(frame[9:])):
        assert list(pca.model_.to_xarray()["feature"]) == ["a", "b", "c"]


def test_in_a_grid_search():
    data = planted(150, 6, variances=[9, 4, 1])
    labels = svd(data).scores[:, 1] > 0
    pipeline = make_pipeline(PCA(), LogisticRegression())
    search = GridSearchCV(pipeline, {"pca__n_components": [1, 2]}, cv=3).fit(data, labels)
    assert search.best_params_ == {"pca__n_components": 2}
    assert pickle.loads(pickle.dumps(search)).score(data, labels) > 0.95
    with pytest.raises(NotFittedError):
        clone(search.best_estimator_[0]).transform(data)


@pytest.mark.parametrize("bad", [{"n_components": 0}, {"n_components": "all"}, {"solver": "svd"}])
def test_bad_parameters_are_refused_by_the_first_batch(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        PCA(**bad).partial_fit(planted(10, 3))


def test_fit_transform_takes_an_iterator():
    values = planted(60, 5)
    scores = PCA(2).fit_transform(iter(np.array_split(values, 4)))
    assert_allclose(scores, svd(values, 2).scores, atol=1e-9)
