"""One round of a pass as a dask graph: long tasks, merged by a fixed tree."""

import copy
import itertools
import uuid
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, Generic, TypeVar

import numpy as np
from dask.base import annotate
from dask.delayed import delayed

from streampca.engine import resources
from streampca.engine.planning import PassPlan, Task
from streampca.engine.reduction import Reduction
from streampca.errors import StreamPCAError
from streampca.types import Span

T = TypeVar("T")


class Work(Generic[T]):
    """What the tasks of a pass share. An opaque object, so that dask does not look inside."""

    def __init__(self, reduction: Reduction[T], plan: PassPlan) -> None:
        self.reduction, self.plan = reduction, plan
        # Only threads can be watched and stopped, and only they are never run twice.
        self.advance: Callable[[int], None] | None = None
        self.should_stop: Callable[[], bool] | None = None

    def combine(self, a: T | None, b: T | None) -> T | None:
        if a is None or b is None:
            return b if a is None else a
        with np.errstate(all="ignore"):
            return self.reduction.merge(a, b)


class Outcome(Generic[T]):
    """What some tasks gave, and the lines that they left because they were told to stop."""

    def __init__(self, result: T | None, unfinished: list[Span]) -> None:
        self.result, self.unfinished = result, unfinished


def graph_of(work: Work[T], waves: list[list[Task]], slots: list[str]) -> Any:
    """The dask graph of one round. A wave is some tasks of about one length.

    Each wave is merged as a tree. The waves form a chain, so dask starts the short ones last.
    """
    shared = delayed(work, name=f"streampca-{uuid.uuid4().hex}", traverse=False)
    merge = partial(delayed(_merge, pure=False), shared)

    def merged(wave: list[Task]) -> Any:
        # Left to itself, dask queues a round of few tasks on the one worker that holds `shared`.
        level = []
        for task, home in zip(wave, itertools.cycle([[slot] for slot in slots] or [[]])):
            with annotate(workers=home, allow_other_workers=True):
                level.append(delayed(_run_task, pure=False)(shared, [tuple(span) for span in task]))
        while len(level) > 1:
            unpaired = level[-1:] if len(level) % 2 else []
            level = [*map(merge, level[::2], level[1::2]), *unpaired]
        return level[0]

    return reduce(merge, map(merged, waves))


def _run_task(work: Work[T], bounds: list[tuple[int, int]]) -> Outcome[T]:
    spans = [Span(*pair) for pair in bounds]
    if work.should_stop and work.should_stop():
        return Outcome(None, spans)

    def pieces() -> Iterator[Span]:
        while spans:
            for piece in work.plan.cuts.blocks(spans[0]):
                yield piece
                spans[0] = Span(piece.stop, spans[0].stop)
                if work.advance:
                    work.advance(piece.size)
                if work.should_stop and work.should_stop():
                    return
            del spans[0]

    try:
        # Overflow shows in the results, where it is reported once.
        with resources.blas_threads(1), np.errstate(all="ignore"):
            return Outcome(work.reduction.task(pieces(), work.plan), spans)
    except StreamPCAError as error:
        error.__context__ = None  # a library's error behind it may not survive pickling
        raise


def _merge(work: Work[T], a: Outcome[T], b: Outcome[T]) -> Outcome[T]:
    if work.should_stop is None:  # a cluster may run this twice, and merging overwrites
        a, b = copy.deepcopy(a), copy.deepcopy(b)
    with resources.blas_threads(1):
        return Outcome(work.combine(a.result, b.result), a.unfinished + b.unfinished)
