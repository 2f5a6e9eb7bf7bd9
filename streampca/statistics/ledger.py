"""Which input rows a set of statistics has counted."""

import hashlib
import itertools
import json
import posixpath
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from streampca.errors import InputError
from streampca.statistics.fingerprint import Fingerprint
from streampca.storage.matrix.samples import Member, Samples
from streampca.types import ROWS, Span, union


@dataclass(frozen=True)
class Entry:
    """One input file."""

    path: str
    dataset: str
    content: Fingerprint  # of all the rows that it had
    counted: tuple[Span, ...]
    slot: str = ""  # the set of parts that it was counted in, and its position among their inputs

    @classmethod
    def of(cls, member: Member, counted: Span, slot: str = "") -> "Entry":
        return cls(member.label, member.dataset, Fingerprint.of(member.source), (counted,), slot)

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
        if self.place == other.place:
            return a.begins_like(b)
        return a.is_akin(b) or (a == b and self.name == other.name)

    def to_json(self) -> dict[str, Any]:
        return {**vars(self), "content": self.content._asdict()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Entry":
        content = Fingerprint(**stored["content"] | {"marks": tuple(stored["content"]["marks"])})
        counted = tuple(Span(*pair) for pair in stored["counted"])
        return cls(stored["path"], stored["dataset"], content, counted, stored["slot"])


class Part(NamedTuple):
    split: str  # the same for all parts of one set
    number: int
    of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


@dataclass(frozen=True)
class Ledger:
    entries: tuple[Entry, ...] = ()
    parts: tuple[Part, ...] = ()

    @classmethod
    def of(cls, samples: Samples, rows: Span, part: tuple[int, int] | None = None) -> "Ledger":
        """For counting these rows. Arrays in memory have no identity, and go unrecorded."""
        split = _split_identity(samples, part[1]) if part else ""
        entries = (
            Entry.of(samples.members[index], own, split and f"{split}:{index}")
            for index, own in samples.source.split(rows)
            if samples.members[index].location
        )
        return cls(tuple(entries), (Part(split, *part),) if part else ())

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


def combine(ledgers: Sequence[tuple[str, Ledger]]) -> Ledger:
    """Join named ledgers, refusing any row that two of them count."""
    parts: dict[Part, str] = {}
    slots: dict[str, tuple[str, Entry]] = {}
    files: dict[str, list[_File]] = defaultdict(list)  # by first row
    for name, ledger in ledgers:
        for part in ledger.parts:
            if part in parts:
                raise InputError(
                    f"{parts[part]} and {name} both hold part {part}, whose rows would be counted "
                    "twice; leave one out"
                )
            parts[part] = name
        # All are looked up before any is added, as one ledger may count a file and its copy.
        homes = []
        for entry in ledger.entries:
            earlier, other = slots.setdefault(entry.slot, (name, entry))
            if entry.slot and entry.content != other.content:
                raise InputError(
                    f"{entry.path} changed between {earlier} and {name}; accumulate all the parts "
                    "again"
                )
            known = [file for file in files[entry.content.marks[0]] if file.matches(entry)]
            for file in known:
                file.refuse_overlap(name, entry)
            homes.append(known[0] if known else None)
        for home, entry in zip(homes, ledger.entries, strict=True):
            if home is None:
                files[entry.content.marks[0]].append(home := _File())
            home.mentions.append((name, entry))

    entries = (file.joined() for alike in files.values() for file in alike)
    return Ledger(tuple(sorted(entries, key=lambda entry: entry.place)), tuple(parts))


@dataclass
class _File:
    """What the ledgers, by name, say about one file."""

    mentions: list[tuple[str, Entry]] = field(default_factory=list)

    def matches(self, entry: Entry) -> bool:
        return any(entry.is_same_file(other) for _, other in self.mentions)

    def refuse_overlap(self, name: str, entry: Entry) -> None:
        for earlier, other in self.mentions:
            for a, b in itertools.product(entry.counted, other.counted):
                if (rows := a.overlap(b)).size:
                    copy = "" if entry.path == other.path else f" (and its copy {entry.path})"
                    raise InputError(
                        f"{earlier} and {name} both count rows {rows.start:,} to "
                        f"{rows.stop - 1:,} of {other.path}{copy}, which would be counted twice; "
                        "leave one out"
                    )

    def joined(self) -> Entry:
        entries = [entry for _, entry in self.mentions]
        counted = union(span for entry in entries for span in entry.counted)
        return replace(max(entries, key=lambda e: e.content.n_rows), counted=tuple(counted))


def _split_identity(samples: Samples, count: int) -> str:
    """The same on every node, wherever the inputs are mounted."""
    names = [(posixpath.basename(member.label), member.dataset) for member in samples.members]
    filled = [member.source for member in samples.members if member.source.shape[0]]
    ends = [Fingerprint.of(source).digest for source in filled[:1] + filled[1:][-1:]]
    chunking = [[*map(int, s)] for s in samples.source.layout(ROWS).segments]  # it decides the cuts
    return hashlib.sha256(json.dumps([names, ends, chunking, count]).encode()).hexdigest()[:16]
