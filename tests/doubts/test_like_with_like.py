"""Data that are put together, or through a model, must be the same kind of data."""

import pickle

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import streampca
from streampca import InputError, StreamPCAWarning
from tests.support import planted, svd, write_h5

DATA = planted(40, 5)
COUNTS = np.random.default_rng(0).poisson(9, (40, 5)).astype(float)


@pytest.fixture(autouse=True)
def _in_tmp(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def half(number, name="sst", depth_units="m", **attrs):
    rows = np.arange(20) + 20 * number
    coords = {
        "time": pd.Timestamp("2001") + pd.to_timedelta(rows, "D"),
        "depth": ("time", rows**2.0, {"units": depth_units}),
    }
    xr.Dataset({name: (("time", "x"), DATA[rows], attrs)}, coords).to_netcdf(f"{number}.nc")
    return f"{number}.nc"


def together(how, first, second, options, **settled):
    """Each way in which two inputs can meet."""
    if how == "fit":
        return streampca.fit([first, second], **options, **settled)
    if how == "transform":
        model = pickle.loads(pickle.dumps(streampca.fit(first, **options)))
        return model.transform(second, **settled)
    held = streampca.accumulate(first, "first.h5", overwrite=True, **options)
    if how == "update":
        return streampca.accumulate(second, "first.h5", update=True, **options, **settled)
    if how == "in memory":
        return held.update(second, **settled)
    return getattr(streampca, how)(["first.h5", streampca.accumulate(second, **options)], **settled)


WAYS = pytest.mark.parametrize("how", ["fit", "transform", "update", "in memory", "merge", "solve"])


@WAYS
@pytest.mark.parametrize(
    ("other", "options", "kind"),
    [
        ({"units": "degC"}, {}, "units"),
        ({"name": "rain", "units": "K"}, {}, "variable"),
        ({"units": "K", "depth_units": "km"}, {"regress_out": "depth"}, "units"),
    ],
)
def test_another_quantity_is_a_doubt(how, other, options, kind):
    files = half(0, units="K"), half(1, **other)
    with pytest.raises(InputError, match=f"--accept {kind}"):
        together(how, *files, options)
    together(how, *files, options, accept=kind)


@WAYS
@pytest.mark.filterwarnings("error")
def test_two_spellings_are_one_unit(how):
    result = together(how, half(0, units="kg m-2 s-1"), half(1, units="kg/m2/s"), {})
    assert getattr(result, "n_samples", 40) == 40


def test_an_input_that_declares_nothing_hides_no_difference():
    np.save("plain.npy", planted(9, 5, seed=3))
    with pytest.raises(InputError, match=r"1.nc has values in degC, but \S*0.nc has K"):
        streampca.fit(["plain.npy", half(0, units="K"), half(1, units="degC")])


@WAYS
def test_counts_and_logarithms(how):
    anndata.AnnData(COUNTS[:20]).write_h5ad("0.h5ad")
    anndata.AnnData(np.log1p(COUNTS[20:]), uns={"log1p": {"base": None}}).write_h5ad("1.h5ad")
    with pytest.raises(InputError, match="natural logarithms"):
        together(how, "0.h5ad", "1.h5ad", {})


def test_an_update_reads_as_the_statistics_were_read():
    for number, part in enumerate(np.split(COUNTS, 2)):
        anndata.AnnData(-part, layers={"counts": part}).write_h5ad(f"{number}.h5ad")
    streampca.accumulate("0.h5ad", "all.h5", dataset="layers/counts")
    assert_allclose(streampca.accumulate("1.h5ad", "all.h5", update=True).mean, COUNTS.mean(0))


def test_a_part_without_the_weights_of_the_others():
    write_h5(write_h5("a.h5", DATA), np.full(40, 3.0), "w")
    first = streampca.accumulate("a.h5", dataset="X", part="0/2", sample_weights="w")
    with pytest.raises(InputError, match="no weights"):
        first + streampca.accumulate("a.h5", dataset="X", part="1/2")


def test_new_data_that_lack_features_of_the_totals():
    frame = pd.DataFrame(COUNTS, columns=[*"abcde"])
    model = streampca.fit(frame, normalize_total=100, features=["a", "b"])
    with pytest.raises(InputError, match="--accept totals"):
        model.transform(frame[[*"abcd"]])
    assert model.transform(frame[[*"abcd"]], accept="totals").shape == (40, 2)


def test_one_sample_is_matched_by_name():
    frame = pd.DataFrame(DATA, columns=[*"abcde"])
    model, row = streampca.fit(frame, n_components=2), frame.iloc[7, ::-1]
    for sample in (row, xr.DataArray(row.to_numpy(), {"feature": [*row.index]})):
        assert_allclose(model.transform(sample), svd(DATA, 2).scores[7])
    assert model != streampca.fit(frame.add_prefix("x"), n_components=2)


@pytest.mark.parametrize("options", [{"standardize": True}, {"feature_weights": [1, 2, 3, 4, 5]}])
def test_scikit_learn_goes_there_and_back(options):
    frame = pd.DataFrame(DATA, columns=[*"abcde"])
    pca = pickle.loads(pickle.dumps(streampca.fit(frame, whiten=True, **options).to_sklearn()))
    assert [*pca.feature_names_in_] == [*"abcde"]
    assert_allclose(pca.inverse_transform(pca.transform(frame)), DATA)


def test_an_inner_join_says_what_it_loses():
    frames = [pd.DataFrame(DATA, columns=[*names]) for names in ("abcde", "abxyz")]
    with pytest.warns(StreamPCAWarning, match="keeps 2 features; one input has 5"):
        streampca.fit(frames, join="inner")
