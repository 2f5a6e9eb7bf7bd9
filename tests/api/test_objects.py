"""The Python objects do what the files do."""

import subprocess
import sys
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca.files import scratch
from tests.support import planted, read_h5, svd, write_h5


def test_every_way_to_scores_gives_the_same(tmp_path):
    data, weights = planted(60, 6), np.arange(60) % 3
    model = streampca.fit_transform(data, tmp_path / "a.h5", n_components=2, sample_weights=weights)
    weighted = streampca.open_source(data, sample_weights=weights)
    streampca.transform(weighted, tmp_path / "b.h5", model=model)
    expected = (data - model.mean) @ model.components.T
    written = [read_h5(tmp_path / name) for name in ("a.h5", "b.h5")]
    for scores in (*written, model.transform(weighted), model.transform(data)):
        assert_allclose(scores, expected, atol=1e-13)


def test_models_differ_by_their_preparation(tmp_path):
    counts = np.random.default_rng(0).poisson(3, (50, 6)).astype(float)
    model, other = streampca.fit(counts, log1p=True), streampca.fit(np.log1p(counts))
    assert_array_equal(model.components, other.components)
    assert model != other and model == streampca.fit(counts, log1p=True)

    streampca.transform(counts, tmp_path / "scores.h5", model=model)
    with pytest.raises(streampca.InputError, match="model"):
        streampca.inverse_transform(tmp_path / "scores.h5", tmp_path / "back.h5", model=other)


def test_a_checkpoint_is_not_resumed_with_another_preparation(tmp_path, monkeypatch):
    counts = np.random.default_rng(0).poisson(3, (50, 6)).astype(float)
    model, other = streampca.fit(counts, log1p=True), streampca.fit(np.log1p(counts))
    given = write_h5(tmp_path / "counts.h5", counts), tmp_path / "scores.h5"

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("streampca.engine.resources.return_freed_memory", interrupt)
        streampca.transform(*given, model=model, checkpoint=tmp_path / "state")
    with pytest.raises(streampca.InputError, match="belongs to another job"):
        streampca.transform(*given, model=other, checkpoint=tmp_path / "state")


@pytest.mark.parametrize("fit", [streampca.fit, lambda data: streampca.PCA().fit(data).model_])
def test_warnings_point_at_the_callers_line(fit):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit(np.ones((5, 3)))
    assert {warning.filename for warning in caught} == {__file__}


@pytest.fixture
def masked():
    data = np.ma.masked_array(planted(40, 5))
    data[7, 1] = 1e20
    data[7, 1] = np.ma.masked
    return data


@pytest.mark.parametrize("method", ["fit", "partial_fit", "transform", "score_samples"])
def test_the_estimator_sees_masks(masked, method):
    with pytest.raises(ValueError, match=r"missing|NaN"):
        getattr(streampca.PCA(2).fit(planted(40, 5)), method)(masked)


def test_the_estimator_sees_masks_on_scores_and_weights(masked):
    with pytest.raises(ValueError, match="NaN"):
        streampca.PCA(5).fit(planted(40, 5)).inverse_transform(masked)
    with pytest.raises(ValueError, match="weights must be finite"):
        streampca.PCA(2).fit(planted(40, 5), sample_weight=abs(masked[:, 1]))


def test_the_estimator_leaves_out_what_is_masked_in_every_sample(masked):
    masked[:, 1] = np.ma.masked
    with pytest.warns(streampca.StreamPCAWarning, match="missing in every sample"):
        pca = streampca.PCA(2).fit(masked)
    assert_allclose(pca.explained_variance_, svd(np.delete(masked.data, 1, 1), 2).variances)


def from_one_buffer(data, shape):
    buffer = np.empty(shape)
    for piece in data.reshape(-1, *shape):
        buffer[:] = piece
        yield buffer


STREAMS = {
    "batches": lambda data: from_one_buffer(data, (50, 20)),
    "rows": lambda data: from_one_buffer(data, (20,)),
    "lists": lambda data: iter(data.tolist()),
    "sparse": lambda data: map(scipy.sparse.csr_array, np.split(data, 4)),
    "frames": lambda data: (pd.DataFrame(b).add_prefix("x") for b in np.split(data, 4)),
    "masked": lambda data: map(np.ma.masked_array, np.split(data, 4)),
}


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_an_iterator_is_read_once_whatever_the_passes(monkeypatch, tmp_path, stream, solver):
    monkeypatch.setattr(scratch, "_IN_MEMORY_BYTES", 10_000)
    data, output = planted(200, 20), tmp_path / "scores.h5"
    streampca.fit_transform(STREAMS[stream](data), output, n_components=3, solver=solver)
    assert_allclose(read_h5(output), svd(data, 3).scores, atol=1e-5)


def test_an_iterator_reaches_the_estimator_and_other_processes(monkeypatch):
    monkeypatch.setattr(scratch, "_IN_MEMORY_BYTES", 0)
    data, stream = planted(200, 20), STREAMS["batches"]
    pca = streampca.PCA(3).fit(stream(data))
    assert_allclose(pca.transform(stream(data)), svd(data, 3).scores, atol=1e-10)
    model = streampca.fit(stream(data), n_components=3, scheduler="processes", n_jobs=1)
    assert_allclose(model.explained_variance, pca.explained_variance_)


def test_an_iterator_with_nowhere_to_go_is_a_clear_error(monkeypatch, tmp_path):
    monkeypatch.setattr(scratch, "_IN_MEMORY_BYTES", 0)
    (tmp_path / "file").touch()
    with pytest.raises(streampca.StreamPCAError, match="another folder with --scratch"):
        streampca.fit(STREAMS["batches"](planted(200, 20)), scratch=tmp_path / "file")


_LONG_STREAM = """
import numpy as np, streampca
batch = np.random.default_rng(0).random((2**14, 32))
model = streampca.fit((batch + i % 2 for i in range(150)), memory_limit="100MB")
print(model.n_samples, *(line.split()[1] for line in open("/proc/self/status") if "VmHWM" in line))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_long_iterator_is_not_held_in_memory():
    n_samples, peak = map(
        int, subprocess.check_output([sys.executable, "-c", _LONG_STREAM]).split()
    )
    assert n_samples == 150 * 2**14 and peak * 1024 < 250e6  # the stream has 630 MB
