"""The sum of outer products, Σ tᵀt over tiles t, kept in float64."""

from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue

import numpy as np
import scipy.sparse

from streampca.loops import IS_COMPILED, loops
from streampca.loops.plain import SPARSE_PANEL
from streampca.numerics import blas
from streampca.numerics.precision import LONGEST_SUM
from streampca.types import FLOAT64, Csr, DType, Floats, Span

# Panels bound the float32 scratch, let threads share one matrix, and keep syrk far below the
# size at which threaded OpenBLAS crashes.
PANEL = 2048
DENSIFIED_ROWS = 256
DENSIFY_ABOVE = 0.15 if IS_COMPILED else 0.04  # the density from which a dense syrk is faster
BATCH_ENTRIES = 2**17  # each batch of sparse rows walks the whole matrix, so small tiles wait
_PROBED_VALUES = 2**17  # at a time, so that the second product finds them in the cache
_PROBED_ROWS = 1024  # at most: some kernels add them one by one, and the rounding drowns the probe
_PADDING = 16  # with a stride that is a power of two, a column's cells evict each other from cache


def scratch_bytes(size: int, dtype: DType) -> int:
    """What each thread needs beside the matrix itself."""
    product = 0 if dtype == FLOAT64 else 4 * min(size, PANEL) * (size + _PADDING)
    return 8 * 3 * SPARSE_PANEL * size + product


def sparse_seconds(pairs: float, cells: float) -> float:
    """For so many products of sparse values, and so many cells of the matrix walked."""
    if IS_COMPILED:  # it visits only the cache lines that it changes
        return 0.6e-9 * pairs + 5e-9 * min(pairs, cells / 8)
    return 5e-9 * pairs + 1.5e-9 * cells


class Scatter:
    """Adds tiles, dense or sparse.

    Given rows P of `probes`, it also sums (P tᵀ) t over dense tiles, to compare with P Σ tᵀt.
    """

    def __init__(self, size: int, threads: int = 1, probes: Floats | None = None) -> None:
        self._matrix: Floats = np.zeros((size, size))
        self._panels = list(Span(0, size).split_evenly(PANEL))
        self._threads = min(threads, len(self._panels))
        # float32 products land here. A dask worker would fault fresh memory in for each tile.
        self._spare: SimpleQueue[Floats] = SimpleQueue()
        self._waiting: list[Csr] = []
        self._probes = np.empty((0, size)) if probes is None else probes
        self._probed = np.zeros(self._probes.shape)

    def result(self) -> Floats:
        self._add_waiting()
        return symmetrize(self._matrix)

    def errors(self) -> Floats | None:
        """The probes times the rounding errors of the sum. Call `result` first."""
        return self._probes @ self._matrix - self._probed if self._probes.size else None

    def add(self, tile: Floats, sign: float = 1.0) -> None:
        """Add tileᵀtile, in the tile's own precision; a float64 one may be subtracted."""
        if not tile.size:
            return
        if self._probes.size:
            probes = self._probes.T.astype(tile.dtype, "C")
            step = min(max(64, _PROBED_VALUES // tile.shape[1]), _PROBED_ROWS)
            for rows in Span(0, len(tile)).split(step):
                some = tile[rows.slice]
                self._probed += sign * product(product(some, probes).T, some)
        if self._threads > 1:
            with ThreadPoolExecutor(self._threads) as pool:
                list(pool.map(lambda panel: self._add_panel(tile, panel, sign), self._panels[::-1]))
        else:
            for panel in self._panels:
                self._add_panel(tile, panel, sign)

    def add_sparse(self, tile: Csr) -> None:
        """Add tileᵀtile by the method that is fastest at its density."""
        if tile.nnz > DENSIFY_ABOVE * tile.shape[0] * tile.shape[1]:
            for rows in Span(0, tile.shape[0]).split(DENSIFIED_ROWS):
                self.add(tile[rows.slice].toarray())
            return
        self._waiting.append(tile)
        if sum(each.nnz + each.shape[0] + 1024 for each in self._waiting) >= BATCH_ENTRIES:
            self._add_waiting()

    def _add_waiting(self) -> None:
        if tiles := self._waiting:
            self._waiting = []
            loops.add_pairs(scipy.sparse.vstack(tiles) if tiles[1:] else tiles[0], self._matrix)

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
        part = scratch[: panel.size, : panel.stop]
        for rows in Span(0, len(tile)).split_evenly(LONGEST_SUM):
            # NumPy's build of ssyrk is up to twice as fast as SciPy's on narrow tiles.
            np.matmul(own[rows.slice].T, own[rows.slice], out=part[:, panel.slice])
            np.matmul(own[rows.slice].T, earlier[rows.slice], out=part[:, : panel.start])
            total += part
        self._spare.put(scratch)


def product(a: Floats, b: Floats) -> Floats:
    """a @ b, by the loop that is quickest where one of them is thin."""
    total = np.zeros((len(a), b.shape[1]), np.result_type(a, b))
    loops.add_product(a, b, total)
    return total


def symmetrize(matrix: Floats) -> Floats:
    """Copy the lower triangle onto the upper one, in place."""
    for panel in Span(0, len(matrix)).split(SPARSE_PANEL):
        corner = matrix[panel.slice, panel.slice]
        corner[...] = np.tril(corner) + np.tril(corner, -1).T
        matrix[: panel.start, panel.slice] = matrix[panel.slice, : panel.start].T
    return matrix
