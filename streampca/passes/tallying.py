"""Pass one: the moments of the prepared rows, and the lighter passes that may come before it."""

import importlib.util
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np

from streampca.engine.plan import Cost, PassPlan
from streampca.errors import MemoryLimitError
from streampca.numerics import scatter, sparse, tally
from streampca.numerics.census import Census
from streampca.numerics.moments import FOLD_TILES
from streampca.numerics.preparation import GAP
from streampca.numerics.tally import FeatureAppeared, Tally, TallyAccumulator
from streampca.passes.rows import TILE_BYTES, RowPass, Tile, bad_value, flops
from streampca.passes.session import Session
from streampca.types import FLOAT32, DType, Indices, Span

_NUMBA_BYTES = 150 * 2**20  # importing it and compiling once take about 125 MB
_NUMBA_SECONDS = 1.0
_AMPLE_MEMORY = 10**9


@dataclass(frozen=True)
class Absent:
    """Features that the first row lacks, and that every row must then lack."""

    row: int
    columns: Indices


@dataclass(frozen=True)
class TallyPass(RowPass[Tally]):
    absent: Absent
    diagonal: bool = False
    name: str = "scatter pass"
    compiled: bool = False
    tile_bytes: int = TILE_BYTES
    result_type = Tally

    def cost(self) -> Cost:
        width, preparing = self.width, self.preparing_bytes
        touching = 1e-9 * self.entries * self.dtype.itemsize / 4
        if self.diagonal:
            # float32 sums of squares stay accurate over this few rows.
            rows = self.tile_rows(16, most=128 if self.dtype == FLOAT32 else 2**14)
            return Cost(
                rows, preparing + self._sample_bytes(rows), touching, 40 * width, 120 * width
            )

        matrix, threads = 8 * width**2, scatter.scratch_bytes(width, self.dtype)
        rows = self.tile_rows(1024, size=self.tile_bytes, most=2**17)
        working = threads + 8 * width * (5 * FOLD_TILES + 16)
        if self.preparation.missing.startswith("drop"):  # the features kept may change on the way
            working += 2 * matrix
        if self.samples.source.is_sparse:
            working += 8 * width * sparse.DENSE_TILE_ROWS
        return Cost(
            tile_lines=rows,
            tile_line_bytes=preparing + self._sample_bytes(rows),
            line_seconds=touching + self._product_seconds(),
            partial_bytes=matrix + 32 * width,
            worker_bytes=working,
            shared_bytes=_NUMBA_BYTES * (self.compiled and not _is_compiled_yet()),
            thread_bytes=threads + 2**23 if width > scatter.PANEL else 0,
        )

    def _sample_bytes(self, rows: int) -> int:
        """Centring copies up to 128 rows of a dense tile."""
        share = 0 if self.samples.source.is_sparse else min(1.0, 128 / rows)
        return int(self.width * self.dtype.itemsize * share)

    def _product_seconds(self) -> float:
        density = self.layout().density
        if density is None or density > sparse.densify_above(self.compiled):
            return self.width**2 / flops(self.dtype)
        # Each tile also walks the matrix, which at large d costs more than its products do.
        pairs, cells = (density * self.width) ** 2, self.width**2 / self.tile_rows(1)
        if self.compiled:  # it visits only the cache lines that it changes
            return 0.6e-9 * pairs + 5e-9 * min(pairs, cells / 8)
        return 5e-9 * pairs + 1.5e-9 * cells

    def accumulator(self, dtype: DType, plan: PassPlan) -> TallyAccumulator:
        compiled = self.compiled and _has_numba()  # a worker may lack it
        settings = self.diagonal, plan.threads, compiled
        return TallyAccumulator(self.preparation, self.absent.columns, dtype, *settings)

    def add(self, accumulator: TallyAccumulator, tile: Tile) -> None:
        try:
            with self.locating(tile):
                accumulator.add(tile.values, tile.weights)
        except FeatureAppeared as seen:
            raise bad_value(self.samples, "error", self.absent.row, seen.column, GAP) from None

    def run(self, steps: Iterator[Span], plan: PassPlan) -> Tally:
        accumulator = self.accumulator(self.dtype, plan)
        for tile in self.tiles(steps, plan):
            self.add(accumulator, tile)
        return accumulator.result()

    def merge(self, a: Tally, b: Tally) -> Tally:
        return tally.merge(a, b, self.preparation.missing)

    def at_best_speed(self, session: Session) -> "TallyPass":
        """With memory spent on speed, where there is enough."""
        if self.samples.source.is_sparse:
            return self._compiled_if_faster(session)
        # Adding up a wide product costs as much as many rows do. Under a tight limit, though, the
        # memory is better spent on another worker.
        is_ample = (session.running.memory_limit or _AMPLE_MEMORY) >= _AMPLE_MEMORY
        return replace(self, tile_bytes=2 * TILE_BYTES) if is_ample and self.width > 256 else self

    def _compiled_if_faster(self, session: Session) -> "TallyPass":
        """With the compiled kernel, where it is installed, fits, and repays its import."""
        if not _has_numba():
            return self
        faster = replace(self, compiled=True)
        saved = (self._product_seconds() - faster._product_seconds()) * self.samples.shape[0]
        try:
            session.plan(faster)
        except MemoryLimitError:
            return self
        return faster if saved > _NUMBA_SECONDS else self


def _has_numba() -> bool:
    return importlib.util.find_spec("numba") is not None


def _is_compiled_yet() -> bool:
    return "streampca.numerics.compiled" in sys.modules


@dataclass(frozen=True)
class CensusPass(RowPass[Census]):
    name = "census pass"
    result_type = Census

    def cost(self) -> Cost:
        whole = self.samples.shape[1]
        rows = max(1, min(2**14, 2**19 // whole))
        return Cost(rows, 40 * whole, 4e-9 * whole, 40 * whole, 80 * whole)

    def run(self, steps: Iterator[Span], plan: PassPlan) -> Census:
        censuses = (
            Census.of(
                t.values if isinstance(t.values, np.ndarray) else t.values.toarray(), t.weights
            )
            for t in self.tiles(steps, plan)
        )
        return reduce(add, censuses, Census.of(np.empty((0, self.samples.shape[1])), None))

    def merge(self, a: Census, b: Census) -> Census:
        return a + b
