"""The fitted model, as users hold it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streampca import records
from streampca.data.description import Description, are_same_units
from streampca.engine.run import start
from streampca.files.location import Location
from streampca.model import exports, file, scoring
from streampca.numerics.projection import Projection
from streampca.numerics.spectrum import Space, Spectrum
from streampca.options import Accepting, Path, Writing
from streampca.settings import parsed
from streampca.steps.preparation import Preparation
from streampca.types import Array, Floats


@dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A fitted PCA with k components over d input features. Get one from `fit`, `solve` or `load`.

    A feature that was left out has zero loadings, a mean of zero and a scale of one.
    """

    description: Description  # of the data that were fitted
    preparation: Preparation
    space: Space  # this and the spectrum are over the features that were kept
    spectrum: Spectrum
    n_samples: int | float  # the samples used; with sample weights, the sum of their weights
    n_samples_dropped: int
    precision: str
    whiten: bool
    provenance: Mapping[str, Any]
    rotation: Floats | None = None  # (k, k) and orthogonal, if the modes are rotated
    centres: Floats | None = None  # (clusters, k), among the scores
    t2_limit: float | None = None  # this and the next are passed by 1 in 1,000 fitted samples
    q_limit: float | None = None
    symbols: Array | None = None  # (d,): the genes' symbols, if the input has them beside its names

    @cached_property
    def kept_components(self) -> Floats:
        """(k, features kept): `components` without the features that were left out."""
        components, variances = self.spectrum.components, self.spectrum.variances
        if self.rotation is None:
            return components
        rotated: Floats = (
            self.rotation.T * np.sqrt(np.where(variances > 0, variances, 1)) @ components
        )
        rotated /= np.linalg.norm(rotated, axis=1, keepdims=True)
        return rotated

    @cached_property
    def components(self) -> Floats:
        """(k, d): unit rows, orthogonal unless rotated, whose largest entry is positive.

        With `align_to`, the signs follow the earlier model instead.
        """
        return self._widened(self.kept_components, 0.0)

    @cached_property
    def mean(self) -> Floats:
        """(d,): what is subtracted from prepared samples; zeros if they are not centred."""
        return self._widened(self.space.origin.shift, 0.0)

    @cached_property
    def scale(self) -> Floats:
        """(d,): the standard deviations that features are divided by, or ones."""
        return self._widened(self.space.scale, 1.0)

    @property
    def explained_variance(self) -> Floats:
        """(k,), descending; zero for a component that is unresolved."""
        return read_only(self.projection.score_variances)

    @property
    def explained_variance_ratio(self) -> Floats:
        """(k,): each variance as a share of `total_variance`."""
        return self.explained_variance / self.space.unit

    @property
    def singular_values(self) -> Floats:
        """(k,): of the prepared, centred data."""
        squares: Floats = self.explained_variance * self.space.divisor
        return np.sqrt(squares)

    @property
    def total_variance(self) -> float:
        """Over all the features kept."""
        return self.space.total_variance

    @property
    def n_components(self) -> int:
        return len(self.explained_variance)

    @property
    def n_features(self) -> int:
        return self.description.features.size

    @property
    def feature_names(self) -> Array | None:
        """(d,): the names of the features, if they lie along one axis that has names."""
        names = self.description.features.names
        return None if names is None else read_only(names)

    @property
    def solver(self) -> str:
        return str(self.provenance["solver"])

    @property
    def residuals(self) -> Floats | None:
        """(k,): ‖Sv − λv‖ / λ of each component, if the Krylov solver made the model."""
        residuals = self.spectrum.residuals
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
        accepted = parsed("inverse_transform", Accepting, {"accept": accept})["accept"] or ()
        return scoring.reconstruction_in_memory(self, scores, accepted)

    def save(
        self,
        path: Path,
        *,
        overwrite: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        options = {"overwrite": overwrite, "storage_options": storage_options}
        with start("save", Writing, options) as run:
            file.write(self, run.claim(path))

    @classmethod
    def load(cls, path: Path, *, storage_options: Mapping[str, Any] | None = None) -> "Model":
        return cls(**file.read(Location.of(path, storage_options)))

    def to_xarray(self) -> Any:
        """A Dataset of `components(mode, ...)` on the features' own grid, and the variances."""
        return exports.to_xarray(self)

    def to_faiss(self, *, accept: str | Sequence[str] | None = None) -> Any:
        """A trained `faiss.PCAMatrix` that gives the same scores, in float32."""
        return exports.to_faiss(
            self, parsed("to_faiss", Accepting, {"accept": accept})["accept"] or ()
        )

    def to_sklearn(self) -> Any:
        """A fitted `sklearn.decomposition.PCA` that gives the same scores, and the same way back.

        Standardising and feature weights are folded into its `components_`.
        """
        return exports.to_sklearn(self)

    def __eq__(self, other: object) -> bool:
        if not (isinstance(other, Model) and self.marks == other.marks):
            return False
        if not np.array_equal(self.centres, other.centres):  # type: ignore[arg-type]
            return False
        own, theirs = self.description, other.description
        is_alike = not own.features.difference(theirs.features)
        return is_alike and are_same_units(own.quantity.units, theirs.quantity.units)

    def __hash__(self) -> int:
        return hash(self.marks["model"])

    def __getstate__(self) -> bytes:
        return records.to_bytes("model", file.to_tree(self))

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(file.from_tree(records.from_bytes("model", state)))

    def __repr__(self) -> str:
        return (
            f"<Model: {self.n_components:,} components of {self.n_features:,} features from "
            f"{self.n_samples:,} samples, explaining {self.explained_variance_ratio.sum():.1%}>"
        )

    def _repr_html_(self) -> str:
        return exports.to_html(self)

    @cached_property
    def projection(self) -> Projection:
        """The map between prepared samples and scores."""
        found, space = self.spectrum, self.space
        return Projection(
            found.components,
            found.variances,
            space.origin,
            space.multiplier,
            self.whiten,
            self.rotation,
        )

    @cached_property
    def marks(self) -> dict[str, str]:
        """Digests that are equal for models that give the same scores, whose files carry them."""
        digest, found, space = hashlib.sha256(bytes([self.whiten])), self.spectrum, self.space
        for values in (found.components, found.variances, space.origin.shift, space.multiplier):
            digest.update(np.ascontiguousarray(values).data)
        digest.update(b"" if self.rotation is None else self.rotation.tobytes())
        return {"model": digest.hexdigest()[:32], "preparation": self.preparation.digest}

    def _widened(self, values: Array, fill: float) -> Floats:
        return read_only(self.preparation.widened(values, fill))


def read_only(values: Array) -> Array:
    view = values.view()
    view.flags.writeable = False
    return view
