"""Tables: the features are one column of lists, or the columns of numbers; the rest are labels."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np

from streampca.data import naming, times
from streampca.data.axes import Axes
from streampca.data.boxes import Box
from streampca.data.labels import PIECE, Label, Shown, constant
from streampca.data.member import Member
from streampca.data.reading import Reading
from streampca.data.source import Flattened
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.read.conventions import packing
from streampca.read.conventions.marks import kind_of
from streampca.read.conventions.table_columns import check_totals, feature_columns
from streampca.read.formats.container import Node
from streampca.read.formats.identifiers import is_named_as_one
from streampca.read.formats.places import Place
from streampca.read.formats.table import Table, pa, pc
from streampca.types import Array, Span

_DIMS, _FEATURE = ("sample",), ("feature",)
_TRANSPOSED = ("column",)  # the axis of the samples, where they are the columns
_UNITS = {"s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
_CHECKED_ROWS = 64


def table_member(
    table: Table, home: Place, reading: Reading, fallback: Reading
) -> tuple[Member, Axes]:
    is_transposed = _is_transposed(table, reading, fallback)
    folders = {n: t for n, t in _folders(table.location).items() if not _contradicts(table, n, t)}
    implied = {name: _folder_label(text, table.n_rows) for name, text in folders.items()}
    pandas = json.loads((table.schema.metadata or {}).get(b"pandas", b"{}"), object_hook=_pruned)
    declared = {*folders, *_declared_labels(table, pandas)}
    if is_transposed:  # a model's features name rows
        fallback = replace(fallback, feature_names=())
    try:
        columns = feature_columns(table, reading, fallback, declared)
    except InputError:
        if table.n_rows or not table.schema.names:
            raise
        columns = table.schema.names[:1]  # without rows, its types mean nothing
    check_totals(table, columns, reading)

    chosen = set(columns)
    others = [name for name in table.schema.names if name not in chosen]
    typed = table.with_labels(others, reading.label_names)
    also = [name for name in reading.label_names if name in chosen and table.is_number(name)]
    labels = _range_labels(table, pandas) | {
        "index" if name == "__index_level_0__" else name: _label(typed, name)
        for name in others + also
    }
    if is_vector := table.is_vector(columns[0]):
        order = None if reading.is_by_position else table.logical_order(columns[0])
        array = table.array(columns[0], order)
    else:
        array = table.matrix(columns)
    names = None if is_vector else np.array(columns, object)
    if is_transposed:
        array = replace(array, chunks=(array.chunks[0], 1))
        features = _rows_as_features(table, labels)
        labels = {} if names is None else {"column": Label.of(_TRANSPOSED, names)}
    else:
        coords = {} if names is None else {"feature": Label.of(_FEATURE, names)}
        features, labels = Axes(array.shape[1:], _FEATURE, coords), implied | labels
    axis = int(is_transposed)
    member = Member(
        packing.decoding(Flattened(array, (axis,)), Node(""), reading.nodata),
        (array,),
        Axes((array.shape[axis],), _TRANSPOSED if is_transposed else _DIMS),
        (axis,),
        home,
        location=table.location,
        dataset=columns[0] if is_vector else "",
        kind=kind_of(table),
        find_labels=partial(dict, labels),
        columns=() if is_transposed else tuple(columns),
        row_names="" if is_transposed else _row_names(table, pandas, labels),
    )
    return member, features


def held_labels(table: Any) -> dict[str, Label]:
    """Every column of a small table as a label in memory, which keeps how it was written."""
    names = [name for name in table.schema.names if not name.startswith("__index_level_")]
    typed, everything, found = table.with_labels(names, names), (Span(0, table.n_rows),), {}
    for name in names:
        label = _label(typed, name)
        held = [
            replace(each.holding(each.read(everything)), find_piece=None, find_bytes=int)
            for each in (label, label.as_written())
        ]
        found[name] = replace(held[0], find_text=partial(replace, held[1]))
    return found


def _row_names(table: Table, pandas: Mapping[str, Any], labels: Mapping[str, Label]) -> str:
    """The index; or else the first column, if it is a time or may be names and not long text."""
    index = [name for name in pandas.get("index_columns", ()) if isinstance(name, str)]
    name = "index" if "index" in labels else [*index, *table.schema.names][0]
    if name not in labels or len(index) > 1:
        return ""
    is_short = index or name == "index" or table.format == "CSV" or is_named_as_one(name)
    return name if is_short or labels[name].is_time else ""


def _is_transposed(table: Table, reading: Reading, fallback: Reading) -> bool:
    if reading.sample_axes is None:
        return fallback.sample_axes == _TRANSPOSED
    if reading.sample_axes not in ((0,), (-2,), _DIMS, (1,), (-1,), _TRANSPOSED):
        raise InputError(f"the samples of {table} are its rows, axis 0, or its columns, axis 1")
    return reading.sample_axes in ((1,), (-1,), _TRANSPOSED)


def _rows_as_features(table: Table, labels: Mapping[str, Label]) -> Axes:
    """The index, or else the first label, names them."""
    coords = {name: replace(label.loaded(), dims=_FEATURE) for name, label in labels.items()}
    if coords:
        first = coords.get("feature") or coords.get("index") or next(iter(coords.values()))
        coords["feature"] = Label.of(_FEATURE, np.array(naming.as_text(first.values), object))
    return Axes((table.n_rows,), _FEATURE, coords)


def made_alike(opened: list[tuple[Member, Axes]], reading: Reading) -> list[tuple[Member, Axes]]:
    """Tables and their features, with each column read in one way in all of them."""
    features = {name for member, _ in opened if not member.dataset for name in member.columns}
    opened = [_with_empty_features(member, own, features, reading) for member, own in opened]
    members = _typed_alike([member for member, _ in opened])
    return [(member, own) for member, (_, own) in zip(members, opened, strict=True)]


def _with_empty_features(
    member: Member, own: Axes, features: set[str], reading: Reading
) -> tuple[Member, Axes]:
    """A column that is empty in one table is a feature there too, if it is one in another."""
    labels = member.sample_labels()
    empty = [name for name in labels if name in features and labels[name].stored_type == pa.null()]
    if member.dataset or not empty:
        return member, own
    with member.home.open() as table:
        assert isinstance(table, Table)
        wanted = {*member.columns, *empty}
        names = tuple(name for name in table.schema.names if name in wanted)
        return table_member(table, member.home, reading, Reading(feature_names=names))


def _typed_alike(members: list[Member]) -> list[Member]:
    """A label that is null in one input, or numerals in one and words in another, gets one type."""
    labels = [dict(member.sample_labels()) for member in members]
    typed = [(n, c) for own in labels for n, c in own.items() if c.stored_type != pa.null()]
    models = dict(typed) | {name: label for name, label in typed if label.is_text}
    for member, own in zip(members, labels, strict=True):
        for name in own.keys() & models.keys():
            if own[name].stored_type == pa.null():
                own[name] = models[name].blank(member.samples.size)
            elif models[name].is_text and not own[name].is_text:
                own[name] = _as_written(member, name) or own[name]
    pairs = zip(members, labels, strict=True)
    return [replace(member, find_labels=partial(dict, own)) for member, own in pairs]


def _as_written(member: Member, name: str) -> Label | None:
    if name in (folders := _folders(member.location)):
        return constant(_DIMS[0], np.array(folders[name], object), member.samples.size)
    with member.home.open() as table:
        assert isinstance(table, Table)
        return _label(table.as_text(name), name) if table.node(name) else None


def _pruned(entry: dict[str, Any]) -> Any:
    """Of what pandas notes on each of perhaps 50,000 columns, only a category's name is needed."""
    if "pandas_type" not in entry:
        return entry
    return entry.get("field_name") if entry["pandas_type"] == "categorical" else None


