"""Files that differ from an earlier one only in their values, and so need no parsing.

Parsing a small HDF5 file takes ten times as long as reading and multiplying its values.
"""

import fcntl
import math
import os
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from streampca.data.arrays import stamped
from streampca.data.member import Member
from streampca.data.source import Flattened
from streampca.files.location import Location
from streampca.read.formats.places import place_of
from streampca.read.formats.raw_array import RawArray

_MOST_METADATA = 2**16


class Template:
    """An input that has been opened, for later files to be compared with."""

    def __init__(self, member: Member) -> None:
        self._member = member

    def matching(self, item: Any) -> Member | None:
        """What opening `item` would give, if every byte of it but the values is the same."""
        member, array = self._member, self._member.arrays[0]
        if not (isinstance(item, Location) and isinstance(array, RawArray) and self._metadata):
            return None
        if item.suffix != array.location.suffix or _metadata_of(item, array) != self._metadata:
            return None
        array = replace(array, location=item, files=(item,) * len(array.files), **stamped(item))
        source, home = Flattened(array, member.sample_axes), member.home.path
        place = place_of(item)._replace(path=home)
        return replace(member, source=source, arrays=(array,), location=item, home=place)

    @cached_property
    def _metadata(self) -> tuple[bytes, bytes] | None:
        """The bytes around its values; None if it also has labels, packing or links."""
        member, array = self._member, self._member.arrays[0]
        is_bare = isinstance(member.source, Flattened) and not member.find_labels
        if not (is_bare and isinstance(array, RawArray) and {*array.files} == {member.location}):
            return None
        is_as_parsed = not array.record_bytes and array.location.stamp() == array.stamp
        return _metadata_of(array.location, array) if is_as_parsed else None


def _metadata_of(location: Location, like: RawArray) -> tuple[bytes, bytes] | None:
    """The bytes before and after the values. None for any trouble, which parsing will explain."""
    if not location.is_local:
        return None
    end = like.offset + math.prod(like.shape) * like.dtype.itemsize
    with suppress(OSError), location.open() as file:
        fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)  # HDF5 locks a file while it writes
        rest = os.fstat(file.fileno()).st_size - end
        if 0 <= rest <= _MOST_METADATA - like.offset:
            return os.pread(file.fileno(), like.offset, 0), os.pread(file.fileno(), rest, end)
    return None
