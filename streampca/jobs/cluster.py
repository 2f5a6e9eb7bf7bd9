"""`cluster`: k-means on the scores."""

from dataclasses import replace
from typing import Any

import numpy as np

from streampca.engine.plan import Plan
from streampca.engine.planning import Stage, together
from streampca.engine.run import Run
from streampca.errors import InputError, OptionError
from streampca.jobs import transform
from streampca.jobs.scores import Scores
from streampca.model import Model, clustering, scoring
from streampca.model.scorer import Scorer
from streampca.options import Path
from streampca.steps.preparation import Preparation


def plan(
    run: Run, data: Any, output: Path, model: Model | Path | None, save_model: Path | None
) -> Plan[Any]:
    if run.options["clusters"] is None:
        raise OptionError("cluster needs --clusters, the number of them to find")
    return transform.plan_either(run, data, output, model, save_model, Clusters)


class Clusters(Scores):
    """Scores with new clusters. One pass draws a sample, one counts, and one writes."""

    adds_to_model = True

    @property
    def n_clusters(self) -> int:
        return self._run.options["clusters"] or 0

    def plan(self, preparation: Preparation, count: int) -> list[Stage]:
        self._refuse_npy("clusters")
        if self.n_clusters > (n_rows := self.samples.shape[0]):
            raise InputError(
                f"{n_rows:,} samples cannot make {self.n_clusters:,} clusters; lower --clusters"
            )
        counting = replace(self.reduction(preparation, count, None), name="assignment pass")
        return together(
            lambda: clustering.plan(self._run, self.samples, preparation, count, self.n_clusters),
            lambda: counting.plan(self._run.capacity),
            lambda: Scores.plan(self, preparation, count),
        )

    def write(self, model: Model, scorer: Scorer) -> tuple[Model, dict[str, Any]]:
        run, (preparation, samples) = self._run, scorer.preparation.bound(self.samples)
        weighted = replace(samples, weights=self._weights)
        centres = clustering.centres(run, weighted, scorer, self.n_clusters)
        # Clusters are numbered by their sizes over all the rows, which only a pass can tell.
        contents = self.contents(model.n_components)
        counting = scoring.scoring_pass(
            samples, preparation, contents, replace(scorer, centres=centres)
        )
        sizes = run.reduce(replace(counting, name="assignment pass")).sums["cluster_sizes"]
        centres = centres[np.argsort(-sizes, kind="stable")]
        return super().write(replace(model, centres=centres), replace(scorer, centres=centres))
