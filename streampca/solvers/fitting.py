"""A whole fit: the passes that the steps need first, then the solver that was chosen."""

import logging
from dataclasses import replace
from functools import partial

import numpy as np

from streampca.engine.planning import Capacity, PassPlan, Stage, together
from streampca.engine.session import Session
from streampca.numerics.census import Census
from streampca.numerics.gapped_regression import NormalEquations, Pairs
from streampca.numerics.spectrum import Frame
from streampca.numerics.tally import Tally
from streampca.options import FitOptions
from streampca.reductions.census import CensusReduction, plan_census
from streampca.reductions.extent import Extent
from streampca.reductions.gapped import GappedReduction, plan_gapped
from streampca.reductions.tallying import TallyReduction, plan_survey
from streampca.solvers.arithmetic import Arithmetic, Imprecise
from streampca.solvers.choice import SOLVERS, Choice
from streampca.solvers.problem import Problem, Solution
from streampca.solvers.solver import tallied
from streampca.steps.step import Look
from streampca.types import FLOAT64

log = logging.getLogger("streampca")


def plan_looks(problem: Problem, capacity: Capacity) -> list[Stage]:
    return together(
        *(partial(_plan_look, problem, at, capacity) for at in problem.preparation.looks)
    )


def plan_solver(problem: Problem, choice: Choice, capacity: Capacity) -> list[Stage]:
    arithmetic = Arithmetic(np.dtype(choice.precision))
    return SOLVERS[choice.solver].plan(problem.extent, problem.goal, arithmetic, capacity)


def fit(
    session: Session, problem: Problem, choice: Choice, options: FitOptions
) -> tuple[Solution, list[str]]:
    """The solution, and any doubts about it."""
    checkpoint, solve = session.checkpoint, SOLVERS[choice.solver].solve
    if (solution := checkpoint.get("solution", Solution)) is None:
        looks = problem.preparation.looks
        for look in looks.values():
            problem = _learned(session, problem, look)
        arithmetic = Arithmetic(np.dtype(choice.precision), options["precision"] == "float32")
        while solution is None:
            try:
                solution = replace(
                    solve(session, problem, arithmetic), passed_over=problem.passed_over
                )
            except Imprecise:
                log.debug("float32 products are not accurate enough here; using float64")
                arithmetic = replace(arithmetic, dtype=FLOAT64, doubt="")
                checkpoint.drop("float32")
                checkpoint.put("choice", replace(choice, precision="float64"))
        checkpoint.drop("float", *(look.key for look in looks.values()))
        checkpoint.put("solution", solution)
        return solution, checkpoint.put("doubts", arithmetic.doubt).splitlines()
    return solution, (checkpoint.get("doubts", str) or "").splitlines()


def _plan_look(problem: Problem, position: int, capacity: Capacity) -> PassPlan:
    look = problem.preparation.looks[position]
    extent = Extent.of(problem.samples, problem.preparation.expected(position or 1))
    if look.at is Census:
        return plan_census(extent, capacity)
    if isinstance(look.at, Pairs):
        extent = Extent.of(problem.samples, problem.preparation.expected(position + 1))
        return plan_gapped(look.key, extent, look.at, capacity)
    return plan_survey(look.key, extent, capacity)


def _learned(session: Session, problem: Problem, look: Look) -> Problem:
    """With the step that needs this look ready to be applied, or gone if it has done all."""
    samples, goal, preparation = problem.samples, problem.goal, problem.preparation
    needed = [(at, each) for at, each in preparation.looks.items() if each.key == look.key]
    if not needed:  # an earlier look has shown that
        return problem
    ((position, look),) = needed
    stage = _plan_look(problem, position, session.capacity)
    steps, columns = [*preparation.steps], preparation.columns
    taken = [at for at in range(position) if steps[at].option() != look.without]
    before = replace(preparation, steps=(*(steps[at] for at in taken), *filter(None, [look.then])))
    found: Census | Tally | Frame | NormalEquations | None
    if look.at is Census:
        found = session.sweep(CensusReduction(look.key, samples, FLOAT64), stage)
    elif isinstance(look.at, Pairs):
        found = session.sweep(GappedReduction(look.key, samples, FLOAT64, before, look.at), stage)
    else:
        before, tally = tallied(session, TallyReduction(look.key, samples, FLOAT64, before), stage)
        for at, step in zip(taken, before.steps, strict=False):
            steps[at] = step
        frame, columns = goal.frame(tally), tally.columns
        found = frame if look.at is Frame else tally
    learned, kept = steps[position].learn(found, columns, preparation.n_features)
    steps[position : position + 1] = [learned] if learned else []
    if learned is None:
        steps[0] = preparation.missing.narrowed(columns)
        problem = replace(problem, passed_over=np.setdiff1d(columns, kept))
    elif learned.deviations is not None:
        problem = replace(problem, goal=replace(goal, scale=learned.deviations))
    return replace(problem, preparation=replace(preparation, columns=kept, steps=tuple(steps)))
