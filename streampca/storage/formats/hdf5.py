"""HDF5, and so NetCDF-4, MATLAB v7.3, AnnData and 10x files."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import h5py

from streampca.errors import InputError
from streampca.storage.files.location import Location
from streampca.storage.formats.arrays import StoredArray
from streampca.storage.formats.container import Container, Node, plain_attribute
from streampca.storage.formats.hdf5_array import filters_of, load_filters, open_file, recipe

_LINK_ATTRIBUTES = "DIMENSION_LIST", "REFERENCE_LIST"


class Hdf5Container(Container):
    """An HDF5 file, local or remote."""

    format = "HDF5"

    def __init__(self, location: Location) -> None:
        super().__init__(location)
        self._stack = ExitStack()
        self.root = self._stack.enter_context(open_file(location))
        self._found: dict[str, tuple[Any, Node]] = {}

    def close(self) -> None:
        self._found.clear()
        self._stack.close()

    def node(self, name: str) -> Node | None:
        if name not in self._found:
            if (item := self._item(name)) is None:
                return None
            self._found[name] = item, describe(item, name)
        return self._found[name][1]

    def children(self, group: str) -> list[str]:
        return [f"{group}/{name}".lstrip("/") for name in self._found[group][0]]

    def walk(self, name: str = "") -> Iterator[Node]:
        if name == "#refs#":  # the insides of MATLAB's cell arrays
            return
        try:
            yield from super().walk(name)
        except InputError:  # a broken link matters only to whoever asks for it by name
            yield Node(name, is_broken=True)

    def _values(self, name: str, index: tuple[slice, ...]) -> Any:
        load_filters(filters_of(self._item(name)), self.location)
        return self._item(name)[index]

    def array(self, name: str) -> StoredArray:
        return recipe(self._item(name), self.location)

    def _item(self, name: str) -> Any:
        if name in self._found:
            return self._found[name][0]
        item = self.root.get(name) if name else self.root
        if item is None and isinstance(link := self._link(name), h5py.ExternalLink):
            raise InputError(
                f"{name} in {self.location} links to {link.path} in {link.filename}, which cannot "
                "be opened; put that file back beside it, on a local disk"
            )
        return None if isinstance(item, h5py.Datatype) else item

    def _link(self, name: str) -> Any:
        parent, _, last = name.rpartition("/")
        group = self._item(parent)
        return group.get(last, getlink=True) if isinstance(group, h5py.Group) else None


def describe(item: Any, name: str) -> Node:
    stored, attrs = item.attrs, {}
    keys = list(stored) if len(stored) else []
    for key in keys:
        if key not in _LINK_ATTRIBUTES:
            with suppress(OSError, TypeError):  # of a type that NumPy lacks, so none of ours
                attrs[key] = plain_attribute(stored[key])
    if isinstance(item, h5py.Group):
        return Node(name, attrs)
    dims = None
    if "DIMENSION_LIST" in keys or "DIMENSION_LABELS" in keys:
        names = [axis[0].name.rpartition("/")[2] if len(axis) else axis.label for axis in item.dims]
        dims = tuple(names) if all(names) else None
    elif attrs.get("CLASS") == "DIMENSION_SCALE" and item.ndim in (1, 1 + (item.dtype == "S1")):
        dims = (name.rpartition("/")[2], "character")[: item.ndim]
    return Node(name, attrs, item.shape or (), item.dtype, dims, item.chunks)
