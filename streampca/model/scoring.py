"""Applying a model to samples, whichever writer takes the scores."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse

from streampca.data import matching
from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.data.description import compare, refuse_repeated
from streampca.doubts import doubt
from streampca.engine.reduction import Reduction
from streampca.engine.run import Run, start
from streampca.errors import InputError, OptionError
from streampca.keywords import TransformOptions
from streampca.model.scorer import Scorer
from streampca.numerics.tiles import BadValue, Tile, tile_of
from streampca.options import FILLING_RULES
from streampca.reductions.calls import CallScoring, calls_of
from streampca.reductions.tallying import TallyReduction, prepared_tally
from streampca.reductions.writing import WritingReduction, contents_for
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT32, FLOAT64, Array, DType, Floats
from streampca.write.memory import MemoryWriter
from streampca.write.writer import Contents

if TYPE_CHECKING:
    from streampca.model import Model

_ONE_TILE_VALUES = 2**17


def open_for(run: Run, data: Any, model: "Model") -> Data:
    """Read as the model's own data were, or else plainly, if only that fits the model.

    Weights are left out: every sample gets its scores.
    """
    described, label_names = model.description, model.preparation.label_names
    join = "inner" if run.options["join"] == "inner" else "outer"  # `matched` is the judge

    def read(sample_axes: tuple[int | str, ...] | None) -> tuple[Data, bool]:
        reading = replace(described.fallback(label_names), sample_axes=sample_axes)
        samples = run.open(data, reading, join)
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
    if run.options["dataset"]:  # then the user has said which array is meant
        samples = samples.describing(quantity=samples.described.quantity._replace(variable=""))
    return replace(samples, weights=None)


def matched(run: Run, samples: Data, model: "Model") -> Data:
    """The samples, with the model's features in the model's order."""
    features, preparation = model.description.features, model.preparation
    accepted = samples.reading.accept
    found = compare(samples.described, model.description, (samples.label, "the model"), accepted)
    is_used = np.isin(np.arange(features.size), preparation.columns) | preparation.needs_whole_rows
    refuse_repeated(found * is_used, features, samples.label)
    samples = samples.take(columns=found, features=features)
    if not model.description.quantity.log_base:  # or else that doubt was settled in the fit
        preparation.check(samples)

    absent = samples.absent
    if (used := np.flatnonzero(np.isin(preparation.columns, absent))).size:
        first = int(preparation.columns[used[0]])
        owner = next(member.label for member in samples.members if first in member.absent)
        lack = (
            f"{used.size:,} of the {len(preparation.columns):,} features that the model uses are "
            f"not in the data, first {features.describe(first)} in {owner}"
        )
        if run.options["join"] != "outer":
            raise InputError(f"{lack}; to go on without them, use --join outer")
        share = np.square(model.spectrum.components[:, used]).sum() / model.n_components
        fate = "zeros" if samples.source.is_sparse else "gaps"
        run.warn([f"{lack}; they hold {share:.1%} of the loadings, and count as {fate}"])
    elif absent.size and preparation.counts_all_features and run.options["join"] != "outer":
        problem = (
            f"{samples.label} lacks {absent.size:,} features that count in the model's totals, "
            f"first {features.describe(int(absent[0]))}, so every score would be off"
        )
        doubt("totals", accepted, problem, "give the data with all their features")
    return samples


def scorer_for(run: Run, samples: Data, model: "Model") -> Scorer:
    """For these matched samples: with --missing in place of the model's own rule, if given."""
    preparation = model.preparation.lacking(samples.absent)
    rule = run.options["missing"] if run.is_given("missing") else None
    is_centred, recentres = model.provenance["options"]["center"], run.options["recenter"]
    if rule in FILLING_RULES and preparation.missing.setting not in FILLING_RULES:
        if rule == "mean" and not is_centred:
            raise OptionError("this model is not centred, so it has no means to fill gaps with")
        if preparation.counts_all_features:
            problem = f"with --missing {rule}, a gap counts as zero in its sample's total"
            doubt("totals", samples.reading.accept, problem, f"fit the model with --missing {rule}")
    if recentres and not is_centred:
        raise OptionError("this model is not centred, so leave out --recenter")
    if recentres:
        preparation = preparation.without_means(rule or preparation.missing.setting)
    elif rule:
        preparation = preparation.with_rule(rule, model.mean)
    return replace(Scorer.of(model), preparation=preparation)


def recentring_passes(samples: Data, preparation: Preparation) -> list[Reduction[Any]]:
    """Those that `recentred` makes, for samples that are bound to the preparation."""
    passes = [reduction for _, reduction in preparation.needs(samples)]
    return [*passes, TallyReduction("centring pass", samples, preparation, FLOAT64)]


