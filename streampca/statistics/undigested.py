"""Counted files that have no digests: those of formats 1 and 2, or of features in another order.

Such a file is known by its fingerprint, and perhaps by marks, which are the digests of a sample of
its rows and times. An update recognises it among its inputs, and digests it.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from streampca.data.data import Data
from streampca.data.identity import dense_rows, fingerprint
from streampca.data.member import Member
from streampca.data.row_digests import BLOCK_ROWS, RowDigests
from streampca.errors import InputError
from streampca.migrations import MARK_KIND, ROW_MARK, TIME_MARK
from streampca.numerics import digests
from streampca.numerics.digests import Digests
from streampca.statistics.findings import Findings, State
from streampca.statistics.ledger import Entry, Ledger
from streampca.types import Mask, Span

_TELLING_MARKS = 3


class File(NamedTuple):
    """A counted file without digests."""

    entry: Entry
    n_rows: int  # of the whole file
    probes: tuple[str, ...] = ()  # digests of its rows 0, 1, 4, 16 and so on
    is_varied: bool = True  # otherwise another file may have the same rows in its own right


@dataclass(frozen=True, eq=False)
class Undigested:
    """Counted files without digests, and any marks of their rows and times."""

    files: tuple[File, ...]
    marks: Digests = field(default_factory=lambda: np.empty(0, np.uint64))

    @property
    def entries(self) -> tuple[Entry, ...]:
        return tuple(file.entry for file in self.files)

    @classmethod
    def joined(cls, parts: Sequence["Undigested | None"]) -> "Undigested | None":
        if not (present := [part for part in parts if part]):
            return None
        files = tuple(file for part in present for file in part.files)
        return cls(files, np.unique(np.concatenate([part.marks for part in present])))

    def without(self, found: set[File]) -> "Undigested | None":
        files = tuple(file for file in self.files if file not in found)
        return Undigested(files, self.marks) if files else None

    def recognise(self, members: Mapping[int, Member]) -> tuple[dict[int, int], set[File]]:
        """How many of the first rows of each input are counted, and the files that those were."""
        sizes, found = dict.fromkeys(members, 0), set[File]()
        like = defaultdict[Any, list[File]](list)
        for file in self.files:
            like[file.entry.name].append(file)
            like[file.probes[0] if file.probes else file.n_rows].append(file)
        sample = cache(lambda index, rows: fingerprint(members[index].source, rows))

        def is_unclaimed_at(where: tuple[str, str], file: File) -> bool:
            return file not in found and where in (file.entry.place, file.entry.name)

        def claim(index: int, is_related: Callable[[File], bool]) -> bool:
            member, start = members[index], sizes[index]
            n_left = member.source.shape[0] - start
            keys = (_entry(member).name, _probes(member, start, 1)[0], n_left) if n_left else ()
            for file in (file for key in keys for file in like[key]):
                if file.n_rows > n_left or not is_related(file):
                    continue
                if sample(index, Span(start, start + file.n_rows)) == file.entry.fingerprint:
                    sizes[index] += file.n_rows
                    is_same = (other for other in like[file.entry.name] if _is_same(file, other))
                    found.update(is_same)  # it may have been counted in parts
                    return True
            return False

        for index, member in members.items():
            claim(index, partial(is_unclaimed_at, _entry(member).place))
        for index, member in members.items():
            if not sizes[index]:
                claim(index, partial(is_unclaimed_at, _entry(member).name))
        for index in members:  # renamed, copied, or joined into one
            while claim(index, lambda file: file.is_varied or _differ(file.probes)):
                pass
        return sizes, found

    def is_changed_file(self, member: Member, found: set[File]) -> bool:
        """Whether an unrecognised input is in a counted file's place, or begins like one."""
        probes = _probes(member, 0, member.source.shape[0])
        for file in self.files:
            shared = probes[: len(file.probes)]
            if _differ(shared) and shared == file.probes[: len(shared)]:
                return True
            if file.entry.place == _entry(member).place and file not in found:
                return True
        return False

    def is_among(self, rows: RowDigests, is_new: Iterator[tuple[Span, Mask]]) -> bool:
        """Whether some of these rows are marked, by their time or more than by chance."""
        kinds, hits = self.marks & MARK_KIND, set[int]()
        values, times = (
            self.marks[kinds == ROW_MARK] & digests.ROUNDED,
            self.marks[kinds == TIME_MARK],
        )
        for slab, mask in is_new if self.marks.size else ():
            words, labels, _ = rows.read(slab)[:, mask]
            if np.isin(_time_marks(labels), times).any():
                return True
            hits.update(values[np.isin(values, words & digests.ROUNDED)].tolist())
        return len(hits) >= _TELLING_MARKS

    def shared_with(self, other: Ledger) -> str:
        """What shows that another ledger counts some of the same rows; empty if nothing does."""
        by_print = defaultdict[object, list[Entry]](list)
        for entry in other.entries:
            by_print[entry.fingerprint].append(entry)
            by_print[entry.place].append(entry)
        for own, _, _, is_varied in self.files:
            for entry in (*by_print[own.fingerprint], *by_print[own.place]):
                if (is_varied or entry.name == own.name) and entry.rows.overlap(own.rows).size:
                    return f"{entry.path} has rows of {own.path}"
        slabs = Span(0, other.n_rows).split(BLOCK_ROWS)
        is_marked = self.is_among(other.digests, ((s, np.ones(s.size, bool)) for s in slabs))
        if other.undigested:
            shared = np.intersect1d(self.marks, other.undigested.marks)
            is_marked |= len(shared) >= _TELLING_MARKS or TIME_MARK in shared & MARK_KIND
        return "they have equal rows or times" if is_marked else ""

    def to_tree(self) -> dict[str, Any]:
        return {"files": np.array(json.dumps(self.files), object), "marks": self.marks}

    @classmethod
    def from_tree(cls, tree: Mapping[str, Any]) -> "Undigested":
        stored = json.loads(str(tree["files"]))
        files = (File(Entry(*e), n, tuple(probes), varied) for e, n, probes, varied in stored)
        return cls(tuple(files), tree["marks"])


