"""Small synthetic files, each written by its own field's library."""

import gzip

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from tests.support import planted


def cells(n=240, genes=60, seed=0, form=scipy.sparse.csr_matrix):
    """Counts from three cell types. Cell 7 and gene 4 are all zero, and gene 6 has an outlier."""
    import anndata
    import pandas as pd

    random = np.random.default_rng(seed)
    kinds, depths = random.integers(3, size=n), random.uniform(0.5, 2, (n, 1))
    profiles = np.random.default_rng(0).gamma(0.3, 2, (3, genes))
    counts = random.poisson(depths * profiles[kinds]).astype(np.float32)
    counts[7], counts[:, [4, 6]] = 0, 0
    counts[3, 6] = 40
    obs = pd.DataFrame(
        {"kind": pd.Categorical.from_codes(kinds, ["B", "NK", "T"]), "copies": 1 + kinds},
        index=[f"cell-{seed}-{i}" for i in range(n)],
    )
    var = pd.DataFrame(
        {"highly_variable": np.arange(genes) % 3 != 2}, index=[f"gene{j}" for j in range(genes)]
    )
    return anndata.AnnData(form(counts), obs, var)


def donor(number, n=400, genes=3000):
    """With a few genes of its own, in an order of its own, and some nearly empty cells."""
    import anndata
    import pandas as pd

    random, shared = np.random.default_rng(number + 1), np.random.default_rng(0)
    profiles = shared.gamma(0.3, 1, genes) * shared.gamma(2, 0.5, (6, genes))
    rates = profiles[random.integers(6, size=n)] * random.gamma(8, 1 / 8, genes)
    counts = random.poisson(rates * random.gamma(2, 0.5, (n, 1))).astype(np.float32)
    obs = {"donor": f"D{number}", "tissue": random.choice(["lung", "lung", "heart"], n)}
    obs = pd.DataFrame(obs, [f"D{number}-{i}" for i in range(n)])
    var = pd.DataFrame(index=[f"gene{j}" for j in range(genes)])
    data = anndata.AnnData(scipy.sparse.csr_matrix(counts), obs, var)
    return data[:, random.permutation(genes)[: genes - 30]].copy()


def write_donors(directory):
    (directory / "donors").mkdir()
    for number in range(3):
        donor(number).write_h5ad(directory / f"donors/{number}.h5ad")
    write_ranger_runs(directory)


def write_decades(directory):
    """Packed, with a seasonal cycle and a trend, and each with its own origin of time."""
    (directory / "sst").mkdir()
    for year in (1975, 1985, 1995, 2005):
        field = ocean(f"{year}-01-01", 120, seed=year)
        time = field.time.dt
        field["sst"].values += (np.cos(time.month) * field.lat / 20 + time.year / 30 - 66).values[
            ..., None
        ]
        packing = {"dtype": "i2", "scale_factor": 0.001, "add_offset": 15.0, "_FillValue": -32768}
        field.to_netcdf(directory / f"sst/{year}.nc", encoding={"sst": packing})
    write_tropics(directory)
    cloudy = tropics()["olr"]
    cloudy.where(np.random.default_rng(0).random(cloudy.shape) > 0.3).to_netcdf(
        directory / "cloudy.nc"
    )


def tropics(months=60, seed=0):
    """Outgoing radiation on a fine grid, and the winds at two heights on a coarse one."""
    import xarray

    random = np.random.default_rng(seed)
    time = xarray.date_range("2000-01-01", periods=months, freq="MS")
    modes = random.standard_normal((months, 4)) * [4, 3, 2, 1]

    def field(lat, lon, size, units):
        maps = np.random.default_rng(size).standard_normal((4, len(lat) * len(lon)))
        values = size * (modes @ maps + random.standard_normal((months, maps.shape[1])) + 9)
        coords = {"time": time, "lat": lat, "lon": lon}
        return xarray.DataArray(
            values.reshape(months, len(lat), -1), coords, [*coords], attrs={"units": units}
        )

    fine = np.linspace(-40, 40, 9), np.arange(0.0, 360, 30)
    coarse = np.linspace(60, -60, 5), np.arange(0.0, 360, 60)
    return {
        "olr": field(*fine, 20, "W m-2"),
        "u850": field(*coarse, 1, "m s-1"),
        "u200": field(*coarse, 3, "m s-1"),
    }


def write_tropics(directory):
    for name, field in tropics().items():
        field.to_dataset(name=name).to_netcdf(directory / f"{name}.nc")


def ranger_run(seed, n=80, genes=60):
    """Cells with mitochondrial genes, and a symbol that two genes have. Barcodes are reused."""
    data = cells(n, genes, seed)
    symbols = [
        f"MT-{j}" if j % 10 == 1 else f"RPS{j}" if j % 10 == 2 else f"G{j}" for j in range(genes)
    ]
    symbols[20] = symbols[30] = "TBCE"
    data.var["gene_ids"] = [f"ENSG{j:05}" for j in range(genes)]
    data.var.index, data.obs_names = symbols, [f"{seed * 70 + i:04}AC-1" for i in range(n)]
    return data


