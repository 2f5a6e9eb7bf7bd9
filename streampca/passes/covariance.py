"""The covariance route: one pass for the d × d scatter matrix, then its eigenvectors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from streampca.engine.plan import Cost, PassPlan, Stage, together
from streampca.engine.sweep import Pass
from streampca.errors import InputError, MemoryLimitError
from streampca.numerics import eigensolve, precision
from streampca.numerics.preparation import Preparation
from streampca.numerics.spectrum import Frame, Spectrum
from streampca.numerics.tally import Tally
from streampca.passes.problem import Solution
from streampca.passes.route import Route
from streampca.passes.rows import flops
from streampca.passes.session import Session
from streampca.passes.tallying import TallyPass
from streampca.types import FLOAT32, FLOAT64, Layout, Span, union

_PILOT_ROWS = 1024
_PILOT_PLACES = 3


def plan_eigensolve(session: Session, kept: Preparation, count: int) -> Stage:
    """The scatter matrix, a scaled copy, the solver's work and the model."""
    width, n_features = len(kept.columns), kept.n_features
    size = 2 * 8 * width**2 + eigensolve.work_bytes(width, count) + 8 * count * n_features
    return session.plan_stage("eigensolve", size, eigensolve.seconds(width, count))


@dataclass(frozen=True)
class Covariance(Route):
    name = "covariance"

    def scatter_pass(self) -> TallyPass:
        problem = self.problem
        name = f"{self.dtype} scatter pass"
        job = TallyPass(problem.samples, problem.preparation, self.dtype, problem.absent, name=name)
        return job.at_best_speed(self.session)

    def stages(self) -> list[Stage]:
        session, problem = self.session, self.problem
        return together(
            lambda: session.plan(self.scatter_pass()),
            lambda: plan_eigensolve(session, problem.preparation, problem.count),
        )

    def suits_float32(self) -> bool:
        """Only if it saves well more than the pilot costs."""
        problem = self.problem
        row_seconds = problem.width**2 / flops(FLOAT32) + 1e-9 * problem.width
        pilot = 3 * _PILOT_PLACES * self._pilot_rows * row_seconds
        pilot += 2 * eigensolve.seconds(problem.width, problem.count)
        return problem.samples.shape[0] * row_seconds > 3 * pilot

    def solve(self) -> Solution:
        session, problem = self.session, self.problem
        expected = None
        if self.dtype == FLOAT32:
            expected = session.checkpoint.remember("pilot variance", float, self._pilot)
            self.vouch(expected > 0)
        tally = session.sweep(self.scatter_pass())
        self.vouch_for_range(tally)
        frame, found = self._solved(tally)
        # Where the pilot missed most of the variance, a few rows dominate, and it proved nothing.
        like_pilot = expected is None or expected / 4 < frame.total_variance < 4 * expected
        self.vouch(like_pilot and _bears_rounding(tally, frame, found))
        return Solution.of(problem.preparation, tally, frame, found, self.dtype.name)

    def _solved(self, tally: Tally) -> tuple[Frame, Spectrum]:
        return self.session.solve(lambda: self.problem.goal.solve(tally), len(tally.columns))

    @property
    def _pilot_rows(self) -> int:
        return max(_PILOT_ROWS, self.problem.count)

    def _pilot(self) -> float:
        """The total variance of a few rows, or zero if float32 products fail on them."""
        everything = Span(0, self.problem.samples.shape[0])
        starts = [everything.size * place // _PILOT_PLACES for place in range(_PILOT_PLACES)]
        spans = union(everything.overlap(Span(start, start + self._pilot_rows)) for start in starts)
        try:
            both = self.session.sweep(_PilotPass(self.scatter_pass()), spans)
        except MemoryLimitError:
            return 0.0
        self.session.checkpoint.drop(_PilotPass.name)
        moments, goal = both.exact.moments, self.problem.goal
        try:
            frame, exact = self._solved(both.exact)
            rough = self.session.solve(
                lambda: goal.variances_within(exact.components, both.rough), len(exact.components)
            )
        except InputError:  # about these few rows; the whole pass has the last word
            return 0.0
        accurate = (
            precision.squares_in_range(moments.squares / moments.count)
            and _bears_rounding(both.exact, frame, exact)
            and precision.is_negligible(rough - exact.variances, exact.variances)
        )
        return frame.total_variance if accurate else 0.0


def _bears_rounding(tally: Tally, frame: Frame, found: Spectrum) -> bool:
    feature_variances = tally.moments.squares * frame.multiplier**2 / frame.divisor
    return precision.leaves_room(found.variances) and precision.cancels_little(
        found.variances, found.components, feature_variances
    )


@dataclass(frozen=True)
class _Both:
    rough: Tally
    exact: Tally


@dataclass(frozen=True)
class _PilotPass(Pass[_Both]):
    """The scatter pass in both precisions at once."""

    scatter: TallyPass
    name = "pilot pass"
    result_type = _Both

    def layout(self) -> Layout:
        return self.scatter.layout()

    def cost(self) -> Cost:
        cost = self.scatter.cost()
        return replace(
            cost,
            tile_lines=min(cost.tile_lines, _PILOT_ROWS),
            tile_line_bytes=2 * cost.tile_line_bytes + 8 * self.scatter.samples.shape[1],
            partial_bytes=2 * cost.partial_bytes,
            worker_bytes=2 * cost.worker_bytes,
            kept_bytes=2 * cost.partial_bytes,
        )

    def run(self, steps: Iterator[Span], plan: PassPlan) -> _Both:
        rough, exact = (self.scatter.accumulator(dtype, plan) for dtype in (FLOAT32, FLOAT64))
        for tile in self.scatter.tiles(steps, plan):
            self.scatter.add(exact, replace(tile, values=tile.values.astype(FLOAT64)))
            self.scatter.add(rough, tile)
        return _Both(rough.result(), exact.result())

    def merge(self, a: _Both, b: _Both) -> _Both:
        return _Both(self.scatter.merge(a.rough, b.rough), self.scatter.merge(a.exact, b.exact))
