"""The sections about the samples: their scores, and those that pass the model's limits."""

import itertools

import numpy as np
from matplotlib.colors import to_rgba_array
from scipy.special import betainc

from streampca.data import times
from streampca.model import Model
from streampca.model.limits import ONE_IN
from streampca.reporting import figures, markup
from streampca.reporting.survey import Survey
from streampca.reporting.views import Line, Picture

_MEASURES = {
    "t2": ("T²", "far out along the components"),
    "q": ("Q", "poorly described by the components"),
}
_UNLIKELY = 0.002  # for clean samples to have so many past a limit
_FAR = 3  # times a limit


def scores(model: Model, survey: Survey, colours: list[str] | None, legend: str) -> str:
    cloud, ratios = survey.cloud, model.explained_variance_ratio
    note = f"{survey.n_samples:,} samples of {markup.name(survey.file.batch)}."
    if skipped := survey.file.samples.shape[0] - survey.n_samples:
        note += f" Skipped for having no scores: {skipped:,}."
    if not survey.n_samples:
        return markup.section("Scores", note, "")
    if len(cloud.rows) < survey.n_samples:
        note += f" {len(cloud.rows):,} are drawn: a random choice, and all that lie apart."

    # A few wild samples must not squeeze the others into one spot.
    low, high = np.quantile(cloud.scores, [0.01, 0.99], axis=0)
    reach = np.where(high > low, 3 * (high - low), np.inf)
    points = np.clip(cloud.scores, low - reach, high + reach)
    is_moved = points != cloud.scores
    if is_moved.any():
        note += " A cross is a sample that lies beyond the edge."
    if survey.colouring:
        note += f" Coloured by {markup.name(survey.colouring.name)}."
    titles, plots = [f"PC {at + 1} ({ratio:.1%})" for at, ratio in enumerate(ratios[:3])], []
    if len(titles) == 1:
        points, is_moved = np.c_[points, cloud.rows], np.c_[is_moved, is_moved]
        titles.append("row")
    for x, y in itertools.combinations(range(len(titles)), 2):
        is_beyond = is_moved[:, x] | is_moved[:, y]
        plot = figures.points(points[:, [x, y]], colours, cloud.is_lone, is_beyond)
        plots.append(markup.figure(markup.plot(plot, titles[x], titles[y])))
    body = markup.grid("three", plots) + legend + _on_their_axes(model, survey)
    return markup.section("Scores", note, body)


def _on_their_axes(model: Model, survey: Survey) -> str:
    """Each score against the samples' dates or other coordinate, or as a picture of their grid."""
    view, panels = survey.view, []
    if isinstance(view, Line) and not (view.ruler.label or view.ruler.name in times.DIMS):
        return ""
    if isinstance(view, Picture) and survey.colouring and "cluster" in survey.binned:
        numbers = np.nan_to_num(survey.binned["cluster"].high, nan=-1).astype(int)
        distinct, places = np.unique(numbers, return_inverse=True)
        palette = to_rgba_array([survey.colouring.groups.get(n, figures.GREY) for n in distinct])
        panels.append(markup.figure(view.painted(palette[places][view.pixels]), "Clusters"))
    leading = [at for at in survey.binned if isinstance(at, int)]
    for at in leading:
        own = survey.binned[at]
        plot = view.draw(own) if isinstance(view, Line) else view.draw(own.mean)
        panels.append(markup.figure(plot, markup.component(at, model.explained_variance_ratio)))
    note = "Each score"
    if len(leading) < model.n_components:
        note = f"The first {len(leading)} of {model.n_components:,} scores"
    if isinstance(view, Line):
        is_dated = view.ruler.label and view.ruler.label.is_time
        note += f", by {'date' if is_dated else markup.name(view.ruler.name)}."
        if survey.n_samples > view.n_cells:
            note += " The line is the mean of neighbouring samples, and the band their range."
    elif others := [view.axes.dims_or("")[axis] for axis in view.other_axes]:
        note += f", as the mean over {markup.name(' and '.join(others))}."
    else:
        note += ", on the samples' grid."
    return markup.note(note) + markup.grid("two" if view.is_wide else "three", panels)


