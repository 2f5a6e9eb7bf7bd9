"""A pass takes a source through the steps into products. Its cost is a function of shapes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Generic, TypeVar

from streampca.engine.planning import PassPlan
from streampca.types import Span

T = TypeVar("T")


class Reduction(ABC, Generic[T]):
    """A picklable job over the lines of a matrix whose partial results can be merged."""

    key: str  # what checkpoints store its result under, so it never changes
    result_type: type[T]

    @abstractmethod
    def run(self, spans: Iterator[Span], plan: PassPlan) -> T:
        """The result for one task's lines."""

    @abstractmethod
    def merge(self, a: T, b: T) -> T:
        """May reuse the memory of either."""

    def collect(self, result: T) -> T:
        """What the coordinator does with a round's result before adding it to the total."""
        return result
