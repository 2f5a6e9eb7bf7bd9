"""Pass two: a result for each sample, written chunk by chunk."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.engine.grid import Grid
from streampca.engine.planning import Cost, PassPlan
from streampca.errors import InputError
from streampca.model.scorer import Scored
from streampca.numerics.tiles import Tile
from streampca.reductions.extent import Extent
from streampca.reductions.rows import RowReduction
from streampca.steps.preparation import Preparation
from streampca.types import ROWS, Array, DType, Floats, Span
from streampca.write.writer import Contents, Sink, WriteRows

_CHUNK_BYTES = 4 * 2**20
_CHUNK_INPUT_BYTES = 64 * 2**20  # so that narrow outputs still give enough tasks


def table_for(samples: Data, arrays: Mapping[str, Axes], dtype: DType) -> Contents:
    """Its chunks depend on the inputs alone, so that any rerun can resume."""
    contents, layout = (
        Contents(samples.sample_axes(), arrays, dtype, 1),
        samples.source.layout(ROWS),
    )
    most = _CHUNK_BYTES // contents.row_bytes
    rows = max(1, min(most, _CHUNK_INPUT_BYTES // layout.line_bytes))
    step = max(1, min(layout.segments[0]))
    if step <= max(rows, most):
        rows = max(1, rows // step) * step
    return replace(contents, chunk_rows=max(1, min(rows, samples.shape[0])))


@dataclass(frozen=True)
class Written:
    """Sums over the rows written."""

    explained: float = 0.0
    total: float = 0.0  # squared distance from the model's mean
    n_dropped: int = 0
    unsent: list[tuple[Span, Mapping[str, Array]]] | None = None  # for the coordinator to write
    STORED = "explained", "total", "n_dropped"

    def __add__(self, other: "Written") -> "Written":
        unsent = [*(self.unsent or ()), *(other.unsent or ())] or None
        sums = self.explained + other.explained, self.total + other.total
        return Written(*sums, self.n_dropped + other.n_dropped, unsent)


@dataclass(frozen=True)
class WritingReduction(RowReduction[Written]):
    """Its samples have no weights, so that every row gets a result."""

    compute: Callable[[Tile], Scored]
    contents: Contents
    sink: Sink
    returns_rows: bool = False  # because workers may not write to the sink
    preparation: Preparation | None = None  # if `compute` needs only the features that it keeps
    result_type = Written

    def run(self, spans: Iterator[Span], plan: PassPlan) -> Written:
        total, unsent = Written(), list[tuple[Span, Mapping[str, Array]]]()

        def keep(rows: Span, arrays: Mapping[str, Array]) -> None:
            unsent.append((rows, {name: values.copy() for name, values in arrays.items()}))

        opened = nullcontext(keep) if self.returns_rows else self.sink.open()
        with opened as write, self.tiles(spans, plan, self.preparation) as tiles:
            chunks = _ChunkBuffer(self.contents, write)
            for tile in tiles:
                rows = Span(int(tile.rows[0]), int(tile.rows[-1]) + 1)
                try:
                    scored = self.compute(tile)
                    chunks.put(rows, scored.arrays)
                except FloatingPointError:
                    raise InputError(
                        f"{self.samples.describe_row(rows.start)} begins {rows.size:,} rows with a "
                        f"result too large for {self.contents.dtype}. Look for a fill value or a "
                        "wrong scale among them; float64 inputs get float64 results"
                    ) from None
                total += Written(scored.explained, scored.total, scored.n_dropped)
        return replace(total, unsent=unsent or None)

    def merge(self, a: Written, b: Written) -> Written:
        return a + b

    def collect(self, result: Written) -> Written:
        if result.unsent:
            with self.sink.open() as write:
                for rows, arrays in result.unsent:
                    write(rows, arrays)
        return replace(result, unsent=None)


def writing_cost(
    extent: Extent, dtype: DType, contents: Contents, count: int, returns_rows: bool
) -> Cost:
    """With `count` components, in either direction."""
    row_bytes, values = contents.row_bytes, contents.row_bytes // contents.dtype.itemsize
    widest, each = max(values, extent.n_features), 5e-10 + 2 * count / extent.product_rate(dtype)
    return Cost(
        tile_lines=min(extent.tile_rows(dtype, 16, size=2**21), max(1, 2**20 // values)),
        tile_line_bytes=extent.preparing_bytes(dtype) + 32 * values,
        line_seconds=each * max(extent.entries, values) + row_bytes / 1e9,
        worker_bytes=3 * contents.chunk_rows * row_bytes + 64 * widest,
        shared_bytes=(16 + dtype.itemsize) * count * widest
        + 64 * widest
        + 2 * extent.regression_bytes,
        output=contents.segments,
        returned_line_bytes=row_bytes * returns_rows,
    )


class _ChunkBuffer:
    """Gathers consecutive rows, and writes each output chunk as soon as it is full."""

    def __init__(self, contents: Contents, write: WriteRows) -> None:
        self._chunks, self._write = Grid(contents.segments, contents.segments[0].step), write
        self._buffers = {
            name: np.empty((self._chunks.longest, axes.size), contents.dtype)
            for name, axes in contents.arrays.items()
        }

    def put(self, span: Span, arrays: Mapping[str, Floats]) -> None:
        for rows in self._chunks.blocks(span):
            chunk = self._chunks.around(rows.start)
            for name, values in arrays.items():
                some = values[rows.shifted(-span.start).slice].reshape(rows.size, -1)
                with np.errstate(over="raise"):
                    self._buffers[name][rows.shifted(-chunk.start).slice] = some
            if rows.stop == chunk.stop:
                self._write(chunk, {k: buffer[: chunk.size] for k, buffer in self._buffers.items()})
