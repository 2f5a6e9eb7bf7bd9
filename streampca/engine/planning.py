"""From a pass's costs, the chunking and the machine to block, task and round sizes. No I/O."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from streampca.engine.grid import Grid
from streampca.errors import MemoryLimitError
from streampca.types import Layout, Segment, Span, ceil_div

Task: TypeAlias = list[Span]

WORKER_OVERHEAD = 4 * 2**20  # a thread's stack and BLAS buffers
ALLOCATOR_SLACK = 1.1
MEMORY_QUANTUM = 8 * 2**20  # what is in use is rounded up to it, so that runs get the same plan
_MERGE_RATE = 1e9  # bytes of partial result a second, to allocate and add
_FRESH_MEMORY_RATE = 1e9  # bytes a second; it tells only for a huge block
_SHORTEST_TASK = 0.05
_SHORTEST_REMOTE_TASK = 1.0  # it also takes the scheduler's time, and its result travels
_MOST_WAVES = 6
_MOST_SHORTENED = 4  # tiles that are shorter still lose more than a second worker gains
_SPARE_PARTIAL_BYTES = 16 * 2**20  # each worker may spend this on results of further tasks
_PLANNING_BYTES = 2**26  # below this, a plan is made, whose refusal gives the whole need


@dataclass(frozen=True)
class Cost:
    """What a pass needs beside the blocks that it reads. A line is a row, or a column."""

    tile_lines: int  # as many as BLAS likes
    tile_line_bytes: int
    line_seconds: float  # of one core
    partial_bytes: int = 0  # one task's result
    worker_bytes: int = 0  # held by each running task
    shared_bytes: int = 0  # held once in each process that takes part
    kept_bytes: int = 0  # held by the coordinator alone
    thread_bytes: int = 0  # for each further thread, where one task can use several
    output: tuple[Segment, ...] = ()  # the chunks written, which tasks must not share
    returned_line_bytes: int = 0  # sent back to the coordinator


@dataclass(frozen=True)
class Capacity:
    """The machine, or the cluster, as far as a plan is concerned."""

    slots: int  # tasks that can run at once
    memory: int  # what the coordinator may add
    in_use: int = 0  # what already counts against its limit
    worker_memory: int | None = None  # for each slot, if slots are in other processes
    round_seconds: float = 15.0
    is_tight: bool = False  # the user has set a small limit
    spare_results: int = 0  # of a pass, that the coordinator holds beside its total


@dataclass(frozen=True)
class Stage:
    """A part of a job that runs in the coordinator, such as the eigensolve."""

    name: str
    peak_bytes: int
    seconds: float  # predicted, of one core


@dataclass(frozen=True)
class PassPlan(Stage):
    """How a pass is cut up, and how many workers it gets."""

    blocks: Grid
    cuts: Grid  # tasks begin and end on its edges: the blocks, or runs of output chunks
    seams: tuple[int, ...]  # the layout's
    tile_lines: int
    workers: int
    threads: int  # for each task
    most_waves: int  # in a round
    round_lines: int
    least_lines: int  # that make a task worth its overhead
    worker_peak_bytes: int
    is_sparse: bool

    def next_round(self, todo: list[Span]) -> tuple[list[list[Task]], list[Span]]:
        """One round, as waves of a task for each worker, and what is left after it.

        Rounds are of equal size. Waves shrink as 3 : 2 : 1 do, so that few tasks are enough for
        the workers to finish together.
        """
        total = sum(span.size for span in todo)
        lines = ceil_div(total, ceil_div(total, self.round_lines))
        waves: list[list[Task]] = []
        count = min(self.most_waves, _count_waves(lines / self.workers / self.least_lines))
        for left in range(count, 0, -1):
            rest = lines * (left - 1) // (left + 1)  # it takes `left` parts of 1 + 2 + … + `left`
            wave: list[Task] = []
            while todo and lines > rest and len(wave) < self.workers:
                share = ceil_div(lines - rest, self.workers - len(wave))
                task, todo = self.cuts.take(todo, self._to_seam(todo[0], share))
                lines -= sum(span.size for span in task)
                wave.append(task)
            waves.append(wave)
        return list(filter(None, waves)), todo

    def _to_seam(self, span: Span, share: int) -> int:
        """Up to half more or less, so that the next task decodes few lines that are not its own."""
        after = bisect.bisect(self.seams, span.start + share)
        near = self.seams[max(0, after - 1) : after + 1] if share < span.size else ()
        shares = [self.cuts.around(seam - 1).stop - span.start for seam in near if seam]
        best = min(shares, key=lambda each: abs(each - share), default=share)
        return best if 2 * abs(best - share) <= share else share


def _count_waves(shortest_tasks: float) -> int:
    """The most waves for one worker's share of a round: 1 + 2 + … + waves ≤ `shortest_tasks`."""
    return max(1, int((2 * shortest_tasks + 0.25) ** 0.5 - 0.5))


