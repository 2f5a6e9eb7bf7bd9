"""CSV as people and programs save it, in and out."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca.errors import InputError, OptionError
from tests.storage.reading import labels_of, values_of
from tests.storage.tables import TEXT_WRITERS, VALUES, check, columns, vectors
from tests.support import read_h5, svd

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
        CLEAN.replace("\n", ",\n").replace("c,", "c"),
        "# one, two, three, four\n" + CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        "Exported;2024;;\n;;;\n" + CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "|").replace("-", "−"),
        CLEAN.replace(",", "   "),
        "# one, two, three, four\n# by us\n" + CLEAN.replace("\nz", "\n# checked\nz"),
        '"a" "b" "c"\n"x" 1.5 2 3\n"NA" 4 -5 6.25\n"z" 7 80 10\n"w" 0 1 2\n',
        '"";"a";"b";"c"\n"x";1,5;2;3\n"NA";4;-5;6,25\n"z";7;80;10\n"w";0;1;2\n',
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
        (CLEAN.replace("10", '"1,000"').encode(), "'1,000' in row 2.* --csv thousands"),
        (b"a;b\n1.200;3\n4;5.600\n", "1.200 .* a fraction or thousands"),
        (CLEAN.replace("x", '"x').encode(), "line 2 .* --csv quote=none"),
        (CLEAN.replace("x", '"x').replace("z", 'z"').encode(), "line 2 .* --csv quote=none"),
        (b"a,b\n1,.\n2,.\n4,.\n3,.\n3,5\n2,7\n", "--csv na='.'"),
        (b"gene,101,205,117\nx,500,7,0\ny,4,300,1\n", "--csv header=true"),
        (b"2021,2022,2023\n5,1,3\n2,7,9\n", "--csv header=true"),
        (CLEAN.replace("-5", "five").encode(), "column b .* has 'five' in row 1"),
        (CLEAN.replace(",10", "").encode(), "line 4 .* has 3 cells .* has 4: 'z,7,8e1'"),
        (CLEAN.replace("b,", "a,").encode(), "two columns named 'a'"),
        (CLEAN.encode("utf-16"), "not UTF-8.* --csv encoding"),
        (CLEAN.replace("x", "é").encode("latin-1"), "not UTF-8"),
        ((CLEAN + "All,12.5,78,21.25\n").encode(), "last row .* holds the totals"),
        ((CLEAN + "Total,13,78,21\n").encode(), "called 'Total'.* --accept totals"),
        ((CLEAN + "Mean,3,20,5\n").encode(), "called 'Mean'.* --accept totals"),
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


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        (b"a:b\n1000:2.5\n3:4\n", {"delimiter": ":"}),
        (b"a\tb\n1000\t2,500\n3\t4\n", {"delimiter": "tab", "decimal": ","}),
        (b"a;b\n1.000;2,5\n3;4\n", {"thousands": "."}),
        ("a;b\n1\xa0000;2,5\n3;4\n".encode(), {"thousands": "space"}),
        (b'a,b\n"1,000.00",2.5\n3,4\n', {"header": True}),
        (b"a;b\n1.000,00;2,5\n3;4\n", {"header": True}),
        (b"7,8\n1000,2.5\n3,4\n", {"header": True}),
        (b"x,y\nm,kg\n1000,2.5\n3,4\n", {"skip": "2", "header": "false"}),
        (b"a,b,c\n1000,2.5,?\n3,4,-\n", {"na": ["?", "-"]}),
        (b"n,a,b\n'x,y',1000,2.5\nz,3,4\n", {"quote": "'"}),
        (b'n\ta\tb\n"x\t1000\t2.5\n"y" z\t3\t4\n', {"quote": "none"}),
        (b"a,b\n1000,2.5\n//5,6\n3,4\n", {"comment": "//"}),
        ("é,b\n1000,2.5\n3,4\n".encode("utf-16"), {"encoding": "utf-16"}),
    ],
)
def test_each_setting(content, settings):
    Path("a.anything").write_bytes(content)
    assert values_of("a.anything", csv=settings).tolist() == [[1000, 2.5], [3, 4]]


@pytest.mark.parametrize(
    "settings",
    [{"sep": ";"}, {"decimal": "x"}, {"header": 0}, {"skip": -1}, {"encoding": "hex"}],
)
def test_bad_settings(settings):
    with pytest.raises(
        OptionError, match=rf"--csv has no option .sep|{next(iter(settings))} in --csv"
    ):
        streampca.fit(VALUES, csv=settings)


@pytest.mark.parametrize("index", [False, True])
@pytest.mark.parametrize("names", [range(10), 400 + 2.5 * np.arange(10)])
def test_headers_of_numbers(names, index):
    values = np.tile(VALUES[:, :5], 2).astype(float)
    pd.DataFrame(values, columns=names).to_csv("a.csv", index=index)
    assert labels_of("a.csv")["feature"] == [*map(str, names)]
    assert (values_of("a.csv") == values).all()


@pytest.mark.parametrize("name", ["a.data", "a.txt.gz"])
@pytest.mark.parametrize("place", [0, 2])
def test_a_first_row_with_a_gap_is_data(name, place):
    values = VALUES.astype(float)
    values[0, place] = np.nan
    pd.DataFrame(values).assign(kind="x").to_csv(name, header=False, index=False)
    assert_allclose(values_of(name), values, rtol=0)


@pytest.mark.parametrize(
    "text",
    [",,a,b\nx,5,1,0\ny,9,0,1\n", "True,False\nFalse,True\n", "\n".join(["#fe,1.0,0", "#fe,0,1"])],
)
def test_first_rows_and_columns_that_could_be_mistaken(text):
    Path("a.csv").write_text(text)
    assert values_of("a.csv").tolist() == [[1, 0], [0, 1]]


def test_numbers_without_a_header_are_data_whatever_their_order():
    for seed in range(40):
        values = np.random.default_rng(seed).normal(size=(12, 3))
        np.savetxt("a.txt", values)
        assert (values_of("a.txt") == values).all()


def test_empty_rows_keep_their_places_where_rows_have_no_names(monkeypatch):
    monkeypatch.setattr("streampca.read.formats.csv._BLOCK_CHARACTERS", 3)
    Path("a.csv").write_text("a,b\n1,2\n,\n,\n,\n\n4,3\n,\n")
    assert_allclose(values_of("a.csv"), [[1, 2], *[[np.nan] * 2] * 3, [4, 3]])


def test_a_long_cell_with_line_ends():
    note = 'a "word", and\n' * 150_000
    pd.DataFrame({"note": [note, "x"], "a": [1, 3], "b": [4, 2]}).to_csv("a.csv", index=False)
    assert labels_of("a.csv") == {"note": [note, "x"], "feature": ["a", "b"]}


@pytest.mark.parametrize(
    "texts",
    [
        ["1.10", "1.1"],
        ["12e3", "7"],
        ["007", "8"],
        ["TRUE", "FALSE"],
        ["0x1F", "0x20"],
        [" x", "NA"],
        ["9" * 21, "1"],
    ],
)
def test_labels_keep_their_text(texts):
    columns().append_column("code", [texts * 150]).to_pandas().to_csv("a.csv", index=False)
    streampca.fit_transform("a.csv", "s.parquet", labels="code")
    assert pq.read_table("s.parquet")["code"].to_pylist() == texts * 150


def test_numbers_and_times_come_back_as_they_were_written():
    labels = {"dose": ["-1.0", "2.5"], "price": ["-1.50", "2.00"], "at": ["2020-01-01T10:00", ""]}
    frame = columns().to_pandas().assign(**{name: own * 150 for name, own in labels.items()})
    for day in range(2):
        frame[150 * day :][:150].to_csv(f"{day}.csv", index=False)
    options = {"labels": "dose", "center_by": "price", "select": "name!=row 0"}
    model = streampca.fit_transform("?.csv", "out.csv", **options)
    found = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    assert found[[*labels]].to_numpy().tolist() == frame[[*labels]][1:].to_numpy().tolist()
    streampca.inverse_transform("out.csv", "back.h5", model=model)
    assert_allclose(read_h5("back.h5", "reconstruction"), VALUES[1:], atol=1e-9)


@pytest.mark.parametrize("day", [0, 1])
def test_a_feature_that_is_empty_in_one_file_has_gaps_there(day):
    values = VALUES.astype(float).reshape(2, 150, 6)
    values[day, :, 2] = np.nan
    for number, own in enumerate(values):
        columns(own).to_pandas().to_csv(f"{number}.csv", index=False)
    assert_allclose(values_of("?.csv"), values.reshape(300, 6), rtol=0)


def test_a_selection_tells_spellings_apart_and_still_has_ranges():
    frame = columns().to_pandas().assign(v=["1.10", "1.1"] * 150, price=["1.50"] * 299 + ["9.00"])
    frame.to_csv("a.csv", index=False)
    model = streampca.fit("a.csv", select=["v=1.1", "price=:2"])
    assert_allclose(model.explained_variance, svd(VALUES[1:-1:2]).variances)


def test_labels_of_several_files_get_one_type():
    frame = columns().to_pandas().assign(lot=["12"] * 150 + ["12b"] * 150)
    frame["note"] = ["ok"] * 150 + [None] * 150
    for day in range(2):
        frame[150 * day :][:150].to_csv(f"{day}.csv", index=False)
    check("?.csv", columns()[0], labels="lot")
    assert pq.read_table("s.parquet")["lot"].to_pylist() == [*frame.lot]


def test_totals_can_be_left_out_or_accepted():
    Path("a.csv").write_text(CLEAN + "Total,12.5,78,21.25\n")
    assert streampca.fit("a.csv", select="name!=Total").n_samples == 4
    model = streampca.fit_transform("a.csv", "s.csv", accept="totals")
    assert streampca.inverse_transform("s.csv", "back.h5", model=model)["n_samples"] == 5


def test_presences_and_categories_are_no_totals():
    Path("a.csv").write_text("grade,a,b,c\n" + "average,0,0,1\n" * 6 + "good,1,1,0\n" * 2)
    assert streampca.fit("a.csv", n_components=1).n_samples == 8


def test_names_and_first_bytes_that_mislead():
    Path("a.csv").write_text("PAR1,PAR2\n1,2\n4,3\n")
    assert labels_of("a.csv") == {"feature": ["PAR1", "PAR2"]}
    Path("a.xlsx").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"save the sheet as a \.csv"):
        streampca.fit("a.xlsx")
    Path("a.h5.gz").write_bytes(gzip.compress(b"\x89HDF"))
    with pytest.raises(InputError, match="unpack it"):
        streampca.fit("a.h5.gz")


def test_text_stays_text_in_a_spreadsheet():
    table = columns(VALUES[:4]).set_column(0, "=name", [["=1+1", "-x", 'a,"b"\nc', "@d"]])
    streampca.fit_transform(table, "s.csv", n_components=1)
    assert pd.read_csv("s.csv")["'=name"].tolist() == ["'=1+1", "'-x", 'a,"b"\nc', "'@d"]
