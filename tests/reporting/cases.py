"""Data of each kind that the report draws differently."""

import anndata
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr
from sklearn.datasets import load_breast_cancer, load_digits

import streampca
from tests.support import planted

NAMES = [
    "<script>document.title = 'run'</script>",
    '"><img src=x.png>',
    r"$\frac{a}{b$",
    "a&amp;b",
    "遺伝子発現量",
    "שלום עולם",
    "مرحبا بالعالم",
    "می\u200cشود",  # a zero-width non-joiner is part of the spelling
]


def images():
    return load_digits().images


def genes():
    counts = np.random.default_rng(0).poisson(np.exp(planted(6000, 40, offset=0)))
    obs = pd.DataFrame(index=[f"AAACCTGAGCATCATC-{i}" for i in range(6000)])
    var = pd.DataFrame(index=[f"ENSG{i:011}" for i in range(40)])
    return anndata.AnnData(scipy.sparse.csr_matrix(counts, dtype=np.float32), obs, var)


def plain():
    return 1e7 * planted(300, 80)


def climate():
    field = planted(40, 18 * 36).reshape(40, 18, 36)
    field[:, -3:, :9] = np.nan
    time = "time", 31.0 * np.arange(40), {"units": "days since 2001-01-01"}
    coords = {"time": time, "lat": np.arange(-85, 90, 10), "lon": np.arange(0, 360, 10)}
    return xr.DataArray(field, coords, ("time", "lat", "lon"))


def spectra():
    axis = "wavenumber", np.linspace(4000, 400, 20_000), {"units": "cm⁻¹"}
    return xr.DataArray(planted(12, 20_000), {"wavenumber": axis}, ("shot", "wavenumber"))


def named():
    names = [*NAMES, "long" * 100]
    return xr.DataArray(planted(9, 9), {"<b>": names, "<i>": names}, ("<b>", "<i>"))


def table():
    """Thirty columns that mostly rise together, so that their arrows crowd."""
    frame = load_breast_cancer(as_frame=True).data
    return frame / frame.std()


def scan():
    """A spectrum image, with a second phase in one corner."""
    energy = 0.01 * np.arange(200)
    values = np.random.default_rng(0).normal(0, 0.01, (6, 8, 200))
    values[:2, 5:] += np.exp(-(((energy - 1.5) / 0.05) ** 2))
    coords = {dim: (dim, 2.0 * np.arange(n), {"units": "nm"}) for dim, n in (("y", 6), ("x", 8))}
    coords["Energy"] = "Energy", energy, {"units": "keV"}
    return xr.DataArray(values, coords, ("y", "x", "Energy"))


def write_report(folder, data, scores="scores.zarr", **options):
    """Fit, score and report by way of files, and return the page's path."""
    model, scores, page = folder / "model.h5", folder / scores, folder / "report.html"
    streampca.fit_transform(data, scores, save_model=model, **{"diagnostics": True} | options)
    streampca.report(model, page, scores=scores)
    return page


def write_alarming_report(folder, data):
    """Of a batch in which every sample is an outlier."""
    model = streampca.fit(data, n_components=2, diagnostics=True)
    streampca.transform(100 * data, folder / "scores.zarr", model=model, diagnostics=True)
    streampca.report(model, folder / "report.html", scores=folder / "scores.zarr")
    return folder / "report.html"
