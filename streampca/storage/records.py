"""Our own files: trees of arrays and attributes in HDF5, marked with a kind and a version."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeAlias

import h5py
import numpy as np

from streampca.errors import InputError
from streampca.storage.files.location import Location
from streampca.storage.files.output import Output
from streampca.storage.formats import open_container
from streampca.storage.formats.container import plain_text
from streampca.storage.formats.hdf5 import Hdf5Container
from streampca.storage.formats.hdf5_file import limit_metadata_cache
from streampca.storage.matrix.axes import Axes, Coordinate
from streampca.types import Array
from streampca.version import __version__

FORMAT_VERSION = 2  # the highest that is read; a file is marked with the lowest that can hold it
_LONGEST_ATTRIBUTE = 60_000

Tree: TypeAlias = Mapping[str, Any]
"""Arrays become datasets, trees groups, and numbers and text attributes. None is left out."""


def header(kind: str) -> dict[str, Any]:
    return {
        "streampca_kind": kind,
        "format_version": 1,
        "created_by": f"streampca {__version__}",
    }


@contextmanager
def create_file(path: str) -> Iterator[Any]:
    """With no chunk cache a full disk raises an error; with one it crashes the process.

    NetCDF's tools change only files that track the order of their members.
    """
    with h5py.File(path, "w", rdcc_nbytes=1, rdcc_nslots=1, track_order=True) as file:
        limit_metadata_cache(file)
        yield file


def publish_record(output: Output, kind: str, tree: Tree, expected: str | None = None) -> None:
    with output.target.writing(), create_file(output.staging.url) as file:
        write_tree(file, {**header(kind), "job": output.job, **tree})
    output.publish(expected)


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
        yield container.root


def check_kind(attrs: Mapping[str, Any], kind: str, location: Location) -> None:
    if (found := attrs.get("streampca_kind")) != kind:
        what = f"is a {found} file" if found else "was not written by streampca"
        raise InputError(f"{location} {what}; a {kind} file is needed here")
    if attrs["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{location} has format version {attrs['format_version']}, and this streampca reads up "
            f"to {FORMAT_VERSION}; upgrade it"
        )


def read_tree(group: Any, skip: tuple[str, ...] = ()) -> dict[str, Any]:
    tree = {k: v.item() if isinstance(v, np.generic) else v for k, v in group.attrs.items()}
    for name, item in group.items():
        if name in skip:
            continue
        if isinstance(item, h5py.Group):
            tree[name] = read_tree(item)
        else:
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
    return {"shape": json.dumps(axes.shape), "dims": json.dumps(axes.dims), "coords": coords}


def axes_from_tree(tree: Tree) -> Axes:
    coords = {
        c["name"]: Coordinate(tuple(json.loads(c["dims"])), c["values"], json.loads(c["attrs"]))
        for c in tree["coords"].values()
    }
    dims = json.loads(tree["dims"])
    return Axes(tuple(json.loads(tree["shape"])), None if dims is None else tuple(dims), coords)
