"""Our own files: trees of arrays and attributes in HDF5, marked with a kind and a version."""

import io
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import deflate
import h5py
import numpy as np

from streampca.data.arrays import as_bytes
from streampca.data.axes import Axes
from streampca.data.description import Description, Quantity, Variable
from streampca.data.labels import Label
from streampca.data.reading import Reading
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.files.output import Output
from streampca.options import Path
from streampca.read.formats import open_container
from streampca.read.formats.container import plain_text
from streampca.read.formats.hdf5 import Hdf5Container
from streampca.read.formats.hdf5_array import check_chunks, count_absent
from streampca.read.formats.hdf5_file import create_file
from streampca.types import Array
from streampca.version import __version__

FORMAT_VERSION = 3  # of models and statistics. Other kinds of file are as they were in version 1
_LONGEST_ATTRIBUTE = 60_000
_CHECKSUMS = "checksums"

Tree: TypeAlias = Mapping[str, Any]
"""Arrays become datasets, trees groups, and numbers and text attributes. None is left out."""


def header(kind: str) -> dict[str, Any]:
    return {"streampca_kind": kind, "format_version": 1, "created_by": f"streampca {__version__}"}


def publish_record(output: Output, kind: str, tree: Tree, expected: str | None = None) -> None:
    """`expected` is the version that a remote target must still have."""
    with output.target.writing():
        write_record(output.staging.url, kind, {"job": output.job, **tree})
    output.publish(expected)


def write_record(path: Path, kind: str, tree: Tree) -> None:
    with create_file(os.fspath(path)) as file:
        _write_record(file, kind, tree)


def to_bytes(kind: str, tree: Tree) -> bytes:
    """The bytes of its file, which is what a pickle holds."""
    with io.BytesIO() as buffer:
        with h5py.File(buffer, "w") as file:
            _write_record(file, kind, tree)
        return buffer.getvalue()


def from_bytes(kind: str, data: Any) -> dict[str, Any]:
    if not isinstance(data, bytes):
        raise InputError(f"this pickle holds no {kind} file; load it as it was made, and `save` it")
    with h5py.File(io.BytesIO(data), "r") as file:
        check_kind(file.attrs, kind, "the pickle")
        return read_tree(file)


def _write_record(file: Any, kind: str, tree: Tree) -> None:
    tree = {**header(kind), **tree}
    write_tree(file, {**tree, _CHECKSUMS: json.dumps(dict(_checksums(tree)))})


def _checksums(tree: Tree, prefix: str = "") -> Iterator[tuple[str, int]]:
    """HDF5 has none for text, and its own for numbers accepts a chunk that was zeroed whole."""
    for name, value in tree.items():
        if isinstance(value, Mapping):
            yield from _checksums(value, f"{prefix}{name}/")
        elif value is not None:
            plain = value.item() if isinstance(value, np.generic) else value
            dtype = object if isinstance(plain, str) else None
            yield prefix + name, _checksum(np.asarray(plain, dtype))


