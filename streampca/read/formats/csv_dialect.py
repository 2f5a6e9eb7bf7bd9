"""How a text table is written: what --csv says, and for the rest what its first lines show."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.errors import InputError, require
from streampca.read.formats.csv_header import Row, find_header
from streampca.read.formats.csv_settings import CsvSettings

GAPS = "", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "<NA>", "NaT"
NUMBER = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?)$"

_HEAD_LINES, _HEAD_CHARACTERS, _LEAST_LINES = 200, 2**19, 8
_SNIFFED_LINES, _SNIFFED_CHARACTERS = 20, 2000
_JUDGED_COLUMNS = 200
_GROUPED = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # a fraction, or thousands
_BOTH_SIGNS = re.compile(r"[+-]?[1-9]\d{0,2}([.,\s’'])\d{3}(?:\1\d{3})*(?!\1)([.,])\d+")


@dataclass(frozen=True)
class Dialect:
    """All that is needed to read the rows."""

    delimiter: str
    quote: str
    decimal: str
    thousands: str
    gaps: tuple[str, ...]
    names: list[str]
    n_index: int  # the first columns, if they have no names
    skipped: int  # lines above the data
    is_padded: bool  # with spaces that line the cells up, and are not part of them
    has_row_names: bool


def find_dialect(file: Iterable[str], given: CsvSettings, label: str, asks: bool) -> Dialect:
    """Unless it `asks`, a first row that may be a header or data is data."""
    skipped = given.skip or 0
    lines = _head(itertools.islice(file, skipped, None), given.comment)
    if any("\0" in line for line in lines):
        raise UnicodeError
    quote = '"' if given.quote is None else given.quote
    delimiter = given.delimiter or _delimiter(lines, label)
    reader = read_rows(lines, delimiter, quote, is_strict=False)
    found = [([cell.strip() for cell in cells], cells, reader.line_num) for cells in reader]
    found = [row for row in found if any(row[0])]
    if not found:
        raise InputError(f"{label} is empty")
    judged = [cell for _, cells, _ in found[-_SNIFFED_LINES:] for cell in cells[:_JUDGED_COLUMNS]]
    bare = [*map(str.strip, judged)]
    decimal = given.decimal or _decimal(bare, delimiter, given.thousands, label)
    thousands = _thousands(bare, decimal) if given.thousands is None else given.thousands
    gaps = GAPS + given.na

    def number(cell: str) -> float:
        plain = re.sub(r"\s" if thousands == " " else re.escape(thousands), "", cell)
        plain = plain.replace(decimal, ".").replace("−", "-")
        return float(plain) if cell not in gaps and re.match(NUMBER, plain) else np.nan

    rows = [
        Row(cells, np.array([*map(number, cells[:_JUDGED_COLUMNS])]), gaps, skipped + end)
        for cells, _, end in found
    ]
    plain = [row for row in rows if not row.is_remark] or rows
    width = Counter(len(row.cells) for row in plain[::-1]).most_common(1)[0][0]
    header, skipped, below = find_header(rows, width, given, label, asks)
    is_padded = any(cell != cell.strip() and np.isfinite(number(cell.strip())) for cell in judged)
    has_row_names = any(row.words.any() for row in below)
    names = [name or f"column {at}" for at, name in enumerate(header or [""] * width)]
    n_index = next((at for at, name in enumerate(header) if name), 0)
    if n_index and "index" not in names:
        names[0] = "index"
    numbers = decimal, thousands, gaps
    return Dialect(delimiter, quote, *numbers, names, n_index, skipped, is_padded, has_row_names)


def read_rows(lines: Iterable[str], delimiter: str, quote: str, is_strict: bool = True) -> Any:
    """A reader of lists of cells. Between cells, a run of spaces counts as one."""
    return csv.reader(
        map(str.strip, lines) if delimiter == " " else lines,
        delimiter=delimiter,
        quotechar=quote or None,
        quoting=csv.QUOTE_MINIMAL if quote else csv.QUOTE_NONE,
        skipinitialspace=delimiter == " ",
        strict=is_strict,
    )


@contextmanager
def cells_of_any_length() -> Iterator[None]:
    """The csv module has one limit for the whole process."""
    limit = csv.field_size_limit(2**31 - 1)
    try:
        yield
    finally:
        csv.field_size_limit(limit)


def _head(file: Iterable[str], comment: str | None) -> list[str]:
    """The first lines, with comments made blank."""
    lines, size, counted = [], 0, 0
    for line in file:
        lines.append("\n" if comment and line.startswith(comment) else line)
        if lines[-1].strip() and not line.startswith("#"):
            size, counted = size + len(line), counted + 1
        if counted >= _HEAD_LINES or (size > _HEAD_CHARACTERS and counted >= _LEAST_LINES):
            break
    return lines


def _delimiter(lines: list[str], label: str) -> str:
    """The sniffer's time grows with its sample, which so has no long texts and no long lines."""
    text = re.sub(r'(?<![^\n\r,;\t| ])"(?:[^"]|"")*+"(?![^\n\r,;\t| ])', "x", "".join(lines))
    filled = [line for line in re.split("[\r\n]", text) if line.strip()]
    filled = [line for line in filled if not line.startswith("#")] or filled
    sample = [
        re.sub(r"[^,;\t|]{40,}", "x", line)[:_SNIFFED_CHARACTERS]
        for line in filled[-_SNIFFED_LINES:]
    ]
    signs = [sign for sign in ",;\t|" if 2 * sum(sign in line for line in sample) >= len(sample)]
    if not signs:
        return " " if " " in filled[-1].strip() else ","
    if len(signs) == 1 or not sample:
        return signs[0]
    sniffer = require("clevercsv", "reading text tables").Sniffer()
    if (found := sniffer.sniff("\n".join(sample), signs)) and found.delimiter:
        return str(found.delimiter)
    raise InputError(
        f"the cells of {label} could be parted by {' or '.join(map(repr, signs))}; say which with "
        "--csv delimiter=SIGN"
    )


def _thousands(cells: list[str], decimal: str) -> str:
    """Only a number with a fraction too, such as 1,200.5, shows which sign groups its digits."""
    for found in filter(None, map(_BOTH_SIGNS.fullmatch, cells)):
        if found[2] == decimal:
            return " " if found[1].isspace() else found[1]
    return ""


def _decimal(cells: list[str], delimiter: str, thousands: str | None, label: str) -> str:
    """The sign that most fractions have. The delimiter suggests one: a semicolon, the comma."""
    if thousands in (".", ","):
        return "," if thousands == "." else "."
    fractions = [cell for cell in cells if re.fullmatch(r"(?i)[+-]?\d*[.,]\d+(e[+-]?\d+)?", cell)]
    certain = Counter("," if "," in c else "." for c in fractions if not re.fullmatch(_GROUPED, c))
    certain.update(found[2] for found in map(_BOTH_SIGNS.fullmatch, cells) if found)
    if certain:
        return "." if delimiter == "," and certain["."] else certain.most_common(1)[0][0]
    if delimiter != ";":
        return "."
    if example := next((cell for cell in fractions if "." in cell), None):
        raise InputError(
            f"{example} in {label} could be a fraction or thousands; say which with --csv "
            "decimal=. or --csv thousands=."
        )
    return ","
