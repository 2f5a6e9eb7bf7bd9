"""Which columns of a table are its features, and the doubts about them."""

import fnmatch
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from streampca.data import naming
from streampca.data.reading import Reading
from streampca.doubts import doubt
from streampca.errors import InputError, OptionError
from streampca.read.formats import identifiers
from streampca.read.formats.table import Table, pa
from streampca.types import Array, Span

_SCORE = re.compile(r"PC\d+")
_HEAD_ROWS, _HEAD_COLUMNS = 256, 16
_PIECE_ROWS = 2**16
_LISTED = 5


def feature_columns(
    table: Table, reading: Reading, fallback: Reading, declared: Collection[str]
) -> list[str]:
    """`declared` are the columns that the file itself marks as labels."""
    names = dict.fromkeys(table.schema.names)
    is_remembered = bool(fallback.dataset or fallback.feature_names or fallback.labels)
    labels = {*_matching(table, reading.labels, names, must_match=not is_remembered)}
    if asked := reading.dataset or (fallback.dataset in names and fallback.dataset):
        parts = [asked] if asked in names else [name.strip() for name in asked.split(",")]
        if not is_remembered and (both := labels.intersection(parts)):
            raise OptionError(f"column {min(both)} is named as a feature and as a label")
        columns = [n for n in _matching(table, parts, names) if n not in labels or n in parts]
    else:
        columns = [name for name in fallback.feature_names if name in names]
    for name in columns:
        _check_numbers(table, name, may_be_lists=len(columns) == 1)
    if not columns:
        labels |= {*reading.label_names, *declared}
        columns = _found(table, [name for name in names if name not in labels], reading)
    return [*dict.fromkeys(columns)]


def _matching(
    table: Table, patterns: Iterable[str], names: Collection[str], must_match: bool = True
) -> Iterator[str]:
    """A name that occurs as it is written is no pattern."""
    for pattern in patterns:
        found = [pattern] if pattern in names else fnmatch.filter(names, pattern)
        if must_match and not found:
            raise InputError(f"{table} has no column {pattern!r}; {naming.hint(pattern, names)}")
        yield from found


def _check_numbers(table: Table, name: str, may_be_lists: bool) -> None:
    is_empty = table.type_of(name) == pa.null()
    if not (is_empty or table.is_number(name) or (may_be_lists and table.is_vector(name))):
        problem = table.problem(name) or f"holds {table.schema.field(name).type}; PCA needs numbers"
        raise InputError(f"column {name} of {table} {problem}")


def _found(table: Table, free: list[str], reading: Reading) -> list[str]:
    """The one column of lists, or else the columns of numbers."""
    if len(vectors := [*filter(table.is_vector, free)]) > 1:
        listed = ", ".join(vectors)
        raise InputError(f"{table} has several columns of lists; choose with --dataset: {listed}")
    if vectors:
        return vectors
    for name in free:
        if problem := table.problem(name):
            remedy = _as_labels(reading, [name])
            raise InputError(f"column {name} of {table} {problem}. If it is a label, {remedy}")
    if not (columns := [*filter(table.is_number, free)]):
        listed = ", ".join(table.schema.names[:12])
        raise InputError(f"{table} has no column of numbers, among {listed:.300}")
    if "identifiers" not in reading.accept and (reasons := _identifiers(table, columns)):
        (name, reason), *others = reasons.items()
        more = f", and {len(others):,} more may be labels too" if others else ""
        remedy = f"to leave it out, {_as_labels(reading, [*reasons])}"
        doubt("identifiers", reading.accept, f"column {name} of {table} {reason}{more}", remedy)
    return columns


def _as_labels(reading: Reading, names: Sequence[str]) -> str:
    listed = shlex.quote(",".join(names[:_LISTED]))
    return f"add {listed} to the labels" if reading.labels else f"use --labels {listed}"


def _identifiers(table: Table, columns: list[str]) -> dict[str, str]:
    """The columns of whole numbers that may not be measurements, each with the reason."""
    whole = [*filter(table.may_be_whole, columns)]
    found = {
        n: "has zeros in front or very long numbers, as codes do"
        for n in whole
        if table.has_codes(n)
    }
    named = [
        n for n in filter(identifiers.is_named_as_one, columns) if table.type_of(n) != pa.bool_()
    ]
    suspects = [*dict.fromkeys(named + identifiers.outermost(whole))]
    for some in Span(0, len(suspects) if table.n_rows else 0).split(_HEAD_COLUMNS):
        head = table.head(suspects[some.slice], _HEAD_ROWS)
        for name, values in zip(suspects[some.slice], head.T, strict=True):
            known = values[np.isfinite(values)]
            if not known.size or (known % 1).any():
                continue
            if name in named:
                found.setdefault(name, "is named like an identifier, a class or a date")
            elif (np.diff(values) >= 0).all() and identifiers.only_rises(_pieces(table, name)):
                found.setdefault(name, "only ever rises, as an identifier or a date does")
    return {name: found[name] for name in columns if name in found}


def _pieces(table: Table, name: str) -> Iterator[Array]:
    for rows in Span(0, table.n_rows).split(_PIECE_ROWS):
        table.numbers([name], rows, values := np.empty((rows.size, 1)))
        yield values


def check_totals(table: Table, columns: list[str], reading: Reading) -> None:
    """A spreadsheet's sums and averages are no samples. A label that is selected on is known."""
    if all(map(_SCORE.fullmatch, columns)):  # scores have the rows that their job accepted
        return
    named = table.named_totals()
    for name, word in named.items():
        if name not in reading.label_names and name not in columns:
            remedy = "remove such rows"
            if not reading.label_names:
                remedy += f", or leave them out with --select {shlex.quote(f'{name}!={word}')}"
            problem = f"{table} has a row called {word!r}, which may hold totals and be no sample"
            doubt("totals", reading.accept, problem, remedy)
    if not named and table.ends_with_sums(columns):
        problem = f"the last row of {table} holds the totals of the others"
        doubt("totals", reading.accept, problem, "remove it")
