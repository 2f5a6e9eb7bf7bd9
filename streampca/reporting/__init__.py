"""A model, and optionally its scores, written up as one HTML page that works offline."""

from pathlib import Path as LocalPath
from typing import Any, Unpack

from streampca.api import with_options
from streampca.context import Context, start
from streampca.errors import OptionError, require
from streampca.jobs import transform
from streampca.jobs.plan import Plan, Result, summary
from streampca.model import Model
from streampca.options import Path, ReportOptions
from streampca.reporting.survey import Scores, gather


@with_options
def report(
    model: Model | Path, output: Path, *, scores: Any = None, **options: Unpack[ReportOptions]
) -> dict[str, Any]:
    """Write an .html page about `model`, and return a summary.

    With `scores`, a file or array that the model made, the page also shows where the samples lie
    and which lie furthest out; `color_by` names a label of theirs.
    """
    with start("report", options) as context:
        return summary(context, plan(context, model, output, scores))


def plan(context: Context, model: Model | Path, output: Path, scores: Any = None) -> Plan[None]:
    require("matplotlib", "the report")
    from streampca.reporting import page

    of = "" if isinstance(model, Model) else f" of {context.locate(model).name}"
    model, title = transform.load(context, model), f"Principal components{of}"
    if scores is None and context.options["color_by"]:
        raise OptionError("color_by names a label of the scores, so it needs scores as well")
    opened = None if scores is None else Scores.open(context, scores, model)
    claimed = context.claim(output, (".html",))

    def run() -> Result[None]:
        text = page.render(title, model, None if opened is None else gather(opened, model))
        with claimed.target.writing():
            LocalPath(claimed.staging.url).write_text(text, "utf-8")
        claimed.publish()
        return Result(None, {"output": str(claimed.target)})

    return Plan(run)
