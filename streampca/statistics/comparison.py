"""The rule by which rows repeat earlier ones, proved or in doubt (see docs/pipelines.md)."""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from streampca.numerics import digests
from streampca.numerics.digests import VALUES, WINDOW
from streampca.options import Path
from streampca.statistics.findings import Findings, State
from streampca.statistics.ledger import growing_slabs
from streampca.statistics.search import Agree, KeptPairs, Search
from streampca.types import Floats, Indices, Mask, Span

_IN_ORDER = 3  # so many equal rows or names in a row are no accident
_SCATTERED = 5  # so many equal rows here and there may be one
_CHANCE_MARGIN = 4  # times the equal rows that the repeats within files lead one to expect
_EXACT = np.uint64(2**64 - 1)

Link: TypeAlias = tuple[int, int]  # a file and an origin
Overlay: TypeAlias = tuple[int, int, int]  # a file, an origin and a shift


def compare(findings: Findings, scratch: Path | None, sides: Sequence[int] | None = None) -> None:
    """Add to the findings all that the rule says of their unexplained rows."""
    _Comparison(findings, Search(findings, scratch, sides)).run()


class _Comparison:
    def __init__(self, findings: Findings, search: Search) -> None:
        self._findings, self._ledger, self._search = findings, findings.ledger, search
        self._state, self._take = findings.state, findings.ledger.digests.take
        self._sizes = np.diff(findings.ledger.edges)
        self._tried: dict[Overlay, Span | None] = {}

    def run(self) -> None:
        ledger = self._ledger
        if ledger.is_timed[self._findings.compared.start :].any():
            self._compare_times()
        if len(set(self._findings.owners.tolist())) < 2:
            return
        self._compare_whole_files()
        # A file that float32 holds may be the rounded copy of one that it does not.
        is_mixed = len({ledger.exceeds_float32(file) for file in range(len(ledger.files))}) > 1
        bits = digests.ROUNDED if is_mixed else _EXACT
        if self._search.has_equal_rows(bits):
            for each in sorted({bits, _EXACT}):
                self._compare_windows(each)
            self._compare_rows(bits)
        self._compare_names()

    def _compare_times(self) -> None:
        """A time that comes again is the same row, if the two files agree at all shared times.

        Otherwise each of those is a doubt: two members of an ensemble may both have a dry day.
        """
        differing, agree_somewhere = set[Link](), False
        for later, earlier in self._search.equal_times():
            is_same = digests.are_same_rows(self._take(later), self._take(earlier))
            is_same &= self._ledger.file_at(later) != self._ledger.file_at(earlier)
            self._findings.mark_pairs(later[~is_same], earlier[~is_same], State.TIMES)
            differing.update(self._links(later[~is_same], earlier[~is_same]))
            agree_somewhere |= bool(is_same.any())
        if not agree_somewhere:
            return
        for later, earlier in self._search.equal_times():
            is_doubt = self._are_among(later, earlier, differing)
            self._findings.mark_pairs(later[is_doubt], earlier[is_doubt], State.TIMES)
            self._findings.mark_pairs(later[~is_doubt], earlier[~is_doubt], State.COUNTED)

    def _compare_whole_files(self) -> None:
        """A copy of a file is at least a doubt, however plain it is, unless it is all one row."""
        ledger, findings = self._ledger, self._findings
        for file in findings.compared:
            if not (findings.unexplained[file].size and ledger.is_varied(file, least=2)):
                continue
            for origin in ledger.lookalikes(file):
                is_open = origin < file and self._search.are_apart(file, origin)
                if is_open and ledger.are_equal(file, origin):
                    findings.mark_file(file, origin, State.VALUES)
                    break

    def _compare_windows(self, bits: np.uint64) -> None:
        """32 varied rows in the same order: a proof if the files agree wherever they then meet."""
        for later, earlier in self._search.equal_windows(bits):
            for file, origin, shift in self._overlays(later, earlier):
                if shared := self._shared(file, origin, shift):
                    self._findings.mark(file, shared, origin, shift, State.COUNTED)
            is_new = self._state[later] == State.NEW
            later, earlier = later[is_new], earlier[is_new]
            by_time = self._ledger.have_times(later, earlier)
            self._findings.retimed.update(self._links(later[by_time], earlier[by_time]))
            for at in np.flatnonzero(~by_time):
                if self._state[later[at]] == State.NEW:
                    self._doubt_around(int(later[at]), int(later[at] - earlier[at]))

    def _doubt_around(self, row: int, shift: int) -> None:
        """Doubt the rows on either side of this one, as far as their values repeat."""
        file, origin = self._ledger.file_at(np.array([row, row - shift])).tolist()
        side = self._beside(file, origin, shift)

        def reach(start: int, direction: int, most: int) -> int:
            for steps in growing_slabs(Span(0, most)):
                rows = start + direction * np.arange(*steps)
                is_same = digests.have_same_values(self._take(rows), self._take(rows - shift))
                if not is_same.all():
                    return steps.start + int(np.argmin(is_same))
            return most

        before, after = reach(row - 1, -1, row - side.start), reach(row, 1, side.stop - row)
        if before + after >= WINDOW:
            self._findings.mark(file, Span(row - before, row + after), origin, shift, State.VALUES)

    def _compare_rows(self, bits: np.uint64) -> None:
        """Fewer rows, or rows in another order, are judged against the repeats within files."""
        pairs, n_recurring = self._search.equal_values(bits)
        sizes = self._sizes.astype(float)
        by_chance = 2 * sizes * self._ledger.edges[:-1] * n_recurring / (sizes @ sizes)
        allowed = _CHANCE_MARGIN * by_chance
        self._line_up_ends(pairs, allowed, is_quiet=not n_recurring)

        counts, totals = self._count_new(pairs), Counter[int]()
        for (file, _), count in counts.items():
            totals[file] += count
        doubted = {link for link in counts if totals[link[0]] > _SCATTERED + allowed[link[0]]}
        doubted |= {link for link in self._half_shared(counts) if counts[link] >= WINDOW}
        doubted |= self._in_order(pairs, digests.have_same_values, _IN_ORDER)
        self._doubt(pairs, doubted, State.VALUES)

    def _line_up_ends(self, pairs: KeptPairs, allowed: Floats, is_quiet: bool) -> None:
        """Prove small files and short overlaps. One or two rows are a doubt if no others recur."""
        hits = Counter[Overlay]()
        for later, earlier in pairs():
            is_near = self._is_near_end(later) | self._is_near_end(earlier)
            hits.update(self._overlays(later[is_near], earlier[is_near]))
        lined_up = {overlay: rows for overlay in hits if (rows := self._shared(*overlay))}
        # Rows that line up with several origins count once.
        distinct = {(overlay[0], rows): hits[overlay] for overlay, rows in lined_up.items()}
        totals = Counter[int]()
        for (file, _), count in distinct.items():
            totals[file] += count
        for (file, origin, shift), rows in lined_up.items():
            if hits[file, origin, shift] >= _IN_ORDER or totals[file] >= _IN_ORDER + allowed[file]:
                self._findings.mark(file, rows, origin, shift, State.COUNTED)
            elif is_quiet:
                self._findings.mark(file, rows, origin, shift, State.VALUES)

    def _compare_names(self) -> None:
        """A name that comes again is the same row, a doubt, or a collision."""
        pairs, files = self._search.equal_names(), self._ledger.files
        doubted = set[Link]()  # one row that two files share shows that their names are no accident
        for later, earlier in pairs():
            a, b = self._take(later), self._take(earlier)
            is_same = digests.are_same_rows(a, b) & (a[VALUES] & digests.IS_BLANK == 0)
            self._findings.mark_pairs(later[is_same], earlier[is_same], State.COUNTED)
            doubted.update(self._links(later[is_same], earlier[is_same]))
        doubted |= self._half_shared(self._count_new(pairs))
        # Barcodes are drawn from one sorted list, so a few do collide in order.
        in_order = self._in_order(pairs, digests.have_same_label, _IN_ORDER)
        doubted |= {link for link in in_order if not any(files[at].has_barcodes for at in link)}
        if in_order - doubted:
            doubted |= self._in_order(pairs, digests.have_same_label, WINDOW)
        self._doubt(pairs, doubted, State.NAMES)

    def _count_new(self, pairs: KeptPairs) -> Counter[Link]:
        """How many new rows each file shares with each origin. They are PAIRED until `_doubt`."""
        counts = Counter[Link]()
        for later, earlier in pairs():
            is_new = self._state[later] == State.NEW
            counts.update(self._links(later[is_new], earlier[is_new]))
            self._state[later[is_new]] = State.PAIRED
        return counts

    def _half_shared(self, counts: Counter[Link]) -> set[Link]:
        """The files and origins that share at least half of the smaller one."""
        return {link for link, count in counts.items() if 2 * count >= self._sizes[[*link]].min()}

    def _in_order(self, pairs: KeptPairs, agree: Agree, length: int) -> set[Link]:
        """The files and origins that have so many PAIRED rows in the same order."""
        links = set[Link]()
        for later, earlier in pairs():
            for step in range(length):
                fits = later + step < len(self._state)
                fits[fits] = self._state[later[fits] + step] == State.PAIRED
                later, earlier = later[fits], earlier[fits]
                fits = agree(self._take(later + step), self._take(earlier + step))
                later, earlier = later[fits], earlier[fits]
            links.update(self._links(later, earlier))
        return links

    def _doubt(self, pairs: KeptPairs, doubted: set[Link], state: State) -> None:
        """Mark the rows that these files share with these origins. The others are new again."""
        for later, earlier in pairs():
            self._state[later[self._state[later] == State.PAIRED]] = State.NEW
            chosen = self._are_among(later, earlier, doubted)
            self._findings.mark_pairs(later[chosen], earlier[chosen], state)

    def _beside(self, file: int, origin: int, shift: int) -> Span:
        """The unexplained rows of a file that meet rows of the origin at this shift."""
        return self._findings.unexplained[file].overlap(self._ledger.spans[origin].shifted(shift))

    def _shared(self, file: int, origin: int, shift: int) -> Span | None:
        """The rows that the file has beside the origin at this shift, if they are all the same."""
        if (overlay := (file, origin, shift)) not in self._tried:
            rows = self._beside(*overlay)
            self._tried[overlay] = rows if self._ledger.repeats(rows, shift) else None
        return self._tried[overlay]

    def _link_codes(self, later: Indices, earlier: Indices) -> Indices:
        return self._ledger.file_at(later) * len(self._sizes) + self._ledger.file_at(earlier)

    def _are_among(self, later: Indices, earlier: Indices, links: set[Link]) -> Mask:
        """For each pair of rows, whether their files are one of these links."""
        codes = [file * len(self._sizes) + origin for file, origin in links]
        return np.isin(self._link_codes(later, earlier), codes)

    def _links(self, later: Indices, earlier: Indices) -> dict[Link, int]:
        """How many pairs there are for each file and origin."""
        codes, counts = np.unique(self._link_codes(later, earlier), return_counts=True)
        links = (divmod(code, len(self._sizes)) for code in codes.tolist())
        return dict(zip(links, counts.tolist(), strict=True))

    def _overlays(self, later: Indices, earlier: Indices) -> dict[Overlay, int]:
        """How many pairs there are for each file, origin and shift."""
        file_at = self._ledger.file_at
        table = np.stack([file_at(later), file_at(earlier), later - earlier])
        table = table.take(np.lexsort(table), axis=1)
        firsts = np.flatnonzero(np.diff(table, prepend=-1).any(axis=0))
        counts = np.diff(firsts, append=len(later)).tolist()
        return dict(zip(map(tuple, table[:, firsts].T.tolist()), counts, strict=True))

    def _is_near_end(self, rows: Indices) -> Mask:
        files = self._ledger.file_at(rows)
        starts = np.array([span.start for span in self._findings.unexplained])[files]
        stops = self._ledger.edges[files + 1]
        return np.asarray((rows - starts < WINDOW) | (stops - rows <= WINDOW))
