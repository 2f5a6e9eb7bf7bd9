"""The loops of plain.py, in C. An array of a rare type or layout goes the plain way."""

import ctypes
import importlib.util

import numpy as np
import scipy.sparse

from streampca.loops import plain
from streampca.types import (
    FLOAT32,
    FLOAT64,
    UNSCALED,
    Array,
    Csr,
    DType,
    Floats,
    Indices,
    Quantizer,
    Scaling,
    Span,
)

if (_found := importlib.util.find_spec("streampca.loops._library")) is None:
    raise ImportError("streampca was installed without a C compiler")
_LIBRARY = ctypes.CDLL(_found.origin)
_CAN_MULTIPLY = bool(_LIBRARY.can_multiply())

_NAMES = "int8", "uint8", "int16", "uint16", "int32", "float16", "float32", "float64"
_TYPES = {np.dtype(name): number for number, name in enumerate(_NAMES)}
_REALS = {FLOAT32: "float", FLOAT64: "double"}
_LINE_BYTES, _TABLE_LINES, _STRIP = 64, 8 * 257, 8192


def _call(name: str, *arguments: Array | int | None) -> None:
    def converted(value: Array | int | None) -> ctypes.c_void_p | ctypes.c_ssize_t:
        if isinstance(value, np.ndarray):
            return ctypes.c_void_p(value.ctypes.data)
        return ctypes.c_void_p() if value is None else ctypes.c_ssize_t(value)

    getattr(_LIBRARY, name)(*map(converted, arguments))


def unpack(values: Array, out: Floats, scaling: Scaling) -> None:
    if not (values.dtype in _TYPES and values.flags.carray and out.flags.carray):
        return plain.unpack(values, out, scaling)
    assert values.shape == out.shape
    types = _TYPES[values.dtype], _TYPES[out.dtype]
    return _call("unpack", *types, values, out.size, np.array(scaling, FLOAT64), out)


def subtract(values: Array, shift: Floats, out: Floats, scaling: Scaling = UNSCALED) -> Floats:
    if not (values.dtype in _TYPES and values[:1].flags.carray and out.flags.carray):
        return plain.subtract(values, shift, out, scaling)
    assert values.shape == out.shape == (len(out), len(shift))
    types, sums = (_TYPES[values.dtype], _TYPES[out.dtype]), np.zeros((2, len(shift)))
    layout = len(values), values.strides[0] // values.itemsize, len(shift)
    factors = None if scaling is UNSCALED else np.array(scaling, FLOAT64)
    shift = np.ascontiguousarray(shift, FLOAT64)
    _call("subtract", *types, values, *layout, factors, shift, out, sums)
    return sums


def take(values: Array, columns: Indices) -> Array:
    if not values.flags.carray:
        return plain.take(values, columns)
    assert not len(columns) or 0 <= columns[0] <= columns[-1] < values.shape[1]
    kept = np.ascontiguousarray(columns, np.int64), len(columns)
    _call("compact", values.itemsize, values, *values.shape, *kept)
    return values.reshape(-1)[: len(values) * len(columns)].reshape(len(values), len(columns))


def unshuffle(planes: Array, out: Array) -> None:
    assert planes.flags.c_contiguous and out.flags.carray and planes.nbytes == out.nbytes
    _call("unshuffle", len(planes), planes, planes.shape[1], out)


def sum_bits(values: Floats, factors: Array) -> Array:
    assert factors.dtype == np.uint64 and 2 * len(factors) >= values.shape[1]
    values, sums = np.require(values, FLOAT32, ["C", "A"]), np.empty(len(values), np.uint64)
    _call("sum_bits", values, *values.shape, np.ascontiguousarray(factors), sums)
    return sums


