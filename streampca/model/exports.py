"""A model in other libraries' terms, and as text."""

import math
from collections.abc import Collection, Mapping
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streampca.data.axes import Axes
from streampca.data.labels import Label
from streampca.doubts import doubt
from streampca.errors import InputError, require
from streampca.model.scorer import Scorer
from streampca.numerics import probabilistic
from streampca.numerics.tiles import tile_of
from streampca.types import FLOAT32, FLOAT64, Floats

if TYPE_CHECKING:
    from streampca.model import Model

_LISTED_COMPONENTS = 10
_FAISS_ERROR = 1e-3  # of a score's standard deviation


class ByMode(NamedTuple):
    """An array with a row for each component, and the axes that follow that one."""

    values: Floats
    axes: Axes
    attrs: Mapping[str, str]


def by_mode(model: "Model", count: int | None = None) -> dict[str, ByMode]:
    """What `export` writes. Each variable has its own maps, with NaN where there is no value.

    With a `count`, the maps are those of the first modes alone.
    """
    variances, options = model.explained_variance, model.provenance["options"]
    preparation, multiplier = model.preparation, model.space.multiplier
    described = model.description if preparation.keeps_units else model.description.without_units()
    is_coslat = options.get("feature_weights") == "coslat" and not options.get("balance")
    is_unscaled = (model.space.scale == 1).all() and (is_coslat or (multiplier == 1).all())
    units = described.quantity.units
    squared = f"({units})^2" if units and is_unscaled else ""
    components, patterns = model.kept_components[:count], _patterns(model, count)
    maps = {
        "components": (components, {"long_name": "loading", "units": "1"}),
        "patterns": (patterns, {"long_name": "change for one standard deviation of the score"}),
    }
    if (ratios := correlations(model, count)) is not None:
        maps["correlations"] = ratios, {"long_name": "correlation with the score", "units": "1"}
    found = {}
    for stem, (values, attrs) in maps.items():
        wide = preparation.widened(values, np.nan)
        for name, (own, span) in described.arrays(stem).items():
            notes = {**own.attributes(), **attrs}
            if len(own.features.shape) < 2:
                notes["grid_mapping"] = ""
            found[name] = ByMode(wide[:, span.slice], own.features, notes)
    numbers = {
        "explained_variance": (variances, "variance of the score", squared),
        "variance_error": (variance_error(model), "sampling error of the variance", squared),
        "explained_variance_ratio": (model.explained_variance_ratio, "share of the variance", "1"),
    }
    for name, (values, meaning, unit) in numbers.items():
        found[name] = ByMode(values, Axes(()), {"long_name": meaning, "units": unit})
    return found


def _patterns(model: "Model", count: int | None) -> Floats:
    """The covariance of each kept feature with each whitened score."""
    multiplier, deviations = model.space.multiplier, np.sqrt(model.explained_variance[:count, None])
    return model.kept_components[:count] * deviations / np.where(multiplier > 0, multiplier, np.nan)


def correlations(model: "Model", count: int | None = None) -> Floats | None:
    """(modes, features kept): of each prepared feature with each score, in the fitted data.

    None if the model is not centred, or was stored without its features' variances.
    """
    if (variances := model.space.feature_variances) is None:
        return None
    deviations = np.sqrt(np.where(variances > 0, variances, np.nan))
    return np.asarray(np.clip(_patterns(model, count) / deviations, -1, 1))


def projections(model: "Model") -> dict[str, Mapping[str, Any]]:
    """The CF grid mappings that the maps refer to."""
    grids = [own for own, _ in model.description.arrays("").values() if len(own.features.shape) > 1]
    return {name: attrs for own in grids for name, attrs in own.projection.items()}


def cluster_means(model: "Model") -> dict[str, Label]:
    """For each variable, the way back from each centre, short of any regression."""
    if model.centres is None:
        return {}
    preparation, places = model.preparation, map(np.arange, model.centres.shape)
    centres = tile_of(model.centres, FLOAT64, *places)
    means = Scorer.of(model).restore(centres).arrays["reconstruction"]
    is_back = preparation.keeps_units or not (preparation.scales_samples or preparation.regression)
    described = model.description if is_back else model.description.without_units()
    found = {}
    for name, (own, span) in described.arrays("cluster_means").items():
        dims = "cluster", *own.features.dims_or("feature")
        attrs = {"long_name": "mean of the cluster", "units": own.quantity.units}
        values = means[:, span.slice].reshape(-1, *own.features.shape)
        found[name] = Label.of(dims, values, {key: text for key, text in attrs.items() if text})
    return found


def variance_error(model: "Model") -> Floats:
    """North et al. 1982, which takes the samples to be independent."""
    return model.explained_variance * math.sqrt(2 / model.n_samples)


def to_xarray(model: "Model") -> Any:
    xarray = require("xarray", "to_xarray")
    variables: dict[str, Any] = {}
    coords: dict[str, Any] = {"mode": np.arange(1, model.n_components + 1)}
    for name, (values, axes, _) in by_mode(model).items():
        if axes.shape:
            dims = "mode", *axes.dims_or("feature")
            variables[name] = dims, values.reshape(-1, *axes.shape).copy()
            coords |= {key: (c.dims, c.values, dict(c.attrs)) for key, c in axes.coords.items()}
    for stem, values in ("mean", model.space.origin.shift), ("scale", model.space.scale):
        wide = model.preparation.widened(values, np.nan)
        for name, (own, span) in model.description.arrays(stem).items():
            axes = own.features
            variables[name] = axes.dims_or("feature"), wide[span.slice].reshape(axes.shape).copy()
    for name, means in cluster_means(model).items():
        variables[name], coords["cluster"] = (means.dims, means.values), np.arange(means.shape[0])
    variables |= {
        "explained_variance": ("mode", model.explained_variance.copy()),
        "explained_variance_ratio": ("mode", model.explained_variance_ratio),
        "singular_values": ("mode", model.singular_values),
    }
    coords |= {name: ((), 0, dict(attrs)) for name, attrs in projections(model).items()}
    return xarray.Dataset(variables, coords, {"n_samples": model.n_samples})


