"""Matrix Market files, alone and with the lists of Cell Ranger or GEO."""

import gzip
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from streampca import InputError
from tests.storage.reading import labels_of, values_of

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory

COUNTS = np.random.default_rng(0).poisson(0.8, (40, 6))  # cells × genes


def write(prefix, counts=COUNTS, **form):
    """With its entries in no order."""
    found = scipy.sparse.coo_array(counts.T)
    order = np.random.default_rng(1).permutation(found.nnz)
    entries = found.data[order], (found.row[order], found.col[order])
    scipy.io.mmwrite("plain.mtx", scipy.sparse.coo_array(entries, found.shape), **form)
    contents = {
        "matrix.mtx": Path("plain.mtx").read_text(),
        "features.tsv": "".join(f"E{at}\tG{at}\tGene Expression\n" for at in range(6)),
        "barcodes.tsv": "".join(f"{len(counts)}-{at}\n" for at in range(len(counts))),
    }
    Path(prefix + "x").parent.mkdir(exist_ok=True)
    for name, text in contents.items():
        Path(f"{prefix}{name}.gz").write_bytes(gzip.compress(text.encode()))


@pytest.mark.parametrize("given", ["m", "m/GSM1_matrix.mtx.gz"])
def test_entries_in_any_order(monkeypatch, given):
    monkeypatch.setattr("streampca.read.formats.matrix_market._LINES", 17)
    monkeypatch.setattr("streampca.read.formats.matrix_market._SORTED_ENTRIES", 23)
    write("m/GSM1_")
    assert (values_of(given) == COUNTS).all()
    assert labels_of(given)["var"] == [f"G{at}" for at in range(6)]


def test_a_folder_of_several_samples():
    write("m/GSM9_", COUNTS[:15]), write("m/GSM10_", COUNTS[15:])
    assert (values_of("m") == COUNTS).all()


def test_a_pattern_has_ones():
    write("m/", field="pattern")
    assert (values_of("m") == (COUNTS > 0)).all()


def test_a_matrix_without_lists():
    write("m/")
    assert (values_of("plain.mtx") == COUNTS.T).all()
    Path("m/matrix.mtx.gz").rename("matrix.mtx.gz")
    with pytest.raises(InputError, match="--sample-axes 1 if its columns are the cells"):
        values_of("matrix.mtx.gz")
    assert (values_of("matrix.mtx.gz", sample_axes=1) == COUNTS).all()


def test_an_entry_outside_the_matrix():
    Path("a.mtx").write_text("%%MatrixMarket matrix coordinate real general\n2 2 1\n0 1 1.5\n")
    with pytest.raises(InputError, match="outside the matrix"):
        values_of("a.mtx")
