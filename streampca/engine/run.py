"""What every verb runs in. It owns the executor, the scratch, the cache and the checkpoint."""

import json
import logging
import os
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, TypeAlias, TypeVar, cast

from streampca import errors, write
from streampca.data.data import Data
from streampca.data.overlaps import without_repeats
from streampca.data.reading import Reading
from streampca.data.selecting import selected
from streampca.engine import checkpoint, resources, signals
from streampca.engine.executors import open_executor
from streampca.engine.input_cache import InputCache
from streampca.engine.plan import Plan
from streampca.engine.planning import MEMORY_QUANTUM, Capacity, PassPlan, Stage, check_width
from streampca.engine.reduction import Reduction
from streampca.engine.sweep import InputWatch, rounds
from streampca.errors import InputError, OptionError
from streampca.files.location import Location
from streampca.files.output import Output
from streampca.files.scratch import Scratch
from streampca.loops import IS_COMPILED
from streampca.options import SIDE_ARRAYS, Path, declared
from streampca.parsers import file_of
from streampca.read.formats import root_attributes
from streampca.read.inputs import open_samples
from streampca.read.sample_sheet import with_sheet
from streampca.read.side_arrays import is_list_file, with_weights
from streampca.settings import parsed, recorded
from streampca.types import Span, ceil_div
from streampca.write.writer import Sink

T = TypeVar("T")
log = logging.getLogger("streampca")

Progress: TypeAlias = Callable[[str, int, int], AbstractContextManager[Callable[[int], None]]]
"""Is given a pass's name, the lines already done and their total; and then each further step."""

_LIBRARY_PAGES = 24 * 2**20  # code that becomes resident only when it first runs
_AMPLE_MEMORY = 10**9
_LONGEST_ROUND = 15.0
_THREADED_FROM = 1800  # on a smaller matrix, threads mostly wait for each other


@dataclass(frozen=True)
class Caller:
    """How the command line differs from a call in Python."""

    progress: Progress = lambda name, done, total: nullcontext(lambda lines: None)
    warn: Callable[[str], None] = errors.warn
    whole_process: bool = False  # the memory limit also covers what the process holds already
    dry_run: bool = False


@contextmanager
def start(
    verb: str, group: type, given: Mapping[str, Any], caller: Caller | None = None
) -> Iterator["Run"]:
    """A run of this verb, with the values given for its group of options."""
    with ExitStack() as stack:
        yield Run(verb, group, given, caller or Caller(), stack)


