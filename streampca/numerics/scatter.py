"""The sum of outer products, Σ tᵀt over tiles t, kept in float64."""

import importlib.util
import sys
from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue

import numpy as np

from streampca.numerics import blas
from streampca.numerics.precision import LONGEST_SUM
from streampca.types import FLOAT64, Csr, DType, Floats, Span

# Panels bound the float32 scratch, let threads share one matrix, and keep syrk far below the
# size at which threaded OpenBLAS crashes.
PANEL = 2048
DENSIFIED_ROWS = 256
_SPARSE_PANEL = 128
_PADDING = 16  # with a stride that is a power of two, a column's cells evict each other from cache


def scratch_bytes(size: int, dtype: DType) -> int:
    """What each thread needs beside the matrix itself."""
    product = 0 if dtype == FLOAT64 else 4 * min(size, PANEL) * (size + _PADDING)
    return 8 * 3 * _SPARSE_PANEL * size + product


class Scatter:
    """The plain kernel. Faster ones are subclasses, and are tested against it."""

    densify_above = 0.04  # the density from which a dense syrk beats the sparse scatter

    def __init__(self, size: int, threads: int = 1) -> None:
        self._matrix: Floats = np.zeros((size, size))
        self._panels = list(Span(0, size).split_evenly(PANEL))
        self._threads = min(threads, len(self._panels))
        # float32 products land here. A dask worker would fault fresh memory in for each tile.
        self._spare: SimpleQueue[Floats] = SimpleQueue()

    @staticmethod
    def loading_bytes() -> int:
        """What using this kernel would add to the memory of the process."""
        return 0

    @staticmethod
    def sparse_seconds(pairs: float, cells: float) -> float:
        """For so many products of sparse values, and so many cells of the matrix walked."""
        return 5e-9 * pairs + 1.5e-9 * cells

    def result(self) -> Floats:
        """The sum, in the lower triangle only; see `symmetrize`."""
        return self._matrix

    def add(self, tile: Floats, sign: float = 1.0) -> None:
        """Add tileᵀtile, in the tile's own precision; a float64 one may be subtracted."""
        if not tile.size:
            return
        if self._threads > 1:
            with ThreadPoolExecutor(self._threads) as pool:
                list(pool.map(lambda panel: self._add_panel(tile, panel, sign), self._panels[::-1]))
        else:
            for panel in self._panels:
                self._add_panel(tile, panel, sign)

    def add_sparse(self, tile: Csr) -> None:
        """Add tileᵀtile by the method that is fastest at its density."""
        if tile.nnz <= self.densify_above * tile.shape[0] * tile.shape[1]:
            self._add_pairs(tile)
            return
        for rows in Span(0, tile.shape[0]).split(DENSIFIED_ROWS):
            self.add(tile[rows.slice].toarray())

    def _add_pairs(self, tile: Csr) -> None:
        columns = tile.T.tocsr()
        for panel in Span(0, len(self._matrix)).split(_SPARSE_PANEL):
            self._matrix[panel.slice] += (columns[panel.slice] @ tile).toarray()

    def _add_panel(self, tile: Floats, panel: Span, sign: float) -> None:
        """Add the rows `panel` of the product, up to the diagonal."""
        own, earlier = tile[:, panel.slice], tile[:, : panel.start]
        total, size = self._matrix[panel.slice, : panel.stop], len(self._matrix)
        if tile.dtype == FLOAT64:
            blas.syrk(own, total[:, panel.slice], 1.0, sign)
            if panel.start:
                blas.gemm(own.T, earlier, total[:, : panel.start], 1.0, sign)
            return
        try:
            scratch = self._spare.get_nowait()
        except Empty:
            scratch = np.empty((min(size, PANEL), size + _PADDING), tile.dtype)
        product = scratch[: panel.size, : panel.stop]
        for rows in Span(0, len(tile)).split_evenly(LONGEST_SUM):
            # NumPy's build of ssyrk is up to twice as fast as SciPy's on narrow tiles.
            np.matmul(own[rows.slice].T, own[rows.slice], out=product[:, panel.slice])
            np.matmul(own[rows.slice].T, earlier[rows.slice], out=product[:, : panel.start])
            total += product
        self._spare.put(scratch)


class CompiledScatter(Scatter):
    """With numba's loop for sparse tiles."""

    densify_above = 0.15

    @staticmethod
    def is_installed() -> bool:
        return importlib.util.find_spec("numba") is not None

    @staticmethod
    def loading_bytes() -> int:
        """Importing numba and compiling once take about 125 MB."""
        return 0 if "streampca.numerics.compiled" in sys.modules else 150 * 2**20

    @staticmethod
    def sparse_seconds(pairs: float, cells: float) -> float:
        """It visits only the cache lines that it changes."""
        return 0.6e-9 * pairs + 5e-9 * min(pairs, cells / 8)

    def _add_pairs(self, tile: Csr) -> None:
        try:
            from streampca.numerics.compiled import add_scatter
        except ImportError:  # a worker may lack what the client has
            super()._add_pairs(tile)
        else:
            add_scatter(tile, self._matrix)


def symmetrize(matrix: Floats) -> Floats:
    """Copy the lower triangle onto the upper one, in place."""
    for panel in Span(0, len(matrix)).split(_SPARSE_PANEL):
        corner = matrix[panel.slice, panel.slice]
        corner[...] = np.tril(corner) + np.tril(corner, -1).T
        matrix[: panel.start, panel.slice] = matrix[panel.slice, : panel.start].T
    return matrix
