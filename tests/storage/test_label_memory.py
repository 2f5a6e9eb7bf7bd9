"""Labels are read and written by range, so the memory limit holds however many there are."""

import h5py
import numpy as np
import pytest
import zarr

from tests.support import run_measured

pytestmark = pytest.mark.slow

N, LIMIT = 600_000, 260 * 10**6  # held whole, their labels alone would pass the limit


def name(row):
    return f"{row:09d}-" + "ACGT" * 40


@pytest.fixture(scope="module")
def batches(tmp_path_factory):
    """Two AnnData files of N cells in all, with long names."""
    folder = tmp_path_factory.mktemp("labels")
    for start in (0, N // 2):
        rows = np.arange(start, start + N // 2)
        with h5py.File(folder / f"{start}.h5ad", "w") as file:
            file["X"] = np.random.default_rng(start).random((len(rows), 2), "f4")
            file["obs/_index"] = np.array([name(row) for row in rows.tolist()], "S")
            file["obs/depth"], file["var/_index"] = rows, [b"a", b"b"]
            file["obs"].attrs["column-order"] = ["depth"]
    return folder


@pytest.mark.parametrize("suffix", [".h5ad", ".nc", ".zarr"])
def test_the_limit_holds_for_many_names(batches, tmp_path, suffix):
    output = tmp_path / f"scores{suffix}"
    options = "-k", 1, "-j", 1, "--memory-limit", LIMIT, "-o", output
    assert run_measured("fit-transform", batches / "*.h5ad", *options)[1] < LIMIT
    if suffix == ".zarr":
        ends = zarr.open_array(output / "obs", mode="r")[N // 2 - 1 :: N // 2]
    else:
        with h5py.File(output) as file:
            ends = file["obs/_index" if suffix == ".h5ad" else "obs"].asstr()[N // 2 - 1 :: N // 2]
    assert list(ends) == [name(N // 2 - 1), name(N - 1)]
