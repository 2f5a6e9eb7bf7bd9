"""An output with a row for each sample: choosing its format, laying it out, and resuming it."""

import uuid
from collections.abc import Sequence
from dataclasses import replace

from streampca.api.job import Job, Path
from streampca.api.model import Model
from streampca.passes.writing import WritingPass, Written
from streampca.storage import writers
from streampca.storage.formats import root_attributes
from streampca.storage.matrix.samples import Samples
from streampca.storage.writers.writer import Fitted, Table


class Destination:
    """Making one loads the labels and the libraries it needs, so that the plan counts them."""

    def __init__(self, job: Job, samples: Samples, path: Path, suffixes: Sequence[str]) -> None:
        self._job, self._output = job, job.claim(path, suffixes)
        target = self._output.target
        self._writer = writers.writer_for(target)(samples, self._output.staging, target)
        self.sample_axes = samples.sample_axes()
        job.warn(samples.overlap_notices)
        self.is_labelled = self._writer.is_always_labelled or self.sample_axes.dims is not None
        self.returns_rows = not self._writer.is_shared and not job.session.executor.is_local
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
                self._writer.lay_out(replace(job.table, attrs=attrs), _fitted(model))
            session.checkpoint.put("output", attrs.get("run"))
        return session.sweep(replace(job, sink=self._writer.sink(job.table)))

    def publish(self) -> None:
        self._output.publish()
        self._job.summary["output"] = str(self._output.target)


def _fitted(model: Model) -> Fitted:
    options = model._provenance["options"]
    spectrum = model.components, model.explained_variance, model.explained_variance_ratio
    return Fitted(*spectrum, options["center"], str(options.get("features", "")))
