"""The jobs `transform` and `inverse-transform`, and their twins that return arrays."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from streampca.api import model_file
from streampca.api.destination import Destination
from streampca.api.job import Job, Path, start
from streampca.api.model import Model
from streampca.engine.plan import PassPlan
from streampca.errors import InputError
from streampca.numerics.preparation import Preparation
from streampca.options import Reading, Scoring
from streampca.passes.rows import allows_float32
from streampca.passes.writing import RestorePass, ScorePass, Written, chunk_rows
from streampca.storage import conventions, records, writers
from streampca.storage.formats import open_container
from streampca.storage.inputs import open_samples
from streampca.storage.matrix.axes import Axes, Coordinate
from streampca.storage.matrix.samples import Samples
from streampca.storage.writers.memory import MemoryWriter
from streampca.storage.writers.writer import Table
from streampca.types import FLOAT32, FLOAT64, DType, Floats


class ScoreWriter:
    """Made before the fit, so that a bad output is refused before any work."""

    def __init__(self, job: Job, samples: Samples, path: Path) -> None:
        self._job, self._samples = job, replace(samples, weights=None)
        self._destination = Destination(job, samples, path, writers.suffixes("scores"))

    def table(self, count: int) -> Table:
        modes = Axes((count,), ("mode",))
        if self._destination.is_labelled:
            modes = modes.labelled({"mode": Coordinate(("mode",), np.arange(1, count + 1))})
        arrays = {"scores": modes}
        if Scoring.pick(self._job.options).diagnostics:
            arrays |= {"t2": Axes(()), "q": Axes(())}
        samples = self._samples
        return _table(samples, self._destination.sample_axes, arrays, samples.score_dtype)

    def plan(self, preparation: Preparation, count: int) -> PassPlan:
        table, returns_rows = self.table(count), self._destination.returns_rows
        self._destination.require_space(table)
        scoring = ScorePass(self._samples, preparation, FLOAT64, table, count, returns_rows)
        return self._job.session.plan(scoring)

    def write(self, model: Model) -> Written:
        table = _marked(self.table(model.n_components), "scores", model)
        scoring = _score_pass(model, self._samples, table, self._destination.returns_rows)
        written = self._destination.write(scoring, model)
        explained = min(1.0, written.explained / written.total) if written.total > 0 else None
        self._job.summary |= {
            "variance_explained": explained,
            "variance_explained_at_fit": min(1.0, float(model.explained_variance_ratio.sum())),
        }
        return written

    def publish(self) -> None:
        self._destination.publish()


def transform(job: Job, data: Any, output: Path, model: Model | Path) -> None:
    model = _load(job, model)
    samples = _open_for(job, data, model)
    _begin(job, samples, output, model)
    writer = ScoreWriter(job, samples, output)
    stage = writer.plan(model._solution.preparation, model.n_components)
    if not job.should_run([stage], writer.table(model.n_components).nbytes()):
        return
    n_dropped = writer.write(model).n_dropped
    writer.publish()
    if n_dropped:
        job.warn([f"{n_dropped:,} samples have gaps and score NaN"])
    job.summary |= {
        "n_samples": samples.shape[0] - n_dropped,
        "n_samples_dropped": n_dropped,
        "n_components": model.n_components,
    }


def inverse_transform(job: Job, scores: Any, output: Path, model: Model | Path) -> None:
    model = _load(job, model)
    samples = job.open(open_scores(job, scores, model))
    _begin(job, samples, output, model)
    destination = Destination(job, samples, output, writers.suffixes("reconstruction"))
    schema, solution = model._schema, model._solution
    arrays = {"reconstruction": schema.features}
    table = _table(samples, destination.sample_axes, arrays, schema.dtype)
    destination.require_space(table)
    restoring = RestorePass(
        samples,
        solution.preparation,
        FLOAT64,
        _marked(table, "reconstruction", model),
        model.n_components,
        destination.returns_rows,
        projection=solution.projection(model._whiten),
    )
    if job.should_run([job.session.plan(restoring)], table.nbytes()):
        destination.write(restoring, model)
        destination.publish()
        job.summary |= {"n_samples": samples.shape[0], "n_features": model.n_features}


def open_scores(job: Job, scores: Any, model: Model) -> Samples:
    """Scores as samples × k, after checking that this model made them."""
    name, ndim = None, len(getattr(scores, "shape", (0, 0)))
    if isinstance(scores, str | os.PathLike):
        location = job.locate(scores)
        with open_container(location) as container:
            if "streampca_kind" in (attrs := container.attrs):
                records.check_kind(attrs, "scores", location)
                if attrs["model"] != model._identity:
                    raise InputError(
                        f"{location} holds the scores of another model; give the one that made them"
                    )
            name = next(filter(container.node, ("scores", "obsm/X_pca")), None)
            ndim = len(conventions.find_data(container, name).shape or (0, 0))
    reading = Reading(name, tuple(range(max(1, ndim - 1))))
    samples = open_samples(scores, reading, None, job.storage_options)
    _check_count(samples.shape[1], model, samples.label)
    if samples.source.is_sparse:
        raise InputError(f"{samples.label} is sparse, so it cannot be scores")
    return samples


def scores_in_memory(model: Model, data: Any) -> Floats:
    if getattr(data, "shape", None) == (model.n_features,) != (1,):  # one sample
        row = data.toarray() if scipy.sparse.issparse(data) else np.asarray(data)
        return scores_in_memory(model, row[None]).reshape(-1)
    with start("transform", {"scheduler": "threads"}) as job:
        samples = _open_for(job, data, model)
        axes = samples.sample_axes()
        table = _table(samples, axes, {"scores": Axes((model.n_components,))}, samples.score_dtype)
        writer = MemoryWriter()
        writer.lay_out(table)
        scores = writer.arrays["scores"]
        if scores.size:
            scoring = _score_pass(model, samples, table, returns_rows=False)
            job.session.sweep(replace(scoring, sink=writer.sink(table)))
        return scores


def reconstruction_in_memory(model: Model, scores: Any) -> Floats:
    scores = np.atleast_1d(scores)
    _check_count(scores.shape[-1], model, "the array")
    solution = model._solution
    rows = solution.projection(model._whiten).reconstruct(scores.reshape(-1, model.n_components))
    rows = solution.preparation.widened(rows, np.nan)
    rows = rows.astype(np.promote_types(scores.dtype, FLOAT32), copy=False)
    return rows.reshape(*scores.shape[:-1], *model._schema.features.shape)


def _score_pass(model: Model, samples: Samples, table: Table, returns_rows: bool) -> ScorePass:
    """float32 serves where it served the fit; q is a small difference, and always gets float64."""
    solution = model._solution
    rough = solution.precision == "float32" and "q" not in table.arrays
    dtype = FLOAT32 if rough and allows_float32(samples, solution.preparation) else FLOAT64
    count, projection = model.n_components, solution.projection(model._whiten)
    return ScorePass(
        samples, solution.preparation, dtype, table, count, returns_rows, projection=projection
    )


def _table(samples: Samples, axes: Axes, arrays: dict[str, Axes], dtype: DType) -> Table:
    table = Table(axes, arrays, dtype, chunk_rows=1)
    return replace(table, chunk_rows=chunk_rows(samples, table.row_bytes))


def _marked(table: Table, kind: str, model: Model) -> Table:
    return replace(table, attrs={**records.header(kind), "model": model._identity})


def _load(job: Job, model: Model | Path) -> Model:
    return model if isinstance(model, Model) else Model(*model_file.read(job.input(model)))


def _open_for(job: Job, data: Any, model: Model) -> Samples:
    """Read as the model's own data were, or else plainly, if only that fits the model."""
    schema = model._schema
    samples = job.open(data, schema.reading)
    if difference := samples.features.difference(schema.features):
        samples = job.open(data, Reading(schema.reading.dataset))
        if samples.features.difference(schema.features):
            raise InputError(f"the model is for other data: {samples.label} has {difference}")
    first, fitted = samples.members[0], schema.reading.dataset
    if fitted and first.dataset not in ("", fitted) and not job.options.get("dataset"):
        job.warn(
            [f"{first.label} has no {fitted}, as the model's data had; reading {first.dataset}"]
        )
    if schema.units and first.units not in ("", schema.units):
        job.warn([f"{first.label} is in {first.units}, but the model is in {schema.units}"])
    if model._solution.preparation.log1p:
        job.warn(samples.log1p_notices)
    return samples


def _begin(job: Job, samples: Samples, output: Path, model: Model) -> None:
    if not samples.shape[0]:
        raise InputError(f"{samples.label} holds no samples")
    job.resume(samples, job.locate(output), model._identity)


def _check_count(count: int, model: Model, label: str) -> None:
    if count != model.n_components:
        raise InputError(
            f"{label} has {count:,} scores a sample, but the model has {model.n_components:,} "
            "components"
        )
