"""Making sure that the inputs of a pass are still what they were when the job opened them."""

import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, runtime_checkable

from streampca.types import Span

_REQUESTS_AT_ONCE = 32
_MOST_TIME_SHARE = 0.01  # for checks that only let a job fail sooner


class Input(Protocol):
    """Stored values that a pass reads."""

    @property
    def is_remote(self) -> bool: ...

    def check_unchanged(self) -> None: ...


@runtime_checkable
class ReadsRows(Protocol):
    """A pass that can name its inputs."""

    def inputs(self, spans: list[Span]) -> Sequence[Input]: ...


class InputWatch:
    """Workers may read any version, so their results count only once a later check has passed."""

    def __init__(self, inputs: Sequence[Input] = ()) -> None:
        self._local = [each for each in inputs if not each.is_remote]
        self._remote = [each for each in inputs if each.is_remote]
        self._due = 0.0

    def check(self) -> None:
        began = time.monotonic()
        for each in self._local:
            each.check_unchanged()
        if self._remote:
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
                list(pool.map(lambda each: each.check_unchanged(), self._remote))
        self._due = began + (time.monotonic() - began) / _MOST_TIME_SHARE

    def check_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.check()
