"""Rows that are known by their times or their names."""

import itertools
import shutil
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray
import zarr

import streampca
from streampca import InputError, StreamPCAWarning
from tests.field_files import write_ranger_runs
from tests.pipelines.checks import assert_statistics
from tests.pipelines.nights import BLANK, A, B, C, refused, remove, update

pytestmark = [
    pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning"),
    pytest.mark.usefixtures("empty_runs"),
]


def put_timed(name, rows, days, **encoding):
    remove(name)
    time = np.datetime64("2001-01-01", "ns") + np.asarray(days) * np.timedelta64(1, "D")
    field = xarray.Dataset({"v": (("time", "x"), rows)}, {"time": time})
    field.to_netcdf(f"runs/{name}.nc", engine="h5netcdf", encoding=encoding)


def put_cells(name, rows, names):
    cells = anndata.AnnData(scipy.sparse.csr_array(rows), pd.DataFrame(index=list(names)))
    cells.write_h5ad(f"runs/{name}.h5ad")


def test_times_say_which_rows_are_counted():
    put_timed("a", A, range(300))
    update()
    put_timed("b", np.vstack([A[-1:], B]), range(299, 600), time={"units": "hours since 1900-1-1"})
    put_timed("c", A, range(1000, 1300))
    with pytest.warns(StreamPCAWarning, match="300 of its 301 rows are added"):
        assert_statistics(update(), A, B, A)
    packed = {"dtype": "i2", "scale_factor": 0.001, "_FillValue": -32768}
    put_timed("d", B[50:51], [350], v=packed)
    refused("times in row 0 of .*d.nc repeat those in row 51 of .*b.nc")


def test_one_name_may_bring_new_times_but_not_old_values_under_them():
    put_timed("latest", A, range(300))
    update()
    put_timed("latest", np.vstack([A[100:], B]), range(100, 600))
    update()
    put_timed("latest", C, range(600, 900))
    assert_statistics(update(), A, B, C)
    put_timed("latest", C, range(900, 1200))
    refused("latest.nc.*rewritten")


def test_a_backfill_by_time_is_added():
    days = np.delete(np.arange(300), [5, 100, 101, 102])
    rows = np.vstack([A[:90], BLANK, A[130:]])
    put_timed("a", rows[days], days)
    update()
    put_timed("a", rows, range(300))
    assert_statistics(update(), rows)


def test_members_of_an_ensemble_are_joined_on_request(cli):
    put_timed("a", A, range(300)), put_timed("b", B, range(300))
    for name in "ab":
        streampca.accumulate(f"runs/{name}.nc", f"{name}.h5")
    assert "times in" in cli("merge", "a.h5", "b.h5", "-o", "stats.h5", status=1).stderr
    cli("merge", "a.h5", "b.h5", "-o", "stats.h5", "--repeats", "count")
    shutil.copytree("runs", "moved")
    assert_statistics(update("moved/*"), A, B)
    with pytest.raises(InputError, match="counted twice"):
        streampca.merge(["a.h5", "a.h5"], repeats="count")


def test_a_blank_day_that_two_members_have_counts_for_both():
    first, second = np.vstack([A[:260], BLANK]), np.vstack([B[:260], BLANK])
    put_timed("a", first, range(300))
    update()
    put_timed("b", second, range(300))
    refused("times in rows 0 to 299 of .*b.nc")
    assert_statistics(update(repeats="count"), first, second)


def test_times_are_followed_beside_other_sample_axes():
    def put_steps(name, rows, first):
        steps = rows.reshape(-1, 5, 6)
        days = np.datetime64("2001-01-01", "ns") + np.timedelta64(1, "D") * np.arange(100, 300)
        time = days[first : first + len(steps)]
        field = xarray.Dataset({"v": (("time", "station", "x"), steps)}, {"time": time})
        field.to_netcdf(f"runs/{name}.nc", engine="h5netcdf")

    put_steps("a", A, 0)
    update(sample_axes=(0, 1))
    put_steps("b", np.vstack([A[-5:], B]), 59)
    assert_statistics(update(), A, B)
    put_steps("c", np.vstack([B[-10:] + 1, C]), 118)
    refused("times in rows 0 to 9 of .*c.nc repeat those in .*b.nc")
    assert_statistics(update(repeats="skip"), A, B, C)


