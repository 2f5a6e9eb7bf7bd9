"""Tables: the features are one column of lists, or the columns of numbers; the rest are labels."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np

from streampca.errors import InputError
from streampca.options import Reading
from streampca.storage.files.location import Location
from streampca.storage.formats.boxes import Box
from streampca.storage.formats.places import Place
from streampca.storage.formats.table import Table, pa, pc
from streampca.storage.matrix import naming, times
from streampca.storage.matrix.axes import Axes, Coordinate
from streampca.storage.matrix.labels import PIECE, Label, Shown
from streampca.storage.matrix.samples import Member
from streampca.storage.matrix.source import Flattened
from streampca.types import Array, Span

_DIMS = ("sample",)
_IDENTIFIER = re.compile(
    r"(?i)(.*[_ .])?(id|idx|index|key|row|rownum|no|date|timestamp)|unnamed: 0|(?-i:.*[a-z]I[dD])"
)
_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_COUNTING_ROWS = 64


def table_member(
    table: Table, home: Place, reading: Reading, fallback: Reading
) -> tuple[Member, Axes]:
    if reading.sample_axes not in (None, (0,), _DIMS):
        raise InputError(f"the samples of {table} are its rows; leave out --sample-axes")
    implied = {n: _folder_label(t, table.n_rows) for n, t in _folders(table.location).items()}
    implied |= _range_labels(table)
    try:
        columns, notices = _feature_columns(table, reading, fallback, implied)
    except InputError:
        if table.n_rows or not table.schema.names:
            raise
        columns, notices = table.schema.names[:1], []  # without rows, its types mean nothing
    if is_vector := table.is_vector(columns[0]):
        array = table.array(columns[0])
        features = Axes(array.shape[1:], ("feature",))
    else:
        array, names = table.matrix(columns), Coordinate(("feature",), np.array(columns, object))
        features = Axes((len(columns),), names.dims, {"feature": names})
    chosen = set(columns)
    labels = {
        "index" if name == "__index_level_0__" else name: _label(table, name)
        for name in table.schema.names
        if name not in chosen
    }
    labels = implied | labels
    member = Member(
        Flattened(array, (0,)),
        (array,),
        Axes((table.n_rows,), _DIMS),
        (0,),
        home,
        location=table.location,
        dataset=columns[0] * is_vector,
        notices=(*table.notices, *notices),
        kind=str(table.attrs.get("streampca_kind", "")),
        find_labels=partial(dict, labels),
        columns=tuple(columns),
    )
    return member, features


def typed_alike(members: list[Member]) -> list[Member]:
    """A column of nulls, or a folder such as chr=1 beside chr=X, takes its type from the others."""
    labels = [dict(member.sample_labels()) for member in members]
    typed = [(n, c) for own in labels for n, c in own.items() if c.stored_type != pa.null()]
    models = dict(typed) | {name: label for name, label in typed if label.is_text}
    for member, own in zip(members, labels, strict=True):
        folders = _folders(member.location)
        for name in own.keys() & models.keys():
            if own[name].stored_type == pa.null():
                own[name] = models[name].blank(member.samples.size)
            elif name in folders and models[name].is_text and not own[name].is_text:
                own[name] = _constant(np.array(folders[name], object), member.samples.size)
    pairs = zip(members, labels, strict=True)
    return [replace(member, find_labels=partial(dict, own)) for member, own in pairs]


def _feature_columns(
    table: Table, reading: Reading, fallback: Reading, implied: Iterable[str]
) -> tuple[list[str], list[str]]:
    """With warnings, if they were not asked for by name."""
    names = dict.fromkeys(table.schema.names)
    if asked := reading.dataset or (fallback.dataset in names and fallback.dataset):
        columns = [asked] if asked in names else [name.strip() for name in asked.split(",")]
    else:
        columns = [name for name in fallback.feature_names if name in names]
    if columns:
        for name in columns:
            if name not in names:
                raise InputError(f"{table} has no column {name!r}; {naming.hint(name, names)}")
            if not (table.is_number(name) or (table.is_vector(name) and len(columns) == 1)):
                problem = table.doubts.get(name) or f"holds {table.type_of(name)}"
                raise InputError(f"column {name} of {table} {problem}; PCA needs numbers")
        return [*dict.fromkeys(columns)], []

    index = (name for name in _pandas(table, "index_columns") if isinstance(name, str))
    labels = {*reading.label_names, *index, *implied}
    free = [name for name in names if name not in labels]
    if len(vectors := [*filter(table.is_vector, free)]) > 1:
        listed = ", ".join(vectors)
        raise InputError(f"{table} has several columns of lists; choose with --dataset: {listed}")
    if vectors:
        return vectors, []
    for name in table.doubts.keys() & free:
        raise InputError(
            f"column {name} of {table} {table.doubts[name]}. Mend the file, or if that column is a "
            "label, name the features with --dataset a,b,c"
        )
    if not (columns := [*filter(table.is_number, free)]):
        raise InputError(f"{table} has no column of numbers, among {', '.join([*names][:12])}")
    return columns, [
        f"{name} in {table} looks like an identifier or a category, but counts as a feature; to "
        "leave it out, name the features with --dataset a,b,c"
        for name in _identifiers(table, columns)[:3]
    ]


def _identifiers(table: Table, columns: list[str]) -> list[str]:
    """By their name, by their type, or for counting the rows."""
    whole = [name for name in columns if pa.types.is_integer(table.type_of(name))][:16]
    rows = Span(0, min(table.n_rows, _COUNTING_ROWS) * (table.n_rows > 4))
    counting = [n for n in whole if rows.size and (np.diff(table.values(n, (rows,))) == 1).all()]
    marked = {c["name"] for c in _pandas(table, "columns") if c["pandas_type"] == "categorical"}
    return [n for n in columns if n in counting or n in marked or _IDENTIFIER.fullmatch(n)]


def _pandas(table: Table, key: str) -> list[Any]:
    return [*json.loads((table.schema.metadata or {}).get(b"pandas", b"{}")).get(key, ())]


def _label(table: Table, name: str) -> Label:
    kind, attrs = table.type_of(name), dict[str, str]()
    dtype: Any = object
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        unit = "days" if kind == pa.date32() else _UNITS[getattr(kind, "unit", "ms")]
        dtype, attrs = f"i{kind.byte_width}", times.since_1970(unit)
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        dtype = kind.to_pandas_dtype()
    read = partial(_read, table, name, np.dtype(dtype))
    stored = table.schema.field(name).type
    if pa.types.is_dictionary(stored):  # all the inputs' values may outnumber one's codes
        stored = pa.dictionary(pa.int32(), pa.string()) if _is_string(kind) else kind
    return Label(
        _DIMS,
        (table.n_rows,),
        np.dtype(dtype),
        read,
        attrs,
        may_have_gaps=True,
        find_piece=partial(_piece, table, name),
        stored_type=stored,
    )


def _piece(table: Table, name: str) -> int:
    return min(PIECE, table.batch_rows([name]))


def _is_string(kind: Any) -> bool:
    return "string" in str(kind) and not kind.num_fields


def _read(table: Table, name: str, dtype: np.dtype[Any], box: Box) -> Array:
    pieces = [batch.column(0) for _, batch in table.read([name], box[0])]
    column, kind = pa.chunked_array(pieces, table.schema.field(name).type), table.type_of(name)
    if pa.types.is_dictionary(column.type):  # pyarrow cannot look up polars' views of strings
        plain = pa.large_string() if _is_string(kind) else kind
        column = column.cast(pa.dictionary(pa.int32(), plain)).cast(plain)
    if dtype.kind != "O":
        own = column.cast(pa.from_numpy_dtype(dtype))
        values = (own.fill_null(pa.scalar(dtype.type(0))) if own.null_count else own).to_numpy()
    elif _is_string(column.type):
        values = column.cast(pa.large_string()).fill_null("").to_numpy()
    else:
        values = np.array([*map(Shown, column.to_pylist())], object)
        if pa.types.is_time64(kind):  # Python's times of day have no nanoseconds
            for shown, count in zip(values, column.cast(pa.int64()).to_pylist(), strict=True):
                shown.value = count
    if column.null_count:
        return np.ma.masked_array(values, pc.is_null(column).to_numpy())
    return np.asarray(values)


def _range_labels(table: Table) -> dict[str, Label]:
    """pandas stores an index of equal steps as its ends. Without a name, it only counts rows."""
    found = {}
    for index in _pandas(table, "index_columns"):
        if isinstance(index, dict) and index["name"]:
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == table.n_rows:  # or the rows were changed by another library
                read = partial(_stepped, values)
                found[str(index["name"])] = Label(_DIMS, (len(values),), np.dtype(int), read)
    return found


def _stepped(values: range, box: Box) -> Array:
    return values.start + values.step * np.arange(*box[0])


def _folders(location: Location | None) -> dict[str, str]:
    """Hive's, such as lang=en, each give all the rows one value."""
    found = re.findall(r"(?<=/)([^/=]+)=([^/]*)(?=/)", str(location or ""))
    return {unquote(name): unquote(text) for name, text in found}


def _folder_label(text: str, length: int) -> Label:
    label = _constant(np.array(text, object), length)
    if text == "__HIVE_DEFAULT_PARTITION__":
        return replace(label.blank(length), stored_type=pa.null())
    if re.fullmatch(r"-?[0-9]{1,18}", text):
        return _constant(np.array(int(text)), length)
    with suppress(ValueError):
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            days = _constant(np.array(text, "M8[D]").astype("i4"), length)
            return replace(days, attrs=times.since_1970("days"), stored_type=pa.date32())
        if "." in text and str(float(text)) == text:  # and not a version, such as 1.10
            return _constant(np.array(float(text)), length)
    return label


def _constant(value: Array, length: int) -> Label:
    return Label.of(Coordinate(_DIMS, np.broadcast_to(value, length)))
