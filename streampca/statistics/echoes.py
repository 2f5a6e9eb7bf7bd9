"""Finding rows of a tape that repeat earlier ones more than chance explains.

Data may hold equal rows in their own right. So one equal row says little; several in the same order
do, and so do more equal rows between two files than the repeats within them lead one to expect.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from streampca.numerics import sketch
from streampca.numerics.sketch import Kind
from streampca.statistics.tape import Tape
from streampca.types import Indices, Mask, Span

STRONG = 3.0  # rows in the same order, if each occurs only once on either side
_RECURRING_WEIGHT = 0.25  # of a row that occurs more often
_MANY_SCATTERED = 6  # in data that repeat nothing else
_BY_CHANCE = 1e-4
_LONGEST_GAP = 4  # between marks, in cells
_NOUNS = {Kind.TIME: "times", Kind.NAME: "names"}


class Echo(NamedTuple):
    """Marks of one run that are also marks of an earlier one."""

    kind: Kind
    run: int
    origin: int
    rows: Span  # all that the two runs have side by side, once the marks are lined up
    marked: Span  # from the first of the marks to the last
    shift: int | None  # from the origin's rows to these; None if the marks are in no order
    weight: float

    @property
    def is_notable(self) -> bool:
        return self.weight >= STRONG or self.shift is None

    def is_overruled(self, tape: Tape) -> bool:
        """Where both have times, those decide."""
        labels = tape.labels[[self.run, self.origin]]
        return self.kind != Kind.TIME and bool((labels == Kind.TIME).all())

    def is_evidence(self, tape: Tape) -> bool:
        is_few = self.shift is None and self.weight < STRONG
        return not (is_few or self.is_overruled(tape))

    def describe(self, tape: Tape) -> str:
        what = _NOUNS.get(self.kind, "values")
        if self.shift is None:
            paths = tape.runs[self.run].path, tape.runs[self.origin].path
            return f"some rows of {paths[0]} have the {what} of rows of {paths[1]}"
        earlier = self.rows.shifted(-self.shift)
        return f"{what} in {tape.describe(self.rows)} repeat those in {tape.describe(earlier)}"


def notices_on(tape: Tape, found: Sequence[Echo]) -> list[str]:
    """For echoes whose rows are counted all the same."""
    ranked = sorted(found, key=lambda echo: (echo.shift is not None, echo.rows.size))
    runs = {echo.run: echo for echo in ranked if echo.is_notable}
    texts = [f"{echo.describe(tape)}; both are counted" for echo in list(runs.values())[:3]]
    return texts + [f"{len(runs) - 3:,} more files repeat rows of others"] * (len(runs) > 3)


def find(tape: Tape, sides: Indices, settled: Sequence[Span] = ()) -> list[Echo]:
    """Between runs on different sides, which ascend. `settled` rows are passed over."""
    rows, keys = tape.sketch.rows, tape.sketch.keys
    is_open = np.searchsorted(np.ravel(settled), rows, "right") % 2 == 0
    kinds, found = sketch.kinds_of(keys), list[Echo]()
    for kind in (kind for kind in Kind if kind != Kind.BLANK):
        chosen = np.flatnonzero(is_open & (kinds == kind))
        chosen = chosen[np.argsort(keys[chosen], kind="stable")]
        repeats = keys[chosen[1:]] == keys[chosen[:-1]]
        if repeats.any():
            chosen = chosen[np.append(repeats, False) | np.append(False, repeats)]
            pairs = _Pairs(tape, sides, chosen)
            found += pairs.in_order(kind)
            found += pairs.scattered() if kind == Kind.ROW else ()
    return found


class _Pairs:
    """Each mark that repeats one on an earlier side, with the first of those."""

    def __init__(self, tape: Tape, sides: Indices, marks: Indices) -> None:
        """The marks are in order of key and then of row, and no key is alone."""
        rows, keys = tape.sketch.rows[marks], tape.sketch.keys[marks]
        runs, is_first = tape.run_at(rows), np.append(True, keys[1:] != keys[:-1])
        first = np.flatnonzero(is_first)[np.cumsum(is_first) - 1]
        twice = ~is_first[1:] & (runs[1:] == runs[:-1])
        recurs = np.append(twice, False) | np.append(False, twice)
        is_single = ~recurs & (sides[runs[first + 1]] != sides[runs[first]])
        later = np.flatnonzero(sides[runs] != sides[runs[first]])
        later = later[np.argsort(rows[later], kind="stable")]

        self._tape, self._runs, self._origins = tape, runs[later], runs[first[later]]
        self._rows = rows[later]
        self._shifts, self._is_single = rows[later] - rows[first[later]], is_single[later]
        # Only marks that are sampled everywhere give a fair count.
        is_second = (np.arange(len(rows)) == first + 1) & (keys <= sketch.sampled_below(tape.level))
        self._is_news: Mask = (is_second & is_single)[later]
        self._seconds = np.bincount(runs[is_second], minlength=len(tape.runs))
        self._is_quiet = bool(is_single[~is_first].all())  # nothing repeats within a side

    def in_order(self, kind: Kind) -> Iterator[Echo]:
        if not self._runs.size:
            return
        lines = np.array([self._runs, self._origins, self._shifts])
        firsts = np.flatnonzero(np.append(True, np.diff(lines).any(axis=0)))
        counts = np.diff(firsts, append=len(self._runs))
        weights = np.add.reduceat(np.where(self._is_single, 1, _RECURRING_WEIGHT), firsts)
        runs, origins, shifts = lines[:, firsts]
        edges, level = self._tape.edges, self._tape.level
        starts = np.maximum(edges[runs], edges[origins] + shifts)
        stops = np.minimum(edges[runs + 1], edges[origins + 1] + shifts)

        # Fewer marks will do where the runs have no room side by side for more.
        reach = _LONGEST_GAP * 2**level if level and self._is_quiet else 1
        is_all = (counts * reach >= stops - starts) & ((weights == counts) | (counts >= STRONG))
        weights = weights * (STRONG / _RECURRING_WEIGHT if kind == Kind.TIME else 1)
        least = 2 if self._is_quiet and kind == Kind.ROW else STRONG
        is_echo = (weights >= least) | (is_all & (kind not in (Kind.NAME, Kind.HALF)))
        marked = self._rows[firsts], self._rows[firsts + counts - 1] + 1
        table = np.array([runs, origins, shifts, starts, stops, *marked]).T[is_echo].tolist()
        for (run, origin, shift, *ends), weight in zip(table, weights[is_echo], strict=True):
            yield Echo(kind, run, origin, Span(*ends[:2]), Span(*ends[2:]), shift, float(weight))

    def scattered(self) -> Iterator[Echo]:
        """Were the rows dealt out at random, a known share of equal pairs would lie across."""
        runs, origins = self._runs[self._is_news], self._origins[self._is_news]
        edges, repeats = self._tape.edges, np.cumsum(self._seconds)
        for run, at, count in zip(*np.unique(runs, True, False, True), strict=True):
            before, own = float(edges[run]), float(edges[run + 1] - edges[run])
            odds = 2 * (2 * before * own) / (before**2 + own**2)  # twice the fair ones, for drift
            chance = scipy.special.bdtrc(count - 1, repeats[run], odds / (1 + odds))
            is_alone = count == repeats[run]
            is_many = count > 1 and (chance < _BY_CHANCE or (is_alone and count >= _MANY_SCATTERED))
            if is_many or is_alone:
                rows, weight = self._tape.span(run), STRONG if is_many else 1.0
                yield Echo(Kind.ROW, int(run), int(origins[at]), rows, rows, None, weight)
