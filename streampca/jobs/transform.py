"""`transform`, and the file of scores that `fit-transform` writes too."""

from typing import Any

import numpy as np

from streampca.context import Context
from streampca.errors import InputError
from streampca.jobs.counted import within_counts
from streampca.jobs.destination import Destination
from streampca.jobs.plan import Plan, Result
from streampca.jobs.resuming import resuming
from streampca.model import Model, file, scoring
from streampca.options import Path
from streampca.passes.extent import Extent
from streampca.passes.writing import table_for
from streampca.planning.plan import PassPlan, scan_notices
from streampca.prepare.preparation import Preparation
from streampca.storage.matrix.axes import Axes, Coordinate
from streampca.storage.matrix.samples import Samples
from streampca.storage.writers.writer import Table
from streampca.types import FLOAT64, DType


def plan(context: Context, data: Any, output: Path, model: Model | Path) -> Plan[None]:
    fitted = load(context, model)
    opened = scoring.open_for(context, data, fitted)
    samples = scoring.matched(context, opened, fitted)
    scores = ScoreFile(context, samples, output, resume(context, samples, output, fitted))
    opened, counting = within_counts(
        context, opened, by_feature=False
    )  # the model keeps its features
    if counting:
        scores.take(samples := scoring.matched(context, opened, fitted))
    context.warn(samples.overlap_notices)
    count, (preparation, _) = fitted.n_components, fitted._solution.preparation.bound(samples)
    stages = [*counting, scores.plan(preparation, count)]
    context.warn(scan_notices(stages))

    def run() -> Result[None]:
        n_dropped, facts = scores.write(fitted)
        scores.output.publish()
        context.warn([f"{n_dropped:,} samples have gaps and score NaN"] * bool(n_dropped))
        counts = {"n_samples": samples.shape[0] - n_dropped, "n_samples_dropped": n_dropped}
        return Result(None, {**facts, **counts, "n_components": count})

    return Plan(run, stages, scores.table(count).nbytes())


def load(context: Context, model: Model | Path) -> Model:
    return model if isinstance(model, Model) else Model(*file.read(context.input(model)))


def resume(context: Context, samples: Samples, output: Path, model: Model) -> str | None:
    """The identity of a job that applies a model, in either direction, if it has a checkpoint."""
    if not samples.shape[0]:
        raise InputError(f"{samples.label} holds no samples")
    more, digest = (context.locate(output), model._marks["model"]), model._marks["preparation"]
    return context.stack.enter_context(resuming(context, samples, *more, preparation=digest))


class ScoreFile(Destination):
    """It can be planned before there is a model."""

    def __init__(self, context: Context, samples: Samples, path: Path, job: str | None) -> None:
        super().__init__(context, samples, path, "scores", job)

    def table(self, count: int) -> Table:
        samples, dims = self.samples, self.samples.sample_axes().dims
        name = "component" if "mode" in (dims or ()) else "mode"
        modes = Axes((count,), (name,))
        if self.writer.is_always_labelled or dims is not None:
            modes = modes.labelled({name: Coordinate((name,), np.arange(1, count + 1))})
        extra = {"t2": Axes(()), "q": Axes(())} if self._context.options["diagnostics"] else {}
        return table_for(samples, {"scores": modes, **extra}, samples.score_dtype)

    def plan(self, preparation: Preparation, count: int, dtype: DType = FLOAT64) -> PassPlan:
        table, capacity = self.table(count), self._context.session.capacity
        self.require_space(table)
        extent = Extent.of(self.samples, preparation)
        return scoring.plan_scoring(extent, dtype, table, self.returns_rows, capacity)

    def write(self, model: Model) -> tuple[int, dict[str, Any]]:
        """How many samples were dropped, and facts for the summary."""
        count, table = model.n_components, self.table(model.n_components)
        _, samples = model._solution.preparation.bound(self.samples)
        dtype = scoring.dtype_for(model, samples, table)
        stage = self.plan(model._solution.preparation, count, dtype)
        sink = self.open(table, scoring.KEY, model)
        job = scoring.scoring_pass(model, samples, table, sink, self.returns_rows)
        written = self._context.session.sweep(job, stage)
        explained = min(1.0, written.explained / written.total) if written.total > 0 else None
        return written.n_dropped, {
            "variance_explained": explained,
            "variance_explained_at_fit": min(1.0, float(model.explained_variance_ratio.sum())),
            "output": str(self.output.target),
        }
