"""`fit --cache` over a lake that changes: always a fresh fit's result, from only what changed."""

import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from numpy.testing import assert_allclose

import streampca
from tests.genotype_files import genotypes, variants, write_bed
from tests.support import planted, svd

FIT = "fit", "lake/*.parquet", "-k", 3, "-o", "m.h5", "--overwrite", "--cache", "cache", "--json"


def write_day(day, seed=0, rows=50):
    values = planted(rows, 6, seed=1000 * seed + day) + day / 10
    table = (
        pd.DataFrame(values)
        .add_prefix("x")
        .assign(day=pd.Timestamp("2026-01-01") + pd.Timedelta(days=day))
    )
    table.assign(site=np.resize(["a", "b", f"new{day // 4}"], rows)).to_parquet(
        f"lake/{day}.parquet"
    )


def lake():
    return pd.concat(map(pd.read_parquet, Path("lake").glob("*.parquet")))


@pytest.fixture
def night(cli):
    """Fits through the cache, checks the result, and says how many files were read."""
    os.mkdir("lake")
    for day in range(6):
        write_day(day)

    def fit(*more):
        cached = cli(*FIT, *more).summary
        fresh = cli(*FIT[:4], *more, "--json").summary
        assert cached["n_samples"] == fresh["n_samples"]
        assert_allclose(cached["explained_variance"], fresh["explained_variance"], rtol=1e-9)
        return cached["n_files_read"]

    return fit


def entries():
    return sorted(Path("cache").iterdir())


@pytest.mark.parametrize(
    "more", [[], ["--center-by", "site", "--regress-out", "day", "--standardize"]]
)
def test_a_month_of_nights(night, more):
    steps, more = more, [*more, "--select", "day=2026-01-01:"]
    assert (night(*more), night(*more)) == (6, 0)
    write_day(8)
    assert night(*more) == 1
    write_day(7)  # late
    write_day(2, seed=1)  # corrected
    assert night(*more) == 2
    pd.concat(
        map(pd.read_parquet, ["lake/0.parquet", "lake/1.parquet"]), ignore_index=True
    ).to_parquet("lake/01.parquet")
    for day in (0, 1, 5):  # compacted, and erased
        os.remove(f"lake/{day}.parquet")
    assert night(*more) == 1 and len(entries()) == 6
    assert night(*steps, "--select", "day=2026-01-02:") == 1  # the window cuts the compacted file
    assert night(*steps, "--select", "day=2026-01-04:") == 0 and len(entries()) == 4


def test_the_result_is_an_svds(night):
    night()
    write_day(3, seed=1)
    night()
    expected = svd(lake().filter(like="x"), 3).variances
    assert_allclose(streampca.Model.load("m.h5").explained_variance, expected, rtol=1e-12)


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(cli):
    np.save("x.npy", planted(40, 5))
    before = os.stat("x.npy")
    streampca.fit("x.npy", cache="cache")
    np.save("x.npy", 2 * planted(40, 5))
    os.utime("x.npy", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert_allclose(
        streampca.fit("x.npy", cache="cache").explained_variance, svd(2 * planted(40, 5)).variances
    )


def test_labels_and_attributes_that_change_beside_the_values_are_seen(cli):
    data = xr.Dataset({"x": (("row", "f"), planted(40, 5))}, {"g": ("row", np.arange(40) % 2)})
    data.to_zarr("x.zarr", consolidated=False)
    for change in (
        lambda root: None,
        lambda root: root["g"].__setitem__(..., np.arange(40) % 3),
        lambda root: root["x"].attrs.update({"scale_factor": 2.0}),
    ):
        change(zarr.open_group("x.zarr"))
        cached, fresh = (
            streampca.fit("x.zarr", center_by="g", cache=folder) for folder in ("cache", None)
        )
        assert_allclose(cached.explained_variance, fresh.explained_variance, rtol=1e-9)


@pytest.mark.parametrize(
    "more",
    [
        ["--unit-length"],
        ["-d", "x4,x0,x1,x2"],
        ["--standardize", "--clip", 1],
        ["--variable-features", 4, "--variable-by", "site"],
        ["--missing", "mean"],
        ["--solver", "krylov"],
        ["--solver", "gram"],
        ["--sample-weights", "w"],
    ],
)
def test_other_options_cost_only_time(night, more):
    for path in Path("lake").iterdir():
        pd.read_parquet(path).assign(w=np.arange(50) % 3 + 0.5).to_parquet(path)
    night()
    assert night(*more) == 6
    os.remove("lake/3.parquet")
    night(*more)


def test_damaged_entries_cost_only_time(night):
    night()
    cut, flipped, empty, swapped, original, _ = entries()
    cut.write_bytes(cut.read_bytes()[:900])
    flipped.write_bytes(flipped.read_bytes().replace(b'"n_rows": 50', b'"n_rows": 51'))
    empty.write_bytes(b"")
    swapped.write_bytes(original.read_bytes())
    Path("cache/notes.txt").write_text("the user's own")
    assert (night(), night()) == (4, 0)
    assert len(entries()) == 7


@pytest.mark.slow
def test_a_kill_and_two_runs_at_once(night, launch):
    launch(*FIT, hold="os.rename.*streampca-cache", nth=3).held().signal(signal.SIGKILL).wait()
    waiting = launch(*FIT[:4], *FIT[7:], hold="os.rename.*streampca-cache").held()
    assert night() == 4
    waiting.ends()
    assert night() == 0 and len(entries()) == 6


def write_fields(path, seed):
    u, v = planted(30, 8, seed=seed).reshape(30, 2, 4).transpose(1, 0, 2)
    variables = {"u": (("row", "x"), u), "v": (("row", "x"), v)}
    xr.Dataset(variables, {"x": [1.0, 2.0, 3.0, 4.0]}).to_zarr(path, consolidated=False)
    return u, v


@pytest.mark.usefixtures("cli")
def test_corrected_coordinates_of_a_later_store_are_noticed():
    first, second = write_fields("0.zarr", 0)[0], write_fields("1.zarr", 1)[0]
    streampca.fit("?.zarr", dataset="u", cache="cache")
    zarr.open_array("1.zarr/x", mode="r+")[:] = [4, 3, 2, 1]
    model = streampca.fit("?.zarr", dataset="u", cache="cache")
    assert_allclose(model.mean, np.r_[first, second[:, ::-1]].mean(axis=0), rtol=1e-9)


@pytest.mark.usefixtures("cli")
def test_a_corrected_scale_of_a_later_variable_is_noticed():
    u, v = write_fields("0.zarr", 0)
    streampca.fit("0.zarr", dataset=["u", "v"], cache="cache")
    zarr.open_array("0.zarr/v", mode="r+").attrs["scale_factor"] = 3.0
    model = streampca.fit("0.zarr", dataset=["u", "v"], cache="cache")
    assert_allclose(model.mean, np.c_[u, 3 * v].mean(axis=0), rtol=1e-9)


@pytest.mark.usefixtures("cli")
def test_corrected_alleles_of_a_later_cohort_are_noticed():
    counts, bim = genotypes(40, 12, missing=0), variants(12)
    write_bed("0.bed", counts[:20])
    write_bed("1.bed", counts[20:], first_person=20)
    streampca.fit("?.bed", n_components=2, cache="cache")
    Path("1.bim").write_text("".join(f"{c} {i} 0 {p} {b} {a}\n" for c, i, _, p, a, b in bim))
    model = streampca.fit("?.bed", n_components=2, cache="cache")
    assert_allclose(model.mean, np.r_[counts[:20], 2 - counts[20:]].mean(axis=0), rtol=1e-9)
