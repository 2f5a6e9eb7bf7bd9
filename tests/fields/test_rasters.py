"""GeoTIFF and ENVI cubes, whose pixels are the samples."""

import numpy as np
import pytest
import rasterio
import tifffile
import xarray
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca.errors import InputError, OptionError
from tests.image_files import CRS, TRANSFORM, cube, pixels, write_raster
from tests.support import run_measured, svd, write_h5

pytestmark = pytest.mark.filterwarnings(
    "ignore::streampca.StreamPCAWarning", "ignore:Use `@`", "ignore:Numcodecs codecs"
)

CUBE = cube()
IS_DATA = np.add.outer(np.arange(37), np.arange(41)) > 11
REFERENCE = svd(pixels(CUBE)[IS_DATA.ravel()], 3)
LAYOUTS = {
    "pixel.tif": {},
    "band.tif": {"interleave": "band", "compress": "lzw", "predictor": 2},
    "tiled.tif": {"tiled": True, "blockxsize": 16, "blockysize": 16, "compress": "deflate"},
    "cloud.tif": {"driver": "COG", "blocksize": 16},
    "cube.bsq": {"driver": "ENVI", "interleave": "bsq"},
    "cube.img": {"driver": "ENVI", "interleave": "bil"},
    "cube.dat": {"driver": "ENVI", "interleave": "bip"},
    "cube": {"driver": "ENVI"},
}


def write_scene(path, nodata=-1, dtype=np.int16, **profile):
    bands = np.where(IS_DATA, CUBE, nodata).astype(dtype)
    return write_raster(path, bands, nodata=nodata, **profile)


def check(data, variances=REFERENCE.variances, **options):
    model = streampca.fit(data, n_components=3, **options)
    assert_allclose(model.explained_variance, variances, rtol=1e-6)
    assert model.n_samples == IS_DATA.sum()
    return model


def read_map(path, nodata=-1, transform=TRANSFORM):
    """The pixels that have data, once the place on the map and the no-data are checked."""
    with rasterio.open(path) as raster:
        assert (raster.crs, raster.transform) == (CRS, transform)
        assert_array_equal(raster.nodata, nodata)
        assert (raster.read_masks().astype(bool) == IS_DATA).all()
        assert_array_equal(tifffile.imread(path), raster.read().squeeze())
        return raster.read()[:, IS_DATA].T


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_variances_of_the_pixels_with_data(name, tmp_path):
    check(path := write_scene(tmp_path / name, **LAYOUTS[name]))
    if not name.endswith(".tif"):
        check(tmp_path / "cube.hdr")
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(InputError, match="truncated"):
        streampca.fit(path)


@pytest.mark.parametrize("name", ["tiled.tif", "cube.img"])
def test_a_raster_at_a_url(name, tmp_path):
    write_scene(tmp_path / name, **LAYOUTS[name])
    check(f"local://{tmp_path}/{name}", n_jobs=2)


@pytest.mark.parametrize(
    "nodata, dtype", [(-1, "i2"), (0, "u2"), (np.nan, "f4"), (np.finfo("f4").min.item(), "f4")]
)
def test_there_and_back_keeps_the_projection_and_the_no_data(nodata, dtype, cli):
    write_scene("in.tif", nodata, dtype)
    cli("fit-transform", "in.tif", "-k", 3, "-o", "pc.tif", "--save-model", "m.h5", "--diagnostics")
    assert_allclose(read_map("pc.tif", nodata)[:, :3], REFERENCE.scores, atol=1e-3)
    with rasterio.open("pc.tif") as raster:
        assert raster.descriptions == ("PC1", "PC2", "PC3", "t2", "q")
    cli("inverse-transform", "pc.tif", "-m", "m.h5", "-o", "back.tif")
    cli("denoise", "in.tif", "-k", 3, "-o", "clean.tif")
    expected = REFERENCE.scores @ REFERENCE.components + CUBE[:, IS_DATA].mean(axis=1)
    for name in "back.tif", "clean.tif":
        assert_allclose(read_map(name, nodata), expected, atol=1e-3)


