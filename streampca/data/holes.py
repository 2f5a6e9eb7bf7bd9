"""Which parts of an array are stored, where some are not and read as a fill value."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from streampca.data import boxes
from streampca.data.boxes import Box, Shape
from streampca.types import Array, Indices, Mask, Span, ceil_div

_BYTES_AT_ONCE = 2**14


class Holes(ABC):
    """An array as a grid of cells of the shape `steps`, each wholly stored or wholly absent."""

    shape: Shape
    steps: Shape
    fills: tuple[Any, ...]  # what absent values read as; each source of a virtual dataset has one
    n_stored: int  # cells
    is_exact = True  # false if cells that count as stored may have holes too

    @property
    def grid(self) -> Shape:
        return tuple(map(ceil_div, self.shape, self.steps))

    @abstractmethod
    def stored(self) -> Iterator[Box]:
        """The regions of the array that are stored."""

    @abstractmethod
    def occupied(self, axes: Sequence[int]) -> Mask:
        """The grid over these axes alone, true where any cell along the others is stored."""


class ChunkHoles(Holes):
    """The holes of a chunked array, with one bit for whether each chunk is stored."""

    def __init__(self, shape: Shape, chunks: Shape, fill: Any) -> None:
        self.shape, self.steps, self.fills, self.n_stored = shape, chunks, (fill,), 0
        self._grid = self.grid
        self._bits = bytearray(ceil_div(math.prod(self._grid), 8))

    def add(self, place: Iterable[int]) -> None:
        """Mark the chunk at this place in the grid as stored, unless it lies outside."""
        number = 0
        for at, length in zip(place, self._grid, strict=True):
            if at >= length:
                return
            number = number * length + at
        self._bits[number // 8] |= 1 << number % 8
        self.n_stored += 1

    def stored(self) -> Iterator[Box]:
        for places in self._places():
            for corner in (np.transpose(places) * self.steps).tolist():
                axes = zip(corner, self.steps, self.shape, strict=True)
                yield tuple(Span(at, min(at + step, length)) for at, step, length in axes)

    def occupied(self, axes: Sequence[int]) -> Mask:
        mask = np.zeros([self._grid[axis] for axis in axes], bool)
        for places in self._places():
            mask[tuple(places[axis] for axis in axes)] = True
        return mask

    def _places(self) -> Iterator[tuple[Indices, ...]]:
        bits = np.frombuffer(self._bits, np.uint8)
        for some in Span(0, len(bits)).split(_BYTES_AT_ONCE):
            numbers = np.flatnonzero(np.unpackbits(bits[some.slice], bitorder="little"))
            if numbers.size:
                yield np.unravel_index(8 * some.start + numbers, self._grid)


class BoxHoles(Holes):
    """The holes of an array that is stored only in some boxes, which do not overlap."""

    def __init__(self, shape: Shape, stored: Iterable[Box], fills: tuple[Any, ...]) -> None:
        self.shape, self.fills = shape, fills
        self._edges: Array = np.fromiter(stored, np.dtype((np.int64, (len(shape), 2))))
        divisors = np.gcd(np.gcd.reduce(self._edges, axis=(0, 2)), shape)
        self.steps = tuple(np.maximum(divisors, 1).tolist())
        sizes = self._edges[..., 1] - self._edges[..., 0]
        self.n_stored = int((sizes // self.steps).prod(axis=1).sum())

    def stored(self) -> Iterator[Box]:
        return (tuple(Span(*pair) for pair in box.tolist()) for box in self._edges)

    def occupied(self, axes: Sequence[int]) -> Mask:
        mask = np.zeros([self.grid[axis] for axis in axes], bool)
        for box in self._edges // np.array(self.steps)[:, None]:
            mask[tuple(slice(*box[axis]) for axis in axes)] = True
        return mask


def stored_regions(shape: Shape, holes: Holes | None) -> Iterable[Box]:
    """The boxes of an array that are stored: all of it, if it has no holes."""
    return holes.stored() if holes else [boxes.whole(shape)]
