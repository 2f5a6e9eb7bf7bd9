"""TIFF: stacks of frames, plain or as OME, ImageJ and tifffile describe them; or else a raster."""

import json
import math
import re
import struct
from array import array as packed
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca.data import arrays
from streampca.data.arrays import ReadBox, StoredArray
from streampca.data.boxes import Box, Shape
from streampca.errors import InputError, require
from streampca.files.location import Location
from streampca.read.formats.raster import open_raster
from streampca.read.formats.raw_array import RawArray
from streampca.read.formats.recipes import DATA, Recipes, check_length, contiguous
from streampca.types import Array, ceil_div

MARKS_TAG = 65_000  # a private one, for the attributes of streampca's own outputs
GDAL_TAGS = 33550, 33922, 34264, 34735, 34736, 34737, 42112, 42113
DIMS = {"T": "time", "Z": "z", "C": "channel", "Y": "y", "X": "x", "S": "colour"}
"""By tifffile's letters. Any other axis is called `frame`."""

_GREY = 0, 1  # of the photometric interpretations


def open_tiff(location: Location) -> Recipes:
    with _opened(location) as file:
        n_pages, first = _count_pages(file, location), file.pages.first
        marks = json.loads(first.tags.valueof(MARKS_TAG)) if first.software == "streampca" else {}
        is_described = _is_described(file, n_pages, location)
        stacks = _described(file, location) if is_described else _alike(file)
        if not stacks:
            raise InputError(f"{location} has only thumbnails or masks")
        has_bands = first.samplesperpixel > 1 and first.photometric in _GREY
        is_raster = has_bands or any(tag in first.tags for tag in GDAL_TAGS)
        if is_raster and len(stacks) == 1 and not stacks[0].leading:
            stacks[0].check_length(location)
            return open_raster(location, "GTiff", marks)
        container = Recipes(location, "TIFF", marks)
        for number, stack in enumerate(stacks):
            name = f"series_{number}" if stacks[1:] else DATA
            container.add_array(name, stack.dims, stack.array(location))
        return container


@contextmanager
def _opened(location: Location) -> Iterator[Any]:
    """Without the kinds of TIFF for which tifffile would open other files, or guess at pages."""
    tifffile = require("tifffile", "reading TIFF")
    plain = {"is_mmstack": False, "is_ndtiff": False, "is_scanimage": False}
    with (
        location.open() as raw,
        tifffile.TiffFile(raw, name="input", _multifile=False, **plain) as file,
    ):
        yield file


def _count_pages(file: Any, location: Location) -> int:
    """tifffile stops at a broken link between pages, as if the stack ended there."""
    count = len(file.pages)
    file.filehandle.seek(file.pages.next_page_offset or 0)
    link = file.filehandle.read(file.tiff.offsetsize)
    if not count or link != struct.pack(file.tiff.offsetformat, 0):
        raise InputError(f"{location} is truncated or damaged: it breaks off after page {count:,}")
    return count


def _is_described(file: Any, n_pages: int, location: Location) -> bool:
    """Whether metadata say what all the pages are. Those of a file that was appended to do not."""
    first = file.pages.first
    if file.is_shaped and first.description.startswith("{"):
        shape = [length for length in json.loads(first.description)["shape"] if length > 1]
        return bool(math.prod(shape) >= n_pages * first.size or len(shape) > first.ndim + 1)
    if file.is_ome:
        xml = file.ome_metadata
        is_part = "BinaryOnly" in xml or len({*re.findall(r'FileName="([^"]*)"', xml)}) > 1
        if is_part and re.search(r'SizeC="(?!1")', xml) and first.samplesperpixel == 1:
            raise InputError(
                f"{location} is one file of an OME-TIFF with several channels, so its pages are "
                "not simply frames; save the whole as one file, or each channel as its own"
            )
        return not is_part
    if file.is_imagej:
        return bool(file.imagej_metadata.get("images", 1) >= n_pages)
    return bool(file.is_lsm or file.is_stk)


