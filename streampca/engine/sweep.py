"""One pass: a reduction computed in rounds, while its inputs are watched for changes."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from streampca.data.arrays import StoredArray
from streampca.engine import resources, signals
from streampca.engine.executors import Executor
from streampca.engine.graph import Outcome, Work, graph_of
from streampca.engine.planning import PassPlan
from streampca.engine.reduction import Reduction
from streampca.types import Span, union

T = TypeVar("T")

_REQUESTS_AT_ONCE = 32
_MOST_TIME_SHARE = 0.01  # for checks that only let a job fail sooner


def rounds(
    reduction: Reduction[T],
    plan: PassPlan,
    executor: Executor,
    advance: Callable[[int], None],
    total: T | None,
    todo: list[Span],
) -> Iterator[tuple[T | None, list[Span]]]:
    """After each round, the total so far and the lines left. It goes on from those given."""
    work = Work(reduction, plan)
    if executor.is_local:
        work.advance, work.should_stop = advance, executor.should_stop
    while todo:
        signals.check()
        waves, todo = plan.next_round(todo)
        graph = graph_of(work, waves, executor.slots()[: plan.workers])
        outcome: Outcome[T] = executor.compute(graph, plan.workers)
        if not executor.is_local:
            advance(sum(span.size for wave in waves for task in wave for span in task))
        if outcome.result is not None:
            total = work.combine(total, reduction.collect(outcome.result))
        todo = union(outcome.unfinished + todo)
        del outcome
        resources.return_freed_memory()
        yield total, todo


class InputWatch:
    """Checks that the inputs of a pass are unchanged.

    Workers may read any version, so their results count only once a later check has passed.
    """

    def __init__(self, inputs: Sequence[StoredArray] = ()) -> None:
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
