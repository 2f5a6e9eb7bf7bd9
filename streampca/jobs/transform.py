"""`transform`, and the file of scores that `fit-transform` writes too."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.context import Context
from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.data.labels import Label
from streampca.engine.planning import PassPlan, plan_pass, scan_notices
from streampca.errors import InputError, OptionError
from streampca.jobs.counted import within_counts
from streampca.jobs.destination import Applied
from streampca.jobs.plan import Plan, Result
from streampca.jobs.resuming import resuming
from streampca.model import Model, file, scoring
from streampca.options import Path
from streampca.reductions.extent import Extent
from streampca.reductions.writing import Written, table_for, writing_cost
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT64, ROWS, DType
from streampca.write.writer import Contents


def load(context: Context, model: Model | Path) -> Model:
    return model if isinstance(model, Model) else Model(*file.read(context.input(model)))


def resume(context: Context, samples: Data, output: Path, model: Model) -> str | None:
    """The identity of a job that applies a model, in either direction, if it has a checkpoint."""
    if not samples.shape[0]:
        raise InputError(f"{samples.label} holds no samples")
    more, digest = (context.locate(output), model._marks["model"]), model._marks["preparation"]
    return context.stack.enter_context(resuming(context, samples, *more, preparation=digest))


class ScoreFile(Applied):
    """With the model's features, which .h5ad lists."""

    kind = "scores"

    def table(self, count: int) -> Contents:
        samples, dims = self.samples, self.samples.sample_axes().dims
        name = "component" if "mode" in (dims or ()) else "mode"
        modes = Axes((count,), (name,))
        if self.writer.is_always_labelled or dims is not None:
            modes = modes.labelled({name: Label.of((name,), np.arange(1, count + 1))})
        extra = {"t2": Axes(()), "q": Axes(())} if self._context.options["diagnostics"] else {}
        if extra and self.output.target.suffix == ".npy":
            raise OptionError("a .npy file holds only the scores; for --diagnostics, write .h5")
        table = table_for(samples, {"scores": modes, **extra}, samples.score_dtype)
        is_map = len(table.samples.shape) > 1
        return replace(table, projection=samples.described.projection) if is_map else table

    def plan(self, preparation: Preparation, count: int, dtype: DType = FLOAT64) -> PassPlan:
        table, capacity = self.table(count), self._context.session.capacity
        self.require_space(table)
        extent = Extent.of(self.samples, preparation)
        cost = writing_cost(extent, dtype, table, count, self.returns_rows)
        cost = replace(cost, kept_bytes=self.writer.filling_bytes(table))
        return plan_pass(scoring.KEY, extent.layout(ROWS), cost, capacity)

    def write(self, model: Model) -> Written:
        count, table = model.n_components, self.table(model.n_components)
        _, samples = model._solution.preparation.bound(self.samples)
        dtype = scoring.dtype_for(model, samples, table)
        stage = self.plan(model._solution.preparation, count, dtype)
        with self.open(table, scoring.KEY, model) as sink:
            job = scoring.scoring_pass(model, samples, table, sink, self.returns_rows)
            return self._context.session.sweep(job, stage)


def plan(
    context: Context, data: Any, output: Path, model: Model | Path, kind: type[Applied] = ScoreFile
) -> Plan[None]:
    fitted = load(context, model)
    opened = scoring.open_for(context, data, fitted)

    def seen(samples: Data) -> Data:
        matched = scoring.matched(context, samples, fitted)
        return matched if kind.kind == "scores" else samples

    fitted = scoring.adapted(context, scoring.matched(context, opened, fitted), fitted)
    samples = seen(opened)
    applied = kind(context, samples, output, resume(context, samples, output, fitted))
    opened, counting = within_counts(context, opened, by_feature=False)  # a model keeps those
    if counting:
        applied.take(samples := seen(opened))
    count, (preparation, _) = fitted.n_components, fitted._solution.preparation.bound(samples)
    stages = [*counting, applied.plan(preparation, count)]
    context.warn(scan_notices(stages))

    def run() -> Result[None]:
        written = applied.write(fitted)
        applied.output.publish()
        n_dropped, fate = written.n_dropped, "score NaN" if kind.kind == "scores" else "are copied"
        context.warn([f"{n_dropped:,} samples have gaps and {fate}"] * bool(n_dropped))
        counts = {"n_samples": samples.shape[0] - n_dropped, "n_samples_dropped": n_dropped}
        return Result(None, {**applied.facts(written, fitted), **counts, "n_components": count})

    return Plan(run, stages, applied.table(count).nbytes())
