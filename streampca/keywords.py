"""The keywords of each verb: groups of options from `options.py`, and any that it alone has."""

from collections.abc import Sequence
from typing import Annotated

from streampca import parsers
from streampca.options import (
    GAP_RULES,
    SELECT,
    Accepting,
    Access,
    Choosing,
    Fitting,
    Joining,
    Limits,
    Modelling,
    Multiplying,
    Parsing,
    Preparing,
    Running,
    Scoring,
    Weighting,
    Writing,
)
from streampca.parsers import Option, flag, optional_choice


class OpenOptions(Weighting, Access):
    """The keywords of `open_source`."""


class FitOptions(Fitting, Scoring):
    """The keywords of `fit` and `fit_transform`."""


class TransformOptions(Choosing, Scoring, Running, total=False):
    """The keywords of `transform`."""

    missing: Annotated[
        str | None,
        optional_choice(*GAP_RULES, help="What to do about gaps. Default: the model's rule."),
    ]
    recenter: Annotated[bool, flag("Take the mean and the regression from these data.")]


class DenoiseOptions(Fitting, total=False):
    """The keywords of `denoise`."""

    fill_gaps: Annotated[bool, flag("Give gaps their reconstruction too.")]


class ClusterOptions(FitOptions, total=False):
    """The keywords of `cluster`."""

    clusters: Annotated[int | None, Option(parsers.at_least(1), "N", "How many clusters to find.")]
    seed: Annotated[int, Option(parsers.at_least(0), "N", "For random choices. Default: 0.", 0)]


class CompressOptions(Fitting, total=False):
    """The keywords of `compress`."""

    max_error: Annotated[
        float | str | None,
        Option(
            parsers.error_bound,
            "E",
            "The most that a value may change: in the data's units, or as 1% of their range.",
        ),
    ]


class DecompressOptions(Running, total=False):
    """The keywords of `decompress`."""

    select: Annotated[str | Sequence[str] | None, SELECT]


class InverseOptions(Accepting, Running):
    """The keywords of `inverse_transform`."""


class MergeOptions(Joining, Limits):
    """The keywords of `merge`."""


class AccumulateOptions(Weighting, Preparing, Multiplying, Running, Joining, total=False):
    """The keywords of `accumulate`."""

    part: Annotated[
        str | Sequence[int] | None,
        Option(parsers.part, "I/N", "Count only share I (from 0) of N equal shares of the rows."),
    ]
    update: Annotated[bool, flag("Create the output, or add the rows that it lacks.")]


class SolveOptions(Modelling, Accepting, Limits):
    """The keywords of `solve`."""


class InspectOptions(Parsing, Access):
    """The keywords of `inspect`."""


class ReportOptions(Writing, total=False):
    """The keywords of `report`."""

    color_by: Annotated[
        str | None, Option(parsers.text, "LABEL", "Colour the scores by this label of theirs.")
    ]


class Options(
    ClusterOptions, CompressOptions, DenoiseOptions, AccumulateOptions, ReportOptions, total=False
):
    """Every option, as `parsed` gives them."""

    recenter: Annotated[bool, flag("")]
