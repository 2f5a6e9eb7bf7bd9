"""No eigensolver is taken at its word: builds of LAPACK have returned zeros without an error."""

import numpy as np

from streampca.errors import StreamPCAError
from streampca.types import Floats, Span

ROWS_AT_ONCE = 256
_RESIDUAL = 1e-11  # the most accepted, relative to the largest eigenvalue
_OVERLAP = 1e-9  # the most by which a dot product of unit vectors may miss 0 or 1


def eigenvalues_of(matrix: Floats, vectors: Floats) -> Floats | None:
    """The Rayleigh quotients of these rows, or None unless they are orthonormal eigenvectors."""
    values, worst = np.empty(len(vectors)), 0.0
    for rows in Span(0, len(vectors)).split(ROWS_AT_ONCE):
        some = np.ascontiguousarray(vectors[rows.slice])
        products = some @ matrix
        values[rows.slice] = np.einsum("ij,ij->i", products, some)
        products -= values[rows.slice, None] * some
        worst = np.maximum(worst, np.abs(products).max())
    is_right = worst <= _RESIDUAL * np.abs(values).max() and are_orthonormal(vectors)
    return values if is_right else None


def are_orthonormal(vectors: Floats) -> bool:
    for rows in Span(0, len(vectors)).split(ROWS_AT_ONCE):
        overlaps = vectors[rows.slice] @ vectors[: rows.stop].T
        overlaps[:, rows.slice] -= np.eye(rows.size)
        if not np.abs(overlaps).max() <= _OVERLAP:
            return False
    return True


def eigh(matrix: Floats) -> tuple[Floats, Floats]:
    """Every eigenvalue of a small symmetric matrix, descending, and the vectors as rows."""
    vectors = np.linalg.eigh(matrix)[1].T[::-1].copy()
    if (values := eigenvalues_of(matrix, vectors)) is None:
        raise failure()
    order = np.argsort(-values, kind="stable")
    return values[order], vectors[order]


def failure() -> StreamPCAError:
    return StreamPCAError(
        "the eigensolver gave no answer that passed its check, which points to a faulty BLAS or "
        "LAPACK; try another build of NumPy and SciPy"
    )
