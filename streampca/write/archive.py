"""Writing a compressed store: plain Zarr, in which every chunk has a checksum."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import numcodecs
import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec
from zarr.codecs.numcodecs import PCodec

from streampca.data.boxes import Shape
from streampca.data.data import Data
from streampca.files.location import Location
from streampca.numerics.coding import Coder
from streampca.read import archive
from streampca.read.formats.zarr import open_store
from streampca.types import Array, DType, Span, ceil_div
from streampca.write.writer import Contents, Fitted, Sink, WriteRows
from streampca.write.zarr import ZarrWriter, copy_label

_MOST_GROUPS, _GROUP_VALUES = 8, 2**11
_PCODEC: Any = {"mode_spec": "classic"}  # other modes seek a common factor, in vain here


def coded_bytes(values: Array) -> int:
    """What a chunk of these whole numbers takes."""
    return len(
        numcodecs.get_codec({"id": "pcodec", **_PCODEC}).encode(np.ascontiguousarray(values))
    )


def score_groups(scores: Array, chunk_rows: int) -> Iterator[Array]:
    """The columns of some rows, as they are stored."""
    count = scores.shape[1]
    return (scores.T[span.slice] for span in Span(0, count).split(_group(count, chunk_rows)))


def _group(count: int, length: int) -> int:
    """Components that share a chunk. Those of a like size code better, but each chunk is a file."""
    return max(1, min(count, max(ceil_div(count, _MOST_GROUPS), _GROUP_VALUES // max(1, length))))


class ArchiveWriter(ZarrWriter):
    """Its `coder` is set before it is laid out."""

    coder: Coder
    copies = 0  # its size is not known beforehand

    def __init__(self, samples: Data, staging: Location, target: Location) -> None:
        super().__init__(samples, staging, target)
        self._described, self._axes = samples.described, samples.sample_axes()
        self._gap_rule = samples.members[0].gap_rule
        self._labels = {
            "samples": {**samples.columns, **samples.labels},
            "features": samples.features.coords,
        }

    def lay_out(self, contents: Contents, fitted: Fitted | None = None) -> None:
        if self.staging.is_local:
            os.mkdir(self.staging.url)
        coder, store = self.coder, open_store(self.staging, read_only=False)
        with zarr.config.set({"json_indent": None, "array.write_empty_chunks": True}):
            root = zarr.create_group(store, zarr_format=3)
            self._create_arrays(root, contents)
            listed: list[Any] = []
            for side, labels in self._labels.items():
                for name, label in labels.items():
                    stored = label if label.shape else label.as_one_step("one")
                    copy_label(root, archive.label_key(len(listed)), stored, _checked_zstd())
                    listed.append([side, name, label.dims])
            coding = {**asdict(coder.lattice), "units": coder.units.tolist(), "bits": coder.bits}
            attrs = {**contents.attrs, "coding": coding, "input": self._input(), "labels": listed}
            attrs = json.loads(json.dumps(attrs, default=lambda value: value.tolist()))
            root.update_attributes({**attrs, "checksum": archive.checksum(attrs, root.__getitem__)})

    def sink(self, contents: Contents) -> Sink:
        return _ArchiveSink(self.staging, self.target)

    def _create_arrays(self, root: Any, contents: Contents) -> None:
        def create(name: str, shape: Shape, chunks: Shape, dtype: DType) -> Any:
            codecs: dict[str, Any] = {
                "serializer": PCodec(**_PCODEC),
                "compressors": [Crc32cCodec()],
            }
            if name in ("exact", "is_coded"):  # runs, which pcodec does not look for
                codecs = {"compressors": _checked_zstd()}
            chunks = tuple(max(1, length) for length in chunks)
            return root.create_array(name, shape=shape, chunks=chunks, dtype=dtype, **codecs)

        coder, n_rows, rows = self.coder, contents.samples.size, contents.chunk_rows
        (count, width), whole = coder.components.shape, (coder.n_features,)
        create("is_coded", whole, whole, coder.is_coded.dtype)[...] = coder.is_coded
        chunks = _group(count, width), width
        create("components", (count, width), chunks, coder.components.dtype)[...] = coder.components
        chunks = _group(count - 1, rows), rows
        create("scores", (count - 1, n_rows), chunks, contents.dtype_of("scores"))
        for name in ("residuals", "exact"):
            create(name, (n_rows, width), (rows, width), contents.dtype_of(name))

    def _input(self) -> dict[str, Any]:
        described, features = self._described, self._described.features
        is_in_order = described.axis_order(len(self._axes.shape)) is not None
        return {
            "samples": [self._axes.shape, self._axes.dims],
            "features": [features.shape, features.dims],
            "sample_axes": described.sample_positions if is_in_order else None,
            **described.quantity._asdict(),
            "projection": described.projection,
            "gap_rule": self._gap_rule,
        }


def _checked_zstd() -> list[Any]:
    return [ZstdCodec(level=1), Crc32cCodec()]


@dataclass(frozen=True)
class _ArchiveSink:
    """Writes the chunks of a run of rows."""

    staging: Location
    target: Location

    @contextmanager
    def open(self) -> Iterator[WriteRows]:
        with self.target.writing():
            root: Any = zarr.open_group(open_store(self.staging, read_only=False), mode="r+")
            opened = {
                name: root[name].with_config({"write_empty_chunks": True})
                for name in ("scores", "residuals", "exact")
            }

        def write(rows: Span, arrays: Mapping[str, Array]) -> None:
            with self.target.writing():
                # Zarr hands this codec a whole chunk as it lies in memory, whatever its order.
                opened["scores"][:, rows.slice] = np.ascontiguousarray(arrays["scores"].T)
                for name in ("residuals", "exact"):
                    opened[name][rows.slice] = arrays[name]

        yield write
