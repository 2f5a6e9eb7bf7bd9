"""The page, section by section."""

import itertools
from importlib.resources import files

import numpy as np

from streampca.model import Model, exports
from streampca.reporting import figures, loadings, markup
from streampca.reporting.survey import Outlier, Survey
from streampca.version import __version__

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_MEASURES = {
    "t2": ("T²", "far out along the components"),
    "q": ("Q", "poorly described by the components"),
}


def render(title: str, model: Model, survey: Survey | None) -> str:
    with figures.styled():
        sections = [_header(title, model), _variance(model), loadings.section(model)]
        if survey is not None:
            sections += [_scores(survey), _outliers(survey)]
    style = files(__package__).joinpath("page.css").read_text("utf-8")
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>{markup.escaped(title)}</title><style>{style}</style></head>"
        f"<body>{''.join(sections)}{_origin(model)}</body></html>\n"
    )


def _header(title: str, model: Model) -> str:
    used, total = len(model.preparation.columns), model.n_features
    facts = {
        "samples": f"{round(model.n_samples, 2):,}",
        "features" if used == total else f"of {total:,} features": f"{used:,}",
        "components" if model.n_components > 1 else "component": f"{model.n_components:,}",
        "of the variance": f"{model.explained_variance_ratio.sum():.1%}",
    }
    cells = "".join(f"<div><b>{value}</b> {label}</div>" for label, value in facts.items())
    warnings = "".join(
        f'<p class="warning">Warning: {markup.text(text)}</p>'
        for text in model.provenance["warnings"]
    )
    heading = f"<h1>{markup.text(title)}</h1>"
    return f'<header>{heading}<div class="facts">{cells}</div>{warnings}</header>'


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
    plots = figures.scree(ratios, errors, threshold), figures.cumulative(ratios)
    return markup.section("Variance", note, markup.grid("two", map(markup.figure, plots)))


def _scores(survey: Survey) -> str:
    note, plots = f"{survey.n_samples:,} samples.", [*map(figures.density, survey.densities)]
    if survey.points is not None and survey.n_samples:
        width = survey.points.shape[1]
        pairs = itertools.combinations(range(width), min(2, width))
        colours = survey.colouring.colours if survey.colouring else None
        plots = [figures.points(survey.points, pair, colours) for pair in pairs]
        if len(survey.points) < survey.n_samples:
            note += f" A random {len(survey.points):,} are drawn."
    if survey.densities:
        if survey.densities[0].counts.ndim > 1:
            note += " Darker cells hold more, on a log scale."
        if outside := survey.n_samples - min(int(d.counts.sum()) for d in survey.densities):
            note += f" Left out of a plot for lying far from the rest: at most {outside:,}."
    if survey.n_skipped:
        note += f" Skipped for having no scores: {survey.n_skipped:,}."
    body = markup.grid("three", map(markup.figure, plots))
    if survey.colouring:
        note += f" Coloured by {markup.name(survey.colouring.name)}."
        body += markup.legend(survey.colouring.legend)
    return markup.section("Scores", note, body)


def _outliers(survey: Survey) -> str:
    if not any(survey.outliers.values()):
        return ""
    note = "The samples that fit the model least. Rows count from 0."
    if "q" not in survey.outliers:
        note += " Write the scores with <code>--diagnostics</code> to rank the residual Q too."
    tables = [_ranking(name, worst) for name, worst in survey.outliers.items() if worst]
    return markup.section("Outliers", note, markup.grid("two", tables))


def _ranking(measure: str, worst: list[Outlier]) -> str:
    symbol, meaning = _MEASURES[measure]
    rows = [
        (
            str(each.row),
            markup.name(each.label),
            f"{each.value:#,.5g}".rstrip("."),
            markup.bar(0, each.value / worst[0].value, figures.BLUE),
        )
        for each in worst
    ]
    head = "Row", "Sample" if any(each.label for each in worst) else "", symbol, ""
    ranking = markup.table(f"ranking {measure}", rows, head)
    return markup.figure(ranking, f"{symbol} <span>{meaning}</span>")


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
