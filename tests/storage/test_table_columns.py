"""Which columns of a table are features, and what stops a job until the user has said."""

import datetime
from pathlib import Path

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca.errors import InputError, OptionError
from tests.storage.reading import labels_of, values_of
from tests.storage.tables import EXPECTED, VALUES, check, columns, vectors
from tests.support import svd

pytestmark = pytest.mark.usefixtures("cli", "small_pieces")  # cli for its working directory

NAMES = [f"x{at}" for at in range(6)]
FRAME = pd.DataFrame(VALUES.astype(float), columns=NAMES)
SHUFFLED = np.random.default_rng(0).permutation(300)


@pytest.fixture(params=["csv", "parquet", "pandas"])
def stored(request):
    """Gives a frame as an input of each kind."""

    def store(frame):
        if request.param == "pandas":
            return frame
        getattr(frame, f"to_{request.param}")(f"a.{request.param}", index=False)
        return f"a.{request.param}"

    return store


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("patient_id", SHUFFLED),
        ("class", SHUFFLED % 3 * 1.0),
        ("when", 19900101 + np.arange(300) // 12 * 10_000),
    ],
)
def test_identifiers_are_a_doubt(stored, name, values):
    data = stored(FRAME.assign(**{name: values}))
    with pytest.raises(InputError, match=f"--labels {name}; or, .* --accept identifiers"):
        streampca.fit(data)
    for settled in {"labels": name}, {"labels": f"{name[0]}*"}, {"dataset": "x*"}:
        model = streampca.fit(data, n_components=2, **settled)
        assert_allclose(model.transform(data), EXPECTED.scores, atol=1e-9)
    assert streampca.fit(data, dataset="*").n_features == 7
    assert streampca.fit(data, n_components=2, accept="identifiers").transform(data).shape[0] == 300


