"""What every file format, and every object in memory, offers: named arrays with attributes."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from streampca.data import boxes
from streampca.data.arrays import StoredArray
from streampca.data.boxes import Box, Shape
from streampca.errors import InputError
from streampca.files.location import IN_MEMORY, Location
from streampca.types import Array, DType, Span

_TEXT_KINDS = "OSUT"
# Those of bytes are left out, as the NetCDF user guide advises: every byte may be a value.
_NETCDF_FILLS = {
    "i2": -(2**15) + 1,
    "u2": 2**16 - 1,
    "i4": -(2**31) + 1,
    "u4": 2**32 - 1,
    "i8": -(2**63) + 2,
    "u8": 2**64 - 2,
}


class ImpliedFill(NamedTuple):
    """A fill value that the format gives an array with no `_FillValue`."""

    value: Any
    advice: str = ""  # where it might be meant as a value


@dataclass(frozen=True)
class Node:
    """An array, or a group if it has no shape. The root's name is empty."""

    name: str
    attrs: Mapping[str, Any] = field(default_factory=dict)
    shape: Shape | None = None
    dtype: DType | None = None
    dims: tuple[str, ...] | None = None
    chunks: Shape | None = None
    implied_fill: ImpliedFill | None = None
    is_broken: bool = False  # a link that leads nowhere

    @property
    def is_numeric(self) -> bool:
        # MATLAB stores text, objects and the shape of an empty array as integers.
        is_code = self.attrs.get("MATLAB_class") == "char" or any(
            self.attrs.get(key) for key in ("MATLAB_empty", "MATLAB_object_decode")
        )
        return self.dtype is not None and self.dtype.kind in "biuf" and not is_code

    @property
    def is_text(self) -> bool:
        return self.dtype is not None and self.dtype.kind in _TEXT_KINDS

    @property
    def value_dims(self) -> tuple[str, ...] | None:
        """Classic NetCDF has no strings: it spells them out along a last axis."""
        return self.dims[:-1] if self.dims and self.dtype == "S1" and self.dims[1:] else self.dims

    def neighbour(self, name: str) -> str:
        return joined_path(self.name.rpartition("/")[0], name)


class Container(ABC):
    """An open file, or an object of this process."""

    format: str  # its name, for messages
    location: Location | None = None  # from where any process can open it
    is_table = False
    is_recipe = False  # it holds nothing open, and can be pickled; so it is never opened again

    def __str__(self) -> str:
        return str(self.location or IN_MEMORY)

    @abstractmethod
    def node(self, name: str) -> Node | None:
        """The array or group at this path, or None. The root's is empty."""

    def children(self, group: str) -> list[str]:
        """The full names of a group's members."""
        return []

    @abstractmethod
    def array(self, name: str) -> StoredArray:
        """A recipe for reading a numeric array in pieces."""

    def _values(self, name: str, index: tuple[slice, ...]) -> Any:
        """A part of any array, read now. It serves for labels, which may be text.

        A format whose library decodes the text overrides this. `index` may leave out the last axes.
        """
        array = self.array(name)
        box = (*(Span(at.start, at.stop) for at in index), *boxes.whole(array.shape[len(index) :]))
        return array.read(box) if self.array_node(name).shape else array.read(box).reshape(())

    def close(self) -> None:  # noqa: B027
        """Release what the container holds open, which for most is nothing."""

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The attributes of the root."""
        return root.attrs if (root := self.node("")) else {}

    def walk(self, name: str = "") -> Iterator[Node]:
        """Every node. Deeper than any real file goes, a link has led back to its parent."""
        if (node := self.node(name)) is None or name.count("/") > 16:
            return
        yield node
        if node.shape is None:
            for child in self.children(name):
                yield from self.walk(child)

    def find(self, name: str) -> Node | None:
        """A node, or a field of an array of records."""
        return self.field(name) or self.node(name)

    def array_node(self, name: str) -> Node:
        """The node of an array, or an error if there is none of this name."""
        if (node := self.find(name)) is None or node.shape is None:
            raise InputError(f"{self} has no array {name!r}; see `streampca inspect`")
        return node

    def values(self, name: str, box: Box | None = None) -> Array:
        """An array or a box of it, in native byte order, with text decoded and masks as NaN."""
        node, index = self.array_node(name), boxes.slices(box or ())
        values: Any
        if self.field(name):
            table, _, column = name.rpartition("/")
            rank = len(self.array_node(table).shape or ())
            values = self._values(table, index[:rank])[column][..., *index[rank:]]
        else:
            values = self._values(name, index)
        if np.ma.is_masked(values):
            values = np.where(values.mask, False if values.dtype == bool else np.nan, values)
        found = np.asarray(values)
        if node.value_dims != node.dims:
            found = np.ascontiguousarray(found).view(f"S{found.shape[-1]}")[..., 0]
        return plain_text(found) if node.is_text else found.astype(found.dtype.newbyteorder("="))

    def field(self, name: str) -> Node | None:
        parent, _, column = name.rpartition("/")
        table = self.node(parent)
        if not (table and table.dtype and column in (table.dtype.names or ())):
            return None
        inner = table.dtype[column]
        chunks = table.chunks and table.chunks + inner.shape
        return Node(name, {}, (table.shape or ()) + inner.shape, inner.base, chunks=chunks)


def joined_path(group: str, name: str) -> str:
    return f"{group}/{name}".strip("/")


def ancestors(name: str) -> list[str]:
    """The path itself, then each group around it, out to the root."""
    parts = name.split("/") if name else []
    return ["/".join(parts[:count]) for count in range(len(parts), -1, -1)]


def netcdf_fill(dtype: DType) -> ImpliedFill | None:
    """What NetCDF leaves in integers that were never written."""
    if (value := _NETCDF_FILLS.get(dtype.str[1:])) is None:
        return None
    return ImpliedFill(
        value,
        f"NetCDF's default fill value {value} is a gap; if it is meant as a value, give the "
        "variable another _FillValue",
    )


def plain_text(values: Array) -> Array:
    """Any kind of strings as an object array of str; other arrays unchanged."""
    if values.dtype.kind not in _TEXT_KINDS:
        return values
    items = values.ravel().tolist()
    texts = [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in items]
    return np.array(texts, object).reshape(values.shape)


def plain_attribute(value: Any) -> Any:
    """An attribute with text as str, and one-element arrays as their element."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.reshape(-1)[0]
    return value.decode(errors="replace") if isinstance(value, bytes) else value
