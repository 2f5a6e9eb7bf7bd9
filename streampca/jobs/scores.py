"""The output of scores, with their diagnostics and their clusters."""

import json
import os
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.data.labels import Label
from streampca.data.member import Member
from streampca.data.naming import INPUT_ROW
from streampca.errors import OptionError
from streampca.jobs.outputs import ModelOutput
from streampca.model import Model, limits, scoring
from streampca.model.scorer import Scorer
from streampca.reductions.writing import WritingReduction, contents_for
from streampca.steps.preparation import Preparation
from streampca.types import Span
from streampca.write.writer import Contents

_LONGEST_ATTRIBUTE = 60_000  # HDF5 holds 64 kB


class Scores(ModelOutput):
    """A file of scores. Its samples have the model's features, which .h5ad lists."""

    kind, fate_of_dropped = "scores", "score NaN"

    @property
    def n_clusters(self) -> int:
        return 0 if self._given is None or self._given.centres is None else len(self._given.centres)

    def take(self, samples: Data) -> None:
        if self._run.options["diagnostics"]:
            samples = replace(samples, members=[*map(_with_input_rows, samples.members)])
        super().take(samples)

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
            attrs=_declarations(samples, [*arrays]) if self.output else {},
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


def _with_input_rows(member: Member) -> Member:
    """A table's own labels need not tell which of its rows were selected."""
    if not (member.columns and member.input_rows):
        return member
    labels = dict(member.sample_labels())
    labels.setdefault(INPUT_ROW, member.input_rows)
    return replace(member, find_labels=partial(dict, labels))


def _declarations(samples: Data, arrays: list[str]) -> dict[str, str]:
    """The attributes `arrays` and `inputs`, which docs/formats.md describes."""
    members = samples.members
    if (rows := members[-1].input_rows) and (label := samples.labels.get(INPUT_ROW)):
        # The inputs may have had a label of that name already.
        ends = samples.sample_axes().flattened(label), rows
        written, own = (each.filled((Span(each.shape[0] - 1, each.shape[0]),)) for each in ends)
        if written == own:
            arrays = [*arrays, INPUT_ROW]
    paths = [member.label.split("/") for member in members]
    shared = min(len(os.path.commonprefix(paths)), min(map(len, paths)) - 1)  # noqa: RUF071
    inputs = [
        [
            "/".join(path[shared:]) if member.location else "",
            member.samples.size,
            member.first_row if member.input_rows else None,
        ]
        for member, path in zip(members, paths, strict=True)
    ]
    found = {"arrays": " ".join(arrays), "inputs": json.dumps(inputs, separators=(",", ":"))}
    return {key: text for key, text in found.items() if len(text) <= _LONGEST_ATTRIBUTE}
