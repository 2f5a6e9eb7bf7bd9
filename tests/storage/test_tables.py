"""Parquet, Arrow, CSV and their like, in and out, with files from those who write them."""

import datetime
import decimal
import gc
import gzip
import os
import subprocess
import sys

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
import xarray as xr
from numpy.testing import assert_allclose

import streampca
from streampca import InputError, StreamPCAWarning
from streampca.storage.files import spool
from streampca.storage.formats import parquet
from tests.field_files import cells, ocean
from tests.support import planted, read_h5, run_measured, svd

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory
VALUES = planted(300, 6, dtype=np.float32)
EXPECTED = svd(VALUES, 2)


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(parquet, "BATCH_BYTES", 1000)
    monkeypatch.setattr(spool, "_IN_MEMORY_BYTES", 0)


def vectors(values=VALUES):
    lists = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
    lang = np.array(["en", "de", "en"])[np.arange(len(values)) % 3]
    return pa.table({"id": np.arange(len(values)), "lang": lang, "embedding": lists})


def columns(values=VALUES):
    named = {f"x{at}": column for at, column in enumerate(values.T.astype(float))}
    return pa.table({"name": [f"row {at}" for at in range(len(values))], **named})


def write_stream(table, path):
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table, 70)


WRITERS = {
    "pyarrow.parquet": lambda table, path: pq.write_table(table, path, row_group_size=130),
    "pandas.parquet": lambda table, path: table.to_pandas().to_parquet(path),
    "polars.parquet": lambda table, path: pl.from_arrow(table).write_parquet(path),
    "duckdb.parquet": lambda table, path: duckdb.from_arrow(table).to_parquet(path),
    "pyarrow.feather": lambda table, path: pa.feather.write_feather(table, path, chunksize=70),
    "polars.arrow": lambda table, path: pl.from_arrow(table).write_ipc(path),
    "stream.arrows": write_stream,
}
TEXT_WRITERS = {
    "pandas.csv": lambda table, path: table.to_pandas().to_csv(path, index=False),
    "pandas.tsv.gz": lambda table, path: table.to_pandas().to_csv(path, sep="\t", index=False),
    "polars.csv": lambda table, path: pl.from_arrow(table).write_csv(path),
    "duckdb.csv": lambda table, path: duckdb.from_arrow(table).to_csv(path),
}
OBJECTS = {
    "pyarrow": lambda table: table,
    "reader": lambda table: table.to_reader(70),
    "pandas": lambda table: table.to_pandas(),
    "polars": pl.from_arrow,
    "duckdb": duckdb.from_arrow,
    "batches": lambda table: iter(table.to_batches(70)),
}


def check(data, first_label, **options):
    streampca.fit_transform(data, "s.parquet", n_components=2, overwrite=True, **options)
    found = pq.read_table("s.parquet")
    assert_allclose(np.stack(found["scores"].to_numpy()), EXPECTED.scores, atol=2e-5)
    assert found[0].to_pylist() == first_label.to_pylist()


@pytest.mark.parametrize("make", [vectors, columns])
@pytest.mark.parametrize("name", WRITERS)
def test_files(make, name):
    WRITERS[name](make(), name)
    for solver in ("covariance", "gram", "krylov"):
        check(name, make()[0], solver=solver)


@pytest.mark.parametrize("name", TEXT_WRITERS)
def test_text_files(name):
    TEXT_WRITERS[name](columns(), name)
    check(name, columns()[0])


@pytest.mark.parametrize("make", [vectors, columns])
@pytest.mark.parametrize("name", OBJECTS)
def test_objects(make, name):
    check(OBJECTS[name](make()), make()[0])


def bfloat16_file(path):
    halves = (VALUES.view(np.uint32) >> 16).astype(np.uint16)
    content = safetensors.numpy.save({"x": halves})
    length = int.from_bytes(content[:8], "little")
    header = content[8 : 8 + length].replace(b"U16", b"BF16")
    path.write_bytes(len(header).to_bytes(8, "little") + header + content[8 + length :])
    return (halves.astype(np.uint32) << 16).view(np.float32)


def test_other_arrays(tmp_path):
    np.savez("plain.npz", x=VALUES, names=np.arange(3))
    np.savez_compressed("packed.npz", np.asfortranarray(VALUES))
    scipy.sparse.save_npz("csr.npz", scipy.sparse.csr_array(VALUES))
    scipy.sparse.save_npz("csc.npz", scipy.sparse.csc_matrix(VALUES), compressed=False)
    safetensors.numpy.save_file({"bias": VALUES[0], "x": VALUES}, "a.safetensors", {"a": "b"})
    for path in sorted(tmp_path.iterdir()):
        assert_allclose(
            streampca.fit(path, n_components=2).transform(path), EXPECTED.scores, atol=2e-5
        )
    rounded = bfloat16_file(tmp_path / "b.safetensors")
    assert_allclose(streampca.fit("b.safetensors").explained_variance, svd(rounded).variances)