def add_product(a: Floats, b: Floats, total: Floats) -> None:
    is_float32 = a.dtype == b.dtype == total.dtype == FLOAT32
    is_laid_out = a.flags.aligned and b.flags.c_contiguous and total.flags.carray
    if not (_CAN_MULTIPLY and is_float32 and is_laid_out):
        return plain.add_product(a, b, total)
    assert a.shape[1] == len(b) and total.shape == (len(a), b.shape[1])
    steps = (stride // a.itemsize for stride in a.strides)
    return _call("add_product", a, *steps, len(a), b, *b.shape, total)


def take_sparse(matrix: Csr, columns: Indices) -> Csr:
    places = np.full(matrix.shape[1], -1, np.int32)
    places[columns] = np.arange(len(columns))
    return _built("take_sparse", matrix, len(columns), matrix.nnz + 1, places)


def add_row(matrix: Csr, row: Floats) -> Csr:
    columns = np.flatnonzero(row).astype(np.int32)
    most, terms = matrix.nnz + len(columns) * matrix.shape[0], row[columns].astype(FLOAT64)
    return _built("add_row", matrix, matrix.shape[1], most, terms, columns, len(columns))


def column_sums(matrix: Csr, weights: Floats) -> Floats:
    assert weights.shape == matrix.shape[:1]
    sums = np.zeros((matrix.shape[1], 3))
    _call("column_sums", *_parts(matrix), np.ascontiguousarray(weights, FLOAT64), sums)
    return sums.T.copy()


def add_pairs(matrix: Csr, total: Floats) -> None:
    assert total.shape == (matrix.shape[1],) * 2 and total.dtype == FLOAT64 and total.flags.carray
    room = np.zeros(len(total) + 1, np.int32), np.empty((matrix.nnz, 2), np.int32)
    _call("add_pairs", *_parts(matrix), len(total), total, *room)


def count_calls(calls: Array, mask: Array) -> Array:
    assert _are_calls(calls) and _are_calls(mask) and mask.shape == calls.shape[1:]
    counts = np.empty((len(calls), 4), np.int64)
    _call("count_calls", calls, *calls.shape, mask, counts)
    counts[:, 0] = np.bitwise_count(mask & 0x55).sum() - counts[:, 1:].sum(axis=1)
    return counts


def sum_people(calls: Array, fills: Floats, factors: Floats) -> Floats:
    assert _are_calls(calls) and (len(fills), len(factors)) == (len(calls), 4 * calls.shape[1])
    lines, fills = _in_lines(factors), np.ascontiguousarray(fills, FLOAT64)
    name, width = f"sum_people_{_REALS[lines.dtype]}", lines.shape[1]
    sums, room = np.zeros((len(calls), width)), _room(len(calls))
    for at in range(0, width, _LINE_BYTES // lines.itemsize):
        _call(name, calls, *calls.shape, fills, lines[:, at:], width, room, sums[:, at:])
    return sums[:, : factors.shape[1]]


def sum_variants(calls: Array, values: Floats, factors: Floats, total: Floats) -> None:
    assert _are_calls(calls) and values.shape == (len(calls), 4) and len(factors) == len(calls)
    assert total.shape == (4 * calls.shape[1], factors.shape[1])
    lines, values = _in_lines(factors), np.ascontiguousarray(values, FLOAT64)
    name, width = f"sum_variants_{_REALS[lines.dtype]}", lines.shape[1]
    room = _room(min(_STRIP, len(total)))
    for some in Span(0, calls.shape[1]).split_evenly(_STRIP // 4):
        strip = calls[:, some.start :], *calls.shape, some.size
        sums = np.zeros((4 * some.size, width))
        for at in range(0, width, _LINE_BYTES // lines.itemsize):
            _call(name, *strip, values, lines[:, at:], width, room, sums[:, at:])
        total[4 * some.start : 4 * some.stop] += sums[:, : factors.shape[1]]


def _are_calls(calls: Array) -> bool:
    return calls.dtype == np.uint8 and calls.flags.c_contiguous


def _in_lines(factors: Floats) -> Floats:
    """With zeros that make each row a whole number of cache lines."""
    spare = -factors.shape[1] % (_LINE_BYTES // factors.itemsize)
    return np.ascontiguousarray(np.pad(factors, [(0, 0), (0, spare)]) if spare else factors)


def _room(n_sums: int) -> Array:
    """Zeros, from the start of a cache line, for the tables and so many lines of sums."""
    room = np.zeros((_TABLE_LINES + n_sums + 1) * _LINE_BYTES, np.uint8)
    return room[-room.ctypes.data % _LINE_BYTES :]


def least(values: Floats) -> tuple[Indices, Floats]:
    if not (values.dtype == FLOAT32 and values.flags.carray):
        return plain.least(values)
    places, leads = np.empty(len(values), np.int32), np.empty(len(values), FLOAT32)
    _call("least", values, *values.shape, places, leads)
    return places, leads


def rebuild(products: Floats, residuals: Array, by: Quantizer, out: Array) -> None:
    if not (_can_code(products, residuals, out.dtype) and out.flags.carray):
        return plain.rebuild(products, residuals, by, out)
    assert out.shape == products.shape
    types, numbers = (_TYPES[residuals.dtype], _TYPES[out.dtype]), np.array(by, FLOAT64)
    return _call("rebuild", *types, products, residuals, out.size, numbers, out)


def quantize(
    values: Floats, products: Floats, by: Quantizer, dtype: DType, residuals: Array
) -> Floats:
    if not (_can_code(products, residuals, dtype) and values.flags.carray):
        return plain.quantize(values, products, by, dtype, residuals)
    assert values.shape == products.shape and values.dtype == FLOAT64
    types, numbers = (_TYPES[residuals.dtype], _TYPES[dtype]), np.array(by, FLOAT64)
    _call("quantize", *types, values, products, values.size, numbers, residuals)
    return products


def _can_code(products: Floats, residuals: Array, dtype: DType) -> bool:
    assert products.shape == residuals.shape and products.dtype == FLOAT64
    is_usual = residuals.dtype in (np.int16, np.int32) and dtype in _TYPES and dtype != np.float16
    return is_usual and products.flags.carray and residuals.flags.carray


def _parts(matrix: Csr) -> tuple[Floats, Indices, Indices, int]:
    """A tile is far too small for more than 32 bits."""
    assert matrix.nnz < 2**31
    indices, starts = (np.ascontiguousarray(a, np.int32) for a in (matrix.indices, matrix.indptr))
    return np.ascontiguousarray(matrix.data, FLOAT64), indices, starts, matrix.shape[0]


def _built(name: str, matrix: Csr, width: int, most: int, *arguments: Array | int) -> Csr:
    """A new matrix of as many rows, with at most so many entries."""
    assert most < 2**31
    data, indices = np.empty(most), np.empty(most, np.int32)
    starts = np.empty(matrix.shape[0] + 1, np.int32)
    _call(name, *_parts(matrix), *arguments, data, indices, starts)
    parts = data[: starts[-1]], indices[: starts[-1]], starts  # SciPy copies a small share
    return scipy.sparse.csr_array(parts, shape=(matrix.shape[0], width))
