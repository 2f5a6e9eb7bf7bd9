"""The floors' bare products. Each function makes a tile and returns a call that multiplies it."""

import ctypes
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.formats import open_array
from bench.workloads import Dataset

Kernel = Callable[[], object]


def scatter(d: int, rows: int) -> Kernel:
    return _syrk(_tile(rows, d), b"N", order=d, depth=rows)


def scatter_by_numpy(d: int, rows: int) -> Kernel:
    """NumPy's BLAS is another build than SciPy's, and the faster on narrow tiles."""
    tile = _tile(rows, d)
    return partial(np.matmul, tile.T, tile, out=_tile(d, d))


def gram(n: int, columns: int) -> Kernel:
    return _syrk(_tile(n, columns), b"T", order=n, depth=columns)


def projection(d: int, k: int, rows: int) -> Kernel:
    return partial(np.matmul, _tile(rows, d), _tile(d, k), out=_tile(rows, k))


def krylov_step(d: int, columns: int, rows: int) -> Kernel:
    tile, basis = _tile(rows, d), _tile(d, columns)
    scores, image = _tile(rows, columns), _tile(columns, d)
    return lambda: np.matmul(np.matmul(tile, basis, out=scores).T, tile, out=image)


def sparse_scatter(data: Dataset, rows: int) -> Kernel:
    with open_array(data) as matrix:
        tile = matrix[:rows]
    # Each column's entries as positions in the CSR arrays, and where the row of each one ends.
    positions = np.argsort(tile.indices, kind="stable")
    ends = np.repeat(tile.indptr[1:], np.diff(tile.indptr))[positions]
    # Unsigned, so that numba does not test every index for a negative value.
    indices = [array.astype(np.uint32) for array in (tile.indices, positions, ends)]
    product = np.zeros((data.workload.d, data.workload.d), np.float32)
    return partial(_compiled_sparse_scatter(), tile.data, *indices, product)


@cache
def _compiled_sparse_scatter() -> Callable[..., None]:
    import numba

    @numba.njit(nogil=True, fastmath=True)
    def add(values: Any, columns: Any, positions: Any, ends: Any, product: Any) -> None:
        for entry in range(len(positions)):
            first = positions[entry]
            value, target = values[first], product[columns[first]]
            for other in range(first, ends[entry]):
                target[columns[other]] += value * values[other]

    return add


def _tile(rows: int, columns: int) -> NDArray[np.float32]:
    return np.random.default_rng(0).random((rows, columns), np.float32)


def _syrk(tile: NDArray[np.float32], transpose: bytes, order: int, depth: int) -> Kernel:
    """ssyrk through ctypes: SciPy's wrapper holds the GIL, and NumPy's mirrors every result."""
    from scipy.linalg import cython_blas

    capsule = cython_blas.__pyx_capi__["ssyrk"]
    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
        ("PyCapsule_GetName", ctypes.pythonapi)
    )
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    ssyrk = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 10)(get_pointer(capsule, get_name(capsule)))

    n, k, stride = (ctypes.byref(ctypes.c_int(size)) for size in (order, depth, tile.shape[1]))
    one = ctypes.byref(ctypes.c_float(1))
    # data_as keeps each array alive.
    a, c = (x.ctypes.data_as(ctypes.c_void_p) for x in (tile, np.zeros((order, order), np.float32)))
    return partial(ssyrk, b"L", transpose, n, k, one, a, stride, one, c, n)
