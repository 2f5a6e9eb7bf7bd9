"""A whole fit: the passes that the steps need first, then the solver that was chosen."""

import logging
from dataclasses import replace

from streampca.engine.session import Session
from streampca.numerics.census import Census
from streampca.numerics.spectrum import Frame
from streampca.options import FitOptions
from streampca.passes.census import CensusPass, plan_census
from streampca.passes.extent import Extent
from streampca.passes.tallying import TallyPass, plan_survey
from streampca.planning.plan import Capacity, PassPlan, Stage, together
from streampca.prepare.step import Look
from streampca.solvers.arithmetic import Arithmetic, Imprecise
from streampca.solvers.choice import SOLVERS, Choice
from streampca.solvers.problem import Problem, Solution
from streampca.types import FLOAT64

log = logging.getLogger("streampca")


def plan_fit(
    problem: Problem, choice: Choice, options: FitOptions, capacity: Capacity
) -> list[Stage]:
    extent, goal = problem.extent, problem.goal
    arithmetic = Arithmetic.of(choice.precision, options)
    return together(
        lambda: [_plan_look(look, extent, capacity) for look in extent.preparation.looks.values()],
        lambda: SOLVERS[choice.solver].plan(extent, goal, arithmetic, capacity),
    )


def fit(
    session: Session, problem: Problem, choice: Choice, options: FitOptions
) -> tuple[Solution, list[str]]:
    """The solution, and any doubts about it."""
    checkpoint, solve = session.checkpoint, SOLVERS[choice.solver].solve
    if (solution := checkpoint.get("solution", Solution)) is None:
        looks = problem.preparation.looks
        for position, look in looks.items():
            problem = _learned(session, problem, position, look)
        arithmetic = Arithmetic.of(choice.precision, options)
        while solution is None:
            try:
                solution = solve(session, problem, arithmetic)
            except Imprecise:
                log.debug("float32 products are not accurate enough here; using float64")
                arithmetic = replace(arithmetic, dtype=FLOAT64, doubt="")
                checkpoint.drop("float32")
                checkpoint.put("choice", replace(choice, precision="float64"))
        checkpoint.drop("float", *(look.key for look in looks.values()))
        checkpoint.put("solution", solution)
        return solution, checkpoint.put("doubts", arithmetic.doubt).splitlines()
    return solution, (checkpoint.get("doubts", str) or "").splitlines()


def _plan_look(look: Look, extent: Extent, capacity: Capacity) -> PassPlan:
    if look.at is Census:
        return plan_census(extent, capacity)
    return plan_survey(look.key, extent, FLOAT64, capacity)


def _learned(session: Session, problem: Problem, position: int, look: Look) -> Problem:
    """With the step at this position ready to be applied."""
    samples, goal, preparation = problem.samples, problem.goal, problem.preparation
    stage, steps = _plan_look(look, problem.extent, session.capacity), [*preparation.steps]
    found: Census | Frame
    if look.at is Census:
        found = session.sweep(CensusPass(look.key, samples, FLOAT64), stage)
        columns = preparation.columns
    else:
        before = replace(preparation, steps=preparation.steps[:position])
        tally = session.sweep(TallyPass(look.key, samples, FLOAT64, before), stage)
        found, columns = goal.frame(tally), tally.columns
    steps[position], columns = steps[position].learn(found, columns, preparation.n_features)
    if (scale := steps[position].deviations) is not None:
        goal = replace(goal, scale=scale)
    return Problem(samples, replace(preparation, columns=columns, steps=tuple(steps)), goal)
