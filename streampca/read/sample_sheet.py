"""--sample-sheet: a table whose columns become labels of the samples."""

import hashlib
import posixpath
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.data import boxes, dates, naming, times
from streampca.data.axes import Axes
from streampca.data.boxes import Box
from streampca.data.data import Data
from streampca.data.labels import Label, constant
from streampca.data.member import Member
from streampca.data.naming import INPUT
from streampca.data.reading import Reading
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.read.formats.places import place_of
from streampca.types import Array, Indices, Span


def with_sheet(samples: Data, given: Any) -> Data:
    """With the labels that a sheet gives each sample, by the label that its first column names."""
    if given is None:
        return samples
    item = Location.of(given, samples.storage_options) if isinstance(given, str) else given
    title = str(item) if isinstance(item, Location) else "the sample sheet"
    reading = Reading(labels=("*",))
    if isinstance(item, Location) and item.name.lower().endswith((".csv", ".tsv", ".txt")):
        settings = {} if samples.members[0].columns else samples.reading.csv or {}
        # Text above text is no evidence of a header.
        reading = replace(reading, csv={**settings, "header": True})
    with place_of(item, samples.scratch, reading).open() as table:
        if not table.is_table:
            raise InputError(f"{title} is no table; give --sample-sheet a CSV or Parquet file")
        from streampca.read.conventions.table import held_labels  # it needs pyarrow

        (name, key), *columns = held_labels(table).items()
    if not columns:
        raise InputError(f"{title} has only the column {name}; it needs one more for each label")
    for heading, column in columns:
        _refuse_stray_spaces(column, f"the column {heading} of {title}")
    sheet = _Sheet(title, name, key, dict(columns))
    return replace(samples, members=[sheet.labelling(member) for member in samples.members])


def _refuse_stray_spaces(column: Label, title: str) -> None:
    """Sheets are typed, and a space that nobody sees would make a batch of its own."""
    seen = dict[str, str]()
    for text in column.values if column.is_text else ():
        if (twin := seen.setdefault(" ".join(text.split()), text)) != text:
            raise InputError(
                f"{title} has both {twin!r} and {text!r}, which differ only in their spaces; "
                "spell them alike, or tell them apart by more"
            )


class _Sheet:
    """Its columns are held in memory. The samples' rows in it are looked up as labels are read."""

    def __init__(self, title: str, name: str, key: Label, columns: Mapping[str, Label]) -> None:
        self._title, self._name, self._columns = title, name, columns
        self._rows = self._rows_by(key)
        self._rows_as_written = self._rows_by(key.as_written())

    def _rows_by(self, key: Label) -> dict[str, int]:
        rows = dict[str, int]()
        for row, text in enumerate(_texts(key, (Span(0, key.shape[0]),))):
            if text and rows.setdefault(text, row) != row:
                value = times.described(key.values[row], key.attrs)
                raise InputError(f"{self._title} has several rows for {self._name} {value}")
        return rows

    def labelling(self, member: Member) -> Member:
        """The input with the sheet's columns among its labels."""
        stored = {name.rpartition("/")[2] for name in member.labels_by_name}
        if both := sorted(stored & self._columns.keys()):
            raise InputError(
                f"{self._title} has the column {both[0]}, and {member.label} has a label of that "
                "name already; rename the column, or remove it"
            )
        dims = member.samples.dims_or("sample")
        axes, rows = Axes(member.samples.shape, dims), self._rows_of(member)
        digest = hashlib.sha256(member.selection.encode())  # a resumed job must see any change
        used = np.unique([row for _, piece, _ in rows.in_pieces() for row in np.unique(piece)])
        labels = {}
        for name, column in self._columns.items():
            values = column.read((Span(0, column.shape[0]),))
            digest.update(repr((name, values[used.astype(int)].tolist())).encode())
            read = partial(_looked_up, values, rows, axes)
            labels[name] = replace(column, dims=dims, shape=axes.shape, read=read, find_text=None)
        for _, piece, _ in rows.in_pieces():
            digest.update(np.searchsorted(used, piece).tobytes())
        return replace(
            member,
            samples=axes,
            find_labels=partial(dict, {**member.sample_labels(), **labels}),
            selection=digest.hexdigest()[:16],
        )

    def _rows_of(self, member: Member) -> Label:
        """For each sample of an input, its row of the sheet."""
        size = member.samples.size
        if self._name == INPUT and not member.has_own_input:
            return constant("", np.array(self._row_of_input(member)), size)
        owner = f"the first column of {self._title} must name a label, but {member.label} has"
        labels = member.nameable_labels
        label = labels[naming.resolve(member.spelling(self._name), labels, owner)]
        rows = self._rows_as_written if label.is_text else self._rows
        read = partial(
            _found, rows, label, f"{self._title} has no row for {self._name}", member.label
        )
        return Label(("",), (size,), np.dtype(np.intp), read)

    def _row_of_input(self, member: Member) -> int:
        """A row may give the label `input`, or any other folders and names in a row of the path."""
        rows = {
            posixpath.normpath(text).strip("/"): row for text, row in self._rows_as_written.items()
        }
        if member.name in rows:
            return rows[member.name]
        *folders, name = member.label.strip("/").split("/")
        endings = name.split(".")
        stems = (".".join(endings[:count]) for count in range(1, len(endings) + 1))
        runs = {
            "/".join(parts[start:stop])
            for parts in ([*folders, stem] for stem in stems)
            for stop in range(len(parts) + 1)
            for start in range(stop)
        }
        if not (found := sorted(runs & rows.keys())):
            raise InputError(
                f"{self._title} has no row for the input {member.name!r}, which is {member.label}; "
                f"{naming.hint(member.name, rows)}"
            )
        if found[1:]:
            raise InputError(
                f"the rows {found[0]!r} and {found[1]!r} of {self._title} both fit {member.label}; "
                "give more of the path in one"
            )
        return rows[found[0]]


def _texts(label: Label, box: Box) -> list[str]:
    """The values as text that is the same however they are stored. A gap is empty."""
    read = dates.in_seconds(label).read(box).round(3) if label.is_time else label.read(box)
    texts = naming.as_text(np.ma.getdata(read))
    return [
        "" if is_gap else text for text, is_gap in zip(texts, np.ma.getmaskarray(read), strict=True)
    ]


def _found(rows: Mapping[str, int], label: Label, lack: str, owner: str, box: Box) -> Indices:
    found = np.array([rows.get(text, -1) for text in _texts(label, box)], np.intp)
    if (found < 0).any():
        value = times.described(label.filled(box)[np.argmin(found)], label.attrs)
        raise InputError(f"{lack} {value!r}, which {owner} has; every sample needs a row")
    return found


def _looked_up(values: Array, rows: Label, axes: Axes, box: Box) -> Array:
    positions = boxes.positions(box, axes.shape)
    if not positions.size:
        return values[positions]
    span = Span(int(positions.min()), int(positions.max()) + 1)
    found: Array = values[rows.read((span,))[positions - span.start]]
    return found
