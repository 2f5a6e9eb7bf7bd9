"""What a set of statistics has counted: its files, and a digest of each of their rows."""

import hashlib
import itertools
import json
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from streampca.data.axes import Axes, kind_of
from streampca.data.data import Data
from streampca.data.identity import fingerprint, has_barcodes
from streampca.data.member import Member
from streampca.data.row_digests import RowDigests
from streampca.numerics.digests import (
    IS_FINE,
    IS_TIME,
    LABEL,
    ROUNDED,
    VALUES,
    WINDOW,
    are_same_rows,
)
from streampca.types import ROWS, Indices, Mask, Span

if TYPE_CHECKING:
    from streampca.statistics.undigested import Undigested

_LONGEST_SLAB = 2**17


class Entry(NamedTuple):
    """Consecutive rows of one file, as they were when it was read."""

    path: str
    dataset: str
    first: int
    size: int
    stamp: str = ""  # empty once the file is known to have left its place
    fingerprint: str = ""  # of the whole file
    slot: str = ""  # the set of parts that it was counted in, and its position among their inputs
    seal: str = ""  # the stamp of the complete chunks, in a store that can grow
    copy_of: str = ""
    has_barcodes: bool = False  # for names, which other cells may have too

    @classmethod
    def of(cls, member: Member, rows: Span, slot: str = "") -> "Entry":
        stamps = stamp_of(member), fingerprint(member.source)
        seal = sealed(member, member.source.shape[0])[1]
        entry = cls(member.label, member.dataset, rows.start, rows.size, *stamps, slot, seal)
        return entry._replace(has_barcodes=has_barcodes(member))

    @property
    def rows(self) -> Span:
        return Span(self.first, self.first + self.size)

    @property
    def place(self) -> tuple[str, str]:
        return self.path, self.dataset

    @property
    def name(self) -> tuple[str, str]:
        return posixpath.basename(self.path), self.dataset

    @property
    def folder(self) -> str:
        return posixpath.dirname(self.path)


Located: TypeAlias = tuple[Entry, RowDigests, Span]
"""A file, and where the digests of its rows are."""


class Part(NamedTuple):
    """One share of the rows."""

    split: str  # the same for all parts of one set
    number: int
    of: int

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


@dataclass(frozen=True, eq=False)
class Ledger:
    """The files and the parts that were counted. `digests` has the rows of `files`, end to end.

    A file is known by its position in `files`, and a row by its number in `digests`.
    """

    files: tuple[Entry, ...] = ()
    digests: RowDigests = field(default_factory=RowDigests)
    order: Indices | None = None  # in which the features were digested, unless it is their own
    parts: tuple[Part, ...] = ()
    undigested: "Undigested | None" = None

    @cached_property
    def edges(self) -> Indices:
        """The first row of each file, and then the number of rows."""
        return np.cumsum([0, *(entry.size for entry in self.files)])

    @cached_property
    def spans(self) -> list[Span]:
        """The rows of each file."""
        return [Span(*pair) for pair in itertools.pairwise(self.edges.tolist())]

    @property
    def n_rows(self) -> int:
        return int(self.edges[-1])

    @property
    def entries(self) -> tuple[Entry, ...]:
        """All the files, with digests or without."""
        return self.files + (self.undigested.entries if self.undigested else ())

    def with_files(self, files: Iterable[Located]) -> "Ledger":
        """A ledger with these files in place of its own."""
        files = list(files)
        digests = RowDigests.end_to_end((digests, rows) for _, digests, rows in files)
        entries = tuple(entry for entry, _, _ in files)
        return Ledger(entries, digests, self.order, self.parts, self.undigested)

    def located(self) -> list[Located]:
        return [(e, self.digests, rows) for e, rows in zip(self.files, self.spans, strict=True)]

    def missing_parts(self) -> list[str]:
        splits, have = sorted({(part.split, part.of) for part in self.parts}), set(self.parts)
        every = (Part(split, number, count) for split, count in splits for number in range(count))
        return [str(part) for part in every if part not in have]

    # What the digests say

    def file_at(self, rows: Indices) -> Indices:
        return np.searchsorted(self.edges, rows, "right") - 1

    @cached_property
    def is_timed(self) -> Mask:
        """For each file, whether its rows have times."""
        return np.asarray(self.digests.take(self.edges[:-1])[LABEL] & IS_TIME > 0)

    def have_times(self, rows: Indices, others: Indices) -> Mask:
        """For each pair of rows, whether both have times."""
        return self.is_timed[self.file_at(rows)] & self.is_timed[self.file_at(others)]

    def ends(self, rows: Span) -> tuple[int, ...]:
        """The digests of the first and the last of these rows, in float32."""
        words = self.digests.take(np.array([rows.start, rows.stop - 1]))[VALUES]
        return tuple((words & ROUNDED).tolist())

    @cached_property
    def file_ends(self) -> list[tuple[int, ...]]:
        """The `ends` of each file."""
        words = self.digests.take(np.append(self.edges[:-1], self.edges[1:] - 1))[VALUES]
        return list(zip(*(words & ROUNDED).reshape(2, -1).tolist(), strict=True))

    def lookalikes(self, file: int) -> list[int]:
        """The files that have the size and the ends of this one, which is among them."""
        return self._by_outline[self.files[file].size, self.file_ends[file]]

    @cached_property
    def _by_outline(self) -> dict[object, list[int]]:
        files = defaultdict[object, list[int]](list)
        for file, entry in enumerate(self.files):
            files[entry.size, self.file_ends[file]].append(file)
        return files

    def are_equal(self, file: int, other: int) -> bool:
        """Whether two files of one size have the same rows."""
        return self.repeats(self.spans[file], self.spans[file].start - self.spans[other].start)

    def repeats(self, rows: Span, shift: int, names_matter: bool = True) -> bool:
        """Whether all these rows are the same as the rows `shift` before them."""
        read = self.digests.read
        return all(
            are_same_rows(read(slab), read(slab.shifted(-shift)), names_matter).all()
            for slab in growing_slabs(rows)
        )

    def is_varied(self, file: int, least: int = WINDOW) -> bool:
        """Whether so many rows of a file differ from the one before."""
        count = 1
        for slab in growing_slabs(self.spans[file]):
            words = self.digests.read(Span(slab.start - 1, slab.stop).overlap(self.spans[file]), 1)
            if (count := count + int(np.count_nonzero(np.diff(words)))) >= least:
                return True
        return False

    def exceeds_float32(self, file: int) -> bool:
        """Whether rounding to float32 would change any row of a file."""
        slabs = (self.digests.read(slab, 1) for slab in growing_slabs(self.spans[file]))
        return any((words & IS_FINE).any() for words in slabs)


