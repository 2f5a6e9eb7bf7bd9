"""The covariance solver: one pass for the d × d scatter matrix, then its eigenvectors."""

from dataclasses import dataclass

import numpy as np

from streampca.engine.planning import Capacity, Stage, plan_stage, together
from streampca.engine.run import Run
from streampca.errors import InputError, MemoryLimitError
from streampca.numerics import eigensolve, krylov, precision, spectrum
from streampca.numerics.spectrum import Space, Spectrum
from streampca.numerics.tally import Tally
from streampca.reductions.extent import Extent, flops
from streampca.reductions.tallying import PILOT_ROWS, PilotReduction, TallyReduction, prepared_tally
from streampca.solvers.problem import Problem, Solution
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT32, Floats, Span, union

_PILOT_PLACES = 3


def plan(problem: Problem, capacity: Capacity) -> list[Stage]:
    kept = problem.preparation
    return together(
        lambda: _scatter(problem).plan(capacity),
        lambda: plan_eigensolve(kept, problem.count, kept.n_regressors, capacity),
    )


def _scatter(problem: Problem, probes: Floats | None = None) -> TallyReduction:
    name, dtype = f"{problem.dtype} scatter pass", problem.dtype
    return TallyReduction(
        name, problem.samples, problem.preparation, dtype, is_survey=False, probes=probes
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

    scale: Floats  # for each input feature, a guess at the space's multiplier

    @property
    def rows(self) -> Floats:
        return self.scale * krylov.random_rows(precision.PROBES, len(self.scale))

    def error(self, errors: Floats, tally: Tally, space: Space, found: Spectrum) -> float:
        """The measured error, as a multiple of what is allowed.

        A feature that counts for more than was guessed widens the bound by as much.
        """
        multiplier, guess = space.multiplier, self.scale[tally.columns]
        if (guess[multiplier > 0] == 0).any():
            return np.inf
        stretch = np.linalg.norm(found.components * multiplier / np.where(guess, guess, 1), axis=1)
        stretched = found.components * stretch[:, None]
        return precision.probed_error(
            errors * multiplier / space.divisor, stretched, found.variances
        )


def solve(run: Run, problem: Problem) -> Solution:
    expected, probes = None, None
    if problem.dtype == FLOAT32:
        expected, probes = run.once("pilot", lambda: _pilot(run, problem))
        problem.require_accuracy(bool(expected or probes))
    preparation, tally = prepared_tally(run, _scatter(problem, probes.rows if probes else None))
    problem.require_float32_range(tally)
    space, found = problem.goal.solve(run, preparation, tally)
    if probes and (errors := tally.moments.errors) is not None:
        problem.require_accuracy(probes.error(errors, tally, space, found) <= 1)
    elif expected is not None:
        # Where the pilot missed most of the variance, a few rows dominate, and it proved nothing.
        like_pilot = expected / 4 < space.total_variance < 4 * expected
        problem.require_accuracy(like_pilot and _is_safe_from_rounding(tally, space, found))
    return Solution.of(preparation, tally, space, found, problem.dtype.name)


def repays_pilot(extent: Extent, count: int) -> bool:
    """Whether float32 products would save much more time than checking them takes."""
    row_seconds = extent.width**2 / flops(FLOAT32) + 1e-9 * extent.width
    pilot = 3 * _PILOT_PLACES * max(PILOT_ROWS, count) * row_seconds
    return extent.n_rows * row_seconds > 3 * (pilot + 2 * eigensolve.seconds(extent.width, count))


def _pilot(run: Run, problem: Problem) -> tuple[float, _Probes | None]:
    """Try float32 products on a few rows.

    Returns the total variance of those rows if the products were accurate. Otherwise it returns
    zero, with probes if the whole pass may yet prove accurate.
    """
    extent, goal, preparation = problem.extent, problem.goal, problem.preparation
    rows = max(PILOT_ROWS, problem.count)
    starts = [extent.n_rows * place // _PILOT_PLACES for place in range(_PILOT_PLACES)]
    spans = union(Span(start, min(start + rows, extent.n_rows)) for start in starts)
    try:
        pilot = PilotReduction("pilot pass", problem.samples, preparation, FLOAT32)
        in_float32, in_float64 = run.reduce(pilot, spans)
    except MemoryLimitError:
        return 0.0, None
    try:
        space, exact = goal.solve(run, preparation, in_float64)
        given = in_float32.moments, goal.space(preparation, in_float32), goal.options["center"]
        rough = run.compute(
            len(exact.components), spectrum.variances_within, exact.components, *given
        )
    except InputError:  # about these few rows; the whole pass has the last word
        return 0.0, None
    moments, columns = in_float64.moments, in_float64.columns
    if not precision.squares_in_range(moments.squares / moments.count):
        return 0.0, None
    is_negligible = precision.is_negligible(rough - exact.variances, exact.variances)
    if is_negligible and _is_safe_from_rounding(in_float64, space, exact):
        return space.total_variance, None

    probes = _Probes(np.zeros(extent.n_features))
    probes.scale[columns] = space.multiplier
    errors = probes.rows[:, columns] @ in_float32.moments.scatter
    errors -= probes.rows[:, columns] @ moments.scatter
    # Errors that show in the variances may be a bias. The rest average out over more rows.
    hope = probes.error(errors, in_float64, space, exact) * (moments.count / extent.n_rows) ** 0.5
    return 0.0, probes if hope <= 1 and precision.agree(rough, exact.variances) else None


def _is_safe_from_rounding(tally: Tally, space: Space, found: Spectrum) -> bool:
    feature_variances = tally.moments.squares * space.multiplier**2 / space.divisor
    return precision.leaves_room(found.variances) and precision.cancels_little(
        found.variances, found.components, feature_variances
    )
