"""Which rows of the touched files are counted already: proved, or else in doubt.

Marks only say where to look. Rows are left out when their sums equal those of counted rows.
"""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from streampca.numerics.sketch import Kind, Sums, kinds_of
from streampca.statistics import echoes
from streampca.statistics.echoes import Echo
from streampca.statistics.ledger import Entry
from streampca.statistics.tape import Tape, spliced
from streampca.types import Span, union, without


class Doubt(NamedTuple):
    """Rows that may be counted already."""

    path: str
    rows: Span
    reason: str


@dataclass(eq=False)
class Touched:
    """An input that the ledger does not have as it is now."""

    now: Entry
    rows: Span  # on the tape of the comparison
    before: Entry | None  # what was in its place
    adopted: int  # its first rows, if a ledger without a tape has counted them
    is_intact: bool = False  # it still begins with the rows of `before`
    twin: Entry | None = None  # a file with just its rows
    origin: str = ""  # another file that some of its rows were counted from


class Comparison:
    """The touched files, as the runs of `batch`, laid after the counted rows."""

    def __init__(self, tape: Tape, batch: Tape, read: Callable[[Span], Sums]) -> None:
        """`read` gives the sums of some rows of the batch that lie within one cell."""
        self.tape, self._counted, self._read = spliced([tape, batch]), tape.n_rows, cache(read)
        self._first = len(tape.runs)
        self._sides = (np.arange(len(self.tape.runs)) - self._first + 1).clip(0)
        self._totals = self.tape.sketch.sums.cumsum(axis=0)
        self._edges = set(self.tape.edges[self._first :].tolist())
        self._spans_by_size: dict[int, dict[int, list[Span]]] = {}
        self.settled: list[Span] = []
        self.superseded: set[Entry] = set()  # whose rows are all in the touched files
        self.missed: set[Entry] = set()  # gone, and too plain to know whether they are
        self.doubts: list[Doubt] = []
        self.repeats: list[Echo] = []  # that are no reason for doubt

    def run(
        self, files: Sequence[Touched], entries: Sequence[Entry], is_gone: Callable[[Entry], bool]
    ) -> None:
        """`is_gone` tells whether a file has left its place."""
        self._files, self._entries, self._is_gone = files, entries, cache(is_gone)
        self._match_files()
        for file in files:
            self._match_start(file)
        self.settled = union(self.settled)
        self.settled = union([*self.settled, *self._placed()])
        found = echoes.find(self.tape, self._sides, self.settled)
        if self._match_echoes(found) | self._match_entries():
            found = echoes.find(self.tape, self._sides, self.settled)
        if lined_up := [e for e in found if e.shift is not None and e.is_evidence(self.tape)]:
            # The marks that these explain say nothing against the rest of their files.
            explained = union([*self.settled, *(echo.rows for echo in lined_up)])
            found = lined_up + echoes.find(self.tape, self._sides, explained)
        for echo in found:
            if echo.is_evidence(self.tape) and not self._is_within_one_file(echo):
                path = self._file(echo).now.path
                self.doubts.append(Doubt(path, echo.rows, echo.describe(self.tape)))
            elif echo.is_notable:
                self.repeats.append(echo)
        self.doubts = [*self._rewritten(), *self.doubts, *self._too_plain()]

    def _match_files(self) -> None:
        """Renamed, moved, converted or copied as a whole."""
        alike, plain = defaultdict(list), list[tuple[Touched, Entry]]()
        for entry in (entry for entry in self._entries if entry.seen):
            alike[entry.size_and_sum].append(entry)
        for file in self._files:
            peers = alike[file.now.size_and_sum]
            twins = [entry for entry in peers if entry.has_rows_of(file.now)]
            if file.now.is_plain:
                plain += [
                    (file, entry)
                    for entry in twins
                    if entry.name == file.now.name
                    and (entry.stamp == file.now.stamp or self._is_gone(entry))
                ]
                renamed = (
                    e for e in twins if e.stamp == file.now.stamp and e not in self.superseded
                )
                file.twin = next(filter(self._is_gone, renamed), None)
                self.superseded.update(filter(None, [file.twin]))
            else:
                file.twin = min(twins, key=lambda entry: entry.name != file.now.name, default=None)
                peers.append(file.now)

        # Where a folder has moved, names say what its plain and its changed files were.
        pairs = [(file, file.twin) for file in self._files if file.twin] + plain
        moves = Counter((_folder(file.now), _folder(twin)) for file, twin in pairs)
        moves.update({(_folder(file.now), _folder(twin)) for file, twin in pairs if file.twin})
        by_place = {entry.place: entry for entry in self._entries}
        formerly = defaultdict(list)
        for new, old in (move for move, count in moves.items() if count > 1):
            formerly[new].append(old)
        for file in self._files:
            name, dataset = file.now.name
            for folder in formerly[_folder(file.now)]:
                file.before = file.before or by_place.get((posixpath.join(folder, name), dataset))
            self.settled += [file.rows] * bool(file.twin)

    def _match_start(self, file: Touched) -> None:
        """Unchanged in its place, or appended to."""
        before, size = file.before, file.adopted
        if before and before.seen and before not in self.superseded:
            start = Span(0, before.content.n_rows).shifted(file.rows.start)
            label = Kind.TIME if file.now.label == Kind.TIME else None  # names may be changed
            if start.stop <= file.rows.stop and before.seen.is_in(self._sums(start), label):
                size, file.is_intact = max(size, start.size), True
                if before.place != file.now.place and self._is_gone(before):
                    self.superseded.add(before)
        self.settled.append(Span(0, size).shifted(file.rows.start))
        self._edges.add(file.rows.start + size)

    def _placed(self) -> Iterator[Span]:
        """Compacted, split, or appended to another: earlier files whose rows are all there."""
        by_anchor = defaultdict(list)
        for entry in self._entries:
            if entry.seen and entry.seen.anchor_row is not None:
                by_anchor[entry.seen.anchor].append((entry, entry.seen, entry.seen.anchor_row))
        rows, keys = self.tape.marks_in(batch := Span(self._counted, self.tape.n_rows))
        hits = np.isin(keys, np.array(list(by_anchor), np.uint64))
        for row, key in zip(rows[hits].tolist(), keys[hits].tolist(), strict=True):
            file = self._file_at(row)
            for entry, seen, offset in by_anchor[key]:
                span = Span(0, entry.content.n_rows).shifted(row - offset)
                is_own = entry == file.before and file.is_intact
                is_open = span.overlap(batch) == span and without([span], self.settled)
                if is_open and not is_own and seen.is_in(self._sums(span), file.now.label):
                    yield self._credited(span, entry.path)

    def _credited(self, rows: Span, origin: str) -> Span:
        first, last = self.tape.run_at([rows.start, rows.stop - 1]) - self._first
        for file in self._files[first : last + 1]:
            file.origin = file.origin or origin
        self._edges.update(rows)
        return rows

    def _match_echoes(self, found: Sequence[Echo]) -> bool:
        """Parts of earlier files, and files that came together."""
        proofs, weights = list[tuple[Echo, Span]](), defaultdict[object, float](float)
        for echo in found:
            if not self._is_within_one_file(echo) and (rows := self._proved(echo)):
                proofs.append((echo, rows))
                weights[echo.run] += echo.weight
                weights[echo.origin, echo.shift] += echo.weight
        proved = []
        for echo, rows in proofs:  # a row or two may be equal and still be other samples
            if max(weights[echo.run], weights[echo.origin, echo.shift]) >= echoes.STRONG:
                proved.append(self._credited(rows, self.tape.runs[echo.origin].path))
        self.settled = union(self.settled + proved)
        return bool(proved)

    def _proved(self, echo: Echo) -> Span | None:
        """The pieces of a split file prove each other, though none may end where a cell does."""
        if echo.shift is None:
            return None
        lined_up = echo.rows.shifted(-echo.shift)
        whole = self.tape.span(echo.origin)
        kinds = self.tape.labels[[echo.run, echo.origin]]
        # Times say where a stretch of counted rows ends, if every one of them is marked.
        is_exact = echo.kind == Kind.TIME and not self.tape.level
        least = echo.marked.shifted(-echo.shift) if is_exact else lined_up
        for earlier in (whole, self.tape.widened(lined_up), least):
            rows = earlier.shifted(echo.shift)
            can_sum = earlier.start >= self._counted or earlier == self.tape.widened(earlier)
            is_later = max(self._counted, earlier.stop) <= rows.start
            if can_sum and is_later and rows.stop <= self.tape.n_rows:
                a, b = self._sums(rows), self._sums(earlier)
                if a.has_values_of(b) and (kinds[0] != kinds[1] or a.label == b.label):
                    return rows
        return None

    def _match_entries(self) -> bool:
        """Find earlier files among the rows now. A plain one may just fill a gap."""
        filled = False
        for entry in (e for e in self._entries if e.seen and e not in self.superseded):
            for rows in self._spans_like(entry):
                file = self._file_at(rows.start)
                if entry.is_plain and not self._is_gone(entry):
                    break
                if is_gap := entry.is_plain and bool(file.origin) and rows in self._open(file):
                    self.settled, filled = union([*self.settled, rows]), True
                if is_gap or (not without([rows], self.settled) and (file.origin or file.twin)):
                    self.superseded.add(entry)
                    break
        return filled

    def _spans_like(self, entry: Entry) -> list[Span]:
        size, rough = entry.size_and_sum
        if size not in self._spans_by_size:
            by_sum = self._spans_by_size[size] = defaultdict(list)
            for start in sorted(start for start in self._edges if start + size in self._edges):
                rows = Span(start, start + size)
                by_sum[self._sums(rows).rough].append(rows)
        return self._spans_by_size[size].get(rough, [])

    def _rewritten(self) -> Iterator[Doubt]:
        copies = Counter(entry.size_and_sum for entry in self._entries if not entry.is_plain)
        doubted = {doubt.path for doubt in self.doubts}
        echoing = doubted | {self._file(echo).now.path for echo in self.repeats}
        for file in self._files:
            before, now = file.before, file.now
            if not before or file.is_intact or before in self.superseded:
                continue
            if copies[before.size_and_sum] > 1 and before.seen:
                continue
            if before.label == now.label == Kind.TIME and now.path not in echoing:
                continue
            begins_alike = before.content.marks[0] == now.content.marks[0]
            has_shifted = not begins_alike and (file.origin or now.path in doubted)
            start = Span(0, 0 if has_shifted else before.content.n_rows).shifted(file.rows.start)
            reason = f"rows of {now.path} that are counted have been rewritten or removed"
            yield Doubt(now.path, start.overlap(file.rows), reason)

    def _too_plain(self) -> Iterator[Doubt]:
        """A file of blank frames leaves no marks. Has one become part of another?"""
        by_key = defaultdict(list)
        for entry in (*self._entries, *(file.now for file in self._files)):
            if entry.seen and entry.seen.anchor_row is None and entry not in self.superseded:
                by_key[entry.seen.anchor].append(entry)
        inputs = {file.now for file in self._files} | {f.before for f in self._files if f.is_intact}
        keys = np.array(list(by_key), np.uint64)
        later = {file.now for file in self._files}
        for file in self._files:
            later.remove(file.now)
            if not (gaps := self._open(file)):
                continue
            marks = self.tape.marks_in(file.rows)[1]
            counts = np.bincount(kinds_of(marks), minlength=len(Kind))
            is_varied = counts[Kind.ROW] + bool(counts[Kind.BLANK]) > 1
            for entry in (e for key in np.intersect1d(marks, keys).tolist() for e in by_key[key]):
                is_gone = entry not in inputs and self._is_gone(entry)
                may_hold = file.origin and any(gap.size >= entry.content.n_rows for gap in gaps)
                is_equal = is_varied and entry.content == file.now.content and entry not in later
                if (is_gone or may_hold or is_equal) and entry not in (file.now, file.before):
                    self.missed.update([entry] * is_gone)
                    reason = (
                        f"{file.now.path} may hold the rows of {entry.path}, which are too few or "
                        "too much alike to be recognised"
                    )
                    yield Doubt(file.now.path, file.rows, reason)
                    if not is_gone:
                        break

    def _is_within_one_file(self, echo: Echo) -> bool:
        """Then the rows would both count had they come at once."""
        file, origin = self._file(echo), self.tape.runs[echo.origin]
        if not (file.before and file.is_intact) or echo.kind == Kind.TIME:
            return False
        own = Span(0, origin.size).shifted(file.rows.start + origin.first)
        fits = origin.first + origin.size <= file.before.content.n_rows
        return fits and self._sums(own).has_values_of(self._sums(self.tape.span(echo.origin)))

    def _file(self, echo: Echo) -> Touched:
        return self._files[echo.run - self._first]

    def _file_at(self, row: int) -> Touched:
        return self._files[int(self.tape.run_at(row)) - self._first]

    def _open(self, file: Touched) -> list[Span]:
        return without([file.rows], self.settled)

    def _sums(self, rows: Span) -> Sums:
        return self._sums_before(rows.stop).plus(self._sums_before(rows.start), -1)

    def _sums_before(self, row: int) -> Sums:
        starts = self.tape.sketch.starts
        cell = len(starts) if row == self.tape.n_rows else np.searchsorted(starts, row, "right") - 1
        whole = Sums(*self._totals[cell - 1].tolist()) if cell else Sums()
        if cell == len(starts) or starts[cell] == row:
            return whole
        return whole.plus(self._read(Span(int(starts[cell]), row).shifted(-self._counted)))


def _folder(entry: Entry) -> str:
    return posixpath.dirname(entry.path)
