"""The contract between a pass and the engine that runs it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any, Generic, TypeVar

from streampca.data.arrays import StoredArray
from streampca.engine.planning import Capacity, PassPlan
from streampca.types import Span

T = TypeVar("T")


class Reduction(ABC, Generic[T]):
    """A picklable sum over the lines of some data: their rows, or else their columns."""

    name: str  # in plans and progress

    @abstractmethod
    def plan(self, capacity: Capacity) -> PassPlan:
        """The blocks, tiles and workers of the pass on this machine. Refuses what cannot fit."""

    @abstractmethod
    def task(self, spans: Iterator[Span], plan: PassPlan) -> T:
        """The result for one task's lines."""

    @abstractmethod
    def merge(self, a: T, b: T) -> T:
        """The result for the lines of both. It may reuse the memory of either."""

    def collect(self, result: T) -> T:
        """What the coordinator does with a round's result before adding it to the total."""
        return result

    def finish(self, result: T) -> Any:
        """What the pass gives, from the result for all its lines."""
        return result

    def inputs(self, spans: list[Span]) -> Sequence[StoredArray]:
        """The arrays behind these lines, which must not change while they are read."""
        return ()

    def parts(self) -> list[Span]:
        """The lines of each input, for --cache; empty if results are not cached by input."""
        return []

    def cache_key(self, member: int) -> tuple[Any, ...] | None:
        """All that the result for one input's lines depends on; None if it is not to be cached."""
        return None
