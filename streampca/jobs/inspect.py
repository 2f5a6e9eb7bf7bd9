"""`inspect`: the arrays in a data file, or a summary of one of ours."""

from functools import partial
from typing import Any

from streampca.context import Context
from streampca.jobs import merge, modelling
from streampca.jobs.plan import Plan, Result
from streampca.model import Model, file
from streampca.options import Path
from streampca.statistics import record
from streampca.storage import conventions
from streampca.storage.files.location import Location
from streampca.storage.formats import open_container
from streampca.storage.formats.container import Container, Node
from streampca.types import ROWS


def plan(context: Context, path: Path) -> Plan[None]:
    return Plan(partial(_inspect, context.locate(path)))


def _inspect(location: Location) -> Result[None]:
    with open_container(location) as container:
        attrs = container.attrs
        kind = attrs.get("streampca_kind", "data")
        found: dict[str, Any] = {"path": str(location), "format": container.format, "kind": kind}
        if kind != "data":
            found["format_version"] = int(attrs["format_version"])
            found["created_by"] = attrs["created_by"]
        if kind not in ("model", "statistics", "checkpoint"):
            found["arrays"] = [_describe(container, n) for n in conventions.matrices(container)]
    if kind == "model":
        model = Model(*file.read(location))
        found |= {key: model._provenance[key] for key in ("inputs", "options", "warnings")}
        found |= modelling.describe(model)
    elif kind == "statistics":
        found |= merge.describe(record.read(location, with_scatter=False))
    return Result(None, found)


def _describe(container: Container, node: Node) -> dict[str, Any]:
    stored = container.node(node.name) if node.shape is not None else None
    form = stored and conventions.sparse_form(container, stored)
    return {
        "name": node.name or "/",
        "shape": None if node.shape is None else list(node.shape),
        "dtype": None if node.dtype is None else node.dtype.name,
        "dims": node.dims and list(node.dims),
        "chunks": node.chunks and list(node.chunks),
        "sparse": ("csr" if form.major == ROWS else "csc") if form else None,
    }
