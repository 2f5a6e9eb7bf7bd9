"""Inputs that change while a job runs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import streampca
from streampca import InputError
from streampca.engine.run import Run
from streampca.reductions.rows import RowReduction
from tests.support import planted, svd, write_h5

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory
DATA = planted(40, 6)
CHANGED = "(has changed|was replaced) since it was opened"


def frame(data):
    return pd.DataFrame(data).add_prefix("x")


WRITERS = {
    ".npy": np.save,
    ".npz": np.savez_compressed,
    ".h5": write_h5,
    ".hdf5": lambda path, data: write_h5(path, data, compression="gzip"),
    ".nc": lambda path, data: xr.DataArray(data, name="X").to_netcdf(path, engine="scipy"),
    ".zarr": lambda path, data: zarr.create_array(path, data=data, chunks=(15, *data.shape[1:])),
    ".parquet": lambda path, data: frame(data).to_parquet(path),
    ".csv": lambda path, data: frame(data).to_csv(path, index=False),
}


def replace(path, data):
    WRITERS[Path(path).suffix](new := f"new-{path}", data)
    shutil.rmtree(path, ignore_errors=True)
    os.replace(new, path)


@pytest.fixture
def after_a_pass(monkeypatch):
    """Calls what is put into this list, one after each pass."""
    actions, sweep = [], Run._sweep

    def sweep_and_act(*arguments):
        result = sweep(*arguments)
        if actions:
            actions.pop(0)()
        return result

    monkeypatch.setattr(Run, "_sweep", sweep_and_act)
    return actions


@pytest.mark.parametrize("suffix", WRITERS)
@pytest.mark.parametrize("is_remote", [False, True])
def test_an_input_that_is_replaced_between_passes(after_a_pass, web, suffix, is_remote):
    WRITERS[suffix](name := f"x{suffix}", DATA)
    after_a_pass.append(lambda: replace(name, -DATA))
    with pytest.raises(InputError, match=f"{name} {CHANGED}"):
        streampca.fit_transform(
            f"{web.url}/{name}" if is_remote else name, "s.h5", save_model="m.h5"
        )
    assert os.listdir() == [name]


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "gram"},
        {"solver": "krylov"},
        pytest.param({"scheduler": "processes"}, marks=pytest.mark.slow),
    ],
)
def test_under_every_solver_and_in_other_processes(after_a_pass, options):
    np.save("x.npy", DATA)
    after_a_pass.append(lambda: replace("x.npy", -DATA))
    with pytest.raises(InputError, match=CHANGED):
        streampca.fit_transform("x.npy", "s.h5", n_components=2, n_jobs=1, **options)


def test_a_replacement_with_the_same_size_and_time():
    np.save("x.npy", DATA)
    np.save("y.npy", 2 * DATA)
    shutil.copystat("x.npy", "y.npy")
    samples = streampca.open_source("x.npy")
    os.chmod("x.npy", 0o400)
    assert streampca.fit(samples).n_samples == 40
    while os.stat("y.npy").st_ctime_ns <= os.stat("x.npy").st_ctime_ns:  # the clock is coarse
        os.chmod("y.npy", 0o400)
    os.replace("y.npy", "x.npy")
    with pytest.raises(InputError, match=r"x\.npy was replaced"):
        streampca.fit(samples)


@pytest.mark.parametrize("name", ["w.npy", "w.zarr", "w.parquet"])
def test_weights_that_are_replaced(after_a_pass, name):
    WRITERS[Path(name).suffix](name, np.ones(40))
    after_a_pass.append(lambda: replace(name, np.arange(40.0)))
    weights = {"w.npy": name, "w.zarr": f"{name}::/", "w.parquet": f"{name}::x0"}[name]
    with pytest.raises(InputError, match=f"{name} {CHANGED}"):
        streampca.fit(DATA, sample_weights=weights, solver="gram")


def test_a_source_of_a_virtual_dataset_that_is_replaced():
    layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
    layout[...] = h5py.VirtualSource(write_h5("x.h5", DATA), "X", DATA.shape)
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    samples = streampca.open_source("virtual.h5")
    replace("x.h5", -DATA)
    with pytest.raises(InputError, match=rf"x\.h5 {CHANGED}"):
        streampca.fit(samples)


def test_a_checkpoint_keeps_nothing_of_a_version_that_came_during_a_pass(monkeypatch):
    np.save("x.npy", DATA)
    tiles = RowReduction.tiles

    def replace_and_read(*arguments, **options):
        os.rename("x.npy", "old.npy")
        np.save("x.npy", 2 * DATA)
        return tiles(*arguments, **options)

    options = {"checkpoint": "saved", "checkpoint_every": 1e-9, "n_jobs": 1}
    with monkeypatch.context() as patch, pytest.raises(InputError, match=CHANGED):
        patch.setattr(RowReduction, "tiles", replace_and_read)
        streampca.fit("x.npy", **options)
    os.replace("old.npy", "x.npy")
    model = streampca.fit("x.npy", **options)
    assert_allclose(model.explained_variance, svd(DATA).variances, rtol=1e-9)


@pytest.mark.parametrize("length", [30, 40])
def test_a_zarr_array_may_grow_but_not_change(length):
    array = WRITERS[".zarr"]("x.zarr", DATA[:length])
    samples = streampca.open_source("x.zarr")
    array.append(DATA)
    variances = streampca.fit(samples).explained_variance
    assert_allclose(variances, svd(DATA[:length]).variances, rtol=1e-9)
    array[3] = 1
    with pytest.raises(InputError, match=CHANGED):
        streampca.fit(samples)


_WRITER = """
import h5py, numpy, sys
file = h5py.File("live.h5", "w", libver="latest")
rows = file.create_dataset("X", (0, 6), "f8", maxshape=(None, 6), chunks=(7, 6))
file.swmr_mode = True
for line in sys.stdin:
    rows.resize(len(rows) + 40, axis=0)
    rows[-40:] = numpy.load("x.npy")
    rows.flush()
    print(flush=True)
"""


def test_a_file_that_its_writer_shares_may_grow(after_a_pass):
    def append():
        print(file=writer.stdin, flush=True)
        writer.stdout.readline()

    np.save("x.npy", DATA)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", _WRITER], **pipes) as writer:
        append()
        after_a_pass.append(append)
        model = streampca.fit("live.h5", solver="gram")
    assert_allclose(model.explained_variance, svd(DATA).variances, rtol=1e-9)
