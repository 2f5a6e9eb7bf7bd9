"""A whole fit: choose the route and the precision, run the passes that prepare, then solve."""

import logging
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streampca.engine.plan import Stage, format_size, together
from streampca.errors import MemoryLimitError
from streampca.passes.covariance import Covariance
from streampca.passes.gram import Gram
from streampca.passes.krylov import Krylov
from streampca.passes.problem import Problem, Solution
from streampca.passes.route import Imprecise, Route
from streampca.passes.rows import allows_float32
from streampca.passes.session import Session
from streampca.passes.tallying import CensusPass, TallyPass
from streampca.types import FLOAT64

log = logging.getLogger("streampca")

ROUTES: dict[str, type[Route]] = {route.name: route for route in (Covariance, Gram, Krylov)}
_MUCH_SLOWER = 3.0
_NEGLIGIBLE_SECONDS = 1.0
_FLOAT32_FROM_SECONDS = 0.5


@dataclass(frozen=True)
class Choice:
    solver: str
    reason: str
    precision: str  # to try first


@dataclass(frozen=True)
class Fit:
    session: Session
    problem: Problem
    solver: str
    precision: str
    clip: float | None

    @cached_property
    def choice(self) -> Choice:
        """A resumed job keeps its choice, whatever the machine now offers."""
        return self.session.checkpoint.remember("choice", Choice, self._choose)

    def stages(self) -> list[Stage]:
        passes = [job for job in (self._census_pass(), self._clip_pass(self.problem)) if job]
        return together(
            lambda: [self.session.plan(job) for job in passes],
            lambda: self._route(self.choice.solver, self.choice.precision).stages(),
        )

    def run(self) -> tuple[Solution, list[str]]:
        """The solution, and any doubts about it."""
        checkpoint, choice, doubts = self.session.checkpoint, self.choice, list[str]()

        def solve() -> Solution:
            prepared = replace(self, problem=self._clipped(self._filled()))
            if choice.precision == "float32":
                insisted = doubts if self.precision == "float32" else None
                try:
                    return prepared._route(choice.solver, "float32", insisted).solve()
                except Imprecise:
                    log.debug("float32 products are not accurate enough here; using float64")
                doubts.clear()
                checkpoint.drop("float32")
                checkpoint.put("choice", replace(choice, precision="float64"))
            return prepared._route(choice.solver, "float64").solve()

        solution = checkpoint.remember("solution", Solution, solve)
        checkpoint.drop("float", "census", "scale")
        return solution, checkpoint.remember("doubts", str, lambda: "\n".join(doubts)).splitlines()

    def _route(self, solver: str, dtype: str, doubts: list[str] | None = None) -> Route:
        return ROUTES[solver](self.session, self.problem, np.dtype(dtype), doubts)

    def _choose(self) -> Choice:
        """By the work on one core, so that the number of workers does not matter."""
        seconds: dict[str, float] = {}
        refusals: dict[str, MemoryLimitError] = {}
        for name in ROUTES if self.solver == "auto" else [self.solver]:
            route = self._route(name, "float64")
            if self.solver == "auto" and not route.could_win():
                continue
            try:
                seconds[name] = sum(stage.seconds for stage in route.stages())
            except MemoryLimitError as refusal:
                refusals[name] = refusal
            if seconds.get("covariance", np.inf) < _NEGLIGIBLE_SECONDS:
                break
        if not seconds:
            raise min(refusals.values(), key=lambda refusal: refusal.needed)

        name = min(seconds, key=seconds.__getitem__)
        if self.solver != "auto":
            reason = "it was asked for"
        elif "covariance" in refusals:
            reason = f"the covariance route needs {format_size(refusals['covariance'].needed)}"
        elif seconds["covariance"] <= _MUCH_SLOWER * seconds[name] + _NEGLIGIBLE_SECONDS:
            name, reason = "covariance", "it fits in memory and takes one pass"
        else:
            ratio = seconds["covariance"] / seconds[name]
            reason = f"the covariance route would take about {ratio:,.0f} times as long"
        return Choice(
            name, reason, "float32" if self._tries_float32(name, seconds[name]) else "float64"
        )

    def _tries_float32(self, solver: str, seconds: float) -> bool:
        route = self._route(solver, "float32")
        possible = allows_float32(self.problem.samples, self.problem.preparation) and not self.clip
        if self.precision == "float64" or not possible:
            return False
        try:
            route.stages()
        except MemoryLimitError:
            return False
        return self.precision == "float32" or (
            seconds > _FLOAT32_FROM_SECONDS and route.suits_float32()
        )

    def _census_pass(self) -> CensusPass | None:
        preparation = self.problem.preparation
        return (
            CensusPass(self.problem.samples, preparation, FLOAT64)
            if preparation.needs_census
            else None
        )

    def _filled(self) -> Problem:
        if (job := self._census_pass()) is None:
            return self.problem
        census, wanted = self.session.sweep(job), job.preparation.columns
        if job.preparation.missing == "mean":
            return self.problem.settled(wanted[census.weight[wanted] > 0], fill=census.means)
        return self.problem.settled(
            wanted[census.gaps[wanted] == 0], uncounted=np.flatnonzero(census.gaps)
        )

    def _clip_pass(self, problem: Problem) -> TallyPass | None:
        if self.clip is None:
            return None
        return TallyPass(
            problem.samples, problem.preparation, FLOAT64, problem.absent, True, "scale pass"
        )

    def _clipped(self, problem: Problem) -> Problem:
        """Clipping z-scores to ±c is clipping values to mean ± c·σ, with σ fixed beforehand."""
        if (job := self._clip_pass(problem)) is None:
            return problem
        tally = self.session.sweep(job)
        frame = problem.goal.frame(tally)
        centre, scale = np.zeros(problem.samples.shape[1]), np.ones(problem.samples.shape[1])
        centre[tally.columns], scale[tally.columns] = frame.origin.value, frame.scale
        reach = scale * (self.clip or 0)
        problem = problem.settled(tally.columns, lower=centre - reach, upper=centre + reach)
        return replace(problem, goal=replace(problem.goal, scale=scale))
