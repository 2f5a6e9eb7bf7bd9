"""Passes over genotypes that leave them packed. Each gives what a pass over rows of floats would.

Files have a row of calls for each variant, so most of these go by blocks of variants. The others
take a strip of people at a time, and for each strip go through all the variants.
"""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import numpy as np

from streampca.data.arrays import StoredArray
from streampca.data.calls import GAP, Calls
from streampca.data.data import Data
from streampca.engine.planning import Capacity, Cost, PassPlan, plan_pass
from streampca.engine.reduction import Reduction
from streampca.loops import IS_COMPILED, loops
from streampca.numerics import genotypes
from streampca.numerics.genotypes import Coding
from streampca.numerics.projection import Projection
from streampca.numerics.tally import Tally
from streampca.numerics.tiles import BadValue, Dense, Tile
from streampca.reductions.extent import Extent
from streampca.reductions.rows import Watch, locating
from streampca.reductions.writing import WritingReduction
from streampca.types import FLOAT64, Array, DType, Floats, Indices, Layout, Segment, Span, ceil_div

if TYPE_CHECKING:
    from streampca.steps.preparation import Preparation

T = TypeVar("T")
Pieces: TypeAlias = list[tuple[int, Array]]
"""Results with a row for each variant of a block, and where each block begins."""

_BLOCK_BYTES, _BLOCK_VARIANTS = 2**24, (512, 2048)  # fewer would not repay their tables
_STRIP_PEOPLE = 2**15  # fewer would take a read for every page of the file
_HALVED_FROM = 2**12
_LINE_BYTES = 64  # of factors, which the loops take at the price of one
_LOOP_BYTES = 2**23
_BYTE_SECONDS = 8e-10 if IS_COMPILED else 1e-8  # of one product with a line of factors


def calls_of(samples: Data, preparation: "Preparation | None" = None) -> Calls | None:
    """The samples as packed calls, if they are such and the preparation at most fills gaps."""
    is_plain = preparation is None or preparation.only_treats_gaps
    has_more = samples.weights or samples.covariates
    return samples.source.calls if is_plain and not has_more else None


def coding_for(preparation: "Preparation", origin: Floats, multiplier: Floats) -> Coding:
    """For a fit, whose survey has shown that no gap is left without a fill."""
    return Coding(np.nan_to_num(preparation.fills()), origin, multiplier)


@dataclass(frozen=True)
class _CallReduction(Reduction[T]):
    """Over the variants that the preparation keeps."""

    name: str
    samples: Data
    preparation: "Preparation"

    @property
    def calls(self) -> Calls:
        return _kept(self.samples, self.preparation.columns)

    def inputs(self, spans: list[Span]) -> list[StoredArray]:
        return [array for member in self.samples.members for array in member.arrays]


class _ByVariants(_CallReduction[T]):
    """A pass over packed calls whose lines are the variants."""

    @abstractmethod
    def cost(self, row_bytes: int, width: int) -> Cost:
        """The memory and time that the pass takes, beside reading. `plan` sets `tile_lines`."""

    def plan(self, capacity: Capacity) -> PassPlan:
        calls = self.calls
        cost = self.cost(calls.row_bytes, calls.shape[1])
        indices = 16 * (calls.shape[0] + calls.shape[1] * len(calls.cohorts))
        working = cost.worker_bytes + indices + _LOOP_BYTES
        cost = replace(cost, tile_lines=_block_variants(calls.row_bytes), worker_bytes=working)
        return plan_pass(self.name, calls.packed_layout(), cost, capacity)

    def blocks(self, spans: Iterable[Span], plan: PassPlan) -> Iterator[tuple[Span, Array]]:
        with self.calls.open_packed() as read:
            for variants in plan.blocks.blocks_of(spans):
                yield variants, read(variants)


@dataclass(frozen=True)
class CallCounting(_ByVariants[Any]):
    """Counts the four codes of every variant, and gives what `then` makes of those tallies."""

    then: Callable[[Array], Any]

    @property
    def calls(self) -> Calls:
        return _kept(self.samples, np.arange(self.samples.shape[1]))

    def cost(self, row_bytes: int, width: int) -> Cost:
        return Cost(0, 128, row_bytes * _BYTE_SECONDS / 3, kept_bytes=128 * width)

    def task(self, spans: Iterator[Span], plan: PassPlan) -> Pieces:
        mask = _mask(self.calls)
        return [(v.start, loops.count_calls(block, mask)) for v, block in self.blocks(spans, plan)]

    def merge(self, a: Pieces, b: Pieces) -> Pieces:
        return a + b

    def finish(self, result: Pieces) -> Any:
        return self.then(np.concatenate([rows for _, rows in sorted(result, key=lambda p: p[0])]))


def survey(name: str, samples: Data, preparation: "Preparation") -> CallCounting:
    """The pass for each variant's mean and variance."""
    return CallCounting(name, samples, preparation, partial(_surveyed, samples, preparation))


