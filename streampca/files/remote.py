"""Reading a remote file in few requests, and little more of it than is wanted.

fsspec's caches fetch blocks of one size, which is too large for metadata or too small for values.
"""

import io
import threading
from collections.abc import Hashable
from typing import Any

_LEAST, _MOST = 2**14, 2**20  # fetched for a small read
_CACHE_BYTES = 2**23


class _Cache:
    """Pieces of files, by file and offset. The least recently used go first."""

    def __init__(self) -> None:
        self._pieces: dict[tuple[Hashable, int], bytes] = {}
        self._lock, self._size = threading.Lock(), 0

    def find(self, file: Hashable, offset: int) -> memoryview | None:
        """What is held from the offset on."""
        with self._lock:
            for key, data in reversed(self._pieces.items()):
                if key[1] <= offset < key[1] + len(data) and key[0] == file:
                    self._pieces[key] = self._pieces.pop(key)
                    return memoryview(data)[offset - key[1] :]
        return None

    def add(self, file: Hashable, offset: int, data: bytes) -> None:
        with self._lock:
            self._size += len(data) - len(self._pieces.get((file, offset), b""))
            self._pieces[file, offset] = data
            while self._size > _CACHE_BYTES:
                self._size -= len(self._pieces.pop(next(iter(self._pieces))))


_cache = _Cache()  # a job opens a file many times, and each time needs the same metadata


class RemoteFile(io.RawIOBase):
    """It reads further ahead the longer the reads have followed one another."""

    def __init__(self, uncached: Any, url: str) -> None:
        self._file, self._position, self._size = uncached, 0, uncached.seek(0, io.SEEK_END)
        version = getattr(uncached, "details", {}).get("ETag")
        self._key = url, version or object()  # without one, nothing tells that it is unchanged
        self._run_start = self._run_stop = 0

    def close(self) -> None:
        self._file.close()
        super().close()

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        view, done = memoryview(buffer).cast("B"), 0
        while (wanted := min(len(view) - done, self._size - self._position)) > 0:
            found = (_cache.find(self._key, self._position) or self._fetch(wanted))[:wanted]
            view[done : done + len(found)] = found
            done, self._position = done + len(found), self._position + len(found)
        return done

    def _fetch(self, wanted: int) -> memoryview:
        start = self._position
        if not self._run_start <= start <= self._run_stop + _LEAST:
            self._run_start = start
        size = max(wanted, _LEAST, min((start - self._run_start) // 2, _MOST))
        if self._size <= _MOST:
            start, size = 0, self._size
        self._file.seek(start)
        data = self._file.read(size := min(size, self._size - start))
        if len(data) < size:
            raise OSError("it ends before its stated size")
        self._run_stop = start + size
        if size <= _MOST:
            _cache.add(self._key, start, data)
        return memoryview(data)[self._position - start :]
