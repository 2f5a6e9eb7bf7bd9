"""Writing rows to NumPy arrays."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np

from streampca.storage.writers.writer import Fitted, Sink, Table, Writer, WriteRows
from streampca.types import Array, Span


class MemoryWriter(Writer):
    """Leaves the table in `arrays`, without labels. It is its own sink."""

    arrays: Mapping[str, Array]

    def lay_out(self, table: Table, fitted: Fitted | None = None) -> None:
        self.arrays = {name: np.empty(table.shape(name), table.dtype) for name in table.arrays}

    def sink(self, table: Table) -> Sink:
        return self

    @contextmanager
    def open(self) -> Iterator[WriteRows]:
        def write(rows: Span, arrays: Mapping[str, Array]) -> None:
            for name, values in arrays.items():
                self.arrays[name].reshape(-1, values.shape[1])[rows.slice] = values

        yield write
