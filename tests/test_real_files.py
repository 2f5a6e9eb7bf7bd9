"""Public files written by other tools give the figures of a float64 SVD, through the command."""

import json

import h5py
import numpy as np
import pytest
import zarr
from numpy.testing import assert_allclose

from streampca import Model
from tests.support import read_h5, run_measured, write_h5

COUNTS = "singlecell/10x-10k-subset.zarr"
PBMC = "singlecell/pbmc68k_reduced.h5ad"
CELL_RANGER = "singlecell/filtered_feature_bc_matrix.h5"
SST = "climate/sst_ndjfm_anom.nc"
SEA_ICE = "climate/sic_SImon_CCCma-CanESM5_ssp245_r13i1p2f1_2020.nc"
SATELLITE = "climate/xcube_olci_level2.zarr"
SOIL = "climate/issue671.nc"
EMBEDDINGS = "embeddings/policyengine_embeddings.h5"
DETECTOR = "imaging/arina/test_00_master.h5"
ARRESTS = "published/usarrests.h5"

LOGNORM = "--normalize-total 1e4 --log1p"
OPTIONS = {
    (COUNTS, "raw"): "",
    (COUNTS, "lognorm_hvg"): f"{LOGNORM} --features genes.npy",
    (COUNTS, "lognorm_hvg_scale"): f"{LOGNORM} --features genes.npy --standardize",
    (COUNTS, "lognorm_hvg_scale_clip10"): f"{LOGNORM} --features genes.npy --standardize --clip 10",
    (PBMC, "X"): "",
    (PBMC, "X_hvg"): "--features var/highly_variable",
    (PBMC, "raw_csr"): "-d raw/X",
    ("singlecell/pbmc-small-x-csc.h5ad", "X"): "",
    (CELL_RANGER, "raw"): "",
    (CELL_RANGER, "lognorm"): LOGNORM,
    (SST, "unweighted"): "",
    (SST, "sqrt_coslat"): "--feature-weights coslat",
    (SEA_ICE, "unweighted"): "",
    (SEA_ICE, "sqrt_area"): "--feature-weights areacello",
    (SATELLITE, "mean_imputed"): "-d conc_chl --missing mean",
    (SOIL, "xarray_f32"): "-d soil_moisture --missing drop-samples",
    (SOIL, "decoded_f64"): "-d soil_moisture --missing drop-samples",
    (EMBEDDINGS, "f32"): "",
    (EMBEDDINGS, "cast_f16"): "",
    ("imaging/test_hyperspectral.h5", "spectra"): (
        "-d Acquisition2/ImageData/Image --sample-axes 1,2,3,4"
    ),
    (DETECTOR, "zeros"): "-d entry/data/data_000001",
    (ARRESTS, "raw"): "",
    (ARRESTS, "scaled_ddof1"): "--standardize",
    (ARRESTS, "scaled_ddof0"): "--standardize",
}


@pytest.fixture(scope="module")
def entries(real_data):
    return {e["path"]: e for e in json.loads((real_data / "expected.json").read_text())["entries"]}


def test_every_case_is_covered(entries):
    assert {(path, c["name"]) for path, e in entries.items() for c in e["cases"]} == set(OPTIONS)


@pytest.mark.parametrize(("path", "name"), OPTIONS)
def test_case(cli, real_data, entries, path, name):
    cases = {case["name"]: case for case in entries[path]["cases"]}
    case, file = cases[name], real_data / path
    if "lognorm_hvg" in cases:
        np.save("genes.npy", cases["lognorm_hvg"]["feature_indices"])
    if name == "cast_f16":
        file = write_h5("half.h5", read_h5(file, "embeddings").astype(np.float16))
    expected = np.array(case["explained_variance"])
    expected[expected < 1e-12 * expected[0]] = 0  # rounding noise
    gain = 50 / 49 if name == "scaled_ddof0" else 1  # that figure mixes two divisors

    options = "-k", len(expected), "-o", "scores.zarr", *OPTIONS[path, name].split()
    found = cli("fit-transform", file, *options, "--json").summary

    assert (found["n_samples"], found["n_features_used"]) == (case["n_samples"], case["n_features"])
    assert_allclose(gain * np.array(found["explained_variance"]), expected, rtol=1e-6)
    assert_allclose(gain * found["total_variance"], case["total_variance"], rtol=1e-6)
    ratios = case["explained_variance_ratio"] or expected
    assert_allclose(found["explained_variance_ratio"], ratios, rtol=1e-6, atol=1e-20)
    scores = zarr.open_array("scores.zarr/scores", mode="r")[...]
    scores = scores.reshape(-1, len(expected)).astype(np.float64)
    assert_allclose(gain * np.nanvar(scores, axis=0, ddof=1), expected, rtol=1e-5)