def _declared_labels(table: Table, pandas: Mapping[str, Any]) -> list[str]:
    marked = [*pandas.get("index_columns", ()), *pandas.get("columns", ())]
    return [*table.unnamed_index, *(name for name in marked if isinstance(name, str))]


def _contradicts(table: Table, name: str, text: str) -> bool:
    """Whether a column has other values than the folder of its name, which then is no partition."""
    if not (table.n_rows and name in table.schema.names and table.is_number(name)):
        return False
    values = table.head([name], _CHECKED_ROWS)
    with suppress(ValueError):
        value = float({"true": "1", "false": "0"}.get(text.lower(), text))
        return not np.isclose(values, value, rtol=1e-6, atol=0).all()
    return not np.isnan(values).all()


def _label(table: Table, name: str) -> Label:
    kind, attrs = table.type_of(name), dict[str, str]()
    dtype: Any = object
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        unit = "days" if kind == pa.date32() else _UNITS[getattr(kind, "unit", "ms")]
        dtype, attrs = f"i{kind.byte_width}", times.since_1970(unit)
    elif pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind):
        dtype = kind.to_pandas_dtype()
    column = _TableColumn(table, name, np.dtype(dtype))
    stored = table.schema.field(name).type
    if pa.types.is_dictionary(stored):  # all the inputs' values may outnumber one's codes
        stored = pa.dictionary(pa.int32(), pa.string()) if _is_string(kind) else kind
    return Label(
        _DIMS,
        (table.n_rows,),
        np.dtype(dtype),
        column.read,
        attrs,
        may_have_gaps=True,
        find_piece=column.piece,
        stored_type=stored,
        find_bytes=column.reading_bytes,
        find_text=column.text if table.has_spelling(name) else None,
    )


