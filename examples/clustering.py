"""Cluster handwritten digits on their scores, and see how few of those it takes."""

import tempfile
from pathlib import Path

import h5py
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

import streampca

pixels, digits = load_digits(return_X_y=True)

print("Agreement of ten k-means clusters with the true digits (0 is chance, 1 is perfect)")
with tempfile.TemporaryDirectory() as folder:
    for k in (None, 0.8):  # all the components, and those that hold 80% of the variance
        output = Path(folder, f"{k}.h5")
        summary = streampca.cluster(
            pixels[:, pixels.any(axis=0)], output, n_components=k, clusters=10
        )
        with h5py.File(output) as file:
            agreement = adjusted_rand_score(digits, file["cluster"][...])
        print(f"{summary['n_components']} scores: adjusted Rand index {agreement:.3f}")
