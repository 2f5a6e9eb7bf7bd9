"""The sections about the features: loadings, their correlations, and the means of clusters."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from streampca.data import variants
from streampca.data.axes import Axes
from streampca.data.labels import Label
from streampca.model import Model, exports
from streampca.reporting import figures, markup
from streampca.reporting.rulers import Ruler
from streampca.reporting.survey import Survey
from streampca.reporting.views import MOST_PANELS, Binned, Line, Picture, View, view_of
from streampca.types import Array, Floats, Span

_TOP_NAMES, _SHORTEST_LINE = 10, 25
_MOST_ARROWS, _CORRELATED = 60, 5


@dataclass(frozen=True)
class Panels:
    """How the features of one variable are drawn: in a view, or as bars beside their names."""

    variable: str
    span: Span  # among all the features
    axes: Axes  # if the features were cut out of a grid, that grid
    places: Array  # of the features on those axes
    view: View | None
    names: Array | None  # None for features in a view, unless they are variants

    @classmethod
    def each(cls, model: Model) -> Iterator["Panels"]:
        for variable, axes, span in model.description.features.by_variable():
            places: Array = np.arange(axes.size)
            names = axes.names
            if axes.whole and len(axes.whole.shape) > len(axes.shape):
                axes, places = axes.whole, axes.positions
            view: View | None = view_of(_calibrated(axes), maps_points=True)
            if model.symbols is not None and names is not None:
                names = np.where(model.symbols == "", names, model.symbols)
            if variants.are_variants(axes):
                view = Line.of(Ruler.of_genome(axes.coords["chromosome"].values), axes.size)
            elif isinstance(view, Line) and not _is_curve(view, axes):
                view, names = None, _named(axes, names)
            else:
                names = None
            yield cls(variable, span, axes, places, view, names)

    def array(self, stem: str) -> str:
        """What `export` calls its array of this kind."""
        return f"{stem}_{self.variable}" if self.variable else stem

    def panel(self, caption: str, values: Floats, units: str) -> str:
        """One value for each feature, in the view."""
        assert self.view is not None
        spread = np.full(self.axes.size, np.nan)
        spread[self.places] = values
        if isinstance(self.view, Picture) and self.view.other_axes:
            spread, place = self.view.strongest_slice(spread)
            caption += f" <span>{markup.name(place)}</span>"
        if self.names is not None:
            caption += f" <span>most in {markup.name(self.names[np.nanargmax(abs(values))])}</span>"
        binned = Binned(self.view.n_cells).add(self.view.cells(Span(0, len(spread))), spread)
        if isinstance(self.view, Line):
            return markup.figure(self.view.draw(binned, units), caption)
        return markup.figure(self.view.draw(binned.extreme, units), caption)

    def bars(self, caption: str, lengths: Floats, numbers: Floats) -> str:
        """The features with the longest bars, each with its name and its number."""
        assert self.names is not None
        top = np.argsort(-np.abs(lengths), kind="stable")[:_TOP_NAMES]
        top = top[np.isfinite(lengths[top])]
        shares = lengths[top] / (np.abs(lengths[top]).max(initial=0) or 1)
        bars = [markup.bar(share, figures.RED if share > 0 else figures.BLUE) for share in shares]
        rows = zip(
            markup.names(self.names[top]), bars, map(markup.number, numbers[top]), strict=True
        )
        return markup.figure(markup.table("bars", rows), caption)

    def grid(self, panels: Sequence[str], notes: Sequence[str]) -> str:
        """Under its name. `notes` say what bars, a line and a picture show."""
        heading = f"<h3>{markup.name(self.variable)}</h3>" if self.variable else ""
        note = notes[0] if self.view is None else notes[1]
        if isinstance(self.view, Picture):
            note = f"{notes[2]} Grey has no value."
            if self.view.other_axes:
                note += " Each picture is its strongest slice."
        kind = "two" if self.view and self.view.is_wide else "three"
        return heading + markup.note(note) + markup.grid(kind, panels)


def loadings(model: Model, variables: Sequence[Panels]) -> str:
    """An unresolved component points in an arbitrary direction, so it is not shown."""
    count = min(
        int(np.count_nonzero(model.explained_variance)), max(3, MOST_PANELS // len(variables))
    )
    if not count:
        return markup.section("Loadings", "No component has any variance.", "")
    maps, ratios = exports.by_mode(model, count), model.explained_variance_ratio
    captions, body = [markup.component(at, ratios) for at in range(count)], ""
    change = "The change that goes with one standard deviation of each score."
    if not model.preparation.keeps_units:
        change = change.replace("change", "change in the prepared data")
    for drawn in variables:
        components, patterns = maps[drawn.array("components")], maps[drawn.array("patterns")]
        notes = ["The features that weigh most in each component.", change, change]
        if variants.are_variants(drawn.axes):
            patterns = components._replace(attrs={"units": ""})
            notes[1] = "Each variant's loading. A narrow peak points to one locus, not to ancestry."
        if drawn.view:
            pairs = zip(captions, patterns.values, strict=True)
            panels = [drawn.panel(text, row, patterns.attrs["units"]) for text, row in pairs]
        else:
            pairs = zip(captions, components.values, strict=True)
            panels = [drawn.bars(text, row, row) for text, row in pairs]
        body += drawn.grid(panels, notes)
    note = ""
    if count < model.n_components:
        note = f"The first {count} of {model.n_components:,} components. "
        note += "<code>streampca export</code> writes them all."
    return markup.section("Loadings", note, body)


def clusters(model: Model, variables: Sequence[Panels], survey: Survey | None) -> str:
    """Those of the scores, if they have any; for the model may have others, or none."""
    if survey and survey.cluster_sizes.any():
        numbers = np.flatnonzero(survey.cluster_sizes)
        centres, sizes = survey.centres[numbers], survey.cluster_sizes[numbers]
        captions = [
            f"Cluster {number} <span>{size:,} samples</span>"
            for number, size in zip(numbers, sizes, strict=True)
        ]
        has_more = sizes.sum() < survey.n_samples
    elif model.centres is not None:
        centres, has_more = model.centres[:MOST_PANELS], len(model.centres) > MOST_PANELS
        captions = [f"Cluster {number}" for number in range(len(centres))]
    else:
        return ""
    # A score of zero stands for the mean of the fitted data, if the model is centred.
    means = exports.cluster_means(replace(model, centres=np.vstack([centres, 0 * centres[0]])))
    apart = (
        model.projection.reconstruct(centres) - model.space.origin.shift
    ) * model.space.multiplier
    lengths, body = model.preparation.widened(apart, np.nan), ""
    less = ", less that of the fitted data" if model.provenance["options"]["center"] else ""
    notes = (
        "The features that set each cluster apart, red if higher, with its rebuilt mean of each.",
        "The mean of each cluster, rebuilt from the components.",
        f"The mean of each cluster, rebuilt from the components{less}.",
    )
    for drawn in variables:
        if drawn.names is not None:  # a mean along the whole genome would show nothing
            drawn = replace(drawn, view=None)
        own, panels = means[drawn.array("cluster_means")], []
        *rows, overall = own.values.reshape(own.shape[0], -1)
        for caption, row, bars in zip(captions, rows, lengths[:, drawn.span.slice], strict=True):
            if drawn.view:
                values = row - overall if isinstance(drawn.view, Picture) else row
                panels.append(drawn.panel(caption, values, own.attrs.get("units", "")))
            else:
                panels.append(drawn.bars(caption, bars, row))
        body += drawn.grid(panels, notes)
    note = f"The first {MOST_PANELS} clusters." if has_more else ""
    return markup.section("Clusters", note, body)


def biplot(
    model: Model,
    variables: Sequence[Panels],
    survey: Survey | None,
    colours: list[str] | None,
    legend: str,
) -> str:
    """For a small table: each feature's correlations, as an arrow and as numbers."""
    columns, count = model.preparation.columns, int(np.count_nonzero(model.explained_variance))
    if count < 2 or len(columns) > _MOST_ARROWS or any(drawn.view for drawn in variables):
        return ""
    if (correlations := exports.correlations(model, min(count, _CORRELATED))) is None:
        return ""
    is_known = np.isfinite(correlations[0])
    names = np.concatenate([drawn.names for drawn in variables])[columns[is_known]]
    correlations, points = correlations[:, is_known].T, np.empty((0, 2))
    note = "An arrow is a feature's correlation with the first two components, and the circle is 1."
    if survey:
        deviations = 1 if model.whiten else np.sqrt(model.explained_variance[:2])
        points = survey.cloud.scores[:, :2] / (3 * deviations)
        note += " Points are samples, for which the circle is three standard deviations;"
        note += " any beyond the edge are drawn on it."
    arrows, texts = correlations[:, :2], markup.shortened(names, figures.LONGEST_TAG)
    spots, is_near = figures.room_for(arrows, [*map(markup.width, texts)])
    cells = markup.names(names)
    if not is_near:
        note += " The arrows are numbered as in the table."
        texts = [str(at + 1) for at in range(len(names))]
        spots, _ = figures.room_for(arrows, [*map(len, texts)])
        cells = [f"<b>{text}</b> {cell}" for text, cell in zip(texts, cells, strict=True)]
    plot, places = figures.biplot(arrows, spots, points, colours)
    tags = map(markup.tag, texts, names, *places.T)
    titles = (f"PC {at + 1} ({model.explained_variance_ratio[at]:.1%})" for at in range(2))
    rows = [
        (name, *map(markup.shaded, row, figures.signed_colours(0.6 * row)))
        for name, row in zip(cells, correlations, strict=True)
    ]
    head = "", *(f"PC {at + 1}" for at in range(correlations.shape[1]))
    panels = (
        markup.figure(markup.plot(plot + "".join(tags), *titles) + legend),
        markup.figure(markup.table("correlations", rows, head), "Correlations"),
    )
    return markup.section("Biplot", note, markup.grid("two", panels))


