"""`export`: a model as maps on its features' grid, or as a table with a row for each feature."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from streampca import records, write
from streampca.data import times
from streampca.data.axes import VARIABLE, Axes
from streampca.data.data import Data
from streampca.data.labels import Label
from streampca.data.reading import Reading
from streampca.engine.plan import Plan
from streampca.engine.run import Run
from streampca.jobs import transform
from streampca.model import Model, exports
from streampca.options import Path
from streampca.read.inputs import open_samples
from streampca.types import FLOAT64, Array, Span
from streampca.write.writer import Contents

_Export: TypeAlias = tuple[Contents, Mapping[str, Label], Mapping[str, Array]]
"""What the file holds, the labels of its rows, and the values of its arrays."""

_ROW, _CHUNK_ROWS = "row", 2**14


def plan(run: Run, model: Model | Path, output: Path) -> Plan[None]:
    fitted = transform.load(run, model)
    claimed = run.claim(output, write.suffixes("maps"))

    def execute() -> tuple[None, dict[str, Any]]:
        kind = write.writer_for(claimed.target)
        contents, labels, arrays = _maps(fitted) if kind.has_axes else _table(fitted)
        marks = {**records.header("maps"), "n_samples": fitted.n_samples, **fitted.marks}
        contents = replace(contents, attrs=marks)
        writer = kind(_labelled(run, contents.samples, labels), claimed.staging, claimed.target)
        with claimed.target.writing():
            writer.lay_out(contents)
        with writer.filling(contents, lambda: None) as sink, sink.open() as write_rows:
            for rows in Span(0, contents.samples.size).split(contents.chunk_rows):
                write_rows(rows, {name: values[rows.slice] for name, values in arrays.items()})
        claimed.publish()
        return None, {"output": str(claimed.target)}

    return Plan(execute)


def _labelled(run: Run, axes: Axes, labels: Mapping[str, Label]) -> Data:
    """Samples with these labels, which is all that a writer takes from them."""
    samples = open_samples(np.empty((axes.size, 1)), Reading(), scratch=run.scratch)
    member = replace(samples.members[0], samples=axes, find_labels=lambda: labels)
    return replace(samples, members=[member])


def _maps(model: Model) -> _Export:
    """The modes take the place of samples."""
    count, arrays, extras = model.n_components, exports.by_mode(model), exports.cluster_means(model)
    if model.centres is not None:
        extras["cluster"] = Label.of(("cluster",), np.arange(len(model.centres), dtype=np.int32))
    contents = Contents(
        Axes((count,), ("mode",)),
        {name: array.axes for name, array in arrays.items()},
        FLOAT64,
        chunk_rows=1,
        projection=exports.projections(model),
        notes={name: array.attrs for name, array in arrays.items()},
        extras=extras,
    )
    numbers = {"mode": Label.of(("mode",), np.arange(1, count + 1, dtype=np.int32))}
    return contents, numbers, {name: array.values for name, array in arrays.items()}


def _table(model: Model) -> _Export:
    """The features take the place of samples, and each mode or cluster has a column."""
    arrays = {"PC": model.preparation.widened(model.kept_components, np.nan).T}
    if (correlations := exports.correlations(model)) is not None:
        arrays["correlation_"] = model.preparation.widened(correlations, np.nan).T
    if means := exports.cluster_means(model).values():
        arrays["cluster_"] = np.hstack([own.values.reshape(own.shape[0], -1) for own in means]).T
    columns = {}
    for stem, values in arrays.items():
        numbers = np.arange(values.shape[1]) + (0 if stem == "cluster_" else 1)
        names = np.array([f"{stem}{number}" for number in numbers], object)
        columns[stem] = Axes((len(names),), (stem,), {stem: Label.of((stem,), names)})
    labels = {name: Label.of((_ROW,), values) for name, values in _columns(model).items()}
    return (
        Contents(Axes((model.n_features,), (_ROW,)), columns, FLOAT64, _CHUNK_ROWS),
        labels,
        arrays,
    )


def _columns(model: Model) -> dict[str, Array]:
    """What each feature is. A label that a variable lacks is empty there."""
    features = model.description.features
    columns: dict[str, Any] = _labels(features)
    if features.variables:
        each = [
            {VARIABLE: np.full(own.size, name, object), **_labels(own)}
            for name, own in features.variables.items()
        ]
        columns = {
            name: np.concatenate([own.get(name, np.full(len(own[VARIABLE]), None)) for own in each])
            for name in dict.fromkeys(name for own in each for name in own)
        }
    return columns


def _labels(features: Axes) -> dict[str, Array]:
    """The labels of some features, or else their positions."""
    columns = dict[str, Any]()
    if features.whole and not features.coords:
        columns = _places(features.whole, features.positions)
    elif not (features.whole and features.whole.dims != features.dims):
        columns = _places(features, np.arange(features.size))
    for name, coord in features.coords.items():
        values = coord.values
        if times.is_time(coord.attrs):
            values = np.vectorize(times.described, [object], excluded={1})(values, coord.attrs)
        columns[name] = features.spread(values, coord.dims).ravel()
    return columns


def _places(axes: Axes, positions: Array) -> dict[str, Any]:
    return dict(zip(axes.dims_or("feature"), np.unravel_index(positions, axes.shape), strict=True))
