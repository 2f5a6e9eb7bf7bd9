"""Applying a model to samples, whichever writer takes the scores."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from streampca.context import Context, start
from streampca.data import matching
from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.data.description import compare, refuse_repeated
from streampca.doubts import doubt
from streampca.engine.planning import plan_pass
from streampca.errors import InputError, OptionError
from streampca.numerics.tiles import BadValue, Tile, tile_of
from streampca.reductions.extent import Extent
from streampca.reductions.writing import WritingReduction, table_for, writing_cost
from streampca.types import FLOAT32, FLOAT64, ROWS, Array, DType, Floats, Indices
from streampca.write.memory import MemoryWriter
from streampca.write.writer import Contents, Sink

if TYPE_CHECKING:
    from streampca.model import Model

KEY = "projection pass"
_ONE_TILE_VALUES = 2**17


def open_for(context: Context, data: Any, model: "Model") -> Data:
    """Read as the model's own data were, or else plainly, if only that fits the model.

    Weights are left out: every sample gets its scores.
    """
    described, label_names = model._schema, model._solution.preparation.label_names
    join = "inner" if context.options["join"] == "inner" else "outer"  # `matched` is the judge

    def read(sample_axes: tuple[int | str, ...] | None) -> tuple[Data, bool]:
        reading = replace(described.fallback(label_names), sample_axes=sample_axes)
        samples = context.open(data, reading, join)
        return samples, matching.lookup(samples.features, described.features) is not None

    samples, fits = read(described.reading.sample_axes)
    if not fits and not isinstance(data, Iterator):
        plain, fits = read(None)
        first = plain.members[0]
        is_one_step = first.samples.shape + plain.features.shape == described.features.shape
        if is_one_step and plain.shape[1] != model.n_features and not first.source.is_sparse:
            samples, _ = read(())
        elif fits:
            samples = plain
        elif not plain.features.dims:  # an array that declares nothing, laid out as the model's
            samples, _ = read(described.sample_positions)
    if context.options["dataset"]:  # then the user has said which array is meant
        samples = samples.describing(quantity=samples.described.quantity._replace(variable=""))
    return replace(samples, weights=None)


def matched(context: Context, samples: Data, model: "Model") -> Data:
    """With the model's features, in its order."""
    features, preparation = model._schema.features, model._solution.preparation
    accepted = samples.reading.accept
    found = compare(samples.described, model._schema, (samples.label, "the model"), accepted)
    is_used = np.isin(np.arange(features.size), preparation.columns) | preparation.needs_whole_rows
    refuse_repeated(found * is_used, features, samples.label)
    samples = samples.take(columns=found, features=features)
    if not model._schema.quantity.log_base:  # or else that doubt was settled in the fit
        preparation.check(samples)

    absent = _absent(samples)
    if (used := np.flatnonzero(np.isin(preparation.columns, absent))).size:
        first = int(preparation.columns[used[0]])
        owner = next(member.label for member in samples.members if first in member.absent)
        lack = (
            f"{used.size:,} of the {len(preparation.columns):,} features that the model uses are "
            f"not in the data, first {features.describe(first)} in {owner}"
        )
        if context.options["join"] != "outer":
            raise InputError(f"{lack}; to go on without them, use --join outer")
        share = np.square(model._solution.spectrum.components[:, used]).sum() / model.n_components
        fate = "zeros" if samples.source.is_sparse else "gaps"
        context.warn([f"{lack}; they hold {share:.1%} of the loadings, and count as {fate}"])
    elif absent.size and preparation.counts_all_features and context.options["join"] != "outer":
        problem = (
            f"{samples.label} lacks {absent.size:,} features that count in the model's totals, "
            f"first {features.describe(int(absent[0]))}, so every score would be off"
        )
        doubt("totals", accepted, problem, "give the data with all their features")
    return samples


def adapted(context: Context, samples: Data, model: "Model") -> "Model":
    """The model for these matched samples: with --missing in place of its own rule, if given."""
    solution = model._solution
    preparation = solution.preparation.lacking(_absent(samples))
    rule = context.options["missing"] if context.is_given("missing") else None
    if rule == "mean" and preparation.missing.setting != "mean":
        if not model._provenance["options"]["center"]:
            raise OptionError("this model is not centred, so it has no means to fill gaps with")
        if preparation.counts_all_features:
            problem = "with --missing mean, a gap counts as zero in its sample's total"
            doubt("totals", samples.reading.accept, problem, "fit the model with --missing mean")
    if rule:
        preparation = preparation.with_rule(rule, model.mean)
    if preparation is solution.preparation:
        return model
    changed = replace(model, _solution=replace(solution, preparation=preparation))
    vars(changed)["_marks"] = model._marks  # its scores are still this model's
    return changed


def _absent(samples: Data) -> Indices:
    return np.unique(np.concatenate([member.absent for member in samples.members]))


def scoring_pass(
    model: "Model", samples: Data, table: Contents, sink: Sink, returns_rows: bool = False
) -> WritingReduction:
    score = partial(model._scorer.score, diagnostics="q" in table.arrays)
    dtype = dtype_for(model, samples, table)
    return WritingReduction(
        KEY, samples, dtype, score, table, sink, returns_rows, model._scorer.preparation
    )


