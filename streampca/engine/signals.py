"""Turning a signal into a request to stop at the next point where progress can be saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import TypeVar

from streampca.errors import Stopped

T = TypeVar("T")
POLL_SECONDS = 0.1
ASIDE = "streampca-aside"  # the name of the threads that `interruptibly` starts
_received: list[int] = []


@contextmanager
def deferred(swallow: bool = False) -> Iterator[None]:
    """Note SIGTERM, SIGUSR1 and SIGINT for `check`, instead of dying of them.

    One that came too late to stop the work is sent again at the end, unless told to `swallow` it.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = signal.SIGTERM, signal.SIGUSR1, signal.SIGINT
    previous = {n: signal.signal(n, lambda number, _: _received.append(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        unanswered = _received[:]
        _received.clear()
    if unanswered and not swallow:
        signal.raise_signal(unanswered[0])


def pending() -> bool:
    return bool(_received)


def check() -> None:
    if signal.SIGINT in _received:
        raise KeyboardInterrupt
    if _received:
        name = signal.Signals(_received[0]).name
        raise Stopped(f"stopped by {name} with a checkpoint saved; run the same command to resume")


def interruptibly(work: Callable[[], T]) -> T:
    """Run a long library call aside, as Python handles no signal while the main thread is in it."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name=ASIDE, daemon=True).start()
    while not wait([future], POLL_SECONDS).done:
        check()
    return future.result()