def write_ranger_folder(folder, data):
    """As Cell Ranger 3 and later leave it."""
    folder.mkdir(parents=True)
    with gzip.open(folder / "matrix.mtx.gz", "wb") as file:
        scipy.io.mmwrite(file, scipy.sparse.coo_array(data.X.T).astype(int))
    genes = zip(data.var["gene_ids"], data.var_names, strict=True)
    lists = {
        "barcodes": data.obs_names,
        "features": [f"{a}\t{b}\tGene Expression" for a, b in genes],
    }
    for name, lines in lists.items():
        with gzip.open(folder / f"{name}.tsv.gz", "wt") as file:
            file.writelines(f"{line}\n" for line in lines)


def write_ranger_runs(directory):
    for number in range(3):
        write_ranger_folder(directory / f"runs/s{number + 1}/outs/matrix", ranger_run(number))
    (directory / "samples.csv").write_text("input,donor,age\ns1,A,31\ns2,B,58\ns3,A,31\n")


def write_wiki(directory):
    import pandas as pd

    (directory / "wiki").mkdir()
    for number, rows in enumerate(np.split(planted(900, 96, dtype=np.float32), 3)):
        labels = {"id": np.arange(300) + 300 * number, "lang": ["en", "en", "de"] * 100}
        pd.DataFrame({**labels, "embedding": [*rows]}).to_parquet(
            directory / f"wiki/{number}.parquet"
        )


def write_10x(path, data, feature_types="Gene Expression"):
    """As Cell Ranger 3 and later do: genes × cells, by columns."""
    matrix = scipy.sparse.csc_array(data.X.T)
    features = {
        "name": data.var_names,
        "id": "ENSG-" + data.var_names,
        "feature_type": np.broadcast_to(feature_types, data.n_vars),
        "genome": ["GRCh38"] * data.n_vars,
    }
    with h5py.File(path, "w") as file:
        group = file.create_group("matrix")
        group["data"], group["shape"] = matrix.data.astype("i4"), np.array(matrix.shape, "i4")
        group["indices"], group["indptr"] = matrix.indices.astype("i8"), matrix.indptr.astype("i8")
        group["barcodes"] = np.array(data.obs_names, "S")
        group.update({f"features/{key}": np.array(names, "S") for key, names in features.items()})
    return path


def ocean(start="2000-01-01", months=24, seed=0, calendar="standard"):
    """Monthly `sst(time, lat, lon)` with land, among bounds and cell areas."""
    import xarray

    lat, lon = np.linspace(-75, 75, 6), np.arange(0.0, 360, 45)
    time = xarray.date_range(start, periods=months, freq="MS", calendar=calendar)
    values = 15 + 4 * planted(months, 48, seed, offset=0).reshape(months, 6, 8)
    values[:, 2:4, 1:3] = np.nan
    area = np.random.default_rng(0).uniform(1e9, 9e9, (6, 8))
    area[2:4, 1:3] = np.nan
    measured = {"units": "degC", "cell_measures": "area: area"}
    return xarray.Dataset(
        {
            "sst": (("time", "lat", "lon"), values, measured),
            "area": (("lat", "lon"), area, {"units": "m2"}),
            "lat_edges": (("lat", "edge"), lat[:, None] + [-15, 15]),
        },
        {
            "time": time,
            "lat": ("lat", lat, {"units": "degrees_north", "bounds": "lat_edges"}),
            "lon": ("lon", lon, {"units": "degrees_east"}),
        },
    )


def write_field_files(directory):
    """The inputs that docs/inputs.md, docs/results.md and the configs name."""
    cells(300, 90).write_h5ad(directory / "cells.h5ad")
    cells(100, 90, seed=1).write_h5ad(directory / "new_cells.h5ad")
    for year in (2001, 2002, 2003):
        packing = {"dtype": "i2", "scale_factor": 0.001, "add_offset": 15.0, "_FillValue": -32768}
        field = ocean(f"{year}-01-01", 12, seed=year)
        field.to_netcdf(directory / f"sst_{year}.nc", encoding={"sst": packing})
    for index, part in enumerate(np.split(planted(900, 96, dtype=np.float16), 3)):
        np.save(directory / f"embeddings_{index}.npy", part)
    rates = planted(120, 64, variances=[900, 400, 100], offset=60).clip(0)
    spectra = np.random.default_rng(0).poisson(rates).astype(np.uint16)
    with h5py.File(directory / "scan.h5", "w") as file:
        file.create_dataset("entry/spectra", data=spectra.reshape(10, 12, 64), compression="gzip")
        file["entry/preview"] = spectra.sum(axis=1).reshape(10, 12)
