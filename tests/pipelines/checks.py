"""Comparing what a job left behind with the oracle."""

import os

import numpy as np
import zarr
from numpy.testing import assert_allclose

from streampca import Model, Statistics
from tests.support import read_h5


def assert_statistics(statistics, *blocks, **access):
    if not isinstance(statistics, Statistics):
        statistics = Statistics.load(statistics, **access)
    rows = np.concatenate(blocks)
    assert statistics.n_samples == len(rows)
    assert_allclose(statistics.mean, rows.mean(axis=0), rtol=1e-12)
    assert_allclose(statistics.covariance(), np.cov(rows.T), rtol=0, atol=1e-12)


def assert_model(model, reference, rtol=1e-9):
    model = model if isinstance(model, Model) else Model.load(model)
    assert_allclose(model.explained_variance, reference.variances[: model.n_components], rtol=rtol)


def assert_scores(path, reference):
    scores = read_array(path)
    assert_allclose(scores, reference.scores[:, : scores.shape[1]], rtol=0, atol=1e-9)


def read_array(path, name="scores"):
    if str(path).endswith(".zarr"):
        return zarr.open_array(path, path=name, mode="r")[...]
    return read_h5(path, name)


def listing(folder="."):
    """Hidden names too."""
    return sorted(os.listdir(folder))
