"""Lists of floats that are read straight from their pages, against pyarrow's reader."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

import streampca
from streampca import InputError
from streampca.files.location import Location
from streampca.read.formats.parquet import ParquetTable
from streampca.types import Span

N, WIDTH = 3000, 37
SMALL = {"data_page_size": 5000, "dictionary_pagesize_limit": 9000, "row_group_size": 1700}


def rows_of(dtype="f4"):
    return np.random.default_rng(0).standard_normal((N, WIDTH)).astype(dtype)


def table_of(rows, kind=None):
    lists = pa.FixedSizeListArray.from_arrays(rows.ravel(), WIDTH)
    return pa.table(
        {"id": np.arange(N), "x": lists.cast(kind(lists.type.value_type)) if kind else lists}
    )


def read(path):
    """The matrix, and the share of its rows that came straight from the pages."""
    table = ParquetTable(Location.of(path, None))
    array = table.array("x")
    out = np.empty(array.shape, array.dtype)
    with array.open() as read_box:
        for rows in Span(0, N).split(700):
            read_box((rows, Span(0, WIDTH)), out[rows.slice])
    groups = range(len(table.starts) - 1)
    return out, sum(len(some) for g in groups for _, some in table._whole_lists(g, ["x"])) / N


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("codec", ["none", "snappy", "zstd", "gzip", "brotli"])
@pytest.mark.parametrize(("dtype", "kind"), [("f4", None), ("f8", pa.list_), ("f2", pa.large_list)])
def test_every_layout_of_pyarrow(version, codec, dtype, kind, tmp_path):
    settings = {"data_page_version": version, "compression": codec, "write_page_checksum": True}
    settings["use_dictionary"] = dtype != "f2"  # its few values would all fit in one
    pq.write_table(table_of(rows := rows_of(dtype), kind), tmp_path / "a", **settings, **SMALL)
    found, share = read(tmp_path / "a")
    assert_array_equal(found, rows)
    assert share > 0.9


@pytest.mark.parametrize(
    "write",
    [
        lambda table, path: pl.from_arrow(table).write_parquet(path, data_page_size=5000),
        lambda table, path: duckdb.from_arrow(table).write_parquet(path),
        lambda table, path: pq.write_table(table, path, compression="lz4"),
        lambda table, path: pq.write_table(
            table, path, use_dictionary=False, use_byte_stream_split=True
        ),
    ],
)
def test_other_writers_and_encodings(write, tmp_path):
    write(table_of(rows := rows_of()), str(tmp_path / "a"))
    assert_array_equal(read(tmp_path / "a")[0], rows)


@pytest.mark.parametrize("version", ["1.0", "2.0"])
@pytest.mark.parametrize("row", [3, 900, N - 1])
@pytest.mark.parametrize("gap", [None, [], [None] + [1.0] * (WIDTH - 1)])
def test_gaps_stay_in_their_rows(version, row, gap, tmp_path):
    lists = (rows := rows_of()).tolist()
    lists[row], rows[row] = gap, np.array(gap or None, float)
    table = pa.table({"x": pa.array(lists, pa.list_(pa.float32()))})
    pq.write_table(table, tmp_path / "a", data_page_version=version, **SMALL)
    assert_array_equal(read(tmp_path / "a")[0], rows)


def test_lengths_that_only_add_up_are_refused(tmp_path):
    lists = rows_of().tolist()
    lists[901].append(lists[900].pop())
    pq.write_table(pa.table({"x": lists}), tmp_path / "a.parquet", **SMALL)
    with pytest.raises(InputError, match="row 900 has a list of 36 values"):
        streampca.fit(tmp_path / "a.parquet")


def test_a_page_that_fails_its_checksum_is_an_error(tmp_path):
    path, rows = tmp_path / "a.parquet", rows_of()
    pq.write_table(table_of(rows), path, compression="none", write_page_checksum=True, **SMALL)
    path.write_bytes(path.read_bytes().replace(rows[900, :2].tobytes(), bytes(8)))
    with pytest.raises(InputError, match="checksum"):
        streampca.fit(path, dataset="x")


@pytest.mark.parametrize("name", ["x", "x.y", "a.b"])
def test_names_with_dots_get_their_own_columns(name, tmp_path):
    lists = {n: table_of(rows_of() + at)["x"] for at, n in enumerate(["x", "x.y", "a.b"])}
    pq.write_table(pa.table(lists), tmp_path / "a", **SMALL)
    table = ParquetTable(Location.of(tmp_path / "a", None))
    assert table.column(name, Span(0, N)).equals(lists[name])
    assert table.row_bytes([name]) == pytest.approx(4 * WIDTH, rel=0.3)


def test_uneven_lists_in_dictionary_pages_shift_no_later_row(tmp_path):
    random = np.random.default_rng(0)
    lists = pa.table({"x": [random.random(n) for n in [4] * 200 + [2] * 3000 + [1] * 400]})
    settings = {"dictionary_pagesize_limit": 7000, "data_page_size": 2000, "write_batch_size": 100}
    pq.write_table(lists, tmp_path / "a", **settings)
    table = ParquetTable(Location.of(tmp_path / "a", None))
    assert table.column("x", Span(0, len(lists))).equals(lists["x"])