def _is_curve(view: Line, axes: Axes) -> bool:
    """Whether features lie along a measured axis, or are too many to list and have no names."""
    if view.ruler.attrs.get("units"):
        return axes.size > 2
    return axes.size >= _SHORTEST_LINE and (axes.names is None or view.ruler.label is not None)


def _calibrated(axes: Axes) -> Axes:
    """Many names that are all numbers, such as the wavelengths in a heading, are a coordinate."""
    if axes.names is not None and axes.dims and axes.size >= _SHORTEST_LINE:
        with suppress(ValueError):
            places = axes.names.astype(float)
            if (np.diff(places) > 0).all() or (np.diff(places) < 0).all():
                return replace(axes, coords={axes.dims[0]: Label.of(axes.dims, places)})
    return replace(axes, dims=axes.dims_or("axis" if axes.shape[1:] else "feature"))


def _named(axes: Axes, names: Array | None) -> Array:
    """These names; or else the features' first label of text, or their coordinate or number."""
    if names is not None:
        return names
    axes = axes.squeezed
    dim = axes.dims_or("feature")[0] if axes.shape else "feature"
    if texts := [label for label in axes.coords.values() if label.is_text]:
        return texts[0].values
    places = axes.coords[dim].values if dim in axes.coords else range(axes.size)
    return np.array([f"{dim} {place}" for place in places], object)
