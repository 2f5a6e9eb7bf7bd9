"""What has become of the counted files: grown, moved, copied, rewritten, or part of another."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cache

import numpy as np

from streampca.data.row_digests import BLOCK_ROWS
from streampca.errors import InputError
from streampca.options import Path
from streampca.statistics.comparison import compare
from streampca.statistics.findings import Findings, State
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
        self.findings = Findings(ledger, first)
        self._is_gone = cache(lambda file: file < first and has_left(self._files[file]))
        self._twins: dict[int, int] = {}  # for a file that was read, an earlier one with its rows
        self._missed: set[int] = set()  # counted files that are gone, and were asked about

        self._match_whole_files()
        self._former = self._former_versions()
        self._intact = {file for file in self._former if self._match_start(file)}
        compare(self.findings, scratch)
        self._match_plain_files()

        self._doubts = defaultdict[int, list[str]](list)
        for file in filter(self._is_rewritten, self._former):
            self._doubts[file].append(
                f"rows of {self._files[file].path} that are counted have been rewritten or removed"
            )
        for repeat in self.findings.repeats(most=State.TIMES):
            self._doubts[repeat.file].append(repeat.text)

    def _match_whole_files(self) -> None:
        """Find files that were renamed, moved, converted or copied.

        Equal rows that are too plain to prove that need another sign.
        """
        findings, ledger, files = self.findings, self._ledger, self._files

        def is_same_file(file: int, other: int) -> bool:
            signs = files[file].name == files[other].name, files[file].stamp == files[other].stamp
            is_free = other < self._first and other not in findings.found
            return is_free and (all(signs) or (any(signs) and self._is_gone(other)))

        for file in findings.compared:
            earlier = (e for e in ledger.lookalikes(file) if e < file and e not in self._twins)
            twins = [other for other in earlier if ledger.are_equal(file, other)]
            twins.sort(key=lambda other: files[other].name != files[file].name)
            if twins and not (ledger.is_timed[file] or ledger.is_varied(file)):
                twins = [other for other in twins if is_same_file(file, other)][:1]
            for twin in twins:
                findings.mark_file(file, twin, State.COUNTED)
            if twins:
                self._twins[file] = twins[0]
                self._explain(file, files[file].size)

    def _explain(self, file: int, n_rows: int) -> None:
        """Spare the first rows of a file any further search."""
        rows = self.findings.unexplained[file]
        start = max(rows.start, self._ledger.spans[file].start + n_rows)
        self.findings.unexplained[file] = Span(start, rows.stop)

    def _former_versions(self) -> dict[int, int]:
        """For files that were read, what was in their place, or in it before their folder moved."""
        files, moves = self._files, defaultdict(set)
        by_place = {e.place: file for file, e in enumerate(files[: self._first]) if e.stamp}
        for file, twin in self._twins.items():
            if files[file].name == files[twin].name:
                moves[files[file].folder].add(files[twin].folder)
        former = {}
        for file in self.findings.compared:
            (name, dataset), folder = files[file].name, files[file].folder
            places = [(posixpath.join(old, name), dataset) for old in sorted(moves[folder])]
            if known := [by_place[p] for p in (files[file].place, *places) if p in by_place]:
                former[file] = known[0]
        return former

    def _match_start(self, file: int) -> bool:
        """Whether a file still begins with its former rows. Its names may have changed."""
        ledger, former = self._ledger, self._former[file]
        rows, before = ledger.spans[file], ledger.spans[former]
        is_renamed = former in self.findings.found and self._twins.get(file) != former
        if is_renamed and not ledger.is_varied(former):
            return False  # this is another file, which may begin as plainly
        shift = rows.start - before.start
        if before.size > rows.size:
            return False
        if not ledger.repeats(before.shifted(shift), shift, names_matter=False):
            return False
        self.findings.mark_file(file, former, State.COUNTED)
        self.findings.owners[file] = former
        self._explain(file, before.size)
        return True

    def _match_plain_files(self) -> None:
        """A file that is gone, and too plain to be searched for, may fill a gap between others."""
        by_end = defaultdict(list)
        for file in range(self._first):
            if self._files[file].stamp and not self._is_found(file):
                for side, end in enumerate(self._ledger.file_ends[file]):
                    by_end[side, end].append(file)
        for file in self.findings.compared if by_end else ():
            gaps = self._gaps(file)
            while gaps:
                gap = gaps.pop()
                for side, end in enumerate(self._ledger.ends(gap)):
                    if filled := self._fill(file, gap, side, by_end[side, end]):
                        gaps += without([gap], [filled])
                        break

    def _fill(self, file: int, gap: Span, side: int, candidates: list[int]) -> Span | None:
        """The rows at the start (side 0) or the end of a gap that are one of these files."""
        ledger = self._ledger
        for origin in sorted(candidates, key=lambda other: -self._files[other].size):
            before = ledger.spans[origin]
            shift = gap.stop - before.stop if side else gap.start - before.start
            if before.size > gap.size or self._is_found(origin) or origin in self._missed:
                continue
            if ledger.repeats(rows := before.shifted(shift), shift) and self._is_gone(origin):
                is_among_others = gap != ledger.spans[file]
                is_proved = is_among_others or ledger.is_varied(origin, least=3)
                state = State.COUNTED if is_proved else State.VALUES
                self.findings.mark_file(file, origin, state, rows.start)
                self._missed.add(origin)
                return rows if is_proved else None
        return None

    def _gaps(self, file: int) -> list[Span]:
        """The runs of rows in a file that are not proved to be counted."""
        rows = self._ledger.spans[file]
        if (file, State.COUNTED) not in self.findings.origins:
            return [rows]
        edges = [rows.start]
        for slab in rows.split(BLOCK_ROWS):
            is_open = self.findings.state[slab.slice] < State.COUNTED
            changes = np.flatnonzero(np.diff(is_open, prepend=len(edges) % 2 == 1))
            edges += (changes + slab.start).tolist()
            if len(edges) > 2 * _MOST_GAPS:
                return []  # rows in another order, among which no file lies whole
        return union(map(Span, edges[::2], [*edges[1::2], rows.stop]))

    def _left(self, file: int) -> list[Span]:
        """The rows of a counted file that did not come again."""
        return without([self._ledger.spans[file]], union(self.findings.found.get(file, ())))

    def _is_found(self, file: int) -> bool:
        return not self._left(file)

    def _is_rewritten(self, file: int) -> bool:
        """Whether a file has lost counted rows, and neither a copy nor times explain that."""
        ledger, former = self._ledger, self._former[file]
        if self._is_found(former):
            return False
        if ledger.is_timed[[file, former]].all() and (file, former) not in self.findings.retimed:
            return False  # a name may bring new times each night
        others = (other for other in ledger.lookalikes(former) if former != other < self._first)
        return not (ledger.is_varied(former) and any(ledger.are_equal(former, o) for o in others))

    def refuse_repeats(self) -> None:
        """Stop at any row that comes twice, as a job that is no update does."""
        if repeat := next(self.findings.repeats(most=State.COUNTED), None):
            raise InputError(
                f"{repeat.text}, so those samples would count twice; --repeats skip takes each "
                "once, and --repeats count takes them for different samples"
            )

    def refuse_doubts(self) -> None:
        if not self._doubts:
            return
        first, *more = self._doubts.values()
        others = f" (and {len(more):,} more of the inputs are in doubt)" if more else ""
        raise InputError(
            f"{'; '.join(first)}{others}, and counted rows cannot be taken out again; restore the "
            "file, accumulate everything afresh, or say what these rows are: --repeats count adds "
            "them as new samples, and --repeats skip leaves out those that would be counted twice"
        )

    def added(self, repeats: str, starts: Sequence[int]) -> Iterator[tuple[Span, Mask]]:
        """In slabs, which rows are to be added. `starts` numbers the first row of each file."""
        for file, start in zip(self.findings.compared, starts, strict=True):
            yield from ((slab.shifted(start), mask) for slab, mask in self._added(file, repeats))

    def _added(self, file: int, repeats: str) -> Iterator[tuple[Span, Mask]]:
        left_out = State.VALUES if repeats == "skip" else State.COUNTED
        state = self.findings.state[self._ledger.spans[file].slice]
        for slab in Span(0, len(state)).split(BLOCK_ROWS):
            yield slab, state[slab.slice] < np.uint8(left_out)

    def notices(self, repeats: str) -> list[str]:
        notices = []
        for file in self.findings.compared:
            entry = self._files[file]
            n_added = sum(np.count_nonzero(mask) for _, mask in self._added(file, repeats))
            outcome = f"{n_added:,} of its {entry.size:,} rows are added"
            origins = set(self.findings.origins.get((file, State.COUNTED), ()))
            origins = origins - {self._former[file]} if file in self._intact else origins
            if doubts := self._doubts.get(file):
                notices.append(f"{'; '.join(doubts)}; with --repeats {repeats}, {outcome}")
            elif origins and file not in self._twins:
                origin = self._files[min(origins)].path
                notices.append(
                    f"{entry.path} has rows that were counted before, in {origin}; {outcome}"
                )
        return _few(notices)

    def ledger(self, inputs: Collection[str]) -> Ledger:
        """The ledger with the files that were read, and without what they replace."""
        places, kept = {self._files[file].place for file in self.findings.compared}, []
        for file, (entry, digests, rows) in enumerate(self._ledger.located()):
            if file >= self._first:
                kept.append((entry._replace(copy_of=self._original(file, inputs)), digests, rows))
            elif entry.place in places and entry.stamp:
                for left in self._left(file):
                    first = entry.first + left.start - rows.start
                    kept.append((Entry(*entry.place, first, left.size), digests, left))
            elif not (self._is_found(file) and self._is_gone(file)):
                stamp = "" if file in self._missed else entry.stamp
                kept.append((entry._replace(stamp=stamp), digests, rows))
        return self._ledger.with_files(kept)

    def _original(self, file: int, inputs: Collection[str]) -> str:
        """The path of the input that a file is a copy of; empty if there is none."""
        twin = self._twins.get(file)
        if twin is None or self._is_gone(twin) or self._files[twin].path not in inputs:
            return ""
        return self._files[twin].path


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
