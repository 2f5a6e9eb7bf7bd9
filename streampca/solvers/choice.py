"""Choosing the solver and the precision, from what each would cost."""

from dataclasses import dataclass

import numpy as np

from streampca.errors import MemoryLimitError
from streampca.options import FitOptions
from streampca.passes.extent import Extent
from streampca.planning.plan import Capacity, format_size
from streampca.solvers import covariance, gram, krylov
from streampca.solvers.arithmetic import Arithmetic
from streampca.solvers.problem import Goal
from streampca.types import FLOAT32, FLOAT64

SOLVERS = {"covariance": covariance.SOLVER, "gram": gram.SOLVER, "krylov": krylov.SOLVER}
_MUCH_SLOWER = 3.0
_NEGLIGIBLE_SECONDS = 1.0
_FLOAT32_FROM_SECONDS = 0.5


@dataclass(frozen=True)
class Choice:
    """A resumed job keeps it, whatever the machine now offers."""

    solver: str
    reason: str
    precision: str  # to try first
    STORED = "solver", "reason", "precision"


def choose(extent: Extent, goal: Goal, options: FitOptions, capacity: Capacity) -> Choice:
    """By the work on one core, so that the number of workers does not matter."""
    is_free = options["solver"] == "auto"
    seconds: dict[str, float] = {}
    refusals: dict[str, MemoryLimitError] = {}
    for name in SOLVERS if is_free else [options["solver"]]:
        if is_free and not SOLVERS[name].could_win(extent):
            continue
        try:
            stages = SOLVERS[name].plan(extent, goal, Arithmetic(FLOAT64), capacity)
            seconds[name] = sum(stage.seconds for stage in stages)
        except MemoryLimitError as refusal:
            refusals[name] = refusal
        if seconds.get("covariance", np.inf) < _NEGLIGIBLE_SECONDS:
            break
    if not seconds:
        raise min(refusals.values(), key=lambda refusal: refusal.needed)

    name = min(seconds, key=seconds.__getitem__)
    # A single pass is worth more work, unless its matrices leave no room for a second worker's.
    allowance = _MUCH_SLOWER if 2 * covariance.matrix_bytes(extent.width) <= capacity.memory else 1
    if not is_free:
        reason = "it was asked for"
    elif "covariance" in refusals:
        reason = f"the covariance route needs {format_size(refusals['covariance'].needed)}"
    elif seconds["covariance"] <= allowance * seconds[name] + _NEGLIGIBLE_SECONDS:
        name, reason = "covariance", "it fits in memory and takes one pass"
    else:
        ratio = seconds["covariance"] / seconds[name]
        reason = f"the covariance route would take about {ratio:,.1f} times as long"

    solver, asked = SOLVERS[name], options["precision"]
    pays = (
        seconds[name] > _FLOAT32_FROM_SECONDS
        and options["n_components"] != "auto"  # the noise is a small difference
        and solver.suits_float32(extent, goal.count(extent.n_rows, extent.width))
    )
    is_rough = extent.allows_float32 and (asked == "float32" or (asked == "auto" and pays))
    try:
        if is_rough:
            solver.plan(extent, goal, Arithmetic(FLOAT32), capacity)
    except MemoryLimitError:
        is_rough = False
    return Choice(name, reason, "float32" if is_rough else "float64")
