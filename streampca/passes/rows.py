"""Reading samples as tiles: what all passes over the rows have in common."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from streampca.engine.plan import PassPlan
from streampca.engine.sweep import Pass
from streampca.errors import InputError
from streampca.numerics.preparation import GAP, BadValue, Preparation, find_gaps
from streampca.storage.matrix.samples import Samples
from streampca.storage.matrix.source import Source
from streampca.types import (
    FLOAT32,
    FLOAT64,
    ROWS,
    Array,
    DType,
    Floats,
    Indices,
    Layout,
    Matrix,
    Span,
)

T = TypeVar("T")

TILE_BYTES = 8 * 2**20
_CACHE_LINE = 64
_SPARSE_TILE_ENTRIES = 2**18  # more fall out of the cache
_SPARSE_COPIES = 4  # preparing and shifting a CSR tile make new ones
_ADVICE = {
    "error": "to go on despite gaps, use --missing drop-features, drop-samples or mean",
    "drop-features": "the model uses this feature; for such data fit with --missing drop-samples "
    "or mean",
}


def flops(dtype: DType) -> float:
    """A typical core's rate in BLAS, only to choose between plans."""
    return 2.8e11 / dtype.itemsize


def allows_float32(samples: Samples, preparation: Preparation) -> bool:
    """Whether every value that reaches the products is exact in float32."""
    is_plain = not (samples.source.is_sparse or samples.weights or preparation.needs_census)
    return is_plain and preparation.keeps_values and bool(np.can_cast(samples.dtype, FLOAT32))


@dataclass(frozen=True)
class Tile:
    span: Span
    values: Matrix  # may be overwritten
    weights: Floats | None = None
    remaining: Indices | None = None  # which rows of the span these are, if some were left out

    @property
    def rows(self) -> Indices:
        return self.span.start + (
            np.arange(self.span.size) if self.remaining is None else self.remaining
        )


def blocks_of(
    source: Source, spans: Iterable[Span], plan: PassPlan, axis: int = ROWS
) -> Iterator[tuple[Span, Matrix]]:
    """Blocks of whole rows, or whole columns. Dense ones all lie in one reused buffer."""
    across = Span(0, source.shape[1 - axis])
    buffer = None if source.is_sparse else _aligned(plan.blocks.longest * across.size, source.dtype)
    with source.open() as read:
        for span in spans:
            for lines in plan.blocks.blocks(span):
                rows, columns = (lines, across) if axis == ROWS else (across, lines)
                size = rows.size * columns.size
                out = None if buffer is None else buffer[:size].reshape(rows.size, columns.size)
                yield lines, read(rows, columns, out)


def _aligned(size: int, dtype: DType) -> Array:
    """An empty array that starts on a cache line.

    NumPy's start 16 bytes into one, and a read into those can take four times as long on Zen 3.
    """
    spare = np.empty(size * dtype.itemsize + _CACHE_LINE, np.uint8)
    return np.ndarray(size, dtype, spare, -spare.ctypes.data % _CACHE_LINE)


def checked_weights(samples: Samples, rows: Span, column: Matrix) -> Floats:
    weights: Floats = column[:, 0].astype(FLOAT64)
    if not (valid := np.isfinite(weights) & (weights >= 0)).all():
        row = int(np.argmin(valid))
        raise InputError(
            f"the weight of {samples.describe_row(rows.start + row)} is {weights[row]}; sample "
            "weights must be finite and not negative"
        )
    return weights


def bad_value(samples: Samples, missing: str, row: int, column: int, problem: str) -> InputError:
    advice = _ADVICE[missing] if problem == GAP else "check that the input holds raw counts"
    place = f"{samples.describe_row(row)}, column {samples.features.describe(column)}"
    return InputError(f"{place} {problem}; {advice}")


@dataclass(frozen=True)
class RowPass(Pass[T]):
    samples: Samples
    preparation: Preparation
    dtype: DType

    @property
    def width(self) -> int:
        return len(self.preparation.columns)

    def layout(self) -> Layout:
        return self.samples.source.layout(ROWS)

    @property
    def entries(self) -> float:
        """The values in one row, on average."""
        density = self.layout().density
        return max(1.0, self.samples.shape[1] * (1 if density is None else density))

    def tile_rows(self, least: int, size: int = TILE_BYTES, most: int = 2**14) -> int:
        """As many rows as take `size`, within bounds."""
        if self.samples.source.is_sparse:
            return max(1, min(most, int(_SPARSE_TILE_ENTRIES / self.entries)))
        return max(least, min(most, size // (self.samples.shape[1] * self.dtype.itemsize)))

    @property
    def preparing_bytes(self) -> int:
        """For one row of a tile: a converted copy, a selected one, the gaps, and row vectors."""
        if self.samples.source.is_sparse:
            return 64 + _SPARSE_COPIES * self.layout().line_bytes // 2
        whole, preparation = self.samples.shape[1], self.preparation
        converted = whole * (self.samples.dtype != self.dtype)
        selected = self.width * (self.width < whole or preparation.missing == "drop-features")
        dropped = whole * (preparation.missing == "drop-samples" or bool(self.samples.weights))
        return 64 + (converted + selected + dropped) * self.dtype.itemsize + 2 * whole

    def tiles(self, spans: Iterable[Span], plan: PassPlan) -> Iterator[Tile]:
        """Without rows of weight zero. Dense tiles come in the pass's dtype, in reused memory."""
        samples = self.samples
        converts = not samples.source.is_sparse and samples.dtype != self.dtype
        converted = np.empty((plan.tile_lines * converts, samples.shape[1]), self.dtype)
        with ExitStack() as stack:
            read_weights = samples.weights and stack.enter_context(samples.weights.open())
            for lines, block in blocks_of(samples.source, spans, plan):
                weights = None
                if read_weights:
                    weights = checked_weights(samples, lines, read_weights(lines, Span(0, 1), None))
                for rows in lines.split_evenly(plan.tile_lines):
                    own = rows.shifted(-lines.start).slice
                    values = block if rows == lines else block[own]
                    if converts:
                        converted[: rows.size] = values
                        values = converted[: rows.size]
                    if weights is None or weights[own].all():
                        yield Tile(rows, values, None if weights is None else weights[own])
                    elif (weighted := np.flatnonzero(weights[own])).size:
                        yield Tile(rows, values[weighted], weights[own][weighted], weighted)
                    del values
                del block  # before the next is read

    @contextmanager
    def locating(self, tile: Tile) -> Iterator[None]:
        try:
            yield
        except BadValue as bad:
            row, missing = int(tile.rows[bad.row]), self.preparation.missing
            raise bad_value(self.samples, missing, row, bad.column, bad.problem) from None

    def prepared(self, tile: Tile) -> Tile:
        with self.locating(tile):
            values, complete = self.preparation.apply(
                tile.values, self.dtype, find_gaps(tile.values)
            )
        if complete is None:
            return Tile(tile.span, values, tile.weights, tile.remaining)
        weights = None if tile.weights is None else tile.weights[complete]
        return Tile(tile.span, values, weights, tile.rows[complete] - tile.span.start)
