"""The verbs, each declared once: as a function here, and so as a command and for configs.

Nothing heavy is imported until one runs.
"""

import inspect as introspection
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar, Unpack, get_args, get_type_hints

from streampca import keywords
from streampca.options import Path, Writing, declared

if TYPE_CHECKING:
    from streampca.data.data import Data
    from streampca.engine.run import Caller
    from streampca.model import Model
    from streampca.statistics import Statistics

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Verb:
    """What the command line and configs know of a function."""

    name: str
    help: str
    plan: str  # module:function, called with the Run, the inputs, and `paths` as keywords
    inputs: str  # what the usage line calls them; empty if it is no command
    options: type
    paths: Mapping[str, str]  # the help for each
    optional: tuple[str, ...]  # of the paths, on the command line

    @property
    def takes_many(self) -> bool:
        return self.inputs.endswith("...")

    def __call__(
        self,
        inputs: Any,
        options: Mapping[str, Any],
        caller: "Caller | None" = None,
        **paths: Any,
    ) -> tuple[Any, dict[str, Any]]:
        """Plans the job and runs it. Returns its value, and the summary that --json prints."""
        from streampca.engine.run import start

        with start(self.name, self.options, options, caller) as run:
            plan = pkgutil.resolve_name(f"streampca.{self.plan}")(run, inputs, **paths)
            return run.carry_out(plan)


VERBS: dict[str, Verb] = {}


def _verb(
    plan: str, inputs: str, needs_output: bool = False, **paths: str
) -> Callable[[Function], Function]:
    """Declare a verb. A command `needs_output` if its function can do without one."""

    def declare(function: Function) -> Function:
        signature, Parameter = introspection.signature(function), introspection.Parameter
        *own, unpacked = signature.parameters.values()
        (group,) = get_args(unpacked.annotation)
        optional = tuple(p.name for p in own if p.default is None and not needs_output)
        name, help = function.__name__, (function.__doc__ or "").partition("\n")[0]
        VERBS[name] = Verb(name, help, plan, inputs, group, paths, optional)
        # Spelled out in place of **options, for help() and notebooks.
        hints = get_type_hints(group)
        own += [
            Parameter(key, Parameter.KEYWORD_ONLY, default=option.default, annotation=hints[key])
            for key, option in declared(group).items()
        ]
        function.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
        function.__doc__ = _with_options(function.__doc__ or "", paths, group)
        return function

    return declare


def _with_options(text: str, paths: Mapping[str, str], group: type) -> str:
    """A docstring that goes on to explain each keyword."""
    lines = [introspection.cleandoc(text), "", "Parameters", "----------"]
    for name, help in paths.items():
        lines += [f"{name} : path", f"    {help}"]
    for name, option in declared(group).items():
        help = f"If False: {option.help.lower()}" if option.default is True else option.help
        lines += [
            f"{name} : {option.metavar or 'bool'}",
            f"    {help.replace('may repeat', 'or several')}",
        ]
    return "\n".join(lines)


def _value(name: str, inputs: Any, options: Any, **paths: Any) -> Any:
    return VERBS[name](inputs, options, **paths)[0]


def _summary(name: str, inputs: Any, options: Any, **paths: Any) -> dict[str, Any]:
    return VERBS[name](inputs, options, **paths)[1]


_MODEL_IN, _MODEL_OUT = "The model to apply.", "The model file (.h5)."
_SAVE_MODEL, _STATISTICS = "Also save the model here (.h5).", "The statistics file (.h5)."
_MODEL_GIVEN = "Use this model, and fit none."
_SCORES = "The scores (.zarr, .h5, .nc, .h5ad, .parquet, .csv, .npy or .tif)."
_RECONSTRUCTION = "The reconstruction (.zarr, .h5, .nc, .parquet or .csv)."


@_verb("jobs.counted:plan_opening", "")
def open_source(data: Any, **options: Unpack[keywords.OpenOptions]) -> "Data":
    """Describe `data` as n samples × d features, reading its values only if `select` counts.

    `data` is a path, URL or glob, an array (NumPy, SciPy sparse, h5py, Zarr, dask, xarray), or a
    list of those, stacked along the samples. The result has `shape` and `dtype`, and every verb
    takes it in place of `data`.
    """
    opened: Data = _value("open_source", data, options)
    return opened


@_verb("jobs.fit:plan", "INPUT...", output=_MODEL_OUT)
def fit(data: Any, output: Path | None = None, **options: Unpack[keywords.FitOptions]) -> "Model":
    """Find the principal components, and save the model.

    `data` is a path, URL or glob, an array or a table, or a list of those.
    """
    model: Model = _value("fit", data, options, output=output)
    return model


@_verb("jobs.transform:plan", "INPUT...", output=_SCORES, model=_MODEL_IN)
def transform(
    data: Any,
    output: Path | None = None,
    *,
    model: "Model | Path",
    **options: Unpack[keywords.TransformOptions],
) -> dict[str, Any]:
    """Write the scores of samples under a model.

    Returns the summary that --json prints, with `variance_explained` to watch for drift.
    Without an `output` it gives only that.
    """
    return _summary("transform", data, options, output=output, model=model)


