"""What every file format offers: named arrays with attributes, in a hierarchy."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from streampca.errors import InputError
from streampca.storage.files.location import Location
from streampca.storage.formats import boxes
from streampca.storage.formats.arrays import StoredArray
from streampca.storage.formats.boxes import Box, Shape
from streampca.types import Array, DType

_TEXT_KINDS = "OSUT"


@dataclass(frozen=True)
class Node:
    """An array, or a group if it has no shape. The root's name is empty."""

    name: str
    attrs: Mapping[str, Any] = field(default_factory=dict)
    shape: Shape | None = None
    dtype: DType | None = None
    dims: tuple[str, ...] | None = None
    chunks: Shape | None = None
    is_broken: bool = False  # a link that leads nowhere

    @property
    def is_numeric(self) -> bool:
        is_text = self.attrs.get("MATLAB_class") == "char"
        return self.dtype is not None and self.dtype.kind in "biuf" and not is_text

    @property
    def is_text(self) -> bool:
        return self.dtype is not None and self.dtype.kind in _TEXT_KINDS

    @property
    def value_dims(self) -> tuple[str, ...] | None:
        """Classic NetCDF has no strings: it spells them out along a last axis."""
        return self.dims[:-1] if self.dims and self.dtype == "S1" and self.dims[1:] else self.dims

    def neighbour(self, name: str) -> str:
        return f"{self.name.rpartition('/')[0]}/{name}".lstrip("/")


class Container(ABC):
    """An open file."""

    format: str

    def __init__(self, location: Location) -> None:
        self.location = location

    @abstractmethod
    def node(self, name: str) -> Node | None: ...

    def children(self, group: str) -> list[str]:
        """The full names of a group's members."""
        return []

    @abstractmethod
    def array(self, name: str) -> StoredArray:
        """A recipe for reading a numeric array in pieces."""

    @abstractmethod
    def _values(self, name: str, index: tuple[slice, ...]) -> Any: ...

    @abstractmethod
    def close(self) -> None: ...

    @property
    def attrs(self) -> Mapping[str, Any]:
        """Of the root."""
        return root.attrs if (root := self.node("")) else {}

    def walk(self, name: str = "") -> Iterator[Node]:
        """Every node. Deeper than any real file goes, a link has led back to its parent."""
        if (node := self.node(name)) is None or name.count("/") > 16:
            return
        yield node
        if node.shape is None:
            for child in self.children(name):
                yield from self.walk(child)

    def array_node(self, name: str) -> Node:
        """Of an array that must exist. It may be a field of an array of records."""
        node = self._field(name) or self.node(name)
        if node is None or node.shape is None:
            raise InputError(f"{self.location} has no array {name!r}; see `streampca inspect`")
        return node

    def values(self, name: str, box: Box | None = None) -> Array:
        """An array or a box of it, in native byte order and with text decoded."""
        node, index = self.array_node(name), boxes.slices(box or ())
        if self._field(name):
            table, _, column = name.rpartition("/")
            values = np.asarray(self._values(table, index))[column]
        else:
            values = np.asarray(self._values(name, index))
        if node.value_dims != node.dims:
            values = np.ascontiguousarray(values).view(f"S{values.shape[-1]}")[..., 0]
        return plain_text(values) if node.is_text else values.astype(values.dtype.newbyteorder("="))

    def _field(self, name: str) -> Node | None:
        parent, _, column = name.rpartition("/")
        table = self.node(parent)
        if table and table.dtype and column in (table.dtype.names or ()):
            return Node(name, {}, table.shape, table.dtype[column], chunks=table.chunks)
        return None


def plain_text(values: Array) -> Array:
    """Any kind of strings as an object array of str; other arrays unchanged."""
    if values.dtype.kind not in _TEXT_KINDS:
        return values
    texts = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in values.flat]
    return np.array(texts, object).reshape(values.shape)


def plain_attribute(value: Any) -> Any:
    """An attribute with text as str, and one-element arrays as their element."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.reshape(-1)[0]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
