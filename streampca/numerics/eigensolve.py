"""Step two of PCA: the leading eigenpairs of a symmetric matrix held in memory."""

import numpy as np

from streampca.numerics import blas, checks, krylov
from streampca.numerics.scatter import symmetrize
from streampca.types import Floats

_ITERATED_RESIDUAL = 2e-14
_ITERATE_FROM = 3000  # below this size LAPACK is as fast
_BASIS_BLOCKS = 8


def work_bytes(size: int, count: int) -> int:
    """Memory beside the matrix itself."""
    rows = count + 2 * min(count, checks.ROWS_AT_ONCE) + 100
    if _iterates(size, count):
        rows = (4 * _BASIS_BLOCKS + 6) * krylov.block_size(count, size)
    return 8 * size * rows


def seconds(size: int, count: int) -> float:
    """A rough prediction, for choosing between routes."""
    if _iterates(size, count):
        return 40 * 2 * size**2 * krylov.block_size(count, size) / 60e9
    return size**2 * (size + 2 * count) / 15e9


def leading_eigenpairs(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """The `count` largest eigenvalues, descending, and their vectors as rows.

    Every answer is checked against the matrix, which serves as workspace and is then restored.
    """
    # Iteration also stands in when ties defeat LAPACK's subset search: it takes them in its stride.
    methods = [_by_iteration, _by_subset]
    for method in [*(methods if _iterates(len(matrix), count) else methods[::-1]), _by_full_solve]:
        vectors = method(matrix, count)
        if len(vectors) == count and (values := checks.eigenvalues_of(matrix, vectors)) is not None:
            # Only rounding can have put them out of order, so the vectors need not move.
            return np.sort(values)[::-1], vectors
    raise checks.failure()


def _iterates(size: int, count: int) -> bool:
    return size >= _ITERATE_FROM and count <= size // 50


def _by_iteration(matrix: Floats, count: int) -> Floats:
    """Krylov iteration down to rounding level, given up when LAPACK would have been done."""
    size, width = len(matrix), krylov.block_size(count, len(matrix))
    space = krylov.Subspace.starting_from(krylov.random_rows(width, size))
    for _ in range(size // width):
        space, ritz = space.advance(space.block @ matrix, width, _BASIS_BLOCKS * width)
        if ritz.norms[:count].max() <= _ITERATED_RESIDUAL * ritz.values[0]:
            return ritz.vectors[:count]
    return np.empty((0, size))


def _by_subset(matrix: Floats, count: int) -> Floats:
    """May return too few vectors when eigenvalues tie."""
    diagonal = matrix.diagonal().copy()
    _, vectors = blas.syevr(matrix, count)
    np.fill_diagonal(matrix, diagonal)
    symmetrize(matrix.T)
    return vectors[::-1]


def _by_full_solve(matrix: Floats, count: int) -> Floats:
    """The last resort, as it needs several times the memory."""
    _, vectors = np.linalg.eigh(matrix)
    return vectors.T[::-1][:count].copy()
