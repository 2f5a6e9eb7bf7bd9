"""Store a photograph's patches as scores and a model, and measure the size and the error."""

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
    original, scores, model, restored = (
        Path(folder, f"{name}.h5") for name in ("original", "scores", "model", "restored")
    )
    with h5py.File(original, "w") as file:
        file["patches"] = patches
    print(f"{len(patches):,} patches of {SIDE} × {SIDE} × 3: {original.stat().st_size:,} bytes")

    for k in (4, 8, 16):
        streampca.fit_transform(original, scores, save_model=model, n_components=k, overwrite=True)
        streampca.inverse_transform(scores, restored, model=model, overwrite=True)
        with h5py.File(restored) as file:
            error = np.sqrt(np.mean(np.square(file["reconstruction"][...] - patches)))
        size = scores.stat().st_size + model.stat().st_size
        print(
            f"{k:2} components: {size:,} bytes with the model, "
            f"{original.stat().st_size / size:.1f} times smaller, RMS error {error:.2f} of 255"
        )
