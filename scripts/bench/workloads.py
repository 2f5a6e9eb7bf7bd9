"""The shapes and storage layouts that are measured. Every value is float32."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

Variances = NDArray[np.float64]
Layout = Literal["contiguous", "gzip", "row-chunks", "files", "zarr", "csr"]
Route = Literal["covariance", "gram", "krylov"]


@dataclass(frozen=True)
class Workload:
    """An n × d matrix, how it is stored, and how many components are asked of it."""

    name: str
    n: int
    d: int
    k: int
    layout: Layout = "contiguous"
    route: Route = "covariance"  # the method that suits the shape, for the reference and the floor
    chunk_rows: int = 1  # rows in a stored chunk, or in each of many files
    density: float = 1.0

    def scaled(self, factor: float) -> Self:
        """The same with fewer samples, and fewer features too where d × d is out of reach."""
        d = self.d if self.route == "covariance" else max(round(self.d * factor), 1000)
        return replace(self, n=max(round(self.n * factor), 200), d=d)

    def tiny(self) -> Self:
        """A file of the same kind that takes no time, to get imports and compiling done."""
        n, d = (100, 4000) if self.route == "gram" else (2000, min(self.d, 128))
        return replace(self, n=n, d=d)

    def batch_rows(self, size: float = 40e6) -> int:
        """Rows in about `size` bytes, in whole chunks so that none is decoded twice."""
        return max(round(size / (4 * self.d * self.chunk_rows)), 1) * self.chunk_rows

    def __str__(self) -> str:
        return f"{self.name}: {self.n:,} × {self.d:,}, {self.layout}, k = {self.k}"


@dataclass(frozen=True)
class Dataset:
    """A workload on disk."""

    workload: Workload
    path: Path

    @property
    def input(self) -> str:
        """What a user would type."""
        return str(self.path / "*.h5" if self.workload.layout == "files" else self.path)

    def files(self) -> list[Path]:
        if self.path.is_file():
            return [self.path]
        return sorted(path for path in self.path.rglob("*") if path.is_file())

    def warm(self) -> None:
        """Read the files into the page cache."""
        buffer = bytearray(2**20)
        for path in self.files():
            with path.open("rb", buffering=0) as file:
                while file.readinto(buffer):
                    pass

    def evict(self) -> None:
        """Drop the files from the page cache. A hypervisor or a disk may keep its own copy."""
        for path in self.files():
            with path.open("rb") as file:
                os.fsync(file)  # dirty pages cannot be dropped
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@dataclass(frozen=True)
class Case:
    """A dataset with its warm-up twin and its true top k variances."""

    data: Dataset
    tiny: Dataset
    reference: Variances


WORKLOADS = {
    workload.name: workload
    for workload in (
        Workload("tall", 1_000_000, 512, k=32),
        Workload("narrow", 16_000_000, 32, k=8),
        Workload("zarr", 1_000_000, 512, k=32, layout="zarr", chunk_rows=10_000),
        Workload("gzip", 250_000, 512, k=32, layout="gzip", chunk_rows=1000),
        Workload("sparse", 300_000, 2000, k=50, layout="csr", density=0.05),
        Workload("wide", 2000, 250_000, k=20, route="gram"),
        Workload("square", 30_000, 20_000, k=20, route="krylov"),
    )
}
TALL = WORKLOADS["tall"]
SHORT = replace(TALL, name="short", n=TALL.n // 10)
SMALL_FILES = Workload("small-files", 200_000, 128, k=16, layout="files", chunk_rows=100)
ROW_CHUNKS = Workload("row-chunks", 200_000, 128, k=16, layout="row-chunks")
LARGE_SPARSE = Workload(
    "large-sparse", 200_000, 30_000, k=50, layout="csr", route="krylov", density=0.02
)
