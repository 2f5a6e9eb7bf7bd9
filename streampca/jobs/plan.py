"""A job before it runs and after, and the summary that is made of the two."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from streampca.context import Context
from streampca.engine.planning import PassPlan, Stage

T = TypeVar("T")


class Result(NamedTuple, Generic[T]):
    """What Python gets, and what --json says of it."""

    value: T
    facts: Mapping[str, Any]


@dataclass(frozen=True)
class Plan(Generic[T]):
    """Nothing is written until `run` is called. A job that computes nothing has no stages."""

    run: Callable[[], Result[T]]
    stages: Sequence[Stage] = ()
    output_bytes: int = 0
    choices: Mapping[str, str] = field(default_factory=dict)


def summary(context: Context, plan: Plan[Any]) -> dict[str, Any]:
    """Run the plan, unless this is a dry run, and give what --json prints."""
    facts = {} if context.caller.dry_run else plan.run().facts
    planned = {"dry_run": context.caller.dry_run, "plan": _describe(plan)} if plan.stages else {}
    return {"command": context.command, "warnings": context.warnings, **planned, **facts}


def _describe(plan: Plan[Any]) -> dict[str, Any]:
    stages = plan.stages
    passes = [stage for stage in stages if isinstance(stage, PassPlan)]
    distinct = {stage.name: stage for stage in stages}.values()
    return {
        **plan.choices,
        "passes": len(passes),
        "decodes": sum(stage.blocks.decodes for stage in passes),
        "workers": max((stage.workers for stage in passes), default=1),
        "peak_memory_bytes": max(stage.peak_bytes for stage in stages),
        "output_bytes": plan.output_bytes,
        "stages": [_describe_stage(s, sum(o.name == s.name for o in stages)) for s in distinct],
    }


def _describe_stage(stage: Stage, repeats: int) -> dict[str, Any]:
    described = {"name": stage.name, "repeats": repeats, "peak_memory_bytes": stage.peak_bytes}
    if isinstance(stage, PassPlan):
        described |= {
            "blocks": len(stage.blocks),
            "block_size": stage.blocks.longest,
            "tile_size": stage.tile_lines,
            "decodes": stage.blocks.decodes,
            "workers": stage.workers,
            "worker_memory_bytes": stage.worker_peak_bytes,
        }
    return described
