"""Pickles of version 1 name classes by the modules that held them then."""

import importlib
import sys
from functools import partial
from types import ModuleType
from typing import Any

_MOVED = {
    "api.model": "model",
    "api.statistics": "statistics",
    "api.record": "statistics.record",
    "api.ledger": "statistics.ledger",
    "api.fingerprint": "statistics.fingerprint",
    "api.schema": "schema",
    "passes.problem": "solvers.problem",
    "numerics.preparation": "prepare.preparation",
    "storage.axes": "storage.matrix.axes",
}


def forward_old_modules() -> None:
    for old, new in _MOVED.items():
        module = sys.modules[f"streampca.{old}"] = ModuleType(f"streampca.{old}")
        vars(module)["__getattr__"] = partial(_moved_class, f"streampca.{new}")


def _moved_class(module: str, name: str) -> Any:
    if not name[0].isupper():  # tools that walk sys.modules must not set off imports
        raise AttributeError(name)
    return getattr(importlib.import_module(module), name)
