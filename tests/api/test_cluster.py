"""`cluster`, against planted groups and plain distances."""

import pickle

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

import streampca
from streampca import InputError, Model
from streampca.model import clustering
from streampca.numerics import kmeans
from tests.support import planted, read_h5

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory


def blobs(sizes, width=12, seed=0, apart=30.0, dtype=np.float32):
    """Groups of these sizes, which descend, in random order; and each row's group."""
    random = np.random.default_rng(seed)
    groups = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    centres = apart * np.linalg.qr(random.standard_normal((width, width)))[0][: len(sizes)]
    return (100 + centres[groups] + random.standard_normal((len(groups), width))).astype(
        dtype
    ), groups


def clustered(data, clusters, **options):
    options = {"n_components": 8, "save_model": "m.h5", "overwrite": True, **options}
    summary = streampca.cluster(data, "c.h5", clusters=clusters, **options)
    return summary, read_h5("c.h5", "cluster")


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("is_sampled", [False, True])
def test_planted_groups_are_found_with_small_ones_among_them(monkeypatch, seed, is_sampled):
    if is_sampled:
        monkeypatch.setattr(clustering, "_LEAST_ROWS", 8000)
    sizes = [12_000, 5000, 2000, 938, 22, 21, 20]
    data, groups = blobs(sizes, seed=seed, apart=40)
    summary, labels = clustered(data, len(sizes), seed=seed)
    assert_array_equal(labels, groups)
    assert summary["cluster_sizes"] == sizes


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("more", [{}, {"whiten": True}, {"solver": "gram"}, {"solver": "krylov"}])
def test_every_label_is_the_nearest_centre(monkeypatch, dtype, more):
    if more.get("whiten"):
        monkeypatch.setattr("streampca.jobs.cluster._REMEMBERED_ROWS", 0)
    summary, labels = clustered(planted(1500, 30, dtype=dtype), 40, **more)
    distances = cdist(read_h5("c.h5"), Model.load("m.h5").centres)
    assert_array_equal(labels, distances.argmin(axis=1))
    assert_allclose(read_h5("c.h5", "distance"), distances.min(axis=1), rtol=1e-6)
    assert_allclose(summary["inertia"], np.square(distances.min(axis=1)).sum(), rtol=1e-9)
    assert summary["cluster_sizes"] == sorted(np.bincount(labels), reverse=True)
    assert summary["cluster_sizes"] == [*np.bincount(labels)] and len(set(labels)) == 40


@pytest.mark.parametrize("scale", [1e-25, 1, 1e25])
def test_near_ties_far_from_the_origin(scale):
    random = np.random.default_rng(0)
    rows = (scale * (1000 + random.standard_normal((500, 5)) / 100)).astype(np.float32)
    centres = rows[:20].astype(float)
    assert_array_equal(kmeans.nearest(rows, centres), cdist(rows, centres).argmin(axis=1))


def test_the_inertia_is_no_worse_than_scikit_learns():
    summary, _ = clustered(planted(4000, 20), 50)
    assert summary["inertia"] < 1.005 * KMeans(50, random_state=0).fit(read_h5("c.h5")).inertia_


def test_the_seed_decides_and_the_workers_do_not(monkeypatch):
    monkeypatch.setattr(clustering, "_LEAST_ROWS", 6000)
    np.save("x.npy", planted(40_000, 100, dtype=np.float32))
    one, three, other = (
        clustered("x.npy", 12, n_jobs=jobs, seed=seed)[1] for jobs, seed in [(1, 5), (3, 5), (1, 6)]
    )
    assert_array_equal(one, three)
    assert (one != other).any()


def test_a_saved_model_assigns_new_data_and_a_given_one_gains_centres():
    data, groups = blobs([300, 200, 100])
    streampca.fit(data[:400], "plain.h5", n_components=4)
    streampca.cluster(data[:400], "c.h5", model="plain.h5", clusters=3, save_model="m.h5")
    model = pickle.loads(pickle.dumps(Model.load("m.h5")))
    assert model == Model.load("m.h5") != Model.load("plain.h5")
    data[450, 0] = np.nan
    with pytest.warns(streampca.StreamPCAWarning, match="1 samples have gaps"):
        summary = streampca.transform(data[400:], "new.h5", model=model, missing="drop-samples")
    assert_array_equal(
        read_h5("new.h5", "cluster"), np.where(np.arange(200) == 50, -1, groups[400:])
    )
    assert sum(summary["cluster_sizes"]) == 199


