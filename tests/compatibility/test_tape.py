"""Stored digests keep their meaning. with-tape/statistics.h5 is never written again.

It is `accumulate` of the files of `write_inputs`, in a folder that is gone. Its tape has the
digests of every row; `coarse.h5`, of the files of `write_many`, has only a sample.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray

import streampca
from tests.compatibility.cases import counts
from tests.pipelines.checks import assert_statistics
from tests.support import write_h5

STORED = Path(__file__).with_name("with-tape") / "statistics.h5"
# Fractions, so that float32 loses something; then bits, which are known only in sequences.
FRACTIONS, BITS, TIMED, NAMED, NEW = np.split(counts(500, 5) / 7, 5)
BITS = np.rint(7 * BITS) % 2 * [1, 1, 0, 0, 0]
MANY = counts(71_000, 8) / 7
DAYS = np.datetime64("2001-01-01", "ns") + np.arange(100) * np.timedelta64(1, "D")
NAMES = [f"cell {number}" for number in range(100)]


def write_labelled(path, rows, labels, **encoding):
    field = xarray.Dataset({"X": (("sample", "x"), rows)}, {"sample": labels})
    field.to_netcdf(path, engine="h5netcdf", encoding={"sample": encoding})
    return path


def write_inputs():
    plain = [write_h5("fractions.h5", FRACTIONS), write_h5("bits.h5", BITS)]
    return [*plain, write_labelled("t.nc", TIMED, DAYS), write_labelled("n.nc", NAMED, NAMES)]


def write_many():
    return [write_h5("first.h5", MANY[:40_000]), write_h5("second.h5", MANY[40_000:70_000])]


@pytest.fixture
def update(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(STORED, "stats.h5")
    return lambda inputs: streampca.accumulate(inputs, "stats.h5", update=True)


def test_its_files_are_recognised(update):
    assert_statistics(update(write_inputs()), FRACTIONS, BITS, TIMED, NAMED)


def test_its_rows_are_recognised_in_another_file(update):
    rows = np.vstack([BITS[10:], NAMED, NEW, TIMED, FRACTIONS[:50]])
    with pytest.warns(streampca.StreamPCAWarning, match="100 of its 440 rows"):
        assert_statistics(update(write_h5("all.h5", rows)), FRACTIONS, BITS, TIMED, NAMED, NEW)


@pytest.mark.parametrize(
    ("write", "what"),
    [
        (lambda: write_labelled("a.nc", NEW, DAYS, units="hours since 1900-01-01"), "times"),
        (lambda: write_labelled("a.nc", NEW, NAMES), "names"),
        (lambda: write_h5("a.h5", FRACTIONS[::-1]), "values"),
    ],
    ids=["times", "names", "values"],
)
def test_its_other_marks_are_found(update, write, what):
    path = write()
    with pytest.raises(streampca.InputError, match=f"{what} in rows"):
        update(path)
    with pytest.raises(streampca.InputError, match="counted twice"):
        streampca.merge([STORED, streampca.accumulate(path)])


@pytest.fixture
def update_coarse(update):
    shutil.copy(STORED.with_name("coarse.h5"), "stats.h5")
    return update


def test_files_that_it_has_only_sampled_are_digested_and_then_followed(update_coarse):
    grown = write_h5("all.h5", MANY[:70_500])
    assert_statistics(update_coarse(grown), MANY[:70_500])
    Path(grown).unlink()
    pieces = [write_h5("a.h5", MANY[:123]), write_h5("b.h5", MANY[123:])]
    assert_statistics(update_coarse(pieces), MANY)


def test_files_that_it_has_only_sampled_may_be_gone(update_coarse):
    assert_statistics(update_coarse(write_h5("new.h5", MANY[70_000:])), MANY)
    assert_statistics(update_coarse(write_many()), MANY)


@pytest.mark.parametrize("rows", [slice(30_000), slice(500, 900)], ids=["shortened", "an excerpt"])
def test_rows_that_it_has_only_sampled_are_not_added_again(update_coarse, rows):
    path = write_h5("piece.h5", MANY[rows])
    with pytest.raises(streampca.InputError, match=r"no digests.*--repeats count"):
        update_coarse(path)
    with pytest.raises(streampca.InputError, match="counted twice"):
        streampca.merge(["stats.h5", streampca.accumulate(path)])
