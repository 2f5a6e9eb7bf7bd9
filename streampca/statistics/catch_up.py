"""Bringing a ledger up to date: which inputs to read, and which of their rows to add."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streampca.data.data import Data
from streampca.errors import InputError
from streampca.numerics.sketch import Sketch, Sums
from streampca.statistics import echoes, legacy
from streampca.statistics.comparison import Comparison, Doubt, Touched
from streampca.statistics.ledger import Entry, Ledger, ReadSums, stamp_of
from streampca.statistics.tape import Tape, spliced
from streampca.types import Span, union, without

_MOST_NOTICES = 3
_SURELY_MARKED = 32  # a file of as many cells


class Verdict(NamedTuple):
    """What the touched files turn out to hold."""

    todo: list[Span]
    ledger: Ledger
    tape: Tape  # still without the rows to do
    notices: list[str]


class Catchup:
    """Made without reading any file that has the size and the time that the ledger has for it."""

    def __init__(self, ledger: Ledger, samples: Data) -> None:
        if not all(member.location for member in samples.members):
            raise InputError(
                "update needs files as inputs, since arrays cannot be recognised later"
            )
        self._ledger, self._samples = ledger, samples
        by_place = defaultdict(list)
        for entry in ledger.entries:
            by_place[entry.place].append(entry)
        self._untouched: set[Entry] = set()
        self._before: dict[int, Entry | None] = {}  # for each touched input, by its number
        for index, member in enumerate(samples.members):
            known, now = by_place[member.label, member.dataset], stamp_of(member)
            if same := [entry for entry in known if entry.stamp == now]:
                self._untouched.update(same)
            elif member.source.shape[0]:
                self._before[index] = known[-1] if known else None
        self._old = legacy.recognise(ledger.entries, {i: samples.members[i] for i in self._before})

        # What is probably counted is only digested. A wrong guess costs a second reading.
        stamps, starts = {entry.stamp for entry in ledger.entries}, samples.source.starts
        self.touched = [Span(*starts[index : index + 2]) for index in self._before]
        presumed, self._seals = list[Span](), dict[Span, Sums]()
        for (index, before), rows in zip(self._before.items(), self.touched, strict=True):
            member, size = samples.members[index], before.content.n_rows if before else 0
            size = self._old.sizes.get(index, rows.size if stamp_of(member) in stamps else size)
            presumed.append(rows.overlap(Span(0, size).shifted(rows.start)))
            if (seal := before and before.seen and before.seen.seal) and seal.holds(member):
                self._seals[Span(0, seal.n_rows).shifted(rows.start)] = seal.sums
        self.todo = without(self.touched, union(presumed))
        self.to_digest = without(presumed, union(self._seals))

    @property
    def sealed(self) -> Sketch:
        """Of the rows of touched stores that are not read: one cell for each, and no marks."""
        starts = np.array([rows.start for rows in self._seals], np.int64)
        return Sketch(starts, np.array(list(self._seals.values()), np.uint64).reshape(-1, 3))

    @property
    def notices(self) -> list[str]:
        paths = {entry.path for entry in self._untouched}
        copies = (entry for entry in self._ledger.entries if entry in self._untouched)
        return _few([_copy_notice(e.path, e.copy_of) for e in copies if e.copy_of in paths])

    def compare(
        self, tape: Tape, batch: Tape, read: ReadSums, exists: Callable[[str], bool]
    ) -> "Compared":
        """`batch` has a run for each touched file, and `read` sums rows of the inputs."""
        adopted = [self._old.sizes.get(index, 0) for index in self._before]
        starts = (Span(0, size).shifted(batch.span(run).start) for run, size in enumerate(adopted))
        tape = spliced([tape, batch.only(rows for rows in starts if rows.size)])

        def read_batch(rows: Span) -> Sums:
            run = batch.run_at(rows.start)
            return read(rows.shifted(self.touched[run].start - batch.span(run).start))

        files = []
        for run, (index, before) in enumerate(self._before.items()):
            now = Entry.of(self._samples, index, batch, run, read)
            seen = before and before.seen
            member = self._samples.members[index]
            if seen and seen.seal and seen.seal.holds(member) and not seen.is_plain:
                now = now.amended(is_plain=False, anchor=seen.anchor, anchor_row=seen.anchor_row)
            before = None if before in self._old.claimed else self._old.like.get(index, before)
            files.append(Touched(now, batch.span(run).shifted(tape.n_rows), before, adopted[run]))
        stamps = {(m.label, m.dataset): stamp_of(m) for m in self._samples.members}

        def is_gone(entry: Entry) -> bool:
            if entry.place in stamps:
                return stamps[entry.place] != entry.stamp
            return not exists(entry.path)

        comparison = Comparison(tape, batch, read_batch)
        entries = [entry for entry in self._ledger.entries if entry not in self._old.claimed]
        comparison.run(files, entries, is_gone)
        return Compared(comparison, files, entries, tape)

    def decide(self, compared: "Compared", repeats: str) -> Verdict:
        comparison, files, entries, tape = compared
        if comparison.doubts and repeats == "refuse":
            raise InputError(_refusal(comparison.doubts))
        skipped = [doubt.rows for doubt in comparison.doubts] * (repeats == "skip")
        doubts = {doubt.path: doubt.reason for doubt in reversed(comparison.doubts)}
        settled, todo, notices = union(comparison.settled + skipped), list[Span](), list[str]()
        inputs = {member.label for member in self._samples.members}
        kept, rotated = [], {file.before for file in files if not file.is_intact}
        for file, rows in zip(files, self.touched, strict=True):
            new, path = without([file.rows], settled), file.now.path
            todo += [span.shifted(rows.start - file.rows.start) for span in new]
            added, copy_of = f"{sum(s.size for s in new):,} of its {rows.size:,} rows are added", ""
            if path in doubts:
                notices.append(f"{doubts[path]}; with --repeats {repeats}, {added}")
            elif file.twin and file.twin.path != path and file.twin.path in inputs:
                copy_of = "" if file.twin in rotated else file.twin.path
            elif file.origin:
                notices.append(
                    f"{path} has rows that were counted before, in {file.origin}; {added}"
                )
            notices += [_copy_notice(path, copy_of)] * bool(copy_of)
            kept.append(file.now.amended(copy_of=copy_of))

        places = {file.now.place for file in files}
        for entry in entries:
            is_replaced = entry.place in places or entry in comparison.superseded
            if entry in self._untouched or not is_replaced:
                kept.append(entry.amended(anchor=0) if entry in comparison.missed else entry)
        notices = _few(notices) + echoes.notices_on(comparison.tape, comparison.repeats)
        if todo and self._old.claimed:
            notices += legacy.notices_on([entry for entry in kept if not entry.seen])
        kept.sort(key=lambda entry: (entry.path not in inputs, entry.place))
        ledger = Ledger(tuple(kept), self._ledger.parts)
        return Verdict(union(todo), ledger, tape, notices)


class Compared(NamedTuple):
    """A comparison, and what went into it."""

    comparison: Comparison
    files: list[Touched]
    entries: list[Entry]
    tape: Tape

    @property
    def may_hide_small_files(self) -> bool:
        """Whether a file that is made of others came with new ones too small to be sampled."""
        least, settled = _SURELY_MARKED << self.comparison.tape.level, self.comparison.settled
        unsettled = [file for file in self.files if without([file.rows], settled)]
        is_mixed = len(unsettled) > 1 and any(file.origin for file in self.files)
        return is_mixed and any(file.rows.size < least for file in unsettled)


def _refusal(doubts: list[Doubt]) -> str:
    others = len({doubt.path for doubt in doubts}) - 1
    more = f" (and {others:,} more of the inputs are in doubt)" if others else ""
    return (
        f"{doubts[0].reason}{more}, and counted rows cannot be taken out again; restore the file, "
        "accumulate everything afresh, or say what these rows are: --repeats count adds them as "
        "new samples, and --repeats skip leaves them out, as they would be counted twice"
    )


def _copy_notice(path: str, original: str) -> str:
    return f"{path} is a copy of {original}, and is not counted again"


def _few(notices: list[str]) -> list[str]:
    more = len(notices) - _MOST_NOTICES
    return notices[:_MOST_NOTICES] + [f"{more:,} more inputs repeat counted rows"] * (more > 0)