def recentred(run: Run, samples: Data, scorer: Scorer) -> Scorer:
    """With the mean and the regression of these samples, in place of the model's."""
    wanted, samples = scorer.preparation.bound(samples)
    survey = TallyReduction("centring pass", samples, wanted.learned(run, samples), FLOAT64)
    preparation, tally = prepared_tally(run, survey)
    tally.check()
    if (lost := np.setdiff1d(wanted.columns, preparation.columns)).size:
        raise InputError(
            f"feature {samples.features.describe(int(lost[0]))} has gaps in {samples.label}, and "
            "the model uses it; use --missing mean"
        )
    projection = replace(scorer.projection, origin=tally.moments.mean.rounded())
    return replace(scorer, preparation=preparation, projection=projection)


def n_matched(samples: Data, model: "Model") -> int:
    """How many of the features that the model uses are in all of these matched samples."""
    return int(np.sum(~np.isin(model.preparation.columns, samples.absent)))


def scoring_pass(
    samples: Data, preparation: Preparation, contents: Contents, scorer: Scorer | None
) -> WritingReduction:
    """The pass that scores samples. Without a scorer it can only be planned."""
    count = contents.arrays["scores"].size
    given = "projection pass", samples, preparation, FLOAT64, contents, count
    planned = WritingReduction(*given)
    if calls_of(samples, preparation):
        planned = CallScoring(*given, projection=scorer.projection if scorer else None)
    if scorer is None:
        return planned
    dtype = FLOAT64 if "q" in contents.arrays else scorer.dtype_for(samples)  # a small difference
    score = partial(scorer.score, wanted=tuple(contents.arrays), dtype=contents.dtype)
    return replace(planned, dtype=dtype, compute=score)


def scores_in_memory(model: "Model", data: Any, options: Mapping[str, Any]) -> Floats:
    if (row := _as_one_row(model, data)) is not None:
        return scores_in_memory(model, row, options).reshape(-1)
    if not any(options.values()) and (scores := _as_one_tile(model, data)) is not None:
        return scores
    with start("transform", TransformOptions, {"scheduler": "threads", **options}) as run:
        samples, writer = matched(run, open_for(run, data, model), model), MemoryWriter()
        scorer = scorer_for(run, samples, model)
        preparation, samples = scorer.preparation.bound(samples)
        arrays = {"scores": Axes((model.n_components,))}
        contents = contents_for(samples, arrays, samples.score_dtype)
        writer.lay_out(contents)
        if samples.shape[0]:
            run.reduce(replace(scoring_pass(samples, preparation, contents, scorer), sink=writer))
        scores = writer.arrays["scores"]
        return scores if samples.members[0].sample_axes or len(scores) > 1 else scores[0]


def reconstruction_in_memory(model: "Model", scores: Any, accepted: Collection[str]) -> Floats:
    scores, described = np.atleast_1d(scores), model.description
    check_count(scores.shape[-1], model, "the array")
    if names := model.preparation.label_names:
        doubt_residuals(f"an array of scores has no {names[0]}", accepted)
    tile = _tile(np.ma.filled(scores.astype(FLOAT64), np.nan).reshape(-1, model.n_components))
    dtype = np.promote_types(scores.dtype, FLOAT32)
    try:
        with np.errstate(over="raise"):
            rows = Scorer.of(model).restore(tile).arrays["reconstruction"].astype(dtype, copy=False)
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
    described = model.description
    is_plain = type(data) is np.ndarray and data.dtype.kind in "iuf" and data.itemsize <= 8
    if not (is_plain and 0 < data.size <= _ONE_TILE_VALUES and data.ndim > 1):
        return None
    needs_more = (
        described.reading.sample_axes
        or described.reading.nodata is not None
        or model.preparation.n_regressors
    )
    if data.shape[1:] != described.features.shape or needs_more:
        return None
    is_rough = model.precision == "float32" and np.can_cast(data.dtype, FLOAT32)
    tile = _tile(data.reshape(len(data), -1).copy(), FLOAT32 if is_rough else FLOAT64)
    try:
        with np.errstate(all="ignore"):
            scores = Scorer.of(model).score(tile).arrays["scores"]
        with np.errstate(over="raise"):
            return scores.astype(np.promote_types(data.dtype, FLOAT32), copy=False)
    except (BadValue, FloatingPointError):
        return None


def _tile(values: Array, precision: DType = FLOAT64) -> Tile:
    return tile_of(values, precision, np.arange(len(values)), np.arange(values.shape[1]))
