"""Labels in files: plain or packed arrays, and pandas' nullable and categorical columns."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from streampca.data import times
from streampca.data.arrays import PLAIN_RATE, ReadBox, StoredArray
from streampca.data.boxes import Box, slices
from streampca.data.labels import Label
from streampca.errors import InputError
from streampca.read.conventions.packing import Packing
from streampca.read.formats import Opener, reopener
from streampca.read.formats.container import Container, Node
from streampca.types import Array

_FEW = 400  # numbers, which take no more memory than the recipe for their file
# xarray marks booleans and durations with `dtype`.
_KEPT_ATTRIBUTES = "units", "calendar", "standard_name", "long_name", "axis", "positive", "dtype"


def stored_label(
    container: Container, name: str, dims: tuple[str, ...] = (), while_open: bool = False
) -> Label:
    """It opens the file for each read, unless it will be read only `while_open`."""

    def plain(path: str) -> Label:
        node = container.array_node(path)
        shape = (node.shape or ())[: -1 if node.value_dims != node.dims else None]
        stored = np.dtype(object if node.is_text else node.dtype).newbyteorder("=")
        chunks = node.chunks and node.chunks[: len(shape)]
        attrs = kept_attributes(node.attrs)
        raw = Label(dims, shape, stored, partial(container.values, path), attrs, chunks)
        if node.is_text:  # writers copy it often
            raw = replace(raw, find_piece=partial(int, raw.piece // 4))
        packing = _needed(Packing.of(node, stored), raw)
        read = container.values if while_open else partial(_reopened, reopener(container))
        if not (while_open or node.is_text) and node.dims and math.prod(shape) <= _FEW:
            read = partial(_held, container.values(path))  # spares opening each of many files again
        dtype = packing.dtype if packing else stored
        label = replace(raw, dtype=dtype, read=partial(_decoded, read, path, packing))
        return _as_cf_time(label) if node.dims and dtype.kind == "M" else label

    if container.node(f"{name}/mask"):
        return plain(f"{name}/values").with_gaps(plain(f"{name}/mask"))
    if container.node(f"{name}/codes") and (group := container.node(name)):
        categories = stored_label(container, f"{name}/categories", while_open=True).values
        return plain(f"{name}/codes").as_codes_of(categories, bool(group.attrs.get("ordered")))
    if old := _old_categories(container, name):
        categories = np.atleast_1d(container.values(old.name))
        return plain(name).as_codes_of(categories, bool(old.attrs.get("ordered")))
    return plain(name)


def _needed(packing: Packing | None, raw: Label) -> Packing | None:
    """Integers stay integers unless one is a gap: floats would round times in nanoseconds."""
    if packing is None or packing.is_scaled or packing.stored != raw.dtype or raw.dtype.kind == "f":
        return packing
    has_gaps = any(np.isin(raw.read(box), packing.fills).any() for box in raw.pieces())
    return packing if has_gaps else None


def _as_cf_time(dates: Label) -> Label:
    """Zarr can hold NumPy's dates, which no other format can."""
    unit = "ns" if np.datetime_data(dates.dtype)[0] == "ns" else "us"
    attrs = {**dates.attrs, **times.since_1970("nanoseconds" if unit == "ns" else "microseconds")}
    read = partial(_counted, dates, unit)
    return replace(dates, dtype=np.dtype(np.int64), read=read, attrs=attrs)


def _counted(dates: Label, unit: str, box: Box) -> Array:
    return dates.read(box).astype(f"M8[{unit}]").view(np.int64)


def _old_categories(container: Container, name: str) -> Node | None:
    """anndata 0.7 kept them beside the column, and earlier versions in `uns`."""
    table, _, column = name.rpartition("/")
    if not (codes := container.field(name)):
        return container.node(f"{table}/__categories/{column}") if table else None
    found = container.node(f"uns/{column}_categories")
    if not found or codes.dtype is None or codes.dtype.kind not in "iu":
        return None
    # `obs` and `var` may both have a column of this name.
    return found if container.values(name).max(initial=0) < np.prod(found.shape or 1) else None


def label_array(container: Container, names: Sequence[str], as_columns: bool) -> StoredArray:
    """One label, or several side by side, as numbers with NaN in the gaps."""
    labels = [stored_label(container, name) for name in names]
    for name, label in zip(names, labels, strict=True):
        check_numeric(Node(name, {}, label.shape, label.dtype), f"{name} in {container}")
        if label.shape != labels[0].shape[: 1 if as_columns else None]:
            raise InputError(f"{container} is inconsistent: {name} has the shape {label.shape}")
    tables = (name.rpartition("/")[0] if container.field(name) else name for name in names)
    nodes = [node for table in dict.fromkeys(tables) for node in container.walk(table)]
    stored = [container.array(node.name) for node in nodes if node.shape and not node.is_text]
    dtype = np.result_type(*(label.dtype for label in labels))
    if any(label.may_have_gaps for label in labels):
        dtype = np.promote_types(dtype, np.float32)
    shape = (*labels[0].shape, len(labels)) if as_columns else labels[0].shape
    return _LabelArray(
        shape=shape,
        dtype=dtype,
        chunks=((labels[0].chunks or (1,))[0], *shape[1:]),
        rate=min((array.rate for array in stored), default=PLAIN_RATE),
        scratch_bytes=max((array.scratch_bytes for array in stored), default=0),
        files=tuple(dict.fromkeys(file for array in stored for file in array.files)),
        stamp=",".join(dict.fromkeys(array.stamp for array in stored)),
        versions=(),
        labels=labels,
        stored=stored,
    )


@dataclass(frozen=True, kw_only=True)
class _LabelArray(StoredArray):
    """Labels read as an array of numbers. If it has one more axis, they are its columns."""

    labels: Sequence[Label]
    stored: Sequence[StoredArray]

    def check_unchanged(self) -> None:
        for array in self.stored:
            array.check_unchanged()

    reads_in_place = False

    @contextmanager
    def open(self) -> Iterator[ReadBox]:
        def read(box: Box, out: Array) -> None:
            if len(box) == len(self.labels[0].shape):
                out[...] = numbers(self.labels[0], box)
                return
            for column, label in enumerate(self.labels[box[1].slice]):
                out[:, column] = numbers(label, box[:1])

        def numbers(label: Label, box: Box) -> Array:
            values: Array = np.ma.asarray(label.read(box), self.dtype)
            return np.ma.filled(values, np.nan if label.may_have_gaps else 0)

        yield read


def check_numeric(node: Node, label: str) -> None:
    if not node.is_numeric:
        kinds = {"c": "complex numbers", "V": "records", "M": "dates", "m": "durations"}
        found = "no array" if node.dtype is None else kinds.get(node.dtype.kind, "text or objects")
        raise InputError(f"{label} holds {found}; PCA needs real numbers, so choose or make those")
    if not node.shape:
        raise InputError(f"{label} is a single value; PCA needs samples × features")


def kept_attributes(attrs: Mapping[str, Any]) -> dict[str, str]:
    """The attributes of a coordinate that travel with it into models and outputs."""
    return {key: str(attrs[key]) for key in _KEPT_ATTRIBUTES if key in attrs}


def _held(values: Array, name: str, box: Box) -> Array:
    return np.array(values[slices(box)])


def _reopened(reopen: Opener, name: str, box: Box) -> Array:
    with reopen() as container:
        return container.values(name, box)


def _decoded(
    read: Callable[[str, Box], Array], name: str, packing: Packing | None, box: Box
) -> Array:
    values = read(name, box)
    return packing.decode(values, np.empty(values.shape, packing.dtype)) if packing else values
