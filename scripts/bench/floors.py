"""The least that a pass could cost here: its bare products plus its bare reading.

The two are timed apart and added. Both run on one thread per core, with one BLAS thread each.
Centring, summing, checking, the eigensolve and all scheduling are left out.

Products are float32. Each thread repeats one on a tile that stays in cache, at the best of a few
tile sizes, until together they have covered the matrix.

    covariance  XᵀX by ssyrk, from SciPy's BLAS or NumPy's, whichever is faster.
    sparse      The upper triangle of XᵀX by a compiled loop, from a tile already held both by row
                and by column. (ssyrk on dense tiles is slower at this density.)
    gram        XXᵀ by in-place ssyrk, then UᵀX for k columns. The file is read twice.
    krylov      Xᵀ(XV) for 32 columns, and a read of the file, six times. This one is a yardstick
                more than a bound: from a random start, six such passes bring the residuals of the
                top 20 of a 1/i spectrum to about 2e-4, and a better start needs fewer.
    transform   XWᵀ. Writing as many bytes as the scores take, with no fsync, is added.

Reading is from the page cache into reused buffers.

    HDF5, h5ad  pread of the whole file, 1 MiB at a time.
    Zarr        Each chunk's file, then zstd.
    gzip        pread of each chunk, libdeflate, then undoing the shuffle with NumPy.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import h5py
import numpy as np
from threadpoolctl import threadpool_limits

from bench import kernels
from bench.measure import CORES, Result
from bench.workloads import Dataset

KRYLOV_PASSES = 6
KRYLOV_COLUMNS = 32
PIECE = 2**20


def fit_floor(data: Dataset) -> Result:
    n, d, k = data.workload.n, data.workload.d, data.workload.k
    reads = 1
    if data.workload.layout == "csr":
        products = _time_products(partial(kernels.sparse_scatter, data), n, (1000, 2000, 4000))
    elif data.workload.route == "covariance":
        products = min(
            _time_products(partial(kernel, d), n, (512, 1024, 2048, 4096, 16384))
            for kernel in (kernels.scatter, kernels.scatter_by_numpy)
        )
    elif data.workload.route == "gram":
        reads = 2
        products = _time_products(partial(kernels.gram, n), d, (512, 1024, 2048))
        products += _time_products(partial(kernels.projection, n, k), d, (64, 256, 1024))
    else:
        reads = KRYLOV_PASSES
        step = partial(kernels.krylov_step, d, KRYLOV_COLUMNS)
        products = KRYLOV_PASSES * _time_products(step, n, (64, 128, 256, 512))
    data.warm()
    return _add(products=products, reading=reads * time_reading(data))


def transform_floor(data: Dataset, output: Path) -> Result:
    n, d, k = data.workload.n, data.workload.d, data.workload.k
    return _add(
        products=_time_products(partial(kernels.projection, d, k), n, (32, 128, 512, 2048)),
        reading=time_reading(data),
        writing=_time_writing(output, 4 * n * k),
    )


def read_floor(data: Dataset, threads: int) -> Result:
    return Result(time_reading(data, threads))


def time_reading(data: Dataset, threads: int = CORES) -> float:
    read: Callable[[Dataset, Any], None]
    pieces: Sequence[Any]
    if data.workload.layout == "zarr":
        import numcodecs  # noqa: F401  (so that the import is not timed)

        read, pieces = _read_zstd, [path for path in data.files() if path.name != "zarr.json"]
    elif data.workload.layout == "gzip":
        chunks: list[Any] = []
        with h5py.File(data.path) as file:
            file["X"].id.chunk_iter(chunks.append)
        read, pieces = _read_gzip, chunks
    else:
        read, pieces = _read_bytes, range(0, data.path.stat().st_size, PIECE)
    cuts = [len(pieces) * i // threads for i in range(threads + 1)]
    return _time_together(
        [partial(read, data, pieces[cuts[i] : cuts[i + 1]]) for i in range(threads)]
    )


def _read_bytes(data: Dataset, offsets: Sequence[int]) -> None:
    buffer = bytearray(PIECE)
    with data.path.open("rb") as file:
        for offset in offsets:
            os.preadv(file.fileno(), [buffer], offset)


def _read_zstd(data: Dataset, paths: Sequence[Path]) -> None:
    from numcodecs import Zstd

    decoded = np.empty(4 * data.workload.chunk_rows * data.workload.d, np.uint8)
    stored = np.empty(2 * len(decoded), np.uint8)
    for path in paths:
        with path.open("rb", buffering=0) as file:
            Zstd().decode(stored[: file.readinto(stored)], out=decoded)


def _read_gzip(data: Dataset, chunks: Sequence[Any]) -> None:
    from deflate import zlib_decompress

    values = np.empty((data.workload.chunk_rows * data.workload.d, 4), np.uint8)
    with data.path.open("rb") as file:
        for chunk in chunks:
            stored = os.pread(file.fileno(), chunk.size, chunk.byte_offset)
            planes = np.frombuffer(zlib_decompress(stored, values.size), np.uint8).reshape(4, -1)
            for byte, plane in enumerate(planes):
                values[: len(plane), byte] = plane


def _time_writing(path: Path, size: int) -> float:
    piece = os.urandom(PIECE)
    start = perf_counter()
    with path.open("xb") as file:
        for offset in range(0, size, PIECE):
            file.write(piece[: size - offset])
    seconds = perf_counter() - start
    path.unlink()
    return seconds


def _time_products(
    make: Callable[[int], kernels.Kernel], length: int, tile_lengths: Sequence[int]
) -> float:
    """Seconds to cover `length` rows or columns, with the tile that does best on a twentieth."""

    def time(tile_length: int, fraction: float) -> float:
        count = max(round(fraction * length / tile_length / CORES), 1)
        workers = [make(tile_length) for _ in range(CORES)]
        with threadpool_limits(1):  # after `make`, which may load another BLAS
            for kernel in workers:
                kernel()
            seconds = _time_together([partial(_repeat, kernel, count) for kernel in workers])
        return seconds * length / (count * tile_length * CORES)

    candidates = {min(tile_length, length) for tile_length in tile_lengths}
    return time(min(candidates, key=partial(time, fraction=0.05)), fraction=1)


def _repeat(kernel: kernels.Kernel, count: int) -> None:
    for _ in range(count):
        kernel()


def _time_together(jobs: Sequence[Callable[[], None]]) -> float:
    with ThreadPoolExecutor(len(jobs)) as pool:
        start = perf_counter()
        for future in [pool.submit(job) for job in jobs]:
            future.result()
        return perf_counter() - start


def _add(**parts: float) -> Result:
    return Result(sum(parts.values()), parts=parts)
