"""Cell Ranger's folders of text files, laid out as its HDF5 files are."""

import gzip
import io
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any

import numpy as np

from streampca.errors import InputError
from streampca.storage.files.location import Location
from streampca.storage.files.spool import Spool
from streampca.storage.formats.arrays import StoredArray
from streampca.storage.formats.objects import ObjectContainer, spooled_array
from streampca.types import Array

_LINES = 2**17
_COLUMNS = "id", "name", "feature_type"


class MatrixMarketFolder(ObjectContainer):
    """The counts are parsed once, into scratch. They must come cell by cell, as they do."""

    format, is_recipe = "10x Matrix Market", True
    location: Location

    def __init__(self, location: Location, spool: Spool | None = None) -> None:
        self.location = location
        self._file = self._find("matrix.mtx")
        genes, barcodes = self._table("features.tsv", "genes.tsv"), self._table("barcodes.tsv")[0]
        counts = np.zeros(len(barcodes), np.int64)
        with _text(self._file) as file:
            kind = file.readline().lower().split()[1:]
            shape = [*map(int, next(line for line in file if line[0] != "%").split())]
            is_sparse = kind[:2] + kind[3:] == ["matrix", "coordinate", "general"]
            if not is_sparse or shape[:2] != [len(genes[0]), len(counts)]:
                raise InputError(f"{self._file} is no sparse matrix of its folder's genes × cells")
            dtype = np.dtype([("gene", "i4"), ("count", "i4" if kind[2] == "integer" else "f8")])
            pieces = self._entries(file, dtype, counts)
            entries = (spool or Spool()).joined(pieces, (shape[2],), dtype)
        parts = {"indices": replace(entries, field="gene"), "data": replace(entries, field="count")}
        features = {"name": genes[0], **dict(zip(_COLUMNS, genes, strict=False))}
        sizes = {"indptr": np.append(0, np.cumsum(counts)), "shape": np.array(shape[:2])}
        super().__init__({"matrix": {**parts, **sizes, "barcodes": barcodes, "features": features}})

    def _entries(self, file: IO[str], dtype: np.dtype[np.void], counts: Array) -> Iterator[bytes]:
        last, stored = 1, [("gene", "i4"), ("cell", "i8"), ("count", dtype["count"])]
        while lines := [*itertools.islice(file, _LINES)]:
            triples = np.loadtxt(lines, stored, ndmin=1)
            if (np.diff(triples["cell"], prepend=last) < 0).any():
                raise InputError(f"{self._file} is not sorted by cell; convert it to .h5ad")
            np.add.at(counts, triples["cell"] - 1, 1)
            entries, last = np.empty(len(triples), dtype), triples["cell"].max(initial=last)
            entries["gene"], entries["count"] = triples["gene"] - 1, triples["count"]
            yield entries.tobytes()

    def array(self, name: str) -> StoredArray:
        return spooled_array(super().array(name).values, self._file)  # type: ignore[attr-defined]

    def _find(self, *names: str) -> Location:
        for file in (self.location / f"{name}{end}" for name in names for end in (".gz", "")):
            if file.exists():
                return file
        raise InputError(f"{self} has no {names[0]}, as a folder from Cell Ranger should")

    def _table(self, *names: str) -> list[Array]:
        with _text(self._find(*names)) as file:
            return [*np.loadtxt(file, object, None, "\t", ndmin=2).T]


@contextmanager
def _text(location: Location) -> Iterator[IO[str]]:
    with location.open() as file:
        plain: Any = gzip.GzipFile(fileobj=file) if location.suffix == ".gz" else file
        yield io.TextIOWrapper(plain, "utf-8-sig")
