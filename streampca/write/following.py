"""Reading rows back in order, on one thread, while tasks still write them in any order."""

import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import Any

from streampca.types import Array, Span, union, without
from streampca.write.hdf5 import RawSink
from streampca.write.writer import WriteRows

_POLL_SECONDS = 0.1


class Followed:
    """A sink that knows which rows it has been given."""

    def __init__(self, sink: RawSink) -> None:
        self._sink, self._changed = sink, threading.Condition()
        self._written, self._is_over = list[Span](), False
        self._following = Future[None]()

    def __reduce__(self) -> tuple[Any, ...]:
        return Followed, (self._sink,)

    @contextmanager
    def open(self) -> Iterator[WriteRows]:
        def write_and_note(rows: Span, arrays: Mapping[str, Array]) -> None:
            write(rows, arrays)
            self._note(rows)
            if self._following.done():
                self._following.result()  # an error there makes the rest of the pass useless

        with self._sink.open() as write:
            yield write_and_note

    def read(self, rows: Span) -> dict[str, Array]:
        """The arrays at these rows, once they have been written."""
        with self._changed:
            self._changed.wait_for(lambda: self._is_over or not without([rows], self._written))
        self.check()
        return self._sink.read(rows)

    def check(self) -> None:
        """Stops the follower, if the job has ended without it."""
        if self._is_over:
            raise CancelledError

    @contextmanager
    def by(self, follower: Callable[[], None], waiting: Callable[[], None]) -> Iterator[None]:
        """Runs the follower aside. At the end it is waited for, calling `waiting` now and then."""
        with ThreadPoolExecutor(1, "streampca-follower") as pool:
            try:
                self._following = pool.submit(follower)
                yield
                self._note(Span(0, self._sink.contents.samples.size))  # an earlier run's rows too
                while not wait([self._following], _POLL_SECONDS).done:
                    waiting()
                self._following.result()
            finally:
                with self._changed:
                    self._is_over = True
                    self._changed.notify()

    def _note(self, rows: Span) -> None:
        with self._changed:
            self._written = union([*self._written, rows])
            self._changed.notify()
