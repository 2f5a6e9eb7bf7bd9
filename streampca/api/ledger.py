"""Which input rows a set of statistics has counted."""

import hashlib
import json
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace

from streampca.api.fingerprint import digest_rows
from streampca.errors import InputError
from streampca.storage.member import Member
from streampca.storage.samples import Samples
from streampca.types import Span, union


@dataclass(frozen=True)
class Entry:
    path: str
    dataset: str
    n_rows: int  # that the file had
    counted: tuple[Span, ...]
    marks: tuple[str, ...]
    digest: str
    split: str = ""  # the set of parts that it was counted in
    position: int = 0  # among the inputs of that set

    @classmethod
    def of(
        cls, member: Member, counted: Iterable[Span], split: str = "", position: int = 0
    ) -> "Entry":
        n_rows = member.source.shape[0]
        marks, digest = digest_rows(member.source, n_rows)
        return cls(
            member.label, member.dataset, n_rows, tuple(counted), marks, digest, split, position
        )

    @property
    def place(self) -> tuple[str, str]:
        return self.path, self.dataset

    def begins_like(self, other: "Entry") -> bool:
        return all(a == b for a, b in zip(self.marks, other.marks, strict=False))

    def is_unmistakably(self, other: "Entry") -> bool:
        """Files full of repeated rows can look alike by chance; these cannot."""
        shared = self.marks[: len(other.marks)]
        return self.begins_like(other) and len(set(shared)) == len(shared) > 1

    def has_name_of(self, other: "Entry") -> bool:
        names = [(posixpath.basename(entry.path), entry.dataset) for entry in (self, other)]
        return names[0] == names[1]

    def is_same_file(self, other: "Entry") -> bool:
        if self.split and self.split == other.split:
            return self.position == other.position
        if self.place == other.place:
            return self.begins_like(other)
        agrees = self.n_rows != other.n_rows or self.digest == other.digest
        return agrees and self.is_unmistakably(other)


@dataclass(frozen=True)
class Part:
    split: str
    index: int
    count: int


@dataclass(frozen=True)
class Ledger:
    entries: tuple[Entry, ...] = ()
    parts: tuple[Part, ...] = ()

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "Ledger":
        stored = json.loads(text)
        entries = (
            Entry(
                **e | {"counted": tuple(Span(*s) for s in e["counted"]), "marks": tuple(e["marks"])}
            )
            for e in stored["entries"]
        )
        return cls(tuple(entries), tuple(Part(**part) for part in stored["parts"]))

    @classmethod
    def of(cls, samples: Samples, rows: Span, part: tuple[int, int] | None) -> "Ledger":
        """For counting these rows. Arrays in memory have no identity, and go unrecorded."""
        split = _split_identity(samples, part[1]) if part else ""
        entries = (
            Entry.of(samples.members[index], [own], split, index)
            for index, own in samples.source.split(rows)
            if samples.members[index].location
        )
        return cls(tuple(entries), (Part(split, *part),) if part else ())

    def missing_parts(self) -> list[str]:
        splits = sorted({(part.split, part.count) for part in self.parts})
        have = set(self.parts)
        return [
            f"{i}/{n}" for split, n in splits for i in range(n) if Part(split, i, n) not in have
        ]


def combine(ledgers: Sequence[tuple[str, Ledger]]) -> Ledger:
    """Join named ledgers, refusing any row that two of them count."""
    parts: dict[Part, str] = {}
    files: dict[str, list[list[tuple[str, Entry]]]] = defaultdict(list)  # by first row
    for name, ledger in ledgers:
        for part in ledger.parts:
            if part in parts:
                raise InputError(
                    f"{parts[part]} and {name} both hold part {part.index}/{part.count}, whose rows "
                    "would be counted twice; leave one out"
                )
            parts[part] = name
        placed = []
        for entry in ledger.entries:
            groups = files[entry.marks[0]]
            group = next((g for g in groups if g and entry.is_same_file(g[0][1])), [])
            _refuse_overlap(name, entry, group)
            if not group:
                groups.append(group)
            placed.append((group, entry))
        for group, entry in placed:  # only now: one ledger may count a file and its copy
            group.append((name, entry))

    def joined(group: list[tuple[str, Entry]]) -> Entry:
        counted = union(span for _, entry in group for span in entry.counted)
        return replace(
            max((entry for _, entry in group), key=lambda e: e.n_rows), counted=tuple(counted)
        )

    entries = [joined(group) for groups in files.values() for group in groups]
    return Ledger(tuple(sorted(entries, key=lambda entry: entry.place)), tuple(parts))


def _refuse_overlap(name: str, entry: Entry, group: list[tuple[str, Entry]]) -> None:
    for other_name, other in group:
        for rows in (a.overlap(b) for a in entry.counted for b in other.counted):
            if rows.size:
                copy = "" if entry.path == other.path else f" (and its copy {entry.path})"
                raise InputError(
                    f"{other_name} and {name} both count rows {rows.start:,} to {rows.stop - 1:,} of "
                    f"{other.path}{copy}, which would be counted twice; leave one out"
                )


def _split_identity(samples: Samples, count: int) -> str:
    """The same on every node, wherever the inputs are mounted."""
    members = [member for member in samples.members if member.source.shape[0]]
    shapes = [(posixpath.basename(m.label), m.dataset, m.source.shape) for m in members]
    ends = [digest_rows(m.source, m.source.shape[0]).digest for m in members[:1] + members[1:][-1:]]
    return hashlib.sha256(repr((shapes, ends, count)).encode()).hexdigest()[:16]
