"""Digesting the rows of files as they are read, beside the scatter pass or in a pass of its own."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from streampca.data import identity
from streampca.data.data import Data
from streampca.data.member import Member
from streampca.data.row_digests import RowDigests
from streampca.engine.planning import Capacity, Cost, PassPlan
from streampca.numerics import digests, tally
from streampca.numerics.digests import Digester, Digests
from streampca.numerics.tally import Tally
from streampca.numerics.tiles import Tile
from streampca.reductions.extent import Extent
from streampca.reductions.rows import RowReduction, locating
from streampca.reductions.tallying import TallyAccumulator, TallyReduction, scatter_cost
from streampca.types import Array, Floats, Indices, Matrix, Span

Digested: TypeAlias = tuple[Tally, RowDigests]

_SLAB_VALUES = 2**18
_SLAB_ROWS = 2**14


@dataclass(frozen=True)
class DigestReduction(RowReduction[Digested]):
    """Digests the rows of files and, if it `tallies`, takes their moments on the same reading."""

    order: Indices | None  # in which the features are digested, unless it is their own
    round_rows: int  # whose digests may be in memory at a time; none if there are no files
    tallies: bool

    def cost(self, extent: Extent, capacity: Capacity) -> Cost:
        cost = scatter_cost(extent, self.dtype, capacity)
        width, n_rows = extent.n_features, extent.n_rows
        if not self.round_rows:
            return cost
        slab = 160 * min(_SLAB_ROWS, n_rows) + 16 * min(max(width, _SLAB_VALUES), width * n_rows)
        return replace(
            cost,
            line_seconds=cost.line_seconds + 2e-8,
            worker_bytes=cost.worker_bytes + digests.scratch_bytes(width) + slab,
            shared_bytes=cost.shared_bytes + 32 * self.round_rows,
        )

    def plan(self, capacity: Capacity) -> PassPlan:
        plan = super().plan(capacity)
        return replace(plan, round_lines=min(plan.round_lines, self.round_rows or plan.round_lines))

    def task(self, spans: Iterator[Span], plan: PassPlan) -> Digested:
        digester = _RowDigester(self.samples, self.order)
        with locating(self.samples), closing(self.tiles(spans, plan, digester.add)) as tiles:
            moments, _ = self.chunk(tiles, plan)
        return moments, RowDigests.of(digester.blocks)

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> Digested:
        total = TallyAccumulator(self.preparation, is_survey=False, threads=plan.threads)
        for tile in tiles:
            if self.tallies:
                total.add(tile)
        return total.result(), RowDigests()

    def merge(self, a: Digested, b: Digested) -> Digested:
        moments = tally.merge(a[0], b[0], self.preparation.missing.join)
        return moments, RowDigests.overlaid([a[1], b[1]])

    def collect(self, result: Digested) -> Digested:
        return result[0], result[1].kept_in(self.samples.scratch)


@dataclass(frozen=True, kw_only=True)
class PickedTallyReduction(TallyReduction):
    """Adds up only some of the rows that it reads."""

    bits: Array  # packed, and set for the rows to add

    def chunk(self, tiles: Iterator[Tile], plan: PassPlan) -> Tally:
        return super().chunk(self._picked(tiles), plan)

    def _picked(self, tiles: Iterator[Tile]) -> Iterator[Tile]:
        for tile in tiles:
            tile.keep_rows(self.bits[tile.rows >> 3] & (128 >> (tile.rows & 7)) > 0)
            if len(tile.rows):
                yield tile


class _RowDigester:
    """Collects the digests of one task's rows."""

    def __init__(self, samples: Data, order: Indices | None) -> None:
        self._samples, self._order, self._digest = samples, order, Digester(samples.shape[1])
        self._places = None if order is None else np.argsort(order)
        self._labelled: tuple[Member, bool, Callable[[Span], Array] | None] | None = None
        self.blocks: list[tuple[int, Digests]] = []

    def add(self, rows: Span, values: Matrix, weights: Floats | None) -> None:
        source = self._samples.source
        for index, own in source.split(rows):
            if (member := self._samples.members[index]).location is None:
                continue
            start = source.starts[index] + own.start
            part = Span(0, own.size).shifted(start - rows.start).slice
            words = [self._of_values(values if own.size == rows.size else values[part])]
            labels = self._of_labels(member, own)
            if weights is not None:
                words.append(np.zeros(own.size, np.uint64) if labels is None else labels)
                words.append(digests.of_weights(weights[part]))
            elif labels is not None:
                words.append(labels)
            self.blocks.append((start, np.stack(words)))

    def _of_values(self, values: Matrix) -> Digests:
        words, step = np.empty(values.shape[0], np.uint64), _SLAB_ROWS
        if self._order is not None and isinstance(values, np.ndarray):
            step = min(step, max(1, _SLAB_VALUES // values.shape[1]))
        for rows in Span(0, len(words)).split(step):
            slab = self._in_order(values if rows.size == len(words) else values[rows.slice])
            rough, fine = self._digest(slab)
            words[rows.slice] = digests.of_values(rough, fine, digests.blank_rows(slab, rough))
        return words

    def _in_order(self, values: Matrix) -> Matrix:
        if self._order is None or self._places is None:
            return values
        if isinstance(values, np.ndarray):
            return values.take(self._order, axis=1)
        places = self._places.astype(values.indices.dtype).take(values.indices)
        return type(values)((values.data, places, values.indptr), shape=values.shape)

    def _of_labels(self, member: Member, rows: Span) -> Digests | None:
        if self._labelled is None or self._labelled[0] is not member:
            self._labelled = member, *identity.of_samples(member)
        _, is_time, read = self._labelled
        if read is None:
            return None
        if not is_time:
            return digests.of_labels(digests.of_texts(read(rows)), is_time)
        steps, places = np.divmod(np.arange(*rows), math.prod(member.samples.shape[1:]))
        times = read(Span(int(steps[0]), int(steps[-1]) + 1))[steps - steps[0]]
        return digests.of_labels(digests.of_times(times, places), is_time)
