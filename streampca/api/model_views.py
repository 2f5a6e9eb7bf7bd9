"""A model in other libraries' terms, and as text."""

from typing import TYPE_CHECKING, Any

import numpy as np

from streampca.errors import require

if TYPE_CHECKING:
    from streampca.api.model import Model


def to_xarray(model: "Model") -> Any:
    xarray = require("xarray", "to_xarray")
    features, solution = model._schema.features, model._solution
    dims = features.dims_or("feature")

    def as_map(values: Any) -> Any:
        wide = solution.preparation.widened(values, np.nan)
        return wide.reshape(*values.shape[:-1], *features.shape).copy()

    variables = {
        "components": (("mode", *dims), as_map(solution.spectrum.components)),
        "mean": (dims, as_map(solution.frame.origin.shift)),
        "scale": (dims, as_map(solution.frame.scale)),
        "explained_variance": ("mode", model.explained_variance.copy()),
        "explained_variance_ratio": ("mode", model.explained_variance_ratio),
        "singular_values": ("mode", model.singular_values),
    }
    coords: dict[str, Any] = {
        k: (c.dims, c.values, dict(c.attrs)) for k, c in features.coords.items()
    }
    coords["mode"] = np.arange(1, model.n_components + 1)
    return xarray.Dataset(variables, coords, {"n_samples": model.n_samples})
