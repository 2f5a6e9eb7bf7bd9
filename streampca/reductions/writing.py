"""Pass two: a result for each sample, written chunk by chunk."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.engine.grid import Grid
from streampca.engine.planning import Capacity, Cost, PassPlan
from streampca.errors import InputError
from streampca.numerics.kmeans import BLOCK_DISTANCES
from streampca.numerics.tiles import Tile
from streampca.reductions.extent import Extent
from streampca.reductions.rows import RowReduction
from streampca.types import ROWS, Array, DType, Floats, Span
from streampca.write.writer import Contents, Sink, WriteRows

_CHUNK_BYTES = 4 * 2**20
_CHUNK_INPUT_BYTES = 64 * 2**20  # so that narrow outputs still give enough tasks


def contents_for(samples: Data, arrays: Mapping[str, Axes], dtype: DType) -> Contents:
    """Of an output with these arrays. Its chunks depend on the inputs alone, so reruns resume."""
    contents = Contents(samples.sample_axes(), arrays, dtype, 1)
    layout = samples.source.layout(ROWS)
    most = _CHUNK_BYTES // contents.row_bytes
    rows = max(1, min(most, _CHUNK_INPUT_BYTES // layout.line_bytes))
    step = max(1, min(layout.segments[0]))
    if step <= max(rows, most):
        rows = max(1, rows // step) * step
    return replace(contents, chunk_rows=max(1, min(rows, samples.shape[0])))


@dataclass(frozen=True)
class Results:
    """What a tile gives: a row of each array for every sample, and sums over the samples."""

    arrays: Mapping[str, Array]
    sums: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Written:
    """The sums over the rows written, and any rows that the coordinator has yet to write."""

    sums: Mapping[str, Any]
    unsent: list[tuple[Span, Mapping[str, Array]]]


@dataclass(frozen=True)
class WritingReduction(RowReduction[Written]):
    """Computes and writes a result for each row. Its samples have no weights, so none is skipped.

    Until it is given `compute` it can only be planned. Without a `sink` it only adds up the sums.
    """

    contents: Contents
    n_products: int  # of each value, such as one for each component
    compute: Callable[[Tile], Results] | None = None
    sink: Sink | None = None
    returns_rows: bool = False  # because workers may not write to the sink
    copies: int = 0  # of a whole raw row in float64, if `compute` needs that
    kept_bytes: int = 0  # what the writer holds meanwhile

    @property
    def needs_all_features(self) -> bool:
        return bool(self.copies)

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        contents, dtype = self.contents, self.dtype
        sizes = [axes.size for axes in contents.arrays.values()]
        values, widest = max(1, sum(sizes)), max([extent.n_features, *sizes])
        each = 5e-10 + 2 * self.n_products / extent.product_rate(dtype)
        model = (16 + dtype.itemsize) * self.n_products * widest + 64 * widest
        n_centres = sum(contents.categories.values())
        assigning = (
            16 * (BLOCK_DISTANCES + n_centres * (64 + 2 * self.n_products)) if n_centres else 0
        )
        return Cost(
            tile_lines=min(
                extent.tile_rows(dtype, 16, size=2**21), max(1, 2**20 // max([1, *sizes]))
            ),
            tile_line_bytes=extent.preparing_bytes(dtype) + 32 * values + 8 * self.copies * widest,
            line_seconds=each * max(extent.entries, values, n_centres) + contents.row_bytes / 1e9,
            worker_bytes=3 * contents.chunk_rows * contents.row_bytes + 64 * widest + assigning,
            shared_bytes=model + 2 * extent.regression_bytes,
            kept_bytes=self.kept_bytes,
            output=contents.segments,
            returned_line_bytes=contents.row_bytes if self.returns_rows else 0,
        )

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> Written:
        assert self.compute is not None
        sums: Mapping[str, Any] = {}
        unsent: list[tuple[Span, Mapping[str, Array]]] = []

        def keep(rows: Span, arrays: Mapping[str, Array]) -> None:
            if self.sink is not None:
                unsent.append((rows, {name: values.copy() for name, values in arrays.items()}))

        sink = None if self.returns_rows else self.sink
        with nullcontext(keep) if sink is None else sink.open() as write:
            chunks = _ChunkBuffer(self.contents, write)
            for tile in tiles:
                rows = Span(int(tile.rows[0]), int(tile.rows[-1]) + 1)
                try:
                    results = self.compute(tile)
                    chunks.put(rows, results.arrays)
                except FloatingPointError:
                    raise InputError(
                        f"{self.samples.describe_row(rows.start)} begins {rows.size:,} rows with a "
                        f"result too large for {self.contents.dtype}. Look for a fill value or a "
                        "wrong scale among them; float64 inputs get float64 results"
                    ) from None
                sums = _added(sums, results.sums)
        return Written(sums, unsent)

    def merge(self, a: Written, b: Written) -> Written:
        return Written(_added(a.sums, b.sums), a.unsent + b.unsent)

    def collect(self, result: Written) -> Written:
        if result.unsent and self.sink is not None:
            with self.sink.open() as write:
                for rows, arrays in result.unsent:
                    write(rows, arrays)
        return Written(result.sums, [])


def _added(a: Mapping[str, Any], b: Mapping[str, Any]) -> dict[str, Any]:
    return {**a, **b, **{name: a[name] + b[name] for name in a.keys() & b.keys()}}


class _ChunkBuffer:
    """Gathers consecutive rows, and writes each output chunk as soon as it is full."""

    def __init__(self, contents: Contents, write: WriteRows) -> None:
        self._chunks, self._write = Grid(contents.segments, contents.segments[0].step), write
        self._buffers = {
            name: np.empty((self._chunks.longest, axes.size), contents.dtype_of(name))
            for name, axes in contents.arrays.items()
        }

    def put(self, span: Span, arrays: Mapping[str, Floats]) -> None:
        for rows in self._chunks.blocks(span):
            chunk = self._chunks.around(rows.start)
            for name, values in arrays.items():
                some = values[rows.shifted(-span.start).slice].reshape(rows.size, values[0].size)
                with np.errstate(over="raise"):
                    self._buffers[name][rows.shifted(-chunk.start).slice] = some
            if rows.stop == chunk.stop:
                self._write(chunk, {k: buffer[: chunk.size] for k, buffer in self._buffers.items()})
