"""Arithmetic on rectangular regions of N-d arrays."""

import bisect
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np

from streampca.types import Array, Segment, Span, ceil_div

Shape: TypeAlias = tuple[int, ...]
Box: TypeAlias = tuple[Span, ...]


def whole(shape: Shape) -> Box:
    return tuple(Span(0, length) for length in shape)


def shape_of(box: Box) -> Shape:
    return tuple(span.size for span in box)


def slices(box: Box, within: Box | None = None) -> tuple[slice, ...]:
    """The index of `box`, in the whole array or in an array that holds only `within`."""
    if within is None:
        return tuple(span.slice for span in box)
    return tuple(span.shifted(-outer.start).slice for span, outer in zip(box, within, strict=True))


def positions(box: Box, shape: Shape) -> Array:
    """The C-order position of each element of the box, in the shape of the box."""
    return np.asarray(np.ravel_multi_index(np.ix_(*(np.arange(*span) for span in box)), shape))


def parts(span: Span, starts: Sequence[int]) -> Iterator[tuple[int, Span, Span]]:
    """A range, shared out among parts that lie end to end. The last of `starts` is their end.

    For each part that holds some: its number, and its share as counted from the start of that part
    and from the start of the range.
    """
    start = span.start
    while start < span.stop:
        number = bisect.bisect_right(starts, start) - 1
        share = Span(start, min(span.stop, starts[number + 1]))
        yield number, share.shifted(-starts[number]), share.shifted(-span.start)
        start = share.stop


def cover(flat: Span, shape: Shape) -> Iterator[tuple[Span, Box]]:
    """The few boxes that make up a range of C-order positions, each with its own positions."""
    if not shape:
        yield flat, ()
        return
    position = flat.start
    while position < flat.stop:
        box: list[Span] = []
        for axis, length in enumerate(shape):
            inner = math.prod(shape[axis + 1 :])
            index, count = position // inner % length, (flat.stop - position) // inner
            if position % inner == 0 and count:
                box.append(Span(index, min(length, index + count)))
                box += [Span(0, rest) for rest in shape[axis + 1 :]]
                break
            box.append(Span(index, index + 1))
        size = math.prod(shape_of(tuple(box)))
        yield Span(position, position + size), tuple(box)
        position += size


def pieces(box: Box, steps: Shape) -> Iterator[Box]:
    """The box, cut at every multiple of `steps`."""
    cuts = [
        [span.overlap(cell) for cell in Span(span.start // step * step, span.stop).split(step)]
        for span, step in zip(box, steps, strict=True)
    ]
    return itertools.product(*cuts)


def grouped(shape: Shape, chunks: Shape, most: int) -> Shape:
    """A shape of up to `most` whole chunks that grows along the last axes first."""
    steps = []
    for length, chunk in zip(shape[::-1], chunks[::-1], strict=True):
        count = max(1, min(most, ceil_div(length, chunk)))
        steps.append(count * chunk)
        most //= count
    return tuple(steps[::-1])


def chunk_step(shape: Shape, chunks: Shape) -> int:
    """How many C-order positions make whole chunks."""
    for axis, (length, chunk) in enumerate(zip(shape, chunks, strict=True)):
        if min(chunk, length) > 1:
            return max(1, min(chunk, length) * math.prod(shape[axis + 1 :]))
    return 1


def chunk_segments(shape: Shape, chunks: Shape) -> tuple[Segment, ...]:
    """Exactly where chunks begin, for chunks from `grouped`."""
    axis = next((axis for axis, chunk in enumerate(chunks) if chunk > 1), 0)
    segment = Segment(math.prod(shape[axis:]), chunk_step(shape, chunks))
    return (segment,) * math.prod(shape[:axis])


def runs(box: Box, shape: Shape) -> Array:
    """The C-order position at which each unbroken run of the box begins."""
    outer = max((axis for axis, length in enumerate(shape) if box[axis].size < length), default=0)
    starts = [np.arange(*span) if axis < outer else [span.start] for axis, span in enumerate(box)]
    return np.ravel(np.ravel_multi_index(np.ix_(*starts), shape))
