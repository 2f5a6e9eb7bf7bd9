"""--select gives what files cut down beforehand would."""

import sys

import anndata
import h5py
import numpy as np
import psutil
import pytest
import scipy.sparse
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import InputError
from streampca.data import taken
from streampca.reductions import extent
from streampca.types import Span
from tests.fields.labelled import cells, dense, field
from tests.support import planted, read_h5, svd, write_h5

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory


ON_CELLS = {
    "obs/tissue=lung,heart": lambda data: data.obs.tissue.isin(["lung", "heart"]),
    "tissue = lung, T cell, naive": lambda data: data.obs.tissue.isin(["lung", "T cell, naive"]),
    "tissue!=heart": lambda data: data.obs.tissue != "heart",
    "ok": lambda data: data.obs.ok,
    "age=1:": lambda data: data.obs.age >= 1,
}


@pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
@settings(max_examples=30)
@given(
    asked=st.sets(st.sampled_from([*ON_CELLS]), max_size=2),
    more=st.sets(st.sampled_from(["kind=rna", "samples.nonzero=6:", "features.nonzero=9:"])),
    join=st.sampled_from(["exact", "inner", "outer"]),
    route=st.sampled_from(["covariance", "gram", "krylov", 1, 3]),
    layout=st.sampled_from(["csr", "csc", 1, 7, 1000]),
    tile=st.sampled_from([3, 20, 1000]),
    chunk_bytes=st.sampled_from([0, 2**18]),
    seed=st.integers(0, 999),
)
def test_any_selection_of_cells(
    monkeypatch, asked, more, join, route, layout, tile, chunk_bytes, seed
):
    monkeypatch.setattr(extent.Extent, "tile_rows", lambda *_, **__: tile)
    monkeypatch.setattr(taken, "_SMALL_CHUNK", chunk_bytes)
    monkeypatch.setattr(taken, "_LARGE_CHUNK", chunk_bytes)
    random, parts = np.random.default_rng(seed), []
    form = getattr(scipy.sparse, f"{layout}_matrix", np.asarray)
    for number in range(3):
        genes = random.permutation(30)[: 30 if join == "exact" else 26]
        parts.append(cells(40, genes, 3 * seed + number, form))
        parts[-1].write_h5ad(f"{number}.h5ad")
        if isinstance(layout, int):
            with h5py.File(f"{number}.h5ad", "r+") as file:
                del file["X"]
                file.create_dataset("X", data=parts[-1].X, chunks=(min(40, layout), 4))

    names = [*dict.fromkeys(name for part in parts for name in part.var_names)]
    whole = anndata.concat(parts, join="outer" if join == "outer" else "inner")
    whole = whole[:, [name for name in names if name in whole.var_names]]
    for text in asked:
        whole = whole[ON_CELLS[text](whole)]
    if "kind=rna" in more:
        whole = whole[:, [int(name[1:]) % 3 < 2 for name in whole.var_names]]
    if "samples.nonzero=6:" in more:
        whole = whole[(dense(whole) > 0).sum(axis=1) >= 6]
    is_fit = isinstance(route, str)
    if not is_fit:
        more -= {"features.nonzero=9:"}
    if "features.nonzero=9:" in more:
        whole = whole[:, (dense(whole) > 0).sum(axis=0) >= 9]

    options = {"normalize_total": 50, "log1p": True}
    if join == "outer" and form is np.asarray:
        options["missing"] = "drop-features" if is_fit else "drop-samples"
        options = options if is_fit else {"missing": "drop-features"}
    expected = streampca.fit(whole.copy(), n_components=2, **options)
    options |= {"select": [*asked, *more], "join": join}
    if is_fit:
        written = {"n_components": 2, "solver": route, "overwrite": True}
        model = streampca.fit_transform("?.h5ad", "out.h5ad", **written, **options)
        found = anndata.read_h5ad("out.h5ad")
        assert [*found.obs_names] == [*whole.obs_names] and [*found.obs.age] == [*whole.obs.age]
        assert [*found.var.kind] == [["rna", "rna", "adt"][int(g[1:]) % 3] for g in whole.var_names]
        assert_allclose(found.obsm["X_pca"], expected.transform(whole.copy()), atol=1e-6)
    else:
        shares = [streampca.accumulate("?.h5ad", part=(i, route), **options) for i in range(route)]
        model = streampca.solve(shares, n_components=2)
    assert [*model.feature_names] == [*whole.var_names]
    assert_allclose(model.explained_variance, expected.explained_variance, rtol=1e-9)


