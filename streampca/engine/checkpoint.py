"""What a job has got done, kept so that a rerun need not do it again."""

import dataclasses
import time
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")


class Checkpoint:
    """Named values: numbers, text, arrays and records of those. Without `write` it keeps none.

    A record has `to_tree` and `from_tree`, or lists in `STORED` the names that its fields, in their
    order, are stored under. All are saved together, so what is on disk always describes one moment.
    """

    def __init__(
        self,
        saved: Mapping[str, Any] | None = None,
        write: Callable[[Mapping[str, Any]], None] | None = None,
        every: float = 0.0,
    ) -> None:
        self._entries, self._write, self._every = dict(saved or {}), write, every
        self._saved_at, self._save_seconds = time.monotonic(), 0.0
        self.before_saving: list[Callable[[], None]] = []
        self.check_inputs: Callable[[], None] = lambda: None  # raises if the work is not to be kept

    def get(self, name: str, kind: type[T]) -> T | None:
        return _from_tree(self._entries[name], kind) if name in self._entries else None

    def put(self, name: str, value: T) -> T:
        if self._write is not None:
            self._entries[name] = _to_tree(value)
        return value

    def drop(self, *prefixes: str) -> None:
        self._entries = {k: v for k, v in self._entries.items() if not k.startswith(prefixes)}

    def save_if_due(self, next_chance: float = 0.0) -> None:
        """`next_chance` is how many seconds will pass before this is called again."""
        waited = time.monotonic() - self._saved_at
        if waited + next_chance >= self._every and waited >= self._save_seconds:
            self.save()

    def save(self) -> None:
        if self._write is not None:
            began = time.monotonic()
            self.check_inputs()
            for prepare in self.before_saving:
                prepare()
            self._write(self._entries)
            self._saved_at = time.monotonic()
            self._save_seconds = self._saved_at - began


def _to_tree(value: Any) -> Any:
    if hasattr(value, "STORED"):
        fields = _stored_fields(type(value))
        return {key: _to_tree(getattr(value, name)) for key, name in fields.items()}
    return value.to_tree() if hasattr(value, "to_tree") else value


def _from_tree(tree: Any, kind: Any) -> Any:
    if tree is None:
        return None
    if isinstance(kind, types.UnionType):  # a record that may be absent
        kind = typing.get_args(kind)[0]
    if hasattr(kind, "STORED"):
        fields, hints = _stored_fields(kind), typing.get_type_hints(kind)
        return kind(**{fields[k]: _from_tree(v, hints[fields[k]]) for k, v in tree.items()})
    return kind.from_tree(tree) if hasattr(kind, "from_tree") else tree


def _stored_fields(kind: Any) -> dict[str, str]:
    return dict(zip(kind.STORED, (field.name for field in dataclasses.fields(kind)), strict=False))
