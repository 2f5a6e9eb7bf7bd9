"""Sketching the rows of files as they are read, beside the scatter pass or in a pass of its own."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace

import numpy as np

from streampca.data import identity
from streampca.data.data import Data, Member
from streampca.engine.planning import Cost, PassPlan
from streampca.numerics import digests, sketch
from streampca.numerics.digests import Digester, Digests
from streampca.numerics.sketch import Kind, Sketch
from streampca.numerics.tally import Tally
from streampca.reductions.rows import RowReduction
from streampca.reductions.tallying import TallyAccumulator, TallyReduction
from streampca.types import FLOAT32, Array, Floats, Indices, Mask, Matrix, Span, union

_SLAB_ROWS = 2**14
_HALVED_ROWS, _PROBED_ROWS = 4, 256
_TABLE_BITS = 18
_TALLY_FIELDS = [each.name for each in fields(Tally)]


@dataclass(frozen=True)
class Marking:
    """How rows are sketched."""

    edges: Indices  # of the runs, among the rows of all inputs
    level: int
    wanted: Digests  # keys that are marked wherever they lie, in ascending order
    sketch_bytes: int  # of all that is sketched, with what it is compared to

    @classmethod
    def of(cls, samples: Data, spans: list[Span], level: int) -> "Marking":
        """Runs end where files and these spans do."""
        starts, pieces = samples.source.starts, (p for s in spans for p in samples.source.split(s))
        sizes = [own.size for index, own in pieces if samples.members[index].location]
        edges = np.union1d(starts, np.array(spans, np.int64).ravel())
        size = sketch.size_bytes(sum(sizes), len(sizes), level)
        return cls(edges, level, np.empty(0, np.uint64), size)

    def joined(self, parts: list[Sketch]) -> Sketch:
        return Sketch.joined(parts).tidied(self.edges, self.level)

    def added_to(self, cost: Cost, samples: Data) -> Cost:
        """The sketches of a round's tasks add up to one, and sorting that takes a few more."""
        if not self.sketch_bytes:
            return cost
        scratch = digests.scratch_bytes(samples.shape[1]) + 160 * min(_SLAB_ROWS, samples.shape[0])
        return replace(
            cost,
            line_seconds=cost.line_seconds + 2e-8,
            worker_bytes=cost.worker_bytes + scratch,
            shared_bytes=cost.shared_bytes + 4 * self.sketch_bytes,
        )


@dataclass(frozen=True)
class Marked(Tally):
    """A tally, and a sketch of its rows. A checkpoint of version 1 holds the tally alone."""

    sketch: Sketch = field(default_factory=Sketch)
    covered: Indices = field(default_factory=lambda: np.empty((0, 2), np.int64))
    # Names go to fields by position, so those that a tally does not store need one too.
    STORED = (*Tally.STORED, *_TALLY_FIELDS[len(Tally.STORED) :], "sketch", "covered")  # type: ignore[assignment]

    @property
    def tally(self) -> Tally:
        return Tally(**{name: getattr(self, name) for name in _TALLY_FIELDS})

    @property
    def spans(self) -> list[Span]:
        """The rows that the sketch is of."""
        return [Span(*pair) for pair in self.covered.tolist()]

    @classmethod
    def of(cls, tally: Tally, rows: Sketch, spans: list[Span]) -> "Marked":
        covered = np.array(union(spans), np.int64).reshape(-1, 2)
        return cls(**vars(tally), sketch=rows, covered=covered)


