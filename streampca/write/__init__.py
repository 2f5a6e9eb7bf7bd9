"""Outputs, one module for each format, chosen by the suffix of their name."""

import pkgutil
from collections.abc import Callable, Iterable
from typing import NamedTuple

from streampca.files.location import Location
from streampca.files.output import Output
from streampca.files.scratch import Scratch
from streampca.read.formats import root_attributes
from streampca.write.writer import FileWriter


class _Format(NamedTuple):
    """A writer as module:class, since some are slow to import, and the results it can hold."""

    writer: str
    kinds: tuple[str, ...] = ("scores", "reconstruction", "maps")


WRITERS = {
    ".zarr": _Format("zarr:ZarrWriter"),
    ".h5": _Format("hdf5:Hdf5Writer"),
    ".hdf5": _Format("hdf5:Hdf5Writer"),
    ".nc": _Format("hdf5:NetcdfWriter"),
    ".h5ad": _Format("anndata:AnnDataWriter", ("scores",)),
    ".parquet": _Format("sequential:ParquetWriter"),
    ".csv": _Format("sequential:CsvWriter"),
    ".tif": _Format("tiff:TiffWriter", ("scores", "reconstruction")),
    ".tiff": _Format("tiff:TiffWriter", ("scores", "reconstruction")),
    ".npy": _Format("sequential:NpyWriter", ("scores",)),
}


def suffixes(kind: str) -> tuple[str, ...]:
    """Of the formats that can hold "scores", a "reconstruction", "maps" or an "archive"."""
    if kind == "archive":
        return (".zarr",)
    return tuple(suffix for suffix, entry in WRITERS.items() if kind in entry.kinds)


def writer_for(target: Location, kind: str = "") -> type[FileWriter]:
    name = "archive:ArchiveWriter" if kind == "archive" else WRITERS[target.suffix].writer
    writer: type[FileWriter] = pkgutil.resolve_name(f"{__name__}.{name}")
    return writer


def claim(
    target: Location,
    overwrite: bool,
    inputs: Iterable[Location] = (),
    job: str | None = None,
    waiting: Callable[[], None] | None = None,
    scratch: Scratch | None = None,
) -> Output:
    """An output that knows whether it is a folder, and that lets `job` replace its own result."""

    def may_replace() -> bool:
        return overwrite or (job is not None and root_attributes(target).get("job") == job)

    is_store = target.suffix in WRITERS and writer_for(target).is_store
    return Output(target, may_replace, inputs, job, waiting, is_store, scratch)
