"""A job asks for no more memory than it needs, and a refusal asks for enough."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose

import streampca
from streampca.errors import MemoryLimitError
from tests.support import planted, svd


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "krylov"])
def test_the_figure_covers_every_stage(cli, solver):
    frame = pd.DataFrame(planted(1200, 30)).add_prefix("x")
    frame.assign(group=[f"g{row % 400}" for row in range(1200)]).to_parquet("x.parquet")
    options = {"n_components": 2, "center_by": "group", "solver": solver}
    with pytest.raises(MemoryLimitError) as refusal:
        streampca.fit_transform("x.parquet", "s.npy", memory_limit="1MB", **options)
    streampca.fit_transform("x.parquet", "s.npy", memory_limit=refusal.value.needed, **options)
    assert np.load("s.npy").shape == (1200, 2)


def test_few_samples_get_the_small_matrix(cli):
    np.save("x.npy", data := planted(50, 5000))
    summary = cli("fit", "x.npy", "-k", 2, "--json").summary
    assert summary["plan"]["solver"] == "gram"
    assert_allclose(summary["explained_variance"], svd(data, 2).variances, rtol=1e-9)


@pytest.mark.parametrize("form", [scipy.sparse.csr_array, scipy.sparse.csc_array])
def test_a_feature_that_is_all_gaps_is_left_out_of_sparse_data(form):
    data = planted(40, 5)
    with pytest.warns(streampca.StreamPCAWarning, match="left out"):
        model = streampca.fit(form(np.insert(data, 2, np.nan, axis=1)))
    assert_allclose(model.explained_variance, svd(data).variances, rtol=1e-9)
