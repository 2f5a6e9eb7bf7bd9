"""-k auto, on planted signals in white noise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca import InputError
from tests.support import planted, svd

SOLVERS = "covariance", "gram", "krylov"
SHAPES = {"tall": (3000, 80), "square": (300, 300), "wide": (120, 900)}


def threshold(n, d):
    aspect = min(n, d) / max(n, d)
    extra = 8 * aspect / (aspect + 1 + np.sqrt(aspect**2 + 14 * aspect + 1))
    return np.sqrt((2 * (aspect + 1) + extra) * max(n, d))


def noisy(shape, rank, strongest=20.0, seed=0, level=0.3):
    """The weakest singular value of its signal is 1.3 times the threshold."""
    random = np.random.default_rng(seed)
    left, right = (np.linalg.qr(random.standard_normal((size, rank)))[0] for size in shape)
    signal = left * np.geomspace(strongest, 1.3, rank) * threshold(*shape) @ right.T
    return 5 + level * (signal + random.standard_normal(shape))


@pytest.mark.parametrize(("rank", "strongest"), [(3, 1.3), (10, 1000), (30, 20), (30, 1.3)])
@pytest.mark.parametrize(
    ("shape", "solver"),
    [(s, "covariance") for s in SHAPES] + [(s, "krylov") for s in SHAPES] + [("wide", "gram")],
)
def test_it_finds_the_rank_and_the_level(cli, shape, solver, rank, strongest):
    np.save("x.npy", data := noisy(SHAPES[shape], rank, strongest, seed=rank))
    summary = cli("fit", "x.npy", "-k", "auto", "--solver", solver, "-o", "m.h5", "--json").summary
    assert summary["n_components"] == rank
    assert summary["noise_level"] == pytest.approx(0.3, rel=0.05)
    assert_allclose(summary["explained_variance"], svd(data, rank).variances, rtol=1e-5)
    assert streampca.inspect("m.h5")["noise_level"] == summary["noise_level"]


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(1000, 60), (200, 200), (60, 700)])
def test_pure_noise_and_a_spectrum_without_a_floor_get_no_count(solver, shape):
    with pytest.raises(InputError, match=r"level is (1|0\.9).* pure white noise"):
        streampca.fit(
            np.random.default_rng(0).normal(size=shape), n_components="auto", solver=solver
        )
    for variances in (np.arange(1, min(shape) + 1) ** -2.0, 0.8 ** np.arange(min(shape))):
        with pytest.raises(InputError, match="no floor"):
            streampca.fit(planted(*shape, variances=variances), n_components="auto", solver=solver)


def test_one_quiet_feature_does_not_hide_the_floor():
    data = noisy((3000, 80), 5)
    data[:, 0] = data[:, 1] + data[:, 0] * 1e-3
    assert streampca.fit(data, n_components="auto").n_components == 5


def test_a_slowly_falling_spectrum_has_no_floor():
    with pytest.raises(InputError, match="no floor"):
        streampca.fit(planted(5000, 100), n_components="auto")


@pytest.mark.parametrize("solver", SOLVERS)
def test_data_without_noise_keep_their_rank(solver):
    data = planted(300, 100, variances=[9, 3, 1, 0.01])
    assert streampca.fit(data, n_components="auto", solver=solver).n_components == 4


@pytest.mark.parametrize("solver", SOLVERS)
def test_dead_features_are_no_part_of_the_noise(cli, solver):
    np.save("x.npy", np.hstack([noisy((200, 150), 4), np.full((200, 200), 7.0)]))
    summary = cli("fit", "x.npy", "-k", "auto", "--solver", solver, "--json").summary
    assert (summary["n_components"], round(summary["noise_level"], 2)) == (4, 0.3)


def test_statistics_and_the_estimator_take_it():
    data = noisy((500, 40), 5)
    assert streampca.solve(streampca.accumulate(data), n_components="auto").n_components == 5
    assert streampca.PCA("auto").fit(data).n_components_ == 5


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("options", [{"center_by": "group"}, {"sample_weights": "weight"}])
def test_groups_and_weights_leave_the_level_as_it_is(cli, solver, options):
    frame = pd.DataFrame(noisy((300, 200), 1, 8.0)).add_prefix("x")
    frame.assign(group=np.arange(300) % 100, weight=10).to_parquet("x.parquet")
    asked = {"n_components": "auto", "solver": solver, "dataset": ",".join(frame), **options}
    assert streampca.fit("x.parquet", "m.h5", **asked).n_components == 1
    assert streampca.inspect("m.h5")["noise_level"] == pytest.approx(0.3, rel=0.02)
