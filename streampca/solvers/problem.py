"""A fit's options, resolved against its data, and the result that solving it gives."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.engine.run import Run
from streampca.errors import InputError, OptionError
from streampca.numerics import precision, spectrum
from streampca.numerics.noise import Noise
from streampca.numerics.spectrum import Space, Spectrum
from streampca.numerics.tally import Tally
from streampca.options import Modelling
from streampca.reductions import calls
from streampca.reductions.extent import Extent
from streampca.reductions.tallying import TallyReduction, prepared_tally
from streampca.steps.features import one_each
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT32, FLOAT64, DType, Floats

_ROUNDING = 1e-14
FLOAT32_WARNING = "float32 products may not give these variances to 1e-5; leave --precision on auto"


@dataclass(frozen=True)
class Goal:
    """The model asked for."""

    options: Modelling
    features: Axes
    weights: Floats | None  # of every input feature
    takes_fewer: bool = False  # than the count asked for, if the data have no more

    @classmethod
    def of(cls, options: Modelling, features: Axes, weights: Any) -> "Goal":
        """`weights` is an array, "coslat" or None."""
        if isinstance(weights, str):
            if (latitudes := features.latitudes()) is None or (np.abs(latitudes) > 90).any():
                raise InputError(
                    "coslat needs a latitude coordinate, in degrees, along the feature axes, and "
                    "there is none; give --feature-weights an array instead"
                )
            weights = np.maximum(np.cos(np.radians(latitudes)), 0)
        if weights is not None:
            weights = one_each(weights, features, "feature weights").astype(FLOAT64)
        return cls(options, features, weights)

    @property
    def fraction(self) -> float | None:
        """The share of the variance to keep, if that was asked for in place of a count."""
        wanted = self.options["n_components"]
        return wanted if isinstance(wanted, float) else None

    @property
    def is_open(self) -> bool:
        """Whether the spectrum is to say how many components are kept."""
        return isinstance(self.options["n_components"], float | str)

    @property
    def tests_counting_noise(self) -> bool:
        """Whether the components above white noise are only candidates, for a further pass."""
        return self.options["n_components"] == "auto" and bool(self.options.get("poisson"))

    def noise(self, variances: Floats, space: Space, tally: Tally) -> Noise | None:
        """The noise threshold, when k is chosen by it; otherwise None."""
        if self.options["n_components"] != "auto":
            return None
        distinct = min(tally.n_rows, tally.moments.count)
        n_rows = distinct - max(tally.n_terms, self.options["center"])
        is_varied = (tally.moments.squares > 0) | (tally.moments.mean.value != space.origin.value)
        shape = max(1, n_rows), max(1, int(np.sum(is_varied & (space.multiplier > 0))))
        # A sample's weight repeats its noise, and does not make that larger.
        divisor = space.divisor * distinct / tally.moments.count
        return Noise.of(variances, space.total_variance, divisor, shape)

    def count(self, n_rows: int, width: int) -> int:
        """How many eigenpairs to compute: all, unless their number was given."""
        wanted = self.options["n_components"]
        if not isinstance(wanted, int):
            return min(n_rows, width)
        return min(wanted, n_rows, width) if self.takes_fewer else wanted

    def check(self, n_rows: int, count: float, width: int) -> None:
        """Refuse what this many rows and features cannot give."""
        wanted, ddof = self.count(n_rows, width), self.options["ddof"]
        if ddof and n_rows > ddof and 0 < count < ddof + 0.5:
            raise InputError(
                f"the sample weights add up to {count:g}, and they count samples, so there are too "
                f"few samples for ddof={ddof}; for weights that are shares, use --ddof 0"
            )
        if n_rows < 1 or count <= ddof:
            hint = "; if they lie along another axis, name it with --sample-axes"
            raise InputError(
                f"there are too few samples: {count:,} usable, and variances with ddof={ddof} "
                f"need more than {ddof}{hint if n_rows == 1 else ''}"
            )
        if wanted > min(n_rows, width):
            raise InputError(
                f"n_components={wanted} is too large: {n_rows:,} usable samples of {width:,} "
                f"features have at most {min(n_rows, width):,} components"
            )

    def space(self, preparation: Preparation, tally: Tally) -> Space:
        """The origin and the scales of the features, from their moments."""
        options, columns = self.options, tally.columns
        tally.check()
        self.check(tally.n_rows, tally.moments.count, len(columns))
        scale = None if preparation.scale is None else preparation.scale[columns]
        if scale is None and options["standardize"]:
            scale = spectrum.standard_deviations(tally.moments, options["ddof"])
        if options["binomial"]:
            scale = self._binomial_scale(preparation, tally)
        weights = None if self.weights is None else self.weights[columns]
        if weights is not None and not (valid := np.isfinite(weights) & (weights >= 0)).all():
            at = int(np.argmin(valid))
            raise InputError(
                f"the weight of feature {self.features.describe(int(columns[at]))} is "
                f"{weights[at]}; weights must be finite and not negative"
            )
        given = tally.moments, options["center"], options["ddof"], scale, weights
        starts = [span.start for _, _, span in self.features.by_variable()]
        variables = np.searchsorted(starts, columns, "right") if options["balance"] else None
        return Space.of(*given, variables)

    def _binomial_scale(self, preparation: Preparation, tally: Tally) -> Floats:
        """√(2p(1 − p)), with p half the mean; and 1 for a variant that has a single allele."""
        if preparation.n_regressors or preparation.scale is not None or not preparation.keeps_units:
            raise OptionError("binomial needs the mean allele counts, and these were prepared away")
        means = tally.moments.mean.value
        if (is_outside := (means < -_ROUNDING) | (means > 2 + _ROUNDING)).any():
            at = np.argmax(is_outside)
            raise InputError(
                f"--binomial is for allele counts from 0 to 2, and the mean of feature "
                f"{self.features.describe(int(tally.columns[at]))} is {means[at]:g}"
            )
        variances = means * (1 - means / 2)
        return np.sqrt(np.where(variances > _ROUNDING, variances, 1.0))

    def keep(self, found: Spectrum, space: Space, tally: Tally) -> Spectrum:
        """As many of the components found as were asked for."""
        if (noise := self.noise(found.variances, space, tally)) is None:
            wanted = self.fraction or self.count(tally.n_rows, len(tally.columns))
            return found.finished(spectrum.count_for(wanted, found.variances, space.total_variance))
        if not (noise.is_white or self.tests_counting_noise):
            raise no_floor(noise.count, self.options["standardize"])
        if not noise.count:
            raise InputError(
                f"no component stands above the noise, whose level is {noise.level:.4g}: the data "
                "look like pure white noise, so -k auto keeps nothing; give a count to fit anyway"
            )
        return replace(found, noise=noise).finished(noise.count)

    def solve(self, run: Run, preparation: Preparation, tally: Tally) -> tuple[Space, Spectrum]:
        """The principal components of a whole scatter matrix."""
        space, width = self.space(preparation, tally), len(tally.columns)
        given = tally.moments, space, self.options["center"], self.count(tally.n_rows, width)
        found = run.compute(width, spectrum.solve_moments, *given)
        return space, self.keep(found, space, tally)


def no_floor(count: int, is_scaled: bool) -> InputError:
    advice = ". If features differ in their noise, try --standardize, or --poisson for counts"
    return InputError(
        f"the spectrum has no floor of white noise: after {count:,} components it goes on falling, "
        "so -k auto has no answer; give a count or a variance fraction"
        + ("" if is_scaled else advice)
    )


class Imprecise(Exception):
    """float32 products cannot be trusted on these data."""


@dataclass(frozen=True)
class Problem:
    """What a solver is given: prepared data, a goal, and the precision of its products."""

    samples: Data
    preparation: Preparation
    goal: Goal
    dtype: DType = FLOAT64
    warnings: list[str] | None = None  # if float32 is insisted on, failed checks are noted here

    @property
    def extent(self) -> Extent:
        return Extent.of(self.samples, self.preparation)

    @property
    def count(self) -> int:
        """How many eigenpairs to compute."""
        return self.goal.count(self.samples.shape[0], len(self.preparation.columns))

    @property
    def survey(self) -> TallyReduction | calls.CallCounting:
        """The pass for each feature's mean and variance."""
        if calls.calls_of(self.samples, self.preparation):
            return calls.survey("survey pass", self.samples, self.preparation)
        return TallyReduction("survey pass", self.samples, self.preparation, FLOAT64)

    def surveyed(self, run: Run) -> "tuple[Problem, Tally, Space]":
        """Run the survey. The problem then has the features that it kept, and any regression."""
        preparation, tally = prepared_tally(run, self.survey)
        self.require_float32_range(tally)
        return replace(self, preparation=preparation), tally, self.goal.space(preparation, tally)

    def require_accuracy(self, is_accurate: bool) -> None:
        """Give up float32 products if a check has failed; or warn, if they were asked for."""
        if self.dtype == FLOAT32 and not is_accurate:
            if self.warnings is None:
                raise Imprecise
            self.warnings[:] = [FLOAT32_WARNING]

    def require_float32_range(self, tally: Tally) -> None:
        variances = tally.moments.squares / max(1, tally.moments.count)
        largest = variances.max(initial=0, keepdims=True)
        if self.dtype == FLOAT32 and not (largest.all() and precision.squares_in_range(largest)):
            raise Imprecise  # even if it was insisted on, as the products may be infinite or zero
        self.require_accuracy(precision.squares_in_range(variances))


@dataclass(frozen=True)
class Solution:
    """The numbers that a solver finds."""

    preparation: Preparation
    space: Space
    spectrum: Spectrum
    n_samples: int | float
    n_dropped: int
    precision: str
    cancelled: float = 0.0  # the variance that was taken off the moments, and so blurs the rest
    warnings: tuple[str, ...] = ()
    iterations: int = 0  # that filled the gaps

    @classmethod
    def of(
        cls, preparation: Preparation, tally: Tally, space: Space, found: Spectrum, precision: str
    ) -> "Solution":
        cancelled, counts = 0.0, (tally.moments.count, tally.n_dropped)
        if tally.cancelled is not None:
            factors = space.multiplier**2 * (tally.moments.squares > 0) / space.divisor
            cancelled = float(tally.cancelled @ factors)
        return cls(preparation, space, found, *counts, precision, cancelled)
