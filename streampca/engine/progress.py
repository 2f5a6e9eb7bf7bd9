"""How far a pass has got. The command line shows it; by default nobody listens."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeAlias

Advance: TypeAlias = Callable[[int], None]
Progress: TypeAlias = Callable[[str, int, int], AbstractContextManager[Advance]]
"""Called with a pass's name, the lines already done and their total."""


@contextmanager
def silent(name: str, done: int, total: int) -> Iterator[Advance]:
    yield lambda lines: None
