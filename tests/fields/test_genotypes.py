"""PLINK and VCF-Zarr: reading them, and matching one cohort's variants to another's."""

import subprocess

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import InputError
from tests.genotype_files import (
    are_common,
    binomial,
    genotypes,
    reference,
    variants,
    write_bed,
    write_chromosomes,
)
from tests.support import read_h5

pytestmark = pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")

COUNTS = genotypes()
OPTIONS = {"n_components": 4, "missing": "mean", "binomial": True}
FLAGS = "-k", 4, "--select", "features.maf=0.05:", "--missing", "mean", "--binomial"


def scores_in(path):
    return pd.read_csv(path).filter(like="PC").to_numpy()


@pytest.mark.parametrize("n", [100, 101, 102, 103])
def test_chromosomes_give_the_people_with_their_scores(n, cli, tmp_path):
    write_chromosomes(tmp_path, counts := COUNTS[:n])
    cli("fit-transform", "chr*.bed", *FLAGS, "-o", "pcs.csv")
    table = pd.read_csv("pcs.csv")
    assert [*table.columns] == ["FID", "IID", "PC1", "PC2", "PC3", "PC4"]
    assert table.iloc[7, :2].tolist() == ["f2", "p7"]
    assert_allclose(
        scores_in("pcs.csv"), reference(counts[:, are_common(counts)]).scores, atol=1e-5
    )


@pytest.mark.plink2
@pytest.mark.parametrize("n", [101, 102, 103])
def test_the_eigenvalues_are_those_that_plink2_prints(n, cli):
    write_bed("ours.bed", COUNTS[:n])
    for command in "--bfile ours --make-bed", "--bfile theirs --maf 0.05 --pca 4 meanimpute":
        subprocess.run(f"plink2 {command} --out theirs".split(), check=True, capture_output=True)
    cli("fit", "theirs.bed", *FLAGS, "-o", "model.h5")
    model = streampca.Model.load("model.h5")
    eigenvalues = model.explained_variance * (n - 1) / model.n_features
    assert [float(f"{value:.6g}") for value in eigenvalues] == np.loadtxt(
        "theirs.eigenval"
    ).tolist()


def test_vcf_zarr_gives_what_the_same_calls_give_as_a_bed(cli):
    from bio2zarr import plink

    write_bed("all.bed", COUNTS)
    plink.convert("all", "all.vcz", variants_chunk_size=150, samples_chunk_size=30)
    cli("fit-transform", "all.bed", *FLAGS, "-o", "bed.csv", "--save-model", "model.h5")
    cli("fit-transform", "all.vcz", *FLAGS, "-o", "vcz.csv", "--solver", "krylov")
    cli("transform", "all.vcz", "-m", "model.h5", "-o", "again.csv")
    assert pd.read_csv("vcz.csv")["IID"].equals(pd.read_csv("bed.csv")["IID"])
    assert_allclose(scores_in("vcz.csv"), scores_in("bed.csv"), atol=1e-2)
    assert_allclose(scores_in("again.csv"), scores_in("bed.csv"), atol=1e-5)


def test_haploid_multiallelic_and_half_missing_calls(tmp_path):
    import zarr

    calls = np.array([[[0, 0], [0, 2], [1, 2], [1, -2], [0, -2], [0, -1], [-1, -1]]], "i1")
    group = zarr.open_group(tmp_path / "g.vcz", mode="w")
    group.create_array(
        "call_genotype", data=calls, dimension_names=["variants", "samples", "ploidy"]
    )
    model = streampca.fit(tmp_path / "g.vcz", missing="mean")
    scores = model.transform(tmp_path / "g.vcz")
    assert_allclose(scores[:, 0], np.array([0, 1, 2, 2, 0, 1, 1]) - 1, atol=1e-6)


