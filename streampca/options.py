"""The options that verbs share, declared once for Python, type checkers, commands and TOML."""

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, TypeAlias, TypedDict, get_type_hints

from streampca import parsers
from streampca.doubts import DOUBTS
from streampca.parsers import Option, array, choice, flag, optional_choice, pairs, several

Path: TypeAlias = str | os.PathLike[str]
SIDE_ARRAYS = "sample_weights", "features", "feature_weights"
FILLING_RULES = "mean", "iterate"
GAP_RULES = "error", "drop-features", "drop-samples", *FILLING_RULES
SELECT = several("LABEL=VALUES", "Keep the samples or features that match")


class Accepting(TypedDict, total=False):
    """The options of any verb that may have a doubt."""

    accept: Annotated[
        str | Sequence[str] | None,
        Option(
            parsers.some_of(*DOUBTS),
            "DOUBT",
            "Go on despite the doubt that an error names; may repeat.",
            repeats=True,
        ),
    ]


class Parsing(TypedDict, total=False):
    """The options of any verb that reads data."""

    csv: Annotated[
        Mapping[str, Any] | None,
        pairs(
            "For a text table: delimiter, decimal, thousands, header, skip, na, quote, comment or "
            "encoding"
        ),
    ]


class Choosing(Accepting, Parsing, total=False):
    """Which matrix of an input is meant."""

    dataset: Annotated[
        str | Sequence[str] | None,
        Option(
            parsers.text_or_texts,
            "NAME",
            "The array to read; in a table, its column or columns a,b,c. Repeat it for variables "
            "side by side.",
            short="-d",
            repeats=True,
        ),
    ]
    stack: Annotated[
        str | None,
        optional_choice(
            "samples",
            "features",
            help="How several inputs join: one below another, or side by side. Default: samples.",
        ),
    ]
    sample_axes: Annotated[
        int | str | Sequence[int | str] | None,
        Option(
            parsers.axes,
            "AXES",
            "Axes that index samples, by number or name. Default: as declared, or else 0.",
        ),
    ]
    labels: Annotated[
        str | Sequence[str] | None,
        Option(parsers.names, "A,B,'C*'", "The columns of a table that are labels."),
    ]
    nodata: Annotated[float | None, Option(parsers.finite, "VALUE", "This value is a gap.")]
    select: Annotated[str | Sequence[str] | None, SELECT]
    join: Annotated[
        str, choice("exact", "inner", "outer", help="For inputs whose features differ.")
    ]
    match_on: Annotated[
        str | None,
        Option(
            parsers.text, "LABEL", "Match features by this. Default: unique ids, or else names."
        ),
    ]
    sample_sheet: Annotated[
        Any, array("A table of more labels; its first column names a label, or is input.", "FILE")
    ]


class Weighting(Choosing, total=False):
    """The options of any verb that reads data and weighs its samples."""

    sample_weights: Annotated[Any, array("How many times each sample counts.")]


class Preparing(TypedDict, total=False):
    """The options that ask for steps. The steps run in this order."""

    missing: Annotated[
        str,
        choice(*GAP_RULES, help="What to do about gaps.", step="Missing"),
    ]
    normalize_total: Annotated[
        float | None,
        Option(
            parsers.positive,
            "TOTAL",
            "Scale each sample to this sum over all features.",
            step="NormalizeTotal",
        ),
    ]
    unit_length: Annotated[bool, flag("Scale each sample to length 1.", step="UnitLength")]
    tf_idf: Annotated[
        bool, flag("Take log(1 + 10⁴ · term frequency · inverse document frequency).", step="TfIdf")
    ]
    log1p: Annotated[bool, flag("Take log(1 + x).", step="Log1p")]
    features: Annotated[
        Any, array("The features to use: a mask, indices, or a file of names.", "DATASET|FILE")
    ]
    poisson: Annotated[
        bool, flag("Scale counts to even out their noise; no centring.", step="Poisson")
    ]
    variable_features: Annotated[
        int | None,
        Option(parsers.at_least(1), "N", "Keep the N most variable.", step="VariableFeatures"),
    ]
    variable_method: Annotated[
        str | None,
        optional_choice(
            "dispersion",
            "variance",
            "seurat_v3",
            help="How to rank features. Default: dispersion for logarithms, and otherwise "
            "variance.",
        ),
    ]
    variable_by: Annotated[
        str | None, Option(parsers.text, "LABEL", "Rank features within each of these batches.")
    ]
    center_by: Annotated[
        str | Sequence[str] | None,
        several("LABEL", "Remove each group's mean", step="Regression"),
    ]
    regress_out: Annotated[
        str | Sequence[str] | None,
        several("LABEL", "Remove a linear term in a number or a time"),
    ]
    clip: Annotated[
        float | None,
        Option(
            parsers.positive, "LIMIT", "Clip standardised values to this magnitude.", step="Clip"
        ),
    ]


