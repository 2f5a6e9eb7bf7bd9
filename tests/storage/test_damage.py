"""A full disk, a signal or a damaged file ends in a message: never a crash, a hang or a result."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import streampca
from streampca import InputError, Model, Statistics
from streampca.read.formats.hdf5_file import create_file
from tests.field_files import cells, ocean
from tests.support import planted, write_h5

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory

RELEASED = Path(__file__).parents[1] / "compatibility" / "version-1"

# One process meets the limit at every stage of writing. A crash would end it.
_FILLING = """
import os, resource, signal, streampca
from functools import partial
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
model = streampca.fit("cells.h5ad", n_components=2)
statistics = streampca.accumulate("cells.h5ad")
scores = lambda name: streampca.transform("cells.h5ad", name, model=model)
jobs = dict.fromkeys(["s.h5ad", "s.nc", "s.h5", "s.zarr", "s.parquet", "s.csv", "s.npy"], scores)
jobs |= dict.fromkeys(["maps.nc", "table.csv", "table.parquet"], partial(streampca.export, model))
jobs["clean.h5"] = partial(streampca.denoise, "cells.h5ad", model=model)
for name, write in (jobs | {"model.h5": model.save, "statistics.h5": statistics.save}).items():
    before, limit = sorted(os.listdir()), 150
    while not os.path.exists(name):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit := limit * 7 // 4, resource.RLIM_INFINITY))
        try:
            write(name)
        except OSError as error:
            assert f"{name}: File too large" in str(error), error
            assert sorted(os.listdir()) == before
            print(name)
"""


def python(script):
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    return done.stdout.split()


@pytest.mark.slow
def test_a_disk_that_fills_at_any_stage():
    data = cells(2500, 12)
    data.obs_names = [name + "-ACGT" * 20 for name in data.obs_names]
    data.write_h5ad("cells.h5ad")
    refused = python(_FILLING)
    assert {*refused} == {*os.listdir()} - {"cells.h5ad"} and len({*refused}) == 13


def test_a_signal_is_kept_from_the_library_until_that_is_safe(request):
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # `&` ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    reached = []
    with pytest.raises(KeyboardInterrupt), create_file("x.h5") as file:
        signal.raise_signal(signal.SIGINT)
        reached.append(file.create_group("metadata").name)
        file["values"] = np.ones(10**4)
        reached.append("/values")
    assert reached == ["/metadata"]
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


_READING = """
import sys, streampca
for read, name in [(streampca.Model.load, "model.h5"), (streampca.Statistics.load, "statistics.h5"),
                   (streampca.fit, "cells.h5ad"), (streampca.fit, "sst.nc")]:
    for function in (read, streampca.inspect):
        try:
            function(name)
        except streampca.InputError as error:
            print(name in str(error))
"""


def test_zeroed_text_is_refused_where_hdf5_would_hang():
    for name in ("model.h5", "statistics.h5"):
        shutil.copy(RELEASED / name, name)
    cells().write_h5ad("cells.h5ad")
    ocean().to_netcdf("sst.nc")
    for name in os.listdir():
        overwrite(name, Path(name).read_bytes().index(b"GCOL") + 16, bytes(2000))
    assert python(_READING) == ["True"] * 8


@pytest.mark.parametrize(
    ("verb", "load", "array"),
    [(streampca.fit, Model.load, "components"), (streampca.accumulate, Statistics.load, "scatter")],
)
def test_damage_that_hdf5s_own_checksum_misses(verb, load, array):
    verb(write_h5("x.h5", planted(20, 4)), "whole.h5")
    with h5py.File("whole.h5") as file:
        chunk = file[array].id.get_chunk_info(0)
    whole = Path("whole.h5").read_bytes()
    index_entry = whole.index(chunk.byte_offset.to_bytes(8, "little")) - 32
    for offset, data in [
        (chunk.byte_offset, bytes(chunk.size)),
        (whole.index(b"float64"), b"float32"),
        (index_entry, bytes(4)),
    ]:
        overwrite(shutil.copy("whole.h5", "bad.h5"), offset, data)
        with pytest.raises(InputError, match=r"bad\.h5.*corrupt"):
            load("bad.h5")
    with h5py.File("whole.h5", "r+") as file:
        file.attrs["owner"] = "an attribute of the user's is no damage"
    assert load("whole.h5").n_samples == 20


def test_a_class_attribute_that_crashes_the_librarys_test_for_scales():
    with h5py.File(write_h5("x.h5", planted(20, 4)), "r+") as file:
        file["X"].make_scale()
    overwrite("x.h5", Path("x.h5").read_bytes().index(b"DIMENSION_SCALE"), b"SOMETHING_ELSE_")
    assert python("import streampca; print(streampca.fit('x.h5').n_samples)") == ["20"]