@pytest.mark.parametrize(
    ("text", "months"),
    [
        ("time=2000", range(12, 24)),
        ("time=:1999-03,2002-12", [0, 1, 2, 47]),
        ("time=2002-11-01T00:00:2003", [46, 47]),
        ("time=2001:2000", range(12, 36)),
        ("time.season=DJF", [m for m in range(48) if m % 12 in (0, 1, 11)]),
        ("time.month!=2:12", range(0, 48, 12)),
        ("time.month=11:2", [month for month in range(48) if month % 12 in (10, 11, 0, 1)]),
    ],
)
def test_times(text, months):
    data = field()
    model = streampca.fit(data, n_components=1, select=text)
    assert_allclose(model.mean, data[[*months]].values.mean(axis=0).ravel())


def test_a_selection_that_is_no_rectangle():
    data = field().rename(lat="j", lon="i").drop_vars(["j", "i"])
    data = data.assign_coords(lat=(("j", "i"), np.add.outer(np.arange(8), np.arange(12)) * 3.0))
    model = streampca.fit(data, "m.h5", n_components=2, select="lat=:20", feature_weights="coslat")
    inside = data.lat.values <= 20
    rows = data.values[:, inside] * np.sqrt(np.cos(np.radians(data.lat.values[inside])))
    assert model.n_features == inside.sum()
    assert_allclose(streampca.Model.load("m.h5").transform(data), svd(rows, 2).scores, atol=1e-10)


@pytest.mark.parametrize(("select", "shape"), [("y=1:2", (2, 5)), ("samples.total=200:", (13,))])
def test_samples_on_a_grid(select, shape):
    values = np.arange(20.0).reshape(4, 5, 1) * 5 + planted(20, 6).reshape(4, 5, 6)
    data = xr.DataArray(values, {"y": range(4), "x": range(5)}, ("y", "x", "channel"))
    streampca.fit_transform(data, "out.nc", n_components=1, sample_axes="y,x", select=select)
    with xr.open_dataset("out.nc") as found:
        assert found.scores.shape == (*shape, 1)
        assert_allclose(
            found.scores.values.reshape(-1, 1),
            svd(data.sel(y=found.y, x=found.x).values.reshape(-1, 6), 1).scores,
        )


def test_unlabelled_data_are_selected_by_their_counts():
    values = cells(form=np.asarray).X
    weights, path = np.arange(60) % 3 + 1, write_h5("x.h5", values)
    rows = values.sum(axis=1) >= 50
    columns = (values[rows] > 0).sum(axis=0) >= 20
    select = ["samples.total=50:", "features.nonzero=20:"]
    model = streampca.fit_transform(
        path, "s.h5", n_components=2, select=select, sample_weights=weights
    )
    expected = svd(np.repeat(values[rows][:, columns], weights[rows], 0), 2)
    assert_allclose(model.explained_variance, expected.variances)
    assert_array_equal(read_h5("s.h5", "input_row"), np.flatnonzero(rows))
    streampca.transform(path, "t.h5", model=model, select=select)
    assert_allclose(read_h5("t.h5"), read_h5("s.h5"))
    assert_allclose(model.transform(values)[rows], read_h5("s.h5"))


def test_errors_name_the_stored_row_and_skip_what_is_not_selected():
    data = cells(form=np.asarray)
    kept, gone = np.flatnonzero(data.obs.ok)[20], np.flatnonzero(~data.obs.ok)[0]
    data.X[gone, 3] = np.nan
    streampca.fit(data, select="ok")
    data.X[kept, 4] = np.nan
    with pytest.raises(InputError, match=rf"row {kept}, column \d \(g4\)"):
        streampca.fit(data, select=["ok", "kind=rna"])


