"""Folders that stand for the files in them."""

import re
from collections.abc import Iterator
from contextlib import suppress

from streampca.errors import InputError
from streampca.files.location import Location, natural_order
from streampca.read.formats import PARQUET
from streampca.read.formats.matrix_market import TENX_MATRIX

_IMAGE = re.compile(r"(?i)[^.].*\.(tiff?|mrcs?)")


def files_in(location: Location) -> list[Location]:
    """A folder stands for its Parquet files, at any depth, its images, or several 10x matrices."""
    with location.reading():
        if location.suffix == ".zarr" or not location.is_directory() or location.is_zarr_store():
            return [location]
        if matrices := sorted(filter(TENX_MATRIX.fullmatch, location.names()), key=natural_order):
            return [location / name for name in matrices] if matrices[1:] else [location]
        if images := _images_among(location.names()):
            return [location / name for name in images]
        for folder in _enclosing(location):
            with suppress(PermissionError):
                _refuse_versioned(folder, folder.names())
        files = [*_files_below(location)]
        if not any(file.suffix == ".parquet" or not file.suffix for file in files):
            return [location]
        found = [file for file in files if file.suffix == ".parquet" or _is_parquet(file)]
        return sorted(found, key=lambda file: natural_order(file.url)) or [location]


def _images_among(names: list[str]) -> list[str]:
    """None beside Parquet files, where they are more likely plots than data."""
    if any(name.endswith(".parquet") for name in names):
        return []
    return sorted(filter(_IMAGE.fullmatch, names), key=natural_order)


def _enclosing(folder: Location) -> Iterator[Location]:
    """The folders above that it could be a partition of."""
    while "=" in folder.name or folder.name == "data":
        folder = Location(folder.url.rpartition("/")[0], folder.options)
        yield folder


def _files_below(folder: Location) -> Iterator[Location]:
    """What begins with an underscore or a dot is not data."""
    entries = {
        entry["name"].rstrip("/").rpartition("/")[2]: entry
        for entry in folder.fs.ls(folder.path, detail=True)
        if entry["name"].rstrip("/") != folder.path
    }
    _refuse_versioned(folder, [*entries])
    for name, entry in entries.items():
        if name.startswith(("_", ".")):
            continue
        is_link = entry.get("islink")
        if entry["type"] != "directory" and not (is_link and (folder / name).is_directory()):
            yield folder / name
        elif not (folder / name).is_zarr_store():
            yield from _files_below(folder / name)


def _refuse_versioned(folder: Location, names: list[str]) -> None:
    """Only the log of such a table says which of its files are current."""
    notes = (folder / "metadata").names() if "metadata" in names else []
    kinds = {
        "a Delta": "_delta_log" in names,
        "a Hudi": ".hoodie" in names,
        "an Iceberg": any(".metadata.json" in name for name in notes),
    }
    if kind := next(filter(kinds.get, kinds), None):
        raise InputError(
            f"{folder} is {kind} table, whose files may hold deleted rows; give a reader of it in "
            "Python, or its current files by name or as a glob"
        )


def _is_parquet(file: Location) -> bool:
    """Hive and Trino give their files no suffix."""
    with file.open() as opened:
        return opened.read(len(PARQUET)) == PARQUET
