"""Folders that stand for the files in them."""

from contextlib import suppress

from streampca.errors import InputError
from streampca.storage.files.location import Location


def files_in(location: Location) -> list[Location]:
    """A folder of Parquet files stands for them all, at any depth."""
    with location.reading():
        is_folder = location.suffix != ".zarr" and location.is_directory()
        if is_folder and not location.is_zarr_store():
            if (location / "_delta_log").exists():
                raise InputError(
                    f"{location} is a Delta table, whose files may hold deleted rows; give a "
                    "reader of it in Python, or its files as a glob"
                )
            with suppress(InputError):
                found = (location / "**/*.parquet").matches()
                # Spark names folders like files, and what begins with an underscore is not data.
                folders = {f.url.rpartition(".parquet/")[0] + ".parquet" for f in found}
                files = [f for f in found if f.url not in folders]
                return [f for f in files if "/_" not in f.url.removeprefix(location.url)] or [
                    location
                ]
    return [location]
