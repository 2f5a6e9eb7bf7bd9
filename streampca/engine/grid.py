"""Where blocks begin and end. Edges are computed, not listed, so any number of rows is cheap."""

import bisect
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from streampca.types import Segment, Span, ceil_div


class _Stretch(NamedTuple):
    """Every `period` lines of `span` are cut into `pieces` blocks."""

    span: Span
    period: int
    pieces: int

    @property
    def n_blocks(self) -> int:
        return ceil_div(self.span.size * self.pieces, self.period)


class Grid:
    """Blocks of at most `longest` lines that follow the stored chunks.

    A block is whole chunks, or an equal share of a longer one, or several short segments.
    """

    def __init__(self, segments: Iterable[Segment], longest: int) -> None:
        self.longest = longest
        self._runs: list[_Stretch] = []
        self.length = 0
        for length, step in segments:
            if length:
                self._append(Span(self.length, self.length + length), min(step, length))
                self.length += length
        self._firsts = [0, *itertools.accumulate(run.n_blocks for run in self._runs)]

    def _append(self, span: Span, step: int) -> None:
        if self._runs and span.stop - self._runs[-1].span.start <= self.longest:
            span = Span(self._runs.pop().span.start, span.stop)
        if span.size <= self.longest:
            self._runs.append(_Stretch(span, span.size, 1))
        elif step <= self.longest:
            self._runs.append(_Stretch(span, self.longest // step * step, 1))
        else:
            self._runs.append(_Stretch(span, step, ceil_div(step, self.longest)))

    def __len__(self) -> int:
        return self._firsts[-1]

    @property
    def decodes(self) -> int:
        """How many blocks touch one chunk, at most."""
        return max((run.pieces for run in self._runs), default=1)

    def edge(self, block: int) -> int:
        """Where a block starts."""
        if block >= len(self):
            return self.length
        index = bisect.bisect_right(self._firsts, block) - 1
        run = self._runs[index]
        return run.span.start + (block - self._firsts[index]) * run.period // run.pieces

    def block_at(self, line: int) -> int:
        return bisect.bisect_right(range(len(self)), line, key=self.edge) - 1

    def around(self, line: int) -> Span:
        """The whole block that holds it."""
        index = self.block_at(line)
        return Span(self.edge(index), self.edge(index + 1))

    def blocks_of(self, spans: Iterable[Span]) -> Iterator[Span]:
        return itertools.chain.from_iterable(map(self.blocks, spans))

    def blocks(self, span: Span) -> Iterator[Span]:
        """The blocks, cut to `span`."""
        block = self.block_at(span.start)
        while span.size:
            block += 1
            stop = min(self.edge(block), span.stop)
            yield Span(span.start, stop)
            span = Span(stop, span.stop)

    def nearest_edge(self, line: int) -> int:
        block = self.block_at(line)
        return min(self.edge(block), self.edge(block + 1), key=lambda edge: abs(edge - line))

    def take(self, spans: list[Span], lines: int) -> tuple[list[Span], list[Span]]:
        """About `lines` from the front of `spans`, in one or more whole blocks, and the rest."""
        for index, span in enumerate(spans):
            if lines <= span.size:
                cut = self.nearest_edge(span.start + lines)
                cut = span.stop if lines == span.size else max(cut, next(self.blocks(span)).stop)
                taken, left = span.overlap(Span(0, cut)), span.overlap(Span(cut, span.stop))
                later = spans[index + 1 :]
                return [*spans[:index], taken], [left, *later] if left.size else later
            lines -= span.size
        return spans, []
