"""The limits for alerts that a fit with --diagnostics stores."""

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca.model import limits
from tests.support import planted, read_h5

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory
DATA = planted(80_000, 20, dtype=np.float32)


def alerts(cli, batch):
    np.save("batch.npy", batch)
    return cli("transform", "batch.npy", "-m", "m.h5", "--diagnostics", "--json").summary


def test_one_in_a_thousand_fitted_samples_pass_each_limit(cli):
    model = streampca.fit_transform(DATA[:40_000], "s.h5", n_components=5, diagnostics=True)
    assert np.sum(read_h5("s.h5", "t2") > model.t2_limit) == 40
    assert np.sum(read_h5("s.h5", "q") > model.q_limit) == 40
    alone = streampca.fit(DATA[:40_000], "m.h5", n_components=5, diagnostics=True)
    assert_allclose([alone.t2_limit, alone.q_limit], [model.t2_limit, model.q_limit], rtol=1e-6)
    summary = alerts(cli, DATA[:40_000])
    assert (summary["n_over_t2"], summary["n_over_q"], summary["output"]) == (40, 40, None)


def test_clean_rows_raise_no_alert_and_outliers_and_drift_do(cli):
    model = streampca.fit(DATA[:40_000], "m.h5", n_components=5, diagnostics=True)
    clean = alerts(cli, DATA[40_000:])
    assert 15 < clean["n_over_t2"] < 70 and 15 < clean["n_over_q"] < 70
    far = DATA[40_000:40_100] + 10 * model.components[0]
    assert alerts(cli, far)["n_over_t2"] == 100
    assert alerts(cli, DATA[40_000:41_000] + 1)["n_over_q"] > 900


def test_many_rows_are_sampled(monkeypatch):
    whole = streampca.fit(DATA, n_components=5, diagnostics=True)
    monkeypatch.setattr(limits, "_MOST_ROWS", 30_000)
    sampled = streampca.fit(DATA, n_components=5, diagnostics=True)
    assert sampled.t2_limit != whole.t2_limit
    assert_allclose([sampled.t2_limit, sampled.q_limit], [whole.t2_limit, whole.q_limit], rtol=0.06)


def test_rows_that_were_not_fitted_do_not_raise_the_limits():
    data, weights = DATA[:5000].copy(), 1.0 * (np.arange(5000) >= 100)
    data[:100] *= 50
    weighted = streampca.fit(data, n_components=5, diagnostics=True, sample_weights=weights)
    without = streampca.fit(data[100:], n_components=5, diagnostics=True)
    assert_allclose(
        [weighted.t2_limit, weighted.q_limit], [without.t2_limit, without.q_limit], rtol=1e-5
    )


def test_a_model_without_limits_says_so(cli):
    streampca.fit(DATA[:100], "m.h5", n_components=5)
    summary = alerts(cli, DATA[:100])
    assert [summary[key] for key in ("t2_limit", "q_limit", "n_over_t2", "n_over_q")] == [None] * 4
    assert "has no limits" in cli("transform", "batch.npy", "-m", "m.h5", "--diagnostics").stdout
    with h5py.File("m.h5") as file:
        assert "t2_limit" not in file.attrs
