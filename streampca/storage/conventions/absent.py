"""Chunks that were never written, which HDF5 and Zarr read as the fill value."""

from collections.abc import Sequence

from streampca.options import Reading
from streampca.storage.formats.arrays import StoredArray
from streampca.storage.formats.container import Node
from streampca.storage.matrix.source import Source


def as_gaps(
    source: Source,
    arrays: Sequence[StoredArray],
    sample_axes: tuple[int, ...],
    node: Node,
    label: str,
    reading: Reading,
) -> tuple[Source, str]:
    """The decoded source, and what to add to an error about a gap in it."""
    return source, ""
