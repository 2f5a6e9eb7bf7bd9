"""Draws docs/report.png: the top of the report on a simulated ocean. It needs Chromium."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import xarray as xr
from playwright.sync_api import sync_playwright
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

import streampca

random = np.random.default_rng(0)
time = xr.date_range("1985", periods=480, freq="MS")
lat, lon = np.arange(-49, 50, 2.0), np.arange(131, 280, 2.0)


def blob(north, east, height, width):
    return np.exp(-(((lat[:, None] - north) / height) ** 2) - ((lon - east) / width) ** 2)


patterns = [
    1.2 * blob(0, 240, 9, 45) - 0.4 * (blob(28, 185, 12, 30) + blob(-28, 200, 12, 30)),
    0.7 * blob(38, 175, 9, 35) - 0.4 * blob(25, 245, 16, 16),
    0.5 * blob(-38, 235, 9, 25) - 0.4 * blob(-25, 165, 12, 20),
]
indices = lfilter([0.35], [1, -0.94], random.normal(size=(len(time), 3)), axis=0)
weather = gaussian_filter(random.normal(size=(len(time), len(lat), len(lon))), (0, 2, 3))
values = np.tensordot(indices, patterns, 1) + weather
sst = xr.DataArray(values, {"time": time, "lat": lat, "lon": lon}, attrs={"units": "K"})

with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    model, scores, page = (Path(folder) / name for name in ("ocean.h5", "pcs.nc", "report.html"))
    streampca.fit_transform(sst, scores, save_model=model, n_components=3, feature_weights="coslat")
    streampca.report(model, page, scores=scores)
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    tab = browser.new_page(viewport={"width": 1040, "height": 600}, offline=True)
    tab.goto(page.as_uri())
    bottom = tab.locator("h2:text('Scores')").bounding_box()["y"] - 4
    clip = {"x": 0, "y": 0, "width": 1040, "height": bottom}
    tab.screenshot(path=Path(__file__).parents[1] / "docs/report.png", clip=clip, full_page=True)
