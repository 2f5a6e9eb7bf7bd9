"""Each field's tool, as a program: PEER INPUTS OUTPUT [VARIANCES]. All hold the data."""

import glob
import subprocess
import sys
from pathlib import Path

import numpy as np


def scanpy(inputs: str, output: str, finds_genes: bool = False) -> np.ndarray:
    import scanpy as sc

    cells = sc.read_h5ad(inputs)
    sc.pp.normalize_total(cells, target_sum=1e4)
    sc.pp.log1p(cells)
    if finds_genes:
        sc.pp.highly_variable_genes(cells, n_top_genes=2000)
    cells = cells[:, cells.var["highly_variable"]].copy()
    sc.pp.scale(cells, max_value=10)
    sc.pp.pca(cells, 50, svd_solver="covariance_eigh")
    del cells.X
    cells.write_h5ad(output)
    return cells.uns["pca"]["variance"]


def scanpy_from_raw(inputs: str, output: str) -> np.ndarray:
    return scanpy(inputs, output, finds_genes=True)


def crest(inputs: str, output: str) -> np.ndarray:
    """It writes the scores alone, without the cells' names."""
    import crest
    import h5py

    cells = crest.read_h5ad(inputs)
    crest.pp.normalize_total(cells, 1e4)
    crest.pp.log1p(cells)
    crest.pp.scale(cells, 10)
    crest.tl.pca(cells, 50, use_highly_variable=True)
    with h5py.File(output, "w") as file:
        file["obsm/X_pca"] = cells.obsm["X_pca"]
    return cells.uns["pca"]["variance"]


def xeofs(inputs: str, output: str) -> np.ndarray:
    import xarray
    import xeofs

    field = xarray.concat([xarray.load_dataset(path).sst for path in _files(inputs)], "time")
    model = xeofs.single.EOF(10, use_coslat=True, random_state=0).fit(field, "time")
    model.scores().drop_attrs().to_netcdf(output)
    return model.explained_variance().values


def faiss(inputs: str, output: str) -> np.ndarray:
    import zarr

    rows = np.concatenate([np.load(path, "r") for path in _files(inputs)], dtype=np.float32)
    pca, variances = _trained(rows)
    zarr.create_array(output, data=pca.apply(rows), compressors=None)
    return variances


def sklearn(inputs: str, output: str) -> np.ndarray:
    import h5py
    from sklearn.decomposition import PCA

    with h5py.File(inputs) as file:
        frames = file["frames"][...]
    pca, scan = PCA(30, random_state=0), frames.shape[:2]
    scores = pca.fit_transform(frames.reshape(np.prod(scan), -1).astype(np.float32))
    with h5py.File(output, "w") as file:
        file["scores"] = scores.reshape(*scan, -1)
    return pca.explained_variance_


def pyarrow_and_faiss(inputs: str, output: str) -> np.ndarray:
    """It decodes once, on every core, into one array."""
    from concurrent.futures import ThreadPoolExecutor

    import pyarrow as pa
    import pyarrow.parquet as pq

    files = [pq.ParquetFile(path) for path in _files(inputs)]
    starts = np.cumsum([0, *(file.metadata.num_rows for file in files)])
    rows = np.empty((starts[-1], files[0].schema_arrow.field("embedding").type.list_size), "f4")

    def load(file: pq.ParquetFile, start: int) -> pa.Table:
        for batch in file.iter_batches(4096, columns=["embedding"]):
            values = batch[0].flatten().to_numpy().reshape(len(batch), -1)
            rows[start : (start := start + len(batch))] = values
        return file.read(["id", "lang"])

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        labels = pa.concat_tables(pool.map(load, files, starts))
    pca, variances = _trained(rows)
    scores = pa.FixedSizeListArray.from_arrays(pca.apply(rows).ravel(), pca.d_out)
    table = labels.append_column("scores", scores)
    fastest = {"compression": None, "write_statistics": False, "write_batch_size": 2**16}
    pq.write_table(table, output, use_dictionary=["lang"], **fastest)
    return variances


