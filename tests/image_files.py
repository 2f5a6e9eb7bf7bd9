"""Images, written by their fields' own libraries."""

import mrcfile
import numpy as np
import rasterio
import tifffile

from tests.support import planted

CRS = rasterio.CRS.from_epsg(32633)
TRANSFORM = rasterio.Affine(30.1, 0, 500_000.3, 0, -30.1, 4_600_000.7)


def frames(n=24, height=37, width=41, dtype=np.uint16, seed=0):
    values = 100 + 200 * planted(n, height * width, seed, offset=0)
    return values.reshape(n, height, width).astype(dtype)


def cube(bands=7, height=37, width=41, dtype=np.int16, seed=0):
    values = 1000 + 100 * planted(height * width, bands, seed, offset=0)
    return values.T.reshape(bands, height, width).astype(dtype)


def pixels(bands):
    return bands.reshape(len(bands), -1).T


def write_raster(path, bands, driver="GTiff", **profile):
    count, height, width = bands.shape
    profile = {"crs": CRS, "transform": TRANSFORM, "dtype": bands.dtype, **profile}
    with rasterio.open(path, "w", driver, width, height, count, **profile) as raster:
        raster.write(bands)
    return path


def write_pages(path, stack, **settings):
    """Frame by frame, as a camera does."""
    with tifffile.TiffWriter(path) as file:
        for frame in stack:
            file.write(frame, **settings)
    return path


def write_images(folder):
    """For the manual."""
    tifffile.imwrite(folder / "movie.ome.tif", frames(), metadata={"axes": "TYX"})
    mrcfile.write(folder / "particles.mrcs", frames(dtype=np.float32))
    scene = cube(12)
    scene[:, :5, :9] = -9999
    write_raster(folder / "scene.tif", scene, nodata=-9999)
