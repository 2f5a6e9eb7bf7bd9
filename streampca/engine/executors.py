"""Where a round's graph runs: on threads here, or on a dask.distributed cluster."""

import logging
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

from streampca.engine import clients, signals
from streampca.engine.planning import Capacity, format_size
from streampca.errors import InputError, MemoryLimitError, OutputError, StreamPCAError
from streampca.options import Running

log = logging.getLogger("streampca")

PROCESS_BYTES = 170 * 10**6  # a worker process with its imports
_PROCESS_ROOM = 80 * 10**6  # the least that makes one worth starting
_SCHEDULER_BYTES = 60 * 10**6
_WORKER_SHARE = 0.7  # dask pauses a worker at 0.8 of its limit
_LOST = "the connection to the scheduler was lost"


class Executor(ABC):
    """Something that computes dask graphs."""

    is_local: bool

    @abstractmethod
    def capacity(self, here: Capacity) -> Capacity:
        """What passes may use, given what this process may."""

    @abstractmethod
    def compute(self, graph: Any, workers: int) -> Any: ...

    def slots(self) -> list[str]:
        """The address of a worker for each of its threads, with the workers taking turns."""
        return []

    def should_stop(self) -> bool:
        return signals.pending()

    def close(self) -> None:  # noqa: B027
        pass


class Threads(Executor):
    """A pool in this process."""

    is_local = True

    def __init__(self) -> None:
        self._failed = threading.Event()

    def capacity(self, here: Capacity) -> Capacity:
        return here

    def should_stop(self) -> bool:
        return self._failed.is_set() or signals.pending()

    def compute(self, graph: Any, workers: int) -> Any:
        self._failed.clear()
        # dask raises while other tasks still run; leaving the pool waits for them to let go.
        with ThreadPoolExecutor(workers, "streampca") as pool:
            try:
                return graph.compute(scheduler=pool, optimize_graph=False)
            except BaseException:
                self._failed.set()
                raise


class Cluster(Executor):
    """Somebody else's workers."""

    is_local = False

    def __init__(self, client: Any, n_jobs: int | None) -> None:
        self._client, self._n_jobs = client, n_jobs

    def capacity(self, here: Capacity) -> Capacity:
        if not self._client.nthreads():
            log.info("waiting for the cluster to have a worker")
        while not (workers := self._client.scheduler_info(n_workers=-1)["workers"].values()):
            signals.check()
            time.sleep(signals.POLL_SECONDS)
        slots = sum(worker["nthreads"] for worker in workers)
        memory = min(
            (_WORKER_SHARE * worker["memory_limit"] - PROCESS_BYTES) / worker["nthreads"]
            if worker["memory_limit"]
            else here.memory
            for worker in workers
        )
        return replace(
            here, slots=min(slots, self._n_jobs or slots), worker_memory=max(0, int(memory))
        )

    def slots(self) -> list[str]:
        if self._client.status != "running":
            raise StreamPCAError(_LOST)
        try:
            threads = signals.interruptibly(self._client.nthreads)
        except OSError:
            raise StreamPCAError(_LOST) from None
        turns = sorted((turn, worker) for worker in threads for turn in range(threads[worker]))
        return [worker for _, worker in turns]

    def compute(self, graph: Any, workers: int) -> Any:
        import distributed

        with warnings.catch_warnings(action="ignore"):  # that the graph holds a model or a block
            future = self._client.compute(graph, optimize_graph=False)
        try:
            while True:
                signals.check()
                with suppress(TimeoutError), self._client.as_current():
                    distributed.wait(future, signals.POLL_SECONDS)
                    return future.result()
        except (InputError, OutputError) as error:
            if isinstance(error, InputError) and "does not exist" not in str(error):
                raise
            raise type(error)(f"on a worker, {error}. Workers must see the same paths") from None
        except distributed.KilledWorker:
            raise StreamPCAError(
                "a task killed every worker that ran it; give the workers more memory"
            ) from None
        except (CancelledError, distributed.comm.core.CommClosedError):
            raise StreamPCAError(_LOST) from None
        finally:
            with suppress(Exception):
                future.cancel()


class Processes(Cluster):
    """Workers that we start on this machine, and whose memory counts against the limit."""

    def __init__(self) -> None:
        super().__init__(None, None)
        self._stack = ExitStack()
        self._count = 0

    def capacity(self, here: Capacity) -> Capacity:
        least = PROCESS_BYTES + 2 * _PROCESS_ROOM
        if here.memory < _SCHEDULER_BYTES + least:
            needed = here.in_use + _SCHEDULER_BYTES + least
            raise MemoryLimitError(
                f"worker processes need {format_size(needed)} of memory; raise --memory-limit, or "
                "use threads",
                needed,
            )
        free = here.memory - _SCHEDULER_BYTES
        self._count = min(here.slots, (free - _PROCESS_ROOM) // (PROCESS_BYTES + _PROCESS_ROOM))
        share = (free - self._count * PROCESS_BYTES) // (self._count + 1)
        in_use = here.in_use + here.memory - share
        return replace(here, slots=self._count, memory=share, in_use=in_use, worker_memory=share)

    def slots(self) -> list[str]:
        """The workers start here, so that a dry run or a refusal does not wait for them."""
        if self._client is None:
            self._client = self._stack.enter_context(clients.local_cluster(self._count))
        return super().slots()

    def compute(self, graph: Any, workers: int) -> Any:
        try:
            return super().compute(graph, workers)
        except BaseException:
            self.close()  # or tasks that still run would write into an output being cleared away
            raise

    def close(self) -> None:
        self._client = None
        self._stack.close()


@contextmanager
def open_executor(running: Running) -> Iterator[Executor]:
    with ExitStack() as stack:
        executor: Executor
        if running["scheduler"] == "processes":
            executor = Processes()
        elif running["scheduler_file"] or running["scheduler"] not in (None, "threads"):
            executor = Cluster(stack.enter_context(clients.connect(running)), running["n_jobs"])
        elif running["scheduler"] is None and (client := clients.active_client()) is not None:
            executor = Cluster(client, running["n_jobs"])
        else:
            executor = Threads()
        stack.callback(executor.close)
        yield executor