def alerts(model: Model, survey: Survey) -> list[str]:
    """A sentence for each limit that more samples pass than chance gives."""
    return [
        f"{found.count:,} of the {survey.n_samples:,} samples of {markup.name(survey.file.batch)} "
        f"are past the limit of {_MEASURES[name][0]}: they are {_MEASURES[name][1]}."
        for name, found in survey.outliers.items()
        if _chance(model, survey, name)[1] < _UNLIKELY
    ]


def _chance(model: Model, survey: Survey, name: str) -> tuple[float, float]:
    """How many clean samples would pass a limit, and how likely so many are as do.

    A limit is one of the largest of the fit's own values, so it is the less sure the fewer those
    were. That makes the count negative binomial.
    """
    n_fitted, count = model.n_samples, survey.outliers[name].count
    if model.provenance["options"].get("sample_weights") is not None:  # then it counts no rows
        n_fitted = max(n_fitted, ONE_IN)
    rank, share = n_fitted // ONE_IN + 1, survey.n_samples / (survey.n_samples + n_fitted)
    return survey.n_samples * rank / (n_fitted + 1), betainc(count, rank, share) if count else 1.0


def outliers(model: Model, survey: Survey) -> str:
    if not survey.n_samples:
        return ""
    if not survey.limits:
        note = "This model has no limits to tell outliers by. "
        return markup.section("Outliers", f"{note}Fit it with <code>--diagnostics</code>.", "")
    note = f"A limit is the level that 1 in {ONE_IN:,} of the fitted samples pass."
    if model.n_samples < ONE_IN:
        note += " As there were fewer, it is the highest of their values, which none of them pass."
    if "q" not in survey.limits:
        note += " The residual Q needs scores with <code>--diagnostics</code>, and not as .tif."
    panels, tables = zip(*(_measure(model, survey, name) for name in survey.limits), strict=True)
    return markup.section("Outliers", note, markup.grid("two", panels) + "".join(tables))


def _measure(model: Model, survey: Survey, name: str) -> tuple[str, str]:
    """A plot of T² or Q beside its limit, and a table of the worst samples that pass it."""
    (symbol, meaning), view = _MEASURES[name], survey.view
    found, limit, binned = survey.outliers[name], survey.limits[name], survey.binned[name]
    expected, likelihood = _chance(model, survey, name)
    is_many, is_far = likelihood < _UNLIKELY, bool((found.keys > _FAR * limit).any())
    count = f"{found.count:,}" if found.count else "none"
    verdict = f"Past the limit of {markup.number(limit)}: <b>{count}</b>"
    if is_many:
        verdict += f", where chance gives about {max(1, round(expected)):,}."
    elif found.count:
        verdict += ", which is no more than chance gives."
        verdict += f" But the worst is over {_FAR} times the limit." if is_far else ""
    else:
        verdict += "."
    if isinstance(view, Line):
        body = view.draw(binned, limit=limit)
    else:
        body = view.draw(binned.high, limit=limit)
    body += f'<p class="verdict">{verdict}</p>'
    figure = markup.figure(body, f"{symbol} <span>{meaning}</span>")
    if not found.count:
        return figure, ""
    columns = survey.file.describe(found.items[:, 0].astype(np.intp))
    cells = [markup.names(texts) for texts in columns.values()]
    rows = zip(map(markup.number, found.keys), *cells, strict=True)
    table = markup.table(f"ranking {name}", rows, [symbol, *markup.names([*columns])])
    summary = f"The worst {len(found.keys)} by {symbol}. Rows count from 0."
    return figure, markup.details(summary, table, is_open=is_many or is_far)
