"""The passes over packed genotypes, against the plain passes over the same counts as floats."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca import InputError
from streampca.data.calls import Calls
from streampca.reductions import calls
from tests.genotype_files import genotypes, reference, write_bed, write_chromosomes
from tests.support import read_h5

pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")

SHAPES = {"wide": (151, 700), "tall": (701, 150)}
OPTIONS = {"n_components": 4, "missing": "mean", "solver": "krylov"}


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    """So that there are several strips, each of several blocks."""
    monkeypatch.setattr(calls, "_STRIP_PEOPLE", 70)
    monkeypatch.setattr(calls, "_BLOCK_VARIANTS", (50, 64))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(
    "options",
    [
        {"binomial": True},
        {"binomial": True, "precision": "float32", "whiten": True},
        {"standardize": True, "diagnostics": True, "select": "features.maf=0.1:"},
        {"center": False, "n_jobs": 1},
        {"n_components": 0.3, "select": "features.missing=:0.03"},
    ],
    ids=str,
)
def test_the_packed_passes_give_what_the_plain_ones_do(shape, options, tmp_path, monkeypatch):
    write_chromosomes(tmp_path, counts := genotypes(*SHAPES[shape]))
    options = {**OPTIONS, **options}
    plain = {**options, "solver": "covariance", "precision": "float64"}
    expected = streampca.fit_transform(counts, tmp_path / "plain.h5", **plain)
    monkeypatch.setattr(Calls, "open", None)  # so that no row is unpacked
    model = streampca.fit_transform(f"{tmp_path}/chr*.bed", tmp_path / "packed.h5", **options)
    assert_allclose(model.explained_variance, expected.explained_variance, rtol=1e-5)
    assert_allclose(model.explained_variance_ratio, expected.explained_variance_ratio, rtol=1e-5)
    assert_allclose(model.mean, expected.mean, atol=1e-14)
    assert_allclose(model.components[:4], expected.components[:4], atol=1e-4)
    for name in ["scores", "t2", "q"] if "diagnostics" in options else ["scores"]:
        found, wanted = (read_h5(tmp_path / f"{kind}.h5", name) for kind in ("packed", "plain"))
        assert_allclose(found, wanted, atol=2e-3 * np.abs(wanted).max())


def test_a_rotated_model_scores_packed_calls_as_it_does_floats(tmp_path):
    path = write_bed(tmp_path / "a.bed", counts := genotypes())
    model = streampca.fit(path, rotate="varimax", binomial=True, **OPTIONS)
    assert_allclose(model.transform(path), model.transform(counts), atol=1e-5)


def test_the_scores_explain_the_share_that_the_fit_does(cli):
    write_bed("a.bed", genotypes())
    flags = "-k", 4, "--missing", "mean", "--binomial", "--json"
    summary = cli("fit-transform", "a.bed", *flags, "-o", "pcs.h5").summary
    assert summary["variance_explained"] == pytest.approx(summary["variance_explained_at_fit"])


def test_each_rule_for_gaps_holds(tmp_path):
    counts = genotypes(missing=0)
    whole = write_bed(tmp_path / "whole.bed", counts)
    counts[17, 5] = counts[:, 9] = np.nan
    gappy, options = write_bed(tmp_path / "gappy.bed", counts), {**OPTIONS, "binomial": True}
    with pytest.raises(InputError, match=r"row 17, column 5 \(rs5\) is missing"):
        streampca.fit(gappy, **{**options, "missing": "error"})
    model = streampca.fit(gappy, **{**options, "missing": "drop-features"})
    expected = reference(np.delete(counts, [5, 9], axis=1))
    assert_allclose(model.explained_variance, expected.variances, rtol=1e-5)

    model = streampca.fit(whole, **{**options, "missing": "error"})
    with pytest.raises(InputError, match=r"row 0, column 9 \(rs9\) is missing"):
        model.transform(gappy)
    filled = model.transform(counts, missing="mean")
    assert_allclose(model.transform(gappy, missing="mean"), filled, atol=1e-5)


@pytest.mark.slow
def test_processes_and_a_checkpoint_change_nothing(tmp_path):
    write_chromosomes(tmp_path, counts := genotypes(*SHAPES["wide"]))
    running = {"scheduler": "processes", "n_jobs": 2, "checkpoint": tmp_path / "progress"}
    options = {**OPTIONS, **running, "binomial": True, "checkpoint_every": 1e-3}
    streampca.fit_transform(f"{tmp_path}/chr*.bed", tmp_path / "pcs.h5", **options)
    assert_allclose(read_h5(tmp_path / "pcs.h5"), reference(counts).scores, atol=1e-2)