def test_names_tell_a_revised_cell_from_a_barcode_that_collides():
    barcodes = np.array([f"ACGT{number:05}" for number in range(5000)])
    first, second = (np.sort(np.random.default_rng(s).permutation(barcodes)[:300]) for s in (0, 1))
    put_cells("a", A, first), put_cells("b", B, second), put_cells("c", C, map(str, range(300)))
    put_cells("d", C + 1, map(str, range(300)))
    assert_statistics(update(), A, B, C, C + 1)
    put_cells("e", A * 2, first)
    refused("names in .*e.h5ad")
    put_cells("e", A, [f"{name}-0" for name in first])
    refused("values in .*e.h5ad")
    assert update(repeats="skip").n_samples == 1200


def test_cell_ranger_runs_whose_barcodes_partly_collide_are_all_counted():
    write_ranger_runs(Path())
    expected = streampca.accumulate("runs/*/outs/matrix", repeats="count").covariance()
    update("runs/s1/outs/matrix")
    parts = [streampca.accumulate(path) for path in Path().glob("runs/*/outs/matrix")]
    for statistics in update("runs/*/outs/matrix"), streampca.merge(parts):
        assert statistics.n_samples == 240
        np.testing.assert_allclose(statistics.covariance(), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("names", "least"),
    [
        ([f"event-{number}" for number in range(600)], 3),
        (["".join(bases) + "-1" for bases in itertools.product("ACGT", repeat=6)], 32),
    ],
    ids=["names", "barcodes"],
)
def test_names_in_a_counted_order_are_a_doubt(names, least):
    put_cells("a", A, names[:300])
    update()
    put_cells("b", B, names[300 - least :][:300])
    refused(f"names in rows 0 to {least - 1} of .*b.h5ad")
    put_cells("b", B, names[301 - least :][:300])
    assert_statistics(update(), A, B)


def test_one_revised_row_among_unchanged_ones_is_not_counted_again():
    names = [f"event-{number}" for number in range(600)]
    put_cells("a", A, names[:300])
    update()
    rows = np.vstack([A[-20:], B])
    rows[7] += 1
    put_cells("b", rows, names[280:])
    refused("names in row 7 of .*b.h5ad repeat those in row 287 of .*a.h5ad")
    assert_statistics(update(repeats="skip"), A, B)


def test_a_selection_from_a_store_that_grows_is_followed():
    def write(rows, **mode):
        odd = ("sample", np.arange(len(rows)) % 2)
        field = xarray.Dataset({"X": (("sample", "x"), rows)}, {"odd": odd})
        chunks = {} if mode else {"encoding": {"X": {"chunks": (20, 6)}}}
        field.to_zarr("runs/live.zarr", consolidated=False, **mode, **chunks)

    write(A)
    update(select=["odd=1"])
    write(B, append_dim="sample")
    assert_statistics(update(select=["odd=1"]), A[1::2], B[1::2])
    zarr.open_array("runs/live.zarr/X")[501, 0] = 9
    refused("live.zarr", select=["odd=1"])


@pytest.mark.parametrize("bands", [list("fbcdea"), np.arange(6.0)], ids=["names", "numbers"])
def test_rows_are_known_with_their_features_in_another_order(bands):
    def counted(name, rows, order):
        field = xarray.Dataset({"X": (("sample", "band"), rows)}, {"band": bands})
        field.isel(band=order).to_netcdf(f"runs/{name}.nc", engine="h5netcdf")
        return streampca.accumulate(f"runs/{name}.nc")

    first, backwards = counted("a", A, slice(None)), slice(None, None, -1)
    for again in (A, np.vstack([B, A[100:140]])):
        with pytest.raises(InputError, match="counted twice"):
            streampca.merge([first, counted("b", again, backwards)])
    streampca.merge([first, counted("b", B, backwards)], "stats.h5")
    remove("b")
    counted("c", np.vstack([B, C]), backwards)
    assert_statistics(update(), A, B, C)


def test_sparse_rows_are_known_with_their_genes_in_another_order():
    cells = anndata.AnnData(
        scipy.sparse.csr_array(A * (A > 0)), var=pd.DataFrame(index=[*"cafbed"])
    )
    cells.write_h5ad("a.h5ad"), cells[:, ::-1].to_df().to_parquet("b.parquet", index=False)
    with pytest.raises(InputError, match="counted twice"):
        streampca.accumulate("a.h5ad") + streampca.accumulate("b.parquet")
