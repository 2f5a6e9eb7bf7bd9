"""The one place for what a job keeps on disk while it runs, in the folder that --scratch names."""

import fcntl
import glob
import math
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import psutil

from streampca.errors import InputError, OutputError
from streampca.types import Array, DType

_IN_MEMORY_BYTES = 2**22  # a short stream needs no disk
_PREFIX = "streampca-scratch-"
_LEAST_CACHED, _MOST_ENTRIES = 2**16, 2**16  # the index of more pieces would take real memory
_CACHE_SHARE = 0.5  # of the free space


class Scratch:
    """Holds inputs that can be read only once, a cache of what is dear to decode, and work files.

    Unless other processes must open them, its files have no names, so no kill leaves one behind.
    """

    def __init__(self, folder: Any = None, is_shared: bool = False) -> None:
        self.folder, self.is_shared = os.fspath(folder or tempfile.gettempdir()), is_shared
        self.is_for_all = False  # the inputs come from an iterator, so even arrays must go in it
        self.file: Any = None
        self.cached_kind = ""
        self.grids: dict[int, Any] = {}  # the cuts of cached tiles, by the count of all rows
        self._held = self._cache_end = self._cache_room = 0
        self._cache: IO[bytes] | None = None
        self._places: dict[Hashable, tuple[int, int]] = {}  # an offset and a size in the cache
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the shared file, and no cache."""
        name = getattr(self.file, "name", self.file) if self.is_shared else None
        return Scratch, (self.folder, self.is_shared), {"file": name}

    def work_file(self) -> IO[bytes]:
        """An empty file for this process, which is made when it is first written to."""
        with suppress(OSError):  # the first write to it will say why
            os.makedirs(self.folder, exist_ok=True)
        return tempfile.SpooledTemporaryFile(1, dir=self.folder)

    def start_cache(self, kind: str, reserved: int) -> None:
        """From now on, keep the pieces of this kind. The outputs may need `reserved` bytes too.

        Any trouble with the cache only means that pieces are decoded again.
        """
        with suppress(OSError):
            os.makedirs(self.folder, exist_ok=True)
            if not _is_in_memory(os.path.realpath(self.folder)):
                free = shutil.disk_usage(self.folder).free
                self._cache_room = int(_CACHE_SHARE * (free - 2 * reserved))
                self._cache = tempfile.TemporaryFile(buffering=0, dir=self.folder)  # noqa: SIM115
                self.cached_kind = kind

    def end_cache(self) -> None:
        self._places, self.cached_kind = {}, ""
        if self._cache:
            self._cache.close()

    def recall(self, key: Hashable, out: Any = None) -> Any:
        """The cached bytes of this key, in `out` if it is given; None if there are none."""
        if self._cache is None or key not in self._places:
            return None
        offset, size = self._places[key]
        out = bytearray(size) if out is None else out
        with suppress(OSError):
            return out if os.preadv(self._cache.fileno(), [out], offset) == len(out) else None
        return None

    def cache(self, kind: str, key: Hashable, data: Any) -> None:
        is_worth = len(data) >= _LEAST_CACHED and len(self._places) < _MOST_ENTRIES
        if not (self._cache and kind == self.cached_kind and is_worth):
            return
        with self._lock:
            if self._cache_end + len(data) > self._cache_room:
                return
            offset, self._cache_end = self._cache_end, self._cache_end + len(data)
        with suppress(OSError):
            if os.pwrite(self._cache.fileno(), data, offset) == len(data):
                self._places[key] = offset, len(data)

    def keep(self, values: Any) -> Any:
        """Something to slice in place of a NumPy array, which its maker may then reuse."""
        if not isinstance(values, np.ndarray):
            return values  # it is read lazily
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(np.promote_types(values.dtype, np.float32)), np.nan)
        if self._held + values.nbytes <= _IN_MEMORY_BYTES:
            self._held += values.nbytes
            return np.array(values)
        return self.joined([np.ascontiguousarray(values).data], values.shape, values.dtype)

    def joined(
        self, pieces: Iterable[Any], shape: tuple[int, ...], dtype: DType, is_fortran: bool = False
    ) -> "ScratchArray":
        """An array whose bytes come in pieces."""
        start = self._append(b"")
        for piece in pieces:
            self._append(piece)
        if self._append(b"") - start != math.prod(shape) * dtype.itemsize:
            raise ValueError("it has another number of values than it declares")
        return ScratchArray(self, start, shape, dtype, is_fortran)

    def _append(self, piece: Any) -> int:
        try:
            self.file = self.file or self._create()
            self.file.seek(0, os.SEEK_END)
            self.file.write(piece)
            self.file.flush()
            return int(self.file.tell())
        except OSError as error:
            raise OutputError(
                f"an input that can be read only once is kept in {self.folder}, which cannot take "
                f"it ({error.strerror}); name another folder with --scratch"
            ) from None

    def _create(self) -> Any:
        os.makedirs(self.folder, exist_ok=True)
        for path in glob.glob(os.path.join(glob.escape(self.folder), f"{_PREFIX}*")):
            with suppress(OSError), open(path, "r+b") as left:  # by a run that was killed
                fcntl.flock(left, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.unlink(path)
        create: Any = tempfile.NamedTemporaryFile if self.is_shared else tempfile.TemporaryFile
        file = create(prefix=_PREFIX, dir=self.folder)
        with suppress(OSError):  # some file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        weakref.finalize(self, _close, file)
        return file


def _is_in_memory(folder: str) -> bool:
    """Files on such a file system would count against the job's memory."""
    mounts = psutil.disk_partitions(all=True)
    above = [m for m in mounts if f"{folder}/".startswith(f"{m.mountpoint.rstrip('/')}/")]
    nearest = max(above[::-1], key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and nearest.fstype in ("tmpfs", "ramfs")


def _close(file: Any) -> None:
    with suppress(OSError):  # what a full disk did not take is of no use any more
        file.close()


@dataclass(frozen=True)
class ScratchArray:
    """An array that is mapped only while a slice of it is in use."""

    scratch: Scratch
    offset: int
    shape: tuple[int, ...]
    stored: DType
    is_fortran: bool = False
    field: str = ""  # of its records

    @property
    def dtype(self) -> DType:
        return self.stored[self.field] if self.field else self.stored

    def __getitem__(self, key: Any) -> Array:
        where: Any = self.stored, "r", self.offset, self.shape, "F" if self.is_fortran else "C"
        if not all(self.shape):  # an empty range cannot be mapped
            return np.asarray(np.empty(self.shape, self.dtype)[key])
        try:
            whole: Any = np.memmap(self.scratch.file, *where)
        except FileNotFoundError:
            raise InputError(
                "a worker cannot see the scratch folder; give --scratch a shared one"
            ) from None
        return np.asarray((whole[self.field] if self.field else whole)[key])

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A file without a name cannot be opened elsewhere, so its values go instead."""
        if self.scratch.is_shared:
            return super().__reduce_ex__(protocol)
        return np.asarray, (self[...],)
