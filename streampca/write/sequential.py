"""Formats that are written from start to end: Parquet, CSV and .npy.

Tasks end in any order and jobs resume, so the rows go to HDF5 first, and are copied from there.
"""

import itertools
import json
import os
import pickle
import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from streampca.data import boxes, dates, times
from streampca.data.data import Data
from streampca.data.labels import Label, Shown
from streampca.errors import require
from streampca.files.location import Location
from streampca.read.conventions.marks import mark_csv, npy_trailer
from streampca.read.formats.hdf5_file import create_file
from streampca.types import Array, Span
from streampca.write.following import Followed
from streampca.write.hdf5 import Hdf5Writer, allocate
from streampca.write.writer import Contents, Fitted, Sink, beside, start_writeback

_PIECE_BYTES = 2**23
_PIECES_HELD = 4  # two in turn, and what they are encoded to
_LABEL_READING_BYTES = 24 * 2**20
_FORMULA_START = r"^[=+\-@\t\r]"  # a spreadsheet would run such a cell
_SIGNED_NUMBER = r"^[+-]\d*\.?\d+([eE][+-]?\d+)?$"  # no formula
_SAMPLE_ROWS = 256
_COLUMN_BYTES = 2**13  # what Arrow's writers hold for each column
_ENCODED_VALUES = 2**16  # at a time; pyarrow's default takes half as long again


class _Sequential(Hdf5Writer):
    """What the three share."""

    copies, has_axes = 2, False

    def lay_out(self, contents: Contents, fitted: Fitted | None = None) -> None:
        with create_file(self.staging.url) as file:
            file.attrs.update(contents.attrs)
            for name, axes in contents.arrays.items():
                allocate(file, name, (contents.samples.size, *axes.shape), contents.dtype_of(name))

    @contextmanager
    def filling(self, contents: Contents, waiting: Callable[[], None]) -> Iterator[Sink]:
        """Encoding takes one core, so it begins while the others still compute."""
        with self.target.writing(), h5py.File(self.staging.url, "r") as file:
            marks = {key: np.asarray(v).item() for key, v in file.attrs.items() if key != "run"}
        rows = Followed(self.sink(contents))

        def copy() -> None:
            with self.target.writing():
                self._write(self._final, replace(contents, attrs=marks), rows)

        with rows.by(copy, waiting):
            yield rows
        with self.target.writing():
            os.replace(self._final, self.staging.url)

    def filling_bytes(self, contents: Contents) -> int:
        return _PIECES_HELD * min(contents.nbytes(), _PIECE_BYTES)

    @abstractmethod
    def _write(self, path: str, contents: Contents, rows: Followed) -> None: ...

    def _spans(self, contents: Contents, step: int) -> Iterator[Span]:
        """The disk begins on what was written for each, while the next is encoded."""
        for span in Span(0, contents.samples.size).split(step):
            yield span
            with open(self._final, "ab") as file:
                start_writeback(file.fileno())

    @property
    def _final(self) -> str:
        return f"{self.staging.url}.final"


