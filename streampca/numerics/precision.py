"""When float32 products keep the accuracy promise.

Their error is a few 1e-9 of the largest variance on ordinary data, but it can be a thousand times
that where values repeat or a few rows dominate. So the error is measured, in whatever way each
route allows; and unless that is on all the rows, the spectrum must leave room for it as well.
"""

import numpy as np

from streampca.types import Floats

LONGEST_SUM = 2**15  # of float32 terms; its error grows with its length
_SMALLEST_SHARE = 1e-2
_LARGEST_CANCELLING = 2.0
_ERROR, _SAMPLED_ERROR = 2e-6, 3e-7
PROBES = 8  # they take an error of 1e-5 for one below _ERROR at most once in 40,000 times
_VARIANCE_RANGE = 1e-20, 1e20


def squares_in_range(variances: Floats) -> bool:
    """Whether features with these variances can be squared and summed in float32."""
    low, high = _VARIANCE_RANGE
    return bool(((variances == 0) | ((variances > low) & (variances < high))).all())


def leaves_room(variances: Floats) -> bool:
    """Whether the smallest kept variance stands clear of float32's rounding errors."""
    return bool(variances[-1] >= _SMALLEST_SHARE * variances[0] > 0)


def cancels_little(variances: Floats, components: Floats, feature_variances: Floats) -> bool:
    """Whether no component is a small difference of large features.

    The squares of quantised values round mostly one way, by up to 3e-6 of a feature's variance, and
    a sample of the rows need not show it.
    """
    uncancelled = np.einsum("ij,ij,j->i", components, components, feature_variances)
    return bool((uncancelled <= _LARGEST_CANCELLING * variances).all())


def agree(rough: Floats, exact: Floats) -> bool:
    return bool((np.abs(rough - exact) <= _ERROR * exact).all())


def is_negligible(errors: Floats, variances: Floats) -> bool:
    """For errors that are only a sample: any of them could befall the smallest variance."""
    return bool(np.abs(errors).max() <= _SAMPLED_ERROR * variances[-1])


def probed_error(errors: Floats, components: Floats, variances: Floats) -> float:
    """The worst bound on a variance's error, as a share of what is allowed.

    An error E in the covariance moves a variance by at most ‖Ev‖. Each row of `errors` is gᵀE for
    a g of standard normal entries, and the mean of (gᵀEv)² is ‖Ev‖².
    """
    bounds = np.sqrt(np.square(errors @ components.T).mean(axis=0))
    return float((bounds / variances).max()) / _ERROR if variances[-1] > 0 else np.inf
