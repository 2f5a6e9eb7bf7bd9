"""BLAS and LAPACK calls that work in place and release the GIL.

SciPy's wrappers hold the GIL and NumPy's allocate their result, so the routines are called through
the function pointers that SciPy exports for Cython.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import cython_blas, cython_lapack

from streampca.types import Array, Floats

_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@functools.cache
def _routine(name: str) -> Callable[..., None]:
    capsule = (cython_blas.__pyx_capi__ | cython_lapack.__pyx_capi__)[name]
    return ctypes.CFUNCTYPE(None)(_capsule_pointer(capsule, _capsule_name(capsule)))


def _call(name: str, like: Floats, *arguments: bytes | int | float | Array) -> None:
    """Call the routine for the dtype of `like`, passing every argument by reference."""
    prefix, real = ("s", ctypes.c_float) if like.itemsize == 4 else ("d", ctypes.c_double)

    def reference(argument: bytes | int | float | Array) -> Any:
        if isinstance(argument, np.ndarray):
            return ctypes.c_void_p(argument.ctypes.data)
        if isinstance(argument, bytes):
            return argument
        return ctypes.byref(ctypes.c_int(argument) if isinstance(argument, int) else real(argument))

    _routine(prefix + name)(*map(reference, arguments))


def _operand(matrix: Floats) -> tuple[bool, int]:
    """Whether Fortran sees `matrix` transposed, and its leading dimension."""
    (rows, columns), (down, across) = matrix.shape, np.array(matrix.strides) // matrix.itemsize
    if across == 1 and down >= columns:
        return True, int(down)
    if down == 1 and across >= rows:
        return False, int(across)
    if matrix.flags.c_contiguous:  # an axis of length one may have any stride
        return True, max(1, columns)
    raise ValueError("BLAS needs unit stride along one axis")


def gemm(a: Floats, b: Floats, out: Floats, keep: float = 0.0, sign: float = 1.0) -> None:
    """out = keep·out + sign·ab, for a row-major `out`."""
    (a_flipped, lda), (b_flipped, ldb) = _operand(a), _operand(b)
    (m, n), k = out.shape, a.shape[1]
    _call(
        "gemm", out, b"N" if b_flipped else b"T", b"N" if a_flipped else b"T",
        n, m, k, sign, b, ldb, a, lda, keep, out, _operand(out)[1],
    )  # fmt: skip


def syrk(a: Floats, out: Floats, keep: float = 0.0, sign: float = 1.0) -> None:
    """out = keep·out + sign·aᵀa, on the lower triangle of a row-major `out`."""
    flipped, lda = _operand(a)
    _call(
        "syrk", out, b"U", b"N" if flipped else b"T",
        a.shape[1], a.shape[0], sign, a, lda, keep, out, _operand(out)[1],
    )  # fmt: skip


def syevr(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """Up to `count` largest eigenvalues, ascending, and their vectors as rows.

    Overwrites the lower triangle and the diagonal. Returns fewer pairs if LAPACK finds fewer.
    """
    size = len(matrix)
    values, vectors = np.empty(size), np.empty((count, size))
    work, integer_work = np.empty(70 * size), np.empty(10 * size, np.intc)
    support, found, info = np.empty(2 * size, np.intc), np.zeros(1, np.intc), np.zeros(1, np.intc)
    _call(
        "syevr", matrix, b"V", b"I", b"U", size, matrix, size, 0.0, 0.0, size - count + 1, size,
        0.0, found, values, vectors, size, support, work, work.size, integer_work,
        integer_work.size, info,
    )  # fmt: skip
    found_count = 0 if info[0] else int(found[0])
    return values[:found_count], vectors[:found_count]
