"""Arrow: its files, and any object that offers the C stream, as pandas, polars and DuckDB do."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from streampca.data.reading import Reading
from streampca.errors import InputError, StreamPCAError
from streampca.files.location import Location
from streampca.files.scratch import Scratch
from streampca.read.formats.table import BATCH_BYTES, Table, pa, pc, sizes_of
from streampca.types import Span


class ArrowFile(Table):
    """Arrow IPC, or Feather. Each of its record batches is decoded whole."""

    format = "Arrow"
    location: Location

    def __init__(self, location: Location) -> None:
        self.location = location
        with self._reader() as reader:
            schema, count = reader.schema, reader.num_record_batches
            first = reader.get_batch(0) if count else pa.RecordBatch.from_pylist([], schema)
            self._sizes = sizes_of(first)
        # Nothing says how long a batch is, so the smallest column of each is read.
        with self._reader([min(self._sizes, key=self._sizes.__getitem__)], schema) as reader:
            lengths = [reader.get_batch(number).num_rows for number in range(count)]
        super().__init__(schema, lengths)
        self._longest = max(lengths, default=0)

    @contextmanager
    def _reader(self, columns: Sequence[str] = (), schema: Any = None) -> Iterator[Any]:
        fields = [*map(schema.get_field_index, columns)] if columns else None
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=fields)
        with self.location.open() as source:
            yield pa.ipc.open_file(source, options=options)

    def row_bytes(self, columns: Sequence[str]) -> float:
        return sum(self._sizes[name] for name in columns)

    def reading_bytes(self, columns: Sequence[str]) -> int:
        return int(2 * self._longest * self.row_bytes(columns))

    def batches(self, group: int, columns: Sequence[str]) -> Iterator[Any]:
        with self._reader(columns, self.schema) as reader:
            yield reader.get_batch(group).select([*columns])


class Batches(Table):
    """Record batches that were given once. With scratch they are kept in that, not in memory."""

    format = "Python"

    def __init__(self, batches: Iterable[Any], schema: Any, scratch: Scratch | None) -> None:
        self._kept, lengths = list[Any](), []
        self._sizes: dict[str, float] = {}  # of each column, where its values are longest
        self._longest: dict[str, int] = {}  # the bytes of the longest text in each column of text
        for whole in batches:
            longest = max(1, len(whole) * 4 * BATCH_BYTES // (whole.nbytes or 1))
            for rows in Span(0, len(whole)).split(longest):
                batch = whole.slice(rows.start, rows.size)
                self._kept.append(scratch.keep(encoded(batch)) if scratch else batch)
                lengths.append(rows.size)
                for name, size in sizes_of(batch).items():
                    self._sizes[name] = max(size, self._sizes.get(name, 0))
                for name, column in zip(batch.schema.names, batch.columns, strict=True):
                    if column.type in (pa.string(), pa.large_string()):
                        size = pc.max(pc.binary_length(column)).as_py() or 0
                        self._longest[name] = max(size, self._longest.get(name, 0))
        super().__init__(schema, lengths)

    def piece_rows(self, column: str) -> int:
        """Long texts may lie together, and then a batch's average says too little."""
        most = max(1, BATCH_BYTES // (self._longest.get(column) or 1))
        return min(super().piece_rows(column), most)

    def row_bytes(self, columns: Sequence[str]) -> float:
        return sum(self._sizes.get(name, 0) for name in columns)

    def batches(self, group: int, columns: Sequence[str]) -> Iterator[Any]:
        batch = self._kept[group]
        if not isinstance(batch, pa.RecordBatch):
            batch = decoded(batch)
        yield batch.select([*columns])


def table_of(item: Any, scratch: Scratch, is_held: bool) -> Batches:
    """A table that is in memory stays there. A query's result, or a reader's, may not fit."""
    kept = None if is_held and not scratch.is_for_all else scratch
    try:
        reader = _streamed(item)
        if not isinstance(reader, pa.RecordBatchReader):
            reader = pa.RecordBatchReader.from_stream(reader)
        return Batches(reader, reader.schema, kept)
    except StreamPCAError:
        raise
    except (pa.ArrowException, OSError) as error:  # a query that fails gives the second
        raise InputError(f"cannot read the table: {'. '.join(map(str, error.args))}") from None


def _streamed(item: Any) -> Any:
    """Starts a dask frame, a pyarrow dataset or scanner, or a polars LazyFrame."""
    if hasattr(type(item), "npartitions"):
        return _partitions(item)
    if hasattr(type(item), "scanner"):
        item = item.scanner(batch_readahead=1, fragment_readahead=1, use_threads=False)
    if hasattr(type(item), "projected_schema"):
        return item.to_reader()
    if hasattr(type(item), "collect_batches"):
        item = item.collect_batches()
    if not hasattr(item, "__arrow_c_stream__"):
        raise InputError(
            "this version of polars cannot stream a LazyFrame; upgrade it, or give the result of "
            ".collect() or the file from .sink_parquet()"
        )
    return item


def _partitions(frame: Any) -> Any:
    """A reader that computes one partition at a time. An unnamed index of integers only counts."""
    index = frame._meta.index
    has_labels = any(index.names) or index.dtype.kind not in "iu"
    parts = (part.compute() for part in frame.to_delayed())
    first = pa.Table.from_pandas(next(parts), preserve_index=has_labels, nthreads=1)
    rest = (pa.Table.from_pandas(part, first.schema, has_labels, nthreads=1) for part in parts)
    batches = (batch for table in itertools.chain([first], rest) for batch in table.to_batches())
    return pa.RecordBatchReader.from_batches(first.schema, batches)


class ArrowStream(Batches):
    """A file in the streaming form of Arrow IPC, which has no index."""

    format = "Arrow"

    def __init__(self, location: Location, scratch: Scratch, reading: Reading) -> None:
        self.location = location
        with location.open() as source:
            reader = pa.ipc.open_stream(source)
            super().__init__(reader, reader.schema, scratch)


def decoded(kept: Any) -> Any:
    return pa.ipc.open_stream(pa.py_buffer(kept[...])).read_next_batch()


def encoded(batch: Any) -> Any:
    """A record batch as an array of bytes, for scratch."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return np.frombuffer(sink.getvalue(), np.uint8)
