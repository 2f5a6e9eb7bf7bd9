"""Features found by their labels: between inputs, for a model, and from lists of names."""

import anndata
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import InputError, StreamPCAWarning
from tests.fields.labelled import cells, dense, field
from tests.support import read_h5, svd

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory


def from_minus_180(data):
    return data.assign_coords(lon=(data.lon + 180) % 360 - 180).sortby("lon")


REARRANGED = {
    "as it is": lambda data: data,
    "latitude flipped": lambda data: data[:, ::-1],
    "longitude shifted": from_minus_180,
    "axes swapped": lambda data: from_minus_180(data)[:, ::-1].transpose("time", "lon", "lat"),
    "renamed": lambda data: data[:, ::-1].rename(lat="latitude", lon="longitude"),
}


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("chunks", [None, (1, 8, 12), (24, 2, 3)])
@pytest.mark.parametrize("first", ["as it is", "longitude shifted", "latitude flipped"])
def test_a_region_and_a_period_from_files_that_disagree(solver, chunks, first):
    data = field()
    encoding = {"sst": {"chunksizes": chunks, "zlib": True} if chunks else {}}
    REARRANGED[first](data[:24]).to_netcdf("a.nc", encoding=encoding)
    REARRANGED["axes swapped"](data[24:]).to_netcdf("b.nc")
    select = ["lat=-44.9:10", "lon=120:-90", "time=1999-06:2001"]
    model = streampca.fit_transform("?.nc", "out.nc", n_components=3, select=select, solver=solver)

    cut = data.sel(lat=slice(-45, 10), lon=slice(120, 270), time=slice("1999-06", "2001"))
    expected = svd(cut.values, 3)
    with xr.open_dataset("out.nc") as found:
        assert_array_equal(found.time, cut.time)
        assert_allclose(abs(found.scores), abs(expected.scores), atol=1e-8)
    maps = model.to_xarray().components
    maps = maps.assign_coords(lon=maps.lon % 360).sortby(["lat", "lon"])
    assert_allclose(abs(maps), abs(expected.components.reshape(3, 5, 6)), atol=1e-8)
    assert model.transform("?.nc").shape == (48, 3), "the model must not keep the period"


@pytest.mark.parametrize("how", REARRANGED)
@pytest.mark.parametrize("select", [None, "lon=300:60"])
def test_a_model_finds_its_grid(how, select):
    data = field()
    streampca.fit(data, "m.h5", n_components=3, select=select, feature_weights="coslat")
    model = streampca.Model.load("m.h5")
    REARRANGED[how](data).to_netcdf("new.nc")
    assert_allclose(model.transform("new.nc"), model.transform(data), atol=1e-12)


def test_other_genes_need_a_join():
    both = [cells(), cells(genes=range(28, 0, -1), seed=1)]
    with pytest.raises(
        InputError, match="lacks 2 of those features and has 0 others; --join inner"
    ):
        streampca.fit(both)
    both[1].var_names = [*both[1].var_names[:-1], "g5"]
    with pytest.raises(InputError, match=r"\(g5\) is not unique"):
        streampca.fit(both, join="inner")


def test_a_model_finds_its_genes():
    data = cells()
    model = streampca.fit(data, n_components=3, log1p=True, features=[f"g{i}" for i in range(20)])
    other = anndata.concat([data[:, 21::-1], cells(genes=[77, 78])], axis=1)
    assert_allclose(model.transform(other), model.transform(data), atol=1e-12)

    lacking = data[:, 2:].copy()
    with pytest.raises(InputError, match=r"2 of the 20 features .* first 0 \(g0\).* --join outer"):
        model.transform(lacking)
    share = np.square(model.components[:, :2]).sum() / 3
    with pytest.warns(StreamPCAWarning, match=f"hold {share:.1%} of the loadings"):
        streampca.transform(lacking, "s.h5", model=model, join="outer")
    assert_allclose(read_h5("s.h5"), model.transform(dense(data) * (np.arange(30) > 1)), atol=1e-12)


@pytest.mark.filterwarnings("ignore:Variable names")
def test_repeated_names_are_matched_in_an_identical_list():
    data = cells()
    data.var_names = ["twin", "twin", "twin", *data.var_names[3:]]
    model = streampca.fit(data, n_components=2, select="kind=rna")
    assert_allclose(model.transform(data), svd(dense(data[:, data.var.kind == "rna"]), 2).scores)


def test_masks_and_weights_follow_the_features():
    data = cells()
    data.var["good"] = np.arange(30) % 2 == 0
    weights = pd.Series(np.arange(1.0, 31), data.var_names)
    options = {"select": "kind=rna", "features": "var/good", "feature_weights": weights[::-1]}
    kept = (data.var.good & (data.var.kind == "rna")).to_numpy()
    expected = svd(dense(data)[:, kept] * np.sqrt(weights[kept].to_numpy()), 2)
    model = streampca.fit(data, n_components=2, **options)
    assert_allclose(model.explained_variance, expected.variances)


@pytest.mark.parametrize(
    "content",
    [
        "g3\ng10\ng7\n",
        "\ufeffg3\r\n\r\n  g10 \r\ng7",
        "gene\ng3\ng10\ng7\ng3\n",
        '"","x"\n"1","g3"\n"2","g10"\n"3","g7"\n',
        "g3, g10, g7",
        "# chosen in May\nGene symbol\ng3\ng10\ng7\n",
        "sep=;\nOur report\nhit;score\ng3;1\ng10;2\ng7;3\n",
        "My markers\t\ng3\t0.5\ng10\t0.1\ng7\t0.2\n",
    ],
)
def test_lists_of_names_as_people_save_them(tmp_path, content):
    (tmp_path / "genes.txt").write_bytes(content.encode())
    model = streampca.fit(cells(), features="genes.txt")
    assert [*model.feature_names[model.components.any(axis=0)]] == ["g3", "g7", "g10"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"g3\nG10\n", "names 'G10'.* did you mean 'g10'"),
        (b"g100\ng3\n", "names 'g100'.* did you mean 'g10'"),
        ("g3".encode("utf-16"), "UTF-8"),
        (b"ACTB\ng3\n", "names 'ACTB'.* if it is a heading"),
        (b"gene_7\ng3\n", "names 'gene_7'"),
        (b"g1,g2\ng3,g4\n", "several columns"),
        (b"", "empty"),
    ],
)
def test_bad_lists_of_names(tmp_path, content, message):
    (tmp_path / "genes.txt").write_bytes(content)
    with pytest.raises(InputError, match=message):
        streampca.fit(cells(), features="genes.txt")


def test_a_config_selects_and_finds_its_list(cli, tmp_path):
    (tmp_path / "job").mkdir()
    (data := cells()).write_h5ad("job/cells.h5ad")
    (tmp_path / "job/genes.txt").write_text("g1\ng2\n")
    lines = 'command = "fit"', 'inputs = "cells.h5ad"', 'select = ["ok"]', 'features = "genes.txt"'
    (tmp_path / "job/job.toml").write_text("\n".join([*lines, 'center-by = "tissue"']))
    summary = cli("run", "job/job.toml", "--json").summary
    assert (summary["n_samples"], summary["n_features_used"]) == (data.obs.ok.sum(), 2)
