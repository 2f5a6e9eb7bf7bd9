"""Formats that hold raw values behind a header: NumPy's .npy and NetCDF-3."""

import math
import traceback
import warnings
from typing import Any

import numpy as np

from streampca.errors import InputError
from streampca.storage.files.location import Location
from streampca.storage.formats import arrays
from streampca.storage.formats.arrays import StoredArray
from streampca.storage.formats.container import Container, Node, plain_attribute
from streampca.storage.formats.raw_array import RawArray


def _raw_array(location: Location, node: Node, fortran: bool = False, **where: Any) -> RawArray:
    assert node.shape is not None and node.dtype is not None
    return RawArray(
        shape=node.shape,
        dtype=node.dtype,
        chunks=arrays.page_chunks(node.shape, node.dtype.itemsize, fortran),
        rate=arrays.read_rate(location, compressed=False),
        files=(location,),
        stamp=location.stamp(),
        location=location,
        fortran=fortran,
        **where,
    )


class NpyContainer(Container):
    format = "NumPy"

    def __init__(self, location: Location) -> None:
        super().__init__(location)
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

    def close(self) -> None:
        """Nothing stays open."""

    def node(self, name: str) -> Node | None:
        return None if name else self._node

    def children(self, group: str) -> list[str]:
        return []

    def _values(self, name: str) -> Any:
        with self.location.open() as file:
            return np.load(file)

    def array(self, name: str) -> StoredArray:
        return _raw_array(self.location, self._node, self._fortran, offset=self._offset)


class Netcdf3Container(Container):
    """SciPy maps the file; the mapping only tells where each variable lies."""

    format = "NetCDF-3"

    def __init__(self, location: Location) -> None:
        from scipy.io import netcdf_file

        super().__init__(location)
        if not location.is_local:
            raise InputError(f"{location} is NetCDF-3, which is read only from a local disk")
        try:
            self._file = netcdf_file(location.url, mmap=True)
        except Exception as error:
            with warnings.catch_warnings(action="ignore"):  # a half-built reader warns when freed
                traceback.clear_frames(error.__traceback__)
            raise

    def close(self) -> None:
        with warnings.catch_warnings(action="ignore"):  # about views that a traceback still holds
            self._file.close()

    def node(self, name: str) -> Node | None:
        item = self._file.variables.get(name) if name else self._file
        if item is None:
            return None
        attrs = {key: plain_attribute(value) for key, value in item._attributes.items()}
        if not name:
            return Node(name, attrs)
        return Node(name, attrs, item.data.shape, item.data.dtype, item.dimensions)

    def children(self, group: str) -> list[str]:
        return list(self._file.variables)

    def _values(self, name: str) -> Any:
        data = self._file.variables[name].data
        return data.astype(data.dtype.newbyteorder("="))

    def array(self, name: str) -> StoredArray:
        variable, node = self._file.variables[name], self.node(name)
        assert node is not None
        return _raw_array(
            self.location,
            node,
            offset=variable.data.ctypes.data - self._file._mm_buf.ctypes.data,
            record_bytes=variable.data.strides[0] if variable.isrec else None,
        )
