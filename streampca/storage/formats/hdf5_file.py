"""Opening an HDF5 file to read it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import h5py

from streampca.storage.files.location import Location


@contextmanager
def open_file(location: Location) -> Iterator[Any]:
    """Without a chunk cache: reads follow the chunks, so it would only take memory."""
    with ExitStack() as stack:
        with location.reading():
            target = location.url if location.is_local else stack.enter_context(location.open())
            file = stack.enter_context(_opened(target))
        yield file


def _opened(target: Any) -> Any:
    try:
        return h5py.File(target, "r", rdcc_nbytes=0)
    except OSError as error:
        if "SWMR" not in str(error):
            raise
    return h5py.File(target, "r", rdcc_nbytes=0, swmr=True)  # its writer allows readers


def limit_metadata_cache(file: Any) -> None:
    """Left alone, it grows with the number of chunks or strings."""
    config = file.id.get_mdc_config()
    config.set_initial_size = True
    config.initial_size = config.min_size = config.max_size = 2**19
    file.id.set_mdc_config(config)
