"""GeoTIFF and ENVI, through rasterio: bands × y × x, with their place on the map."""

import math
import re
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.data import arrays
from streampca.data.arrays import ReadBox, StoredArray
from streampca.data.boxes import Shape
from streampca.errors import InputError, require
from streampca.files.location import Location
from streampca.read.formats import ENVI_SUFFIXES, envi_header
from streampca.read.formats.recipes import DATA, Recipes, check_length
from streampca.types import FLOAT32, FLOAT64, Array

MAPPING = "spatial_ref"  # as rioxarray calls it
_LEAST_CHUNK_BYTES = 2**20
_CACHED_BYTES = 2**24  # GDAL keeps what it has read until the file is closed
_WARNINGS_LOCK = threading.Lock()  # the filters belong to the whole process


def open_envi(location: Location) -> Recipes:
    """Open an ENVI raster, given the file of its values or its header."""
    if location.suffix != ".hdr":
        return open_raster(location, "ENVI", {})
    for suffix in ENVI_SUFFIXES:
        values = location.sibling(location.name[: -len(".hdr")] + suffix)
        if values.exists() and not values.is_directory():
            return open_raster(values, "ENVI", {})
    raise InputError(f"{location} is an ENVI header, but the file of its values is not beside it")


def open_raster(location: Location, driver: str, marks: Mapping[str, Any]) -> Recipes:
    container = Recipes(location, "ENVI" if driver == "ENVI" else "GeoTIFF", marks)
    with opened(location, driver) as raster:
        files = [location]
        if driver == "ENVI":
            _check_envi(raster, location)
            files += filter(None, [envi_header(location)])
        bands = [n for n in raster.indexes if raster.colorinterp[n - 1].name != "alpha"]
        is_scores = marks.get("streampca_kind") == "scores"
        if is_scores:
            bands = [n for n in bands if re.fullmatch(r"PC\d+", raster.descriptions[n - 1] or "")]
        _add_grid(container, raster)
        _add_bands(container, raster, bands)
        array = _bands_of(raster, bands, tuple(files))
        attrs = {"grid_mapping": MAPPING, "units": raster.units[0] or ""}
        if raster.nodata is not None and not array.is_decoded:
            attrs["_FillValue"] = raster.nodata
        dims = ("y", "x", "band") if is_scores else ("band", "y", "x")
        container.add_array(DATA, dims, array.by_pixel() if is_scores else array, **attrs)
    return container


def opened(location: Location, driver: str) -> Any:
    rasterio = require("rasterio", "reading GeoTIFF and ENVI")
    opener = None if location.is_local else location.fs
    with quietly():
        return rasterio.open(location.path, driver=driver, opener=opener)


@contextmanager
def quietly() -> Iterator[None]:
    """rasterio warns of a raster that is on no map, as a laboratory's cubes are not."""
    with _WARNINGS_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*(geotransform|identity)")
        yield


def _check_envi(raster: Any, location: Location) -> None:
    """GDAL reads zeros beyond the end of such a file."""
    header = raster.tags(ns="ENVI")
    size = raster.count * raster.height * raster.width * np.dtype(raster.dtypes[0]).itemsize
    if header.get("file_compression", "0") == "0":
        check_length(location, int(header.get("header_offset", 0)) + size)


def _add_grid(container: Recipes, raster: Any) -> None:
    """The CF grid mapping, with what a .tif output needs; and the centres of the pixels."""
    attrs: dict[str, Any] = {"raster_shape": [raster.height, raster.width]}
    if raster.nodata is not None and math.isfinite(raster.nodata):
        attrs["raster_nodata"] = raster.nodata
    if raster.crs:
        attrs["crs_wkt"] = raster.crs.to_wkt()
    if not (transform := raster.transform).is_identity:
        attrs["GeoTransform"] = " ".join(map(repr, transform.to_gdal()))
    container.add_label(MAPPING, (), np.zeros((), np.int32), **attrs)
    if transform.is_identity or transform.b or transform.d:
        return
    is_degrees = raster.crs and raster.crs.is_geographic
    for dim, length, start, step, units in (
        ("y", raster.height, transform.f, transform.e, "degrees_north"),
        ("x", raster.width, transform.c, transform.a, "degrees_east"),
    ):
        attrs = {"axis": dim.upper(), "units": units} if is_degrees else {"axis": dim.upper()}
        container.add_label(dim, (dim,), start + step * (np.arange(length) + 0.5), **attrs)


