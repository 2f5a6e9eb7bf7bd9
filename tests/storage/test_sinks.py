"""One contract for every sink: whole chunks, in any order, from any thread, even twice."""

import os
import pickle
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import write as writers
from streampca.data.axes import Axes
from streampca.engine import signals
from streampca.errors import OutputError, Stopped
from streampca.files.location import Location
from streampca.types import Span
from streampca.write.memory import MemoryWriter
from streampca.write.writer import Contents, Fitted
from tests.support import planted, read_h5, svd, write_h5

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory
ONE_ROW_A_SAMPLE = ".h5ad", ".parquet", ".csv", ".npy"  # the last three as they are staged


def read(path, name):
    if path.endswith(".zarr"):
        return zarr.open_group(path, mode="r")[name][...]
    if path.endswith(".h5ad"):
        name = "obsm/X_pca" if name == "scores" else f"obs/{name}"
    return read_h5(path, name)


def make_writer(path, table):
    if path == "memory":
        return MemoryWriter()
    axes = tuple(range(len(table.samples.shape)))
    samples = streampca.open_source(np.ones((*table.samples.shape, 2)), sample_axes=axes)
    location = Location.of(path, None)
    return writers.writer_for(location)(samples, location, location)


def chunks_of(table):
    start = 0
    for length, step in table.segments:
        yield from Span(start, start + length).split(step)
        start += length


# A TIFF file holds only images, and has tests of its own.
@pytest.mark.parametrize(
    "path", ["memory", *(f"out{suffix}" for suffix in writers.WRITERS if ".tif" not in suffix)]
)
@pytest.mark.parametrize(
    ("shape", "chunk_rows", "dtype"),
    [
        ((1,), 1, "f8"),
        ((64,), 30, "f4"),
        ((4, 7), 3, "f8"),
        ((5, 1, 4), 9, "f4"),
        ((3, 2), 1, "f4"),
    ],
)
def test_contract(path, shape, chunk_rows, dtype):
    arrays = {"scores": Axes((3,), ("mode",)), "q": Axes(())}
    table = Contents(Axes(shape), arrays, np.dtype(dtype), chunk_rows)
    values = {n: planted(table.samples.size, a.size, dtype=dtype) for n, a in arrays.items()}
    values["q"][:chunk_rows] = np.nan  # a chunk of nothing but the fill value
    writer = make_writer(path, table)
    writer.lay_out(table, Fitted(np.ones((3, 2)), np.ones(3), np.ones(3), True))
    sink = writer.sink(table)
    if path != "memory":
        sink = pickle.loads(pickle.dumps(sink))

    def task(rows):
        with sink.open() as write:
            write(rows, {name: array[rows.slice] for name, array in values.items()})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(task, 2 * list(chunks_of(table))[::-1]))

    for name, expected in values.items():
        found = writer.arrays[name] if path == "memory" else read(path, name)
        assert found.dtype == dtype
        assert path.endswith(ONE_ROW_A_SAMPLE) or found.shape == table.shape(name)
        assert_array_equal(found.reshape(expected.shape), expected)
    if path.endswith(".zarr"):
        assert streampca.open_source(path, dataset="q").members[0].arrays[0].holes is None


READERS = {
    "out.npy": np.load,
    "out.csv": lambda path: np.column_stack(pyarrow.csv.read_csv(path).columns),
    "out.parquet": lambda path: np.stack(pyarrow.parquet.read_table(path)["scores"].to_numpy()),
}


@pytest.fixture
def followed(monkeypatch):
    """A table of ten chunks, each copied in a few pieces, and its values.

    A chunk is about as large as the 128 kB that Python 3.14 buffers before it writes to a file.
    """
    monkeypatch.setattr("streampca.write.sequential._PIECE_BYTES", 70 * 8 * 80)
    return Contents(Axes((2000,)), {"scores": Axes((80,))}, np.dtype("f8"), 200), planted(2000, 80)


@pytest.mark.parametrize("path", READERS)
def test_a_sequential_output_follows_the_rows_as_they_come(path, followed):
    table, values = followed
    writer, chunks = make_writer(path, table), list(chunks_of(table))
    writer.lay_out(table)
    with writer.sink(table).open() as write:  # by a run that was stopped
        write(chunks[8], {"scores": values[chunks[8].slice]})

    with writer.filling(table, signals.check) as sink, sink.open() as write:
        for number in (1, 0, 3, 2, 9, 5, 4):
            write(chunks[number], {"scores": values[chunks[number].slice]})
        deadline, copy = time.monotonic() + 60, Path(f"{path}.final")
        while not copy.exists() or copy.stat().st_size < values[:800].nbytes:
            assert time.monotonic() < deadline
            time.sleep(0.01)
        for number in (7, 6):
            write(chunks[number], {"scores": values[chunks[number].slice]})
    assert_array_equal(READERS[path](path), values)


