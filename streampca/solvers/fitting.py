"""A whole fit: the passes that the steps need, the solver, and any test of the noise."""

import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.engine.planning import Stage, together
from streampca.engine.run import Run
from streampca.numerics import noise
from streampca.reductions.products import CountingNoiseReduction, stand_in
from streampca.solvers import filling
from streampca.solvers.choice import SOLVERS, choose
from streampca.solvers.problem import Imprecise, Problem, Solution, no_floor
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT32, FLOAT64, Floats

log = logging.getLogger("streampca")


class Fit:
    """The work that solves a problem. It can be planned, and then run."""

    def __init__(self, run: Run, problem: Problem) -> None:
        self._run, self._problem = run, problem
        expected = problem.preparation.expected()
        if expected.missing.iterates:
            expected = filling.planned(expected, problem.goal)
        self._expected = replace(problem, preparation=expected)

    @property
    def count(self) -> int:
        """The components to plan for. How many a fraction or the noise leaves is checked later."""
        return 1 if self._problem.goal.is_open else self._expected.count

    def plan(self) -> list[Stage]:
        """Chooses the solver, and refuses what cannot fit."""
        problem, capacity = self._problem, self._run.capacity
        passes = [reduction for _, reduction in problem.preparation.needs(problem.samples)]
        planners: list[Callable[[], Any]] = [partial(each.plan, capacity) for each in passes]
        planners.append(self._plan_solver)
        if problem.goal.tests_counting_noise:
            one = stand_in(1, self._expected.extent.width)
            test = self._noise_pass(self._expected.preparation, one)
            planners.append(partial(test.plan, capacity))
        return together(*planners)

    def solve(self) -> Solution:
        return self._run.once("solution", self._solve)

    def _plan_solver(self) -> list[Stage]:
        run = self._run
        # A resumed job keeps its choice, whatever the machine now offers.
        self.choice = run.once("choice", lambda: choose(self._expected, run.options, run.capacity))
        problem = replace(self._expected, dtype=np.dtype(self.choice.precision))
        stages: list[Stage] = SOLVERS[self.choice.solver].plan(problem, run.capacity)
        return stages * filling.EXPECTED_FITS if problem.preparation.missing.iterates else stages

    def _solve(self) -> Solution:
        run, problem = self._run, self._problem
        problem = replace(problem, preparation=problem.preparation.learned(run, problem.samples))
        solution = run.once("first solution", lambda: self._solve_once(problem))
        if problem.preparation.missing.iterates:
            solution = filling.refitted(run, problem, solution, self._solve_once)
        return self._above_counting_noise(solution)

    def _solve_once(self, problem: Problem) -> Solution:
        solution = None
        if self.choice.precision == "float32":
            solution = self._run.once("float32", lambda: self._in_float32(problem))
        return solution or SOLVERS[self.choice.solver].solve(self._run, problem)

    def _in_float32(self, problem: Problem) -> Solution | None:
        """The solution with float32 products; None if they are not accurate on these data."""
        warnings = list[str]() if self._run.options["precision"] == "float32" else None
        try:
            rough = replace(problem, dtype=FLOAT32, warnings=warnings)
            solution: Solution = SOLVERS[self.choice.solver].solve(self._run, rough)
        except Imprecise:
            log.debug("float32 products are not accurate enough here; using float64")
            return None
        return replace(solution, warnings=tuple(warnings or ()))

    def _noise_pass(self, preparation: Preparation, components: Floats) -> CountingNoiseReduction:
        samples = self._problem.samples
        return CountingNoiseReduction("noise pass", samples, preparation, FLOAT64, components)

    def _above_counting_noise(self, solution: Solution) -> Solution:
        """For -k auto with --poisson: without the components that are only a few stray counts."""
        found, space = solution.spectrum, solution.space
        if not (self._problem.goal.tests_counting_noise and found.noise and found.noise.level):
            return solution
        sums = self._run.reduce(self._noise_pass(solution.preparation, found.components))
        count, is_excused = noise.above_counting_noise(sums, space.total_variance * space.divisor)
        if not (found.noise.is_white or is_excused):
            raise no_floor(count, is_scaled=True)
        threshold = float(found.variances[count:].max(initial=found.noise.threshold))
        kept = replace(found, noise=replace(found.noise, count=count, threshold=threshold))
        return replace(solution, spectrum=kept.finished(count))
