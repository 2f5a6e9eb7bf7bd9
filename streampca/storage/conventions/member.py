"""Opening one input: finding its array, and parting its axes into samples and features."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import scipy.sparse

from streampca.errors import InputError
from streampca.options import Reading
from streampca.storage import conventions
from streampca.storage.conventions import cf, objects, packing
from streampca.storage.conventions.convention import Convention, SampleAxes
from streampca.storage.files.location import Location
from streampca.storage.files.spool import Spool
from streampca.storage.formats import open_container
from streampca.storage.formats.arrays import LiveArray, StoredArray
from streampca.storage.formats.container import Container, Node
from streampca.storage.matrix.axes import Axes
from streampca.storage.matrix.compressed import Compressed
from streampca.storage.matrix.labels import Frame, Label
from streampca.storage.matrix.samples import IN_MEMORY, Member
from streampca.storage.matrix.source import Flattened
from streampca.types import COLUMNS, ROWS

_SPARSE_PARTS = "data", "indices", "indptr"


def open_member(
    item: Any, reading: Reading, fallback: Reading, spool: Spool | None = None
) -> tuple[Member, Axes]:
    """The member and its feature axes. `fallback` fills in for `reading` where it applies."""
    item = objects.chosen(item, reading.dataset)
    if twin := objects.stored_twin(item):
        item, reading = twin[0], replace(reading, dataset=twin[1])
    if not isinstance(item, Location):
        member, features = _from_object(objects.unwrap(item), reading, fallback, spool)
        return replace(member, find_frame=objects.frame_finder(item)), features
    with open_container(item) as container:
        return _from_file(container, reading, fallback)


def _from_file(container: Container, reading: Reading, fallback: Reading) -> tuple[Member, Axes]:
    name = reading.dataset
    if name is None and fallback.dataset and container.node(fallback.dataset):
        name = fallback.dataset
    data, location = conventions.find_data(container, name), container.location
    label = f"{data.name} in {location}" if data.name else str(location)
    convention = conventions.followed_by(container, data)
    node, major = replace(data, dims=convention.dims()), None
    names = [data.name]
    if form := convention.sparse_form():
        node, major = replace(node, shape=form[0]), form[1]
        names = [f"{data.name}/{part}".lstrip("/") for part in _SPARSE_PARTS]
    for name in names:
        where = f"{name} in {location}" if form else label
        check_numeric(container.node(name) or Node(name), where)

    remembered = _applicable(fallback.sample_axes, node)
    wanted = convention.sample_axes(reading.sample_axes, remembered, label)
    member, features = _split([container.array(n) for n in names], node, major, wanted, label)
    member = replace(
        member,
        location=location,
        dataset=data.name,
        notices=member.notices + convention.notices(),
        is_logarithmic=convention.is_logarithmic(),
    )
    if node.dims:
        labels = partial(_find_labels, location, data.name, member.samples)
        frame = partial(_find_frame, location, data.name)
        member = replace(member, find_labels=labels, find_frame=frame)
    return member, conventions.labelled(convention, features)


@contextmanager
def _reopened(location: Location, dataset: str) -> Iterator[Convention]:
    with open_container(location) as container:
        yield conventions.followed_by(container, conventions.find_data(container, dataset))


def _find_labels(location: Location, dataset: str, samples: Axes) -> dict[str, Label]:
    with _reopened(location, dataset) as data:
        return conventions.labels(data, samples)


def _find_frame(location: Location, dataset: str, dim: str) -> Frame | None:
    with _reopened(location, dataset) as data:
        return data.frame(dim)


def _from_object(
    found: objects.Unwrapped, reading: Reading, fallback: Reading, spool: Spool | None
) -> tuple[Member, Axes]:
    values, node, coords = found
    check_numeric(node, IN_MEMORY)
    parts, major = [values], None
    if scipy.sparse.issparse(values):
        if values.ndim != 2:
            raise InputError(f"a sparse array must have two axes, not {values.ndim}")
        values, major = (values, COLUMNS) if values.format == "csc" else (values.tocsr(), ROWS)
        used = slice(values.indptr[-1])
        parts = [values.data[used], values.indices[used], values.indptr]
    wanted = reading.sample_axes or _applicable(fallback.sample_axes, node)
    arrays = [LiveArray.of(spool.keep(part) if spool else part) for part in parts]
    member, features = _split(arrays, node, major, wanted, IN_MEMORY)
    return replace(member, samples=member.samples.labelled(coords)), features.labelled(coords)


def _split(
    arrays: Sequence[StoredArray], node: Node, major: int | None, wanted: SampleAxes, label: str
) -> tuple[Member, Axes]:
    """Part the axes into samples and features. A sparse matrix has a `major` axis."""
    whole = Axes(node.shape or (), node.dims)
    sample_axes = _resolve(wanted, whole, label)
    samples = whole.only(sample_axes)
    features = whole.only([axis for axis in range(len(whole.shape)) if axis not in sample_axes])
    if major is None:
        source = packing.decoding(Flattened(arrays[0], sample_axes), node)
    else:
        major = ROWS if major == sample_axes[0] else COLUMNS
        source = Compressed(arrays, (samples.size, features.size), major, label)
    units = str(node.attrs.get("units", ""))
    notices = () if wanted else cf.time_axis_notice(features, label)
    return Member(source, tuple(arrays), samples, sample_axes, units, notices=notices), features


def _applicable(remembered: SampleAxes, node: Node) -> SampleAxes:
    """The remembered sample axes, unless this array cannot be read that way."""
    axes, ndim = remembered or (), len(node.shape or ())
    fits = all(a in (node.dims or ()) if isinstance(a, str) else a < ndim for a in axes)
    return axes if fits and 0 < len(axes) < ndim else None


def _resolve(wanted: SampleAxes, whole: Axes, label: str) -> tuple[int, ...]:
    axes, ndim, dims = [], len(whole.shape), whole.dims or ()
    for axis in wanted or (0,):
        if isinstance(axis, str) and axis in dims:
            axes.append(dims.index(axis))
        elif isinstance(axis, int) and -ndim <= axis < ndim:
            axes.append(axis % ndim)
        else:
            names = f" ({', '.join(dims)})" if dims else ""
            raise InputError(f"{label} has no axis {axis!r}; its axes are 0 to {ndim - 1}{names}")
    if len(set(axes)) < len(axes) or len(axes) == ndim > 1:
        raise InputError(
            f"--sample-axes must name each axis of {label} at most once, and leave one for features"
        )
    return tuple(axes)


def check_numeric(node: Node, label: str) -> None:
    if not node.is_numeric:
        kinds = {"c": "complex numbers", "V": "records", "M": "dates", "m": "durations"}
        found = "no array" if node.dtype is None else kinds.get(node.dtype.kind, "text or objects")
        raise InputError(f"{label} holds {found}; PCA needs real numbers, so choose or make those")
    if not node.shape:
        raise InputError(f"{label} is a single value; PCA needs samples × features")
