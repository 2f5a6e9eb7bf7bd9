"""What has become of the counted files: grown, moved, copied, rewritten, or part of another."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

import numpy as np

from streampca.data.row_digests import BLOCK_ROWS
from streampca.errors import InputError
from streampca.numerics.digests import ROUNDED, VALUES
from streampca.options import Path
from streampca.statistics.comparison import Comparison, State
from streampca.statistics.ledger import Entry, Ledger
from streampca.types import Mask, Span, union, without

_MOST_NOTICES = 3
_MOST_GAPS = 1000


class Changes:
    """Judges the files that were just read. In `ledger` they follow the `first` counted ones."""

    def __init__(
        self, ledger: Ledger, first: int, has_left: Callable[[Entry], bool], scratch: Path | None
    ) -> None:
        """`has_left` tells whether a counted file is no longer in its place as it was."""
        self._ledger, self._files, self._first = ledger, ledger.files, first
        self.comparison = Comparison(ledger, first, range(len(ledger.files)), scratch)
        self._is_gone = cache(lambda file: file < first and has_left(self._files[file]))
        self._twins: dict[int, int] = {}  # for a file that was read, an earlier one with its rows
        self._missed: set[int] = set()  # counted files that are gone, and were asked about
        edges = [row for rows in ledger.spans for row in (rows.start, rows.stop - 1)]
        ends = ledger.digests.take(np.array(edges, np.int64))[VALUES] & ROUNDED
        self._ends = [tuple(pair) for pair in ends.reshape(-1, 2).tolist()]
        self._alike = defaultdict(list)
        for file, entry in enumerate(self._files):
            self._alike[entry.size, self._ends[file]].append(file)

        self._match_whole_files()
        self._former = self._former_versions()
        self._intact = {file for file in self._former if self._match_start(file)}
        self.comparison.run()
        self._match_plain_files()
        self.doubts: dict[int, str] = {
            file: text for file in self._former if (text := self._rewritten(file))
        }
        for file, _, text in self.comparison.findings(State.VALUES, State.TIMES):
            self.doubts[file] = f"{self.doubts[file]}; {text}" if file in self.doubts else text

    def _equals(self, file: int) -> list[int]:
        """The earlier files that have just the same rows."""
        spans = self.comparison.spans
        return [
            other
            for other in self._alike[self._files[file].size, self._ends[file]]
            if other < file
            and other not in self._twins
            and self.comparison.repeats(spans[file], spans[file].start - spans[other].start)
        ]

    def _mark(self, file: int, origin: int, state: State, start: int | None = None) -> None:
        """Of all the rows of `origin`, which lie in `file` from `start`, by default its first."""
        spans = self.comparison.spans
        shift = (spans[file].start if start is None else start) - spans[origin].start
        self.comparison.mark(file, spans[origin].shifted(shift), origin, shift, state)

    def _match_whole_files(self) -> None:
        """Renamed, moved, converted or copied. Equal rows that are too plain need another sign."""
        comparison, files = self.comparison, self._files

        def is_same_file(file: int, other: int) -> bool:
            signs = files[file].name == files[other].name, files[file].stamp == files[other].stamp
            is_free = other < self._first and other not in comparison.found
            return is_free and (all(signs) or (any(signs) and self._is_gone(other)))

        for file in comparison.compared:
            equals = sorted(self._equals(file), key=lambda e: files[e].name != files[file].name)
            if equals and (comparison.is_timed[file] or comparison.is_varied(file)):
                twins = equals
            else:
                twins = [other for other in equals if is_same_file(file, other)][:1]
            for twin in twins:
                self._mark(file, twin, State.COUNTED)
            if twins:
                self._twins[file] = twins[0]
                comparison.open[file] = Span(
                    comparison.spans[file].stop, comparison.spans[file].stop
                )
            elif equals and comparison.is_varied(file, least=2):
                self._mark(file, equals[0], State.VALUES)

    def _former_versions(self) -> dict[int, int]:
        """For files that were read, what was in their place, or in it before their folder moved."""
        files, moves = self._files, defaultdict(set)
        by_place = {e.place: file for file, e in enumerate(files[: self._first]) if e.stamp}
        for file, twin in self._twins.items():
            if files[file].name == files[twin].name:
                moves[files[file].folder].add(files[twin].folder)
        former = {}
        for file in self.comparison.compared:
            (name, dataset), folder = files[file].name, files[file].folder
            places = [(posixpath.join(old, name), dataset) for old in sorted(moves[folder])]
            if known := [by_place[p] for p in (files[file].place, *places) if p in by_place]:
                former[file] = known[0]
        return former

    def _match_start(self, file: int) -> bool:
        """Whether a file still begins with its former rows. Its names may have changed."""
        comparison, former = self.comparison, self._former[file]
        rows, before = comparison.spans[file], comparison.spans[former]
        start = Span(rows.start, rows.start + before.size)
        is_renamed = former in comparison.found and self._twins.get(file) != former
        if is_renamed and not comparison.is_varied(former):
            return False  # this is another file, which may begin as plainly
        if start.stop > rows.stop or not comparison.repeats(
            start, rows.start - before.start, False
        ):
            return False
        self._mark(file, former, State.COUNTED)
        comparison.owners[file] = former
        comparison.open[file] = comparison.open[file].overlap(Span(start.stop, rows.stop))
        return True

    def _match_plain_files(self) -> None:
        """A file that is gone, and too plain to be searched for, may fill a gap between others."""
        comparison, by_end = self.comparison, defaultdict(list)
        for file in range(self._first):
            if self._files[file].stamp and not self._is_found(file):
                by_end[0, self._ends[file][0]].append(file)
                by_end[1, self._ends[file][1]].append(file)
        for file in comparison.compared if by_end else ():
            gaps = self._gaps(file)
            while gaps:
                gap = gaps.pop()
                ends = comparison.digests.take(np.array([gap.start, gap.stop - 1]))[VALUES]
                for side, end in enumerate((ends & ROUNDED).tolist()):
                    if filled := self._fill(file, gap, side, by_end[side, end]):
                        gaps += without([gap], [filled])
                        break

    def _fill(self, file: int, gap: Span, side: int, candidates: list[int]) -> Span | None:
        """The rows at the start (side 0) or the end of a gap that are one of these files."""
        comparison = self.comparison
        for origin in sorted(candidates, key=lambda other: -self._files[other].size):
            before = comparison.spans[origin]
            shift = gap.stop - before.stop if side else gap.start - before.start
            if before.size > gap.size or self._is_found(origin) or origin in self._missed:
                continue
            if comparison.repeats(rows := before.shifted(shift), shift) and self._is_gone(origin):
                is_among_others = gap != comparison.spans[file]
                is_proved = is_among_others or comparison.is_varied(origin, least=3)
                self._mark(file, origin, State.COUNTED if is_proved else State.VALUES, rows.start)
                self._missed.add(origin)
                return rows if is_proved else None
        return None

    def _gaps(self, file: int) -> list[Span]:
        rows = self.comparison.spans[file]
        if (file, State.COUNTED) not in self.comparison.origins:
            return [rows]
        edges = [rows.start]
        for slab in rows.split(BLOCK_ROWS):
            is_open = self.comparison.state[slab.slice] < State.COUNTED
            changes = np.flatnonzero(np.diff(is_open, prepend=len(edges) % 2 == 1))
            edges += (changes + slab.start).tolist()
            if len(edges) > 2 * _MOST_GAPS:
                return []  # rows in another order, among which no file lies whole
        return union(map(Span, edges[::2], [*edges[1::2], rows.stop]))

    def _left(self, file: int) -> list[Span]:
        """The rows of a counted file that did not come again."""
        return without([self.comparison.spans[file]], union(self.comparison.found.get(file, ())))

    def _is_found(self, file: int) -> bool:
        return not self._left(file)

    def _rewritten(self, file: int) -> str:
        comparison, former = self.comparison, self._former[file]
        if self._is_found(former):
            return ""
        is_timed = comparison.is_timed[file] and comparison.is_timed[former]
        if is_timed and (file, former) not in comparison.retimed:
            return ""  # a name may bring new times each night
        copies = self._alike[self._files[former].size, self._ends[former]]
        others = (other for other in copies if other != former and other < self._first)
        if comparison.is_varied(former) and any(
            former in self._equals(other) or other in self._equals(former) for other in others
        ):
            return ""
        return f"rows of {self._files[file].path} that are counted have been rewritten or removed"

    def refuse(self, only_doubts: bool) -> None:
        """Stop at any doubt; or else, as a job that is no update does, at any row that repeats."""
        if not only_doubts:
            for _, _, evidence in self.comparison.findings(State.VALUES, State.COUNTED):
                raise InputError(
                    f"{evidence}, so those samples would count twice; --repeats skip takes each "
                    "once, and --repeats count takes them for different samples"
                )
        if self.doubts:
            more = len(self.doubts) - 1
            others = f" (and {more:,} more of the inputs are in doubt)" if more else ""
            raise InputError(
                f"{next(iter(self.doubts.values()))}{others}, and counted rows cannot be taken out "
                "again; restore the file, accumulate everything afresh, or say what these rows "
                "are: --repeats count adds them as new samples, and --repeats skip leaves out "
                "those that would be counted twice"
            )

    def added(self, repeats: str, starts: Sequence[int]) -> Iterator[tuple[Span, Mask]]:
        """In slabs, which rows are to be added. `starts` numbers the first row of each file."""
        for file, start in zip(self.comparison.compared, starts, strict=True):
            yield from ((slab.shifted(start), mask) for slab, mask in self._added(file, repeats))

    def _added(self, file: int, repeats: str) -> Iterator[tuple[Span, Mask]]:
        left_out = State.VALUES if repeats == "skip" else State.COUNTED
        state = self.comparison.state[self.comparison.spans[file].slice]
        for slab in Span(0, len(state)).split(BLOCK_ROWS):
            yield slab, state[slab.slice] < np.uint8(left_out)

    def notices(self, repeats: str) -> list[str]:
        notices = []
        for file in self.comparison.compared:
            entry = self._files[file]
            n_added = sum(np.count_nonzero(mask) for _, mask in self._added(file, repeats))
            outcome = f"{n_added:,} of its {entry.size:,} rows are added"
            origins = set(self.comparison.origins.get((file, State.COUNTED), ()))
            origins = origins - {self._former[file]} if file in self._intact else origins
            if file in self.doubts:
                notices.append(f"{self.doubts[file]}; with --repeats {repeats}, {outcome}")
            elif origins and file not in self._twins:
                origin = self._files[min(origins)].path
                notices.append(
                    f"{entry.path} has rows that were counted before, in {origin}; {outcome}"
                )
        return _few(notices)

    def ledger(self, inputs: Collection[str]) -> Ledger:
        """With the files that were read, and without what they replace."""
        comparison, kept = self.comparison, []
        places = {self._files[file].place for file in comparison.compared}
        for file, (entry, digests, rows) in enumerate(self._ledger.located()):
            if file >= self._first:
                twin = self._twins.get(file)
                is_copy = twin is not None and not self._is_gone(twin)
                if twin is not None and is_copy and self._files[twin].path in inputs:
                    entry = entry._replace(copy_of=self._files[twin].path)
                kept.append((entry, digests, rows))
            elif entry.place in places and entry.stamp:
                for left in self._left(file):
                    first = entry.first + left.start - rows.start
                    kept.append((Entry(*entry.place, first, left.size), digests, left))
            elif not (self._is_found(file) and self._is_gone(file)):
                kept.append(
                    (entry._replace(stamp="") if file in self._missed else entry, digests, rows)
                )
        return self._ledger.with_files(kept)


def copy_notices(ledger: Ledger, inputs: Collection[str]) -> list[str]:
    return _few(
        [
            f"{entry.path} is a copy of {entry.copy_of}, and is not counted again"
            for entry in ledger.files
            if entry.path in inputs and entry.copy_of in inputs
        ]
    )


def _few(notices: list[str]) -> list[str]:
    if (more := len(notices) - _MOST_NOTICES) > 0:
        return [*notices[:_MOST_NOTICES], f"{more:,} more inputs repeat counted rows"]
    return notices
