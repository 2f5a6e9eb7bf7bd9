"""`solve`: a model from statistics."""

from typing import Any

from streampca.engine.plan import Plan
from streampca.engine.run import Run
from streampca.jobs import merge, modelling
from streampca.jobs.alignment import Alignment
from streampca.model import Model, file
from streampca.numerics import precision
from streampca.options import Path
from streampca.read.formats.places import place_of
from streampca.solvers.choice import Choice
from streampca.solvers.covariance import plan_eigensolve
from streampca.solvers.problem import FLOAT32_WARNING, Solution
from streampca.statistics import merging


def plan(run: Run, statistics: Any, output: Path | None = None) -> Plan[Model]:
    parts = merge.open_statistics(run, statistics)
    claimed = None if output is None else run.claim(output)
    widest = max((held for _, held in parts), key=lambda held: len(held.tally.columns))
    inputs = list(dict.fromkeys(entry.path for _, held in parts for entry in held.ledger.entries))
    first = place_of(run.locate(inputs[0])) if inputs else None
    goal = modelling.goal_for(run, widest.description, first)
    alignment = Alignment(run, widest.description.features)
    width = len(widest.tally.columns)
    count = min(width, goal.count(sum(held.tally.n_rows for _, held in parts), width))
    choice = Choice("covariance", "the statistics hold the scatter matrix", widest.precision)

    def execute() -> tuple[Model, dict[str, Any]]:
        held = merging.merged(parts, accepted=run.accepted, scratch=run.scratch.folder)
        merge.check_complete(held, "the set of statistics" if parts[1:] else parts[0][0])
        preparation, tally = held.preparation.after_pass(held.tally)
        space, found = goal.solve(run, preparation, tally)
        solution = Solution.of(preparation, tally, space, found, held.precision)
        run.warn(held.notices)
        if held.precision == "float32" and not precision.leaves_room(found.variances):
            run.warn([FLOAT32_WARNING])
        run.warn(modelling.notices_on(solution, held.preparation.columns, goal))
        model, facts = modelling.model_of(
            run, solution, held.description, inputs, choice, alignment
        )
        if claimed:
            file.write(model, claimed)
        output = claimed and str(claimed.target)
        return model, {**facts, "output": output}

    crossed = (held.tally.moments.crossed for _, held in parts)
    n_regressors = len({name for each in crossed if each for name in each.names})
    stages = [plan_eigensolve(widest.kept, count, n_regressors, run.capacity)]
    choices = {"solver": choice.solver, "solver_reason": choice.reason}
    return Plan(execute, stages, 8 * count * widest.preparation.n_features, choices)
