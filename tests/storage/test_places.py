"""Inputs in unusual places: open stores, web servers, other files, and names that mislead."""

import os
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import fsspec
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import InputError
from tests.field_files import ocean
from tests.storage.reading import labels_of, values_of
from tests.support import planted, write_h5

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory

DATA = planted(40, 6)
PACKED = {"sst": {"dtype": "i2", "scale_factor": 0.001, "_FillValue": -1, "chunks": (6, 6, 8)}}


def count_chunks(data):
    """How many are stored, and of how many; None if all are."""
    holes = streampca.open_source(data, accept=["absent-chunks"]).members[0].arrays[0].holes
    return holes and (holes.n_stored, np.prod(holes.grid))


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("kind", ["memory", "fsspec", "zip"])
def test_an_open_zarr_store(kind, version, tmp_path):
    ocean().to_zarr("x.zarr", encoding=PACKED, zarr_format=version, consolidated=False)
    os.remove("x.zarr/sst/1.0.0" if version == 2 else "x.zarr/sst/c/1/0/0")
    files = {str(p.relative_to("x.zarr")): p for p in Path("x.zarr").rglob("*") if p.is_file()}
    if kind == "fsspec":
        fsspec.filesystem("memory").put("x.zarr", f"{tmp_path}/x.zarr", recursive=True)
        store = f"memory://{tmp_path}/x.zarr"
    elif kind == "zip":
        subprocess.run(
            [sys.executable, "-m", "zipfile", "-c", "../x.zip", *os.listdir("x.zarr")], cwd="x.zarr"
        )
        store = zarr.storage.ZipStore("x.zip")
    else:
        as_buffer = zarr.core.buffer.cpu.Buffer.from_bytes
        store = {key: as_buffer(path.read_bytes()) for key, path in files.items()}
    group = zarr.open_group(store, mode="r")
    for given in (group, group["sst"]):
        assert_array_equal(values_of(given), values_of("x.zarr"))
        assert labels_of(given) == labels_of("x.zarr")
        assert count_chunks(given) == (3, 4)


@pytest.mark.parametrize("version", [2, 3])
def test_stale_metadata_of_a_subgroup(version):
    root = zarr.create_group("x.zarr", zarr_format=version)
    root.create_group("run").create_array("X", data=DATA[:30], chunks=(10, 6))
    zarr.consolidate_metadata("x.zarr/run")
    zarr.open_array("x.zarr/run/X").append(DATA[30:])
    for given in ("x.zarr", zarr.open_group("x.zarr/run")):
        assert_array_equal(values_of(given), DATA)


@pytest.mark.parametrize("index", ["start", "end"])
def test_holes_within_shards_are_counted(index):
    shards = {"shape": (15, 6), "index_location": index}
    array = zarr.create_array("x.zarr", shape=(40, 6), dtype="f8", chunks=(5, 3), shards=shards)
    array[...] = DATA
    assert count_chunks("x.zarr") is None
    array[20:25, :3] = 0
    assert count_chunks("x.zarr") == (15, 16)


def test_a_stray_file_does_not_stand_in_for_a_chunk():
    zarr.create_array("x.zarr", data=DATA, chunks=(10, 6), zarr_format=2)
    os.rename("x.zarr/1.0", "x.zarr/1.0.bak")
    os.rename("x.zarr/2.0", "x.zarr/7.0")
    assert count_chunks("x.zarr") == (2, 4)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_over_http(web, version):
    ocean().to_zarr("sst", encoding=PACKED, zarr_format=version, consolidated=False)
    with pytest.raises(InputError, match="name one with --dataset"):
        streampca.fit(f"{web.url}/sst")
    assert_array_equal(values_of(f"{web.url}/sst", dataset="sst"), values_of("sst"))
    zarr.consolidate_metadata("sst")
    assert labels_of(f"{web.url}/sst") == labels_of("sst")
    assert count_chunks(f"{web.url}/sst") is None
    os.remove("sst/sst/1.0.0" if version == 2 else "sst/sst/c/1/0/0")
    assert count_chunks(f"{web.url}/sst") == (3, 4)


def test_classic_netcdf_over_http(web):
    ocean().to_netcdf("x.nc", engine="scipy", unlimited_dims=["time"])
    assert_array_equal(values_of(f"{web.url}/x.nc"), values_of("x.nc"))


@pytest.mark.parametrize("layout", [{}, {"compression": "gzip"}, {"chunks": (16, 64)}])
def test_a_remote_file_is_fetched_about_once(web, layout):
    write_h5("x.h5", planted(20_000, 64, dtype="f4"), **layout)
    model = streampca.fit(f"{web.url}/x.h5", n_components=2)
    assert_allclose(model.components, streampca.fit("x.h5", n_components=2).components, atol=1e-5)
    assert 0.99 < web.sent / os.path.getsize("x.h5") < 1.4


