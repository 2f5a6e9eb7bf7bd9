"""Choosing the solver and the precision, from what each would cost."""

from dataclasses import dataclass, replace

import numpy as np

from streampca.engine.planning import Capacity, format_size
from streampca.errors import MemoryLimitError
from streampca.options import Fitting
from streampca.solvers import covariance, gram, krylov
from streampca.solvers.problem import Problem
from streampca.types import FLOAT32

SOLVERS = {"covariance": covariance, "gram": gram, "krylov": krylov}
"""Each has `plan`, which lists the passes it expects and refuses what cannot fit; and `solve`."""

_FLOAT32_COMPONENTS = 128  # more than these seldom lie within a factor of 100
_MUCH_SLOWER = 3.0
_NEGLIGIBLE_SECONDS = 1.0
_FLOAT32_FROM_SECONDS = 0.5
_NEGLIGIBLE_BYTES = 2**23


@dataclass(frozen=True)
class Choice:
    """The solver to use, why, and in which precision."""

    solver: str
    reason: str
    precision: str  # to try first


def choose(problem: Problem, options: Fitting, capacity: Capacity) -> Choice:
    """By the work on one core, so that the number of workers does not matter."""
    extent, is_free = problem.extent, options["solver"] == "auto"
    matrices = covariance.matrix_bytes(extent.width)
    is_oversized = matrices > _NEGLIGIBLE_BYTES and 4 * extent.n_rows < extent.width
    seconds: dict[str, float] = {}
    refusals: dict[str, MemoryLimitError] = {}
    for name in SOLVERS if is_free else [options["solver"]]:
        if is_free and name == "gram" and extent.n_rows >= extent.width:
            continue  # it cannot win, and planning it reads every index of a CSR matrix
        try:
            stages = SOLVERS[name].plan(problem, capacity)
            seconds[name] = sum(stage.seconds for stage in stages)
        except MemoryLimitError as refusal:
            refusals[name] = refusal
        if seconds.get("covariance", np.inf) < _NEGLIGIBLE_SECONDS and not is_oversized:
            break
    if not seconds:
        raise min(refusals.values(), key=lambda refusal: refusal.needed)

    name = min(seconds, key=seconds.__getitem__)
    # A single pass is worth more work, unless its matrices leave no room for a second worker's.
    allowance = _MUCH_SLOWER if 2 * matrices <= capacity.memory else 1
    if not is_free:
        reason = "it was asked for"
    elif "covariance" in refusals:
        reason = f"the covariance route needs {format_size(refusals['covariance'].needed)}"
    elif options["cache"]:
        name, reason = "covariance", "its statistics can be cached"
    elif seconds["covariance"] <= allowance * seconds[name] + _NEGLIGIBLE_SECONDS:
        name, reason = "covariance", "it fits in memory and takes one pass"
        if is_oversized and seconds.get("gram", np.inf) < seconds["covariance"]:
            name, reason = "gram", f"the covariance route's matrices take {format_size(matrices)}"
    else:
        ratio = seconds["covariance"] / seconds[name]
        reason = f"the covariance route would take about {ratio:,.1f} times as long"

    # Only an early guess: the solver's own checks have the last word.
    if name == "covariance":
        suits = covariance.repays_pilot(extent, problem.count)
    else:
        suits = problem.count <= _FLOAT32_COMPONENTS
    # The checks of float32 vouch only for plain variances, and only for today's rows.
    is_exacting = options["n_components"] == "auto" or options["rotate"] or options["cache"]
    asked = options["precision"]
    pays = suits and not is_exacting and seconds[name] > _FLOAT32_FROM_SECONDS
    is_rough = extent.allows_float32 and (asked == "float32" or (asked == "auto" and pays))
    try:
        if is_rough:
            SOLVERS[name].plan(replace(problem, dtype=FLOAT32), capacity)
    except MemoryLimitError:
        is_rough = False
    return Choice(name, reason, "float32" if is_rough else "float64")
