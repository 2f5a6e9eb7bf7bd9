"""The digests of many rows, kept in the scratch file and read a slice at a time."""

import bisect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from streampca.files.scratch import Scratch
from streampca.types import Array, Indices, Span, union

N_WORDS = 3
BLOCK_ROWS = 2**18


class _DigestRun(NamedTuple):
    rows: Span
    words: Any  # (up to N_WORDS, n), in memory or in a scratch. The words that it lacks are zero
    first: int = 0  # the column of `words` for the first of the rows


class RowDigests(Mapping[str, Array]):
    """Three 64-bit words for each of some rows. It is never changed.

    As a mapping it is the blocks that files store, by their first rows, each made when asked for.
    """

    def __init__(self, pieces: Iterable[_DigestRun] = ()) -> None:
        self._pieces = sorted((p for p in pieces if p.rows.size), key=lambda piece: piece.rows)
        self._stops = [piece.rows.stop for piece in self._pieces]
        spans = union(piece.rows for piece in self._pieces)
        self._blocks = {str(b.start): b for span in spans for b in span.split(BLOCK_ROWS)}

    @classmethod
    def of(
        cls, blocks: Iterable[tuple[int, Array]], scratch: Scratch | None = None
    ) -> "RowDigests":
        """Digests from blocks, each with its first row. Without a scratch they stay in memory."""
        return cls(
            _DigestRun(
                Span(start, start + words.shape[1]), scratch.keep(words) if scratch else words
            )
            for start, words in blocks
        )

    @classmethod
    def overlaid(cls, parts: Iterable["RowDigests"]) -> "RowDigests":
        """The digests of all these parts, which have no row in common."""
        return cls(piece for part in parts for piece in part._pieces)

    @classmethod
    def end_to_end(cls, parts: Iterable[tuple["RowDigests", Span]], start: int = 0) -> "RowDigests":
        """These rows of each part, numbered anew from `start`."""
        pieces = []
        for part, rows in parts:
            within = part._within(rows)
            pieces += [p._replace(rows=p.rows.shifted(start - rows.start)) for p in within]
            start += rows.size
        return cls(pieces)

    def kept_in(self, scratch: Scratch) -> "RowDigests":
        return RowDigests.of(((int(start), words) for start, words in self.items()), scratch)

    def read(self, rows: Span, n_words: int = N_WORDS) -> Array:
        """The first words of consecutive rows, as (n_words, rows.size)."""
        out = np.zeros((n_words, rows.size), np.uint64)
        for own, words, first in self._within(rows):
            found = words[:n_words, first : first + own.size]
            out[: len(found), own.shifted(-rows.start).slice] = found
        return out

    def take(self, rows: Indices) -> Array:
        """The words of rows in any order, as (N_WORDS, len(rows))."""
        out, order = np.zeros((N_WORDS, len(rows)), np.uint64), np.argsort(rows)
        edges = np.searchsorted(rows[order], [0, *self._stops])
        for index in np.flatnonzero(np.diff(edges)):
            (own, words, first), at = self._pieces[index], order[edges[index] : edges[index + 1]]
            out[: words.shape[0], at] = words[:, rows[at] - own.start + first]
        return out

    def _within(self, rows: Span) -> Iterator[_DigestRun]:
        for index in range(bisect.bisect(self._stops, rows.start), len(self._pieces)):
            own, words, first = self._pieces[index]
            if not (shared := own.overlap(rows)).size:
                break
            yield _DigestRun(shared, words, first + shared.start - own.start)

    def __getitem__(self, start: str) -> Array:
        rows = self._blocks[start]
        return self.read(rows, max(piece.words.shape[0] for piece in self._within(rows)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._blocks)

    def __len__(self) -> int:
        return len(self._blocks)

    def to_tree(self) -> "RowDigests":
        return self

    @classmethod
    def from_tree(cls, tree: Mapping[str, Array]) -> "RowDigests":
        return cls.of((int(start), words) for start, words in tree.items())
