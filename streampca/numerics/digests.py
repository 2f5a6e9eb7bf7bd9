"""64-bit digests of rows, the same on every machine, dense or sparse, in any type that holds them.

Statistics store them, so the formulas must not change. They guard against accidents, not forgery.
"""

import itertools
import zlib
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from streampca.loops import loops, plain
from streampca.types import FLOAT32, FLOAT64, Array, Csr, Floats, Indices, Mask, Matrix, Span

Digests: TypeAlias = NDArray[np.uint64]

# Rows are described by an array of three words each, (3, n). A word that does not apply is zero.
VALUES, LABEL, WEIGHT = range(3)
# The top 44 bits of VALUES depend only on the values rounded to float32, and the rest on all.
ROUNDED = np.uint64(2**64 - 2**20)
IS_FINE = np.uint64(1)  # in VALUES: rounding to float32 changes the row
IS_BLANK = np.uint64(2)  # in VALUES: the row is one value throughout
IS_TIME = np.uint64(1)  # in LABEL: it is a time, and not a name
_FLAGS = IS_FINE | IS_BLANK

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
    """A digest of each number. It is never zero, but for NaN."""
    words = mixed((numbers.astype(FLOAT64) + 0.0).view(np.uint64) ^ np.uint64(_ODD))
    return np.where(np.isnan(numbers), np.uint64(0), words)


def of_times(times: Array, places: Indices) -> Digests:
    """A digest of each row's time, with its place among the rows of that time. Zero for NaN."""
    words = of_numbers(times)
    return np.where(words > 0, words + mixed(places.astype(np.uint64)), words)


def of_texts(texts: Array) -> Digests:
    """A digest of each text, which is zero for an empty one."""
    encoded = (str(text).encode(errors="replace") for text in texts)
    words = (zlib.crc32(text) << 32 | zlib.crc32(text[::-1]) for text in encoded)
    return mixed(np.fromiter(words, np.uint64, len(texts)))


def of_labels(digests: Digests, is_time: bool) -> Digests:
    """The LABEL words for these digests of times or of names."""
    return np.where(digests > 0, digests & ~IS_TIME | np.uint64(is_time), digests)


def of_weights(weights: Array) -> Digests:
    """The WEIGHT words. A weight of one is the same as none."""
    return np.where(weights == 1, np.uint64(0), of_numbers(weights.astype(FLOAT32)))


def of_values(rough: Digests, fine: Digests, is_blank: Mask) -> Digests:
    """The VALUES words, from the two results of a `Digester`."""
    words = rough & ~_FLAGS
    if fine.any():
        words ^= fine & ~(ROUNDED | _FLAGS) | (fine > 0)
    words[is_blank] |= IS_BLANK
    return words


def blank_rows(values: Matrix, rough: Digests) -> Mask:
    """Which rows are one value throughout. With a single column, only zeros are."""
    is_blank: Mask = rough == 0
    if (width := values.shape[1]) == 1:
        return is_blank
    if isinstance(values, np.ndarray):
        first = values[:, 0]
        unsure = np.flatnonzero((first == values[:, -1]) | (first != first))
    else:
        unsure = np.flatnonzero(np.diff(values.indptr) == width)
    for slab in Span(0, len(unsure)).split(max(1, _SLAB // width)):
        whole = values[rows := unsure[slab.slice]]
        whole = whole if isinstance(whole, np.ndarray) else whole.toarray()
        first = whole[:, :1]
        is_blank[rows] = ((whole == first) | ((whole != whole) & (first != first))).all(axis=1)
    return is_blank


def have_same_values(a: Digests, b: Digests) -> Mask:
    """For each pair of rows: whether the values are equal, or one is the other in float32."""
    differing = (a[VALUES] ^ b[VALUES]) & ~IS_BLANK
    is_rounded = (differing & ROUNDED == 0) & (differing & IS_FINE > 0)
    return np.asarray((differing == 0) | is_rounded)


def have_same_label(a: Digests, b: Digests) -> Mask:
    return np.asarray(a[LABEL] == b[LABEL])


def are_same_rows(a: Digests, b: Digests, names_matter: bool = True) -> Mask:
    """For each pair: whether values and weights agree, and times or names where both have them."""
    is_comparable = (a[LABEL] > 0) & (b[LABEL] > 0) & ((a[LABEL] ^ b[LABEL]) & IS_TIME == 0)
    if not names_matter:
        is_comparable &= a[LABEL] & IS_TIME > 0
    is_relabelled = is_comparable & (a[LABEL] != b[LABEL])
    return np.asarray(have_same_values(a, b) & (a[WEIGHT] == b[WEIGHT]) & ~is_relabelled)


def of_windows(words: Digests, lengths: Indices) -> Digests:
    """A digest of each WINDOW consecutive runs of equal rows, from their words and lengths."""
    digests = mixed(words + lengths.astype(np.uint64) * np.uint64(_ODD))
    digests ^= digests >> 32
    for power in range(WINDOW.bit_length() - 1):
        step = 2**power
        digests = mixed(digests[:-step] * np.uint64(_ODD)) + digests[step:]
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
        """Two digests of each row: of its values in float32, and of what that loses, or zero."""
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


def lots(rows: Array, seed: int = 0) -> Floats:
    """For each row number, a repeatable random number from 0 to 1."""
    salt = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    return mixed(mixed(rows.astype(np.uint64) + salt)) / 2.0**64