@dataclass(frozen=True)
class MarkingReduction(RowReduction[Marked]):
    """With `tallying`, it does that pass too, on the same blocks."""

    marking: Marking
    tallying: TallyReduction | None = None
    result_type = Marked

    def run(self, spans: Iterator[Span], plan: PassPlan) -> Marked:
        marker, job = _Marker(self.samples, self.marking), self.tallying
        total = job and TallyAccumulator(job.preparation, job.is_survey, plan.threads)
        with self.tiles(spans, plan, watch=marker.add) as tiles:
            for tile in tiles:
                if total:
                    total.add(tile)
        tally = total.result() if total else Tally.empty(diagonal=False)
        return Marked.of(tally, marker.result(), marker.spans)

    def merge(self, a: Marked, b: Marked) -> Marked:
        tally = self.tallying.merge(a.tally, b.tally) if self.tallying else a.tally
        return Marked.of(tally, self.marking.joined([a.sketch, b.sketch]), a.spans + b.spans)


class _Marker:
    """Builds one task's sketch."""

    def __init__(self, samples: Data, marking: Marking) -> None:
        self._samples, self._marking = samples, marking
        self._digest = Digester(samples.shape[1])
        self._labelled: tuple[Member, Kind, Callable[[Span], Array] | None] | None = None
        self._pieces, self._room = list[Sketch](), _SLAB_ROWS
        self._may_be_wanted = np.zeros(2**_TABLE_BITS, bool)
        self._may_be_wanted[_slots(marking.wanted)] = True
        self._last: tuple[int, np.uint64] | None = None  # where the last slab ended, and on what
        self.spans: list[Span] = []

    def add(self, rows: Span, values: Matrix, weights: Floats | None) -> None:
        source, self.spans = self._samples.source, union([*self.spans, rows])
        for index, own in source.split(rows):
            if (member := self._samples.members[index]).location is None:
                continue
            kind, labels = self._labels(member, own)
            for slab in own.split(_SLAB_ROWS):
                at = slab.shifted(source.starts[index])
                part = at.shifted(-rows.start).slice
                self._add_slab(
                    at,
                    values if at == rows else values[part],
                    None if weights is None else weights[part],
                    kind,
                    None if labels is None else labels[slab.shifted(-own.start).slice],
                )
        if sum(len(piece.keys) + 1 for piece in self._pieces) > self._room:
            self._room = 2 * len(self.result().keys) + _SLAB_ROWS

    def result(self) -> Sketch:
        self._pieces = [self._marking.joined(self._pieces)]
        return self._pieces[0]

    def _labels(self, member: Member, rows: Span) -> tuple[Kind, Digests | None]:
        if self._labelled is None or self._labelled[0] is not member:
            is_time, read = identity.of_samples(member)
            self._labelled = member, Kind.TIME if is_time else Kind.NAME, read
        _, kind, read = self._labelled
        digest = digests.of_numbers if kind == Kind.TIME else digests.of_texts
        return kind, None if read is None else digest(read(rows))

    def _add_slab(
        self, at: Span, values: Matrix, weights: Floats | None, kind: Kind, labels: Digests | None
    ) -> None:
        """Of rows in one run."""
        edges, level = self._marking.edges, self._marking.level
        after = int(np.searchsorted(edges, at.start, "right"))
        run = Span(*edges[after - 1 : after + 1].tolist())
        rough, fine = self._digest(values)

        firsts = np.arange(at.start >> level << level, at.stop, 2**level).clip(at.start) - at.start
        summed = rough
        if weights is not None:
            weighed = digests.mixed(rough + digests.of_numbers(weights.astype(FLOAT32)))
            summed = np.where(weights == 1, rough, weighed)
        sums = np.zeros((len(firsts), 3), np.uint64)
        for column, each in enumerate([summed, fine, labels]):
            if each is not None:
                np.add.reduceat(each, firsts, out=sums[:, column])

        # A stretch of equal rows is one event, marked where it begins.
        is_new = _is_new(rough, at.start > run.start and self._last == (at.start, rough[0]))
        self._last = at.stop, rough[-1]
        rows = np.flatnonzero(is_new & self._may_be_marked(at, run, rough))
        found = [
            (rows, _row_keys(values, rows, rough[rows])),
            self._halved(at, run, values, is_new),
        ]
        if labels is not None:
            rows = np.flatnonzero((labels > 0) & self._may_be_marked(at, run, labels))
            found.append((rows, kind.keyed(labels[rows])))
        elif not _is_continuous(values):
            starts, windows = _windows(rough + fine)
            chosen = np.flatnonzero(self._may_be_marked(at, run, windows))
            found.append((starts[chosen], Kind.WINDOW.keyed(windows[chosen])))
        rows, keys = (np.concatenate(column) for column in zip(*found, strict=True))
        keep = sketch.is_marked(keys, rows + at.start, edges, level)
        keep |= _is_in(keys, self._marking.wanted)
        self._pieces.append(Sketch(firsts, sums, rows[keep], keys[keep]).shifted(at.start))

    def _may_be_marked(self, at: Span, run: Span, keys: Digests) -> Mask:
        """A quick sieve, which most rows do not pass."""
        inset = min(at.start - run.start, run.stop - at.stop)
        bound = max(sketch.sampled_below(self._marking.level), sketch.bound_near_edge(inset))
        passes: Mask = keys <= bound
        if self._marking.wanted.size:
            passes |= self._may_be_wanted.take(_slots(keys))
        return passes

    def _halved(self, at: Span, run: Span, values: Matrix, is_new: Mask) -> tuple[Indices, Digests]:
        """Rounding to float16 is slow, and a few rows are enough to notice such a copy."""
        steps = np.arange(_HALVED_ROWS)
        rows = np.union1d(run.start + steps, run.stop - 1 - steps) - at.start
        rows = rows[(rows >= 0) & (rows < at.size) & isinstance(values, np.ndarray)]
        if not (rows := rows[is_new[rows]]).size:
            return rows, np.empty(0, np.uint64)
        rough, _ = self._digest(halved := values[rows].astype(np.float16))
        keep = sketch.kinds_of(_row_keys(halved, np.arange(len(rows)), rough)) == Kind.ROW
        return rows[keep], Kind.HALF.keyed(rough[keep])


