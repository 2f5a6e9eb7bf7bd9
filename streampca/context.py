"""What every verb runs in: its options, its caller, its session, and the files it has touched."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from streampca import errors, parsers
from streampca import write as writers
from streampca.data.data import Data
from streampca.data.overlaps import without_repeats
from streampca.data.selecting import selected
from streampca.engine import signals
from streampca.engine.planning import check_width
from streampca.engine.progress import Progress, silent
from streampca.engine.session import open_session
from streampca.errors import OptionError
from streampca.files.decoded import DecodedChunks
from streampca.files.location import Location
from streampca.files.output import Output
from streampca.files.spool import Spool
from streampca.options import (
    SIDE_ARRAYS,
    VERB_OPTIONS,
    Path,
    Reading,
    Running,
    declared,
    file_of,
    parsed,
)
from streampca.read.inputs import open_samples, with_weights
from streampca.steps.features import is_list_file

# Any other option is recorded only where it is set.
_ALWAYS_SHOWN = (
    "missing",
    "log1p",
    "standardize",
    "whiten",
    "center",
    "ddof",
    "solver",
    "precision",
    "diagnostics",
)


@dataclass(frozen=True)
class Caller:
    """How the command line differs from a call in Python."""

    progress: Progress = silent
    warn: Callable[[str], None] = errors.warn
    whole_process: bool = False  # the memory limit also covers what the process holds already
    dry_run: bool = False


class Context:
    """What is entered on `stack` lasts until the verb ends."""

    def __init__(
        self, verb: str, given: Mapping[str, Any], caller: Caller, stack: ExitStack
    ) -> None:
        self.verb, self.options, self.caller, self.stack = verb, parsed(verb, given), caller, stack
        self.warnings: list[str] = []
        self.inputs: list[Location] = []  # which no output may replace
        self.session = stack.enter_context(
            open_session(self.options, caller.progress, caller.whole_process)
        )
        self._spool = Spool(self.options["scratch"], is_shared=not self.session.executor.is_local)

    def keep_decoded(self, output_bytes: int, kept: DecodedChunks | None = None) -> None:
        """For a job that is about to read its inputs more than once. By default, their chunks."""
        kept = kept or self._spool.decoded
        kept.start(self.options["scratch"], output_bytes)
        self.stack.callback(kept.close)

    @property
    def command(self) -> str:
        return self.verb.replace("_", "-")

    @property
    def accepted(self) -> tuple[str, ...]:
        return tuple(self.options["accept"] or ())

    def is_given(self, name: str) -> bool:
        value, default = self.options.get(name), declared(VERB_OPTIONS[self.verb])[name].default
        return value is not None if default is None else value != default

    def warn(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text not in self.warnings:
                self.warnings.append(text)
                self.caller.warn(text)

    def locate(self, path: Path) -> Location:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise OptionError(f"a path or URL is needed, not {path!r:.60}")
        return Location.of(path, self.options["storage_options"])

    def input(self, path: Path) -> Location:
        self.inputs.append(self.locate(path))
        return self.inputs[-1]

    def open(self, data: Any, fallback: Reading | None = None, join: str = "") -> Data:
        """With the selection made, but for conditions on counts. The settings are a model's."""
        options, reading = self.options, Reading.of(self.options)
        if not isinstance(data, Data):
            join = join or options["join"]
            access = options["storage_options"]
            data = open_samples(data, reading, None, access, fallback, join, self._spool)
        elif reading != Reading():
            raise OptionError(
                "this source is open already; give the options for reading it to open_source"
            )
        else:
            accept = tuple(sorted({*data.reading.accept, *reading.accept}))
            data = data.describing(reading=replace(data.reading, accept=accept))
        check_width(data.shape[1], self.session.measure())  # a writer may yet import a library
        samples = with_weights(data, options["sample_weights"])
        self.inputs += samples.files
        for name in SIDE_ARRAYS:
            if file := file_of(options.get(name)):
                self.input(file)
        if is_list_file(options["features"], samples):
            self.input(options["features"])
        samples = selected(samples, options["select"] or ())
        self.warn(samples.notices)
        return replace(samples, kept=DecodedChunks())

    def distinct(self, samples: Data) -> Data:
        """With --repeats applied to samples that come twice."""
        samples, notices = without_repeats(samples, self.options["repeats"])
        self.warn(notices)
        return samples

    def claim(
        self, path: Path, suffixes: Sequence[str] = (".h5", ".hdf5"), job: str | None = None
    ) -> Output:
        """`job` may replace its own result. An update waits for other runs, and replaces any."""
        target, update = self.locate(path), self.options["update"]
        if target.suffix not in suffixes:
            raise OptionError(
                f"the name of the output {target} must end in {' or '.join(suffixes)}"
            )
        overwrite, waiting = update or self.options["overwrite"], signals.check if update else None
        output = writers.claim(target, overwrite, self.inputs, job, waiting)
        return output if self.caller.dry_run else self.stack.enter_context(output)

    def settings(self) -> dict[str, Any]:
        """The options that shape the result, fit to be stored: no credentials and no arrays."""
        chosen, own = dict[str, Any](), declared(VERB_OPTIONS[self.verb])
        for name in sorted(own.keys() - declared(Running).keys()):
            value = self.options.get(name)
            if isinstance(value, str):
                value = str(Location(value))
            elif value is not None and own[name].parse in (parsers.array_or_name, parsers.model):
                value = "an array"
            if name in _ALWAYS_SHOWN or value != own[name].default:
                chosen[name] = value
        return chosen


@contextmanager
def start(verb: str, given: Mapping[str, Any], caller: Caller | None = None) -> Iterator[Context]:
    with ExitStack() as stack:
        yield Context(verb, given, caller or Caller(), stack)
