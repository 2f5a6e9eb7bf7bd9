"""PCA as a Gaussian model (Tipping and Bishop, 1999), and the choice of its rank (Minka, 2000)."""

import math
from dataclasses import dataclass

import numpy as np

from streampca.errors import InputError
from streampca.numerics.spectrum import RESOLVED
from streampca.types import Floats

_LEAST_NOISE = 1e-15  # of the largest variance, so that data of exact rank have a finite evidence


def noise_variance(variances: Floats, total_variance: float, rank: int) -> float:
    """The mean of the variances that were not kept, out of the `rank` that the data can have."""
    rest = total_variance - float(variances.sum())
    if rank <= len(variances) or rest <= RESOLVED * variances[0]:
        return 0.0
    return rest / (rank - len(variances))


@dataclass(frozen=True)
class Gaussian:
    """Zero mean, `variances` along the orthonormal `components`, and `noise` across them."""

    components: Floats
    variances: Floats
    noise: float

    def covariance(self) -> Floats:
        return self._matrix(self.variances, self.noise)

    def precision(self) -> Floats:
        if self._is_singular:
            raise InputError(
                "the model's covariance is singular, so it has no inverse; keep fewer components "
                "than the data have directions of variance"
            )
        return self._matrix(1 / self.variances, 1 / self.noise if self._n_across else 0.0)

    def log_density(self, centred: Floats) -> Floats:
        """The log density of each row; minus infinity if the covariance is singular."""
        if self._is_singular:
            return np.full(len(centred), -np.inf)
        scores = centred @ self.components.T
        total: Floats = np.square(scores) @ (1 / self.variances) + np.log(self.variances).sum()
        if self._n_across:
            residuals = centred - scores @ self.components
            total += np.einsum("ij,ij->i", residuals, residuals) / self.noise
            total += self._n_across * math.log(self.noise)
        total += centred.shape[1] * math.log(2 * math.pi)
        return -total / 2

    def stretched(self) -> "Gaussian":
        """With each component lengthened by its standard deviation, as scikit-learn's model is
        when it whitens."""
        variances = self.variances * (self.variances - self.noise) + self.noise
        return Gaussian(self.components, variances, self.noise)

    @property
    def _n_across(self) -> int:
        return int(self.components.shape[1]) - len(self.components)

    @property
    def _is_singular(self) -> bool:
        return bool(self.variances.min() <= 0 or (self._n_across and not self.noise))

    def _matrix(self, along: Floats, across: float) -> Floats:
        matrix: Floats = (self.components.T * (along - across)) @ self.components
        matrix[np.diag_indices_from(matrix)] += across
        return matrix


def likeliest_rank(variances: Floats, n_samples: float) -> int:
    """The rank below d with the most evidence, from all d variances: Minka's equation 30."""
    size, log_n = len(variances), math.log(n_samples)
    values = variances / (variances[0] or 1.0)
    evidence = np.full(size, -np.inf)
    prior = curvature = 0.0
    with np.errstate(divide="ignore", invalid="ignore"):  # tied variances have no evidence
        for rank in range(1, min(size - 1, int(np.count_nonzero(values))) + 1):
            kept, rest, last = values[:rank], values[rank:], values[rank - 1]
            noise, half = max(rest.mean(), _LEAST_NOISE), (size - rank + 1) / 2
            n_angles = size * rank - rank * (rank + 1) / 2
            prior += math.lgamma(half) - half * math.log(math.pi) - math.log(2)
            # The Hessian has a factor for each pair; those without the noise carry over.
            curvature += np.log(last - rest).sum() + np.log(1 / last - 1 / kept[:-1]).sum()
            hessian = curvature + len(rest) * np.log(1 / noise - 1 / kept).sum() + n_angles * log_n
            fit = -n_samples / 2 * (np.log(kept).sum() + len(rest) * math.log(noise))
            volume = (n_angles + rank) * math.log(2 * math.pi) - hessian - rank * log_n
            evidence[rank] = prior + fit + volume / 2
    return max(1, int(np.argmax(np.where(np.isfinite(evidence), evidence, -np.inf))))