def faiss_kmeans(inputs: str, output: str) -> np.ndarray:
    import faiss

    scores, variances = _topic_scores(inputs)
    kmeans = faiss.Kmeans(64, 1000)
    kmeans.train(scores)
    squares, labels = kmeans.index.search(scores, 1)
    _write_clusters(output, scores, labels[:, 0], squares[:, 0])
    return variances


def superkmeans(inputs: str, output: str) -> np.ndarray:
    """On FAISS's scores."""
    from superkmeans import SuperKMeans

    scores, variances = _topic_scores(inputs)
    kmeans = SuperKMeans(n_clusters=1000, dimensionality=64)
    centres = kmeans.train(scores)
    labels = kmeans.assign(scores, centres)
    offsets = scores - centres[labels]
    _write_clusters(output, scores, labels, np.einsum("ij,ij->i", offsets, offsets))
    return variances


def _topic_scores(inputs: str) -> tuple[np.ndarray, np.ndarray]:
    rows = np.concatenate([np.load(path, "r") for path in _files(inputs)], dtype=np.float32)
    pca, variances = _trained(rows, 64, power=0)
    return pca.apply(rows), variances


def _write_clusters(
    output: str, scores: np.ndarray, labels: np.ndarray, squares: np.ndarray
) -> None:
    import zarr

    store = zarr.create_group(output)
    for name, values in {"scores": scores, "cluster": labels, "distance": np.sqrt(squares)}.items():
        store.create_array(name, data=values, compressors=None)


def sz3(inputs: str, output: str) -> None:
    """At 1% of the range, in chunks of about 16 million values."""
    import h5py
    import hdf5plugin

    if inputs.endswith(".nc"):
        import netCDF4

        years = [
            netCDF4.Dataset(path)["sst"][:].astype("f4").filled(np.nan) for path in _files(inputs)
        ]
        values = np.concatenate(years)
    else:
        with h5py.File(inputs) as file:
            values = file["frames"][...].reshape(-1, 128, 128)
    low, high = float(np.nanmin(values)), float(np.nanmax(values))
    bound = 0.01 * (high - low)
    if values.dtype.kind == "f":
        np.nan_to_num(values, copy=False, nan=low)  # it crashes on NaN
    chunks = min(len(values), 2**24 // values[0].size), *values.shape[1:]
    with h5py.File(output, "w") as file:
        file.create_dataset("values", data=values, chunks=chunks, **hdf5plugin.SZ3(absolute=bound))


def unsz3(store: str, output: str) -> None:
    import h5py
    import hdf5plugin  # noqa: F401

    with h5py.File(store) as file, h5py.File(output, "w") as out:
        out["reconstruction"] = file["values"][...]


def plink2(inputs: str, output: str) -> np.ndarray:
    stem = inputs.removesuffix(".bed")
    command = ["plink2", "--bfile", stem, "--pca", "10", "approx", "--out", output]
    subprocess.run(command, check=True, capture_output=True)
    n_people, n_variants = (Path(stem + end).read_text().count("\n") for end in (".fam", ".bim"))
    return np.loadtxt(f"{output}.eigenval") * n_variants / (n_people - 1)


def _trained(rows: np.ndarray, count: int = 128, power: float = -0.5) -> tuple[object, np.ndarray]:
    import faiss

    pca = faiss.PCAMatrix(rows.shape[1], count, power)
    pca.max_points_per_d = len(rows) // rows.shape[1] + 1  # or it subsamples
    pca.train(rows)
    return pca, faiss.vector_to_array(pca.eigenvalues)[:count] / (len(rows) - 1)


def _files(pattern: str) -> list[str]:
    return sorted(glob.glob(pattern))


if __name__ == "__main__":
    del sys.path[0]  # this folder has modules named as libraries' are
    peer, inputs, output, *variances = sys.argv[1:]
    found = globals()[peer](inputs, output)
    if variances:
        np.save(variances[0], found)
