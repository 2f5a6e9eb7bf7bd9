"""How many components stand above white noise (Gavish and Donoho 2014), from the leading ones."""

import math
from dataclasses import dataclass

import numpy as np

from streampca.types import Floats

WITNESSES = 10  # components past the threshold that tell whether the rest is noise
_LEAST_NOISE = 3  # components
_ABOVE_EDGE, _ABOVE_SPREAD = 1.1, 1.2
_ROUNDING, _CLEAR = 1e-12, 1e-10  # of the largest variance


@dataclass(frozen=True)
class Noise:
    """What the leading variances say of the rest."""

    count: int  # of the components above the threshold
    level: float  # the standard deviation of one value's noise
    threshold: float  # as a variance
    is_white: bool  # whether the components after those look like it

    @classmethod
    def of(
        cls, variances: Floats, total: float, divisor: float, shape: tuple[float, int]
    ) -> "Noise":
        """`shape` counts the independent samples and features. The noise is what the kept leave."""
        short, long = sorted(shape)
        resolved = int(np.sum(variances > _ROUNDING * variances[0]))
        if resolved < min(len(variances), short):
            if resolved <= short / 2 and variances[resolved - 1] >= _CLEAR * variances[0]:
                return cls(resolved, 0.0, 0.0, True)  # data of low rank, with no noise at all
            short = resolved  # some features, or samples, are made of others
        variances = variances[: min(resolved, math.ceil(short))]

        # The small ones are summed where they are known, as a difference would cancel.
        unknown = max(0.0, total - variances.sum()) * (len(variances) < short)
        left = unknown + np.append(np.cumsum(variances[::-1])[::-1], 0.0)
        counts = np.arange(min(len(variances) + 1, math.ceil(short)))
        # Each component that is kept takes a row's and a column's worth of the noise along.
        units = left[counts] / ((short - counts) * (long - counts))
        thresholds = _squared_threshold(short / long) * long * units
        last, following = np.append(np.inf, variances)[counts], np.append(variances, 0.0)[counts]
        parting = np.flatnonzero((last > thresholds) & (following <= thresholds)).tolist()
        white = [k for k in parting if _is_white(variances[k:], left[k], short - k, long - k)]
        # While the known ones end above the threshold, more of them must be found.
        is_open = len(variances) in parting
        count = len(variances) if is_open else (white[-1:] or parting or [len(counts) - 1])[0]
        level = math.sqrt(units[count] * divisor)
        return cls(count, level, float(thresholds[count]), count in white)


def counting_noise_sums(
    scores: Floats, along: Floats, in_rows: Floats, weights: Floats | None
) -> Floats:
    """Five sums over some rows, for each component v; see `above_counting_noise`.

    With N the noise variance of each value, `along` is N v² and `in_rows` sums each row of N.
    """
    column = np.ones((len(scores), 1)) if weights is None else weights[:, None]
    squares, along, in_rows = column * scores**2, column * along, column * in_rows[:, None]
    terms = squares, along, squares * in_rows, squares * along, in_rows
    return np.array(np.broadcast_arrays(*(term.sum(axis=0) for term in terms)))


def above_counting_noise(sums: Floats, total_squares: float) -> tuple[int, bool]:
    """How many components to keep, and whether counting noise excuses a floor that is not white.

    Scaled counts have even noise only on average. One count in a faint sample and a nearly empty
    feature is a large value, and makes a component of its own. So each component s u vᵀ gets the
    threshold for the noise in its own features, Σ N v², and in its own samples, Σ u² N. For white
    noise those are n σ² and d σ², which gives the usual threshold. For a lone count both are s².
    """
    squares, in_features, total = sums[0], sums[1], sums[4, 0]
    in_samples, in_both = sums[2:4] / squares
    # A detector's gain multiplies the noise, so its scale comes from what the components leave.
    expected = total - (in_features + in_samples - in_both).sum()
    gain = max(0.0, total_squares - squares.sum()) / expected if expected > 0 else 1.0
    short, long = np.sort([in_features, in_samples], axis=0)
    thresholds = gain * long * np.array([*map(_squared_threshold, short / long)])
    # The first component holds the totals, and is always kept.
    count = 1 + int(np.flatnonzero(squares > thresholds).max(initial=0))
    has_strays = (squares < gain * (np.sqrt(short) + np.sqrt(long)) ** 2).any()
    return count, bool(has_strays or gain <= _ABOVE_EDGE)


def _is_white(leading: Floats, total: float, short: float, long: float) -> bool:
    """Whether variances with this sum keep to the edge and the spread of Marchenko and Pastur."""
    if short < _LEAST_NOISE or not leading.size:
        return False
    mean, aspect, unknown = total / short, short / long, short - len(leading)
    witnesses = leading[: min(WITNESSES, int(short) // 2)]
    least_squares = leading @ leading + (total - leading.sum()) ** 2 / max(1, unknown)
    return bool(
        np.median(witnesses) <= _ABOVE_EDGE * mean * (1 + math.sqrt(aspect)) ** 2
        and least_squares / short <= (_ABOVE_SPREAD + aspect / short) * mean**2 * (1 + aspect)
    )


def _squared_threshold(aspect: float) -> float:
    """λ*(β)², where the noise's own largest would be (1 + √β)²."""
    return 2 * (aspect + 1) + 8 * aspect / (aspect + 1 + math.sqrt(aspect**2 + 14 * aspect + 1))
