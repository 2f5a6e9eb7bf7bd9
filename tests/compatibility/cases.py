"""The data and options behind version-1/archive.zip, and what they must give.

The archive is never written again, so a case here can be neither changed nor added.
"""

from pathlib import Path

import fsspec
import numpy as np

from tests.support import svd, write_h5

K = 3
SOLVERS = "covariance", "gram", "krylov"


def counts(n_rows, width):
    """Scrambled integers, so that every machine makes the very same values."""
    mixed = np.arange(1, n_rows * width + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (mixed >> np.uint64(58)).astype(np.float64).reshape(n_rows, width)
    values[:, :K] *= [5, 4, 3]
    return values


def needing_probes():
    """A component is a difference of features, for which no pilot vouches."""
    values = counts(20_000, 8)[:, 3:] / 7
    values[:, 1] += values[:, 0]
    return values.astype(np.float32)


def with_gaps(values):
    values = values.copy()
    values[[3, 35], [4, 5]] = np.nan  # on both sides of every stop, and of HALF
    return values


DATA, BROAD, WIDE = counts(40, 8), counts(60, 50), counts(40, 104)
GAPPY, HALF = with_gaps(DATA), 20
REPEATS = 4400  # of 40 rows, for scores of more than one chunk that still compress well
FEATURES, FEATURE_WEIGHTS = np.array([0, 1, 2, 4, 5, 7]), np.arange(1.0, 9.0)
SAMPLE_WEIGHTS = 1.0 + np.arange(40) % 3
NAMES = [f"band {number}" for number in range(8)]

ROW_STEPS = {
    "missing": "drop-samples",
    "normalize_total": 100,
    "log1p": True,
    "features": FEATURES,
}
EVERY_STEP = ROW_STEPS | {
    "missing": "mean",
    "standardize": True,
    "clip": 1.5,
    "feature_weights": FEATURE_WEIGHTS,
    "whiten": True,
}

# Each case is its data and its options.
STATISTICS = {
    "plain": (DATA, {}),
    "drop-features": (GAPPY, {"missing": "drop-features"}),
    "drop-samples": (GAPPY, {"missing": "drop-samples"}),
    "normalize-total": (DATA, {"normalize_total": 100}),
    "log1p": (DATA, {"log1p": True}),
    "features": (DATA, {"features": FEATURES}),
    "row-steps": (GAPPY, ROW_STEPS),
}
MODELS = STATISTICS | {
    "mean": (GAPPY, {"missing": "mean"}),
    "drop-features-normalized": (GAPPY, {"missing": "drop-features", "normalize_total": 100}),
    "standardize": (DATA, {"standardize": True}),
    "clip": (DATA, {"standardize": True, "clip": 1.5}),
    "feature-weights": (DATA, {"feature_weights": FEATURE_WEIGHTS}),
    "sample-weights": (DATA, {"sample_weights": SAMPLE_WEIGHTS}),
    "whiten": (DATA, {"whiten": True}),
    "uncentred": (DATA, {"center": False}),
    "every-step": (GAPPY, EVERY_STEP),
}

_FLOAT32 = {"precision": "float32"}
_GRAM = ROW_STEPS | {"solver": "gram", "standardize": True}
_KRYLOV = {"solver": "krylov", "missing": "mean", "standardize": True, "clip": 1.5, "whiten": True}
# Then the name of the pass that was stopped, and after how many of its steps.
CHECKPOINTS = {
    "census": (GAPPY, EVERY_STEP, "census", 2),
    "census-of-gaps": (*MODELS["drop-features-normalized"], "census", 2),
    "scale": (GAPPY, EVERY_STEP, "scale pass", 2),
    "scatter": (GAPPY, EVERY_STEP, "scatter pass", 2),
    "scatter-dropping-features": (*MODELS["drop-features"], "scatter pass", 2),
    "float32-pilot": (DATA.astype(np.float32), _FLOAT32, "pilot pass", 2),
    "float32-scatter": (DATA.astype(np.float32), _FLOAT32, "float32 scatter pass", 2),
    "gram-survey": (GAPPY, _GRAM, "survey pass", 2),
    "gram-rows": (GAPPY, _GRAM, "row pass", 2),
    "gram": (BROAD, {"solver": "gram", "normalize_total": 100}, "Gram pass", 2),
    "gram-components": (GAPPY, _GRAM, "component pass", 2),
    "krylov-first": (BROAD, {"solver": "krylov"}, "Krylov pass", 2),
    "krylov-second": (BROAD, {"solver": "krylov", "log1p": True}, "Krylov pass", 10),
    "krylov-prepared": (with_gaps(BROAD), _KRYLOV, "Krylov pass", 10),
    "sample-weights": (*MODELS["sample-weights"], "scatter pass", 2),
    "accumulate": (GAPPY, ROW_STEPS, "scatter pass", 2),
}
# Jobs that were stopped with one chunk of their output written, and the name of the pass.
WRITING = {
    "fit_transform": "projection pass",
    "transform": "projection pass",
    "inverse_transform": "reconstruction pass",
}
# A job's identity includes its output's address, and this one is the same on every machine.
BUCKET = "/compatibility"
OUTPUT = f"memory:/{BUCKET}/output.zarr"
MODEL = "model-every-step-covariance.h5"


class Counted:
    """An array that counts the values read from it."""

    def __init__(self, values):
        self.values, self.shape, self.dtype = values, values.shape, values.dtype
        self.reads = []

    def __getitem__(self, key):
        self.reads.append(self.values[key].size)
        return self.values[key].copy()


def run_job(streampca, name, folder):
    """The result of one of CHECKPOINTS with its checkpoint in `folder`, and the values it read."""
    values, options, *_ = CHECKPOINTS[name]
    data, options = Counted(values), options | {"checkpoint": folder, "n_jobs": 1}
    if name == "accumulate":
        result = streampca.accumulate(data, **options)
    else:
        result = streampca.fit(data, n_components=K, **options)
    return result, sum(data.reads)


def writing_input(verb):
    return np.tile(DATA[:, :K] if verb == "inverse_transform" else GAPPY, (REPEATS, 1))


def run_writing_job(streampca, verb, folder):
    """Writes OUTPUT, from what `folder` holds of it and of the job. Returns the values it read."""
    memory, unfinished = fsspec.filesystem("memory"), Path(folder, "unfinished")
    if memory.exists(BUCKET):
        memory.rm(BUCKET, recursive=True)
    for path in filter(Path.is_file, unfinished.rglob("*")):
        memory.pipe_file(f"{BUCKET}/{path.relative_to(unfinished)}", path.read_bytes())
    data = Counted(writing_input(verb))
    options = EVERY_STEP | {"n_components": K} if verb == "fit_transform" else {"model": MODEL}
    getattr(streampca, verb)(data, OUTPUT, checkpoint=folder, n_jobs=1, **options)
    return sum(data.reads)


def prepared(data, options):
    """The matrix that PCA should see, and which of the samples and features it has."""
    values, missing = data.astype(np.float64), options.get("missing")
    gaps, columns = np.isnan(values), options.get("features", np.arange(data.shape[1]))
    rows = np.arange(len(data))
    if missing == "mean":
        values = np.where(gaps, np.nanmean(values, axis=0), values)
    elif missing == "drop-features":
        values[:, gaps.any(axis=0)] = 0
        columns = columns[~gaps.any(axis=0)[columns]]
    elif missing == "drop-samples":
        rows = rows[~gaps[:, columns].any(axis=1)]
    if total := options.get("normalize_total"):
        values *= total / values.sum(axis=1, keepdims=True)
    values = values[np.ix_(rows, columns)]
    if options.get("log1p"):
        values = np.log1p(values)
    if options.get("standardize"):
        values = values / values.std(axis=0, ddof=1)
    if limit := options.get("clip"):
        values = np.clip(values, values.mean(axis=0) - limit, values.mean(axis=0) + limit)
    if "feature_weights" in options:
        values = values * np.sqrt(options["feature_weights"][columns])
    return values, rows, columns


def expected(data, options):
    """The oracle's model, over all the input's samples and features."""
    values, rows, columns = prepared(data, options)
    repeats = options.get("sample_weights", np.ones(len(values))).astype(int)
    found = svd(np.repeat(values, repeats, axis=0), K, center=options.get("center", True))
    components, scores = np.zeros((K, data.shape[1])), np.full((len(data), K), np.nan)
    components[:, columns], scores[rows] = found.components, found.scores[np.cumsum(repeats) - 1]
    if options.get("whiten"):
        scores /= np.sqrt(found.variances)
    return found._replace(components=components, scores=scores)


def restored(scores, data, options):
    """The oracle's way back: to the normalised values, with NaN for features left out."""
    reference, (values, _, columns) = expected(data, options), prepared(data, options)
    if options.get("whiten"):
        scores = scores * np.sqrt(reference.variances)
    rows = scores @ reference.components[:, columns]
    if options.get("center", True):
        rows += np.average(values, axis=0, weights=options.get("sample_weights"))
    if "feature_weights" in options:
        rows /= np.sqrt(options["feature_weights"][columns])
    if options.get("standardize"):
        unscaled = {name: options[name] for name in options.keys() & ROW_STEPS.keys()}
        rows *= prepared(data, unscaled)[0].std(axis=0, ddof=1)
    wide = np.full((len(scores), data.shape[1]), np.nan)
    wide[:, columns] = np.expm1(rows) if options.get("log1p") else rows
    return wide


def write_config_inputs(name):
    """What config-NAME.toml reads, in the working folder."""
    data, options = MODELS[name]
    write_h5("data.h5", data)
    for key, value in options.items():
        if isinstance(value, np.ndarray):
            write_h5("arrays.h5", value, key)
