"""The attributes that say that streampca wrote a file, and with which model.

Most formats have a place for them. In .npy they follow the values, where readers do not look. CSV
has no such place, so the file system keeps them as an extended attribute, if it can.
"""

import io
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from streampca.read.formats.container import Container

_TRAILER = b"\nstreampca "
_LONGEST = 512
_LONGEST_EXTENDED = 3000  # ext4 has one block of 4 kB for all of a file's attributes
_ATTRIBUTE = "user.streampca"


def marks_of(container: Container) -> Mapping[str, Any]:
    location = container.location
    if location and location.suffix == ".npy":
        with location.open() as file:
            file.seek(max(0, file.seek(0, io.SEEK_END) - _LONGEST))
            _, found, text = file.read(_LONGEST).rpartition(_TRAILER)
        with suppress(ValueError):
            return dict(json.loads(text)) if found else {}
    if location and location.suffix == ".csv" and location.is_local:
        with suppress(OSError, AttributeError):
            marks, size = json.loads(os.getxattr(location.url, _ATTRIBUTE))
            if size == os.path.getsize(location.url):  # or other data were written over it
                return dict(marks)
    return container.attrs


def kind_of(container: Container) -> str:
    """Such as "scores"; empty for a file that streampca did not write."""
    return str(marks_of(container).get("streampca_kind", ""))


def npy_trailer(marks: Mapping[str, Any]) -> bytes:
    return _TRAILER + json.dumps(_within(marks, _LONGEST - len(_TRAILER))).encode()


def mark_csv(path: str, marks: Mapping[str, Any]) -> None:
    marks = _within(marks, _LONGEST_EXTENDED)
    with suppress(OSError, AttributeError):
        os.setxattr(path, _ATTRIBUTE, json.dumps([marks, os.path.getsize(path)]).encode())


def _within(marks: Mapping[str, Any], room: int) -> Mapping[str, Any]:
    """Without the list of the inputs, if they would take more bytes than there is room for."""
    fits = len(json.dumps(marks)) <= room
    return marks if fits else {key: value for key, value in marks.items() if key != "inputs"}
