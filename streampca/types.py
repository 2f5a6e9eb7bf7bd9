"""The plain values that the layers hand to each other."""

import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Floats: TypeAlias = NDArray[np.floating[Any]]
Indices: TypeAlias = NDArray[np.integer[Any]]
Mask: TypeAlias = NDArray[np.bool_]
DType: TypeAlias = np.dtype[Any]
Csr: TypeAlias = Any  # scipy.sparse.csr_array, for which SciPy ships no annotations
Matrix: TypeAlias = Array | Csr

FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)

ROWS, COLUMNS = 0, 1


class Span(NamedTuple):
    """The half-open range [start, stop) of rows or columns."""

    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def slice(self) -> slice:
        return slice(self.start, self.stop)

    def shifted(self, offset: int) -> "Span":
        return Span(self.start + offset, self.stop + offset)

    def overlap(self, other: "Span") -> "Span":
        start = max(self.start, other.start)
        return Span(start, max(start, min(self.stop, other.stop)))

    def split(self, step: int) -> Iterator["Span"]:
        """Pieces of `step`, the last one shorter."""
        for start in range(self.start, self.stop, step):
            yield Span(start, min(start + step, self.stop))

    def split_evenly(self, longest: int) -> Iterator["Span"]:
        """As few pieces as `longest` allows, of nearly equal size."""
        return self.split(max(1, ceil_div(self.size, max(1, ceil_div(self.size, longest)))))


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def union(spans: Iterable[Span]) -> list[Span]:
    """The same indices as sorted spans that neither touch nor are empty."""
    joined: list[Span] = []
    for span in sorted(span for span in spans if span.size):
        if joined and span.start <= joined[-1].stop:
            joined[-1] = Span(joined[-1].start, max(joined[-1].stop, span.stop))
        else:
            joined.append(span)
    return joined


def without(spans: Iterable[Span], holes: list[Span]) -> list[Span]:
    """What is left of `spans` outside `holes`, which are sorted and do not overlap."""
    left = []
    for span in spans:
        first = bisect.bisect_right(holes, span.start, key=lambda hole: hole.stop)
        last = bisect.bisect_left(holes, span.stop, key=lambda hole: hole.start)
        edges = [span.start, *(edge for hole in holes[first:last] for edge in hole), span.stop]
        left += [Span(*gap).overlap(span) for gap in zip(edges[::2], edges[1::2], strict=True)]
    return union(left)


class Scaling(NamedTuple):
    """A value is what is stored times `scale`, plus `offset`; or NaN if `fill` is stored."""

    fill: float = np.nan
    scale: float = 1.0
    offset: float = 0.0


UNSCALED = Scaling()


class Quantizer(NamedTuple):
    """A value is a prediction plus whole steps, and is kept from `low` to `high`.

    The prediction is `offset` plus a product times `step`, rounded if it `is_whole`.
    """

    step: float
    offset: float
    low: float
    high: float
    is_whole: bool


class Segment(NamedTuple):
    """`length` consecutive lines, stored in chunks of `step` lines."""

    length: int
    step: int


@dataclass(frozen=True)
class Layout:
    """How a matrix is stored along one axis, and what reading its lines (rows or columns) costs."""

    segments: tuple[Segment, ...]
    line_bytes: int  # memory to hold one line, at most
    read_bytes: int  # further memory while a read is under way
    line_seconds: float  # predicted time to fetch and decode one line
    density: float | None = None  # the filled share, if lines come as CSR
    seams: tuple[int, ...] = ()  # a reader that starts between two decodes from the first

    @property
    def length(self) -> int:
        return sum(segment.length for segment in self.segments)
