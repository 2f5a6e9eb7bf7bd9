"""NumPy's .npy: one array behind a header."""

import math
from typing import Any

import numpy as np

from streampca.errors import InputError
from streampca.storage.files.location import Location
from streampca.storage.formats.arrays import StoredArray
from streampca.storage.formats.container import Container, Node
from streampca.storage.formats.raw_array import raw_array, read_whole


class NpyContainer(Container):
    """Its root is the array."""

    format = "NumPy"
    location: Location

    def __init__(self, location: Location) -> None:
        self.location = location
        npy = np.lib.format
        with location.open() as file:
            is_old = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
            shape, self._fortran, dtype = read_header(file)
            self._offset = file.tell()
            end = self._offset + math.prod(shape) * dtype.itemsize
            if not dtype.hasobject and file.seek(0, 2) < end:
                raise InputError(f"{location} is truncated: it ends before its data do")
        self._node = Node("", {}, shape, dtype)

    def node(self, name: str) -> Node | None:
        return None if name else self._node

    def _values(self, name: str, index: tuple[slice, ...]) -> Any:
        if self._node.dtype and self._node.dtype.hasobject:
            raise InputError(f"{self} holds pickled objects, which are never loaded")
        where: dict[str, Any] = {"fortran": self._fortran, "offset": self._offset}
        return read_whole(self.location, self._node, index, **where)

    def array(self, name: str) -> StoredArray:
        return raw_array(self.location, self._node, self._fortran, offset=self._offset)
