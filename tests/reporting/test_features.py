"""What is drawn of the features: maps, curves, names, the biplot and the means of clusters."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import streampca
from tests.genotype_files import genotypes, write_bed
from tests.reporting import cases, drawn
from tests.support import planted, svd

pytestmark = [
    pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning"),
    pytest.mark.usefixtures("cli"),  # for its working directory
]


def loadings(data, **options):
    return drawn.report(streampca.fit(data, **{"n_components": 1} | options)).section("Loadings")


def field(name="tas", units="K", lat=(-30, 0, 30, 60), lon=range(0, 360, 60), hot=(30, 300)):
    """Only one point varies, with a standard deviation of 2. The first is land."""
    coords = {"time": pd.date_range("2001", periods=3), "lat": [*lat], "lon": [*lon]}
    values = xr.DataArray(np.zeros((3, len(lat), len(lon))), coords, name=name)
    values.loc[:, *hot], values.loc[:, min(lat), min(lon)] = [-2, 0, 2], np.nan
    return values.assign_attrs(units=units)


def is_upright(axes):
    return not (axes.xaxis_inverted() or axes.yaxis_inverted())


@pytest.mark.parametrize("order", [("lat", "lon"), ("lon", "lat")])
@pytest.mark.parametrize("step", [1, -1])
def test_a_map_has_north_up_east_right_degrees_and_units(order, step):
    part = loadings(field().transpose("time", *order)[:, ::step, ::step])
    (axes,) = part.plots
    assert is_upright(axes) and drawn.reddest(axes) == pytest.approx((300, 30))
    assert drawn.ticks(axes.xaxis)["90°W"] == 270 and drawn.ticks(axes.yaxis)["30°S"] == -30
    assert drawn.colour_at(axes, 0, -30).max() < 0.8 < drawn.colour_at(axes, 60, -30).min()
    assert part.text.endswith("0 2.00 K")


def test_uneven_latitudes_and_longitudes_across_greenwich_keep_their_places():
    (axes,) = loadings(field(lat=(0, 5, 10, 30, 70), lon=(340, 350, 0, 10), hot=(5, 0))).plots
    assert drawn.reddest(axes) == pytest.approx((360, 5), abs=0.2)
    assert axes.get_xlim() == (335, 375)


@pytest.mark.parametrize("is_flat", [False, True], ids=["curvilinear", "stations"])
def test_points_with_their_own_latitudes_are_put_on_a_map(is_flat):
    j, i = np.mgrid[:12, :16]
    lat, lon = 60 - 2.0 * j + 0.3 * i, (20 - 2.0 * i) % 360
    values = np.zeros((3, 12, 16))
    values[:, 2, 13] = -2, 0, 2
    coords = {"lat": (("j", "i"), lat), "lon": (("j", "i"), lon)}
    data = xr.DataArray(values, coords, ("time", "j", "i"))
    data = data.stack(site=("j", "i"), create_index=False) if is_flat else data
    (axes,) = loadings(data).plots
    assert is_upright(axes) and drawn.reddest(axes) == pytest.approx((-6, lat[2, 13]), abs=0.3)
    assert drawn.colour_at(axes, 20, 64.5).max() < 0.8  # outside the grid


def test_a_level_is_named_by_its_value_and_the_map_is_horizontal():
    levels = np.arange(1000, 0, -100)
    weights = xr.DataArray(1.0 + (levels == 500), {"level": ("level", levels, {"units": "hPa"})})
    part = loadings(field() * weights)
    assert "level 500 hPa" in part.text and drawn.reddest(*part.plots) == pytest.approx((300, 30))


def test_a_large_image_is_shrunk_and_keeps_its_hot_pixel():
    data = np.zeros((4, 3, 900, 30))
    data[:, 2, 451, 7] = range(4)
    (axes,) = (part := loadings(data)).plots
    assert axes.images[0].get_array().shape[:2] == (300, 30) and "axis_0 #2" in part.text
    assert drawn.reddest(axes) == pytest.approx((7, 451)) and axes.yaxis_inverted()


def test_each_variable_of_a_combined_fit_has_its_own_map():
    other = field("slp", "Pa", lat=(10, 20, 30), lon=(5, 10, 15), hot=(20, 15))
    field().to_netcdf("tas.nc"), other.copy(data=100 * other.values).to_netcdf("slp.nc")
    part = loadings(["tas.nc", "slp.nc"], stack="features", balance=True)
    assert [each.text for each in part.each("h3")] == ["tas", "slp"]
    assert_allclose([*map(drawn.reddest, part.plots)], [(300, 30), (15, 20)])
    assert [each.text.split()[-2:] for each in part.each("figure")] == [
        ["2.00", "K"],
        ["200", "Pa"],
    ]


def test_a_spectrum_has_its_calibrated_axis_and_keeps_a_narrow_peak():
    data = 0 * cases.spectra()[:3]
    data[:, 12_345] = [-8, 0, 8]
    (axes,) = (part := loadings(data)).plots
    band = axes.collections[0].get_paths()[0].vertices
    assert band[band[:, 1].argmax()] == pytest.approx((data.wavenumber.values[12_345], 8), rel=2e-3)
    assert len(band) < 1300 and "wavenumber (cm⁻¹)" in part.text


def test_columns_that_are_named_by_wavelengths_make_a_curve():
    (axes,) = loadings(pd.DataFrame(planted(9, 30), columns=map(str, range(400, 700, 10)))).plots
    assert_allclose(drawn.curve(axes)[0], range(400, 700, 10), atol=0.3)


def test_names_are_ranked_by_their_loadings():
    frame = pd.DataFrame(planted(60, 30)).add_prefix("gene")
    wanted = svd(frame.iloc[:, 5:], 1).components[0]
    top = np.argsort(-np.abs(wanted))[:10]
    names, _, numbers = zip(*loadings(frame, features=np.arange(5, 30)).rows, strict=True)
    assert [*names] == [f"gene{at + 5}" for at in top]
    assert_allclose([float(text.replace("−", "-")) for text in numbers], wanted[top], atol=5e-4)


def test_genes_go_by_their_symbols():
    symbols = pd.Categorical(["CD3E", "MS4A1", None, "LYZ"])
    var = pd.DataFrame({"feature_name": symbols}, [f"ENSG{at}" for at in range(4)])
    anndata.AnnData(planted(20, 4), var=var).write_h5ad("cells.h5ad")
    streampca.fit("cells.h5ad", "model.h5", n_components=1, select=["feature!=ENSG1"])
    assert {row[0] for row in drawn.report("model.h5").section("Loadings").rows} == {
        *("CD3E", "ENSG2", "LYZ")
    }


def test_variants_lie_along_their_chromosomes():
    model = streampca.fit(write_bed("a.bed", genotypes()), n_components=1, missing="mean")
    part = drawn.report(model).section("Loadings")
    assert drawn.ticks(part.plots[0].xaxis) == {"1": 100, "2": 300}
    assert_allclose(drawn.curve(*part.plots)[1], model.components[0])
    assert f"most in rs{np.abs(model.components[0]).argmax()}" in part.text


@pytest.mark.parametrize(
    "options", [{}, {"standardize": True, "whiten": True}, {"rotate": "varimax", "solver": "gram"}]
)
def test_the_biplot_and_export_give_the_correlations_with_the_scores(options):
    frame = pd.DataFrame(planted(80, 6) * [1, 2, 3, 4, 5, 6], columns=[*"abcdef"]).assign(g=1.5)
    model = streampca.fit_transform(frame, "s.h5", save_model="m.h5", n_components=3, **options)
    scores = model.transform(frame)
    wanted = np.corrcoef(frame.values[:, :6].T, scores.T)[:6, 6:]
    part = drawn.report("m.h5", "s.h5").section("Biplot")
    points, arrows = part.plots[0].collections
    assert_allclose(np.c_[arrows.U, arrows.V], wanted[:, :2], atol=1e-9)
    unit = scores[:, :2] / scores[:, :2].std(axis=0, ddof=1)
    assert_allclose(np.sort(points.get_offsets(), 0), np.sort(unit / 3, 0), atol=1e-9)
    assert [row[0] for row in part.rows] == [*"abcdef"] and part.html.count('class="tag"') == 6
    shown = [[float(text.replace("−", "-")) for text in row[1:]] for row in part.rows]
    assert_allclose(shown, wanted, atol=0.005)

    streampca.export("m.h5", "m.csv"), streampca.export("m.h5", "m.nc")
    wanted = np.r_[wanted, np.full((1, 3), np.nan)]  # a constant has none
    assert_allclose(pd.read_csv("m.csv").filter(like="correlation_"), wanted, atol=1e-9)
    assert_allclose(xr.load_dataset("m.nc").correlations.T, wanted, atol=1e-9)


def test_crowded_arrows_are_numbered():
    part = drawn.report(streampca.fit(cases.table(), n_components=2)).section("Biplot")
    assert part.rows[1][0] == "2 mean texture" and 'title="mean texture">2<' in part.html


def test_a_model_without_the_variances_of_its_features_has_no_correlations():
    assert "correlations" not in streampca.fit(planted(20, 4), center=False).to_xarray()
    streampca.fit(planted(20, 4), "m.h5")
    with h5py.File("m.h5", "a") as file:
        del file["feature_variance"], file.attrs["checksums"]
    assert "correlations" not in streampca.Model.load("m.h5").to_xarray()
    assert "Biplot" not in drawn.report("m.h5").text


def test_the_means_of_a_models_clusters_are_maps_of_their_departures():
    data = 280 + xr.concat([field()[[0, 0, 0]], field()[[2]]], "time").drop_vars("time")
    streampca.cluster(data, "s.nc", n_components=1, clusters=2, save_model="m.h5")
    usual, rare = drawn.report("m.h5").section("Clusters").each("figure")
    assert usual.text.startswith("Cluster 0 −1.00 1.00")
    assert drawn.reddest(*rare.plots) == pytest.approx((300, 30)) and "3.00" in rare.text


def test_the_means_of_a_tables_clusters_are_in_its_units():
    frame = pd.DataFrame({"mass": [50.0, 52, 51, 90, 92], "age": [30.0, 31, 32, 31, 31]})
    streampca.cluster(frame, "s.csv", n_components=2, clusters=2, save_model="m.h5")
    part = drawn.report("m.h5", "s.csv").section("Clusters")
    assert [row[::2] for row in part.rows[::2]] == [["mass", "51.0"], ["mass", "91.0"]]
    assert "Cluster 1 2 samples" in part.text
