"""Which input rows a set of statistics has counted."""

import hashlib
import json
import posixpath
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from streampca.data.data import Data, Member
from streampca.numerics.digests import Digests
from streampca.numerics.sketch import Kind, Sums, kinds_of
from streampca.statistics.fingerprint import Fingerprint
from streampca.statistics.tape import Tape
from streampca.types import ROWS, Span

ReadSums: TypeAlias = Callable[[Span], Sums]

_SURER = Kind.WINDOW, Kind.TIME, Kind.NAME  # than a single row, where rows recur
_TELLING_ROWS = 12  # as many rows that occur once make a file unlike any other


class Seal(NamedTuple):
    """The first rows of a store, in chunks that need not be read again while they are untouched."""

    n_rows: int
    stamp: str
    sums: Sums

    @classmethod
    def of(cls, member: Member, sums: Sums, read: ReadSums) -> "Seal | None":
        """Given the sums of all its rows, and a way to read those of some."""
        n_rows, stamp = _sealed(member, member.source.shape[0])
        rest = Span(n_rows, member.source.shape[0])
        return cls(n_rows, stamp, sums.plus(read(rest), -1)) if n_rows else None

    def holds(self, member: Member) -> bool:
        return _sealed(member, self.n_rows) == (self.n_rows, self.stamp)


def _sealed(member: Member, n_rows: int) -> tuple[int, str]:
    is_by_rows = member.sample_axes == (0,) and not (member.source.is_sparse or member.selection)
    return member.arrays[0].sealed(n_rows) if is_by_rows else (0, "")


class Seen(NamedTuple):
    """A file as it was when its counted rows were read."""

    stamp: str
    sums: Sums
    label: Kind  # ROW if it has none
    is_plain: bool  # another file may have the same rows in its own right
    anchor: int  # a mark to find it by in another file; zero if there is no use in looking
    anchor_row: int | None  # None if it has too few marks, and the anchor is just its first row
    seal: Seal | None = None
    copy_of: str = ""

    @classmethod
    def of(cls, member: Member, tape: Tape, run: int) -> "Seen":
        label, (rows, keys) = Kind(tape.labels[run]), tape.marks_in(tape.span(run))
        _, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
        kinds, single = kinds_of(keys), firsts[counts == 1]
        alone, others = single[kinds[single] == Kind.ROW], single[np.isin(kinds[single], _SURER)]
        is_plain = len(alone) < _TELLING_ROWS and label != Kind.TIME
        found = stamp_of(member), tape.sums(tape.span(run)), label, is_plain
        if is_plain and len(alone) + len(others) < _TELLING_ROWS:
            return cls(*found, int(keys[np.isin(kinds, [Kind.ROW, Kind.BLANK])][:1].sum()), None)
        # Where rows recur, a larger file keeps only the first marks of each.
        recur = len(alone) < 0.9 * np.count_nonzero(kinds == Kind.ROW)
        mark = np.concatenate([others, alone, firsts] if recur else [alone, others, firsts])[0]
        first = tape.span(run).start - tape.runs[run].first
        return cls(*found, int(keys[mark]), int(rows[mark] - first))

    def is_in(self, sums: Sums, label: Kind | None) -> bool:
        """Whether rows with these sums are its rows, with its labels where both have them."""
        is_relabelled = self.label == label and self.sums.label != sums.label
        return self.sums.has_values_of(sums) and not is_relabelled


