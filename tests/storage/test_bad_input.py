"""Each kind of bad input gets one message that names the file, and leaves nothing behind."""

import gzip
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import scipy.sparse

import streampca
from streampca import InputError
from tests.support import planted, write_h5

DATA = planted(400, 6)


def refusal(cli, *arguments, status=1):
    before = sorted(os.listdir())
    result = cli(*arguments, "-o", "out.h5", status=status)
    assert result.stdout == "" and len(result.stderr.splitlines()) == 1, result.stderr
    assert sorted(os.listdir()) == before
    return result.stderr


def cut(write):
    def make(path):
        write(path)
        os.truncate(path, os.path.getsize(path) // 2)

    return make


def npy(path, data=DATA):
    with open(path, "wb") as file:
        np.save(file, data)


def npz(path):
    with open(path, "wb") as file:
        np.savez(file, X=DATA)


def netcdf3(path):
    with scipy.io.netcdf_file(path, "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 6)
        file.createVariable("X", "f8", ("time", "x"))[:] = DATA


def sparse(**changes):
    parts = {"data": [1.0, 2, 3], "indices": [0, 2, 1], "indptr": [0, 1, 2, 3]} | changes

    def make(path):
        with h5py.File(path, "w") as file:
            group = file.create_group("X")
            group.attrs.update({"encoding-type": parts.pop("form", "csr_matrix"), "shape": (3, 3)})
            group.update({name: part for name, part in parts.items() if part is not None})

    return make


def broken_store(path):
    path.mkdir()
    (path / "zarr.json").write_text('{"zarr_format": 3, "node_')


FILES = {
    "missing": (lambda path: None, "does not exist"),
    "empty": (Path.touch, "is empty"),
    "csv": (
        lambda path: path.write_text("a,b\n1,2\n"),
        "is not HDF5, NetCDF, Zarr, Parquet, Arrow, TIFF or .npy",
    ),
    "gzipped": (lambda path: path.write_bytes(gzip.compress(b"x")), "unpack it"),
    "old matlab": (lambda path: scipy.io.savemat(path, {"X": DATA}, appendmat=False), "-v7.3"),
    "npz": (npz, "no Zarr store in it"),
    "folder": (Path.mkdir, "give a glob"),
    "broken store": (broken_store, "corrupt"),
    "cut hdf5": (cut(lambda path: write_h5(path, DATA)), "truncated"),
    "cut npy": (cut(npy), "truncated"),
    "cut netcdf3": (cut(netcdf3), "truncated"),
    "cut zip": (cut(npz), "truncated"),
    "no arrays": (lambda path: h5py.File(path, "w").close(), "holds no array"),
    "ambiguous": (
        lambda path: [write_h5(path, DATA, name) for name in ("a", "deep/b")],
        "--dataset from: a (400, 6), deep/b (400, 6)",
    ),
    "text": (lambda path: write_h5(path, np.full((3, 2), b"a")), "holds text"),
    "objects": (lambda path: npy(path, np.full((3, 2), None)), "holds text or objects"),
    "complex": (lambda path: write_h5(path, 1j * DATA), "holds complex numbers"),
    "records": (lambda path: write_h5(path, np.zeros(4, "f4,i4")), "holds records"),
    "dates": (lambda path: npy(path, np.zeros((4, 2), "M8[s]")), "holds dates"),
    "scalar": (lambda path: write_h5(path, 1.0), "is a single value"),
    "no features": (lambda path: npy(path, DATA[:, :0]), "0 features"),
    "too wide": (lambda path: write_h5(path, None, shape=(2, 2**31), dtype="u1"), "the limits are"),
    "index too large": (sparse(indices=[0, 3, 1]), "the index 3 is out of range"),
    "index negative": (sparse(indices=[0, -1, 1]), "the index -1 is out of range"),
    "index that wraps": (sparse(indices=[0, 2**32 + 1, 1]), "out of range"),
    "csc index": (sparse(indices=[0, 9, 1], form="csc_matrix"), "the index 9 is out of range"),
    "fractional indices": (sparse(indices=[0.0, 1.5, 1]), "not integers"),
    "indptr falls": (sparse(indptr=[0, 2, 1, 3]), "indptr does not rise"),
    "indptr overshoots": (sparse(indptr=[0, 1, 2, 9]), "indptr does not rise"),
    "indptr stops short": (sparse(indptr=[0, 0, 0, 0]), "indptr does not rise"),
    "indptr too short": (sparse(indptr=[0, 3]), "do not fit its shape"),
    "indptr absent": (sparse(indptr=None), "X/indptr in"),
}


@pytest.mark.parametrize("kind", FILES)
def test_bad_files(cli, kind):
    make, message = FILES[kind]
    make(Path("input.bin"))
    stderr = refusal(cli, "fit", "input.bin")
    assert "input.bin" in stderr and message in stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("typo.zarr", "typo.zarr does not exist"),
        ("none*.h5", "no file matches"),
        ("a.h5 -d Y", "has no array 'Y'; choose with --dataset from: X (400, 6)"),
        ("a.h5 -d X/deeper/still", "has no array"),
        ("a.h5 --sample-axes 2", "has no axis 2; its axes are 0 to 1"),
        ("a.h5 --sample-axes time", "has no axis 'time'"),
        ("a.h5 --sample-axes 0,1", "leave one for features"),
        ("cube.h5 --sample-axes 0,-3", "at most once"),
        ("a.h5 narrow.h5", "narrow.h5 does not match"),
        ("cube.h5 turned.h5", "features of shape (3, 2), not (2, 3)"),
        ("a.h5 ./a*.h5", "twice"),
        ("one.h5", "too few samples"),
        ("none.hdf5", "too few samples"),
        ("a.h5 -k 7", "at most 6 components"),
        ("a.h5 --features genes", "has no array 'genes'"),
        ("a.h5 --features gone.h5::genes", "gone.h5 does not exist"),
        ("a.h5 --feature-weights coslat", "needs a latitude"),
        ("a.h5 --feature-weights narrow.h5::X", "one for each feature"),
        ("a.h5 --sample-weights one.h5::X", "6 sample weights for 400 samples"),
        ("cube.h5 --sample-axes 0,1 --sample-weights w.npy", "transpose the weights"),
    ],
)
def test_bad_choices(cli, arguments, message):
    write_h5("a.h5", DATA)
    write_h5("narrow.h5", DATA[:, :5])
    write_h5("one.h5", DATA[:1])
    write_h5("none.hdf5", DATA[:0])
    write_h5("cube.h5", DATA.reshape(-1, 2, 3))
    write_h5("turned.h5", DATA.reshape(-1, 3, 2))
    np.save("w.npy", np.ones((2, 400)))
    assert message in refusal(cli, "fit", *arguments.split())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            "transform narrow.h5 -m model.h5",
            "narrow.h5 does not match the model: it has 5 features, not 6",
        ),
        ("transform none.h5 -m model.h5", "none.h5 holds no samples"),
        ("transform a.h5 -m a.h5", "a model file is needed"),
        ("transform a.h5 -m scores.h5", "is a scores file"),
        ("inverse-transform scores.h5 -m other.h5", "the scores of another model"),
        ("inverse-transform model.h5 -m other.h5", "a scores file is needed"),
        ("inverse-transform a.h5 -m model.h5", "6 scores a sample, but the model has 2"),
    ],
)
def test_a_model_for_other_data(cli, arguments, message):
    streampca.fit_transform(
        write_h5("a.h5", DATA), "scores.h5", save_model="model.h5", n_components=2
    )
    streampca.fit(DATA[:99], "other.h5", n_components=2)
    write_h5("narrow.h5", DATA[:, :5])
    write_h5("none.h5", DATA[:0])
    assert message in refusal(cli, *arguments.split())


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no inputs"),
        ([[1, 2], [3]], "differ in length"),
        (None, "text or objects"),
        (3.0, "a single value"),
        (1j * DATA, "complex"),
        ({"a": DATA, "b": DATA}, r"dataset= from: a \(400, 6\), b"),
        (scipy.sparse.coo_array(np.ones(3)), "two axes"),
        (scipy.sparse.csr_array(([1.0, 1], [0, 5], [0, 1, 2]), (2, 2)), "out of range"),
    ],
)
def test_bad_objects(data, message):
    with pytest.raises(InputError, match=message):
        streampca.fit(data)


def test_a_dask_array_of_unknown_length():
    import dask.array

    data = dask.array.from_array(DATA)
    with pytest.raises(InputError, match="compute_chunk_sizes"):
        streampca.fit(data[data[:, 0] > 0])


def test_reading_another_array_than_before_is_noticed(cli):
    cli("fit", write_h5("a.h5", DATA, "counts"), "-o", "model.h5")
    other = write_h5("b.h5", DATA, "logs")
    for command in (["transform", other, "-m", "model.h5"], ["fit", "a.h5", other]):
        assert "b.h5 has the variable logs" in cli(*command, status=1).stderr


@pytest.mark.parametrize("n_rows", [10, 10_000])
def test_dropping_every_feature(n_rows):
    data = planted(n_rows, 3)
    data[5] = np.nan
    with pytest.raises(InputError, match="every feature has a gap"):
        streampca.fit(data, missing="drop-features")