def _is_new(digests: Digests, goes_on: bool = False) -> Mask:
    return np.concatenate([[not goes_on], digests[1:] != digests[:-1]])


def _row_keys(values: Matrix, rows: Indices, rough: Digests) -> Digests:
    is_blank = rough == 0
    if isinstance(values, np.ndarray) and values.shape[1] > 1:
        first, last = values[rows, 0], values[rows, -1]
        unsure = np.flatnonzero(~is_blank & ((first == last) | (first != first)))
        for some in np.array_split(unsure, 1 + unsure.size * values.shape[1] // 2**18):
            whole, first = values[rows[some]], values[rows[some], :1]
            is_blank[some] = ((whole == first) | ((whole != whole) & (first != first))).all(axis=1)
    return np.where(is_blank, Kind.BLANK.keyed(rough), Kind.ROW.keyed(rough))


def _is_continuous(values: Matrix) -> bool:
    """Whether several columns take so many values that no two rows will be equal by chance."""
    if not isinstance(values, np.ndarray) or len(values) < _PROBED_ROWS:
        return False
    step = len(values) // _PROBED_ROWS, -(-values.shape[1] // 8)
    probe = np.sort(values[:: step[0], :: step[1]][:_PROBED_ROWS].astype(FLOAT32), axis=0)
    return bool((probe[1:] > probe[:-1]).all(axis=0).sum() >= 3)


def _windows(rows: Digests) -> tuple[Indices, Digests]:
    """Of stretches of equal rows, with their lengths. The first and the last may be cut short."""
    starts = np.flatnonzero(_is_new(rows))[1:]
    lengths = np.diff(starts).astype(np.uint64)
    return starts, digests.of_windows(rows[starts[:-1]] * (2 * lengths + 1) + lengths)


def _slots(keys: Digests) -> Indices:
    return (keys >> 64 - _TABLE_BITS).view(np.int64)


def _is_in(keys: Digests, ascending: Digests) -> Mask:
    return np.searchsorted(ascending, keys, "right") > np.searchsorted(ascending, keys)