def bytes_read(function):
    def so_far():
        return psutil.Process().io_counters().read_chars

    function()  # so that its imports are done
    before = so_far()
    function()
    return so_far() - before


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts the bytes read")
@pytest.mark.parametrize(
    ("select", "chunks"),
    [
        ("time=1999", (1, 40, 100)),
        ("time.year=2003", None),
        ("time.month=3", (1, 40, 100)),
        ("lat=0:3", None),
        ("lon=95:4", (12, 40, 5)),
    ],
)
def test_a_tenth_of_the_data_takes_a_tenth_of_the_reading(select, chunks):
    coords = {"time": field(120).time, "lat": np.arange(40.0), "lon": np.arange(100.0)}
    values = np.random.default_rng(0).random((120, 40, 100))
    data = xr.DataArray(values, coords, [*coords], "sst")
    encoding = {"sst": {"chunksizes": chunks, "zlib": True} if chunks else {}}
    data.to_netcdf("all.nc", encoding=encoding)
    source = streampca.open_source("all.nc", select=select).source
    assert bytes_read(lambda: source.read_rows(Span(0, source.shape[0]))) < 0.14 * values.nbytes


def test_files_with_nothing_selected_are_not_read():
    for number, tissue in enumerate(["lung", "heart"]):
        data = cells(seed=number)
        data.obs["tissue"] = tissue
        data.write_h5ad(f"{number}.h5ad")
    with h5py.File("1.h5ad", "r+") as file:
        file["X/indices"][:] = -1
    assert streampca.fit("?.h5ad", select="tissue=lung").n_samples == 60


@pytest.mark.parametrize(
    ("select", "message"),
    [
        ("tisue=lung", "no label 'tisue'; did you mean 'obs/tissue'"),
        ("sample.nonzero=3:", "did you mean 'samples.nonzero'"),
        ("tissue=Lung,heart", "never 'Lung'; did you mean 'lung'"),
        ("tissue!=brain", "never 'brain'; there are .*heart"),
        ("age=12", "never '12'; it runs from 0 to 8"),
        ("age=12:", "leaves nothing; it runs from 0 to 8"),
        ("age=1-3", "must be a number, or a range"),
        ("age>=3", "LABEL=LOW:HIGH"),
        ("ok=perhaps", "true or false"),
        ("samples.total=many", "must be a number"),
        (["age=1", "age=2"], "no samples meet all of --select together: age=1 keeps"),
    ],
)
def test_typing_errors_are_refused_before_any_data_are_read(select, message):
    cells().write_h5ad("cells.h5ad")
    with h5py.File("cells.h5ad", "r+") as file:
        file["X/indices"][:] = -1
    with pytest.raises(InputError, match=message):
        streampca.fit("cells.h5ad", select=["samples.nonzero=1:", *np.ravel(select).tolist()])
    with pytest.raises(InputError, match="did you mean 'obs/age'"):
        streampca.fit("cells.h5ad", select="samples.nonzero=1:", regress_out="agee")


def test_bad_dates_and_counts():
    with pytest.raises(InputError, match="'2000-02-29' must be a date of its calendar"):
        streampca.fit(field(), select="time=2000-02-29")
    with pytest.raises(InputError, match="runs from 1999-01-01 to 2002-12-01"):
        streampca.fit(field(), select="time=1981:1990")
    with pytest.raises(InputError, match=r"leaves nothing; samples.nonzero runs from 96 to 96"):
        streampca.fit(field(), select="samples.nonzero=200:")


def test_inspect_lists_the_labels(cli):
    (data := cells()).write_h5ad("cells.h5ad")
    field().to_netcdf("sst.nc")
    labels = {each["name"]: each for each in streampca.inspect("cells.h5ad")["labels"]}
    counts = data.obs.tissue.value_counts()
    assert labels["obs/tissue"]["commonest"][0] == {
        "value": counts.index[0],
        "count": counts.iloc[0],
    }
    assert labels["obs/age"]["range"] == ["0", "8"] and labels["var/kind"]["along"] == "features"
    assert "time   samples   1999-01-01 to 2002-12-01" in cli("inspect", "sst.nc").stdout


def test_rows_without_labels_are_counted_over_all_the_inputs():
    values = planted(30, 4)
    streampca.fit_transform(
        np.split(values, 3), "s.h5", select=f"samples.total={np.median(values.sum(1))}:"
    )
    kept = np.flatnonzero(values.sum(1) >= np.median(values.sum(1)))
    assert_array_equal(read_h5("s.h5", "input_row"), kept)
