"""`inverse-transform`: samples from their scores."""

import os
import re
from typing import Any

import numpy as np

from streampca.context import Context
from streampca.errors import InputError
from streampca.jobs import transform
from streampca.jobs.destination import Destination
from streampca.jobs.plan import Plan, Result
from streampca.model import Model, scoring
from streampca.options import Path, Reading
from streampca.passes.extent import Extent
from streampca.passes.writing import WritingPass, table_for, writing_cost
from streampca.planning.plan import plan_pass
from streampca.prepare.preparation import Preparation
from streampca.storage import conventions, records
from streampca.storage.formats import open_container
from streampca.storage.inputs import open_samples
from streampca.storage.matrix.samples import Samples
from streampca.types import FLOAT64, ROWS

_KEY = "reconstruction pass"


def plan(context: Context, scores: Any, output: Path, model: Model | Path) -> Plan[None]:
    fitted = transform.load(context, model)
    samples, count = open_scores(context, scores, fitted), fitted.n_components
    job = transform.resume(context, samples, output, fitted)
    destination = Destination(context, samples, output, job)
    table = table_for(samples, {"reconstruction": fitted._schema.features}, fitted._schema.dtype)
    destination.require_space(table)
    extent = Extent.of(samples, Preparation.of(context.options, count, np.arange(count)))
    cost = writing_cost(extent, FLOAT64, table, count, destination.returns_rows)
    stage = plan_pass(_KEY, extent.layout(ROWS), cost, context.session.capacity)

    def run() -> Result[None]:
        with destination.open(table, _KEY, fitted) as sink:
            writing = fitted._scorer.restore, table, sink, destination.returns_rows
            context.session.sweep(WritingPass(_KEY, samples, FLOAT64, *writing), stage)
        destination.output.publish()
        counts = {"n_samples": samples.shape[0], "n_features": fitted.n_features}
        return Result(None, {"output": str(destination.output.target), **counts})

    return Plan(run, [stage], table.nbytes())


def open_scores(context: Context, scores: Any, model: Model) -> Samples:
    """Scores as samples × k, after checking that this model made them."""
    name, ndim = None, len(getattr(scores, "shape", (0, 0)))
    if isinstance(scores, str | os.PathLike):
        location = context.locate(scores)
        with open_container(location) as container:
            if "streampca_kind" in (attrs := container.attrs):
                records.check_kind(attrs, "scores", location)
                if any(attrs.get(key, mark) != mark for key, mark in model._marks.items()):
                    raise InputError(
                        f"{location} holds the scores of another model; give the one that made them"
                    )
            name = next(filter(container.node, ("scores", "obsm/X_pca")), None)
            if container.is_table and not name:  # CSV has a column for each component
                name = ",".join(filter(re.compile(r"PC\d+").fullmatch, container.children("")))
            else:
                ndim = len(conventions.find_data(container, name).shape or (0, 0))
    reading = Reading(name or None, tuple(range(max(1, ndim - 1))))
    samples = open_samples(scores, reading, None, context.options["storage_options"])
    scoring.check_count(samples.shape[1], model, samples.label)
    if samples.source.is_sparse:
        raise InputError(f"{samples.label} is sparse, so it cannot be scores")
    return context.open(samples)