@pytest.mark.parametrize("end", ["", ".gz"])
def test_a_folder_from_cell_ranger(tmp_path, end):
    data, folder = cells(), tmp_path / "counts"
    folder.mkdir()
    scipy.io.mmwrite(folder / "matrix.mtx", scipy.sparse.csc_array(data.X.T.astype(int)))
    (folder / "barcodes.tsv").write_text("\n".join(data.obs_names) + "\n")
    (folder / "features.tsv").write_text(
        "".join(f"E{g}\t{g}\tGene Expression\n" for g in data.var_names)
    )
    for path in [*folder.iterdir()] if end else ():
        path.with_name(path.name + end).write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    model = streampca.fit_transform(folder, "s.csv", n_components=2)
    found = pd.read_csv("s.csv")
    assert [*model.feature_names] == [*data.var_names] and [*found.obs] == [*data.obs_names]
    assert_allclose(found[["PC1", "PC2"]], svd(data.X.toarray(), 2).scores, atol=1e-5)


def test_labels_keep_their_types_and_everyone_reads_the_output():
    n, day = len(VALUES), datetime.date(2020, 2, 29)
    labels = {
        "big": pa.array([None, *range(2**62, 2**62 + n - 1)]),
        "small": pa.array([1] * n, pa.uint8()),
        "kind": pa.array(["a", None, "b"] * (n // 3)).dictionary_encode(),
        "flag": pa.array([True, None, False] * (n // 3)),
        "at": pa.array(range(n), pa.timestamp("ns", "Europe/Paris")),
        "day": pa.array([day] * n),
        "price": pa.array([decimal.Decimal("1.50")] * n),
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
    assert found.column_names == [*labels, "scores", "t2", "q"]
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


def test_hashes_in_csv_keep_their_digits():
    hashes = pa.array([2**63 - 150 + at for at in range(300)], pa.uint64())
    TEXT_WRITERS["pandas.csv"](columns().set_column(0, "hash", hashes), "a.csv")
    check("a.csv", hashes, dataset="x0,x1,x2,x3,x4,x5")


def test_categories():
    frame = columns().to_pandas().astype({"name": "category"})
    parts = [frame[at : at + 100].astype({"name": str}) for at in (0, 100, 200)]
    check([part.astype({"name": "category"}) for part in parts], columns()[0])
    frame.insert(0, "site", pd.Categorical(np.arange(300) % 3))
    check(frame, pa.array(np.arange(300) % 3), select="site=0:")
    with pytest.warns(StreamPCAWarning, match="site in .* or a category, but counts as a feature"):
        streampca.fit(frame)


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


def test_scores_in_csv_go_back_and_into_a_report():
    model = streampca.fit_transform(vectors(), "s.csv", diagnostics=True)
    streampca.inverse_transform("s.csv", "back.h5", model=model)
    assert_allclose(read_h5("back.h5", "reconstruction"), VALUES, atol=1e-5)
    streampca.report(model, "r.html", scores="s.csv", color_by="lang")


def test_scores_in_parquet_go_back_and_into_a_report():
    pq.write_table(vectors(), "in.parquet")
    model = streampca.fit_transform("*.parquet", "s.parquet", diagnostics=True)
    streampca.inverse_transform("s.parquet", "back.h5", model=model)
    assert_allclose(read_h5("back.h5", "reconstruction"), VALUES, atol=1e-5)
    streampca.report(model, "r.html", scores="s.parquet", color_by="lang")
    with pytest.raises(InputError, match="is a scores file that streampca wrote"):
        streampca.fit("*.parquet")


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


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1.0], "a.parquet, row 200 has a list of 1 values"),
        (None, "a.parquet, row 200, .* is missing"),
    ],
)
def test_odd_lists(row, message):
    lists = VALUES.tolist()
    lists[200] = row
    pq.write_table(pa.table({"v": lists}), "a.parquet")
    with pytest.raises(InputError, match=message):
        streampca.fit("a.parquet")
    if row is None:
        with pytest.warns(StreamPCAWarning, match="1 samples have gaps"):
            model = streampca.fit("a.parquet", missing="drop-samples")
        assert_allclose(model.explained_variance, svd(np.delete(VALUES, 200, 0)).variances)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop_columns("lang"), "change at .*b.parquet: it has nothing in lang"),
        (lambda table: table.set_column(0, "id", table["lang"]), "b.parquet: it has text in id"),
        (
            lambda table: vectors(VALUES[:, :5].copy()),
            "b.parquet does not match .* 5 features, not 6",
        ),
        (lambda table: table.append_column("more", table["embedding"]), "b.parquet has several"),
    ],
)
def test_a_schema_that_changes(change, message):
    pq.write_table(vectors(), "a.parquet")
    pq.write_table(change(vectors()), "b.parquet")
    with pytest.raises(InputError, match=message):
        streampca.fit("?.parquet")