def _surveyed(samples: Data, preparation: "Preparation", tallies: Array) -> Tally:
    n_people, rule = samples.shape[0], preparation.missing
    columns, gaps = preparation.columns, tallies[:, GAP]
    if rule.refuses:
        suspects = np.union1d(columns, getattr(rule, "absent", columns))
        for column in suspects[(gaps[suspects] > 0) & (gaps[suspects] < n_people)][:1].tolist():
            counts = _kept(samples, np.array([column])).read_rows(Span(0, n_people))
            with locating(samples):
                raise BadValue(int(np.isnan(counts).argmax()), column, rule.problem)
    fills = preparation.fills()
    is_kept = (gaps[columns] == 0) | ~np.isnan(fills)
    moments = genotypes.moments_of(
        tallies[columns[is_kept]], np.nan_to_num(fills[is_kept]), n_people
    )
    return Tally(columns[is_kept], moments, n_people)


@dataclass(frozen=True)
class PersonProducts(_ByVariants[Any]):
    """For rows Q over the people: Q Z, with a row over the variants for each; or else Q Z Zᵀ."""

    dtype: DType
    coding: Coding
    rows: Floats
    goes_back: bool
    kept_bytes: int = 0  # what the solver holds meanwhile

    def cost(self, row_bytes: int, width: int) -> Cost:
        count, lines = len(self.rows), _lines(len(self.rows), self.dtype)
        seconds, by_person = row_bytes * lines * _BYTE_SECONDS, 4 * row_bytes * lines * _LINE_BYTES
        cost = Cost(0, 8 * lines * _LINE_BYTES, 1.5 * seconds, worker_bytes=2 * by_person)
        kept = self.kept_bytes + 8 * self.rows.size
        if not self.goes_back:
            return replace(cost, kept_bytes=kept + 16 * count * width, shared_bytes=24 * width)
        result = 32 * row_bytes * count
        return replace(
            cost,
            line_seconds=2.5 * seconds,
            partial_bytes=result,
            kept_bytes=kept,
            shared_bytes=24 * width,
        )

    def task(self, spans: Iterator[Span], plan: PassPlan) -> Any:
        calls, coding = self.calls, self.coding
        factors = np.zeros((4 * calls.row_bytes, len(self.rows)), self.dtype)
        factors[calls.places] = self.rows.T
        sums = factors.sum(axis=0, dtype=FLOAT64)
        pieces, total = [], np.zeros(factors.shape if self.goes_back else 0)
        for variants, block in self.blocks(spans, plan):
            product = coding.by_variant(block, variants, factors, sums)
            if self.goes_back:
                coding.add_by_person(block, variants, product.astype(self.dtype), total)
            else:
                pieces.append((variants.start, product.copy()))
        return total if self.goes_back else pieces

    def merge(self, a: Any, b: Any) -> Any:
        a += b
        return a

    def finish(self, result: Any) -> Floats:
        if self.goes_back:
            return np.ascontiguousarray(result[self.calls.places].T)
        rows = np.empty((len(self.rows), len(self.preparation.columns)))
        for start, piece in result:
            rows[:, start : start + len(piece)] = piece.T
        return rows


@dataclass(frozen=True)
class VariantProducts(_CallReduction[Floats]):
    """V Zᵀ Z for rows V over the variants. Its lines are the people."""

    dtype: DType
    coding: Coding
    rows: Floats
    kept_bytes: int = 0

    def plan(self, capacity: Capacity) -> PassPlan:
        size = 8 * self.rows.size
        cost = Cost(0, 0, 0.0, size, shared_bytes=size, kept_bytes=self.kept_bytes)
        return _plan_strips(self.name, self.calls, cost, len(self.rows), self.dtype, 2, capacity)

    def task(self, spans: Iterator[Span], plan: PassPlan) -> Floats:
        total = np.zeros(self.rows.shape)
        for _, strip in _strips(self.calls, spans, plan):
            scores = np.zeros((4 * strip.row_bytes, len(self.rows)))
            for variants, block in _blocks(strip):
                directions = self.rows[:, variants.slice].T.astype(self.dtype)
                self.coding.add_by_person(block, variants, directions, scores)
            factors = np.zeros(scores.shape, self.dtype)
            factors[strip.places] = scores[strip.places]
            sums = factors.sum(axis=0, dtype=FLOAT64)
            for variants, block in _blocks(strip):
                total[:, variants.slice] += self.coding.by_variant(block, variants, factors, sums).T
        return total

    def merge(self, a: Floats, b: Floats) -> Floats:
        a += b
        return a


class Projected(Dense):
    """A tile that holds the scores already, and in `per_row` each row's squared `distance`."""


