"""--missing iterate: filling gaps from the components and fitting again, until little changes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streampca.engine.run import Run
from streampca.errors import OptionError, StreamPCAError
from streampca.numerics.projection import Projection
from streampca.numerics.spectrum import Space
from streampca.reductions.products import stand_in
from streampca.solvers.problem import Goal, Problem, Solution
from streampca.steps.preparation import Preparation

EXPECTED_FITS = 12
MOST_ITERATIONS = 200
_SMALL_CHANGE = 1e-4  # of the covariance that the components span
_SMALL_VARIANCE_CHANGE = 1e-3  # of each variance


def planned(preparation: Preparation, goal: Goal) -> Preparation:
    """For plans: the preparation, with a blank step of the right size that fills gaps."""
    if not isinstance(count := goal.options["n_components"], int):
        raise OptionError("--missing iterate fills gaps from k components, so -k must be a count")
    space = Space.blank(len(preparation.columns))
    blank = stand_in(count, len(space.scale)), stand_in(count), space.origin, space.multiplier
    return preparation.filling_from(Projection(*blank, whiten=False), 1.0)


def refitted(
    run: Run, problem: Problem, first: Solution, solve: Callable[[Problem], Solution]
) -> Solution:
    """Starting from the solution in which gaps hold the means."""
    preparation = first.preparation

    def advance(old: Solution) -> tuple[Solution, bool]:
        found, space = old.spectrum, old.space
        projection = Projection(
            found.components, found.variances, space.origin, space.multiplier, False
        )
        filling = preparation.filling_from(projection, found.left_over(space), shrinks=True)
        new = solve(replace(problem, preparation=filling))
        new = replace(new, preparation=preparation, iterations=old.iterations + 1)
        change = _change(old, new)
        if change > 1 and new.iterations >= MOST_ITERATIONS:
            raise StreamPCAError(
                f"--missing iterate did not converge in {new.iterations} iterations: the last one "
                f"changed the components by {change:.2g} times what is allowed. The values that "
                "are there may not determine so many; lower -k, or use --missing mean"
            )
        return new, change <= 1

    return run.loop("filling", lambda: first, advance)


def _change(old: Solution, new: Solution) -> float:
    """How far the solution has moved, as a multiple of the change that counts as small."""
    unit = new.spectrum.variances[0] or 1.0
    before, after = old.spectrum.variances / unit, new.spectrum.variances / unit
    overlaps = np.square(old.spectrum.components @ new.spectrum.components.T)
    # The squared norm of the difference of the two covariances, which are never formed.
    squares = before @ before + after @ after - 2 * before @ overlaps @ after
    of_each = np.abs(after - before) / np.maximum(after, _SMALL_CHANGE)
    of_all = np.sqrt(max(squares, 0.0))
    return float(max(of_all / _SMALL_CHANGE, of_each.max() / _SMALL_VARIANCE_CHANGE))
