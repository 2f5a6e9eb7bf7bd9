"""The scikit-learn estimator: an adapter over the verbs."""

import math
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from streampca import api
from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.data.labels import Label
from streampca.errors import InputError
from streampca.estimator.batches import BLOCK_VALUES, SamplesSoFar
from streampca.keywords import FitOptions
from streampca.model import Model, exports, read_only
from streampca.numerics.probabilistic import Gaussian
from streampca.read.formats.objects import only_counts
from streampca.read.formats.places import is_lazy_table
from streampca.settings import parsed
from streampca.types import FLOAT32, FLOAT64, DType, Floats, Span

_RESUMABLE_FEATURES = 100  # up to here the scatter matrix costs next to nothing to make and keep


def _fitted(name: str) -> property:
    """An array of the model's, read-only, since changing it would not change the scores."""
    return property(lambda pca: read_only(pca._typed(getattr(pca.model_, name))))


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Exact PCA with the interface of `sklearn.decomposition.PCA`, for data of any size.

    `X` is what scikit-learn takes, or a path, glob, source, or h5py, Zarr, dask or xarray array,
    or a lazy frame or query, which is read in blocks.
    The fitted attributes are scikit-learn's, and `model_`.

    Parameters
    ----------
    n_components : int, float in (0, 1), "mle" or None
        A count, a share of the variance, Minka's estimate, or all.
    whiten : bool
        Scale scores to unit variance.
    solver, precision, memory_limit, n_jobs
        As for `streampca.fit`.
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Accepted and unused: the result is always exact, and `X` is never changed.
    """

    def __init__(
        self,
        n_components: int | float | str | None = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        solver: str = "auto",
        precision: str = "auto",
        memory_limit: int | str | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self.n_components, self.whiten = n_components, whiten
        self.solver, self.precision = solver, precision
        self.memory_limit, self.n_jobs = memory_limit, n_jobs
        self.copy, self.svd_solver, self.tol = copy, svd_solver, tol
        self.iterated_power, self.n_oversamples = iterated_power, n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """A sample of weight 2 counts as two samples."""
        self.__dict__.pop("_fit", None)
        fit, data = self._begin(), self._checked(X, reset=True, ensure_min_samples=2)
        weights = _weights(sample_weight, data)
        if isinstance(weights, np.ndarray) and not weights.any():
            raise InputError("the sample weights are all zero")
        samples = self._opened(data)
        fit.dtype = _float_for(samples.dtype)
        if samples.shape[1] <= _RESUMABLE_FEATURES and self.solver in ("auto", "covariance"):
            fit.add(samples, weights)
            fit.solved()
        else:
            choices: dict[str, Any] = {"solver": self.solver, "precision": self.precision}
            fit.finish(api.fit(samples, sample_weights=weights, **choices, **fit.options))
            fit.statistics = None
        self._fit = fit
        return self

    def fit_transform(self, X: Any, y: Any = None, **fit_params: Any) -> Any:
        """`fit` and then `transform`. An iterator or a query is read once for both."""
        data = api.open_source(X) if isinstance(X, Iterator) or is_lazy_table(X) else X
        return super().fit_transform(data, y, **fit_params)

    def partial_fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Add a batch of any size. The model is solved when it is next used."""
        is_first, fit = not self.__sklearn_is_fitted__(), self._begin()
        data = self._checked(X, reset=is_first)
        weights = _weights(sample_weight, data)
        if not is_first:
            if self._fit.statistics is None:
                raise InputError(
                    f"partial_fit can follow fit only up to {_RESUMABLE_FEATURES} features, on the "
                    "covariance solver; give the first batch to partial_fit as well"
                )
            fit = replace(self._fit, options=fit.options, by_mle=fit.by_mle, model=None)
        if is_first or _is_streamed(data) or math.prod(data.shape) >= BLOCK_VALUES:
            samples = self._opened(data)
            fit.add(samples, weights)
            fit.dtype = _float_for(samples.dtype) if is_first else fit.dtype
        else:
            fit.hold(data.toarray() if scipy.sparse.issparse(data) else data, weights)
        self._fit = fit
        return self

    def transform(self, X: Any) -> Any:
        """The scores (n, k): lazy for a dask array, and otherwise in memory."""
        model, data = self.model_, self._checked(X)
        if _is_dask(data):
            whole_rows = data.rechunk(dict.fromkeys(range(1, data.ndim), -1))
            flat = whole_rows.reshape(len(data), -1) if data.ndim > 2 else whole_rows
            return _lazily(model.transform, flat, (model.n_components,))
        if isinstance(data, np.ndarray) and data.dtype not in (FLOAT32, FLOAT64):
            # scikit-learn scores small integers in float64, and the model would use float32.
            return np.concatenate([model.transform(rows) for rows in self._blocks(data)])
        return model.transform(data)

    def inverse_transform(self, X: Any) -> Any:
        """Samples from scores, with the feature axes restored; lazy for a dask array."""
        model = self.model_
        if _is_dask(X):
            return _lazily(model.inverse_transform, X, model.description.features.shape)
        scores = check_array(_with_nan(X), dtype=[FLOAT64, FLOAT32], allow_nd=True)
        return model.inverse_transform(scores)

    def score_samples(self, X: Any) -> Floats:
        """(n,): each sample's log-likelihood under probabilistic PCA."""
        gaussian, model = self._gaussian(), self.model_
        parts: list[Floats] = [np.empty(0)]
        origin = model.space.origin
        for rows in self._blocks(self._checked(X)):
            kept = check_array(rows[:, model.preparation.columns], input_name="X")
            parts.append(gaussian.log_density(kept - origin.shift - origin.residual))
        return np.concatenate(parts).astype(self._fit.dtype, copy=False)

    def score(self, X: Any, y: Any = None) -> float:
        """The mean log-likelihood."""
        return float(np.mean(self.score_samples(X), dtype=FLOAT64))

    def get_covariance(self) -> Floats:
        """(d, d): the covariance under probabilistic PCA."""
        return self._typed(self._gaussian().covariance())

    def get_precision(self) -> Floats:
        """(d, d): the inverse of `get_covariance()`."""
        return self._typed(self._gaussian().precision())

    @property
    def model_(self) -> Model:
        check_is_fitted(self)
        try:
            return self._fit.solved()
        except InputError as error:  # an AttributeError too, as `hasattr` and notebooks expect
            raise NotFittedError(f"the batches so far give no model: {error}") from error

    # Properties, so that `partial_fit` need not solve.
    components_ = _fitted("components")
    mean_ = _fitted("mean")
    explained_variance_ = _fitted("explained_variance")
    explained_variance_ratio_ = _fitted("explained_variance_ratio")
    singular_values_ = _fitted("singular_values")
    noise_variance_ = property(lambda self: exports.noise_variance(self.model_))
    n_samples_ = n_samples_seen_ = property(lambda self: self.model_.n_samples)
    n_components_ = _n_features_out = property(lambda self: self.model_.n_components)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fit" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _begin(self) -> SamplesSoFar:
        by_mle = isinstance(self.n_components, str) and self.n_components == "mle"
        options = {name: getattr(self, name) for name in ("whiten", "memory_limit", "n_jobs")}
        options["n_components"] = None if by_mle else self.n_components
        parsed("fit", FitOptions, options | {"solver": self.solver, "precision": self.precision})
        return SamplesSoFar(options, by_mle, self.precision)

    def _checked(self, X: Any, reset: bool = False, **rules: Any) -> Any:
        """Matrices in memory go through scikit-learn's checks, which would load any other kind."""
        if not _is_streamed(X):
            return validate_data(self, X, reset=reset, accept_sparse=("csr", "csc"), **rules)
        if reset:
            self.__dict__.pop("feature_names_in_", None)
            has_own_names = not _is_named_by_numbers(X)  # scikit-learn knows only names in text
            X = api.open_source(X)
            self.n_features_in_ = X.shape[1]
            if has_own_names and X.features.names is not None:
                self.feature_names_in_ = np.array(X.features.names, object)
        return X

    def _opened(self, data: Any) -> Data:
        """With the column names that validation took off, so that `model_` has them."""
        samples = api.open_source(data)
        if samples.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {samples.shape[1]} features, but PCA is expecting {self.n_features_in_}"
            )
        if samples.features.dims or not hasattr(self, "feature_names_in_"):
            return samples
        names = {"feature": Label.of(("feature",), self.feature_names_in_)}
        return samples.describing(features=Axes((samples.shape[1],), ("feature",), names))

    def _blocks(self, data: Any) -> Iterator[Floats]:
        samples = self._opened(data)
        if difference := samples.features.difference(self.model_.description.features):
            raise InputError(f"the model is for other data: {samples.label} has {difference}")
        n_rows, width = samples.shape
        spans = Span(0, n_rows).split(max(1, BLOCK_VALUES // width))
        for block in samples.source.dense_rows(spans):
            yield block.astype(FLOAT64, copy=False)

    def _gaussian(self) -> Gaussian:
        found = self.model_.spectrum
        gaussian = Gaussian(found.components, found.variances, self.noise_variance_)
        return gaussian.stretched() if self.model_.whiten else gaussian

    def _typed(self, values: Floats) -> Floats:
        return values.astype(self._fit.dtype, copy=False)


def _is_streamed(X: Any) -> bool:
    """Whether scikit-learn's checks would load it, or lose its mask or its names."""
    if isinstance(X, Data | Iterator | str | os.PathLike):
        return True
    if is_lazy_table(X) or _is_named_by_numbers(X):
        return True
    if isinstance(X, list | tuple):
        has_masks = any(map(np.ma.is_masked, X))
        return bool(X) and (isinstance(X[0], str | os.PathLike) or _ndim(X[0]) > 1 or has_masks)
    is_plain = isinstance(X, np.ndarray) and X.ndim <= 2 and not isinstance(X, np.memmap)
    in_memory = is_plain or scipy.sparse.issparse(X) or hasattr(X, "columns")
    return _ndim(X) > 1 and (not in_memory or (is_plain and np.ma.is_masked(X)))


def _is_named_by_numbers(X: Any) -> bool:
    """Whether it is a data frame whose columns are wavelengths, years or the like."""
    is_frame = hasattr(type(X), "iloc") and hasattr(X, "columns")
    return is_frame and X.columns.dtype.kind in "iuf" and not only_counts(X.columns)


def _with_nan(values: Any) -> Any:
    is_masked = np.ma.isMaskedArray(values) and np.ma.is_masked(values)
    return np.ma.filled(values.astype(FLOAT64), np.nan) if is_masked else values


def _ndim(X: Any) -> int:
    return len(getattr(X, "shape", ()))


def _is_dask(X: Any) -> bool:
    return "dask.array" in sys.modules and isinstance(X, sys.modules["dask.array"].Array)


def _float_for(dtype: DType) -> DType:
    return FLOAT32 if dtype == FLOAT32 else FLOAT64


def _weights(given: Any, data: Any) -> Any:
    """Checked now, as a batch may be counted only later. A source may name its weights."""
    if given is None or (isinstance(given, str) and _is_streamed(data)):
        return given
    weights = np.asarray(_with_nan(given), FLOAT64)
    if not _is_streamed(data) and weights.shape != data.shape[:1]:
        raise InputError(f"sample_weight has shape {weights.shape}, not {data.shape[:1]}")
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("sample weights must be finite and not negative")
    return weights


def _lazily(function: Any, rows: Any, shape: tuple[int, ...]) -> Any:
    """Map the rows of a dask matrix to arrays of this shape, after trying one row."""
    dtype = function(np.zeros((1, rows.shape[1]), rows.dtype)).dtype
    return rows.rechunk({1: -1}).map_blocks(
        function,
        chunks=(rows.chunks[0], *shape),
        new_axis=list(range(2, 1 + len(shape))) or None,
        meta=np.empty((0,) * (1 + len(shape)), dtype),
    )
