"""The public functions. Each takes the options of its command as keywords."""

import inspect as introspection
from collections.abc import Callable
from typing import Any, TypeVar, Unpack, get_type_hints

from streampca import options as groups
from streampca.context import start
from streampca.data.data import Data
from streampca.jobs import accumulate as accumulating
from streampca.jobs import denoise as denoising
from streampca.jobs import export as exporting
from streampca.jobs import fit as fitting
from streampca.jobs import inspect as inspecting
from streampca.jobs import inverse_transform as restoring
from streampca.jobs import merge as merging
from streampca.jobs import solve as solving
from streampca.jobs import transform as transforming
from streampca.jobs.counted import within_counts
from streampca.jobs.plan import summary
from streampca.model import Model
from streampca.options import Path
from streampca.statistics import Statistics

Function = TypeVar("Function", bound=Callable[..., Any])


def with_options(verb: Function) -> Function:
    """Spell out `**options` in the signature, for help() and notebooks."""
    signature, Parameter = introspection.signature(verb), introspection.Parameter
    own = [p for p in signature.parameters.values() if p.kind != Parameter.VAR_KEYWORD]
    group = groups.VERB_OPTIONS[verb.__name__]
    hints = get_type_hints(group)
    options = [
        Parameter(name, Parameter.KEYWORD_ONLY, default=option.default, annotation=hints[name])
        for name, option in groups.declared(group).items()
    ]
    verb.__signature__ = signature.replace(parameters=own + options)  # type: ignore[attr-defined]
    return verb


@with_options
def open_source(data: Any, **options: Unpack[groups.OpenOptions]) -> Data:
    """Describe `data` as n samples × d features, reading its values only if `select` counts.

    `data` is a path, URL or glob, an array (NumPy, SciPy sparse, h5py, Zarr, dask, xarray), or a
    list of those, stacked along the samples. The result has `shape` and `dtype`, and every verb
    takes it in place of `data`.
    """
    with start("open_source", options) as context:
        return within_counts(context, context.open(data))[0]


@with_options
def fit(data: Any, output: Path | None = None, **options: Unpack[groups.FitOptions]) -> Model:
    """Find the principal components of `data`, and save the model if `output` is given."""
    with start("fit", options) as context:
        return fitting.plan(context, data, output).run().value


@with_options
def transform(
    data: Any, output: Path, *, model: Model | Path, **options: Unpack[groups.TransformOptions]
) -> dict[str, Any]:
    """Write the scores of `data` to a .zarr, .h5, .nc, .h5ad, .parquet, .csv or .npy file.

    Returns the summary that --json prints, with `variance_explained` to watch for drift.
    """
    with start("transform", options) as context:
        return summary(context, transforming.plan(context, data, output, model))


@with_options
def fit_transform(
    data: Any,
    output: Path,
    *,
    save_model: Path | None = None,
    **options: Unpack[groups.FitTransformOptions],
) -> Model:
    """Fit a model, and write the scores of the same data to `output`."""
    with start("fit_transform", options) as context:
        return fitting.plan(context, data, save_model, output).run().value


@with_options
def inverse_transform(
    scores: Any, output: Path, *, model: Model | Path, **options: Unpack[groups.InverseOptions]
) -> dict[str, Any]:
    """Write the samples that `scores` stand for to a .zarr, .h5 or .nc file; return a summary."""
    with start("inverse_transform", options) as context:
        return summary(context, restoring.plan(context, scores, output, model))


@with_options
def denoise(
    data: Any,
    output: Path,
    *,
    model: Model | Path | None = None,
    save_model: Path | None = None,
    **options: Unpack[groups.FitOptions],
) -> dict[str, Any]:
    """Write `data`, rebuilt from the components of a new model or a given one; return a summary."""
    with start("denoise", options) as context:
        return summary(context, denoising.plan(context, data, output, model, save_model))


@with_options
def accumulate(
    data: Any, output: Path | None = None, **options: Unpack[groups.AccumulateOptions]
) -> Statistics:
    """Run pass one alone, and save the statistics if `output` is given."""
    with start("accumulate", options) as context:
        return accumulating.plan(context, data, output).run().value


@with_options
def merge(
    statistics: Any, output: Path | None = None, **options: Unpack[groups.MergeOptions]
) -> Statistics:
    """Join statistics: a path, a glob, or a list of those and of `Statistics`."""
    with start("merge", options) as context:
        return merging.plan(context, statistics, output).run().value


@with_options
def solve(
    statistics: Any, output: Path | None = None, **options: Unpack[groups.SolveOptions]
) -> Model:
    """Make a model from statistics, given as for `merge`; save it if `output` is given."""
    with start("solve", options) as context:
        return solving.plan(context, statistics, output).run().value


@with_options
def export(model: Model | Path, output: Path, **options: Unpack[groups.Writing]) -> dict[str, Any]:
    """Write the components as maps (.nc, .zarr) or a table (.csv, .parquet); return a summary."""
    with start("export", options) as context:
        return summary(context, exporting.plan(context, model, output))


@with_options
def inspect(path: Path, **options: Unpack[groups.Access]) -> dict[str, Any]:
    """List the arrays in a data file, or summarise a file that streampca wrote."""
    with start("inspect", options) as context:
        return summary(context, inspecting.plan(context, path))
