"""Write and read each layout with its own library, the way a user would."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py

from bench.workloads import Dataset, Workload

SUFFIXES = {"zarr": ".zarr", "csr": ".h5ad", "files": ""}


def write(workload: Workload, path: Path, blocks: Iterator[Any]) -> None:
    writers = {"zarr": _write_zarr, "csr": _write_h5ad, "files": _write_files}
    writers.get(workload.layout, _write_hdf5)(workload, path, blocks)


@contextmanager
def open_array(data: Dataset) -> Iterator[Any]:
    """The matrix in a single file or store, as an object that reads when sliced."""
    if data.workload.layout == "zarr":
        import zarr

        yield zarr.open_array(data.path, mode="r")
        return
    with h5py.File(data.path) as file:
        if data.workload.layout == "csr":
            from anndata.io import sparse_dataset

            yield sparse_dataset(file["X"])
        else:
            yield file["X"]


def read_batches(data: Dataset, size: float = 40e6) -> Iterator[Any]:
    """The rows in batches that are about `size` bytes when dense, or a file at a time."""
    if data.workload.layout == "files":
        for path in data.files():
            with h5py.File(path) as file:
                yield file["X"][:]
        return
    rows = data.workload.batch_rows(size)
    with open_array(data) as array:
        for start in range(0, data.workload.n, rows):
            yield array[start : start + rows]


def _write_hdf5(workload: Workload, path: Path, blocks: Iterator[Any]) -> None:
    options: dict[str, Any] = {}
    if workload.layout != "contiguous":
        options["chunks"] = (min(workload.chunk_rows, workload.n), workload.d)
    if workload.layout == "gzip":
        options.update(compression="gzip", shuffle=True)
    with h5py.File(path, "x") as file:
        _fill(file.create_dataset("X", (workload.n, workload.d), "float32", **options), blocks)


def _write_zarr(workload: Workload, path: Path, blocks: Iterator[Any]) -> None:
    import zarr

    array = zarr.create_array(
        path,
        shape=(workload.n, workload.d),
        chunks=(workload.chunk_rows, workload.d),
        dtype="float32",
        compressors=zarr.codecs.ZstdCodec(),
        zarr_format=3,
    )
    _fill(array, blocks)


def _write_files(workload: Workload, path: Path, blocks: Iterator[Any]) -> None:
    path.mkdir()
    rows = workload.chunk_rows
    parts = (block[i : i + rows] for block in blocks for i in range(0, len(block), rows))
    for number, part in enumerate(parts):
        with h5py.File(path / f"part{number:05}.h5", "x") as file:
            file["X"] = part


def _write_h5ad(workload: Workload, path: Path, blocks: Iterator[Any]) -> None:
    import anndata

    anndata.AnnData(shape=(workload.n, workload.d)).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        anndata.io.write_elem(file, "X", next(blocks))
        matrix = anndata.io.sparse_dataset(file["X"])
        for block in blocks:
            matrix.append(block)


def _fill(array: Any, blocks: Iterator[Any]) -> None:
    start = 0
    for block in blocks:
        array[start : start + len(block)] = block
        start += len(block)