def test_usarrests_to_every_printed_digit(cli, real_data, entries):
    printed = entries[ARRESTS]["published"]
    cli("fit", real_data / ARRESTS, "--standardize", "-o", "model.h5")
    model = Model.load("model.h5")
    assert np.sqrt(model.explained_variance).round(7).tolist() == printed["r_prcomp_sdev"]
    assert model.explained_variance_ratio.round(8).tolist() == printed["ratio"]
    signs = np.sign(np.sum(model.components * printed["islp_components"], axis=1, keepdims=True))
    assert (signs * model.components).round(8).tolist() == printed["islp_components"]


def test_the_all_zero_stack_gets_a_clear_answer(cli, real_data):
    options = *OPTIONS[DETECTOR, "zeros"].split(), "-k", 3, "--whiten", "-o", "scores.h5"
    assert "no variance" in cli("fit-transform", real_data / DETECTOR, *options).stderr
    assert np.array_equal(read_h5("scores.h5"), np.zeros((16, 3)))


def test_the_satellite_cube_is_refused_by_default(cli, real_data):
    stderr = cli("fit", real_data / SATELLITE, "-d", "conc_chl", "-k", 2, status=1).stderr
    assert "--missing" in stderr and "lat=" in stderr


def test_whitening_embeddings_of_deficient_rank(cli, real_data):
    result = cli("fit-transform", real_data / EMBEDDINGS, "--whiten", "-o", "scores.h5")
    assert "components 382 to 384 are unresolved" in result.stderr
    variances = read_h5("scores.h5").var(axis=0, ddof=1, dtype=np.float64)
    assert_allclose(variances, [1] * 381 + [0] * 3, rtol=1e-5)


def test_scanpys_stored_result(cli, real_data):
    options = "--features", "var/highly_variable", "-k", 5, "-o", "cells.h5ad"
    cli("fit-transform", real_data / PBMC, *options)
    with h5py.File(real_data / PBMC) as theirs, h5py.File("cells.h5ad") as ours:
        assert_allclose(ours["uns/pca/variance"], theirs["uns/pca/variance"][:5], rtol=1e-5)


@pytest.mark.parametrize("path", [COUNTS, PBMC, CELL_RANGER, "singlecell/pbmc-small-x-csc.h5ad"])
def test_cells_keep_their_names(cli, real_data, path):
    import anndata
    import scanpy

    readers = {COUNTS: anndata.read_zarr, CELL_RANGER: scanpy.read_10x_h5}
    original = readers.get(path, anndata.read_h5ad)(real_data / path)
    cli("fit-transform", real_data / path, "-k", 2, "-o", "cells.h5ad")
    result = anndata.read_h5ad("cells.h5ad")
    for ours, theirs in ((result.obs, original.obs), (result.var, original.var)):
        assert list(ours.index) == list(theirs.index)
        assert list(ours.columns) == list(theirs.columns)


@pytest.mark.parametrize(
    "case", [(SST, "sqrt_coslat"), (SEA_ICE, "sqrt_area"), (SATELLITE, "mean_imputed")]
)
def test_fields_keep_their_times_and_grids(cli, real_data, entries, case):
    import xarray

    file, options = real_data / case[0], OPTIONS[case].split()
    cli("fit-transform", file, *options, "-k", 2, "-o", "pcs.nc", "--save-model", "model.h5")
    cli("inverse-transform", "pcs.nc", "-m", "model.h5", "-o", "field.nc")
    with xarray.open_dataset(file) as theirs, xarray.open_dataset("field.nc") as ours:
        original = theirs[entries[case[0]]["dataset"]]
        assert ours.reconstruction.dims == original.dims
        for name, coord in original.coords.items():
            assert not coord.dims or np.array_equal(ours[name], coord), name
        assert np.array_equal(ours.reconstruction[0].isnull(), original.isnull().all("time"))


def test_every_file_can_be_inspected(cli, real_data, entries):
    for path, entry in entries.items():
        arrays = cli("inspect", real_data / path, "--json").summary["arrays"]
        shapes = {array["name"]: array["shape"] for array in arrays}
        assert sorted(shapes[entry["dataset"]]) == sorted(entry["shape"])


@pytest.mark.parametrize(
    "case", [(SEA_ICE, "sqrt_area"), (SATELLITE, "mean_imputed"), (DETECTOR, "zeros")]
)
def test_wide_files_take_little_memory(real_data, tmp_path, case):
    options = *OPTIONS[case].split(), "-k", 4, "-o", tmp_path / "scores.zarr"
    summary, peak = run_measured("fit-transform", real_data / case[0], *options)
    assert summary["solver"] == "gram"
    assert peak < 400e6
