"""File objects that stand between HDF5 and the disk, where the library would hang or crash."""

import io
import re
import signal
import struct
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

_HEAP = b"GCOL\x01"  # begins a collection of strings
_METADATA = re.compile(rb"[A-Z]{4}")  # every large piece begins with a signature
_SMALL = 4096
_STOPS = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1


class CheckedReader:
    """Raises an error for a damaged collection of strings, in which HDF5 would loop forever."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file: Any = file
        self.seek, self.tell, self.read = file.seek, file.tell, file.read

    def readinto(self, buffer: Any) -> int:
        start, view = self._file.tell(), memoryview(buffer).cast("B")
        done = 0
        while done < len(view) and (count := self._file.readinto(view[done:])):
            done += count
        view[done:] = bytes(len(view) - done)  # it may look beyond the end
        if view[: len(_HEAP)] == _HEAP:
            self._check_heap(start, int.from_bytes(view[8:16], "little"))
        return done

    def _check_heap(self, start: int, size: int) -> None:
        if start + size > self._file.seek(0, io.SEEK_END):
            raise OSError("its text runs past its end")
        self._file.seek(start)
        heap, at = self._file.read(size), 16
        while at + 16 <= len(heap):
            number, length = struct.unpack_from("<H6xQ", heap, at)
            step = 16 + length + -length % 8 if number else length  # number 0 is the free space
            if step < 16 or at + step > size:
                raise OSError("its text is damaged")
            at += step


class PatientWriter:
    """Keeps a failure from HDF5 until it writes values: one among its metadata would crash it.

    Until then, what could not be written is held in memory.
    """

    def __init__(self, file: io.FileIO) -> None:
        self._file, self._held = file, list[tuple[int, bytes]]()
        self.seek, self.tell, self.read, self.flush = file.seek, file.tell, file.read, file.flush
        self._error: BaseException | None = None

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Raises the failure in the end. What a signal's handler raises is one too."""

        def handle(number: int, frame: Any) -> None:
            try:
                handlers[number](number, frame)
            except BaseException as error:
                self._error = self._error or error

        is_main = threading.current_thread() is threading.main_thread()
        found = {number: signal.getsignal(number) for number in _STOPS if is_main}
        handlers: dict[int, Any] = {n: handler for n, handler in found.items() if callable(handler)}
        try:
            for number in handlers:
                signal.signal(number, handle)
            yield
        finally:
            for number, handler in handlers.items():
                signal.signal(number, handler)
            if self._error:
                raise self._error

    def write(self, buffer: Any) -> int:
        start, view = self._file.tell(), memoryview(buffer).cast("B")
        done = 0
        try:
            while done < len(view) and not self._error:
                done += self._file.write(view[done:])
        except OSError as error:
            self._error = error
        if self._error and len(view) > _SMALL and not _METADATA.match(view):
            raise self._error
        if self._error:
            self._held.append((start, bytes(view)))
        return len(view)

    def readinto(self, buffer: Any) -> int:
        start, view = self._file.tell(), memoryview(buffer).cast("B")
        count = self._file.readinto(view)
        view[count:] = bytes(len(view) - count)
        for at, data in self._held:
            if (low := max(at, start)) < (high := min(at + len(data), start + len(view))):
                view[low - start : high - start] = data[low - at : high - at]
        return len(view)

    def truncate(self, size: int) -> None:
        try:
            self._file.truncate(size)
        except OSError as error:
            self._error = self._error or error
