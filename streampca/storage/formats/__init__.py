"""Opening a file as the format that its content shows it to be."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from typing import Any, TypeAlias

from streampca.errors import InputError
from streampca.storage.files.location import Location
from streampca.storage.files.spool import Spool
from streampca.storage.formats.container import Container

Opener: TypeAlias = Callable[[], AbstractContextManager[Container]]

_HDF5, _ZIP = b"\x89HDF\r\n\x1a\n", b"PK\x03\x04"

FORMATS = {
    _HDF5: "hdf5:Hdf5Container",
    _ZIP: "zarr:ZarrContainer",
    b"\x93NUMPY": "npy:NpyContainer",
    b"CDF\x01": "netcdf3:Netcdf3Container",
    b"CDF\x02": "netcdf3:Netcdf3Container",
    b"CDF\x05": "netcdf3:Netcdf3Container",
    b"PAR1": "parquet:ParquetTable",
    b"ARROW1": "arrow:ArrowFile",
    b"\xff\xff\xff\xff": "arrow:ArrowStream",
}
"""By a file's first bytes, its container as module:class, since some are slow to import."""

BY_NAME = {
    **dict.fromkeys([".csv", ".tsv", ".csv.gz", ".tsv.gz"], "csv:CsvTable"),
    ".npz": "npz:NpzContainer",
    ".safetensors": "safetensors:SafetensorsContainer",
}
"""Those that no first bytes tell."""

_TENX_FOLDER = "matrix_market:MatrixMarketFolder"
_READ_ONCE = "csv:CsvTable", "npz:NpzContainer", "arrow:ArrowStream", _TENX_FOLDER  # with a spool

_ADVICE = {
    b"MATLAB 5": "is an old MATLAB file; save it again with -v7.3",
    b"\x1f\x8b": "is gzipped; unpack it first",
    b"version https://git-lfs": "is a Git LFS pointer; run `git lfs pull`",
}


@contextmanager
def open_container(location: Location, spool: Spool | None = None) -> Iterator[Container]:
    with location.reading():
        kind = pkgutil.resolve_name(f"{__name__}.{(name := _format_of(location))}")
        with closing(kind(location, spool) if name in _READ_ONCE else kind(location)) as container:
            yield container


def reopener(container: Container) -> Opener:
    location = container.location
    if location is None or container.is_recipe:
        return partial(_still_open, container)
    return partial(open_container, location)


@contextmanager
def _still_open(container: Container) -> Iterator[Container]:
    yield container


def root_attributes(location: Location) -> Mapping[str, Any]:
    """Empty if the file is absent or unreadable."""
    with suppress(InputError), open_container(location) as container:
        return container.attrs
    return {}


def _format_of(location: Location) -> str:
    is_folder = location.is_directory()
    if (is_folder or location.suffix == ".zarr" or location.is_http) and location.is_zarr_store():
        return FORMATS[_ZIP]
    if is_folder and {"matrix.mtx", "matrix.mtx.gz"} & {*location.names()}:
        return _TENX_FOLDER
    if is_folder:
        raise InputError(
            f"{location} is a directory but not a (finished) Zarr store; to read the files in it, "
            f"give a glob such as '{location}/*.h5'"
        )
    with location.open() as file:
        head = file.read(32)
        named = [name for end, name in BY_NAME.items() if location.name.lower().endswith(end)]
        if named and head.startswith(_ZIP) and location.suffix == ".npz":
            return named[0]
        for start, name in FORMATS.items():
            if head.startswith(start) and (start != _ZIP or location.is_local):
                return name
        if named and head:
            return named[0]
        signature, offset = head, 512
        while signature:  # a user block puts the signature at a power of two
            if signature.startswith(_HDF5):
                return FORMATS[_HDF5]
            file.seek(offset)
            signature, offset = file.read(len(_HDF5)), 2 * offset
    problem = (
        "is not HDF5, NetCDF, Zarr, Parquet, Arrow or .npy, nor named .csv or .tsv; convert it"
        if head
        else "is empty"
    )
    advice = next((text for start, text in _ADVICE.items() if head.startswith(start)), problem)
    raise InputError(f"{location} {advice}")
