"""The sum of outer products, Σ tᵀt over tiles t, kept in float64."""

from concurrent.futures import ThreadPoolExecutor
from queue import Empty, SimpleQueue

import numpy as np

from streampca.numerics import blas, sparse
from streampca.numerics.precision import LONGEST_SUM
from streampca.types import FLOAT64, Csr, DType, Floats, Span

# Panels bound the float32 scratch, let threads share one matrix, and keep syrk far below the
# size at which threaded OpenBLAS crashes.
PANEL = 2048
_SPARSE_PANEL = 128
_PADDING = 16  # with a stride that is a power of two, a column's cells evict each other from cache


def scratch_bytes(size: int, dtype: DType) -> int:
    """What each thread needs beside the matrix itself."""
    product = 0 if dtype == FLOAT64 else 4 * min(size, PANEL) * (size + _PADDING)
    return 8 * 3 * _SPARSE_PANEL * size + product


class Scatter:
    """Accumulates into the lower triangle of `matrix`; see `symmetrize`."""

    def __init__(self, size: int, threads: int = 1) -> None:
        self.matrix: Floats = np.zeros((size, size))
        self._panels = list(Span(0, size).split_evenly(PANEL))
        self._threads = min(threads, len(self._panels))
        # float32 products land here. A dask worker would fault fresh memory in for each tile.
        self._spare: SimpleQueue[Floats] = SimpleQueue()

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

    def add_sparse(self, tile: Csr, compiled: bool) -> None:
        """Add tileᵀtile by the method that is fastest at its density."""
        density = tile.nnz / max(1, tile.shape[0] * tile.shape[1])
        if density > sparse.densify_above(compiled):
            for _, rows in sparse.dense_tiles(tile):
                self.add(rows)
        elif compiled:
            from streampca.numerics.compiled import add_scatter

            add_scatter(tile, self.matrix)
        else:
            columns = tile.T.tocsr()
            for panel in Span(0, len(self.matrix)).split(_SPARSE_PANEL):
                self.matrix[panel.slice] += (columns[panel.slice] @ tile).toarray()

    def _add_panel(self, tile: Floats, panel: Span, sign: float) -> None:
        """Add the rows `panel` of the product, up to the diagonal."""
        own, earlier = tile[:, panel.slice], tile[:, : panel.start]
        total, size = self.matrix[panel.slice, : panel.stop], len(self.matrix)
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


def symmetrize(matrix: Floats) -> Floats:
    """Copy the lower triangle onto the upper one, in place."""
    for panel in Span(0, len(matrix)).split(_SPARSE_PANEL):
        corner = matrix[panel.slice, panel.slice]
        corner[...] = np.tril(corner) + np.tril(corner, -1).T
        matrix[: panel.start, panel.slice] = matrix[panel.slice, : panel.start].T
    return matrix
