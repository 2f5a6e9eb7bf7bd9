"""Opening an HDF5 file to read it, and creating one."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import h5py

from streampca.files.location import Location
from streampca.read.formats.hdf5_guards import CheckedReader, PatientWriter


@contextmanager
def open_file(location: Location, checked: bool = False) -> Iterator[Any]:
    """Without a chunk cache: reads follow the chunks, so it would only take memory.

    A remote file is always `checked` for damaged text, and one that is reaches no other file.
    """
    with ExitStack() as stack:
        with location.reading():
            target: Any = location.url
            if checked or not location.is_local:
                target = CheckedReader(stack.enter_context(location.open()))
            file = stack.enter_context(_opened(target))
        yield file


def _opened(target: Any) -> Any:
    try:
        return h5py.File(target, "r", rdcc_nbytes=0)
    except OSError as error:
        if "already open for write" not in str(error):
            raise
    return h5py.File(target, "r", rdcc_nbytes=0, swmr=True)  # if its writer allows readers


@contextmanager
def create_file(path: str) -> Iterator[Any]:
    """With checksums on its metadata, and its members in order, as NetCDF's tools need them.

    It has no chunk cache, so that a full disk shows when values are written.
    """
    settings = {"libver": ("v108", "latest"), "rdcc_nbytes": 1, "rdcc_nslots": 1}
    with io.FileIO(path, "w+") as raw:
        writer = PatientWriter(raw)
        with writer.watching(), h5py.File(writer, "w", track_order=True, **settings) as file:
            limit_metadata_cache(file)
            yield file


def limit_metadata_cache(file: Any) -> None:
    """Left alone, it grows with the number of chunks or strings."""
    config = file.id.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = config.max_size = 2**19
    file.id.set_mdc_config(config)
