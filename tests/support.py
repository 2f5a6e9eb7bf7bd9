"""The oracle, and ways to make inputs and run the command."""

import json
import subprocess
import sys
from typing import NamedTuple

import h5py
import numpy as np
from threadpoolctl import ThreadpoolController

COMMAND = [sys.executable, "-m", "streampca"]
PARTS_OF_A_MODEL = {"kept_components", "marks", "projection", "rotation"}  # not promised to users
_BLAS = ThreadpoolController()


class Reference(NamedTuple):
    variances: np.ndarray
    components: np.ndarray
    scores: np.ndarray


def svd(data, k=None, ddof=1, center=True):
    """PCA by a float64 SVD of the centred data, with streampca's signs."""
    rows = np.array(data, np.float64).reshape(len(data), -1)
    if center:
        rows -= rows[0].copy()  # in two steps, so that a large offset costs no digits
        rows -= rows.mean(axis=0)
    with _BLAS.limit(limits=1):  # beside other tests, threads mostly wait for each other
        _, singular, components = np.linalg.svd(rows, full_matrices=False)
    magnitudes = np.abs(components)
    leading = np.argmax(magnitudes >= (1 - 1e-4) * magnitudes.max(axis=1, keepdims=True), axis=1)
    components *= np.sign(components[np.arange(len(components)), leading])[:, None]
    return Reference(
        singular[:k] ** 2 / (len(rows) - ddof), components[:k], rows @ components[:k].T
    )


def walsh(n, *amplitudes):
    """Entry (i, j) is ±amplitudes[j] by bit j of i: mean 0, variances amplitude² · n / (n − 1)."""
    bits = np.arange(n)[:, None] >> np.arange(len(amplitudes)) & 1
    return (1 - 2 * bits) * np.array(amplitudes, np.float64)


def planted(n, d, seed=0, variances=None, offset=1.0, dtype=np.float64):
    """Gaussian rows with about these variances (by default 1/i) along random directions."""
    random = np.random.default_rng(seed)
    variances = 1 / np.arange(1, min(n, d) + 1) if variances is None else np.asarray(variances)
    directions = np.linalg.qr(random.standard_normal((d, len(variances))))[0].T
    scores = random.standard_normal((n, len(variances))) * np.sqrt(variances)
    return (scores @ directions + offset).astype(dtype)


def write_h5(path, data, name="X", **layout):
    with h5py.File(path, "a") as file:
        file.create_dataset(name, data=data, **layout)
    return path


def read_h5(path, name="scores"):
    with h5py.File(path) as file:
        return file[name][...]


def run(*arguments, status=0, **settings):
    """Run the command in a real process, and check its exit status."""
    command = [*COMMAND, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **settings)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


# A child inherits its parent's peak, so the command is started from a process that has none.
_MEASURE = """
import os, subprocess, sys
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(os.waitstatus_to_exitcode(status))
"""


def run_measured(*arguments):
    """The command's JSON summary, and its peak resident memory in bytes."""
    command = [sys.executable, "-c", _MEASURE, *COMMAND, *map(str, arguments), "--json"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    summary, peak = done.stdout.splitlines()
    return json.loads(summary), int(peak)
