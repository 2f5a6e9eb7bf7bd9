"""The sparse scatter loop, compiled by numba. Import only where numba is installed."""

import numba
import numpy as np

from streampca.types import Csr, Floats, Indices


def add_scatter(tile: Csr, matrix: Floats) -> None:
    """Add tileᵀtile to the lower triangle. Each row's indices must be sorted and distinct."""
    # Unsigned indices spare the loop a test for negative ones, and one signature is compiled once.
    indices = tile.indices.astype(np.int32, copy=False).view(np.uint32)
    _add_scatter(tile.data, indices, tile.indptr.astype(np.uint32), matrix)


@numba.njit(nogil=True, cache=True)  # type: ignore[untyped-decorator]
def _add_scatter(data: Floats, indices: Indices, indptr: Indices, matrix: Floats) -> None:
    # Visiting entries by column keeps the one row of the matrix being written in the L1 cache.
    ends = np.zeros(len(matrix) + 1, np.uint32)
    for column in indices:
        ends[column + 1] += 1
    ends = np.cumsum(ends)
    entries = np.empty((len(indices), 2), np.uint32)
    for row in range(len(indptr) - 1):
        for entry in range(indptr[row], indptr[row + 1]):
            slot = ends[indices[entry]]
            entries[slot, 0], entries[slot, 1] = indptr[row], entry
            ends[indices[entry]] += 1

    for slot in range(len(entries)):
        row_start, entry = entries[slot, 0], entries[slot, 1]
        target, value = matrix[indices[entry]], data[entry]
        for other in range(np.uint64(row_start), np.uint64(entry) + np.uint64(1)):
            target[indices[other]] += value * data[other]