class Run:
    """One call of a verb: its options, its files, its share of the machine and its progress."""

    def __init__(
        self, verb: str, group: type, given: Mapping[str, Any], caller: Caller, stack: ExitStack
    ) -> None:
        self.command, self.options = verb.replace("_", "-"), parsed(verb, group, given)
        self.caller, self._own, self._stack = caller, declared(group), stack
        self.named = {name for name, value in given.items() if value is not None}  # defaults too
        self.settings = recorded(self.options, group)
        self.warnings: list[str] = []
        self.inputs: list[Location] = []  # which no output may replace
        self.passes = 0.0
        self.files_read = set[Any]()  # by the passes within `caching`
        self._cache: InputCache | None = None
        self._opening: list[str] = []  # what has read values before the plan was made
        self._checkpoint, self._watch, self._job = checkpoint.Checkpoint(), InputWatch(), ""
        self._resuming = ExitStack()

        if self.options["checkpoint"]:
            stack.enter_context(signals.deferred())
        self._executor = stack.enter_context(open_executor(self.options))
        self.is_local = self._executor.is_local
        self._cores = self.options["n_jobs"] or resources.cores()
        self.scratch = Scratch(self.options["scratch"], is_shared=not self.is_local)
        log.debug("the inner loops are %s", "compiled" if IS_COMPILED else "plain")
        resources.reuse_freed_memory()
        stack.enter_context(resources.blas_threads(min(self._cores, resources.cores())))

    # Options and messages

    @property
    def accepted(self) -> tuple[str, ...]:
        return tuple(self.options["accept"] or ())

    def is_given(self, name: str) -> bool:
        value, default = self.options.get(name), self._own[name].default
        return value is not None if default is None else value != default

    def warn(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text not in self.warnings:
                self.warnings.append(text)
                self.caller.warn(text)

    # Files

    def locate(self, path: Path) -> Location:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise OptionError(f"a path or URL is needed, not {path!r:.60}")
        return Location.of(path, self.options["storage_options"])

    def input(self, path: Path) -> Location:
        self.inputs.append(self.locate(path))
        return self.inputs[-1]

    def open(self, data: Any, fallback: Reading | None = None, join: str = "") -> Data:
        """The inputs as `Data`, selected by all the conditions that need no pass.

        `fallback` is how a model's own data were read, for what the options leave open.
        """
        options, reading = self.options, Reading.of(self.options)
        if not isinstance(data, Data):
            join, access = join or options["join"], options["storage_options"]
            data = open_samples(data, reading, access, fallback, join, self.scratch)
            self.note_reading("opening")
        elif reading != Reading():
            raise OptionError(
                "this source is open already; give the options for reading it to open_source"
            )
        else:
            accept = tuple(sorted({*data.reading.accept, *reading.accept}))
            data = data.describing(reading=replace(data.reading, accept=accept))
        check_width(data.shape[1], self._measure())  # a writer may yet import a library
        samples = with_weights(replace(data, scratch=self.scratch), options["sample_weights"])
        samples = with_sheet(samples, sheet := options["sample_sheet"])
        if isinstance(sheet, str):
            self.input(sheet)
        self.inputs += samples.files
        for name in SIDE_ARRAYS:
            if file := file_of(options.get(name)):
                self.input(file)
        if is_list_file(options["features"], samples):
            self.input(options["features"])
        self.warn(samples.notices)
        return selected(samples, options["select"] or ())

    def distinct(self, samples: Data) -> Data:
        """The samples, once --repeats has dealt with any that come twice."""
        samples, notices = without_repeats(samples, self.options["repeats"], self.scratch.folder)
        self.warn(notices)
        return samples

    def claim(self, path: Path, suffixes: Sequence[str] = (".h5", ".hdf5")) -> Output:
        """Reserve an output. A resumed job may replace its own; an update waits for other runs."""
        target, update = self.locate(path), self.options["update"]
        if target.suffix not in suffixes:
            raise OptionError(
                f"the name of the output {target} must end in {' or '.join(suffixes)}"
            )
        overwrite, waiting = update or self.options["overwrite"], signals.check if update else None
        output = write.claim(
            target, overwrite, self.inputs, self._job or None, waiting, self.scratch
        )
        return output if self.caller.dry_run else self._stack.enter_context(output)

    # Planning

    @cached_property
    def capacity(self) -> Capacity:
        """The cores and memory to plan for. They are measured once, so an accepted job stays so."""
        return self._executor.capacity(self._measure())

    def _measure(self) -> Capacity:
        in_use = 0
        if self.caller.whole_process:
            resident = resources.resident_memory() + _LIBRARY_PAGES
            in_use = ceil_div(resident, MEMORY_QUANTUM) * MEMORY_QUANTUM
        limit = int(self.options["memory_limit"] or 0)
        memory = limit - in_use if limit else resources.free_memory()
        # Short of the interval, as the predicted speed may be well above the real one.
        round_seconds = min(_LONGEST_ROUND, self.options["checkpoint_every"] / 4)
        is_tight = 0 < limit < _AMPLE_MEMORY
        spare_results = 1 if self.options["cache"] else 0  # the total, beside one input's result
        return Capacity(self._cores, memory, in_use, None, round_seconds, is_tight, spare_results)

    def note_reading(self, stage: str) -> None:
        """Values were read in order to plan, so the plan shows that as a stage."""
        self._opening.append(stage)

    def carry_out(self, plan: Plan[T]) -> tuple[T | None, dict[str, Any]]:
        """The plan's value, unless this is a dry run; and the summary that --json prints."""
        if plan.worth_keeping and not self.caller.dry_run:
            self.scratch.start_cache(plan.worth_keeping, plan.output_bytes)
            self._stack.callback(self.scratch.end_cache)
        value, facts = (None, {}) if self.caller.dry_run else plan.execute()
        summary: dict[str, Any] = {"command": self.command, "warnings": self.warnings}
        if plan.stages:
            done = [Stage(name, self.capacity.in_use, 0.0) for name in dict.fromkeys(self._opening)]
            whole = replace(plan, stages=[*done, *plan.stages])
            summary |= {"dry_run": self.caller.dry_run, "plan": whole.described()}
        return value, {**summary, **facts}

    # Working

    def resume(self, samples: Data, *more: Any, start: str = "") -> None:
        """Keep a checkpoint from here on, if one is asked for.

        `more` is whatever defines the job beside its options and inputs. `start` names a state
        that it builds on, such as the version of a file that it updates.
        """
        if self.options["checkpoint"] is None or self.caller.dry_run:
            return
        # A job that was refused for its repeats goes on from where it was, once they are settled.
        settings = {name: value for name, value in self.settings.items() if name != "repeats"}
        selections = [member.selection for member in samples.members]
        job = checkpoint.identity(samples, self.command, json.dumps(settings), selections, *more)
        folder = Location.of(self.options["checkpoint"], None)
        self._resuming.close()  # an update that starts again leaves its first try behind
        self._resuming = self._stack.enter_context(ExitStack())
        kept = checkpoint.kept_in(folder, job, start, self.options["checkpoint_every"])
        self._checkpoint = self._resuming.enter_context(kept)
        self._checkpoint.before_saving.append(lambda: self._watch.check())
        self._job = job

    @contextmanager
    def caching(self) -> Iterator[None]:
        """Passes within this use the folder of --cache, which then keeps only what they used."""
        if folder := self.options["cache"]:
            self._cache = InputCache(Location.of(folder, None))
        yield
        if self._cache and not self._checkpoint.is_resumed:  # or else it has not seen all of them
            self._cache.tidy()
        self._cache = None

    def once(self, name: str, compute: Callable[[], T]) -> T:
        """What `compute` gives. A resumed job has the result, and none of what went into it."""
        key = self._checkpoint.key(name)
        if key in self._checkpoint:
            return cast(T, self._checkpoint.get(key))
        with self._checkpoint.working_on(key):
            result = compute()
        self._checkpoint.put(key, result)
        return result

    def loop(self, name: str, start: Callable[[], T], advance: Callable[[T], tuple[T, bool]]) -> T:
        """Advance a state until `advance` says that it is final. A resumed job has the latest."""
        key = self._checkpoint.key(name)
        if key not in self._checkpoint:
            with self._checkpoint.working_on(key):
                state, is_final = start(), False
            self._checkpoint.put(key, (state, is_final))
        else:
            state, is_final = self._checkpoint.get(key)
        while not is_final:
            with self._checkpoint.working_on(key):
                state, is_final = advance(state)
            self._checkpoint.put(key, (state, is_final))
            signals.check()
        return state

    def reduce(
        self, reduction: Reduction[T], todo: list[Span] | None = None, is_kept: bool = True
    ) -> T:
        """One pass over these lines, by default over all.

        A checkpoint holds the result if it `is_kept`, and then the caller must not change it.
        """
        key = self._checkpoint.key(reduction.name)
        if self._cache and todo is None and reduction.parts() and reduction.cache_key(0):
            plan = reduction.plan(self.capacity)
            return self._cache.total(
                reduction, lambda lines: self._part(f"{key}/{lines.start}", reduction, lines, plan)
            )
        result = self._sweep(key, reduction, todo)
        if not is_kept:
            self._checkpoint.drop(key)
        return result

    def write(
        self,
        output: Output,
        lay_out: Callable[[Mapping[str, str]], None],
        filling: AbstractContextManager[Sink],
        writing: Callable[[Sink], Reduction[T]],
    ) -> T:
        """One pass into an output. It is laid out, with these marks, unless that is under way."""
        saved, key = self._checkpoint, self._checkpoint.key("output")
        saved.before_saving.append(output.flush)
        # Rows count as done only while the very file that they went into is still there.
        mark = saved.get(key)
        if mark is None or root_attributes(output.staging).get("run") != mark:
            with saved.working_on(key), output.target.writing():
                mark = uuid.uuid4().hex
                output.discard()
                lay_out({"job": self._job, "run": mark} if self._job else {})
            saved.put(key, mark)
        with filling as sink:
            return self._sweep(f"{key}/rows", writing(sink))

    def compute(self, size: int, function: Callable[..., T], *arguments: Any) -> T:
        """Run a long calculation on a size × size matrix in this process."""
        with resources.blas_threads(self._cores if size >= _THREADED_FROM else 1):
            return signals.interruptibly(partial(function, *arguments))

    @contextmanager
    def threads(self) -> Iterator[Callable[..., Iterable[Any]]]:
        """A `map` that runs on this process's cores, with one BLAS thread each."""
        with ThreadPoolExecutor(self._cores, "streampca") as pool, resources.blas_threads(1):
            yield pool.map

    def _part(self, key: str, reduction: Reduction[T], lines: Span, plan: PassPlan) -> T:
        """The result for one input, which the cache is to keep in place of the checkpoint."""
        result = self._sweep(key, reduction, [lines], plan)
        self._checkpoint.drop(key)
        return result

    def _sweep(
        self,
        key: str,
        reduction: Reduction[T],
        todo: list[Span] | None = None,
        plan: PassPlan | None = None,
    ) -> T:
        plan = plan or reduction.plan(self.capacity)
        todo = todo or [Span(0, plan.blocks.length)]
        lines = sum(span.size for span in todo)
        self.passes += lines / plan.blocks.length
        self._watch = InputWatch(reduction.inputs(todo))
        if self._cache:
            self.files_read |= {array.files[:1] for array in reduction.inputs(todo)}
        sizes = plan.workers, plan.blocks.longest, plan.tile_lines
        log.debug("%s: %d workers, blocks of %d, tiles of %d", plan.name, *sizes)

        total, todo = self._checkpoint.get(key, (None, todo))
        progress = self.caller.progress(plan.name, lines - sum(span.size for span in todo), lines)
        # Tasks ask for one BLAS thread too, but are not heeded within a user's `threadpool_limits`.
        with progress as advance, resources.blas_threads(1):
            began = time.monotonic()
            try:
                for total, left in rounds(reduction, plan, self._executor, advance, total, todo):  # noqa: B020
                    self._checkpoint.put(key, (total, left))
                    signals.check()
                    if left:
                        self._watch.check_if_due()
                    self._checkpoint.save_if_due(time.monotonic() - began)
                    began = time.monotonic()
            except InputError:
                self._watch.check()  # a new version often looks like damage
                raise
        self._watch.check()
        return cast(T, reduction.finish(cast(T, total)))
