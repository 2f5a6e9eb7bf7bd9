"""What a solver offers, and the pass for moments that each begins with."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from streampca.engine.planning import Capacity, PassPlan, Stage
from streampca.engine.session import Session
from streampca.numerics.tally import Tally
from streampca.reductions.extent import Extent
from streampca.reductions.tallying import TallyReduction, plan_survey
from streampca.solvers.arithmetic import Arithmetic
from streampca.solvers.problem import Goal, Problem, Solution
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT64

_FLOAT32_COMPONENTS = 128  # more than these seldom lie within a factor of 100
_MOST_CANCELLED = 1e6


class Solver(NamedTuple):
    """`plan` lists each pass as often as it is expected to run, and refuses what cannot fit.

    `suits_float32` is an early guess from the count of components; `Arithmetic` has the last word.
    """

    plan: Callable[[Extent, Goal, Arithmetic, Capacity], list[Stage]]
    solve: Callable[[Session, Problem, Arithmetic], Solution]
    could_win: Callable[[Extent], bool] = lambda extent: True  # whether `auto` should plan it
    suits_float32: Callable[[Extent, int], bool] = lambda _, count: count <= _FLOAT32_COMPONENTS


def survey(session: Session, problem: Problem, arithmetic: Arithmetic) -> tuple[Problem, Tally]:
    """The means and variances, and the features to keep."""
    goal = problem.goal
    is_scaled = goal.options["standardize"] or goal.weights is not None
    key = f"{FLOAT64 if is_scaled else arithmetic.dtype} survey pass"  # as checkpoints have it
    job = TallyReduction(key, problem.samples, FLOAT64, problem.preparation)
    stage = plan_survey("survey pass", problem.extent, session.capacity)
    preparation, tally = tallied(session, job, stage)
    arithmetic.vouch_for_range(tally)
    return replace(problem, preparation=preparation), tally


def tallied(session: Session, job: TallyReduction, stage: PassPlan) -> tuple[Preparation, Tally]:
    """Where settling cancels too many digits, dense rows are read again and changed one by one."""
    preparation, tally = job.preparation.settled(session.sweep(job, stage))
    if tally.cancelled is None or job.samples.source.is_sparse:
        return preparation, tally
    if (tally.cancelled > _MOST_CANCELLED * tally.moments.squares).any():
        del tally
        again = replace(job, key=f"{job.key} again", preparation=preparation)
        preparation, tally = preparation.settled(session.sweep(again, stage))
    return preparation, tally
