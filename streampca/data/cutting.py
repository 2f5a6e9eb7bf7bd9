"""Samples cut down to some rows, or brought to other features, as if their files had been."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streampca.data.axes import Axes
from streampca.data.boxes import Box
from streampca.data.data import Data, Member
from streampca.data.labels import Frame, Label
from streampca.data.picked import Picked
from streampca.data.taken import taken
from streampca.types import Array, Indices, Span

_FLAT = ("sample",)


def with_columns(member: Member, columns: Indices) -> Member:
    """Features by their position in it. A negative one is a feature that it lacks."""
    if np.array_equal(columns, np.arange(member.source.shape[1])):
        return member
    return replace(
        member,
        source=taken(member.source, None, columns := np.maximum(columns, -1)),
        absent=np.flatnonzero((columns < 0) | np.isin(columns, member.absent)),
        find_frame=member.find_frame and partial(_feature_frame, member, columns),
    )


def with_features(samples: Data, columns: Indices, features: Axes) -> Data:
    members = [with_columns(member, columns) for member in samples.members]
    return replace(samples, members=members).describing(features=features)


def with_rows(samples: Data, picks: Sequence[Picked]) -> Data:
    """An input with none goes. The samples keep their axes if what is left is a rectangle."""
    inputs = zip(samples.members, picks, samples.source.starts, strict=False)
    kept = [(member, picked, start) for member, picked, start in inputs if picked.size]
    sides = [picked.along_axes(member.samples.shape) for member, picked, _ in kept]
    is_grid = all(sides) and len({tuple(s.size for s in own[1:]) for own in sides if own}) == 1
    members = [
        _with_rows(member, picked, own if is_grid else None, start)
        for (member, picked, start), own in zip(kept, sides, strict=True)
    ]
    weights = samples.weights
    if weights:
        starts = zip(samples.source.starts, picks, strict=False)
        pieces = (start + piece for start, picked in starts for piece in picked.pieces())
        weights = taken(weights, Picked.at(samples.shape[0], pieces))
    return replace(samples, members=members, weights=weights)


def _with_rows(member: Member, picked: Picked, sides: list[Picked] | None, start: int) -> Member:
    axes = Axes((picked.size,), _FLAT)
    if sides:
        axes = Axes(tuple(side.size for side in sides), member.samples.dims_or("sample"))
    digest = hashlib.sha256(member.selection.encode() + picked.bits.tobytes()).hexdigest()
    return replace(
        member,
        source=taken(member.source, picked),
        samples=axes,
        selection=digest[:16],
        describe_stored=partial(_describe, member, picked),
        find_labels=partial(_labels, member, picked, axes, sides, start),
        find_frame=member.find_frame and partial(_sample_frame, member, picked),
    )


def _describe(member: Member, picked: Picked, row: int) -> str:
    return member.describe(int(picked.positions(Span(row, row + 1))[0]))


def _labels(
    member: Member, picked: Picked, axes: Axes, sides: list[Picked] | None, start: int
) -> dict[str, Label]:
    """Samples that have no label get their row in the stacked inputs, to tell which are left."""
    whole = Axes(member.samples.shape, member.samples.dims_or("sample"))
    rows = Label(whole.dims or (), whole.shape, np.dtype(int), partial(_rows, whole, start))
    labels = member.sample_labels() or {"input_row": rows}
    if sides is None:
        flat = {name: replace(each.flattened(whole), dims=_FLAT) for name, each in labels.items()}
        return {name: label.picked({_FLAT[0]: picked}) for name, label in flat.items()}
    by_dim = dict(zip(axes.dims or (), sides, strict=True))
    return {name: label.picked(by_dim) for name, label in labels.items()}


def _rows(axes: Axes, start: int, box: Box) -> Array:
    rows = np.ravel_multi_index(np.ix_(*(np.arange(*span) for span in box)), axes.shape)
    return np.asarray(start + rows)


def _sample_frame(member: Member, picked: Picked, dim: str) -> Frame | None:
    assert member.find_frame is not None
    frame = member.find_frame(dim)
    if frame is None or (dim,) != member.samples.dims:
        return frame
    return _changed(frame, picked.size, lambda label: label.picked({dim: picked}))


def _feature_frame(member: Member, columns: Indices, dim: str) -> Frame | None:
    assert member.find_frame is not None
    frame = member.find_frame(dim)
    if frame is None or dim in (member.samples.dims or ()):
        return frame
    return _changed(frame, len(columns), lambda label: label.taken(columns))


def _changed(frame: Frame, length: int, change: Callable[[Label], Label]) -> Frame:
    columns = {name: change(label) for name, label in frame.columns.items()}
    return Frame(length, columns, frame.index and change(frame.index), frame.index_name)
