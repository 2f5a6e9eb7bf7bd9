"""Parquet, read a batch at a time however large its row groups are."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from streampca.errors import require
from streampca.files.location import Location
from streampca.read.formats.parquet_pages import LARGE_BYTES, pages, whole_lists
from streampca.read.formats.table import BATCH_BYTES, Table, pa, sizes_of
from streampca.types import Span

pq: Any = require("pyarrow.parquet", "reading and writing tables")

_LOCAL_BUFFER_BYTES = 2**14  # a page that is larger than this is spared a copy
_REMOTE_BUFFER_BYTES = 2**23
_PAGE_BYTES = 2**20  # what writers aim for
_PAGE_ROWS = 20_000
_READER_BYTES = 2**14  # for each column, beside its pages
_SLAB = 1024  # columns
_SAMPLE_ROWS, _FEWEST_ROWS = 256, 16
_SPARK_UNIT = "us"  # in nanoseconds, its dates after 2262 would wrap around


class ParquetTable(Table):
    """A Parquet file. Only its footer is read until rows are asked for."""

    format = "Parquet"
    location: Location

    def __init__(self, location: Location) -> None:
        self.location = location
        with self._source() as source:
            file = pq.ParquetFile(source, coerce_int96_timestamp_unit=_SPARK_UNIT)
        self._metadata = metadata = file.metadata
        groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
        super().__init__(file.schema_arrow, [group.num_rows for group in groups])

        self._group_rows, self._sizes = 1, Counter[str]()  # of the largest group
        self._texts: dict[str, list[int]] = {}  # for a column with text, where its parts are
        self._places: dict[str, int] = {}  # for a column, the number of its last chunk in a group
        self._measured: dict[str, tuple[float, int]] = {}
        if groups:
            self._largest = max(range(len(groups)), key=lambda number: groups[number].num_rows)
            largest = groups[self._largest]
            self._group_rows = max(1, largest.num_rows)
            # The footer's own paths are joined with dots, which a name may hold too.
            for at, (name, *_) in enumerate(file.reader.column_paths):
                column = largest.column(at)
                self._places[name] = at
                self._sizes[name] += max(column.total_uncompressed_size, 4 * column.num_values)
                if column.physical_type == "BYTE_ARRAY":
                    self._texts.setdefault(name, []).append(at)

    def _source(self) -> Any:
        """pyarrow reads a file of its own without the GIL."""
        location = self.location
        return pa.OSFile(location.url) if location.is_local else location.open()

    def row_bytes(self, columns: Sequence[str]) -> float:
        return sum(map(self._value_bytes, columns))

    def _value_bytes(self, name: str) -> float:
        stored = self._sizes[name] / self._group_rows
        return max(stored, self._text_sizes(name)[0]) if name in self._texts else stored

    def _text_sizes(self, name: str) -> tuple[float, int]:
        """The bytes of a value where the column's text is longest, and of its largest page."""
        if name not in self._measured and self.n_rows:
            with self.location.reading():
                parts = [*self._text_parts(name)]
                longest = max(size / max(count, _FEWEST_ROWS) for size, count, _ in parts)
                page = max((size for size, _, is_page in parts if is_page), default=0)
                if page <= LARGE_BYTES:  # text that repeats is stored once, however long
                    rows = max(1, int(min(_SAMPLE_ROWS, BATCH_BYTES / max(1, longest))))
                    first = next(self._batches(self._largest, [name], rows))
                    longest = max(longest, sizes_of(first)[name])
            self._measured[name] = longest, page
        return self._measured.get(name, (0, 0))

    def _text_parts(self, name: str) -> Iterator[tuple[int, int, bool]]:
        """The bytes and rows of each row group, or of each of its pages if it is large."""
        for group in map(self._metadata.row_group, range(self._metadata.num_row_groups)):
            for chunk in map(group.column, self._texts[name]):
                yield chunk.total_uncompressed_size, group.num_rows, False
                if chunk.total_uncompressed_size > LARGE_BYTES and self.location.is_local:
                    with open(self.location.url, "rb") as file:
                        yield from ((size, count, True) for size, count in pages(file, chunk))

    def label_bytes(self, column: str) -> int:
        """A dictionary is held as stored and as decoded, beside a page and the one before it."""
        return 4 * self._text_sizes(column)[1] if column in self._texts else 0

    def reading_bytes(self, columns: Sequence[str]) -> int:
        open_at_once, held = columns, 0
        if self._is_read_in_slabs(columns):
            open_at_once, held = columns[:_SLAB], len(columns) * (8 * self._group_rows + 2**10)
        most = self._buffer(columns) + 3 * _PAGE_BYTES
        readers = (_READER_BYTES + min(self._sizes[name], most) for name in open_at_once)
        return held + sum(readers) + 8 * BATCH_BYTES

    def _is_read_in_slabs(self, columns: Sequence[str]) -> bool:
        """The readers of very many short columns would take more memory than their values."""
        return len(columns) > _SLAB and self._group_rows <= _PAGE_ROWS

    def _buffer(self, columns: Sequence[str]) -> int:
        size = _LOCAL_BUFFER_BYTES if self.location.is_local else _REMOTE_BUFFER_BYTES
        return max(2**12, size // len(columns))

    def batches(self, group: int, columns: Sequence[str]) -> Iterator[Any]:
        done = 0
        for start, lists in self._whole_lists(group, columns):
            yield from self._between(group, columns, Span(done, start))
            yield pa.record_batch([lists], [*columns])
            done = start + len(lists)
        yield from self._between(group, columns, Span(done, self._group(group).num_rows))

    def _group(self, group: int) -> Any:
        return self._metadata.row_group(group)

    def _whole_lists(self, group: int, columns: Sequence[str]) -> Iterator[tuple[int, Any]]:
        """Those rows of one column of lists of floats that can be had without pyarrow's reader."""
        kind, stored = self.schema.field(columns[0]).type, self.type_of(columns[0])
        is_list = isinstance(stored, pa.ListType | pa.LargeListType | pa.FixedSizeListType)
        if len(columns) > 1 or not (is_list and self.location.is_local):
            return
        if stored.value_type not in (pa.float16(), pa.float32(), pa.float64()):
            return
        chunk = self._group(group).column(self._places[columns[0]])
        dtype = np.dtype(f"f{stored.value_type.byte_width}")
        # pyarrow goes on from wherever this stops, and says what is wrong with a damaged page.
        with open(self.location.url, "rb") as file, suppress(OSError, LookupError, ValueError):
            for start, rows in whole_lists(file, chunk, self._group(group).num_rows, dtype):
                values = pa.Array.from_buffers(
                    stored.value_type, rows.size, [None, pa.py_buffer(rows)]
                )
                yield start, pa.FixedSizeListArray.from_arrays(values, rows.shape[1]).cast(kind)

    def _between(self, group: int, columns: Sequence[str], rows: Span) -> Iterator[Any]:
        """Some rows of a group, which pyarrow reads from its start."""
        if not rows.size:
            return
        start = 0
        for batch in self._batches(group, columns, self.batch_rows(columns)):
            if (own := rows.overlap(Span(start, start + len(batch)))).size:
                yield batch.slice(own.start - start, own.size)
            if (start := start + len(batch)) >= rows.stop:
                return

    def _batches(self, group: int, columns: Sequence[str], rows: int) -> Iterator[Any]:
        with self._source() as source:
            file = pq.ParquetFile(
                source,
                metadata=self._metadata,
                buffer_size=self._buffer(columns),
                pre_buffer=False,
                coerce_int96_timestamp_unit=_SPARK_UNIT,
                page_checksum_verification=True,
            )
            if self._is_read_in_slabs(columns):
                yield _in_slabs(file, group, columns)
                return
            for batch in file.iter_batches(rows, [group], [*columns], use_threads=False):
                yield batch.select([*columns])


def _in_slabs(file: Any, group: int, columns: Sequence[str]) -> Any:
    """A whole row group as one batch."""
    arrays = []
    for slab in Span(0, len(columns)).split(_SLAB):
        read = file.read_row_group(group, [*columns[slab.slice]], use_threads=False)
        arrays += [read[name].combine_chunks() for name in columns[slab.slice]]
    return pa.RecordBatch.from_arrays(arrays, [*columns])