@dataclass
class _Pages:
    """Pages that are stored alike, and where their strips or tiles are."""

    first: Any
    leading: Shape = ()  # the axes along which they lie
    letters: str = ""
    start: int | None = None  # of all their values, if those lie in one piece
    offsets: "packed[int]" = field(default_factory=lambda: packed("q"))
    lengths: "packed[int]" = field(default_factory=lambda: packed("q"))

    def add(self, page: Any) -> None:
        self.offsets.extend(page.dataoffsets)
        self.lengths.extend(page.databytecounts)

    @property
    def dims(self) -> tuple[str, ...]:
        names = [DIMS.get(letter, "frame") for letter in self.letters + self.first.axes]
        return tuple(n if names.count(n) == 1 else f"{n}_{at}" for at, n in enumerate(names))

    def check_length(self, location: Location) -> None:
        check_length(location, int(np.add(self.offsets, self.lengths).max(initial=0)))

    def array(self, location: Location) -> StoredArray:
        page, shape = self.first, self.leading + self.first.shape
        stored = page.dtype.newbyteorder(page.parent.byteorder)
        if self.start is not None:
            return contiguous(location, shape, stored, self.start)
        self.check_length(location)
        offsets, lengths = np.asarray(self.offsets), np.asarray(self.lengths)
        chunks = (1,) * len(self.leading) + _segment_shape(page)
        if len(offsets) != math.prod(map(ceil_div, shape, chunks)) or not lengths.all():
            raise InputError(f"{location} is damaged: some strips or tiles were never written")
        common: dict[str, Any] = {
            "shape": shape,
            "location": location,
            "files": (location,),
            "rate": arrays.read_rate(location, compressed=not page.is_final),
            **arrays.stamped(location),
        }
        by_page = offsets.reshape(math.prod(self.leading), -1)
        is_unbroken = (np.diff(by_page) == lengths.reshape(by_page.shape)[:, :-1]).all()
        if page.is_final and is_unbroken and len(self.leading) == 1:
            chunks = arrays.page_chunks(shape, stored.itemsize)
            where = {"offset": 0, "record_bytes": page.nbytes, "starts": by_page[:, 0].copy()}
            return _RawPages(dtype=stored, chunks=chunks, **where, **common)
        scratch = 4 * math.prod(chunks) * stored.itemsize
        where = {"page_offset": page.offset, "offsets": offsets, "lengths": lengths}
        return _Segments(dtype=page.dtype, chunks=chunks, scratch_bytes=scratch, **where, **common)


def _described(file: Any, location: Location) -> list[_Pages]:
    found: list[_Pages] = []
    for series in file.series:
        page, shape, letters = series.keyframe, series.get_shape(True), series.get_axes(True)
        if page.is_reduced and found:
            continue
        start = series.dataoffset if series.nbytes else None
        if series.kind in ("generic", "uniform") or (start is None and None in series.pages):
            raise InputError(f"{location} is truncated or damaged: it lacks frames that it lists")
        stack = _Pages(page, shape[: -page.ndim], letters[: -page.ndim], start)
        if shape[-page.ndim :] != page.shape:
            stack.leading, stack.letters = (series.size // page.size,), "Q"
        if start is None:
            for each in series.pages:
                stack.add(each)
        found.append(stack)
    return found


def _alike(file: Any) -> list[_Pages]:
    """Every page is parsed in full: tifffile's shortcuts would miss one of another height."""
    found: dict[Any, _Pages] = {}
    for page in file.pages:
        if page.is_reduced or page.is_mask:
            continue
        stack = found.get(key := (page.hash, page.jpegtables))
        if stack is None:
            stack = found[key] = _Pages(page)
        else:
            stack.leading, stack.letters = (math.prod(stack.leading) + 1,), "Q"
        stack.add(page)
    return [*found.values()]


def _segment_shape(page: Any) -> Shape:
    sizes = {
        "Z": page.tiledepth,
        "Y": page.tilelength or min(page.rowsperstrip, page.imagelength),
        "X": page.tilewidth or page.imagewidth,
        "S": page.samplesperpixel if page.axes.endswith("S") else 1,
    }
    return tuple(sizes[letter] for letter in page.axes)


@dataclass(frozen=True, kw_only=True)
class _RawPages(RawArray):
    """Uncompressed frames, each of which begins at its own offset."""

    starts: Array

    def _runs(self, box: Box, out: Array) -> tuple[Iterator[int], Array]:
        offsets, runs = super()._runs(box, out)
        places = (divmod(offset, self.record_bytes or 1) for offset in offsets)
        return (int(self.starts[page]) + within for page, within in places), runs


@dataclass(frozen=True, kw_only=True)
class _Segments(StoredArray):
    """TIFF pages as an array whose chunks are their strips or tiles, which tifffile decodes."""

    location: Location
    page_offset: int  # of a page that is stored as they all are
    offsets: Array
    lengths: Array

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        counts = [*map(ceil_div, self.shape, self.chunks)]

        def decode(corner: Shape, out: Array) -> None:
            at = int(np.ravel_multi_index(tuple(np.floor_divide(corner, self.chunks)), counts))
            with self.location.reading():
                file.filehandle.seek(int(self.offsets[at]))
                data = file.filehandle.read(int(self.lengths[at]))
                values, _, _ = page.decode(data, at % in_a_page, jpegtables=page.jpegtables)
                whole = out.reshape(
                    page.tiledepth, -1, page.tilewidth or page.imagewidth, values.shape[3]
                )
                whole[tuple(map(slice, values.shape))] = values  # the last strip is shorter

        with _opened(self.location) as file:
            file.filehandle.seek(self.page_offset)
            page = require("tifffile", "reading TIFF").TiffPage(file, index=0)
            in_a_page = math.prod(page.chunked)
            yield arrays.chunk_reader(self, decode)
