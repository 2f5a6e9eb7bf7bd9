"""The one driver of every pass: rounds of long tasks on dask, merged by a fixed tree."""

import copy
import itertools
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, Generic, TypeVar

import numpy as np
from dask.base import annotate
from dask.delayed import delayed

from streampca.engine import resources, signals
from streampca.engine.checkpoint import Checkpoint
from streampca.engine.executors import Executor
from streampca.engine.plan import Cost, PassPlan, Task
from streampca.engine.progress import Advance, Progress
from streampca.errors import StreamPCAError
from streampca.types import Layout, Span, union

T = TypeVar("T")


class Pass(ABC, Generic[T]):
    """A picklable job over the lines of a matrix whose partial results can be merged."""

    name: str
    result_type: type[T]

    @abstractmethod
    def layout(self) -> Layout: ...

    @abstractmethod
    def cost(self) -> Cost: ...

    @abstractmethod
    def run(self, steps: Iterator[Span], plan: PassPlan) -> T:
        """The result for one or more steps."""

    @abstractmethod
    def merge(self, a: T, b: T) -> T:
        """May reuse the memory of either."""

    def collect(self, result: T) -> T:
        """What the coordinator does with a round's result before adding it to the total."""
        return result


class _Work(Generic[T]):
    """What the tasks of a pass share. An opaque object, so that dask does not look inside."""

    def __init__(self, job: Pass[T], plan: PassPlan) -> None:
        self.job, self.plan = job, plan
        # Only threads can be watched and stopped, and only they are never run twice.
        self.advance: Advance | None = None
        self.should_stop: Callable[[], bool] | None = None


class _Outcome(Generic[T]):
    def __init__(self, result: T | None, unfinished: list[Span]) -> None:
        self.result, self.unfinished = result, unfinished


def _run_task(work: _Work[T], bounds: list[tuple[int, int]]) -> _Outcome[T]:
    spans = [Span(*pair) for pair in bounds]
    if work.should_stop and work.should_stop():
        return _Outcome(None, spans)

    def steps() -> Iterator[Span]:
        while spans:
            for step in work.plan.steps.blocks(spans[0]):
                yield step
                spans[0] = Span(step.stop, spans[0].stop)
                if work.advance:
                    work.advance(step.size)
                if work.should_stop and work.should_stop():
                    return
            del spans[0]

    try:
        # Overflow shows in the results, where it is reported once.
        with resources.blas_threads(1), np.errstate(all="ignore"):
            return _Outcome(work.job.run(steps(), work.plan), spans)
    except StreamPCAError as error:
        error.__context__ = None  # a library's error behind it may not survive pickling
        raise


def _merge(work: _Work[T], a: _Outcome[T], b: _Outcome[T]) -> _Outcome[T]:
    if work.should_stop is None:
        a, b = copy.deepcopy(a), copy.deepcopy(b)
    with resources.blas_threads(1):
        return _Outcome(_combine(work.job, a.result, b.result), a.unfinished + b.unfinished)


def _combine(job: Pass[T], a: T | None, b: T | None) -> T | None:
    with np.errstate(all="ignore"):
        return b if a is None else a if b is None else job.merge(a, b)


def _graph(work: _Work[T], waves: list[list[Task]], slots: list[str]) -> Any:
    """Each wave is merged as a tree. The waves form a chain, so dask starts the short ones last."""
    shared = delayed(work, name=f"streampca-{uuid.uuid4().hex}", traverse=False)
    merge = partial(delayed(_merge, pure=False), shared)

    def merged(wave: list[Task]) -> Any:
        # Left to itself, dask queues a round of few tasks on the one worker that holds `shared`.
        level = []
        for task, home in zip(wave, itertools.cycle([[slot] for slot in slots] or [[]])):
            with annotate(workers=home, allow_other_workers=True):
                level.append(delayed(_run_task, pure=False)(shared, [tuple(span) for span in task]))
        while len(level) > 1:
            level = [*map(merge, level[::2], level[1::2]), *level[-1:] * (len(level) % 2)]
        return level[0]

    return reduce(merge, map(merged, waves))


def sweep(
    job: Pass[T],
    plan: PassPlan,
    todo: list[Span],
    executor: Executor,
    checkpoint: Checkpoint,
    progress: Progress,
) -> T:
    """The merged result over `todo`, which is not empty. The checkpoint keeps it until dropped."""
    lines = sum(span.size for span in todo)
    total = checkpoint.get(f"{job.name}: total", job.result_type)
    if (left := checkpoint.get(f"{job.name}: todo", np.ndarray)) is not None:
        todo = [Span(*pair) for pair in left.tolist()]

    done = lines - sum(span.size for span in todo)
    # Tasks ask for one BLAS thread too, but threadpoolctl may heed only the first thread to ask.
    with progress(job.name, done, lines) as advance, resources.blas_threads(1):
        work = _Work(job, plan)
        if executor.is_local:
            work.advance, work.should_stop = advance, executor.should_stop
        while todo:
            signals.check()
            began = time.monotonic()
            waves, todo = plan.next_round(todo)
            graph = _graph(work, waves, executor.slots()[: plan.workers])
            outcome: _Outcome[T] = executor.compute(graph, plan.workers)
            if not executor.is_local:
                advance(sum(span.size for wave in waves for task in wave for span in task))
            if outcome.result is not None:
                total = _combine(job, total, job.collect(outcome.result))
                todo = union(outcome.unfinished + todo)
                checkpoint.put(f"{job.name}: total", total)
                checkpoint.put(f"{job.name}: todo", np.array(todo, np.int64).reshape(-1, 2))
            del outcome
            resources.return_freed_memory()
            signals.check()
            checkpoint.save_if_due(time.monotonic() - began)
    assert total is not None
    return total