@pytest.mark.parametrize("path", READERS)
def test_an_error_stops_the_copy_and_keeps_the_staged_rows(path, followed):
    table, values = followed
    writer, threads = make_writer(path, table), threading.active_count()
    writer.lay_out(table)
    with (
        pytest.raises(KeyboardInterrupt),
        writer.filling(table, signals.check) as sink,
        sink.open() as write,
    ):
        write(Span(0, 200), {"scores": values[:200]})
        raise KeyboardInterrupt
    assert threading.active_count() <= threads
    assert_array_equal(read_h5(path, "scores")[:200], values[:200])


@pytest.mark.parametrize("path", READERS)
def test_a_copy_that_fails_ends_the_pass(path, followed):
    table, values = followed
    writer, deadline = make_writer(path, table), time.monotonic() + 60
    writer.lay_out(table)
    os.mkdir(f"{path}.final")
    with (
        pytest.raises(OutputError, match=f"cannot write .*{path}"),
        writer.filling(table, signals.check) as sink,
        sink.open() as write,
    ):
        while True:
            assert time.monotonic() < deadline
            write(Span(0, 200), {"scores": values[:200]})


def test_a_signal_does_not_wait_for_the_copy(monkeypatch, followed):
    pieces = []

    def slow_disk(descriptor):
        pieces.append(descriptor)
        time.sleep(0.5)

    table, _ = followed
    monkeypatch.setattr("streampca.write.sequential.start_writeback", slow_disk)
    writer = make_writer("out.csv", table)
    writer.lay_out(table)
    with signals.deferred(swallow=True), pytest.raises(Stopped):  # noqa: SIM117
        with writer.filling(table, signals.check):
            signal.raise_signal(signal.SIGTERM)
    assert len(pieces) < 20


def test_workers_never_share_a_zarr_chunk(monkeypatch):
    monkeypatch.setattr("streampca.reductions.writing._CHUNK_BYTES", 64 * 3 * 8)
    data = planted(600, 3)
    inputs = [write_h5(f"{i}.h5", part) for i, part in enumerate(np.split(data, 20))]
    samples = streampca.open_source(inputs)
    model = streampca.fit_transform(samples, "serial.zarr", n_jobs=1)
    assert zarr.open_array("serial.zarr/scores", mode="r").chunks == (64, 3)
    for _ in range(20):
        streampca.transform(samples, "many.zarr", model=model, n_jobs=4, overwrite=True)
        assert_array_equal(read("many.zarr", "scores"), read("serial.zarr", "scores"))
    assert_allclose(read("many.zarr", "scores"), svd(data).scores, atol=1e-9)


@pytest.mark.parametrize("suffix", [".zarr", ".h5", ".nc"])
def test_there_and_back_with_axes_in_any_order(cli, monkeypatch, suffix):
    monkeypatch.setattr("streampca.reductions.writing._CHUNK_BYTES", 200)
    cube = planted(35, 6).reshape(5, 7, 2, 3)
    write_h5("cube.h5", cube.transpose(2, 1, 3, 0), chunks=(1, 3, 2, 2))
    cli("fit", "cube.h5", "--sample-axes", "3,1", "--whiten", "-o", "model.h5")
    cli("transform", "cube.h5", "-m", "model.h5", "--diagnostics", "-o", f"scores{suffix}")
    cli("inverse-transform", f"scores{suffix}", "-m", "model.h5", "-o", f"back{suffix}")
    scores = read(f"scores{suffix}", "scores")
    assert_allclose(read(f"scores{suffix}", "t2"), (scores**2).sum(axis=-1), rtol=1e-9)
    assert_allclose(read(f"back{suffix}", "reconstruction"), cube.transpose(2, 1, 3, 0), atol=1e-9)
    assert cli("inspect", f"back{suffix}", "--json").summary["kind"] == "reconstruction"


def test_plain_scores_are_one_plain_array(cli):
    cli("fit-transform", write_h5("x.h5", planted(9, 3)), "-o", "scores.h5")
    with h5py.File("scores.h5") as file:
        assert list(file) == ["scores"] and file.attrs["format_version"] == 1


def test_a_full_disk_keeps_the_old_output(cli, monkeypatch):
    def full(*arguments):
        raise OSError(28, "No space left on device")

    Path("scores.h5").write_text("old")
    write_h5("x.h5", planted(9, 3))
    monkeypatch.setattr("os.pwrite", full)
    stderr = cli("fit-transform", "x.h5", "-o", "scores.h5", "--overwrite", status=1).stderr
    assert "scores.h5: No space left" in stderr
    assert sorted(path.name for path in Path().iterdir()) == ["scores.h5", "x.h5"]
    assert Path("scores.h5").read_text() == "old"


def test_scores_from_elsewhere_can_be_restored():
    data = planted(9, 3)
    model = streampca.fit(data)
    with h5py.File(write_h5("theirs.h5", model.transform(data), "pcs"), "r+") as file:
        file.attrs["model"] = "CanESM5"
    for scores in ("theirs.h5", model.transform(data), model.transform(data).tolist()):
        streampca.inverse_transform(scores, "back.h5", model=model, overwrite=True)
        assert_allclose(read("back.h5", "reconstruction"), data, atol=1e-9)
