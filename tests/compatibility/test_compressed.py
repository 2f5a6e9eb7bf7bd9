"""Stores of `compress` keep decoding to the same bits. Running this file wrote the sample."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import streampca

STORED = Path(__file__).with_name("store-1.zip")
DIGEST = "7f9b09ec993b1e5a"


def field():
    steps, places = np.arange(40)[:, None], np.arange(60)
    values = (280 + steps % 7 * (places % 11) / 8 + (steps * 31 + places * 17) % 13 / 64).astype(
        "f4"
    )
    values[:, 5], values[3, 8], values[4, 9] = np.nan, np.nan, np.inf
    coords = {
        "time": pd.date_range("2000-01-01", periods=40),
        "lat": np.arange(6.0),
        "lon": np.arange(10.0),
    }
    return xr.DataArray(values.reshape(40, 6, 10), coords, name="sst", attrs={"units": "K"})


def test_a_store_of_format_1(tmp_path):
    shutil.unpack_archive(STORED, tmp_path / "c.zarr")
    streampca.decompress(tmp_path / "c.zarr", tmp_path / "back.nc")
    back = xr.load_dataset(tmp_path / "back.nc").reconstruction
    xr.testing.assert_allclose(back, field(), rtol=0, atol=0.01)
    assert back.units == "K"
    assert hashlib.sha256(back.fillna(0).values.astype("<f4").tobytes()).hexdigest()[:16] == DIGEST


if __name__ == "__main__":
    streampca.compress(field(), "c.zarr", max_error=0.01, n_components=2)
    shutil.make_archive(STORED.with_suffix(""), "zip", "c.zarr")
