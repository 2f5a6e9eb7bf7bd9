"""`fit` and `fit-transform`."""

from functools import partial
from typing import Any

import numpy as np

from streampca.context import Context
from streampca.data.data import Data
from streampca.engine.planning import PassPlan, Stage, scan_notices, together
from streampca.errors import OptionError
from streampca.jobs import modelling
from streampca.jobs.alignment import Alignment
from streampca.jobs.counted import within_counts
from streampca.jobs.destination import Applied
from streampca.jobs.plan import Plan, Result
from streampca.jobs.resuming import resuming
from streampca.jobs.transform import ScoreFile
from streampca.model import Model, file
from streampca.options import Path
from streampca.reductions.rows import without_absent
from streampca.reductions.selection import is_worth_keeping
from streampca.solvers import fitting
from streampca.solvers.choice import Choice, choose
from streampca.solvers.problem import Goal, Problem
from streampca.steps.features import asked_for
from streampca.steps.preparation import Preparation
from streampca.types import Span

_FEW_DECODES = 2  # writing a chunk to scratch takes about half as long as decoding it


def plan(
    context: Context,
    data: Any,
    model_path: Path | None = None,
    scores_path: Path | None = None,
    kind: type[Applied] = ScoreFile,
) -> Plan[Model]:
    options, session = context.options, context.session
    targets = [context.locate(p).canonical for p in (model_path, scores_path) if p is not None]
    if len(targets) > 1 and f"{max(targets)}/".startswith(f"{min(targets)}/"):
        raise OptionError(f"the model and the {kind.kind} need different files, outside each other")
    samples = context.distinct(context.open(data))
    wanted, goal = _asked(context, samples)
    alignment = Alignment(context, samples.features)
    more = *targets, wanted.columns, goal.weights
    job = context.stack.enter_context(resuming(context, samples, *more))
    claimed = None if model_path is None else context.claim(model_path, job=job)
    if isinstance(options["align_to"], str):  # only a model may take its place
        context.input(options["align_to"])
    scores = None if scores_path is None else kind(context, samples, scores_path, job)
    capacity = session.capacity

    def planned(problem: Problem) -> list[Stage]:
        def solving() -> list[Stage]:
            return fitting.plan_solver(problem, chosen(problem), capacity)

        def writing() -> list[Stage]:
            return [scores.plan(problem.preparation.expected(), _count(problem))] if scores else []

        return together(partial(fitting.plan_looks, problem, capacity), solving, writing)

    def chosen(problem: Problem) -> Choice:
        saved = session.checkpoint.get("choice", Choice)
        return saved or choose(problem.extent, problem.goal, options, capacity)

    def uncounted() -> list[Stage]:
        preparation, bound = wanted.bound(samples)
        return planned(Problem(bound, preparation, goal))

    samples, counting = within_counts(context, samples, plan_rest=uncounted)
    if counting:
        (wanted, goal), alignment = _asked(context, samples), Alignment(context, samples.features)
    wanted, samples = wanted.bound(samples)
    if scores and counting:
        scores.take(samples)
    preparation = without_absent(samples, wanted, [Span(0, samples.shape[0])], capacity.memory)
    problem = Problem(samples, preparation, goal)
    stages, count = [*counting, *planned(problem)], _count(problem)
    choice = session.checkpoint.put("choice", chosen(problem))
    context.warn(scan_notices(stages))

    def run() -> Result[Model]:
        decodes = sum(s.blocks.decodes for s in stages if isinstance(s, PassPlan))
        if decodes > 1 and choice.solver != "gram" and is_worth_keeping(problem.extent):
            context.keep_decoded(size, samples.kept)
        elif decodes > _FEW_DECODES:
            context.keep_decoded(size)
        solution, doubts = fitting.fit(session, problem, choice, options)
        context.warn([*doubts, *modelling.notices_on(solution, wanted.columns, goal)])
        solution, aligned = alignment.applied(solution)
        labels = [member.label for member in samples.members]
        model = modelling.model_of(context, solution, samples.described, labels, choice)
        facts = {**modelling.describe(model), **aligned, "passes": round(session.passes, 2)}
        if first := samples.members[0].columns:
            names = samples.features.names
            facts["feature_columns"] = [*first] if names is None else [*names]
        if scores:
            facts |= scores.facts(scores.write(model), model)
        if claimed:
            file.write(model, claimed)
        if scores:
            scores.output.publish()
        facts["model" if scores else "output"] = claimed and str(claimed.target)
        return Result(model, facts)

    size = 8 * count * samples.shape[1] * (claimed is not None)
    size += scores.table(count).nbytes() if scores else 0
    choices = {"solver": choice.solver, "solver_reason": choice.reason}
    return Plan(run, stages, size, {**choices, "precision": choice.precision})


def _count(problem: Problem) -> int:
    """How many components a fraction or the noise leaves is known only later, and checked then."""
    goal, extent = problem.goal, problem.extent
    return 1 if goal.is_open else goal.count(extent.n_rows, extent.width)


def _asked(context: Context, samples: Data) -> tuple[Preparation, Goal]:
    (wanted, notices), n_rows = asked_for(context.options, samples), samples.shape[0]
    context.warn(notices)
    goal = modelling.goal_for(context, samples.features, samples.members[0].home)
    goal.check(n_rows, np.inf if samples.weights else n_rows, len(wanted.expected().columns))
    return wanted, goal
