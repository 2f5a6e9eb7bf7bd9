"""The covariance solver: one pass for the d × d scatter matrix, then its eigenvectors."""

from dataclasses import dataclass, replace

import numpy as np

from streampca.engine.planning import Capacity, Stage, plan_stage, together
from streampca.engine.session import Session
from streampca.errors import InputError, MemoryLimitError
from streampca.numerics import eigensolve, krylov, precision, spectrum
from streampca.numerics.spectrum import Frame, Spectrum
from streampca.numerics.tally import Tally
from streampca.reductions.extent import Extent, flops
from streampca.reductions.pilot import PILOT_ROWS, PilotReduction, plan_pilot
from streampca.reductions.tallying import TallyReduction, plan_scatter
from streampca.solvers.arithmetic import Arithmetic
from streampca.solvers.problem import Goal, Problem, Solution
from streampca.solvers.solver import Solver, tallied
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT32, Floats, Span, union

_PILOT_PLACES = 3


def plan(extent: Extent, goal: Goal, arithmetic: Arithmetic, capacity: Capacity) -> list[Stage]:
    dtype = arithmetic.dtype
    count, kept = goal.count(extent.n_rows, extent.width), extent.preparation
    return together(
        lambda: plan_scatter(f"{dtype} scatter pass", extent, dtype, capacity),
        lambda: plan_eigensolve(kept, count, kept.n_regressors, capacity),
    )


def matrix_bytes(width: int) -> int:
    """The scatter matrix and a scaled copy."""
    return 2 * 8 * width**2


def plan_eigensolve(kept: Preparation, count: int, regressors: int, capacity: Capacity) -> Stage:
    """The matrices, the solver's work and the model."""
    width, n_features = len(kept.columns), kept.n_features
    size = matrix_bytes(width) + eigensolve.work_bytes(width, count) + 8 * count * n_features
    if regressors:
        size += 8 * width**2 + 32 * regressors * (width + 2 * regressors)
    return plan_stage("eigensolve", size, eigensolve.seconds(width, count), capacity)


@dataclass(frozen=True)
class _Probes:
    """Random rows, with which the pass measures its own rounding errors."""

    scale: Floats  # for each input feature, a guess at the frame's multiplier
    STORED = ("scale",)

    @property
    def rows(self) -> Floats:
        return self.scale * krylov.random_rows(precision.PROBES, len(self.scale))

    def error(self, errors: Floats, tally: Tally, frame: Frame, found: Spectrum) -> float:
        """A feature that counts for more than was guessed widens the bound by as much."""
        multiplier, guess = frame.multiplier, self.scale[tally.columns]
        if (guess[multiplier > 0] == 0).any():
            return np.inf
        stretch = np.linalg.norm(found.components * multiplier / np.where(guess, guess, 1), axis=1)
        stretched = found.components * stretch[:, None]
        return precision.probed_error(
            errors * multiplier / frame.divisor, stretched, found.variances
        )


def solve(session: Session, problem: Problem, arithmetic: Arithmetic) -> Solution:
    dtype, checkpoint, expected = arithmetic.dtype, session.checkpoint, None
    key = f"{dtype} scatter pass"
    job = TallyReduction(key, problem.samples, dtype, problem.preparation, is_survey=False)
    stage, probes = plan_scatter(key, problem.extent, dtype, session.capacity), None
    if dtype == FLOAT32:
        expected = checkpoint.get("pilot variance", float)
        probes = checkpoint.get("float32 probes", _Probes)
        if expected is None:
            expected, probes = _pilot(session, problem)
            checkpoint.put("pilot variance", expected)
        if probes:
            checkpoint.put("float32 probes", probes)
            job = replace(job, key=f"{key} with probes", probes=probes.rows)
        arithmetic.vouch(bool(expected or probes))
    preparation, tally = tallied(session, job, stage)
    arithmetic.vouch_for_range(tally)
    frame, found = problem.goal.solve(session, tally)
    if probes and (errors := tally.moments.errors) is not None:
        arithmetic.vouch(probes.error(errors, tally, frame, found) <= 1)
    elif expected is not None:
        # Where the pilot missed most of the variance, a few rows dominate, and it proved nothing.
        like_pilot = expected / 4 < frame.total_variance < 4 * expected
        arithmetic.vouch(like_pilot and _bears_rounding(tally, frame, found))
    return Solution.of(preparation, tally, frame, found, dtype.name)


def _repays_pilot(extent: Extent, count: int) -> bool:
    row_seconds = extent.width**2 / flops(FLOAT32) + 1e-9 * extent.width
    pilot = 3 * _PILOT_PLACES * max(PILOT_ROWS, count) * row_seconds
    return extent.n_rows * row_seconds > 3 * (pilot + 2 * eigensolve.seconds(extent.width, count))


def _pilot(session: Session, problem: Problem) -> tuple[float, _Probes | None]:
    """The total variance of a few rows if those vouch for float32 products, and otherwise zero.

    Then there are probes, if all the rows may yet prove them accurate.
    """
    extent, goal = problem.extent, problem.goal
    rows = max(PILOT_ROWS, goal.count(extent.n_rows, extent.width))
    starts = [extent.n_rows * place // _PILOT_PLACES for place in range(_PILOT_PLACES)]
    spans = union(Span(start, min(start + rows, extent.n_rows)) for start in starts)
    job = PilotReduction("pilot pass", problem.samples, FLOAT32, problem.preparation)
    try:
        both = session.sweep(job, plan_pilot(extent, session.capacity), spans)
    except MemoryLimitError:
        return 0.0, None
    session.checkpoint.drop(job.key)
    try:
        frame, exact = goal.solve(session, both.exact)
        given = exact.components, both.rough.moments, goal.frame(both.rough), goal.options["center"]
        rough = session.compute(len(exact.components), spectrum.variances_within, *given)
    except InputError:  # about these few rows; the whole pass has the last word
        return 0.0, None
    moments, columns = both.exact.moments, both.exact.columns
    if not precision.squares_in_range(moments.squares / moments.count):
        return 0.0, None
    is_negligible = precision.is_negligible(rough - exact.variances, exact.variances)
    if is_negligible and _bears_rounding(both.exact, frame, exact):
        return frame.total_variance, None

    probes = _Probes(np.zeros(extent.n_features))
    probes.scale[columns] = frame.multiplier
    errors = probes.rows[:, columns] @ both.rough.moments.scatter
    errors -= probes.rows[:, columns] @ moments.scatter
    # Errors that show in the variances may be a bias. The rest average out over more rows.
    hope = probes.error(errors, both.exact, frame, exact) * (moments.count / extent.n_rows) ** 0.5
    return 0.0, probes if hope <= 1 and precision.agree(rough, exact.variances) else None


def _bears_rounding(tally: Tally, frame: Frame, found: Spectrum) -> bool:
    feature_variances = tally.moments.squares * frame.multiplier**2 / frame.divisor
    return precision.leaves_room(found.variances) and precision.cancels_little(
        found.variances, found.components, feature_variances
    )


SOLVER = Solver(plan, solve, suits_float32=_repays_pilot)
