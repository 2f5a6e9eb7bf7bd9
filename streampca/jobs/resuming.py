"""Which job a checkpoint belongs to, and the file that holds it."""

import hashlib
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from streampca.context import Context
from streampca.engine.checkpoint import Checkpoint
from streampca.errors import InputError, OutputError, Stopped
from streampca import records, write as writers
from streampca.files.location import Location
from streampca.files.lock import Lock
from streampca.read.formats import root_attributes
from streampca.data.identity import fingerprint
from streampca.data.data import Data
from streampca.types import Span
from streampca.version import __version__

log = logging.getLogger("streampca")

_FILE = "streampca.checkpoint"  # HDF5, under a name that no glob of inputs is likely to match


@contextmanager
def resuming(
    context: Context, samples: Data, *more: Any, preparation: str = ""
) -> Iterator[str | None]:
    """Keep a checkpoint, if one is asked for, and remove it on success. Yields the job's identity.

    `more` is whatever defines the job beside its options and inputs, and `preparation` is the
    digest of a model's.
    """
    if context.options["checkpoint"] is None or context.caller.dry_run:
        yield None
        return
    marks = {"job": _identity(context, samples, more), "preparation": preparation}
    folder = Location.of(context.options["checkpoint"], None)
    file, lock = folder / _FILE, Lock(Path(folder.url, f"{_FILE}.lock"))
    with folder.writing():
        if not lock.acquire():
            raise OutputError(f"another run is using the checkpoint in {folder}")

    def write(entries: Mapping[str, Any]) -> None:
        with writers.claim(file, overwrite=True) as output:
            records.publish_record(output, "checkpoint", {**entries, **marks, "code": _code()})
        log.debug("saved a checkpoint")

    try:
        checkpoint = Checkpoint(_load(file, marks), write, context.options["checkpoint_every"])
        context.session.checkpoint = checkpoint
        try:
            yield marks["job"]
        except (Stopped, KeyboardInterrupt):
            checkpoint.save()
            raise
        with writers.claim(file, overwrite=True), suppress(FileNotFoundError):  # clears leftovers
            Path(file.url).unlink()
    finally:
        lock.release()


def _identity(context: Context, samples: Data, more: tuple[Any, ...]) -> str:
    """A digest of the verb, its options and its inputs."""
    # A job that was refused for its repeats goes on from where it was, once they are settled.
    settings = {name: value for name, value in context.settings().items() if name != "repeats"}
    digest = hashlib.sha256(json.dumps([context.verb, settings]).encode())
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


@cache
def _code() -> str:
    """A digest of this package's source, which alone can read the checkpoints that it writes."""
    digest = hashlib.sha256(__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _load(file: Location, marks: Mapping[str, str]) -> dict[str, Any]:
    if not file.exists():
        return {}
    if (attrs := root_attributes(file)).get("streampca_kind") and attrs.get("code") != _code():
        log.info("%s is from another version of streampca; starting again", file)
        return {}
    with records.open_record(file, "checkpoint") as root:
        if any(root.attrs.get(name, mark) != mark for name, mark in marks.items()):
            raise InputError(
                f"{file} belongs to another job, or the inputs have changed since it was saved; "
                "delete it to start afresh, or give another --checkpoint"
            )
        log.info("resuming from %s", file)
        return records.read_tree(root)
