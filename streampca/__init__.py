"""Exact principal component analysis for data larger than memory.

Only the names exported here are public.
"""

import importlib
from typing import TYPE_CHECKING, Any

from streampca.api import (
    accumulate,
    cluster,
    compress,
    decompress,
    denoise,
    export,
    fit,
    fit_transform,
    inspect,
    inverse_transform,
    merge,
    open_source,
    report,
    solve,
    transform,
)
from streampca.errors import InputError, StreamPCAError, StreamPCAWarning
from streampca.version import __version__

if TYPE_CHECKING:
    from streampca.estimator import PCA
    from streampca.model import Model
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
    "cluster",
    "compress",
    "decompress",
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
_HOMES = {"Model": "model", "Statistics": "statistics", "PCA": "estimator"}


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'streampca' has no attribute {name!r}")
    return getattr(importlib.import_module(f"streampca.{_HOMES[name]}"), name)
