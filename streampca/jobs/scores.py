"""The output of scores, with their diagnostics and their clusters."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.data.axes import Axes
from streampca.data.labels import Label
from streampca.errors import OptionError
from streampca.jobs.outputs import ModelOutput
from streampca.model import Model, limits, scoring
from streampca.model.scorer import Scorer
from streampca.reductions.writing import WritingReduction, contents_for
from streampca.steps.preparation import Preparation
from streampca.write.writer import Contents


class Scores(ModelOutput):
    """A file of scores. Its samples have the model's features, which .h5ad lists."""

    kind, fate_of_dropped = "scores", "score NaN"

    @property
    def n_clusters(self) -> int:
        return 0 if self._given is None or self._given.centres is None else len(self._given.centres)

    def contents(self, count: int) -> Contents:
        samples, dims = self.samples, self.samples.sample_axes().dims
        name = "component" if "mode" in (dims or ()) else "mode"
        arrays = {"scores": Axes((count,), (name,))}
        if dims is not None or (self.writer and self.writer.is_always_labelled):
            numbers = Label.of((name,), np.arange(1, count + 1))
            arrays["scores"] = arrays["scores"].labelled({name: numbers})
        if self._run.options["diagnostics"]:
            self._refuse_npy("--diagnostics")
            arrays |= dict.fromkeys(limits.DIAGNOSTICS, Axes(()))
        if self.n_clusters:
            arrays |= dict.fromkeys(["cluster", "distance"], Axes(()))
        contents = contents_for(samples, arrays, samples.score_dtype)
        return replace(
            contents,
            projection=samples.described.projection if len(contents.samples.shape) > 1 else {},
            categories={"cluster": self.n_clusters} if self.n_clusters else {},
        )

    def reduction(
        self, preparation: Preparation, count: int, fitted: tuple[Model, Scorer] | None
    ) -> WritingReduction:
        contents = self.contents(count)
        if fitted is None:
            return scoring.scoring_pass(self.samples, preparation, contents, None)
        (model, scorer), (_, samples) = fitted, preparation.bound(self.samples)
        reduction = scoring.scoring_pass(samples, preparation, contents, scorer)
        if not (self._run.options["diagnostics"] and (score := reduction.compute)):
            return reduction
        if self._given:
            return replace(
                reduction, compute=partial(limits.counting, score, _limits(model), contents.dtype)
            )
        if self._weights:
            samples = replace(
                samples, covariates={**(samples.covariates or {}), limits.WEIGHTS: self._weights}
            )
        finding = partial(limits.finding, score, samples.shape[0], contents.dtype)
        return replace(reduction, samples=samples, compute=finding)

    def _concluded(self, model: Model, sums: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
        _, facts = super()._concluded(model, sums)
        if self._run.options["diagnostics"]:
            if self._given:
                facts |= {key: sums.get(key) for key in ("n_over_t2", "n_over_q")}
            else:
                model = replace(model, **limits.found(sums))
            facts |= {"t2_limit": model.t2_limit, "q_limit": model.q_limit}
        if self.n_clusters:
            facts |= {"inertia": sums["inertia"], "cluster_sizes": sums["cluster_sizes"].tolist()}
        return model, facts

    def _refuse_npy(self, what: str) -> None:
        if self.output and self.output.target.suffix == ".npy":
            raise OptionError(f"a .npy file holds only the scores; for {what}, write .h5")


def _limits(model: Model) -> dict[str, float]:
    found = {"t2": model.t2_limit, "q": model.q_limit}
    return {name: limit for name, limit in found.items() if limit is not None}
