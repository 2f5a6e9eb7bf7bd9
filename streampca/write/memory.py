"""Writing rows to NumPy arrays."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from streampca.types import Array, Span
from streampca.write.writer import Contents, Fitted, Sink, Writer, WriteRows


class MemoryWriter(Writer):
    """Leaves the table in `arrays`, without labels. It is its own sink."""

    arrays: Mapping[str, Array]

    def lay_out(self, contents: Contents, fitted: Fitted | None = None) -> None:
        self.arrays = {
            name: np.empty(contents.shape(name), contents.dtype) for name in contents.arrays
        }

    def sink(self, contents: Contents) -> Sink:
        return self

    @contextmanager
    def open(self) -> Iterator[WriteRows]:
        def write(rows: Span, arrays: Mapping[str, Array]) -> None:
            for name, values in arrays.items():
                self.arrays[name].reshape(-1, values.shape[1])[rows.slice] = values

        yield write
