"""`transform` and `denoise`: applying a model to samples."""

from typing import Any

from streampca.data.data import Data
from streampca.engine.plan import Plan
from streampca.engine.planning import scan_notices
from streampca.engine.run import Run
from streampca.errors import InputError, OptionError
from streampca.jobs import fit
from streampca.jobs.counted import within_counts
from streampca.jobs.outputs import Denoised, RowOutput, Scores
from streampca.model import Model, file, scoring
from streampca.options import FitOptions, Path, TransformOptions, declared


def plan(
    run: Run, data: Any, output: Path, model: Model | Path, kind: type[RowOutput] = Scores
) -> Plan[None]:
    fitted = load(run, model)
    opened = scoring.open_for(run, data, fitted)

    def seen(samples: Data) -> Data:
        matched = scoring.matched(run, samples, fitted)
        return matched if kind.kind == "scores" else samples

    scorer = scoring.scorer_for(run, scoring.matched(run, opened, fitted), fitted)
    samples = seen(opened)
    resume(run, samples, output, fitted)
    rows = kind(run, samples, output)
    opened, counting = within_counts(run, opened, by_feature=False)  # a model keeps those
    if counting:
        rows.take(samples := seen(opened))
    count, (preparation, _) = fitted.n_components, scorer.preparation.bound(samples)
    stages = [*counting, *rows.plan(preparation, count)]
    run.warn(scan_notices(stages))

    def execute() -> tuple[None, dict[str, Any]]:
        sums = rows.write(fitted, scorer)
        rows.output.publish()
        if n_dropped := sums["n_dropped"]:
            run.warn([f"{n_dropped:,} samples have gaps and {rows.fate_of_dropped}"])
        counts = {"n_samples": samples.shape[0] - n_dropped, "n_samples_dropped": n_dropped}
        return None, {**rows.facts(sums, fitted), **counts, "n_components": count}

    return Plan(execute, stages, rows.contents(count).nbytes())


def plan_denoising(
    run: Run, data: Any, output: Path, model: Model | Path | None, save_model: Path | None
) -> Plan[Any]:
    if model is not None:
        refuse_fitting_options(run, save_model)
        return plan(run, data, output, model, Denoised)
    if run.options["n_components"] is None:
        raise OptionError("denoise needs -k, as all the components hold the noise too; try -k auto")
    return fit.plan_with_output(run, data, output, save_model, Denoised)


def refuse_fitting_options(run: Run, save_model: Path | None) -> None:
    """For a verb that can fit a model, and is given one."""
    fitting = declared(FitOptions).keys() - declared(TransformOptions).keys()
    given = next(filter(run.is_given, sorted(fitting)), "save_model" if save_model else None)
    if given:
        raise OptionError(f"{given} is for fitting a model, and one is given; leave one out")


def load(run: Run, model: Model | Path) -> Model:
    return model if isinstance(model, Model) else Model(**file.read(run.input(model)))


def resume(run: Run, samples: Data, output: Path, model: Model) -> None:
    """Begin a job that applies a model, in either direction."""
    if not samples.shape[0]:
        raise InputError(f"{samples.label} holds no samples")
    run.resume(samples, run.locate(output), model.marks)
