"""k-means on points in memory: Lloyd's steps, and moves that get out of its worst local optima."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from streampca.loops import loops
from streampca.types import FLOAT64, Floats, Indices, Span

Map: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]
"""Like the builtin `map`, but it may use several threads."""

BLOCK_DISTANCES = 2**17  # worked out at a time, so that they stay in the cache
_TASK_ROWS = 2**12
_SEEDING_GROWTH = 8  # one more centre is drawn at a time for every so many that there are
_SPLIT_STEPS = 3


@dataclass(frozen=True)
class Points:
    """Rows with their weights."""

    values: Floats
    weights: Floats

    def __getitem__(self, rows: Any) -> "Points":
        return Points(self.values[rows], self.weights[rows])

    def __len__(self) -> int:
        return len(self.weights)


def nearest(rows: Floats, centres: Floats) -> Indices:
    """The number of each row's nearest centre.

    Products in the rows' own precision find it, and float64 differences settle any near tie.
    """
    norms = np.einsum("ij,ij->i", centres, centres)
    scale = 1 / np.sqrt(norms.max() or 1.0)  # so that no square leaves the range of float32
    # A row with a one appended, times this, is half its squared distance less a constant.
    operand = np.empty((centres.shape[1] + 1, len(centres)), rows.dtype)
    np.multiply(centres.T, -scale, out=operand[:-1])
    operand[-1] = scale**2 * norms / 2
    rounding = 2 * np.finfo(rows.dtype).eps * np.sqrt(len(operand))
    extended = np.ones((len(rows), len(operand)), rows.dtype)
    np.multiply(rows, scale, out=extended[:, :-1])
    labels, leads = np.empty(len(rows), np.int32), np.empty(len(rows), rows.dtype)
    step = max(64, BLOCK_DISTANCES // len(centres))
    halves = np.empty((min(step, len(rows)), len(centres)), rows.dtype)
    for span in Span(0, len(rows)).split(step):
        halves[...] = 0
        loops.add_product(extended[span.slice], operand, halves[: span.size])
        labels[span.slice], leads[span.slice] = loops.least(halves[: span.size])
    margins = rounding * np.sqrt(np.einsum("ij,ij->i", extended, extended))
    for row in np.flatnonzero(~(leads > margins)):
        labels[row] = _squares(centres - rows[row]).argmin()
    return labels


def squared_distances(rows: Floats, centres: Floats, labels: Indices) -> Floats:
    """Of each row from its centre."""
    offsets = centres.take(labels, axis=0)
    offsets -= rows
    return _squares(offsets)


def resolution(rows: Floats) -> float:
    """The squared distance below which two rows may differ by their rounding alone."""
    largest = float(np.abs(rows).max(initial=0))
    return float((8 * np.finfo(rows.dtype).eps * largest) ** 2 * rows.shape[1])


def assigned(points: Points, centres: Floats, map: Map) -> tuple[Indices, Floats]:
    """Each point's nearest centre, and its squared distance from that."""

    def of(rows: Floats) -> tuple[Indices, Floats]:
        return (labels := nearest(rows, centres)), squared_distances(rows, centres, labels)

    # The pieces do not depend on the number of threads.
    pieces = (points.values[span.slice] for span in Span(0, len(points)).split(_TASK_ROWS))
    labels, squares = zip(*map(of, pieces), strict=True)
    return np.concatenate(labels), np.concatenate(squares)


