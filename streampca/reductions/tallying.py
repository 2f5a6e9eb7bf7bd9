"""Pass one: the moments of the prepared rows, as a whole scatter matrix or only its diagonal."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from streampca.engine.planning import Capacity, Cost, PassPlan
from streampca.engine.run import Run
from streampca.numerics import scatter, tally
from streampca.numerics.moments import FOLD_TILES, MomentsAccumulator
from streampca.numerics.scatter import Scatter
from streampca.numerics.tally import Tally
from streampca.numerics.tiles import Tile
from streampca.reductions.extent import TILE_BYTES, Extent, flops
from streampca.reductions.rows import RowReduction
from streampca.types import FLOAT32, FLOAT64, DType, Floats

if TYPE_CHECKING:
    from streampca.reductions.calls import CallCounting
    from streampca.steps.preparation import Preparation

PILOT_ROWS = 1024
_MOST_CANCELLED = 1e6


@dataclass(frozen=True)
class TallyReduction(RowReduction[Tally]):
    """The count, mean and scatter matrix. A survey keeps only each feature's mean and variance."""

    is_survey: bool = True
    probes: Floats | None = None  # for `Scatter`, over all the input features

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        return survey_cost(extent) if self.is_survey else scatter_cost(extent, self.dtype, capacity)

    def cache_key(self, member: int) -> tuple[Any, ...] | None:
        if self.probes is not None:
            return None
        return self.identity(member, self.preparation.label_names)

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> Tally:
        total = TallyAccumulator(self.preparation, self.is_survey, plan.threads, self.probes)
        for tile in tiles:
            total.add(tile)
        return total.result()

    def merge(self, a: Tally, b: Tally) -> Tally:
        return tally.merge(a, b, self.preparation.missing.join)


@dataclass(frozen=True)
class PilotReduction(RowReduction[tuple[Tally, Tally]]):
    """The scatter with float32 and with float64 products, to measure the error on a few rows."""

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        one = scatter_cost(extent, FLOAT32, capacity)
        return replace(
            one,
            tile_lines=min(one.tile_lines, PILOT_ROWS),
            tile_line_bytes=2 * one.tile_line_bytes + 8 * extent.n_features,
            partial_bytes=2 * one.partial_bytes,
            worker_bytes=2 * one.worker_bytes,
            kept_bytes=2 * one.partial_bytes,
        )

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> tuple[Tally, Tally]:
        rough = TallyAccumulator(self.preparation, is_survey=False, threads=plan.threads)
        exact = TallyAccumulator(self.preparation, is_survey=False, threads=plan.threads)
        for tile in tiles:
            exact.add(replace(tile, values=tile.values.copy(), precision=FLOAT64, room=None))
            rough.add(tile)
        return rough.result(), exact.result()

    def merge(self, a: tuple[Tally, Tally], b: tuple[Tally, Tally]) -> tuple[Tally, Tally]:
        join = self.preparation.missing.join
        return tally.merge(a[0], b[0], join), tally.merge(a[1], b[1], join)


def prepared_tally(
    run: Run, reduction: "TallyReduction | CallCounting"
) -> "tuple[Preparation, Tally]":
    """The moments of what PCA is to see, and the preparation with any regression fitted.

    Where the regression cancels too many digits, dense rows are read again, as residuals.
    """
    preparation, found = reduction.preparation.after_pass(run.reduce(reduction))
    if found.cancelled is None or reduction.samples.source.is_sparse:
        return preparation, found
    if (found.cancelled > _MOST_CANCELLED * found.moments.squares).any():
        del found
        again = replace(reduction, preparation=preparation)
        preparation, found = preparation.after_pass(run.reduce(again))
    return preparation, found


class TallyAccumulator:
    """Prepares raw tiles and adds them up. Gaps may change the features to keep as it goes."""

    def __init__(
        self, wanted: "Preparation", is_survey: bool, threads: int = 1, probes: Floats | None = None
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
        rule.confirm(tile)
        if not wanted.only_refuses_gaps:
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


def survey_cost(extent: Extent) -> Cost:
    rows = extent.tile_rows(FLOAT64, 8, TILE_BYTES // 2)
    return _centring_cost(extent, FLOAT64, rows, 40 * extent.width, 120 * extent.width)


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