def another_cohort(path, counts):
    """Fewer variants in another order, some swapped, renamed or with other alleles.

    Returns the counts that a model of the first cohort should see.
    """
    bim, stored, seen = variants(400), counts.copy(), counts.copy()
    for at, line in enumerate(bim):
        line[0] = f"chr{line[0]}"
        if at % 3 == 0:
            line[4:], stored[:, at] = line[:3:-1], 2 - stored[:, at]
        if at % 5 == 0:
            line[1] = "."
        elif at % 5 == 1:
            line[3] += 5000  # another build, where the id decides
        if at % 37 == 0:
            line[4], seen[:, at] = "TT", np.nan
    bim[2][1], seen[:, 2] = "rs_of_its_own", np.nan
    bim[6][4], stored[:, 6], seen[:, 6] = "0", 0, 2  # swapped, and only one allele occurs
    order = np.random.default_rng(1).permutation(400)
    order = order[(order < 10) | (order % 7 > 0)]
    seen[:, np.setdiff1d(np.arange(400), order)] = np.nan
    write_bed(path, stored[:, order], [bim[at] for at in order], first_person=1000)
    return seen


def test_another_cohort_is_projected_by_its_matching_variants(cli, tmp_path):
    write_chromosomes(tmp_path, first := COUNTS[:80])
    seen, used = another_cohort("new.bed", COUNTS[80:]), are_common(first)
    cli("fit", "chr*.bed", *FLAGS, "-o", "model.h5")
    command = "transform", "new.bed", "-m", "model.h5", "-o", "pcs.csv"
    assert "--join outer" in cli(*command, status=1).output
    summary = cli(*command, "--join", "outer", "--json").summary
    assert summary["n_features_matched"] == np.sum(used & ~np.isnan(seen).all(axis=0))
    expected = binomial(seen, first)[:, used] @ reference(first[:, used]).components.T
    assert_allclose(scores_in("pcs.csv"), expected, atol=1e-5)


@pytest.mark.parametrize("solver", ["gram", "krylov"])
@pytest.mark.parametrize("join", ["inner", "outer"])
def test_cohorts_are_fitted_together(join, solver, tmp_path):
    write_chromosomes(tmp_path, COUNTS[:61])
    seen = another_cohort(tmp_path / "new.bed", COUNTS[61:])
    is_shared = ~np.isnan(seen).all(axis=0)
    model = streampca.fit(f"{tmp_path}/*.bed", join=join, solver=solver, **OPTIONS)
    both = np.vstack([COUNTS[:61], seen])
    if join == "inner":
        assert_allclose(model.explained_variance, reference(both[:, is_shared]).variances, 1e-5)
    else:
        assert_allclose(model.mean[:400], np.nanmean(both, axis=0))
        assert model.n_features > 400
        for pattern, name in ("new", "alone"), ("*", "all"):
            streampca.transform(
                f"{tmp_path}/{pattern}.bed", tmp_path / f"{name}.h5", model=model, join=join
            )
        assert_allclose(
            read_h5(tmp_path / "alone.h5"), read_h5(tmp_path / "all.h5")[61:], atol=1e-5
        )


def test_an_update_counts_the_alleles_that_the_statistics_count(tmp_path):
    whole, swapped = np.nan_to_num(COUNTS[:, :40]), [[*v[:4], v[5], v[4]] for v in variants(40)]
    first = write_bed(tmp_path / "a.bed", whole[:50])
    second = write_bed(tmp_path / "b.bed", 2 - whole[50:], swapped, first_person=50)
    for path in first, second:
        streampca.accumulate(path, tmp_path / "all.h5", update=True)
        streampca.accumulate(path, path.with_suffix(".h5"))
    model = streampca.solve(tmp_path / "all.h5", n_components=4, binomial=True)
    assert_allclose(model.explained_variance, reference(whole).variances, rtol=1e-6)
    with pytest.raises(InputError, match="allele"):
        streampca.merge([tmp_path / "a.h5", tmp_path / "b.h5"], tmp_path / "merged.h5")


