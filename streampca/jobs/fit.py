"""`fit` and `fit-transform`, and the fit that other verbs begin with."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.data import naming
from streampca.data.data import Data
from streampca.engine.plan import Plan
from streampca.engine.planning import Stage, scan_notices, together
from streampca.engine.run import Run
from streampca.errors import OptionError
from streampca.jobs import modelling
from streampca.jobs.alignment import Alignment
from streampca.jobs.counted import within_counts
from streampca.jobs.outputs import ModelOutput
from streampca.jobs.scores import Scores
from streampca.model import Model, file
from streampca.model.scorer import Scorer
from streampca.options import Path
from streampca.reductions.extent import Extent
from streampca.reductions.rows import without_absent
from streampca.solvers.fitting import Fit
from streampca.solvers.problem import Goal, Problem
from streampca.steps.features import asked_for
from streampca.steps.preparation import Preparation
from streampca.types import Span


def plan(run: Run, data: Any, output: Path | None = None) -> Plan[Model]:
    return plan_with_output(run, data, None, output)


def plan_with_output(
    run: Run,
    data: Any,
    output: Path | None,
    save_model: Path | None = None,
    kind: type[ModelOutput] = Scores,
) -> Plan[Model]:
    """Fit a model, and write what it makes of the same samples: by default their scores."""
    targets = refuse_nested(run, output, save_model)
    samples = run.distinct(run.open(data))
    wanted, goal = _asked(run, samples)
    alignment = Alignment(run, samples.features)
    run.resume(samples, *targets, wanted.columns, goal.weights)
    model_file = None if save_model is None else run.claim(save_model)
    if isinstance(run.options["align_to"], str):  # only a model may take its place
        run.input(run.options["align_to"])
    is_scored = output is not None or run.options["diagnostics"]
    rows = kind(run, samples, output, None) if is_scored else None

    def planned(problem: Problem) -> tuple[Fit, list[Stage]]:
        fit, kept = Fit(run, problem), problem.preparation.expected()
        return fit, together(fit.plan, lambda: rows.plan(kept, fit.count) if rows else [])

    def uncounted() -> list[Stage]:
        preparation, bound = wanted.bound(samples)
        return planned(Problem(bound, preparation, goal))[1]

    samples, counting = within_counts(run, samples, plan_rest=uncounted)
    if counting:
        (wanted, goal), alignment = _asked(run, samples), Alignment(run, samples.features)
    wanted, samples = wanted.bound(samples)
    if rows and counting:
        rows.take(samples)
    preparation = without_absent(run, samples, wanted, [Span(0, samples.shape[0])])
    fit, stages = planned(Problem(samples, preparation, goal))
    run.warn(scan_notices([*counting, *stages]))
    size = 8 * fit.count * samples.shape[1] if model_file else 0
    size += rows.nbytes(fit.count) if rows else 0

    def execute() -> tuple[Model, dict[str, Any]]:
        with run.caching():
            solution = fit.solve()
        run.warn(modelling.notices_on(solution, wanted.columns, goal))
        inputs = samples.inputs
        model, facts = modelling.model_of(
            run, solution, samples.described, inputs, fit.choice, alignment
        )
        if samples.features.names is not None:
            model = replace(model, symbols=naming.symbols_in(samples.feature_columns()))
        facts["passes"] = round(run.passes, 2)
        if run.options["cache"]:
            facts["n_files_read"] = len(samples.members) if counting else len(run.files_read)
        if columns := samples.members[0].columns:
            names = samples.features.names
            facts["feature_columns"] = [*columns] if names is None else [*names]
        if rows:
            model, written = rows.write(model, Scorer.of(model))
            facts |= written
        if model_file:
            file.write(model, model_file)
        if rows:
            rows.publish()
        facts["output" if output is None else "model"] = model_file and str(model_file.target)
        return model, facts

    choice = fit.choice
    choices = {
        "solver": choice.solver,
        "solver_reason": choice.reason,
        "precision": choice.precision,
    }
    narrows = Extent.of(samples, preparation.expected()).keeps_few_features
    return Plan(execute, [*counting, *stages], size, choices, narrows and choice.solver != "gram")


def refuse_nested(run: Run, *paths: Path | None) -> list[str]:
    """The names of the output and of the model's file, which must lie outside each other."""
    targets = [run.locate(path).canonical for path in paths if path is not None]
    if len(targets) > 1 and f"{max(targets)}/".startswith(f"{min(targets)}/"):
        raise OptionError("the model and the output need different files, outside each other")
    return targets


def _asked(run: Run, samples: Data) -> tuple[Preparation, Goal]:
    wanted, n_rows = asked_for(run, samples), samples.shape[0]
    goal = modelling.goal_for(run, samples.described, samples.home)
    goal.check(n_rows, np.inf if samples.weights else n_rows, len(wanted.expected().columns))
    return wanted, goal