CLEAN = "name,a,b,c\nx,1.5,2,3\nNA,4,-5,6.25\nz,7,8e1,10\nw,0,1,2\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Our data, final\n\n" + CLEAN.replace("\nz", "\n\n,,,\n  \nz"),
        "Our data,,,\n,,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("name,", ""),
        '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    ],
)
def test_csv_as_people_save_it(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    model = streampca.fit_transform("a.csv", "s.parquet")
    assert [*model.feature_names] == ["a", "b", "c"]
    assert_allclose(model.mean, [3.125, 19.5, 5.3125])
    assert pq.read_table("s.parquet")[0].to_pylist() == ["x", "NA", "z", "w"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            CLEAN.replace(",", ";").replace(".", ",").encode(),
            "'1,5' in row 0.* decimal commas|'6,25'",
        ),
        (CLEAN.replace("-5", "five").encode(), "column b .* has 'five' in row 1"),
        (CLEAN.replace(",10", "").encode(), "Expected 4 columns, got 3: z,7,8e1"),
        (CLEAN.replace("b,", "a,").encode(), "two columns named 'a'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("x", "é").encode("latin-1"), "not UTF-8"),
        ((CLEAN + "Total,12.5,78,21.25\n").encode(), "last row .* holds the totals"),
        (b"name,kind\nx,y\n", "no column of numbers"),
    ],
)
def test_csv_that_is_refused(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(InputError, match=message):
        streampca.fit("a.csv")


def test_a_stray_word_far_down_and_a_late_fraction(tmp_path):
    (tmp_path / "a.csv").write_text("a,b,c\n" + "1,2,3\n4,6,5\n" * 150_000 + "0.5,oops,1\n")
    with pytest.raises(InputError, match="'oops' in row 300000"):
        streampca.fit("a.csv")
    assert streampca.fit("a.csv", dataset="a, c").mean[0] == pytest.approx(750_000.5 / 300_001)


def test_identifiers_and_a_missing_header_get_warnings():
    columns().to_pandas().drop(columns="name").assign(n=range(300)).to_csv("a.csv", index=False)
    with pytest.warns(StreamPCAWarning, match="n in .* looks like an identifier"):
        streampca.fit("a.csv")
    np.savetxt("b.csv", VALUES, delimiter=",")
    with pytest.warns(StreamPCAWarning, match="is taken for data"):
        assert streampca.fit("b.csv").n_samples == 300


def test_text_stays_text_in_a_spreadsheet():
    table = columns(VALUES[:4]).set_column(0, "=name", [["=1+1", "-x", 'a,"b"\nc', "@d"]])
    streampca.fit_transform(table, "s.csv", n_components=1)
    assert pd.read_csv("s.csv")["'=name"].tolist() == ["'=1+1", "'-x", 'a,"b"\nc', "'@d"]


def test_shards_in_updates_and_parts():
    for night in range(3):
        pq.write_table(vectors().slice(100 * night, 100), f"{night}.parquet")
        held = streampca.accumulate("?.parquet", "all.h5", update=True)
    parts = [streampca.accumulate("?.parquet", part=(number, 4)) for number in range(4)]
    for statistics in (held, parts):
        assert_allclose(
            streampca.solve(statistics, n_components=2).explained_variance, EXPECTED.variances
        )


@pytest.mark.parametrize("name", ["pyarrow.parquet", "pandas.csv"])
def test_a_job_resumes(monkeypatch, name):
    (WRITERS | TEXT_WRITERS)[name](columns(), name)

    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("streampca.storage.writers.sequential.os.replace", interrupt)
        check(name, columns()[0], checkpoint="state")
    check(name, columns()[0], checkpoint="state")


@pytest.mark.slow
def test_worker_processes_read_shards_and_scratch(tmp_path):
    pq.write_table(columns().slice(0, 100), "a.parquet")
    TEXT_WRITERS["pandas.csv"](columns().slice(100), "b.csv")
    check(["a.parquet", "b.csv"], columns()[0], scheduler="processes", n_jobs=1, scratch="scratch")
    gc.collect()
    assert not os.listdir("scratch")


@pytest.mark.slow
def test_a_kill_leaves_nothing_in_scratch():
    program = (
        "import numpy, streampca, time\n"
        "def rows(): yield numpy.ones((2**20, 2)); print(flush=True); time.sleep(60)\n"
        "streampca.fit(rows(), scratch='scratch')"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        job.kill()
    assert not os.listdir("scratch")


@pytest.mark.slow
def test_one_row_group_larger_than_the_limit():
    values = np.random.default_rng(0).random((400_000, 256), np.float32)
    pq.write_table(
        vectors(values), "a.parquet", row_group_size=10**6, use_dictionary=False, compression=None
    )
    summary, peak = run_measured(
        "fit-transform", "a.parquet", "-k", 2, "-o", "s.parquet", "--memory-limit", "400MB"
    )
    assert peak < 400e6 < values.nbytes
    assert summary["total_variance"] == pytest.approx(
        values.var(axis=0, dtype=float).sum(), rel=1e-5
    )


def test_a_missing_extra_gives_the_command():
    pq.write_table(vectors(), "a.parquet")
    program = "import sys; sys.modules['pyarrow'] = None; from streampca.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", program, "fit", "a.parquet"], capture_output=True, text=True
    )
    assert done.returncode == 1 and "pip install pyarrow" in done.stderr
