"""Writing TIFF: a page for each frame, or a GeoTIFF with a band for each value of a pixel.

Either way the planes lie uncompressed, one after another, so rows go straight to their bytes.
"""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.data import boxes
from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.data.labels import Label
from streampca.errors import OptionError, require
from streampca.files.location import Location
from streampca.read.formats.raster import quietly
from streampca.read.formats.tiff import DIMS, GDAL_TAGS, MARKS_TAG
from streampca.types import Array, DType, Span
from streampca.write.hdf5 import RawSink
from streampca.write.writer import Contents, FileWriter, Fitted, WriteRows

_PLANES = "planes"
_MOST_BANDS = 2**16 - 1
_STRIP_BYTES = 2**18
_TEXT = 2  # as the type of a tag
_LETTERS = {dim: letter for letter, dim in DIMS.items()}


class TiffWriter(FileWriter):
    """Scores are always bands. A reconstruction has pages, unless it is on a map or has spectra."""

    def __init__(self, samples: Data, staging: Location, target: Location) -> None:
        super().__init__(samples, staging, target)
        self._tifffile = require("tifffile", "writing .tif")

    def filling_bytes(self, contents: Contents) -> int:
        """As the plan asks for this, contents that make no image are refused before any work."""
        planes = self._planes(contents)
        if _has_bands(contents):
            self._gdal_tags(contents, planes)
        return 2 * planes.chunk_rows * planes.row_bytes

    def lay_out(self, contents: Contents, fitted: Fitted | None = None) -> None:
        planes = self._planes(contents)
        shape, tags = planes.shape(_PLANES), [(MARKS_TAG, "s", 0, json.dumps(contents.attrs), True)]
        settings: dict[str, Any] = {"photometric": "minisblack"}
        if _has_bands(contents):
            tags += self._gdal_tags(contents, planes)
            settings |= {"metadata": None, "planarconfig": "separate" if shape[0] > 1 else None}
            shape = shape if shape[0] > 1 else shape[1:]
        else:
            settings |= self._page_settings(planes.dims(_PLANES), shape)
        self._tifffile.imwrite(
            self.staging.url,
            shape=shape,
            dtype=planes.dtype,
            software="streampca",
            rowsperstrip=max(1, _STRIP_BYTES // (shape[-1] * planes.dtype.itemsize)),
            extratags=tags,
            **settings,
        )

    def sink(self, contents: Contents) -> "_PlaneSink":
        with self._tifffile.TiffFile(self.staging.url) as file:
            offsets = {_PLANES: file.pages.first.dataoffsets[0]}
        raw = RawSink(self.staging, self.target, self._planes(contents), offsets, is_final=True)
        return _PlaneSink(raw, tuple(contents.arrays), _nodata(contents))

    def _planes(self, contents: Contents) -> Contents:
        """The contents as one array, whose last axes are those of an image."""
        if len(contents.arrays) > 1 and "scores" not in contents.arrays:
            raise OptionError(f"{self.target} cannot hold several variables; write .nc or .zarr")
        if _has_spectra(contents) and _has_bands(contents):
            count = sum(axes.size for axes in contents.arrays.values())
            bands = {_PLANES: Axes((count,), ("band",))}
            return replace(contents, arrays=bands, orders={_PLANES: (2, 0, 1)})
        name, axes = next(iter(contents.arrays.items()))
        if name == "scores" or len(contents.shape(name)) < 3:
            raise OptionError(
                f"{self.target} would hold no image: the {name} would have the shape "
                f"{contents.shape(name)}. Write .h5 or .csv; or, if the samples are to be the "
                "pixels of one image, name its two axes with --sample-axes"
            )
        return replace(
            contents, arrays={_PLANES: axes}, orders={_PLANES: contents.orders.get(name)}
        )

    def _page_settings(self, dims: tuple[str, ...], shape: boxes.Shape) -> dict[str, Any]:
        is_coloured = dims[-1] == "colour"
        within = "YXS" if is_coloured else "YX"
        letters = [_LETTERS.get(dim, "Q") for dim in dims[: -len(within)]]
        is_ome = self.target.name.lower().endswith((".ome.tif", ".ome.tiff"))
        if is_ome:  # it has no axis of an unknown kind
            free = (letter for letter in "TZC" if letter not in letters)
            letters = [letter if letter in "TZC" else next(free, "Q") for letter in letters]
        settings = {"ome": is_ome, "metadata": {"axes": "".join(letters) + within}}
        if is_coloured:
            kind = "rgb" if shape[-1] in (3, 4) else "minisblack"
            settings |= {"photometric": kind, "planarconfig": "contig"}
        return settings

    def _gdal_tags(self, contents: Contents, planes: Contents) -> list[Any]:
        """Those that GDAL writes for a single pixel with the same bands and place on the map."""
        rasterio, count = require("rasterio", "writing GeoTIFF"), planes.shape(_PLANES)[0]
        if count > _MOST_BANDS:
            raise OptionError(
                f"{self.target} would have {count:,} bands, of {_MOST_BANDS:,} at most"
            )
        mapping, transform = _mapping(contents), self._transform(contents, planes)
        profile = {
            "crs": mapping.get("crs_wkt") or mapping.get("spatial_ref"),
            "transform": transform and rasterio.Affine.from_gdal(*transform),
            "nodata": _nodata(contents),
            "dtype": planes.dtype,
        }
        with quietly(), rasterio.MemoryFile() as memory:
            with memory.open(driver="GTiff", width=1, height=1, count=count, **profile) as raster:
                if _has_spectra(contents):
                    _describe_bands(raster, contents)
            data = memory.read()
        with self._tifffile.TiffFile(io.BytesIO(data)) as file:
            tags = [tag.astuple() for tag in file.pages.first.tags if tag.code in GDAL_TAGS]
        # tifffile would give text a second closing null, of which GDAL complains.
        return [
            (code, kind, count, value.rstrip(b"\0") if kind == _TEXT else value, once)
            for code, kind, count, value, once in tags
        ]

    def _transform(self, contents: Contents, planes: Contents) -> list[float] | None:
        """GDAL's six numbers. The coordinates decide, as the inputs may be cropped or joined."""
        mapping, labels = _mapping(contents), self.labels(contents)
        stored = [*map(float, mapping.get("GeoTransform", "").split())]
        if not (stored or "crs_wkt" in mapping):
            return None
        dims, shape = planes.dims(_PLANES)[1:], planes.shape(_PLANES)[1:]
        if all(dim in labels for dim in dims):
            start_x, step_x, _, start_y, _, step_y = stored or [np.nan] * 6
            y = _edge_and_step(labels[dims[0]], start_y, step_y)
            x = _edge_and_step(labels[dims[1]], start_x, step_x)
            if x and y:
                return [*x, 0.0, y[0], 0.0, y[1]]
        elif tuple(mapping.get("raster_shape", shape)) == shape:
            return stored or None
        raise OptionError(
            f"{self.target} needs pixels that make one regular grid, and these do not; transform "
            "each raster by itself, or write .nc"
        )


def _has_spectra(contents: Contents) -> bool:
    """Whether the samples are the pixels of an image, each with a list of values."""
    is_flat = all(len(axes.shape) < 2 for axes in contents.arrays.values())
    return is_flat and len(contents.samples.shape) == 2


def _has_bands(contents: Contents) -> bool:
    name = next(iter(contents.arrays))
    if contents.projection:
        return len(contents.shape(name)) == 3
    return _has_spectra(contents) and contents.orders.get(name) != (2, 0, 1)


def _mapping(contents: Contents) -> Mapping[str, Any]:
    return next(iter(contents.projection.values()), {})


def _nodata(contents: Contents) -> float | None:
    """The input's, where the output's type can hold it. None for integers, which have no gaps."""
    if contents.dtype.kind != "f":
        return None
    value = _mapping(contents).get("raster_nodata", np.nan)
    fits = abs(value) <= float(np.finfo(contents.dtype).max) and _has_bands(contents)
    return float(contents.dtype.type(value)) if fits else np.nan


def _edge_and_step(centres: Label, edge: float, step: float) -> tuple[float, float] | None:
    """Of evenly spaced pixels, or None. The given ones are kept where they fit, to the last bit."""
    values = centres.filled(boxes.whole(centres.shape)).astype(float)
    measured = (values[-1] - values[0]) / (len(values) - 1) if len(values) > 1 else step
    places = np.arange(len(values)) + 0.5
    for pair in (edge, step), (values[0] - step / 2, step), (values[0] - measured / 2, measured):
        if (np.abs(pair[0] + pair[1] * places - values) < 1e-2 * abs(pair[1])).all():
            return pair
    return None


def _describe_bands(raster: Any, contents: Contents) -> None:
    """Scores are PC1, PC2 and so on. A reconstruction keeps its names and wavelengths."""
    names: list[str] = []
    for name, axes in contents.arrays.items():
        if name == "scores":
            names += [f"PC{number}" for number in range(1, axes.size + 1)]
        elif "band_name" in axes.coords:
            names += axes.coords["band_name"].values.tolist()
        else:
            names += [""] * axes.size if axes.shape else [name]
        if wavelengths := axes.coords.get("wavelength"):
            units = wavelengths.attrs.get("units", "")
            for band, value in enumerate(wavelengths.values.tolist(), 1):
                raster.update_tags(band, wavelength=value, wavelength_units=units)
    raster.descriptions = names
    raster.units = [contents.notes.get("reconstruction", {}).get("units", "")] * len(names)


@dataclass(frozen=True)
class _PlaneSink:
    """Puts the arrays side by side, with the no-data value in their gaps."""

    raw: RawSink
    names: tuple[str, ...]
    nodata: float | None

    @contextmanager
    def open(self) -> Iterator[WriteRows]:
        dtype = self.raw.contents.dtype

        def write(rows: Span, arrays: Mapping[str, Array]) -> None:
            parts = [arrays[name].reshape(rows.size, -1) for name in self.names]
            values = np.concatenate(parts, axis=1, dtype=dtype) if parts[1:] else parts[0]
            if parts[1:]:
                values[np.isnan(values[:, 0])] = np.nan  # a pixel without scores has no cluster
            if self.nodata is not None and not np.isnan(self.nodata):
                values = _with_nodata(values, self.nodata, dtype)
            write_planes(rows, {_PLANES: values})

        with self.raw.open() as write_planes:
            yield write


def _with_nodata(values: Array, nodata: float, dtype: DType) -> Array:
    """A copy in which the gaps, and nothing else, read as no-data once stored in this type."""
    # GDAL takes a value within two roundings of the no-data value for it.
    margin = max(4 * float(np.finfo(dtype).eps) * abs(nodata), float(np.finfo(dtype).tiny))
    with np.errstate(over="ignore"):
        is_near = np.abs(values - nodata) < margin
    values = np.where(is_near, nodata - np.copysign(margin, nodata).item(), values)
    values[np.isnan(values)] = nodata
    return values
