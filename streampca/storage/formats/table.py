"""What Parquet, Arrow and CSV share: columns that come in batches, read here by range."""

import bisect
import itertools
import json
import threading
import uuid
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streampca.errors import InputError, require
from streampca.storage.formats import arrays
from streampca.storage.formats.arrays import ReadBox, StoredArray
from streampca.storage.formats.boxes import Box
from streampca.storage.formats.container import Container, Node
from streampca.types import FLOAT32, FLOAT64, Array, DType, Span

pa: Any = require("pyarrow", "reading and writing tables")
pc: Any = require("pyarrow.compute", "reading and writing tables")

BATCH_BYTES = 2**21
_PAUSED_BYTES, _CURSOR_BYTES = 48 * 2**20, 3 * 2**20


class Table(Container):
    """A picklable recipe. Its rows lie in groups, each of which is read from its start."""

    is_table = is_recipe = True
    notices: tuple[str, ...] = ()

    def __init__(self, schema: Any, sizes: Sequence[int]) -> None:
        if len(set(schema.names)) < len(schema):
            twice = next(name for name in schema.names if schema.names.count(name) > 1)
            raise InputError(f"{self} has two columns named {twice!r}; rename one")
        self.schema, self.starts = schema, [0, *itertools.accumulate(sizes)]
        self.n_rows, self._key = self.starts[-1], uuid.uuid4().hex
        self.doubts: dict[str, str] = {}  # why a column of text may be meant as numbers
        self.stamp = self.location.stamp() if self.location else ""

    @abstractmethod
    def batches(self, group: int, columns: Sequence[str]) -> Iterator[Any]:
        """Record batches of about `BATCH_BYTES`."""

    @abstractmethod
    def row_bytes(self, columns: Sequence[str]) -> float:
        """Roughly, once they are decoded."""

    def batch_rows(self, columns: Sequence[str]) -> int:
        return max(1, int(BATCH_BYTES / max(1.0, self.row_bytes(columns))))

    def read(self, columns: Sequence[str], rows: Span) -> Iterator[tuple[Span, Any]]:
        """These rows in batches. A reader that stops within a group is kept for the next range."""
        with self.location.reading() if self.location else nullcontext():
            while rows.size:
                group = bisect.bisect_right(self.starts, rows.start) - 1
                key = self._key, group, tuple(columns)
                cursor = _PAUSED.take(key, rows.start)
                cursor = cursor or _Cursor(key, self.batches(group, columns), self.starts[group])
                while rows.size and rows.start < self.starts[group + 1]:
                    while cursor.rows.stop <= rows.start:
                        cursor.advance()
                    own = rows.overlap(cursor.rows)
                    yield own, cursor.batch.slice(own.start - cursor.rows.start, own.size)
                    rows = Span(own.stop, rows.stop)
                if rows.start < self.starts[group + 1]:
                    _PAUSED.put(cursor)

    def type_of(self, column: str) -> Any:
        kind = self.schema.field(column).type
        kind = getattr(kind, "storage_type", kind)
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    def is_number(self, column: str) -> bool:
        return _number_type(self.type_of(column)) is not None

    def is_vector(self, column: str) -> bool:
        kind = self.type_of(column)
        is_list = pa.types.is_list(kind) or pa.types.is_large_list(kind)
        is_list = is_list or pa.types.is_fixed_size_list(kind)
        return is_list and _number_type(kind.value_type) is not None

    def width(self, column: str) -> int:
        """Of the first list that has values."""
        if size := getattr(self.type_of(column), "list_size", 0):
            return int(size)
        for _, batch in self.read([column], Span(0, self.n_rows)):
            if (lengths := _lengths(_stored(batch.column(0)))).any():
                return int(lengths[lengths > 0][0])
        return 0

    @cached_property
    def _names(self) -> set[str]:
        return set(self.schema.names)

    def node(self, name: str) -> Node | None:
        if not name:
            marks = (self.schema.metadata or {}).get(b"streampca", b"{}")
            return Node("", json.loads(marks))
        if name not in self._names:
            return None
        if self.is_vector(name):
            return Node(
                name,
                {},
                (self.n_rows, self.width(name)),
                _number_type(self.type_of(name).value_type),
            )
        return Node(name, {}, (self.n_rows,), _number_type(self.type_of(name)) or np.dtype(object))

    def children(self, group: str) -> list[str]:
        return [] if group else [*self.schema.names]

    def _values(self, name: str, index: tuple[slice, ...]) -> Any:
        rows = Span(*(index or [slice(None)])[0].indices(self.n_rows)[:2])
        pieces = [batch.column(0) for _, batch in self.read([name], rows)]
        return pa.chunked_array(pieces, self.schema.field(name).type).to_numpy()

    def array(self, name: str) -> StoredArray:
        node = self.array_node(name)
        return self._array([name], node.shape or (), node.dtype or FLOAT64)

    def matrix(self, columns: Sequence[str]) -> StoredArray:
        """Columns of numbers, side by side."""
        dtype = np.result_type(*{_number_type(self.type_of(name)) or FLOAT64 for name in columns})
        return self._array(columns, (self.n_rows, len(columns)), dtype)

    def _array(self, columns: Sequence[str], shape: tuple[int, ...], dtype: DType) -> StoredArray:
        batch, group = self.batch_rows(columns), next(filter(None, self.starts), 1)
        return _Numbers(
            shape=shape,
            dtype=dtype,
            chunks=(group if group <= 4 * batch else 1, *(max(1, n) for n in shape[1:])),
            seams=tuple(self.starts[:-1]),
            rate=arrays.read_rate(self.location, compressed=True)
            if self.location
            else arrays.PLAIN_RATE,
            scratch_bytes=_PAUSED_BYTES + self.reading_bytes(columns),
            files=(self.location,) if self.location else (),
            stamp=self.stamp,
            table=self,
            columns=tuple(columns),
        )

    def reading_bytes(self, columns: Sequence[str]) -> int:
        """What one reader holds beside its batch."""
        return 0


