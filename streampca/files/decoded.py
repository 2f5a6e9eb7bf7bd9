"""Decoded chunks, kept in scratch, since reading one back is several times as fast as decoding."""

import os
import shutil
import tempfile
import threading
from collections.abc import Hashable
from contextlib import suppress
from typing import IO, Any

import psutil

_LEAST_BYTES = 2**16  # the index of smaller chunks would take real memory
_MOST_CHUNKS = 2**16
_SHARE = 0.5  # of the free space


class DecodedChunks:
    """It keeps nothing until it is started, and nothing in another process.

    Any trouble with its file only means that chunks are decoded again.
    """

    def __init__(self) -> None:
        self._file: IO[bytes] | None = None
        self._offsets: dict[Hashable, tuple[int, int]] = {}  # with the sizes
        self._lock, self._end, self._room = threading.Lock(), 0, 0

    def __reduce__(self) -> tuple[Any, ...]:
        return DecodedChunks, ()

    def start(self, folder: Any, reserved: int) -> None:
        """`reserved` is what the job's outputs may need of the same disk."""
        folder = os.path.realpath(folder or tempfile.gettempdir())
        with suppress(OSError):
            os.makedirs(folder, exist_ok=True)
            if not _is_in_memory(folder):
                self._room = int(_SHARE * (shutil.disk_usage(folder).free - 2 * reserved))
                self._file = tempfile.TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115

    @property
    def is_started(self) -> bool:
        return self._room > 0

    def close(self) -> None:
        self._offsets, self._room = {}, 0
        if self._file:
            self._file.close()

    def read(self, key: Hashable, out: Any) -> bool:
        """Whether it had these bytes."""
        if self._file and (place := self._offsets.get(key)):
            with suppress(OSError):
                return os.preadv(self._file.fileno(), [out], place[0]) == len(out)
        return False

    def get(self, key: Hashable) -> bytearray | None:
        out = bytearray(self._offsets.get(key, (0, 0))[1])
        return out if self.read(key, out) else None

    def write(self, key: Hashable, data: Any) -> None:
        with self._lock:
            is_worth = len(data) >= _LEAST_BYTES and len(self._offsets) < _MOST_CHUNKS
            if not (self._file and is_worth and self._end + len(data) <= self._room):
                return
            offset, self._end = self._end, self._end + len(data)
        with suppress(OSError):
            if os.pwrite(self._file.fileno(), data, offset) == len(data):
                self._offsets[key] = offset, len(data)


def _is_in_memory(folder: str) -> bool:
    """Files there would count against the job's memory."""
    mounts = psutil.disk_partitions(all=True)
    above = [m for m in mounts if f"{folder}/".startswith(f"{m.mountpoint.rstrip('/')}/")]
    return bool(above) and max(above[::-1], key=lambda m: len(m.mountpoint)).fstype in (
        "tmpfs",
        "ramfs",
    )
