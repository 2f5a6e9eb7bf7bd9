"""Pass one: the moments of the prepared rows, as a whole scatter matrix or only its diagonal."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from streampca.engine.planning import Capacity, Cost, PassPlan, plan_pass
from streampca.numerics import scatter, tally
from streampca.numerics.moments import FOLD_TILES, MomentsAccumulator
from streampca.numerics.scatter import Scatter
from streampca.numerics.tally import Tally
from streampca.numerics.tiles import Tile
from streampca.reductions.extent import TILE_BYTES, Extent, flops
from streampca.reductions.rows import RowReduction
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT64, ROWS, DType, Floats, Span


@dataclass(frozen=True)
class TallyReduction(RowReduction[Tally]):
    """A survey keeps only each feature's mean and variance."""

    preparation: Preparation
    is_survey: bool = True
    probes: Floats | None = None  # for `Scatter`, over all the input features
    result_type = Tally

    def run(self, spans: Iterator[Span], plan: PassPlan) -> Tally:
        total = TallyAccumulator(self.preparation, self.is_survey, plan.threads, self.probes)
        with self.tiles(spans, plan, self.preparation) as tiles:
            for tile in tiles:
                total.add(tile)
        return total.result()

    def merge(self, a: Tally, b: Tally) -> Tally:
        return tally.merge(a, b, self.preparation.missing.join)


class TallyAccumulator:
    """Prepares raw tiles and adds them up, settling on the features to keep as it goes."""

    def __init__(
        self, wanted: Preparation, is_survey: bool, threads: int = 1, probes: Floats | None = None
    ) -> None:
        self._wanted = self._current = wanted
        self._is_survey, self._threads, self._probes = is_survey, threads, probes
        self._closed = Tally.empty(diagonal=is_survey)
        self._open: MomentsAccumulator | None = None
        self._n_rows = self._n_dropped = 0

    def add(self, tile: Tile) -> None:
        """The tile is overwritten."""
        wanted, rule, n_rows = self._wanted, self._wanted.missing, len(tile.rows)
        gaps = None
        if not wanted.only_refuses_gaps or len(wanted.columns) < wanted.n_features:
            wanted.widen(tile)
            gaps = tile.gaps()
        so_far = None if self._open is None else self._current.columns
        kept = rule.features_to_keep(gaps, self._wanted.columns, so_far)
        if self._open is None or len(kept) != len(self._current.columns):
            self.result()
            self._current = replace(self._wanted, columns=kept)
            probes = None if self._probes is None else self._probes[:, kept]
            matrix = None if self._is_survey else Scatter(len(kept), self._threads, probes)
            self._open = MomentsAccumulator(len(kept), matrix)
        if gaps is not None:
            rule.close(tile, gaps, kept)
        self._current.apply(tile)
        self._n_rows += len(tile.rows)
        self._n_dropped += n_rows - len(tile.rows)
        self._open.add(tile)

    def result(self) -> Tally:
        if self._open is not None:
            last = Tally(self._current.columns, self._open.result(), self._n_rows, self._n_dropped)
            self._closed = tally.merge(self._closed, last, self._wanted.missing.join)
            self._open, self._n_rows, self._n_dropped = None, 0, 0
        return self._closed


def plan_survey(name: str, extent: Extent, capacity: Capacity) -> PassPlan:
    rows = extent.tile_rows(FLOAT64, 8, TILE_BYTES // 2)
    cost = _centring_cost(extent, FLOAT64, rows, 40 * extent.width, 120 * extent.width)
    return plan_pass(name, extent.layout(ROWS), cost, capacity)


def plan_scatter(name: str, extent: Extent, dtype: DType, capacity: Capacity) -> PassPlan:
    return plan_pass(name, extent.layout(ROWS), scatter_cost(extent, dtype, capacity), capacity)


def scatter_cost(extent: Extent, dtype: DType, capacity: Capacity) -> Cost:
    width = extent.width
    matrix, scratch = 8 * width**2, scatter.scratch_bytes(width, dtype)
    # Adding up a wide product costs as much as many rows do. Under a tight limit, though, the
    # memory is better spent on another worker.
    size = TILE_BYTES * (2 if width > 256 and not capacity.is_tight else 1)
    working = scratch + 8 * width * (5 * FOLD_TILES + 16)
    if extent.preparation.missing.drops:
        working += 2 * matrix
    if extent.is_sparse:
        working += 8 * width * scatter.DENSIFIED_ROWS + 40 * scatter.BATCH_ENTRIES
    rows = extent.tile_rows(dtype, 1024, size, most=2**17)
    cost = _centring_cost(extent, dtype, rows, matrix + 32 * width, working)
    return replace(
        cost,
        line_seconds=cost.line_seconds + _product_seconds(extent, dtype),
        thread_bytes=scratch + 2**23 if width > scatter.PANEL else 0,
    )


def _centring_cost(extent: Extent, dtype: DType, rows: int, result: int, working: int) -> Cost:
    """Centring copies up to 128 rows of a dense tile."""
    share = 0 if extent.is_sparse else min(1.0, 128 / rows)
    line_bytes = extent.preparing_bytes(dtype) + int(extent.width * dtype.itemsize * share)
    seconds, crossed = 1e-9 * extent.entries * dtype.itemsize / 4, extent.regression_bytes
    return Cost(rows, line_bytes, seconds, result + crossed, working + 2 * crossed, 0, 4 * crossed)


def _product_seconds(extent: Extent, dtype: DType) -> float:
    if extent.density > scatter.DENSIFY_ABOVE:
        return extent.width**2 / flops(dtype)
    # Each tile also walks the matrix, which at large d costs more than its products do.
    cells = extent.width**2 / extent.tile_rows(dtype, 1)
    return scatter.sparse_seconds((extent.density * extent.width) ** 2, cells)