def growing_slabs(rows: Span) -> Iterator[Span]:
    """Slabs that begin small, for a search that often ends early."""
    start, step = rows.start, 2 * WINDOW
    while start < rows.stop:
        yield Span(start, min(start + step, rows.stop))
        start, step = start + step, min(8 * step, _LONGEST_SLAB)


def stamp_of(member: Member) -> str:
    """A digest that stays when a file is renamed, and changes when it is written to."""
    parts = [[array.stamp for array in member.arrays], member.source.shape, member.sample_axes]
    if member.selection:
        parts.append(member.selection)
    return hashlib.sha256(json.dumps(parts, default=int).encode()).hexdigest()[:16]


def sealed(member: Member, n_rows: int) -> tuple[int, str]:
    """How many of a store's first `n_rows` rows an append leaves untouched, and their stamp."""
    is_by_rows = member.sample_axes == (0,) and not (member.source.is_sparse or member.selection)
    return member.arrays[0].sealed(n_rows) if is_by_rows else (0, "")


def order_by_labels(features: Axes) -> Indices | None:
    """The features sorted by their labels, so that digests do not depend on how a file lists them.

    None if that is their own order.
    """
    kinds = {name: kind_of(name, coord.attrs) for name, coord in features.coords.items()}
    names, keys = sorted(kinds, key=lambda name: (kinds[name] or name, name)), []
    for name in [name for name in names if name in (features.dims or ())] or names:
        coord = features.coords[name]
        values = coord.values.astype(str) if coord.is_text else coord.values
        if kinds[name] == "longitude" and not coord.is_text:
            values = values % 360
        ranks = np.unique(values, return_inverse=True)[1].reshape(values.shape)
        keys.append(features.spread(ranks, coord.dims).ravel())
    return unless_ascending(np.lexsort(keys[::-1])) if keys else None


def unless_ascending(order: Indices) -> Indices | None:
    return order if (np.diff(order) < 0).any() else None


def split_identity(samples: Data, count: int) -> str:
    """Names a set of parts: the same on every node, wherever the inputs are mounted."""
    names = [(posixpath.basename(member.label), member.dataset) for member in samples.members]
    filled = [member.source for member in samples.members if member.source.shape[0]]
    ends = [fingerprint(source) for source in filled[:1] + filled[1:][-1:]]
    chunking = [[*map(int, s)] for s in samples.source.layout(ROWS).segments]  # it decides the cuts
    return hashlib.sha256(json.dumps([names, ends, chunking, count]).encode()).hexdigest()[:16]
