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
def deferred() -> Iterator[None]:
    """Note SIGTERM, SIGUSR1 and SIGINT for `check`, instead of dying of them."""
    in_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT) if in_main else ()
    previous = {n: signal.signal(n, lambda number, _: _received.append(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        if in_main:
            _received.clear()


def pending() -> bool:
    return bool(_received)


def check() -> None:
    if signal.SIGINT in _received:
        raise KeyboardInterrupt
    if _received:
        name = signal.Signals(_received[0]).name
        raise Stopped(f"stopped by {name} with a checkpoint saved; run the same command to resume")


def interruptibly(work: Callable[[], T]) -> T:
    """Run one long library call aside, as Python handles no signal while its main thread is in one."""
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
