"""The plots, as inline SVG or PNG. Text from a user's file is never drawn: it goes in the HTML."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import to_hex, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Circle
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullLocator

from streampca.reporting.rulers import Ruler
from streampca.types import Floats, Mask

BLUE, RED, INK, GREY = "#2166ac", "#b2182b", "#1c2530", "#b9c0c9"
SIGNED = matplotlib.colormaps["RdBu_r"].with_extremes(bad=GREY)
LONGEST_TAG = 20  # letters of a name in the biplot

_WIDE, _NARROW = 4.3, 3.0  # inches, for two and for three in a row
_REACH, _MARGIN = 1.35, 0.085  # of the biplot: its half width, and the share left for ticks
_LETTER, _LINE = 0.053, 0.1  # the room that a name takes there; page.css sets its size to suit
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "streampca",  # the same page every time
    "font.size": 9,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a94a0",
    "axes.formatter.limits": (-3, 7),
    "xtick.color": "#4a5562",
    "ytick.color": "#4a5562",
    "figure.constrained_layout.use": True,
    "figure.constrained_layout.w_pad": 0.05,
    "figure.constrained_layout.h_pad": 0.05,
}


@contextmanager
def styled() -> Iterator[None]:
    """Our own settings, whatever the user's are, and theirs again afterwards."""
    with matplotlib.style.context(["default", _STYLE]):
        yield


def signed_colours(shares: Floats) -> list[str]:
    """From blue for −1, through white, to red for 1."""
    return [to_hex(colour) for colour in SIGNED((shares + 1) / 2)]


def scree(ratios: Floats, errors: Floats, threshold: float, is_wide: bool) -> str:
    """All as shares of the variance. A threshold of zero is not drawn."""
    axes, numbers = _axes(is_wide, 2.3), np.arange(1, len(ratios) + 1)
    # Bars would hide the elbow, when that is far below the first.
    if 0 < 50 * (threshold or ratios[:3].min()) < ratios[0]:
        shown = numbers[ratios > 0], ratios[ratios > 0], errors[ratios > 0]
        axes.errorbar(*shown, fmt="o-", ms=3.5, color=BLUE, ecolor=INK, elinewidth=0.9)
        _logarithmic(axes, threshold or shown[1].min(), ratios[0])
    else:
        axes.bar(numbers, ratios, color=BLUE, yerr=errors, error_kw={"lw": 0.9, "ecolor": INK})
        axes.set_ylim(0, 1.05 * (ratios + errors)[0] or 1)
    return _by_component(axes, len(ratios), threshold)


def tail(ratios: Floats, threshold: float) -> str:
    """Every share of the variance, on a logarithmic scale."""
    axes = _axes(False, 2.3)
    if (resolved := ratios[ratios > 0]).size:
        axes.plot(np.arange(1, len(resolved) + 1), resolved, color=BLUE)
        _logarithmic(axes, threshold or resolved.min(), ratios[0])
    return _by_component(axes, len(ratios), threshold)


def cumulative(ratios: Floats, is_wide: bool) -> str:
    axes, marker = _axes(is_wide, 2.3), "o" if is_wide else ""
    axes.plot(np.arange(1, len(ratios) + 1), np.cumsum(ratios), marker=marker, ms=3.5, color=BLUE)
    axes.set_ylim(0, 1.04)
    axes.grid(axis="y", color="#e6e9ed")
    return _by_component(axes, len(ratios), 0)


def line(
    places: Floats, low: Floats, mean: Floats, high: Floats, ruler: Ruler, limit: float | None
) -> str:
    """The mean at each place, in a band from the lowest to the highest, so that peaks show."""
    axes = _axes(True, 1.5)
    if (low <= 0).any():
        axes.axhline(0, color=GREY, linewidth=0.8, zorder=0)
    if (low < high).any():
        axes.fill_between(places, low, high, color="#9dbfe0", linewidth=0.7, joinstyle="round")
    axes.plot(places, mean, color=BLUE, linewidth=1)
    is_gap = np.pad(np.isnan(mean), 1, constant_values=True)
    alone = is_gap[:-2] & is_gap[2:]  # no line reaches a value between two gaps
    axes.plot(places[alone], mean[alone], ".", color=BLUE, markersize=3)
    axes.locator_params(nbins=4)
    if limit:
        axes.axhline(limit, color=RED, linestyle="--", linewidth=1.1, gid="limit")
        axes.plot(places[high > limit], high[high > limit], ".", color=RED, markersize=3)
        if (highest := np.fmax.reduce(high, initial=0)) > 20 * limit:
            _logarithmic(axes, limit / 10, highest)
    axes.set_xmargin(0.01)
    _ruled(axes.xaxis, ruler, axes.get_xlim())
    return _svg(axes)


def image(
    colours: Floats, extent: Any, aspect: float, is_wide: bool, across: Ruler, up: Ruler
) -> str:
    """`colours` has a row for each value of `up`, ascending. `aspect` is width over height."""
    axes = _axes(is_wide, ((_WIDE if is_wide else _NARROW) - 0.55) / aspect + 0.35)
    axes.imshow(colours, extent=extent, origin="lower", aspect="auto", interpolation="none")
    axes.spines[:].set_visible(True)
    axes.locator_params(nbins=4)
    _ruled(axes.xaxis, across, extent[:2])
    _ruled(axes.yaxis, up, extent[2:])
    axes.yaxis.set_inverted(up.runs_down)
    return _svg(axes)


