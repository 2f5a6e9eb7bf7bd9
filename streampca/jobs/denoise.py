"""`denoise`: the inputs, rebuilt from a few components without a file of scores in between."""

from dataclasses import replace
from functools import partial
from typing import Any

from streampca.context import Context
from streampca.data import matching
from streampca.engine.planning import PassPlan, plan_pass
from streampca.errors import OptionError
from streampca.jobs import fit, transform
from streampca.jobs.destination import Applied, table_like
from streampca.jobs.plan import Plan
from streampca.model import Model
from streampca.options import FitOptions, Path, TransformOptions, declared
from streampca.reductions.extent import Extent
from streampca.reductions.writing import WritingReduction, Written, writing_cost
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT64, ROWS
from streampca.write.writer import Contents

_KEY = "denoising pass"


def plan(
    context: Context,
    data: Any,
    output: Path,
    model: Model | Path | None = None,
    save_model: Path | None = None,
) -> Plan[Any]:
    if model is None:
        if context.options["n_components"] is None:
            raise OptionError(
                "denoise needs -k, as all the components hold the noise too; try -k auto"
            )
        return fit.plan(context, data, save_model, output, Denoised)

    fitting = declared(FitOptions).keys() - declared(TransformOptions).keys()
    given = [*filter(context.is_given, sorted(fitting))] + ["save_model"] * bool(save_model)
    if given:
        raise OptionError(f"{given[0]} is for fitting a model, and one is given; leave one out")
    return transform.plan(context, data, output, model, Denoised)


class Denoised(Applied):
    """It has the inputs' own features and order of axes, whatever the model's are."""

    def table(self, count: int) -> Contents:
        return table_like(self.samples, self.samples.described, self.writer)

    def plan(self, preparation: Preparation, count: int) -> PassPlan:
        if lossy := [step.option() for step in preparation.steps if not step.is_reversible]:
            flag = lossy[0].replace("_", "-")
            raise OptionError(f"--{flag} cannot be undone, so denoise cannot take it")
        table, extent = self.table(count), Extent.of(self.samples, preparation)
        self.require_space(table)
        cost = writing_cost(extent, FLOAT64, table, 2 * count, self.returns_rows)
        copies = 24 * (self.samples.shape[1] + preparation.n_features)
        cost = replace(cost, tile_line_bytes=cost.tile_line_bytes + copies)
        cost = replace(cost, kept_bytes=self.writer.filling_bytes(table))
        return plan_pass(_KEY, extent.layout(ROWS), cost, self._context.session.capacity)

    def write(self, model: Model) -> Written:
        preparation, samples = model._solution.preparation.bound(self.samples)
        table, stage = self.table(model.n_components), self.plan(preparation, model.n_components)
        columns = matching.lookup(samples.features, model._schema.features)
        assert columns is not None
        rebuild = partial(model._scorer.denoise, columns=columns)
        with self.open(table, _KEY, model) as sink:
            job = WritingReduction(_KEY, samples, FLOAT64, rebuild, table, sink, self.returns_rows)
            return self._context.session.sweep(job, stage)
