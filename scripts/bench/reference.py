"""The true variances of the stored values, in float64, with NumPy and SciPy alone."""

import numpy as np
from numpy.typing import NDArray

from bench.formats import open_array, read_batches
from bench.workloads import Dataset, Variances


def variances(data: Dataset) -> Variances:
    """The top k, largest first, dividing by n − 1."""
    methods = {"covariance": _by_scatter, "gram": _by_gram, "krylov": _by_subspace_iteration}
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


def _by_subspace_iteration(data: Dataset, tolerance: float = 1e-9) -> NDArray[np.float64]:
    """Iterate until no kept eigenvalue moves by more than `tolerance`, relative, in a pass."""
    k, mean = data.workload.k, _mean(data)
    image = np.random.default_rng(0).standard_normal((data.workload.d, k + 100))
    previous = np.zeros(k)
    for _ in range(100):
        basis = np.linalg.qr(image)[0]
        # Xᵀ(XcV) equals Xcᵀ(XcV) because centred scores sum to zero, so X can stay sparse.
        offset = mean @ basis
        image = np.zeros_like(basis)
        for batch in read_batches(data, 40e6 / data.workload.density):
            block = batch.astype(np.float64)
            image += block.T @ (block @ basis - offset)
        current = np.linalg.eigvalsh(basis.T @ image)[-k:]
        if np.allclose(previous, current, rtol=tolerance, atol=0):
            return current
        previous = current
    raise RuntimeError(f"the reference for {data.path} did not converge")
