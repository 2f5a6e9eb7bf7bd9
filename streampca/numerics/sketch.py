"""What is kept of many rows, in bounded space, to know them again.

Cells prove: each holds the sums of the digests of some consecutive rows, so every value is in one.
Marks find: each is the digest of one row, kept or not by its own bits, so that a row which is kept
in one file is kept in any other. At level L, a cell has 2^L rows and one row in 2^L is marked.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from streampca.numerics.digests import Digests
from streampca.types import Indices, Mask, Span, ceil_div

MOST_CELLS = 2**16  # and one more for each run
_NEAR_EDGE = 4  # rows that are always marked at either end of a run; further in, ever fewer
_KIND_BITS = np.uint64(7)


class Kind(IntEnum):
    """What a mark is the digest of. It is stored in the mark's lowest bits."""

    ROW = 0
    BLANK = 1  # a row of one value throughout, which is no sign of a copy
    WINDOW = 2  # consecutive rows, for data so plain that single rows recur by chance
    TIME = 3
    NAME = 4
    HALF = 5  # a row rounded to float16, kept only at the ends of a run

    def keyed(self, digests: Digests) -> Digests:
        return digests & ~_KIND_BITS | np.uint64(self)


def kinds_of(keys: Digests) -> Indices:
    return (keys & _KIND_BITS).astype(np.int8)


class Sums(NamedTuple):
    """The digests of some rows, added up modulo 2⁶⁴."""

    rough: int = 0  # values in float32, and weights
    fine: int = 0  # what float32 lacks
    label: int = 0

    @classmethod
    def of(cls, cells: Digests) -> Self:
        return cls(*cells.sum(axis=0).tolist())

    def plus(self, other: "Sums", sign: int = 1) -> "Sums":
        return Sums(*((a + sign * b) % 2**64 for a, b in zip(self, other, strict=True)))

    def has_values_of(self, other: "Sums") -> bool:
        """Or one is the other in float32."""
        return self.rough == other.rough and (
            self.fine == other.fine or 0 in (self.fine, other.fine)
        )


def level_for(n_rows: int) -> int:
    return max(0, ceil_div(n_rows, MOST_CELLS) - 1).bit_length()


def sampled_below(level: int) -> np.uint64:
    return np.uint64(2**64 - 1 >> level)


def is_sampled(keys: Digests, level: int) -> Mask:
    """Whether each is marked wherever it lies."""
    sampled: Mask = (keys <= sampled_below(level)) | (keys & _KIND_BITS == Kind.HALF)
    return sampled


def is_marked(keys: Digests, rows: Indices, edges: Indices, level: int) -> Mask:
    """`edges` bound the runs. Files overlap at their ends, so marks are denser there."""
    after = np.searchsorted(edges, rows, "right")
    inset = np.minimum(rows - edges[after - 1] + 1, edges[after] - rows)
    is_near: Mask = keys * 2.0**-64 * inset <= _NEAR_EDGE
    return is_sampled(keys, level) | is_near


def bound_near_edge(inset: int) -> np.uint64:
    """No larger key is marked for lying this far from an edge, or further."""
    return np.uint64(min(2**64 - 1, 2**64 * _NEAR_EDGE // max(1, inset)))


def size_bytes(n_rows: int, n_runs: int, level: int = 0) -> int:
    """About the most that a sketch takes, at this level or the one that suits it."""
    level = max(level, level_for(n_rows))
    reach = min(2**level, n_rows // max(1, n_runs))
    near_edges = min(2 * n_rows, n_runs * 4 * _NEAR_EDGE * reach.bit_length())
    return 64 * (n_rows >> level) + 16 * near_edges + 256 * n_runs


@dataclass(frozen=True, eq=False)
class Sketch:
    """Of some runs of rows. No cell crosses from one run into another."""

    starts: Indices = field(default_factory=lambda: np.empty(0, np.int64))  # of the cells
    sums: Digests = field(default_factory=lambda: np.empty((0, 3), np.uint64))
    rows: Indices = field(default_factory=lambda: np.empty(0, np.int64))  # of the marks
    keys: Digests = field(default_factory=lambda: np.empty(0, np.uint64))
    STORED = "starts", "sums", "rows", "keys"

    @classmethod
    def joined(cls, parts: "list[Sketch]") -> "Sketch":
        return cls(
            *(np.concatenate([vars(p)[name] for p in [cls(), *parts]]) for name in cls.STORED)
        )

    def shifted(self, offset: int) -> "Sketch":
        return replace(self, starts=self.starts + offset, rows=self.rows + offset)

    def only(self, spans: Iterable[Span]) -> "Sketch":
        """Of a tidy sketch: these spans of whole cells, laid end to end."""
        parts, length = [], 0
        for span in spans:
            cells, marks = (slice(*np.searchsorted(at, span)) for at in (self.starts, self.rows))
            part = Sketch(self.starts[cells], self.sums[cells], self.rows[marks], self.keys[marks])
            parts.append(part.shifted(length - span.start))
            length += span.size
        return Sketch.joined(parts)

    def tidied(self, edges: Indices, level: int) -> "Sketch":
        """In order of rows, with the cells of this level, and a key at most twice in a run."""
        order = np.argsort(self.starts, kind="stable")
        starts = self.starts[order]
        buckets = (starts >> level) + np.searchsorted(edges, starts, "right")
        firsts = np.flatnonzero(np.diff(buckets, prepend=-1))
        sums = np.add.reduceat(self.sums[order], firsts) if firsts.size else self.sums

        order = np.lexsort((self.rows, self.keys))
        rows, keys = self.rows[order], self.keys[order]
        runs, keep = np.searchsorted(edges, rows, "right"), np.ones(len(rows), bool)
        keep[2:] = (keys[2:] != keys[:-2]) | (runs[2:] != runs[:-2])
        order = np.argsort(rows[keep], kind="stable")
        return Sketch(starts[firsts], sums, rows[keep][order], keys[keep][order])

    def thinned(self, edges: Indices, level: int) -> "Sketch":
        keep = is_marked(self.keys, self.rows, edges, level)
        return replace(self, rows=self.rows[keep], keys=self.keys[keep]).tidied(edges, level)
