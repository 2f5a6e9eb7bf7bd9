"""What is known of each row of the files that are compared, and how messages say it.

The files of a ledger lie end to end, and a row is known by its number there. A *shift* lays a file
beside an earlier one, its *origin*, so that row r meets row r − shift.
"""

from collections import defaultdict
from collections.abc import Iterator
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from streampca.data.row_digests import BLOCK_ROWS
from streampca.statistics.ledger import Ledger
from streampca.types import Indices, Span


class State(IntEnum):
    """What is known of a row. A later finding replaces a lesser one."""

    NEW = 0
    PAIRED = 1  # it equals an earlier row, which may be chance; only while that is being judged
    VALUES = 2  # in doubt, as its values repeat
    NAMES = 3  # in doubt, as its name comes again with other values
    TIMES = 4  # in doubt, as its time does
    COUNTED = 5  # proved to be an earlier row


class Repeat(NamedTuple):
    """Rows of a file that repeat those of an origin, and a sentence that says which."""

    file: int
    origin: int
    text: str


class Findings:
    """About the files of a ledger from number `first` on, which are compared with earlier ones."""

    def __init__(self, ledger: Ledger, first: int) -> None:
        self.ledger, self.compared = ledger, range(first, len(ledger.files))
        self.state = np.zeros(ledger.n_rows, np.uint8)  # pages that stay zero take no memory
        # Versions or parts of one file have one owner, and rows that repeat among them count.
        self.owners = np.arange(len(ledger.files))
        self.unexplained = list(ledger.spans)  # of each file, the rows that are to be searched
        self.found: dict[int, list[Span]] = defaultdict(list)  # of a file, rows that came again
        # For the rows of a file in one state: each of their origins, and one row of that.
        self.origins: dict[tuple[int, State], dict[int, int]] = defaultdict(dict)
        self.retimed: set[tuple[int, int]] = set()  # files with an origin's values, at other times

    def mark(self, file: int, rows: Span, origin: int, shift: int, state: State) -> None:
        """Record what these rows of a file are, by comparison with those of `origin`."""
        np.maximum(self.state[rows.slice], np.uint8(state), out=self.state[rows.slice])
        self.origins[file, state].setdefault(origin, rows.start - shift)
        if state == State.COUNTED:
            self.found[origin].append(rows.shifted(-shift))

    def mark_file(self, file: int, origin: int, state: State, start: int | None = None) -> None:
        """Mark all the rows of `origin`, which lie in `file` from `start`, by default its first."""
        spans = self.ledger.spans
        shift = (spans[file].start if start is None else start) - spans[origin].start
        self.mark(file, spans[origin].shifted(shift), origin, shift, state)

    def mark_pairs(self, later: Indices, earlier: Indices, state: State) -> None:
        """Record what single rows are, each by comparison with an earlier one."""
        is_news = self.state[later] < state
        later, earlier = later[is_news], earlier[is_news]
        self.state[later] = state
        files, origins = self.ledger.file_at(later), self.ledger.file_at(earlier)
        for at in np.unique(files * len(self.ledger.files) + origins, return_index=True)[1]:
            self.origins[int(files[at]), state].setdefault(int(origins[at]), int(earlier[at]))

    def repeats(self, most: State) -> Iterator[Repeat]:
        """One for each file and each state that it has rows in, up to `most`."""
        for (file, state), origins in sorted(self.origins.items()):
            if state > most or not (count := self._count(file, state)):
                continue
            origin = next(iter(origins))
            what = state.name.lower()
            if state == State.COUNTED:
                what = "times" if self.ledger.is_timed[[file, origin]].all() else "values"
            own, theirs = self._own_rows(file, state, count), self._origin_rows(origins, count)
            yield Repeat(file, origin, f"{what} in {own} repeat those in {theirs}")

    def _count(self, file: int, state: State) -> int:
        slabs = self.ledger.spans[file].split(BLOCK_ROWS)
        return sum(int(np.count_nonzero(self.state[slab.slice] == state)) for slab in slabs)

    def _own_rows(self, file: int, state: State, count: int) -> str:
        entry, states = self.ledger.files[file], self.state[self.ledger.spans[file].slice]
        at = int(np.argmax(states == state))
        first = entry.first + at
        if count == 1:
            return f"row {first:,} of {entry.path}"
        if (states[at : at + count] == state).all():
            return f"rows {first:,} to {first + count - 1:,} of {entry.path}"
        return f"{count:,} rows, from row {first:,} on, of {entry.path}"

    def _origin_rows(self, origins: dict[int, int], count: int) -> str:
        origin, row = next(iter(origins.items()))
        entry = self.ledger.files[origin]
        if len(origins) > 1:
            return f"{entry.path} and other files"
        if count == 1:
            return f"row {entry.first + row - self.ledger.spans[origin].start:,} of {entry.path}"
        return entry.path