class NpyWriter(_Sequential):
    """The scores alone."""

    def _write(self, path: str, contents: Contents, rows: Followed) -> None:
        header = {
            "descr": contents.dtype.str,
            "fortran_order": False,
            "shape": contents.shape("scores"),
        }
        with open(path, "wb") as file:
            np.lib.format.write_array_header_1_0(file, header)
            for span in self._spans(contents, max(1, _PIECE_BYTES // contents.row_bytes)):
                file.write(rows.read(span)["scores"].data)
            file.write(npy_trailer(contents.attrs))


class _Tabular(_Sequential):
    """The labels of the samples, and then the arrays."""

    def __init__(self, samples: Data, staging: Location, target: Location) -> None:
        super().__init__(samples, staging, target)
        self._pa = require("pyarrow", f"writing {target.suffix}")
        self._compute = require("pyarrow.compute", f"writing {target.suffix}")
        self._scratch, axes = samples.scratch, samples.sample_axes()
        found = {**samples.labels, **samples.columns}
        self._columns = {name: axes.flattened(label) for name, label in found.items()}

    def filling_bytes(self, contents: Contents) -> int:
        reading = [_LABEL_READING_BYTES, *(each.find_bytes() for each in self._columns.values())]
        labelled = _PIECES_HELD * _PIECE_BYTES + max(reading)
        size = labelled if self._columns else super().filling_bytes(contents)
        return size + _COLUMN_BYTES * contents.row_bytes // contents.dtype.itemsize

    def _batches(self, contents: Contents, rows: Followed) -> Iterator[Any]:
        """Labels are set aside one after another, as a reader for each could take any memory."""
        step, places = self._step(contents), dict[str, int]()
        with self._scratch.work_file() as aside:
            for name, label in self._columns.items():
                places[name] = aside.tell()
                for span in Span(0, contents.samples.size).split(step):
                    rows.check()
                    pickle.dump(self._typed(label, (span,)), aside, pickle.HIGHEST_PROTOCOL)

            for span in self._spans(contents, step):
                own, labels = self._results(contents, rows.read(span)), {}
                for name, place in places.items():
                    aside.seek(place)
                    labels[beside(name, own)] = pickle.load(aside)
                    places[name] = aside.tell()
                yield self._pa.record_batch(labels | own)

    def _step(self, contents: Contents) -> int:
        """As many rows as fill a piece, going by the labels of the first few."""
        most = min((label.piece for label in self._columns.values()), default=2**20)
        first = Span(0, min(most, _SAMPLE_ROWS, contents.samples.size))
        sizes = (self._typed(label, (first,)).nbytes for label in self._columns.values())
        return max(1, min(most, _PIECE_BYTES // (contents.row_bytes + sum(sizes) // first.size)))

    def _results(self, contents: Contents, arrays: Mapping[str, Array]) -> dict[str, Any]:
        """The columns of some rows. Features that have names get one each."""
        columns = {}
        for name, values in arrays.items():
            axes, matrix = contents.arrays[name], values.reshape(len(values), -1)
            if not axes.shape:
                columns[name] = self._column(values)
            elif axes.names is not None and len({*axes.names}) == axes.size:
                is_taken = not columns.keys().isdisjoint(axes.names)  # by another variable
                names = [f"{name}_{each}" for each in axes.names] if is_taken else axes.names
                columns |= dict(zip(names, map(self._column, matrix.T), strict=True))
            else:
                columns |= self._unnamed(contents.column or name, matrix)
        return columns

    def _column(self, values: Array) -> Any:
        return self._pa.array(values, from_pandas=True)

    @abstractmethod
    def _unnamed(self, name: str, matrix: Array) -> dict[str, Any]: ...

    def _typed(self, label: Label, box: boxes.Box) -> Any:
        pa, kind, read = self._pa, label.stored_type, label.read(box)
        values, gaps = np.ma.getdata(read), np.ma.getmaskarray(read)
        if label.is_time and kind is None:
            return self._dates(label, values, gaps)
        if not label.is_text:
            return pa.array(values, mask=gaps).cast(kind or pa.from_numpy_dtype(values.dtype))
        if kind is not None and (gaps.all() or isinstance(values[np.argmin(gaps)], Shown)):
            return pa.array([getattr(shown, "value", None) for shown in values], kind)
        return pa.array(values, pa.string(), mask=gaps).cast(kind or pa.string())

    def _dates(self, label: Label, values: Array, gaps: Array) -> Any:
        """Times as Arrow's timestamps, or as text if their calendar is not the standard one."""
        pa, gaps = self._pa, gaps | ~np.isfinite(values)
        if dates.calendar_kind(label) != "standard" or times.time_step(label.attrs) == np.inf:
            return pa.array([times.described(value, label.attrs) for value in values], mask=gaps)
        wanted = {**label.attrs, "units": "microseconds since 1970-01-01"}
        moments = times.converted(np.where(gaps, 0, values), label.attrs, wanted)
        return pa.array(np.round(moments).astype(np.int64), pa.timestamp("us"), mask=gaps)


class ParquetWriter(_Tabular):
    """`scores` is a list of a fixed size."""

    def __init__(self, samples: Data, staging: Location, target: Location) -> None:
        super().__init__(samples, staging, target)
        self._parquet = require("pyarrow.parquet", "writing .parquet")

    def _column(self, values: Array) -> Any:
        return self._pa.array(values)

    def _unnamed(self, name: str, matrix: Array) -> dict[str, Any]:
        return {name: self._pa.FixedSizeListArray.from_arrays(matrix.ravel(), matrix.shape[1])}

    def _write(self, path: str, contents: Contents, rows: Followed) -> None:
        batches = self._batches(contents, rows)
        first = next(batches)
        schema = first.schema.with_metadata({"streampca": json.dumps(contents.attrs)})
        # Scores are mostly mantissa: neither a dictionary nor compression shortens them.
        labels = schema.names[: len(self._columns)]
        with self._parquet.ParquetWriter(
            path,
            schema,
            compression=dict.fromkeys(labels, "snappy"),
            use_dictionary=labels,
            write_statistics=labels,
            write_batch_size=_ENCODED_VALUES,
        ) as writer:
            for batch in itertools.chain([first], batches):
                writer.write_batch(batch)


class CsvWriter(_Tabular):
    """The scores are PC1, PC2 and so on. Text that a spreadsheet would run gets an apostrophe."""

    def _unnamed(self, name: str, matrix: Array) -> dict[str, Any]:
        stem, first = ("PC", 1) if name == "scores" else (f"{name}_", 0)
        return {f"{stem}{at}": self._column(values) for at, values in enumerate(matrix.T, first)}

    def _typed(self, label: Label, box: boxes.Box) -> Any:
        label = label.as_written()
        if not label.is_text or label.is_decimal:
            return super()._typed(label, box)
        text = super()._typed(replace(label, stored_type=None), box)
        quoted = self._compute.replace_substring_regex(text, _FORMULA_START, r"'\0")
        is_number = self._compute.match_substring_regex(text, _SIGNED_NUMBER)
        return self._compute.if_else(is_number, text, quoted)

    def _write(self, path: str, contents: Contents, rows: Followed) -> None:
        writing = require("pyarrow.csv", "writing .csv")
        with open(path, "wb") as file:
            for number, batch in enumerate(self._batches(contents, rows)):
                names = [re.sub(_FORMULA_START, r"'\g<0>", name) for name in batch.schema.names]
                batch = batch.rename_columns(names)
                writing.write_csv(batch, file, writing.WriteOptions(include_header=not number))
        mark_csv(path, contents.attrs)
