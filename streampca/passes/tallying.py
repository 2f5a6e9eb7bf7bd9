"""Pass one: the moments of the prepared rows, as a whole scatter matrix or only its diagonal."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from streampca.errors import MemoryLimitError
from streampca.numerics import scatter, tally
from streampca.numerics.moments import FOLD_TILES, MomentsAccumulator
from streampca.numerics.scatter import CompiledScatter, Scatter
from streampca.numerics.tally import Tally
from streampca.numerics.tiles import Tile
from streampca.passes.extent import TILE_BYTES, Extent, flops
from streampca.passes.rows import RowPass
from streampca.planning.plan import Capacity, Cost, PassPlan, plan_pass
from streampca.prepare.preparation import Preparation
from streampca.types import FLOAT32, FLOAT64, ROWS, DType, Span

_NUMBA_SECONDS = 1.0


@dataclass(frozen=True)
class TallyPass(RowPass[Tally]):
    """Without a kernel, it keeps only each feature's mean and variance: a survey."""

    preparation: Preparation
    kernel: type[Scatter] | None = None
    result_type = Tally

    def run(self, spans: Iterator[Span], plan: PassPlan) -> Tally:
        total = TallyAccumulator(self.preparation, self.kernel, plan.threads)
        with self.tiles(spans, plan) as tiles:
            for tile in tiles:
                total.add(tile)
        return total.result()

    def merge(self, a: Tally, b: Tally) -> Tally:
        return tally.merge(a, b, self.preparation.missing.join)


class TallyAccumulator:
    """Prepares raw tiles and adds them up, settling on the features to keep as it goes."""

    def __init__(self, wanted: Preparation, kernel: type[Scatter] | None, threads: int = 1) -> None:
        self._wanted = self._current = wanted
        self._kernel, self._threads = kernel, threads
        self._closed = Tally.empty(diagonal=kernel is None)
        self._open: MomentsAccumulator | None = None
        self._n_rows = self._n_dropped = 0

    def add(self, tile: Tile) -> None:
        """The tile is overwritten."""
        rule, n_rows = self._wanted.missing, len(tile.rows)
        # Where any gap ends the job, centring can watch for one, which spares reading the tile.
        check = partial(self._wanted.apply, tile) if self._wanted.only_refuses_gaps else None
        gaps = None if check else tile.gaps()
        so_far = None if self._open is None else self._current.columns
        kept = rule.features_to_keep(gaps, self._wanted.columns, so_far)
        if self._open is None or len(kept) != len(self._current.columns):
            self.result()
            self._current = replace(self._wanted, columns=kept)
            matrix = None if self._kernel is None else self._kernel(len(kept), self._threads)
            self._open = MomentsAccumulator(len(kept), matrix)
        if gaps is not None:
            rule.close(tile, gaps, kept)
        if not check:
            self._current.apply(tile)
        self._n_rows += len(tile.rows)
        self._n_dropped += n_rows - len(tile.rows)
        self._open.add(tile, check)

    def result(self) -> Tally:
        if self._open is not None:
            last = Tally(self._current.columns, self._open.result(), self._n_rows, self._n_dropped)
            self._closed = tally.merge(self._closed, last, self._wanted.missing.join)
            self._open, self._n_rows, self._n_dropped = None, 0, 0
        return self._closed


def plan_survey(name: str, extent: Extent, dtype: DType, capacity: Capacity) -> PassPlan:
    # float32 sums of squares stay accurate over this few rows.
    rows = extent.tile_rows(dtype, 16, most=128 if dtype == FLOAT32 else 2**14)
    cost = _centring_cost(extent, dtype, rows, 40 * extent.width, 120 * extent.width)
    return plan_pass(name, extent.layout(ROWS), cost, capacity)


def plan_scatter(
    name: str, extent: Extent, dtype: DType, kernel: type[Scatter], capacity: Capacity
) -> PassPlan:
    cost = scatter_cost(extent, dtype, kernel, capacity)
    return plan_pass(name, extent.layout(ROWS), cost, capacity)


def scatter_cost(extent: Extent, dtype: DType, kernel: type[Scatter], capacity: Capacity) -> Cost:
    width = extent.width
    matrix, scratch = 8 * width**2, scatter.scratch_bytes(width, dtype)
    # Adding up a wide product costs as much as many rows do. Under a tight limit, though, the
    # memory is better spent on another worker.
    size = TILE_BYTES * (2 if width > 256 and not capacity.is_tight else 1)
    working = scratch + 8 * width * (5 * FOLD_TILES + 16)
    if extent.preparation.missing.drops:
        working += 2 * matrix
    if extent.is_sparse:
        working += 8 * width * scatter.DENSIFIED_ROWS
    rows = extent.tile_rows(dtype, 1024, size, most=2**17)
    cost = _centring_cost(extent, dtype, rows, matrix + 32 * width, working)
    return replace(
        cost,
        line_seconds=cost.line_seconds + _product_seconds(extent, dtype, kernel),
        shared_bytes=kernel.loading_bytes(),
        thread_bytes=scratch + 2**23 if width > scatter.PANEL else 0,
    )


def fastest_kernel(extent: Extent, capacity: Capacity) -> type[Scatter]:
    """The compiled one where it is installed, fits, and repays its import."""
    if extent.is_sparse and CompiledScatter.is_installed():
        plain, compiled = (_product_seconds(extent, FLOAT64, k) for k in (Scatter, CompiledScatter))
        if (plain - compiled) * extent.n_rows > _NUMBA_SECONDS:
            with suppress(MemoryLimitError):
                plan_scatter("", extent, FLOAT64, CompiledScatter, capacity)
                return CompiledScatter
    return Scatter


def _centring_cost(extent: Extent, dtype: DType, rows: int, result: int, working: int) -> Cost:
    """Centring copies up to 128 rows of a dense tile."""
    share = 0 if extent.is_sparse else min(1.0, 128 / rows)
    line_bytes = extent.preparing_bytes(dtype) + int(extent.width * dtype.itemsize * share)
    seconds, crossed = 1e-9 * extent.entries * dtype.itemsize / 4, extent.regression_bytes
    return Cost(rows, line_bytes, seconds, result + crossed, working + 2 * crossed, 0, 4 * crossed)


def _product_seconds(extent: Extent, dtype: DType, kernel: type[Scatter]) -> float:
    if extent.density > kernel.densify_above:
        return extent.width**2 / flops(dtype)
    # Each tile also walks the matrix, which at large d costs more than its products do.
    cells = extent.width**2 / extent.tile_rows(dtype, 1)
    return kernel.sparse_seconds((extent.density * extent.width) ** 2, cells)
