"""TIFF and MRC stacks, whose frames are the samples."""

import mrcfile
import numpy as np
import pytest
import rasterio
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import InputError
from tests.image_files import frames, write_pages
from tests.support import read_h5, run_measured, svd

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

STACK = frames()


def whole(**settings):
    return lambda path, stack: tifffile.imwrite(path, stack, **settings)


def by_page(**settings):
    return lambda path, stack: write_pages(path, stack, **settings)


def in_batches(path, stack):
    for batch in np.split(stack, 3):
        tifffile.imwrite(path, batch, append=True)


TIFFS = {
    "plain": whole(),
    "big-endian BigTIFF": whole(byteorder=">", bigtiff=True),
    "without metadata": whole(metadata=None, rowsperstrip=5),
    "ImageJ": whole(imagej=True, metadata={"axes": "TYX"}),
    "ImageJ with one page": whole(imagej=True, truncate=True),
    "OME": whole(ome=True),
    "OME in strips": whole(ome=True, compression="lzw", predictor=True, rowsperstrip=8),
    "OME in tiles": whole(ome=True, compression="zstd", tile=(16, 32), metadata={"axes": "TYX"}),
    "plain tiles": whole(tile=(16, 16), byteorder=">"),
    "page by page": by_page(),
    "compressed page by page": by_page(compression="zlib", metadata=None),
    "appended": in_batches,
}


def check(data, expected, **options):
    model = streampca.fit(data, n_components=3, **options)
    reference = svd(expected, 3)
    assert_allclose(model.explained_variance, reference.variances, rtol=1e-6)
    assert_allclose(model.components, reference.components, atol=1e-5)


@pytest.mark.parametrize("kind", TIFFS)
def test_a_tiff_gives_the_variances_of_its_frames(kind, tmp_path):
    TIFFS[kind](path := tmp_path / "stack.tif", STACK)
    check(path, STACK)
    check(path, STACK.reshape(len(STACK), -1).T, sample_axes="y,x")


@pytest.mark.parametrize("kind", TIFFS)
@pytest.mark.parametrize("share", [0.001, 0.4, 0.9])
def test_a_truncated_tiff_is_an_error(kind, share, tmp_path):
    TIFFS[kind](path := tmp_path / "stack.tif", STACK)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="truncated"):
        streampca.fit(path, n_components=3)


@pytest.mark.parametrize("dtype", ["i1", "u2", "f2", ">f4"])
def test_mrc(dtype, tmp_path):
    stack = (STACK - 100.0).clip(0, 127).astype(dtype)
    with mrcfile.new(path := tmp_path / "stack.mrcs", stack) as file:
        file.set_extended_header(np.ones(100, "V1"))
    check(path, stack)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(InputError, match=r"stack\.mrcs is truncated"):
        streampca.fit(path)


def test_an_mrc_stack_of_volumes_and_imods_unsigned_bytes(tmp_path):
    volumes = (STACK + 30).astype(np.uint8).reshape(8, 3, 37, 41)
    mrcfile.write(path := tmp_path / "volumes.mrc", volumes.view(np.int8))
    with open(path, "r+b") as file:
        file.seek(152)
        file.write(b"IMOD")
    check(path, volumes)


@pytest.mark.parametrize("write, suffix", [(tifffile.imwrite, "tif"), (mrcfile.write, "mrc")])
def test_a_folder_is_its_frames_in_natural_order(write, suffix, tmp_path):
    (folder := tmp_path / "frames").mkdir()
    for number, frame in enumerate(STACK[:12]):
        write(folder / f"frame{number}.{suffix}", frame)
    write(folder / f"frame12.{suffix}", STACK[12:])
    (folder / "notes.txt").write_text("not a frame")
    streampca.fit_transform(folder, tmp_path / "scores.h5", n_components=3)
    assert_allclose(read_h5(tmp_path / "scores.h5"), svd(STACK, 3).scores, atol=1e-3)
    write(folder / f"frame13.{suffix}", STACK[0, 1:])
    with pytest.raises(InputError, match=r"frame13.* does not match"):
        streampca.fit(folder)


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("odd", [np.s_[1:], np.s_[::2, ::2]])
def test_frames_of_unequal_size_are_an_error(metadata, odd, tmp_path):
    stack = [*STACK[:11], STACK[11][odd], *STACK[12:]]
    write_pages(path := tmp_path / "stack.tif", stack, metadata=metadata)
    with pytest.raises(InputError, match=r"unequal size.*series_0 \(23, 37, 41\)"):
        streampca.fit(path)
    check(path, np.delete(STACK, 11, axis=0), dataset="series_0")


