"""Layouts and library habits that give other tools wrong numbers without an error."""

import ctypes
import os
import resource
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import InputError
from streampca.files import scratch
from streampca.read.formats import hdf5_array
from streampca.types import Span
from tests.support import planted, read_h5, run, svd, walsh, write_h5

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory
DATA = planted(40, 6)


def read_all(data, **options):
    source = streampca.open_source(data, **options).source
    with source.open() as read:
        return read(*(Span(0, n) for n in source.shape), np.full(source.shape, 7, source.dtype))


def write_virtual(data, count, folder=Path(), **layout):
    whole = h5py.VirtualLayout(data.shape, data.dtype)
    for index, rows in enumerate(Span(0, len(data)).split(len(data) // count)):
        path = write_h5(folder / f"part{index}.h5", data[rows.slice], **layout)
        whole[rows.slice] = h5py.VirtualSource(str(path), "X", data[rows.slice].shape)
    with h5py.File(folder / "virtual.h5", "w") as file:
        file.create_virtual_dataset("X", whole)
    return folder / "virtual.h5"


def few_handles():
    resource.setrlimit(resource.RLIMIT_NOFILE, (48, 48))


@pytest.mark.parametrize("chunks", [(8, 2), (64, 1), (1, 6), (7, 5)])
def test_chunks_that_split_the_features(chunks):
    data = walsh(64, 1, 2, 3, 4, 5, 6)
    stores = write_h5("x.h5", data, chunks=chunks), zarr.create_array({}, data=data, chunks=chunks)
    for given in stores:
        variances = streampca.fit(given).explained_variance
        assert_allclose(variances, np.arange(6, 0, -1) ** 2 * 64 / 63, rtol=1e-12)


@pytest.mark.parametrize("output", ["scores.h5", "scores.zarr"])
def test_two_sample_axes_with_a_dead_pixel(cli, output):
    spectra = planted(48, 40)
    spectra[19] = np.nan
    write_h5("cube.h5", spectra.reshape(6, 8, 40), chunks=(4, 3, 16))
    options = "--sample-axes", "0,1", "--missing", "drop-samples", "-k", 3, "-o", output
    assert cli("fit-transform", "cube.h5", *options, "--json").summary["n_samples"] == 47
    expected = np.insert(svd(np.delete(spectra, 19, 0), 3).scores, 19, np.nan, 0)
    found = read_h5(output) if output.endswith("h5") else zarr.open(output, mode="r")["scores"][:]
    assert_allclose(found, expected.reshape(6, 8, 3), atol=1e-9)


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_gap_is_named_by_file_row_and_column(cli, value):
    damaged = DATA.copy()
    damaged[-1, 4] = value
    inputs = write_h5("a.h5", DATA), write_h5("b.h5", damaged)
    stderr = cli("fit", *inputs, "-o", "model.h5", status=1).stderr
    assert "b.h5, row 39, column 4" in stderr and "--missing" in stderr
    assert sorted(os.listdir()) == ["a.h5", "b.h5"]


def test_an_array_is_never_converted_whole():
    class Huge:
        shape, dtype = DATA.shape, DATA.dtype

        def __getitem__(self, index):
            return DATA[index]

        def __array__(self, *args, **kwargs):
            raise MemoryError

    model = streampca.fit(Huge())
    assert_allclose(model.transform(Huge()), svd(DATA).scores, atol=1e-9)


def test_more_rows_than_32_bits_can_count(cli):
    n = 2**31 + 8
    with h5py.File("tall.h5", "w") as file:
        file.create_dataset("X", (n, 2), "f4", chunks=(2**16, 2))[-2:] = [[1, 2], [3, 4]]
    summary = cli("fit", "tall.h5", "--memory-limit", "8GB", "--dry-run", "--json").summary
    stage = summary["plan"]["stages"][-2]
    assert stage["blocks"] * stage["block_size"] >= n > (stage["blocks"] - 1) * stage["block_size"]
    last = streampca.open_source("tall.h5").source.read_rows(Span(n - 3, n))
    assert last.tolist() == [[0, 0], [1, 2], [3, 4]]
    assert np.isnan(streampca.open_source("tall.h5").source.read_rows(Span(0, 3))).all()


def test_more_entries_than_32_bits_can_count():
    n = 2**31 + 2
    with h5py.File("wide.h5", "w") as file:
        group = file.create_group("X")
        group.attrs.update({"encoding-type": "csr_matrix", "shape": (2, 5)})
        group["indptr"] = np.array([0, n - 2, n], np.int64)
        group.create_dataset("data", (n,), "f4", chunks=(2**12,))[-2:] = 7, 9
        group.create_dataset("indices", (n,), "i4", chunks=(2**12,))[-2:] = 4, 1
    last = streampca.open_source("wide.h5", accept=["absent-chunks"]).source.read_rows(Span(1, 2))
    assert last.toarray().tolist() == [[0, 9, 0, 0, 7]]


def test_a_netcdf3_file_cut_short_gets_one_line():
    with scipy.io.netcdf_file("x.nc", "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 6)
        file.createVariable("x", "f8", ("x",))[:] = 0
        file.createVariable("X", "f8", ("time", "x"))[:] = DATA
    os.truncate("x.nc", 999)
    (line,) = run("fit", "x.nc", status=1).stderr.splitlines()
    assert "x.nc" in line and "truncated" in line


def test_thousands_of_files_with_few_handles():
    data = planted(4000, 3)
    edges = np.sort(np.random.default_rng(0).integers(0, len(data), 1999))
    for index, part in enumerate(np.split(data, edges)):
        with open(f"part{index}.dat", "wb") as file:
            np.save(file, part)
        if index % 10 == 0:
            os.remove(file.name)
            write_h5(file.name, part, maxshape=(None, 3))
    run("fit-transform", "part*.dat", "-j", 2, "-o", "scores.h5", preexec_fn=few_handles)
    assert_allclose(read_h5("scores.h5"), svd(data).scores, atol=1e-9)


def test_more_virtual_sources_than_handles_in_other_processes():
    import hdf5plugin

    data = planted(300, 3)
    path = write_virtual(data, 100, **hdf5plugin.Zstd())
    options = "-j", 1, "--scheduler", "processes", "-o", "scores.h5"
    run("fit-transform", path, *options, preexec_fn=few_handles)
    assert_allclose(read_h5("scores.h5"), svd(data).scores, atol=1e-9)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (os.remove, "part2.h5, which is missing"),
        (lambda path: h5py.File(path, "w").close(), "part2.h5, which does not hold"),
        (lambda path: (os.remove(path), write_h5(path, DATA[:3])), "part2.h5, which is smaller"),
    ],
)
def test_a_virtual_source_that_is_gone(damage, message):
    path = write_virtual(DATA, 4)
    damage("part2.h5")
    with pytest.raises(InputError, match=message):
        streampca.fit(path)


def test_a_virtual_source_that_goes_after_opening():
    samples = streampca.open_source(write_virtual(DATA, 4))
    os.remove("part2.h5")
    with pytest.raises(InputError, match=r"part2\.h5 has gone"):
        streampca.fit(samples)


def test_a_virtual_dataset_moved_with_its_sources(tmp_path):
    os.mkdir("before")
    write_virtual(DATA, 4, tmp_path / "before")
    os.rename("before", "after")
    assert_array_equal(read_all("after/virtual.h5"), DATA)


def test_a_virtual_dataset_with_a_hole():
    layout = h5py.VirtualLayout((41, 6), "f8")
    layout[:40] = h5py.VirtualSource(write_h5("part.h5", DATA), "X", DATA.shape)
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("X", layout, fillvalue=-1)
    assert_array_equal(read_all("virtual.h5"), [*DATA, [np.nan] * 6])
    assert_array_equal(read_all("virtual.h5", accept=["absent-chunks"]), [*DATA, [-1] * 6])


def test_a_virtual_dataset_is_not_read_through_a_file_object():
    import fsspec

    fsspec.filesystem("memory").put_file(write_virtual(DATA, 2), "/traps/virtual.h5")
    with pytest.raises(InputError, match="must be on a local disk"):
        streampca.fit("memory://traps/virtual.h5")


def test_a_dangling_link(cli):
    with h5py.File("master.h5", "w") as file:
        file["entry/frames"] = h5py.ExternalLink("frames.h5", "X")
    for options in ([], ["-d", "entry/frames"]):
        assert "in frames.h5, which cannot be" in cli("fit", "master.h5", *options, status=1).stderr
    assert cli("inspect", "master.h5", "--json").summary["arrays"][0]["name"] == "entry/frames"


def test_external_storage_that_is_too_short():
    write_h5("x.h5", DATA, external=[("values.bin", 0, DATA.nbytes)])
    os.truncate("values.bin", 100)
    with pytest.raises(InputError, match=r"values\.bin, which is missing or too short"):
        streampca.fit("x.h5")


@pytest.mark.parametrize("layout", [{}, {"chunks": (500, 8)}])
def test_a_file_truncated_while_it_is_read(layout):
    source = streampca.open_source(write_h5("x.h5", np.ones((2000, 8)), **layout)).source
    with source.open() as read:
        read(Span(0, 1), Span(0, 8), None)
        os.truncate("x.h5", 50_000)
        with pytest.raises(InputError, match=r"x\.h5 (is|was) truncated"):
            read(Span(0, 2000), Span(0, 8), None)


@pytest.mark.parametrize("layout", [{}, {"fill_time": "never"}, {"compression": "gzip"}])
def test_chunks_that_were_never_written(layout):
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("X", (1500, 8), "f8", chunks=(500, 8), **layout)[:500] = 1
    assert_array_equal(read_all("x.h5")[:, 0], [1] * 500 + [np.nan] * 1000)
    assert_array_equal(read_all("x.h5", accept=["absent-chunks"])[:, 0], [1] * 500 + [0] * 1000)


@pytest.mark.parametrize("shuffle", [False, True])
def test_edge_chunks_that_are_stored_unfiltered(shuffle):
    data, properties = planted(700, 12), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((500, 8))
    if shuffle:
        properties.set_shuffle()
    properties.set_deflate(4)
    set_options = ctypes.CDLL(h5py.h5p.__file__).H5Pset_chunk_opts  # h5py does not offer it
    assert set_options(ctypes.c_int64(properties.id), 2) == 0
    with h5py.File("x.h5", "w", libver="latest") as file:
        space = h5py.h5s.create_simple(data.shape)
        dataset = h5py.Dataset(
            h5py.h5d.create(file.id, b"X", h5py.h5t.IEEE_F64LE, space, properties)
        )
        dataset[...] = data
        assert dataset.id.get_chunk_info(3).size == 500 * 8 * 8
    assert_array_equal(read_all("x.h5"), data)


def test_an_unwritten_dataset_behind_a_user_block():
    with h5py.File("x.h5", "w", userblock_size=512) as file:
        file.create_dataset("X", (4, 2), "f8", fillvalue=3)
    assert_array_equal(read_all("x.h5", accept=["absent-chunks"]), np.full((4, 2), 3))
    assert np.isnan(read_all("x.h5")).all()


def test_values_that_this_process_has_not_flushed():
    with h5py.File(write_h5("x.h5", 0 * DATA), "r+") as file:
        dataset = file["X"]
        dataset[...] = DATA
        assert_array_equal(read_all("x.h5"), DATA)


def test_an_open_dataset_whose_name_has_passed_to_another_file():
    with h5py.File(write_h5("x.h5", DATA)) as file:
        os.replace(write_h5("other.h5", -DATA), "x.h5")
        assert_array_equal(read_all(file["X"]), DATA)


def test_a_filter_that_no_plug_in_has():
    with h5py.File("x.h5", "w") as file:
        file.create_dataset("X", (4, 2), "f8", compression=511, allow_unknown_filter=True)
    with pytest.raises(InputError, match="needs HDF5 filter 511"):
        streampca.open_source("x.h5")


@pytest.mark.parametrize("layout", [{"compression": "gzip"}, {"fletcher32": True}])
def test_a_damaged_hdf5_chunk(layout):
    with h5py.File(write_h5("x.h5", planted(1000, 8), chunks=(500, 8), **layout)) as file:
        offset = file["X"].id.get_chunk_info(1).byte_offset
    with open("x.h5", "r+b") as file:
        file.seek(offset + 999)
        file.write(b"damage")
    with pytest.raises(InputError, match=r"cannot read .*x\.h5"):
        streampca.fit("x.h5")


@pytest.mark.parametrize("layout", [{}, {"zarr_format": 2}, {"shards": (10, 6)}])
def test_a_lost_zarr_chunk_stops_the_job(cli, layout):
    data = DATA.copy()
    data[10:20] = 0
    config = {"write_empty_chunks": True}
    array = zarr.create_array("x.zarr", data=data, chunks=(10, 6), config=config, **layout)
    whole = cli("fit", "x.zarr", "--json").summary
    assert whole["warnings"] == []
    os.remove(Path("x.zarr", array.metadata.encode_chunk_key((1, 0))))
    assert "absent" in cli("fit", "x.zarr", status=1).stderr
    thinned = cli("fit", "x.zarr", "--accept", "absent-chunks", "--json").summary
    assert thinned["warnings"] == []
    assert thinned["explained_variance"] == whole["explained_variance"]
    assert_allclose(whole["explained_variance"], svd(data).variances, rtol=1e-9)


CODECS = [{}, {"compressors": None}, {"compressors": zarr.codecs.BloscCodec()}, {"shards": (10, 6)}]


@pytest.mark.parametrize("layout", CODECS)
@pytest.mark.parametrize("damage", ["empty", "cut", "smaller chunk"])
def test_a_damaged_zarr_chunk(layout, damage):
    zarr.create_array("x.zarr", data=DATA, chunks=(10, 6), **layout)
    if damage == "smaller chunk":
        zarr.create_array("y.zarr", data=DATA, chunks=(5, 6), **layout)
        shutil.copy("y.zarr/c/1/0", "x.zarr/c/1/0")
    else:
        os.truncate("x.zarr/c/1/0", 0 if damage == "empty" else 200)
    with pytest.raises(InputError, match=r"x\.zarr"):
        streampca.fit("x.zarr")


@pytest.mark.parametrize("layout", CODECS)
def test_a_zarr_chunk_that_goes_after_opening(layout):
    zarr.create_array("x.zarr", data=DATA, chunks=(10, 6), **layout)
    samples = streampca.open_source("x.zarr")
    os.remove("x.zarr/c/1/0")
    with pytest.raises(InputError, match="has gone"):
        samples.source.read_rows(Span(0, 40))
    with pytest.raises(InputError, match=r"x\.zarr has changed"):
        streampca.fit(samples)


def test_stale_consolidated_metadata():
    zarr.create_group("x.zarr").create_array("X", data=DATA[:30], chunks=(10, 6))
    zarr.consolidate_metadata("x.zarr")
    zarr.open_array("x.zarr/X").append(DATA[30:])
    assert_array_equal(read_all("x.zarr"), DATA)


def test_globs_sort_naturally():
    for number in (10, 2, 1):
        np.save(f"part{number}.npy", [[number]])
    assert read_all("part*.npy").ravel().tolist() == [1, 2, 10]


@pytest.mark.parametrize("room", [0.5, 1e-30])
def test_chunks_are_decoded_once_where_scratch_has_room(monkeypatch, room):
    data, decoded, inflate = planted(64, 4096), [], hdf5_array.Hdf5Array._inflate
    for number, rows in enumerate(np.split(data, 2)):
        write_h5(f"{number}.h5", rows, chunks=(5, 4096), compression="gzip")
    monkeypatch.setattr(scratch, "_CACHE_SHARE", room)
    monkeypatch.setattr(scratch, "_is_in_memory", lambda folder: False)
    monkeypatch.setattr(
        hdf5_array.Hdf5Array, "_inflate", lambda *a: (decoded.append(a[2]), inflate(*a))
    )
    streampca.fit_transform(
        "?.h5", "s.zarr", n_components=2, solver="gram", scratch="here", n_jobs=1
    )
    np.testing.assert_allclose(
        zarr.open_array("s.zarr/scores")[...], svd(data, 2).scores, atol=1e-9
    )
    assert len(decoded) <= 14 + 1 if room > 0.1 else len(decoded) >= 4 * 14
    assert not os.listdir("here")
