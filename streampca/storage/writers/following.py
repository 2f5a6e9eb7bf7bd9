"""Reading rows back in order, on one thread, while tasks still write them in any order."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from streampca.storage.writers.hdf5 import RawSink
from streampca.storage.writers.writer import WriteRows
from streampca.types import Array, Span, union, without


class Followed:
    """A sink that knows which rows it has been given."""

    def __init__(self, sink: RawSink) -> None:
        self._sink, self._changed = sink, threading.Condition()
        self._written, self._is_over = list[Span](), False

    def __reduce__(self) -> tuple[Any, ...]:
        return Followed, (self._sink,)

    @contextmanager
    def open(self) -> Iterator[WriteRows]:
        def write_and_note(rows: Span, arrays: Mapping[str, Array]) -> None:
            write(rows, arrays)
            self._note(rows)

        with self._sink.open() as write:
            yield write_and_note

    def read(self, rows: Span) -> dict[str, Array]:
        """It waits for them."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_over or not without([rows], self._written))
        if self._is_over:
            raise CancelledError
        return self._sink.read(rows)

    @contextmanager
    def by(self, follower: Callable[[], None]) -> Iterator[None]:
        """Runs the follower aside. It is waited for at the end, or stopped after an error."""
        with ThreadPoolExecutor(1, "streampca-follower") as pool:
            try:
                following = pool.submit(follower)
                yield
                self._note(Span(0, self._sink.table.samples.size))  # an earlier run's rows too
                following.result()
            finally:
                with self._changed:
                    self._is_over = True
                    self._changed.notify()

    def _note(self, rows: Span) -> None:
        with self._changed:
            self._written = union([*self._written, rows])
            self._changed.notify()
