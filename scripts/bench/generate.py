"""Seeded rows, a block at a time. Equal shapes get equal values, whatever their layout."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.random import Generator, default_rng
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from bench.measure import CORES
from bench.workloads import Variances, Workload

Block = Any  # a float32 ndarray or CSR matrix
Sampler = Callable[[Generator, int], Block]

DIRECTIONS = 512
NOISE = 0.01  # standard deviation in each feature, where the directions do not span them all
CLUSTERS = 64
EXACT_BLOCK_ROWS = 8192


def blocks(workload: Workload) -> Iterator[Block]:
    """The workload's rows, in blocks of whole chunks."""
    if workload.layout == "csr":
        return _draw(_clustered_sampler(workload), workload.n, workload.batch_rows())
    # Blocks as long as a Zarr chunk divide every other chunk size too.
    rows = 10_000 if workload.route == "covariance" else workload.batch_rows(100e6)
    return _draw(_dense_sampler(workload.d), workload.n, rows)


def exact_blocks(workload: Workload) -> Iterator[Block]:
    """Rows, all different, whose variances are `exact_variances` to float32 rounding.

    One pool of rows is centred and whitened. Flipping the signs of its columns at random gives
    new rows with the same moments, so a huge file needs few random numbers and no reference pass.
    The number of rows must be a multiple of EXACT_BLOCK_ROWS, and d a multiple of 32.
    """
    rng = default_rng(0)
    d = workload.d
    pool = rng.standard_normal((EXACT_BLOCK_ROWS, d))
    pool = np.linalg.qr(pool - pool.mean(axis=0))[0]
    pool = (pool * np.sqrt(EXACT_BLOCK_ROWS * _spectrum(d))).astype(np.float32)
    # Rotating features in groups costs a fraction of a full rotation.
    rotation = np.linalg.qr(rng.standard_normal((32, 32)))[0].astype(np.float32)
    mean = _mean(rng, d)

    def sample(rng: Generator, rows: int) -> Block:
        flipped = pool * rng.choice(np.array([-1, 1], np.float32), d)
        block = (flipped.reshape(-1, len(rotation)) @ rotation).reshape(rows, d)
        block += mean
        return block

    return _draw(sample, workload.n, EXACT_BLOCK_ROWS)


def exact_variances(workload: Workload) -> Variances:
    return _spectrum(workload.k) * workload.n / (workload.n - 1)


def _dense_sampler(d: int) -> Sampler:
    """Gaussian rows with variances 1/i along random orthonormal directions."""
    rng = default_rng(0)
    rank = min(d, DIRECTIONS)
    mixing = _orthonormal_rows(rng, rank, d)
    mixing *= np.sqrt(_spectrum(rank)).astype(np.float32)[:, None]
    mean = _mean(rng, d)

    def sample(rng: Generator, rows: int) -> Block:
        block = rng.standard_normal((rows, rank), np.float32) @ mixing
        block += mean
        if rank < d:
            block += NOISE * rng.standard_normal(block.shape, np.float32)
        return block

    return sample


def _clustered_sampler(workload: Workload) -> Sampler:
    """Log counts from clusters of unequal size, each with its own chance to fill each column."""
    from scipy.sparse import csr_matrix

    rng = default_rng(0)
    d = workload.d
    chances = workload.density * rng.standard_exponential((CLUSTERS, d), np.float32)
    shares = np.sqrt(_spectrum(CLUSTERS))
    shares /= shares.sum()

    def sample(rng: Generator, rows: int) -> Block:
        clusters = rng.choice(CLUSTERS, rows, p=shares)
        filled = np.flatnonzero(rng.random((rows, d), np.float32) < chances[clusters])
        values = np.log1p(1 + 2 * rng.standard_exponential(len(filled), np.float32))
        starts = np.searchsorted(filled, np.arange(rows + 1) * d)
        return csr_matrix((values, filled % d, starts), shape=(rows, d))

    return sample


def _spectrum(count: int) -> Variances:
    return 1 / np.arange(1.0, count + 1)


def _mean(rng: Generator, d: int) -> NDArray[np.float32]:
    return 1 + 0.1 * rng.standard_normal(d, np.float32)


def _orthonormal_rows(rng: Generator, rank: int, d: int) -> NDArray[np.float32]:
    if d < 4 * rank:
        return np.linalg.qr(rng.standard_normal((d, rank)))[0].T.astype(np.float32)
    # Long Gaussian rows are nearly orthogonal already, so the far cheaper Cholesky QR is safe.
    rows = rng.standard_normal((rank, d), np.float32)
    return np.linalg.inv(np.linalg.cholesky(rows @ rows.T)) @ rows


def _draw(sample: Sampler, n: int, rows: int) -> Iterator[Block]:
    """Blocks in order, made a few ahead on all cores. Each has its own seed."""
    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        pending = []
        for start in range(0, n, rows):
            pending.append(pool.submit(sample, default_rng([1, start]), min(rows, n - start)))
            if len(pending) > CORES:
                yield pending.pop(0).result()
        for future in pending:
            yield future.result()
