"""The Krylov solver, for many samples and many features: one pass for each product with ZᵀZ."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from streampca.engine.planning import Capacity, Cost, Stage, plan_pass, plan_stage, together
from streampca.engine.session import Session
from streampca.errors import MemoryLimitError, StreamPCAError
from streampca.numerics import krylov, precision, spectrum
from streampca.numerics.krylov import Ritz, Subspace
from streampca.numerics.noise import WITNESSES, Noise
from streampca.numerics.spectrum import Frame, Spectrum
from streampca.reductions.extent import Extent
from streampca.reductions.products import ProductReduction, product_cost
from streampca.reductions.tallying import plan_survey
from streampca.solvers.arithmetic import Arithmetic
from streampca.solvers.problem import Goal, Problem, Solution
from streampca.solvers.solver import Solver, survey
from streampca.types import FLOAT32, ROWS, DType, Floats, Span, union

log = logging.getLogger("streampca")

MOST_PASSES = 500
_EXPECTED_PASSES = 8
_PATIENCE = 40  # passes without progress
_FLOAT32_PATIENCE = 4
_BASIS_BLOCKS = 12, 9, 6, 4, 3
_FIRST_COUNT = 24  # when the spectrum is to say how many
_STEPS_TO_EMERGE = 7
_SAMPLE_SHARE, _SAMPLE_PLACES, _SAMPLE_ROUNDS = 16, 4, 5


@dataclass(frozen=True)
class _Search:
    """How far the search for `count` components has got."""

    space: Subspace
    count: int
    best: float = math.inf  # the least shortfall so far
    best_step: int = 0
    first_step: int = 0  # with this count
    STORED = "space", "count", "best", "best_step", "first_step"


def plan(extent: Extent, goal: Goal, arithmetic: Arithmetic, capacity: Capacity) -> list[Stage]:
    dtype, most = arithmetic.dtype, goal.count(extent.n_rows, extent.width)
    count = _first_count(goal, most)
    widenings = 6 if count < most else 1  # a fraction usually takes several

    def iterations() -> list[Stage]:
        each = _stages(extent, dtype, count, _basis_rows(extent, dtype, count, capacity), capacity)
        return each * _EXPECTED_PASSES * widenings

    return together(lambda: plan_survey("survey pass", extent, capacity), iterations)


def solve(session: Session, problem: Problem, arithmetic: Arithmetic) -> Solution:
    problem, tally = survey(session, problem, arithmetic)
    dtype, goal = arithmetic.dtype, problem.goal
    frame, width = goal.frame(tally), len(tally.columns)
    most, key = goal.count(tally.n_rows, width), f"{dtype} search"
    if (search := session.checkpoint.get(key, _Search)) is None:
        search = session.checkpoint.put(key, _start(session, problem, dtype, frame, most))
    while True:
        ritz, search = _advance(session, problem, dtype, frame, search)
        variances = ritz.values[: search.count] * frame.unit
        noise = goal.noise(variances, frame, tally)
        shortfall = _shortfall(ritz, search, noise, frame) if search.space.block.size else 0.0
        log.debug("Krylov step %d: %.3g times the residual allowed", search.space.steps, shortfall)
        if shortfall <= 1 or search.space.steps == 3:
            arithmetic.vouch(precision.leaves_room(variances))
        if shortfall > 1:
            search = _keep_patience(search, shortfall, arithmetic)
        elif (count := min(most, _count_needed(goal, variances, frame, noise))) > search.count:
            space = search.space.widened(krylov.block_size(count, width))
            search = _Search(space, count, best_step=space.steps, first_step=space.steps)
        else:
            break
        del ritz
        session.checkpoint.put(key, search)

    # Against the whole subspace: kept vectors alone make so few pairs that all may be lucky.
    kept = slice(search.count)
    arithmetic.vouch(precision.is_negligible(ritz.asymmetry[kept] * frame.unit, variances))
    resolved = variances > spectrum.RESOLVED * variances[0]
    residuals = ritz.norms[kept] / np.where(resolved, ritz.values[kept], np.inf)
    found = goal.keep(Spectrum(variances, ritz.vectors[kept], residuals), frame, tally)
    return Solution.of(problem.preparation, tally, frame, found, dtype.name)


def _first_count(goal: Goal, most: int) -> int:
    return min(most, _FIRST_COUNT) if goal.is_open else most


def _shortfall(ritz: Ritz, search: _Search, noise: Noise | None, frame: Frame) -> float:
    """Components of the noise lie too close to converge, and need only be shown to be small."""
    if noise is None or noise.count == search.count:
        return ritz.shortfall(search.count)
    rest = slice(noise.count, noise.count + WITNESSES)
    values, norms = ritz.values[rest], ritz.norms[rest]
    is_rising = (values + norms > noise.threshold / frame.unit) & (norms > krylov.RESIDUAL * values)
    # A component just above the threshold takes about this many steps to show at all.
    is_early = search.space.steps < search.first_step + _STEPS_TO_EMERGE
    unsure = 2.0 * (is_early or (bool(noise.level) and is_rising.any()))
    return max(unsure, ritz.shortfall(noise.count) if noise.count else 0.0)


def _count_needed(goal: Goal, variances: Floats, frame: Frame, noise: Noise | None) -> int:
    if noise:
        return len(variances) * (1 + (noise.count + WITNESSES > len(variances)))
    lacking = (goal.fraction or 0) * frame.total_variance * (1 - 1e-12) - variances.sum()
    if lacking <= 0 or variances[-1] <= spectrum.RESOLVED * variances[0]:
        return len(variances)
    # No later component can add more than the last one did.
    return len(variances) + max(len(variances), math.ceil(float(lacking / variances[-1])))


def _basis_rows(extent: Extent, dtype: DType, count: int, capacity: Capacity) -> int:
    """Of the largest basis that fits."""
    block = krylov.block_size(count, extent.width)
    *larger, least = (min(extent.width, blocks * block) for blocks in _BASIS_BLOCKS)
    for rows in larger:
        with suppress(MemoryLimitError):
            _stages(extent, dtype, count, rows, capacity)
            return rows
    _stages(extent, dtype, count, least, capacity)
    return least


def _stages(extent: Extent, dtype: DType, count: int, rows: int, capacity: Capacity) -> list[Stage]:
    """One pass, and what is done with its product, for a basis of `rows`."""
    size, block = extent.width, krylov.block_size(count, extent.width)
    cost = _pass_cost(extent, dtype, block, rows)
    seconds = size * rows * (rows + 6 * block) / 3e10 + rows**3 / 5e9
    # The basis and its products are copied as they grow, and a restart copies one of them again.
    peak = cost.kept_bytes + 8 * size * (3 * rows + 5 * block) + 40 * rows**2
    return together(
        lambda: plan_pass(f"{dtype} Krylov pass", extent.layout(ROWS), cost, capacity),
        lambda: plan_stage("Krylov step", peak, seconds, capacity),
    )


def _pass_cost(extent: Extent, dtype: DType, block: int, rows: int) -> Cost:
    return product_cost(extent, dtype, block, True, 8 * extent.width * (2 * rows + block + 12))


def _start(session: Session, problem: Problem, dtype: DType, frame: Frame, most: int) -> _Search:
    """From the components of a sample, where that is much cheaper than whole passes."""
    extent, count = problem.extent, _first_count(problem.goal, most)
    n_rows, width = extent.n_rows, extent.width
    guess = krylov.random_rows(krylov.block_size(count, width), width)
    rows = n_rows // (_SAMPLE_SHARE * _SAMPLE_PLACES)
    reads_part = all(chunk <= rows for _, chunk in extent.layout(ROWS).segments)
    if reads_part and rows >= 4 * len(guess) and width > 20 * len(guess):
        starts = range(0, n_rows - rows, n_rows // _SAMPLE_PLACES)
        sample = union(Span(start, start + rows) for start in starts)
        search = _Search(Subspace.starting_from(guess), count)
        for _ in range(_SAMPLE_ROUNDS):
            ritz, search = _advance(session, problem, dtype, frame, search, sample)
        # The noise gives a foothold to any direction that the sample lacks altogether.
        guess = ritz.vectors + 0.1 * krylov.random_rows(len(guess), width, 1) / math.sqrt(width)
    return _Search(Subspace.starting_from(guess), count)


def _advance(
    session: Session,
    problem: Problem,
    dtype: DType,
    frame: Frame,
    search: _Search,
    sample: list[Span] | None = None,
) -> tuple[Ritz, _Search]:
    """Multiply the next block by the covariance, scaled to unit trace."""
    extent, space = problem.extent, search.space
    rows = _basis_rows(extent, dtype, search.count, session.capacity)
    key = f"{dtype} Krylov pass" if sample is None else f"{dtype} sample pass {space.steps + 1}"
    cost = _pass_cost(extent, dtype, len(space.block), rows)
    factors = frame.multiplier / math.sqrt(frame.unit)
    directions = np.ascontiguousarray((space.block * factors).T, dtype)
    product = session.sweep(
        ProductReduction(
            key, problem.samples, dtype, problem.preparation, frame.origin, directions, True
        ),
        plan_pass(key, extent.layout(ROWS), cost, session.capacity),
        sample,
    )
    session.checkpoint.drop(key)
    del directions
    product *= factors / frame.divisor
    space, ritz = space.advance(product, krylov.block_size(search.count, extent.width), rows)
    return ritz, replace(search, space=space)


def _keep_patience(search: _Search, shortfall: float, arithmetic: Arithmetic) -> _Search:
    steps = search.space.steps
    if shortfall < 0.9 * search.best:
        search = replace(search, best=shortfall, best_step=steps)
    # Near the goal, a standstill means that rounding errors are in the way.
    if arithmetic.dtype == FLOAT32 and search.best < 30:
        arithmetic.vouch(steps - search.best_step < _FLOAT32_PATIENCE)
    if steps - search.best_step >= _PATIENCE or steps >= MOST_PASSES:
        arithmetic.vouch(False)
        raise StreamPCAError(
            f"the Krylov solver did not converge in {steps} passes: a residual is still "
            f"{shortfall:.2g} times what the accuracy promise allows; raise --memory-limit for "
            "a larger basis, change -k, or use --solver covariance or gram"
        )
    return search


SOLVER = Solver(plan, solve)
