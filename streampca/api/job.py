"""What every verb does around its passes: check options, claim outputs, resume, report."""

import hashlib
import json
import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, fields
from typing import Any, TypeAlias

import numpy as np

from streampca.api.fingerprint import Fingerprint
from streampca.engine import signals
from streampca.engine.plan import PassPlan, Stage
from streampca.engine.progress import Progress, silent
from streampca.errors import OptionError, StreamPCAWarning
from streampca.options import (
    VERB_OPTIONS,
    Access,
    Limits,
    Reading,
    Running,
    Weighting,
    Writing,
    validate,
)
from streampca.passes.session import open_session
from streampca.storage import writers
from streampca.storage.files.location import Location
from streampca.storage.files.output import Output
from streampca.storage.inputs import open_samples, with_weights
from streampca.storage.matrix.samples import Samples
from streampca.types import Span

Path: TypeAlias = str | os.PathLike[str]
HDF5_SUFFIXES = ".h5", ".hdf5"


def _warn(text: str) -> None:
    warnings.warn(text, StreamPCAWarning, stacklevel=2)


@dataclass(frozen=True)
class Caller:
    """How the command line differs from a call in Python."""

    progress: Progress = silent
    warn: Callable[[str], None] = _warn
    whole_process: bool = False  # the memory limit also covers what the process holds already
    dry_run: bool = False


class Job:
    """One run of a verb. `summary` grows into what --json prints."""

    def __init__(
        self, verb: str, options: Mapping[str, Any], caller: Caller, stack: ExitStack
    ) -> None:
        validate(verb, options)
        self.verb, self.options, self.caller, self._stack = verb, options, caller, stack
        self.storage_options = Access.pick(options).storage_options
        self.summary: dict[str, Any] = {"command": verb.replace("_", "-"), "warnings": []}
        self.inputs: list[Location] = []
        self.identity: str | None = None
        self._is_sparse = False
        running = Running.pick(
            options if Running in VERB_OPTIONS[verb] else {**options, "scheduler": "threads"}
        )
        self.session = stack.enter_context(
            open_session(running, caller.progress, caller.whole_process)
        )

    def locate(self, path: Path) -> Location:
        if not isinstance(path, str | os.PathLike) or not os.fspath(path):
            raise OptionError(f"a path or URL is needed, not {path!r:.60}")
        return Location.of(path, self.storage_options)

    def input(self, path: Path) -> Location:
        """A model or statistics file, which no output may then replace."""
        self.inputs.append(self.locate(path))
        return self.inputs[-1]

    def open(self, data: Any, fallback: Reading | None = None) -> Samples:
        reading, weights = Reading.pick(self.options), Weighting.pick(self.options).sample_weights
        if not isinstance(data, Samples):
            data = open_samples(data, reading, None, self.storage_options, fallback)
        elif reading != Reading():
            raise OptionError(
                "this source is open already; give dataset and sample_axes to open_source"
            )
        samples: Samples = with_weights(data, weights)
        self.inputs += samples.files
        for name in ("sample_weights", "features", "feature_weights"):
            if isinstance(given := self.options.get(name), str) and "::" in given:
                self.input(given.rpartition("::")[0])
        self.warn(samples.notices)
        if self.options.get("log1p"):
            self.warn(samples.log1p_notices)
        self._is_sparse = samples.source.is_sparse
        return samples

    def warn(self, texts: Iterable[str]) -> None:
        for text in texts:
            if text not in self.summary["warnings"]:
                self.summary["warnings"].append(text)
                self.caller.warn(text)

    def settings(self) -> dict[str, Any]:
        """The options that shape the result, fit to be stored: no credentials and no arrays."""
        groups = set(VERB_OPTIONS[self.verb]) - {Running, Limits, Access, Writing}
        chosen = {}
        for group in groups:
            picked = group.pick(self.options)
            for spec in fields(group):
                value = getattr(picked, spec.name)
                if isinstance(value, str):
                    chosen[spec.name] = str(Location(value))
                elif isinstance(value, int | float) or spec.name in ("sample_axes", "part"):
                    chosen[spec.name] = value
                elif value is not None:
                    chosen[spec.name] = "an array"
        return {name: value for name, value in sorted(chosen.items()) if value is not None}

    def resume(self, samples: Samples, *more: Any) -> None:
        """Take up the checkpoint of the job on these inputs; `more` is whatever else defines it."""
        self._stack.enter_context(self.resuming(samples, *more))

    def resuming(self, samples: Samples, *more: Any) -> AbstractContextManager[None]:
        if self.session.running.checkpoint is None or self.caller.dry_run:
            return nullcontext()
        digest = hashlib.sha256(json.dumps([self.verb, self.settings()]).encode())
        for member in samples.members:
            stamps = [array.stamp for array in member.arrays]
            if member.location is None:
                stamps.append(Fingerprint.of(member.source).digest)
            reading = member.label, member.dataset, member.sample_axes, member.source.shape
            digest.update(repr((reading, stamps)).encode())
        if samples.weights is not None:
            for rows in Span(0, samples.shape[0]).split(2**20):
                digest.update(samples.weights.read_rows(rows).tobytes())
        for part in more:
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else str(part).encode())
        self.identity = digest.hexdigest()
        return self.session.resuming(self.identity)

    def claim(
        self, path: Path, suffixes: Sequence[str] = HDF5_SUFFIXES, update: bool = False
    ) -> Output:
        """With `update`, wait for other runs, and then allow replacing the file."""
        target = self.locate(path)
        if target.suffix not in suffixes:
            raise OptionError(
                f"the name of the output {target} must end in {' or '.join(suffixes)}"
            )
        overwrite = update or Writing.pick(self.options).overwrite
        output = writers.claim(
            target, overwrite, self.inputs, self.identity, signals.check if update else None
        )
        return output if self.caller.dry_run else self._stack.enter_context(output)

    def should_run(self, stages: Sequence[Stage], output_bytes: int, **choices: str) -> bool:
        """Record the plan. False for a dry run."""
        passes = [stage for stage in stages if isinstance(stage, PassPlan)]
        distinct = {stage.name: stage for stage in stages}.values()
        if self._is_sparse and (scans := max((p.blocks.decodes for p in passes), default=1)) > 1:
            advice = "raise --memory-limit, or store them as CSR (as CSC for the Gram route)"
            self.warn([f"the sparse data are scanned up to {scans:,} times in each pass; {advice}"])
        self.summary["dry_run"] = self.caller.dry_run
        self.summary["plan"] = {
            **choices,
            "passes": len(passes),
            "decodes": sum(stage.blocks.decodes for stage in passes),
            "workers": max((stage.workers for stage in passes), default=1),
            "peak_memory_bytes": max((stage.peak_bytes for stage in stages), default=0),
            "output_bytes": output_bytes,
            "stages": [_describe(s, sum(o.name == s.name for o in stages)) for s in distinct],
        }
        return not self.caller.dry_run


def _describe(stage: Stage, repeats: int) -> dict[str, Any]:
    described = {"name": stage.name, "repeats": repeats, "peak_memory_bytes": stage.peak_bytes}
    if isinstance(stage, PassPlan):
        described |= {
            "blocks": len(stage.blocks),
            "block_size": stage.blocks.longest,
            "tile_size": stage.tile_lines,
            "decodes": stage.blocks.decodes,
            "workers": stage.workers,
            "worker_memory_bytes": stage.worker_peak_bytes,
        }
    return described


@contextmanager
def start(verb: str, options: Mapping[str, Any], caller: Caller | None = None) -> Iterator[Job]:
    with ExitStack() as stack:
        yield Job(verb, options, caller or Caller(), stack)
