"""The folder of generated inputs."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench import formats, generate, reference
from bench.workloads import Case, Dataset, Workload


@dataclass(frozen=True)
class Store:
    """Generates each input once. An entry appears whole or not at all."""

    folder: Path
    scale: float = 1.0

    def case(self, workload: Workload) -> Case:
        """The workload at this store's scale, ready to be timed from a warm page cache."""
        data = self._dataset(workload.scaled(self.scale))
        saved = data.path.with_name(f"{data.path.stem}-top{workload.k}.npy")
        if not saved.exists():
            print(f"Computing the reference for {data.path.name}", file=sys.stderr)
            with self.scratch() as scratch:
                np.save(Path(scratch, saved.name), reference.variances(data))
                Path(scratch, saved.name).rename(saved)
        data.warm()
        return Case(data, self._dataset(workload.tiny()), np.load(saved))

    def scratch(self) -> TemporaryDirectory[str]:
        """A temporary folder on the same disk as the data."""
        self.folder.mkdir(parents=True, exist_ok=True)
        return TemporaryDirectory(prefix="scratch-", dir=self.folder)

    def _dataset(self, workload: Workload) -> Dataset:
        suffix = formats.SUFFIXES.get(workload.layout, ".h5")
        path = self.folder / f"{workload.name}-{workload.n}x{workload.d}{suffix}"
        if not path.exists():
            print(f"Generating {path}", file=sys.stderr)
            with self.scratch() as scratch:
                formats.write(workload, Path(scratch, path.name), generate.blocks(workload))
                os.sync()  # or the write-back would compete with the first timings
                Path(scratch, path.name).rename(path)
        return Dataset(workload, path)
