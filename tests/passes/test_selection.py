"""The chosen features of sparse rows are read once, and give what reading them again would."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca.data.compressed import Compressed
from streampca.files import scratch
from streampca.reductions import extent, writing
from tests.support import read_h5, svd

pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")

COUNTS = np.random.default_rng(0).poisson(np.geomspace(0.02, 3, 120), (500, 120)).astype(np.float32)
CHOSEN = np.arange(120) % 4 == 3
CELLS = {"normalize_total": 100, "log1p": True}
STEPS = {
    "clipping": {**CELLS, "features": CHOSEN, "standardize": True, "clip": 3},
    "finding features": {**CELLS, "variable_features": 20},
    "narrowing twice": {"features": CHOSEN, "variable_features": 9, "regress_out": "samples.total"},
    "poisson": {"features": CHOSEN, "poisson": True},
    "weights": {**CELLS, "features": CHOSEN, "sample_weights": np.arange(500) % 3},
    "krylov": {**CELLS, "features": CHOSEN, "solver": "krylov"},
}


@pytest.fixture
def scores_of(tmp_path, monkeypatch):
    """With blocks that end within output chunks. It also gives how many rows were read."""
    read, lines = [], Compressed._lines
    monkeypatch.setattr(extent, "_SPARSE_TILE_ENTRIES", 1500)
    monkeypatch.setattr(writing, "_CHUNK_BYTES", 1000)
    monkeypatch.setattr(scratch, "_LEAST_CACHED", 1)
    monkeypatch.setattr(scratch, "_is_in_memory", lambda folder: False)
    monkeypatch.setattr(Compressed, "_lines", lambda *a: (read.append(len(a[2]) - 1), lines(*a))[1])

    def run(data, room, **options):
        read.clear()
        monkeypatch.setattr(scratch, "_CACHE_SHARE", room)
        given = scipy.sparse.csr_array(data), tmp_path / "scores.h5"
        streampca.fit_transform(*given, n_components=3, overwrite=True, n_jobs=1, **options)
        return read_h5(given[1]), sum(read)

    return run


@pytest.mark.parametrize("name", STEPS)
def test_kept_rows_give_the_same_bytes(scores_of, name):
    (kept, once), (afresh, often) = (scores_of(COUNTS, room, **STEPS[name]) for room in (0.5, 0))
    assert_array_equal(kept, afresh)
    # A look that comes before the last choice of features, or before a row's total, reads all.
    passes = 1 + bool(STEPS[name].keys() & {"variable_features", "poisson"})
    assert once <= passes * len(COUNTS) + 1 < often


@pytest.mark.parametrize("missing", ["drop-samples", "drop-features", "mean"])
def test_gaps_in_chosen_features_and_in_others(scores_of, missing):
    data = COUNTS.copy()
    data[[7, 300], [3, 4]] = np.nan
    options = {**CELLS, "features": CHOSEN, "missing": missing}
    assert_array_equal(scores_of(data, 0.5, **options)[0], scores_of(data, 0, **options)[0])


def test_totals_count_the_features_that_are_not_kept(scores_of):
    prepared = np.log1p(100 * COUNTS.astype(float) / COUNTS.sum(axis=1, keepdims=True))[:, CHOSEN]
    scores, _ = scores_of(COUNTS, 0.5, features=CHOSEN, **CELLS)
    assert_allclose(scores, svd(prepared, 3).scores, atol=1e-5)


def test_a_chosen_feature_that_only_the_first_blocks_lack_is_refused(scores_of):
    data = COUNTS.copy()
    for n_rows in range(10, 40):  # one of these is where a block ends
        data[:n_rows, -1] = np.nan
        with pytest.raises(streampca.InputError, match="row 0, column 119 is missing"):
            scores_of(data, 0.5, features=CHOSEN, solver="krylov")
