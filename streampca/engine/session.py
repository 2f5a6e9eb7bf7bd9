"""One job's means, and the one driver of every pass."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from streampca.engine import resources, signals
from streampca.engine.checkpoint import Checkpoint
from streampca.engine.executors import Executor, open_executor
from streampca.engine.graph import Outcome, Work, graph_of
from streampca.engine.inputs import InputWatch, ReadsRows
from streampca.engine.planning import MEMORY_QUANTUM, Capacity, PassPlan
from streampca.engine.progress import Progress, silent
from streampca.errors import InputError
from streampca.loops import IS_COMPILED
from streampca.options import Running
from streampca.reductions import Reduction
from streampca.types import Span, ceil_div, union

T = TypeVar("T")
log = logging.getLogger("streampca")

_LIBRARY_PAGES = 24 * 2**20  # code that becomes resident only when it first runs
_AMPLE_MEMORY = 10**9
_LONGEST_ROUND = 15.0
_THREADED_FROM = 1000  # on a smaller matrix, threads mostly wait for each other


class Session:
    """An executor, a share of the memory, a checkpoint and an audience."""

    def __init__(
        self, running: Running, executor: Executor, progress: Progress, whole_process: bool
    ) -> None:
        self.executor, self.checkpoint = executor, Checkpoint()
        self.cores = running["n_jobs"] or resources.cores()
        self.passes, self._inputs = 0.0, InputWatch()
        self._running, self._progress, self._whole_process = running, progress, whole_process

    @cached_property
    def capacity(self) -> Capacity:
        """Measured once, when first needed, so that a job accepted at the start stays accepted."""
        return self.executor.capacity(self.measure())

    def measure(self) -> Capacity:
        """What this process has now."""
        in_use = 0
        if self._whole_process:
            resident = resources.resident_memory() + _LIBRARY_PAGES
            in_use = ceil_div(resident, MEMORY_QUANTUM) * MEMORY_QUANTUM
        limit = int(self._running["memory_limit"] or 0)
        memory = limit - in_use if limit else resources.free_memory()
        # Short of the interval, as the predicted speed may be well above the real one.
        round_seconds = min(_LONGEST_ROUND, self._running["checkpoint_every"] / 4)
        return Capacity(self.cores, memory, in_use, None, round_seconds, 0 < limit < _AMPLE_MEMORY)

    def sweep(self, job: Reduction[T], plan: PassPlan, todo: list[Span] | None = None) -> T:
        """The result of a pass over `todo`, by default over everything, computed in rounds.

        The checkpoint keeps it until it is dropped.
        """
        executor, checkpoint = self.executor, self.checkpoint
        todo = todo or [Span(0, plan.blocks.length)]
        lines = sum(span.size for span in todo)
        self.passes += lines / plan.blocks.length
        log.debug(
            "%s: %d workers, blocks of %d, tiles of %d",
            *(plan.name, plan.workers, plan.blocks.longest, plan.tile_lines),
        )
        if isinstance(job, ReadsRows):  # a pass over columns follows one over all the rows
            self._inputs = InputWatch(job.inputs(todo))
        checkpoint.check_inputs = self._inputs.check
        total = checkpoint.get(f"{job.key}: total", job.result_type)
        if (left := checkpoint.get(f"{job.key}: todo", np.ndarray)) is not None:
            todo = [Span(*pair) for pair in left.tolist()]

        work, done = Work(job, plan), lines - sum(span.size for span in todo)
        # Tasks ask for one BLAS thread too, but are not heeded within a user's `threadpool_limits`.
        with self._progress(plan.name, done, lines) as advance, resources.blas_threads(1):
            if executor.is_local:
                work.advance, work.should_stop = advance, executor.should_stop
            while todo:
                signals.check()
                began = time.monotonic()
                waves, todo = plan.next_round(todo)
                graph = graph_of(work, waves, executor.slots()[: plan.workers])
                try:
                    outcome: Outcome[T] = executor.compute(graph, plan.workers)
                except InputError:
                    self._inputs.check()  # a new version often looks like damage
                    raise
                if not executor.is_local:
                    advance(sum(span.size for wave in waves for task in wave for span in task))
                if outcome.result is not None:
                    total = work.combine(total, job.collect(outcome.result))
                    todo = union(outcome.unfinished + todo)
                    checkpoint.put(f"{job.key}: total", total)
                    checkpoint.put(f"{job.key}: todo", np.array(todo, np.int64).reshape(-1, 2))
                del outcome
                resources.return_freed_memory()
                signals.check()
                if todo:
                    self._inputs.check_if_due()
                checkpoint.save_if_due(time.monotonic() - began)
        self._inputs.check()
        assert total is not None
        return total

    def compute(self, size: int, function: Callable[..., T], *arguments: Any) -> T:
        """Run a long calculation on a size × size matrix in this process."""
        with resources.blas_threads(self.cores if size >= _THREADED_FROM else 1):
            return signals.interruptibly(partial(function, *arguments))


@contextmanager
def open_session(
    running: Running, progress: Progress = silent, whole_process: bool = False
) -> Iterator[Session]:
    """With `whole_process`, the memory limit also covers what the process holds already."""
    with ExitStack() as stack:
        if running["checkpoint"]:
            stack.enter_context(signals.deferred())
        executor = stack.enter_context(open_executor(running))
        log.debug("the inner loops are %s", "compiled" if IS_COMPILED else "plain")
        resources.reuse_freed_memory()
        session = Session(running, executor, progress, whole_process)
        stack.enter_context(resources.blas_threads(min(session.cores, resources.cores())))
        yield session
