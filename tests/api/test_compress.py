"""`compress` and `decompress`: the bound, the size, and what comes back."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import anndata
import h5py
import numcodecs
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
import xarray as xr
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import InputError
from tests.field_files import ocean
from tests.support import planted, read_h5, run_measured, svd, write_h5

pytestmark = [pytest.mark.usefixtures("cli"), pytest.mark.filterwarnings("ignore:Numcodecs codecs")]
FLOATS, INTEGERS = ["f2", "f4", "f8"], ["u1", "i1", "i2", "u2", "i4", "u4", "i8", "u8"]


def there_and_back(data, bound, **options):
    summary = streampca.compress(data, "c.zarr", max_error=bound, overwrite=True, **options)
    streampca.decompress("c.zarr", "back.h5", overwrite=True)
    return summary, read_h5("back.h5", "reconstruction")


def size_of(store):
    return sum(path.stat().st_size for path in Path(store).rglob("*") if path.is_file())


@st.composite
def hard_data(draw):
    random = np.random.default_rng(draw(st.integers(0, 99)))
    dtype = np.dtype(draw(st.sampled_from(2 * FLOATS + INTEGERS)))
    n, d = draw(st.sampled_from([(1, 7), (2, 1), (60, 25), (9, 300), (400, 6)]))
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype)
    top = min(float(limits.max), 1e200)
    values = planted(n, d, offset=0) * draw(st.sampled_from([1e-3, 1, 30, top / 100]))
    values += draw(st.sampled_from([0, 100, 1e7, top / 2]))
    if draw(st.booleans()):
        values += random.standard_cauchy((n, d))
    if draw(st.booleans()):
        values[:, 0] = values[0, 0]
    values[random.random((n, d)) < 0.1 * draw(st.booleans())] = 0
    data = np.clip(values, max(float(limits.min), -top) * 0.999, top * 0.999).astype(dtype)
    if draw(st.booleans()):
        data[-1, -1] = draw(st.sampled_from([limits.max, limits.min]))
    if dtype.kind == "f" and draw(st.booleans()):
        data[random.random((n, d)) < 0.2] = data[:, d // 2] = np.nan
        data[0, 0] = draw(st.sampled_from([np.nan, np.inf, -np.inf]))
    spacing = float(np.spacing(abs(np.nan_to_num(data[n // 2, -1], posinf=1, neginf=1) / 2)))
    bounds = [0, 0.4, 1, 2.5, "1%", "0.001%", "300%", 0.3 * spacing, 1.4 * spacing, 5 * spacing]
    return data, draw(st.sampled_from(bounds))


@settings(max_examples=80)
@given(hard_data())
def test_no_value_comes_back_further_than_the_bound(case):
    data, bound = case
    summary, back = there_and_back(data, bound)
    assert (back.dtype, back.shape) == (data.dtype, data.shape)
    is_finite = np.isfinite(data)
    assert_array_equal(back[~is_finite], data[~is_finite])
    kind = object if data.dtype.kind != "f" else np.longdouble
    there, again = data[is_finite].astype(kind), back[is_finite].astype(kind)
    if isinstance(bound, str) and there.size:
        bound = float(bound[:-1]) / 100 * (there.max() - there.min())
    errors = np.abs(again - there)
    assert (errors <= bound).all() if there.size else summary["max_error"] == 0
    assert_allclose(summary["max_error"], float(errors.max(initial=0)), rtol=1e-9)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_come_back_bit_for_bit(dtype):
    limits = np.iinfo(dtype)
    noise = np.random.default_rng(0).integers(limits.min, limits.max, (50, 9), dtype, endpoint=True)
    smooth = (60 + 10 * planted(4000, 40, variances=[9, 4])).astype(dtype)
    assert_array_equal(there_and_back(noise, 0)[1], noise)
    summary, back = there_and_back(smooth, 0)
    assert_array_equal(back, smooth)
    assert summary["n_components"] >= 2 and summary["bytes"] < smooth.size / 3


def test_the_summary_is_measured():
    data = planted(3000, 50, dtype=np.float32)
    summary, back = there_and_back(data, 0.01)
    assert (
        summary["bytes"] == size_of("c.zarr") and summary["ratio"] == data.nbytes / summary["bytes"]
    )
    assert_allclose(summary["rms_error"], np.sqrt(np.mean(np.square(back - data.astype(float)))))


@pytest.mark.parametrize(
    "options",
    [
        {"n_components": 3, "solver": "gram"},
        {"n_components": 0.9, "solver": "krylov", "whiten": True},
        {"standardize": True, "feature_weights": np.arange(40.0)},
        {"n_components": 4, "rotate": "varimax", "variable_features": 20, "center": False},
        {"sample_weights": np.arange(2000) % 2, "save_model": "m.h5"},
    ],
)
def test_the_options_of_fit(options):
    data = planted(2000, 40, variances=[100, 50, 20])
    summary, back = there_and_back(data, 0.01, **options)
    assert np.abs(back - data).max() <= 0.01 and summary["n_components"] >= 3


def test_a_given_model_serves_features_in_another_order():
    table = pd.DataFrame(planted(3000, 30, variances=[100, 50, 20])).add_prefix("x")
    model = streampca.fit(table[:100], n_components=3)
    summary, back = there_and_back(table[table.columns[::-1]], 0.01, model=model)
    assert np.abs(back - table.values[:, ::-1]).max() <= 0.01 and summary["ratio"] > 25


def test_white_noise_costs_no_more_than_its_quantised_values():
    data = np.random.default_rng(0).standard_normal((4000, 250)).astype(np.float32)
    summary = streampca.compress(data, "c.zarr", max_error="1%")
    alone = np.rint(data / (2 * summary["error_bound"])).astype(np.int32)
    assert summary["n_components"] == 0
    assert summary["bytes"] <= 1.02 * len(numcodecs.get_codec({"id": "pcodec"}).encode(alone))


def real_arrays(name):
    if name == "pines":
        from tensorly.datasets import load_indian_pines

        cube = np.asarray(load_indian_pines().tensor, np.float32)
        return cube, cube, {"sample_axes": (0, 1)}
    from iris_sample_data import path

    file = os.path.join(path, "A1B_north_america.nc")
    return file, xr.load_dataset(file, decode_times=False).air_temperature.values, {}


@pytest.mark.slow
@pytest.mark.parametrize(("percent", "factor"), [(1, 1.7), (0.1, 1)])
@pytest.mark.parametrize("name", ["pines", "a1b"])
def test_real_data_take_less_than_with_sz3(name, percent, factor):
    import hdf5plugin

    given, values, options = real_arrays(name)
    summary, back = there_and_back(given, f"{percent}%", **options)
    bound = percent / 100 * np.ptp(values.astype(float))
    assert np.abs(back - values.astype(float)).max() <= bound
    with h5py.File("sz3.h5", "w") as file:
        theirs = file.create_dataset(
            "x", data=values, chunks=values.shape, **hdf5plugin.SZ3(absolute=bound)
        )
        assert summary["bytes"] <= theirs.id.get_storage_size() / factor


@pytest.mark.parametrize("suffix", [".nc", ".zarr"])
def test_a_field_comes_back_with_its_axes_units_and_labels(cli, suffix):
    field = ocean()["sst"].transpose("lat", "time", "lon")
    field.to_netcdf(
        "sst.nc",
        encoding={
            "sst": {"dtype": "i2", "scale_factor": 0.01, "_FillValue": -32768, "add_offset": 280}
        },
    )
    field = xr.load_dataset("sst.nc").sst
    assert "times smaller" in cli("compress", "sst.nc", "--max-error", 0.05, "-o", "c.zarr").stdout
    cli("decompress", "c.zarr", "-o", f"back{suffix}")
    back = xr.load_dataset(f"back{suffix}").reconstruction
    assert (back.dims, back.dtype, back.units) == (field.dims, np.float32, field.units)
    xr.testing.assert_allclose(back.astype(float), field, rtol=0, atol=0.05)
    cli("decompress", "c.zarr", "--select", "time=2000-03", "--select", "lat=0:90", "-o", "part.nc")
    part = xr.load_dataset("part.nc").reconstruction
    xr.testing.assert_equal(part, back.sel(time="2000-03", lat=slice(0, 90)))


def test_a_table_and_sparse_counts_come_back(cli):
    table = pd.DataFrame(planted(50, 3)).add_prefix("x").assign(name=[f"n{i}" for i in range(50)])
    table.to_parquet("t.parquet")
    streampca.compress("t.parquet", "t.zarr", max_error=0.001)
    streampca.decompress("t.zarr", "back.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("back.parquet")[table.columns], table, atol=0.001)
    counts = np.random.default_rng(0).poisson(0.3, (60, 20)).astype(np.float32)
    assert_array_equal(
        there_and_back(anndata.AnnData(scipy.sparse.csr_matrix(counts)), 0)[1], counts, strict=True
    )


def test_a_store_is_data_like_any_other():
    _, back = there_and_back(planted(300, 20), 0.01)
    for solver in ("covariance", "gram"):
        assert_allclose(
            streampca.fit("c.zarr", solver=solver).explained_variance, svd(back).variances
        )


def test_one_time_step_reads_a_small_part(cli):
    times = pd.date_range("2000-01-01", periods=3000)
    field = xr.DataArray(planted(3000, 1000, dtype="f4"), {"time": times}, ("time", "x"))
    streampca.compress(field, "c.zarr", max_error="0.1%", n_components=2)
    opened, is_watching = set(), True
    sys.addaudithook(
        lambda event, given: is_watching and event == "open" and opened.add(str(given[0]))
    )
    streampca.decompress("c.zarr", "one.nc", select="time=2004-05-06")
    is_watching = False
    read = sum(
        os.path.getsize(name) for name in opened if "c.zarr" in name and os.path.isfile(name)
    )
    assert 0 < read < size_of("c.zarr") / 15


def test_every_damage_is_an_error():
    times = pd.date_range("2000-01-01", periods=400)
    field = xr.DataArray(planted(400, 500, variances=[9, 4]), {"time": times}, ("time", "x"))
    streampca.compress(field, "whole.zarr", max_error=0.01, n_components=1)
    files = sorted(
        p.relative_to("whole.zarr") for p in Path("whole.zarr").rglob("*") if p.is_file()
    )

    def flip(path):
        data = bytearray(path.read_bytes())
        data[len(data) // 2] ^= 1
        path.write_bytes(data)

    def edit(path):
        path.write_text(path.read_text().replace('"bits": ', '"bits": 1').replace("[400", "[399"))

    for name in files:
        cut = lambda path: os.truncate(path, path.stat().st_size // 2)  # noqa: E731
        is_changed = name.parts[0] in ("zarr.json", "residuals", "label_0")
        for damage in (
            Path.unlink,
            cut,
            flip if name.name != "zarr.json" else edit if is_changed else cut,
        ):
            shutil.copytree("whole.zarr", "c.zarr", dirs_exist_ok=True)
            damage("c.zarr" / name)
            with pytest.raises(InputError):
                streampca.decompress("c.zarr", "back.nc")
    assert len(files) > 12 and not os.path.exists("back.nc")


@pytest.mark.slow
def test_a_store_reads_the_same_without_the_compiled_loops_and_with_other_threads():
    _, back = there_and_back(planted(3000, 300, dtype=np.float32), "0.01%")
    program = (
        "import sys; sys.modules['streampca.loops.compiled'] = None\n"
        "import streampca, streampca.loops; assert not streampca.loops.IS_COMPILED\n"
        "from streampca.types import Span\n"
        "streampca.open_source('c.zarr').source.read_rows(Span(0, 3000)).tofile('plain.bin')"
    )
    other = {"OPENBLAS_NUM_THREADS": "3", "OPENBLAS_CORETYPE": "Nehalem"}
    subprocess.run([sys.executable, "-c", program], env=os.environ | other, check=True)
    assert Path("plain.bin").read_bytes() == back.tobytes()


@pytest.mark.slow
def test_an_input_ten_times_the_memory_limit(tmp_path):
    rows = planted(10_000, 1000, variances=[900, 400, 100], dtype=np.float64)
    with h5py.File("rows.h5", "w") as file:
        file["X"] = rows
    layout = h5py.VirtualLayout((320_000, 1000), rows.dtype)
    for start in range(0, 320_000, 10_000):
        layout[start : start + 10_000] = h5py.VirtualSource("rows.h5", "X", rows.shape)
    with h5py.File("tall.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    limit = "--memory-limit", "256MB"
    summary, peak = run_measured("compress", "tall.h5", "--max-error", "1%", "-o", "c.zarr", *limit)
    assert peak < 256e6 and summary["n_components"] == 3
    assert run_measured("decompress", "c.zarr", "-o", "back.h5", *limit)[1] < 256e6
    with h5py.File("back.h5") as file:
        assert np.abs(file["reconstruction"][-10_000:] - rows).max() <= summary["error_bound"]
    os.remove("back.h5")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "needs --max-error"),
        (["--max-error", -1], "a number from 0"),
        (["--max-error", "-1%"], "a number from 0"),
        (["--max-error", 1, "--standardize", "--clip", 3], "--clip cannot be undone"),
        (["--max-error", 1, "--log1p"], "--log1p cannot be undone exactly"),
    ],
)
def test_bad_input(cli, tmp_path, arguments, message):
    write_h5("x.h5", planted(20, 4))
    assert message in cli("compress", "x.h5", "-o", "c.zarr", *arguments, status=2).stderr
    assert "not a store" in cli("decompress", "x.h5", "-o", "back.h5", status=1).stderr
    assert os.listdir() == ["x.h5"]


def test_a_later_format_is_refused():
    streampca.compress(planted(20, 4), "c.zarr", max_error=1)
    zarr.open_group("c.zarr").attrs["format_version"] = 2
    with pytest.raises(InputError, match="upgrade it"):
        streampca.decompress("c.zarr", "back.h5")


def test_a_store_knows_the_columns_of_obs_by_their_full_names():
    values = planted(20, 4)
    cells = anndata.AnnData(values)
    cells.obs["donor"] = ["a", "b"] * 10
    streampca.compress(cells, "c.zarr", max_error=0)
    streampca.decompress("c.zarr", "back.h5", select="obs/donor=b")
    assert_array_equal(read_h5("back.h5", "reconstruction"), values[1::2])


def test_inspect_describes_the_data_in_a_store(cli):
    days = xr.DataArray(planted(6, 4), {"day": np.arange(3, 9)}, ("day", "band"))
    streampca.compress(days, "c.zarr", max_error=0.5)
    found = streampca.inspect("c.zarr")
    assert (found["n_samples"], found["n_features"], found["error_bound"]) == (6, 4, 0.5)
    assert found["labels"][0]["range"] == ["3", "8"]


@pytest.mark.parametrize(
    "kind", ["table", "stacked", "sparse", "no-data", "masked", "pandas", "nullable", "polars"]
)
def test_long_integers_that_floats_would_round_are_refused(kind):
    values = 2**60 + np.random.default_rng(0).integers(0, 2**58, (30, 3))
    values[:, 2] >>= 20  # so that floats hold this column
    columns = {"x": values[:, 0], "y": values[:, 1], "z": values[:, 2].astype(float)}
    data = {
        "masked": np.ma.masked_array(values),
        "pandas": pd.DataFrame(columns),
        "nullable": pd.DataFrame(values).astype("Int64"),
        "polars": pl.DataFrame(columns),
        "table": pa.table([*values.T], names=["x", "y", "z"]),
        "stacked": [values, np.ones((2, 3))],
        "sparse": scipy.sparse.csr_array(values),
    }.get(kind, values)
    options = {"nodata": -1} if kind == "no-data" else {}
    with pytest.raises(InputError, match="read as floats"):
        streampca.compress(data, "c.zarr", max_error=0, **options)
    assert not Path("c.zarr").exists()
    assert np.abs(there_and_back(data, 2**19, **options)[1][:30] - values).max() <= 2**19