def dtype_for(model: "Model", samples: Data, table: Contents) -> DType:
    """q is a small difference, and always gets float64."""
    is_exacting = "q" in table.arrays or samples.source.is_sparse
    return FLOAT64 if is_exacting else _dtype(model, samples.score_dtype)


def scores_in_memory(model: "Model", data: Any, options: Mapping[str, Any]) -> Floats:
    if (row := _as_one_row(model, data)) is not None:
        return scores_in_memory(model, row, options).reshape(-1)
    if not any(options.values()) and (scores := _as_one_tile(model, data)) is not None:
        return scores
    with start("transform", {"scheduler": "threads", **options}) as context:
        samples, writer = matched(context, open_for(context, data, model), model), MemoryWriter()
        model = adapted(context, samples, model)
        _, samples = model._solution.preparation.bound(samples)
        table = table_for(samples, {"scores": Axes((model.n_components,))}, samples.score_dtype)
        writer.lay_out(table)
        if samples.shape[0]:
            job, session = scoring_pass(model, samples, table, writer), context.session
            extent = Extent.of(samples, model._solution.preparation)
            cost = writing_cost(extent, job.dtype, table, model.n_components, returns_rows=False)
            session.sweep(job, plan_pass(KEY, extent.layout(ROWS), cost, session.capacity))
        scores = writer.arrays["scores"]
        return scores if samples.members[0].sample_axes or len(scores) > 1 else scores[0]


def reconstruction_in_memory(model: "Model", scores: Any, accepted: Collection[str]) -> Floats:
    scores, described = np.atleast_1d(scores), model._schema
    check_count(scores.shape[-1], model, "the array")
    if names := model._solution.preparation.label_names:
        doubt_residuals(f"an array of scores has no {names[0]}", accepted)
    tile = _tile(np.ma.filled(scores.astype(FLOAT64), np.nan).reshape(-1, model.n_components))
    dtype = np.promote_types(scores.dtype, FLOAT32)
    try:
        with np.errstate(over="raise"):
            rows = model._scorer.restore(tile).arrays["reconstruction"].astype(dtype, copy=False)
    except FloatingPointError:
        raise InputError(f"these scores stand for values too large for {dtype}") from None
    rows = rows.reshape(*scores.shape[:-1], *described.features.shape)
    return rows.transpose(described.axis_order(scores.ndim - 1) or range(rows.ndim))


def doubt_residuals(lack: str, accepted: Collection[str]) -> None:
    remedy = "use denoise on the data, or inverse-transform on scores that have their labels"
    doubt("residuals", accepted, f"{lack}, so the regression cannot be put back", remedy)


def check_count(count: int, model: "Model", label: str) -> None:
    if count != model.n_components:
        raise InputError(
            f"{label} has {count:,} scores a sample, but the model has {model.n_components:,} "
            "components"
        )


def _as_one_row(model: "Model", data: Any) -> Any:
    """One sample's features as a matrix of one row, with their labels. None for other data."""
    shape = getattr(data, "shape", ())
    if len(shape) != 1 or model.n_features == 1:
        return None
    if hasattr(data, "to_frame") and hasattr(data, "index"):  # a pandas Series
        return data.to_frame().T.infer_objects().reset_index(drop=True)
    if hasattr(data, "expand_dims"):  # xarray's
        return data.reset_coords(drop=True).expand_dims("sample")
    if shape != (model.n_features,):
        return None
    return (data.toarray() if scipy.sparse.issparse(data) else np.asanyarray(data))[None]


def _as_one_tile(model: "Model", data: Any) -> Floats | None:
    """A small plain array needs no source, plan or pass. None for all else, and for any error."""
    schema = model._schema
    is_plain = type(data) is np.ndarray and data.dtype.kind in "iuf" and data.itemsize <= 8
    if not (is_plain and 0 < data.size <= _ONE_TILE_VALUES and data.ndim > 1):
        return None
    needs_more = (
        schema.reading.sample_axes
        or schema.reading.nodata is not None
        or model._solution.preparation.n_regressors
    )
    if data.shape[1:] != schema.features.shape or needs_more:
        return None
    tile = _tile(data.reshape(len(data), -1).copy(), _dtype(model, data.dtype))
    try:
        with np.errstate(all="ignore"):
            scores = model._scorer.score(tile).arrays["scores"]
        with np.errstate(over="raise"):
            return scores.astype(np.promote_types(data.dtype, FLOAT32), copy=False)
    except (BadValue, FloatingPointError):
        return None


def _tile(values: Array, precision: DType = FLOAT64) -> Tile:
    return tile_of(values, precision, np.arange(len(values)), np.arange(values.shape[1]))


def _dtype(model: "Model", stored: DType) -> DType:
    """float32 serves where it served the fit."""
    is_rough = model._solution.precision == "float32" and np.can_cast(stored, FLOAT32)
    return FLOAT32 if is_rough else FLOAT64