def _add_bands(container: Recipes, raster: Any, bands: list[int]) -> None:
    container.add_label("band", ("band",), np.array(bands))
    header, tags = raster.tags(ns="ENVI"), [raster.tags(band) for band in bands]
    with suppress(KeyError, ValueError):
        wavelengths = np.array([float(own["wavelength"]) for own in tags])
        units = tags[0].get("wavelength_units", "")
        container.add_label("wavelength", ("band",), wavelengths, units=units)
    if len(good := re.findall(r"[\d.]+", header.get("bbl", ""))) == len(bands):
        container.add_label("bbl", ("band",), np.array(good, float).astype(np.int8))
    names = [raster.descriptions[band - 1] for band in bands]
    is_made_up = header and "band_names" not in header  # by GDAL, of the wavelengths
    if all(names) and not is_made_up and not names[0].startswith("Band 1"):
        container.add_label("band_name", ("band",), np.array(names, object))


def _bands_of(raster: Any, bands: list[int], files: tuple[Location, ...]) -> "Bands":
    scaling = np.array([(raster.scales[n - 1], raster.offsets[n - 1]) for n in bands])
    is_scaled = bool((scaling != (1, 0)).any())
    has_mask = any(flag.name == "per_dataset" for flag in raster.mask_flag_enums[0])
    dtype = np.dtype(raster.dtypes[0].replace("complex_int16", "complex64"))
    if is_scaled or has_mask:
        dtype = np.promote_types(dtype, FLOAT64 if is_scaled else FLOAT32)

    height, width = raster.block_shapes[0]
    block_bytes = height * width * dtype.itemsize
    is_apart = (
        raster.profile.get("interleave") == "band" and block_bytes >= _LEAST_CHUNK_BYTES // 16
    )
    depth = 1 if is_apart else len(bands)
    if width == raster.width:
        height *= max(1, _LEAST_CHUNK_BYTES // (depth * block_bytes))
    chunks = depth, min(height, raster.height), min(width, raster.width)
    return Bands(
        shape=(len(bands), raster.height, raster.width),
        chunks=chunks,
        dtype=dtype,
        rate=arrays.read_rate(files[0], compressed=True),
        scratch_bytes=2 * _CACHED_BYTES + 4 * math.prod(chunks) * dtype.itemsize,
        files=files,
        stamp=",".join(file.stamp() for file in files),
        driver=raster.driver,
        bands=bands,
        is_decoded=is_scaled or has_mask,
        scaling=scaling,
    )


@dataclass(frozen=True, kw_only=True)
class Bands(StoredArray):
    """Some bands of a raster. Its chunks are whole blocks of the file."""

    driver: str
    bands: list[int]
    is_decoded: bool  # here, since a mask or a scale for each band is more than CF can declare
    scaling: Array  # each band's scale and offset
    are_last: bool = False

    def by_pixel(self) -> "Bands":
        """The same array as y × x × bands, the order of all files of scores."""
        shape, chunks = ((*own[1:], own[0]) for own in (self.shape, self.chunks))
        return replace(self, shape=shape, chunks=chunks, are_last=True)

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        raster: Any = None
        cached = _CACHED_BYTES

        def decode(corner: Shape, out: Array) -> None:
            nonlocal raster, cached
            out = out[tuple(slice(n - at) for n, at in zip(self.shape, corner, strict=True))]
            if self.are_last:
                out, corner = out.transpose(2, 0, 1), (corner[2], *corner[:2])
            bands, *window = ((at, at + n) for at, n in zip(corner, out.shape, strict=True))
            with self.files[0].reading():
                if cached >= _CACHED_BYTES:
                    handle.close()
                    raster, cached = opened(self.files[0], self.driver), 0
                    handle.callback(raster.close)
                self._read(raster, slice(*bands), tuple(window), out)
            cached += out.nbytes

        with ExitStack() as handle:
            yield arrays.chunk_reader(self, decode)

    def _read(self, raster: Any, some: slice, window: Any, out: Array) -> None:
        raster.read(self.bands[some], window=window, out=out)
        if self.is_decoded:
            out *= self.scaling[some, 0, None, None]
            out += self.scaling[some, 1, None, None]
            out[raster.read_masks(self.bands[some], window=window) == 0] = np.nan
