"""What `anndata.experimental.read_lazy` gives."""

import anndata
import pytest

from tests.field_files import cells
from tests.storage.reading import labels_of, values_of


@pytest.mark.parametrize("load_index", [True, False])
def test_it_is_read_as_its_file_is(tmp_path, load_index):
    data = cells()
    data.obs["tissue"] = ["ab"[at % 2] for at in range(len(data))]
    data.write_h5ad(tmp_path / "a.h5ad")
    lazy = anndata.experimental.read_lazy(tmp_path / "a.h5ad", load_annotation_index=load_index)
    assert (values_of(lazy, select="tissue=a") == data[::2].X.toarray()).all()
    assert labels_of(lazy) == {"obs": [*data.obs_names], "var": [*data.var_names]}