@dataclass(frozen=True, kw_only=True)
class _Numbers(StoredArray):
    """A column of lists, or some columns of numbers. A null is NaN."""

    table: Table
    columns: tuple[str, ...]

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        is_vector = self.table.is_vector(self.columns[0])

        def read(box: Box, out: Array) -> None:
            across = box[1].slice if box[1:] else slice(None)
            columns = self.columns if is_vector else self.columns[across]
            for rows, batch in self.table.read(columns, box[0]):
                target = out[rows.shifted(-box[0].start).slice].reshape(rows.size, -1)
                if is_vector:
                    self._fill(target, _stored(batch.column(0)), rows, across)
                    continue
                for place, column in enumerate(batch.columns):
                    target[:, place] = _floats(column)

        yield read

    def _fill(self, target: Array, lists: Any, rows: Span, across: slice) -> None:
        lengths, width = _lengths(lists), self.shape[1]
        if (odd := np.flatnonzero((lengths != width) & (lengths > 0))).size:
            raise InputError(
                f"{self.table}, row {rows.start + odd[0]} has a list of {lengths[odd[0]]:,} values "
                f"in {self.columns[0]}, where the first has {width:,}; all must be of one length"
            )
        values = _floats(lists.flatten()).reshape(-1, width)[:, across]
        if len(values) == len(target):
            target[...] = values
        else:
            target[...], target[lengths > 0] = np.nan, values


class _Cursor:
    """A reader of one group, and the batch that it has got to."""

    def __init__(self, key: Any, batches: Iterator[Any], start: int) -> None:
        self.key, self._batches, self.rows = key, batches, Span(start, start)
        self.batch: Any = None
        self.thread = threading.current_thread()  # that used it last

    def advance(self) -> None:
        self.batch = next(self._batches)
        self.rows = Span(self.rows.stop, self.rows.stop + len(self.batch))


class _Paused:
    """Cursors for later ranges to go on from, or a large group would be decoded over and over."""

    def __init__(self) -> None:
        self._cursors, self._lock = list[_Cursor](), threading.Lock()

    def take(self, key: Any, row: int) -> _Cursor | None:
        with self._lock:
            behind = [each for each in self._cursors if each.key == key and each.rows.start <= row]
            if cursor := max(behind, key=lambda each: each.rows.start, default=None):
                self._cursors.remove(cursor)
            return cursor

    def put(self, cursor: _Cursor) -> None:
        """Each thread has its own allowance, out of which it keeps those of ended threads too."""
        cursor.thread = threading.current_thread()
        with self._lock:
            self._cursors.append(cursor)
            own = [c for c in self._cursors if c.thread is cursor.thread or not c.thread.is_alive()]
            sizes = [_CURSOR_BYTES + 3 * each.batch.nbytes for each in own]
            while len(sizes) > 1 and sum(sizes) > _PAUSED_BYTES:
                self._cursors.remove(own.pop(0))
                del sizes[0]


_PAUSED = _Paused()


def sizes_of(batch: Any) -> dict[str, float]:
    """The bytes of each column in one row, once any codes are looked up."""
    values = (getattr(column, "dictionary", column) for column in batch.columns)
    pairs = zip(batch.schema.names, values, strict=True)
    return {name: each.nbytes / max(1, len(each)) for name, each in pairs}


def _number_type(kind: Any) -> DType | None:
    """Integers are read as floats, since any may be null."""
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    if pa.types.is_integer(kind):
        return FLOAT32 if kind.byte_width <= 2 else FLOAT64
    return FLOAT64 if pa.types.is_decimal(kind) else None


def _stored(column: Any) -> Any:
    return getattr(column, "storage", column)


def _lengths(lists: Any) -> Array:
    if pa.types.is_fixed_size_list(lists.type) and not lists.null_count:
        return np.full(len(lists), lists.type.list_size)
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def _floats(column: Any) -> Array:
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        column = column.cast(pa.float64(), safe=False)
    return np.asarray(column.to_numpy(zero_copy_only=False))
