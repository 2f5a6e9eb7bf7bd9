"""float32 products are used where they keep the promise, and only there."""

import re
import warnings

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca.solvers import choice
from tests.compatibility.cases import needing_probes
from tests.support import planted, read_h5, svd

N, D = 20_000, 48
pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")


@pytest.fixture(autouse=True)
def as_if_large(monkeypatch):
    """Small jobs always get float64; these must be treated as large ones are."""
    monkeypatch.setattr(choice, "_FLOAT32_FROM_SECONDS", 0)
    monkeypatch.setattr("streampca.solvers.covariance.repays_pilot", lambda *_: True)


def fit_and_check(data, k, **options):
    model = streampca.fit(data, n_components=k, **options)
    if options.get("standardize"):
        data = data / data.std(axis=0, ddof=1, dtype=np.float64)
    assert_allclose(model.explained_variance, svd(data, k).variances, rtol=1e-5)
    return model.precision


@pytest.mark.parametrize(
    ("solver", "shape"), [("covariance", (N, D)), ("gram", (200, 3000)), ("krylov", (1500, 500))]
)
@pytest.mark.parametrize(("decay", "expected"), [(0.8, "float32"), (0.1, "float64")])
def test_the_kept_spectrum_decides(solver, shape, decay, expected):
    data = planted(*shape, variances=decay ** np.arange(40), offset=100, dtype=np.float32)
    assert fit_and_check(data, 8, solver=solver) == expected


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_long_spectrum_is_proved_on_all_the_rows(dtype, standardize):
    units = 10.0 ** np.linspace(-2, 2, 200) if standardize else 1
    data = (planted(3 * N, 200, offset=0.1) * units).astype(dtype)
    assert fit_and_check(data, 120, standardize=standardize) == "float32"


def test_probes_raise_no_false_doubt_on_few_features_of_few_values():
    data = needing_probes()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        model = streampca.fit(data, n_components=5, precision="float32", n_jobs=1)
    assert np.abs(model.explained_variance / svd(data).variances - 1).max() < 2e-6


