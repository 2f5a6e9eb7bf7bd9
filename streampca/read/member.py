"""Opening one input: finding its array, and parting its axes into samples and features."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, cast

from streampca.data import times
from streampca.data.arrays import StoredArray
from streampca.data.axes import Axes
from streampca.data.compressed import Compressed
from streampca.data.description import Quantity, variable_of
from streampca.data.labels import Label
from streampca.data.member import Member
from streampca.data.reading import Reading
from streampca.data.source import Source
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.files.scratch import Scratch
from streampca.read import conventions
from streampca.read.conventions import gaps, marks
from streampca.read.conventions.convention import Convention, SampleAxes
from streampca.read.conventions.genotypes import VcfZarr
from streampca.read.conventions.stored_labels import check_numeric, label_array, stored_label
from streampca.read.formats import reopener
from streampca.read.formats.container import Container, Node, joined_path
from streampca.read.formats.places import Place, place_of
from streampca.types import COLUMNS, ROWS

MOST_FEATURES = 2**31 - 1  # BLAS counts in 32 bits
MOST_ROWS = 10**12
MOST_VALUES = 10**15  # of dense data


def open_member(
    item: Any, reading: Reading, fallback: Reading, scratch: Scratch
) -> tuple[Member, Axes]:
    """The member and its feature axes. `fallback` fills in for `reading` where it applies."""
    place = _in_store(item, scratch) or place_of(item, scratch, reading)
    with place.open() as container:
        if container.attrs.get("streampca_kind") == "archive":
            from streampca.read.archive import archive_member  # it needs Zarr

            return archive_member(cast(Any, container))
        if container.is_table:
            from streampca.read.conventions.table import table_member  # it needs pyarrow

            home = Place(reopener(container))
            member, features = table_member(cast(Any, container), home, reading, fallback)
            return replace(member, quantity=Quantity(variable_of(member.dataset))), features
        is_whole_file = isinstance(item, Location) and not place.path
        given = None if is_whole_file else container.node(place.path)
        if not (given and conventions.is_matrix(container, given)):
            given = _chosen(container, place.path, reading.dataset, fallback.dataset)
        data = conventions.followed_by(container, given)
        if reading.is_by_position and isinstance(data, VcfZarr):  # then each allele was a feature
            data = Convention(container, given)
        return _member(data, reading, fallback.sample_axes, place.path, scratch)


def _in_store(item: Any, scratch: Scratch) -> Place | None:
    """A path such as x.zarr/sst is opened from the root, where its coordinates are."""
    if not (isinstance(item, Location) and ".zarr/" in item.url):
        return None
    stem, _, path = item.url.rpartition(".zarr/")
    root = replace(item, url=f"{stem}.zarr")
    with item.reading():
        is_inside = root.is_zarr_store() and item.is_zarr_store()
    return place_of(root, scratch)._replace(path=path) if is_inside else None


def check_shape(shape: tuple[int, int], is_sparse: bool, label: str) -> None:
    rows, columns = shape
    is_too_large = rows > MOST_ROWS or (not is_sparse and rows * columns > MOST_VALUES)
    if is_too_large or not 0 < columns <= MOST_FEATURES:
        raise InputError(
            f"{label} has {rows:,} rows and {columns:,} features; the limits are {MOST_ROWS:,} "
            f"rows, 1 to {MOST_FEATURES:,} features and, unless sparse, {MOST_VALUES:,} values"
        )


def _chosen(container: Container, group: str, name: str | None, remembered: str | None) -> Node:
    kind = container.attrs.get("streampca_kind")
    if name is None and kind in ("model", "statistics", "checkpoint"):
        raise InputError(
            f"{container} is a {kind} file that streampca wrote, not data; if a pattern found it, "
            "move it or give a pattern that leaves it out"
        )
    if name is None and remembered:
        paths = joined_path(group, remembered), remembered
        name = next(
            (f"/{path}" for path in paths if path.startswith(group) and container.find(path)), None
        )
    return conventions.find_data(container, name, group)


def _member(
    data: Convention, reading: Reading, remembered: SampleAxes, group: str, scratch: Scratch
) -> tuple[Member, Axes]:
    container, form = data.container, data.sparse_form()
    node = gaps.as_declared(data.declared(), reading)
    label = f"{node.name} in {container}" if node.name else str(container)
    whole = Axes(data.shape() or (), data.dims())
    if node.shape is not None:
        check_numeric(node, label)
    wanted = data.sample_axes(reading.sample_axes, _applicable(remembered, data, whole), label)
    if wanted is None and not reading.is_by_position:
        wanted = data.declared_axes(label)
    step = _single_step(data, wanted)
    sample_axes = () if step else _resolve(wanted, whole, label)
    samples = Axes((1,), (step,)) if step else whole.only(sample_axes)
    features = whole.only([axis for axis in range(len(whole.shape)) if axis not in sample_axes])
    check_shape((samples.size, features.size), form is not None, label)

    arrays = tuple(replace(array, kept=(scratch, uuid.uuid4().int)) for array in _arrays(data))
    source: Source
    if form is None:
        source = data.source(arrays[0], sample_axes)
    elif step:
        raise InputError(f"{label} is sparse, so its samples must lie along one of its axes")
    else:
        major = ROWS if form.major == sample_axes[0] else COLUMNS
        source = Compressed(arrays, (samples.size, features.size), major, label)
    source, gap_notes = gaps.decoded(source, node, label, reading)
    source, absent_note = gaps.with_absent_chunks(source, arrays, sample_axes, node, label, reading)

    reopened = Place(reopener(container), node.name)
    member = Member(
        source,
        arrays,
        samples,
        sample_axes,
        home=Place(reopened.open, data.home() or ("" if group == node.name else group)),
        quantity=data.quantity(),
        location=container.location,
        dataset=node.name,
        projection=data.projection(),
        gap_advice=". Also, ".join(filter(None, [absent_note, *gap_notes])),
        gap_rule=data.gap_rule,
        decoding=repr(sorted(node.attrs.items())),
        kind=marks.kind_of(container),
        splits_features=data.splits_features,
    )
    if whole.dims:
        labels = partial(_find_labels, reopened, samples, step, reading.is_by_position)
        member = replace(member, find_labels=labels, find_table=partial(_find_table, reopened))
    return member, conventions.labelled(data, features)


def _arrays(data: Convention) -> tuple[StoredArray, ...]:
    container, name = data.container, data.node.name
    if form := data.sparse_form():
        parts = [joined_path(name, part) for part in form.parts]
        for part in parts:
            check_numeric(container.node(part) or Node(part), f"{part} in {container}")
        return tuple(map(container.array, parts))
    if (columns := data.columns()) or container.field(name):
        return (label_array(container, columns or [name], bool(columns)),)
    return (container.array(name),)


@contextmanager
def _reopened(place: Place) -> Iterator[Convention]:
    with place.open() as container:
        yield conventions.followed_by(container, conventions.find_data(container, place.path))


def _find_labels(
    place: Place, samples: Axes, step: str | None, is_by_position: bool
) -> dict[str, Label]:
    """The labels of the samples. If the array is one `step`, its scalar coordinates."""
    with _reopened(place) as data:
        if step:
            found = {
                name: stored_label(data.container, node.name)
                for name, node in data.single_labels().items()
                if name == step or times.is_time(node.attrs)
            }
        else:
            found = conventions.labels(data, samples)
        if not is_by_position:
            middles = {name: data.middle_of(name, label) for name, label in found.items()}
            found |= {name + times.MIDDLE: middle for name, middle in middles.items() if middle}
        return {name: label.as_one_step(step) for name, label in found.items()} if step else found


def _find_table(place: Place, dim: str) -> Mapping[str, Label]:
    with _reopened(place) as data:
        return data.table(dim)


def _single_step(data: Convention, wanted: SampleAxes) -> str | None:
    """If the whole array is one sample, the name of the axis that it is a step of."""
    if wanted is None or len(wanted) > 1:
        return None
    singles = data.single_labels()
    if wanted:
        return str(wanted[0]) if wanted[0] in singles else None
    dated = (name for name, node in singles.items() if times.is_time(node.attrs))
    return "time" if "time" in singles else next(dated, "sample")


def _applicable(remembered: SampleAxes, data: Convention, whole: Axes) -> SampleAxes:
    """The remembered sample axes, unless this array cannot be read that way."""
    if remembered is None or _single_step(data, remembered):
        return remembered
    ndim = len(whole.shape)
    fits = all(a in (whole.dims or ()) if isinstance(a, str) else a < ndim for a in remembered)
    return remembered if fits and len(remembered) < ndim else None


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
