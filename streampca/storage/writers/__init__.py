"""Outputs, one module for each format."""

from collections.abc import Callable, Iterable

from streampca.storage.files.location import Location
from streampca.storage.files.output import Output
from streampca.storage.formats import root_attributes


def claim(
    target: Location,
    overwrite: bool,
    inputs: Iterable[Location] = (),
    job: str | None = None,
    waiting: Callable[[], None] | None = None,
) -> Output:
    """An output that knows whether it is a folder, and that lets `job` replace its own result."""

    def may_replace() -> bool:
        return overwrite or (job is not None and root_attributes(target).get("job") == job)

    return Output(target, may_replace, inputs, job, waiting, is_store=target.suffix == ".zarr")
