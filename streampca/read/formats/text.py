"""Text files, plain or gzipped."""

import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any

from streampca.files.location import Location

GZIP = b"\x1f\x8b"


@contextmanager
def open_text(location: Location, encoding: str = "utf-8-sig") -> Iterator[IO[str]]:
    """Lines keep their ends as they were written."""
    with location.open() as file:
        is_gzipped = file.read(len(GZIP)) == GZIP
        file.seek(0)
        plain: Any = gzip.GzipFile(fileobj=file) if is_gzipped else file
        yield io.TextIOWrapper(plain, encoding, newline="")
