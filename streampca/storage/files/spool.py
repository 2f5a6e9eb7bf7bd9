"""Arrays that can be had only once, kept on disk so that passes can read them."""

import tempfile
import weakref
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.errors import OutputError
from streampca.types import Array, DType

_IN_MEMORY_BYTES = 2**22  # a short stream needs no disk


class Spool:
    """A file without a name, so that nothing is left of it even after a kill."""

    def __init__(self) -> None:
        self._held = 0
        self.file: Any = None

    def keep(self, values: Any) -> Any:
        """Something to slice in place of a NumPy array, which its maker may then reuse."""
        if not isinstance(values, np.ndarray):
            return values  # it is read lazily
        if np.ma.isMaskedArray(values):
            values = np.ma.filled(values.astype(np.promote_types(values.dtype, np.float32)), np.nan)
        if self._held + values.nbytes <= _IN_MEMORY_BYTES:
            self._held += values.nbytes
            return np.array(values)
        try:
            if self.file is None:
                self.file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self.file.close)
            offset = self.file.seek(0, 2)
            np.ascontiguousarray(values).tofile(self.file)
        except OSError as error:
            raise OutputError(
                f"an iterator's samples are kept in {tempfile.gettempdir()}, which has no room for "
                f"them ({error}); set TMPDIR to another folder"
            ) from None
        return _Spooled(self, offset, values.shape, values.dtype)


@dataclass(frozen=True)
class _Spooled:
    """Mapped only while a slice of it is in use. Another process gets the values themselves."""

    spool: Spool
    offset: int
    shape: tuple[int, ...]
    dtype: DType

    def __getitem__(self, key: Any) -> Array:
        return np.asarray(np.memmap(self.spool.file, self.dtype, "r", self.offset, self.shape)[key])

    def __reduce__(self) -> tuple[Any, ...]:
        return np.asarray, (self[...],)
