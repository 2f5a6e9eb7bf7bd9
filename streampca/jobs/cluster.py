"""`cluster`: k-means on the scores."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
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
from streampca.numerics.tiles import Tile
from streampca.options import Path
from streampca.reductions.writing import Results, WritingReduction
from streampca.steps.preparation import Preparation

_REMEMBERED_ROWS = 2**22  # up to so many, their clusters are kept from one pass for the next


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
        contents, n_rows = self.contents(model.n_components), samples.shape[0]
        counting = scoring.scoring_pass(
            samples, preparation, contents, replace(scorer, centres=centres)
        )
        if n_rows <= _REMEMBERED_ROWS and counting.compute:
            counting = replace(counting, compute=partial(_with_labels, counting.compute))
        sums = run.reduce(self._sized(replace(counting, name="assignment pass"))).sums
        order = np.argsort(-sums["cluster_sizes"], kind="stable")
        scorer = replace(scorer, centres=centres[order])
        if "labels" in sums:
            numbers, known = np.argsort(order), np.empty(n_rows, np.int32)
            for start, labels in sums["labels"]:
                known[start : start + len(labels)] = numbers[labels]
            scorer = replace(scorer, clusters=known)
        return super().write(replace(model, centres=scorer.centres), scorer)

    def _sized(self, reduction: WritingReduction) -> WritingReduction:
        n_rows = self.samples.shape[0]
        labels = 12 * n_rows if n_rows <= _REMEMBERED_ROWS else 0
        return super()._sized(replace(reduction, kept_bytes=labels))


def _with_labels(score: Callable[[Tile], Results], tile: Tile) -> Results:
    """What `score` gives, with the tile's clusters among its sums."""
    start, results = int(tile.rows[0]), score(tile)
    return replace(results, sums={**results.sums, "labels": [(start, results.arrays["cluster"])]})
