"""The conditions of --select that take a pass: on what is counted in the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.data import naming
from streampca.data.conditions import Condition
from streampca.data.data import Data
from streampca.data.picked import Picked
from streampca.engine.plan import Plan
from streampca.engine.planning import PassPlan, Stage, together
from streampca.engine.run import Run
from streampca.errors import InputError, MemoryLimitError
from streampca.reductions.counts import CountingReduction
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT64, Floats


def plan_opening(run: Run, data: Any) -> Plan[Data]:
    """For `open_source`."""
    samples, _ = within_counts(run, run.open(data))
    return Plan(lambda: (samples, {}))


def conditions(run: Run, names: tuple[str, ...]) -> tuple[Condition, ...]:
    return tuple(c for c in map(Condition.of, run.options["select"] or ()) if c.name in names)


def within_counts(
    run: Run,
    samples: Data,
    by_feature: bool = True,
    plan_rest: Callable[[], Sequence[Stage]] = list,
) -> tuple[Data, list[PassPlan]]:
    """Samples go first, and features are counted in those that stay. A dry run keeps them all.

    If the pass does not fit in memory, the refusal also covers what `plan_rest` would need.
    """
    on_samples = conditions(run, naming.SAMPLE_COUNTS)
    on_features = conditions(run, naming.FEATURE_COUNTS * by_feature)
    n_rows, width = samples.shape
    if not (n_rows and (on_samples or on_features)):
        return samples, []
    raw = replace(samples, weights=None, covariates=None)
    counting = CountingReduction("counting pass", raw, Preparation.none(width), FLOAT64, on_samples)
    try:
        stage = counting.plan(run.capacity)
    except MemoryLimitError:
        together(partial(counting.plan, run.capacity), plan_rest)
        raise
    if run.caller.dry_run:
        return samples, [stage]

    counts = run.reduce(counting)
    if on_samples:
        picked = Picked(n_rows, counts.bits)
        _refuse_nothing(picked, on_samples, counts.ranges)
        samples = samples.take(picked)
    if on_features:
        kept = np.all([condition.holds(counts.nonzero) for condition in on_features], axis=0)
        picked, ends = Picked.at(width, [np.flatnonzero(kept)]), np.sort(counts.nonzero)[[0, -1]]
        _refuse_nothing(picked, on_features, np.tile(ends, (len(on_features), 1)))
        samples = samples.take(columns=np.flatnonzero(kept))
    return samples, [stage]


def _refuse_nothing(picked: Picked, asked: tuple[Condition, ...], ranges: Floats) -> None:
    if not picked.size:
        found = {
            f"{c.name} runs from {a:g} to {b:g}" for c, (a, b) in zip(asked, ranges, strict=True)
        }
        texts = " and ".join(condition.text for condition in asked)
        raise InputError(f"--select {texts} leaves nothing; {', and '.join(sorted(found))}")
