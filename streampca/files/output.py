"""Outputs that appear whole or not at all.

Each is built in a hidden sibling folder and then moved into place. A lock in that folder keeps two
runs apart, and tells a later run that what it finds there was left by a dead one.
"""

import hashlib
import logging
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from types import TracebackType
from typing import Any

from streampca.errors import OutputError
from streampca.files.location import ZARR_METADATA, Location
from streampca.files.lock import Lock
from streampca.files.scratch import Scratch

log = logging.getLogger("streampca")

_UNFINISHED = ".streampca-unfinished"
_LARGEST_PUT = 5 * 10**9
_METADATA = *ZARR_METADATA, ".zmetadata"


class Output:
    """A claim on `target`. Write to `staging`, then `publish`."""

    def __init__(
        self,
        target: Location,
        may_replace: Callable[[], bool],
        inputs: Iterable[Location] = (),
        job: str | None = None,
        waiting: Callable[[], None] | None = None,
        is_store: bool = False,
        scratch: Scratch | None = None,
    ) -> None:
        """With `job`, unfinished work is kept for a rerun. A store is a folder of files.
        With `waiting`, a claim that is taken is waited for, calling it now and then."""
        self.target, self.job, self._waiting = target, job, waiting
        self._may_replace, self._is_store = may_replace, is_store
        hidden = f".{target.name}.partial"
        if target.is_local:
            self._folder = Path(target.canonical).with_name(hidden)
        else:
            key = hashlib.sha256(f"{os.getuid()}{target}".encode()).hexdigest()[:16]
            self._folder = Path((scratch or Scratch()).folder, f"streampca-{key}")
        self._lock = Lock(self._folder / "lock")
        # A name for each job, so that workers left running by another cannot write into this one.
        name = f"new-{(job or uuid.uuid4().hex)[:16]}"
        self._new, self._old = self._folder / name, self._folder / "old"
        in_bucket = self._is_store and not target.is_local
        self._workshop = target.sibling(hidden) if in_bucket else Location(str(self._folder))
        self.staging = self._workshop / name
        self.refuse_inputs(inputs)
        with target.writing():
            self._refuse_existing()

    def __enter__(self) -> "Output":
        with self.target.writing(), ExitStack() as undo:
            self._acquire()
            undo.callback(self._release)
            self._clear_leftovers()
            self._refuse_existing()
            if not self.target.is_local:  # find out now, not after the work
                probe = self.target.sibling(f".{self.target.name}.probe")
                probe.fs.pipe_file(probe.path, b"")
                probe.fs.rm_file(probe.path)
            undo.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with suppress(Exception):  # the first error is the one to report
            if self.job is None or error is None:
                self.discard()
            self._clear_leftovers()
        self._release()

    def _acquire(self) -> None:
        if self._lock.acquire():
            return
        if self._waiting is None:
            raise OutputError(f"another run is writing {self.target}; wait for it to end")
        log.info("waiting for another run to finish with %s", self.target)
        while not self._lock.acquire():
            self._waiting()
            time.sleep(0.2)

    def discard(self) -> None:
        _remove(self.staging)

    def _clear_leftovers(self) -> None:
        """All but this job's own work."""
        if self._old.exists() and not self.target.exists():  # stopped between two renames
            self._old.rename(self.target.canonical)
        for name in self._workshop.names():
            if name not in ("lock", self.staging.name):
                _remove(self._workshop / name)

    def _release(self) -> None:
        with suppress(OSError):
            self._lock.release()
            self._folder.rmdir()

    def require_space(self, size: int) -> None:
        if self.staging.is_local and (free := shutil.disk_usage(self._folder).free) < size:
            raise OutputError(
                f"{self.target} will take {size / 1e6:,.1f} MB, and only {free / 1e6:,.1f} MB of "
                "space is free there; make room or write elsewhere"
            )

    def flush(self) -> None:
        """Make what is staged survive a crash of the machine."""
        if self.staging.is_local and self._new.exists():
            with self.target.writing():
                for path in [*self._new.rglob("*"), self._new]:
                    with suppress(FileNotFoundError):
                        _sync(path)

    def publish(self, expected: str | None = None) -> None:
        """`expected` is the `version` that a remote target must still have."""
        with self.target.writing():
            self._refuse_existing()
            if self.target.is_local:
                self._rename()
            elif self._is_store:
                self._copy_store()
            else:
                self._upload(expected)

    def version(self) -> str:
        """Changes when the target does; empty if it does not exist."""
        target = self.target
        with target.reading():
            if not target.exists():
                return ""
            etag = None if target.is_local else target.fs.info(target.path).get("ETag")
            return str(etag or target.stamp())

    def _rename(self) -> None:
        target = Path(self.target.canonical)
        for unfinished in self._new.rglob("*.partial"):  # chunks that a kill cut short
            unfinished.unlink()
        self.flush()
        if target.is_dir() or (self._is_store and target.exists()):
            target.rename(self._old)
        self._new.rename(target)
        _sync(target.parent)

    def _upload(self, expected: str | None) -> None:
        """No lock reaches another machine, but S3 can check the version as it writes."""
        fs, condition = self.target.fs, dict[str, Any]()
        if expected is not None:
            if self.version() != expected:
                raise OutputError(f"another run replaced {self.target} meanwhile")
            if "s3" in fs.protocol:
                # s3fs passes IfMatch on only if it sends the file in one piece.
                matching = {"IfMatch": expected, "chunksize": _LARGEST_PUT // 2}
                condition = matching if expected else {"mode": "create"}
        fs.put_file(str(self._new), self.target.path, **condition)

    def _copy_store(self) -> None:
        """Object stores cannot rename. Readers go by metadata, so it goes first and comes last."""
        fs, staged, final = self.target.fs, self.staging.path, self.target.path

        def stages(root: str) -> list[list[str]]:
            keys = [key.removeprefix(root) for key in fs.find(root)]
            metadata = [key for key in keys if key.endswith(_METADATA)]
            chunks = [key for key in keys if not key.endswith(_METADATA)]
            top = [key for key in metadata if key.count("/") == 1]
            return [s for s in (chunks, [key for key in metadata if key not in top], top) if s]

        new = stages(staged)
        if not self.staging.is_zarr_store():  # it has taken this work for leftovers
            raise OutputError(f"another run is writing {self.target}; wait for it to end")
        mark = self.target / _UNFINISHED
        fs.pipe_file(mark.path, b"")
        for keys in reversed(stages(final)):
            _for_each(fs.rm_file, [final + key for key in keys if key != f"/{_UNFINISHED}"])
        for keys in new:
            _for_each(lambda key: fs.cp_file(staged + key, final + key), keys)
        fs.rm_file(mark.path)

    def refuse_inputs(self, inputs: Iterable[Location]) -> None:
        own = self.target.canonical + "/"
        for other in {location.canonical + "/" for location in set(inputs)}:
            if own.startswith(other) or other.startswith(own):
                raise OutputError(
                    f"writing {self.target} would change the input {other[:-1]}; choose "
                    "another name"
                )

    def _refuse_existing(self) -> None:
        target = self.target
        if not target.exists():
            return
        if target.is_directory() and not (self._is_store and target.is_zarr_store()):
            if not target.is_local and (target / _UNFINISHED).exists():
                return
            raise OutputError(
                f"{target} is a directory, which is never replaced; choose another name"
            )
        if target.is_local and not (target.is_directory() or os.path.isfile(target.url)):
            raise OutputError(f"{target} is not a regular file; choose another name")
        if not self._may_replace():
            raise OutputError(f"{target} exists; add --overwrite to replace it")


def _for_each(request: Callable[[str], Any], keys: list[str]) -> None:
    """fsspec's own bulk calls take brackets in a name for a pattern, and so reach other objects."""
    with ThreadPoolExecutor(32) as pool:
        list(pool.map(request, keys))


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _remove(location: Location) -> None:
    if not location.exists():
        return
    if not location.is_local:
        _for_each(location.fs.rm_file, location.fs.find(location.path))
    elif location.is_directory():
        shutil.rmtree(location.url)
    else:
        os.unlink(location.url)
