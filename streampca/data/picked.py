"""Some positions of an axis, held as one bit for each, so that a billion take 125 MB."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from streampca.data.boxes import Shape
from streampca.types import Array, Indices, Span, ceil_div

_PAGE = 512  # bytes that are unpacked together
_PIECE = 2**18


class Picked:
    """`size` of `length` positions. They are numbered from 0 in ascending order."""

    def __init__(self, length: int, bits: Array) -> None:
        self.length, self.bits = length, bits
        counts = np.bitwise_count(bits).reshape(-1, _PAGE).sum(axis=1, dtype=np.int64)
        self._before = np.concatenate([[0], np.cumsum(counts)])
        self.size = int(self._before[-1])

    @staticmethod
    def blank(length: int) -> Array:
        return np.zeros(ceil_div(length, 8 * _PAGE) * _PAGE, np.uint8)

    @staticmethod
    def mark(bits: Array, positions: Indices) -> None:
        np.bitwise_or.at(bits, positions >> 3, (128 >> (positions & 7)).astype(np.uint8))

    @classmethod
    def at(cls, length: int, pieces: Iterable[Indices]) -> "Picked":
        bits = cls.blank(length)
        for positions in pieces:
            cls.mark(bits, positions)
        return cls(length, bits)

    @classmethod
    def end_to_end(cls, parts: Sequence["Picked"]) -> "Picked":
        """The picked positions of several axes, laid end to end as one axis."""
        *starts, length = itertools.accumulate((part.length for part in parts), initial=0)
        pairs = zip(starts, parts, strict=True)
        return cls.at(length, (start + piece for start, part in pairs for piece in part.pieces()))

    def __invert__(self) -> "Picked":
        whole_bytes, rest = divmod(self.length, 8)
        every = self.blank(self.length)
        every[:whole_bytes] = 255
        self.mark(every, np.arange(self.length - rest, self.length))
        return Picked(self.length, every & ~self.bits)

    def __and__(self, other: "Picked") -> "Picked":
        return Picked(self.length, self.bits & other.bits)

    def positions(self, numbers: Span) -> Indices:
        """The positions of the picked ones with these numbers."""
        if not numbers.size:
            return np.arange(0)
        first, last = np.searchsorted(self._before, [numbers.start, numbers.stop - 1], "right") - 1
        found = [np.arange(0)]
        for pages in Span(first, last + 1).split(_PIECE // _PAGE):
            bits = np.unpackbits(self.bits[pages.start * _PAGE : pages.stop * _PAGE])
            found.append(np.flatnonzero(bits) + pages.start * _PAGE * 8)
        return np.concatenate(found)[numbers.shifted(-self._before[first]).slice]

    def count_before(self, position: int) -> int:
        page, rest = divmod(position, 8 * _PAGE)
        return int(self._before[page] + np.unpackbits(self.bits[page * _PAGE :], count=rest).sum())

    def pieces(self) -> Iterator[Indices]:
        return map(self.positions, Span(0, self.size).split(_PIECE))

    def within(self, span: Span) -> "Picked":
        """The picked positions within a span, counted from its start."""
        if span.size == self.length:
            return self
        pages = np.array([span.start // (8 * _PAGE), ceil_div(span.stop, 8 * _PAGE)])
        near = map(self.positions, Span(*self._before[pages].tolist()).split(_PIECE))
        return Picked.at(
            span.size, (p[(p >= span.start) & (p < span.stop)] - span.start for p in near)
        )

    def then(self, inner: "Picked") -> "Picked":
        """A selection from this selection: `inner` picks among the positions picked here."""
        kept = (
            self.positions(numbers)[chosen]
            for numbers in Span(0, self.size).split(_PIECE)
            for chosen in inner.within(numbers).pieces()
        )
        return Picked.at(self.length, kept)

    def along_axes(self, shape: Shape) -> list["Picked"] | None:
        """If they are a rectangle of a grid with this shape, its positions on each axis."""
        if len(shape) == 1:
            return [self]
        sides = [
            Picked.at(length, (np.unravel_index(piece, shape)[axis] for piece in self.pieces()))
            for axis, length in enumerate(shape)
        ]
        return sides if math.prod(side.size for side in sides) == self.size else None
