"""Genotype calls, two bits each as PLINK stores them, and the matrix of allele counts they make."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from streampca.data import boxes
from streampca.data.arrays import PLAIN_RATE, StoredArray, opened_in_turn
from streampca.data.source import ReadBlock, Source
from streampca.types import FLOAT32, ROWS, Array, Indices, Layout, Mask, Matrix, Segment, Span

COUNTS = np.array([2, np.nan, 1, 0])
"""Of the counted allele, by a call's code."""
GAP = 1

_SHIFTS = np.arange(0, 8, 2)
_CODES = np.arange(256)[:, None] >> _SHIFTS & 3
_DECODED = COUNTS[_CODES].astype(FLOAT32)
_SWAPPED = (np.array([3, 1, 2, 0])[_CODES] << _SHIFTS).sum(axis=1).astype(np.uint8)
_ALL_GAPS = 0b01010101
_WINDOW_BYTES = 2**21  # read at once, to pick variants from
_SKIPPED_BYTES = 2**16  # take as long as one more read
_BLOCK_BYTES = 2**27  # of decoded rows: each block of them has to visit every variant


@dataclass(frozen=True)
class Cohort:
    """People whose calls lie in the same files. Each file has a row of bytes for a variant."""

    files: tuple[StoredArray, ...]
    people: Indices  # their places in a row
    variants: Indices  # their rows among those of all the files; negative for one that is absent
    is_swapped: Mask  # where the other allele is to be counted

    @cached_property
    def bytes(self) -> Span:
        """The part of a row that holds these people."""
        return Span(int(self.people.min()) // 4, int(self.people.max()) // 4 + 1)

    @contextmanager
    def open(self) -> Iterator[Callable[[Span, Span, Array], None]]:
        """A reader that fills an array with some bytes of some variants."""
        starts = np.cumsum([0, *(file.shape[0] for file in self.files)])

        def read_rows(at: int, rows: Span, across: Span, out: Array) -> None:
            reader(at)((rows.shifted(-int(starts[at])), across), out)

        def read(some: Span, across: Span, out: Array) -> None:
            wanted = self.variants[some.slice]
            out[wanted < 0] = _ALL_GAPS
            order = np.argsort(wanted, kind="stable")[np.count_nonzero(wanted < 0) :]
            stored = wanted[order]
            files = np.searchsorted(starts, stored, "right") - 1
            windows = stored // max(1, _WINDOW_BYTES // across.size)
            is_far = (np.diff(stored) - 1) * across.size > _SKIPPED_BYTES
            cuts = np.flatnonzero(is_far | (np.diff(files) > 0) | (np.diff(windows) > 0)) + 1
            for start, stop in itertools.pairwise([0, *cuts, len(order)] if order.size else []):
                places = order[start:stop]
                rows = Span(int(stored[start]), int(stored[stop - 1]) + 1)
                if rows.size == len(places) and (np.diff(places) == 1).all():
                    read_rows(files[start], rows, across, out[places[0] : places[-1] + 1])
                else:
                    window = np.empty((rows.size, across.size), np.uint8)
                    read_rows(files[start], rows, across, window)
                    out[places] = window[stored[start:stop] - rows.start]
            for row in np.flatnonzero(self.is_swapped[some.slice]):
                out[row] = _SWAPPED.take(out[row])

        with opened_in_turn(self.files) as reader:
            yield read


class Calls(Source):
    """People × variants, with NaN for a missing call. Its cohorts lie one below another."""

    dtype = FLOAT32

    def __init__(self, cohorts: Sequence[Cohort]) -> None:
        self.cohorts = cohorts
        self.shape = sum(len(cohort.people) for cohort in cohorts), len(cohorts[0].variants)
        self._starts = [0, *itertools.accumulate(len(cohort.people) for cohort in cohorts)]

    @classmethod
    def of(cls, file: StoredArray, n_people: int) -> "Calls":
        variants = np.arange(file.shape[0])
        return cls([Cohort((file,), np.arange(n_people), variants, np.zeros(len(variants), bool))])

    @property
    def calls(self) -> "Calls":
        return self

    @property
    def row_bytes(self) -> int:
        """The bytes of one variant, as `open_packed` gives it."""
        return sum(cohort.bytes.size for cohort in self.cohorts)

    @property
    def places(self) -> Indices:
        """Each person's place in such a row. Other places hold padding, or other people."""
        starts = itertools.accumulate((cohort.bytes.size for cohort in self.cohorts), initial=0)
        pairs = zip(self.cohorts, starts, strict=False)
        return np.concatenate([c.people + 4 * (start - c.bytes.start) for c, start in pairs])

    def below(self, others: "Sequence[Calls]") -> "Calls":
        return Calls([cohort for each in (self, *others) for cohort in each.cohorts])

    def beside(self, others: "Sequence[Calls]") -> "Calls | None":
        """With their variants too. None unless all their files have the people in one order."""
        cohorts = [cohort for each in (self, *others) for cohort in each.cohorts]
        is_alike = all(np.array_equal(each.people, cohorts[0].people) for each in cohorts)
        if len(cohorts) > 1 + len(others) or not is_alike:
            return None
        files: list[StoredArray] = []
        variants = []
        for cohort in cohorts:
            start = sum(file.shape[0] for file in files)
            variants.append(np.where(cohort.variants < 0, -1, cohort.variants + start))
            files += cohort.files
        is_swapped = np.concatenate([cohort.is_swapped for cohort in cohorts])
        return Calls([Cohort((*files,), cohorts[0].people, np.concatenate(variants), is_swapped)])

    def with_people(self, rows: Indices) -> "Calls | None":
        """None if there are none, or if they do not keep the order of the cohorts."""
        owners = np.searchsorted(self._starts, rows, "right") - 1
        if not rows.size or (np.diff(owners) < 0).any():
            return None
        parts = (
            (self.cohorts[at], rows[owners == at] - self._starts[at]) for at in np.unique(owners)
        )
        return Calls([replace(cohort, people=cohort.people[own]) for cohort, own in parts])

    def with_variants(self, columns: Indices) -> "Calls":
        """A negative column is a variant that nobody has a call of."""

        def narrow(cohort: Cohort) -> Cohort:
            variants = np.where(columns < 0, -1, cohort.variants[columns])
            return replace(cohort, variants=variants, is_swapped=cohort.is_swapped[columns])

        return Calls([*map(narrow, self.cohorts)])

    def swapped(self, where: Mask) -> "Calls":
        """Counting the other allele of these variants."""
        return Calls([replace(each, is_swapped=each.is_swapped ^ where) for each in self.cohorts])

    def packed_layout(self) -> Layout:
        """The chunks and memory with which `open_packed` reads the variants."""
        files, size = [file for cohort in self.cohorts for file in cohort.files], self.row_bytes
        reading = max(file.scratch_bytes + file.chunk_bytes for file in files) + 2 * _WINDOW_BYTES
        return Layout(
            (Segment(self.shape[1], files[0].chunks[0]),),
            size * min(2, len(self.cohorts)) + 64,
            reading * len(self.cohorts),
            size / min(file.rate for file in files),
        )

    @contextmanager
    def open_packed(self) -> Iterator[Callable[[Span], Array]]:
        """A reader of the bytes of some variants. Each read overwrites the last."""
        room = np.empty(0, np.uint8)

        def read(variants: Span) -> Array:
            nonlocal room
            if room.size < variants.size * self.row_bytes:
                del room
                room = np.empty(variants.size * self.row_bytes, np.uint8)
            parts, used = [], 0
            for cohort, read_own in zip(self.cohorts, readers, strict=True):
                size = variants.size * cohort.bytes.size
                parts.append(room[used : used + size].reshape(variants.size, -1))
                read_own(variants, cohort.bytes, parts[-1])
                used += size
            return np.hstack(parts) if parts[1:] else parts[0]

        with ExitStack() as stack:
            readers = [stack.enter_context(cohort.open()) for cohort in self.cohorts]
            yield read

    def layout(self, axis: int) -> Layout:
        packed, (n_people, width) = self.packed_layout(), self.shape
        reading = packed.read_bytes + 4 * _WINDOW_BYTES
        if axis != ROWS:
            seconds = packed.line_seconds + 2e-9 * n_people
            return Layout(packed.segments, 4 * n_people, reading + 24 * n_people, seconds)
        file = self.cohorts[0].files[0]
        if file.rate < PLAIN_RATE:
            step = 4 * file.chunks[1]
        else:
            step = min(1024, _BLOCK_BYTES // (4 * width))
        step = max(1, min(step, n_people))
        seconds = width * (2e-9 + packed.line_seconds / n_people + 1e-6 / step)
        return Layout((Segment(n_people, step),), 4 * width, reading, seconds)

    @contextmanager
    def open(self) -> Iterator[ReadBlock]:
        def read(rows: Span, columns: Span, out: Array | None) -> Matrix:
            out = self._block(rows, columns, out)
            for at, own, place in boxes.parts(rows, self._starts):
                some = replace(self.cohorts[at], people=self.cohorts[at].people[own.slice])
                people, size = some.people - 4 * some.bytes.start, some.bytes.size
                for variants in columns.split(max(1, min(2**14, _WINDOW_BYTES // (16 * size)))):
                    packed = np.empty((variants.size, size), np.uint8)
                    readers[at](variants, some.bytes, packed)
                    counts = _DECODED.take(packed, axis=0).reshape(variants.size, -1).T
                    out[place.slice, variants.shifted(-columns.start).slice] = counts[people]
            return out

        with ExitStack() as stack:
            readers = [stack.enter_context(cohort.open()) for cohort in self.cohorts]
            yield read
