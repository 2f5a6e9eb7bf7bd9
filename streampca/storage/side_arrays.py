"""The arrays that options name beside the data: masks and weights."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from streampca.errors import InputError
from streampca.storage import conventions
from streampca.storage.conventions import objects, packing
from streampca.storage.conventions.member import check_numeric
from streampca.storage.conventions.stored_labels import stored_label
from streampca.storage.files.location import Location
from streampca.storage.formats import open_container
from streampca.storage.formats.arrays import LiveArray, StoredArray
from streampca.storage.formats.container import Container, Node
from streampca.storage.matrix.axes import Axes, stacked
from streampca.storage.matrix.samples import Member
from streampca.storage.matrix.source import Flattened, Source, Stack
from streampca.types import Array

Options: TypeAlias = Mapping[str, Any] | None


def read_feature_array(
    given: Any, features: Axes, first: Location | None, options: Options
) -> Array:
    """An array, or the one that a DATASET names, spread over the features if its axes say how."""
    if isinstance(given, str):
        location, name = _find(given, first, options)
        with open_container(location) as container:
            values, label = _whole(container, name), f"{name} in {location}"
            data = conventions.followed_by(container, container.node(name) or Node(name))
            own = conventions.labelled(data, Axes(values.shape, data.dims()))
    else:
        given, node, coords = objects.unwrap(given)
        values, label = np.asarray(given), "the mask or array of weights"
        if np.ma.is_masked(given):
            values = np.where(given.mask, False if values.dtype == bool else np.nan, values)
        own = Axes(values.shape, node.dims, coords)

    dims = features.dims or ()
    if own.dims and not {*own.dims} <= {*dims}:  # a fixed field may have one time step
        own = own.squeezed
        values = values.reshape(own.shape)
    if own.dims and {*own.dims} <= {*dims}:
        _check_labels(own, features.only([dims.index(dim) for dim in own.dims]), label)
        return features.spread(values, own.dims)
    if own.shape == features.squeezed.shape:
        _check_labels(own, features, label)
    return values


def _check_labels(own: Axes, features: Axes, label: str) -> None:
    if difference := own.difference(features):
        raise InputError(f"{label} does not match the data: it has {difference}")


def open_weights(given: Any, members: Sequence[Member], options: Options) -> Source:
    """One column of weights. A plain name is looked up in every input, unless the first has all."""
    everything = stacked([member.samples for member in members])
    if not isinstance(given, str):
        values, node, _ = objects.unwrap(given)
        check_numeric(node, "the array of sample weights")
        return _as_column(LiveArray.of(values), node, everything, "the inputs")

    places = [_find(given, member.location, options) for member in members]
    array, node = _stored(*places[0])
    if places[0] == places[-1] or np.prod(array.shape) == everything.size:
        return _as_column(array, node, everything, members[0].label)
    parts = [
        _as_column(*_stored(*place), member.samples, member.label)
        for place, member in zip(places, members, strict=True)
    ]
    return Stack(parts)


def _find(text: str, default: Location | None, options: Options) -> tuple[Location, str]:
    """The file and the array that NAME, FILE::PATH or FILE.npy stands for."""
    file, mark, name = text.rpartition("::")
    if not mark and text.endswith(".npy"):
        file, name = text, ""
    location = Location.of(file, options) if file else default
    if location is None:
        raise InputError(f"there is no input file to find {text!r} in; give it as FILE::PATH")
    return location, name.strip("/")


def _whole(container: Container, name: str) -> Array:
    return stored_label(container, name, while_open=True).loaded().values


def _stored(location: Location, name: str) -> tuple[StoredArray, Node]:
    with open_container(location) as container:
        node = container.node(name)
        if node and node.shape and node.is_numeric:
            return container.array(name), node
        values, node, _ = objects.unwrap(_whole(container, name))  # a column of some table
    check_numeric(node, f"{name} in {location}")
    return LiveArray.of(values), node


def _as_column(array: StoredArray, node: Node, samples: Axes, owner: str) -> Source:
    order = tuple(range(len(array.shape)))
    if node.dims and sorted(node.dims) == sorted(samples.dims or ()):
        order = tuple(node.dims.index(dim) for dim in samples.dims or ())
    own = Axes(array.shape).only(order)
    if own.size != samples.size:
        raise InputError(
            f"there are {own.size:,} sample weights for {samples.size:,} samples in {owner}"
        )
    if not own.has_shape_of(samples):
        raise InputError(
            f"the sample weights have the shape {own.shape}, and the samples in {owner} "
            f"{samples.shape}; transpose the weights"
        )
    return packing.decoding(Flattened(array, order), node)