def _checksum(values: Array) -> int:
    """A checksum of the values in C order, taken a few rows at a time."""
    total = 0
    for rows in np.array_split(np.atleast_1d(values), 1 + values.nbytes // 2**20):
        if (rows := plain_text(rows)).dtype == object:
            data: Any = "\0".join(rows.flat).encode(errors="replace")
        else:
            data = as_bytes(np.ascontiguousarray(rows, rows.dtype.newbyteorder("<")))
        total = deflate.crc32(data, total)
    return total


def write_tree(group: Any, tree: Tree) -> None:
    for name, value in tree.items():
        if isinstance(value, Mapping):
            write_tree(group.create_group(name), value)
        elif isinstance(value, np.ndarray):
            write_array(group, name, value)
        elif isinstance(value, str) and len(value) > _LONGEST_ATTRIBUTE:
            group[name] = value
        elif value is not None:
            group.attrs[name] = value


def write_array(group: Any, name: str, values: Array) -> Any:
    """Numbers get a checksum, so that a damaged file is an error and not a wrong result."""
    if values.dtype == object:
        return group.create_dataset(name, data=values, dtype=h5py.string_dtype())
    return group.create_dataset(name, data=values, fletcher32=bool(values.size and values.ndim))


@contextmanager
def open_record(location: Location, kind: str) -> Iterator[Any]:
    """The root group of one of our files."""
    with open_container(location) as container:
        check_kind(container.attrs, kind, location)
        assert isinstance(container, Hdf5Container)
        yield container.checked(container.root)


def check_kind(attrs: Mapping[str, Any], kind: str, location: Location | str) -> None:
    if (found := attrs.get("streampca_kind")) != kind:
        what = f"is a {found} file" if found else "was not written by streampca"
        raise InputError(f"{location} {what}; a {kind} file is needed here")
    if attrs["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{location} has format version {attrs['format_version']}, and this streampca reads up "
            f"to {FORMAT_VERSION}; upgrade it"
        )


def read_tree(root: Any, skip: tuple[str, ...] = (), is_checked: bool = False) -> dict[str, Any]:
    """Files of format 1 may have only HDF5's own checksums, unless this one `is_checked`."""
    tree = _read_group(root, skip)
    if is_checked and _CHECKSUMS not in tree:
        raise OSError("it has lost its checksums")
    written = json.loads(tree.pop(_CHECKSUMS, "{}"))
    found = dict(_checksums(tree)) if written else {}
    for path, checksum in written.items():
        if found.get(path) != checksum and path.partition("/")[0] not in skip:
            raise OSError(f"its {path} is not what was written")
    return tree


def _read_group(group: Any, skip: tuple[str, ...] = ()) -> dict[str, Any]:
    tree = {k: v.item() if isinstance(v, np.generic) else v for k, v in group.attrs.items()}
    for name in group:
        if name in skip:
            continue
        if isinstance(item := group[name], h5py.Group):
            tree[name] = _read_group(item)
            continue
        check_chunks(item)
        if count_absent(item, name)[0]:
            raise OSError(f"part of its {name} is missing")
        values = plain_text(np.asarray(item[()]))
        tree[name] = values.item() if values.dtype == object and not values.ndim else values
    return tree


def axes_to_tree(axes: Axes) -> Tree:
    coords = {
        str(number): {
            "name": name,
            "dims": json.dumps(coord.dims),
            "attrs": json.dumps(dict(coord.attrs)),
            "values": coord.values,
        }
        for number, (name, coord) in enumerate(axes.coords.items())
    }
    cut = axes.whole and {"whole": axes_to_tree(axes.whole), "positions": axes.positions}
    sizes = {"shape": json.dumps(axes.shape), "dims": json.dumps(axes.dims)}
    variables = {
        str(number): {"name": name, **axes_to_tree(own)}
        for number, (name, own) in enumerate(axes.variables.items())
    }
    return {**sizes, "coords": coords, "cut": cut, "variables": variables or None}


def axes_from_tree(tree: Tree) -> Axes:
    coords = {
        c["name"]: Label.of(tuple(json.loads(c["dims"])), c["values"], json.loads(c["attrs"]))
        for c in tree["coords"].values()
    }
    dims = json.loads(tree["dims"])
    shape = tuple(json.loads(tree["shape"]))
    stored = tree.get("variables") or {}
    variables = {stored[at]["name"]: axes_from_tree(stored[at]) for at in sorted(stored, key=int)}
    axes = Axes(shape, None if dims is None else tuple(dims), coords, variables)
    if cut := tree.get("cut"):
        return axes.taken_from(axes_from_tree(cut["whole"]), cut["positions"])
    return axes


def description_to_tree(description: Description) -> Tree:
    reading, quantity = description.reading, description.quantity
    return {
        "features": axes_to_tree(description.features),
        "variable": quantity.variable or None,
        "units": quantity.units or None,
        "log_base": quantity.log_base,
        "label_units": json.dumps(description.label_units),
        "is_weighted": description.is_weighted,
        "selections": json.dumps(description.selections),
        "dataset": reading.dataset,
        "sample_axes": json.dumps(reading.sample_axes),
        "nodata": reading.nodata,
        "labels": json.dumps(reading.labels),
        "csv": json.dumps(reading.csv),
        "accept": json.dumps(reading.accept),
        "by_position": reading.is_by_position or None,
        "dtype": description.dtype.name,
        "sample_positions": json.dumps(description.sample_positions),
        "projection": json.dumps(description.projection),
        "variables": json.dumps(description.variables) if description.variables else None,
        "datasets": json.dumps(reading.datasets) if reading.datasets else None,
        "stack": reading.stack,
        "match_on": reading.match_on,
    }


def description_from_tree(tree: Tree) -> Description:
    def loaded(key: str) -> Any:
        value = json.loads(tree.get(key, "null"))
        return tuple(value) if isinstance(value, list) else value

    reading = Reading(
        dataset=tree.get("dataset"),
        sample_axes=loaded("sample_axes"),
        nodata=tree.get("nodata"),
        labels=loaded("labels") or (),
        csv=loaded("csv") or {},
        accept=loaded("accept") or (),
        is_by_position=bool(tree.get("by_position")),
        datasets=loaded("datasets") or (),
        stack=tree.get("stack"),
        match_on=tree.get("match_on"),
    )
    variables = {
        name: Variable(Quantity(*quantity), positions and tuple(positions), projection)
        for name, (quantity, positions, projection) in (loaded("variables") or {}).items()
    }
    return Description(
        features=axes_from_tree(tree["features"]),
        quantity=Quantity(
            tree.get("variable") or "", tree.get("units") or "", tree.get("log_base")
        ),
        label_units=loaded("label_units") or {},
        is_weighted=tree.get("is_weighted"),
        selections=loaded("selections"),
        reading=reading,
        dtype=np.dtype(tree["dtype"]),
        sample_positions=loaded("sample_positions"),
        projection=loaded("projection") or {},
        variables=variables,
    )
