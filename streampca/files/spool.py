"""The scratch file: what can be had only once is kept there, so that passes can read it."""

import fcntl
import glob
import math
import os
import tempfile
import weakref
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.errors import InputError, OutputError
from streampca.files.decoded import DecodedChunks
from streampca.types import Array, DType

_IN_MEMORY_BYTES = 2**22  # a short stream needs no disk
_PREFIX = "streampca-scratch-"


class Spool:
    """Unless other processes must open it, it has no name, and so no kill can leave it behind."""

    def __init__(self, folder: Any = None, is_shared: bool = False) -> None:
        self._folder, self._held = os.fspath(folder or tempfile.gettempdir()), 0
        self.is_shared = is_shared
        self.is_for_all = False  # the inputs come from an iterator, so even arrays must go in it
        self.file: Any = None
        self.decoded = DecodedChunks()

    def __getstate__(self) -> dict[str, Any]:
        name = self.file and self.is_shared and getattr(self.file, "name", self.file)
        return {**vars(self), "file": name}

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
    ) -> "Spooled":
        """An array whose bytes come in pieces."""
        start = self._append(b"")
        for piece in pieces:
            self._append(piece)
        if self._append(b"") - start != math.prod(shape) * dtype.itemsize:
            raise ValueError("it has another number of values than it declares")
        return Spooled(self, start, shape, dtype, is_fortran)

    def _append(self, piece: Any) -> int:
        try:
            self.file = self.file or self._create()
            self.file.seek(0, os.SEEK_END)
            self.file.write(piece)
            self.file.flush()
            return int(self.file.tell())
        except OSError as error:
            raise OutputError(
                f"an input that can be read only once is kept in {self._folder}, which cannot take "
                f"it ({error.strerror}); name another folder with --scratch"
            ) from None

    def _create(self) -> Any:
        os.makedirs(self._folder, exist_ok=True)
        for path in glob.glob(os.path.join(glob.escape(self._folder), f"{_PREFIX}*")):
            with suppress(OSError), open(path, "r+b") as left:  # by a run that was killed
                fcntl.flock(left, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.unlink(path)
        create: Any = tempfile.NamedTemporaryFile if self.is_shared else tempfile.TemporaryFile
        file = create(prefix=_PREFIX, dir=self._folder)
        with suppress(OSError):  # some file systems have no locks
            fcntl.flock(file, fcntl.LOCK_EX)
        weakref.finalize(self, _close, file)
        return file


def _close(file: Any) -> None:
    with suppress(OSError):  # what a full disk did not take is of no use any more
        file.close()


@dataclass(frozen=True)
class Spooled:
    """An array that is mapped only while a slice of it is in use."""

    spool: Spool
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
            whole: Any = np.memmap(self.spool.file, *where)
        except FileNotFoundError:
            raise InputError(
                "a worker cannot see the scratch folder; give --scratch a shared one"
            ) from None
        return np.asarray((whole[self.field] if self.field else whole)[key])

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A file without a name cannot be opened elsewhere, so its values go instead."""
        if self.spool.is_shared:
            return super().__reduce_ex__(protocol)
        return np.asarray, (self[...],)
