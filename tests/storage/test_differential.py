"""Small files over many encodings and layouts: we read what their writer reads back."""

import random
import warnings

import anndata
import h5py
import netCDF4
import numcodecs
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
import xarray as xr
import zarr
from numpy.testing import assert_allclose

from tests.storage.reading import labels_of, values_of

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory


def numbers(pick, dtype, rank=None):
    shape = [pick.randint(2, 9) for _ in range(rank or pick.randint(2, 3))]
    generator = np.random.default_rng(pick.getrandbits(32))
    return generator.uniform(1, 100, shape).astype(dtype)


def chunks_for(pick, shape):
    return tuple(pick.randint(1, length) for length in shape)


def packing_for(pick, dtype):
    number = pick.choice([np.float32, np.float64])
    factors = {"scale_factor": number(pick.choice([0.5, -0.01])), "add_offset": number(273.15)}
    attrs = {key: value for key, value in factors.items() if pick.random() < 0.4}
    return attrs | ({"missing_value": np.dtype(dtype).type(111)} if pick.random() < 0.3 else {})


def by_netcdf4(pick):
    classic = ["i1", "i2", "i4", "f4", "f8"]
    form = pick.choice(
        [
            "NETCDF4",
            "NETCDF4",
            "NETCDF4_CLASSIC",
            "NETCDF3_CLASSIC",
            "NETCDF3_64BIT_OFFSET",
            "NETCDF3_64BIT_DATA",
        ]
    )
    has_all_types = form in ("NETCDF4", "NETCDF3_64BIT_DATA")
    dtype = pick.choice(classic + ["u1", "u2", "u4", "i8"] * has_all_types)
    stored, attrs, layout = numbers(pick, dtype), packing_for(pick, dtype), {}
    dims, fill = ("time", "y", "x")[: stored.ndim], pick.choice([None, 120])
    if form.startswith("NETCDF4") and pick.random() < 0.6:
        layout = {"chunksizes": chunks_for(pick, stored.shape), "zlib": pick.random() < 0.5}
        layout["fletcher32"] = pick.random() < 0.3
    stored.flat[1] = attrs.get("missing_value", 1)
    if dtype in ("i1", "i2") and fill and pick.random() < 0.5:
        attrs["_Unsigned"], stored.flat[2] = "true", -7
    # Bytes have no default fill value, so one that is left unwritten needs its own.
    rows = len(stored) - ((fill or stored.itemsize > 1) and pick.random() < 0.4)
    with netCDF4.Dataset("x.nc", "w", format=form) as file:
        for dim, length in zip(dims, stored.shape, strict=True):
            file.createDimension(dim, None if dim == "time" and pick.random() < 0.6 else length)
            if dim == "time" or pick.random() < 0.7:
                file.createVariable(dim, pick.choice(classic), (dim,))[:] = 3 * np.arange(length)
        group = file.createGroup("run") if form == "NETCDF4" and pick.random() < 0.5 else file
        variable = group.createVariable("v", dtype, dims, fill_value=fill, **layout)
        variable[:rows] = stored[:rows]
        variable.setncatts(attrs)
        name = f"{group.path}/v".strip("/")
    file = netCDF4.Dataset("x.nc")
    labels = {dim: file[dim][:].tolist() for dim in dims if dim in file.variables}
    return ["x.nc", file, file[name]], file[name][...].astype("f8").filled(np.nan), labels


def by_xarray(pick):
    values = numbers(pick, "f8")
    dims, dtype = ("time", "y", "x")[: values.ndim], pick.choice(["i2", "i4", "f4", "f8"])
    encoding = {"dtype": dtype, **packing_for(pick, dtype)}
    encoding.pop("missing_value", None)
    if dtype[0] == "f" or encoding.keys() - {"dtype"} or pick.random() < 0.5:
        encoding[pick.choice(["_FillValue", "missing_value"])], values.flat[3] = -32000, np.nan
    dates = xr.date_range(
        "1999",
        periods=len(values),
        freq=pick.choice(["6h", "D", "MS"]),
        calendar=pick.choice(["standard", "noleap"]),
    )
    names = [f"{pick.choice(['Å', 'st ', ''])}{j}" for j in range(values.shape[1])]
    field = xr.Dataset(
        {"v": (dims, values)},
        {
            "time": dates,
            "y": names,
            "height": ("y", values[0].reshape(len(names), -1)[:, -1].round()),
        },
    )
    field["height"] = field["height"].fillna(0)
    if (engine := pick.choice(["netcdf4", "h5netcdf", "scipy", 2, 3])) in (2, 3):
        encoding["chunks"] = chunks_for(pick, values.shape)
        encoding = {
            key: np.asarray(v).item() if np.isscalar(v) else v for key, v in encoding.items()
        }
        field.to_zarr(
            path := "x.zarr",
            zarr_format=engine,
            consolidated=pick.random() < 0.5,
            encoding={"v": encoding},
        )
    else:
        field.to_netcdf(
            path := "x.nc",
            engine=engine,
            unlimited_dims=pick.choice([[], ["time"]]),
            encoding={"v": encoding},
        )
    back = xr.load_dataset(path, decode_times=False)
    labels = {name: coord.values.tolist() for name, coord in back.coords.items()}
    undecoded = xr.open_dataset(path, mask_and_scale=False, decode_times=False, chunks={})
    return [path, back, back["v"], undecoded], back["v"].values, labels


