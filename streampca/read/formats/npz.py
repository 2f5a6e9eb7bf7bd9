"""NumPy's .npz: a zip of .npy files, which may be the parts of one of SciPy's sparse matrices."""

import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

import numpy as np

from streampca.data.arrays import PIECE_BYTES, StoredArray
from streampca.data.reading import Reading
from streampca.errors import InputError
from streampca.files.location import Location
from streampca.files.scratch import Scratch
from streampca.read.formats.container import Container, Node, plain_text
from streampca.read.formats.npy import read_header
from streampca.read.formats.objects import array_in_scratch
from streampca.read.formats.raw_array import raw_array

_LOCAL_HEADER = struct.Struct("<26xHH")  # ends in the lengths of the name and of the extra field


class NpzContainer(Container):
    """A member that is compressed can only be read from its start, so it is unpacked to scratch."""

    format, is_recipe = "NumPy", True
    location: Location

    def __init__(self, location: Location, scratch: Scratch, reading: Reading) -> None:
        self.location, self._scratch = location, scratch
        with location.open() as file, zipfile.ZipFile(file) as archive:
            self._members = {
                each.filename.removesuffix(".npy"): each for each in archive.infolist()
            }

    @contextmanager
    def _opened(self, name: str) -> Iterator[IO[bytes]]:
        with self.location.open() as file, zipfile.ZipFile(file) as archive:
            yield archive.open(self._members[name])

    def node(self, name: str) -> Node | None:
        if name:
            if name not in self._members:
                return None
            with self._opened(name) as member:
                shape, _, dtype = read_header(member)
            return Node(name, {}, shape, dtype)
        if not {"format", "shape", "data"} <= self._members.keys():
            return Node("")
        if (form := plain_text(self._values("format", ...)).item()) not in ("csr", "csc"):
            raise InputError(f"{self} holds a sparse matrix as {form}; save it after .tocsr()")
        return Node("", {"encoding-type": form, "shape": self._values("shape", ...)})

    def children(self, group: str) -> list[str]:
        return [] if group else [*self._members]

    def _values(self, name: str, index: Any) -> Any:
        with self._opened(name) as member:
            return np.lib.format.read_array(member, allow_pickle=False)[index]

    def array(self, name: str) -> StoredArray:
        entry, node = self._members[name], self.array_node(name)
        with self._opened(name) as member:
            shape, is_fortran, dtype = read_header(member)
            header = member.tell()
            if entry.compress_type != zipfile.ZIP_STORED:
                pieces = iter(lambda: member.read(PIECE_BYTES), b"")
                kept = self._scratch.joined(pieces, shape, dtype, is_fortran)
                return array_in_scratch(kept, self.location)
        with self.location.open() as file:
            file.seek(entry.header_offset)
            header += _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size)))
        return raw_array(self.location, node, is_fortran, offset=entry.header_offset + header)
