"""The model file. docs/formats.md describes it; every released version must keep opening."""

import json
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.api.schema import Schema
from streampca.numerics.centring import Mean
from streampca.numerics.preparation import Preparation
from streampca.numerics.spectrum import Frame, Spectrum
from streampca.passes.problem import Solution
from streampca.storage import records
from streampca.storage.files.location import Location
from streampca.storage.files.output import Output

if TYPE_CHECKING:
    from streampca.api.model import Model


def write(model: "Model", output: Output) -> None:
    solution = model._solution
    frame, preparation = solution.frame, solution.preparation
    tree = {
        "components": preparation.widened(solution.spectrum.components, 0.0),
        "mean": model.mean,
        "mean_residual": preparation.widened(frame.origin.residual, 0.0),
        "scale": model.scale,
        "multiplier": preparation.widened(frame.multiplier, 0.0),
        "explained_variance": model.explained_variance,
        "explained_variance_ratio": model.explained_variance_ratio,
        "singular_values": model.singular_values,
        "residuals": model.residuals,
        "n_samples": model.n_samples,
        "n_samples_dropped": solution.n_dropped,
        "divisor": frame.divisor,
        "total_variance": frame.total_variance,
        "whiten": model._whiten,
        "solver": model.solver,
        "precision": solution.precision,
        "provenance": json.dumps(model._provenance),
        "preparation": preparation_to_tree(preparation),
        "input": model._schema.to_tree(),
    }
    records.publish_record(output, "model", tree)


def read(location: Location) -> tuple[Solution, Schema, bool, dict[str, Any]]:
    with records.open_record(location, "model") as root:
        tree = records.read_tree(root)
        preparation = preparation_from_tree(tree["preparation"])

        def kept(name: str) -> Any:
            values = tree.pop(name)
            is_whole = len(preparation.columns) == preparation.n_features
            return values if is_whole else np.take(values, preparation.columns, axis=-1)

        origin = Mean(kept("mean"), kept("mean_residual"))
        frame = Frame(
            origin, kept("scale"), kept("multiplier"), tree["divisor"], tree["total_variance"]
        )
        found = Spectrum(tree["explained_variance"], kept("components"), tree.get("residuals"))
        counts = tree["n_samples"], tree["n_samples_dropped"]
        solution = Solution(preparation, frame, found, *counts, tree["precision"])
        return (
            solution,
            Schema.from_tree(tree["input"]),
            tree["whiten"],
            json.loads(tree["provenance"]),
        )


_PREPARATION_KEYS = (
    *("n_features", "columns", "missing", "normalize_total", "log1p"),
    *("fill", "uncounted", "lower", "upper"),
)


def preparation_to_tree(preparation: Preparation) -> records.Tree:
    return {key: getattr(preparation, key) for key in _PREPARATION_KEYS}


def preparation_from_tree(tree: records.Tree) -> Preparation:
    return Preparation(**{key: tree[key] for key in _PREPARATION_KEYS if key in tree})
