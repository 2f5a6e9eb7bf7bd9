"""export, and --align-to."""

import csv

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from eofs.standard import Eof
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import InputError, StreamPCAWarning
from tests.field_files import cells, ocean
from tests.support import planted

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory


def check_against_eofs(cli, path, field, lat, suffix=".nc"):
    cli("fit", path, "-k", 4, "--feature-weights", "coslat", "-o", "m.h5")
    cli("export", "m.h5", "-o", f"eofs{suffix}")
    weights = np.sqrt(np.cos(np.radians(field[lat].values.astype(float))))[:, None]
    peer, maps = Eof(field.values, weights), xr.load_dataset(f"eofs{suffix}")
    signs = np.sign(np.nansum(maps.components * peer.eofs(neofs=4), axis=(1, 2)))[:, None, None]
    assert_allclose(maps.components * signs, peer.eofs(neofs=4), atol=1e-10)
    assert_allclose(maps.patterns * signs, peer.eofsAsCovariance(4), atol=1e-10)
    assert_allclose(maps.explained_variance, peer.eigenvalues(4))
    assert_allclose(maps.variance_error, peer.northTest(4))
    assert maps.components.dims == ("mode", *field.dims[1:]) and [*maps.mode] == [1, 2, 3, 4]
    assert_array_equal(maps[lat], field[lat])
    return maps


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_maps_are_those_of_eofs(cli, suffix):
    (field := ocean()["sst"]).to_netcdf("sst.nc")
    maps = check_against_eofs(cli, "sst.nc", field, "lat", suffix)
    assert (maps.patterns.units, maps.variance_error.units) == ("degC", "(degC)^2")
    assert maps.lat.units == "degrees_north"


def test_the_maps_of_a_real_field(cli, real_data):
    path = real_data / "climate/sst_ndjfm_anom.nc"
    check_against_eofs(cli, path, xr.load_dataset(path).sst, "latitude")


@pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
def test_logarithms_have_no_units():
    streampca.export(streampca.fit(ocean()["sst"] + 9, n_components=2, log1p=True), "eofs.nc")
    assert "units" not in xr.load_dataset("eofs.nc").patterns.attrs


@pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
@pytest.mark.parametrize("read", [pd.read_csv, pd.read_parquet])
def test_a_table_has_a_row_for_each_feature(read):
    model = streampca.fit(ocean()["sst"], n_components=2)
    streampca.export(model, name := f"eofs.{read.__name__.removeprefix('read_')}")
    table = read(name)
    assert [*table.columns] == ["lat", "lon", "PC1", "PC2", "correlation_1", "correlation_2"]
    expected = model.to_xarray().components.sel(mode=2).to_series()
    assert_allclose(table.set_index(["lat", "lon"]).PC2[expected.index], expected)


def test_an_exported_table_is_not_taken_for_data():
    pd.DataFrame({"x": [1.0, 2, 4], "y": [3.0, 1, 2]}).to_parquet("a.parquet")
    streampca.export(streampca.fit("a.parquet"), "b.parquet")
    with pytest.raises(
        streampca.InputError, match=r"b\.parquet is among the inputs, but is a maps"
    ):
        streampca.fit("*.parquet")


def test_names_stay_text_in_a_spreadsheet():
    data = cells(genes=8)
    data.var_names = ["=1+1", "-x", 'a,"b"', "ü", "@c", "e", "f", "g"]
    streampca.export(streampca.fit(data, n_components=1), "genes.csv")
    with open("genes.csv", encoding="utf-8", newline="") as file:
        names = [row[0] for row in csv.reader(file)]
    assert names[:6] == ["var", "'=1+1", "'-x", 'a,"b"', "ü", "'@c"]


def test_unlabelled_features_get_their_positions():
    streampca.export(streampca.fit(planted(30, 6).reshape(30, 2, 3), n_components=1), "a.csv")
    assert pd.read_csv("a.csv").iloc[4, :2].tolist() == [1, 1]


def test_thirty_nights_flip_no_sign(cli):
    """The largest loadings of each component tie with opposite signs, so a plain fit would flip."""
    random = np.random.default_rng(0)
    directions = np.kron(np.eye(4), [1, -1, 0.3]) / np.sqrt(2.09)
    previous, plain = None, set()
    for night in range(30):
        rows = random.normal(size=(40, 4)) * [27, 9, 3, 1] @ directions + random.normal(
            0, 0.1, (40, 12)
        )
        order = random.permutation(12)
        frame = pd.DataFrame(rows).add_prefix("x").iloc[:, order]
        frame.to_xarray().to_dataarray("name").rename("v").T.drop_vars("index").to_netcdf(
            f"{night}.nc"
        )
        cli("accumulate", f"{night}.nc", "--update", "-o", "stats.h5")
        plain.add(tuple(np.sign(streampca.solve("stats.h5", n_components=4).transform("0.nc")[0])))
        more = ("--align-to", "model.h5", "--overwrite") if night else ()
        summary = cli("solve", "stats.h5", "-k", 4, "-o", "model.h5", *more, "--json").summary
        components = streampca.Model.load("model.h5").components
        if night:
            cosines = (components * previous).sum(axis=1)
            assert (cosines > 0.9).all() and not summary["warnings"]
            assert [each["component"] for each in summary["alignment"]] == [1, 2, 3, 4]
            assert_allclose([each["cosine"] for each in summary["alignment"]], cosines)
        previous = components
    assert len(plain) > 1


def test_partners_are_found_by_label_and_their_lack_is_noticed():
    frame = pd.DataFrame(planted(500, 6, variances=[9, 3, 1])).add_prefix("x")
    earlier = streampca.fit(frame, n_components=2)
    with pytest.warns(StreamPCAWarning, match="component 3 has no close partner"):
        streampca.fit_transform(frame.iloc[:, ::-1], "s.h5", n_components=3, align_to=earlier)
    later = streampca.fit(frame.iloc[:, ::-1], n_components=2, align_to=earlier)
    assert_allclose(later.components[:, ::-1], earlier.components)
    with pytest.raises(InputError, match="the model to align to does not match"):
        streampca.fit(frame.add_prefix("other"), align_to=earlier)
