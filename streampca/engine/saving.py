"""Work in progress on disk: any tree of dataclasses and arrays, for this very source to read."""

import dataclasses
import hashlib
import json
import pkgutil
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from streampca.data.row_digests import RowDigests
from streampca.version import __version__


def to_tree(value: Any) -> dict[str, Any]:
    arrays: dict[str, Any] = {}
    return {"code": code(), "state": json.dumps(_encoded(value, arrays)), "arrays": arrays}


def from_tree(tree: Mapping[str, Any]) -> Any:
    return _decoded(json.loads(tree["state"]), tree["arrays"])


def digest(value: Any) -> str:
    tree = to_tree(value)
    found = hashlib.sha256((tree["code"] + tree["state"]).encode())
    for values in tree["arrays"].values():
        found.update(repr((values.shape, values.dtype)).encode())
        found.update(repr(values.tolist()).encode() if values.dtype == object else values.tobytes())
    return found.hexdigest()


@cache
def code() -> str:
    """A digest of this package's source, which alone can read the checkpoints that it writes."""
    digest = hashlib.sha256(__version__.encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _encoded(value: Any, arrays: dict[str, Any]) -> Any:
    """For JSON, with its arrays moved to `arrays`. Unlike a pickle, the result runs no code."""
    if isinstance(value, np.ndarray | RowDigests):
        arrays[name := str(len(arrays))] = value
        return {"array" if isinstance(value, np.ndarray) else "digests": name}
    if isinstance(value, Mapping):
        return {"dict": {key: _encoded(item, arrays) for key, item in value.items()}}
    if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
        names = getattr(value, "_fields", None) or [each.name for each in dataclasses.fields(value)]
        fields = {name: _encoded(getattr(value, name), arrays) for name in names}
        return {"class": f"{type(value).__module__}:{type(value).__qualname__}", "fields": fields}
    if isinstance(value, list | tuple):
        items = [_encoded(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    return value.item() if isinstance(value, np.generic) else value


def _decoded(value: Any, arrays: Mapping[str, Any]) -> Any:
    match value:
        case {"array": name}:
            return arrays[name]
        case {"digests": name}:
            return RowDigests.from_tree(arrays[name])
        case {"dict": items}:
            return {key: _decoded(item, arrays) for key, item in items.items()}
        case {"class": name, "fields": fields}:
            return _record_class(name)(**_decoded({"dict": fields}, arrays))
        case {"tuple": items}:
            return tuple(_decoded(items, arrays))
        case list():
            return [_decoded(item, arrays) for item in value]
    return value


def _record_class(name: str) -> Any:
    module, _, own = name.partition(":")
    kind = (
        pkgutil.resolve_name(name)
        if module.startswith("streampca.") and own.isidentifier()
        else None
    )
    if not (isinstance(kind, type) and kind.__module__ == module):
        raise OSError(f"it names the unknown class {name}")
    if not (dataclasses.is_dataclass(kind) or issubclass(kind, tuple)):
        raise OSError(f"it names {name}, which is no record")
    return kind
