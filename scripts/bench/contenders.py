"""What is timed. Each fit starts from the file and returns the top k variances.

Peers keep their defaults and may use every core. Where one needs a batch size it gets 40 MB,
rounded to whole chunks.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import h5py
import numpy as np

from bench.formats import open_array, read_batches
from bench.measure import Result, Work, time_work
from bench.workloads import Case, Dataset, Variances, Workload


def fit_streampca(data: Dataset, **options: Any) -> Variances:
    import streampca

    return streampca.fit(data.input, n_components=data.workload.k, **options).explained_variance


def accumulate_and_solve(data: Dataset, **options: Any) -> Variances:
    import streampca

    statistics = streampca.accumulate(data.input, **options)
    return streampca.solve(statistics, n_components=data.workload.k).explained_variance


def fit_onedal(data: Dataset) -> Variances:
    from sklearnex.preview.decomposition import IncrementalPCA

    return _fit_in_batches(IncrementalPCA(data.workload.k), data)


def fit_sklearn(data: Dataset) -> Variances:
    from sklearn.decomposition import PCA

    with open_array(data) as array:
        return PCA(data.workload.k, random_state=0).fit(array[:]).explained_variance_


def fit_faiss(data: Dataset) -> Variances:
    import faiss

    pca = faiss.PCAMatrix(data.workload.d, data.workload.k)
    pca.max_points_per_d = data.workload.n // data.workload.d + 1  # or it subsamples
    with open_array(data) as array:
        pca.train(array[:])
    # FAISS keeps the eigenvalues of the scatter matrix.
    eigenvalues = faiss.vector_to_array(pca.eigenvalues).astype(np.float64)
    return eigenvalues[: data.workload.k] / (data.workload.n - 1)


def fit_scanpy(data: Dataset) -> Variances:
    # This is what pp.pca runs on a dask array. Calling it directly spares scanpy the making of
    # a label for every row, which can take longer than the fit.
    from scanpy.preprocessing._pca._dask import PCAEighDask

    with _open_lazily(data) as array:
        variances = PCAEighDask(data.workload.k).fit(array).explained_variance_
    return variances * data.workload.n / (data.workload.n - 1)  # it divides by n


def fit_sklearn_incremental(data: Dataset) -> Variances:
    from sklearn.decomposition import IncrementalPCA

    return _fit_in_batches(IncrementalPCA(data.workload.k), data)


def fit_dask_ml(data: Dataset) -> Variances:
    from dask_ml.decomposition import PCA

    with _open_lazily(data) as array:
        return PCA(data.workload.k, random_state=0).fit(array).explained_variance_


def fit_plain_loop(data: Dataset) -> Variances:
    """What one would write with h5py and NumPy alone."""
    n, d = data.workload.n, data.workload.d
    total, scatter = np.zeros(d), np.zeros((d, d))
    # HDF5 slows down when one read spans very many chunks, so the batches are small.
    for batch in read_batches(data, 1e5):
        total += batch.sum(axis=0, dtype=np.float64)
        scatter += batch.T @ batch
    eigenvalues = np.linalg.eigh(scatter - np.outer(total, total) / n)[0]
    return eigenvalues[::-1][: data.workload.k] / (n - 1)


def fit_with_checkpoint(data: Dataset) -> Variances:
    with TemporaryDirectory(dir=data.path.parent) as folder:
        return fit_streampca(data, checkpoint=Path(folder, "checkpoint"))


def time_threads(data: Dataset, count: int) -> Result:
    return time_work(lambda data: fit_streampca(data, n_jobs=count), data, warm_up=data)


def time_processes(data: Dataset, count: int) -> Result:
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
        worker_dashboard_address="127.0.0.1:0",
    )
    with cluster, Client(cluster):
        # A tiny file would reach only one worker, and leave the others' imports to be timed.
        return time_work(fit_streampca, data, warm_up=data)


def time_streampca_transform(case: Case, output: Path) -> Result:
    import streampca

    for data in (case.tiny, case.data):
        model = streampca.fit(data.input, n_components=data.workload.k)
        start = perf_counter()
        streampca.transform(data.input, output, model=model, overwrite=True)
        seconds = perf_counter() - start
        output.unlink()
    return Result(seconds)


def time_plain_transform(case: Case, output: Path) -> Result:
    for data in (case.tiny, case.data):
        n, d, k = data.workload.n, data.workload.d, data.workload.k
        # Their values do not affect the time.
        mean, components = np.ones(d, np.float32), np.ones((k, d), np.float32)
        start = perf_counter()
        with h5py.File(output, "x") as file:
            scores, row = file.create_dataset("scores", (n, k), "float32"), 0
            for batch in read_batches(data):
                scores[row : row + len(batch)] = (batch - mean) @ components.T
                row += len(batch)
        seconds = perf_counter() - start
        output.unlink()
    return Result(seconds)


def _fit_in_batches(estimator: Any, data: Dataset) -> Variances:
    for batch in read_batches(data):
        estimator.partial_fit(batch)
    return np.ravel(estimator.explained_variance_)[: data.workload.k]


@contextmanager
def _open_lazily(data: Dataset) -> Iterator[Any]:
    """The matrix as a dask array of whole rows."""
    import dask.array

    d = data.workload.d
    if data.workload.layout == "csr":
        from anndata.experimental import read_elem_lazy

        with h5py.File(data.path) as file:
            yield read_elem_lazy(file["X"], chunks=(min(10_000, data.workload.n), d))
    else:
        with open_array(data) as array:
            yield dask.array.from_array(array, chunks=(data.workload.batch_rows(), d), name=False)


def _any_workload(workload: Workload) -> bool:
    return True


def _few_features(workload: Workload) -> bool:
    return workload.route == "covariance"


def _few_dense_features(workload: Workload) -> bool:
    return _few_features(workload) and workload.layout != "csr"


@dataclass(frozen=True)
class Contender:
    label: str
    fit: Work
    suits: Callable[[Workload], bool]
    slow: bool = False


CONTENDERS = {
    "streampca": Contender("streampca", fit_streampca, _any_workload),
    "onedal": Contender("oneDAL, in batches", fit_onedal, _few_dense_features),
    "sklearn": Contender("scikit-learn, in RAM", fit_sklearn, _any_workload),
    "faiss": Contender("FAISS, in RAM", fit_faiss, _few_dense_features),
    "scanpy": Contender("scanpy on dask", fit_scanpy, _few_features),
    "sklearn-incremental": Contender(
        "scikit-learn IncrementalPCA", fit_sklearn_incremental, _few_dense_features, slow=True
    ),
    "dask-ml": Contender("dask-ml", fit_dask_ml, _few_dense_features, slow=True),
}
