"""The peak memory of real processes, against the plan's figure and the limit."""

import re

import h5py
import numpy as np
import pytest
import scipy.sparse
import zarr

from tests.support import planted, run, run_measured

pytestmark = pytest.mark.slow

MB = 10**6


def write_large(path, n, d, dtype=np.float32, **layout):
    rows = planted(min(n, 2000), d, variances=1 / np.arange(1, 13), dtype=dtype)
    with h5py.File(path, "w") as file:
        file.create_dataset("X", data=np.resize(rows, (n, d)), **layout)
    return path


def check(*arguments, limit):
    summary, peak = run_measured(*arguments, "--memory-limit", f"{limit}MB", "-j", 2)
    assert peak <= summary["plan"]["peak_memory_bytes"] <= limit * MB
    return summary, peak


@pytest.mark.parametrize(
    ("shape", "layout", "options"),
    [
        ((250_000, 256), {}, ["-k", 10]),
        ((2_000_000, 32), {}, ["-k", 30, "--diagnostics"]),
        ((200_000, 256), {"chunks": (200_000, 8), "compression": "lzf"}, ["-k", 4]),
        ((200_000, 16), {"chunks": (1, 16)}, ["-k", 4]),
        ((5000, 1500), {"chunks": (10, 1500)}, ["-k", 10, "--missing", "drop-samples"]),
        ((5000, 1200), {}, ["--standardize", "--clip", 5, "--missing", "mean"]),
        ((200, 100_000), {"chunks": (1, 100_000), "compression": "lzf"}, ["-k", 10]),
        ((6000, 10_000), {}, ["-k", 10, "--solver", "krylov"]),
    ],
)
def test_the_plan_bounds_the_peak(tmp_path, shape, layout, options):
    path = write_large(tmp_path / "x.h5", *shape, **layout)
    summary, peak = check("fit-transform", path, *options, "-o", tmp_path / "s.zarr", limit=260)
    assert peak > 0.5 * summary["plan"]["peak_memory_bytes"]
    path.unlink()


def test_zarr_in_and_a_wide_reconstruction_out(tmp_path):
    store = zarr.create_array(
        tmp_path / "x.zarr", shape=(60_000, 512), chunks=(10_000, 512), dtype="f4"
    )
    store[...] = np.tile(planted(2000, 512, dtype=np.float32), (30, 1))
    files = "-o", tmp_path / "s.h5", "--save-model", tmp_path / "m.h5"
    check("fit-transform", tmp_path / "x.zarr", "-k", 4, *files, limit=250)
    check("inverse-transform", files[1], "-m", files[3], "-o", tmp_path / "r.zarr", limit=200)


@pytest.mark.parametrize("form", ["csr", "csc"])
@pytest.mark.parametrize("limit", [280, 500])
def test_sparse_data(tmp_path, form, limit):
    rows = scipy.sparse.random_array((5000, 1000), density=0.1, dtype=np.float32, rng=0)
    matrix = scipy.sparse.vstack([rows] * 20).asformat(form)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": f"{form}_matrix", "shape": matrix.shape})
        group.update({name: getattr(matrix, name) for name in ("data", "indices", "indptr")})
    options = "--normalize-total", 1e4, "--log1p", "--standardize", "-k", 10
    check("fit-transform", tmp_path / "x.h5", *options, "-o", tmp_path / "s.h5", limit=limit)


@pytest.mark.parametrize(("n", "d", "chunk"), [(100_000, 64, 1000), (2500, 2000, 50)])
def test_ten_times_the_rows_take_the_same_memory(tmp_path, n, d, chunk):
    peaks = []
    for rows in (n, 10 * n):
        path = write_large(tmp_path / "x.h5", rows, d, chunks=(chunk, d))
        options = "-k", 5, "-j", 2, "--precision", "float64", "--solver", "covariance"
        peaks.append(run_measured("fit", path, *options)[1])
    assert peaks[1] < 1.1 * peaks[0]


def test_a_job_that_cannot_fit_is_refused_with_a_figure_that_works(tmp_path):
    path = write_large(tmp_path / "x.h5", 3000, 2500)
    job = "fit", path, "-k", 3, "--solver", "covariance"
    refusal = run(*job, "--memory-limit", "100MB", status=1).stderr
    # What the process holds at the start is rounded to 8 MiB, and may differ by one step.
    check(*job, limit=int(re.search(r"needs (\d+) MB", refusal)[1]) + 9)


@pytest.mark.parametrize(
    ("verb", "options"),
    [
        ("cluster", "-k 20 --clusters 200 --unit-length"),
        ("denoise", "-k 3 --missing iterate --fill-gaps --rotate varimax"),
        ("fit-transform", "-k 5 --tf-idf --no-center --diagnostics"),
        ("fit-transform", "-k 5 --variable-features 50 --variable-method seurat_v3 --cache cache"),
    ],
)
def test_the_plan_bounds_the_peak_of_other_jobs(tmp_path, monkeypatch, verb, options):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    rates = random.gamma(2, 1, (2000, 3)) @ random.gamma(1, 5, (3, 200))
    counts = np.tile(random.poisson(rates).astype(np.float32), (50, 1))
    if "iterate" in options:
        counts[::20, :60] = np.nan
    np.save("x.npy", counts)
    check(verb, "x.npy", *options.split(), "-o", "out.h5", limit=300)