def stamp_of(member: Member) -> str:
    """Stays when a file is renamed, and changes when it is written to."""
    parts = [[array.stamp for array in member.arrays], member.source.shape, member.sample_axes]
    parts += [member.selection] * bool(member.selection)
    return hashlib.sha256(json.dumps(parts, default=int).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Entry:
    """One input file."""

    path: str
    dataset: str
    content: Fingerprint  # of all the rows that it had
    counted: tuple[Span, ...]
    slot: str = ""  # the set of parts that it was counted in, and its position among their inputs
    seen: Seen | None = None  # the first release did not keep it

    @classmethod
    def of(cls, samples: Data, index: int, tape: Tape, run: int, read: ReadSums) -> "Entry":
        """Of the input with this number, whose counted rows are that run."""
        member, start = samples.members[index], samples.source.starts[index]
        counted = Span(0, tape.runs[run].size).shifted(tape.runs[run].first)
        content, seen = Fingerprint.of(member.source), Seen.of(member, tape, run)
        if counted.size == content.n_rows:
            seal = Seal.of(member, seen.sums, lambda rows: read(rows.shifted(start)))
            seen = seen._replace(seal=seal)
        split = tape.runs[run].split
        slot = split and f"{split}:{index}"
        return cls(member.label, member.dataset, content, (counted,), slot, seen)

    def amended(self, **changes: Any) -> "Entry":
        return replace(self, seen=self.seen and self.seen._replace(**changes))

    @property
    def stamp(self) -> str:
        return self.seen.stamp if self.seen else ""

    @property
    def label(self) -> Kind:
        return self.seen.label if self.seen else Kind.ROW

    @property
    def is_plain(self) -> bool:
        return not self.seen or self.seen.is_plain

    @property
    def copy_of(self) -> str:
        return self.seen.copy_of if self.seen else ""

    @property
    def size_and_sum(self) -> tuple[int, int]:
        return self.content.n_rows, self.seen.sums.rough if self.seen else 0

    def has_rows_of(self, other: "Entry") -> bool:
        """In any order. For entries of one size."""
        return bool(self.seen and other.seen and self.seen.is_in(other.seen.sums, other.label))

    @property
    def place(self) -> tuple[str, str]:
        return self.path, self.dataset

    @property
    def name(self) -> tuple[str, str]:
        return posixpath.basename(self.path), self.dataset

    def is_same_file(self, other: "Entry") -> bool:
        """Or a copy of it, perhaps with rows appended. Only for entries with one first row."""
        a, b = self.content, other.content
        if self.slot and self.slot.split(":")[0] == other.slot.split(":")[0]:
            return self.slot == other.slot
        if self.seen and other.seen and not (self.is_plain or other.is_plain):
            return a == b and self.has_rows_of(other)  # their tapes tell the rest
        if self.place == other.place:
            return a.begins_like(b)
        return a.is_akin(b) or (a == b and self.name == other.name)

    def is_surely(self, other: "Entry") -> bool:
        """The very same file, and not just one with equal rows."""
        is_unchanged = (self.place, self.stamp) == (other.place, other.stamp)
        return is_unchanged or bool(self.slot and self.slot == other.slot)

    def to_json(self) -> dict[str, Any]:
        seen = self.seen and self.seen._asdict()
        return {**vars(self), "content": self.content._asdict(), "seen": seen}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Entry":
        content = Fingerprint(**stored["content"] | {"marks": tuple(stored["content"]["marks"])})
        counted = tuple(Span(*pair) for pair in stored["counted"])
        if seen := stored.get("seen"):
            seal = seen["seal"] and Seal(*seen["seal"])._replace(sums=Sums(*seen["seal"][2]))
            seen = Seen(**seen)._replace(
                sums=Sums(*seen["sums"]), label=Kind(seen["label"]), seal=seal
            )
        return cls(stored["path"], stored["dataset"], content, counted, stored["slot"], seen)


class Part(NamedTuple):
    """One share of the rows."""

    split: str  # the same for all parts of one set
    number: int
    of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


@dataclass(frozen=True)
class Ledger:
    """The files and the parts that were counted."""

    entries: tuple[Entry, ...] = ()
    parts: tuple[Part, ...] = ()

    @classmethod
    def of(
        cls, samples: Data, rows: Span, tape: Tape, read: ReadSums, part: Part | None
    ) -> "Ledger":
        """Of these rows, and their tape. Arrays in memory have no identity, and go unrecorded."""
        files = (i for i, _ in samples.source.split(rows) if samples.members[i].location)
        entries = (Entry.of(samples, index, tape, run, read) for run, index in enumerate(files))
        return cls(tuple(entries), (part,) if part else ())

    @property
    def n_rows(self) -> int:
        """In all the files, so with those that lie in several."""
        return sum(span.size for entry in self.entries for span in entry.counted)

    @property
    def anchors(self) -> Digests:
        return np.array([entry.seen.anchor for entry in self.entries if entry.seen], np.uint64)

    def missing_parts(self) -> list[str]:
        splits, have = sorted({(part.split, part.of) for part in self.parts}), set(self.parts)
        every = (Part(split, number, count) for split, count in splits for number in range(count))
        return [str(part) for part in every if part not in have]

    def to_json(self) -> str:
        entries = [entry.to_json() for entry in self.entries]
        return json.dumps({"entries": entries, "parts": [part._asdict() for part in self.parts]})

    @classmethod
    def from_json(cls, text: str) -> "Ledger":
        stored = json.loads(text)
        parts = (Part(**part) for part in stored["parts"])
        return cls(tuple(map(Entry.from_json, stored["entries"])), tuple(parts))


def split_identity(samples: Data, count: int) -> str:
    """The same on every node, wherever the inputs are mounted."""
    names = [(posixpath.basename(member.label), member.dataset) for member in samples.members]
    filled = [member.source for member in samples.members if member.source.shape[0]]
    ends = [Fingerprint.of(source).digest for source in filled[:1] + filled[1:][-1:]]
    chunking = [[*map(int, s)] for s in samples.source.layout(ROWS).segments]  # it decides the cuts
    return hashlib.sha256(json.dumps([names, ends, chunking, count]).encode()).hexdigest()[:16]
