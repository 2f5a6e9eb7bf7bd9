"""--cache: what a pass found in each input, kept under a digest of all that it depends on."""

import logging
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

from streampca import records
from streampca.engine import saving
from streampca.engine.reduction import Reduction
from streampca.engine.sweep import InputWatch
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.types import Span

T = TypeVar("T")
log = logging.getLogger("streampca")

_SUFFIX = ".streampca-cache"


class InputCache:
    """An entry is whole or absent, and never changes. So runs need no lock to share a folder."""

    def __init__(self, folder: Location) -> None:
        self._folder, self._used = folder, set[str]()
        with folder.writing():
            os.makedirs(folder.url, exist_ok=True)

    def total(self, reduction: Reduction[T], read: Callable[[Span], T]) -> T:
        """The result of a pass, for which `read` is given only the inputs that have no entry."""
        total, parts = None, reduction.parts()
        for member, lines in enumerate(parts):
            if not lines.size:
                continue
            if (key := reduction.cache_key(member)) is None:
                result = read(lines)
            else:
                self._used.add(name := saving.digest(key)[:40] + _SUFFIX)
                if (result := self._get(name)) is None:
                    self._put(name, result := read(lines))
            total = result if total is None else reduction.merge(total, result)
            del result  # before the next is loaded
        InputWatch(reduction.inputs(parts)).check()
        return cast(T, total)

    def _get(self, name: str) -> Any:
        """The result of this name, or None if there is none or it is damaged."""
        if not (file := self._folder / name).exists():
            return None
        try:
            with records.open_record(file, "cache") as root:
                tree = records.read_tree(root, is_checked=True)
                return saving.from_tree(tree) if tree["name"] == name else None
        except InputError as error:
            log.info("%s; its input is read again", error)
            return None

    def _put(self, name: str, result: Any) -> None:
        unfinished = Path(self._folder.url, f".{uuid.uuid4().hex}{_SUFFIX}")
        with self._folder.writing():
            records.write_record(unfinished, "cache", {"name": name, **saving.to_tree(result)})
            with suppress(FileNotFoundError):  # another run has tidied it away
                unfinished.replace(unfinished.with_name(name))

    def tidy(self) -> None:
        """Remove the entries that this run has had no use for."""
        for path in Path(self._folder.url).iterdir():
            if path.name.endswith(_SUFFIX) and path.name not in self._used:
                with suppress(OSError):
                    path.unlink()
