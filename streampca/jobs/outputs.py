"""Outputs with a row for each sample, and the two that hold rebuilt samples."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from streampca import records, write
from streampca.data import matching
from streampca.data.data import Data
from streampca.data.description import Description
from streampca.engine import signals
from streampca.engine.planning import Stage
from streampca.engine.run import Run
from streampca.errors import OptionError
from streampca.model import Model
from streampca.model.scorer import Scorer
from streampca.numerics.tiles import Tile
from streampca.options import FILLING_RULES, Path
from streampca.reductions.writing import Results, WritingReduction, contents_for
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT64, Span
from streampca.write.writer import Contents, Fitted


class RowOutput:
    """A file with a row for each sample. It is claimed before any work is done."""

    kind: ClassVar[str] = "reconstruction"

    def __init__(self, run: Run, samples: Data, path: Path | None) -> None:
        """Without a `path`, nothing is written and only the sums are made."""
        self._run = run
        self.output = None if path is None else run.claim(path, write.suffixes(self.kind))
        self.take(samples)

    def take(self, samples: Data) -> None:
        """The samples to write, which counting may yet narrow."""
        self.samples, self._weights = replace(samples, weights=None), samples.weights
        self.writer = None
        if output := self.output:
            kind = write.writer_for(output.target, self.kind)
            self.writer = kind(samples, output.staging, output.target)

    def planned(self, reduction: WritingReduction) -> Stage:
        """The stage of the writing pass. Refuses what does not fit in memory, or on the disk."""
        output, writer = self.output, self.writer
        if output and writer and not (self._run.caller.dry_run or output.staging.exists()):
            output.require_space(writer.copies * reduction.contents.nbytes())
        return self._sized(reduction).plan(self._run.capacity)

    def fill(self, reduction: WritingReduction, model: Model | None = None) -> Mapping[str, Any]:
        """Write all the rows, without publishing them. Returns the sums of the pass."""
        run, output, writer, reduction = self._run, self.output, self.writer, self._sized(reduction)
        if not (output and writer):
            return run.reduce(reduction).sums
        reduction.plan(run.capacity)  # so that a refusal comes before the file is laid out
        contents = reduction.contents

        def lay_out(marks: Mapping[str, str]) -> None:
            output.require_space(writer.copies * contents.nbytes())
            attrs = {**records.header(self.kind), **(model.marks if model else {}), **marks}
            attrs |= contents.attrs
            writer.lay_out(replace(contents, attrs=attrs), _fitted(model) if model else None)

        filling = writer.filling(contents, signals.check)
        return run.write(output, lay_out, filling, lambda sink: replace(reduction, sink=sink)).sums

    def publish(self) -> None:
        if self.output:
            self.output.publish()

    def _sized(self, reduction: WritingReduction) -> WritingReduction:
        if self.writer is None:
            return reduction
        return replace(
            reduction,
            returns_rows=not (self.writer.is_shared or self._run.is_local),
            kept_bytes=reduction.kept_bytes + self.writer.filling_bytes(reduction.contents),
        )

    def like_input(self, described: Description) -> Contents:
        """The arrays of a reconstruction, with the axes, units and projection described."""
        arrays = {name: own for name, (own, _) in described.arrays(self.kind).items()}
        axes = {name: own.features for name, own in arrays.items()}
        contents = contents_for(self.samples, axes, described.dtype)
        n_sample_axes = len(contents.samples.shape)
        orders = {name: own.axis_order(n_sample_axes) for name, own in arrays.items()}
        return replace(
            contents,
            notes={name: own.attributes() for name, own in arrays.items()},
            orders=orders if self.writer and self.writer.has_axes else {},
            projection={k: v for own in arrays.values() for k, v in own.projection.items()},
            column=described.quantity.variable,
        )

    def _by_variable(
        self, described: Description, compute: Callable[[Tile], Results]
    ) -> Callable[[Tile], Results]:
        """The reconstruction, in the arrays that `like_input` gives."""
        spans = {name: span for name, (_, span) in described.arrays(self.kind).items()}
        return partial(_split, compute, spans)


class ModelOutput(RowOutput, ABC):
    """What a model makes of samples. It can be planned before there is a model."""

    fate_of_dropped: ClassVar[str]  # of samples with gaps
    adds_to_model: ClassVar[bool] = False  # so that a given one is worth saving again

    def __init__(self, run: Run, samples: Data, path: Path | None, model: Model | None) -> None:
        """`model` is one that is given, and not fitted by this job."""
        super().__init__(run, samples, path)
        self._given = model

    @abstractmethod
    def contents(self, count: int) -> Contents:
        """The arrays that it holds, for a model of so many components."""

    @abstractmethod
    def reduction(
        self, preparation: Preparation, count: int, fitted: tuple[Model, Scorer] | None
    ) -> WritingReduction:
        """The pass that fills them. Without a model it can only be planned."""

    def plan(self, preparation: Preparation, count: int) -> list[Stage]:
        return [self.planned(self.reduction(preparation, count, None))]

    def nbytes(self, count: int) -> int:
        return self.contents(count).nbytes() if self.output else 0

    def write(self, model: Model, scorer: Scorer) -> tuple[Model, dict[str, Any]]:
        """Returns the model, with whatever this has added to it, and facts for the summary."""
        sums = self.fill(
            self.reduction(scorer.preparation, model.n_components, (model, scorer)), model
        )
        return self._concluded(model, sums)

    def _concluded(self, model: Model, sums: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
        explained = min(1.0, sums["explained"] / sums["total"]) if sums["total"] > 0 else None
        facts = {
            "variance_explained": explained,
            "variance_explained_at_fit": min(1.0, float(model.explained_variance_ratio.sum())),
            "output": self.output and str(self.output.target),
        }
        if self._given:  # or else the fit has told of them
            n_dropped = sums["n_dropped"]
            facts |= {
                "n_samples": self.samples.shape[0] - n_dropped,
                "n_samples_dropped": n_dropped,
            }
            if n_dropped:
                self._run.warn([f"{n_dropped:,} samples have gaps and {self.fate_of_dropped}"])
        return model, facts


class Denoised(ModelOutput):
    """The inputs, rebuilt. It has their own features and axes, whatever the model's are."""

    fate_of_dropped = "are copied"

    def contents(self, count: int) -> Contents:
        return self.like_input(self.samples.described)

    def reduction(
        self, preparation: Preparation, count: int, fitted: tuple[Model, Scorer] | None
    ) -> WritingReduction:
        if lossy := [step.flag for step in preparation.steps if not step.is_reversible]:
            raise OptionError(f"{lossy[0]} cannot be undone, so denoise cannot take it")
        samples, compute, fills_gaps = self.samples, None, self._run.options["fill_gaps"]
        if fills_gaps and preparation.missing.setting not in FILLING_RULES:
            raise OptionError("--fill-gaps needs --missing iterate or mean")
        if fitted:
            (model, scorer), samples = fitted, preparation.bound(samples)[1]
            columns = matching.lookup(samples.features, model.description.features)
            assert columns is not None
            rebuild = partial(scorer.denoise, columns=columns, fills_gaps=fills_gaps)
            compute = self._by_variable(samples.described, rebuild)
        contents = self.contents(count)
        return WritingReduction(
            "denoising pass", samples, preparation, FLOAT64, contents, 2 * count, compute, copies=6
        )


class Restored(ModelOutput):
    """Samples from their scores, which are its own samples."""

    def __init__(
        self, run: Run, scores: Data, path: Path, model: Model, described: Description
    ) -> None:
        super().__init__(run, scores, path, model)
        self._described = described

    def _concluded(self, model: Model, sums: Mapping[str, Any]) -> tuple[Model, dict[str, Any]]:
        counts = {"n_samples": self.samples.shape[0], "n_features": model.n_features}
        return model, {"output": self.output and str(self.output.target), **counts}

    def contents(self, count: int) -> Contents:
        return self.like_input(self._described)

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
