"""The inputs of the whole jobs, each in the layout that its field's files usually have."""

import sys
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np

from bench import atlas, genotypes
from bench.datasets import Store


def made(store: Store, name: str) -> Path:
    """The folder that holds this input, which is generated once."""
    folder = store.folder / f"jobs-{store.scale:g}"
    if not (folder / name).exists():
        print(f"Generating {folder / name}", file=sys.stderr)
        folder.mkdir(parents=True, exist_ok=True)
        with store.scratch() as scratch:
            _WRITERS[name](Path(scratch, name), store.scale, np.random.default_rng(0))
            Path(scratch, name).rename(folder / name)
    return folder


def warm(path: Path) -> None:
    with path.open("rb", buffering=0) as file:
        while file.read(2**22):
            pass


def _cells(path: Path, scale: float, random: np.random.Generator) -> None:
    import anndata

    shared = np.random.default_rng(1)
    rates = shared.gamma(0.3, 1, atlas.GENES) * shared.gamma(2, 1, (80, atlas.GENES))
    cells = anndata.AnnData(atlas.counts(rates, round(100_000 * scale), 1850, random))
    cells.var["highly_variable"] = shared.permutation(atlas.GENES) < 2000
    cells.write_h5ad(path, compression="gzip")


def _power_law(
    random: np.random.Generator, rank: int, width: int, rows: int, count: int
) -> Iterator[np.ndarray]:
    """Blocks whose variances fall as 1/i."""
    directions = np.linalg.qr(random.standard_normal((width, rank), np.float32))[0].T
    directions *= np.arange(1, rank + 1, dtype=np.float32)[:, None] ** -0.5
    for _ in range(count):
        yield random.standard_normal((rows, rank), np.float32) @ directions


def _sst(path: Path, scale: float, random: np.random.Generator) -> None:
    import xarray

    path.mkdir()
    days, lat, lon = max(20, round(365 * scale)), np.arange(-89.5, 90), np.arange(0.5, 360)
    is_land = np.sin(np.radians(3 * lon)) + np.cos(np.radians(4 * lat))[:, None] > 0.42
    packing = {"dtype": "i2", "scale_factor": 0.01, "add_offset": 15.0, "_FillValue": -32768}
    packing |= {"zlib": True, "chunksizes": (1, 180, 360)}
    for year, block in enumerate(_power_law(random, 400, 180 * 360, days, 10), 2001):
        field = 28 * np.cos(np.radians(lat))[:, None] + 100 * block.reshape(days, 180, 360)
        time = xarray.date_range(f"{year}-01-01", periods=days)
        coords = {"time": time, "lat": lat, "lon": lon}
        sst = xarray.DataArray(np.where(is_land, np.nan, field), coords, [*coords], "sst")
        sst.to_netcdf(path / f"{year}.nc", encoding={"sst": packing})


def _embeddings(path: Path, scale: float, random: np.random.Generator) -> None:
    path.mkdir()
    for number, block in enumerate(_power_law(random, 768, 768, round(100_000 * scale), 10)):
        np.save(path / f"{number}.npy", (block + 0.05).astype(np.float16))


def _topics(path: Path, scale: float, random: np.random.Generator) -> None:
    """2,000 topics of unequal size. Half of the variance lies between them, so they overlap."""
    path.mkdir()
    rows, sizes = round(100_000 * scale), random.lognormal(size=2000)
    blocks = _power_law(random, 384, 384, max(rows, len(sizes)), 11)
    centres = next(blocks)[: len(sizes)]
    for number, spread in enumerate(blocks):
        topics = random.choice(len(sizes), rows, p=sizes / sizes.sum())
        np.save(path / f"{number}.npy", (centres[topics] + spread[:rows] + 0.05).astype(np.float16))


def _parquet(path: Path, scale: float, random: np.random.Generator) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    path.mkdir()
    rows = round(100_000 * scale)
    for number, block in enumerate(_power_law(random, 768, 768, rows, 33)):
        labels = {"id": np.arange(rows) + number * rows, "lang": random.choice(["en", "de"], rows)}
        lists = pa.FixedSizeListArray.from_arrays((block + 0.05).ravel(), 768)
        pq.write_table(pa.table({**labels, "embedding": lists}), path / f"{number:02}.parquet")


def _frames(path: Path, scale: float, random: np.random.Generator) -> None:
    patterns = random.gamma(0.3, 6, (40, 128 * 128)) / np.arange(1, 41)[:, None] ** 0.3
    lines = 16 * max(1, round(8 * scale))
    with h5py.File(path, "w") as file:
        layout = {"chunks": (16, 16, 128, 128), "compression": "gzip"}
        frames = file.create_dataset("frames", (lines, 128, 128, 128), "u1", **layout)
        for start in range(0, lines, 16):
            rates = random.dirichlet([0.1] * 40, 16 * 128) @ patterns
            frames[start : start + 16] = random.poisson(rates).reshape(16, 128, 128, 128)


def _genotypes(path: Path, scale: float, random: np.random.Generator) -> None:
    path.mkdir()
    genotypes.write(path / "all.bed", 10_000, round(100_000 * scale), random)


_WRITERS = {
    "genotypes": _genotypes,
    "cells.h5ad": _cells,
    "sst": _sst,
    "embeddings": _embeddings,
    "topics": _topics,
    "parquet": _parquet,
    "frames.h5": _frames,
}
