"""safetensors: a JSON header, and then each tensor's bytes."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from streampca.data.arrays import ReadBox, StoredArray
from streampca.data.boxes import Box
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.read.formats.container import Container, Node
from streampca.read.formats.raw_array import raw_array
from streampca.types import FLOAT32, Array

_LONGEST_HEADER = 10**8  # as in its specification
_DTYPES = {"BOOL": "?", "BF16": "<u2"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}"
    for kind in "FIU"
    for size in (1, 2, 4, 8)
    if (kind, size) != ("F", 1)
}


class SafetensorsContainer(Container):
    """bfloat16 is read as float32."""

    format = "safetensors"
    location: Location

    def __init__(self, location: Location) -> None:
        self.location = location
        with location.open() as file:
            length = min(int.from_bytes(file.read(8), "little"), _LONGEST_HEADER)
            self._tensors, self._start = json.loads(file.read(length)), 8 + length
        self._tensors.pop("__metadata__", None)

    def node(self, name: str) -> Node | None:
        if (tensor := self._tensors.get(name)) is None:
            return None if name else Node("")
        dtype = "f4" if tensor["dtype"] == "BF16" else _DTYPES.get(tensor["dtype"], "V1")
        return Node(name, {}, tuple(tensor["shape"]), np.dtype(dtype))

    def children(self, group: str) -> list[str]:
        return [] if group else [*self._tensors]

    def array(self, name: str) -> StoredArray:
        tensor = self._tensors[name]
        (start, stop), dtype = tensor["data_offsets"], np.dtype(_DTYPES[tensor["dtype"]])
        if start < 0 or stop - start != math.prod(tensor["shape"]) * dtype.itemsize:
            raise InputError(f"{self} is damaged: the size of {name} does not fit its shape")
        node = replace(self.array_node(name), dtype=dtype)
        raw = raw_array(self.location, node, offset=self._start + start)
        if tensor["dtype"] != "BF16":
            return raw
        return _Widened.like(raw, dtype=FLOAT32, halves=raw)


@dataclass(frozen=True, kw_only=True)
class _Widened(StoredArray):
    """A bfloat16 is the upper half of a float32."""

    halves: StoredArray

    reads_in_place = False

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        def read(box: Box, out: Array) -> None:
            read_halves(box, halves := np.empty(out.shape, self.halves.dtype))
            np.left_shift(halves, 16, out=out.view(np.uint32), dtype=np.uint32)

        with self.halves.open() as read_halves:
            yield read
