"""`inverse-transform`: samples from their scores."""

import os
import re
from dataclasses import replace
from typing import Any

import numpy as np

from streampca import records
from streampca.context import Context
from streampca.data.data import Data
from streampca.data.description import Description
from streampca.engine.planning import plan_pass
from streampca.errors import InputError
from streampca.jobs import transform
from streampca.jobs.destination import Destination, table_like
from streampca.jobs.plan import Plan, Result
from streampca.model import Model, scoring
from streampca.options import Path, Reading
from streampca.read import conventions
from streampca.read.conventions.marks import marks_of
from streampca.read.formats import open_container
from streampca.read.inputs import open_samples
from streampca.reductions.extent import Extent
from streampca.reductions.writing import WritingReduction, writing_cost
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT64, ROWS

_KEY = "reconstruction pass"


def plan(context: Context, scores: Any, output: Path, model: Model | Path) -> Plan[None]:
    fitted = transform.load(context, model)
    samples, count = open_scores(context, scores, fitted), fitted.n_components
    samples, described = _for_the_way_back(context, samples, fitted)
    job = transform.resume(context, samples, output, fitted)
    destination = Destination(context, samples, output, job)
    table = table_like(samples, described, destination.writer)
    destination.require_space(table)
    extent = Extent.of(samples, Preparation.of({"missing": "error"}, count, np.arange(count)))
    cost = writing_cost(extent, FLOAT64, table, count, destination.returns_rows)
    cost = replace(cost, kept_bytes=destination.writer.filling_bytes(table))
    stage = plan_pass(_KEY, extent.layout(ROWS), cost, context.session.capacity)

    def run() -> Result[None]:
        with destination.open(table, _KEY, fitted) as sink:
            writing = fitted._scorer.restore, table, sink, destination.returns_rows
            context.session.sweep(WritingReduction(_KEY, samples, FLOAT64, *writing), stage)
        destination.output.publish()
        counts = {"n_samples": samples.shape[0], "n_features": fitted.n_features}
        return Result(None, {"output": str(destination.output.target), **counts})

    return Plan(run, [stage], table.nbytes())


def _for_the_way_back(context: Context, samples: Data, model: Model) -> tuple[Data, Description]:
    """The scores, with any labels that undoing the steps needs; and what that will give."""
    preparation, described = model._solution.preparation, model._schema
    wants_residuals = bool(preparation.label_names) and "residuals" in context.accepted
    if not wants_residuals:
        for name in preparation.label_names:
            if not all(m.spelling(name) in m.labels_by_name for m in samples.members):
                scoring.doubt_residuals(f"{samples.label} has no {name}", context.accepted)
        _, samples = preparation.bound(samples)
    is_normalised = not all(step.is_in_scores for step in preparation.steps)
    if is_normalised:
        context.warn(["scores do not hold the samples' totals, so these come back normalised"])
    if is_normalised or (wants_residuals and not all(s.keeps_units for s in preparation.steps)):
        described = replace(described, quantity=described.quantity._replace(units=""))
    projection = samples.described.projection or described.projection
    return samples, replace(described, projection=projection)


def open_scores(context: Context, scores: Any, model: Model) -> Data:
    """Scores as samples × k, after checking that this model made them."""
    name, ndim = None, len(getattr(scores, "shape", (0, 0)))
    if isinstance(scores, str | os.PathLike):
        location = context.locate(scores)
        with open_container(location) as container:
            if "streampca_kind" in (attrs := marks_of(container)):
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
    used = model._solution.preparation.label_names  # typed as they were in the fit
    reading = Reading(name or None, tuple(range(max(1, ndim - 1))), label_names=used)
    samples = open_samples(scores, reading, None, context.options["storage_options"])
    scoring.check_count(samples.shape[1], model, samples.label)
    if samples.source.is_sparse:
        raise InputError(f"{samples.label} is sparse, so it cannot be scores")
    return context.open(samples)
