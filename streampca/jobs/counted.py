"""The conditions of --select that take a pass: on what is counted in the data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.data import counts
from streampca.data.conditions import Condition
from streampca.data.data import Data
from streampca.data.picked import Picked
from streampca.engine.plan import Plan
from streampca.engine.planning import PassPlan, Stage, together
from streampca.engine.reduction import Reduction
from streampca.engine.run import Run
from streampca.errors import InputError, MemoryLimitError
from streampca.reductions.calls import CallCounting, calls_of
from streampca.reductions.counts import CountingReduction, Counts
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT64, Floats


def plan_opening(run: Run, data: Any) -> Plan[Data]:
    """The plan of `open_source`, whose only passes are those that --select needs."""
    samples, _ = within_counts(run, run.open(data))
    return Plan(lambda: (samples, {}))


def conditions(run: Run, side: str) -> tuple[Condition, ...]:
    """The conditions of --select on counts in the "samples", or in the "features"."""
    asked = map(Condition.of, run.options["select"] or ())
    return tuple(condition for condition in asked if counts.side_of(condition.name) == side)


def within_counts(
    run: Run,
    samples: Data,
    by_feature: bool = True,
    plan_rest: Callable[[], Sequence[Stage]] = list,
) -> tuple[Data, list[PassPlan]]:
    """The data that meet the conditions on counts, and the passes that found them.

    Samples go first, and features are counted in those that stay. A dry run keeps them all.
    If the pass does not fit in memory, the refusal also covers what `plan_rest` would need.
    """
    on_samples = conditions(run, "samples")
    on_features = conditions(run, "features") if by_feature else ()
    stages = list[PassPlan]()

    def narrowed(
        counted: Data, on_samples: tuple[Condition, ...], on_features: tuple[Condition, ...]
    ) -> Data:
        """`samples`, where the conditions hold in `counted`, which has the same rows."""
        if not (samples.shape[0] and (on_samples or on_features)):
            return samples
        name = "counting pass" if counted is samples else "share pass"
        counting = _reduction(name, counted, on_samples, on_features)
        try:
            stages.append(counting.plan(run.capacity))
        except MemoryLimitError:
            together(partial(counting.plan, run.capacity), plan_rest)
            raise
        if run.caller.dry_run:
            return samples
        return _kept(samples, run.reduce(counting), on_samples, on_features)

    if samples.with_every_name:  # a share may be of the very features that are left out
        shares = tuple(condition for condition in on_samples if counts.is_share(condition.name))
        on_samples = tuple(condition for condition in on_samples if condition not in shares)
        samples = narrowed(samples.with_every_name, shares, ())
    return narrowed(samples, on_samples, on_features), stages


def _reduction(
    name: str, samples: Data, on_samples: tuple[Condition, ...], on_features: tuple[Condition, ...]
) -> Reduction[Any]:
    raw = replace(samples, weights=None, covariates=None)
    untouched = Preparation.none(samples.shape[1])
    shares = filter(counts.is_share, (condition.name for condition in on_samples))
    named = {share: counts.named_columns(share, samples.features) for share in shares}
    sums = counts.sums_for(condition.name for condition in on_features)
    if calls_of(raw) and not on_samples:
        return CallCounting(name, raw, untouched, Counts.of_calls)
    return CountingReduction(name, raw, untouched, FLOAT64, on_samples, named, sums)


def _kept(
    samples: Data,
    found: Counts,
    on_samples: tuple[Condition, ...],
    on_features: tuple[Condition, ...],
) -> Data:
    if on_samples:
        if not (picked := Picked(samples.shape[0], found.bits)).size:
            raise _nothing_left(on_samples, found.ranges)
        samples = samples.take(picked)
    if not on_features:
        return samples
    sums = {**found.sums, "values": np.full(samples.shape[1], float(samples.shape[0]))}
    labels = [counts.counted(condition.name, sums.__getitem__) for condition in on_features]
    kept = np.all([*map(Condition.holds, on_features, labels)], axis=0)
    if not kept.any():
        ranges = np.array([[np.fmin.reduce(own), np.fmax.reduce(own)] for own in labels])
        raise _nothing_left(on_features, ranges)
    return samples.take(columns=np.flatnonzero(kept))


def _nothing_left(asked: tuple[Condition, ...], ranges: Floats) -> InputError:
    found = {f"{c.name} runs from {a:g} to {b:g}" for c, (a, b) in zip(asked, ranges, strict=True)}
    texts = " and ".join(condition.text for condition in asked)
    return InputError(f"--select {texts} leaves nothing; {', and '.join(sorted(found))}")
