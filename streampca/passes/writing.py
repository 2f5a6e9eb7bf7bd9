"""Pass two: scores from samples, or samples from scores, written chunk by chunk."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace

import numpy as np

from streampca.engine.grid import Grid
from streampca.engine.plan import Cost, PassPlan
from streampca.numerics.projection import Projection
from streampca.passes.rows import RowPass, Tile, flops
from streampca.storage.matrix.samples import Samples
from streampca.storage.writers.writer import Sink, Table, WriteRows
from streampca.types import ROWS, Array, Floats, Span

_CHUNK_BYTES = 4 * 2**20
_CHUNK_INPUT_BYTES = 64 * 2**20  # so that narrow outputs still give enough tasks


def chunk_rows(samples: Samples, row_bytes: int) -> int:
    """Rows in an output chunk. It depends on the inputs alone, so that any rerun can resume."""
    layout = samples.source.layout(ROWS)
    rows = max(1, min(_CHUNK_BYTES // row_bytes, _CHUNK_INPUT_BYTES // layout.line_bytes))
    step = max(1, min(layout.segments[0]))
    if step <= max(rows, _CHUNK_BYTES // row_bytes):
        rows = max(1, rows // step) * step
    return max(1, min(rows, samples.shape[0]))


@dataclass(frozen=True)
class Written:
    """Sums over the rows written."""

    explained: float = 0.0
    total: float = 0.0  # squared distance from the model's mean
    n_dropped: int = 0
    unsent: list[tuple[Span, Mapping[str, Array]]] | None = None  # for the coordinator to write

    def __add__(self, other: "Written") -> "Written":
        unsent = [*(self.unsent or ()), *(other.unsent or ())] or None
        sums = self.explained + other.explained, self.total + other.total
        return Written(*sums, self.n_dropped + other.n_dropped, unsent)


@dataclass(frozen=True)
class WritingPass(RowPass[Written]):
    """A pass that is only planned has no projection and no sink."""

    table: Table
    count: int  # of components
    returns_rows: bool  # because workers may not write to the sink
    projection: Projection | None = field(default=None, kw_only=True)
    sink: Sink | None = field(default=None, kw_only=True)
    result_type = Written

    @abstractmethod
    def compute(self, tile: Tile, projection: Projection) -> tuple[Mapping[str, Floats], Written]:
        """The output's rows for every row of the tile's span."""

    def cost(self) -> Cost:
        row_bytes, values = self.table.row_bytes, self.table.row_bytes // self.table.dtype.itemsize
        widest = max(values, self.samples.shape[1])
        rate = 3e9 if self.samples.source.is_sparse else 0.7 * flops(self.dtype)
        return Cost(
            tile_lines=min(self.tile_rows(16, size=2**21), max(1, 2**20 // values)),
            tile_line_bytes=self.preparing_bytes + 32 * values,
            line_seconds=(5e-10 + 2 * self.count / rate) * max(self.entries, values)
            + row_bytes / 1e9,
            worker_bytes=3 * self.table.chunk_rows * row_bytes + 64 * widest,
            shared_bytes=(16 + self.dtype.itemsize) * self.count * widest + 64 * widest,
            output=self.table.segments,
            returned_line_bytes=row_bytes * self.returns_rows,
        )

    def run(self, steps: Iterator[Span], plan: PassPlan) -> Written:
        assert self.projection is not None and self.sink is not None
        total, unsent = Written(), list[tuple[Span, Mapping[str, Array]]]()

        def keep(rows: Span, arrays: Mapping[str, Array]) -> None:
            unsent.append((rows, {name: values.copy() for name, values in arrays.items()}))

        with ExitStack() as stack:
            write = keep if self.returns_rows else stack.enter_context(self.sink.open())
            chunks = _ChunkBuffer(self.table, write)
            for tile in self.tiles(steps, plan):
                arrays, sums = self.compute(tile, self.projection)
                chunks.put(tile.span, arrays)
                total += sums
        return replace(total, unsent=unsent or None)

    def merge(self, a: Written, b: Written) -> Written:
        return a + b

    def collect(self, result: Written) -> Written:
        if result.unsent and self.sink is not None:
            with self.sink.open() as write:
                for rows, arrays in result.unsent:
                    write(rows, arrays)
        return replace(result, unsent=None)


@dataclass(frozen=True)
class ScorePass(WritingPass):
    name = "projection pass"

    def compute(self, tile: Tile, projection: Projection) -> tuple[Mapping[str, Floats], Written]:
        tile, diagnostics = self.prepared(tile), "q" in self.table.arrays
        scores, distance = projection.project(tile.values, by_row=diagnostics)
        explained = projection.explained(scores)
        arrays = {"scores": scores}
        if diagnostics:
            arrays["t2"] = projection.hotelling(scores)
            arrays["q"] = projection.residual(distance, explained)
        if tile.remaining is not None:
            arrays = {k: _among_nans(v, tile.remaining, tile.span.size) for k, v in arrays.items()}
        return arrays, Written(
            float(explained.sum()), float(distance.sum()), tile.span.size - len(scores)
        )


@dataclass(frozen=True)
class RestorePass(WritingPass):
    """Here the samples are scores, and the preparation only says which features the model kept."""

    name = "reconstruction pass"

    @property
    def preparing_bytes(self) -> int:
        return 24 * self.count

    def compute(self, tile: Tile, projection: Projection) -> tuple[Mapping[str, Floats], Written]:
        rows = self.preparation.widened(projection.reconstruct(tile.values), np.nan)
        return {"reconstruction": rows}, Written()


def _among_nans(values: Floats, positions: Array, length: int) -> Floats:
    """`values` at these positions of the first axis."""
    spread = np.full((length, *values.shape[1:]), np.nan, values.dtype)
    spread[positions] = values
    return spread


class _ChunkBuffer:
    """Gathers consecutive rows, and writes each output chunk as soon as it is full."""

    def __init__(self, table: Table, write: WriteRows) -> None:
        self._chunks, self._write = Grid(table.segments, table.segments[0].step), write
        self._buffers = {
            name: np.empty((self._chunks.longest, axes.size), table.dtype)
            for name, axes in table.arrays.items()
        }

    def put(self, span: Span, arrays: Mapping[str, Floats]) -> None:
        for rows in self._chunks.blocks(span):
            index = self._chunks.block_at(rows.start)
            chunk = Span(self._chunks.edge(index), self._chunks.edge(index + 1))
            for name, values in arrays.items():
                some = values[rows.shifted(-span.start).slice].reshape(rows.size, -1)
                self._buffers[name][rows.shifted(-chunk.start).slice] = some
            if rows.stop == chunk.stop:
                self._write(chunk, {k: buffer[: chunk.size] for k, buffer in self._buffers.items()})
