"""The covariance solver: one pass for the d × d scatter matrix, then its eigenvectors."""

from streampca.engine.session import Session
from streampca.errors import InputError, MemoryLimitError
from streampca.numerics import eigensolve, precision, spectrum
from streampca.numerics.spectrum import Frame, Spectrum
from streampca.numerics.tally import Tally
from streampca.passes.extent import Extent, flops
from streampca.passes.pilot import PILOT_ROWS, PilotPass, plan_pilot
from streampca.passes.tallying import TallyPass, fastest_kernel, plan_scatter
from streampca.planning.plan import Capacity, Stage, plan_stage, together
from streampca.prepare.preparation import Preparation
from streampca.solvers.arithmetic import Arithmetic
from streampca.solvers.problem import Goal, Problem, Solution
from streampca.solvers.solver import Solver, tallied
from streampca.types import FLOAT32, Span, union

_PILOT_PLACES = 3


def plan(extent: Extent, goal: Goal, arithmetic: Arithmetic, capacity: Capacity) -> list[Stage]:
    dtype, kernel = arithmetic.dtype, fastest_kernel(extent, capacity)
    count, kept = goal.count(extent.n_rows, extent.width), extent.preparation
    return together(
        lambda: plan_scatter(f"{dtype} scatter pass", extent, dtype, kernel, capacity),
        lambda: plan_eigensolve(kept, count, kept.n_regressors, capacity),
    )


def plan_eigensolve(kept: Preparation, count: int, regressors: int, capacity: Capacity) -> Stage:
    """The scatter matrix, a scaled copy, the solver's work and the model."""
    width, n_features = len(kept.columns), kept.n_features
    size = 2 * 8 * width**2 + eigensolve.work_bytes(width, count) + 8 * count * n_features
    if regressors:
        size += 8 * width**2 + 32 * regressors * (width + 2 * regressors)
    return plan_stage("eigensolve", size, eigensolve.seconds(width, count), capacity)


def solve(session: Session, problem: Problem, arithmetic: Arithmetic) -> Solution:
    dtype, extent, expected = arithmetic.dtype, problem.extent, None
    if dtype == FLOAT32:
        if (expected := session.checkpoint.get("pilot variance", float)) is None:
            expected = session.checkpoint.put("pilot variance", _pilot(session, problem))
        arithmetic.vouch(expected > 0)
    key, kernel = f"{dtype} scatter pass", fastest_kernel(extent, session.capacity)
    job = TallyPass(key, problem.samples, dtype, problem.preparation, kernel)
    stage = plan_scatter(f"{dtype} scatter pass", extent, dtype, kernel, session.capacity)
    preparation, tally = tallied(session, job, stage)
    arithmetic.vouch_for_range(tally)
    frame, found = problem.goal.solve(session, tally)
    # Where the pilot missed most of the variance, a few rows dominate, and it proved nothing.
    like_pilot = expected is None or expected / 4 < frame.total_variance < 4 * expected
    arithmetic.vouch(like_pilot and _bears_rounding(tally, frame, found))
    return Solution.of(preparation, tally, frame, found, dtype.name)


def _repays_pilot(extent: Extent, count: int) -> bool:
    row_seconds = extent.width**2 / flops(FLOAT32) + 1e-9 * extent.width
    pilot = 3 * _PILOT_PLACES * max(PILOT_ROWS, count) * row_seconds
    return extent.n_rows * row_seconds > 3 * (pilot + 2 * eigensolve.seconds(extent.width, count))


def _pilot(session: Session, problem: Problem) -> float:
    """The total variance of a few rows, or zero if float32 products fail on them."""
    extent, goal = problem.extent, problem.goal
    rows = max(PILOT_ROWS, goal.count(extent.n_rows, extent.width))
    starts = [extent.n_rows * place // _PILOT_PLACES for place in range(_PILOT_PLACES)]
    spans = union(Span(start, min(start + rows, extent.n_rows)) for start in starts)
    job = PilotPass("pilot pass", problem.samples, FLOAT32, problem.preparation)
    try:
        both = session.sweep(job, plan_pilot(extent, session.capacity), spans)
    except MemoryLimitError:
        return 0.0
    session.checkpoint.drop(job.key)
    try:
        frame, exact = goal.solve(session, both.exact)
        given = exact.components, both.rough.moments, goal.frame(both.rough), goal.options["center"]
        rough = session.compute(len(exact.components), spectrum.variances_within, *given)
    except InputError:  # about these few rows; the whole pass has the last word
        return 0.0
    accurate = (
        precision.squares_in_range(both.exact.moments.squares / both.exact.moments.count)
        and _bears_rounding(both.exact, frame, exact)
        and precision.is_negligible(rough - exact.variances, exact.variances)
    )
    return frame.total_variance if accurate else 0.0


def _bears_rounding(tally: Tally, frame: Frame, found: Spectrum) -> bool:
    feature_variances = tally.moments.squares * frame.multiplier**2 / frame.divisor
    return precision.leaves_room(found.variances) and precision.cancels_little(
        found.variances, found.components, feature_variances
    )


SOLVER = Solver(plan, solve, suits_float32=_repays_pilot)
