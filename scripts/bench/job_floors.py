"""A whole job's floor: its files decoded once, and the float32 products that its method needs.

One core is timed, and the time divided by the number of cores.
"""

import math
from pathlib import Path
from time import perf_counter

import h5py
import numpy as np

from bench.measure import CORES, Result

_KRYLOV_PASSES, _BLOCK = 6, 48


def floor(name: str, pattern: Path) -> Result:
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        start = perf_counter()
        shapes = [_decode(path) for path in pattern.parent.glob(pattern.name)]
        reading, n, d = perf_counter() - start, sum(rows for rows, _ in shapes), shapes[0][1]
        operations = {
            "sst": n * n * d * 2 / 3 + 4 * n * d * 2 / 3 * 10,  # the Gram matrix of the ocean
            "genotypes": _KRYLOV_PASSES * 4 * n * d * 16,  # as floats, which packed calls can beat
            "topics": n * d * d + 2 * n * d * 64 + 2 * n * 64 * 1000,  # without the training
            "frames": _KRYLOV_PASSES * 4 * n * d * _BLOCK,
        }.get(name, n * d * d + 2 * n * d * 128)
        if "cells" in name:
            operations = n * 2000 * (2000 + 2 * 50)
        parts = {"reading": reading / CORES, "products": operations / _rate() / CORES}
    return Result(sum(parts.values()), parts=parts)


def _decode(path: Path) -> tuple[int, int]:
    if path.suffix == ".npy":
        return np.load(path).shape
    if path.suffix == ".bed":
        size, n_people = len(path.read_bytes()), path.with_suffix(".fam").read_text().count("\n")
        return n_people, size // math.ceil(n_people / 4)
    if path.suffix == ".parquet":
        import pyarrow.parquet as pq

        file = pq.ParquetFile(path)
        for _ in file.iter_batches(1024, use_threads=False):
            pass
        return file.metadata.num_rows, file.schema_arrow.field("embedding").type.list_size
    import deflate

    with h5py.File(path) as file:
        names = ["X/data", "X/indices"] if "X" in file else ["sst" if "sst" in file else "frames"]
        for array in map(file.get, names):
            size = math.prod(array.chunks) * array.dtype.itemsize
            for chunk in array.iter_chunks():
                stored = array.id.read_direct_chunk(tuple(part.start for part in chunk))[1]
                deflate.zlib_decompress(stored, size)
        if "X" in file:
            return tuple(file["X"].attrs["shape"])
        return array.size // math.prod(array.shape[-2:]), math.prod(array.shape[-2:])


def _rate() -> float:
    """Operations a second, of syrk on a tile in the cache."""
    tile, times = np.ones((2048, 768), np.float32), []
    for _ in range(10):
        start = perf_counter()
        tile.T @ tile
        times.append(perf_counter() - start)
    return tile.size * 768 / min(times)
