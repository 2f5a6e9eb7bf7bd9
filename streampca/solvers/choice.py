"""Choosing the solver and the precision, from what each would cost."""

from dataclasses import dataclass

import numpy as np

from streampca.engine.planning import Capacity, Stage, format_size, together
from streampca.engine.session import Session
from streampca.errors import MemoryLimitError
from streampca.options import FitOptions
from streampca.reductions.extent import Extent
from streampca.solvers import counting_noise, covariance, gram, krylov
from streampca.solvers.arithmetic import Arithmetic
from streampca.solvers.problem import Goal, Problem, Solution
from streampca.solvers.solver import Solver
from streampca.types import FLOAT32, FLOAT64


def _with_noise_test(solver: Solver) -> Solver:
    def plan(extent: Extent, goal: Goal, arithmetic: Arithmetic, capacity: Capacity) -> list[Stage]:
        return together(
            lambda: solver.plan(extent, goal, arithmetic, capacity),
            lambda: counting_noise.plan(extent, goal, capacity),
        )

    def solve(session: Session, problem: Problem, arithmetic: Arithmetic) -> Solution:
        return counting_noise.trimmed(session, problem, solver.solve(session, problem, arithmetic))

    return solver._replace(plan=plan, solve=solve)


SOLVERS = {
    "covariance": _with_noise_test(covariance.SOLVER),
    "gram": _with_noise_test(gram.SOLVER),
    "krylov": _with_noise_test(krylov.SOLVER),
}
_MUCH_SLOWER = 3.0
_NEGLIGIBLE_SECONDS = 1.0
_FLOAT32_FROM_SECONDS = 0.5
_NEGLIGIBLE_BYTES = 2**26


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
    matrices = covariance.matrix_bytes(extent.width)
    is_oversized = matrices > _NEGLIGIBLE_BYTES and 4 * extent.n_rows < extent.width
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
    elif seconds["covariance"] <= allowance * seconds[name] + _NEGLIGIBLE_SECONDS:
        name, reason = "covariance", "it fits in memory and takes one pass"
        if is_oversized and seconds.get("gram", np.inf) < seconds["covariance"]:
            name, reason = "gram", f"the covariance route's matrices take {format_size(matrices)}"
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