def test_a_result_that_equals_the_no_data_value_stays_data(cli):
    bands = np.broadcast_to(np.array([4, 5, 6], np.uint8), (2, 3, 3))
    write_raster("in.tif", bands, nodata=0)
    cli("fit-transform", "in.tif", "-k", 1, "-o", "pc.tif")
    with rasterio.open("pc.tif") as raster:
        assert raster.read_masks().all()
        assert_allclose(raster.read(1)[0], [-(2**0.5), 0, 2**0.5], atol=1e-6)


def test_masks_and_scales_are_applied(tmp_path):
    scales = np.linspace(0.5, 2, len(CUBE))
    with rasterio.open(write_raster(tmp_path / "in.tif", CUBE), "r+") as raster:
        raster.write_mask(IS_DATA)
        raster.scales = scales
    check(tmp_path / "in.tif", svd(CUBE[:, IS_DATA].T * scales, 3).variances)


def test_an_alpha_band_is_a_mask_and_no_feature(tmp_path):
    colours = (CUBE[:3] // 8).astype(np.uint8)
    bands = np.concatenate([colours, 255 * IS_DATA[None].astype(np.uint8)])
    path = write_raster(tmp_path / "in.tif", bands, photometric="rgb", alpha="yes")
    assert check(path, svd(colours[:, IS_DATA].T).variances).n_features == 3


def test_wavelengths_and_bad_bands_are_labels(cli, tmp_path):
    write_scene("cube.img", driver="ENVI")
    with open("cube.hdr", "a") as header:
        header.write("wavelength = {400, 450, 500, 550, 600, 650, 700}\nbbl = {1,0,1,1,1,1,1}\n")
    chosen = "--select", "bbl=1", "--select", "wavelength=:620"
    cli("denoise", "cube.hdr", "-k", 4, *chosen, "-o", "out.tif")
    assert_allclose(read_map("out.tif"), CUBE[[0, 2, 3, 4]][:, IS_DATA].T, atol=1e-3)
    with rasterio.open("out.tif") as raster:
        assert float(raster.tags(2)["wavelength"]) == 500


def test_a_crop_and_adjacent_scenes_land_in_their_place(cli):
    write_scene("whole.tif")
    cli("fit-transform", "whole.tif", "-k", 2, "--select", "x=500300:", "-o", "crop.tif")
    with rasterio.open("crop.tif") as raster:
        assert raster.shape == (37, 31)
        assert raster.transform.almost_equals(TRANSFORM * TRANSFORM.translation(10, 0))

    bands = np.where(IS_DATA, CUBE, -1).astype(np.int16)
    write_raster("north.tif", bands[:, :20], nodata=-1)
    write_raster(
        "south.tif", bands[:, 20:], nodata=-1, transform=TRANSFORM * TRANSFORM.translation(0, 20)
    )
    cli("fit-transform", "north.tif", "south.tif", "-k", 3, "-o", "pc.tif")
    assert_allclose(read_map("pc.tif"), REFERENCE.scores, atol=1e-3)
    with pytest.raises(OptionError, match="one regular grid"):
        streampca.fit_transform(["south.tif", "north.tif"], "wrong.tif", n_components=3)


def test_a_rotated_grid_travels_through_netcdf(cli):
    rotated = TRANSFORM * TRANSFORM.rotation(20)
    write_scene("in.tif", transform=rotated)
    cli("fit-transform", "in.tif", "-k", 3, "-o", "pc.nc", "--save-model", "m.h5")
    assert xarray.load_dataset("pc.nc")["scores"].dims == ("y", "x", "mode")
    cli("inverse-transform", "pc.nc", "-m", "m.h5", "-o", "back.tif")
    assert read_map("back.tif", transform=rotated).shape == (IS_DATA.sum(), 7)


@pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
def test_a_cube_on_no_map(cli, tmp_path):
    write_raster("in.tif", CUBE, crs=None, transform=None)
    write_h5("in.h5", np.moveaxis(CUBE, 0, -1))
    cli("denoise", "in.tif", "-k", 7, "-o", "a.tif")
    cli("denoise", "in.h5", "--sample-axes", "0,1", "-k", 7, "-o", "b.tif")
    for name in "a.tif", "b.tif":
        with rasterio.open(name) as raster:
            assert raster.crs is None
            assert_allclose(raster.read(), CUBE, atol=1e-3)


@pytest.mark.slow
def test_memory_holds_for_a_large_cube(tmp_path):
    bands = np.tile(cube(100, 50, 1000), (1, 20, 1))
    path = write_raster(tmp_path / "cube.img", bands, "ENVI", interleave="bil", nodata=-1)
    limit = "--memory-limit", "400MB"
    summary, peak = run_measured("denoise", path, "-k", 3, "-o", tmp_path / "out.tif", *limit)
    assert peak <= summary["plan"]["peak_memory_bytes"] <= 400e6


def test_clusters_are_bands_beside_the_scores(cli):
    write_scene("in.tif", 0, "u2")
    cli("cluster", "in.tif", "-k", 3, "--clusters", 4, "-o", "classes.tif")
    assert {*read_map("classes.tif", 0)[:, 3].round()} == {0, 1, 2, 3}
    with rasterio.open("classes.tif") as raster:
        assert raster.descriptions[3:] == ("cluster", "distance")


def test_a_file_for_each_band_is_stacked_along_the_features(cli):
    for number, band in enumerate(np.where(IS_DATA, CUBE, -1).astype(np.int16)):
        write_raster(f"B{number}.tif", band[None], nodata=-1)
    flags = "--stack", "features", "-k", 3, "--checkpoint", "progress"
    cli("fit-transform", "B*.tif", *flags, "-o", "pc.tif")
    assert_allclose(read_map("pc.tif"), REFERENCE.scores, atol=1e-3)


def test_an_explicit_rule_for_gaps_holds_even_if_it_is_error(cli):
    write_scene("scene.tif")
    with pytest.raises(InputError, match=r"row 0 .* is missing"):
        streampca.fit("scene.tif", missing="error")
    assert cli("fit", "scene.tif", "-k", 1, "--json").summary["n_samples"] == IS_DATA.sum()


def test_a_compressed_scene_leaves_out_the_same_pixels(cli):
    streampca.compress(write_scene("scene.tif"), "scene.zarr", max_error=0)
    check("scene.zarr")


@pytest.mark.parametrize(("dtype", "back"), [("u2", "u2"), ("i8", "i8"), ("f2", "f4")])
def test_decompressed_bands_keep_their_type(cli, dtype, back):
    values = np.arange(60, dtype=dtype).reshape(3, 4, 5)
    streampca.compress(values, "cube.zarr", max_error=0, sample_axes=(0, 1))
    streampca.decompress("cube.zarr", "back.tif")
    assert_array_equal(
        tifffile.imread("back.tif"), values.transpose(2, 0, 1).astype(back), strict=True
    )


def test_a_scene_of_integers_comes_back_bit_for_bit(cli):
    bands = CUBE.astype(np.int16)
    streampca.compress(write_raster("scene.tif", bands), "scene.zarr", max_error=0)
    streampca.decompress("scene.zarr", "back.tif")
    with rasterio.open("back.tif") as back:
        assert (back.nodata, back.transform) == (None, TRANSFORM)
        assert_array_equal(back.read(), bands, strict=True)


def test_the_text_of_a_tag_ends_in_one_null(cli):
    streampca.cluster(write_scene("scene.tif"), "c.tif", n_components=2, clusters=2)
    with tifffile.TiffFile("c.tif") as file:
        text = file.pages.first.tags["GDAL_METADATA"].astuple()[3]
    assert text.index(b"\0") == len(text) - 1
