"""The Krylov solver, for many samples and many features: one pass for each product with ZᵀZ."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from streampca.engine.planning import Capacity, PassPlan, Stage, plan_stage, together
from streampca.engine.run import Run
from streampca.errors import MemoryLimitError, StreamPCAError
from streampca.numerics import krylov, precision, spectrum
from streampca.numerics.krylov import Ritz, Subspace
from streampca.numerics.noise import WITNESSES, Noise
from streampca.numerics.spectrum import Space, Spectrum
from streampca.solvers.operators import operator_for
from streampca.solvers.problem import Goal, Problem, Solution
from streampca.types import FLOAT32, ROWS, Floats, Span, union

log = logging.getLogger("streampca")

MOST_PASSES = 500
_EXPECTED_PASSES = 8
_STRICTER_FOR_ROTATION = 30  # rotated variances feel an error in the components at first order
_PATIENCE = 40  # passes without progress
_FLOAT32_PATIENCE = 4
_BASIS_BLOCKS = 12, 9, 6, 4, 3
_AMPLE_BASIS_BLOCKS = 6  # a smaller basis costs passes
_FIRST_COUNT = 24  # when the spectrum is to say how many
_STEPS_TO_EMERGE = 7
_SAMPLE_SHARE, _SAMPLE_PLACES, _SAMPLE_ROUNDS = 16, 4, 5


@dataclass(frozen=True)
class _Progress:
    """How far the search for `count` components has got."""

    subspace: Subspace
    count: int
    best: float = math.inf  # the least shortfall so far
    best_step: int = 0
    first_step: int = 0  # with this count
    found: Spectrum | None = None  # once it has converged


def plan(problem: Problem, capacity: Capacity) -> list[Stage]:
    count = _first_count(problem.goal, problem.count)
    widenings = 6 if count < problem.count else 1  # a fraction usually takes several

    def iterations() -> list[Stage]:
        each = _stages(problem, count, _basis_rows(problem, count, capacity), capacity)
        return each * _EXPECTED_PASSES * widenings

    return together(
        lambda: problem.survey.plan(capacity),
        iterations,
        lambda: operator_for(problem).plan_components(count, capacity),
    )


def solve(run: Run, problem: Problem) -> Solution:
    problem, tally, space = problem.surveyed(run)
    goal, operator = problem.goal, operator_for(problem)
    most = goal.count(tally.n_rows, len(tally.columns))

    def advance(search: _Progress) -> tuple[_Progress, bool]:
        ritz, search = _advance(run, problem, space, search)
        variances, steps = ritz.values[: search.count] * space.unit, search.subspace.steps
        noise = goal.noise(variances, space, tally)
        shortfall = _shortfall(ritz, search, noise, space) if search.subspace.block.size else 0.0
        if goal.options["rotate"] and noise is None:
            shortfall *= _STRICTER_FOR_ROTATION
        log.debug("Krylov step %d: %.3g times the residual allowed", steps, shortfall)
        if shortfall <= 1 or steps == 3:
            problem.require_accuracy(precision.leaves_room(variances))
        if shortfall > 1:
            return _keep_patience(search, shortfall, problem), False
        if (count := min(most, _count_needed(goal, variances, space, noise))) > search.count:
            wider = search.subspace.widened(operator.block_size(count))
            return _Progress(wider, count, best_step=steps, first_step=steps), False
        found = _converged(problem, ritz, variances, space)
        return _Progress(Subspace.starting_from(np.empty((0, 0))), search.count, found=found), True

    search = run.loop("search", lambda: _start(run, problem, space, most), advance)
    assert search.found is not None
    found = goal.keep(operator.components(run, space, search.found), space, tally)
    return Solution.of(problem.preparation, tally, space, found, problem.dtype.name)


def _converged(problem: Problem, ritz: Ritz, variances: Floats, space: Space) -> Spectrum:
    kept = slice(len(variances))
    # Against the whole subspace: kept vectors alone make so few pairs that all may be lucky.
    problem.require_accuracy(precision.is_negligible(ritz.asymmetry[kept] * space.unit, variances))
    resolved = variances > spectrum.RESOLVED * variances[0]
    residuals = ritz.norms[kept] / np.where(resolved, ritz.values[kept], np.inf)
    return Spectrum(variances, ritz.vectors[kept], residuals)


def _first_count(goal: Goal, most: int) -> int:
    return min(most, _FIRST_COUNT) if goal.is_open else most


def _shortfall(ritz: Ritz, search: _Progress, noise: Noise | None, space: Space) -> float:
    """Components of the noise lie too close to converge, and need only be shown to be small."""
    if noise is None or noise.count == search.count:
        return ritz.shortfall(search.count)
    rest = slice(noise.count, noise.count + WITNESSES)
    values, norms = ritz.values[rest], ritz.norms[rest]
    is_rising = (values + norms > noise.threshold / space.unit) & (norms > krylov.RESIDUAL * values)
    # A component just above the threshold takes about this many steps to show at all.
    is_early = search.subspace.steps < search.first_step + _STEPS_TO_EMERGE
    unsure = 2.0 * (is_early or (bool(noise.level) and is_rising.any()))
    return max(unsure, ritz.shortfall(noise.count) if noise.count else 0.0)


def _count_needed(goal: Goal, variances: Floats, space: Space, noise: Noise | None) -> int:
    if noise:
        return len(variances) * (1 + (noise.count + WITNESSES > len(variances)))
    lacking = (goal.fraction or 0) * space.total_variance * (1 - 1e-12) - variances.sum()
    if lacking <= 0 or variances[-1] <= spectrum.RESOLVED * variances[0]:
        return len(variances)
    # No later component can add more than the last one did.
    return len(variances) + max(len(variances), math.ceil(float(lacking / variances[-1])))


def _basis_rows(problem: Problem, count: int, capacity: Capacity) -> int:
    """The size of the basis: the largest that leaves room for two workers, or else that fits."""
    operator = operator_for(problem)
    width, block = operator.size, operator.block_size(count)
    *larger, least = (min(width, blocks * block) for blocks in _BASIS_BLOCKS)
    fitting = []
    for rows in larger:
        with suppress(MemoryLimitError):
            product = _stages(problem, count, rows, replace(capacity, slots=2))[0]
            assert isinstance(product, PassPlan)
            if product.workers == 2 and rows >= _AMPLE_BASIS_BLOCKS * block:
                return rows
            fitting.append(rows)
    if not fitting:
        _stages(problem, count, least, capacity)
    return max(fitting, default=least)


def _stages(problem: Problem, count: int, rows: int, capacity: Capacity) -> list[Stage]:
    """One pass, and what is done with its product, for a basis of `rows`."""
    operator = operator_for(problem)
    width, block = operator.size, operator.block_size(count)
    kept = _kept_bytes(width, block, rows)
    seconds = width * rows * (rows + 6 * block) / 3e10 + rows**3 / 5e9
    # A restart makes the basis and its products anew, and then copies them into fresh room.
    peak = kept + 8 * width * (3 * rows + 5 * block) + 40 * rows**2
    return together(
        lambda: operator.plan(block, kept, capacity),
        lambda: plan_stage("Krylov step", peak, seconds, capacity),
    )


def _kept_bytes(width: int, block: int, rows: int) -> int:
    """What the search holds during a pass."""
    return 8 * width * (2 * rows + block + 12)


def _start(run: Run, problem: Problem, space: Space, most: int) -> _Progress:
    """From the components of a sample, where that is much cheaper than whole passes."""
    extent, count = problem.extent, _first_count(problem.goal, most)
    operator = operator_for(problem)
    n_rows, width = extent.n_rows, operator.size
    guess = krylov.random_rows(operator.block_size(count), width)
    rows = n_rows // (_SAMPLE_SHARE * _SAMPLE_PLACES)
    reads_part = all(chunk <= rows for _, chunk in extent.layout(ROWS).segments)
    if operator.can_sample and reads_part and rows >= 4 * len(guess) and width > 20 * len(guess):
        starts = range(0, n_rows - rows, n_rows // _SAMPLE_PLACES)
        sample = union(Span(start, start + rows) for start in starts)
        search = _Progress(Subspace.starting_from(guess), count)
        for _ in range(_SAMPLE_ROUNDS):
            ritz, search = _advance(run, problem, space, search, sample)
        # The noise gives a foothold to any direction that the sample lacks altogether.
        guess = ritz.vectors + 0.1 * krylov.random_rows(len(guess), width, 1) / math.sqrt(width)
    return _Progress(Subspace.starting_from(guess), count)


def _advance(
    run: Run, problem: Problem, space: Space, search: _Progress, sample: list[Span] | None = None
) -> tuple[Ritz, _Progress]:
    """Multiply the next block, and take the product in."""
    operator, rows = operator_for(problem), _basis_rows(problem, search.count, run.capacity)
    kept = _kept_bytes(operator.size, len(search.subspace.block), rows)
    product = operator.multiply(run, space, search.subspace.block, kept, sample)
    block = operator.block_size(search.count)
    side = math.isqrt(search.subspace.basis.size)  # of a square as large
    subspace, ritz = run.compute(side, search.subspace.advance, product, block, rows)
    return ritz, replace(search, subspace=subspace)


def _keep_patience(search: _Progress, shortfall: float, problem: Problem) -> _Progress:
    steps = search.subspace.steps
    if shortfall < 0.9 * search.best:
        search = replace(search, best=shortfall, best_step=steps)
    # Near the goal, a standstill means that rounding errors are in the way.
    if problem.dtype == FLOAT32 and search.best < 30:
        problem.require_accuracy(steps - search.best_step < _FLOAT32_PATIENCE)
    if steps - search.best_step >= _PATIENCE or steps >= MOST_PASSES:
        problem.require_accuracy(False)
        raise StreamPCAError(
            f"the Krylov solver did not converge in {steps} passes: a residual is still "
            f"{shortfall:.2g} times what the accuracy promise allows; raise --memory-limit for "
            "a larger basis, change -k, or use --solver covariance or gram"
        )
    return search
