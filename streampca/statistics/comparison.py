"""Which rows of some files repeat earlier rows, proved or in doubt (see docs/pipelines.md).

The files of a ledger lie end to end, and a row is known by its number there. Sorting finds equal
digests. A *shift* lays one file beside an earlier one, so that row r meets row r − shift.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import IntEnum
from typing import TypeAlias

import numpy as np

from streampca.data.repeats import HELD, equal_groups, has_repeats
from streampca.files.scratch import Scratch
from streampca.numerics import digests
from streampca.numerics.digests import LABEL, VALUES, WINDOW, Digests
from streampca.options import Path
from streampca.statistics.ledger import Ledger
from streampca.types import Floats, Indices, Mask, Span

_IN_ORDER = 3  # so many equal rows or names in a row are no accident
_SCATTERED = 5  # so many equal rows here and there may be one
_CHANCE_MARGIN = 4  # times the equal rows that the repeats within files lead one to expect
_MOST_ORIGINS = 8  # earlier places that a row is compared with, beside the first
_EXACT = np.uint64(2**64 - 1)
_SLAB = HELD // 2

Keyed: TypeAlias = Iterator[tuple[Digests, Indices]]  # keys, and their rows
Pairs: TypeAlias = Callable[[], Iterator[tuple[Indices, Indices]]]  # later rows, and earlier ones
Agree: TypeAlias = Callable[[Digests, Digests], Mask]


class State(IntEnum):
    """What is known of a row. A later finding replaces a lesser one."""

    NEW = 0
    PAIRED = 1  # it equals an earlier row, which may be chance; only while that is being judged
    VALUES = 2  # in doubt, as its values repeat
    NAMES = 3
    TIMES = 4
    COUNTED = 5  # proved to be an earlier row


def working_bytes(n_compared: int, n_counted: int) -> int:
    """The memory for comparing so many rows with each other and with the counted ones."""
    return 2 * n_compared + 200 * min(HELD, n_compared + n_counted)


class Comparison:
    """Compares the files of a ledger, from number `first` on, with those before them.

    Files with one `owner` are versions or parts of the same file, and rows that repeat among them
    count. `sides` numbers the statistics that files came from, if they are being merged: files of
    one side have been judged already.
    """

    def __init__(
        self,
        ledger: Ledger,
        first: int,
        owners: Sequence[int],
        scratch: Path | None,
        sides: Sequence[int] | None = None,
    ) -> None:
        self.files, self.spans, self.digests = ledger.files, ledger.spans, ledger.digests
        self.compared = range(first, len(self.files))
        self.owners, self._scratch, self._is_unjudged = np.array(owners), scratch, sides is None
        self._sides = np.arange(len(self.files)) if sides is None else np.array(sides)
        self._edges = np.array([0, *(span.stop for span in self.spans)])
        self.is_timed = self.digests.take(self._edges[:-1])[LABEL] & digests.IS_TIME > 0
        self.state = np.zeros(ledger.n_rows, np.uint8)  # pages that stay zero take no memory
        self.open = list(self.spans)  # of each file, the rows that `run` is to search
        self.found: dict[int, list[Span]] = defaultdict(list)  # of a file, rows that came again
        self.origins: dict[tuple[int, State], dict[int, int]] = defaultdict(dict)
        self.retimed: set[tuple[int, int]] = set()  # files with another's values, at other times
        self._tried: dict[tuple[int, int, int], Span | None] = {}

    def run(self) -> None:
        if self.is_timed[self.compared.start :].any():
            self._compare_times()
        if len(set(self.owners.tolist())) < 2:
            return
        is_fine = {self._is_fine(rows) for rows in self.spans}
        bits = digests.ROUNDED if len(is_fine) > 1 else _EXACT
        varied = (
            words[VALUES][words[VALUES] & digests.IS_BLANK == 0] & bits
            for _, words in self._slabs(n_words=1)
        )
        if has_repeats(varied, len(self.state), self._scratch):
            for each in sorted({bits, _EXACT}):
                windows = (keys for keys, _ in self._windows(each))
                if has_repeats(windows, len(self.state), self._scratch):
                    self._compare_windows(each)
            self._compare_rows(bits)
        self._compare_names()

    def file_at(self, rows: Indices) -> Indices:
        return np.searchsorted(self._edges, rows, "right") - 1

    def repeats(self, rows: Span, shift: int, names_matter: bool = True) -> bool:
        """Whether all these rows are the same as the rows `shift` before them."""
        read = self.digests.read
        return all(
            digests.are_same_rows(read(slab), read(slab.shifted(-shift)), names_matter).all()
            for slab in _growing(rows)
        )

    def is_varied(self, file: int, least: int = WINDOW) -> bool:
        """Whether so many of its rows differ from the one before."""
        count = 1
        for slab in _growing(self.spans[file]):
            words = self.digests.read(Span(slab.start - 1, slab.stop).overlap(self.spans[file]), 1)
            if (count := count + int(np.count_nonzero(np.diff(words)))) >= least:
                return True
        return False

    def mark(self, file: int, rows: Span, origin: int, shift: int, state: State) -> None:
        """Record what these rows of a file are, by comparison with those of `origin`."""
        np.maximum(self.state[rows.slice], np.uint8(state), out=self.state[rows.slice])
        self.origins[file, state].setdefault(origin, rows.start - shift)
        if state == State.COUNTED:
            self.found[origin].append(rows.shifted(-shift))

    def count(self, file: int, state: State) -> int:
        slabs = self.spans[file].split(HELD)
        return sum(int(np.count_nonzero(self.state[slab.slice] == state)) for slab in slabs)

    def findings(self, least: State, most: State) -> Iterator[tuple[int, int, str]]:
        """For files with rows in these states: the file, an origin, and a sentence."""
        for (file, state), origins in sorted(self.origins.items()):
            if not (least <= state <= most and (count := self.count(file, state))):
                continue
            (origin, row), rows = next(iter(origins.items())), self.spans[file]
            first = int(np.argmax(self.state[rows.slice] == state))
            is_stretch = (self.state[rows.slice][first : first + count] == state).all()
            first += self.files[file].first
            own, theirs = f"{count:,} rows, from row {first:,} on,", self.files[origin].path
            if count == 1:
                own = f"row {first:,}"
            elif is_stretch:
                own = f"rows {first:,} to {first + count - 1:,}"
            if len(origins) > 1:
                theirs += " and other files"
            elif count == 1:
                row += self.files[origin].first - self.spans[origin].start
                theirs = f"row {row:,} of {theirs}"
            what = state.name.lower()
            if state == State.COUNTED:
                what = "times" if self.is_timed[[file, origin]].all() else "values"
            yield (
                file,
                origin,
                f"{what} in {own} of {self.files[file].path} repeat those in {theirs}",
            )

    def _compare_times(self) -> None:
        """A time that comes again is the same row, or else a doubt."""
        for groups, rows in self._groups(self._labels(are_times=True)):
            for later, earlier in self._pairs(groups, rows, within_files=True):
                is_same = digests.are_same_rows(
                    self.digests.take(later), self.digests.take(earlier)
                )
                is_same &= self.file_at(later) != self.file_at(earlier)
                self._mark_pairs(later[is_same], earlier[is_same], State.COUNTED)
                self._mark_pairs(later[~is_same], earlier[~is_same], State.TIMES)

    def _compare_windows(self, bits: np.uint64) -> None:
        """32 varied rows in the same order: a proof if the files agree wherever they then meet."""
        for groups, rows in self._groups(self._windows(bits)):
            for later, earlier in self._pairs(groups, rows):
                for line in self._lines(later, earlier):
                    if shared := self._shared(*line):
                        self.mark(line[0], shared, line[1], line[2], State.COUNTED)
                is_new = self.state[later] == State.NEW
                later, earlier = later[is_new], earlier[is_new]
                files, origins = self.file_at(later), self.file_at(earlier)
                by_time = self.is_timed[files] & self.is_timed[origins]
                self.retimed.update(zip(files[by_time], origins[by_time], strict=True))
                for at in np.flatnonzero(~by_time):
                    if self.state[later[at]] == State.NEW:
                        self._doubt_around(int(later[at]), int(later[at] - earlier[at]))

    def _doubt_around(self, row: int, shift: int) -> None:
        """The rows on either side of this one, as far as their values repeat."""
        file, origin = self.file_at(np.array([row, row - shift])).tolist()
        side = self.open[file].overlap(self.spans[origin].shifted(shift))

        def reach(most: int, direction: int, start: int) -> int:
            for steps in _growing(Span(0, most)):
                rows = start + direction * np.arange(*steps)
                is_same = digests.have_same_values(*map(self.digests.take, (rows, rows - shift)))
                if not is_same.all():
                    return steps.start + int(np.argmin(is_same))
            return most

        rows = Span(
            row - reach(row - side.start, -1, row - 1), row + reach(side.stop - row, 1, row)
        )
        if rows.size >= WINDOW:
            self.mark(file, rows, origin, shift, State.VALUES)

    def _compare_rows(self, bits: np.uint64) -> None:
        """Fewer rows, or rows in another order, are judged against the repeats within files."""
        pairs, n_recurring = self._telling(self._rows(bits), digests.have_same_values)
        sizes = np.diff(self._edges).astype(float)
        by_chance = 2 * sizes * self._edges[:-1] * n_recurring / (sizes @ sizes)
        allowed = _CHANCE_MARGIN * by_chance

        self._line_up_ends(pairs, allowed, is_quiet=not n_recurring)
        counts, in_order = self._tally(pairs, digests.have_same_values)
        totals = Counter[int]()
        for (file, _), count in counts.items():
            totals[file] += count
        doubted = {pair for pair in counts if totals[pair[0]] > _SCATTERED + allowed[pair[0]]}
        doubted |= {pair for pair in self._mostly_shared(counts) if counts[pair] >= WINDOW}
        self._doubt_pairs(pairs, doubted | in_order, State.VALUES)

    def _line_up_ends(self, pairs: Pairs, allowed: Floats, is_quiet: bool) -> None:
        """Small files and short overlaps. One or two rows are a doubt where no others recur."""
        hits = Counter[tuple[int, int, int]]()
        for later, earlier in pairs():
            is_near = self._is_near_end(later) | self._is_near_end(earlier)
            hits.update(self._lines(later[is_near], earlier[is_near]))
        lined_up = {line: shared for line in hits if (shared := self._shared(*line))}
        totals = Counter[int]()
        for (file, _), count in {(k[0], rows): hits[k] for k, rows in lined_up.items()}.items():
            totals[file] += count
        for (file, origin, shift), shared in lined_up.items():
            if hits[file, origin, shift] >= _IN_ORDER or totals[file] >= _IN_ORDER + allowed[file]:
                self.mark(file, shared, origin, shift, State.COUNTED)
            elif is_quiet:
                self.mark(file, shared, origin, shift, State.VALUES)

    def _compare_names(self) -> None:
        """Names that come again are the same rows, a doubt, or barcodes that collide."""

        def have_same_label(a: Digests, b: Digests) -> Mask:
            return np.asarray(a[LABEL] == b[LABEL])

        pairs, _ = self._telling(self._labels(are_times=False), have_same_label)
        for later, earlier in pairs():
            a, b = self.digests.take(later), self.digests.take(earlier)
            is_same = digests.are_same_rows(a, b) & (a[VALUES] & digests.IS_BLANK == 0)
            self._mark_pairs(later[is_same], earlier[is_same], State.COUNTED)
        counts, in_order = self._tally(pairs, have_same_label)
        self._doubt_pairs(pairs, self._mostly_shared(counts) | in_order, State.NAMES)

    def _mostly_shared(self, counts: Counter[tuple[int, int]]) -> set[tuple[int, int]]:
        """The files and origins that share at least half of the smaller one."""
        sizes = np.diff(self._edges)
        return {pair for pair, count in counts.items() if 2 * count >= sizes[list(pair)].min()}

    def _telling(self, keyed: Keyed, agree: Agree) -> tuple[Pairs, int]:
        """Pairs of rows with a key that no file has twice; and how often a file has one twice."""
        spool, kept, n_recurring = Scratch(self._scratch), [], 0
        for groups, rows in self._groups(map(_without_runs, keyed)):
            recurs = (np.diff(groups) == 0) & (np.diff(self.owners[self.file_at(rows)]) == 0)
            n_recurring += int(np.count_nonzero(recurs))
            is_telling = ~np.isin(groups, groups[1:][recurs])
            for later, earlier in self._pairs(groups[is_telling], rows[is_telling]):
                by_time = self.is_timed[self.file_at(later)] & self.is_timed[self.file_at(earlier)]
                is_kept = ~by_time & agree(*map(self.digests.take, (later, earlier)))
                kept.append(spool.keep(np.stack([later[is_kept], earlier[is_kept]])))
        return lambda: ((both[0], both[1]) for both in kept), n_recurring

    def _tally(
        self,
        pairs: Pairs,
        agree: Agree,
    ) -> tuple[Counter[tuple[int, int]], set[tuple[int, int]]]:
        """How many new rows each file shares with each origin, and where three are in order."""
        counts, in_order = Counter[tuple[int, int]](), set[tuple[int, int]]()
        for later, earlier in pairs():
            is_new = self.state[later] == State.NEW
            counts.update(self._file_pairs(later[is_new], earlier[is_new]))
            self.state[later[is_new]] = State.PAIRED
        for later, earlier in pairs():
            for step in range(_IN_ORDER):
                fits = later + step < len(self.state)
                fits[fits] = self.state[later[fits] + step] == State.PAIRED
                later, earlier = later[fits], earlier[fits]
                fits = agree(*map(self.digests.take, (later + step, earlier + step)))
                later, earlier = later[fits], earlier[fits]
            in_order.update(self._file_pairs(later, earlier))
        return counts, in_order

    def _doubt_pairs(
        self,
        pairs: Pairs,
        doubted: set[tuple[int, int]],
        state: State,
    ) -> None:
        """Mark the rows that these files share with these origins, and clear the other pairs."""
        codes = [file * len(self.files) + origin for file, origin in doubted]
        for later, earlier in pairs():
            self.state[later[self.state[later] == State.PAIRED]] = State.NEW
            chosen = np.isin(self.file_at(later) * len(self.files) + self.file_at(earlier), codes)
            self._mark_pairs(later[chosen], earlier[chosen], state)

    def _mark_pairs(self, later: Indices, earlier: Indices, state: State) -> None:
        is_news = self.state[later] < state
        later, earlier = later[is_news], earlier[is_news]
        self.state[later] = state
        files, origins = self.file_at(later), self.file_at(earlier)
        for at in np.unique(files * len(self.files) + origins, return_index=True)[1]:
            self.origins[int(files[at]), state].setdefault(int(origins[at]), int(earlier[at]))

    def _shared(self, file: int, origin: int, shift: int) -> Span | None:
        """The rows that the file has beside the origin at this shift, if they are all the same."""
        if (file, origin, shift) not in self._tried:
            rows = self.open[file].overlap(self.spans[origin].shifted(shift))
            self._tried[file, origin, shift] = rows if self.repeats(rows, shift) else None
        return self._tried[file, origin, shift]

    def _file_pairs(self, later: Indices, earlier: Indices) -> dict[tuple[int, int], int]:
        """How many pairs there are for each file and origin."""
        codes = self.file_at(later) * len(self.files) + self.file_at(earlier)
        codes, counts = np.unique(codes, return_counts=True)
        return {divmod(int(c), len(self.files)): int(n) for c, n in zip(codes, counts, strict=True)}

    def _lines(self, later: Indices, earlier: Indices) -> dict[tuple[int, int, int], int]:
        """How many pairs there are for each file, origin and shift."""
        table = np.stack([self.file_at(later), self.file_at(earlier), later - earlier])
        table = table.take(np.lexsort(table), axis=1)
        firsts = np.flatnonzero(np.diff(table, prepend=-1).any(axis=0))
        counts = np.diff(firsts, append=len(later)).tolist()
        return dict(zip(map(tuple, table[:, firsts].T.tolist()), counts, strict=True))

    def _pairs(
        self, groups: Indices, rows: Indices, within_files: bool = False
    ) -> Iterator[tuple[Indices, Indices]]:
        """Each compared row, with the nearest earlier rows of its group and with the first."""
        files, at = self.file_at(rows), np.arange(len(rows))
        firsts = np.maximum.accumulate(np.where(np.diff(groups, prepend=-1) > 0, at, 0))
        at = at[files >= self.compared.start]
        for lag in range(1, _MOST_ORIGINS + 2):
            if not (at := at[at - lag >= firsts[at]]).size:
                return
            other = at - lag if lag <= _MOST_ORIGINS else firsts[at]
            is_kept = self._sides[files[at]] != self._sides[files[other]]
            if not within_files:
                is_kept &= self.owners[files[at]] != self.owners[files[other]]
            elif self._is_unjudged:
                is_kept |= files[at] == files[other]
            yield rows[at[is_kept]], rows[other[is_kept]]

    def _is_near_end(self, rows: Indices) -> Mask:
        files = self.file_at(rows)
        starts = np.array([span.start for span in self.open])[files]
        return np.asarray((rows - starts < WINDOW) | (self._edges[files + 1] - rows <= WINDOW))

    def _is_fine(self, rows: Span) -> bool:
        slabs = (self.digests.read(slab, 1) for slab in _growing(rows))
        return any((words & digests.IS_FINE).any() for words in slabs)

    def _groups(self, keyed: Keyed) -> Iterator[tuple[Indices, Indices]]:
        return equal_groups(keyed, len(self.state), self._scratch)

    def _slabs(self, n_words: int) -> Iterator[tuple[Span, Digests]]:
        for slab in (slab for rows in self.open for slab in rows.split(_SLAB)):
            yield slab, self.digests.read(slab, n_words)

    def _rows(self, bits: np.uint64) -> Keyed:
        for slab, (words,) in self._slabs(n_words=1):
            is_kept = (words & digests.IS_BLANK == 0) & (self.state[slab.slice] < State.COUNTED)
            yield words[is_kept] & bits, np.flatnonzero(is_kept) + slab.start

    def _labels(self, are_times: bool) -> Keyed:
        for slab, (_, labels) in self._slabs(n_words=2):
            if labels.any():
                is_kept = (labels > 0) & ((labels & digests.IS_TIME > 0) == are_times)
                yield labels[is_kept], np.flatnonzero(is_kept) + slab.start

    def _windows(self, bits: np.uint64) -> Keyed:
        """The digest of every 32 runs of equal rows, but for patterns that soon repeat."""
        for rows in self.open:
            words, starts = np.empty(0, np.uint64), np.empty(0, np.int64)
            for slab in rows.split(_SLAB):
                words = np.append(words[-WINDOW:], self.digests.read(slab, 1)[0] & bits)
                starts = np.append(starts[-WINDOW:], np.arange(*slab))
                begins = np.append(True, words[1:] != words[:-1])
                words, starts = words[begins], starts[begins]
                lengths = np.diff(starts, append=slab.stop)
                whole = len(words) - (slab.stop < rows.stop)  # the last run may go on
                if whole >= WINDOW:
                    keys = digests.of_windows(words[:whole], lengths[:whole])
                    is_kept = ~np.isin(keys, _periodic(keys))
                    yield keys[is_kept], starts[: len(keys)][is_kept]


def _periodic(keys: Digests) -> Digests:
    if np.diff(np.sort(keys)).all():
        return keys[:0]
    soon_again = [keys[lag:][keys[lag:] == keys[:-lag]] for lag in range(1, WINDOW)]
    return np.unique(np.concatenate([np.unique(each) for each in soon_again]))


def _without_runs(keyed: tuple[Digests, Indices]) -> tuple[Digests, Indices]:
    """With at most two places for each key, which is enough to show that it recurs."""
    keys, rows = keyed
    order = np.argsort(keys)
    is_kept = np.ones(len(keys), bool)
    is_kept[order[2:]] = keys[order[2:]] != keys[order[:-2]]
    return keys[is_kept], rows[is_kept]


def _growing(rows: Span) -> Iterator[Span]:
    """Slabs that begin small, for a search that often ends early."""
    start, step = rows.start, 2 * WINDOW
    while start < rows.stop:
        yield Span(start, min(start + step, rows.stop))
        start, step = start + step, min(8 * step, _SLAB)
