"""The sizing table in docs/clusters.md is what the plan says."""

from pathlib import Path

import numpy as np

import streampca
from streampca.engine.planning import Capacity, format_size
from streampca.reductions.tallying import TallyReduction
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT64, ceil_div


def table_rows():
    samples = streampca.open_source(np.broadcast_to(np.float32(0), (10**9, 2000)))
    scatter = TallyReduction("", samples, Preparation.none(2000), FLOAT64, is_survey=False)
    for workers in (1, 100, 1000):
        capacity = Capacity(workers, memory=4 * 10**9, worker_memory=10**9)
        plan = scatter.plan(capacity)
        seconds = plan.seconds / plan.workers
        cells = [
            f"{plan.workers:,}",
            f"{ceil_div(samples.shape[0], plan.round_lines):,}",
            format_size(plan.worker_peak_bytes),
            format_size(plan.peak_bytes),
            f"{seconds / 60:,.0f} min",
            f"{4 * np.prod(samples.shape) / seconds / 1e9:.2f} GB/s",
        ]
        yield f"| {' | '.join(cells)} |"


def test_the_sizing_table():
    assert "\n".join(table_rows()) in (Path(__file__).parents[2] / "docs/clusters.md").read_text()
