"""Labels in files: plain or packed arrays, and pandas' nullable and categorical columns."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from streampca.storage.conventions.packing import Packing
from streampca.storage.files.location import Location
from streampca.storage.formats import open_container
from streampca.storage.formats.boxes import Box
from streampca.storage.formats.container import Container
from streampca.storage.matrix.labels import Label
from streampca.types import Array

# xarray marks booleans and durations with `dtype`.
_KEPT_ATTRIBUTES = "units", "calendar", "standard_name", "long_name", "axis", "positive", "dtype"


def stored_label(
    container: Container, name: str, dims: tuple[str, ...] = (), while_open: bool = False
) -> Label:
    """It opens the file for each read, unless it will be read only `while_open`."""

    def plain(path: str) -> Label:
        node = container.array_node(path)
        shape = (node.shape or ())[: -1 if node.value_dims != node.dims else None]
        read = container.values if while_open else partial(_reopened, container.location)
        stored = np.dtype(object if node.is_text else node.dtype).newbyteorder("=")
        packing = Packing.of(node, stored)
        return Label(
            dims,
            shape,
            packing.dtype if packing else stored,
            partial(_decoded, read, path, packing),
            kept_attributes(node.attrs),
            node.chunks and node.chunks[: len(shape)],
        )

    table, _, column = name.rpartition("/")
    if container.node(f"{name}/mask"):
        return plain(f"{name}/values").with_gaps(plain(f"{name}/mask"))
    if container.node(f"{name}/codes") and (group := container.node(name)):
        categories = stored_label(container, f"{name}/categories", while_open=True).loaded().values
        return plain(f"{name}/codes").as_codes_of(categories, bool(group.attrs.get("ordered")))
    if table and (old := container.node(f"{table}/__categories/{column}")):  # anndata 0.7
        return plain(name).as_codes_of(container.values(old.name), bool(old.attrs.get("ordered")))
    return plain(name)


def kept_attributes(attrs: Mapping[str, Any]) -> dict[str, str]:
    """Those of a coordinate that travel with it."""
    return {key: str(attrs[key]) for key in _KEPT_ATTRIBUTES if key in attrs}


def _reopened(location: Location, name: str, box: Box) -> Array:
    with open_container(location) as container:
        return container.values(name, box)


def _decoded(
    read: Callable[[str, Box], Array], name: str, packing: Packing | None, box: Box
) -> Array:
    values = read(name, box)
    return packing.decode(values, np.empty(values.shape, packing.dtype)) if packing else values
