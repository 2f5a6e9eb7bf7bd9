"""Outputs with a row for each sample: scores, and samples that are rebuilt."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from streampca import records, write
from streampca.data import matching
from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.data.description import Description
from streampca.data.labels import Label
from streampca.engine import signals
from streampca.engine.planning import Stage
from streampca.engine.run import Run
from streampca.errors import OptionError
from streampca.model import Model, scoring
from streampca.model.scorer import Scorer
from streampca.numerics.tiles import Tile
from streampca.options import Path
from streampca.reductions.writing import Results, WritingReduction, contents_for
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT64, Span
from streampca.write.writer import Contents, Fitted


class RowOutput(ABC):
    """What a model makes of samples, and the file that takes it.

    It is made before any work, so that a bad name is refused at once, and it can be planned
    before there is a model.
    """

    kind: ClassVar[str]
    fate_of_dropped: ClassVar[str]  # of samples with gaps

    def __init__(self, run: Run, samples: Data, path: Path) -> None:
        self._run, self.output = run, run.claim(path, write.suffixes(self.kind))
        self.take(samples)

    def take(self, samples: Data) -> None:
        """The samples to write, which counting may yet narrow."""
        target = self.output.target
        self.samples = replace(samples, weights=None)
        self.writer = write.writer_for(target)(samples, self.output.staging, target)

    @abstractmethod
    def contents(self, count: int) -> Contents:
        """The arrays that it holds, for a model of so many components."""

    @abstractmethod
    def reduction(
        self, preparation: Preparation, count: int, fitted: tuple[Model, Scorer] | None
    ) -> WritingReduction:
        """The pass that fills them. Without a model it can only be planned."""

    def plan(self, preparation: Preparation, count: int) -> list[Stage]:
        reduction = self._sized(self.reduction(preparation, count, None))
        if not self._run.caller.dry_run and not self.output.staging.exists():
            self.output.require_space(self.writer.copies * reduction.contents.nbytes())
        return [reduction.plan(self._run.capacity)]

    def write(self, model: Model, scorer: Scorer) -> Mapping[str, Any]:
        """Write all the rows, without publishing them. Returns the sums of the pass."""
        count = model.n_components
        reduction = self._sized(self.reduction(scorer.preparation, count, (model, scorer)))
        reduction.plan(self._run.capacity)  # so that a refusal comes before the file is laid out
        contents = reduction.contents

        def lay_out(marks: Mapping[str, str]) -> None:
            self.output.require_space(self.writer.copies * contents.nbytes())
            attrs = {**records.header(self.kind), **model.marks, **marks}
            self.writer.lay_out(replace(contents, attrs=attrs), _fitted(model))

        filling = self.writer.filling(contents, signals.check)
        return self._run.write(
            self.output, lay_out, filling, lambda sink: replace(reduction, sink=sink)
        ).sums

    def facts(self, sums: Mapping[str, Any], model: Model) -> dict[str, Any]:
        """For the summary."""
        explained = min(1.0, sums["explained"] / sums["total"]) if sums["total"] > 0 else None
        return {
            "variance_explained": explained,
            "variance_explained_at_fit": min(1.0, float(model.explained_variance_ratio.sum())),
            "output": str(self.output.target),
        }

    def _sized(self, reduction: WritingReduction) -> WritingReduction:
        return replace(
            reduction,
            returns_rows=not (self.writer.is_shared or self._run.is_local),
            kept_bytes=self.writer.filling_bytes(reduction.contents),
        )

    def _like_input(self, described: Description) -> Contents:
        """For a reconstruction, with the axes, units and projection described."""
        arrays = {name: own for name, (own, _) in described.arrays(self.kind).items()}
        axes = {name: own.features for name, own in arrays.items()}
        contents = contents_for(self.samples, axes, described.dtype)
        n_sample_axes = len(contents.samples.shape)
        orders = {name: own.axis_order(n_sample_axes) for name, own in arrays.items()}
        return replace(
            contents,
            notes={name: own.attributes() for name, own in arrays.items()},
            orders=orders if self.writer.has_axes else {},
            projection={k: v for own in arrays.values() for k, v in own.projection.items()},
            column=described.quantity.variable,
        )

    def _by_variable(
        self, described: Description, compute: Callable[[Tile], Results]
    ) -> Callable[[Tile], Results]:
        """The reconstruction, in the arrays that `_like_input` gives."""
        spans = {name: span for name, (_, span) in described.arrays(self.kind).items()}
        return partial(_split, compute, spans)


class Scores(RowOutput):
    """The scores. Its samples have the model's features, which .h5ad lists."""

    kind, fate_of_dropped = "scores", "score NaN"

    def contents(self, count: int) -> Contents:
        samples, dims = self.samples, self.samples.sample_axes().dims
        name = "component" if "mode" in (dims or ()) else "mode"
        modes = Axes((count,), (name,))
        if self.writer.is_always_labelled or dims is not None:
            modes = modes.labelled({name: Label.of((name,), np.arange(1, count + 1))})
        extra = {"t2": Axes(()), "q": Axes(())} if self._run.options["diagnostics"] else {}
        if extra and self.output.target.suffix == ".npy":
            raise OptionError("a .npy file holds only the scores; for --diagnostics, write .h5")
        contents = contents_for(samples, {"scores": modes, **extra}, samples.score_dtype)
        is_map = len(contents.samples.shape) > 1
        return replace(contents, projection=samples.described.projection) if is_map else contents

    def reduction(
        self, preparation: Preparation, count: int, fitted: tuple[Model, Scorer] | None
    ) -> WritingReduction:
        samples = preparation.bound(self.samples)[1] if fitted else self.samples
        scorer = fitted[1] if fitted else None
        return scoring.scoring_pass(samples, preparation, self.contents(count), scorer)


