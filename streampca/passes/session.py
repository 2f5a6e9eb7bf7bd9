"""One job's means: its executor, its memory, its checkpoint and its audience."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from streampca.engine import resources, signals
from streampca.engine.checkpoint import Checkpoint
from streampca.engine.executors import Executor, open_executor
from streampca.engine.plan import Capacity, PassPlan, Stage, plan_pass, plan_stage
from streampca.engine.progress import Progress, silent
from streampca.engine.sweep import Pass, sweep
from streampca.errors import InputError, OutputError, Stopped
from streampca.options import Running
from streampca.storage import records, writers
from streampca.storage.files.location import Location
from streampca.storage.files.lock import Lock
from streampca.types import Span, ceil_div

T = TypeVar("T")
log = logging.getLogger("streampca")

_LIBRARY_PAGES = 24 * 2**20  # code that becomes resident only when it first runs
_QUANTUM = 8 * 2**20  # so that small differences between runs do not change the plan
_LONGEST_ROUND = 15.0
_THREADED_FROM = 1000  # on a smaller matrix, threads mostly wait for each other
_FILE = "streampca.checkpoint"  # HDF5, under a name that no glob of inputs is likely to match


class Session:
    def __init__(
        self, running: Running, executor: Executor, progress: Progress, whole_process: bool
    ) -> None:
        self.running, self.executor, self.checkpoint = running, executor, Checkpoint()
        self.cores = running.n_jobs or resources.cores()
        self.passes = 0.0
        self._progress, self._whole_process = progress, whole_process

    @cached_property
    def capacity(self) -> Capacity:
        """Measured once, when first needed, so that a job accepted at the start stays accepted."""
        in_use = 0
        if self._whole_process:
            in_use = ceil_div(resources.resident_memory() + _LIBRARY_PAGES, _QUANTUM) * _QUANTUM
        limit = self.running.memory_limit
        memory = resources.free_memory() if limit is None else limit - in_use
        # Short of the interval, as the predicted speed may be well above the real one.
        round_seconds = min(_LONGEST_ROUND, self.running.checkpoint_every / 4)
        return self.executor.capacity(Capacity(self.cores, memory, in_use, None, round_seconds))

    def plan(self, job: Pass[Any]) -> PassPlan:
        return plan_pass(job.name, job.layout(), job.cost(), self.capacity)

    def plan_stage(self, name: str, size: int, seconds: float = 0.0) -> Stage:
        return plan_stage(name, size, seconds, self.capacity)

    def sweep(self, job: Pass[T], todo: list[Span] | None = None) -> T:
        """Run a pass over `todo`, by default over everything."""
        plan = self.plan(job)
        todo = todo or [Span(0, plan.blocks.length)]
        self.passes += sum(span.size for span in todo) / plan.blocks.length
        log.debug(
            "%s: %d workers, blocks of %d, tiles of %d",
            *(job.name, plan.workers, plan.blocks.longest, plan.tile_lines),
        )
        return sweep(job, plan, todo, self.executor, self.checkpoint, self._progress)

    def solve(self, work: Callable[[], T], size: int) -> T:
        """Run an eigensolve of a size × size matrix in this process."""
        with resources.blas_threads(self.cores if size >= _THREADED_FROM else 1):
            return signals.interruptibly(work)

    @contextmanager
    def resuming(self, job: str) -> Iterator[None]:
        """Keep a checkpoint for the job with this identity, and remove it on success."""
        assert self.running.checkpoint is not None
        folder = Location.of(self.running.checkpoint, None)
        file, lock = folder / _FILE, Lock(Path(folder.url, f"{_FILE}.lock"))
        with folder.writing():
            if not lock.acquire():
                raise OutputError(f"another run is using the checkpoint in {folder}")

        def write(entries: Mapping[str, Any]) -> None:
            with writers.claim(file, overwrite=True) as output:
                records.publish_record(output, "checkpoint", {**entries, "job": job})
            log.debug("saved a checkpoint")

        try:
            self.checkpoint = Checkpoint(_load(file, job), write, self.running.checkpoint_every)
            try:
                yield
            except (Stopped, KeyboardInterrupt):
                self.checkpoint.save()
                raise
            _remove(file)
        finally:
            lock.release()


@contextmanager
def open_session(
    running: Running, progress: Progress = silent, whole_process: bool = False
) -> Iterator[Session]:
    """With `whole_process`, the memory limit also covers what the process holds already."""
    with ExitStack() as stack:
        if running.checkpoint:
            stack.enter_context(signals.deferred())
        session = Session(
            running, stack.enter_context(open_executor(running)), progress, whole_process
        )
        stack.enter_context(resources.blas_threads(min(session.cores, resources.cores())))
        yield session


def _load(file: Location, job: str) -> dict[str, Any]:
    if not file.exists():
        return {}
    with records.open_record(file, "checkpoint") as root:
        if root.attrs["job"] != job:
            raise InputError(
                f"{file} belongs to another job, or the inputs have changed since it was saved; "
                "delete it to start afresh, or give another --checkpoint"
            )
        log.info("resuming from %s", file)
        return records.read_tree(root)


def _remove(file: Location) -> None:
    # The claim clears leftovers.
    with writers.claim(file, overwrite=True), suppress(FileNotFoundError):
        Path(file.url).unlink()
