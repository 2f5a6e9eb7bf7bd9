"""What the report says about scores, gathered block by block: their density and their outliers."""

import itertools
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.data import times
from streampca.data.data import Data
from streampca.data.labels import Label
from streampca.data.source import Flattened, Source
from streampca.engine.run import Progress, Run
from streampca.jobs.inverse_transform import open_scores
from streampca.model import Model
from streampca.read.formats import open_container
from streampca.reporting.colouring import Colouring
from streampca.types import FLOAT64, Array, Floats, Span

_BLOCK_VALUES = 2**20
_LEADING, _OUTLIERS = 3, 10
_MOST_POINTS = 5000  # more than these are binned
_BINS = 120
_FAR_SHARE = 5e-4  # of the samples at each end, which may fall outside a plot


@dataclass(frozen=True)
class ScoreFile:
    """A file or array of scores, open for reading."""

    samples: Data
    diagnostics: Mapping[str, Source]  # t2 and q, if they were stored
    progress: Progress
    colour: tuple[str, Label] | None = None  # the label to colour them by

    @classmethod
    def open(cls, run: Run, scores: Any, model: Model) -> "ScoreFile":
        samples, diagnostics = open_scores(run, scores, model), {}
        if isinstance(scores, str | os.PathLike):
            with open_container(run.locate(scores)) as container:
                for name, folder in itertools.product(("t2", "q"), ("obs/", "")):
                    node = container.node(folder + name)
                    if node and node.shape and node.is_numeric:
                        axes = tuple(range(len(node.shape)))
                        diagnostics[name] = Flattened(container.array(folder + name), axes)
        whole = {name: s for name, s in diagnostics.items() if s.shape[0] == samples.shape[0]}
        by = run.options["color_by"]
        colour = samples.members[0].label_named(by) if by else None
        return cls(samples, whole, run.caller.progress, colour)

    def blocks(self, purpose: str, source: Source, width: int) -> Iterator[tuple[Span, Floats]]:
        """The first `width` columns of the scores or of a diagnostic."""
        n_rows, n_columns = source.shape
        with source.open() as read, self.progress(purpose, 0, n_rows) as advance:
            for rows in Span(0, n_rows).split(max(1, _BLOCK_VALUES // max(n_columns, 4))):
                yield rows, np.asarray(read(rows, Span(0, width), None), FLOAT64)
                advance(rows.size)


@dataclass(frozen=True)
class Outlier:
    """A sample that lies far out, by one diagnostic."""

    row: int
    label: str
    value: float


@dataclass(frozen=True)
class Density:
    """Counts over one component or a pair of them, with the bins' edges for each."""

    components: tuple[int, ...]
    counts: Array
    edges: list[Floats]


@dataclass(frozen=True)
class Survey:
    """All that the page shows of the scores."""

    n_samples: int  # that have scores
    n_skipped: int
    points: Floats | None  # the leading scores, if there are few enough to draw one by one
    densities: list[Density]
    outliers: Mapping[str, list[Outlier]]  # by t2, and by q if it was stored
    colouring: Colouring | None = None  # of `points`, which are then a sample if there are many


def gather(scores: ScoreFile, model: Model) -> Survey:
    source, projection = scores.samples.source, model.projection
    leading, random = min(_LEADING, model.n_components), np.random.default_rng(0)
    worst = {"t2": _Largest(_OUTLIERS)}
    pilot, count = _Largest(8 * _MOST_POINTS, leading + 1), 0
    for rows, block in scores.blocks("survey", source, model.n_components):
        is_scored = np.isfinite(block).all(axis=1)
        count += int(is_scored.sum())
        # The rows with the largest random keys are a uniform sample.
        keys = is_scored * (1 - random.random(rows.size))
        pilot.offer(keys, np.hstack([block[:, :leading], _numbers(rows)]))
        if "t2" not in scores.diagnostics:
            worst["t2"].offer(projection.hotelling(block), _numbers(rows))
    for name, stored in scores.diagnostics.items():
        worst[name] = _Largest(_OUTLIERS)
        for rows, block in scores.blocks(f"rank {name}", stored, 1):
            worst[name].offer(block[:, 0], _numbers(rows))

    outliers = {
        name: [
            Outlier(int(row), _label(scores.samples, int(row)), float(value))
            for value, (row,) in zip(found.keys, found.items, strict=True)
        ]
        for name, found in worst.items()
    }
    counts, sample = (count, source.shape[0] - count), pilot.items[:, :-1]
    if scores.colour and count:
        drawn = pilot.items[: 4 * _MOST_POINTS, -1].astype(np.intp)
        return Survey(
            *counts, sample[: len(drawn)], [], outliers, Colouring.of(*scores.colour, drawn)
        )
    is_few = count <= _MOST_POINTS and leading > 1
    densities = _densities(scores, sample) if count and not is_few else []
    return Survey(*counts, sample if is_few else None, densities, outliers)


class _Largest:
    """The items with the largest keys so far, descending. A key must be finite and above zero."""

    def __init__(self, count: int, width: int = 1) -> None:
        self._count = count
        self.keys: Floats = np.empty(0)
        self.items: Array = np.empty((0, width))

    def offer(self, keys: Floats, items: Array) -> None:
        floor = self.keys[-1] if len(self.keys) == self._count else 0.0
        wanted = np.isfinite(keys) & (keys > floor)
        keys = np.concatenate([self.keys, keys[wanted]])
        order = np.argsort(-keys, kind="stable")[: self._count]
        self.keys, self.items = keys[order], np.concatenate([self.items, items[wanted]])[order]


def _numbers(rows: Span) -> Array:
    return np.arange(rows.start, rows.stop)[:, None]


def _densities(scores: ScoreFile, pilot: Floats) -> list[Density]:
    """The pilot sets the range, so that a few wild samples do not squeeze the rest into one bin."""
    width = pilot.shape[1]
    low, high = np.quantile(pilot, [_FAR_SHARE, 1 - _FAR_SHARE], axis=0)
    margin = np.maximum(0.12 * (high - low), 1e-6 * np.abs(high))
    margin[margin == 0] = 1.0
    bins = int(np.clip(len(pilot) ** 0.5 / 1.5, 20, _BINS))
    edges = np.linspace(low - margin, high + margin, bins + 1, axis=1)
    views: list[tuple[int, ...]] = [*itertools.combinations(range(width), 2)] or [(0,)]
    counts = {view: np.zeros((bins,) * len(view), np.int64) for view in views}
    for _, block in scores.blocks("bin", scores.samples.source, width):
        cells = np.floor((block - edges[:, 0]) / (edges[:, 1] - edges[:, 0]))
        is_inside = (cells >= 0) & (cells < bins)
        for view, total in counts.items():
            inside = cells[:, view][is_inside[:, view].all(axis=1)].astype(np.intp)
            flat = np.ravel_multi_index(tuple(inside.T), total.shape)
            total += np.bincount(flat, minlength=total.size).reshape(total.shape)
    return [Density(view, total, list(edges[list(view)])) for view, total in counts.items()]


def _label(samples: Data, row: int) -> str:
    """A sample's name, or its coordinates, or its place on a grid; empty if it has only a row."""
    axes, rows = samples.sample_axes(), Span(row, row + 1)
    if names := axes.index_in(samples.labels):
        return str(names.filled((rows,))[0])
    parts = []
    for dim, at in zip(axes.dims_or("axis"), np.unravel_index(row, axes.shape), strict=True):
        if (label := samples.labels.get(dim)) and label.dims == (dim,):
            value = axes.flattened(label).read((rows,))[0]
            parts.append(f"{dim} {times.described(value, label.attrs)}")
        elif len(axes.shape) > 1:
            parts.append(f"{dim} #{at}")
    return ", ".join(parts)
