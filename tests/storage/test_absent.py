"""Chunks that were never written, or were lost."""

import os

import h5py
import netCDF4
import numpy as np
import pytest
import scipy.sparse
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca import InputError
from tests.storage.reading import values_of
from tests.support import planted, svd, write_h5

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory
DATA = planted(40, 6)
ACCEPT = {"accept": ["absent-chunks"]}


def stored(kind, data, written, chunks=(5, 3), fill=0):
    """An input that has only the `written` regions of the data."""
    layout = {"shape": data.shape, "dtype": data.dtype, "chunks": chunks}
    if "zarr" in kind:
        layout |= {"fill_value": fill, "zarr_format": 2 if kind == "zarr 2" else 3}
        shards = (3 * chunks[0], *data.shape[1:]) if kind == "zarr shards" else None
        array = zarr.create_array({} if kind == "open zarr" else "x.zarr", shards=shards, **layout)
        for region in written:
            array[region] = data[region]
        return array if kind == "open zarr" else "x.zarr"
    with h5py.File("x.h5", "w") as file:
        dataset = file.create_dataset("X", fillvalue=fill, compression="gzip", **layout)
        for region in written:
            dataset[region] = data[region]
    if kind in ("hdf5", "open hdf5"):
        return "x.h5" if kind == "hdf5" else h5py.File("x.h5", driver="core")["X"]
    virtual, source = (
        h5py.VirtualLayout(data.shape, data.dtype),
        h5py.VirtualSource("x.h5", "X", data.shape),
    )
    halves = [np.s_[: len(data) // 2 + 1], np.s_[len(data) // 2 + 1 :]]
    for region in written if kind == "unmapped" else halves:
        virtual[region] = source[region]
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("X", virtual, fillvalue=fill)
    return "virtual.h5"


KINDS = "hdf5", "open hdf5", "zarr 2", "zarr 3", "zarr shards", "open zarr", "unmapped", "virtual"
every_kind = pytest.mark.parametrize("kind", KINDS)


@every_kind
@pytest.mark.parametrize("dtype", ["f8", "i2"])
def test_an_absent_sample_is_a_gap(kind, dtype):
    data, kept = (100 * DATA).astype(dtype), np.r_[:10, 15:35]
    given = stored(kind, data, [np.s_[:10], np.s_[15:35]])
    with pytest.raises(InputError, match=r"row 10.*--missing.*absent.*--accept absent-chunks"):
        streampca.fit(given)
    for solver in ("covariance", "gram"):
        model = streampca.fit(given, missing="drop-samples", solver=solver, n_components=3)
        assert_allclose(model.explained_variance, svd(data[kept], 3).variances, rtol=1e-9)
    assert_array_equal(values_of(given, **ACCEPT), data * np.isin(np.arange(40), kept)[:, None])


@every_kind
def test_a_partly_absent_sample_is_a_doubt_unless_the_data_hold_the_fill_value(kind):
    written, expected = [np.s_[:35], np.s_[35:, :3]], DATA.copy()
    expected[35:, 3:] = 0
    given = stored(kind, DATA, written)
    with pytest.raises(InputError, match=r"parts of some samples.*--accept absent-chunks"):
        streampca.open_source(given)
    assert_array_equal(values_of(given, **ACCEPT), expected)


@every_kind
def test_sparse_looking_data_are_read_as_declared(kind):
    data = np.where(DATA > 1.5, 0, DATA)
    data[35:, 3:] = 0
    assert_array_equal(values_of(stored(kind, data, [np.s_[:35], np.s_[35:, :3]])), data)


@every_kind
def test_a_feature_that_is_always_absent_is_constant(kind):
    given = stored(kind, DATA, [np.s_[:, :3]], fill=7)
    assert_array_equal(values_of(given), np.c_[DATA[:, :3], np.full((40, 3), 7)])


@every_kind
def test_a_fill_value_that_is_a_gap_needs_no_word(kind):
    expected = DATA.copy()
    expected[35:, 3:] = np.nan
    given = stored(kind, DATA, [np.s_[:35], np.s_[35:, :3]], fill=np.nan)
    assert_array_equal(values_of(given), expected)


def test_a_fill_value_that_is_named_as_a_gap_needs_no_word():
    given = stored("hdf5", DATA, [np.s_[:35], np.s_[35:, :3]], fill=-9)
    assert np.isnan(values_of(given, nodata=-9)).sum() == 15


@pytest.mark.parametrize("kind", ["hdf5", "zarr 3", "unmapped", "virtual"])
def test_samples_along_two_axes_in_another_order(kind):
    cube = planted(24, 5).reshape(4, 6, 5).transpose(0, 2, 1)
    given = stored(kind, cube, [np.s_[:2], np.s_[2:, :, :3]], chunks=(2, 2, 3))
    expected = cube.copy()
    expected[2:, :, 3:] = np.nan
    assert_array_equal(
        values_of(given, sample_axes=(2, 0)), expected.transpose(2, 0, 1).reshape(24, 5)
    )


def test_interleaved_frames_of_which_one_writer_is_unmapped():
    layout = h5py.VirtualLayout((60, 6), "f8")
    for first, part in enumerate(np.split(DATA, 2)):
        layout[first::3] = h5py.VirtualSource(write_h5(f"{first}.h5", part), "X", part.shape)
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("X", layout)
    found = values_of("virtual.h5")
    assert_array_equal(np.r_[found[::3], found[1::3]], DATA)
    assert np.isnan(found[2::3]).all()


def test_holes_of_a_source_that_cannot_be_placed_are_a_doubt():
    layout = h5py.VirtualLayout((80, 6), "f8")
    layout[::2] = h5py.VirtualSource(stored("hdf5", DATA, [np.s_[:35]]), "X", DATA.shape)
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("X", layout, fillvalue=np.nan)
    with pytest.raises(InputError, match="--accept absent-chunks"):
        streampca.open_source("virtual.h5")


def test_a_netcdf_variable_without_fill_that_stops_short_of_its_dimension():
    with netCDF4.Dataset("x.nc", "w") as file:
        file.createDimension("step", None)
        file.createDimension("x", 6)
        file.createVariable("step", "i4", ("step",))[:] = np.arange(43)
        file.createVariable("X", "f8", ("step", "x"), fill_value=False)[:40] = DATA
    assert_array_equal(values_of("x.nc"), np.r_[DATA, np.full((3, 6), np.nan)])


@pytest.mark.parametrize("part", ["data", "indices"])
def test_a_lost_chunk_of_a_sparse_matrix_is_a_doubt(part):
    matrix = scipy.sparse.csr_array(DATA)
    group = zarr.create_group("x.zarr").create_group("X")
    group.attrs.update({"encoding-type": "csr_matrix", "shape": DATA.shape})
    for name in ("data", "indices", "indptr"):
        group.create_array(name, data=getattr(matrix, name), chunks=(60,))
    assert_array_equal(values_of("x.zarr"), DATA)
    os.remove(f"x.zarr/X/{part}/c/1")
    with pytest.raises(InputError, match=r"sparse matrix.*--accept absent-chunks"):
        streampca.open_source("x.zarr")