def virtual(path, source):
    layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
    layout[...] = h5py.VirtualSource(source, "X", DATA.shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("X", layout)
    return path


def test_virtual_sources_wherever_hdf5_finds_them(monkeypatch):
    for folder in ("raw", "views", "links"):
        os.mkdir(folder)
    write_h5("raw/part.h5", DATA)
    with h5py.File("raw/master.h5", "w") as file:
        file["X"] = h5py.ExternalLink("part.h5", "X")
    os.symlink("../raw/near.h5", "links/near.h5")
    virtual("raw/near.h5", "part.h5")
    paths = [
        "links/near.h5",
        virtual("views/up.h5", "../raw/part.h5"),
        virtual("views/linked.h5", "../raw/master.h5"),
        virtual("views/here.h5", "raw/part.h5"),
    ]
    for path in paths:
        assert_array_equal(values_of(path), DATA)
    samples = streampca.open_source("views/here.h5")
    monkeypatch.chdir("links")
    with pytest.raises(InputError, match="finds its sources only from the folder"):
        streampca.fit(samples)


@pytest.mark.parametrize("name", ["part-%b.h5", "part-0.h5"])
def test_a_virtual_dataset_that_grows_with_its_sources(name):
    unlimited, is_pattern = h5py.h5s.UNLIMITED, "%b" in name
    for number, part in enumerate(np.split(DATA, 4 if is_pattern else 1)):
        write_h5(f"part-{number}.h5", part, maxshape=(None, 6))
    spaces = [h5py.h5s.create_simple((10, 6), (unlimited, 6)) for _ in range(2)]
    for space in spaces:
        space.select_hyperslab((0, 0), (unlimited, 1), (10, 1), (10, 6))
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    source = h5py.h5s.create_simple((10, 6)) if is_pattern else spaces[1]
    properties.set_virtual(spaces[0], name.encode(), b"X", source)
    with h5py.File("all.h5", "w") as file:
        h5py.h5d.create(file.id, b"X", h5py.h5t.IEEE_F64LE, spaces[0], properties)
    assert_array_equal(values_of("all.h5"), DATA)
    assert count_chunks("all.h5") is None


_WRITER = """
import h5py, numpy, sys
file = h5py.File("live.h5", "w", libver="latest")
rows = file.create_dataset("X", (0, 6), "f8", maxshape=(None, 6), chunks=(7, 6))
file.swmr_mode = True
rows.resize(40, axis=0)
rows[...] = numpy.load("x.npy")
rows.flush()
print(flush=True)
sys.stdin.read()
"""


def test_a_file_that_its_writer_shares():
    np.save("x.npy", DATA)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", _WRITER], **pipes) as writer:
        writer.stdout.readline()
        assert_array_equal(values_of("live.h5"), DATA)


def test_a_list_of_masked_rows():
    rows = list(np.ma.masked_greater(DATA, 2))
    assert_array_equal(values_of(rows), np.where(DATA > 2, np.nan, DATA))
    assert_array_equal(values_of(iter(rows)), np.where(DATA > 2, np.nan, DATA))


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_brackets_in_a_name_that_exists(scheme, tmp_path):
    fs, root = fsspec.filesystem(scheme[:-3] or "file", auto_mkdir=True), f"{scheme}{tmp_path}"
    for folder, rows in {"a[12]": 3, "a1": 5, "a2": 7}.items():
        fs.pipe_file(
            f"{root}/{folder}/x.h5", Path(write_h5(f"{rows}.h5", DATA[:rows])).read_bytes()
        )
    counts = {"a[12]/*.h5": 3, "a[12]/x.h5": 3, "a[21]/*.h5": 12}
    assert {name: len(values_of(f"{root}/{name}")) for name in counts} == counts
    for folder in ("a1", "a[12]", "a[12]"):
        streampca.fit_transform(DATA, f"{root}/{folder}/s.zarr", overwrite=True)
    assert len(values_of([f"{root}/a1/s.zarr", f"{root}/a[12]/s.zarr"])) == 80


@pytest.mark.parametrize("name", ["a.h5", "z.h5"])
@pytest.mark.parametrize("verb", ["fit", "accumulate", "fit-transform"])
def test_a_pattern_that_finds_an_earlier_output(cli, verb, name):
    cli(verb, write_h5("data.h5", DATA), "-o", name)
    message = cli("fit", "*.h5", status=1).stderr
    assert name in message and "streampca wrote" in message


def test_scores_alone_are_data_like_any_other():
    streampca.fit_transform(DATA, "a.h5")
    streampca.fit_transform(2 * DATA, "b.h5")
    assert streampca.fit("*.h5").n_samples == 80


LIMITS = {
    "chunks": lambda: zarr.create_array("x.zarr", shape=(10**9, 2), chunks=(1, 2), dtype="f4"),
    "chunks in HDF5": lambda: write_h5("x.zarr", None, shape=(10**9, 2), chunks=(1, 2), dtype="f4"),
    "rows": lambda: write_h5("x.zarr", None, shape=(10**12 + 1, 2), dtype="u1"),
    "values": lambda: write_h5("x.zarr", None, shape=(10**11, 10**5), dtype="u1"),
}


@pytest.mark.parametrize("kind", LIMITS)
def test_sizes_past_the_limits_are_refused_at_once(kind):
    LIMITS[kind]()
    began = time.process_time()
    with pytest.raises(InputError, match="the limit"):
        streampca.fit("x.zarr")
    assert time.process_time() - began < 5


def test_a_width_that_cannot_fit_is_refused_before_it_takes_memory():
    write_h5("x.h5", None, shape=(10, 10**9), chunks=(1, 10**6), dtype="f4")
    tracemalloc.start()
    try:
        with pytest.raises(MemoryError, match="1,000,000,000 features"):
            streampca.fit("x.h5", n_components=2, memory_limit="500MB")
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_more_files_than_the_limit():
    with pytest.raises(InputError, match="the limit is 1,000,000"):
        streampca.fit(["x.h5"] * 1_000_001)


def test_a_dataset_names_its_choices():
    with pytest.raises(InputError, match=r"dataset= from: sst \(24, 6, 8\), salt"):
        streampca.fit(xr.merge([ocean(), ocean()["sst"].rename("salt")]))
