"""--cache: what a pass found in each input, kept under a digest of all that it depends on."""

import logging
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from streampca import records
from streampca.engine import saving
from streampca.errors import InputError
from streampca.files.location import Location

log = logging.getLogger("streampca")

_SUFFIX = ".streampca-cache"


class InputCache:
    """An entry is whole or absent, and never changes. So runs need no lock to share a folder."""

    def __init__(self, folder: Location) -> None:
        self._folder, self._used = folder, set[str]()
        with folder.writing():
            os.makedirs(folder.url, exist_ok=True)

    def name_for(self, key: Any) -> str:
        name = saving.digest(key)[:40] + _SUFFIX
        self._used.add(name)
        return name

    def get(self, name: str) -> Any:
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

    def put(self, name: str, result: Any) -> None:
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
