"""Classic NetCDF: raw values behind a header."""

import traceback
import warnings
from typing import Any

import numpy as np
from scipy.io import netcdf_file

from streampca.errors import InputError
from streampca.storage.files.location import Location
from streampca.storage.formats.arrays import StoredArray
from streampca.storage.formats.container import Container, Node, plain_attribute
from streampca.storage.formats.raw_array import raw_array


class Netcdf3Container(Container):
    """SciPy maps the file; the mapping only tells where each variable lies."""

    format = "NetCDF-3"

    def __init__(self, location: Location) -> None:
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

    def _values(self, name: str, index: tuple[slice, ...]) -> Any:
        return np.array(self._file.variables[name].data[index])

    def array(self, name: str) -> StoredArray:
        variable, node = self._file.variables[name], self.node(name)
        assert node is not None
        return raw_array(
            self.location,
            node,
            offset=variable.data.ctypes.data - self._file._mm_buf.ctypes.data,
            record_bytes=variable.data.strides[0] if variable.isrec else None,
        )
