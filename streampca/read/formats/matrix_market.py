"""Matrix Market files. One with Cell Ranger's lists beside it is laid out as its .h5 is."""

import bisect
import itertools
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import IO, Any

import numpy as np

from streampca.data.arrays import StoredArray
from streampca.data.reading import Reading
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.files.scratch import Scratch, ScratchArray
from streampca.read.formats.objects import Item, ObjectContainer, array_in_scratch
from streampca.types import Array, DType

TENX_MATRIX = re.compile(r"(.*)matrix\.mtx(\.gz)?")  # GEO puts a sample's name in front

_LINES = 2**17
_SORTED_ENTRIES = 2**19  # at a time
_COLUMNS = "id", "name", "feature_type"
_VALUES = {"integer": "i4", "pattern": "i4", "real": "f8", "double": "f8"}


class MatrixMarket(ObjectContainer):
    """The entries are parsed once, into scratch, and are put in the order of the samples there."""

    format, is_recipe = "Matrix Market", True
    location: Location

    def __init__(self, location: Location, scratch: Scratch, reading: Reading) -> None:
        self.location = self._file = location
        if location.is_directory():
            self._file = location / next(filter(TENX_MATRIX.fullmatch, location.names()))
        genes, barcodes = self._list("features.tsv", "genes.tsv"), self._list("barcodes.tsv")
        is_tenx = bool(genes and barcodes)
        if TENX_MATRIX.fullmatch(self._file.name) and not (is_tenx or reading.sample_axes):
            raise InputError(
                f"{self._file} has no {'barcodes' if genes else 'features'}.tsv beside it to show "
                "which way it lies; put that there, or use --sample-axes 1 if its columns are the "
                "cells, as Cell Ranger has them, or --sample-axes 0 if its rows are"
            )
        major = int(is_tenx or reading.sample_axes in ((1,), (-1,)))
        with self._file.open_text() as file:
            field, shape, count = self._header(file)
            if is_tenx and shape != (len(genes[0]), len(barcodes[0])):
                raise InputError(
                    f"{self._file} is {shape[0]:,} × {shape[1]:,}, but the lists beside it have "
                    f"{len(genes[0]):,} genes and {len(barcodes[0]):,} cells"
                )
            entries = _Entries(field, shape, major)
            stored = entries.stored(file, count, scratch)
        parts = {"indices": replace(stored, field="index"), "data": replace(stored, field="value")}
        matrix: dict[str, Any] = {**parts, "indptr": entries.offsets()}
        if is_tenx:
            self.format = "10x Matrix Market"
            features = {"name": genes[0], **dict(zip(_COLUMNS, genes, strict=False))}
            matrix |= {"shape": np.array(shape), "barcodes": barcodes[0], "features": features}
            super().__init__({"matrix": matrix})
        else:
            attrs = {"encoding-type": "csc" if major else "csr", "shape": shape}
            super().__init__(Item(attrs=attrs, members=matrix))

    def _header(self, file: IO[str]) -> tuple[str, tuple[int, int], int]:
        """The kind of the values, the shape, and the number of entries."""
        match file.readline().lower().split()[1:]:
            case ["matrix", "coordinate", field, "general"] if field in _VALUES:
                sizes = next(line for line in file if line.strip() and line[0] != "%")
                rows, columns, count = map(int, sizes.split())
                return field, (rows, columns), count
        raise InputError(
            f"{self._file} is not a general sparse matrix of real numbers; read it with "
            "scipy.io.mmread, and save it as .npz or .npy"
        )

    def array(self, name: str) -> StoredArray:
        return array_in_scratch(super().array(name).values, self._file)  # type: ignore[attr-defined]

    def _list(self, *names: str) -> list[Array]:
        """The columns of the first of these files that lies beside the matrix."""
        if found := TENX_MATRIX.fullmatch(self._file.name):
            for name, end in itertools.product(names, (".gz", "")):
                if (location := self._file.sibling(f"{found[1]}{name}{end}")).exists():
                    with location.open_text() as file:
                        return [*np.loadtxt(file, object, None, "\t", ndmin=2).T]
        return []


class _Entries:
    """A merge sort by line, which is a row or a column as `major` says."""

    def __init__(self, field: str, shape: tuple[int, int], major: int) -> None:
        self._field, self._shape, self._major = field, shape, major
        self._dtype: DType = np.dtype([("line", "i4"), ("index", "i4"), ("value", _VALUES[field])])
        self._counts = np.zeros(shape[major], np.int64)
        self._runs: list[tuple[int, int, int]] = []  # the length, first line and last line of each

    def offsets(self) -> Array:
        return np.append(0, np.cumsum(self._counts))

    def stored(self, file: IO[str], count: int, scratch: Scratch) -> ScratchArray:
        runs = scratch.joined(self._sorted_runs(file), (count,), self._dtype)
        if all(a[2] <= b[1] for a, b in itertools.pairwise(self._runs)):
            return runs
        return scratch.joined(self._merged(runs), (count,), self._dtype)

    def _sorted_runs(self, file: IO[str]) -> Iterator[bytes]:
        has_values = self._field != "pattern"
        written: list[Any] = [("place", "i4", 2)]
        if has_values:
            written.append(("value", self._dtype["value"]))
        while lines := [*itertools.islice(filter(str.strip, file), _LINES)]:
            parsed = np.loadtxt(lines, written, ndmin=1)
            places = parsed["place"] - 1
            if ((places < 0) | (places >= self._shape)).any():
                raise ValueError("an entry lies outside the matrix")
            run = np.empty(len(parsed), self._dtype)
            run["line"], run["index"] = places[:, self._major], places[:, 1 - self._major]
            run["value"] = parsed["value"] if has_values else 1
            run = _by_line(run)
            np.add.at(self._counts, run["line"], 1)
            self._runs.append((len(run), run["line"][0], run["line"][-1]))
            yield run.tobytes()

    def _merged(self, runs: ScratchArray) -> Iterator[bytes]:
        offsets, lengths = self.offsets(), [length for length, _, _ in self._runs]
        ends = np.cumsum(lengths)
        starts = ends - lengths
        cuts = np.searchsorted(offsets, np.arange(_SORTED_ENTRIES, offsets[-1], _SORTED_ENTRIES))
        for stop in np.unique([*cuts, len(self._counts)]):
            pieces = []
            for at, end in enumerate(ends):
                rest = runs[starts[at] : end]
                pieces.append(rest[: bisect.bisect_left(rest["line"], stop)].copy())
                starts[at] += len(pieces[-1])
            yield _by_line(np.concatenate(pieces)).tobytes()


def _by_line(entries: Array) -> Array:
    return np.asarray(entries[np.argsort(entries["line"], kind="stable")])
