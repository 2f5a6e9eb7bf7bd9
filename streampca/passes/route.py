"""What a solver offers the fit that chooses between them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from streampca.engine.plan import Stage
from streampca.numerics import precision
from streampca.numerics.spectrum import Frame
from streampca.numerics.tally import Tally
from streampca.passes.problem import Problem, Solution
from streampca.passes.session import Session
from streampca.passes.tallying import TallyPass
from streampca.types import FLOAT32, FLOAT64, DType

FLOAT32_DOUBT = "float32 products may not give these variances to 1e-5; leave --precision on auto"
_FLOAT32_COMPONENTS = 128  # more than these seldom lie within a factor of 100


class Imprecise(Exception):
    """float32 products cannot be trusted on these data."""


@dataclass(frozen=True)
class Route(ABC):
    session: Session
    problem: Problem
    dtype: DType
    doubts: list[str] | None = None  # collects the doubts about a precision that was insisted on
    name: ClassVar[str]

    @abstractmethod
    def stages(self) -> list[Stage]:
        """The plan, with each pass as often as it is expected to run. Refuses what cannot fit."""

    @abstractmethod
    def solve(self) -> Solution: ...

    def could_win(self) -> bool:
        """Whether `auto` should plan this route at all."""
        return True

    def suits_float32(self) -> bool:
        """An early guess; `vouch` has the last word."""
        return self.problem.count <= _FLOAT32_COMPONENTS

    def vouch(self, accurate: bool) -> None:
        """Called with each check that float32 products must pass."""
        if self.dtype == FLOAT32 and not accurate:
            if self.doubts is None:
                raise Imprecise
            self.doubts[:] = [FLOAT32_DOUBT]

    def survey_pass(self) -> TallyPass:
        """The means and variances, for the routes that never form the scatter matrix."""
        problem, goal = self.problem, self.problem.goal
        # Scaling could bring a feature that underflows in float32 to the front.
        dtype = FLOAT64 if goal.options.standardize or goal.weights is not None else self.dtype
        name = f"{dtype} survey pass"
        return TallyPass(problem.samples, problem.preparation, dtype, problem.absent, True, name)

    def survey(self) -> tuple[Problem, Tally, Frame]:
        tally = self.session.sweep(self.survey_pass())
        self.vouch_for_range(tally)
        return self.problem.settled(tally.columns), tally, self.problem.goal.frame(tally)

    def vouch_for_range(self, tally: Tally) -> None:
        moments = tally.moments
        if self.dtype == FLOAT32 and not np.isfinite(moments.squares).all():
            raise Imprecise  # even if it was insisted on
        self.vouch(precision.squares_in_range(moments.squares / max(1, moments.count)))