def test_cluster_means_are_maps_in_the_units_of_the_data():
    data, groups = blobs([60, 40, 20], dtype=float)
    coords = {"lat": [0.0, 30, 60], "lon": np.arange(4.0)}
    field = xr.DataArray(
        data.reshape(-1, 3, 4), coords, ("step", "lat", "lon"), attrs={"units": "m"}
    )
    field[:, 0, 0] = np.nan
    with pytest.warns(streampca.StreamPCAWarning, match="missing in every sample"):
        clustered(field, 3, n_components=11, standardize=True, feature_weights="coslat")
    expected = np.array([field.values[groups == group].mean(axis=0) for group in range(3)])
    for name in ("maps.nc", "maps.zarr"):
        streampca.export("m.h5", name)
        with xr.open_dataset(name) as maps:
            assert (maps.cluster_means.dims, maps.cluster_means.units) == (
                ("cluster", "lat", "lon"),
                "m",
            )
            assert_allclose(maps.cluster_means, expected)
    streampca.export("m.h5", "table.csv")
    assert_allclose(pd.read_csv("table.csv")["cluster_2"], expected[2].ravel())
    assert_allclose(Model.load("m.h5").to_xarray().cluster_means, expected)


READERS = {
    ".parquet": pd.read_parquet,
    ".csv": pd.read_csv,
    ".h5ad": lambda name: anndata.read_h5ad(name).obs.rename_axis("obs").reset_index(),
    ".nc": xr.load_dataset,
    ".zarr": xr.load_dataset,
}


@pytest.mark.parametrize("suffix", READERS)
def test_labels_travel(cli, suffix):
    data, groups = blobs([30, 20, 10])
    names = [f"cell{row}" for row in range(60)]
    anndata.AnnData(scipy.sparse.csr_matrix(data), pd.DataFrame(index=names)).write_h5ad("x.h5ad")
    assert (
        "Cluster sizes: 30; 20; 10"
        in cli("cluster", "x.h5ad", "-k", 3, "--clusters", 3, "-o", f"c{suffix}").stdout
    )
    found = READERS[suffix](f"c{suffix}")
    assert found["cluster"].dtype == (
        "category" if suffix == ".h5ad" else "i8" if suffix == ".csv" else "i4"
    )
    assert_array_equal(found["cluster"].astype(int), groups)
    assert [*np.asarray(found["obs"])] == names and (found["distance"] < 6).all()


def test_rare_rows_make_clusters_though_no_sample_has_them(monkeypatch, tmp_path):
    monkeypatch.setattr(clustering, "_LEAST_ROWS", 100)
    data = np.zeros((50_000, 3))
    data[[7, 30_000, 49_999]] = np.eye(3)
    summary, _ = clustered(data, 4, n_components=3)
    assert summary["cluster_sizes"] == [49_997, 1, 1, 1]
    before = (tmp_path / "c.h5").read_bytes()
    with pytest.raises(InputError, match="only 4 distinct"):
        clustered(data, 5, n_components=3)
    assert (tmp_path / "c.h5").read_bytes() == before


def test_samples_of_weight_zero_move_no_centre():
    data, groups = blobs([300, 200, 100])
    _, labels = clustered(data, 2, sample_weights=1.0 * (groups < 2), n_components=1)
    assert len(set(zip(labels[groups < 2], groups[groups < 2], strict=True))) == 2
    means = [read_h5("c.h5")[groups == group].mean() for group in (0, 1)]
    assert_allclose(sorted(Model.load("m.h5").centres[:, 0]), sorted(means), rtol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["-o", "c.h5"], 2, "needs --clusters"),
        (["-o", "c.h5", "--clusters", 21], 1, "20 samples cannot make 21"),
        (["-o", "c.npy", "--clusters", 2], 2, "holds only the scores"),
        (["-o", "c.h5", "--clusters", 0], 2, "1 or more"),
    ],
)
def test_bad_input(cli, tmp_path, arguments, status, message):
    np.save("x.npy", planted(20, 4))
    assert message in cli("cluster", "x.npy", *arguments, status=status).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["x.npy"]


@pytest.mark.parametrize("output", ["out.h5ad", "out.nc"])
def test_a_label_called_cluster_is_kept_beside_the_new_one(cli, output):
    values = np.arange(12.0).reshape(6, 2) ** 2
    table = pd.DataFrame(values, columns=["x", "y"]).assign(cluster=[*"abcabc"])
    streampca.cluster(table, output, n_components=1, clusters=2)
    found = anndata.read_h5ad(output).obs if output == "out.h5ad" else xr.load_dataset(output)
    assert [*found["input_cluster"].values] == [*"abcabc"]
    assert [*map(int, found["cluster"].values)] == [0, 0, 0, 0, 1, 1]


def test_an_axis_called_distance_keeps_its_coordinate(cli):
    fibre = xr.DataArray(
        planted(12, 4).reshape(3, 4, 4), {"distance": [5, 10, 20]}, ("distance", "shot", "band")
    )
    streampca.cluster(fibre, "out.nc", n_components=2, clusters=2, sample_axes=(0, 1))
    found = xr.load_dataset("out.nc")["distance"]
    assert found.dims == ("input_distance", "shot")
    assert_array_equal(found["input_distance"], [5, 10, 20])
