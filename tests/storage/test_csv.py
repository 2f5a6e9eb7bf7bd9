"""CSV as people and programs save it, in and out."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca import InputError, StreamPCAWarning
from tests.storage.tables import TEXT_WRITERS, VALUES, check, columns, vectors
from tests.support import read_h5

pytestmark = pytest.mark.usefixtures("cli", "small_pieces")  # cli for its working directory


@pytest.mark.parametrize("name", TEXT_WRITERS)
def test_text_files(name):
    TEXT_WRITERS[name](columns(), name)
    check(name, columns()[0])


def test_hashes_in_csv_keep_their_digits():
    hashes = pa.array([2**63 - 150 + at for at in range(300)], pa.uint64())
    TEXT_WRITERS["pandas.csv"](columns().set_column(0, "hash", hashes), "a.csv")
    check("a.csv", hashes, dataset="x0,x1,x2,x3,x4,x5")


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_times_with_nine_decimals_are_times(zone):
    days = pa.array(np.arange(300) * 86400 * 10**9, pa.timestamp("ns", zone))
    streampca.fit_transform(columns().append_column("day", days), "s.csv")
    assert streampca.fit("s.csv", select="day=1970-02").n_samples == 28


def test_scores_in_csv_go_back_and_into_a_report():
    model = streampca.fit_transform(vectors(), "s.csv", diagnostics=True)
    streampca.inverse_transform("s.csv", "back.h5", model=model)
    assert_allclose(read_h5("back.h5", "reconstruction"), VALUES, atol=1e-5)
    streampca.report(model, "r.html", scores="s.csv", color_by="lang")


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
