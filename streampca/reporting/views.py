"""Values on their own axes, as a line or a picture. It serves features and samples alike.

A view puts each position of the axes in one of a bounded number of cells, and draws the cells.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.spatial import KDTree

from streampca.data import times
from streampca.data.axes import Axes
from streampca.data.labels import Label
from streampca.data.picked import Picked
from streampca.reporting import figures, markup, rulers
from streampca.reporting.rulers import Ruler
from streampca.reporting.score_file import shown
from streampca.types import FLOAT64, Floats, Indices, Span, ceil_div

MOST_PANELS = 12  # components or clusters that are drawn

_LINE_CELLS, _SIDE_CELLS = 600, 360
_NOWHERE = -1  # a cell that is never drawn
_NEIGHBOURS = 9  # of a point of a grid, with itself


class Binned:
    """The lowest, the highest and the mean of the values in each cell; NaN where there are none."""

    def __init__(self, n_cells: int) -> None:
        self.low, self.high = np.full(n_cells + 1, np.nan), np.full(n_cells + 1, np.nan)
        self._sums, self._counts = np.zeros((2, n_cells + 1))
        self.is_met = np.zeros(n_cells + 1, bool)  # if only by a gap

    def add(self, cells: Indices, values: Floats) -> "Binned":
        self.is_met[cells] = True
        is_known = np.isfinite(values) & (cells != _NOWHERE)
        cells, values = cells[is_known], values[is_known]
        np.fmin.at(self.low, cells, values)
        np.fmax.at(self.high, cells, values)
        np.add.at(self._sums, cells, values)
        np.add.at(self._counts, cells, 1.0)
        return self

    @property
    def mean(self) -> Floats:
        return self._sums / np.where(self._counts > 0, self._counts, np.nan)

    @property
    def extreme(self) -> Floats:
        """The value of largest magnitude, so that one hot pixel still shows."""
        return np.asarray(np.where(self.high >= -self.low, self.high, self.low))


@dataclass(frozen=True)
class Line:
    """Values against one coordinate, which need not be in order."""

    ruler: Ruler
    ends: tuple[float, float]
    n_cells = _LINE_CELLS
    is_wide = True

    @classmethod
    def of(cls, ruler: Ruler, length: int) -> "Line":
        low, high = np.inf, -np.inf
        for rows in Span(0, length).split(2**18):
            places = _places(ruler.label, rows)
            low, high = np.fmin.reduce(places, initial=low), np.fmax.reduce(places, initial=high)
        return cls(ruler, (low, high)) if low < high else cls(Ruler("row"), (0, max(1, length - 1)))

    def cells(self, rows: Span) -> Indices:
        shares = (_places(self.ruler.label, rows) - self.ends[0]) / (self.ends[1] - self.ends[0])
        return np.asarray(
            np.nan_to_num(np.rint(shares * (self.n_cells - 1)), nan=_NOWHERE), np.intp
        )

    def draw(self, binned: Binned, units: str = "", limit: float | None = None) -> str:
        met = np.flatnonzero(binned.is_met[:_NOWHERE])
        places = np.linspace(*self.ends, self.n_cells)[met]
        values = binned.low[met], binned.mean[met], binned.high[met]
        plot = figures.line(places, *values, self.ruler, limit)
        return markup.plot(plot, self.ruler.title, units)


@dataclass(frozen=True)
class Picture:
    """Values over two axes, or over scattered points of the globe. North is up and east right."""

    axes: Axes
    steps: Mapping[int, int]  # the axes that it shows, and how many positions of each make a cell
    sides: tuple[Ruler, Ruler]  # across, and up
    pixels: Indices  # the cell that each shows, from the lowest values of both sides
    extent: tuple[float, float, float, float]

    @classmethod
    def of(cls, axes: Axes) -> "Picture | None":
        """None unless the axes have two long sides, or are points of the globe."""
        dims = axes.dims_or("axis")
        if (pair := rulers.geographic(axes)) and pair[0].label:
            plane = [dims.index(dim) for dim in pair[0].label.dims]
            steps = _steps(axes, plane) if plane[1:] else {plane[0]: 1}
            east, north = (_thinned(ruler, axes, steps).ravel() for ruler in pair)
            if found := _nearest_points(east, north):
                return cls(axes, steps, pair, *found)
        along = {axis: Ruler.along(axes, dim) for axis, dim in enumerate(dims)}
        long = [axis for axis in along if axes.shape[axis] > 1]
        if len(long) < 2:
            return None
        ranked = sorted(long, key=lambda axis: (bool(along[axis].direction), axes.shape[axis]))
        up, across = sorted(ranked[-2:])
        if along[up].direction == "x" or along[across].direction == "y":
            up, across = across, up
        steps = _steps(axes, [up, across])
        (below, rows, y), (beside, columns, x) = (
            _nearest_positions(along[axis], axes, axis, step) for axis, step in steps.items()
        )
        width = ceil_div(axes.shape[across], steps[across])
        return cls(axes, steps, (beside, below), rows[:, None] * width + columns, (*x, *y))

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(ceil_div(self.axes.shape[axis], step) for axis, step in self.steps.items())

    @property
    def n_cells(self) -> int:
        return math.prod(self._shape)

    @property
    def other_axes(self) -> list[int]:
        """Those that it does not show. All their positions fall in the same cell."""
        lengths = enumerate(self.axes.shape)
        return [axis for axis, length in lengths if length > 1 and axis not in self.steps]

    @property
    def _aspect(self) -> float:
        """Its width over its height: true to scale where both sides have one measure."""
        (left, right, bottom, top), (across, up) = self.extent, self.sides
        ratio = (right - left) / (top - bottom)
        if (across.kind, up.kind) == ("longitude", "latitude"):
            ratio *= math.cos(math.radians((top + bottom) / 2))
        elif across.attrs.get("units") != up.attrs.get("units"):
            ratio = 1.3
        return float(np.clip(ratio, 0.6, 4))

    @property
    def is_wide(self) -> bool:
        return self._aspect > 1.6

    def cells(self, rows: Span) -> Indices:
        index = np.unravel_index(np.arange(*rows), self.axes.shape)
        places = [index[axis] // step for axis, step in self.steps.items()]
        return np.asarray(np.ravel_multi_index(places, self._shape))

    def strongest_slice(self, values: Floats) -> tuple[Floats, str]:
        """The values with NaN outside their strongest slice, and where that slice is."""
        grid, dims, places = values.reshape(self.axes.shape), self.axes.dims_or("axis"), []
        strength = np.nansum(np.square(grid), axis=tuple(self.steps), keepdims=True)
        index = np.unravel_index(np.argmax(strength), strength.shape)
        is_taken = np.zeros(strength.shape, bool)
        is_taken[index] = True
        for axis in self.other_axes:
            label = self.axes.coords.get(dims[axis])
            place = shown(label.values[index[axis]], label) if label else f"#{index[axis]}"
            places.append(f"{dims[axis]} {place}")
        return np.where(is_taken, grid, np.nan).ravel(), ", ".join(places)

    def draw(self, values: Floats, units: str = "", limit: float | None = None) -> str:
        """One value for each cell: red above zero and blue below, and deepest at the `limit`."""
        picture = values[self.pixels]
        known = picture[np.isfinite(picture)]
        largest = float(np.abs(known).max(initial=0))
        if not limit:  # a few hot pixels must not leave all the others white
            usual = float(np.quantile(np.abs(known), 0.995)) if known.size else 0
            limit = min(largest, 3 * usual) or largest or 1.0
        shares = np.linspace(-1 if (known < 0).any() else 0, 1, 9)
        low, high = markup.number(shares[0] * limit), markup.number(limit)
        if largest > limit:
            high += "+"
        scale = markup.scale(figures.signed_colours(shares), low, high, units)
        return self.painted(figures.SIGNED((picture / limit + 1) / 2)) + scale

    def painted(self, colours: Floats) -> str:
        """With red, green, blue and opacity for each of its pixels."""
        plot = figures.image(colours, self.extent, self._aspect, self.is_wide, *self.sides)
        return markup.plot(plot, *(side.title for side in self.sides))


View: TypeAlias = Line | Picture


def view_of(axes: Axes, maps_points: bool) -> View:
    """A picture if there can be one. One of points holds them all, and so needs `maps_points`."""
    dims = [dim for dim, n in zip(axes.dims_or("axis"), axes.shape, strict=True) if n > 1]
    if (dims[1:] or maps_points) and (picture := Picture.of(axes)):
        return picture
    return Line.of(Ruler.along(axes, dims[0]) if dims else Ruler("row"), axes.size)


def _places(label: Label | None, rows: Span) -> Floats:
    """The coordinates of some positions, with NaN where there is none."""
    places = np.asarray(label.filled((rows,)) if label else np.arange(*rows), FLOAT64)
    return np.where(np.isfinite(places) & (places != times.NOT_A_TIME), places, np.nan)


def _steps(axes: Axes, plane: list[int]) -> dict[int, int]:
    return {axis: ceil_div(axes.shape[axis], _SIDE_CELLS) for axis in plane}


def _thinned(ruler: Ruler, axes: Axes, steps: Mapping[int, int]) -> Floats:
    """A coordinate at the first position of each cell, with its axes in the order of `steps`."""
    assert ruler.label is not None
    dims = axes.dims_or("axis")
    picks = {
        dims[axis]: Picked.at(axes.shape[axis], [np.arange(0, axes.shape[axis], step)])
        for axis, step in steps.items()
    }
    values = ruler.label.picked(picks).values.astype(FLOAT64)
    return values.transpose([ruler.label.dims.index(dim) for dim in picks])


def _nearest_positions(
    ruler: Ruler, axes: Axes, axis: int, step: int
) -> tuple[Ruler, Indices, tuple[float, float]]:
    """For one side of a grid: its ruler, the cell for each pixel, and the two outer edges."""
    places = np.arange(0, axes.shape[axis], step, dtype=FLOAT64)
    if ruler.label:
        own = _thinned(ruler, axes, {axis: step})
        own = np.unwrap(own, period=360) if ruler.kind == "longitude" else own
        if (np.diff(np.sort(own)) > 0).all():
            places = own
        else:
            ruler = Ruler(axes.dims_or("axis")[axis])
    places += np.gradient(places) * (step - 1) / (2 * step)  # to the middle of each cell
    order, places = np.argsort(places), np.sort(places)
    gaps = np.diff(places)
    low, high = places[0] - gaps[0] / 2, places[-1] + gaps[-1] / 2
    count = len(places) if np.allclose(gaps, gaps[0], 1e-2, 0) else 2 * _SIDE_CELLS
    nearest = np.searchsorted(places[:-1] + gaps / 2, _centres(low, high, count))
    return ruler, order[nearest], (low, high)


def _nearest_points(
    east: Floats, north: Floats
) -> tuple[Indices, tuple[float, float, float, float]] | None:
    """The point for each pixel of a map, if one is near, and the map's edges. None without any."""
    known = np.flatnonzero((np.abs(north) <= 90) & (np.abs(east) <= 720))
    if len(known) < 2:
        return None
    east, north = min(east[known] % 360, (east[known] + 180) % 360 - 180, key=np.ptp), north[known]
    margin = np.max([np.ptp(east), np.ptp(north), 1e-6]) / (2 * math.sqrt(len(known)))
    x = east.min() - margin, east.max() + margin
    y = max(north.min() - margin, -90), min(north.max() + margin, 90)
    tree = KDTree(_on_sphere(east, north))
    pixels = _on_sphere(*np.meshgrid(_centres(*x, _SIDE_CELLS), _centres(*y, _SIDE_CELLS // 2)))
    distances, nearest = tree.query(pixels)
    used, places = np.unique(nearest, return_inverse=True)
    spacing, _ = tree.query(tree.data[used], [min(_NEIGHBOURS, len(known))])
    is_near = distances <= 0.6 * spacing[:, 0][places.reshape(nearest.shape)]
    return np.where(is_near, known[nearest], _NOWHERE), (*x, *y)


def _centres(low: float, high: float, count: int) -> Floats:
    return low + (high - low) * (np.arange(count) + 0.5) / count


def _on_sphere(east: Floats, north: Floats) -> Floats:
    east, north = np.radians(east), np.radians(north)
    return np.stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)], -1)