def test_probes_find_errors_in_rows_that_the_pilot_missed():
    """Equal columns of two values each round the same way in every sum."""
    data = planted(N, 200, dtype=np.float32)
    signs = np.random.default_rng(0).choice([-1, 1], (3000, 1))
    data[-3000:, :100] = signs * 7.3
    data[-3000:, 100:] = signs * 9.1
    exact = svd(data, 120).variances
    with pytest.warns(streampca.StreamPCAWarning, match="float32 products may not"):
        rough = streampca.fit(data, n_components=120, precision="float32")
    assert np.abs(rough.explained_variance / exact - 1).max() > 1e-6
    assert fit_and_check(data, 120) == "float64"


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize(("scale", "expected"), [(0.01, "float32"), (1e-50, "float64")])
def test_packed_values_are_rounded_only_once_centred(tmp_path, solver, scale, expected):
    packed = (3000 * planted(900, 300, offset=0)).astype(np.int16)
    with h5py.File(tmp_path / "packed.h5", "w") as file:
        file["X"] = packed
        file["X"].attrs.update(scale_factor=scale, add_offset=1e8 * scale)
    model = streampca.fit(tmp_path / "packed.h5", n_components=5, solver=solver)
    reference = svd(packed * scale + 1e8 * scale, 5)
    assert model.precision == expected
    assert_allclose(model.explained_variance, reference.variances, rtol=1e-6)
    if expected == "float32":
        scores = model.transform(tmp_path / "packed.h5")
        assert_allclose(scores, reference.scores, atol=2e-4 * np.abs(reference.scores).max())


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_steps_work_in_float64(solver):
    data = (1e5 + 30 * planted(900, 300)).astype(np.float32)
    model = streampca.fit(data, n_components=5, solver=solver, log1p=True)
    assert model.precision == "float32"
    expected = svd(np.log1p(data.astype(np.float64)), 5).variances
    assert_allclose(model.explained_variance, expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_input_that_float32_would_round(dtype):
    assert fit_and_check((1e8 * planted(N, D)).astype(dtype), 4) == "float64"


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_squares_out_of_range(solver, scale):
    data = (scale * planted(N, D)).astype(np.float32)
    assert fit_and_check(data, 4, solver=solver) == "float64"


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("scale", [1e-25, 1e25])
def test_insisting_gives_way_where_no_square_is_in_range(solver, scale):
    data = (scale * planted(400, 8)).astype(np.float32)
    assert fit_and_check(data, 2, solver=solver, precision="float32") == "float64"


def test_a_tiny_feature_that_standardising_brings_forward():
    data = planted(N, D, offset=0, dtype=np.float32)
    data[:, 3] *= 1e-27
    assert fit_and_check(data, 4, standardize=True) == "float64"


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_a_mean_that_overflows_the_gram_matrix(precision):
    data = planted(200, 8, dtype=np.float32)
    data[:, 3] = 1e20
    model = streampca.fit(data, n_components=1, solver="gram", center=False, precision=precision)
    assert_allclose(model.explained_variance, svd(data, 1, center=False).variances, rtol=1e-9)


@pytest.mark.parametrize("size", [300, 1e4, 1e25])
def test_rows_that_the_pilot_missed(size):
    data = planted(N, D, dtype=np.float32)
    data[N - 10 :] *= size
    assert fit_and_check(data, 4) == "float64"


@pytest.mark.parametrize(("solver", "n"), [("covariance", N), ("gram", 400), ("krylov", N)])
# With the last two, on AVX-512, the errors cancel in the asymmetry of the two kept Ritz vectors.
@pytest.mark.parametrize("seed", [*range(12), 212, 243])
def test_repeated_values_whose_rounding_errors_add_up(solver, n, seed):
    random = np.random.default_rng(seed)
    a, b = random.choice([-1, 1], (2, n, 1)) * random.uniform(1, 2, (2, 1, 1))
    data = np.c_[np.repeat(a, 32, axis=1), np.repeat(a + 0.3 * b, 32, axis=1)].astype(np.float32)
    fit_and_check(data, 2, solver=solver)


def correlated_pair(n, correlation, seed):
    normal = np.random.default_rng(seed).standard_normal((n, 3))
    return correlation**0.5 * normal[:, :1] + (1 - correlation) ** 0.5 * normal[:, 1:]


def fit_among_zeros(pair, dtype, **options):
    """At a width whose tiles are longer than the pilot's."""
    data = np.zeros((len(pair), 512), dtype)
    data[:, :2] = pair
    model = streampca.fit(data, n_components=2, **options)
    return model, np.abs(model.explained_variance / svd(data[:, :2], 2).variances - 1).max()


@pytest.mark.parametrize(
    "quantise",
    [lambda z: np.round(7 * z + 100), lambda z: np.floor(np.exp(z)), lambda z: z > 2.8],
    ids=["levels", "counts", "rare"],
)
def test_small_integers_multiply_exactly(quantise):
    pair = quantise(correlated_pair(98_304, 0.75, seed=26))
    model, error = fit_among_zeros(pair, np.uint8, precision="float32")
    assert model.precision == "float32"
    assert error < 1e-12


def test_a_rounding_bias_in_rows_that_the_pilot_missed():
    pair = 100 * correlated_pair(98_304, 0.97, seed=0)
    pair[70_000:] *= 3
    _, error = fit_among_zeros(np.round(pair), np.int16)
    assert error < 1e-5


def test_a_tight_limit_goes_to_workers_before_longer_tiles(caplog):
    data = np.zeros((40_000, 512), np.float32)
    with caplog.at_level("DEBUG", "streampca"):
        for limit in ("75MB", "2GB"):
            streampca.accumulate(data, precision="float32", n_jobs=2, memory_limit=limit)
    assert re.findall(r"(\d) workers, blocks of (\d+)", caplog.text) == [
        ("2", "4096"),
        ("2", "8192"),
    ]


def test_insisting_on_float32_brings_a_warning():
    data = planted(N, D, variances=0.1 ** np.arange(8), dtype=np.float32)
    with pytest.warns(streampca.StreamPCAWarning, match="float32 products may not"):
        streampca.fit(data, n_components=8, precision="float32")


def test_float64_on_request():
    data = planted(N, D, dtype=np.float32)
    model = streampca.fit(data, n_components=4, precision="float64")
    assert_allclose(model.explained_variance, svd(data, 4).variances, rtol=1e-9)


def test_the_number_of_workers_changes_only_float64_rounding(tmp_path):
    data = planted(100_000, D, dtype=np.float32)
    one, three = (streampca.fit(data, n_components=4, n_jobs=n) for n in (1, 3))
    assert one.precision == three.precision == "float32"
    assert_allclose(one.explained_variance, three.explained_variance, rtol=1e-13)
    for n in (1, 3):
        streampca.transform(data, tmp_path / f"{n}.h5", model=one, n_jobs=n)
    assert_array_equal(read_h5(tmp_path / "1.h5"), read_h5(tmp_path / "3.h5"))
    assert_allclose(read_h5(tmp_path / "1.h5"), svd(data, 4).scores, atol=2e-5)
