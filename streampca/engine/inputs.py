"""Making sure that the inputs of a pass are still what they were when the job opened them."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

from streampca.storage.formats.arrays import StoredArray

_REQUESTS_AT_ONCE = 32
_MOST_TIME_SHARE = 0.01  # for checks that only let a job fail sooner


class InputWatch:
    """Workers may read any version, so their results count only once a later check has passed."""

    def __init__(self, arrays: Sequence[StoredArray] = ()) -> None:
        self._local, self._remote = list[Callable[[], None]](), list[Callable[[], None]]()
        for array in arrays:
            is_local = all(file.is_local for file in array.files)
            (self._local if is_local else self._remote).append(array.check_unchanged)
        self._due = 0.0

    def check(self) -> None:
        began = time.monotonic()
        for check in self._local:
            check()
        if self._remote:
            with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
                list(pool.map(lambda check: check(), self._remote))
        self._due = began + (time.monotonic() - began) / _MOST_TIME_SHARE

    def check_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.check()