def together(*planners: Callable[[], Stage | Sequence[Stage]]) -> list[Stage]:
    """Plan several things. A refusal is the largest one, so that its figure is enough for all."""
    plans, refusals = list[Stage](), []
    for planner in planners:
        try:
            planned = planner()
            plans += [planned] if isinstance(planned, Stage) else planned
        except MemoryLimitError as refusal:
            # Not the error itself, whose traceback would keep the callers' arrays in a cycle.
            refusals.append((refusal.needed, str(refusal)))
    if refusals:
        needed, message = max(refusals, key=lambda refusal: refusal[0])
        raise MemoryLimitError(message, needed)
    return plans


def scan_notices(stages: Sequence[Stage]) -> list[str]:
    sparse = [stage for stage in stages if isinstance(stage, PassPlan) and stage.is_sparse]
    scans = max((stage.blocks.decodes for stage in sparse), default=1)
    if scans <= 1:
        return []
    return [
        f"the sparse data are scanned up to {scans:,} times in each pass; raise --memory-limit, or "
        "store them as CSR (as CSC for the Gram route)"
    ]


def plan_stage(name: str, size: int, seconds: float, capacity: Capacity) -> Stage:
    needed = int(size * ALLOCATOR_SLACK)
    if needed > capacity.memory:
        raise _refusal(name, needed, capacity)
    return Stage(name, capacity.in_use + needed, seconds)


