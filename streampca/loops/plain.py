"""The inner loops in NumPy and SciPy. These say what the compiled ones must do."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

from streampca.types import UNSCALED, Array, Csr, DType, Floats, Indices, Quantizer, Scaling, Span

_CACHED_VALUES = 2**15
_DECODED_SIDE = 256
_PRODUCT_PANEL = 2048
SPARSE_PANEL = 128
CODES = np.arange(256)[:, None] >> np.arange(0, 8, 2) & 3
"""For each byte, the codes of its four genotype calls."""


def unpack(values: Array, out: Floats, scaling: Scaling) -> None:
    """Only float64 is scaled. May be in place."""
    fill, scale, offset = scaling
    is_fill = None if np.isnan(fill) else values == fill
    out[...] = values
    if (scale, offset) != (1, 0):
        out *= scale
        out += offset
    if is_fill is not None:
        np.copyto(out, np.nan, where=is_fill)


def subtract(values: Array, shift: Floats, out: Floats, scaling: Scaling = UNSCALED) -> Floats:
    """out = values − shift, to the precision of the difference. May be in place.

    Returns two rows: the sums of the columns, and of their squares.
    """
    sums = np.zeros((2, len(shift)))
    for rows in Span(0, len(values)).split(max(4, _CACHED_VALUES // max(1, len(shift)))):
        unpack(values[rows.slice], piece := np.empty((rows.size, len(shift))), scaling)
        piece -= shift
        sums[0] += np.ones(rows.size) @ piece
        sums[1] += np.einsum("ij,ij->j", piece, piece)
        out[rows.slice] = piece
    return sums


def take(values: Array, columns: Indices) -> Array:
    """These columns, which ascend. May overwrite `values`."""
    return values.take(columns, axis=1)


def unshuffle(planes: Array, out: Array) -> None:
    """From a row for each byte of a value, as HDF5's filter leaves them, to the bytes in order."""
    for byte, plane in enumerate(planes):
        out[byte :: len(planes)] = plane


def sum_bits(values: Floats, factors: Array) -> Array:
    """For each float32 row, the sum modulo 2⁶⁴ of its `folded` pairs of values times `factors`."""
    bits = np.zeros((len(values), values.shape[1] + values.shape[1] % 2), "<u4")
    bits[:, : values.shape[1]] = bits_of(values)
    pairs = folded(bits.view("<u8"))
    return np.asarray(np.einsum("ij,j->i", pairs, factors[: pairs.shape[1]]))


def bits_of(values: Floats) -> Array:
    """Of float32 values, with one zero and one NaN."""
    values = values + 0
    if np.isnan(values.max(initial=0)):
        values[np.isnan(values)] = np.nan
    return values.view(np.uint32)


def folded(pairs: Array) -> Array:
    """A product forgets high bits, and those are where a sign and a small integer differ."""
    return np.asarray(pairs + (pairs >> 41))


def add_product(a: Floats, b: Floats, total: Floats) -> None:
    """total += a @ b, in panels, so that a wide product is added while it is in the cache."""
    for panel in Span(0, b.shape[1]).split(_PRODUCT_PANEL):
        total[:, panel.slice] += a @ b[:, panel.slice]


def take_sparse(matrix: Csr, columns: Indices) -> Csr:
    """These columns, which ascend."""
    return matrix[:, columns]


def add_row(matrix: Csr, row: Floats) -> Csr:
    """With `row` added to every row. Only its non-zero columns fill in."""
    columns, n_rows = np.flatnonzero(row).astype(matrix.indices.dtype), matrix.shape[0]
    starts = np.arange(n_rows + 1, dtype=matrix.indptr.dtype) * len(columns)
    parts = np.tile(row[columns], n_rows), np.tile(columns, n_rows), starts
    return matrix + scipy.sparse.csr_array(parts, shape=matrix.shape)


