"""A model, and optionally its scores, written up as one HTML page that works offline."""

from pathlib import Path as LocalPath
from typing import Any

from streampca.engine.plan import Plan
from streampca.engine.run import Run
from streampca.errors import OptionError, require
from streampca.jobs import transform
from streampca.model import Model
from streampca.options import Path
from streampca.reporting.score_file import ScoreFile


def plan(run: Run, model: Model | Path, output: Path, scores: Any = None) -> Plan[None]:
    require("matplotlib", "the report")
    from streampca.reporting import page, survey

    of = "" if isinstance(model, Model) else f" of {run.locate(model).name}"
    model, title = transform.load(run, model), f"Principal components{of}"
    if scores is None and run.options["color_by"]:
        raise OptionError("color_by names a label of the scores, so it needs scores as well")
    opened = None if scores is None else ScoreFile.open(run, scores, model)
    claimed = run.claim(output, (".html",))

    def execute() -> tuple[None, dict[str, Any]]:
        text = page.render(title, model, None if opened is None else survey.gather(opened, model))
        with claimed.target.writing():
            LocalPath(claimed.staging.url).write_text(text, "utf-8")
        claimed.publish()
        return None, {"output": str(claimed.target)}

    return Plan(execute)
