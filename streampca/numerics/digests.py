"""64-bit digests of rows, the same on every machine, dense or sparse, in any type that holds them.

Statistics store them, so the formulas must not change. They guard against accidents, not forgery.
"""

import itertools
import zlib
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from streampca.loops import loops, plain
from streampca.types import FLOAT32, FLOAT64, Array, Csr, Matrix, Span

Digests: TypeAlias = NDArray[np.uint64]

WINDOW = 32
_SLAB = 2**16  # values at a time, so that every step finds them in the cache
_FINE_BITS = np.uint64(2**29 - 1)  # of a float64, those that float32 lacks
_ODD = 0x9E3779B97F4A7C15


def mixed(words: Digests) -> Digests:
    """A bijection that spreads every bit over all the others, and keeps zero. In place."""
    words ^= words >> 31
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> 29
    words *= np.uint64(0x94D049BB133111EB)
    return words


def of_numbers(numbers: Array) -> Digests:
    """Never zero, but for NaN."""
    words = mixed((numbers.astype(FLOAT64) + 0.0).view(np.uint64) ^ np.uint64(_ODD))
    return np.where(np.isnan(numbers), np.uint64(0), words)


def of_texts(texts: Array) -> Digests:
    """Zero for an empty one."""
    encoded = (str(text).encode(errors="replace") for text in texts)
    words = (zlib.crc32(text) << 32 | zlib.crc32(text[::-1]) for text in encoded)
    return mixed(np.fromiter(words, np.uint64, len(texts)))


def of_windows(digests: Digests) -> Digests:
    """Of each WINDOW consecutive digests, in their order."""
    for power in range(WINDOW.bit_length() - 1):
        step, factor = 2**power, np.uint64(pow(_ODD, 2 * power + 1, 2**64))
        digests = digests[:-step] * factor + digests[step:]
    return digests


def scratch_bytes(width: int) -> int:
    """What a `Digester` needs, beside its results."""
    return 64 * (width + _SLAB)


class Digester:
    """Digests rows of one width: a weighted sum of their bits, to which zeros add nothing."""

    def __init__(self, width: int) -> None:
        self._factors = mixed(np.arange(1, width + 1, dtype=np.uint64) * np.uint64(_ODD)) | 1
        self._slab_rows = max(1, _SLAB // width)

    def __call__(self, values: Matrix) -> tuple[Digests, Digests]:
        """For each row: of its values in float32, and of what that loses, or zero if nothing."""
        rough, fine = np.zeros((2, values.shape[0]), np.uint64)
        with np.errstate(all="ignore"):
            if isinstance(values, np.ndarray):
                for rows in Span(0, len(values)).split(self._slab_rows):
                    self._dense(values[rows.slice], rough[rows.slice], fine[rows.slice])
            else:
                self._sparse(values, rough, fine)
        return mixed(rough), fine if np.can_cast(values.dtype, FLOAT32) else mixed(fine)

    def _dense(self, values: Array, rough: Digests, fine: Digests) -> None:
        if not np.can_cast(values.dtype, FLOAT32):
            values = values.astype(FLOAT64, copy=False)
            words = values.view(np.uint64) & _FINE_BITS
            if np.isnan(values.max(initial=0)):
                words[np.isnan(values)] = 0
            np.einsum("ij,j->i", words, self._factors, out=fine)
        rough[...] = loops.sum_bits(values.astype(FLOAT32, copy=False), self._factors)

    def _sparse(self, values: Csr, rough: Digests, fine: Digests) -> None:
        edges = np.searchsorted(values.indptr, np.arange(0, values.indptr[-1], _SLAB))
        for start, stop in itertools.pairwise(np.union1d(edges, [len(rough)])):
            bounds = values.indptr[start : stop + 1]
            data, columns = (a[bounds[0] : bounds[-1]] for a in (values.data, values.indices))
            if not data.size:
                continue
            filled = np.flatnonzero(np.diff(bounds))
            firsts = bounds[filled] - bounds[0]
            words = _as_pairs(data, columns) * self._factors.take(columns >> 1)
            rough[start + filled] = np.add.reduceat(words, firsts)
            if (words := data.view(np.uint64) & _FINE_BITS).any():
                words[np.isnan(data)] = 0
                fine[start + filled] = np.add.reduceat(words * self._factors[columns], firsts)


def _as_pairs(values: Array, columns: Array) -> Digests:
    """What each value adds to the folded pair of columns that it is in."""
    words = plain.bits_of(values.astype(FLOAT32)).astype(np.uint64)
    words <<= (columns.astype(np.uint8) & 1) << 5
    return plain.folded(words)