def plan_pass(name: str, layout: Layout, cost: Cost, capacity: Capacity) -> PassPlan:
    """Cut a pass up, and give it as many workers as there is room for."""
    memory = _sized(name, layout, cost, capacity)
    tile, block = memory.tile, memory.block
    blocks = Grid(layout.segments, block)
    cuts = Grid(cost.output, memory.cut_lines) if cost.output else blocks
    line_seconds = max(1e-12, cost.line_seconds + layout.line_seconds * blocks.decodes)
    seconds = line_seconds * layout.length + block * layout.line_bytes / _FRESH_MEMORY_RATE
    workers = max(1, min(capacity.slots, len(cuts)))
    while not memory.fits(workers, workers):
        workers -= 1

    # Several tasks a worker even out their speeds, but each must outweigh merging its result.
    outweighs_merge = 20 * cost.partial_bytes / _MERGE_RATE
    least = _SHORTEST_TASK if capacity.worker_memory is None else _SHORTEST_REMOTE_TASK
    shortest_task = max(least, outweighs_merge)
    round_seconds = min(
        seconds / workers, max(capacity.round_seconds, outweighs_merge - _SHORTEST_TASK)
    )
    waves = min(_MOST_WAVES, 1 + _SPARE_PARTIAL_BYTES // max(1, cost.partial_bytes))
    waves = min(waves, _count_waves(round_seconds / shortest_task))
    while not memory.fits(workers, workers * waves):
        waves -= 1
    round_lines = max(workers * cuts.longest, int(workers * round_seconds / line_seconds) + 1)
    if cost.returned_line_bytes:
        waves, round_lines = 1, workers * cuts.longest

    threads = 1
    if cost.thread_bytes and capacity.worker_memory is None:
        spare = capacity.memory - memory.coordinator(workers, workers * waves)
        threads = min(capacity.slots // workers, 1 + spare // (workers * cost.thread_bytes))
    peak = (
        memory.coordinator(workers, workers * waves) + (threads - 1) * workers * cost.thread_bytes
    )
    return PassPlan(
        name=name,
        peak_bytes=capacity.in_use + peak,
        seconds=seconds,
        blocks=blocks,
        cuts=cuts,
        seams=layout.seams,
        tile_lines=tile,
        workers=workers,
        threads=threads,
        most_waves=waves,
        round_lines=round_lines,
        least_lines=max(cuts.longest, int(shortest_task / line_seconds)),
        worker_peak_bytes=memory.remote_slot(waves),
        is_sparse=layout.density is not None,
    )


def _sized(name: str, layout: Layout, cost: Cost, capacity: Capacity) -> "_Memory":
    """The fastest tiles and blocks that fit, or shorter ones if they let a second worker in.

    The number of cores plays no part, so that results do not depend on it.
    """
    choices = (_Memory(layout, cost, capacity, *sizes) for sizes in _sizes(layout, cost))
    for fastest in choices:
        if fastest.fits(workers=1, tasks=1):
            break
    else:
        raise fastest.refusal(name)
    for shorter in itertools.chain([fastest], choices):
        if shorter.tile * _MOST_SHORTENED < fastest.tile or shorter.decodes > fastest.decodes:
            break
        if shorter.fits(workers=2, tasks=2):
            return shorter
    return fastest


def _sizes(layout: Layout, cost: Cost) -> Iterator[tuple[int, int]]:
    """Lines in a tile and in a block, from the fastest choice to the smallest."""
    length = max(1, layout.length)
    chunk = max(1, *(min(segment) for segment in layout.segments))
    tile = min(cost.tile_lines, length)
    block = min(length, max(chunk, tile // chunk * chunk))
    while True:
        yield min(tile, block), block
        if block == 1:
            return
        # Splitting a chunk means decoding it again, so a tile that takes real room goes first.
        tile = min(tile, block)
        if tile > 1 and (
            block > chunk or 4 * tile * cost.tile_line_bytes > block * layout.line_bytes
        ):
            tile //= 2
            block = min(block, max(chunk, tile // chunk * chunk))
        else:
            block = min(block - 1, ceil_div(chunk, ceil_div(chunk, block) * 9 // 8 + 1))


@dataclass(frozen=True)
class _Memory:
    """What a pass takes with tiles and blocks of these sizes."""

    layout: Layout
    cost: Cost
    capacity: Capacity
    tile: int
    block: int

    @property
    def decodes(self) -> int:
        return Grid(self.layout.segments, self.block).decodes

    @property
    def cut_lines(self) -> int:
        chunk = self.cost.output[0].step if self.cost.output else 1
        return ceil_div(self.block, chunk) * chunk

    @property
    def partial(self) -> int:
        # A task may get up to twice its share of a round, and what it returns is copied on arrival.
        return self.cost.partial_bytes + 4 * self.cut_lines * self.cost.returned_line_bytes

    @property
    def running_task(self) -> int:
        reading = self.block * self.layout.line_bytes + self.layout.read_bytes
        working = self.tile * self.cost.tile_line_bytes + self.cost.worker_bytes
        return WORKER_OVERHEAD + reading + working

    def coordinator(self, workers: int, tasks: int) -> int:
        """It holds the total so far, and the results of one round or their sum."""
        cost = self.cost
        size = cost.shared_bytes + cost.kept_bytes
        size += (1 + self.capacity.spare_results) * cost.partial_bytes
        if self.capacity.worker_memory is None:
            size += workers * self.running_task + tasks * self.partial
        else:
            size += cost.shared_bytes + (tasks if cost.returned_line_bytes else 2) * self.partial
        return int(size * ALLOCATOR_SLACK)

    def remote_slot(self, tasks: int) -> int:
        """A merge there needs the other result and a copy, as tasks may be run again."""
        size = self.running_task + self.cost.shared_bytes + (tasks + 2) * self.partial
        return int(size * ALLOCATOR_SLACK)

    def fits(self, workers: int, tasks: int) -> bool:
        limit = self.capacity.worker_memory
        fits_there = limit is None or self.remote_slot(tasks // workers) <= limit
        return fits_there and self.coordinator(workers, tasks) <= self.capacity.memory

    def refusal(self, name: str) -> MemoryLimitError:
        if self.coordinator(1, 1) > self.capacity.memory:
            return _refusal(name, self.coordinator(1, 1), self.capacity)
        return MemoryLimitError(
            f"the {name} needs {format_size(self.remote_slot(1))} for each worker thread, which "
            f"has {format_size(self.capacity.worker_memory or 0)}; give workers more memory or "
            "fewer threads",
            self.remote_slot(1),
        )


def _refusal(name: str, needed: int, capacity: Capacity) -> MemoryLimitError:
    if capacity.in_use:  # the next run may find a little more in use
        needed += MEMORY_QUANTUM
    return MemoryLimitError(
        f"the {name} needs {format_size(capacity.in_use + needed)} of memory, and the limit is "
        f"{format_size(capacity.in_use + capacity.memory)}; raise --memory-limit, or use fewer "
        "features",
        capacity.in_use + needed,
    )


def check_width(n_features: int, capacity: Capacity) -> None:
    """Before a plan is made, which itself holds an index and a value for each feature."""
    if (needed := 16 * n_features) > max(capacity.memory, _PLANNING_BYTES):
        raise MemoryLimitError(
            f"the list of {n_features:,} features alone takes more than the limit of "
            f"{format_size(capacity.in_use + capacity.memory)} leaves; for the memory that the job "
            "needs, add --dry-run and leave out --memory-limit",
            capacity.in_use + needed,
        )


def format_size(size: int) -> str:
    """Rounded up, so that a limit set to this figure is enough."""
    if size < 10**10:
        return f"{ceil_div(size, 10**6)} MB"
    return f"{ceil_div(size, 10**8) / 10:.1f} GB"
