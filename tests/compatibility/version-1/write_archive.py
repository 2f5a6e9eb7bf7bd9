"""How archive.zip was written. It runs under commit 4ba4a0c only, whose internals it uses.

Run it in an empty folder with a neutral name, such as /data, with a checkout of that commit and
then this one on PYTHONPATH.
"""

import itertools
import json
import os
import pickle
import shutil
import signal
import tempfile
import time
import zipfile
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import patch

import fsspec
import numpy as np
import xarray
from sklearn.pipeline import make_pipeline
from streampca.passes import session

import streampca
from streampca.cli import main
from streampca.engine import plan, signals, sweep
from streampca.errors import Stopped
from tests.compatibility import cases
from tests.compatibility.cases import DATA, GAPPY, HALF, K
from tests.support import write_h5


def write_models():
    for (name, (data, options)), solver in itertools.product(cases.MODELS.items(), cases.SOLVERS):
        streampca.fit(data, f"model-{name}-{solver}.h5", n_components=K, solver=solver, **options)


def write_scores():
    for name, (data, _) in cases.MODELS.items():
        for solver in cases.SOLVERS if name == "every-step" else ["covariance"]:
            model, output = f"model-{name}-{solver}.h5", f"scores-{name}-{solver}.h5"
            streampca.transform(data, output, model=model, diagnostics=name == "every-step")


def write_configs():
    """Each is run once, to show that this release takes it."""
    for number, (name, (_, options)) in enumerate(cases.MODELS.items()):
        keys = {"command": "fit", "inputs": "data.h5", "output": "model.h5", "n_components": K}
        keys["solver"] = cases.SOLVERS[number % 3]
        for key, value in options.items():
            keys[key] = f"arrays.h5::{key}" if isinstance(value, np.ndarray) else value
        lines = (f"{key} = {json.dumps(value)}\n" for key, value in keys.items())
        Path(f"config-{name}.toml").write_text("".join(lines))
        cases.write_config_inputs(name)
        main(["run", f"config-{name}.toml", "--quiet"], standalone_mode=False)
        Path("model.h5").unlink()
        Path("data.h5").unlink()
        Path("arrays.h5").unlink(missing_ok=True)


def write_statistics():
    for name, (data, options) in cases.STATISTICS.items():
        Path("day1.h5").unlink(missing_ok=True)
        streampca.accumulate(write_h5("day1.h5", data[:HALF]), f"statistics-{name}.h5", **options)
    Path("day1.h5").unlink()


def write_pickles():
    labelled = xarray.DataArray(DATA, dims=("time", "band"), coords={"band": cases.NAMES})
    days = [write_h5("day1.h5", GAPPY[:HALF]), write_h5("day2.h5", GAPPY[HALF:])]
    held = streampca.PCA(K).partial_fit(DATA[:10]).partial_fit(DATA[10:20]).partial_fit(DATA[20:30])
    used = streampca.fit(DATA, n_components=K)
    hash(used), used.components, used.mean, used.scale, used.transform(DATA)  # fills its caches
    objects = {
        "model-plain": streampca.fit(DATA, n_components=K),
        "model-used": used,
        "model-labelled": streampca.fit(labelled, n_components=K),
        "model-every-step": streampca.fit(GAPPY, n_components=K, **cases.EVERY_STEP),
        "model-krylov": streampca.fit(DATA, n_components=K, solver="krylov"),
        "statistics-empty": streampca.Statistics(),
        "statistics-files": streampca.accumulate(days[0], **cases.ROW_STEPS),
        "statistics-part": streampca.accumulate(days, part="0/2", **cases.ROW_STEPS),
        "pca-unfitted": streampca.PCA(K, whiten=True),
        "pca-fitted": streampca.PCA(K).fit(DATA[:30]),
        "pca-wide": streampca.PCA(K).fit(cases.WIDE),
        "pca-held": held,
        "pca-pipeline": make_pipeline("passthrough", streampca.PCA(K)).fit(DATA),
    }
    for name, item in objects.items():
        Path(f"{name}.pickle").write_bytes(pickle.dumps(item, protocol=4))
    for day in days:
        Path(day).unlink()


@contextmanager
def stopping(name, steps, tile_lines=8):
    """SIGTERM after this many steps of the named passes, in blocks as small memory would give."""
    counter = itertools.count(1)

    def small_blocks(name, layout, cost, capacity):
        cost = replace(cost, tile_lines=tile_lines or cost.tile_lines)
        return plan.plan_pass(name, layout, cost, capacity)

    @contextmanager
    def progress(current, done, total):
        def advance(lines):
            if name in current and next(counter) == steps:
                os.kill(os.getpid(), signal.SIGTERM)
                while not signals.pending():
                    time.sleep(0.001)

        yield advance

    def watched(*arguments):
        return sweep.sweep(*arguments[:-1], progress)

    with patch.object(session, "plan_pass", small_blocks), patch.object(session, "sweep", watched):
        yield


def write_checkpoint(name, run, *stop):
    """Returns how many values fewer this release reads with it than without."""
    with stopping(*stop), suppress(Stopped):
        run(name, f"checkpoint-{name}")
        raise AssertionError(f"{name} was not stopped")
    if name in cases.WRITING:
        fsspec.filesystem("memory").get(cases.BUCKET, f"checkpoint-{name}/unfinished", True)
    with tempfile.TemporaryDirectory() as folder:
        afresh = run(name, folder)
        shutil.copytree(f"checkpoint-{name}", folder, dirs_exist_ok=True)
        return afresh - run(name, folder)


def write_checkpoints():
    def run_job(name, folder):
        return cases.run_job(streampca, name, folder)[1]

    spared = {}
    for name, (_, _, *stop) in cases.CHECKPOINTS.items():
        spared[name] = write_checkpoint(name, run_job, *stop)
    for verb, stop in cases.WRITING.items():
        run_verb = partial(cases.run_writing_job, streampca)
        spared[verb] = write_checkpoint(verb, run_verb, stop, 1, None)
    Path("values-spared.json").write_text(json.dumps(spared, indent=2))


if __name__ == "__main__":
    write_models()
    write_scores()
    write_configs()
    write_statistics()
    write_pickles()
    write_checkpoints()
    with zipfile.ZipFile(Path(__file__).with_name("archive.zip"), "x", zipfile.ZIP_DEFLATED) as out:
        for path in sorted(filter(Path.is_file, Path().rglob("*"))):
            out.write(path)
