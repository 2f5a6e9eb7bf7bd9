"""A fit's options, resolved against its data, and the result that solving it gives."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.data.axes import Axes
from streampca.data.data import Data
from streampca.engine.session import Session
from streampca.errors import InputError
from streampca.numerics import spectrum
from streampca.numerics.noise import Noise
from streampca.numerics.spectrum import Frame, Spectrum
from streampca.numerics.tally import Tally
from streampca.options import Modelling
from streampca.reductions.extent import Extent
from streampca.steps.features import one_each
from streampca.steps.preparation import Preparation
from streampca.types import FLOAT64, Floats, Indices


@dataclass(frozen=True)
class Goal:
    """The model asked for."""

    options: Modelling
    features: Axes
    weights: Floats | None  # of every input feature
    scale: Floats | None = None  # of every input feature, where a step has fixed it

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

    def noise(self, variances: Floats, frame: Frame, tally: Tally) -> Noise | None:
        """The noise threshold, when k is chosen by it; otherwise None."""
        if self.options["n_components"] != "auto":
            return None
        distinct = min(tally.n_rows, tally.moments.count)
        n_rows = distinct - max(tally.n_terms, self.options["center"])
        is_varied = (tally.moments.squares > 0) | (tally.moments.mean.value != frame.origin.value)
        shape = max(1, n_rows), max(1, int(np.sum(is_varied & (frame.multiplier > 0))))
        # A sample's weight repeats its noise, and does not make that larger.
        divisor = frame.divisor * distinct / tally.moments.count
        return Noise.of(variances, frame.total_variance, divisor, shape)

    def count(self, n_rows: int, width: int) -> int:
        """How many eigenpairs to compute: all, unless their number was given."""
        wanted = self.options["n_components"]
        return wanted if isinstance(wanted, int) else min(n_rows, width)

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

    def frame(self, tally: Tally) -> Frame:
        options, columns = self.options, tally.columns
        if tally.n_dropped and not tally.n_rows:
            raise InputError("every sample has a gap, so none is left; try --missing mean")
        if tally.n_rows and not columns.size:
            raise InputError("every feature has a gap, so none is left; try --missing mean")
        spectrum.check_range(tally.moments)
        self.check(tally.n_rows, tally.moments.count, len(columns))
        scale = None if self.scale is None else self.scale[columns]
        if scale is None and options["standardize"]:
            scale = spectrum.standard_deviations(tally.moments, options["ddof"])
        weights = None if self.weights is None else self.weights[columns]
        if weights is not None and not (valid := np.isfinite(weights) & (weights >= 0)).all():
            at = int(np.argmin(valid))
            raise InputError(
                f"the weight of feature {self.features.describe(int(columns[at]))} is "
                f"{weights[at]}; weights must be finite and not negative"
            )
        return Frame.of(tally.moments, options["center"], options["ddof"], scale, weights)

    def keep(self, found: Spectrum, frame: Frame, tally: Tally) -> Spectrum:
        if (noise := self.noise(found.variances, frame, tally)) is None:
            wanted = self.fraction or self.count(tally.n_rows, len(tally.columns))
            return found.finished(spectrum.count_for(wanted, found.variances, frame.total_variance))
        if not (noise.is_white or self.tests_counting_noise):
            raise no_floor(noise.count, self.options["standardize"])
        if not noise.count:
            raise InputError(
                f"no component stands above the noise, whose level is {noise.level:.4g}: the data "
                "look like pure white noise, so -k auto keeps nothing; give a count to fit anyway"
            )
        return replace(found, noise=noise).finished(noise.count)

    def solve(self, session: Session, tally: Tally) -> tuple[Frame, Spectrum]:
        """From the whole scatter matrix."""
        frame, width = self.frame(tally), len(tally.columns)
        given = tally.moments, frame, self.options["center"], self.count(tally.n_rows, width)
        found = session.compute(width, spectrum.solve_moments, *given)
        return frame, self.keep(found, frame, tally)


def no_floor(count: int, is_scaled: bool) -> InputError:
    advice = ". If features differ in their noise, try --standardize, or --poisson for counts"
    return InputError(
        f"the spectrum has no floor of white noise: after {count:,} components it goes on falling, "
        "so -k auto has no answer; give a count or a variance fraction"
        + ("" if is_scaled else advice)
    )


@dataclass(frozen=True)
class Problem:
    """What a solver is given."""

    samples: Data
    preparation: Preparation
    goal: Goal
    passed_over: Indices | None = None  # features that a step left out by choice

    @property
    def extent(self) -> Extent:
        return Extent.of(self.samples, self.preparation.expected())


@dataclass(frozen=True)
class Solution:
    """A fitted model, as plain numbers."""

    preparation: Preparation
    frame: Frame
    spectrum: Spectrum
    n_samples: int | float
    n_dropped: int
    precision: str
    cancelled: float = 0.0  # the variance that was taken off the moments, and so blurs the rest
    passed_over: Indices | None = None
    STORED = (
        *("preparation", "frame", "spectrum", "n_samples", "n_dropped", "precision"),
        *("cancelled", "passed_over"),
    )

    @classmethod
    def of(
        cls, preparation: Preparation, tally: Tally, frame: Frame, found: Spectrum, precision: str
    ) -> "Solution":
        cancelled, counts = 0.0, (tally.moments.count, tally.n_dropped)
        if tally.cancelled is not None:
            factors = frame.multiplier**2 * (tally.moments.squares > 0) / frame.divisor
            cancelled = float(tally.cancelled @ factors)
        return cls(preparation, frame, found, *counts, precision, cancelled)
