"""The fitted model, as users hold it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np

from streampca.context import start
from streampca.data.description import Description, are_same_units
from streampca.files.location import Location
from streampca.model import exports, file, scoring
from streampca.model.scorer import Scorer
from streampca.numerics.projection import Projection
from streampca.options import Path, parsed
from streampca.solvers.problem import Solution
from streampca.types import Array, Floats


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted PCA with k components over d input features. Get one from `fit`, `solve` or `load`.

    A feature that was left out has zero loadings, a mean of zero and a scale of one.
    """

    _solution: Solution
    _schema: Description
    _whiten: bool
    _provenance: Mapping[str, Any]

    @cached_property
    def components(self) -> Floats:
        """(k, d): orthonormal rows, each with its largest loading positive unless aligned."""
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
        return read_only(self._solution.spectrum.variances)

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
    def feature_names(self) -> Array | None:
        """(d,): the names of the features, if they lie along one axis that has names."""
        names = self._schema.features.names
        return None if names is None else read_only(names)

    @property
    def solver(self) -> str:
        return str(self._provenance["solver"])

    @property
    def residuals(self) -> Floats | None:
        """(k,): ‖Sv − λv‖ / λ of each component, if the Krylov solver made the model."""
        residuals = self._solution.spectrum.residuals
        return None if residuals is None else read_only(residuals)

    def transform(
        self, data: Any, *, missing: str | None = None, accept: str | Sequence[str] | None = None
    ) -> Floats:
        """The scores of `data`, in memory: its sample axes, then k. A dropped sample is NaN."""
        return scoring.scores_in_memory(self, data, {"missing": missing, "accept": accept})

    def inverse_transform(
        self, scores: Any, *, accept: str | Sequence[str] | None = None
    ) -> Floats:
        """Samples from scores (..., k), with the axes of the data that were fitted.

        Every step is undone but normalising and clipping, and a feature that was left out is NaN.
        An array has no labels to put a regression back by; `accept="residuals"` leaves it out.
        """
        accepted = parsed("inverse_transform", {"accept": accept})["accept"] or ()
        return scoring.reconstruction_in_memory(self, scores, accepted)

    def save(
        self,
        path: Path,
        *,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        with start("save", {"overwrite": overwrite, "storage_options": storage_options}) as context:
            file.write(self, context.claim(path))

    @classmethod
    def load(cls, path: Path, *, storage_options: Mapping[str, Any] | None = None) -> "Model":
        return cls(*file.read(Location.of(path, storage_options)))

    def to_xarray(self) -> Any:
        """A Dataset of `components(mode, ...)` on the features' own grid, and the variances."""
        return exports.to_xarray(self)

    def to_faiss(self, *, accept: str | Sequence[str] | None = None) -> Any:
        """A trained `faiss.PCAMatrix` that gives the same scores, in float32."""
        return exports.to_faiss(self, parsed("merge", {"accept": accept})["accept"] or ())

    def to_sklearn(self) -> Any:
        """A fitted `sklearn.decomposition.PCA` that gives the same scores, and the same way back.

        Standardising and feature weights are folded into its `components_`.
        """
        return exports.to_sklearn(self)

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Model) and self._marks == other._marks):
            return False
        own, theirs = self._schema, other._schema
        is_alike = not own.features.difference(theirs.features)
        return is_alike and are_same_units(own.quantity.units, theirs.quantity.units)

    def __hash__(self) -> int:
        return hash(self._marks["model"])

    def __getstate__(self) -> dict[str, Any]:
        return file.to_tree(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        names = [field.name for field in fields(self)]
        vars(self).update(zip(names, file.from_tree(state), strict=True))

    def __repr__(self) -> str:
        return (
            f"<Model: {self.n_components:,} components of {self.n_features:,} features from "
            f"{self.n_samples:,} samples, explaining {self.explained_variance_ratio.sum():.1%}>"
        )

    def _repr_html_(self) -> str:
        return exports.to_html(self)

    @cached_property
    def _scorer(self) -> Scorer:
        found, frame = self._solution.spectrum, self._solution.frame
        parts = found.components, found.variances, frame.origin, frame.multiplier
        return Scorer(self._solution.preparation, Projection(*parts, self._whiten))

    @cached_property
    def _marks(self) -> dict[str, str]:
        """Equal for models that give the same scores, whose files carry them."""
        digest, solution = hashlib.sha256(bytes([self._whiten])), self._solution
        found, frame = solution.spectrum, solution.frame
        for values in (found.components, found.variances, frame.origin.shift, frame.multiplier):
            digest.update(np.ascontiguousarray(values).data)
        return {"model": digest.hexdigest()[:32], "preparation": solution.preparation.digest}

    def _widened(self, values: Array, fill: float) -> Floats:
        return read_only(self._solution.preparation.widened(values, fill))


def read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view
