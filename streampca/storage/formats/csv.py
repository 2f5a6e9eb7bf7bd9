"""CSV and TSV, also gzipped. pyarrow parses them, once, into batches in the scratch folder."""

import codecs
import csv
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from streampca.errors import InputError, require
from streampca.storage.files.location import Location
from streampca.storage.files.spool import Spool
from streampca.storage.formats.arrow import Batches
from streampca.storage.formats.table import pa, pc

_HEAD_LINES, _HEAD_BYTES = 40, 2**24
_NULLS = "", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan"
_NUMBER = r"(?i)[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)"
# What a person would call a number: 1,5 or 1 200 or 12% or (3.10).
_NUMERAL = r"^[^\pL\d]{0,3}\d[\d.,'’\pZ]*([eE][+-]?\d+)?[^\pL\d]{0,2}$"
_DATE = r"^\d\d?\.\d\d?\.\d{2,4}$"


class _Dialect(NamedTuple):
    """How a file's first lines say that it is laid out."""

    delimiter: str
    names: list[str]
    skipped: int  # lines above the data
    line_bytes: int
    notices: tuple[str, ...]


class CsvTable(Batches):
    """A column holds integers, numbers or times if all its cells do, and otherwise text."""

    format = "CSV"
    location: Location

    def __init__(self, location: Location, spool: Spool | None = None) -> None:
        self.location = location
        try:
            with self._source() as source:
                text = codecs.getincrementaldecoder("utf-8-sig")().decode(source.read(_HEAD_BYTES))
            dialect = _dialect(text, str(location))
            self._columns = [_Column(name) for name in dialect.names]
            super().__init__(self._parsed(dialect), self._schema, spool or Spool())
        except UnicodeError:
            raise InputError(f"{location} is not UTF-8 text; save it with that encoding") from None
        except (pa.ArrowInvalid, csv.Error) as error:
            raise InputError(
                f"cannot read {location} as a table in UTF-8: {error!s:.300}"
            ) from None
        self.notices = dialect.notices
        summed = [each for each in self._columns if each.last and self.is_number(each.name)]
        is_total = (math.isclose(each.total, 2 * each.last, rel_tol=1e-4) for each in summed)
        if self.n_rows > 3 and summed[1:] and all(is_total):
            raise InputError(
                f"the last row of {location} holds the totals of the others; remove it"
            )
        self.doubts = {each.name: doubt for each in self._columns if (doubt := each.doubt())}

    @contextmanager
    def _source(self) -> Iterator[Any]:
        with self.location.open() as file:
            is_gzipped = file.read(2) == b"\x1f\x8b"
            file.seek(0)
            yield pa.input_stream(file, "gzip" if is_gzipped else None)

    def _schema(self) -> Any:
        """A separator at the end of each line makes no column."""
        used = (each for each in self._columns if each.types or not each.name.startswith("column "))
        return pa.schema([(each.name, each.type()) for each in used])

    def _parsed(self, dialect: _Dialect) -> Iterator[Any]:
        parser, names, done = require("pyarrow.csv", "reading tables"), dialect.names, 0
        block = max(2**20, 256 * dialect.line_bytes)
        reading = parser.ReadOptions(
            use_threads=False, block_size=block, skip_rows=dialect.skipped, column_names=names
        )
        parsing = parser.ParseOptions(
            delimiter=dialect.delimiter,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(" \t,;\x1a") else "skip",
        )
        as_text = parser.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        with self._source() as source:
            for batch in parser.open_csv(source, reading, parsing, as_text):
                cells = [pc.utf8_trim_whitespace(column) for column in batch.columns]
                is_filled = np.any([pc.binary_length(column).to_numpy() > 0 for column in cells], 0)
                cells = cells if is_filled.all() else [column.filter(is_filled) for column in cells]
                typed = [
                    each.typed(own, done) for each, own in zip(self._columns, cells, strict=True)
                ]
                done += len(cells[0])
                yield pa.RecordBatch.from_arrays(typed, names)


