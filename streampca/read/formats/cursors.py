"""Reading ranges of rows from a group of a table, which can be decoded only from its start."""

import threading
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from streampca.types import Span

PAUSED_BYTES = 48 * 2**20  # for each thread
_CURSOR_BYTES = 3 * 2**20


def read_range(
    key: Hashable, batches: Callable[[], Iterator[Any]], n_rows: int, rows: Span
) -> Iterator[Any]:
    """Record batches with these rows of a group. `batches` starts to decode all its `n_rows`.

    A reader that stops within the group is kept under `key`, for the next range.
    """
    cursor = _PAUSED.take(key, rows.start) or _Cursor(key, batches())
    while rows.size:
        while cursor.rows.stop <= rows.start:
            cursor.advance()
        own = rows.overlap(cursor.rows)
        yield cursor.batch.slice(own.start - cursor.rows.start, own.size)
        rows = Span(own.stop, rows.stop)
    if rows.stop < n_rows:
        _PAUSED.put(cursor)


class _Cursor:
    """A reader of one group, and the batch that it has got to."""

    def __init__(self, key: Hashable, batches: Iterator[Any]) -> None:
        self.key, self._batches, self.rows = key, batches, Span(0, 0)
        self.batch: Any = None
        self.thread = threading.current_thread()  # that used it last

    def advance(self) -> None:
        self.batch = next(self._batches)
        self.rows = Span(self.rows.stop, self.rows.stop + len(self.batch))


class _Paused:
    """Cursors for later ranges to go on from, or a large group would be decoded over and over."""

    def __init__(self) -> None:
        self._cursors, self._lock = list[_Cursor](), threading.Lock()

    def take(self, key: Hashable, row: int) -> _Cursor | None:
        with self._lock:
            behind = [each for each in self._cursors if each.key == key and each.rows.start <= row]
            if cursor := max(behind, key=lambda each: each.rows.start, default=None):
                self._cursors.remove(cursor)
            return cursor

    def put(self, cursor: _Cursor) -> None:
        """Each thread has its own allowance, out of which it keeps those of ended threads too."""
        cursor.thread = threading.current_thread()
        with self._lock:
            self._cursors.append(cursor)
            own = [c for c in self._cursors if c.thread is cursor.thread or not c.thread.is_alive()]
            sizes = [_CURSOR_BYTES + 3 * each.batch.nbytes for each in own]
            while len(sizes) > 1 and sum(sizes) > PAUSED_BYTES:
                self._cursors.remove(own.pop(0))
                del sizes[0]


_PAUSED = _Paused()
