"""Parquet, read a batch at a time however large its row groups are."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from streampca.errors import require
from streampca.storage.files.location import Location
from streampca.storage.formats.table import BATCH_BYTES, Table, pa

pq: Any = require("pyarrow.parquet", "reading and writing tables")

_LOCAL_BUFFER_BYTES = 2**14  # a page that is larger than this is spared a copy
_REMOTE_BUFFER_BYTES = 2**23
_PAGE_BYTES = 2**20  # what writers aim for


class ParquetTable(Table):
    """Only its footer is read until rows are asked for."""

    format = "Parquet"
    location: Location

    def __init__(self, location: Location) -> None:
        self.location = location
        with self._source() as source:
            file = pq.ParquetFile(source)
        self._metadata = metadata = file.metadata
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        super().__init__(file.schema_arrow, [group.num_rows for group in groups])

        self._group_rows, self._sizes = 1, Counter[str]()
        if largest := max(groups, key=lambda group: group.num_rows, default=None):
            self._group_rows, names = max(1, largest.num_rows), set(self.schema.names)
            for column in map(largest.column, range(largest.num_columns)):
                path = column.path_in_schema
                size = max(column.total_uncompressed_size, 4 * column.num_values)
                self._sizes[path if path in names else path.partition(".")[0]] += size

    def _source(self) -> Any:
        """pyarrow reads a file of its own without the GIL."""
        location = self.location
        return pa.OSFile(location.url) if location.is_local else location.open()

    def row_bytes(self, columns: Sequence[str]) -> float:
        return sum(self._sizes[name] for name in columns) / self._group_rows

    def reading_bytes(self, columns: Sequence[str]) -> int:
        pages = (
            min(self._sizes[name], self._buffer(columns) + 3 * _PAGE_BYTES) for name in columns
        )
        return sum(pages) + 8 * BATCH_BYTES

    def _buffer(self, columns: Sequence[str]) -> int:
        size = _LOCAL_BUFFER_BYTES if self.location.is_local else _REMOTE_BUFFER_BYTES
        return max(2**12, size // len(columns))

    def batches(self, group: int, columns: Sequence[str]) -> Iterator[Any]:
        rows = max(1, int(BATCH_BYTES / max(1.0, self.row_bytes(columns))))
        with self._source() as source:
            file = pq.ParquetFile(
                source,
                metadata=self._metadata,
                buffer_size=self._buffer(columns),
                pre_buffer=False,
                page_checksum_verification=True,
            )
            for batch in file.iter_batches(rows, [group], [*columns], use_threads=False):
                yield batch.select([*columns])
