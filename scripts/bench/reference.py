"""The true variances of the stored values, in float64, with NumPy and SciPy alone."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, eigsh

from bench.formats import open_array, read_batches
from bench.workloads import Dataset, Variances


def variances(data: Dataset) -> Variances:
    """The top k, largest first, dividing by n − 1."""
    methods = {"covariance": _by_scatter, "gram": _by_gram, "krylov": _by_lanczos}
    eigenvalues = methods[data.workload.route](data)
    return eigenvalues[::-1][: data.workload.k] / (data.workload.n - 1)


def _mean(data: Dataset) -> NDArray[np.float64]:
    total = sum(batch.astype(np.float64).sum(axis=0) for batch in read_batches(data))
    return np.ravel(total) / data.workload.n


def _by_scatter(data: Dataset) -> NDArray[np.float64]:
    mean = _mean(data)
    scatter = np.zeros((data.workload.d, data.workload.d))
    for batch in read_batches(data):
        centred = (batch.toarray() if data.workload.layout == "csr" else batch) - mean
        scatter += centred.T @ centred
    return np.linalg.eigvalsh(scatter)


def _by_gram(data: Dataset, columns: int = 8192) -> NDArray[np.float64]:
    gram = np.zeros((data.workload.n, data.workload.n))
    with open_array(data) as array:
        for start in range(0, data.workload.d, columns):
            block = array[:, start : start + columns].astype(np.float64)
            block -= block.mean(axis=0)
            gram += block @ block.T
    return np.linalg.eigvalsh(gram)


def _by_lanczos(data: Dataset) -> NDArray[np.float64]:
    """ARPACK, over the whole matrix held in memory."""
    d, mean = data.workload.d, _mean(data)
    blocks = [
        batch.astype(np.float64) for batch in read_batches(data, 40e6 / data.workload.density)
    ]

    def scatter_times(vector: NDArray[np.float64]) -> NDArray[np.float64]:
        # Xᵀ(Xcv) equals Xcᵀ(Xcv) because centred scores sum to zero, so X can stay sparse.
        offset = mean @ vector
        return np.asarray(sum(block.T @ (block @ vector - offset) for block in blocks))

    scatter = LinearOperator((d, d), scatter_times, dtype=np.float64)
    start = np.random.default_rng(0).standard_normal(d)
    return np.sort(eigsh(scatter, data.workload.k, v0=start, tol=1e-10, return_eigenvectors=False))
