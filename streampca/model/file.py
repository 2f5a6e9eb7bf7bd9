"""A model as a tree, for its file and its pickles. docs/formats.md describes the layout."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca import records
from streampca.data.description import Description
from streampca.files.location import Location
from streampca.files.output import Output
from streampca.migrations import migrated
from streampca.numerics.centring import Mean
from streampca.numerics.noise import Noise
from streampca.numerics.spectrum import Frame, Spectrum
from streampca.solvers.problem import Solution
from streampca.steps.preparation import Preparation

if TYPE_CHECKING:
    from streampca.model import Model

Parts = tuple[Solution, Description, bool, dict[str, Any]]

_PROVENANCE = {"command", "inputs", "n_inputs", "options", "solver", "solver_reason", "warnings"}


def write(model: "Model", output: Output) -> None:
    records.publish_record(output, "model", to_tree(model))


def read(location: Location) -> Parts:
    with records.open_record(location, "model") as root:
        parts = from_tree(records.read_tree(root))
        if lacking := _PROVENANCE - parts[3].keys():  # the first release's text has no checksum
            raise OSError(f"its provenance lacks {', '.join(sorted(lacking))}")
        return parts


def to_tree(model: "Model") -> dict[str, Any]:
    solution = model._solution
    frame, preparation, noise = solution.frame, solution.preparation, solution.spectrum.noise
    return {
        "format_version": records.FORMAT_VERSION,
        "components": preparation.widened(solution.spectrum.components, 0.0),
        "mean": model.mean,
        "mean_residual": preparation.widened(frame.origin.residual, 0.0),
        "scale": model.scale,
        "multiplier": preparation.widened(frame.multiplier, 0.0),
        "explained_variance": model.explained_variance,
        "explained_variance_ratio": model.explained_variance_ratio,
        "singular_values": model.singular_values,
        "residuals": model.residuals,
        "noise_level": noise and noise.level,
        "noise_threshold": noise and noise.threshold,
        "n_samples": model.n_samples,
        "n_samples_dropped": solution.n_dropped,
        "divisor": frame.divisor,
        "total_variance": frame.total_variance,
        "whiten": model._whiten,
        "solver": model.solver,
        "precision": solution.precision,
        "provenance": json.dumps(model._provenance),
        "preparation": preparation.to_tree(),
        "input": records.description_to_tree(model._schema),
    }


def from_tree(tree: dict[str, Any]) -> Parts:
    """Empties the tree as it goes, so that the components are not held twice."""
    tree = migrated(tree)
    preparation = Preparation.from_tree(tree["preparation"])

    def kept(name: str) -> Any:
        values = tree.pop(name)
        is_whole = len(preparation.columns) == preparation.n_features
        return values if is_whole else np.take(values, preparation.columns, axis=-1)

    origin = Mean(kept("mean"), kept("mean_residual"))
    frame = Frame(
        origin, kept("scale"), kept("multiplier"), tree["divisor"], tree["total_variance"]
    )
    variances, level = tree["explained_variance"], tree.get("noise_level")
    noise = None if level is None else Noise(len(variances), level, tree["noise_threshold"], True)
    found = Spectrum(variances, kept("components"), tree.get("residuals"), noise)
    counts = tree["n_samples"], tree["n_samples_dropped"]
    solution = Solution(preparation, frame, found, *counts, tree["precision"])
    described = records.description_from_tree(tree["input"])
    return solution, described, tree["whiten"], json.loads(tree["provenance"])