def to_sklearn(model: "Model") -> Any:
    rows = _folded_components(model, "scikit-learn's PCA")
    pca = _sklearn_pca(model, rows)
    if (multiplier := model.space.multiplier).min() != 1 or multiplier.max() != 1:
        # scikit-learn goes back through the same matrix, which here would scale a second time.
        inverse = 1 / np.where(multiplier > 0, multiplier, np.inf) ** 2
        back = rows * model.preparation.widened(inverse, 0.0)
        pca.inverse_transform = _sklearn_pca(model, back).inverse_transform
    if model.feature_names is not None:
        pca.feature_names_in_ = model.feature_names.copy()
    return pca


def _sklearn_pca(model: "Model", rows: Floats) -> Any:
    pca = require("sklearn.decomposition", "to_sklearn", "scikit-learn").PCA(
        model.n_components, whiten=model.whiten, svd_solver="full"
    )
    pca.components_, pca.mean_ = rows, model.mean.copy()
    pca.explained_variance_ = model.explained_variance.copy()
    pca.explained_variance_ratio_ = model.explained_variance_ratio
    pca.singular_values_, pca.noise_variance_ = model.singular_values, noise_variance(model)
    pca.n_components_, pca.n_features_in_ = rows.shape
    pca.n_samples_ = model.n_samples
    return pca


def to_faiss(model: "Model", accepted: Collection[str]) -> Any:
    rows, variances = _folded_components(model, "FAISS's PCAMatrix"), model.explained_variance
    faiss = require("faiss", "to_faiss", "faiss-cpu")
    deviations = np.sqrt(np.where(variances > 0, variances, 1.0))
    # FAISS multiplies in float32 and only then takes the mean away.
    error = float(np.max(np.finfo(FLOAT32).eps * (np.abs(rows) @ np.abs(model.mean)) / deviations))
    if error > _FAISS_ERROR:
        problem = (
            f"the mean is so large beside the spread that FAISS's scores may be off by {error:.1g} "
            "of their standard deviation"
        )
        doubt("rounding", accepted, problem, "use Model.transform, and give FAISS the scores")
    linear = rows / deviations[:, None] if model.whiten else rows
    matrix = faiss.PCAMatrix(model.n_features, model.n_components, -0.5 if model.whiten else 0.0)
    parts = {"mean": model.mean, "eigenvalues": variances, "PCAMat": rows}
    for name, values in (parts | {"A": linear, "b": -linear @ model.mean}).items():
        faiss.copy_array_to_vector(values.astype(FLOAT32).ravel(), getattr(matrix, name))
    matrix.is_trained = True
    matrix.set_is_orthonormal()
    return matrix


def to_html(model: "Model") -> str:
    ratios = model.explained_variance_ratio[:_LISTED_COMPONENTS]
    rows = [
        f"<tr><td>{number}</td><td>{variance:.6g}</td><td>{ratio:.2%}</td><td>{total:.2%}</td></tr>"
        for number, (variance, ratio, total) in enumerate(
            zip(model.explained_variance, ratios, np.cumsum(ratios), strict=False), 1
        )
    ]
    if more := model.n_components - len(rows):
        rows.append(f'<tr><td colspan="4">and {more:,} more</td></tr>')
    made = model.provenance
    origin = f"Made by {made['command']} with the {model.solver} solver"
    if made["inputs"]:
        origin += f", from {made['inputs'][0]}"
        if made["n_inputs"] > 1:
            origin += f" and {made['n_inputs'] - 1:,} more"
    texts = [origin, *(f"Warning: {text}" for text in made["warnings"])]
    notes = "".join(f"<p>{escape(text)}</p>" for text in texts)
    return (  # the classes keep a notebook from typesetting a name that has two dollar signs
        '<div class="tex2jax_ignore mathjax_ignore">'
        f"<p><b>{escape(repr(model)[1:-1])}</b></p><table><thead><tr><th>Component</th>"
        "<th>Variance</th><th>Share</th><th>Cumulative</th></tr></thead>"
        f"<tbody>{''.join(rows)}</tbody></table>{notes}</div>"
    )


def noise_variance(model: "Model") -> float:
    rank = int(min(model.n_samples, len(model.preparation.columns)))
    return probabilistic.noise_variance(model.explained_variance, model.total_variance, rank)


def _folded_components(model: "Model", target: str) -> Floats:
    """(k, d): what takes x − mean to the scores before whitening."""
    preparation = model.preparation
    if used := [step.option() for step in preparation.steps if step is not preparation.missing]:
        raise InputError(
            f"{target} is a linear map, so it cannot express this model's {' and '.join(used)}; "
            "use Model.transform, or fit on data that are prepared already"
        )
    if model.rotation is not None:
        raise InputError(
            f"{target} has orthogonal components, and this model's are rotated; use Model.transform"
        )
    rows = model.spectrum.components * model.space.multiplier
    rows[model.explained_variance == 0] = 0
    return preparation.widened(rows, 0.0)
