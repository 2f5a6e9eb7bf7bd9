"""MRC, the stacks and volumes of electron microscopy: a header, and then the values."""

from typing import Any

import numpy as np

from streampca.errors import InputError, require
from streampca.files.location import Location
from streampca.read.formats.recipes import DATA, Recipes, check_length, contiguous

_DIMS = {2: ("y", "x"), 3: ("frame", "y", "x"), 4: ("frame", "z", "y", "x")}
_IMOD_STAMP, _IMOD_FIELDS = 1146047817, 152


def open_mrc(location: Location) -> Recipes:
    dtypes, utils = (require(f"mrcfile.{name}", "reading MRC") for name in ("dtypes", "utils"))
    check_length(location, size := dtypes.HEADER_DTYPE.itemsize)
    with location.open() as file:
        data = file.read(size)
    order = ">" if np.frombuffer(data, dtypes.HEADER_DTYPE)["machst"][0, 0] == 0x11 else "<"
    header: Any = np.recarray((), dtypes.HEADER_DTYPE.newbyteorder(order), data)
    shape, dtype = utils.data_shape_from_header(header), utils.data_dtype_from_header(header)
    if min(shape) < 1 or header.nsymbt < 0:
        raise InputError(f"{location} is damaged: its MRC header gives the shape {shape}")
    stamp, flags = np.frombuffer(data, f"{order}i4", 2, _IMOD_FIELDS)
    if dtype == np.int8 and stamp == _IMOD_STAMP and not flags & 1:  # IMOD's bytes without a sign
        dtype = np.dtype(np.uint8)
    container = Recipes(location, "MRC", {})
    array = contiguous(location, shape, dtype, size + int(header.nsymbt))
    container.add_array(DATA, _DIMS[len(shape)], array)
    return container
