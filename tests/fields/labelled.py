"""Cells and a field, with labels to select and match them by."""

import anndata
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from tests.support import planted

TISSUES = ["lung", "heart", "T cell, naive", "T cell"]


def cells(n=60, genes=range(30), seed=0, form=scipy.sparse.csr_matrix):
    random, genes = np.random.default_rng(seed), [*genes]
    obs = {"tissue": pd.Categorical(random.choice(TISSUES, n)), "ok": random.random(n) < 0.8}
    obs = pd.DataFrame(obs | {"age": random.integers(9, size=n)}, [f"{seed}c{i}" for i in range(n)])
    var = pd.DataFrame(
        {"kind": [["rna", "rna", "adt"][g % 3] for g in genes]}, [f"g{g}" for g in genes]
    )
    counts = random.poisson(random.gamma(1, size=(n, 1)) * (0.05 + np.array(genes) % 7))
    return anndata.AnnData(form(counts.astype(np.float64)), obs, var)


def dense(data):
    return scipy.sparse.csr_array(data.X).toarray()


def field(n=48, start="1999-01-01", seed=0):
    coords = {
        "time": xr.date_range(start, periods=n, freq="MS", calendar="noleap", use_cftime=True),
        "lat": np.linspace(-44.9, 44.9, 8, dtype="f4"),
        "lon": np.arange(0, 360, 30.0),
    }
    return xr.DataArray(planted(n, 96, seed).reshape(n, 8, 12), coords, [*coords], "sst")