@dataclass(frozen=True)
class CallScoring(WritingReduction):
    """The pass for the scores, whose tiles are `Projected`."""

    projection: Projection | None = None

    def plan(self, capacity: Capacity) -> PassPlan:
        calls, contents = _kept(self.samples, self.preparation.columns), self.contents
        cost = self.cost(Extent.of(self.samples, self.preparation), capacity)
        cost = replace(
            cost,
            tile_line_bytes=8 * contents.row_bytes,
            line_seconds=contents.row_bytes / 1e9,
            worker_bytes=cost.worker_bytes - 48 * self.samples.shape[1],  # no row is unpacked
            shared_bytes=8 * (self.n_products + 12) * self.samples.shape[1],
        )
        return _plan_strips(self.name, calls, cost, self.n_products, self.dtype, 1, capacity)

    def tiles(
        self, spans: Iterable[Span], plan: PassPlan, watch: Watch | None = None
    ) -> Generator[Tile, None, None]:
        projection, columns = self.projection, self.preparation.columns
        assert projection is not None
        coding = Coding(self.preparation.fills(), projection.origin.value, projection.multiplier)
        for people, strip in _strips(_kept(self.samples, columns), spans, plan):
            scores = np.zeros((4 * strip.row_bytes, self.n_products))
            distances, mask, shared = np.zeros((len(scores), 1)), _mask(strip), 0.0
            for variants, block in _blocks(strip):
                directions = projection.directions(variants.slice, np.ones(variants.size))
                coding.add_by_person(block, variants, directions.astype(self.dtype), scores)
                squares = coding.values(variants) ** 2
                if "q" in self.contents.arrays:
                    loops.sum_variants(block, squares, np.ones((variants.size, 1)), distances)
                else:  # only their sum is wanted
                    shared += float(np.nansum(loops.count_calls(block, mask) * squares))
            scores, rows = scores[strip.places], np.arange(*people)
            for row in rows[np.isnan(scores[:, 0])][:1].tolist():  # it has a gap, and no fill
                is_gap = np.isnan(self.samples.source.read_rows(Span(row, row + 1))[0, columns])
                raise BadValue(row, int(columns[is_gap.argmax()]), self.preparation.missing.problem)
            distance = distances[strip.places, 0] + shared / people.size
            yield Projected(
                scores, rows, np.arange(self.n_products), per_row={"distance": distance}
            )


def _kept(samples: Data, columns: Indices) -> Calls:
    calls = samples.source.calls
    assert calls is not None
    return calls if len(columns) == calls.shape[1] else calls.with_variants(columns)


def _mask(calls: Calls) -> Array:
    """A packed row with both bits set for each person."""
    bits = np.zeros((4 * calls.row_bytes, 2), bool)
    bits[calls.places] = True
    return np.packbits(bits, bitorder="little")


def _lines(count: int, dtype: DType) -> int:
    return ceil_div(count * dtype.itemsize, _LINE_BYTES)


def _block_variants(row_bytes: int) -> int:
    return int(np.clip(_BLOCK_BYTES // row_bytes, *_BLOCK_VARIANTS))


def _plan_strips(
    name: str, calls: Calls, cost: Cost, count: int, dtype: DType, sweeps: int, capacity: Capacity
) -> PassPlan:
    """`cost` leaves out the calls, and the `sweeps` products of them with `count` factors."""
    (n_people, width), packed = calls.shape, calls.packed_layout()
    chunk = cost.output[0].step if cost.output else 1
    n_strips = ceil_div(n_people, _STRIP_PEOPLE)
    if n_people >= _HALVED_FROM:
        n_strips += n_strips % 2  # so that two workers finish together
    people = chunk * ceil_div(ceil_div(n_people, n_strips), chunk)
    lines = _lines(count, dtype)
    # A block has the fewest variants for a wide strip, and is small for any other.
    block_bytes = _BLOCK_VARIANTS[0] * packed.line_bytes // n_people + 1
    reading = packed.read_bytes + 2 * min(_BLOCK_BYTES, _BLOCK_VARIANTS[1] * packed.line_bytes)
    seconds = sweeps * width * packed.line_seconds / n_people
    layout = Layout((Segment(n_people, people),), block_bytes, reading, seconds)
    cost = replace(
        cost,
        tile_lines=people,
        tile_line_bytes=cost.tile_line_bytes + 64 + 6 * lines * _LINE_BYTES,
        line_seconds=cost.line_seconds + sweeps * 1.25 * lines * _BYTE_SECONDS * width / 4,
        worker_bytes=cost.worker_bytes + _LOOP_BYTES + 16 * width * len(calls.cohorts),
    )
    return plan_pass(name, layout, cost, capacity)


def _strips(calls: Calls, spans: Iterable[Span], plan: PassPlan) -> Iterator[tuple[Span, Calls]]:
    for people in (people for span in spans for people in span.split_evenly(plan.tile_lines)):
        strip = calls.with_people(np.arange(*people))
        assert strip is not None
        yield people, strip


def _blocks(strip: Calls) -> Iterator[tuple[Span, Array]]:
    with strip.open_packed() as read:
        for variants in Span(0, strip.shape[1]).split(_block_variants(strip.row_bytes)):
            yield variants, read(variants)
