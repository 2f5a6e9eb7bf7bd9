"""The main job, on generated images that take more room than the job may use."""

import importlib.util
import logging
import tempfile
from pathlib import Path

import numpy as np

from streampca.cli import running
from streampca.cli.console import Console
from streampca.files.location import Location
from streampca.read.formats import root_attributes
from streampca.read.formats.hdf5_file import create_file
from streampca.types import Floats, Span

log = logging.getLogger("streampca")

FRAMES, SIDE, PATTERNS, COMPONENTS = 200_000, 24, 12, 10
MEMORY_LIMIT = "300MB"
_NAME = "demo-frames.h5"


def run_demo(console: Console, directory: str, overwrite: bool) -> None:
    folder = Location.of(directory, None)
    model, scores, page = f"{folder}/model.h5", f"{folder}/scores.zarr", f"{folder}/report.html"
    overwrite = overwrite or _NAME in root_attributes(Location(model)).get("provenance", "")
    with folder.writing():
        Path(folder.url).mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".demo-", dir=folder.url)
    with scratch:
        frames, size = f"{scratch.name}/{_NAME}", FRAMES * SIDE**2 * 4 // 10**6
        log.info(f"making {FRAMES:,} frames of {SIDE} × {SIDE} pixels ({size} MB)")
        with folder.writing():
            _write_frames(frames)
        log.info(f"fit-transform -k {COMPONENTS} --memory-limit {MEMORY_LIMIT}")
        settings = {"n_components": COMPONENTS, "memory_limit": MEMORY_LIMIT, "diagnostics": True}
        settings |= {"output": scores, "save_model": model, "overwrite": overwrite}
        summary = running.summary_of(console, "fit_transform", [frames], settings)
    if importlib.util.find_spec("matplotlib"):
        settings = {"output": page, "scores": scores, "overwrite": overwrite}
        summary["report"] = running.summary_of(console, "report", model, settings)["output"]
    console.show(summary)


def _write_frames(path: str) -> None:
    """Three kinds of frame, made of a few waves and noise, far from zero as detector counts are."""
    random = np.random.default_rng(0)
    patterns, strengths = _waves(), 40 / np.sqrt(np.arange(1, PATTERNS + 1), dtype=np.float32)
    kinds = np.zeros((3, PATTERNS), np.float32)
    kinds[:, :2] = [[-4, -1], [4, -2], [0, 4]]
    with create_file(path) as file:
        frames = file.create_dataset("frames", (FRAMES, SIDE, SIDE), np.float32)
        for rows in Span(0, FRAMES).split(2000):
            amounts = random.standard_normal((rows.size, PATTERNS), np.float32)
            amounts += random.choice(kinds, rows.size) / 2
            pixels = (amounts * strengths) @ patterns + 1000
            pixels += random.random(pixels.shape, np.float32)
            frames[rows.slice] = pixels.reshape(-1, SIDE, SIDE)


def _waves() -> Floats:
    """Orthonormal images, from the smoothest on."""
    waves = np.sin(np.pi * np.outer(np.arange(1, 5), np.arange(1, SIDE + 1)) / (SIDE + 1))
    pairs = sorted(np.ndindex(4, 4), key=sum)[:PATTERNS]
    images = [np.outer(waves[down], waves[across]).ravel() for down, across in pairs]
    return np.array(images, np.float32) * np.float32(2 / (SIDE + 1))
