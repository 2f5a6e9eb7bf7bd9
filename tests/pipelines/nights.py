"""A folder of files that changes from one update to the next."""

from pathlib import Path

import numpy as np
import pytest

import streampca
from streampca import InputError
from tests.support import planted, write_h5

A, B, C = (planted(300, 6, seed=seed) for seed in range(3))
BLANK = np.zeros((40, 6))


def put(name, *blocks):
    remove(name)
    return write_h5(f"runs/{name}.h5", np.concatenate(blocks))


def remove(*names):
    for path in (path for name in names for path in Path("runs").glob(f"{name}.*")):
        path.unlink()


def update(inputs="runs/*", **options):
    return streampca.accumulate(inputs, "stats.h5", update=True, **options)


def refused(match, **options):
    before = Path("stats.h5").read_bytes()
    with pytest.raises(InputError, match=match) as refusal:
        update(**options)
    assert "--repeats" in str(refusal.value) and Path("stats.h5").read_bytes() == before
