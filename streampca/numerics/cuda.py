"""The scatter kernel on an NVIDIA GPU, through CuPy. Its products are always float64."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from streampca.errors import MemoryLimitError, StreamPCAError, require
from streampca.numerics.scatter import Scatter
from streampca.types import FLOAT64, Array, Csr, Floats, Span

_DENSIFIED_VALUES = 2**24


class CudaScatter(Scatter):
    """The matrix stays on the GPU. A tile travels while the one before it is multiplied."""

    densify_above = 0.0
    speed = 30  # a desktop card's; one for data centres has far more
    tile_copies = 2  # CuPy sends it from page-locked memory, whose size is a power of two

    def __init__(self, size: int, threads: int = 1) -> None:
        self._cupy = cupy = require("cupy", "--device cuda", "cupy-cuda13x")
        self._size, self._in_use = size, list[Any]()
        with self._explained():
            self._copying, self._multiplying = (cupy.cuda.Stream(non_blocking=True) for _ in "12")
            with self._multiplying:
                self._total = cupy.zeros((size, size))

    @staticmethod
    def loading_bytes() -> int:
        """CuPy, cuBLAS and the driver's context."""
        return 0 if "cupy.cublas" in sys.modules else 1000 * 2**20

    def result(self) -> Floats:
        with self._explained(), self._multiplying:
            matrix: Floats = self._total.get()
        return matrix

    def add(self, tile: Floats, sign: float = 1.0) -> None:
        if tile.size:
            with self._explained():
                (values,) = self._send(tile)
                with self._multiplying:
                    self._syrk(values.astype(FLOAT64, copy=False), sign)

    def add_sparse(self, tile: Csr) -> None:
        """It travels as it is, and is made dense there."""
        for span in Span(0, tile.shape[0]).split(max(1, _DENSIFIED_VALUES // max(1, self._size))):
            if (part := tile[span.slice].tocoo()).nnz:
                with self._explained():
                    rows, columns, values = self._send(*part.coords, part.data)
                    with self._multiplying:
                        dense = self._cupy.zeros(part.shape)
                        dense[rows, columns] = values
                        self._syrk(dense, 1.0)

    def _send(self, *arrays: Array) -> list[Any]:
        with self._copying:
            sent = [self._cupy.asarray(array, blocking=True) for array in arrays]
        self._multiplying.synchronize()  # only now may the memory of the last tile be reused
        self._in_use = sent
        return sent

    def _syrk(self, tile: Any, sign: float) -> None:
        from cupy import cublas

        cublas.syrk("T", tile, self._total, sign, 1.0, lower=True)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        cuda = self._cupy.cuda
        try:
            yield
        except cuda.memory.OutOfMemoryError:
            raise MemoryLimitError(
                f"the GPU has no room for a {self._size:,} × {self._size:,} matrix for each "
                "worker; lower --n-jobs, or leave out --device",
                8 * self._size**2,
            ) from None
        except cuda.runtime.CUDARuntimeError as error:
            raise StreamPCAError(f"--device cuda has no GPU that it can use: {error}") from None
