"""`export`: a model as maps on its features' grid, or as a table with a row for each feature."""

import csv
import itertools
import json
from dataclasses import replace
from typing import Any

import numpy as np

from streampca import records
from streampca import write as writers
from streampca.data import times
from streampca.data.axes import VARIABLE, Axes
from streampca.data.labels import Label
from streampca.data.reading import Reading
from streampca.engine.plan import Plan
from streampca.engine.run import Run
from streampca.errors import require
from streampca.files.output import Output
from streampca.jobs import transform
from streampca.model import Model, exports
from streampca.options import Path
from streampca.read.inputs import open_samples
from streampca.types import FLOAT64, Array, Span
from streampca.write.spreadsheets import as_cell
from streampca.write.writer import Contents


def plan(run: Run, model: Model | Path, output: Path) -> Plan[None]:
    fitted = transform.load(run, model)
    claimed = run.claim(output, (*writers.suffixes("maps"), *_TABLES))

    def execute() -> tuple[None, dict[str, Any]]:
        with claimed.target.writing():
            _TABLES.get(claimed.target.suffix, _write_maps)(fitted, claimed)
        claimed.publish()
        return None, {"output": str(claimed.target)}

    return Plan(execute)


def _write_maps(model: Model, output: Output) -> None:
    """The modes take the place of samples."""
    count, arrays = model.n_components, exports.by_mode(model)
    modes = Axes((count,), ("mode",))
    numbers = {"mode": Label.of(("mode",), np.arange(1, count + 1, dtype=np.int32))}
    samples = open_samples(np.empty((count, 1)), Reading())
    member = replace(samples.members[0], samples=modes, find_labels=lambda: numbers)
    table = Contents(
        modes,
        {name: array.axes for name, array in arrays.items()},
        FLOAT64,
        chunk_rows=1,
        attrs=_marks(model),
        projection=exports.projections(model),
        notes={name: array.attrs for name, array in arrays.items()},
    )
    kind = writers.writer_for(output.target)
    writer = kind(replace(samples, members=[member]), output.staging, output.target)
    writer.lay_out(table)
    with writer.sink(table).open() as write:
        for mode in Span(0, count).split(1):
            write(mode, {n: np.ascontiguousarray(a.values[mode.slice]) for n, a in arrays.items()})


def _marks(model: Model) -> dict[str, Any]:
    return {**records.header("maps"), "n_samples": model.n_samples, **model.marks}


def _columns(model: Model) -> dict[str, Array]:
    """What each feature is, and then its loadings. A label that a variable lacks is empty there."""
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
    loadings = model.preparation.widened(model.spectrum.components, np.nan)
    return columns | {f"PC{number}": row for number, row in enumerate(loadings, 1)}


def _labels(features: Axes) -> dict[str, Array]:
    """The labels of some features, or else their positions."""
    columns = dict[str, Any]()
    if features.cut and not features.coords:
        columns = _places(*features.cut)
    elif not (features.cut and features.cut.whole.dims != features.dims):
        columns = _places(features, np.arange(features.size))
    for name, coord in features.coords.items():
        values = coord.values
        if times.is_time(coord.attrs):
            values = np.vectorize(times.described, [object], excluded={1})(values, coord.attrs)
        columns[name] = features.spread(values, coord.dims).ravel()
    return columns


def _places(axes: Axes, positions: Array) -> dict[str, Any]:
    return dict(zip(axes.dims_or("feature"), np.unravel_index(positions, axes.shape), strict=True))


def _write_csv(model: Model, output: Output) -> None:
    columns = _columns(model)
    with open(output.staging.url, "w", encoding="utf-8", newline="") as file:
        rows = itertools.chain([columns], zip(*columns.values(), strict=True))
        csv.writer(file).writerows(map(as_cell, row) for row in rows)


def _write_parquet(model: Model, output: Output) -> None:
    pyarrow, parquet = (require(name, "writing Parquet") for name in ("pyarrow", "pyarrow.parquet"))
    columns = {name: pyarrow.array(v, from_pandas=True) for name, v in _columns(model).items()}
    marks = {"streampca": json.dumps(_marks(model))}
    parquet.write_table(pyarrow.table(columns, metadata=marks), output.staging.url)


_TABLES = {".csv": _write_csv, ".parquet": _write_parquet}
