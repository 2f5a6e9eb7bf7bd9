"""One contract for every source: any range of rows and columns, as stored, in declared memory."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import streampca
from streampca.types import COLUMNS, ROWS, Span
from tests.storage.layouts import CSC, CSR, DENSE, HANDLES, MATRICES, dask_array, npy
from tests.support import svd

pytestmark = pytest.mark.usefixtures("cli")  # for its working directory


def counts(*shape, filled=0.7):
    random = np.random.default_rng(0)
    return (random.integers(1, 100, shape) * (random.random(shape) < filled)).astype(np.float64)


def ranges(length):
    random = np.random.default_rng(length)
    drawn = [Span(*sorted(map(int, random.choice(length + 1, 2, False)))) for _ in range(2)]
    return [Span(0, length), Span(length - 1, length), *drawn]


def assert_reads(source, expected):
    assert source.shape == expected.shape
    assert [source.layout(axis).length for axis in (ROWS, COLUMNS)] == list(expected.shape)
    with source.open() as read:
        for rows, columns in itertools.product(*map(ranges, source.shape)):
            out = None if source.is_sparse else np.ones((rows.size, columns.size), source.dtype)
            block = read(rows, columns, out)
            if source.is_sparse:
                assert (block.format, block.dtype) == ("csr", np.float64)
                assert CSR(
                    (block.data, block.indices, block.indptr), block.shape
                ).has_canonical_format
            else:
                assert block is out
            values = block.toarray() if source.is_sparse else block
            assert_array_equal(values, expected[rows.slice, columns.slice])
            (block.data if source.is_sparse else block)[...] = 0  # the caller's to overwrite


@pytest.mark.parametrize("kind", [*DENSE, *MATRICES, *HANDLES])
def test_matrices(kind):
    # Large enough for the chunks that are decoded outside the library.
    data = counts(150, 60) + 0.25 * (kind == "netCDF4 variable")
    samples = streampca.open_source(
        (DENSE | MATRICES | HANDLES)[kind](data), sample_axes=0 if "matlab" in kind else None
    )
    assert_reads(samples.source, data)
    if kind in DENSE | MATRICES:
        assert_reads(pickle.loads(pickle.dumps(samples)).source, data)
    model = streampca.fit(samples, n_components=3, precision="float64")
    assert_allclose(model.explained_variance, svd(data, 3).variances, rtol=1e-9)


def flattened(data, axes):
    moved = np.moveaxis(data, axes, range(len(axes)))
    return moved.reshape(np.prod(moved.shape[: len(axes)]), -1)


@pytest.mark.parametrize("kind", DENSE)
def test_sample_axes_in_any_order(kind):
    data = counts(6, 5, 30, 21)
    given = DENSE[kind](data)
    for axes in [(0, 1), (2, 0), (-1,), (3, 1, 2)]:
        source = streampca.open_source(given, sample_axes=axes).source
        assert_reads(source, flattened(data, axes))


@pytest.mark.parametrize("kind", ["csr", "csc", "h5ad csr", "h5ad csc"])
def test_sparse_samples_along_the_columns(kind):
    data = counts(30, 20)
    assert_reads(streampca.open_source(MATRICES[kind](data), sample_axes=1).source, data.T)


@pytest.mark.parametrize("kind", ["contiguous", "shuffle gzip", "zarr2", "zarr3", "npy", "numpy"])
@pytest.mark.parametrize("dtype", "? i1 u1 i2 >u2 i4 u4 >i8 u8 f2 >f2 f4 >f4 >f8".split())  # noqa: SIM905
def test_dtypes(kind, dtype):
    data = counts(2200, 32).astype(dtype)
    samples = streampca.open_source(DENSE[kind](data))
    assert_array_equal(samples.source.read_rows(Span(3, 2100)), data[3:2100])
    model, expected = streampca.fit(samples, n_components=2), svd(data, 2)
    assert_allclose(model.explained_variance, expected.variances, rtol=1e-5)
    is_wide = data.itemsize > (4 if data.dtype.kind == "f" else 2)
    assert model.transform(samples).dtype == (np.float64 if is_wide else np.float32)


@pytest.mark.parametrize(
    ("kind", "axis"),
    [
        *itertools.product(
            "contiguous,shuffle gzip,lzf,virtual,netcdf3 records,netcdf4,zarr3,zarr3 shards,"  # noqa: SIM905
            "zarr2 F order,npy F order,dask".split(","),
            (0, 1),
        ),
        *itertools.product(["csr", "h5ad csr", "h5ad csc", "10x", "stack", "stack with csr"], [0]),
    ],
)
def test_a_read_takes_no_more_memory_than_declared(kind, axis):
    given = (DENSE | MATRICES)[kind](counts(3000, 300, filled=0.3))
    source = streampca.open_source(given, sample_axes=axis or None).source
    for along, share in itertools.product((ROWS, COLUMNS), (1, 3)):
        layout, spans = source.layout(along), [Span(0, length) for length in source.shape]
        spans[along] = Span(1, source.shape[along] // share)
        tracemalloc.start()
        try:
            with source.open() as read:
                read(*spans, None)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert peak <= spans[along].size * layout.line_bytes + layout.read_bytes + 2**17


def test_one_axis_is_one_feature():
    assert_reads(streampca.open_source(npy(np.arange(9.0))).source, np.arange(9.0)[:, None])


def test_masked_values_are_gaps():
    data = np.ma.masked_equal(counts(9, 4).astype(np.int16), 0)
    for given in (data, dask_array(data)):
        assert_reads(streampca.open_source(given).source, data.astype(float).filled(np.nan))


def test_data_frames_of_mixed_columns():
    import pandas as pd

    frame = pd.DataFrame({"a": [True, False], "b": [0.5, 2], "c": pd.array([None, 3], "Int64")})
    samples = streampca.open_source(frame)
    assert_reads(samples.source, np.array([[1, 0.5, np.nan], [0, 2, 3]]))
    assert list(samples.features.names) == ["a", "b", "c"]


def test_long_sparse_matrices_are_scanned_in_pieces(monkeypatch):
    monkeypatch.setattr("streampca.data.compressed._SCAN", 256)
    data = counts(700, 300, filled=0.02)
    data[5], data[:, 7] = 1, 2  # lines longer than a piece
    for form in (CSR, CSC):
        assert_reads(streampca.open_source(form(data)).source, data)
