"""A container for formats whose header says all: it is parsed once, and nothing is held open."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from streampca.data import boxes
from streampca.data.arrays import StoredArray
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.read.formats.container import Container, Node
from streampca.read.formats.raw_array import raw_array
from streampca.types import Array, DType

DATA = "data"


class Recipes(Container):
    """Arrays that stay in the file, and their labels in memory, named as CF would name them."""

    is_recipe = True
    location: Location

    def __init__(self, location: Location, format: str, attrs: Mapping[str, Any]) -> None:
        self.location, self.format = location, format
        self._nodes = {"": Node("", attrs)}
        self._arrays: dict[str, StoredArray] = {}
        self._labels: dict[str, Array] = {}

    def add_array(self, name: str, dims: tuple[str, ...], array: StoredArray, **attrs: Any) -> None:
        """Add an array, whose coordinates are all the labels that were added before it."""
        along = " ".join(label for label in self._labels if self._nodes[label].dims)
        attrs = {"_FillValue": np.nan, "coordinates": along, **attrs}  # NetCDF's default is none
        self._nodes[name] = Node(name, attrs, array.shape, array.dtype, dims)
        self._arrays[name] = array

    def add_label(self, name: str, dims: tuple[str, ...], values: Array, **attrs: Any) -> None:
        self._nodes[name] = Node(name, attrs, values.shape, values.dtype, dims)
        self._labels[name] = values

    def node(self, name: str) -> Node | None:
        return self._nodes.get(name)

    def children(self, group: str) -> list[str]:
        return [*self._arrays, *self._labels]

    def array(self, name: str) -> StoredArray:
        if name not in self._arrays:
            raise InputError(f"{name} in {self} is a label, and cannot be read as the data")
        return self._arrays[name]

    def values(self, name: str, box: boxes.Box | None = None) -> Array:
        is_text = name in self._labels and self._labels[name].dtype == object  # and so is decoded
        return self._labels[name][boxes.slices(box or ())] if is_text else super().values(name, box)

    def _values(self, name: str, index: tuple[slice, ...]) -> Any:
        return self._labels[name][index] if name in self._labels else super()._values(name, index)


def contiguous(location: Location, shape: boxes.Shape, dtype: DType, offset: int) -> StoredArray:
    """An array that lies in one piece, after checking that the file is long enough for it."""
    check_length(location, offset + math.prod(shape) * dtype.itemsize)
    return raw_array(location, Node(DATA, {}, shape, dtype), offset=offset)


def length_of(location: Location) -> int:
    with location.open() as file:
        return file.seek(0, 2)


def check_length(location: Location, needed: int) -> None:
    if (length := length_of(location)) < needed:
        raise InputError(
            f"{location} is truncated: it has {length:,} bytes, and its data need {needed:,}"
        )
