"""NumPy's .npy: one array behind a header."""

import math
from typing import IO

import numpy as np

from streampca.data.arrays import StoredArray
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.read.formats.container import Container, Node
from streampca.read.formats.raw_array import raw_array
from streampca.types import DType


def read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, DType]:
    """The shape, whether the order is Fortran's, and the dtype."""
    npy = np.lib.format
    is_old = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(file)


class NpyContainer(Container):
    """A .npy file, whose root is its one array."""

    format = "NumPy"
    location: Location

    def __init__(self, location: Location) -> None:
        self.location = location
        with location.open() as file:
            shape, self._fortran, dtype = read_header(file)
            self._offset = file.tell()
            end = self._offset + math.prod(shape) * dtype.itemsize
            if not dtype.hasobject and file.seek(0, 2) < end:
                raise InputError(f"{location} is truncated: it ends before its data do")
        self._node = Node("", {}, shape, dtype)

    def node(self, name: str) -> Node | None:
        return None if name else self._node

    def array(self, name: str) -> StoredArray:
        if self._node.dtype and self._node.dtype.hasobject:
            raise InputError(f"{self} holds pickled objects, which are never loaded")
        return raw_array(self.location, self._node, self._fortran, offset=self._offset)
