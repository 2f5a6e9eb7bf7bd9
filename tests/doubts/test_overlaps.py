"""Samples that come twice among the inputs of one job."""

import shutil

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import streampca
from streampca import InputError
from tests.support import planted, svd, write_h5

pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
DATA = planted(100, 4)
DAYS, NAMES = pd.date_range("2001", periods=100), pd.Index([f"cell{i}" for i in range(100)])


@pytest.fixture(autouse=True)
def _in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def by_time(name, rows):
    xr.Dataset({"z": (("time", "x"), DATA[rows])}, {"time": DAYS[rows]}).to_netcdf(f"{name}.nc")
    return f"{name}.nc"


def by_name(name, rows):
    anndata.AnnData(DATA[rows], pd.DataFrame(index=NAMES[rows])).write_h5ad(f"{name}.h5ad")
    return f"{name}.h5ad"


def by_index(name, rows):
    pd.DataFrame(DATA[rows], NAMES[rows], [*"abcd"]).to_csv(f"{name}.csv")
    return f"{name}.csv"


def by_dates(name, rows):
    pd.DataFrame(DATA[rows], DAYS[rows].rename("day"), [*"abcd"]).to_parquet(f"{name}.parquet")
    return f"{name}.parquet"


def assert_settled(inputs, once, twice):
    for verb in (streampca.fit, streampca.accumulate):
        with pytest.raises(InputError, match="--repeats skip"):
            verb(inputs)
    for rule, values in {"skip": once, "count": twice}.items():
        fitted = streampca.fit(inputs, repeats=rule)
        for model in (fitted, streampca.solve(streampca.accumulate(inputs, repeats=rule))):
            assert_allclose(model.explained_variance, svd(values).variances)


@pytest.mark.parametrize("write", [by_time, by_name, by_index, by_dates])
@pytest.mark.parametrize("start", [10, 58])
def test_inputs_that_share_labels(write, start):
    inputs = [write("a", slice(60)), write("b", slice(start, None))]
    assert_settled(inputs, DATA, np.r_[DATA[:60], DATA[start:]])


def test_times_that_repeat_in_one_file():
    rows = np.r_[0:60, 50:100]
    assert_settled(by_time("a", rows), DATA, DATA[rows])


def test_a_copy_among_files_of_one_size():
    inputs = [write_h5("a.h5", DATA[:50]), write_h5("b.h5", DATA[50:]), shutil.copy("a.h5", "c.h5")]
    assert_settled(inputs, DATA, np.r_[DATA, DATA[:50]])


def test_what_is_no_repeat():
    dark = [write_h5(f"dark{number}.h5", np.zeros((9, 4))) for number in range(2)]
    assert streampca.fit([*dark, write_h5("a.h5", DATA)]).n_samples == 118
    names = NAMES[50:].where(np.arange(50) % 10 > 0, NAMES[:50])
    anndata.AnnData(DATA[50:], pd.DataFrame(index=names)).write_h5ad("b.h5ad")
    assert streampca.fit([by_name("a", slice(50)), "b.h5ad"], repeats="skip").n_samples == 100
    stations = np.repeat(np.arange(25), 2)
    assert streampca.fit([by_dates("a", stations), by_dates("b", stations + 20)]).n_samples == 100
