"""--device cuda against the CPU and a float64 SVD. Run with `pytest -m cuda`, on a GPU."""

import os
import sys

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca.numerics import cuda
from streampca.numerics.cuda import CudaScatter
from streampca.numerics.scatter import symmetrize
from tests.support import planted, run, run_measured, svd, write_h5

on_gpu = pytest.mark.cuda


@on_gpu
@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (700, 70), (70, 700)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("order", "CF")
def test_dense_tiles(shape, dtype, order):
    tile = np.random.default_rng(0).integers(-9, 9, shape).astype(dtype, order=order)
    total = CudaScatter(shape[1])
    total.add(tile)
    total.add(tile[:0])
    total.add(tile[:1].astype(np.float64), sign=-1.0)
    assert_array_equal(symmetrize(total.result()), tile[1:].T @ tile[1:])


@on_gpu
def test_a_tile_may_be_overwritten_while_its_product_is_still_running():
    random, tile = np.random.default_rng(0), np.empty((512, 6000))
    total, corner = CudaScatter(6000), np.zeros((50, 50))
    for _ in range(20):
        tile[:] = random.integers(-9, 9, tile.shape)
        corner += tile[:, -50:].T @ tile[:, -50:]
        for _ in range(3):
            total.add(tile)
        tile[:] = np.nan
    assert_array_equal(symmetrize(total.result())[-50:, -50:], 3 * corner)


@on_gpu
@pytest.mark.parametrize("density", [0, 0.01, 0.5])
def test_sparse_tiles(monkeypatch, density):
    monkeypatch.setattr(cuda, "_DENSIFIED_VALUES", 300 * 70)
    tile = scipy.sparse.random_array((600, 300), density=density, format="csr", rng=0)
    total = CudaScatter(300)
    total.add_sparse(tile)
    assert_allclose(symmetrize(total.result()), (tile.T @ tile).toarray(), rtol=1e-13)


def with_outlier(rows):
    rows[7] *= 1e4
    return rows


HARD = {
    "large offset": lambda n, d: planted(n, d, offset=1e9),
    "long spectrum": lambda n, d: planted(n, d, variances=np.logspace(0, -9, 10)),
    "sorted rows": lambda n, d: np.sort(planted(n, d), axis=0) + np.arange(n)[:, None] / n,
    "one huge outlier": lambda n, d: with_outlier(planted(n, d, dtype=np.float32)),
    "close eigenvalues": lambda n, d: planted(n, d, variances=1 + 1e-9 * np.arange(12)),
}


@on_gpu
@pytest.mark.parametrize("case", HARD)
@pytest.mark.parametrize(
    ("solver", "shape"), [("covariance", (40_000, 90)), ("gram", (90, 40_000))]
)
def test_hard_inputs(tmp_path, case, solver, shape):
    data = HARD[case](*shape)
    options = {"n_components": 10, "solver": solver, "precision": "float64"}
    path = write_h5(tmp_path / "data.h5", data)
    there, here = (streampca.fit(path, device=device, **options) for device in ("cuda", "cpu"))
    assert_allclose(there.explained_variance, svd(data, 10).variances, rtol=1e-5)
    assert_allclose(there.explained_variance, here.explained_variance, rtol=1e-5)
    assert there == streampca.fit(path, device="cuda", **options), "it is not repeatable"


@on_gpu
@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("kind", [np.asarray, scipy.sparse.csr_array])
def test_steps_weights_and_gaps(solver, kind):
    random = np.random.default_rng(0)
    counts = random.poisson(random.gamma(0.3, size=60), (500, 60)).astype(float)
    counts[400, 3] = np.nan
    options = {"normalize_total": 100, "log1p": True, "standardize": True, "clip": 3}
    options |= {"missing": "drop-samples", "sample_weights": random.integers(0, 3, 500)}
    there, here = (
        streampca.fit(kind(counts), n_components=5, solver=solver, device=device, **options)
        for device in ("cuda", "cpu")
    )
    assert_allclose(there.explained_variance, here.explained_variance, rtol=1e-11)
    assert_allclose(there.components, here.components, atol=1e-9)


@on_gpu
@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_statistics_from_either_device_merge(tmp_path, scheduler):
    data = planted(6000, 40)
    path, running = write_h5(tmp_path / "data.h5", data), {"scheduler": scheduler, "n_jobs": 2}
    first = streampca.accumulate(path, part="0/2", device="cuda", **running)
    model = streampca.solve(first + streampca.accumulate(path, part="1/2"))
    assert_allclose(model.explained_variance, svd(data).variances, rtol=1e-11)


@on_gpu
def test_the_memory_limit_holds(tmp_path):
    path = write_h5(tmp_path / "data.h5", planted(60_000, 2000, variances=[3, 2, 1]))
    summary, peak = run_measured("fit", path, "-k", 3, "--device=cuda", "--memory-limit=2GB")
    assert peak <= summary["plan"]["peak_memory_bytes"] <= 2e9


@on_gpu
def test_a_matrix_that_the_gpu_cannot_hold_is_refused():
    with pytest.raises(streampca.StreamPCAError, match="GPU has no room for a 400,000 × 400,000"):
        CudaScatter(400_000)


@on_gpu
def test_a_machine_without_a_gpu_says_so(tmp_path):
    path = write_h5(tmp_path / "data.h5", planted(50, 4))
    done = run(
        "fit", path, "--device=cuda", status=1, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    )
    assert "has no GPU that it can use" in done.stderr


def test_without_cupy_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(streampca.StreamPCAError, match="pip install cupy-cuda13x"):
        streampca.fit(planted(50, 4), device="cuda")


def test_the_krylov_solver_says_that_it_stays_on_the_cpu():
    data = planted(200, 30)
    with pytest.warns(streampca.StreamPCAWarning, match="krylov solver .* uses no GPU"):
        model = streampca.fit(data, n_components=3, solver="krylov", device="cuda")
    assert_allclose(model.explained_variance, svd(data, 3).variances, rtol=1e-5)
