"""`transform` and `denoise`: applying a model to samples."""

from functools import partial
from typing import Any

from streampca.data.data import Data
from streampca.engine.plan import Plan
from streampca.engine.planning import scan_notices, together
from streampca.engine.run import Run
from streampca.errors import InputError, OptionError
from streampca.jobs import fit
from streampca.jobs.counted import within_counts
from streampca.jobs.outputs import Denoised, ModelOutput
from streampca.jobs.scores import Scores
from streampca.keywords import TransformOptions
from streampca.model import Model, file, scoring
from streampca.options import Fitting, Path, declared


def plan(
    run: Run,
    data: Any,
    output: Path | None,
    model: Model | Path,
    save_model: Path | None = None,
    kind: type[ModelOutput] = Scores,
) -> Plan[None]:
    fit.refuse_nested(run, output, save_model)
    fitted = load(run, model)
    opened = scoring.open_for(run, data, fitted)

    def seen(samples: Data) -> Data:
        matched = scoring.matched(run, samples, fitted)
        return matched if kind.kind == "scores" else samples

    matched = scoring.matched(run, opened, fitted)
    scorer, n_matched = scoring.scorer_for(run, matched, fitted), scoring.n_matched(matched, fitted)
    samples = seen(opened)
    resume(run, samples, output, fitted)
    model_file = None if save_model is None else run.claim(save_model)
    rows = kind(run, samples, output, fitted)
    opened, counting = within_counts(run, opened, by_feature=False)  # a model keeps those
    if counting:
        rows.take(samples := seen(opened))
    count, (preparation, bound) = fitted.n_components, scorer.preparation.bound(samples)
    centring = scoring.recentring_passes(bound, preparation) if run.options["recenter"] else []
    planners = [partial(each.plan, run.capacity) for each in centring]
    stages = [*counting, *together(*planners, partial(rows.plan, preparation, count))]
    run.warn(scan_notices(stages))

    def execute() -> tuple[None, dict[str, Any]]:
        final = scoring.recentred(run, samples, scorer) if centring else scorer
        extended, facts = rows.write(fitted, final)
        if model_file:
            file.write(extended, model_file)
            facts["model"] = str(model_file.target)
        rows.publish()
        return None, {**facts, "n_components": count, "n_features_matched": n_matched}

    return Plan(execute, stages, rows.nbytes(count))


def plan_denoising(
    run: Run, data: Any, output: Path, model: Model | Path | None, save_model: Path | None
) -> Plan[Any]:
    if model is None and run.options["n_components"] is None:
        raise OptionError("denoise needs -k, as all the components hold the noise too; try -k auto")
    return plan_either(run, data, output, model, save_model, Denoised)


def plan_either(
    run: Run,
    data: Any,
    output: Path,
    model: Model | Path | None,
    save_model: Path | None,
    kind: type[ModelOutput],
) -> Plan[Any]:
    """Plan a verb that applies the model that it is given, or else fits one first."""
    if model is None:
        return fit.plan_with_output(run, data, output, save_model, kind)
    refuse_fitting_options(run, None if kind.adds_to_model else save_model)
    return plan(run, data, output, model, save_model, kind)


def refuse_fitting_options(run: Run, save_model: Path | None) -> None:
    """Stop if a model is given together with options that only a fit could use."""
    fitting = sorted(declared(Fitting).keys() - declared(TransformOptions).keys())
    if given := next(filter(run.is_given, fitting), "save_model" if save_model else None):
        raise OptionError(f"{given} is for fitting a model, and one is given; leave one out")


def load(run: Run, model: Model | Path) -> Model:
    return model if isinstance(model, Model) else Model(**file.read(run.input(model)))


def resume(run: Run, samples: Data, output: Path | None, model: Model) -> None:
    """Begin a job that applies a model, in either direction."""
    if not samples.shape[0]:
        raise InputError(f"{samples.label} holds no samples")
    run.resume(
        samples,
        output and run.locate(output),
        model.marks,
        model.centres,
        model.t2_limit,
        model.q_limit,
    )
