"""An output with a row for each sample: claiming it, laying it out, and resuming it."""

import uuid
from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from streampca import records
from streampca import write as writers
from streampca.context import Context
from streampca.data.data import Data
from streampca.data.description import Description
from streampca.engine import signals
from streampca.engine.planning import PassPlan
from streampca.model import Model
from streampca.options import Path
from streampca.read.formats import root_attributes
from streampca.reductions.writing import Written, table_for
from streampca.steps.preparation import Preparation
from streampca.write.writer import Contents, Fitted, Sink, Writer


class Destination:
    """Made before any work, so that a bad output is refused at once."""

    kind: ClassVar[str] = "reconstruction"

    def __init__(self, context: Context, samples: Data, path: Path, job: str | None) -> None:
        self._context = context
        self.output = output = context.claim(path, writers.suffixes(self.kind), job)
        self.take(samples)
        self.returns_rows = not (self.writer.is_shared or context.session.executor.is_local)
        context.session.checkpoint.before_saving.append(output.flush)

    def take(self, samples: Data) -> None:
        """The samples to write, which counting may yet narrow."""
        target = self.output.target
        self.samples = replace(samples, weights=None)
        self.writer = writers.writer_for(target)(samples, self.output.staging, target)

    def require_space(self, table: Contents) -> None:
        if not self._context.caller.dry_run and not self.output.staging.exists():
            self.output.require_space(self.writer.copies * table.nbytes())

    def open(self, table: Contents, key: str, model: Model) -> AbstractContextManager[Sink]:
        """Lay the table out, unless the pass with this key has got some way through it."""
        checkpoint, output = self._context.session.checkpoint, self.output
        run = checkpoint.get("output", str)
        # Rows count as done only while the very file that they went into is still there.
        if run is None or root_attributes(output.staging).get("run") != run:
            attrs = {**records.header(self.kind), **model._marks}
            if output.job:
                attrs |= {"job": output.job, "run": uuid.uuid4().hex}
            checkpoint.drop(key)
            with output.target.writing():
                output.discard()
                self.require_space(table)
                self.writer.lay_out(replace(table, attrs=attrs), _fitted(model))
            checkpoint.put("output", attrs.get("run"))
        return self.writer.filling(table, signals.check)


class Applied(Destination, ABC):
    """For what a model makes of samples. It can be planned before there is a model."""

    @abstractmethod
    def table(self, count: int) -> Contents: ...

    @abstractmethod
    def plan(self, preparation: Preparation, count: int) -> PassPlan: ...

    @abstractmethod
    def write(self, model: Model) -> Written: ...

    def facts(self, written: Written, model: Model) -> dict[str, Any]:
        explained = min(1.0, written.explained / written.total) if written.total > 0 else None
        return {
            "variance_explained": explained,
            "variance_explained_at_fit": min(1.0, float(model.explained_variance_ratio.sum())),
            "output": str(self.output.target),
        }


def table_like(samples: Data, described: Description, writer: Writer) -> Contents:
    """For a reconstruction of these samples, with the axes, units and projection described."""
    table = table_for(samples, {Destination.kind: described.features}, described.dtype)
    units = described.quantity.units
    return replace(
        table,
        notes={Destination.kind: {"units": units} if units else {}},
        order=described.axis_order(len(table.samples.shape)) if writer.has_axes else None,
        projection=described.projection,
        column=described.quantity.variable,
    )


def _fitted(model: Model) -> Fitted:
    options = model._provenance["options"]
    spectrum = model.components, model.explained_variance, model.explained_variance_ratio
    kept = np.isin(np.arange(model.n_features), model._solution.preparation.columns)
    chosen = str(options.get("features", "")), kept if options.get("variable_features") else None
    return Fitted(*spectrum, options["center"], *chosen)
