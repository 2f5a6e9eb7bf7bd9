"""The side of a plot: which coordinate it follows, its title, and its ticks."""

import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from matplotlib.ticker import MaxNLocator, MultipleLocator

from streampca.data import dates, times
from streampca.data.axes import Axes, kind_of, latitude_rank
from streampca.data.labels import Label
from streampca.reporting.score_file import zone_of
from streampca.types import Array

Ticks: TypeAlias = Mapping[float, str]

_DATE = re.compile(r"\d{4}-\d\d-\d\d( |$)")
_DATE_LENGTHS = 4, 7, 10, 13, 16, 19  # of a year, a month and so on, down to a second
_MOST_CHARACTERS = 44  # of all the ticks of a side
_DOWNWARD_UNITS = {"Pa", "hPa", "mbar", "millibar", "millibars", "px", "mm", "µm", "um", "nm", "Å"}
_CHROMOSOME = re.compile(r"[0-9]{1,2}|X|Y|XY|MT?")


@dataclass(frozen=True)
class Ruler:
    """One side of a plot. Without a `label` it counts positions."""

    name: str
    label: Label | None = None
    ticks: Callable[[float, float], Ticks] | None = None  # between two values; else plain numbers

    @classmethod
    def of(cls, name: str, label: Label) -> "Ruler":
        kind, ticks = kind_of(name, label.attrs), None
        if kind and "rad" not in label.attrs.get("units", ""):
            ticks = partial(_degrees, "NS" if kind == "latitude" else "EW")
        if label.is_time and _DATE.match(times.described(0, label.attrs)):
            ticks = partial(_dates, label)
        return cls(name.removesuffix(times.MIDDLE), label, ticks)

    @classmethod
    def along(cls, axes: Axes, dim: str) -> "Ruler":
        """By the most telling coordinate of an axis: dates, or one with units, or its own."""
        ranks = {
            name: (
                name == dim + times.MIDDLE,
                label.is_time,
                bool(label.attrs.get("units") or (name == dim and kind_of(name, label.attrs))),
                name == dim,
            )
            for name, label in axes.coords.items()
            if label.dims == (dim,) and label.dtype.kind in "iuf"
        }
        name = max(ranks, key=ranks.__getitem__, default="")
        return cls.of(name, axes.coords[name]) if name and any(ranks[name]) else cls(dim)

    @classmethod
    def of_genome(cls, chromosomes: Array) -> "Ruler":
        """Variants in their order, with a tick in the middle of each long chromosome."""
        edges = np.r_[0, np.flatnonzero(chromosomes[1:] != chromosomes[:-1]) + 1, len(chromosomes)]
        ticks, last = {}, -np.inf
        for start, stop in itertools.pairwise(edges):
            name, middle = str(chromosomes[start]).removeprefix("chr"), (start + stop) / 2
            if _CHROMOSOME.fullmatch(name) and middle - last > len(chromosomes) / 16:
                ticks[middle], last = name, middle
        return cls("chromosome", None, lambda low, high: ticks)

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.label.attrs if self.label else {}

    @property
    def kind(self) -> str:
        return kind_of(self.name, self.attrs) if self.label else ""

    @property
    def title(self) -> str:
        """Empty where the ticks say it: for degrees."""
        if self.ticks and self.label:
            return "" if self.kind else self.name + zone_of(self.label)
        return f"{self.name} ({units})" if (units := self.attrs.get("units")) else self.name

    @property
    def direction(self) -> str:
        """ "x" if it belongs across a map, "y" if up one, and empty if nothing says."""
        geographic = {"longitude": "x", "latitude": "y"}.get(self.kind, "")
        hints = geographic, str(self.attrs.get("axis", "")).lower(), self.name.lower()
        return next((hint for hint in hints if hint in ("x", "y")), "")

    @property
    def runs_down(self) -> bool:
        """As rows, depths, pressures and a microscope's scan lines do."""
        is_depth = self.attrs.get("positive") == "down"
        return not self.label or is_depth or self.attrs.get("units") in _DOWNWARD_UNITS


def geographic(axes: Axes) -> tuple[Ruler, Ruler] | None:
    """Longitude and latitude, if each point of one or two axes has its own pair of them."""
    ranked = sorted(axes.coords.items(), key=lambda item: latitude_rank(item[0], item[1].attrs))
    rulers = (Ruler.of(name, label) for name, label in ranked if label.dtype.kind in "iuf")
    found = {ruler.kind: ruler for ruler in rulers if ruler.ticks}
    east, north = found.get("longitude"), found.get("latitude")
    if not (east and north and east.label and north.label):
        return None
    is_paired = {*east.label.dims} == {*north.label.dims} and len(east.label.dims) <= 2
    return (east, north) if is_paired and np.prod(east.label.shape) > 1 else None


def _degrees(signs: str, low: float, high: float) -> Ticks:
    ticks = {}
    step = next((step for step in (30, 60, 90) if high - low <= 4.2 * step), 180)
    round_ones = MaxNLocator(4, steps=[1, 2, 5, 10]) if high - low < 80 else MultipleLocator(step)
    for at in round_ones.tick_values(low, high):
        angle = round((at + 180) % 360 - 180, 8)
        sign = "" if angle % 180 == 0 else signs[int(angle < 0)]
        ticks[at] = f"{abs(angle):.7g}°{sign}"
    return ticks


def _dates(label: Label, low: float, high: float) -> Ticks:
    """The starts of years, months, days or shorter periods, in the label's own calendar."""
    described = [times.described(at, label.attrs) for at in np.linspace(low, high, 60)]
    texts = [f"{text} 00:00:00"[:19] for text in described if _DATE.match(text)]
    for length in _DATE_LENGTHS:
        if len(periods := sorted({text[:length] for text in texts})) > 2:
            break
    if length == 4:
        years = MaxNLocator(5, integer=True, steps=[1, 2, 5, 10])
        rounded = years.tick_values(int(periods[0]), int(periods[-1]))
        periods = [f"{year:04.0f}" for year in rounded if year >= 1]
    starts = np.array([dates.period(period, label)[0] for period in periods])
    places = times.converted(starts, dates.in_seconds(label).attrs, label.attrs)
    ticks, last = {}, -np.inf
    for place, period in zip(places.tolist(), periods, strict=True):
        text = f"{period}:00" if length == 13 else period
        if place >= low and place - last >= (high - low) * (len(text) + 2) / _MOST_CHARACTERS:
            ticks[place], last = text, place
    return ticks