@_verb("jobs.fit:plan_with_output", "INPUT...", output=_SCORES, save_model=_SAVE_MODEL)
def fit_transform(
    data: Any,
    output: Path,
    *,
    save_model: Path | None = None,
    **options: Unpack[keywords.FitOptions],
) -> "Model":
    """Fit a model, and write the scores of the same samples."""
    model: Model = _value("fit_transform", data, options, output=output, save_model=save_model)
    return model


@_verb("jobs.inverse_transform:plan", "SCORES", output=_RECONSTRUCTION, model=_MODEL_IN)
def inverse_transform(
    scores: Any, output: Path, *, model: "Model | Path", **options: Unpack[keywords.InverseOptions]
) -> dict[str, Any]:
    """Rebuild samples from their scores."""
    return _summary("inverse_transform", scores, options, output=output, model=model)


@_verb(
    "jobs.transform:plan_denoising",
    "INPUT...",
    output=_RECONSTRUCTION,
    model=_MODEL_GIVEN,
    save_model=_SAVE_MODEL,
)
def denoise(
    data: Any,
    output: Path,
    *,
    model: "Model | Path | None" = None,
    save_model: Path | None = None,
    **options: Unpack[keywords.DenoiseOptions],
) -> dict[str, Any]:
    """Rebuild the inputs from a few components, in their own shape."""
    return _summary("denoise", data, options, output=output, model=model, save_model=save_model)


@_verb("jobs.cluster:plan", "INPUT...", output=_SCORES, model=_MODEL_GIVEN, save_model=_SAVE_MODEL)
def cluster(
    data: Any,
    output: Path,
    *,
    model: "Model | Path | None" = None,
    save_model: Path | None = None,
    **options: Unpack[keywords.ClusterOptions],
) -> dict[str, Any]:
    """Group the samples by k-means on their scores.

    The output has the scores, with each sample's `cluster` and its `distance` from that centre.
    Returns the summary that --json prints, with `inertia` and `cluster_sizes`.
    """
    return _summary("cluster", data, options, output=output, model=model, save_model=save_model)


@_verb(
    "jobs.compress:plan",
    "INPUT...",
    output="The store (.zarr).",
    model=_MODEL_GIVEN,
    save_model=_SAVE_MODEL,
)
def compress(
    data: Any,
    output: Path,
    *,
    model: "Model | Path | None" = None,
    save_model: Path | None = None,
    **options: Unpack[keywords.CompressOptions],
) -> dict[str, Any]:
    """Store the inputs so that no value changes by more than a bound.

    Without `n_components` it takes as many as make the store smallest. Returns the summary that
    --json prints, with the measured `ratio`, `max_error` and `rms_error`.
    """
    return _summary("compress", data, options, output=output, model=model, save_model=save_model)


@_verb("jobs.compress:plan_decompression", "STORE", output=_RECONSTRUCTION)
def decompress(
    store: Path, output: Path, **options: Unpack[keywords.DecompressOptions]
) -> dict[str, Any]:
    """Write out what a store holds, or the part of it that is selected."""
    return _summary("decompress", store, options, output=output)


@_verb("jobs.accumulate:plan", "INPUT...", needs_output=True, output=_STATISTICS)
def accumulate(
    data: Any, output: Path | None = None, **options: Unpack[keywords.AccumulateOptions]
) -> "Statistics":
    """Run pass one alone, and save its statistics."""
    counted: Statistics = _value("accumulate", data, options, output=output)
    return counted


@_verb("jobs.merge:plan", "STATS...", needs_output=True, output=_STATISTICS)
def merge(
    statistics: Any, output: Path | None = None, **options: Unpack[keywords.MergeOptions]
) -> "Statistics":
    """Join statistics.

    They are given as a path, a glob, or a list of those and of `Statistics`.
    """
    merged: Statistics = _value("merge", statistics, options, output=output)
    return merged


@_verb("jobs.solve:plan", "STATS...", output=_MODEL_OUT)
def solve(
    statistics: Any, output: Path | None = None, **options: Unpack[keywords.SolveOptions]
) -> "Model":
    """Make a model from statistics.

    They are given as for `merge`.
    """
    model: Model = _value("solve", statistics, options, output=output)
    return model


@_verb(
    "jobs.export:plan",
    "MODEL",
    output="The maps (.nc, .zarr or .h5), or the table (.csv or .parquet).",
)
def export(model: "Model | Path", output: Path, **options: Unpack[Writing]) -> dict[str, Any]:
    """Write a model's components as maps, or as a table of the features."""
    return _summary("export", model, options, output=output)


@_verb(
    "reporting:plan",
    "MODEL",
    output="The page (.html).",
    scores="Scores to plot, and to search for outliers.",
)
def report(
    model: "Model | Path",
    output: Path,
    *,
    scores: Any = None,
    **options: Unpack[keywords.ReportOptions],
) -> dict[str, Any]:
    """Write a model up as one HTML page.

    With `scores`, a file or array that the model made, the page also shows where the samples lie
    and which lie furthest out; `color_by` names a label of theirs.
    """
    return _summary("report", model, options, output=output, scores=scores)


@_verb("jobs.inspect:plan", "PATH")
def inspect(path: Path, **options: Unpack[keywords.InspectOptions]) -> dict[str, Any]:
    """List a file's arrays, or summarise one that streampca wrote."""
    return _summary("inspect", path, options)


COMMANDS = {name: verb for name, verb in VERBS.items() if verb.inputs}
