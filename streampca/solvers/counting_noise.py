"""-k auto with --poisson: taking off the components that are only a few stray counts."""

from dataclasses import replace

from streampca.engine.planning import Capacity, Stage
from streampca.engine.session import Session
from streampca.numerics import noise
from streampca.reductions.counting_noise import KEY, CountingNoiseReduction, plan_counting_noise
from streampca.reductions.extent import Extent
from streampca.solvers.problem import Goal, Problem, Solution, no_floor
from streampca.types import FLOAT64


def plan(extent: Extent, goal: Goal, capacity: Capacity) -> list[Stage]:
    """For one component, and checked again once their number is known."""
    return [plan_counting_noise(extent, 1, capacity)] if goal.tests_counting_noise else []


def trimmed(session: Session, problem: Problem, solution: Solution) -> Solution:
    """With the components up to the last that stands above its own counting noise."""
    found, frame, preparation = solution.spectrum, solution.frame, solution.preparation
    if not (problem.goal.tests_counting_noise and found.noise and found.noise.level):
        return solution
    job = CountingNoiseReduction(KEY, problem.samples, FLOAT64, preparation, found.components)
    extent = Extent.of(problem.samples, preparation)
    sums = session.sweep(job, plan_counting_noise(extent, len(found.variances), session.capacity))
    session.checkpoint.drop(KEY)
    count, is_excused = noise.above_counting_noise(sums, frame.total_variance * frame.divisor)
    if not (found.noise.is_white or is_excused):
        raise no_floor(count, is_scaled=True)
    threshold = float(found.variances[count:].max(initial=found.noise.threshold))
    kept = replace(found, noise=replace(found.noise, count=count, threshold=threshold))
    return replace(solution, spectrum=kept.finished(count))
