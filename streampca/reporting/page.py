"""The page, section by section."""

from importlib.resources import files

import numpy as np

from streampca.model import Model, exports
from streampca.reporting import features, figures, markup, samples
from streampca.reporting.survey import Survey
from streampca.version import __version__

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_SCREE_BARS = 25


def render(title: str, model: Model, survey: Survey | None) -> str:
    with figures.styled():
        sections = _sections(title, model, survey)
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{markup.escaped(title)}</title><style>{style}</style></head>"
        f"<body>{''.join(sections)}</body></html>\n"
    )


def _sections(title: str, model: Model, survey: Survey | None) -> list[str]:
    """The outliers lead if there is an alert, and the scores if the loadings are lists of names."""
    variables, colours, legend = [*features.Panels.each(model)], None, ""
    if survey and survey.colouring and survey.n_samples:
        colours, legend = survey.colouring.applied(survey.cloud.rows)
    alerts = samples.alerts(model, survey) if survey else []
    pair = [
        features.loadings(model, variables),
        samples.scores(model, survey, colours, legend) if survey else "",
    ]
    story = [
        _variance(model),
        features.biplot(model, variables, survey, colours, legend),
        *(pair if variables[0].names is None else reversed(pair)),
        features.clusters(model, variables, survey),
    ]
    if survey:
        story.insert(0 if alerts else len(story), samples.outliers(model, survey))
    return [_header(title, model, survey, alerts), *story, _origin(model)]


def _header(title: str, model: Model, survey: Survey | None, alerts: list[str]) -> str:
    used, total = len(model.preparation.columns), model.n_features
    facts = {
        "samples fitted": f"{round(model.n_samples, 2):,}",
        "features" if used == total else f"of {total:,} features": f"{used:,}",
        "components" if model.n_components > 1 else "component": f"{model.n_components:,}",
        "of the variance of the fitted data": f"{model.explained_variance_ratio.sum():.1%}",
    }
    if survey and survey.explained is not None:
        facts[f"of the variance of {markup.name(survey.file.batch)}"] = f"{survey.explained:.1%}"
    cells = "".join(f"<div><b>{value}</b> {label}</div>" for label, value in facts.items())
    notices = [f'<p class="alert">{text}</p>' for text in alerts]
    for text in model.provenance["warnings"]:
        notices.append(f'<p class="warning">Warning: {markup.text(text)}</p>')
    heading = f"<h1>{markup.text(title)}</h1>"
    return f'<header>{heading}<div class="facts">{cells}</div>{"".join(notices)}</header>'


def _variance(model: Model) -> str:
    ratios = model.explained_variance_ratio
    needed = {share: np.searchsorted(np.cumsum(ratios), share) + 1 for share in (0.5, 0.9, 0.99)}
    reached = [f"{share:.0%} at PC {k:,}" for share, k in needed.items() if k <= len(ratios)]
    note = f"The total variance is {model.total_variance:,.6g}."
    if reached:
        note += f" The cumulative share reaches {', '.join(reached)}."
    note += " The error bars are the sampling error, λ√(2/n), of independent samples."
    unit, noise = model.space.unit, model.spectrum.noise
    if noise and noise.threshold:
        note += f" The dashed line is the threshold for white noise of level {noise.level:.4g}."
    errors, threshold = exports.variance_error(model) / unit, noise.threshold / unit if noise else 0
    has_more = len(ratios) > _SCREE_BARS
    first = f"The first {_SCREE_BARS} components" if has_more else "Component"
    bars = figures.scree(ratios[:_SCREE_BARS], errors[:_SCREE_BARS], threshold, not has_more)
    plots = [markup.plot(bars, first, "Share of the variance")]
    if has_more:
        plots.append(markup.plot(figures.tail(ratios, threshold), "All components", "Share"))
    total = figures.cumulative(ratios, not has_more)
    plots.append(markup.plot(total, "Component", "Cumulative share"))
    grid = markup.grid("three" if has_more else "two", map(markup.figure, plots))
    return markup.section("Variance", note, grid)


def _origin(model: Model) -> str:
    made = model.provenance
    inputs = [markup.text(label) for label in made["inputs"]] or ["arrays in memory"]
    if (more := made["n_inputs"] - len(made["inputs"])) > 0:
        inputs.append(f"and {more:,} more")
    options = [f"{markup.text(k)} = {markup.text(v)}" for k, v in made["options"].items()]
    rows = {
        "Command": markup.text(made["command"]),
        "Inputs": "<br>".join(inputs),
        "Array": markup.text(dataset) if (dataset := model.description.reading.dataset) else "",
        "Feature shape": " × ".join(f"{length:,}" for length in model.description.features.shape),
        "Options": " ".join(f"<code>{option}</code>" for option in options),
        "Solver": markup.text(f"{model.solver}: {made['solver_reason']}"),
        "Products": markup.text(model.precision),
        "Largest residual": "" if model.residuals is None else f"{model.residuals.max():.1e}",
    }
    table = markup.table("origin", [row for row in rows.items() if row[1]])
    return markup.section("How the model was made", "", table) + (
        f"<footer>This page was written by streampca {__version__}.</footer>"
    )
