"""What a job has got done, kept so that the same command need not do it again.

A job asks for the same things in the same order on every run. So each result is stored under its
name, its turn among those of that name, and the names of the results that it is needed for.
"""

import hashlib
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from streampca import records, write
from streampca.data.data import Data
from streampca.data.identity import fingerprint
from streampca.engine import saving
from streampca.errors import InputError, OutputError, Stopped
from streampca.files.location import Location
from streampca.files.lock import Lock
from streampca.read.formats import root_attributes
from streampca.types import Span

log = logging.getLogger("streampca")

_FILE = "streampca.checkpoint"  # HDF5, under a name that no glob of inputs is likely to match


class Checkpoint:
    """Results so far, all saved together. Without `write` it keeps none."""

    def __init__(
        self,
        saved: Mapping[str, Any] | None = None,
        write: Callable[[Mapping[str, Any]], None] | None = None,
        every: float = 0.0,
    ) -> None:
        self._entries, self._write, self._every = dict(saved or {}), write, every
        self.is_resumed = bool(saved)
        self._saved_at, self._save_seconds = time.monotonic(), 0.0
        self._scope, self._turns = "", Counter[str]()
        self.before_saving: list[Callable[[], None]] = []

    def key(self, name: str) -> str:
        """The key for the next result of this name. Each call gives a new one."""
        self._turns[path := f"{self._scope}{name}"] += 1
        return f"{path} {self._turns[path]}"

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    def get(self, key: str, default: Any = None) -> Any:
        return self._entries.get(key, default)

    def put(self, key: str, value: Any) -> None:
        if self._write is not None:
            self._entries[key] = value

    def drop(self, key: str) -> None:
        self._entries.pop(key, None)

    @contextmanager
    def working_on(self, key: str) -> Iterator[None]:
        """Results within this serve only the one of that key, and go once it is found."""
        outer, self._scope = self._scope, f"{key}/"
        try:
            yield
        finally:
            inner, self._scope = self._scope, outer
        self._entries = {k: v for k, v in self._entries.items() if not k.startswith(inner)}
        self._turns = Counter({k: n for k, n in self._turns.items() if not k.startswith(inner)})

    def save_if_due(self, next_chance: float = 0.0) -> None:
        """`next_chance` is how many seconds will pass before this is called again."""
        waited = time.monotonic() - self._saved_at
        if waited + next_chance >= self._every and waited >= self._save_seconds:
            self.save()

    def save(self) -> None:
        if self._write is not None:
            began = time.monotonic()
            for prepare in self.before_saving:
                prepare()
            self._write(self._entries)
            self._saved_at = time.monotonic()
            self._save_seconds = self._saved_at - began


@contextmanager
def kept_in(folder: Location, job: str, start: str, every: float) -> Iterator[Checkpoint]:
    """The checkpoint of the job with this identity, which is removed on success.

    `start` names what the job began from. A checkpoint that began from something else is no use.
    """
    file, lock = folder / _FILE, Lock(Path(folder.url, f"{_FILE}.lock"))
    with folder.writing():
        if not lock.acquire():
            raise OutputError(f"another run is using the checkpoint in {folder}")

    def save(entries: Mapping[str, Any]) -> None:
        tree = {"job": job, "start": start, **saving.to_tree(entries)}
        with write.claim(file, overwrite=True) as output:
            records.publish_record(output, "checkpoint", tree)
        log.debug("saved a checkpoint")

    try:
        checkpoint = Checkpoint(_load(file, job, start), save, every)
        try:
            yield checkpoint
        except (Stopped, KeyboardInterrupt):
            checkpoint.save()
            raise
        with write.claim(file, overwrite=True), suppress(FileNotFoundError):  # clears leftovers
            Path(file.url).unlink()
    finally:
        lock.release()


def identity(samples: Data, *more: Any) -> str:
    """A digest of a job's inputs, and of whatever else defines it."""
    digest = hashlib.sha256()
    for member in samples.members:
        stamps = [array.stamp for array in member.arrays]
        if member.location is None:
            stamps.append(fingerprint(member.source))
        reading = member.label, member.dataset, member.sample_axes, member.source.shape
        digest.update(repr((reading, stamps)).encode())
    if samples.weights is not None:
        for rows in Span(0, samples.shape[0]).split(2**20):
            digest.update(samples.weights.read_rows(rows).tobytes())
    for part in more:
        digest.update(part.tobytes() if isinstance(part, np.ndarray) else str(part).encode())
    return digest.hexdigest()


def _load(file: Location, job: str, start: str) -> dict[str, Any]:
    if not file.exists():
        return {}
    if (attrs := root_attributes(file)).get("streampca_kind") and attrs.get(
        "code"
    ) != saving.code():
        log.info("%s is from another version of streampca; starting again", file)
        return {}
    with records.open_record(file, "checkpoint") as root:
        tree = records.read_tree(root)
        if tree["job"] != job:
            raise InputError(
                f"{file} belongs to another job, or the inputs have changed since it was saved; "
                "delete it to start afresh, or give another --checkpoint"
            )
        if tree["start"] != start:
            return {}
        log.info("resuming from %s", file)
        return dict(saving.from_tree(tree))