def test_time_is_the_samples_and_channels_without_it_are_a_doubt(cli):
    movie = STACK.reshape(2, 12, 37, 41)
    tifffile.imwrite("t.ome.tif", movie, metadata={"axes": "CTYX"}, compression="zlib")
    check("t.ome.tif", movie.swapaxes(0, 1))
    cli("denoise", "t.ome.tif", "-k", 11, "-o", "clean.ome.tif")
    with tifffile.TiffFile("clean.ome.tif") as file:
        assert file.is_ome and file.series[0].axes == "CTYX"
        assert_allclose(file.asarray(), movie, atol=1e-3)
    tifffile.imwrite("z.ome.tif", movie, metadata={"axes": "CZYX"})
    assert "--sample-axes z" in cli("fit", "z.ome.tif", "-o", "m.h5", status=1).output


@pytest.mark.parametrize("axes", ["y,x", None])
def test_denoised_frames_are_pages(axes, tmp_path):
    tifffile.imwrite(path := tmp_path / "in.tif", STACK, imagej=True, metadata={"axes": "TYX"})
    for name in "out.tif", "out.h5":
        streampca.denoise(path, tmp_path / name, n_components=3, sample_axes=axes)
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert (len(file.pages), file.series[0].axes) == (24, "TYX")
        assert_array_equal(clean := file.asarray(), read_h5(tmp_path / "out.h5", "reconstruction"))
    with rasterio.open(f"GTIFF_DIR:24:{tmp_path}/out.tif") as page:
        assert_array_equal(page.read(1), clean[23])


def test_colour_frames_stay_coloured(tmp_path):
    movie = np.moveaxis(STACK.reshape(8, 3, 37, 41), 1, -1)
    tifffile.imwrite(path := tmp_path / "in.tif", movie, photometric="rgb", compression="zlib")
    streampca.denoise(path, tmp_path / "out.tif", n_components=7)
    with tifffile.TiffFile(tmp_path / "out.tif") as file:
        assert (len(file.pages), file.pages.first.axes) == (8, "YXS")
        assert_allclose(file.asarray(), movie, atol=1e-3)


def test_scores_are_an_image_only_if_pixels_are_the_samples(cli):
    tifffile.imwrite("in.tif", STACK)
    assert "no image" in cli("fit-transform", "in.tif", "-k", 3, "-o", "pc.tif", status=2).output
    cli("fit-transform", "in.tif", "-k", 3, "--sample-axes", "y,x", "-o", "pc.tif")
    scores = svd(STACK.reshape(24, -1).T, 3).scores
    assert_allclose(tifffile.imread("pc.tif"), scores.T.reshape(3, 37, 41), atol=1e-3)


@pytest.mark.slow
def test_memory_holds_for_a_compressed_stack(tmp_path):
    few = frames(20, 256, 256).repeat(4, axis=1)
    stack = (few[number % 20] for number in range(400))
    settings = {"shape": (400, 1024, 256), "dtype": few.dtype, "compression": "zstd"}
    tifffile.imwrite(path := tmp_path / "in.ome.tif", stack, rowsperstrip=64, **settings)
    limit = "--memory-limit", "350MB"
    summary, peak = run_measured("denoise", path, "-k", 3, "-o", tmp_path / "out.tif", *limit)
    assert peak <= summary["plan"]["peak_memory_bytes"] <= 350e6
