"""The jobs `fit`, `fit-transform` and `solve`."""

from typing import Any

import numpy as np

from streampca.api import accumulating, model_file, record
from streampca.api.job import Job, Path
from streampca.api.model import Model
from streampca.api.schema import Schema
from streampca.api.scoring import ScoreWriter
from streampca.engine.plan import together
from streampca.errors import OptionError
from streampca.numerics import precision, spectrum
from streampca.options import Arithmetic, Modelling, Preparing, Solving
from streampca.passes.covariance import plan_eigensolve
from streampca.passes.fitting import Fit
from streampca.passes.problem import Goal, Problem, Solution, selection, without_absent
from streampca.passes.route import FLOAT32_DOUBT
from streampca.storage.files.location import Location
from streampca.storage.side_arrays import read_feature_array
from streampca.types import Indices, Span

_LISTED_INPUTS = 20


def fit(
    job: Job, data: Any, output: Path | None = None, scores: Path | None = None
) -> Model | None:
    """Write the model to `output` and the scores to `scores`, if given. None for a dry run."""
    preparing, modelling = Preparing.pick(job.options), Modelling.pick(job.options)
    if preparing.clip and not modelling.standardize:
        raise OptionError("clip limits standardised values, so it needs standardize as well")
    targets = [job.locate(path).canonical for path in (output, scores) if path is not None]
    if len(set(targets)) < len(targets):
        raise OptionError("the model and the scores need different files")
    session, samples = job.session, job.open(data)
    wanted = selection(samples, preparing)
    goal = _goal(job, Schema.of(samples), samples.members[0].location)
    n_rows = samples.shape[0]
    goal.check(n_rows, np.inf if samples.weights else n_rows, len(wanted.columns))
    job.resume(samples, *targets, wanted.columns, goal.weights)
    claimed = None if output is None else job.claim(output)
    writer = None if scores is None else ScoreWriter(job, samples, scores)

    problem = Problem(samples, *without_absent(session, samples, wanted, [Span(0, n_rows)]), goal)
    solver, exactness = Solving.pick(job.options).solver, Arithmetic.pick(job.options).precision
    fitting = Fit(session, problem, solver, exactness, preparing.clip)
    # How many components a fraction takes is known only later, and checked then.
    count = 1 if isinstance(modelling.n_components, float) else problem.count
    size = 8 * count * samples.shape[1] * (claimed is not None)
    size += writer.table(count).nbytes() if writer else 0
    stages = together(
        fitting.stages, lambda: [writer.plan(problem.preparation, count)] if writer else []
    )
    choice = fitting.choice
    choices = {"solver": choice.solver, "solver_reason": choice.reason}
    if not job.should_run(stages, size, **choices, precision=choice.precision):
        return None

    solution, doubts = fitting.run()
    job.warn([*doubts, *_notices(solution, wanted.columns, goal)])
    labels = [member.label for member in samples.members]
    model = _model(job, solution, Schema.of(samples), labels, choice.solver, choice.reason)
    job.summary["passes"] = round(session.passes, 2)
    if writer:
        writer.write(model)
    if claimed:
        model_file.write(model, claimed)
    if writer:
        writer.publish()
        job.summary["model"] = claimed and str(claimed.target)
    else:
        job.summary["output"] = claimed and str(claimed.target)
    return model


