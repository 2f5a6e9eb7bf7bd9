"""Applying a model to samples, whichever writer takes the scores."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from streampca.context import Context, start
from streampca.errors import InputError
from streampca.numerics.tiles import BadValue, Tile, tile_of
from streampca.options import Reading
from streampca.passes.extent import Extent
from streampca.passes.writing import WritingPass, table_for, writing_cost
from streampca.planning.plan import plan_pass
from streampca.storage import selecting
from streampca.storage.matrix import cutting, matching
from streampca.storage.matrix.axes import Axes
from streampca.storage.matrix.samples import Samples
from streampca.storage.writers.memory import MemoryWriter
from streampca.storage.writers.writer import Sink, Table
from streampca.types import FLOAT32, FLOAT64, ROWS, Array, DType, Floats

if TYPE_CHECKING:
    from streampca.model import Model

KEY = "projection pass"
_ONE_TILE_VALUES = 2**17


def open_for(context: Context, data: Any, model: "Model") -> Samples:
    """Read as the model's own data were, or else plainly, if only that fits the model.

    Weights are left out: every sample gets its scores.
    """
    schema, preparation = model._schema, model._solution.preparation
    join = "inner" if context.options["join"] == "inner" else "outer"  # `matched` is the judge

    def read(reading: Reading) -> tuple[Samples, bool]:
        reading = replace(schema, reading=reading).fallback(preparation.label_names)
        samples = context.open(data, reading, preparation.missing.setting, join)
        return samples, matching.lookup(samples.features, schema.features) is not None

    samples, fits = read(schema.reading)
    if not fits and not isinstance(data, Iterator):
        plain, fits = read(Reading(schema.reading.dataset))
        first = plain.members[0]
        is_one_step = first.samples.shape + plain.features.shape == schema.features.shape
        if is_one_step and plain.shape[1] != model.n_features and not first.source.is_sparse:
            samples, _ = read(Reading(schema.reading.dataset, ()))
        elif fits:
            samples = plain
    first, fitted = samples.members[0], schema.reading.dataset
    if fitted and first.dataset not in ("", fitted) and not context.options["dataset"]:
        context.warn(
            [f"{first.label} has no {fitted}, as the model's data had; reading {first.dataset}"]
        )
    if schema.units and first.units not in ("", schema.units):
        context.warn([f"{first.label} is in {first.units}, but the model is in {schema.units}"])
    return replace(samples, weights=None)


def matched(context: Context, samples: Samples, model: "Model") -> Samples:
    """With the model's features, in its order."""
    features, preparation = model._schema.features, model._solution.preparation
    problem = f"the model is for other data: {samples.label} has"
    found = selecting.located(samples.features, features, problem)
    is_used = np.isin(np.arange(features.size), preparation.columns) | preparation.needs_whole_rows
    selecting.refuse_repeats(found * is_used, features, problem)
    samples = cutting.with_features(samples, found, features)
    context.warn(preparation.notices(samples))

    is_lacking = np.zeros(features.size, bool)
    for member in samples.members:
        is_lacking[member.absent] = True
    used = np.flatnonzero(is_lacking[preparation.columns])
    if used.size:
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
    elif is_lacking.any() and any(step.needs_whole_rows for step in preparation.steps[1:]):
        context.warn([f"{is_lacking.sum():,} features that count in the model's totals are absent"])
    return samples


def scoring_pass(
    model: "Model", samples: Samples, table: Table, sink: Sink, returns_rows: bool = False
) -> WritingPass:
    score = partial(model._scorer.score, diagnostics="q" in table.arrays)
    dtype = dtype_for(model, samples, table)
    return WritingPass(
        KEY, samples, dtype, score, table, sink, returns_rows, model._scorer.preparation
    )


def dtype_for(model: "Model", samples: Samples, table: Table) -> DType:
    """q is a small difference, and always gets float64."""
    is_exacting = "q" in table.arrays or samples.source.is_sparse
    return FLOAT64 if is_exacting else _dtype(model, samples.score_dtype)


def scores_in_memory(model: "Model", data: Any) -> Floats:
    if getattr(data, "shape", None) == (model.n_features,) != (1,):  # one sample
        row = data.toarray() if scipy.sparse.issparse(data) else np.asanyarray(data)
        return scores_in_memory(model, row[None]).reshape(-1)
    if (scores := _as_one_tile(model, data)) is not None:
        return scores
    with start("transform", {"scheduler": "threads"}) as context:
        samples, writer = matched(context, open_for(context, data, model), model), MemoryWriter()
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


def reconstruction_in_memory(model: "Model", scores: Any) -> Floats:
    scores = np.atleast_1d(scores)
    check_count(scores.shape[-1], model, "the array")
    tile = _tile(np.ma.filled(scores.astype(FLOAT64), np.nan).reshape(-1, model.n_components))
    rows = model._scorer.restore(tile).arrays["reconstruction"]
    rows = rows.astype(np.promote_types(scores.dtype, FLOAT32), copy=False)
    return rows.reshape(*scores.shape[:-1], *model._schema.features.shape)


def check_count(count: int, model: "Model", label: str) -> None:
    if count != model.n_components:
        raise InputError(
            f"{label} has {count:,} scores a sample, but the model has {model.n_components:,} "
            "components"
        )


def _as_one_tile(model: "Model", data: Any) -> Floats | None:
    """A small plain array needs no source, plan or pass. None for all else, and for any error."""
    schema = model._schema
    is_plain = type(data) is np.ndarray and data.dtype.kind in "iuf" and data.itemsize <= 8
    if not (is_plain and 0 < data.size <= _ONE_TILE_VALUES and data.ndim > 1):
        return None
    needs_more = schema.reading.sample_axes or model._solution.preparation.n_regressors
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