def seeded(
    points: Points, centres: Floats, count: int, random: np.random.Generator, map: Map
) -> Floats:
    """These centres, and more that are drawn as in k-means++, up to `count`.

    There are fewer only if no other point differs from them.
    """
    floor = resolution(points.values)
    squares = (
        assigned(points, centres, map)[1] if len(centres) else np.full(len(points), 2 * floor + 1)
    )
    while len(centres) < count:
        odds = np.cumsum(np.where(squares > floor, squares * points.weights, 0))
        if not odds[-1]:
            break
        size = min(count - len(centres), 1 + len(centres) // _SEEDING_GROWTH)
        drawn = points.values[np.searchsorted(odds, odds[-1] * random.random(size), "right")]
        is_new = [(_squares(drawn[:at] - row) > floor).all() for at, row in enumerate(drawn)]
        new = drawn[is_new].astype(FLOAT64)
        to_new = assigned(points, new, map)[1]
        squares = np.minimum(squares, to_new) if len(centres) else to_new
        centres = np.vstack([centres, new])
    return centres


def improved(points: Points, centres: Floats, labels: Indices, squares: Floats) -> Floats:
    """Better centres, given each point's nearest: the means of their clusters.

    A centre that has no points, or that would do more good elsewhere, splits
    another cluster. Neither change can raise the inertia.
    """
    means, sizes = means_of(points, centres, labels)
    if len(centres) == 1:
        return means
    gains, halves = _splits(points, labels, squares, means)
    costs, partners = _merges(means, sizes)
    is_free, cheapest = np.ones(len(means), bool), np.argsort(costs, kind="stable").tolist()[::-1]
    for split in np.argsort(-gains, kind="stable"):
        if not is_free[split]:
            continue
        is_free[split] = False
        while cheapest and not is_free[[cheapest[-1], partners[cheapest[-1]]]].all():
            cheapest.pop()
        if not cheapest or gains[split] <= costs[moved := cheapest.pop()]:
            break
        if sizes[moved]:
            pair = [moved, partners[moved]]
            means[partners[moved]] = np.average(means[pair], axis=0, weights=sizes[pair])
        is_free[[moved, partners[moved]]] = False
        means[[split, moved]] = halves[split]
    return means


def means_of(points: Points, centres: Floats, labels: Indices) -> tuple[Floats, Floats]:
    """The mean and the weight of each cluster. One that has no points keeps its centre."""
    means, sizes = _means(points, labels, len(centres))
    means[sizes == 0] = centres[sizes == 0]
    return means, sizes


def _splits(
    points: Points, labels: Indices, squares: Floats, means: Floats
) -> tuple[Floats, Floats]:
    """For each cluster, the inertia that cutting it in two saves, and the means of the halves.

    The first cut is made halfway to its farthest point, which finds a small group that hides in it.
    """
    count, order = len(means), np.lexsort([squares, labels])
    farthest = order[np.searchsorted(labels[order], np.arange(count), "right") - 1]
    halves = np.stack([means, points.values[farthest]], axis=1)
    for _ in range(_SPLIT_STEPS):
        across, sides = halves[:, 1] - halves[:, 0], np.empty(len(points), bool)
        middles = np.einsum("ij,ij->i", across, halves.mean(axis=1))
        for span in Span(0, len(points)).split(_TASK_ROWS):
            own = labels[span.slice]
            sides[span.slice] = (
                np.einsum("ij,ij->i", points.values[span.slice], across[own]) > middles[own]
            )
        found, sizes = _means(points, 2 * labels + sides, 2 * count)
        halves, sizes = found.reshape(halves.shape), sizes.reshape(count, 2)
    return _ward(sizes[:, 0], sizes[:, 1]) * _squares(halves[:, 1] - halves[:, 0]), halves


def _merges(means: Floats, sizes: Floats) -> tuple[Floats, Indices]:
    """For each cluster, the least inertia that merging it with another adds, and that other.

    An empty one costs nothing, and is its own partner.
    """
    costs, partners, norms = np.zeros(len(means)), np.arange(len(means)), _squares(means)
    for span in Span(0, len(means)).split(max(1, BLOCK_DISTANCES // len(means))):
        rows = np.arange(*span)[sizes[span.slice] > 0]
        added = norms[rows, None] + norms - 2 * means[rows] @ means.T
        added *= _ward(sizes[rows, None], sizes)
        added[:, sizes == 0] = added[np.arange(len(rows)), rows] = np.inf
        partners[rows] = added.argmin(axis=1)
        apart = _squares(means[rows] - means[partners[rows]])
        costs[rows] = np.where(
            np.isfinite(added.min(axis=1)),
            apart * _ward(sizes[rows], sizes[partners[rows]]),
            np.inf,
        )
    return costs, partners


def _ward(a: Floats, b: Floats) -> Floats:
    """Times the squared distance of two clusters of these sizes, it is the cost of merging them."""
    return a * b / np.where(a + b > 0, a + b, 1)


def _means(points: Points, labels: Indices, count: int) -> tuple[Floats, Floats]:
    """The mean and the weight of each cluster."""
    sums = np.zeros((count, points.values.shape[1]))
    for span in Span(0, len(points)).split(_TASK_ROWS):
        parts = points.weights[span.slice], labels[span.slice], np.arange(span.size + 1)
        members = scipy.sparse.csc_array(parts, shape=(count, span.size))
        sums += members @ points.values[span.slice]
    sizes = np.bincount(labels, points.weights, count).astype(FLOAT64)
    return sums / np.where(sizes > 0, sizes, 1)[:, None], sizes


def _squares(rows: Floats) -> Floats:
    squares: Floats = np.einsum("ij,ij->i", rows, rows, dtype=FLOAT64)
    return squares
