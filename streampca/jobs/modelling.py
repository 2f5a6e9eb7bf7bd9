"""What `fit` and `solve` share: the goal before, and the model and its warnings after."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.data.description import Description
from streampca.engine.run import Run
from streampca.jobs.alignment import Alignment
from streampca.model import Model
from streampca.numerics import spectrum
from streampca.numerics.rotation import varimax
from streampca.read.formats.places import Place
from streampca.read.side_arrays import read_feature_array
from streampca.solvers.choice import Choice
from streampca.solvers.problem import Goal, Solution
from streampca.types import Indices

_LISTED_INPUTS = 20


def goal_for(run: Run, described: Description, first_input: Place | None) -> Goal:
    options, features = run.options, described.features
    if not (options["standardize"] or options["balance"]):
        described.doubt_unlike_units(run.accepted)
    weights = options["feature_weights"]
    if weights is not None and not (isinstance(weights, str) and weights == "coslat"):
        weights = read_feature_array(weights, features, first_input, options["storage_options"])
    return Goal.of(options, features, weights)


def model_of(
    run: Run,
    solution: Solution,
    described: Description,
    inputs: list[str],
    choice: Choice,
    alignment: Alignment,
) -> tuple[Model, dict[str, Any]]:
    """The model, rotated and aligned as the options say; and facts for the summary."""
    provenance = {
        "command": run.command,
        "inputs": inputs[:_LISTED_INPUTS],
        "n_inputs": len(inputs),
        "options": run.settings,
        "solver": choice.solver,
        "solver_reason": choice.reason,
    }
    # New data need not have the same weights, nor be the same selection.
    described = replace(described, is_weighted=None, selections=None)
    model = Model(
        described,
        solution.preparation,
        solution.space,
        solution.spectrum,
        solution.n_samples,
        solution.n_dropped,
        solution.precision,
        run.options["whiten"],
        provenance,
        rotation=varimax(solution.spectrum) if run.options["rotate"] else None,
    )
    model, facts = alignment.applied(model)
    provenance["warnings"] = list(run.warnings)
    if solution.preparation.missing.setting == "iterate":
        facts["iterations"] = solution.iterations
    return model, {**describe(model), **facts}


def describe(model: Model) -> dict[str, Any]:
    noise = model.spectrum.noise
    return {
        **({"noise_level": noise.level, "noise_threshold": noise.threshold} if noise else {}),
        "n_samples": model.n_samples,
        "n_samples_dropped": model.n_samples_dropped,
        "n_features": model.n_features,
        "n_features_used": len(model.preparation.columns),
        "n_components": model.n_components,
        "explained_variance": model.explained_variance.tolist(),
        "explained_variance_ratio": model.explained_variance_ratio.tolist(),
        "total_variance": model.total_variance,
        "solver": model.solver,
        "solver_reason": model.provenance["solver_reason"],
        "precision": model.precision,
    }


def notices_on(solution: Solution, wanted: Indices, goal: Goal) -> list[str]:
    notices, variances = [*solution.warnings], solution.spectrum.variances
    gone = np.setdiff1d(wanted, solution.preparation.columns, assume_unique=True)
    if solution.preparation.passed_over is not None:
        gone = np.setdiff1d(gone, solution.preparation.passed_over)
    if gone.size:
        why = solution.preparation.missing.why_left_out
        notices.append(
            f"{gone.size:,} of {len(wanted):,} features {why} and were left out; the first is "
            f"{goal.features.describe(int(gone[0]))}"
        )
    if solution.n_dropped:
        notices.append(f"{solution.n_dropped:,} samples have gaps and were left out")
    if not variances[0]:
        notice = "the data have no variance: every sample is the same, so all scores are zero"
        return [*notices, notice]
    promised = int(np.sum(variances >= spectrum.PROMISED * max(variances[0], solution.cancelled)))
    largest = "variance regressed out" if solution.cancelled > variances[0] else "largest variance"
    resolved = int(np.sum(variances > 0))
    if promised < resolved:
        notices.append(
            f"{_components(promised, resolved)} below 1e-10 of the {largest}, and may be less "
            "accurate than 1e-5"
        )
    if resolved < len(variances):
        notices.append(
            f"{_components(resolved, len(variances))} unresolved, below 1e-12 of the largest "
            "variance, with scores of zero"
        )
    return notices


def _components(start: int, stop: int) -> str:
    return f"component {stop} is" if stop == start + 1 else f"components {start + 1} to {stop} are"