class _TableColumn(NamedTuple):
    """How a label is read. It is small, as a table may have 50,000."""

    table: Table
    name: str
    dtype: np.dtype[Any]

    def read(self, box: Box) -> Array:
        return _read(*self, box)

    def piece(self) -> int:
        return min(PIECE, self.table.piece_rows(self.name))

    def reading_bytes(self) -> int:
        return self.table.label_bytes(self.name)

    def text(self) -> Label:
        label = _label(self.table.as_text(self.name), self.name)
        return replace(label, read=partial(self._with_gaps, label))

    def _with_gaps(self, text: Label, box: Box) -> Array:
        """A gap is empty, whichever sign the input had for it."""
        return np.ma.masked_array(text.read(box), np.ma.getmaskarray(self.read(box)))


def _is_string(kind: Any) -> bool:
    return "string" in str(kind) and not kind.num_fields


def _read(table: Table, name: str, dtype: np.dtype[Any], box: Box) -> Array:
    column, kind = table.column(name, box[0]), table.type_of(name)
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


def _range_labels(table: Table, pandas: Mapping[str, Any]) -> dict[str, Label]:
    """pandas stores an index of equal steps as its ends. Without a name, it only counts rows."""
    found = {}
    for index in pandas.get("index_columns", ()):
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
    label = constant(_DIMS[0], np.array(text, object), length)
    if text == "__HIVE_DEFAULT_PARTITION__":
        return replace(label.blank(length), stored_type=pa.null())
    if re.fullmatch(r"-?[0-9]{1,18}", text):
        return constant(_DIMS[0], np.array(int(text)), length)
    with suppress(ValueError):
        if re.fullmatch(r"\d{4}-\d\d-\d\d", text):
            days = constant(_DIMS[0], np.array(text, "M8[D]").astype("i4"), length)
            return replace(days, attrs=times.since_1970("days"), stored_type=pa.date32())
        if "." in text and str(float(text)) == text:  # and not a version, such as 1.10
            return constant(_DIMS[0], np.array(float(text)), length)
    return label
