"""Store a photograph's patches so that no pixel changes by more than a few levels."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
from sklearn.datasets import load_sample_image

import streampca

SIDE = 8

photograph = load_sample_image("flower.jpg")[:424]  # whole patches only
grid = photograph.reshape(-1, SIDE, photograph.shape[1] // SIDE, SIDE, 3)
patches = grid.swapaxes(1, 2).reshape(-1, SIDE, SIDE, 3)

with tempfile.TemporaryDirectory() as folder:
    store, restored = Path(folder, "patches.zarr"), Path(folder, "restored.h5")
    for bound in (0, 2, 8):
        summary = streampca.compress(patches, store, max_error=bound, overwrite=True)
        streampca.decompress(store, restored, overwrite=True)
        with h5py.File(restored) as file:
            error = np.abs(file["reconstruction"][...].astype(int) - patches).max()
        print(f"bound {bound}: {summary['ratio']:.1f} times smaller, largest error {error}")