def by_h5py(pick):
    dtype = pick.choice("<>") + pick.choice(["u1", "i2", "u4", "i8", "f2", "f4", "f8"])
    values, layout = numbers(pick, dtype), {}
    if pick.random() < 0.3:  # then its chunks are large enough to be inflated by us
        values = np.concatenate([values] * 3000).astype(dtype)
    if pick.random() < 0.75:
        layout = {
            "chunks": (
                pick.randint(len(values) // 3 + 1, len(values)),
                *chunks_for(pick, values.shape[1:]),
            ),
            "compression": pick.choice([None, "gzip", "gzip", "lzf"]),
            "shuffle": pick.random() < 0.5,
            "fletcher32": pick.random() < 0.2,
        }
    settings = {
        "libver": pick.choice(["earliest", "latest"]),
        "userblock_size": pick.choice([0, 1024]),
    }
    with h5py.File("x.h5", "w", **settings) as file:
        dataset = file.create_dataset(
            "a/b", values.shape, dtype, fillvalue=pick.choice([0, 9]), **layout
        )
        rows = pick.choice([len(values), len(values) // 2])
        dataset[:rows] = values[:rows]
    file = h5py.File("x.h5")
    return ["x.h5", file, file["a/b"]], file["a/b"][...], {}


def by_zarr(pick):
    version, dtype = pick.choice([2, 3]), pick.choice(["u1", "i2", "i8", "f2", "f4", "f8"])
    values = numbers(pick, dtype)
    chunks = chunks_for(pick, values.shape)
    if version == 2:
        dtype = pick.choice("<>") + dtype
        layout = {
            "compressors": pick.choice(
                [None, numcodecs.Blosc(), numcodecs.Zstd(), numcodecs.Zlib()]
            ),
            "order": pick.choice("CF"),
            "filters": [numcodecs.Delta(dtype)] if "i" in dtype and pick.random() < 0.5 else None,
        }
    else:
        codecs = zarr.codecs
        layout = {
            "compressors": pick.choice(
                [None, codecs.BloscCodec(), codecs.ZstdCodec(), codecs.Crc32cCodec()]
            ),
            "serializer": codecs.BytesCodec(endian=pick.choice(["little", "big"])),
            "shards": pick.choice([None, tuple(2 * length for length in chunks)]),
        }
    keys = {
        "name": "v2" if version == 2 else pick.choice(["default", "v2"]),
        "separator": pick.choice("./"),
    }
    array = zarr.create_group("x.zarr", zarr_format=version).create_array(
        "2020",
        shape=values.shape,
        dtype=dtype,
        chunks=chunks,
        fill_value=pick.choice([0, 9]),
        chunk_key_encoding=keys,
        **layout,
    )
    rows = pick.choice([len(values), len(values) // 2])
    array[:rows] = values[:rows]
    return ["x.zarr", "x.zarr/2020", array], array[...], {}


def by_anndata(pick):
    values = numbers(pick, pick.choice(["i4", "u2", "f4", "f8"]), 2)
    values[values < 50] = 0
    form = pick.choice([np.array, scipy.sparse.csr_matrix, scipy.sparse.csc_array])
    obs, var = (
        pd.DataFrame(
            index=pd.Index(
                [f"{pick.choice('aß細')}{i}" for i in range(length)], name=pick.choice([None, "id"])
            )
        )
        for length in values.shape
    )
    data = anndata.AnnData(form(values), obs, var)
    if pick.random() < 0.3:
        data.write_zarr(path := "x.zarr")
    else:
        data.write_h5ad(path := "x.h5ad", compression=pick.choice([None, "gzip", "lzf"]))
    back = (anndata.read_zarr if path == "x.zarr" else anndata.read_h5ad)(path)
    return (
        [path, back],
        back.to_df().to_numpy(),
        {"obs": [*back.obs_names], "var": [*back.var_names]},
    )


@pytest.mark.parametrize(
    ("write", "seed"),
    [
        (write, seed)
        for write, count in {
            by_netcdf4: 60,
            by_xarray: 25,
            by_h5py: 30,
            by_zarr: 25,
            by_anndata: 12,
        }.items()
        for seed in range(count)
    ],
)
def test_we_read_what_the_writer_reads(write, seed):
    pick = random.Random(seed)
    with warnings.catch_warnings(action="ignore"):
        inputs, expected, labels = write(pick)
    axis = pick.choice([0, 0, 1])
    rows = np.moveaxis(expected, axis, 0).reshape(expected.shape[axis], -1)
    options = {"sample_axes": axis, "accept": ["absent-chunks"]}  # some are only half written
    for given in inputs:
        # The writers unpack in the precision of the scale factor, which may be float32.
        assert_allclose(values_of(given, **options), rows, rtol=2e-7, atol=1e-5)
        assert labels_of(given, **options) == labels
