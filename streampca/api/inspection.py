"""The job `inspect`: the arrays in a data file, or a summary of one of ours."""

from typing import Any

from streampca.api import accumulating, model_file, modelling, record
from streampca.api.job import Job, Path
from streampca.api.model import Model
from streampca.storage import conventions
from streampca.storage.formats import open_container
from streampca.storage.formats.container import Container, Node
from streampca.types import ROWS


def inspect(job: Job, path: Path) -> None:
    location = job.locate(path)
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
        model = Model(*model_file.read(location))
        found |= {key: model._provenance[key] for key in ("inputs", "options", "warnings")}
        found |= modelling.describe(model)
    elif kind == "statistics":
        found |= accumulating.describe(record.read(location, with_scatter=False))
    job.summary |= found


def _describe(container: Container, node: Node) -> dict[str, Any]:
    stored = container.node(node.name) if node.shape is not None else None
    form = stored and conventions.sparse_form(container, stored)
    return {
        "name": node.name or "/",
        "shape": None if node.shape is None else list(node.shape),
        "dtype": None if node.dtype is None else node.dtype.name,
        "dims": node.dims and list(node.dims),
        "chunks": node.chunks and list(node.chunks),
        "sparse": ("csr" if form[1] == ROWS else "csc") if form else None,
    }