def test_variants_that_share_an_id_are_told_apart_by_their_alleles(tmp_path):
    bim, counts = variants(30), COUNTS[:, :30]
    bim[1][1], bim[1][3] = bim[0][1], bim[0][3]
    model = streampca.fit(write_bed(tmp_path / "a.bed", counts, bim), **OPTIONS)
    backwards = write_bed(tmp_path / "b.bed", counts[:, ::-1], bim[::-1])
    assert_allclose(model.transform(backwards), reference(counts).scores, atol=1e-5)


def test_people_and_variants_are_selected_by_their_labels(cli, tmp_path):
    write_chromosomes(tmp_path, COUNTS)
    (tmp_path / "pruned.txt").write_text("".join(f"rs{at}\n" for at in range(200, 400, 2)))
    chosen = "--select", "FID!=f0,f5", "--select", "chromosome=2", "--features", "pruned.txt"
    cli("fit-transform", "chr*.bed", *FLAGS[:2], *FLAGS[4:], *chosen, "-o", "pcs.csv")
    kept = np.delete(COUNTS, [0, 1, 2, 15, 16, 17], axis=0)[:, 200::2]
    assert_allclose(scores_in("pcs.csv"), reference(kept).scores, atol=1e-5)


def test_denoising_gives_people_by_variants_with_their_gaps(tmp_path):
    path = write_bed(tmp_path / "a.bed", counts := COUNTS[:, :20])
    streampca.denoise(path, tmp_path / "out.h5", **{**OPTIONS, "n_components": 20})
    assert_allclose(read_h5(tmp_path / "out.h5", "reconstruction"), counts, atol=1e-5)
    assert_array_equal(read_h5(tmp_path / "out.h5", "position"), np.arange(100, 120))


@pytest.mark.parametrize(
    "suffix, change, message",
    [
        (".bed", lambda data: data[:-1], "truncated"),
        (".bim", lambda data: data[: data.rindex(b"\n", 0, -1)], "399 variants in a.bim"),
        (".bim", lambda data: data[:-4], "six fields"),
        (".bim", lambda data: data.replace(b"\t105\t", b"\tx\t"), "position"),
        (".fam", lambda data: data + 9 * b"f p 0 0 1 -9\n", "112 people in a.fam"),
        (".fam", lambda data: data[data.index(b"\n") + 1 :], "too few people"),
        (".fam", lambda data: data + b"f p 0 0 1 -9\n", "too many people"),
        (".fam", lambda data: b"", "a.fam is empty"),
        (".fam", None, "a.fam does not exist"),
    ],
)
def test_files_that_do_not_fit_are_errors(suffix, change, message, tmp_path):
    part = write_bed(tmp_path / "a.bed", COUNTS).with_suffix(suffix)
    part.write_bytes(change(part.read_bytes())) if change else part.unlink()
    with pytest.raises(InputError, match=message):
        streampca.fit(tmp_path / "a.bed", **OPTIONS)


@pytest.mark.parametrize(
    "name, advice",
    [("a.pgen", r"plink2 --pfile \S*a "), ("a.vcf.gz", r"plink2 --vcf \S*gz "), ("a.bim", ".bed")],
)
def test_other_files_get_the_way_on(name, advice, tmp_path):
    (tmp_path / name).write_bytes(b"l\x1b\x10 and so on")
    with pytest.raises(InputError, match=advice):
        streampca.fit(tmp_path / name)


def test_binomial_needs_allele_counts():
    assert_allclose(
        streampca.fit(COUNTS, **OPTIONS).explained_variance, reference(COUNTS).variances
    )
    with pytest.raises(InputError, match="from 0 to 2"):
        streampca.fit(COUNTS + 2, **OPTIONS)
    with pytest.raises(InputError, match="leave out standardize"):
        streampca.fit(COUNTS, standardize=True, **OPTIONS)
