"""Exact principal component analysis for data larger than memory.

Only the names exported here are public.
"""

import importlib
from typing import TYPE_CHECKING, Any

from streampca.errors import InputError, StreamPCAError, StreamPCAWarning
from streampca.version import __version__

if TYPE_CHECKING:
    from streampca.api import (
        accumulate,
        denoise,
        export,
        fit,
        fit_transform,
        inspect,
        inverse_transform,
        merge,
        open_source,
        solve,
        transform,
    )
    from streampca.estimator import PCA
    from streampca.model import Model
    from streampca.reporting import report
    from streampca.statistics import Statistics

__all__ = [
    "PCA",
    "InputError",
    "Model",
    "Statistics",
    "StreamPCAError",
    "StreamPCAWarning",
    "__version__",
    "accumulate",
    "denoise",
    "export",
    "fit",
    "fit_transform",
    "inspect",
    "inverse_transform",
    "merge",
    "open_source",
    "report",
    "solve",
    "transform",
]

# Loaded on first use, so that `streampca --help` and the verbs pay only for what they need.
_HOMES = {"Model": "model", "Statistics": "statistics", "PCA": "estimator", "report": "reporting"}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'streampca' has no attribute {name!r}")
    return getattr(importlib.import_module(f"streampca.{_HOMES.get(name, 'api')}"), name)
