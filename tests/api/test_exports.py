import faiss
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA

import streampca
from tests.support import planted

DATA, NEW = planted(200, 6), planted(30, 6, seed=1)
LINEAR = [
    {},
    {"whiten": True},
    {"center": False},
    {"standardize": True, "whiten": True},
    {"feature_weights": [1, 2, 3, 0, 5, 6], "ddof": 0},
    {"features": [0, 2, 3, 5]},
]


@pytest.mark.parametrize("options", LINEAR)
def test_scikit_learn_gives_the_same_scores(options):
    model = streampca.fit(DATA, n_components=3, **options)
    assert_allclose(model.to_sklearn().transform(NEW), model.transform(NEW), atol=1e-12)


def test_a_plain_export_is_what_scikit_learn_would_have_fitted():
    ours, theirs = streampca.fit(DATA, n_components=3).to_sklearn(), PCA(3).fit(DATA)
    scores = theirs.transform(NEW)
    assert_allclose(ours.inverse_transform(scores), theirs.inverse_transform(scores))
    assert_allclose(ours.score_samples(NEW), theirs.score_samples(NEW))


@pytest.mark.parametrize("options", LINEAR)
def test_faiss_gives_the_same_scores_after_saving(tmp_path, options):
    model, path = streampca.fit(DATA, n_components=3, **options), str(tmp_path / "pca.faiss")
    faiss.write_VectorTransform(model.to_faiss(), path)
    scores = faiss.read_VectorTransform(path).apply(NEW.astype(np.float32))
    assert_allclose(scores, model.transform(NEW), atol=1e-5)


def test_faiss_searches_and_reverses():
    model, rows = streampca.fit(DATA), DATA.astype(np.float32)
    matrix = model.to_faiss()
    index = faiss.IndexPreTransform(matrix, faiss.IndexFlatL2(6))
    index.add(rows)
    assert list(index.search(rows[:5], 1)[1].ravel()) == [0, 1, 2, 3, 4]
    assert_allclose(matrix.reverse_transform(matrix.apply(rows)), rows, atol=1e-5)


def test_faiss_export_doubts_a_mean_that_float32_cannot_take_away():
    model = streampca.fit(DATA + 1e6, n_components=2)
    assert model.to_faiss(accept="rounding").is_trained
    with pytest.raises(streampca.InputError, match="mean is so large"):
        model.to_faiss()


def test_unresolved_components_score_zero():
    with pytest.warns(streampca.StreamPCAWarning, match="unresolved"):
        model = streampca.fit(DATA[:, [0, 1, 2, 3, 4, 4]], whiten=True)
    assert not model.to_sklearn().transform(NEW)[:, -1].any()
    assert not model.to_faiss().apply(NEW.astype(np.float32))[:, -1].any()


@pytest.mark.parametrize("export", ["to_sklearn", "to_faiss"])
@pytest.mark.parametrize(
    "options", [{"log1p": True}, {"normalize_total": 10}, {"clip": 2, "standardize": True}]
)
def test_nonlinear_preparation_is_refused(export, options):
    model = streampca.fit(np.abs(DATA), n_components=2, **options)
    with pytest.raises(streampca.InputError, match=next(iter(options))):
        getattr(model, export)()


def test_the_notebook_summary_is_short_and_escaped():
    frame = pd.DataFrame(planted(50, 14)).add_prefix("<i>")
    frame["<i>0"] = np.nan
    with pytest.warns(streampca.StreamPCAWarning):
        html = streampca.fit(frame)._repr_html_()
    assert "13 components of 14 features" in html
    assert "and 3 more" in html
    assert "Made by fit with the covariance solver" in html
    assert "&lt;i&gt;0" in html
    assert "<i>" not in html
