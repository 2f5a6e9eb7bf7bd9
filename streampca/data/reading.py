"""How inputs are to be read: what the options say, and what a model remembers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from streampca import parsers
from streampca.data.axes import Axes
from streampca.doubts import ABOUT_READING
from streampca.keywords import Options


@dataclass(frozen=True)
class Reading:
    """How inputs are read: the options of `Choosing`, as a value that a model remembers."""

    dataset: str | None = None
    sample_axes: tuple[int | str, ...] | None = None
    nodata: float | None = None
    labels: tuple[str, ...] = ()
    csv: Mapping[str, Any] = field(default_factory=dict)
    accept: tuple[str, ...] = field(default=(), compare=False)
    datasets: tuple[str, ...] = ()  # in place of `dataset`, for variables side by side
    stack: str | None = None
    match_on: str | None = None
    # Files before format 3 took the first axis for the samples, and a time's stamp for its date.
    is_by_position: bool = False
    # For a table, and not remembered: the columns that options name as labels, and a model's.
    label_names: tuple[str, ...] = field(default=(), compare=False)
    feature_names: tuple[str, ...] = field(default=(), compare=False)
    variants: Axes | None = field(default=None, compare=False)  # a model's, whose alleles count

    @classmethod
    def of(cls, options: Options) -> "Reading":
        axes, weights = options["sample_axes"], options["sample_weights"]
        names = [re.split("!?=", text)[0].strip() for text in options["select"] or ()]
        names += [*(options["center_by"] or ()), *(options["regress_out"] or ())]
        names += [name for name in (weights, options["variable_by"]) if isinstance(name, str)]
        dataset = options["dataset"]
        return cls(
            dataset if isinstance(dataset, str) else None,
            None if axes is None else parsers.axes(axes),
            options["nodata"],
            tuple(options["labels"] or ()),
            options["csv"] or {},
            tuple(options["accept"] or ()),
            () if isinstance(dataset, str) else tuple(dataset or ()),
            options["stack"],
            options["match_on"],
            label_names=tuple(names),
        )

    def over(self, remembered: "Reading") -> "Reading":
        """With what a model remembers, but for its array and axes, which an input may lack."""
        return replace(
            self,
            nodata=remembered.nodata if self.nodata is None else self.nodata,
            labels=self.labels or remembered.labels,
            csv={**remembered.csv, **self.csv},
            accept=tuple(sorted({*self.accept} | ({*remembered.accept} & {*ABOUT_READING}))),
            stack=self.stack or remembered.stack,
            match_on=self.match_on or remembered.match_on,
            is_by_position=remembered.is_by_position,
            label_names=self.label_names + remembered.label_names,
        )
