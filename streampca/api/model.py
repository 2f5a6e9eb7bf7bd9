"""The fitted model, as users hold it."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streampca.api import model_file, model_views
from streampca.api.job import Path, start
from streampca.api.schema import Schema
from streampca.passes.problem import Solution
from streampca.storage.files.location import Location
from streampca.types import Array, Floats


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted PCA with k components over d input features. Get one from `fit`, `solve` or `load`.

    A feature that was left out has zero loadings, a mean of zero and a scale of one.
    """

    _solution: Solution
    _schema: Schema
    _whiten: bool
    _provenance: Mapping[str, Any]

    @cached_property
    def components(self) -> Floats:
        """(k, d): orthonormal rows, each with its largest loading positive."""
        return self._widened(self._solution.spectrum.components, 0.0)

    @cached_property
    def mean(self) -> Floats:
        """(d,): what is subtracted from prepared samples; zeros if they are not centred."""
        return self._widened(self._solution.frame.origin.shift, 0.0)

    @cached_property
    def scale(self) -> Floats:
        """(d,): the standard deviations that features are divided by, or ones."""
        return self._widened(self._solution.frame.scale, 1.0)

    @property
    def explained_variance(self) -> Floats:
        """(k,), descending; zero for a component that is unresolved."""
        return _read_only(self._solution.spectrum.variances)

    @property
    def explained_variance_ratio(self) -> Floats:
        """(k,): each variance as a share of `total_variance`."""
        return self.explained_variance / self._solution.frame.unit

    @property
    def singular_values(self) -> Floats:
        """(k,): of the prepared, centred data."""
        squares: Floats = self.explained_variance * self._solution.frame.divisor
        return np.sqrt(squares)

    @property
    def total_variance(self) -> float:
        """Over all the features kept."""
        return self._solution.frame.total_variance

    @property
    def n_samples(self) -> int | float:
        """The samples used; with sample weights, the sum of their weights."""
        return self._solution.n_samples

    @property
    def n_components(self) -> int:
        return len(self.explained_variance)

    @property
    def n_features(self) -> int:
        return self._schema.features.size

    @property
    def solver(self) -> str:
        return str(self._provenance["solver"])

    @property
    def residuals(self) -> Floats | None:
        """(k,): ‖Sv − λv‖ / λ of each component, if the Krylov solver made the model."""
        residuals = self._solution.spectrum.residuals
        return None if residuals is None else _read_only(residuals)

    def transform(self, data: Any) -> Floats:
        """The scores of `data`, in memory: its sample axes, then k. A dropped sample is NaN."""
        from streampca.api.scoring import scores_in_memory

        return scores_in_memory(self, data)

    def inverse_transform(self, scores: Any) -> Floats:
        """Samples from scores (..., k), with the feature axes restored.

        Centring, standardising, feature weights and whitening are undone; normalising, log1p and
        clipping are not. A feature that was left out is NaN.
        """
        from streampca.api.scoring import reconstruction_in_memory

        return reconstruction_in_memory(self, scores)

    def save(
        self,
        path: Path,
        *,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        with start("save", {"overwrite": overwrite, "storage_options": storage_options}) as job:
            model_file.write(self, job.claim(path))

    @classmethod
    def load(cls, path: Path, *, storage_options: Mapping[str, Any] | None = None) -> "Model":
        return cls(*model_file.read(Location.of(path, storage_options)))

    def to_xarray(self) -> Any:
        """A Dataset of `components(mode, ...)` on the features' own grid, and the variances."""
        return model_views.to_xarray(self)

    def to_faiss(self) -> Any:
        """A trained `faiss.PCAMatrix` that gives the same scores, in float32."""
        return model_views.to_faiss(self)

    def to_sklearn(self) -> Any:
        """A fitted `sklearn.decomposition.PCA` that gives the same scores.

        Standardising and feature weights are folded into its `components_`; with those, only its
        `transform` applies.
        """
        return model_views.to_sklearn(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Model) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __repr__(self) -> str:
        return (
            f"<Model: {self.n_components:,} components of {self.n_features:,} features from "
            f"{self.n_samples:,} samples, explaining {self.explained_variance_ratio.sum():.1%}>"
        )

    def _repr_html_(self) -> str:
        return model_views.to_html(self)

    @cached_property
    def _identity(self) -> str:
        """Equal for models that give the same scores."""
        digest, solution = hashlib.sha256(bytes([self._whiten])), self._solution
        found, frame = solution.spectrum, solution.frame
        for values in (found.components, found.variances, frame.origin.shift, frame.multiplier):
            digest.update(np.ascontiguousarray(values).data)
        return digest.hexdigest()[:32]

    def _widened(self, values: Array, fill: float) -> Floats:
        return _read_only(self._solution.preparation.widened(values, fill))


def _read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view