class Modelling(TypedDict, total=False):
    """What can be decided once the moments are known."""

    n_components: Annotated[
        int | float | Literal["auto"] | None,
        Option(
            parsers.components,
            "K",
            "A count, a variance fraction in (0, 1), or auto: those above the noise. Default: all.",
            short="-k",
        ),
    ]
    standardize: Annotated[bool, flag("Divide each feature by its standard deviation.")]
    binomial: Annotated[bool, flag("Divide allele counts by the root of 2p(1 - p).")]
    feature_weights: Annotated[
        Any, array("Multiply features by the roots of these weights.", "coslat|DATASET")
    ]
    balance: Annotated[bool, flag("Give each variable a total variance of 1, after weights.")]
    whiten: Annotated[bool, flag("Scale scores to unit variance.")]
    center: Annotated[bool, flag("Do not subtract the mean.", default=True)]
    ddof: Annotated[
        int, Option(parsers.at_least(0), "N", "Variances divide by n - ddof. Default: 1.", 1)
    ]
    rotate: Annotated[
        str | None,
        optional_choice("varimax", help="Rotate the loadings to simple patterns."),
    ]
    align_to: Annotated[
        Any, Option(parsers.model, "MODEL", "Give components the signs of this earlier model's.")
    ]


class Multiplying(TypedDict, total=False):
    """How pass one does its products."""

    precision: Annotated[
        str, choice("auto", "float32", "float64", help="The precision of products.")
    ]


class Access(TypedDict, total=False):
    """The options for reaching URLs."""

    storage_options: Annotated[
        Mapping[str, Any] | None,
        pairs("A setting for fsspec, such as endpoint_url=..."),
    ]


class Writing(Access, total=False):
    """The options of any verb with an output."""

    overwrite: Annotated[bool, flag("Replace an existing output, once the new one is complete.")]
    scratch: Annotated[
        Path | None, Option(parsers.text, "DIR", "For work files. Default: the temporary folder.")
    ]


class Limits(Writing, total=False):
    """The options of any verb that computes."""

    memory_limit: Annotated[
        int | float | str | None,
        Option(parsers.size, "SIZE", "The most memory to use, such as 4GB. Default: what is free."),
    ]
    n_jobs: Annotated[
        int | None, Option(parsers.jobs, "N", "Cores to use. Default: all allowed.", short="-j")
    ]


class Running(Limits, total=False):
    """The options of any verb with a pass. None of these changes the result."""

    scheduler: Annotated[
        str | None,
        Option(parsers.text, "threads|processes|ADDRESS", "Where tasks run. Default: threads."),
    ]
    scheduler_file: Annotated[
        Path | None, Option(parsers.text, "FILE", "A dask scheduler's address file.")
    ]
    checkpoint: Annotated[
        Path | None,
        Option(parsers.text, "DIR", "Save progress here, so that the same command resumes."),
    ]
    checkpoint_every: Annotated[
        float,
        Option(
            parsers.positive, "SECONDS", "About how much work a kill may lose. Default: 60.", 60.0
        ),
    ]


class Joining(Accepting, total=False):
    """The options of any verb that puts rows together."""

    repeats: Annotated[
        str,
        choice("refuse", "count", "skip", help="What to do with rows that seem to come twice."),
    ]


class Fitting(Weighting, Joining, Preparing, Modelling, Multiplying, Running, total=False):
    """The options of any verb that fits a model to data."""

    solver: Annotated[
        str, choice("auto", "covariance", "gram", "krylov", help="The route to take.")
    ]
    cache: Annotated[
        Path | None,
        Option(parsers.text, "DIR", "Keep each input's statistics here, and read only new ones."),
    ]


class Scoring(TypedDict, total=False):
    """The options of any verb that can score samples."""

    diagnostics: Annotated[
        bool, flag("Find each sample's Hotelling t2 and residual q, and limits for them.")
    ]


@functools.cache
def declared(group: type) -> dict[str, Option]:
    hints = get_type_hints(group, include_extras=True)
    return {name: hint.__metadata__[0] for name, hint in hints.items()}
