"""The Gram solver, for few samples: the n × n matrix ZZᵀ over column blocks, then W = UᵀZ."""

from dataclasses import replace

import numpy as np

from streampca.engine.planning import Capacity, PassPlan, Stage, plan_pass, plan_stage, together
from streampca.engine.session import Session
from streampca.numerics import eigensolve, precision, spectrum
from streampca.numerics.scatter import symmetrize
from streampca.numerics.spectrum import Spectrum
from streampca.reductions.extent import Extent
from streampca.reductions.gram import (
    GramReduction,
    RowFacts,
    RowFactsReduction,
    plan_gram,
    plan_row_facts,
)
from streampca.reductions.products import ProductReduction, product_cost
from streampca.reductions.tallying import plan_survey
from streampca.solvers.arithmetic import Arithmetic, Imprecise
from streampca.solvers.problem import Goal, Problem, Solution
from streampca.solvers.solver import Solver, survey
from streampca.types import FLOAT32, FLOAT64, ROWS, DType


def plan(extent: Extent, goal: Goal, arithmetic: Arithmetic, capacity: Capacity) -> list[Stage]:
    dtype, n_rows, count = arithmetic.dtype, extent.n_rows, goal.count(extent.n_rows, extent.width)
    solving = 8 * n_rows * (2 * n_rows + count) + eigensolve.work_bytes(n_rows, count)
    kept = 1 if goal.is_open else count  # checked again once the eigenvalues say how many
    return together(
        lambda: plan_survey("survey pass", extent, capacity),
        lambda: [plan_row_facts(extent, capacity)] if _rows_differ(extent) else [],
        lambda: plan_gram(extent, dtype, capacity),
        lambda: plan_stage("eigensolve", solving, eigensolve.seconds(n_rows, count), capacity),
        lambda: _plan_components(extent, dtype, kept, capacity),
        lambda: _plan_model(extent, kept, capacity),
    )


def solve(session: Session, problem: Problem, arithmetic: Arithmetic) -> Solution:
    checkpoint, capacity, dtype = session.checkpoint, session.capacity, arithmetic.dtype
    problem, tally = survey(session, problem, arithmetic)
    goal, frame = problem.goal, problem.goal.frame(tally)
    extent, rows = problem.extent, _row_facts(session, problem)
    inputs = problem.samples, dtype, problem.preparation

    if (left := checkpoint.get(f"{dtype} left vectors", Spectrum)) is None:
        job = GramReduction(f"{dtype} Gram pass", *inputs, frame, rows)
        stage = plan_gram(extent, dtype, capacity)
        gram = symmetrize(session.sweep(job, stage).copy())  # version 1 stores one triangle
        if dtype == FLOAT32 and not np.isfinite(gram.trace()):
            raise Imprecise  # feature weights, or a mean that stays in, can overflow it
        count = goal.count(tally.n_rows, extent.width)
        values, vectors = session.compute(len(gram), eigensolve.leading_eigenpairs, gram, count)
        left = goal.keep(Spectrum(values * frame.unit, vectors), frame, tally)
        del gram, vectors
        checkpoint.drop(job.key)
        checkpoint.put(f"{dtype} left vectors", left)
    arithmetic.vouch(precision.leaves_room(left.variances))

    count = len(left.variances)
    together(
        lambda: _plan_model(extent, count, capacity),
        lambda: _plan_components(extent, dtype, count, capacity),
    )
    factors = np.zeros((extent.n_rows, count), dtype)
    factors[rows["indices"]] = left.components.T * np.sqrt(rows["weights"])[:, None]
    recovery = ProductReduction(f"{dtype} component pass", *inputs, frame.origin, factors, False)
    products = session.sweep(recovery, _plan_components(extent, dtype, count, capacity))
    checkpoint.drop(recovery.key)
    found = replace(spectrum.from_scaled_components(products, frame), noise=left.noise).finished(
        count
    )
    arithmetic.vouch(precision.agree(left.variances, found.variances))
    return Solution.of(problem.preparation, tally, frame, found, dtype.name)


def _is_wide(extent: Extent) -> bool:
    """Planning blocks of columns reads every index of a CSR matrix, so tall data are spared."""
    return extent.n_rows < extent.width


def _rows_differ(extent: Extent) -> bool:
    return extent.is_weighted or extent.preparation.differs_by_row


def _row_facts(session: Session, problem: Problem) -> RowFacts:
    extent = problem.extent
    if not _rows_differ(extent):
        return {"indices": np.arange(extent.n_rows), "weights": np.ones(extent.n_rows)}
    job = RowFactsReduction("row pass", problem.samples, FLOAT64, problem.preparation)
    facts = session.sweep(job, plan_row_facts(extent, session.capacity))
    order = np.argsort(facts["indices"])
    return {name: values[order] for name, values in facts.items()}


def _plan_components(extent: Extent, dtype: DType, count: int, capacity: Capacity) -> PassPlan:
    cost = product_cost(extent, dtype, count, False, kept_bytes=16 * count * extent.n_rows)
    return plan_pass(f"{dtype} component pass", extent.layout(ROWS), cost, capacity)


def _plan_model(extent: Extent, count: int, capacity: Capacity) -> Stage:
    return plan_stage("model", 8 * (3 * count + 12) * extent.n_features, 0.0, capacity)


SOLVER = Solver(plan, solve, could_win=_is_wide)
