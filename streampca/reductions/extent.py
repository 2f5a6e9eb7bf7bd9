"""All that the cost of a pass depends on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from streampca.data.data import Data
from streampca.types import FLOAT32, FLOAT64, ROWS, DType, Layout

if TYPE_CHECKING:
    from streampca.steps.preparation import Preparation

TILE_BYTES = 8 * 2**20
_SPARSE_TILE_ENTRIES = 2**19  # more fall out of the cache
_SPARSE_COPIES = 4  # preparing and shifting a CSR tile make new ones


def flops(dtype: DType) -> float:
    """A typical core's rate in BLAS, only to choose between plans."""
    return 2.8e11 / dtype.itemsize


@dataclass(frozen=True)
class Extent:
    """The shape of some samples, as they are stored and as they are prepared."""

    n_rows: int
    layout: Callable[[int], Layout]  # along an axis
    dtype: DType
    is_sparse: bool
    is_weighted: bool
    is_stored_narrow: bool  # in a type that float32 holds, though it may be packed
    preparation: "Preparation"

    @classmethod
    def of(cls, samples: Data, preparation: "Preparation") -> "Extent":
        source, is_weighted = samples.source, samples.weights is not None
        stored = source.shape[0], source.layout, source.dtype, source.is_sparse
        return cls(*stored, is_weighted, samples.score_dtype == FLOAT32, preparation)

    @property
    def n_features(self) -> int:
        return self.preparation.n_features

    @property
    def width(self) -> int:
        """The features that are kept."""
        return len(self.preparation.columns)

    @property
    def regression_bytes(self) -> int:
        """A regression's moments, or its coefficients and their products."""
        count = self.preparation.n_regressors
        return 8 * count * (count + self.width)

    @property
    def density(self) -> float:
        """The share of a prepared tile that is stored."""
        density = self.layout(ROWS).density
        return 1.0 if density is None or not self.preparation.keeps_sparsity else density

    @property
    def entries(self) -> float:
        """The values in one row, on average."""
        return max(1.0, self.n_features * self.density)

    @property
    def keeps_few_features(self) -> bool:
        """Whether sparse rows lose so many features that what is left is worth caching."""
        return self.is_sparse and 2 * self.width <= self.n_features

    @property
    def allows_float32(self) -> bool:
        """Values that are stored more finely are promised more than float32 products can give."""
        is_plain = not (self.is_sparse or self.is_weighted or self.preparation.n_regressors)
        return is_plain and self.is_stored_narrow

    def product_rate(self, dtype: DType) -> float:
        """Operations a second, in products with a thin matrix."""
        return 3e9 if self.is_sparse else 0.7 * flops(dtype)

    def tile_rows(self, dtype: DType, least: int, size: int = TILE_BYTES, most: int = 2**14) -> int:
        """The rows of a tile: as many as take `size` bytes, from `least` to `most`."""
        if self.is_sparse:
            return max(1, min(most, int(_SPARSE_TILE_ENTRIES / self.entries)))
        return max(least, min(most, size // (self.n_features * dtype.itemsize)))

    def preparing_bytes(self, dtype: DType) -> int:
        """For one row of a tile: a converted copy, a selected one, the gaps, and row vectors."""
        whole, rule = self.n_features, self.preparation.missing
        regressed = 2 * bool(self.preparation.n_regressors)
        if self.is_sparse:
            filled = 16 * whole * (not self.preparation.keeps_sparsity)
            copies = _SPARSE_COPIES + regressed
            return 64 + 128 * regressed + copies * max(self.layout(ROWS).line_bytes // 2, filled)
        converted = whole * (self.dtype != dtype)
        working = dtype if self.preparation.keeps_values and self.dtype != FLOAT64 else FLOAT64
        widened = whole * (working not in (dtype, self.dtype))
        selected = self.width * (self.width < whole or rule.drops)
        dropped = whole * (rule.needs_whole_rows or self.is_weighted)
        copied = widened + selected + dropped + regressed * (self.width + 16)
        copied += 4 * self.width * rule.iterates
        return 64 + converted * dtype.itemsize + copied * working.itemsize + 2 * whole
