"""Operations on CSR tiles that keep them sparse."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

from streampca.types import Csr, Floats, Indices, Span

DENSE_TILE_ROWS = 256


def densify_above(compiled: bool) -> float:
    """The density from which a dense syrk beats the sparse scatter."""
    return 0.15 if compiled else 0.04


def dense_tiles(tile: Csr) -> Iterator[tuple[Span, Floats]]:
    for rows in Span(0, tile.shape[0]).split(DENSE_TILE_ROWS):
        yield rows, tile[rows.slice].toarray()


def column_counts(tile: Csr) -> Indices:
    return np.bincount(tile.indices, minlength=tile.shape[1])


def per_entry(tile: Csr, row_values: Floats) -> Floats:
    """Each stored entry's value from a vector with one value a row."""
    return np.repeat(row_values, np.diff(tile.indptr))


def with_values(tile: Csr, values: Floats) -> Csr:
    return scipy.sparse.csr_array((values, tile.indices, tile.indptr), shape=tile.shape)


def plus_row(tile: Csr, row: Floats) -> Csr:
    """Add `row` to every row. Only its non-zero columns fill in."""
    columns, n_rows = np.flatnonzero(row).astype(tile.indices.dtype), tile.shape[0]
    if not columns.size:
        return tile
    starts = np.arange(n_rows + 1, dtype=tile.indptr.dtype) * len(columns)
    parts = np.tile(row[columns], n_rows), np.tile(columns, n_rows), starts
    return tile + scipy.sparse.csr_array(parts, shape=tile.shape)


def shift_full_columns(tile: Csr, centre: Floats) -> tuple[Csr, Floats]:
    """Subtract `centre` from the columns that are mostly filled; return what was subtracted.

    In any other column the mean is below the standard deviation, so it cancels no digits and can
    be removed after the products.
    """
    shift = np.where(2 * column_counts(tile) > tile.shape[0], centre, 0.0)
    return plus_row(tile, -shift), shift
