import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca.engine.run import start
from streampca.options import ReportOptions
from streampca.reporting import survey
from tests.reporting import cases
from tests.support import planted, svd, write_h5

pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")


def surveyed(scores, model):
    with start("report", ReportOptions, {}) as job:
        return survey.gather(survey.ScoreFile.open(job, scores, model), model)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(survey, "_BLOCK_VALUES", 1000)


@pytest.mark.parametrize(
    ("suffix", "diagnostics", "whiten"),
    [
        (".h5", False, False),
        (".h5", False, True),
        (".zarr", True, False),
        (".nc", True, True),
        (".h5ad", True, False),
    ],
)
def test_the_outliers_are_the_worst_rows(tmp_path, small_blocks, suffix, diagnostics, whiten):
    data, path = planted(900, 6), tmp_path / f"scores{suffix}"
    options = {"n_components": 4, "diagnostics": diagnostics, "whiten": whiten}
    found = surveyed(path, streampca.fit_transform(data, path, **options))
    reference = svd(data)
    wanted = {"t2": (reference.scores**2 / reference.variances)[:, :4].sum(axis=1)}
    if diagnostics:
        wanted["q"] = (reference.scores[:, 4:] ** 2).sum(axis=1)
    assert set(found.outliers) == set(wanted)
    for name, values in wanted.items():
        rows = np.argsort(-values)[:10]
        assert [each.row for each in found.outliers[name]] == list(rows)
        assert_allclose([each.value for each in found.outliers[name]], values[rows])
    scores = reference.scores / (np.sqrt(reference.variances) if whiten else 1)
    assert_allclose(np.sort(found.points, 0), np.sort(scores[:, :3], 0), atol=1e-10)


@pytest.mark.parametrize("k", [1, 2, 4])
def test_every_sample_is_binned_and_a_wild_one_does_not_set_the_range(small_blocks, k):
    data = planted(20_000, 5)
    model = streampca.fit(data, n_components=k)
    scores = model.transform(data)
    scores[100], scores[200:203] = 1e9, np.nan
    found = surveyed(scores, model)
    assert (found.n_samples, found.n_skipped, found.outliers["t2"][0].row) == (19_997, 3, 100)
    assert len(found.densities) == (3 if k > 2 else 1)
    for density in found.densities:
        counts, _ = np.histogramdd(scores[:, density.components], density.edges)
        assert_array_equal(density.counts, counts)
        assert counts.sum() > 19_950
        assert np.abs(density.edges).max() < 10


def test_the_range_covers_data_that_drift():
    scores = np.linspace([0, 0], [1000, -10], 200_000)
    (density,) = surveyed(scores, streampca.fit(planted(9, 2))).densities
    assert density.counts.sum() == len(scores)


@pytest.mark.parametrize(
    ("data", "options", "suffix", "label"),
    [
        (cases.genes, {}, ".h5ad", lambda row: f"AAACCTGAGCATCATC-{row}"),
        (cases.climate, {}, ".nc", lambda row: f"time {np.datetime64('2001-01-01') + 31 * row}"),
        (
            lambda: planted(35, 4).reshape(5, 7, 4),
            {"sample_axes": (0, 1)},
            ".h5",
            lambda row: f"axis_0 #{row // 7}, axis_1 #{row % 7}",
        ),
    ],
    ids=["names", "dates", "scan"],
)
def test_outliers_carry_their_labels(tmp_path, data, options, suffix, label):
    path = tmp_path / f"scores{suffix}"
    model = streampca.fit_transform(data(), path, n_components=2, diagnostics=True, **options)
    found = surveyed(path, model).outliers
    worst = found["t2"] + found["q"]
    assert len(worst) == 20
    assert [each.label for each in worst] == [label(each.row) for each in worst]


def test_memory_does_not_grow_with_the_samples(tmp_path):
    model, random, peaks = streampca.fit(planted(20, 4)), np.random.default_rng(0), []
    for n in (2**20, 2**22):  # each is several whole blocks
        path = write_h5(tmp_path / f"{n}.h5", random.standard_normal((n, 4), np.float32), "scores")
        tracemalloc.start()
        try:
            assert surveyed(path, model).n_samples == n
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1e6 < 60e6