def test_ordinary_whole_numbers_and_truths_are_features(stored):
    counts = {"BID": SHUFFLED, "per_year": SHUFFLED % 7, "rare": np.arange(300) // 299}
    frame = FRAME.assign(**counts, class_size=SHUFFLED % 5, is_big=SHUFFLED > 99)
    assert (values_of(stored(frame.assign(name="x"))) == frame.to_numpy(float)).all()
    assert (values_of(stored(frame)) == frame.to_numpy(float)).all()


def test_labels_that_are_absent_or_features_too():
    with pytest.raises(InputError, match="no column 'nmae'; did you mean 'name'"):
        streampca.fit(columns(), labels="nmae")
    with pytest.raises(OptionError, match="x1 is named as a feature and as a label"):
        streampca.fit(columns(), dataset="x1,x2", labels="x1")
    assert labels_of(columns(), dataset="x*", labels="x1,x[3-5]")["feature"] == ["x0", "x2"]


def test_an_unnamed_first_column_is_the_index_unless_a_model_uses_it():
    FRAME.to_csv("a.csv")
    check("a.csv", pa.array(range(300)))
    model = streampca.fit("a.csv", n_components=2, dataset="index,x0")
    assert_allclose(
        model.transform("a.csv"), svd(FRAME.reset_index().iloc[:, :2]).scores, atol=1e-9
    )


def test_a_feature_can_be_selected_on(stored):
    assert (values_of(stored(FRAME), dataset="x*") == VALUES).all()
    model = streampca.fit(stored(FRAME), dataset="x*", select="x0=1:")
    assert_allclose(model.explained_variance, svd(VALUES[VALUES[:, 0] >= 1]).variances)


def test_a_value_that_stands_for_a_gap(stored):
    found = values_of(stored(FRAME.mask(FRAME > 2, -999).assign(name="x")), nodata=-999)
    assert_allclose(found, FRAME.mask(FRAME > 2), rtol=0)


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
def test_columns_as_samples(stored, solver):
    genes = FRAME.assign(gene=[f"g{at}" for at in range(300)])
    model = streampca.fit_transform(
        stored(genes), "s.csv", n_components=2, sample_axes=1, solver=solver
    )
    scores = pd.read_csv("s.csv", index_col="column")
    assert [*scores.index] == NAMES and [*model.feature_names] == [*genes.gene]
    assert_allclose(scores, svd(VALUES.T, 2).scores, atol=1e-6)
    assert_allclose(model.transform(stored(genes[::-1])), scores, atol=1e-9)


def test_periods_are_labels():
    FRAME.assign(period=pd.period_range("2020", periods=300, freq="D")).to_parquet("a.parquet")
    assert (values_of("a.parquet") == VALUES).all()


def test_lists_of_every_kind():
    cubes = VALUES.reshape(300, 2, 3)
    permuted = pa.fixed_shape_tensor(pa.float32(), [3, 2], permutation=[1, 0])
    stored = vectors(cubes.transpose(0, 2, 1).reshape(300, 6))["embedding"].combine_chunks()
    for lists in (
        pa.array(cubes.tolist()),
        pa.array(VALUES.tolist(), pa.list_view(pa.float32())),
        pa.ExtensionArray.from_storage(permuted, stored),
    ):
        table = pa.table({"digit": SHUFFLED, "image": lists})
        pq.write_table(table, "a.parquet")
        assert (values_of(table) == VALUES).all() and (values_of("a.parquet") == VALUES).all()


def test_far_dates_as_spark_stores_them():
    table = vectors().append_column("until", [[datetime.datetime(9999, 12, 31)] * 300])
    pq.write_table(table, "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    streampca.fit_transform("a.parquet", "s.parquet")
    assert pq.read_table("s.parquet")["until"] == table["until"]


def test_a_wide_file_is_read_in_slabs(monkeypatch):
    monkeypatch.setattr("streampca.read.formats.parquet._SLAB", 4)
    monkeypatch.setattr("streampca.read.formats.table._MANY_COLUMNS", 4)
    frame = FRAME.assign(count=pd.array([None, *SHUFFLED[1:]], "Int32"))
    for own in frame, frame.assign(flag=SHUFFLED > 9):
        own.to_parquet("a.parquet", row_group_size=130)
        assert_allclose(values_of("a.parquet"), own.to_numpy(float, na_value=np.nan), rtol=0)


@pytest.mark.parametrize("form", [{}, {"data_page_version": "2.0"}, {"row_group_size": 20_000}])
def test_labels_are_read_in_pieces_that_suit_their_longest_texts(monkeypatch, form):
    monkeypatch.setattr("streampca.read.formats.table.BATCH_BYTES", 2**21)
    texts = ["x"] * 20_000 + [f"{at:010000}" for at in range(1500)]
    table = vectors(np.ones((len(texts), 2), "f4")).append_column("text", [texts])
    pq.write_table(table, "a.parquet", **form)
    for data in "a.parquet", table:
        assert streampca.open_source(data).labels["text"].piece * 10_000 < 2**23


def test_a_folder_above_is_no_partition():
    Path("x0=4").mkdir()
    FRAME.to_parquet("x0=4/a.parquet")
    assert (values_of("x0=4/a.parquet") == VALUES).all()


def test_parquet_files_need_no_suffix_in_a_folder():
    Path("t").mkdir()
    FRAME[:100].to_parquet("t/000000_0"), FRAME[100:].to_parquet("t/000001.parquet")
    Path("t/README").write_text("Our data"), Path("t/_SUCCESS").touch()
    assert (values_of("t") == VALUES).all()


@pytest.mark.parametrize("log", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/a"])
@pytest.mark.parametrize("given", ["lake", "lake/t", "lake/t/data/day=1"])
def test_tables_with_a_log_are_refused_from_above_and_below(log, given):
    for path in Path("lake/t", log), Path("lake/t/data/day=1/a.parquet"):
        path.parent.mkdir(parents=True)
        FRAME.to_parquet(path)
    with pytest.raises(InputError, match="may hold deleted rows"):
        streampca.fit(given)
    assert streampca.fit("lake/t/data/*/*.parquet").n_samples == 300


def test_columns_named_by_numbers_are_matched_by_name():
    spectra = FRAME.set_axis(range(400, 1000, 100), axis=1)
    model, estimator = streampca.fit(spectra, n_components=2), streampca.PCA(2).fit(spectra)
    unnamed = streampca.fit(pd.DataFrame(VALUES.astype(float)), n_components=2)
    assert unnamed.feature_names is None
    for scores in (
        model.transform(spectra.iloc[:, ::-1]),
        estimator.transform(spectra.iloc[:, ::-1]),
        model.transform(pd.DataFrame(VALUES.astype(float))),
        unnamed.transform(spectra),
    ):
        assert_allclose(scores, EXPECTED.scores, atol=1e-9)


def test_a_dask_frame_keeps_its_index():
    frame = dd.from_pandas(FRAME.rename_axis("key"), npartitions=3)
    check(frame, pa.array(range(300)))


@pytest.mark.parametrize(
    "lazy",
    [str, pl.scan_parquet, duckdb.read_parquet, dd.read_parquet],
    ids=["path", "polars", "duckdb", "dask"],
)
def test_the_estimator_takes_queries_and_knows_their_columns(lazy):
    columns().to_pandas().to_parquet("a.parquet")
    estimator = streampca.PCA(2)
    assert_allclose(estimator.fit_transform(lazy("a.parquet")), EXPECTED.scores, atol=1e-9)
    assert [*estimator.fit(lazy("a.parquet")).feature_names_in_] == NAMES
