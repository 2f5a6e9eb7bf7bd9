"""-k auto, on planted signals in white noise."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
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


def spectra(shape, rank, doses, seed):
    """Poisson counts of this rank. Most of the last half of the channels hold a count or none."""
    random, place = np.random.default_rng(seed), np.linspace(0, 1, shape[1])
    centres = np.linspace(0.05, 0.35, rank)[:, None]
    phases = np.exp(-(((place - centres) / 0.01) ** 2)) + 0.04 * np.exp(-10 * place)
    amounts = random.dirichlet([0.5] * rank, shape[0]) * random.choice(doses, (shape[0], 1))
    return random.poisson(amounts @ (phases / phases.sum(axis=1, keepdims=True)))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(
    ("rank", "doses"), [(1, [300, 8]), (2, [200, 10]), (4, [2000, 100, 10]), (3, [500])]
)
def test_stray_counts_in_faint_samples_are_no_components(solver, rank, doses):
    counts = spectra((500, 300), rank, doses, seed=rank)
    model = streampca.fit(counts, poisson=True, n_components="auto", solver=solver, ddof=0)
    assert model.n_components == rank
    scaled = counts / np.sqrt(np.outer(counts.sum(axis=1), counts.sum(axis=0)).clip(1))
    expected = svd(scaled, rank, ddof=0, center=False).variances
    assert_allclose(model.explained_variance, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("form", "options"),
    [
        (scipy.sparse.csr_array, {}),
        (lambda counts: 25.0 * counts, {}),
        (lambda counts: counts / 25.0, {}),
        (np.asarray, {"sample_weights": np.full(500, 7)}),
    ],
)
def test_sparse_or_amplified_or_weighted_counts_have_the_same_rank(form, options):
    counts = form(spectra((500, 300), 2, [200, 10], seed=5))
    assert streampca.fit(counts, poisson=True, n_components="auto", **options).n_components == 2


def test_counts_with_a_falling_spectrum_have_no_floor():
    counts = np.round(1e6 * (3 + planted(2000, 100, variances=np.arange(1, 101) ** -2.0)).clip(0))
    with pytest.raises(InputError, match=r"no floor.*fraction$"):
        streampca.fit(counts, poisson=True, n_components="auto")
