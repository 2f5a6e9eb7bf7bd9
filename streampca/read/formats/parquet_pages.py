"""The sizes of a Parquet column's pages. A page is decoded whole, and the footer omits its size."""

import os
from collections.abc import Iterator
from typing import IO, Any

# The numbers of a page header's fields, and of Thrift's compact types.
_SIZE, _STORED_SIZE, _KINDS, _COUNT = 2, 3, (5, 7, 8), 1
_INTEGERS, _BINARY, _STRUCT = (4, 5, 6), 8, 12


def pages(file: IO[bytes], chunk: Any) -> Iterator[tuple[int, int]]:
    """For each page of a column chunk, its bytes once unpacked and the number of its values."""
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    file.seek(start)
    while file.tell() < start + chunk.total_compressed_size:
        header = _struct(file)
        yield header[_SIZE], sum(header[kind][_COUNT] for kind in _KINDS if kind in header)
        file.seek(header[_STORED_SIZE], os.SEEK_CUR)


def _struct(file: IO[bytes]) -> dict[int, Any]:
    """Its integers and structs, by field. A truth takes no bytes, and a header has no lists."""
    fields, number = dict[int, Any](), 0
    while byte := file.read(1)[0]:
        step, kind = divmod(byte, 16)
        number = number + step if step else _varint(file) // 2
        if kind in _INTEGERS:
            fields[number] = _varint(file) // 2  # the lowest bit is the sign, and no size has one
        elif kind == _STRUCT:
            fields[number] = _struct(file)
        elif kind == _BINARY:
            file.seek(_varint(file), os.SEEK_CUR)
    return fields


def _varint(file: IO[bytes]) -> int:
    value, shift = 0, 0
    while (byte := file.read(1)[0]) >= 128:
        value, shift = value | (byte - 128) << shift, shift + 7
    return value | byte << shift
