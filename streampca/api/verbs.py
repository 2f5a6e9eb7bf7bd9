"""The public functions. Each takes the options of its command as keywords."""

import inspect as introspection
from collections.abc import Callable
from dataclasses import fields
from typing import Any, TypeVar

from streampca.api import accumulating, inspection, modelling, scoring
from streampca.api.job import Path, start
from streampca.api.model import Model
from streampca.api.statistics import Statistics
from streampca.options import VERB_OPTIONS
from streampca.storage.matrix.samples import Samples

Function = TypeVar("Function", bound=Callable[..., Any])


def with_options(verb: Function) -> Function:
    """Spell out `**options` in the signature, for help() and editors."""
    signature, Parameter = introspection.signature(verb), introspection.Parameter
    own = [p for p in signature.parameters.values() if p.kind != Parameter.VAR_KEYWORD]
    options = [
        Parameter(spec.name, Parameter.KEYWORD_ONLY, default=spec.default, annotation=spec.type)
        for group in VERB_OPTIONS[verb.__name__]
        for spec in fields(group)
    ]
    verb.__signature__ = signature.replace(parameters=own + options)  # type: ignore[attr-defined]
    return verb


@with_options
def open_source(data: Any, **options: Any) -> Samples:
    """Describe `data` as n samples × d features, without reading its values.

    `data` is a path, URL or glob, an array (NumPy, SciPy sparse, h5py, Zarr, dask, xarray), or a
    list of those, stacked along the samples. The result has `shape` and `dtype`, and every verb
    takes it in place of `data`.
    """
    with start("open_source", options) as job:
        return job.open(data)


@with_options
def fit(data: Any, output: Path | None = None, **options: Any) -> Model:
    """Find the principal components of `data`, and save the model if `output` is given."""
    with start("fit", options) as job:
        model = modelling.fit(job, data, output)
    assert model is not None
    return model


@with_options
def transform(data: Any, output: Path, *, model: Model | Path, **options: Any) -> dict[str, Any]:
    """Write the scores of `data` to a .zarr, .h5, .nc or .h5ad file.

    Returns the summary that --json prints, with `variance_explained` to watch for drift.
    """
    with start("transform", options) as job:
        scoring.transform(job, data, output, model)
    return job.summary


@with_options
def fit_transform(
    data: Any, output: Path, *, save_model: Path | None = None, **options: Any
) -> Model:
    """Fit a model, and write the scores of the same data to `output`."""
    with start("fit_transform", options) as job:
        model = modelling.fit(job, data, save_model, scores=output)
    assert model is not None
    return model


@with_options
def inverse_transform(
    scores: Any, output: Path, *, model: Model | Path, **options: Any
) -> dict[str, Any]:
    """Write the samples that `scores` stand for to a .zarr, .h5 or .nc file; return a summary."""
    with start("inverse_transform", options) as job:
        scoring.inverse_transform(job, scores, output, model)
    return job.summary


@with_options
def accumulate(data: Any, output: Path | None = None, **options: Any) -> Statistics:
    """Run pass one alone, and save the statistics if `output` is given."""
    with start("accumulate", options) as job:
        return Statistics._of(accumulating.accumulate(job, data, output))


@with_options
def merge(statistics: Any, output: Path | None = None, **options: Any) -> Statistics:
    """Join statistics: a path, a glob, or a list of those and of `Statistics`."""
    with start("merge", options) as job:
        return Statistics._of(accumulating.merge(job, statistics, output))


@with_options
def solve(statistics: Any, output: Path | None = None, **options: Any) -> Model:
    """Make a model from statistics, given as for `merge`; save it if `output` is given."""
    with start("solve", options) as job:
        model = modelling.solve(job, statistics, output)
    assert model is not None
    return model


@with_options
def inspect(path: Path, **options: Any) -> dict[str, Any]:
    """List the arrays in a data file, or summarise a file that streampca wrote."""
    with start("inspect", options) as job:
        inspection.inspect(job, path)
    return job.summary
