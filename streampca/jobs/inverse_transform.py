"""`inverse-transform`: samples from their scores."""

import os
import re
from dataclasses import replace
from typing import Any

from streampca import records
from streampca.data.data import Data
from streampca.data.description import Description
from streampca.data.reading import Reading
from streampca.engine.plan import Plan
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.jobs import transform
from streampca.jobs.outputs import Restored
from streampca.model import Model, scoring
from streampca.model.scorer import Scorer
from streampca.options import Path
from streampca.read import conventions
from streampca.read.conventions.marks import marks_of
from streampca.read.formats import open_container
from streampca.read.inputs import open_samples


def plan(run: Run, scores: Any, output: Path, model: Model | Path) -> Plan[None]:
    fitted = transform.load(run, model)
    samples, described = _for_the_way_back(run, open_scores(run, scores, fitted), fitted)
    transform.resume(run, samples, output, fitted)
    rows, count = Restored(run, samples, output, fitted, described), fitted.n_components

    def execute() -> tuple[None, dict[str, Any]]:
        _, facts = rows.write(fitted, Scorer.of(fitted))
        rows.publish()
        return None, facts

    return Plan(execute, rows.plan(fitted.preparation, count), rows.nbytes(count))


def _for_the_way_back(run: Run, samples: Data, model: Model) -> tuple[Data, Description]:
    """The scores, with any labels that undoing the steps needs; and what that will give."""
    preparation, described = model.preparation, model.description
    wants_residuals = bool(preparation.label_names) and "residuals" in run.accepted
    if not wants_residuals:
        for name in preparation.label_names:
            if not samples.stores_label(name):
                scoring.doubt_residuals(f"{samples.label} has no {name}", run.accepted)
        _, samples = preparation.bound(samples)
    is_normalised = preparation.scales_samples
    if is_normalised:
        run.warn(["scores do not hold the samples' totals, so these come back normalised"])
    if is_normalised or (wants_residuals and not preparation.keeps_units):
        described = described.without_units()
    projection = samples.described.projection or described.projection
    return samples, replace(described, projection=projection)


def open_scores(run: Run, scores: Any, model: Model) -> Data:
    """Scores as samples × k, after checking that this model made them."""
    name, ndim = None, len(getattr(scores, "shape", (0, 0)))
    if isinstance(scores, str | os.PathLike):
        location = run.locate(scores)
        with open_container(location, run.scratch) as container:
            if "streampca_kind" in (attrs := marks_of(container)):
                records.check_kind(attrs, "scores", location)
                if any(attrs.get(key, mark) != mark for key, mark in model.marks.items()):
                    raise InputError(
                        f"{location} holds the scores of another model; give the one that made them"
                    )
            name = next(filter(container.node, ("scores", "obsm/X_pca")), None)
            if container.is_table and not name:  # CSV has a column for each component
                name = ",".join(filter(re.compile(r"PC\d+").fullmatch, container.children("")))
            else:
                ndim = len(conventions.find_data(container, name).shape or (0, 0))
    used = model.preparation.label_names  # typed as they were in the fit
    reading = Reading(name or None, tuple(range(max(1, ndim - 1))), label_names=used)
    samples = open_samples(scores, reading, run.options["storage_options"], scratch=run.scratch)
    scoring.check_count(samples.shape[1], model, samples.label)
    if samples.source.is_sparse:
        raise InputError(f"{samples.label} is sparse, so it cannot be scores")
    return run.open(samples)
