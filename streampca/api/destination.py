"""An output with a row for each sample: choosing its format, laying it out, and resuming it."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streampca.api.job import Job, Path
from streampca.api.model import Model
from streampca.passes.writing import WritingPass, Written
from streampca.storage.formats import root_attributes
from streampca.storage.matrix.axes import shared_times_notice
from streampca.storage.matrix.samples import Samples
from streampca.storage.writers import anndata as anndata_sink
from streampca.storage.writers import hdf5 as hdf5_sink
from streampca.storage.writers.hdf5 import Hdf5Sink
from streampca.storage.writers.writer import Sink, Table


class Destination:
    """Making one loads the labels and the libraries it needs, so that the plan counts them."""

    def __init__(self, job: Job, samples: Samples, path: Path, suffixes: Sequence[str]) -> None:
        self._job, self._output = job, job.claim(path, suffixes)
        self._suffix = self._output.target.suffix
        self.sample_axes = samples.sample_axes()
        if len(samples.members) > 1:
            job.warn(shared_times_notice(self.sample_axes))
        self.is_labelled = self._suffix in (".zarr", ".nc") or self.sample_axes.dims is not None
        self.returns_rows = self._suffix != ".zarr" and not job.session.executor.is_local
        if self._suffix == ".zarr":
            from streampca.storage.writers import zarr as zarr_sink  # noqa: F401
        elif self._suffix == ".h5ad":
            self._annotations = anndata_sink.Annotations.of(samples)
        job.session.checkpoint.before_saving.append(self._output.flush)

    def require_space(self, table: Table) -> None:
        if not self._job.caller.dry_run and not self._output.staging.exists():
            self._output.require_space(table.nbytes())

    def write(self, job: WritingPass, model: Model) -> Written:
        session, output = self._job.session, self._output
        run = session.checkpoint.get("output", str)
        # Rows count as done only while the very file that they went into is still there.
        if run is None or root_attributes(output.staging).get("run") != run:
            attrs = dict(job.table.attrs)
            if self._job.identity:
                attrs |= {"job": self._job.identity, "run": uuid.uuid4().hex}
            session.plan(job)
            session.checkpoint.drop(job.name)
            with output.target.writing():
                output.discard()
                self.require_space(job.table)
                self._lay_out(replace(job.table, attrs=attrs), model)
            session.checkpoint.put("output", attrs.get("run"))
        return session.sweep(replace(job, sink=self._sink(job.table)))

    def publish(self) -> None:
        self._output.publish()
        self._job.summary["output"] = str(self._output.target)

    def _lay_out(self, table: Table, model: Model) -> None:
        staging = self._output.staging
        if self._suffix == ".zarr":
            from streampca.storage.writers import zarr as zarr_sink

            zarr_sink.lay_out(staging, table)
        elif self._suffix == ".h5ad":
            anndata_sink.lay_out(staging, table, self._annotations, _as_scanpy_has_it(model))
        else:
            hdf5_sink.lay_out(staging, table, netcdf=self._suffix == ".nc")

    def _sink(self, table: Table) -> Sink:
        staging, target = self._output.staging, self._output.target
        if self._suffix == ".zarr":
            from streampca.storage.writers.zarr import ZarrSink

            return ZarrSink(staging, target, table.samples.shape)
        paths = anndata_sink.PATHS if self._suffix == ".h5ad" else {}
        return Hdf5Sink.into(staging, target, {n: paths.get(n, n) for n in table.arrays})


def _as_scanpy_has_it(model: Model) -> dict[str, Any]:
    options = model._provenance["options"]
    table, _, column = str(options.get("features", "")).removeprefix("raw/").partition("/")
    params = {"zero_center": options["center"], "use_highly_variable": column == "highly_variable"}
    if table == "var":
        params["mask_var"] = column
    return {
        "PCs": np.array(model.components.T),
        "variance": np.array(model.explained_variance),
        "variance_ratio": model.explained_variance_ratio,
        "params": params,
    }