class Denoised(RowOutput):
    """The inputs, rebuilt. It has their own features and axes, whatever the model's are."""

    kind, fate_of_dropped = "reconstruction", "are copied"

    def contents(self, count: int) -> Contents:
        return self._like_input(self.samples.described)

    def reduction(
        self, preparation: Preparation, count: int, fitted: tuple[Model, Scorer] | None
    ) -> WritingReduction:
        if lossy := [step.flag for step in preparation.steps if not step.is_reversible]:
            raise OptionError(f"{lossy[0]} cannot be undone, so denoise cannot take it")
        samples, compute = self.samples, None
        if fitted:
            (model, scorer), samples = fitted, preparation.bound(samples)[1]
            columns = matching.lookup(samples.features, model.description.features)
            assert columns is not None
            compute = self._by_variable(samples.described, partial(scorer.denoise, columns=columns))
        contents = self.contents(count)
        return WritingReduction(
            "denoising pass", samples, preparation, FLOAT64, contents, 2 * count, compute, copies=6
        )


class Restored(RowOutput):
    """Samples from their scores, which are its own samples."""

    kind, fate_of_dropped = "reconstruction", "are NaN"

    def __init__(self, run: Run, scores: Data, path: Path, described: Description) -> None:
        super().__init__(run, scores, path)
        self._described = described

    def contents(self, count: int) -> Contents:
        return self._like_input(self._described)

    def reduction(
        self, preparation: Preparation, count: int, fitted: tuple[Model, Scorer] | None
    ) -> WritingReduction:
        raw = Preparation.none(count)
        compute = self._by_variable(self._described, fitted[1].restore) if fitted else None
        return WritingReduction(
            "reconstruction pass", self.samples, raw, FLOAT64, self.contents(count), count, compute
        )


def _split(compute: Callable[[Tile], Results], spans: Mapping[str, Span], tile: Tile) -> Results:
    results = compute(tile)
    rows = results.arrays["reconstruction"]
    return replace(results, arrays={name: rows[:, span.slice] for name, span in spans.items()})


def _fitted(model: Model) -> Fitted:
    options = model.provenance["options"]
    is_kept = np.isin(np.arange(model.n_features), model.preparation.columns)
    return Fitted(
        model.components,
        model.explained_variance,
        model.explained_variance_ratio,
        is_centred=options["center"],
        features=str(options.get("features", "")),
        variable=is_kept if options.get("variable_features") else None,
    )
