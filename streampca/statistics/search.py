"""Finding the pairs of rows that have equal digests, by sorting those in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from streampca.data.repeats import HELD, equal_groups, has_repeats
from streampca.files.scratch import Scratch
from streampca.numerics import digests
from streampca.numerics.digests import WINDOW, Digests
from streampca.options import Path
from streampca.statistics.findings import Findings, State
from streampca.types import Indices, Mask, Span

_MOST_ORIGINS = 8  # earlier places that a row is compared with, beside the first
_SLAB = HELD // 2

Keyed: TypeAlias = Iterator[tuple[Digests, Indices]]  # keys, and their rows
Pairs: TypeAlias = Iterator[tuple[Indices, Indices]]  # later rows, and earlier ones
KeptPairs: TypeAlias = Callable[[], Pairs]  # which can be gone through again
Agree: TypeAlias = Callable[[Digests, Digests], Mask]


def working_bytes(n_compared: int, n_counted: int) -> int:
    """The memory for comparing so many rows with each other and with the counted ones."""
    return 2 * n_compared + 200 * min(HELD, n_compared + n_counted)


class Search:
    """Pairs the unexplained rows of the compared files with earlier rows.

    `sides` numbers the statistics that files came from, if they are being merged: files of one
    side have been judged already. `bits` are those of a digest of values that are compared.
    """

    def __init__(
        self, findings: Findings, scratch: Path | None, sides: Sequence[int] | None = None
    ) -> None:
        self._findings, self._ledger, self._scratch = findings, findings.ledger, scratch
        self._is_merge = sides is not None
        self._sides = np.arange(len(self._ledger.files)) if sides is None else np.array(sides)

    def are_apart(self, files: Indices | int, origins: Indices | int) -> Mask:
        """Whether rows that these files share are yet to be judged."""
        sides, owners = self._sides, self._findings.owners
        return np.asarray((sides[files] != sides[origins]) & (owners[files] != owners[origins]))

    def has_equal_rows(self, bits: np.uint64) -> bool:
        """Whether any row that is not blank comes twice. This is quicker than finding it."""
        keys = (words[words & digests.IS_BLANK == 0] & bits for _, (words,) in self._slabs(1))
        return has_repeats(keys, self._ledger.n_rows, self._scratch)

    def equal_times(self) -> Pairs:
        """Rows with one time, also within a file."""
        for groups, rows in self._groups(self._labels(are_times=True)):
            for later, earlier in self._pairs(groups, rows):
                if self._is_merge:
                    sides, other_sides = self._sides[
                        self._ledger.file_at(np.stack([later, earlier]))
                    ]
                    later, earlier = later[sides != other_sides], earlier[sides != other_sides]
                yield later, earlier

    def equal_windows(self, bits: np.uint64) -> Pairs:
        """Rows at which the same 32 varied rows begin."""
        for groups, rows in self._groups(self._windows(bits)):
            yield from self._pairs_apart(groups, rows)

    def equal_values(self, bits: np.uint64) -> tuple[KeptPairs, int]:
        """Rows with values that no file has twice; and how often a file does have some twice."""
        return self._unique_pairs(self._values(bits), digests.have_same_values)

    def equal_names(self) -> KeptPairs:
        """Rows with a name that no file has twice."""
        return self._unique_pairs(self._labels(are_times=False), digests.have_same_label)[0]

    def _unique_pairs(self, keyed: Keyed, agree: Agree) -> tuple[KeptPairs, int]:
        """Rows that both have times are left out, since those tell them apart."""
        ledger, spool, kept, n_recurring = self._ledger, Scratch(self._scratch), [], 0
        for groups, rows in self._groups(map(_at_most_twice, keyed)):
            owners = self._findings.owners[ledger.file_at(rows)]
            recurs = (np.diff(groups) == 0) & (np.diff(owners) == 0)
            n_recurring += int(np.count_nonzero(recurs))
            is_unique = ~np.isin(groups, groups[1:][recurs])
            for later, earlier in self._pairs_apart(groups[is_unique], rows[is_unique]):
                is_kept = ~ledger.have_times(later, earlier)
                is_kept &= agree(ledger.digests.take(later), ledger.digests.take(earlier))
                kept.append(spool.keep(np.stack([later[is_kept], earlier[is_kept]])))
        return lambda: ((both[0], both[1]) for both in kept), n_recurring

    def _pairs_apart(self, groups: Indices, rows: Indices) -> Pairs:
        for later, earlier in self._pairs(groups, rows):
            is_kept = self.are_apart(self._ledger.file_at(later), self._ledger.file_at(earlier))
            yield later[is_kept], earlier[is_kept]

    def _pairs(self, groups: Indices, rows: Indices) -> Pairs:
        """Each compared row, with the nearest earlier rows of its group and with the first."""
        at = np.arange(len(rows))
        firsts = np.maximum.accumulate(np.where(np.diff(groups, prepend=-1) > 0, at, 0))
        at = at[self._ledger.file_at(rows) >= self._findings.compared.start]
        for lag in range(1, _MOST_ORIGINS + 2):
            if not (at := at[at - lag >= firsts[at]]).size:
                return
            yield rows[at], rows[at - lag if lag <= _MOST_ORIGINS else firsts[at]]

    def _groups(self, keyed: Keyed) -> Iterator[tuple[Indices, Indices]]:
        return equal_groups(keyed, self._ledger.n_rows, self._scratch)

    def _slabs(self, n_words: int) -> Iterator[tuple[Span, Digests]]:
        for rows in self._findings.unexplained:
            for slab in rows.split(_SLAB):
                yield slab, self._ledger.digests.read(slab, n_words)

    def _values(self, bits: np.uint64) -> Keyed:
        for slab, (words,) in self._slabs(n_words=1):
            is_kept = words & digests.IS_BLANK == 0
            is_kept &= self._findings.state[slab.slice] < State.COUNTED
            yield words[is_kept] & bits, np.flatnonzero(is_kept) + slab.start

    def _labels(self, are_times: bool) -> Keyed:
        for slab, (_, labels) in self._slabs(n_words=2):
            if labels.any():
                is_kept = (labels > 0) & ((labels & digests.IS_TIME > 0) == are_times)
                yield labels[is_kept], np.flatnonzero(is_kept) + slab.start

    def _windows(self, bits: np.uint64) -> Keyed:
        """The digest of every 32 runs of equal rows, but for patterns that soon repeat."""
        for rows in self._findings.unexplained:
            words, starts = np.empty(0, np.uint64), np.empty(0, np.int64)
            for slab in rows.split(_SLAB):
                words = np.append(words[-WINDOW:], self._ledger.digests.read(slab, 1)[0] & bits)
                starts = np.append(starts[-WINDOW:], np.arange(*slab))
                begins = np.append(True, words[1:] != words[:-1])
                words, starts = words[begins], starts[begins]
                lengths = np.diff(starts, append=slab.stop)
                whole = len(words) - (slab.stop < rows.stop)  # the last run may go on
                if whole >= WINDOW:
                    keys = digests.of_windows(words[:whole], lengths[:whole])
                    is_kept = ~np.isin(keys, _periodic(keys))
                    yield keys[is_kept], starts[: len(keys)][is_kept]


def _periodic(keys: Digests) -> Digests:
    """The keys that come again within the length of a window."""
    if np.diff(np.sort(keys)).all():
        return keys[:0]
    soon_again = [keys[lag:][keys[lag:] == keys[:-lag]] for lag in range(1, WINDOW)]
    return np.unique(np.concatenate([np.unique(each) for each in soon_again]))


def _at_most_twice(keyed: tuple[Digests, Indices]) -> tuple[Digests, Indices]:
    """A slab with at most two rows for each key, which is enough to show that it recurs."""
    keys, rows = keyed
    order = np.argsort(keys)
    is_kept = np.ones(len(keys), bool)
    is_kept[order[2:]] = keys[order[2:]] != keys[order[:-2]]
    return keys[is_kept], rows[is_kept]
