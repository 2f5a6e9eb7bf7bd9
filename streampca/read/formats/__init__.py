"""Opening a file as the format that its content shows it to be."""

import os
import pkgutil
import re
import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any, TypeAlias, cast

from streampca.data.reading import Reading
from streampca.errors import InputError
from streampca.files.location import GZIP, Location
from streampca.files.scratch import Scratch
from streampca.files.version import Version
from streampca.read.formats.container import Container

Opener: TypeAlias = Callable[[], AbstractContextManager[Container]]

PARQUET = b"PAR1"
_HDF5, _ZIP = b"\x89HDF\r\n\x1a\n", b"PK\x03\x04"
_CSV, _MATRIX_MARKET = "csv:CsvTable", "matrix_market:MatrixMarket"
_ARROW_STREAM, _NPZ = "arrow:ArrowStream", "npz:NpzContainer"

FORMATS = {
    _HDF5: "hdf5:Hdf5Container",
    _ZIP: "zarr:ZarrContainer",
    b"\x93NUMPY": "npy:NpyContainer",
    b"CDF\x01": "netcdf3:Netcdf3Container",
    b"CDF\x02": "netcdf3:Netcdf3Container",
    b"CDF\x05": "netcdf3:Netcdf3Container",
    PARQUET: "parquet:ParquetTable",
    b"ARROW1\0": "arrow:ArrowFile",
    b"\xff\xff\xff\xff": _ARROW_STREAM,
    b"%%MatrixMarket": _MATRIX_MARKET,
    b"l\x1b\x01": "plink:open_plink",
    **dict.fromkeys([b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"], "tiff:open_tiff"),
}
"""By a file's first bytes, its container as module:class, since some are slow to import."""

BY_NAME = {
    **dict.fromkeys([".csv", ".tsv", ".csv.gz", ".tsv.gz"], _CSV),
    ".mtx.gz": _MATRIX_MARKET,
    **dict.fromkeys([".mrc", ".mrcs", ".st", ".ali"], "mrc:open_mrc"),
    ".npz": _NPZ,
    ".safetensors": "safetensors:SafetensorsContainer",
}
"""By the end of a file's name, the containers of formats that no first bytes tell."""

READ_ONCE = _CSV, _MATRIX_MARKET, _NPZ, _ARROW_STREAM
"""Formats that can be read only from their start. Their containers take `scratch` and `reading`."""

ENVI_SUFFIXES = "", ".img", ".dat", ".bsq", ".bil", ".bip", ".raw", ".bin", ".envi"

_MAY_BE_TEXT = re.compile(r"(?i).*\.(txt|tab|psv|dat|data)(\.gz)?")
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1f]")
_SPREADSHEETS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".numbers"
_FOR_PLINK2 = re.compile(r"(?i)(.*)\.(pgen|bcf|vcf)(\.b?gz)?")

_ADVICE = {
    b"l\x1b\0": "has a row for each person; rewrite it with `plink2 --bfile NAME --make-bed`",
    b"MATLAB 5": "is an old MATLAB file; save it again with -v7.3",
    GZIP: "is gzipped; unpack it first",
    b"version https://git-lfs": "is a Git LFS pointer; run `git lfs pull`",
}


@contextmanager
def open_container(
    location: Location, scratch: Scratch | None = None, reading: Reading | None = None
) -> Iterator[Container]:
    """Open a file as its format. One that can be read only from its start is kept in scratch."""
    with location.reading():
        reading = reading or Reading()
        name = _format_of(location, is_text=bool(reading.csv))
        kind = pkgutil.resolve_name(f"{__name__}.{name}")
        if name in READ_ONCE:
            version = Version.of(location)
            container = kind(location, scratch or Scratch(), reading)
        else:
            version, container = None, kind(location)
        with closing(container):
            yield container
        if version:
            version.check()


def reopener(container: Container) -> Opener:
    location = container.location
    if location is None or container.is_recipe:
        return cast(Opener, partial(nullcontext, container))
    return partial(open_container, location)


def root_attributes(location: Location) -> Mapping[str, Any]:
    """The attributes of a file's root; empty if the file is absent or unreadable."""
    with suppress(InputError), open_container(location) as container:
        return container.attrs
    return {}


def envi_header(values: Location) -> Location | None:
    """The header beside a file of ENVI values, if it has one."""
    if "?" in values.url and values.is_http:  # a signed link serves one file
        return None
    for stem in dict.fromkeys([values.name, os.path.splitext(values.name)[0]]):
        if (header := values.sibling(f"{stem}.hdr")).exists():
            with header.open() as file:
                return header if file.read(4) == b"ENVI" else None
    return None


def _refuse_other_genotypes(location: Location) -> None:
    if location.suffix in (".bim", ".fam"):
        raise InputError(f"{location} has only labels; give the .bed that lies beside it")
    if found := _FOR_PLINK2.fullmatch(str(location)):
        stem, kind = found[1], found[2].lower()
        given = ["--pfile", stem] if kind == "pgen" else [f"--{kind}", str(location)]
        command = shlex.join(["plink2", *given, "--max-alleles", "2", "--make-bed", "--out", stem])
        raise InputError(f"{location} must be converted to a .bed first: {command}")


def _format_of(location: Location, is_text: bool) -> str:
    """A file's container, as module:class. With `is_text`, one of no other format is CSV."""
    is_folder = location.is_directory()
    if (is_folder or location.suffix == ".zarr" or location.is_http) and location.is_zarr_store():
        return FORMATS[_ZIP]
    if is_folder and any(n.endswith(("matrix.mtx", "matrix.mtx.gz")) for n in location.names()):
        return _MATRIX_MARKET
    if is_folder:
        raise InputError(
            f"{location} is a directory but not a (finished) Zarr store; to read the files in it, "
            f"give a glob such as '{location}/*.h5'"
        )
    with location.open() as file:
        if not (head := file.read(32)):
            raise InputError(f"{location} is empty")
        if location.suffix in _SPREADSHEETS:
            raise InputError(f"{location} is a spreadsheet; save the sheet as a .csv file")
        _refuse_other_genotypes(location)
        is_header = location.suffix == ".hdr" and head.startswith(b"ENVI")
        may_be_raw = location.suffix in ENVI_SUFFIXES and not head.startswith((PARQUET, _HDF5))
        if is_header or (may_be_raw and envi_header(location)):  # its values begin with anything
            return "raster:open_envi"
        named = [name for end, name in BY_NAME.items() if location.name.lower().endswith(end)]
        if head.startswith(_ZIP) and location.suffix == ".npz":
            return _NPZ
        for start, name in FORMATS.items():
            is_a_word = start == PARQUET and not _CONTROL.search(head)  # the name of a column
            if head.startswith(start) and not is_a_word and (start != _ZIP or location.is_local):
                return name
        advice = next((text for start, text in _ADVICE.items() if head.startswith(start)), "")
        may_be_text = head.startswith(GZIP) or not advice
        if named and may_be_text:
            return named[0]
        signature, offset = head, 512
        while signature:  # a user block puts the signature at a power of two
            if signature.startswith(_HDF5):
                return FORMATS[_HDF5]
            file.seek(offset)
            signature, offset = file.read(len(_HDF5)), 2 * offset
    if may_be_text and (is_text or _MAY_BE_TEXT.fullmatch(location.name)):
        return _CSV
    problem = (
        "is not HDF5, NetCDF, Zarr, Parquet, Arrow, TIFF or .npy, nor named .csv, .txt or .mrc"
    )
    raise InputError(f"{location} {advice or f'{problem}; convert or rename it'}")
