"""Limits for alerts: the levels of t2 and q that 1 in 1,000 of a fit's own samples pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from streampca.numerics import digests
from streampca.numerics.tiles import Tile
from streampca.reductions.writing import Results
from streampca.types import DType, Floats

DIAGNOSTICS = "t2", "q"
ONE_IN = 1000
WEIGHTS = "weights"  # in `Tile.per_row`; a sample of weight zero was not fitted
_MOST_ROWS = 2**24  # more are sampled, so that memory stays bounded


@dataclass(frozen=True)
class _Tail:
    """At least the `keep` largest of `count` values."""

    values: Floats
    count: int
    keep: int

    def __add__(self, other: "_Tail") -> "_Tail":
        values = np.concatenate([self.values, other.values])
        if len(values) > 2 * self.keep:
            values = np.partition(values, -self.keep)[-self.keep :].copy()
        return _Tail(values, self.count + other.count, self.keep)


def finding(score: Callable[[Tile], Results], n_rows: int, dtype: DType, tile: Tile) -> Results:
    """What `score` gives, with the largest diagnostics among its sums."""
    is_fitted = digests.lots(tile.rows) < _MOST_ROWS / n_rows
    is_fitted &= tile.per_row.get(WEIGHTS, 1.0) > 0
    results, keep = score(tile), min(n_rows, 2 * _MOST_ROWS) // ONE_IN + 1
    sums = dict(results.sums)
    for name in DIAGNOSTICS:
        values = results.arrays[name][is_fitted & ~np.isnan(results.arrays[name])].astype(dtype)
        sums[name] = _Tail(values, len(values), keep)
    return Results(results.arrays, sums)


def found(sums: Mapping[str, Any]) -> dict[str, Any]:
    """The limits, by the names that a model has for them, from the sums of `finding`."""
    return {
        f"{name}_limit": float(np.sort(sums[name].values)[-1 - sums[name].count // ONE_IN])
        for name in DIAGNOSTICS
    }


def counting(
    score: Callable[[Tile], Results], limits: Mapping[str, float], dtype: DType, tile: Tile
) -> Results:
    """What `score` gives, with the number of samples past each limit among its sums."""
    results = score(tile)
    over = {
        f"n_over_{name}": int(np.sum(results.arrays[name].astype(dtype) > limit))
        for name, limit in limits.items()
    }
    return Results(results.arrays, {**results.sums, **over})