def column_sums(matrix: Csr, weights: Floats) -> Floats:
    """Three rows: the weighted sums of 1, x and x² over each column's stored values x."""
    columns, terms = matrix.indices.astype(np.intp), np.repeat(weights, np.diff(matrix.indptr))
    sums = np.empty((3, matrix.shape[1]))
    for row in sums:
        row[...] = np.bincount(columns, terms, len(row))
        terms *= matrix.data
    return sums


def add_pairs(matrix: Csr, total: Floats) -> None:
    """total += matrixᵀ matrix, in the lower triangle at least."""
    columns = matrix.T.tocsr()
    for panel in Span(0, len(total)).split(SPARSE_PANEL):
        total[panel.slice] += (columns[panel.slice] @ matrix).toarray()


def count_calls(calls: Array, mask: Array) -> Array:
    """For each row of two-bit calls, how many of those that `mask` has set have each code."""
    low, high = calls & mask & 0x55, (calls & mask) >> 1 & 0x55
    kinds = ~(low | high) & mask & 0x55, low & ~high, high & ~low, low & high
    return np.column_stack([np.bitwise_count(kind).sum(axis=1, dtype=np.int64) for kind in kinds])


def sum_people(calls: Array, fills: Floats, factors: Floats) -> Floats:
    """X @ factors, where the codes in each row of calls stand for 1, its fill, 0 and −1."""
    values = np.column_stack(np.broadcast_arrays(1, fills, 0, -1)).astype(factors.dtype)
    sums = np.zeros((len(calls), factors.shape[1]))
    for rows, people, piece in _decoded(calls, values):
        sums[rows] += piece @ factors[people]
    return sums


def sum_variants(calls: Array, values: Floats, factors: Floats, total: Floats) -> None:
    """total += Xᵀ @ factors, where the codes in each row of calls stand for its four `values`."""
    for rows, people, piece in _decoded(calls, values.astype(factors.dtype)):
        total[people] += piece.T @ factors[rows]


def _decoded(calls: Array, values: Floats) -> Iterator[tuple[slice, slice, Floats]]:
    for rows in Span(0, len(calls)).split(_DECODED_SIDE):
        by_byte = values[rows.slice][:, CODES].reshape(-1, 4)
        starts = 256 * np.arange(rows.size)[:, None]
        for some in Span(0, calls.shape[1]).split(_DECODED_SIDE):
            piece = by_byte.take(calls[rows.slice, some.slice] + starts, axis=0)
            yield rows.slice, slice(4 * some.start, 4 * some.stop), piece.reshape(rows.size, -1)


def least(values: Floats) -> tuple[Indices, Floats]:
    """For each row, where its least value is, and its lead over the next. May overwrite them."""
    places, each = values.argmin(axis=1), np.arange(len(values))
    lowest = values[each, places]
    values[each, places] = np.inf
    return places, values.min(axis=1) - lowest


def rebuild(products: Floats, residuals: Array, by: Quantizer, out: Array) -> None:
    """out = the values that lie `residuals` steps from their predictions."""
    with np.errstate(all="ignore"):
        out[...] = np.clip(_predicted(products, by) + residuals * by.step, by.low, by.high)


def quantize(
    values: Floats, products: Floats, by: Quantizer, dtype: DType, residuals: Array
) -> Floats:
    """Fill in the residuals of float64 values, with zero for any that is too large.

    Returns how far from each value it is rebuilt in `dtype`. May overwrite the products.
    """
    with np.errstate(all="ignore"):
        steps = np.rint((values - _predicted(products, by)) / by.step)
        most = min(2.0**52, np.iinfo(residuals.dtype).max)
        residuals[...] = np.where(np.abs(steps) < most, steps, 0)
        rebuild(products, residuals, by, rebuilt := np.empty(values.shape, dtype))
        return np.asarray(np.abs(rebuilt - values))


def _predicted(products: Floats, by: Quantizer) -> Floats:
    predicted: Floats = products * by.step + by.offset
    return np.rint(predicted) if by.is_whole else predicted
