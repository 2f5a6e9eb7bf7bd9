"""A model as a tree, for its file and its pickles. docs/formats.md describes the layout."""

import json
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from streampca import records
from streampca.files.location import Location
from streampca.files.output import Output
from streampca.migrations import migrated
from streampca.numerics.centring import Mean
from streampca.numerics.noise import Noise
from streampca.numerics.spectrum import Space, Spectrum
from streampca.steps.preparation import Preparation

if TYPE_CHECKING:
    from streampca.model import Model

_OPTIONAL = "symbols", "rotation", "centres", "t2_limit", "q_limit"
_PROVENANCE = {"command", "inputs", "n_inputs", "options", "solver", "solver_reason", "warnings"}


def write(model: "Model", output: Output) -> None:
    records.publish_record(output, "model", to_tree(model))


def read(location: Location) -> dict[str, Any]:
    """The fields of the model in this file."""
    with records.open_record(location, "model") as root:
        fields = from_tree(records.read_tree(root))
        if lacking := _PROVENANCE - fields["provenance"].keys():  # format 1 has no checksum
            raise OSError(f"its provenance lacks {', '.join(sorted(lacking))}")
        return fields


def to_tree(model: "Model") -> dict[str, Any]:
    space, preparation, noise = model.space, model.preparation, model.spectrum.noise
    unrotated = {"components": model.spectrum.components, "variances": model.spectrum.variances}
    spread = space.feature_variances
    return {
        "format_version": records.FORMAT_VERSION,
        "components": preparation.widened(model.kept_components, 0.0),
        "unrotated": None if model.rotation is None else unrotated,
        "mean": model.mean,
        "mean_residual": preparation.widened(space.origin.residual, 0.0),
        "scale": model.scale,
        "multiplier": preparation.widened(space.multiplier, 0.0),
        "feature_variance": None if spread is None else preparation.widened(spread, 0.0),
        "explained_variance": model.explained_variance,
        **{name: getattr(model, name) for name in _OPTIONAL},
        "explained_variance_ratio": model.explained_variance_ratio,
        "singular_values": model.singular_values,
        "residuals": model.residuals,
        "noise_level": noise and noise.level,
        "noise_threshold": noise and noise.threshold,
        "n_samples": model.n_samples,
        "n_samples_dropped": model.n_samples_dropped,
        "divisor": space.divisor,
        "total_variance": space.total_variance,
        "whiten": model.whiten,
        "solver": model.solver,
        "precision": model.precision,
        "provenance": json.dumps(model.provenance),
        "preparation": preparation.to_tree(),
        "input": records.description_to_tree(model.description),
    }


def from_tree(tree: dict[str, Any]) -> dict[str, Any]:
    """The fields of a model. It empties the tree, so that the components are not held twice."""
    tree = migrated(tree)
    preparation = Preparation.from_tree(tree["preparation"])

    def kept(name: str) -> Any:
        values = tree.pop(name)
        is_whole = len(preparation.columns) == preparation.n_features
        return values if is_whole else np.take(values, preparation.columns, axis=-1)

    origin = Mean(kept("mean"), kept("mean_residual"))
    spread = kept("feature_variance") if "feature_variance" in tree else None
    space = Space(
        origin, kept("scale"), kept("multiplier"), tree["divisor"], tree["total_variance"], spread
    )
    variances, level = tree["explained_variance"], tree.get("noise_level")
    noise = None if level is None else Noise(len(variances), level, tree["noise_threshold"], True)
    found = Spectrum(variances, kept("components"), tree.get("residuals"), noise)
    return {
        "description": records.description_from_tree(tree["input"]),
        "preparation": preparation,
        "space": space,
        "spectrum": replace(found, **tree.get("unrotated", {})),
        **{name: tree.get(name) for name in _OPTIONAL},
        **{name: tree[name] for name in ("n_samples", "n_samples_dropped", "precision", "whiten")},
        "provenance": json.loads(tree["provenance"]),
    }
