"""Take noise out of handwritten digits by keeping only their leading components."""

import tempfile
from pathlib import Path

import h5py
import numpy as np
from sklearn.datasets import load_digits

import streampca

NOISE = 4.0  # the pixels run from 0 to 16

clean = load_digits().images
noisy = clean + np.random.default_rng(0).normal(0, NOISE, clean.shape)

# The model sees only noisy images. Noise adds its variance to every component, so one that has
# less than twice that holds more noise than signal.
statistics = streampca.accumulate(noisy)
k = int(np.sum(streampca.solve(statistics).explained_variance > 2 * NOISE**2))
with tempfile.TemporaryDirectory() as folder:
    output = Path(folder, "denoised.h5")
    streampca.denoise(noisy, output, model=streampca.solve(statistics, n_components=k))
    with h5py.File(output) as file:
        denoised = file["reconstruction"][...]

for name, images in (("noisy", noisy), (f"denoised with {k} components", denoised)):
    print(f"{name}: RMS error {np.sqrt(np.mean(np.square(images - clean))):.2f}")
