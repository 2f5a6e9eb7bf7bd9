"""The plots, as inline SVG or PNG. Text from a user's file is never drawn: it goes in the HTML."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import matplotlib.image
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from streampca.reporting.survey import Density
from streampca.types import Array, Floats, ceil_div

BLUE, RED, INK = "#2166ac", "#b2182b", "#1c2530"
_MOST_MARKERS, _CURVE_POINTS = 50, 600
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
    "figure.constrained_layout.w_pad": 0.08,
    "figure.constrained_layout.h_pad": 0.08,
}


@contextmanager
def styled() -> Iterator[None]:
    """Our own settings, whatever the user's are, and theirs again afterwards."""
    with matplotlib.style.context(["default", _STYLE]):
        yield


def scree(ratios: Floats, errors: Floats, threshold: float) -> str:
    """All as shares of the variance. A threshold of zero is not drawn."""
    axes, numbers = _axes(4.8, 2.7), np.arange(1, len(ratios) + 1)
    # Bars would hide what stands near the noise, when that is far below the first.
    is_flat = not threshold or ratios[0] < 50 * threshold
    if len(ratios) <= _MOST_MARKERS and is_flat:
        axes.bar(numbers, ratios, color=BLUE, yerr=errors, error_kw={"lw": 0.9, "ecolor": INK})
        axes.set_ylim(0, 1.05 * (ratios + errors)[0] or 1)
    elif (resolved := ratios > 0).any():
        shown = numbers[resolved], ratios[resolved], errors[resolved]
        if len(ratios) <= _MOST_MARKERS:
            axes.errorbar(*shown, fmt="o-", ms=3.5, color=BLUE, ecolor=INK, elinewidth=0.9)
        else:
            axes.plot(*shown[:2], color=BLUE)
            axes.fill_between(
                shown[0], shown[1] - shown[2], shown[1] + shown[2], color=BLUE, alpha=0.25, lw=0
            )
        axes.set(yscale="log", ylim=((threshold or ratios[resolved][-1]) / 4, 4 * ratios[0]))
        axes.yaxis.set_minor_formatter(NullFormatter())
    if threshold:
        axes.axhline(threshold, color=RED, linestyle="--", linewidth=1.1, gid="threshold")
    axes.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    return _by_component(axes, len(ratios), "Share of the variance")


def cumulative(ratios: Floats) -> str:
    axes, marker = _axes(4.8, 2.7), "o" if len(ratios) <= _MOST_MARKERS else ""
    axes.plot(np.arange(1, len(ratios) + 1), np.cumsum(ratios), marker=marker, ms=3.5, color=BLUE)
    axes.set_ylim(0, 1.04)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", color="#e6e9ed")
    return _by_component(axes, len(ratios), "Cumulative share")


def curve(positions: Array, loadings: Floats) -> str:
    axes = _axes(4.8, 1.7)
    axes.axhline(0, color="#c5cbd3", linewidth=0.8, zorder=0)
    # An envelope keeps narrow peaks, which thinning would lose.
    starts = np.arange(0, len(loadings), ceil_div(len(loadings), _CURVE_POINTS))
    low, high = np.fmin.reduceat(loadings, starts), np.fmax.reduceat(loadings, starts)
    axes.fill_between(positions[starts], low, high, color=BLUE, linewidth=0.9, joinstyle="round")
    is_gap = np.pad(np.isnan(low), 1, constant_values=True)
    alone = is_gap[:-2] & is_gap[2:]  # no line reaches a feature whose neighbours were left out
    axes.plot(positions[starts][alone], high[alone], ".", color=BLUE, markersize=3)
    axes.locator_params(nbins=5)
    return _svg(axes)


def image(loadings: Floats, limit: float) -> str:
    """A data URL: red above zero, blue below, and grey where a feature was left out."""
    colours, file = matplotlib.colormaps["RdBu_r"].with_extremes(bad="#aab1ba"), io.BytesIO()
    matplotlib.image.imsave(file, loadings, -limit, limit, colours, "png")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()


def points(scores: Floats, components: tuple[int, ...], colours: list[str] | None = None) -> str:
    """One component is drawn against nothing, spread out so that the points show."""
    axes, size = _axes(3.2, 3.0), float(np.clip(3000 / len(scores), 3, 18))
    across, up, *_ = *scores[:, components].T, np.arange(len(scores))
    alpha = 0.8 if colours else 0.55
    axes.scatter(across, up, size, colours or BLUE, alpha=alpha, linewidths=0, rasterized=True)
    return _of_scores(axes, components)


def density(found: Density) -> str:
    axes = _axes(3.2, 3.0)
    if len(found.components) == 1:
        axes.stairs(found.counts, found.edges[0], fill=True, color=BLUE)
    else:
        across, up = found.edges
        axes.imshow(
            np.ma.masked_equal(found.counts.T, 0),
            "viridis_r",
            LogNorm(1, max(2, found.counts.max())),
            extent=(across[0], across[-1], up[0], up[-1]),
            origin="lower",
            aspect="auto",
            interpolation="none",
        )
    return _of_scores(axes, found.components)


def _axes(width: float, height: float) -> Axes:
    return Figure((width, height), dpi=200).add_subplot()


def _by_component(axes: Axes, count: int, label: str) -> str:
    axes.set(xlabel="Component", ylabel=label, xlim=(0.4, count + 0.6))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    return _svg(axes)


def _of_scores(axes: Axes, components: tuple[int, ...]) -> str:
    labels = [f"PC {index + 1}" for index in components] + ["Data"]
    axes.set(xlabel=labels[0], ylabel=labels[1])
    axes.locator_params(nbins=4, min_n_ticks=3)
    return _svg(axes)


def _svg(axes: Axes) -> str:
    figure: Any = axes.figure
    file = io.StringIO()
    figure.savefig(
        file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    return "<svg" + file.getvalue().partition("<svg")[2]
