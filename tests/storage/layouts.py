"""Every way to hold an array: each function stores `data` and returns what a verb takes."""

import itertools
import shutil
from functools import partial
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import scipy.sparse
import zarr

from streampca.types import Span
from tests.support import write_h5


def hdf5(data, **layout):
    return write_h5("data.h5", data, **layout)


def plug_in(name, data):
    import hdf5plugin

    plugin = getattr(hdf5plugin, name)
    # netCDF4 offers its own copies of some filters, with which h5py can read but not write.
    hdf5plugin.register(plugin.filter_id, force=True)
    return hdf5(data, chunks=halves(data), **plugin())


def halves(data):
    return tuple(length // 2 + 1 for length in data.shape)


def gzip(data, **layout):
    return hdf5(data, chunks=halves(data), compression="gzip", **layout)


def gzip_with_raw_chunks(data):
    path = gzip(data, shuffle=True)
    with h5py.File(path, "r+") as file:
        first = np.ascontiguousarray(data[tuple(map(slice, halves(data)))])
        file["X"].id.write_direct_chunk((0,) * data.ndim, first.tobytes(), filter_mask=0b11)
    return path


def twelve_bits(data):
    narrow = h5py.h5t.STD_I16LE.copy()
    narrow.set_precision(12)
    narrow.set_offset(2)
    with h5py.File("data.h5", "w") as file:
        h5py.h5d.create(file.id, b"X", narrow, h5py.h5s.create_simple(data.shape))
        file["X"][...] = data.astype(np.int16)
    return "data.h5"


def matlab(data, **layout):
    with h5py.File("data.mat", "w", userblock_size=512) as file:
        file.create_dataset("A", data=data, **layout).attrs["MATLAB_class"] = np.bytes_("double")
        file.create_dataset("title", data=np.ones((5, 2), "u2")).attrs["MATLAB_class"] = "char"
        file["#refs#/a"] = np.ones((2, 2))
    with open("data.mat", "r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")
    return "data.mat"


def external_link(data):
    Path("raw").mkdir()
    write_h5("raw/frames.h5", data, "deep/frames")
    with h5py.File("data.h5", "w") as file:
        file["X"] = h5py.ExternalLink("raw/frames.h5", "deep/frames")
    return "data.h5"


def external_storage(data):
    return hdf5(data, external=[(str(Path("values.bin").absolute()), 0, h5py.h5f.UNLIMITED)])


def virtual(data):
    layout = h5py.VirtualLayout(data.shape, data.dtype)
    for rows in Span(0, len(data)).split(len(data) // 11 + 1):
        part = data[rows.slice]
        path = write_h5(f"part{rows.start}.h5", part, compression="gzip")
        layout[rows.slice] = h5py.VirtualSource(path, "X", part.shape)
    with h5py.File("data.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    return "data.h5"


def netcdf3(data, records=False):
    with scipy.io.netcdf_file("data.nc", "w", version=2) as file:
        dims = [f"d{axis}" for axis in range(data.ndim)]
        for axis, dim in enumerate(dims):
            file.createDimension(dim, None if records and not axis else data.shape[axis])
        file.createVariable("d0", "i2", dims[:1])[:] = np.arange(len(data))
        file.createVariable("X", data.dtype, dims)[:] = data
    return "data.nc"


def labelled(data):
    import xarray

    return xarray.DataArray(data, name="X")


def netcdf4(data):
    labelled(data).to_netcdf("data.nc", engine="netcdf4", encoding={"X": {"zlib": True}})
    return "data.nc"


def lazy_xarray(data):
    import xarray

    return xarray.open_dataset(netcdf4(data), engine="h5netcdf")


def packed_netcdf4_variable(data):
    import netCDF4

    encoding = {"dtype": "i2", "scale_factor": 0.25, "_FillValue": -1}
    labelled(data).to_netcdf("data.nc", engine="netcdf4", encoding={"X": encoding})
    return netCDF4.Dataset("data.nc")["X"]


def store(data, **layout):
    layout.setdefault("chunks", halves(data))
    zarr.create_array("data.zarr", shape=data.shape, dtype=data.dtype, **layout)[...] = data
    return "data.zarr"


def sharded(data):
    chunks = tuple(length // 5 + 1 for length in data.shape)
    return store(data, chunks=chunks, shards=tuple(3 * length for length in chunks))


def in_group(data):
    zarr.create_group("data.zarr").create_array("deep/X", data=data, chunks=halves(data))
    return "data.zarr"


def zipped(data, with_folder):
    where = (".", in_group(data)) if with_folder else (store(data),)
    return shutil.make_archive("data", "zip", *where)


def npy(data):
    np.save("data.npy", data)
    return "data.npy"


def dask_array(data):
    import dask.array

    return dask.array.from_array(data, chunks=halves(data))


def blosc(version):
    import numcodecs

    return numcodecs.Blosc() if version == 2 else zarr.codecs.BloscCodec()


DENSE = {
    "contiguous": hdf5,
    "chunked": lambda x: hdf5(x, chunks=halves(x)),
    "thin chunks": lambda x: hdf5(x, chunks=(len(x),) + (1,) * (x.ndim - 1)),
    "gzip": gzip,
    "shuffle gzip": partial(gzip, shuffle=True),
    "gzip with raw chunks": gzip_with_raw_chunks,
    "fletcher32": partial(gzip, shuffle=True, fletcher32=True),
    "lzf": partial(hdf5, compression="lzf"),
    **{name: partial(plug_in, name) for name in ("Blosc", "Zstd", "Bitshuffle")},
    "n-bit": twelve_bits,
    "matlab": matlab,
    "matlab gzip": lambda x: matlab(x, chunks=halves(x), compression="gzip"),
    "external link": external_link,
    "external storage": external_storage,
    "virtual": virtual,
    "netcdf3": netcdf3,
    "netcdf3 records": partial(netcdf3, records=True),
    "netcdf4": netcdf4,
    "zarr3": store,
    "zarr3 raw": partial(store, compressors=None),
    "zarr3 blosc": lambda x: store(x, compressors=blosc(3)),
    "zarr3 gzip": partial(store, compressors=zarr.codecs.GzipCodec()),
    "zarr3 big-endian": partial(store, serializer=zarr.codecs.BytesCodec(endian="big")),
    "zarr3 transposed": lambda x: store(
        x, filters=zarr.codecs.TransposeCodec(order=tuple(range(x.ndim))[::-1])
    ),
    "zarr3 shards": sharded,
    "zarr2": partial(store, zarr_format=2),
    "zarr2 blosc": lambda x: store(x, zarr_format=2, compressors=blosc(2)),
    "zarr2 F order": partial(store, zarr_format=2, order="F"),
    "zarr group": in_group,
    "zip": partial(zipped, with_folder=False),
    "zip of a folder": partial(zipped, with_folder=True),
    "npy": npy,
    "npy F order": lambda x: npy(np.asfortranarray(x)),
    "numpy": np.array,
    "numpy F order": np.asfortranarray,
    "memmap": lambda x: np.load(npy(x), mmap_mode="r"),
    "dask": dask_array,
    "xarray": labelled,
    "zarr array": lambda x: zarr.open_array(store(x), mode="r"),
    "zarr array in a group": lambda x: zarr.open_group(in_group(x), mode="r")["deep/X"],
    "zarr in memory": lambda x: zarr.create_array({}, data=x),
    "h5py": lambda x: h5py.File(gzip(x))["X"],
}


def anndata_file(data, form, suffix=".h5ad", **settings):
    import anndata

    cells = anndata.AnnData(form(data.astype(np.float32)))
    (cells.write_h5ad if suffix == ".h5ad" else cells.write_zarr)(f"data{suffix}", **settings)
    return f"data{suffix}"


def backed(data):
    import anndata

    return anndata.read_h5ad(anndata_file(data, scipy.sparse.csr_matrix), backed="r")


def cell_ranger(data, group="matrix", genes="features/name"):
    matrix = scipy.sparse.csc_array(data.T)
    with h5py.File("data.h5", "w") as file:
        file[f"{group}/data"], file[f"{group}/shape"] = matrix.data.astype("i4"), matrix.shape
        for part in ("indices", "indptr"):
            file[f"{group}/{part}"] = getattr(matrix, part).astype(np.int64)
        for name, length in zip((genes, "barcodes"), matrix.shape, strict=True):
            file[f"{group}/{name}"] = np.arange(length).astype("S")
    return "data.h5"


def untidy(data, form=scipy.sparse.csr_matrix):
    """Each line twice at half its values, the first time backwards."""
    matrix = form(data / 2)
    lines = [np.arange(*ends) for ends in itertools.pairwise(matrix.indptr)]
    order = np.concatenate([part for line in lines for part in (line[::-1], line)])
    return form((matrix.data[order], matrix.indices[order], 2 * matrix.indptr), data.shape)


def mixed_stack(data, last=np.array):
    first, second, third = np.array_split(data, [1, len(data) // 3])
    empty = write_h5("empty.h5", data[:0])
    return [npy(first.astype("u1")), empty, gzip(second.astype(">f4")), last(third)]


CSR, CSC = scipy.sparse.csr_matrix, scipy.sparse.csc_matrix
MATRICES = {
    "csr": CSR,
    "csc": scipy.sparse.csc_array,
    "coo": scipy.sparse.coo_array,
    "dok": scipy.sparse.dok_array,
    "untidy csr": untidy,
    "untidy csc": partial(untidy, form=CSC),
    "h5ad dense": partial(anndata_file, form=np.array),
    "h5ad csr": partial(anndata_file, form=CSR),
    "h5ad csr gzip": partial(anndata_file, form=CSR, compression="gzip"),
    "h5ad csc": partial(anndata_file, form=CSC),
    "h5ad untidy": partial(anndata_file, form=untidy),
    "anndata zarr csr": partial(anndata_file, form=CSR, suffix=".zarr"),
    "anndata zarr csc": partial(anndata_file, form=CSC, suffix=".zarr"),
    "10x": cell_ranger,
    "10x version 2": partial(cell_ranger, group="GRCh38", genes="gene_names"),
    "dask of csr": lambda x: dask_array(x).map_blocks(CSR),
    "lists": np.ndarray.tolist,
    "stack": mixed_stack,
    "stack with csr": partial(mixed_stack, last=CSR),
}
HANDLES = {  # these hold an open file, so they stay in their process
    "h5py open to write": lambda x: h5py.File(gzip(x), "r+")["X"],
    "h5py without locks": lambda x: h5py.File(hdf5(x), locking=False)["X"],
    "lazy xarray": lazy_xarray,
    "netCDF4 variable": packed_netcdf4_variable,
    "backed": backed,
}
