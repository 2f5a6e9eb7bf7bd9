"""What Parquet, Arrow and CSV share: columns that come in batches, read here by range."""

import itertools
import json
import math
import uuid
from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from streampca.data import arrays, boxes
from streampca.data.arrays import ReadBox, StoredArray
from streampca.data.boxes import Box
from streampca.errors import InputError, require
from streampca.read.formats import cursors
from streampca.read.formats.container import Container, Node
from streampca.types import FLOAT32, FLOAT64, Array, DType, Indices, Span

pa: Any = require("pyarrow", "reading and writing tables")
pc: Any = require("pyarrow.compute", "reading and writing tables")

BATCH_BYTES = 2**21
_MANY_COLUMNS = 1024  # a loop over more takes longer than their values do
_EXTENSION = b"ARROW:extension:name"


class Table(Container):
    """A picklable recipe. Its rows lie in groups, each of which is read from its start."""

    is_table = is_recipe = True
    paused_bytes = cursors.PAUSED_BYTES  # for readers that are kept between ranges
    unnamed_index: tuple[str, ...] = ()  # the names given to first columns that had none

    def __init__(self, schema: Any, sizes: Sequence[int]) -> None:
        if len(set(schema.names)) < len(schema):
            twice = Counter(schema.names).most_common(1)[0][0]
            raise InputError(f"{self} has two columns named {twice!r}; rename one")
        self.schema, self.starts = schema, [0, *itertools.accumulate(sizes)]
        self.n_rows, self._key = self.starts[-1], uuid.uuid4().hex
        self.stamp = self.location.stamp() if self.location else ""

    @abstractmethod
    def batches(self, group: int, columns: Sequence[str]) -> Iterator[Any]:
        """Record batches of about `BATCH_BYTES`."""

    @abstractmethod
    def row_bytes(self, columns: Sequence[str]) -> float:
        """Roughly, once they are decoded."""

    def batch_rows(self, columns: Sequence[str]) -> int:
        return max(1, int(BATCH_BYTES / max(1.0, self.row_bytes(columns))))

    def piece_rows(self, column: str) -> int:
        """How many values of a label to hold at a time, wherever its longest lie."""
        return self.batch_rows([column])

    def label_bytes(self, column: str) -> int:
        """What reading a label holds beside its pieces, where that is more than usual."""
        return 0

    def read(self, columns: Sequence[str], rows: Span) -> Iterator[tuple[Span, Any]]:
        """These rows in record batches, each with its place among them."""
        with self._reading():
            done = 0
            for group, own, _ in boxes.parts(rows, self.starts):
                key, size = (
                    (self._key, group, *columns),
                    self.starts[group + 1] - self.starts[group],
                )
                for batch in cursors.read_range(
                    key, partial(self.batches, group, columns), size, own
                ):
                    yield Span(done, done + len(batch)), batch
                    done += len(batch)

    def _reading(self) -> AbstractContextManager[None]:
        return self.location.reading() if self.location else nullcontext()

    def numbers(self, columns: Sequence[str], rows: Span, out: Array) -> None:
        """Fill `out` with these columns, side by side. A null is NaN."""
        for own, batch in self.read(columns, rows):
            target = out[own.slice]
            if batch.num_columns > _MANY_COLUMNS:
                with suppress(pa.ArrowTypeError):  # it takes no truths and no decimals
                    for some in Span(0, own.size).split(max(1, BATCH_BYTES // target[0].nbytes)):
                        target[some.slice] = batch[some.slice].to_tensor(null_to_nan=True)
                    continue
            for place in range(batch.num_columns):
                target[:, place] = _floats(batch.column(place))

    def head(self, columns: Sequence[str], most: int) -> Array:
        """The numbers in some first rows, of a table that has rows. No reader is kept."""
        with self._reading():
            group, _, _ = next(boxes.parts(Span(0, self.n_rows), self.starts))
            batch = next(self.batches(group, columns)).slice(0, most)
        return np.column_stack([*map(_floats, batch.columns)]).astype(FLOAT64)

    def type_of(self, column: str) -> Any:
        kind = self.schema.field(column).type
        kind = getattr(kind, "storage_type", kind)
        return kind.value_type if pa.types.is_dictionary(kind) else kind

    def is_number(self, column: str) -> bool:
        """Truths count. A type of its own, such as pandas' periods, only stores itself as one."""
        field = self.schema.field(column)
        is_own = hasattr(field.type, "storage_type") or _EXTENSION in (field.metadata or ())
        return not is_own and _number_type(self.type_of(column)) is not None

    def is_vector(self, column: str) -> bool:
        """Whether it has lists of numbers, or lists of such lists."""
        kind = self.type_of(column)
        innermost = _innermost(kind)
        return _is_list(kind) and innermost != pa.bool_() and _number_type(innermost) is not None

    def width(self, column: str) -> int:
        """The count of numbers in the first list that has any."""
        kind = self.type_of(column)
        if pa.types.is_fixed_size_list(kind) and not _is_list(kind.value_type):
            return int(kind.list_size)
        for _, batch in self.read([column], Span(0, self.n_rows)):
            if (lengths := _flattened(_stored(batch.column(0)))[0]).any():
                return int(lengths[lengths > 0][0])
        return 0

    def logical_order(self, column: str) -> Indices | None:
        """Where a tensor is stored with its axes permuted, the stored place of each value."""
        kind = self.schema.field(column).type
        if not (permutation := getattr(kind, "permutation", None)):
            return None
        return np.arange(math.prod(kind.shape)).reshape(kind.shape).transpose(permutation).ravel()

    def may_be_whole(self, column: str) -> bool:
        return bool(pa.types.is_integer(_innermost(self.type_of(column))))

    # A text table declares no types, and so has more to say about its columns.

    def has_codes(self, column: str) -> bool:
        """Whether its numbers have zeros in front, or more digits than a float keeps."""
        return False

    def problem(self, column: str) -> str:
        """Why a column of text may be meant as numbers, and how to read it so."""
        return ""

    def named_totals(self) -> dict[str, str]:
        """For each column that calls a row a total or an average, the word."""
        return {}

    def ends_with_sums(self, columns: Sequence[str]) -> bool:
        return False

    def with_labels(self, labels: Sequence[str], computed_with: Collection[str]) -> Self:
        """The table with the types that these columns have as labels."""
        return self

    def has_spelling(self, column: str) -> bool:
        """Whether it has numbers or times whose text could go into a CSV file as it is."""
        return False

    def as_text(self, column: str) -> Self:
        """A table that has this column as it was written, if it was written as text."""
        return self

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
            dtype = _number_type(_innermost(self.type_of(name)))
            return Node(name, {}, (self.n_rows, self.width(name)), dtype)
        return Node(name, {}, (self.n_rows,), _number_type(self.type_of(name)) or np.dtype(object))

    def children(self, group: str) -> list[str]:
        return [] if group else [*self.schema.names]

    def column(self, name: str, rows: Span) -> Any:
        """Some rows of one column, as Arrow's chunked array."""
        pieces = [batch.column(0) for _, batch in self.read([name], rows)]
        return pa.chunked_array(pieces, self.schema.field(name).type)

    def _values(self, name: str, index: tuple[slice, ...]) -> Any:
        rows = Span(*(index or [slice(None)])[0].indices(self.n_rows)[:2])
        return self.column(name, rows).to_numpy()

    def array(self, name: str, order: Indices | None = None) -> StoredArray:
        """`order` rearranges the values of each list."""
        node = self.array_node(name)
        return replace(self._array([name], node.shape or (), node.dtype or FLOAT64), order=order)

    def matrix(self, columns: Sequence[str]) -> StoredArray:
        """Columns of numbers, side by side."""
        dtype = np.result_type(*{_number_type(self.type_of(name)) or FLOAT64 for name in columns})
        return self._array(columns, (self.n_rows, len(columns)), dtype)

    def _array(self, columns: Sequence[str], shape: tuple[int, ...], dtype: DType) -> "_Numbers":
        batch, group = self.batch_rows(columns), next(filter(None, self.starts), 1)
        return _Numbers(
            shape=shape,
            dtype=dtype,
            chunks=(group if group <= 4 * batch else 1, *(max(1, n) for n in shape[1:])),
            seams=tuple(self.starts[:-1]),
            is_from_integers=any(map(self.may_be_whole, columns)),
            rate=arrays.read_rate(self.location, compressed=True),
            scratch_bytes=self.paused_bytes + self.reading_bytes(columns),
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
    order: Indices | None = None

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        is_vector = self.table.is_vector(self.columns[0])

        def read(box: Box, out: Array) -> None:
            across = box[1].slice if box[1:] else slice(None)
            if not is_vector:
                self.table.numbers(self.columns[across], box[0], out.reshape(box[0].size, -1))
                return
            for own, batch in self.table.read(self.columns, box[0]):
                rows = own.shifted(box[0].start)
                self._fill(out[own.slice], _stored(batch.column(0)), rows, across)

        yield read

    def _fill(self, target: Array, lists: Any, rows: Span, across: slice) -> None:
        (lengths, numbers), width = _flattened(lists), self.shape[1]
        if (odd := np.flatnonzero((lengths != width) & (lengths > 0))).size:
            raise InputError(
                f"{self.table}, row {rows.start + odd[0]} has a list of {lengths[odd[0]]:,} values "
                f"in {self.columns[0]}, where the first has {width:,}; all must be of one length. "
                "If that column is a label, name it in --labels"
            )
        wanted = across if self.order is None else self.order[across]
        values = _floats(numbers).reshape(-1, width)[:, wanted]
        if len(values) == len(target):
            target[...] = values
        else:
            target[...], target[lengths > 0] = np.nan, values


def sizes_of(batch: Any) -> dict[str, float]:
    """The bytes of each column in one row, once any codes are looked up."""
    values = (getattr(column, "dictionary", column) for column in batch.columns)
    pairs = zip(batch.schema.names, values, strict=True)
    return {name: each.nbytes / max(1, len(each)) for name, each in pairs}


def _number_type(kind: Any) -> DType | None:
    """Integers are read as floats, since any may be null."""
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    if pa.types.is_boolean(kind):
        return FLOAT32
    if pa.types.is_integer(kind):
        return FLOAT32 if kind.byte_width <= 2 else FLOAT64
    return FLOAT64 if pa.types.is_decimal(kind) else None


def _stored(column: Any) -> Any:
    return getattr(column, "storage", column)


def _is_list(kind: Any) -> bool:
    lists = pa.ListType, pa.LargeListType, pa.FixedSizeListType
    views = pa.ListViewType, pa.LargeListViewType
    return isinstance(kind, lists + views) and not pa.types.is_map(kind)


def _innermost(kind: Any) -> Any:
    return _innermost(kind.value_type) if _is_list(kind) else kind


def _flattened(lists: Any) -> tuple[Array, Any]:
    """How many numbers each row has, at any depth, and all of them in order."""
    lengths, values = _lengths(lists), lists.flatten()
    if not _is_list(values.type):
        return lengths, values
    inner, values = _flattened(values)
    ends = np.append(0, np.cumsum(inner))[np.append(0, np.cumsum(lengths))]
    return np.diff(ends), values


def _lengths(lists: Any) -> Array:
    if pa.types.is_fixed_size_list(lists.type) and not lists.null_count:
        return np.full(len(lists), lists.type.list_size)
    return np.asarray(pc.list_value_length(lists).fill_null(0))


def _floats(column: Any) -> Array:
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        column = column.cast(pa.float64(), safe=False)
    return np.asarray(column.to_numpy(zero_copy_only=False))
