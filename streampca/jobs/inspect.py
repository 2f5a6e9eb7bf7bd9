"""`inspect`: the arrays in a data file, or a summary of one of ours."""

from contextlib import suppress
from typing import Any

from streampca.data import naming
from streampca.data.data import Data
from streampca.data.reading import Reading
from streampca.data.selecting import feature_labels
from streampca.doubts import DOUBTS
from streampca.engine.plan import Plan
from streampca.engine.run import Run
from streampca.errors import StreamPCAError
from streampca.files.location import Location
from streampca.jobs import merge, modelling
from streampca.model import Model, file
from streampca.options import Path
from streampca.read import conventions
from streampca.read.folders import files_in
from streampca.read.formats import open_container
from streampca.read.formats.container import Container, Node
from streampca.read.inputs import open_samples
from streampca.statistics import record
from streampca.types import ROWS

_COMMONEST = 5


def plan(run: Run, path: Path) -> Plan[None]:
    return Plan(lambda: (None, _inspect(run, run.locate(path))))


def _inspect(run: Run, location: Location) -> dict[str, Any]:
    reading = Reading(csv=run.options["csv"] or {}, accept=tuple(DOUBTS))
    with open_container(files_in(location)[0], run.scratch, reading) as container:
        attrs = container.attrs
        kind = attrs.get("streampca_kind", "data")
        found: dict[str, Any] = {"path": str(location), "format": container.format, "kind": kind}
        if kind != "data":
            found["format_version"] = int(attrs["format_version"])
            found["created_by"] = attrs["created_by"]
        if kind not in ("model", "statistics", "checkpoint", "archive"):
            found["arrays"] = [_describe(container, n) for n in conventions.matrices(container)]
    if kind == "model":
        model = Model(**file.read(location))
        found |= {key: model.provenance[key] for key in ("inputs", "options", "warnings")}
        found |= modelling.describe(model)
    elif kind == "statistics":
        found |= merge.describe(record.read(location, with_scatter=False))
    elif kind == "archive":
        samples = open_samples(location.url, reading, run.options["storage_options"])
        found |= {"n_samples": samples.shape[0], "n_features": samples.shape[1]}
        found |= {"error_bound": attrs["coding"]["bound"], "labels": _labels(samples)}
    elif kind == "data":
        with suppress(StreamPCAError):  # it may hold several arrays, or none of numbers
            samples = open_samples(location.url, reading, run.options["storage_options"])
            found["labels"] = _labels(samples)
    return found


def _labels(samples: Data) -> list[dict[str, Any]]:
    of_samples = [member.labels_by_name for member in samples.members]
    sides = {"samples": of_samples, "features": [feature_labels(samples)]}
    found: list[dict[str, Any]] = []
    for along, parts in sides.items():
        for name in parts[0]:
            if name.rpartition(".")[0] in parts[0]:  # a part of a time
                continue
            seen = naming.survey(labels[name] for labels in parts)
            commonest = [*seen.get("values", {}).items()][:_COMMONEST]
            counts = [{"value": value, "count": count} for value, count in commonest]
            about = {"range": seen.get("range"), "commonest": counts}
            found.append({"name": name, "along": along, **about})
    return found


def _describe(container: Container, node: Node) -> dict[str, Any]:
    stored = container.node(node.name) if node.shape is not None else None
    form = stored and conventions.followed_by(container, stored).sparse_form()
    return {
        "name": node.name or "/",
        "shape": None if node.shape is None else list(node.shape),
        "dtype": None if node.dtype is None else node.dtype.name,
        "dims": node.dims and list(node.dims),
        "chunks": node.chunks and list(node.chunks),
        "sparse": ("csr" if form.major == ROWS else "csc") if form else None,
    }