def points(pairs: Floats, colours: list[str] | None, is_lone: Mask, is_beyond: Mask) -> str:
    """Lone points are larger, so that they show beside a crowd."""
    axes, size = _axes(False, 2.8), float(np.clip(3000 / len(pairs), 2, 16))
    own = _painted(len(pairs), colours, is_lone)
    sizes = np.select([is_beyond, is_lone], [0, max(size, 7)], size)
    axes.scatter(pairs[:, 0], pairs[:, 1], s=sizes, c=own, linewidths=0, rasterized=True)
    x, y = pairs[is_beyond].T
    axes.scatter(x, y, c=own[is_beyond, :3], marker="x", rasterized=True)
    axes.locator_params(nbins=4, min_n_ticks=3)
    return _svg(axes)


def biplot(
    arrows: Floats, tags: Floats, pairs: Floats, colours: list[str] | None
) -> tuple[str, Floats]:
    """The plot, with a thread to each of the `tags`; and their places as shares, from top left."""
    side, figure = 1 - _MARGIN - 0.005, Figure((_WIDE, _WIDE), dpi=200)
    figure.set_layout_engine("none")
    axes = figure.add_axes((_MARGIN, _MARGIN, side, side))
    axes.set(xlim=(-_REACH, _REACH), ylim=(-_REACH, _REACH), xticks=[-1, 0, 1], yticks=[-1, 0, 1])
    axes.add_patch(Circle((0, 0), 1, fill=False, color=GREY))
    own, size = _painted(len(pairs), colours, False) * [1, 1, 1, 0.7], 3000 / max(1, len(pairs))
    x, y = np.clip(pairs, -0.99 * _REACH, 0.99 * _REACH).T
    axes.scatter(x, y, s=np.clip(size, 2, 16), c=own, linewidths=0, rasterized=True)
    origins = np.zeros_like(arrows.T)
    axes.quiver(*origins, *arrows.T, color=INK, scale=1, scale_units="xy", width=0.002, headwidth=8)
    axes.plot(*np.stack([arrows, tags]).transpose(2, 0, 1), color="#8a94a0", linewidth=0.4)
    left, bottom = (_MARGIN + side * (tags + _REACH) / (2 * _REACH)).T
    return _svg(axes), np.column_stack([left, 1 - bottom])


def room_for(arrows: Floats, letters: Sequence[int]) -> tuple[Floats, bool]:
    """The middle of the nearest free place for each arrow's name; and whether all are near.

    `letters` are the widths of the names.
    """
    sizes = np.column_stack([_LETTER * np.array(letters) + 0.02, np.full(len(arrows), _LINE)])
    shifts = _LINE / 2 * np.mgrid[-16:17, -16:17].reshape(2, -1).T
    places, is_near = np.full(arrows.shape, np.inf), True
    for at in np.argsort(-np.hypot(*arrows.T), kind="stable"):
        best = arrows[at] + sizes[at] / 2 * [np.sign(arrows[at, 0]), arrows[at, 1]]
        choices = np.clip(best + shifts, sizes[at] / 2 - _REACH, _REACH - sizes[at] / 2)
        meets = (
            (np.abs(choices[:, None] - places) < (sizes + sizes[at]) / 2).all(axis=2).any(axis=1)
        )
        costs = np.hypot(*(choices - best).T) + 10 * meets
        places[at], is_near = choices[np.argmin(costs)], is_near and costs.min() < 2 * _LINE
    return places, is_near


def _painted(count: int, colours: list[str] | None, is_lone: Mask | bool) -> Floats:
    """Red, green, blue and opacity for each point. A crowd is faint, so that its density shows."""
    distinct, places = np.unique(colours or [BLUE] * count, return_inverse=True)
    painted = to_rgba_array(distinct.tolist())[places]
    crowded = 0.75 if colours else np.clip(1500 / max(1, count), 0.2, 0.6)
    painted[:, 3] = np.where(is_lone, 0.8, crowded)
    return painted


def _axes(is_wide: bool, height: float) -> Axes:
    return Figure((_WIDE if is_wide else _NARROW, height), dpi=200).add_subplot()


def _ruled(axis: Axis, ruler: Ruler, ends: Sequence[float]) -> None:
    if ruler.ticks:
        ticks = {at: text for at, text in ruler.ticks(*ends).items() if ends[0] <= at <= ends[1]}
        axis.set_ticks([*ticks], [*ticks.values()])
    elif not ruler.label:
        axis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))


def _logarithmic(axes: Axes, low: float, high: float) -> None:
    axes.set(yscale="log", ylim=(low / 4, 4 * high))
    axes.yaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))


def _by_component(axes: Axes, count: int, threshold: float) -> str:
    if threshold:
        axes.axhline(threshold, color=RED, linestyle="--", linewidth=1.1, gid="threshold")
    axes.set_xlim(0.4, count + 0.6)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    return _svg(axes)


def _svg(axes: Axes) -> str:
    figure: Any = axes.figure
    file = io.StringIO()
    figure.savefig(
        file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return "<svg" + file.getvalue().partition("<svg")[2]
