"""Single-cell files of every age, MATLAB's matrices, and AnnData in memory."""

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import InputError
from tests.field_files import cells
from tests.storage.reading import labels_of, values_of
from tests.support import planted, svd

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory

CELLS = cells(30, 9, form=np.array)
X, NAMES = CELLS.X, {"obs": list(CELLS.obs_names), "var": list(CELLS.var_names)}
CHOSEN, COPIES = CELLS.var["highly_variable"].to_numpy(), np.tile([4, 2, 7], 10)


def assert_fit(data, expected, **options):
    found = streampca.fit(data, n_components=3, **options).explained_variance
    assert_allclose(found, svd(expected, 3).variances, rtol=1e-5)


def test_loom(cli):
    with h5py.File("x.loom", "w") as file:
        file.update({"matrix": X.T, "layers/spliced": 2 * X.T, "col_attrs/copies": COPIES})
        file.update({"row_attrs/Gene": NAMES["var"], "col_attrs/CellID": NAMES["obs"]})
        file.update({"row_attrs/chosen": CHOSEN.astype("i1"), "col_attrs/umap": X[:, :2]})
    assert labels_of("x.loom") == NAMES
    assert_array_equal(values_of("x.loom", dataset="layers/spliced"), 2 * X)
    assert_array_equal(values_of("x.loom", sample_axes=1), X)
    options = {"features": "row_attrs/chosen", "sample_weights": "col_attrs/copies"}
    assert_fit("x.loom", X[:, CHOSEN].repeat(COPIES, 0), **options)
    cli("fit-transform", "x.loom", "-k", 2, "-o", "out.h5ad")
    assert anndata.read_h5ad("out.h5ad").obs["copies"].to_dict() == dict(
        zip(NAMES["obs"], COPIES, strict=True)
    )


@pytest.mark.parametrize(("table", "index"), [("obs", "index"), ("smp", "smp_names")])
def test_anndata_before_0_7(cli, table, index):
    def records(**columns):
        return np.rec.fromarrays(list(columns.values()), names=list(columns))

    raw, codes = scipy.sparse.csr_array(2 * X[:, :5]), np.tile(np.array([1, 0, 2], "i1"), 10)
    with h5py.File("x.h5ad", "w") as file:
        file["X"], file["uns/copies_categories"] = X, [2, 4, 7]
        file[table] = records(copies=codes, **{index: np.array(NAMES["obs"], "S")})
        file["var"] = records(index=np.array(NAMES["var"], "S"), chosen=CHOSEN)
        file["obsm"] = np.array([(row,) for row in X[:, :4]], [("X_pca", "f4", (4,))])
        file["raw.var"] = records(index=np.array(NAMES["var"][:5], "S"))
        file.update({f"raw.X/{part}": getattr(raw, part) for part in ("data", "indices", "indptr")})
        file["raw.X"].attrs.update({"h5sparse_format": "csr", "h5sparse_shape": raw.shape})
    assert labels_of("x.h5ad") == NAMES
    assert labels_of("x.h5ad", dataset="raw.X") == {**NAMES, "var": NAMES["var"][:5]}
    assert_array_equal(values_of("x.h5ad", dataset="obsm/X_pca"), X[:, :4])
    options = {"features": "var/chosen", "sample_weights": f"{table}/copies"}
    assert_fit("x.h5ad", X[:, CHOSEN].repeat(COPIES, 0), **options)
    cli("fit-transform", "x.h5ad", "-k", 2, "-o", "out.h5ad")
    assert list(anndata.read_h5ad("out.h5ad").obs["copies"]) == list(COPIES)


def test_categories_of_anndata_0_7():
    CELLS.write_h5ad("x.h5ad")
    with h5py.File("x.h5ad", "r+") as file:
        file["obs/__categories/n"], file["obs/n"] = [2, 4, 7], np.tile([1, 0, 2], 10)
    assert_fit("x.h5ad", X.repeat(COPIES, 0), sample_weights="obs/n")


