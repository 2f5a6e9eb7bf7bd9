"""The matrices whose leading eigenpairs the Krylov solver finds, known only through products."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.engine.planning import Capacity, Stage, plan_stage, together
from streampca.engine.reduction import Reduction
from streampca.engine.run import Run
from streampca.numerics import krylov, precision, spectrum
from streampca.numerics.spectrum import Space, Spectrum
from streampca.reductions import calls
from streampca.reductions.products import ProductReduction, stand_in
from streampca.solvers.problem import Problem
from streampca.types import Floats, Span, ceil_div


def operator_for(problem: Problem) -> "Covariance":
    """Packed genotypes can be multiplied from either side, so they take the shorter."""
    if not calls.calls_of(problem.samples, problem.preparation):
        return Covariance(problem)
    is_wide = problem.samples.shape[0] <= len(problem.preparation.columns)
    return CallGram(problem) if is_wide else CallCovariance(problem)


@dataclass(frozen=True)
class Covariance:
    """ZᵀZ, scaled to unit trace. A vector is a row."""

    problem: Problem
    can_sample = True  # a product with some of the rows costs only their share

    @property
    def size(self) -> int:
        return len(self.problem.preparation.columns)

    def block_size(self, count: int) -> int:
        """How many vectors to multiply at once, to find `count`."""
        return krylov.block_size(count, self.size)

    def plan(self, block: int, kept_bytes: int, capacity: Capacity) -> Stage:
        blank = Space.blank(len(self.problem.preparation.columns))
        return self._pass(blank, stand_in(block, self.size), kept_bytes).plan(capacity)

    def multiply(
        self, run: Run, space: Space, block: Floats, kept_bytes: int, sample: list[Span] | None
    ) -> Floats:
        factors = space.multiplier / math.sqrt(space.unit)
        directions = np.ascontiguousarray((block * factors).T, self.problem.dtype)
        reduction: Any = self._pass(space, directions.T, kept_bytes)
        if sample:
            reduction = replace(reduction, name=f"{self.problem.dtype} sample pass")
        product: Floats = run.reduce(reduction, sample, is_kept=False)
        product *= factors / space.divisor
        return product

    def plan_components(self, count: int, capacity: Capacity) -> list[Stage]:
        return []

    def components(self, run: Run, space: Space, found: Spectrum) -> Spectrum:
        """The principal components, from the eigenpairs of this operator."""
        return found

    def _pass(self, space: Space, block: Floats, kept_bytes: int) -> Reduction[Any]:
        problem = self.problem
        given = problem.samples, problem.preparation, problem.dtype, space.origin, block.T
        return ProductReduction(self._name, *given, projects=True, kept_bytes=kept_bytes)

    @property
    def _name(self) -> str:
        return f"{self.problem.dtype} Krylov pass"


class CallCovariance(Covariance):
    """The same, of packed genotypes."""

    can_sample = False

    def block_size(self, count: int) -> int:
        """Each 16 vectors cost as much as the first 16, so fewer spare ones pay."""
        return min(self.size, 16 * ceil_div(count + max(4, count // 4), 16))

    def multiply(
        self, run: Run, space: Space, block: Floats, kept_bytes: int, sample: list[Span] | None
    ) -> Floats:
        product: Floats = run.reduce(self._pass(space, block, kept_bytes), is_kept=False)
        product /= space.divisor
        return product

    def _pass(self, space: Space, block: Floats, kept_bytes: int) -> Reduction[Any]:
        return calls.VariantProducts(self._name, *self._given(space), block, kept_bytes)

    def _given(self, space: Space) -> tuple[Any, Any, Any, Any]:
        problem, multiplier = self.problem, space.multiplier / math.sqrt(space.unit)
        coding = calls.coding_for(problem.preparation, space.origin.value, multiplier)
        return problem.samples, problem.preparation, problem.dtype, coding


class CallGram(CallCovariance):
    """ZZᵀ, which has the same eigenvalues. One more pass turns its eigenvectors into components."""

    @property
    def size(self) -> int:
        return self.problem.samples.shape[0]

    def plan_components(self, count: int, capacity: Capacity) -> list[Stage]:
        width = len(self.problem.preparation.columns)
        reduction = self._component_pass(Space.blank(width), stand_in(count, self.size))
        return together(
            lambda: reduction.plan(capacity),
            lambda: plan_stage("model", 8 * (3 * count + 12) * width, 0.0, capacity),
        )

    def components(self, run: Run, space: Space, found: Spectrum) -> Spectrum:
        self.plan_components(len(found.variances), run.capacity)
        rows = run.reduce(self._component_pass(space, found.components), is_kept=False)
        turned = spectrum.from_scaled_components(rows, space)
        self.problem.require_accuracy(precision.agree(found.variances, turned.variances))
        return replace(turned, residuals=found.residuals)

    def _pass(self, space: Space, block: Floats, kept_bytes: int) -> Reduction[Any]:
        return calls.PersonProducts(self._name, *self._given(space), block, True, kept_bytes)

    def _component_pass(self, space: Space, vectors: Floats) -> Reduction[Any]:
        """Of the centred calls, as `from_scaled_components` does the scaling."""
        unscaled = replace(space, multiplier=np.ones(len(space.multiplier)), total_variance=1.0)
        name = f"{self.problem.dtype} component pass"
        return calls.PersonProducts(name, *self._given(unscaled), vectors, goes_back=False)
