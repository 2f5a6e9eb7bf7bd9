"""HDF5, and so NetCDF-4, MATLAB v7.3, AnnData, loom and 10x files."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from streampca.data.arrays import LiveArray, StoredArray
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.read.formats import netcdf4
from streampca.read.formats.container import (
    Container,
    Node,
    joined_path,
    netcdf_fill,
    plain_attribute,
)
from streampca.read.formats.hdf5_array import (
    check_chunks,
    filters_of,
    holes_of,
    load_filters,
    recipe,
)
from streampca.read.formats.hdf5_file import open_file

_BOOKKEEPING = (
    "DIMENSION_LIST",
    "REFERENCE_LIST",
    "CLASS",
    "NAME",
    "_Netcdf4Dimid",
    "_Netcdf4Coordinates",
)
_MATLAB_INSIDES = "#refs#", "#subsystem#"


class Hdf5Tree(Container):
    """An h5py file that its owner has open."""

    format = "HDF5"

    def __init__(self, root: Any) -> None:
        self.root = root
        self._lengths: dict[str, int] = {}
        self._found: dict[str, tuple[Any, Node]] = {}

    def node(self, name: str) -> Node | None:
        if name not in self._found:
            if (item := self._item(name)) is None:
                return None
            self._found[name] = item, _describe(self.checked(item), name, self._lengths)
        return self._found[name][1]

    def children(self, group: str) -> list[str]:
        names = (name.removeprefix(netcdf4.RENAMED) for name in self._item(group))
        return [joined_path(group, name) for name in dict.fromkeys(names)]

    def walk(self, name: str = "") -> Iterator[Node]:
        if name in _MATLAB_INSIDES:
            return
        try:
            yield from super().walk(name)
        except InputError:  # a broken link matters only to whoever asks for it by name
            yield Node(name, is_broken=True)

    def _values(self, name: str, index: tuple[slice, ...]) -> Any:
        item, shape = self.checked(self._item(name)), self.array_node(name).shape
        load_filters(filters_of(item), str(self))
        check_chunks(item)
        if shape == (item.shape or ()):
            return item[index]
        whole = (*index, *[slice(None)] * (item.ndim - len(index)))
        sizes = [len(range(length)[part]) for length, part in zip(shape or (), whole, strict=True)]
        values, written = np.full(sizes, item.fillvalue, item.dtype), item[whole]
        values[tuple(map(slice, written.shape))] = written
        return values

    def array(self, name: str) -> StoredArray:
        return netcdf4.padded(
            self._stored(self._item(name)), self.array_node(name), self._item(name)
        )

    def checked(self, item: Any) -> Any:
        """The same item, by way of a handle through which its text is safe to read."""
        return item

    def _stored(self, dataset: Any) -> StoredArray:
        if not (dataset.is_virtual or dataset.external):
            return replace(LiveArray.of(dataset), holes=holes_of(dataset, str(self)))
        if dataset.file.driver == "fileobj":
            raise InputError(
                f"{dataset.name} keeps its data in other files, so open it by its path"
            )
        checked = recipe(dataset, Location.of(os.fsdecode(dataset.file.filename), None))
        # This process may have the virtual file itself open to write.
        sources = tuple(each for each in checked.versions or () if each.file != checked.files[0])
        live = LiveArray.of(dataset)
        return replace(live, holes=checked.holes, files=checked.files, versions=sources)

    def _item(self, name: str) -> Any:
        if name in self._found:
            return self._found[name][0]
        if not name:
            return self.root
        parent, _, last = name.rpartition("/")
        if not isinstance(group := self._item(parent), h5py.Group) or not last:
            return None
        item = group.get(last)
        if item is None and isinstance(link := group.get(last, getlink=True), h5py.ExternalLink):
            raise InputError(
                f"{name} in {self} links to {link.path} in {link.filename}, which cannot be "
                "opened; put that file back beside it, on a local disk"
            )
        if isinstance(item, h5py.Dataset) and netcdf4.is_bare_dimension(item):
            return group.get(netcdf4.RENAMED + last)
        return None if isinstance(item, h5py.Datatype) else item


class Hdf5Container(Hdf5Tree):
    """An HDF5 file, local or remote."""

    location: Location

    def __init__(self, location: Location) -> None:
        self.location, self._stack = location, ExitStack()
        with self._stack as stack:
            super().__init__(root := stack.enter_context(open_file(location)))
            # What a writer has not flushed can be seen only through the library's own handle.
            is_at_rest = location.is_local and root.mode == "r" and not root.swmr_mode
            self._twin = (
                stack.enter_context(open_file(location, checked=True)) if is_at_rest else None
            )
            self._stack = stack.pop_all()

    def checked(self, item: Any) -> Any:
        is_here = item.id.fileno == self.root.id.fileno
        is_scattered = isinstance(item, h5py.Dataset) and (item.is_virtual or item.external)
        return self._twin[item.name] if self._twin and is_here and not is_scattered else item

    def close(self) -> None:
        self._found.clear()
        self._stack.close()

    def _stored(self, dataset: Any) -> StoredArray:
        return recipe(dataset, self.location)


def _describe(item: Any, name: str, lengths: dict[str, int]) -> Node:
    stored, attrs = item.attrs, {}
    keys = list(stored) if len(stored) else []
    for key in keys:
        try:
            if key not in _BOOKKEEPING:
                attrs[key] = plain_attribute(stored[key])
        except (OSError, TypeError):  # of a type that NumPy lacks, so none of ours; or damaged text
            if stored.get_id(key).get_type().get_class() == h5py.h5t.STRING:
                raise
    if isinstance(item, h5py.Group):
        return Node(name, attrs)
    node = Node(name, attrs, item.shape or (), item.dtype, None, item.chunks)
    if not (
        {"DIMENSION_LIST", "DIMENSION_LABELS"} & {*keys}
        or ("CLASS" in keys and netcdf4.is_scale(item))
    ):
        return node
    dims, shape = netcdf4.dimensions(item, lengths)
    # The NetCDF library hands its default to HDF5; other programs that name dimensions do not.
    fill = netcdf_fill(item.dtype)
    fill = fill if fill and item.fillvalue == fill.value else None
    return replace(node, shape=shape, dims=dims, implied_fill=fill)
