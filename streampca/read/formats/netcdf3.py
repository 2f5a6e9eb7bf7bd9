"""Classic NetCDF in its three versions: raw values behind a header.

SciPy's reader stores attributes as its own, so one named `mode` breaks it; it also takes names for
Latin-1, and knows neither version 5 nor remote files.
"""

import io
import math
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from streampca.data.arrays import StoredArray
from streampca.files.location import Location
from streampca.read.formats.container import Container, Node, netcdf_fill, plain_attribute
from streampca.read.formats.raw_array import raw_array
from streampca.types import DType

_TYPES = "i1", "S1", ">i2", ">i4", ">f4", ">f8", "u1", ">u2", ">u4", ">i8", ">u8"
_DIMENSIONS, _VARIABLES, _ATTRIBUTES = 10, 11, 12


class Netcdf3Container(Container):
    """The header tells where each variable lies. Those that grow are interleaved in records."""

    format = "NetCDF-3"
    location: Location

    def __init__(self, location: Location) -> None:
        self.location = location
        with location.open() as file:
            header = _Header(file)
            n_records = header.count()
            dims = [(header.name(), header.count()) for _ in header.entries(_DIMENSIONS)]
            self._nodes = {"": Node("", header.attributes())}
            variables = [_HeaderEntry(header, dims) for _ in header.entries(_VARIABLES)]
            start = file.tell()

        growing = [variable for variable in variables if variable.is_growing]
        sizes = [variable.step_bytes for variable in growing]
        record = sum(sizes) if len(sizes) == 1 else sum(size + -size % 4 for size in sizes)
        if growing and n_records == 256**header.width - 1:  # streamed, so never counted
            n_records = max(0, header.size - min(v.offset for v in growing)) // record
        self._places: dict[str, dict[str, Any]] = {}
        for variable in variables:
            node = variable.node(n_records)
            stride = record if variable.is_growing and len(growing) > 1 else None
            steps = n_records if variable.is_growing else 1
            end = variable.offset + (steps - 1) * record + variable.step_bytes
            if steps and not (start <= variable.offset and end <= header.size):
                raise ValueError(f"the values of {node.name} lie outside it")
            self._nodes[node.name] = node
            self._places[node.name] = {"offset": variable.offset, "record_bytes": stride}

    def node(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def children(self, group: str) -> list[str]:
        return list(self._places)

    def array(self, name: str) -> StoredArray:
        return raw_array(self.location, self._nodes[name], **self._places[name])


class _HeaderEntry:
    """As the header gives it. A length of zero stands for the number of records."""

    def __init__(self, header: "_Header", dims: list[tuple[str, int]]) -> None:
        self.name = header.name()
        numbers = [header.count() for _ in range(header.count())]
        if any(number >= len(dims) for number in numbers):
            raise ValueError(f"{self.name} has an unknown dimension")
        self.dims = tuple(dims[number][0] for number in numbers)
        self.shape = tuple(dims[number][1] for number in numbers)
        self.attrs, self.dtype = header.attributes(), header.dtype()
        header.count()  # its size, which overflows in large files
        self.offset = header.number(4 if header.version == 1 else 8)
        if 0 in self.shape[1:] or not self.name:
            raise ValueError("a variable has no name, or grows along an axis other than its first")
        self.is_growing = self.shape[:1] == (0,)
        step = self.shape[1:] if self.is_growing else self.shape
        self.step_bytes = math.prod(step) * self.dtype.itemsize

    def node(self, n_records: int) -> Node:
        shape = (n_records, *self.shape[1:]) if self.is_growing else self.shape
        fill = netcdf_fill(self.dtype)
        return Node(self.name, self.attrs, shape, self.dtype, self.dims, implied_fill=fill)


class _Header:
    """Reads the header's fields in turn. No length is believed that the file could not hold."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.size = file, file.seek(0, io.SEEK_END)
        file.seek(0)
        self.version = self._bytes(4)[3]
        self.width = 8 if self.version == 5 else 4

    def _bytes(self, size: int) -> bytes:
        padded = size + -size % 4
        if padded > self.size - self._file.tell():
            raise ValueError("it ends within its header")
        return self._file.read(padded)[:size]

    def number(self, width: int) -> int:
        return int.from_bytes(self._bytes(width))

    def count(self) -> int:
        return self.number(self.width)

    def name(self) -> str:
        return self._bytes(self.count()).decode(errors="replace")

    def dtype(self) -> DType:
        if not 0 < (code := self.number(4)) <= len(_TYPES):
            raise ValueError(f"its header has the unknown type {code}")
        return np.dtype(_TYPES[code - 1])

    def entries(self, tag: int) -> Iterator[int]:
        found, count = self.number(4), self.count()
        if count and (found != tag or count > self.size // 8):
            raise ValueError("its header is malformed")
        return iter(range(count))

    def attributes(self) -> dict[str, Any]:
        attrs = {}
        for _ in self.entries(_ATTRIBUTES):
            name, dtype = self.name(), self.dtype()
            data = self._bytes(self.count() * dtype.itemsize)
            value = data.rstrip(b"\0") if dtype.kind == "S" else np.frombuffer(data, dtype)
            attrs[name] = plain_attribute(value)
        return attrs
