"""The Gram solver, for few samples: the n × n matrix ZZᵀ over column blocks, then W = UᵀZ."""

from dataclasses import replace

import numpy as np

from streampca.engine.planning import Capacity, Stage, plan_stage, together
from streampca.engine.run import Run
from streampca.numerics import eigensolve, precision, spectrum
from streampca.numerics.spectrum import Space, Spectrum
from streampca.numerics.tally import Tally
from streampca.reductions.gram import GramReduction, RowFacts, RowFactsReduction
from streampca.reductions.products import ProductReduction, stand_in
from streampca.solvers.problem import Imprecise, Problem, Solution
from streampca.types import FLOAT32, FLOAT64, Floats


def plan(problem: Problem, capacity: Capacity) -> list[Stage]:
    n_rows, count, space = problem.extent.n_rows, problem.count, Space.blank(problem.extent.width)
    solving = 8 * n_rows * (2 * n_rows + count) + eigensolve.work_bytes(n_rows, count)
    kept = 1 if problem.goal.is_open else count  # checked again once the eigenvalues say how many
    rows = _row_pass(problem)
    return together(
        lambda: problem.survey.plan(capacity),
        lambda: [rows.plan(capacity)] if rows else [],
        lambda: _gram_pass(problem, space, {}).plan(capacity),
        lambda: plan_stage("eigensolve", solving, eigensolve.seconds(n_rows, count), capacity),
        lambda: _plan_components(problem, kept, capacity),
    )


def solve(run: Run, problem: Problem) -> Solution:
    problem, tally, space = problem.surveyed(run)
    rows = _row_facts(run, problem)
    left = run.once("left vectors", lambda: _left_vectors(run, problem, tally, space, rows))
    problem.require_accuracy(precision.leaves_room(left.variances))

    count = len(left.variances)
    _plan_components(problem, count, run.capacity)
    factors = np.zeros((problem.extent.n_rows, count), problem.dtype)
    factors[rows["indices"]] = left.components.T * np.sqrt(rows["weights"])[:, None]
    products = run.reduce(_component_pass(problem, space, factors), is_kept=False)
    found = spectrum.from_scaled_components(products, space)
    found = replace(found, noise=left.noise).finished(count)
    problem.require_accuracy(precision.agree(left.variances, found.variances))
    return Solution.of(problem.preparation, tally, space, found, problem.dtype.name)


def _left_vectors(
    run: Run, problem: Problem, tally: Tally, space: Space, rows: RowFacts
) -> Spectrum:
    """The leading eigenpairs of ZZᵀ."""
    gram = run.reduce(_gram_pass(problem, space, rows)).copy()  # a checkpoint holds the original
    if problem.dtype == FLOAT32 and not np.isfinite(gram.trace()):
        raise Imprecise  # feature weights, or a mean that stays in, can overflow it
    count = problem.goal.count(tally.n_rows, problem.extent.width)
    values, vectors = run.compute(len(gram), eigensolve.leading_eigenpairs, gram, count)
    return problem.goal.keep(Spectrum(values * space.unit, vectors), space, tally)


def _row_facts(run: Run, problem: Problem) -> RowFacts:
    if (reduction := _row_pass(problem)) is None:
        n_rows = problem.extent.n_rows
        return {"indices": np.arange(n_rows), "weights": np.ones(n_rows)}
    facts = run.reduce(reduction)
    order = np.argsort(facts["indices"])
    return {name: values[order] for name, values in facts.items()}


def _row_pass(problem: Problem) -> RowFactsReduction | None:
    """The pass for what steps need of whole rows; None if columns can be prepared alone."""
    samples, preparation = problem.samples, problem.preparation
    if samples.weights is None and not (preparation.needs_whole_rows or preparation.regression):
        return None
    return RowFactsReduction("row pass", samples, preparation, FLOAT64)


def _gram_pass(problem: Problem, space: Space, rows: RowFacts) -> GramReduction:
    name = f"{problem.dtype} Gram pass"
    return GramReduction(name, problem.samples, problem.preparation, problem.dtype, space, rows)


def _component_pass(problem: Problem, space: Space, factors: Floats) -> ProductReduction:
    return ProductReduction(
        f"{problem.dtype} component pass",
        problem.samples,
        problem.preparation,
        problem.dtype,
        space.origin,
        factors,
        projects=False,
        kept_bytes=16 * factors.size,
    )


def _plan_components(problem: Problem, count: int, capacity: Capacity) -> list[Stage]:
    extent = problem.extent
    products = _component_pass(problem, Space.blank(extent.width), stand_in(extent.n_rows, count))
    return together(
        lambda: products.plan(capacity),
        lambda: plan_stage("model", 8 * (3 * count + 12) * extent.n_features, 0.0, capacity),
    )
