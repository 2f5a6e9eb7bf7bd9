"""The Krylov route, for many samples and many features: one pass for each product with ZᵀZ."""

import logging
import math
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from streampca.engine.plan import Stage, together
from streampca.errors import MemoryLimitError, StreamPCAError
from streampca.numerics import krylov, precision, spectrum
from streampca.numerics.krylov import Ritz, Subspace
from streampca.numerics.spectrum import Frame, Spectrum
from streampca.passes.problem import Problem, Solution
from streampca.passes.products import ProductPass
from streampca.passes.route import Route
from streampca.types import FLOAT32, Floats, Span, union

log = logging.getLogger("streampca")

MOST_PASSES = 500
_EXPECTED_PASSES = 8
_PATIENCE = 40  # passes without progress
_FLOAT32_PATIENCE = 4
_BASIS_BLOCKS = 12, 9, 6, 4, 3
_FIRST_COUNT = 24  # when a variance fraction is asked for
_SAMPLE_SHARE, _SAMPLE_PLACES, _SAMPLE_STEPS = 16, 4, 5


@dataclass(frozen=True)
class _Search:
    space: Subspace
    count: int
    best: float = math.inf  # the least shortfall so far
    best_step: int = 0


@dataclass(frozen=True)
class Krylov(Route):
    name = "krylov"

    def stages(self) -> list[Stage]:
        count = self._first_count(self.problem.count)
        job, _, step = self._sized(self.problem, count)
        # A fraction usually takes several widenings.
        widenings = 6 if count < self.problem.count else 1
        each = [self.session.plan(job), step]
        return [self.session.plan(self.survey_pass()), *each * _EXPECTED_PASSES * widenings]

    def solve(self) -> Solution:
        checkpoint, (problem, tally, frame) = self.session.checkpoint, self.survey()
        most, key = problem.goal.count(tally.n_rows, problem.width), f"{self.dtype} search"
        search = checkpoint.remember(key, _Search, lambda: self._start(problem, frame, most))
        while True:
            ritz, search = self._step(problem, frame, search)
            variances = ritz.values[: search.count] * frame.unit
            shortfall = ritz.shortfall(search.count) if search.space.block.size else 0.0
            log.debug(
                "Krylov step %d: %.3g times the residual allowed", search.space.steps, shortfall
            )
            if shortfall <= 1 or search.space.steps == 3:
                self.vouch(precision.leaves_room(variances))
            if shortfall > 1:
                search = self._keep_patience(search, shortfall)
            elif (count := self._count_needed(variances, frame, most)) > search.count:
                space = search.space.widened(krylov.block_size(count, problem.width))
                search = _Search(space, count, best_step=space.steps)
            else:
                break
            del ritz
            checkpoint.put(key, search)

        # Against the whole subspace: kept vectors alone make so few pairs that all may be lucky.
        errors = ritz.asymmetry[: search.count] * frame.unit
        self.vouch(precision.is_negligible(errors, variances))
        resolved = variances > spectrum.RESOLVED * variances[0]
        residuals = ritz.norms[: search.count] / np.where(
            resolved, ritz.values[: search.count], np.inf
        )
        found = problem.goal.keep(
            Spectrum(variances, ritz.vectors[: search.count], residuals), frame
        )
        return Solution.of(problem.preparation, tally, frame, found, self.dtype.name)

    def _first_count(self, most: int) -> int:
        return min(most, _FIRST_COUNT) if self._fraction else most

    @property
    def _fraction(self) -> float | None:
        wanted = self.problem.goal.options.n_components
        return wanted if isinstance(wanted, float) else None

    def _count_needed(self, variances: Floats, frame: Frame, most: int) -> int:
        lacking = (self._fraction or 0) * frame.total_variance * (1 - 1e-12) - variances.sum()
        if lacking <= 0 or variances[-1] <= spectrum.RESOLVED * variances[0]:
            return len(variances)
        # No later component can add more than the last one did.
        return min(most, len(variances) + max(len(variances), math.ceil(lacking / variances[-1])))

    def _sized(self, problem: Problem, count: int) -> tuple[ProductPass, int, Stage]:
        """The pass and the largest basis that fit together."""
        size, width = problem.width, krylov.block_size(count, problem.width)

        def sized(blocks: int) -> tuple[ProductPass, int, Stage]:
            capacity = min(size, blocks * width)
            held = 8 * size * (2 * capacity + width + 12)
            job = ProductPass(
                problem.samples,
                problem.preparation,
                self.dtype,
                width,
                f"{self.dtype} Krylov pass",
                held,
            )
            seconds = size * capacity * (capacity + 6 * width) / 3e10 + capacity**3 / 5e9
            step = held + 8 * size * (2 * capacity + 5 * width) + 40 * capacity**2
            _, stage = together(
                lambda: self.session.plan(job),
                lambda: self.session.plan_stage("Krylov step", step, seconds),
            )
            return job, capacity, stage

        for blocks in _BASIS_BLOCKS[:-1]:
            with suppress(MemoryLimitError):
                return sized(blocks)
        return sized(_BASIS_BLOCKS[-1])

    def _start(self, problem: Problem, frame: Frame, most: int) -> _Search:
        """From the components of a sample, where that is much cheaper than whole passes."""
        count, n_rows = self._first_count(most), problem.samples.shape[0]
        guess = krylov.random_rows(krylov.block_size(count, problem.width), problem.width)
        rows = n_rows // (_SAMPLE_SHARE * _SAMPLE_PLACES)
        reads_part = all(step <= rows for _, step in problem.samples.source.layout(0).segments)
        if reads_part and rows >= 4 * len(guess) and problem.width > 20 * len(guess):
            starts = range(0, n_rows - rows, n_rows // _SAMPLE_PLACES)
            sample = union(Span(start, start + rows) for start in starts)
            search = _Search(Subspace.starting_from(guess), count)
            for _ in range(_SAMPLE_STEPS):
                ritz, search = self._step(problem, frame, search, sample)
            # The noise gives a foothold to any direction that the sample lacks altogether.
            noise = krylov.random_rows(len(guess), problem.width, 1) / math.sqrt(problem.width)
            guess = ritz.vectors + 0.1 * noise
        return _Search(Subspace.starting_from(guess), count)

    def _step(
        self, problem: Problem, frame: Frame, search: _Search, sample: list[Span] | None = None
    ) -> tuple[Ritz, _Search]:
        """Multiply the next block by the covariance, scaled to unit trace."""
        job, capacity, _ = self._sized(problem, search.count)
        block, factors = search.space.block, frame.multiplier / math.sqrt(frame.unit)
        name = job.name if sample is None else f"{self.dtype} sample pass {search.space.steps + 1}"
        directions = np.ascontiguousarray((block * factors).T, self.dtype)
        product = self.session.sweep(
            replace(job, count=len(block), name=name, origin=frame.origin, directions=directions),
            sample,
        )
        self.session.checkpoint.drop(name)
        del directions
        product *= factors / frame.divisor
        space, ritz = search.space.advance(product, job.count, capacity)
        return ritz, replace(search, space=space)

    def _keep_patience(self, search: _Search, shortfall: float) -> _Search:
        steps = search.space.steps
        if shortfall < 0.9 * search.best:
            search = replace(search, best=shortfall, best_step=steps)
        # Near the goal, a standstill means that rounding errors are in the way.
        if self.dtype == FLOAT32 and search.best < 30:
            self.vouch(steps - search.best_step < _FLOAT32_PATIENCE)
        if steps - search.best_step >= _PATIENCE or steps >= MOST_PASSES:
            self.vouch(False)
            raise StreamPCAError(
                f"the Krylov solver did not converge in {steps} passes: a residual is still "
                f"{shortfall:.2g} times what the accuracy promise allows; raise --memory-limit for "
                "a larger basis, change -k, or use --solver covariance or gram"
            )
        return search
