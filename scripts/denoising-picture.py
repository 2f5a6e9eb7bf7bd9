#!/usr/bin/env python
"""Draw docs/denoising.png: a simulated spectrum image, before and after `streampca denoise`."""

from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np
from matplotlib.figure import Figure

import streampca

random = np.random.default_rng(0)
down, across = np.mgrid[-1:1:128j, -1:1:128j]
grains = sum(
    np.hypot(down - y, across - x) < radius
    for y, x, radius in zip(
        *random.uniform(-0.9, 0.9, (2, 14)), random.uniform(0.07, 0.2, 14), strict=True
    )
).clip(0, 1)
layers = (np.sin(9 * down + 2 * np.sin(3 * across)) > 0.3) * (1 - grains)
shares = np.stack([grains, layers, 1 - grains - layers], axis=-1)
channels = np.arange(512)
lines = np.exp(-(((channels - np.array([[90, 300], [150, 380], [220, 440]])[..., None]) / 14) ** 2))
rates = shares @ (0.15 + 1.5 * lines.sum(axis=1)) * (1 + 0.4 * across)[..., None]
counts = random.poisson(rates).astype(np.uint8)

with TemporaryDirectory() as folder:
    output = Path(folder, "clean.h5")
    summary = streampca.denoise(
        counts, output, sample_axes=(0, 1), poisson=True, n_components="auto"
    )
    with h5py.File(output) as file:
        clean = file["reconstruction"][...]

figure = Figure((9, 2.9), dpi=110, layout="constrained")
before, after, spectrum = figure.subplots(1, 3, width_ratios=(1, 1, 1.5))
titles = "One channel, as counted", f"Denoised, with k = {summary['n_components']}"
for axes, cube, title in zip((before, after), (counts, clean), titles, strict=True):
    axes.imshow(cube[..., 150], "magma", vmin=0, vmax=3)
    axes.set(title=title, xticks=[], yticks=[])
pixel = tuple(np.argwhere(layers)[len(channels)])
spectrum.plot(counts[pixel], ".", color="#8a94a0", markersize=3, label="counted")
spectrum.plot(clean[pixel], color="#b2182b", label="denoised")
spectrum.plot(rates[pixel], "--", color="black", linewidth=0.9, label="true rate")
spectrum.set(title="One pixel", xlabel="Channel", ylabel="Counts")
spectrum.legend(frameon=False)
figure.savefig(Path(__file__).parents[1] / "docs/denoising.png")
