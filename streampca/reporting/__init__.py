"""A model, and optionally its scores, written up as one HTML page that works offline."""

from pathlib import Path as LocalPath
from typing import Any

from streampca.api import model_file
from streampca.api.job import Job, Path, start
from streampca.api.model import Model
from streampca.api.verbs import with_options
from streampca.errors import require
from streampca.reporting.survey import Scores, gather


@with_options
def report(
    model: Model | Path, output: Path, *, scores: Any = None, **options: Any
) -> dict[str, Any]:
    """Write an .html page about `model`, and return a summary.

    With `scores`, a file or array that the model made, the page also shows where the samples lie
    and which lie furthest out.
    """
    with start("report", options) as job:
        write_report(job, model, output, scores)
    return job.summary


def write_report(job: Job, model: Model | Path, output: Path, scores: Any = None) -> None:
    require("matplotlib", "the report")
    from streampca.reporting import page

    title = "Principal components"
    if not isinstance(model, Model):
        location = job.input(model)
        model, title = Model(*model_file.read(location)), f"{title} of {location.name}"
    opened = None if scores is None else Scores.open(job, scores, model)
    claimed = job.claim(output, (".html",))
    text = page.render(title, model, None if opened is None else gather(opened, model))
    with claimed.target.writing():
        LocalPath(claimed.staging.url).write_text(text, "utf-8")
    claimed.publish()
    job.summary["output"] = str(claimed.target)
