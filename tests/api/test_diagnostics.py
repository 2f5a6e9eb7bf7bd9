import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import streampca
from tests.support import planted, read_h5, svd, walsh, write_h5


def diagnose(path, data, model):
    summary = streampca.transform(data, path, model=model, diagnostics=True)
    return read_h5(path, "t2"), read_h5(path, "q"), summary


@pytest.mark.parametrize("others", [0, 50])
def test_an_outlier_scores_the_same_alone_or_in_a_batch(tmp_path, others):
    model = streampca.fit(walsh(8, 3, 2, 1), n_components=2)
    rows = np.vstack([[3.0, 2, 5], 100 * planted(50, 3)[:others]])
    t2, q, _ = diagnose(tmp_path / "s.h5", rows, model)
    assert_allclose([t2[0], q[0]], [1.75, 25], rtol=1e-12)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("options", [{}, {"whiten": True}, {"standardize": True}])
def test_t2_and_q_follow_their_definitions(tmp_path, options, form):
    data, new = planted(300, 7), planted(40, 7, seed=1)
    scale = data.std(axis=0, ddof=1) if "standardize" in options else 1
    reference, centred = svd(data / scale, 3), (new - data.mean(axis=0)) / scale
    scores = centred @ reference.components.T
    model = streampca.fit(data, n_components=3, **options)
    t2, q, summary = diagnose(tmp_path / "s.h5", form(new), model)
    assert_allclose(t2, (scores**2 / reference.variances).sum(axis=1), rtol=1e-9)
    assert_allclose(q, ((centred - scores @ reference.components) ** 2).sum(axis=1), rtol=1e-9)
    assert_allclose(summary["variance_explained"], (scores**2).sum() / (centred**2).sum())


def test_q_survives_float32_data_at_a_large_offset(tmp_path):
    data = (walsh(4096, 300, 200, 1) + 1e6).astype(np.float32)
    _, q, _ = diagnose(tmp_path / "s.h5", data, streampca.fit(data, n_components=2))
    assert_allclose(q, 1, rtol=1e-5)


def test_a_model_with_every_component_leaves_no_residual(tmp_path):
    data = 1e7 * planted(300, 80)
    _, q, _ = diagnose(tmp_path / "s.h5", data, streampca.fit(data))
    assert not q.any()


@pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
def test_a_dropped_sample_has_no_diagnostics(tmp_path):
    data = planted(30, 4)
    data[7, 2] = np.nan
    model = streampca.fit(data, n_components=2, missing="drop-samples")
    t2, q, summary = diagnose(tmp_path / "s.h5", data, model)
    assert list(np.flatnonzero(np.isnan(t2))) == list(np.flatnonzero(np.isnan(q))) == [7]
    assert_allclose(summary["variance_explained"], summary["variance_explained_at_fit"])


def test_the_command_reports_drift(cli):
    cli("fit", write_h5("old.h5", walsh(8, 3, 2, 1)), "-k", 2, "-o", "model.h5")
    command = "transform", write_h5("new.h5", walsh(8, 3, 2, 6)), "-m", "model.h5"
    summary = cli(*command, "-o", "a.h5", "--json").summary
    assert_allclose(summary["variance_explained"], 13 / 49)
    assert_allclose(summary["variance_explained_at_fit"], 13 / 14)
    text = cli(*command, "-o", "b.h5").stdout
    assert "26.53%" in text
    assert "92.86%" in text


def test_a_npy_file_has_no_room_for_them(tmp_path):
    with pytest.raises(ValueError, match="holds only the scores"):
        streampca.fit_transform(planted(20, 3), tmp_path / "scores.npy", diagnostics=True)
    assert not list(tmp_path.iterdir())