def test_a_modality_of_mudata_has_its_own_tables():
    rna = CELLS.copy()
    rna.obs["copies"] = COPIES
    with h5py.File("x.h5mu", "w") as file:
        anndata.io.write_elem(file, "obs", rna.obs[::-1])
        anndata.io.write_elem(file, "var", rna.var)
        anndata.io.write_elem(file, "mod", {"rna": rna, "protein": CELLS[:, :2].copy()})
    assert labels_of("x.h5mu", dataset="mod/rna/X") == NAMES
    assert_fit("x.h5mu", X.repeat(COPIES, 0), dataset="mod/rna/X", sample_weights="obs/copies")
    with h5py.File("x.h5mu") as file:
        assert labels_of(file["mod/rna"]) == NAMES


@pytest.fixture(params=["memory", "view", "backed", "h5ad", "zarr"])
def held(request):
    """Gives AnnData in one of the ways that it can be given."""

    def hold(data):
        if request.param in ("memory", "view"):
            return data if request.param == "memory" else data[:]
        path = "x.zarr" if request.param == "zarr" else "x.h5ad"
        (data.write_zarr if request.param == "zarr" else data.write_h5ad)(path)
        return anndata.read_h5ad(path, backed="r") if request.param == "backed" else path

    return hold


def test_every_part_has_one_name(held):
    data = cells(30, 9)
    data.raw, data.layers["double"] = data.copy(), 2 * data.X
    data.obs["copies"] = pd.Categorical(COPIES)
    table = pd.DataFrame(planted(30, 3), data.obs_names, list("abc"))
    data.obsm["table"] = table.assign(d=pd.array([None, *range(29)], "Int32"))
    data.obsm["words"] = table.assign(d="text")
    given = held(data)

    options = {"features": "var/highly_variable", "sample_weights": "obs/copies"}
    assert_fit(given, 2 * X[:, CHOSEN].repeat(COPIES, 0), dataset="layers/double", **options)
    assert_array_equal(values_of(given, dataset="raw/X"), X)
    assert_array_equal(values_of(given, dataset="obsm/table"), table.assign(d=[np.nan, *range(29)]))
    assert labels_of(given, dataset="obsm/table") == {"obs": NAMES["obs"]}
    model = streampca.fit(given, dataset="layers/double", n_components=2)
    assert_allclose(model.transform(given), svd(2 * X, 2).scores, atol=1e-4)
    with pytest.raises(InputError, match=r"obsm/words/d in .* holds text"):
        streampca.fit(given, dataset="obsm/words")


def test_guides_among_the_genes_are_noticed(held):
    data = CELLS.copy()
    data.var["feature_types"] = ["Gene Expression"] * 8 + ["CRISPR Guide Capture"]
    given = held(data)
    with pytest.raises(streampca.InputError, match=r"1 of 9 features .* CRISPR Guide Capture"):
        streampca.fit(given, n_components=2)
    assert streampca.fit(given, select="feature_types=Gene Expression").n_features == 8
    assert streampca.fit(given, accept="feature-types").n_features == 9


def test_matlab_sparse_is_read_as_its_dense_twin_is(cli):
    sparse = scipy.sparse.csc_array(X.astype("f8"))
    with h5py.File("x.mat", "w", userblock_size=512) as file:
        file.create_dataset("D", data=X.T.astype("f8")).attrs["MATLAB_class"] = np.bytes_("double")
        group = file.create_group("S")
        group.attrs.update({"MATLAB_class": np.bytes_("double"), "MATLAB_sparse": np.uint64(30)})
        group["data"] = sparse.data
        group["ir"], group["jc"] = sparse.indices.astype("u8"), sparse.indptr.astype("u8")
    for name in "DS":
        assert_array_equal(values_of("x.mat", dataset=name, sample_axes=1), X)
        assert "is 30 × 9 in MATLAB" in cli("fit", "x.mat", "-d", name, status=1).stderr
    assert "D (9, 30), S (9, 30)" in cli("fit", "x.mat", status=1).stderr
