"""A seeded pipeline owner does to the files all that pipelines do.

After every update and merge the statistics are those of the distinct rows, or the command has
refused and left them as they were. STREAMPCA_LIFETIMES sets how many histories are played.
"""

import itertools
import os
import shutil
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.sparse
import xarray
import zarr
from numpy.testing import assert_allclose

import streampca
from streampca import InputError, Statistics
from streampca.data import repeats
from streampca.statistics import search

pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")

WIDTH, NIGHTS = 6, 10
KINDS = "floats", "blank frames", "timed", "few values", "small slabs", "duplicates", "named"
LABELLED = "timed", "named"
LIFETIMES = int(os.environ.get("STREAMPCA_LIFETIMES", 2 * len(KINDS)))


class Owner:
    """Knows every sample by a number, and which numbers each file holds."""

    def __init__(self, kind, seed):
        self.kind, self.random = kind, np.random.default_rng(seed)
        self.values, self.files, self.names = np.empty((0, WIDTH)), {}, itertools.count()
        self.counted = set()
        Path("runs").mkdir()

    def samples(self, least=100):
        size = self.random.integers(least, 400)
        rows = self.random.standard_normal((size, WIDTH)).astype("f4")
        if self.kind in ("blank frames", "timed", "small slabs"):
            rows[: self.random.integers(20)] = rows[size - self.random.integers(5) :] = 0
        elif self.kind == "few values":
            rows = self.random.integers(0, 2, rows.shape)
        elif self.kind == "duplicates":
            rows[self.random.integers(size, size=30)] = rows[self.random.integers(size, size=30)]
        self.values = np.concatenate([self.values, rows])
        return np.arange(len(self.values) - size, len(self.values))

    def write(self, numbers, name=None, values=None, folder="runs"):
        suffixes = ["nc", "zarr"] if self.kind in LABELLED else ["h5", "zarr", "npy", "h5ad"]
        name = name or f"{folder}/{next(self.names)}.{self.random.choice(suffixes)}"
        rows = self.values[numbers] if values is None else values
        rows, chunk = rows.astype(self.random.choice(["f4", "f8"])), self.random.integers(30, 200)
        self.remove(name)
        if self.kind in LABELLED:
            hours = np.datetime64("2001-01-01", "ns") + numbers * np.timedelta64(1, "h")
            names = np.array([f"event-{number}" for number in numbers], object)
            dim, labels = ("time", hours) if self.kind == "timed" else ("event", names)
            field = xarray.Dataset({"v": ((dim, "x"), rows)}, {dim: labels})
            if name.endswith("nc"):
                field.to_netcdf(name, engine="h5netcdf")
            else:
                field.to_zarr(name, consolidated=False)
        elif name.endswith("zarr"):
            zarr.create_array(name, data=rows, chunks=(int(chunk), WIDTH))
        elif name.endswith("npy"):
            np.save(name, rows)
        else:
            with h5py.File(name, "w") as file:
                if name.endswith("h5"):
                    file.create_dataset("X", data=rows, chunks=(min(chunk, len(rows)), WIDTH))
                else:
                    matrix, group = scipy.sparse.csr_array(rows), file.create_group("X")
                    group.attrs.update({"encoding-type": "csr_matrix", "shape": rows.shape})
                    group.update(
                        {key: getattr(matrix, key) for key in ("data", "indices", "indptr")}
                    )
        self.files[name] = numbers
        return name

    def remove(self, name):
        if os.path.isdir(name):
            shutil.rmtree(name)
        Path(name).unlink(missing_ok=True)
        return self.files.pop(name, None)

    def pick(self):
        return str(self.random.choice(list(self.files)))

    def apart(self, most):
        """Some files that share no sample."""
        chosen, taken = [], set()
        for name in self.random.permutation(list(self.files))[:most]:
            if taken.isdisjoint(self.files[name]):
                chosen.append(str(name))
                taken.update(self.files[name])
        return chosen

    # Ordinary moves, after which an update must succeed.

    def arrive(self):
        self.write(self.samples())

    def append(self):
        name = self.pick()
        numbers = np.concatenate([self.files[name], more := self.samples(1)])
        if name.endswith("zarr") and self.kind not in LABELLED:
            zarr.open_array(name).append(self.values[more])
            self.files[name] = numbers
        else:
            self.write(numbers, name)

    def rename(self, move=shutil.move):
        name = self.pick()
        new = f"runs/{next(self.names)}{Path(name).suffix}"
        move(name, new)
        self.files[new] = self.files[name] if os.path.exists(name) else self.files.pop(name)

    def copy(self):
        self.rename(lambda a, b: (shutil.copytree if os.path.isdir(a) else shutil.copy)(a, b))

    def convert(self):
        self.write(self.remove(self.pick()))

    def compact(self):
        take = self.remove if self.random.random() < 0.7 else self.files.get
        pieces = [take(name) for name in self.apart(4)]
        if self.random.random() < 0.5:
            pieces.insert(self.random.integers(len(pieces) + 1), self.samples())
        self.write(np.concatenate(pieces))

    def append_one_to_another(self):
        first, *rest = self.apart(2)
        self.write(np.concatenate([self.files[first], *map(self.remove, rest)]), first)

    def rotate(self):
        name = self.pick()
        self.write(self.files[name])
        self.write(self.samples(), name)

    def split(self):
        numbers = self.remove(self.pick())
        for piece in np.array_split(numbers, min(3, max(1, len(numbers) // 100))):
            self.write(piece)

    def delete(self):
        if len(self.files) > 1:
            self.remove(self.pick())

    # Moves that may be refused. Each gives the file to take away again if it is.

    def overlap(self):
        numbers = self.files[self.pick()]
        return self.write(
            np.concatenate([numbers[-self.random.integers(60, 99) :], self.samples()])
        )

    def excerpt(self):
        numbers = self.files[self.pick()]
        return self.write(np.concatenate([self.samples(), numbers[10:95], self.samples()]))

    def backfill(self):
        name = self.pick()
        numbers = self.files[name]
        return self.write(np.insert(numbers, len(numbers) // 2, self.samples()), name)

    def shuffle(self):
        if self.kind == "few values":  # its rows are then like any others
            return self.overlap()
        return self.write(self.random.permutation(self.files[self.pick()]))

    def sort(self):
        """A compaction with new samples, in the order of one feature."""
        if self.kind == "few values":
            return self.overlap()
        numbers = np.concatenate([self.files[self.pick()], self.samples()])
        return self.write(numbers[np.argsort(self.values[numbers, 0])])

    def edit(self):
        """One value, in place or in a copy. No statistics could be right after it."""
        name = self.pick()
        values = self.values[self.files[name]]
        values[self.random.integers(len(values)), self.random.integers(WIDTH)] += 3
        return self.write(self.files[name], self.random.choice([name, None]), values)

    def check(self, statistics, numbers):
        rows = self.values[sorted(numbers)]
        assert statistics.n_samples == len(rows)
        assert_allclose(statistics.mean, rows.mean(axis=0), rtol=0, atol=1e-12)
        assert_allclose(statistics.covariance(), np.cov(rows.T), rtol=0, atol=1e-12)

    def update(self, **options):
        """Whether it succeeded."""
        before = Path("stats.h5").read_bytes() if self.counted else None
        try:
            streampca.accumulate("runs/*", "stats.h5", update=True, n_jobs=1, **options)
        except InputError as refusal:
            self.refusal = str(refusal)
            assert "--repeats" in self.refusal and Path("stats.h5").read_bytes() == before
            return False
        self.counted.update(*self.files.values())
        self.check(Statistics.load("stats.h5"), self.counted)
        return True

    def merge(self):
        """With statistics from elsewhere, which may have some of the same rows."""
        shared = self.files[self.pick()][self.random.integers(20) :][: self.random.choice([0, 999])]
        numbers = np.concatenate([self.samples(), shared])
        name = self.write(numbers, folder=".")
        parts = [streampca.accumulate(name, part=(i, 2), n_jobs=1) for i in range(2)]
        del self.files[name]
        if shared.size:
            with pytest.raises(InputError, match="counted twice"):
                streampca.merge(["stats.h5", *parts], "both.h5", overwrite=True)
            return
        self.counted.update(numbers)
        self.check(streampca.merge(["stats.h5", *parts], "both.h5", overwrite=True), self.counted)
        os.replace("both.h5", "stats.h5")
        shutil.move(name, "runs")
        self.files[f"runs/{Path(name).name}"] = numbers


ORDINARY = [
    *("arrive", "append", "rename", "copy", "convert", "compact"),
    *("append_one_to_another", "rotate", "split", "delete"),
]
DOUBTFUL = ["overlap", "excerpt", "backfill", "shuffle", "sort", "edit"]


@pytest.mark.parametrize("seed", range(LIFETIMES))
def test_every_row_counts_once_whatever_becomes_of_its_file(launch, monkeypatch, seed):
    owner = Owner(KINDS[seed % len(KINDS)], seed)
    if owner.kind == "small slabs":  # as for millions of rows
        monkeypatch.setattr(repeats, "HELD", 500)
        monkeypatch.setattr(search, "_SLAB", 70)
    owner.arrive(), owner.arrive()
    assert owner.update()
    for _ in range(NIGHTS):
        move = owner.random.choice(ORDINARY)
        getattr(owner, move)()
        if owner.random.random() < 0.3:
            owner.arrive()
        if owner.random.random() < 0.1:
            kill(launch, owner)
        assert owner.update(), f"{move}: {owner.refusal}"
        if owner.random.random() < 0.2:
            owner.merge()
        if owner.random.random() < 0.4:
            doubt(owner, owner.random.choice(DOUBTFUL))


def doubt(owner, move):
    files = dict(owner.files)
    name = getattr(owner, move)()
    if owner.update():
        assert move != "edit"
    elif (
        owner.kind in ("floats", "named") and move != "edit"
    ):  # every row can be told from every other
        assert owner.update(repeats="skip"), owner.refusal
    else:
        owner.remove(name)
        if name in files:
            owner.write(files[name], name)
        assert owner.update(), owner.refusal
    if move in ("shuffle", "sort") and name in owner.files and owner.kind != "floats":
        owner.remove(name)  # its pieces could be refused, were it split


def kill(launch, owner):
    """At some step of a pass, or some change to the file system."""
    job = "accumulate", "runs/*", "-o", "stats.h5", "--update", "-j", 1
    command = launch(*job, hold=r"step of|os\.", nth=int(owner.random.integers(1, 6)))
    command.is_held()
    command.kill()
    with suppress(AssertionError):
        return owner.check(Statistics.load("stats.h5"), owner.counted)
    owner.counted.update(*owner.files.values())
    return owner.check(Statistics.load("stats.h5"), owner.counted)
