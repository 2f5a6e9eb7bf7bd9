"""Sample sheets as people type them, and as spreadsheets save them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import streampca
from streampca import InputError
from tests.support import planted, read_h5, write_h5


@pytest.fixture(autouse=True)
def runs(cli):
    for number in range(2):
        write_h5(f"s{number}.h5", planted(5, 3, seed=number))


@pytest.mark.parametrize("second", ["Lab A ", "Lab\N{NO-BREAK SPACE}A"])
def test_a_stray_space_makes_no_batch(second):
    Path("sheet.csv").write_text(f"input,site\ns0,Lab A\ns1,{second}\n", encoding="utf-8")
    with pytest.raises(InputError, match="differ only in their spaces"):
        streampca.fit("s?.h5", sample_sheet="sheet.csv", center_by="site")


def test_the_encoding_that_the_error_names_reads_the_sheet():
    Path("sheet.csv").write_text("input,site\ns0,Köln\ns1,Orléans\n", encoding="cp1252")
    with pytest.raises(InputError, match="--csv encoding=cp1252"):
        streampca.fit("s?.h5", sample_sheet="sheet.csv")
    streampca.fit_transform(
        "s?.h5", "out.parquet", sample_sheet="sheet.csv", csv={"encoding": "cp1252"}
    )
    assert [*pd.read_parquet("out.parquet")["site"]] == [*np.repeat(["Köln", "Orléans"], 5)]


def test_the_way_back_finds_its_columns_in_h5ad():
    Path("sheet.csv").write_text("input,site\ns0,a\ns1,b\n")
    model = streampca.fit_transform("s?.h5", "out.h5ad", sample_sheet="sheet.csv", center_by="site")
    streampca.inverse_transform("out.h5ad", "back.h5", model=model)
    values = np.vstack([planted(5, 3, seed=number) for number in range(2)])
    assert_allclose(read_h5("back.h5", "reconstruction"), values, rtol=1e-6)
