"""Parquet, Arrow and their like, in and out, with files from those who write them."""

import gc
import gzip
import os
import subprocess
import sys
from collections import Counter

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose

import streampca
from streampca import InputError, StreamPCAWarning
from streampca.read.formats.parquet import ParquetTable
from streampca.reductions.extent import Extent
from tests.field_files import cells
from tests.storage.tables import EXPECTED, TEXT_WRITERS, VALUES, WRITERS, check, columns, vectors
from tests.support import read_h5, run_measured, svd

pytestmark = pytest.mark.usefixtures("cli", "small_pieces")  # cli for its working directory

OBJECTS = {
    "pyarrow": lambda table: table,
    "reader": lambda table: table.to_reader(70),
    "pandas": lambda table: table.to_pandas(),
    "polars": pl.from_arrow,
    "duckdb": duckdb.from_arrow,
    "dataset": lambda table: pa.dataset.dataset(table.to_batches(70)),
    "scanner": lambda table: pa.dataset.dataset(table).scanner(batch_size=70),
    "batches": lambda table: iter(table.to_batches(70)),
}


@pytest.mark.parametrize("make", [vectors, columns])
@pytest.mark.parametrize("name", WRITERS)
def test_files(make, name):
    WRITERS[name](make(), name)
    for solver in ("covariance", "gram", "krylov"):
        check(name, make()[0], solver=solver)


@pytest.mark.parametrize("make", [vectors, columns])
@pytest.mark.parametrize("name", OBJECTS)
def test_objects(make, name):
    check(OBJECTS[name](make()), make()[0])


def test_a_query_on_files():
    files = [f"{part}.parquet" for part in range(3)]
    for part, file in enumerate(files):
        pq.write_table(vectors().slice(100 * part, 100), file, row_group_size=30)
    query = pl.scan_parquet(files)
    check(pa.dataset.dataset(files), vectors()[0])
    some = pa.dataset.dataset(files).filter(pa.dataset.field("lang") == "de")
    assert streampca.fit([some]).n_samples == 100
    if hasattr(query, "collect_batches"):
        check(query, vectors()[0])
        with pytest.raises(InputError, match="cannot read the table"):
            streampca.fit(query.cast({"lang": int}))
    else:
        with pytest.raises(InputError, match=r"give the result of \.collect"):
            streampca.fit(query)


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


def test_scores_in_parquet_go_back_and_into_a_report():
    pq.write_table(vectors(), "in.parquet")
    model = streampca.fit_transform("*.parquet", "s.parquet", diagnostics=True)
    streampca.inverse_transform("s.parquet", "back.h5", model=model)
    assert_allclose(read_h5("back.h5", "reconstruction"), VALUES, atol=1e-5)
    streampca.report(model, "r.html", scores="s.parquet", color_by="lang")
    with pytest.raises(InputError, match="is a scores file that streampca wrote"):
        streampca.fit("*.parquet")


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


@pytest.mark.parametrize("option", [{"sample_weights": "w.npy"}, {"features": "names.csv"}])
def test_scores_never_replace_weights_or_a_list_of_names(tmp_path, option):
    np.save("w.npy", np.ones(300))
    (tmp_path / "names.csv").write_text("x0\nx1\n")
    with pytest.raises(streampca.StreamPCAError, match="would change the input"):
        streampca.fit_transform(columns(), *option.values(), overwrite=True, **option)


@pytest.mark.parametrize(
    ("select", "seams"), [(None, (0, 90, 120, 210)), (["lang=de"], (0, 30, 40, 70))]
)
def test_row_groups_are_where_tasks_begin(select, seams):
    pq.write_table(vectors().slice(0, 120), "a.parquet", row_group_size=90)
    pq.write_table(vectors().slice(120), "b.parquet", row_group_size=90)
    assert streampca.open_source("?.parquet", select=select).source.layout(0).seams == seams


@pytest.mark.parametrize("n_jobs", [1, 24])
def test_neither_labels_nor_workers_make_a_row_group_start_over(monkeypatch, n_jobs):
    data = vectors(np.tile(VALUES, (n_jobs * 10, 1)))
    for number in range(20):
        data = data.append_column(f"label {number}", data["id"])
    pq.write_table(data, "a.parquet", row_group_size=3000)
    model, starts, batches = streampca.fit(VALUES, n_components=2), Counter(), ParquetTable.batches

    def counted(table, group, columns):
        starts[group, *columns] += 1
        return batches(table, group, columns)

    monkeypatch.setattr(ParquetTable, "batches", counted)
    monkeypatch.setattr(Extent, "tile_rows", lambda *_, **__: 100)
    monkeypatch.setattr("streampca.reductions.writing._CHUNK_BYTES", 800)
    streampca.transform("a.parquet", "s.parquet", model=model, n_jobs=n_jobs)
    assert max(starts.values()) <= 2  # a look at the first rows, and then all of them
    assert pq.read_table("s.parquet")["label 19"] == data["id"]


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
        patch.setattr("streampca.write.sequential.os.replace", interrupt)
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
