"""The pages of a Parquet column: their sizes, which the footer omits, and their plain floats.

pyarrow works out the list and the gap of every single value, which takes ten times as long as
reading it. Where a page holds whole lists without gaps, its bytes are already a matrix.
"""

import io
import os
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import IO, Any, TypeAlias

import numpy as np

from streampca.read.formats.table import pa
from streampca.types import Array, DType

Fields: TypeAlias = dict[int, Any]

LARGE_BYTES = 2**23
_LEAST_WIDTH = 32  # shorter lists have so many levels that pyarrow is quicker

# As Parquet numbers them: Thrift's compact types, the fields of a page's header, and encodings.
_TRUE, _FALSE, _INTEGERS, _BINARY, _STRUCT = 1, 2, (4, 5, 6), 8, 12
_SIZE, _STORED_SIZE, _CHECKSUM, _DATA_V1, _DICTIONARY, _DATA_V2 = 2, 3, 4, 5, 7, 8
_COUNT = 1
_V1_ENCODING, _DEFINITION_ENCODING, _REPETITION_ENCODING = 2, 3, 4
_V2_ENCODING, _DEFINITION_SIZE, _REPETITION_SIZE, _IS_COMPRESSED = 4, 5, 6, 7
_PLAIN, _RUNS, _BY_DICTIONARY = 0, 3, (2, 8)
_CODECS = "UNCOMPRESSED", "SNAPPY", "ZSTD", "GZIP", "BROTLI"


def pages(file: IO[bytes], chunk: Any) -> Iterator[tuple[int, int]]:
    """For each page of a column chunk, its bytes once unpacked and the number of its values."""
    for header in _headers(file, chunk):
        kinds = (_DATA_V1, _DICTIONARY, _DATA_V2)
        yield header[_SIZE], sum(header[kind][_COUNT] for kind in kinds if kind in header)


def whole_lists(
    file: IO[bytes], chunk: Any, n_rows: int, dtype: DType
) -> Iterator[tuple[int, Array]]:
    """Consecutive rows of a column chunk of lists, as matrices, each with its first row's number.

    They begin after any pages that use a dictionary, and end before the first that is unusual.
    """
    width, spare = divmod(chunk.num_values, max(1, n_rows))
    if spare or width < _LEAST_WIDTH or chunk.compression not in _CODECS:
        return
    if _PLAIN not in map(_encoding, _headers(file, chunk)):
        return
    seen, begun = 0, None  # the values so far, and those of a row that is not yet whole
    ready = list[tuple[int, Array]]()  # until the next page shows that their last list has ended
    for header in _headers(file, chunk):
        if _DICTIONARY in header:
            continue
        # Even a page that is skipped must be regular, or the later rows get wrong numbers.
        if (encoded := _encoded(file, header, chunk.compression, -seen % width, width)) is None:
            return
        yield from ready
        ready = []
        count = (header.get(_DATA_V1) or header[_DATA_V2])[_COUNT]
        start, seen = seen, seen + count
        if _encoding(header) in _BY_DICTIONARY and begun is None:
            continue
        has_gaps = len(encoded) != count * dtype.itemsize  # a gap is counted, and not stored
        if _encoding(header) != _PLAIN or has_gaps:
            return
        values: Array = np.frombuffer(encoded, dtype.newbyteorder("<"))
        if begun is None:
            if len(values) < (rest := -start % width):
                continue
            start, values = start + rest, values[rest:]
        elif len(begun):
            start, values = start - len(begun), np.concatenate([begun, values])
        rows, begun = np.split(values, [len(values) // width * width])
        if len(rows):
            ready = [(start // width, rows.reshape(-1, width))]
    yield from ready


def _encoding(header: Fields) -> int | None:
    if _DATA_V1 in header:
        return int(header[_DATA_V1][_V1_ENCODING])
    return int(header[_DATA_V2][_V2_ENCODING]) if _DATA_V2 in header else None


def _encoded(
    file: IO[bytes], header: Fields, codec: str, first: int, width: int
) -> memoryview | None:
    """The bytes of a page's values, if lists begin just at value `first` and each `width` after."""
    if header[_SIZE] > LARGE_BYTES:
        return None
    stored = memoryview(file.read(header[_STORED_SIZE]))
    if _CHECKSUM in header and zlib.crc32(stored) != header[_CHECKSUM] % 2**32:
        return None
    if page := header.get(_DATA_V2):
        levels = page[_REPETITION_SIZE] + page[_DEFINITION_SIZE]
        repetitions, values = stored[: page[_REPETITION_SIZE]], stored[levels:]
        if page.get(_IS_COMPRESSED, True):
            values = _unpacked(values, header[_SIZE] - levels, codec)
    else:
        page = header[_DATA_V1]
        if not page[_REPETITION_ENCODING] == page[_DEFINITION_ENCODING] == _RUNS:
            return None
        repetitions, rest = _split(_unpacked(stored, header[_SIZE], codec))
        values = _split(rest)[1]
    return values if _is_regular(bytes(repetitions), page[_COUNT], first, width) else None


def _unpacked(data: memoryview, size: int, codec: str) -> memoryview:
    return data if codec == "UNCOMPRESSED" else memoryview(pa.decompress(data, size, codec))


def _split(data: memoryview) -> tuple[memoryview, memoryview]:
    """The levels that lead some bytes, behind their length, and what follows them."""
    end = 4 + int.from_bytes(data[:4], "little")
    return data[4:end], data[end:]


@lru_cache(16)  # most pages of a column have the same levels
def _is_regular(repetitions: bytes, count: int, first: int, width: int) -> bool:
    """Whether these repetition levels start a list just at `first` and each `width` after."""
    stream, starts, place = io.BytesIO(repetitions), list[int](), 0
    while place < count:
        length, is_packed = divmod(_varint(stream), 2)
        if is_packed:
            bits = int.from_bytes(stream.read(length), "little")
            length = min(8 * length, count - place)
            starts += [place + at for at in range(length) if not bits >> at & 1]
        elif not stream.read(1)[0]:
            starts += range(place, min(place + length, count))
        place += length
    return starts == [*range(first, count, width)]


def _headers(file: IO[bytes], chunk: Any) -> Iterator[Fields]:
    """A column chunk's page headers. As each is yielded, the file is at the start of its page."""
    place = chunk.dictionary_page_offset or chunk.data_page_offset
    end = place + chunk.total_compressed_size
    while place < end:
        file.seek(place)
        header = _struct(file)
        place = file.tell() + max(0, header[_STORED_SIZE])
        yield header


def _struct(file: IO[bytes]) -> Fields:
    """A Thrift struct's truths, integers and structs, by field. A page header has no lists."""
    fields, number = Fields(), 0
    while byte := file.read(1)[0]:
        step, kind = divmod(byte, 16)
        number = number + step if step else _signed(file)
        if kind in (_TRUE, _FALSE):
            fields[number] = kind == _TRUE
        elif kind in _INTEGERS:
            fields[number] = _signed(file)
        elif kind == _STRUCT:
            fields[number] = _struct(file)
        elif kind == _BINARY:
            file.seek(_varint(file), os.SEEK_CUR)
    return fields


def _signed(file: IO[bytes]) -> int:
    size, is_negative = divmod(_varint(file), 2)
    return ~size if is_negative else size


def _varint(file: IO[bytes]) -> int:
    value, shift = 0, 0
    while (byte := file.read(1)[0]) >= 128:
        value, shift = value | (byte - 128) << shift, shift + 7
    return value | byte << shift
