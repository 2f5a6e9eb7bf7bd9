"""The verbs that a command line or a config can name, and how each is run."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Verb:
    """A command, apart from its options."""

    help: str
    plan: str  # module:function, called with the context, the inputs and `paths` in their order
    inputs: str  # what they are called in the usage line
    paths: Mapping[str, str] = field(default_factory=dict)  # option name: help
    optional: tuple[str, ...] = ()

    @property
    def takes_many(self) -> bool:
        return self.inputs.endswith("...")


_MODEL_IN = {"model": "The model to apply."}
_MODEL_OUT = {"output": "The model file (.h5)."}
_SCORES_OUT = {"output": "The scores (.zarr, .h5, .nc, .h5ad, .parquet, .csv or .npy)."}
_STATISTICS_OUT = {"output": "The statistics file (.h5)."}

VERBS = {
    "fit": Verb(
        "Find the principal components, and save the model.",
        *("jobs.fit:plan", "INPUT...", _MODEL_OUT, ("output",)),
    ),
    "transform": Verb(
        "Write the scores of samples under a model.",
        *("jobs.transform:plan", "INPUT...", _SCORES_OUT | _MODEL_IN),
    ),
    "fit_transform": Verb(
        "Fit a model, and write the scores of the same samples.",
        *("jobs.fit:plan", "INPUT..."),
        {"save_model": "Also save the model here (.h5)."} | _SCORES_OUT,
        ("save_model",),
    ),
    "inverse_transform": Verb(
        "Rebuild samples from their scores.",
        *("jobs.inverse_transform:plan", "SCORES"),
        {"output": "The reconstruction (.zarr, .h5, .nc, .parquet or .csv)."} | _MODEL_IN,
    ),
    "denoise": Verb(
        "Rebuild the inputs from a few components, in their own shape.",
        *("jobs.denoise:plan", "INPUT..."),
        {
            "output": "The reconstruction (.zarr, .h5, .nc, .parquet or .csv).",
            "model": "Use this model, and fit none.",
            "save_model": "Also save the model here (.h5).",
        },
        ("model", "save_model"),
    ),
    "accumulate": Verb(
        "Run pass one alone, and save its statistics.",
        *("jobs.accumulate:plan", "INPUT...", _STATISTICS_OUT),
    ),
    "merge": Verb("Join statistics files.", "jobs.merge:plan", "STATS...", _STATISTICS_OUT),
    "solve": Verb(
        "Make a model from statistics.",
        *("jobs.solve:plan", "STATS...", _MODEL_OUT, ("output",)),
    ),
    "export": Verb(
        "Write a model's components as maps, or as a table of the features.",
        *("jobs.export:plan", "MODEL"),
        {"output": "The maps (.nc, .zarr or .h5), or the table (.csv or .parquet)."},
    ),
    "report": Verb(
        "Write a model up as one HTML page.",
        *("reporting:plan", "MODEL"),
        {"output": "The page (.html).", "scores": "Scores to plot, and to search for outliers."},
        ("scores",),
    ),
    "inspect": Verb(
        "List a file's arrays, or summarise one that streampca wrote.",
        *("jobs.inspect:plan", "PATH"),
    ),
}
