"""Varimax: the orthogonal rotation that makes each pattern large in few features (Kaiser 1958)."""

import numpy as np

from streampca.errors import StreamPCAError
from streampca.numerics.spectrum import Spectrum, signs_of
from streampca.types import Floats

_TOLERANCE, _MOST_STEPS = 1e-13, 20_000


def varimax(found: Spectrum) -> Floats:
    """(k, k): its transpose, times the loadings, gives the rotated ones, by descending variance.

    The loadings are the components times their standard deviations. Unresolved ones stay.
    """
    rotation, count = np.eye(len(found.variances)), np.count_nonzero(found.variances)
    if count > 1:
        loadings = found.components[:count].T * np.sqrt(
            found.variances[:count] / found.variances[0]
        )
        lengths = np.linalg.norm(loadings, axis=1, keepdims=True)
        # Kaiser's normalisation would blow up the rounding errors of a constant feature.
        turn = _simplest(loadings / np.where(lengths > 1e-12, lengths, np.inf))
        turn = turn[:, np.argsort(-found.variances[:count] @ turn**2, kind="stable")]
        rotation[:count, :count] = turn * signs_of((loadings @ turn).T)
    return rotation


def _simplest(loadings: Floats) -> Floats:
    """Each step takes the orthogonal matrix that is nearest to the criterion's gradient."""
    turn, criterion = np.eye(loadings.shape[1]), 0.0
    for _ in range(_MOST_STEPS):
        rotated = loadings @ turn
        squares = rotated**2
        left, sizes, right = np.linalg.svd(
            loadings.T @ (rotated * (squares - squares.mean(axis=0)))
        )
        turn, previous, criterion = left @ right, criterion, sizes.sum()
        if abs(criterion - previous) <= _TOLERANCE * criterion:
            return np.asarray(turn)
    raise StreamPCAError(
        f"varimax did not converge in {_MOST_STEPS:,} steps, so these loadings have no simplest "
        "rotation; change -k, or leave out --rotate"
    )
