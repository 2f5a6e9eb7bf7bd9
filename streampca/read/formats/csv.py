"""Text tables. They are parsed once, into blocks of numbers and of text in the scratch folder."""

import copy
import csv
import itertools
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import IO, Any, Self

import numpy as np

from streampca.data import boxes
from streampca.data.reading import Reading
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.files.scratch import Scratch
from streampca.read.formats.arrow import decoded, encoded
from streampca.read.formats.csv_cells import Columns, among, matches, with_points
from streampca.read.formats.csv_dialect import NUMBER, cells_of_any_length, find_dialect, read_rows
from streampca.read.formats.csv_settings import CsvSettings
from streampca.read.formats.table import Table, pa, pc
from streampca.types import Array, Indices, Span

_BLOCK_CHARACTERS = 2**18
_INTEGER = r"^(0|-?[1-9]\d*)$"
_SHORTEST = r"^-?(0|[1-9]\d{0,14})(\.(0|\d{0,20}[1-9]))?([eE][+-]\d+)?$"  # as floats are printed
_TIMES = pa.date32(), *(pa.timestamp(u, zone) for u in ("us", "ns") for zone in (None, "UTC"))


class CsvTable(Table):
    """A column holds numbers or truths if all its cells do, and otherwise text."""

    format, paused_bytes = "CSV", 0  # any block can be read at once
    location: Location

    def __init__(self, location: Location, scratch: Scratch, reading: Reading) -> None:
        self.location, self._given = location, CsvSettings.of(reading.csv)
        self._is_by_position = reading.is_by_position
        self._numbers, self._texts, self._text_bytes = list[Any](), list[Any](), list[int]()
        try:
            with cells_of_any_length():
                self._parse(scratch)
        except UnicodeError:
            encoding = self._given.encoding.removesuffix("-sig").upper()
            raise InputError(
                f"{location} is not {encoding} text; name its encoding, as in --csv "
                "encoding=cp1252 or --csv encoding=utf-16"
            ) from None
        names, found = self._dialect.names, self._columns
        kinds = np.select(
            [found.filled == 0, found.numbers == found.filled, found.truths == found.filled],
            [0, 1, 2],
            3,
        )
        types = pa.null(), pa.float64(), pa.bool_(), pa.string()
        # A delimiter at the end of each line makes no column.
        used = [at for at, name in enumerate(names) if kinds[at] or name != f"column {at}"]
        schema = pa.schema([(names[at], types[kinds[at]]) for at in used])
        super().__init__(schema, [block.shape[0] for block in self._numbers])
        self.unnamed_index = tuple(names[: self._dialect.n_index])
        self._places = {names[at]: at for at in used}

    def _parse(self, scratch: Scratch) -> None:
        with self.location.open_text(self._given.encoding) as file:
            self._dialect = find_dialect(
                file, self._given, str(self), asks=not self._is_by_position
            )
        self._columns = Columns(self._dialect)
        with self.location.open_text(self._given.encoding) as file:
            for cells in self._blocks(file):
                self._numbers.append(scratch.keep(self._columns.add(cells)))
                self._texts.append(scratch.keep(encoded(pa.record_batch({"cells": cells}))))
                self._text_bytes.append(cells.nbytes)
        pa.default_memory_pool().release_unused()

    def _blocks(self, file: IO[str]) -> Iterator[Any]:
        """The cells of whole rows, row after row."""
        dialect, width = self._dialect, len(self._dialect.names)
        done = sum(1 for _ in itertools.islice(file, dialect.skipped))
        # Where rows have no names, only its place says which sample a row is.
        keeps_empty_rows, waiting = not (dialect.has_row_names or self._is_by_position), 0
        while lines := file.readlines(_BLOCK_CHARACTERS):
            rows, starts = self._split(lines, file, done)
            fits = pc.list_value_length(rows).to_numpy() == width
            joined = pc.binary_join(rows, "")
            is_blank = matches(joined, r"^[\s\x1a]*$")
            is_remark = matches(joined, "^#") if self._given.comment is None else False
            if (uneven := np.flatnonzero(~(fits | is_blank | is_remark))).size:
                raise self._uneven(rows[uneven[0]].as_py(), done + starts[uneven[0]])
            done += len(lines)
            is_kept = fits & (keeps_empty_rows | ~is_blank)
            filled = np.flatnonzero(fits & ~is_blank)
            end = filled[-1] + 1 if filled.size else 0
            if end:  # empty rows count only once a row follows them
                for span in Span(0, waiting).split(max(1, _BLOCK_CHARACTERS // width)):
                    yield pa.repeat("", span.size * width)
                yield rows[:end].filter(is_kept[:end]).flatten()
                waiting = 0
            waiting += int(is_kept[end:].sum())

    def _split(self, lines: list[str], file: IO[str], done: int) -> tuple[Any, Sequence[int]]:
        """Lists of cells, and the line that each begins on. An open quote adds to `lines`."""
        dialect, comment = self._dialect, self._given.comment
        if comment:
            lines[:] = ["\n" if line.startswith(comment) else line for line in lines]
        if dialect.delimiter != " " and not (dialect.quote and dialect.quote in "".join(lines)):
            bare = pc.utf8_rtrim(pa.array(lines, pa.string()), "\r\n")
            return pc.split_pattern(bare, dialect.delimiter), range(len(lines))

        def continued() -> Iterator[str]:
            yield from lines[:count]
            for line in iter(file.readline, ""):
                lines.append(line)
                yield line

        count, rows, starts = len(lines), [], []
        reader = read_rows(continued(), dialect.delimiter, dialect.quote)
        while (start := reader.line_num) < count:
            try:
                rows.append(next(reader))
            except csv.Error:
                raise self._misquoted(done + start) from None
            starts.append(start)
            if reader.line_num > start + 1 and self._are_rows(lines[start : reader.line_num]):
                raise self._misquoted(done + start)
        return pa.array(rows, pa.list_(pa.string())), starts

    def _are_rows(self, lines: list[str]) -> bool:
        """Whether lines that quotes join into one row would each be a row without them."""
        return self._given.quote is None and all(
            len(cells) == len(self._dialect.names) and any(re.match(NUMBER, c) for c in cells)
            for cells in read_rows(lines, self._dialect.delimiter, "")
        )

    def _misquoted(self, line: int) -> InputError:
        return InputError(
            f"a quote in line {line + 1:,} of {self} does not close at the end of its cell; if "
            "quotes are part of the text, use --csv quote=none, and if cells are not parted by "
            f"{self._dialect.delimiter!r}, --csv delimiter=SIGN"
        )

    def _uneven(self, cells: list[str], line: int) -> InputError:
        delimiter = self._dialect.delimiter
        return InputError(
            f"line {line + 1:,} of {self} has {len(cells):,} cells parted by {delimiter!r}, where "
            f"the table has {len(self._dialect.names):,}: {delimiter.join(cells)!r:.80}. Mend it, "
            "or say how the file is written with --csv delimiter=SIGN, skip=LINES or comment=START"
        )

    def may_be_whole(self, column: str) -> bool:
        is_float = self.type_of(column) == pa.float64()
        return is_float and not self._columns.has_fractions[self._places[column]]

    def has_codes(self, column: str) -> bool:
        return self.may_be_whole(column) and bool(self._columns.has_codes[self._places[column]])

    def problem(self, column: str) -> str:
        is_text = self.type_of(column) == pa.string()
        return self._columns.problem(self._places[column]) if is_text else ""

    def named_totals(self) -> dict[str, str]:
        return {self._dialect.names[at]: word for at, word in self._columns.named_totals().items()}

    def ends_with_sums(self, columns: Sequence[str]) -> bool:
        return self._columns.ends_with_sums([self._places[name] for name in columns])

    def row_bytes(self, columns: Sequence[str]) -> float:
        return 8 * len(columns)

    def piece_rows(self, column: str) -> int:
        """The longest rows decide."""
        sizes = np.array(self._text_bytes) / np.diff(self.starts)
        is_text = self.type_of(column) == pa.string()
        return max(1, int(2**23 / sizes.max(initial=1))) if is_text else self.batch_rows([column])

    def reading_bytes(self, columns: Sequence[str]) -> int:
        return 2 * 8 * len(self._dialect.names) * int(np.diff(self.starts).max(initial=0))

    def numbers(self, columns: Sequence[str], rows: Span, out: Array) -> None:
        places = np.array([self._places[name] for name in columns], np.intp)
        for group, own, place in boxes.parts(rows, self.starts):
            out[place.slice] = self._numbers[group][own.slice][:, places]

    def read(self, columns: Sequence[str], rows: Span) -> Iterator[tuple[Span, Any]]:
        for group, own, place in boxes.parts(rows, self.starts):
            yield place, next(self.batches(group, columns))[own.slice]

    def batches(self, group: int, columns: Sequence[str]) -> Iterator[Any]:
        yield pa.record_batch({name: self._column(group, name) for name in columns})

    def _column(self, group: int, name: str) -> Any:
        kind, place = self.type_of(name), self._places[name]
        if kind in (pa.float64(), pa.bool_()):
            values = np.array(self._numbers[group][:, place])
            return pa.array(values, mask=np.isnan(values)).cast(kind)
        cells = self._cells(group, np.array([place]))
        if kind == pa.null():
            return pa.nulls(len(cells))
        if kind == pa.string():
            cells = pc.utf8_trim_whitespace(cells) if self._dialect.is_padded else cells
            return pc.if_else(pc.equal(cells, ""), None, cells)
        return self._values_in(cells, pa.types.is_integer(kind)).cast(kind)

    def _cells(self, group: int, places: Indices) -> Any:
        """Column after column."""
        cells, width = decoded(self._texts[group]).column(0), len(self._dialect.names)
        return cells.take((places[:, None] + np.arange(0, len(cells), width)).ravel())

    def _values_in(self, cells: Any, are_numbers: bool) -> Any:
        """The cells without spaces around them, and with nulls for gaps."""
        cells = pc.utf8_trim_whitespace(cells)
        plain = with_points(cells, self._dialect) if are_numbers else cells
        return pc.if_else(among(cells, self._dialect.gaps), None, plain)

    def with_labels(self, labels: Sequence[str], computed_with: Collection[str]) -> Self:
        """A label is text unless a number or a time says all that its text does."""
        numeric = [name for name in labels if self.type_of(name) == pa.float64()]
        places = np.array([self._places[name] for name in numeric], np.intp)
        is_integer, is_shortest = np.ones((2, len(numeric)), bool)
        for group in range(len(self._texts) if numeric else 0):
            cells = self._values_in(self._cells(group, places), True).fill_null("0")
            is_integer &= matches(cells, _INTEGER).reshape(len(numeric), -1).all(axis=1)
            is_shortest &= matches(cells, _SHORTEST).reshape(len(numeric), -1).all(axis=1)
        types = {}
        for name, integer, shortest in zip(numeric, is_integer, is_shortest, strict=True):
            if integer and self.has_codes(name):
                types[name] = self._first_fit(name, pa.int64(), pa.uint64())
            elif integer:
                types[name] = pa.int64()
            elif not (shortest or (name in computed_with and self._is_spelled_one_way(name))):
                types[name] = pa.string()
        for name in labels:
            if self.type_of(name) == pa.string():
                types[name] = self._first_fit(name, *_TIMES)
            elif self.type_of(name) == pa.bool_():
                types[name] = pa.string()
        return self._retyped(types)

    def has_spelling(self, column: str) -> bool:
        kind, dialect = self.type_of(column), self._dialect
        is_plain = dialect.decimal == "." and not dialect.thousands
        return bool(pa.types.is_temporal(kind) or (kind == pa.float64() and is_plain))

    def as_text(self, column: str) -> Self:
        table = copy.copy(self)
        table.schema = pa.schema([(column, pa.string())])
        return table

    def _retyped(self, types: dict[str, Any]) -> Self:
        table = copy.copy(self)
        fields = [(field.name, types.get(field.name, field.type)) for field in self.schema]
        Table.__init__(table, pa.schema(fields), np.diff(self.starts).tolist())
        table.stamp = self.stamp
        return table

    def _first_fit(self, name: str, *kinds: Any) -> Any:
        """The first of these types that holds the whole column, or else text."""
        places = np.array([self._places[name]])
        for kind in kinds:
            with suppress(pa.ArrowInvalid):
                for group in range(len(self._texts)):
                    cells = self._cells(group, places)
                    self._values_in(cells, pa.types.is_integer(kind)).cast(kind)
                return kind
        return pa.string()

    def _is_spelled_one_way(self, name: str) -> bool:
        """Whether it has no codes, and no two cells such as 1.1 and 1.10 that are one number."""
        spellings: dict[float, str] = {}
        for group in range(len(self._texts)):
            cells = self._values_in(self._cells(group, np.array([self._places[name]])), True)
            for text in pc.unique(cells).drop_null().tolist():
                if spellings.setdefault(float(text), text) != text:
                    return False
            if len(spellings) > 2**16:  # so many are measurements
                break
        return not self.has_codes(name)
