"""`solve`: a model from statistics."""

from typing import Any

from streampca.context import Context
from streampca.jobs import merge, modelling
from streampca.jobs.alignment import Alignment
from streampca.jobs.plan import Plan, Result
from streampca.model import Model, file
from streampca.numerics import precision
from streampca.options import Path
from streampca.read.formats.places import place_of
from streampca.solvers.arithmetic import FLOAT32_DOUBT
from streampca.solvers.choice import Choice
from streampca.solvers.covariance import plan_eigensolve
from streampca.solvers.problem import Solution
from streampca.statistics import merging


def plan(context: Context, statistics: Any, output: Path | None = None) -> Plan[Model]:
    parts = merge.open_statistics(context, statistics)
    claimed = None if output is None else context.claim(output)
    widest = max((held for _, held in parts), key=lambda held: len(held.tally.columns))
    inputs = list(dict.fromkeys(entry.path for _, held in parts for entry in held.ledger.entries))
    first = place_of(context.locate(inputs[0])) if inputs else None
    goal = modelling.goal_for(context, widest.schema.features, first)
    alignment = Alignment(context, widest.schema.features)
    width = len(widest.tally.columns)
    count = min(width, goal.count(sum(held.tally.n_rows for _, held in parts), width))
    choice = Choice("covariance", "the statistics hold the scatter matrix", widest.precision)

    def run() -> Result[Model]:
        held = merging.merged(parts, accepted=context.accepted)
        merge.check_complete(held, "the set of statistics" if parts[1:] else parts[0][0])
        preparation, tally = held.preparation.settled(held.tally)
        frame, found = goal.solve(context.session, tally)
        solution = Solution.of(preparation, tally, frame, found, held.precision)
        doubtful = held.precision == "float32" and not precision.leaves_room(found.variances)
        context.warn([*held.notices, *[FLOAT32_DOUBT] * doubtful])
        context.warn(modelling.notices_on(solution, held.preparation.columns, goal))
        solution, aligned = alignment.applied(solution)
        model = modelling.model_of(context, solution, held.schema, inputs, choice)
        if claimed:
            file.write(model, claimed)
        output = claimed and str(claimed.target)
        return Result(model, {**modelling.describe(model), **aligned, "output": output})

    crossed = (held.tally.moments.crossed for _, held in parts)
    n_regressors = len({name for each in crossed if each for name in each.names})
    stages = [plan_eigensolve(widest.kept, count, n_regressors, context.session.capacity)]
    choices = {"solver": choice.solver, "solver_reason": choice.reason}
    return Plan(run, stages, 8 * count * widest.preparation.n_features, choices)
