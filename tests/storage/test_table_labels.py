"""A table's other columns, its index and its Hive folders, as labels."""

import datetime
import decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import streampca
from streampca import InputError
from streampca.read.formats import parquet
from tests.field_files import ocean
from tests.storage.tables import EXPECTED, VALUES, check, columns, vectors
from tests.support import svd

pytestmark = pytest.mark.usefixtures("cli", "small_pieces")  # cli for its working directory


def test_labels_keep_their_types_and_everyone_reads_the_output():
    n, day = len(VALUES), datetime.date(2020, 2, 29)
    labels = {
        "big": pa.array([None, *range(2**62, 2**62 + n - 1)]),
        "small": pa.array([1] * n, pa.uint8()),
        "kind": pa.array(["a", None, "b"] * (n // 3)).dictionary_encode(),
        "flag": pa.array([True, None, False] * (n // 3)),
        "at": pa.array(range(n), pa.timestamp("ns", "Europe/Paris")),
        "day": pa.array([day] * n),
        "price": pa.array([None, decimal.Decimal("1.50")] * (n // 2)),
        "wait": pa.array([None, 1, 10**15 + 1] * (n // 3), pa.duration("ns")),
        "tags": pa.array([["x", "y"], None, []] * (n // 3)),
        "raw": pa.array([b"\xff"] * n),
    }
    table = pa.table({**labels, "embedding": vectors()["embedding"]})
    for part in range(2):
        pq.write_table(table.slice(150 * part, 150), f"{part}.parquet")
    streampca.fit_transform(
        "?.parquet", "out.parquet", n_components=2, diagnostics=True, select="small=1"
    )
    found = pq.read_table("out.parquet")
    assert found.column_names == [*labels, "input_row", "scores", "t2", "q"]
    assert found.schema.field("scores").type == pa.list_(pa.float32(), 2)
    for name in labels:
        stored = pq.read_table("0.parquet").schema.field(name).type
        assert (found[name].type, found[name].to_pylist()) == (stored, table[name].to_pylist())
    query = duckdb.sql("select scores[1] from 'out.parquet'").fetchall()
    assert [row[0] for row in query] == [row[0] for row in pl.read_parquet("out.parquet")["scores"]]
    assert_allclose(np.stack(pd.read_parquet("out.parquet").scores), EXPECTED.scores, atol=2e-5)

    for other in ("out.nc", "out.zarr", "out.h5ad", "out.csv", "out.npy"):
        streampca.fit_transform("?.parquet", other, n_components=2)
    written = xr.load_dataset("out.nc")
    assert np.isnan(written.big[0]) and written.day[0] == np.datetime64(day)
    assert_allclose(np.load("out.npy"), EXPECTED.scores, atol=2e-5)


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize("keys", [np.arange(300) * 7, range(5, 2105, 7)])
def test_a_pandas_index_is_a_label(as_file, keys):
    frame = pd.DataFrame(VALUES, pd.Index(keys, name="key")).add_prefix("x")
    frame.to_parquet("frame.parquet")
    check("frame.parquet" if as_file else frame, pa.array(frame.index))


@pytest.mark.filterwarnings("ignore::streampca.StreamPCAWarning")
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_times_from_a_field_become_dates(calendar):
    streampca.fit_transform(ocean(calendar=calendar)["sst"], "s.csv", n_components=1)
    assert pd.read_csv("s.csv").time[1].startswith("2000-02-01")


def test_the_other_columns_select_group_and_weigh(cli):
    frame = (
        columns()
        .to_pandas()
        .assign(w=np.arange(300) % 3, site=np.arange(300) % 2, age=np.arange(300))
    )
    frame.to_csv("a.csv", index=False)
    options = "--select", "age=100:", "--center-by", "site", "--sample-weights", "w"
    done = cli("fit", "a.csv", "-k", 2, "-o", "m.h5", *options)
    assert "Features from the columns: x0, x1, x2, x3, x4, x5\n" in done.stdout
    rows = frame.loc[frame.index[100:].repeat(frame.w[100:])].filter(regex="x|site").groupby("site")
    expected = svd(rows.transform(lambda column: column - column.mean()), 2)
    assert_allclose(streampca.Model.load("m.h5").explained_variance, expected.variances)

    frame.iloc[:, ::-1].to_parquet("b.parquet")
    cli("transform", "b.parquet", "-m", "m.h5", "-o", "s.csv")
    found = pd.read_csv("s.csv")
    assert [*found] == ["age", "site", "w", "name", "PC1", "PC2"]
    assert_allclose(found.loc[rows.obj.index, ["PC1", "PC2"]], expected.scores, atol=1e-9)


def test_a_time_of_day_keeps_its_nanoseconds():
    clock = pa.array([1, None, 10**9 + 7] * 100, pa.time64("ns"))
    streampca.fit_transform(vectors().append_column("clock", clock), "s.parquet")
    assert pq.read_table("s.parquet")["clock"].combine_chunks().equals(clock)


def test_a_decimal_label_has_ranges_and_a_slope():
    prices = [None, *(decimal.Decimal(at - 100) / 4 for at in range(1, 300))]
    table = columns().append_column("price", pa.array(prices, pa.decimal128(9, 2)))
    options = {"n_components": 2, "select": "price=-2.5:30,40.25", "regress_out": "price"}
    floats = table.set_column(7, "price", table["price"].cast(pa.float64()))
    found, expected = streampca.fit(table, **options), streampca.fit(floats, **options)
    assert found.n_samples == 132
    assert_allclose(found.transform(table[1:]), expected.transform(floats[1:]), atol=1e-12)


def test_a_negative_decimal_stays_a_number_in_csv(tmp_path):
    prices = pa.array([decimal.Decimal("-2.25")] * 300, pa.decimal128(9, 2))
    table = pa.table({"price": prices, "vector": list(VALUES)})
    streampca.fit_transform(table, tmp_path / "scores.csv", n_components=1)
    assert (pd.read_csv(tmp_path / "scores.csv")["price"] == -2.25).all()


@pytest.mark.parametrize("as_index", [False, True])
def test_periods_and_parts_of_a_time_are_in_its_own_zone(as_index):
    days = pd.date_range("2020-01-01", periods=300, tz="Asia/Tokyo", name="day")
    frame = pd.DataFrame(VALUES.astype(float), days).add_prefix("x")
    data = frame if as_index else frame.reset_index()
    assert_allclose(streampca.fit(data, select="day=2020-02").mean, frame.loc["2020-02"].mean())
    model = streampca.fit(data, n_components=2, center_by="day.month")
    anomalies = frame - frame.groupby(days.month).transform("mean")
    assert_allclose(model.transform(data), svd(anomalies, 2).scores, atol=1e-9)


@pytest.mark.parametrize("form", ["pandas", "polars", "file"])
def test_a_numeric_label_stays_one_for_a_model_and_for_statistics(form):
    frame = pd.DataFrame(VALUES.astype(float)).add_prefix("x").assign(site=np.arange(300) % 3)
    frame.to_parquet("a.parquet")
    data = {"pandas": frame, "polars": pl.from_pandas(frame), "file": "a.parquet"}[form]
    expected = svd(frame.groupby("site").transform(lambda column: column - column.mean()), 2)
    model = streampca.fit(data, n_components=2, center_by="site")
    assert_allclose(model.transform(data), expected.scores, atol=1e-9)
    statistics = streampca.accumulate(frame[:9] + 1, center_by="site")
    statistics.update(data)
    assert (statistics.n_samples, len(statistics.mean)) == (309, 6)


@pytest.mark.parametrize("options", [{"dataset": "x0,x1,x2,x3,x4,x5"}, {"sample_weights": "w"}])
def test_statistics_remember_which_columns_are_features(options):
    frame = columns().to_pandas().assign(w=1.0)
    statistics = streampca.accumulate(frame[:100], **options).update(frame[100:])
    assert_allclose(streampca.solve(statistics).explained_variance[:2], EXPECTED.variances)


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["en", "de"])])
def test_categories_from_polars(kind):
    frame = pl.from_arrow(vectors()).drop("id").cast({"lang": kind})
    frame.write_ipc("a.arrow")
    frame.write_parquet("a.parquet")
    for data in (frame, "a.arrow", "a.parquet"):
        check(data, vectors()["lang"], select="lang=en,de")


def test_a_column_of_mixed_objects_is_named():
    with pytest.raises(InputError, match="column odd"):
        streampca.fit(columns().to_pandas().assign(odd=[1, "a"] * 150))


def test_categories():
    frame = columns().to_pandas().astype({"name": "category"})
    parts = [frame[at : at + 100].astype({"name": str}) for at in (0, 100, 200)]
    check([part.astype({"name": "category"}) for part in parts], columns()[0])
    frame.insert(0, "site", pd.Categorical(np.arange(300) % 3))
    check(frame, pa.array(np.arange(300) % 3), select="site=0:")
    check(frame, pa.array(np.arange(300) % 3))


@pytest.mark.parametrize("make", [vectors, columns])
@pytest.mark.parametrize("value", ["x", 7, ["x"], datetime.date(2020, 2, 29)])
def test_shards_without_rows_or_with_a_column_of_nulls(make, value):
    frame, notes = make().to_pandas(), [None] * 100 + [value] * 200
    frame.insert(0, "note", pd.Series(notes, dtype=object))
    for number, rows in enumerate([slice(0), slice(100), slice(100, 300), slice(0)]):
        frame[rows].to_parquet(f"{number}.parquet")
    features = "embedding" if make is vectors else "x0,x1,x2,x3,x4,x5"
    check("?.parquet", pa.array(notes), dataset=features)


@pytest.mark.parametrize(
    ("value", "select"), [(2020, "key=2019:"), (datetime.date(2020, 2, 29), "key=2020-02:")]
)
def test_hive_folders_give_typed_labels_and_no_features(value, select):
    keys = pl.Series("key", [value] * 200 + [None] * 100)
    frame = pl.from_arrow(columns()).insert_column(0, keys)
    frame.write_parquet("repeated", partition_by="key")  # polars keeps the column in the files
    pq.write_to_dataset(frame.to_arrow(), "moved", ["key"])
    for folder in ("repeated", "moved"):
        check(folder, keys.to_arrow())
        assert_allclose(streampca.fit(folder, select=select).mean, VALUES[:200].mean(0, float))


@pytest.mark.parametrize("keys", [("01", "2", "X"), (0.5, 1, 2), ("1.1", "1.10", "1.11")])
def test_hive_keys_of_several_forms_make_one_label(tmp_path, keys):
    for at, key in enumerate(keys):
        (folder := tmp_path / f"all/{at}.parquet/key={key}").mkdir(parents=True)
        pq.write_table(columns().slice(100 * at, 100), folder / "a.parquet")
    check("all", pa.array(np.repeat(keys, 100)))
    (tmp_path / "all/_delta_log").mkdir()
    with pytest.raises(InputError, match="is a Delta table"):
        streampca.fit("all")


def test_inspect_gives_the_labels_of_a_whole_folder():
    pq.write_to_dataset(vectors(), "wiki", ["lang"])
    lang, ids = streampca.inspect("wiki")["labels"]
    assert lang["commonest"] == [{"value": "en", "count": 200}, {"value": "de", "count": 100}]
    assert ids["range"] == ["0", "299"]


def test_hive_folders_and_what_is_never_read(monkeypatch):
    table = vectors().append_column("text", pa.array(["words"] * 300))
    options = {"partitioning": ["lang"], "partitioning_flavor": "hive", "max_rows_per_group": 50}
    pa.dataset.write_dataset(table, "wiki", format="parquet", use_threads=False, **options)
    asked, batches = set(), parquet.ParquetTable.batches

    def watched(self, group, names):
        asked.update((str(self).split("/")[-2], group, name) for name in names)
        return batches(self, group, names)

    monkeypatch.setattr(parquet.ParquetTable, "batches", watched)
    model = streampca.fit("wiki", n_components=2, select=["lang=en", "id=:60"])
    assert_allclose(model.explained_variance, svd(VALUES[:61][np.arange(61) % 3 != 1], 2).variances)
    assert {each for each in asked if each[2] != "id"} == {("lang=en", 0, "embedding")}
