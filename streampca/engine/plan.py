"""A job before it runs, and how that is shown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from streampca.engine.planning import PassPlan, Stage

T = TypeVar("T")

_FEW_DECODES = 2  # writing a chunk to scratch takes about half as long as decoding it


@dataclass(frozen=True)
class Plan(Generic[T]):
    """A job's stages, and the function that runs them. Nothing is written until that is called."""

    execute: Callable[[], tuple[T, dict[str, Any]]]  # what Python gets, and facts for --json
    stages: Sequence[Stage] = ()
    output_bytes: int = 0
    choices: Mapping[str, str] = field(default_factory=dict)
    narrows: bool = False  # its passes read sparse rows, and keep few of their features

    @property
    def passes(self) -> list[PassPlan]:
        return [stage for stage in self.stages if isinstance(stage, PassPlan)]

    @property
    def decodes(self) -> int:
        """How many times the data are decoded, at most."""
        return sum(stage.blocks.decodes for stage in self.passes)

    @property
    def worth_keeping(self) -> str:
        """The kind of piece that is quicker to keep in scratch than to decode again, if any."""
        if self.narrows and self.decodes > 1:
            return "tiles"
        return "chunks" if self.decodes > _FEW_DECODES else ""

    def described(self) -> dict[str, Any]:
        names = [stage.name for stage in self.stages]
        distinct = dict(zip(names, self.stages, strict=True)).values()
        return {
            **self.choices,
            "passes": len(self.passes),
            "decodes": self.decodes,
            "workers": max((stage.workers for stage in self.passes), default=1),
            "peak_memory_bytes": max(stage.peak_bytes for stage in self.stages),
            "output_bytes": self.output_bytes,
            "stages": [_describe_stage(stage, names.count(stage.name)) for stage in distinct],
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
