"""Parquet, read a batch at a time however large its row groups are."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from streampca.errors import require
from streampca.storage.files.location import Location
from streampca.storage.formats.table import BATCH_BYTES, Table, pa, sizes_of

pq: Any = require("pyarrow.parquet", "reading and writing tables")

_LOCAL_BUFFER_BYTES = 2**14  # a page that is larger than this is spared a copy
_REMOTE_BUFFER_BYTES = 2**23
_PAGE_BYTES = 2**20  # what writers aim for
_SAMPLE_ROWS = 256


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

        self._group_rows, self._sizes = 1, Counter[str]()  # of the largest group
        self._coded: dict[str, float | None] = {}  # text with a dictionary, and its decoded size
        if groups:
            self._largest = max(range(len(groups)), key=lambda number: groups[number].num_rows)
            largest, names = groups[self._largest], set(self.schema.names)
            self._group_rows = max(1, largest.num_rows)
            for column in map(largest.column, range(largest.num_columns)):
                path = column.path_in_schema
                name = path if path in names else path.partition(".")[0]
                self._sizes[name] += max(column.total_uncompressed_size, 4 * column.num_values)
                if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page:
                    self._coded[name] = None

    def _source(self) -> Any:
        """pyarrow reads a file of its own without the GIL."""
        location = self.location
        return pa.OSFile(location.url) if location.is_local else location.open()

    def row_bytes(self, columns: Sequence[str]) -> float:
        return sum(map(self._value_bytes, columns))

    def _value_bytes(self, name: str) -> float:
        """Long text that repeats is stored once, and the footer does not say how long it is."""
        stored = self._sizes[name] / self._group_rows
        if self.n_rows and self._coded.get(name, 0) is None:
            rows = max(1, int(min(_SAMPLE_ROWS, BATCH_BYTES / stored)))
            with self.location.reading():
                self._coded[name] = sizes_of(next(self._batches(self._largest, [name], rows)))[name]
        return max(stored, self._coded.get(name) or 0)

    def reading_bytes(self, columns: Sequence[str]) -> int:
        pages = (
            min(self._sizes[name], self._buffer(columns) + 3 * _PAGE_BYTES) for name in columns
        )
        return sum(pages) + 8 * BATCH_BYTES

    def _buffer(self, columns: Sequence[str]) -> int:
        size = _LOCAL_BUFFER_BYTES if self.location.is_local else _REMOTE_BUFFER_BYTES
        return max(2**12, size // len(columns))

    def batches(self, group: int, columns: Sequence[str]) -> Iterator[Any]:
        return self._batches(group, columns, self.batch_rows(columns))

    def _batches(self, group: int, columns: Sequence[str], rows: int) -> Iterator[Any]:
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
