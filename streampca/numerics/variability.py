"""Ranking features by how much they vary, with scanpy's rules."""

import numpy as np

from streampca.numerics.moments import Moments
from streampca.types import Floats, Indices, Mask

_BINS = 20
_TIE = 1e-9
_LOESS_SPAN = 0.3
_LEVEL_DECIMALS = 10


def variances(moments: Moments) -> Floats:
    return moments.squares / (moments.count - 1)


def dispersions(moments: Moments, skips_unseen: bool) -> Floats:
    """z-scores of log(variance / mean) within bins of equal width in log1p(mean).

    NaN for a feature that has none, and 1 for one that is alone in its bin.
    """
    means, scores = moments.mean.value, np.full(len(moments.squares), np.nan)
    with np.errstate(all="ignore"):
        logs, levels = np.log(variances(moments) / means), np.log1p(means)
        binned = levels[means != 0] if skips_unseen and means.any() else levels
        bins = np.searchsorted(np.linspace(binned.min(), binned.max(), _BINS + 1)[1:-1], levels)
        for number in range(_BINS):
            own = logs[inside := (bins == number) & np.isfinite(logs)]
            scores[inside] = (own - own.mean()) / own.std(ddof=1) if len(own) > 1 else 1.0
    return np.where(np.isfinite(scores), scores, np.nan)


def expected_variances(moments: Moments) -> Floats:
    """What a loess of log variance on log mean gives each feature, or 1 for a constant one."""
    from skmisc.loess import loess

    means, found = moments.mean.value, variances(moments)
    if (means[varies := found > 0] <= 0).any():
        raise ValueError("a mean is not positive")
    if varies.sum() * _LOESS_SPAN < 4:
        raise ValueError(f"only {varies.sum()} features vary")
    # The loess cuts its cells between unequal means, so equal ones must not differ by a rounding.
    levels = np.log10(means[varies]).round(_LEVEL_DECIMALS)
    curve = loess(levels, np.log10(found[varies]), span=_LOESS_SPAN, degree=2)
    curve.fit()
    logs = np.zeros(len(means))
    logs[varies] = curve.outputs.fitted_values
    return 10**logs


def about(moments: Moments, other: Moments) -> Floats:
    """Each feature's variance about its mean in `other`."""
    return (moments.squares + moments.count * (moments.mean - other.mean) ** 2) / (
        moments.count - 1
    )


def is_among_largest(scores: Floats, count: int) -> Mask:
    """Which are among the `count` largest, or tie with the last of those. NaN is not."""
    ranked = -np.sort(-scores[~np.isnan(scores)])
    return np.asarray(scores >= ranked[:count].min(initial=np.inf) - _TIE)


def by_votes(scores: Floats, count: int, averaged: Floats | None = None) -> Indices:
    """From batches × features, those that lead in the most batches, and then by their mean.

    The mean is that of the scores, or of `averaged`, without NaNs.
    """
    votes = np.sum([is_among_largest(each, count) for each in scores], axis=0)
    values = np.ma.masked_invalid(scores if averaged is None else averaged)
    return np.lexsort([-values.mean(axis=0).filled(-np.inf), -votes])[:count]


def by_median_rank(scores: Floats, count: int) -> Indices:
    """From batches × features, those with the best median rank in the batches where they lead."""
    ranks = np.argsort(np.argsort(-scores, axis=1, kind="stable"), axis=1)
    votes, ordered = (ranks < count).sum(axis=0), np.sort(ranks, axis=0)
    middle = np.take_along_axis(ordered, np.stack([(votes - 1) // 2, votes // 2]), axis=0)
    return np.lexsort([-votes, np.where(votes > 0, middle.mean(axis=0), np.inf)])[:count]