def solve(job: Job, statistics: Any, output: Path | None = None) -> Model | None:
    parts = accumulating.open_statistics(job, statistics)
    claimed = None if output is None else job.claim(output)
    first = max((held for _, held in parts), key=lambda held: len(held.tally.columns))
    inputs = [entry.path for _, held in parts for entry in held.ledger.entries]
    goal = _goal(job, first.schema, job.locate(inputs[0]) if inputs else None)
    width, n_features = len(first.tally.columns), first.preparation.n_features
    count = min(width, goal.count(sum(held.tally.n_rows for _, held in parts), width))
    stages = [plan_eigensolve(job.session, first.kept, count)]
    choices = {"solver": "covariance", "solver_reason": "the statistics hold the scatter matrix"}
    if not job.should_run(stages, 8 * count * n_features, **choices):
        return None

    held = record.merged(parts)
    accumulating.check_complete(held, "the set of statistics" if parts[1:] else parts[0][0])
    frame, found = job.session.solve(lambda: goal.solve(held.tally), width)
    solution = Solution.of(held.preparation, held.tally, frame, found, held.precision)
    doubtful = held.precision == "float32" and not precision.leaves_room(found.variances)
    job.warn([*held.notices, *[FLOAT32_DOUBT] * doubtful])
    job.warn(_notices(solution, held.preparation.columns, goal))
    model = _model(job, solution, held.schema, list(dict.fromkeys(inputs)), *choices.values())
    if claimed:
        model_file.write(model, claimed)
    job.summary["output"] = claimed and str(claimed.target)
    return model


def _goal(job: Job, schema: Schema, first_input: Location | None) -> Goal:
    modelling = Modelling.pick(job.options)
    weights = modelling.feature_weights
    if weights is not None and not (isinstance(weights, str) and weights == "coslat"):
        weights = read_feature_array(weights, schema.features, first_input, job.storage_options)
    return Goal.of(modelling, schema.features, weights)


def _notices(solution: Solution, wanted: Indices, goal: Goal) -> list[str]:
    notices, variances = [], solution.spectrum.variances
    if (gone := np.setdiff1d(wanted, solution.preparation.columns, assume_unique=True)).size:
        why = (
            "have gaps"
            if solution.preparation.missing == "drop-features"
            else "are missing in every sample"
        )
        notices.append(
            f"{gone.size:,} of {len(wanted):,} features {why} and were left out; the first is "
            f"{goal.features.describe(int(gone[0]))}"
        )
    if solution.n_dropped:
        notices.append(f"{solution.n_dropped:,} samples have gaps and were left out")
    if not variances[0]:
        return [
            *notices,
            "the data have no variance: every sample is the same, so all scores are zero",
        ]
    promised = int(np.sum(variances >= spectrum.PROMISED * variances[0]))
    resolved = int(np.sum(variances > 0))
    if promised < resolved:
        notices.append(
            f"{_components(promised, resolved)} below 1e-10 of the largest variance, and may be "
            "less accurate than 1e-5"
        )
    if resolved < len(variances):
        notices.append(
            f"{_components(resolved, len(variances))} unresolved, below 1e-12 of the largest "
            "variance, with scores of zero"
        )
    return notices


def _components(start: int, stop: int) -> str:
    return f"component {stop} is" if stop == start + 1 else f"components {start + 1} to {stop} are"


def _model(
    job: Job, solution: Solution, schema: Schema, inputs: list[str], solver: str, reason: str
) -> Model:
    provenance = {
        "command": job.summary["command"],
        "inputs": inputs[:_LISTED_INPUTS],
        "n_inputs": len(inputs),
        "options": job.settings(),
        "solver": solver,
        "solver_reason": reason,
        "warnings": list(job.summary["warnings"]),
    }
    model = Model(solution, schema, Modelling.pick(job.options).whiten, provenance)
    job.summary |= describe(model)
    return model


def describe(model: Model) -> dict[str, Any]:
    return {
        "n_samples": model.n_samples,
        "n_samples_dropped": model._solution.n_dropped,
        "n_features": model.n_features,
        "n_features_used": len(model._solution.preparation.columns),
        "n_components": model.n_components,
        "explained_variance": model.explained_variance.tolist(),
        "explained_variance_ratio": model.explained_variance_ratio.tolist(),
        "total_variance": model.total_variance,
        "solver": model.solver,
        "solver_reason": model._provenance["solver_reason"],
        "precision": model._solution.precision,
    }
