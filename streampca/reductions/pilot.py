"""The scatter pass in both precisions at once, to measure the error of float32 on a few rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from streampca.engine.planning import Capacity, PassPlan, plan_pass
from streampca.numerics import tally
from streampca.numerics.tally import Tally
from streampca.reductions.extent import Extent
from streampca.reductions.rows import RowReduction
from streampca.reductions.tallying import TallyAccumulator, scatter_cost
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT32, FLOAT64, ROWS, Span

PILOT_ROWS = 1024


@dataclass(frozen=True)
class Both:
    """The same rows, with float32 and with float64 products."""

    rough: Tally
    exact: Tally
    STORED = "rough", "exact"


@dataclass(frozen=True)
class PilotReduction(RowReduction[Both]):
    """Its tiles are float32."""

    preparation: Preparation
    result_type = Both

    def run(self, spans: Iterator[Span], plan: PassPlan) -> Both:
        start = partial(TallyAccumulator, self.preparation, is_survey=False, threads=plan.threads)
        rough, exact = start(), start()
        with self.tiles(spans, plan) as tiles:
            for tile in tiles:
                exact.add(replace(tile, values=tile.values.copy(), precision=FLOAT64, room=None))
                rough.add(tile)
        return Both(rough.result(), exact.result())

    def merge(self, a: Both, b: Both) -> Both:
        join = self.preparation.missing.join
        return Both(tally.merge(a.rough, b.rough, join), tally.merge(a.exact, b.exact, join))


def plan_pilot(extent: Extent, capacity: Capacity) -> PassPlan:
    one = scatter_cost(extent, FLOAT32, capacity)
    cost = replace(
        one,
        tile_lines=min(one.tile_lines, PILOT_ROWS),
        tile_line_bytes=2 * one.tile_line_bytes + 8 * extent.n_features,
        partial_bytes=2 * one.partial_bytes,
        worker_bytes=2 * one.worker_bytes,
        kept_bytes=2 * one.partial_bytes,
    )
    return plan_pass("pilot pass", extent.layout(ROWS), cost, capacity)
