"""Every fast path on hard inputs, against the plain path and a float64 SVD."""

import sys

import h5py
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import streampca
from streampca.files import scratch
from streampca.loops import compiled, plain
from streampca.numerics import eigensolve
from streampca.read import lookalikes
from streampca.solvers import choice, covariance, krylov
from tests.support import planted, svd, write_h5

HARD = "a large offset", "a long spectrum", "sorted rows", "one huge outlier", "close eigenvalues"
SHAPES = {"covariance": (6000, 60), "gram": (150, 900), "krylov": (900, 150)}
K = 6

pytestmark = [
    pytest.mark.parametrize("kind", HARD),
    pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning"),
]


def hard_input(kind, n, d, offset=1e4):
    spectra = {
        "a long spectrum": 0.1 ** np.arange(12),
        "close eigenvalues": [2, 2 + 1e-7, 2 - 1e-7, 1, 1, 1 + 1e-9, 0.1],
    }
    data = planted(n, d, variances=spectra.get(kind), offset=offset * (kind == "a large offset"))
    if kind == "close eigenvalues":  # exactly so, and not just in expectation
        left, _, right = np.linalg.svd(data - data.mean(axis=0), full_matrices=False)
        data = left[:, :7] * np.sqrt(spectra[kind]) @ right[:7]
    if kind == "sorted rows":
        data[:, 0] += np.linspace(0, 100, n)
        data = data[np.argsort(data[:, 0])]
    if kind == "one huge outlier":
        data[n * 5 // 6] *= 1e4
    return data


def in_16_bits(data, dtype):
    return (data * (3e4 / np.abs(data).max())).astype(dtype)


def thinned(data):
    """Some columns full, and the others nearly empty."""
    data[:, 4:] *= np.random.default_rng(0).random(data[:, 4:].shape) < 0.02
    return data


def use_plain_loops(patch):
    for name, module in list(sys.modules.items()):
        if name.startswith("streampca.") and getattr(module, "loops", None) is compiled:
            patch.setattr(module, "loops", plain)


@pytest.fixture
def check(monkeypatch):
    """Fits as if the job were large, and then with nothing that is there only for speed."""
    monkeypatch.setattr(choice, "_FLOAT32_FROM_SECONDS", 0)
    monkeypatch.setattr("streampca.solvers.covariance.repays_pilot", lambda *_: True)
    monkeypatch.setattr("streampca.read.formats.hdf5_array._OWN_DECODING_FROM", 0)
    monkeypatch.setattr(scratch, "_LEAST_CACHED", 1)
    monkeypatch.setattr(scratch, "_is_in_memory", lambda folder: False)

    def compare(given, values, **options):
        fast = streampca.fit(given, n_components=K, **options)
        scores = fast.transform(given).astype(np.float64)
        monkeypatch.undo()
        use_plain_loops(monkeypatch)
        slow = streampca.fit(values.astype(np.float64), n_components=K, solver="covariance")
        exact = svd(values, K).variances
        assert_allclose(slow.explained_variance, exact, rtol=1e-6)
        assert_allclose(fast.explained_variance, exact, rtol=1e-5)
        assert_allclose(fast.explained_variance, slow.explained_variance, rtol=1e-5)
        # Tied components may turn among themselves, but a score's variance is still its own.
        assert_allclose(scores.var(axis=0, ddof=1), exact, rtol=1e-5)
        return fast

    return compare


@pytest.fixture
def results_of(monkeypatch):
    """What a function returns from now on, to show that a path was taken."""

    def watch(owner, name):
        results, function = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: results.append(function(*a)) or results[-1])
        return results

    return watch


@pytest.mark.parametrize("loops", ["compiled", "plain"])
@pytest.mark.parametrize("storage", ["float32", "float16", "int16", "sparse"])
@pytest.mark.parametrize("solver", SHAPES)
def test_stored_types(check, monkeypatch, kind, storage, solver, loops):
    if loops == "plain":
        use_plain_loops(monkeypatch)
    data = hard_input(kind, *SHAPES[solver], offset=100 if storage == "float16" else 1e4)
    if storage == "sparse":
        check(scipy.sparse.csr_array(thinned(data)), data, solver=solver)
    else:
        data = in_16_bits(data, storage) if "16" in storage else data.astype(storage)
        check(data, data, solver=solver)


def test_probes_with_no_pilot_before_them(check, monkeypatch, results_of, kind):
    data, errors = hard_input(kind, 6000, 60).astype("f4"), results_of(covariance._Probes, "error")
    monkeypatch.setattr(covariance, "_pilot", lambda *_: (0.0, covariance._Probes(np.ones(60))))
    model = check(data, data, solver="covariance")
    assert (model.precision == "float32") == (errors[0] <= 1)


@pytest.mark.parametrize("solver", SHAPES)
def test_a_packed_field_with_land_that_is_decoded_once(check, results_of, tmp_path, kind, solver):
    packed = in_16_bits(hard_input(kind, *SHAPES[solver]), "i2")
    is_sea = np.arange(packed.shape[1]) % 30 < 21
    stored = np.where(is_sea, packed, np.int16(-32768))
    path = write_h5(tmp_path / "a.h5", stored, chunks=(50, 30), compression="gzip")
    with h5py.File(path, "a") as file:
        file["X"].attrs.update(scale_factor=0.01, add_offset=273.15, _FillValue=np.int16(-32768))
    hits = results_of(scratch.Scratch, "recall")
    check(path, packed[:, is_sea] * 0.01 + 273.15, solver=solver)
    assert any(hit is not None for hit in hits) or solver == "covariance"


def test_chosen_sparse_features_that_are_kept(check, results_of, kind):
    data, chosen = thinned(hard_input(kind, 900, 150)), np.arange(150) < 60
    hits = results_of(scratch.Scratch, "recall")
    check(scipy.sparse.csr_array(data), data[:, chosen], features=chosen, solver="krylov")
    assert any(hit is not None for hit in hits)


def test_files_that_are_not_parsed(check, results_of, tmp_path, kind):
    data = hard_input(kind, 900, 60).astype("f4")
    members = results_of(lookalikes.Template, "matching")
    for number, part in enumerate(np.split(data, 9)):
        write_h5(tmp_path / f"{number}.h5", part)
    check(tmp_path / "*.h5", data)
    assert any(members)


def test_a_start_from_a_sample(check, monkeypatch, caplog, kind):
    monkeypatch.setattr(krylov, "_SAMPLE_SHARE", 4)
    data = hard_input(kind, 1100, 330).astype("f4")
    with caplog.at_level("DEBUG", "streampca"):
        check(data, data, solver="krylov")
    assert "sample pass" in caplog.text


def test_an_eigensolve_by_iteration(check, monkeypatch, results_of, kind):
    monkeypatch.setattr(eigensolve, "_ITERATE_FROM", 0)
    data, found = hard_input(kind, 900, 400), results_of(eigensolve, "_by_iteration")
    check(data, data, solver="covariance")
    assert len(found[0]) == K