class _Column:
    """What one column has turned out to hold so far."""

    def __init__(self, name: str) -> None:
        self.name, self.types = name, set[Any]()
        self._values = self._numerals = 0
        self._stray, self._has_negatives = "", False
        self.total = self.last = 0.0

    def typed(self, cells: Any, first_row: int) -> Any:
        known = pc.if_else(pc.is_in(cells, pa.array(_NULLS)), None, cells)
        if not (count := len(known) - known.null_count):
            return known
        self._values += count
        # Zeros in front mark a code, which would not survive as a number.
        is_code = pc.any(pc.match_substring_regex(known, r"^0\d+$")).as_py()
        for kind in () if is_code or pa.string() in self.types else _TYPES:
            with suppress(pa.ArrowInvalid):
                values = known.cast(kind)
                self.types.add(kind)
                if not pa.types.is_temporal(kind):
                    self._numerals += count
                    self._has_negatives |= kind == pa.int64() and pc.min(values).as_py() < 0
                    self.total += pc.sum(values.cast(pa.float64(), safe=False)).as_py()
                    self.last = values[-1].as_py() or 0.0
                return values
        self.types.add(pa.string())
        is_numeral, is_date = (pc.match_substring_regex(known, form) for form in (_NUMERAL, _DATE))
        self._numerals += pc.sum(pc.and_not(is_numeral, is_date)).as_py()
        is_number = pc.match_substring_regex(known, f"^(?:{_NUMBER})$")
        if not self._stray and (row := pc.index(is_number, False).as_py()) >= 0:
            self._stray = f"{known[row].as_py()!r} in row {first_row + row} (counting from 0)"
        return pc.if_else(pc.equal(cells, ""), None, cells)

    def type(self) -> Any:
        if self.types - {pa.int64()} == {pa.uint64()} and not self._has_negatives:
            return pa.uint64()  # such as hashes, which would not survive as floats
        if self.types <= {pa.int64(), pa.uint64(), pa.float64()}:
            return pa.int64() if self.types == {pa.int64()} else pa.float64()
        return next(iter(self.types)) if len(self.types) == 1 else pa.string()

    def doubt(self) -> str:
        if self.type() != pa.string() or 2 * self._numerals < self._values:
            return ""
        if not self._stray:
            return "has numbers with zeros in front, as codes have"
        comma = "; decimal commas and separators of thousands are not read" * ("," in self._stray)
        return f"looks like numbers, but has {self._stray}{comma}"


_TYPES = (
    *(pa.int64(), pa.uint64(), pa.float64()),
    *(pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC")),
    *(pa.timestamp("ns"), pa.timestamp("ns", "UTC")),
)


def _dialect(text: str, label: str) -> _Dialect:
    """The separator is the one that cuts most lines into equally many cells."""
    lines = re.split(r"\r\n|\r|\n", text, maxsplit=_HEAD_LINES)[:_HEAD_LINES]
    if "\0" in lines[0]:
        raise UnicodeError

    def cut(delimiter: str) -> tuple[int, int, str]:
        rows = [row for row in csv.reader(lines, delimiter=delimiter) if any(map(str.strip, row))]
        width, count = [*Counter(map(len, rows[::-1])).most_common(1), (0, 0)][0]
        return count * (width > 1), width, delimiter

    _, width, delimiter = max(map(cut, "\t;|,"), key=lambda found: found[0])
    reader = csv.reader((line + "\n" for line in lines), delimiter=delimiter)
    rows = [([cell.strip() for cell in row], reader.line_num) for row in reader]
    rows = [(cells, line) for cells, line in rows if any(cells)]
    # A title has fewer cells than the table, or fills just its first. R leaves out the first name.
    while rows[1:] and (
        len(rows[0][0]) < width - (width > 2) or (width > 2 and not any(rows[0][0][1:]))
    ):
        del rows[0]
    if not rows:
        raise InputError(f"{label} is empty")
    (first, line), below = rows[0], [cells for cells, _ in rows[1:] if len(cells) == width]
    first = [""] * (width - len(first)) + first
    size, notices = max(map(len, lines)), tuple[str, ...]()
    if not _has_names(first, below):
        is_header = _is_scale(first) and not any(map(_is_scale, below[:1]))
        taken = "a header" if is_header else "data"
        notices = (f"the first row of {label} has numbers, and is taken for {taken}",)
        if not is_header:
            numbered = [f"column {at}" for at in range(width)]
            return _Dialect(delimiter, numbered, line - 1, size, notices)
    names = [name or ("index" if at == 0 else f"column {at}") for at, name in enumerate(first)]
    return _Dialect(delimiter, names, line, size, notices)


def _has_names(first: list[str], below: list[list[str]]) -> bool:
    """Whether it has a word where numbers follow, or no number at all."""

    def is_number(cell: str) -> bool:
        return bool(re.fullmatch(_NUMBER, cell.replace(",", ".")))

    numeric = [any(map(is_number, cells)) for cells in zip(*below, strict=True)]
    words = [cell not in _NULLS and not is_number(cell) for cell in first]
    pairs = zip(words, numeric, strict=False)
    return not any(map(is_number, first)) or any(itertools.starmap(min, pairs))


def _is_scale(cells: list[str]) -> bool:
    """Numbers in order, such as wavelengths or pandas' 0, 1, 2."""
    steps = np.diff([float(cell) for cell in cells if re.fullmatch(_NUMBER, cell)])
    is_counting = [cell for cell in cells if cell] == [*map(str, range(len(steps) + 1))]
    return is_counting or (len(steps) >= 7 and bool((steps > 0).all() or (steps < 0).all()))