def with_recognised(
    ledger: Ledger, samples: Data, inputs: Iterable[int], rows: RowDigests
) -> tuple[Ledger, str]:
    """The ledger, with digests for files that had none and are among these inputs; and any doubt.

    `rows` has the digests of the inputs.
    """
    if not (undigested := ledger.undigested):
        return ledger, ""
    members, files = {index: samples.members[index] for index in inputs}, ledger.located()
    sizes, found = undigested.recognise(members)
    doubt, digested = "", {entry.place for entry in ledger.files if entry.stamp}
    for index, member in members.items():
        if size := sizes[index]:
            entry = _entry(member)._replace(size=size, stamp="not yet known")
            files.append((entry, rows, Span(0, size).shifted(samples.source.starts[index])))
        elif _entry(member).place not in digested and undigested.is_changed_file(member, found):
            doubt = f"{member.label} has counted rows that were rewritten or removed"
    return replace(ledger, undigested=undigested.without(found)).with_files(files), doubt


def check_new_rows(findings: Findings, doubt: str) -> None:
    """Stop if there is a doubt, or if rows that seem new are of files without digests."""
    ledger = findings.ledger
    slabs = (slab for file in findings.compared for slab in ledger.spans[file].split(BLOCK_ROWS))
    is_new = ((slab, findings.state[slab.slice] == State.NEW) for slab in slabs)
    if not doubt and ledger.undigested and ledger.undigested.is_among(ledger.digests, is_new):
        doubt = "the inputs have counted rows or times, in other files than they were counted in"
    if doubt:
        raise InputError(
            f"{doubt}, and the statistics have no digests to tell which; update once with the "
            "files as they were counted, accumulate everything afresh, or add the rows as new "
            "samples with --repeats count"
        )


def without_digests(ledger: Ledger) -> Undigested | None:
    """The files and times of a ledger whose other digests cannot be compared with another's."""
    files = tuple(File(entry, entry.rows.stop) for entry in ledger.files if entry.fingerprint)
    labels = (words[1] for words in ledger.digests.values() if len(words) > 1)
    times = [_time_marks(each) for each in labels]
    own = Undigested(files, np.concatenate([np.empty(0, np.uint64), *times]))
    return Undigested.joined([own if files else None, ledger.undigested])


def _time_marks(labels: Digests) -> Digests:
    return labels[labels & digests.IS_TIME > 0] & ~MARK_KIND | np.uint64(TIME_MARK)


def _entry(member: Member) -> Entry:
    return Entry(member.label, member.dataset, 0, 0)


def _is_same(a: File, b: File) -> bool:
    is_one_place = a.entry.place == b.entry.place or (a.entry.slot and a.entry.slot == b.entry.slot)
    return bool(is_one_place) and a.entry.fingerprint == b.entry.fingerprint


def _differ(probes: Sequence[str]) -> bool:
    return len(set(probes)) == len(probes) > 1


def _probes(member: Member, start: int, n_rows: int) -> tuple[str, ...]:
    rows = (start + row for row in (0, *(4**power for power in range(27))) if row < n_rows)
    read = dense_rows(member.source, (Span(row, row + 1) for row in rows))
    return tuple(hashlib.sha256(values.tobytes()).hexdigest()[:16] for values in read)
