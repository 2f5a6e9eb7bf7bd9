"""Reading a compressed store as the data that went into it. docs/formats.md has the layout."""

import json
import warnings
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.data import boxes
from streampca.data.arrays import StoredArray
from streampca.data.axes import Axes
from streampca.data.description import Quantity
from streampca.data.labels import Label
from streampca.data.member import Member
from streampca.data.source import Flattened, ReadBlock, Source
from streampca.errors import InputError
from streampca.numerics.coding import Coder, Lattice
from streampca.read.conventions.stored_labels import stored_label
from streampca.read.formats import reopener
from streampca.read.formats.places import Place
from streampca.read.formats.zarr import ZarrTree
from streampca.types import ROWS, Array, Layout, Matrix, Segment, Span

KIND, FORMAT_VERSION = "archive", 1
_ARRAYS = "exact", "residuals", "scores", "components", "is_coded"
_PIECE_VALUES = 2**18

# Zarr says this of every codec that is an extension, each time that an array is opened.
warnings.filterwarnings("ignore", "Numcodecs codecs are not in the Zarr version 3 specification")


def label_key(number: int) -> str:
    return f"label_{number}"


def checksum(attrs: Mapping[str, Any], array_named: Callable[[str], Any]) -> int:
    """Of a store's metadata, for which Zarr has none."""
    arrays = [
        [array.shape, array.chunks, array.dtype.kind, array.attrs.asdict()]
        for array in map(array_named, _names(attrs))
    ]
    own = {key: value for key, value in attrs.items() if key != "checksum"}
    return zlib.crc32(json.dumps([own, arrays], sort_keys=True).encode())


def archive_member(store: ZarrTree) -> tuple[Member, Axes]:
    """The data in a store, and their feature axes."""
    attrs, arrays = store.attrs, _checked(store)
    coding, described = dict(attrs["coding"]), attrs["input"]
    units, bits = np.array(coding.pop("units")), coding.pop("bits")
    is_coded, components = store.values("is_coded"), store.values("components")
    coder = Coder(
        Lattice(**coding), len(is_coded), np.flatnonzero(is_coded), components, units, bits
    )

    labels: dict[str, dict[str, Label]] = {"samples": {}, "features": {}}
    for number, (side, name, dims) in enumerate(attrs["labels"]):
        label = stored_label(store, label_key(number), tuple(dims))
        labels[side][name] = label if dims else Label.of((), label.values.reshape(()), label.attrs)
    samples, features = (
        Axes(tuple(shape), dims and tuple(dims)) for shape, dims in map(described.get, labels)
    )
    positions = described["sample_axes"]
    member = Member(
        _Decompressed(coder, arrays["scores"], arrays["residuals"], arrays["exact"]),
        tuple(arrays.values()),
        samples,
        tuple(range(len(samples.shape)) if positions is None else positions),
        Place(reopener(store)),
        Quantity(*map(described.get, Quantity._fields)),
        store.location,
        projection=described["projection"],
        gap_rule=described.get("gap_rule", ""),
        kind=KIND,
        find_labels=partial(dict, labels["samples"]),
    )
    coords = {name: label.loaded() for name, label in labels["features"].items()}
    return member, replace(features, coords=coords)


def _names(attrs: Mapping[str, Any]) -> list[str]:
    return [*_ARRAYS, *map(label_key, range(len(attrs["labels"])))]


def _checked(store: ZarrTree) -> dict[str, StoredArray]:
    """Zarr would read a lost chunk as zeros, and changed metadata as other numbers."""
    attrs = store.attrs
    if (version := attrs.get("format_version", 1)) > FORMAT_VERSION:
        raise InputError(
            f"{store} has format version {version}, and this streampca reads stores up to "
            f"{FORMAT_VERSION}; upgrade it"
        )
    if not {"labels", "checksum"} <= attrs.keys():
        raise OSError("its header is incomplete")
    if lost := [name for name in _names(attrs) if store.node(name) is None]:
        raise OSError(f"its {lost[0]} is missing")
    if checksum(attrs, store.item) != attrs["checksum"]:
        raise OSError("its metadata are not what was written")
    arrays = {name: store.array(name) for name in _names(attrs)}
    if lost := [name for name, array in arrays.items() if array.holes]:
        raise OSError(f"part of its {lost[0]} is missing")
    return {name: arrays[name] for name in _ARRAYS}


class _Decompressed(Source):
    """Decodes whole rows, a chunk at a time."""

    def __init__(
        self, coder: Coder, scores: StoredArray, residuals: StoredArray, exact: StoredArray
    ) -> None:
        self._coder, self._arrays = coder, (scores, residuals, exact)
        self.shape, self.dtype = (exact.shape[0], coder.n_features), np.dtype(coder.lattice.dtype)

    def layout(self, axis: int) -> Layout:
        (n_rows, width), components = self.shape, self._coder.components
        step = self._arrays[1].chunks[0] if axis == ROWS else width
        line_bytes = self.shape[1 - axis] * self.dtype.itemsize
        held = 4 * sum(array.chunk_bytes for array in self._arrays) + 40 * max(_PIECE_VALUES, width)
        seconds = self.shape[1 - axis] * (5e-9 + len(components) / 1e10)
        segment = Segment(n_rows if axis == ROWS else width, step)
        return Layout((segment,), line_bytes, held + 8 * components.size, seconds)

    @contextmanager
    def open(self) -> Iterator[ReadBlock]:
        step, held, parts = self._arrays[1].chunks[0], Span(0, 0), list[Array]()

        def read(rows: Span, columns: Span, out: Array | None) -> Matrix:
            nonlocal held, parts
            out = self._block(rows, columns, out)
            for (own,) in boxes.pieces((rows,), (step,)):
                if held.overlap(own) != own:
                    start = own.start // step * step
                    held = Span(start, min(start + step, self.shape[0]))
                    parts = [read_rows(held) for read_rows in readers]
                for some in own.split(max(16, _PIECE_VALUES // self.shape[1])):
                    coded = (part[some.shifted(-held.start).slice] for part in parts)
                    out[some.shifted(-rows.start).slice] = self._coder.decode(*coded)[
                        :, columns.slice
                    ]
            return out

        with ExitStack() as stack:
            readers = [
                stack.enter_context(_rows_of(array, axis))
                for array, axis in zip(self._arrays, (1, 0, 0), strict=True)
            ]
            yield read


@contextmanager
def _rows_of(array: StoredArray, axis: int) -> Iterator[Callable[[Span], Array]]:
    """A reader for a matrix that has the samples along this axis, and may have no other values."""
    across = Span(0, array.shape[1 - axis])
    with Flattened(array, (axis,)).open() as read:
        yield (
            lambda rows: (
                read(rows, across, None) if across.size else np.empty((rows.size, 0), array.dtype)
            )
        )
