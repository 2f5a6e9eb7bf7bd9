"""Finding the centres of clusters among a model's scores, from a sample of the rows."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streampca.data.data import Data
from streampca.engine.planning import Capacity, Cost, PassPlan, Stage, plan_stage, together
from streampca.engine.run import Run
from streampca.errors import InputError
from streampca.model.scorer import Scorer
from streampca.numerics import digests, kmeans
from streampca.numerics.kmeans import Points
from streampca.numerics.tiles import Tile
from streampca.reductions.extent import Extent
from streampca.reductions.rows import RowReduction
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT64, Floats, Indices

_SAMPLE_ROWS_PER_CENTRE, _BATCH_ROWS_PER_CENTRE = 256, 32
_BATCH_STEPS = 32
_LEAST_ROWS, _LEAST_VALUES = 2**17, 2**24  # of a sample, so that it holds small groups
# A step must lower the inertia by this share for each of its products, or by the next at most.
_GAIN_FOR_EACH_PRODUCT, _AMPLE_GAIN = 1e-12, 2e-3
_MOST_STARTS, _STARTS_PRODUCTS = 10, 2**22  # small problems get several tries
_MOST_STEPS = 300


@dataclass(frozen=True)
class _Drawn:
    """The scores of some rows, in pieces."""

    rows: list[Indices]
    points: list[Points]


@dataclass(frozen=True)
class _SampleReduction(RowReduction[_Drawn]):
    """Draws about `size` rows by their numbers, so that any number of workers draws the same.

    With centres to look `beyond`, it takes the first `size` rows that differ from all of those.
    """

    count: int  # of the components
    size: int
    seed: int
    scorer: Scorer | None = None
    beyond: Floats | None = None

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        row_bytes = self.count * self.samples.score_dtype.itemsize + 16
        return Cost(
            tile_lines=extent.tile_rows(self.dtype, 16, size=2**21),
            tile_line_bytes=2 * extent.preparing_bytes(FLOAT64) + 32 * self.count,
            line_seconds=extent.entries * (5e-10 + self.count / extent.product_rate(self.dtype)),
            worker_bytes=16 * kmeans.BLOCK_DISTANCES,
            shared_bytes=24 * self.count * extent.n_features + 2 * extent.regression_bytes,
            kept_bytes=2 * self.size * row_bytes,
        )

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> _Drawn:
        assert self.scorer is not None
        drawn, share = _Drawn([], []), self.size / self.samples.shape[0]
        for tile in tiles:
            if self.beyond is None and share < 1:
                tile.keep_rows(digests.lots(tile.rows, self.seed) < share)
            if not len(tile.rows):
                continue
            scores = self.scorer.project(tile)[0].astype(self.samples.score_dtype)
            points = Points(scores, np.ones(len(scores)) if tile.weights is None else tile.weights)
            wanted: slice | Indices = slice(None)
            if self.beyond is not None and len(self.beyond) and len(points):
                floor = kmeans.resolution(self.beyond.astype(scores.dtype))
                wanted = np.flatnonzero(kmeans.assigned(points, self.beyond, map)[1] > floor)
            drawn = self.merge(drawn, _Drawn([tile.rows[wanted]], [points[wanted]]))
        return drawn

    def merge(self, a: _Drawn, b: _Drawn) -> _Drawn:
        both = _Drawn(a.rows + b.rows, a.points + b.points)
        if self.beyond is None or not both.rows:
            return both
        rows = np.concatenate(both.rows)
        first = np.argsort(rows)[: self.size]
        return _Drawn([rows[first]], [_joined(both.points)[first]])


@dataclass(frozen=True)
class _Training:
    """How far k-means has got."""

    centres: Floats
    inertia: float = math.inf
    steps: int = 0


def plan(
    run: Run, samples: Data, preparation: Preparation, count: int, n_clusters: int
) -> list[Stage]:
    sample = _sample_pass(run, samples, preparation, count, n_clusters)
    size = sample.size * (2 * count * samples.score_dtype.itemsize + 100)
    size += 64 * n_clusters * count + 2**24 * run.capacity.slots
    seconds = 5e-10 * sample.size * n_clusters * count
    return together(
        lambda: sample.plan(run.capacity),
        lambda: plan_stage("k-means", size, seconds, run.capacity),
    )


def centres(run: Run, samples: Data, scorer: Scorer, n_clusters: int) -> Floats:
    """(clusters, k). Each is the nearest to at least one sample."""
    return run.once("centres", lambda: _trained(run, samples, scorer, n_clusters))


def _sample_pass(
    run: Run, samples: Data, preparation: Preparation, count: int, n_clusters: int
) -> _SampleReduction:
    least = min(_LEAST_ROWS, _LEAST_VALUES // count)
    size = min(samples.shape[0], max(least, _SAMPLE_ROWS_PER_CENTRE * n_clusters))
    seed = run.options["seed"]
    return _SampleReduction("sample pass", samples, preparation, FLOAT64, count, size, seed)


def _trained(run: Run, samples: Data, scorer: Scorer, n_clusters: int) -> Floats:
    count = len(scorer.projection.variances)
    sampling = _sample_pass(run, samples, scorer.preparation, count, n_clusters)
    sampling = replace(sampling, scorer=scorer, dtype=scorer.dtype_for(samples))
    random = np.random.default_rng(run.options["seed"])
    points = _shuffled(run.reduce(sampling), sampling)
    few = min(len(points), max(2**14, _BATCH_ROWS_PER_CENTRE * n_clusters))

    with run.threads() as map:
        first: Floats = np.empty((0, count))
        if few:
            first = kmeans.seeded(points[:few], first, n_clusters, random, map)
        while len(first) < n_clusters:  # rare rows may differ, though the sample has none of them
            others = _shuffled(
                run.reduce(replace(sampling, size=4 * n_clusters, beyond=first)), sampling
            )
            more = kmeans.seeded(others, first, n_clusters, random, map) if len(others) else first
            if len(more) == len(first):
                raise InputError(
                    f"there cannot be {n_clusters:,} clusters, as the samples have only "
                    f"{len(first):,} distinct scores; lower --clusters"
                )
            first, points, few = more, _joined([others, points]), few + len(others)

        def settled(start: Floats, sample: Points) -> _Training:
            advance = partial(_advanced, points=sample, map=map)
            training: _Training = run.loop("k-means", lambda: _Training(start), advance)
            return training

        if (n_tries := min(_MOST_STARTS, _STARTS_PRODUCTS // (few * first.size))) > 1:
            tries = [settled(first, points[:few])]
            for _ in range(1, n_tries):
                start = kmeans.seeded(points[:few], first[:0], n_clusters, random, map)
                tries.append(settled(start if len(start) == n_clusters else first, points[:few]))
            first = min(tries, key=lambda each: each.inertia).centres
        if few < len(points):
            advance = partial(_shaken, points=points, size=few, map=map)
            first = run.loop("batches", lambda: _Training(first), advance).centres
        return settled(first, points).centres


def _shaken(
    training: _Training, points: Points, size: int, map: kmeans.Map
) -> tuple[_Training, bool]:
    """One step on the next batch, and whether that was the last.

    Batches are cheap, and their noise carries centres out of shallow optima.
    """
    start = training.steps * size % (len(points) - size + 1)
    batch = points[start : start + size]
    labels = kmeans.assigned(batch, training.centres, map)[0]
    means = kmeans.means_of(batch, training.centres, labels)[0]
    return _Training(means, steps=training.steps + 1), training.steps + 1 == _BATCH_STEPS


def _advanced(training: _Training, points: Points, map: kmeans.Map) -> tuple[_Training, bool]:
    """One step, and whether the centres have settled."""
    centres = training.centres
    labels, squares = kmeans.assigned(points, centres, map)
    inertia = float(squares @ points.weights)
    least_gain = min(_AMPLE_GAIN, _GAIN_FOR_EACH_PRODUCT * len(points) * centres.size)
    has_settled = inertia >= (1 - least_gain) * training.inertia or training.steps >= _MOST_STEPS
    is_whole = np.bincount(labels, minlength=len(centres)).all()
    if has_settled and is_whole:
        return replace(training, inertia=inertia), True
    if training.steps >= 2 * _MOST_STEPS:
        raise InputError("some clusters stay empty, as too few samples differ; lower --clusters")
    better = kmeans.improved(points, centres, labels, squares)
    return _Training(better, inertia, training.steps + 1), False


def _shuffled(drawn: _Drawn, sampling: _SampleReduction) -> Points:
    """In an order that depends only on the seed, so that any first part is a sample too."""
    if not drawn.rows:
        return Points(np.empty((0, sampling.count), sampling.samples.score_dtype), np.empty(0))
    rows = np.concatenate(drawn.rows)
    places = np.argsort(np.argsort(digests.lots(rows, sampling.seed)))
    values = np.empty((len(rows), sampling.count), sampling.samples.score_dtype)
    shuffled, start = Points(values, np.empty(len(rows))), 0
    for piece in drawn.points:
        own, start = places[start : start + len(piece)], start + len(piece)
        shuffled.values[own], shuffled.weights[own] = piece.values, piece.weights
    return shuffled


def _joined(parts: list[Points]) -> Points:
    values = np.concatenate([part.values for part in parts])
    return Points(values, np.concatenate([part.weights for part in parts]))
