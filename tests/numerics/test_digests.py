"""A row's digest depends on its values, on all of them, and on nothing else."""

import itertools

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

from streampca.numerics.digests import Digester, blank_rows


def digests(values):
    return np.array(Digester(values.shape[1])(values)).T


@pytest.mark.parametrize("shape", [(50, 1), (30_000, 7), (300, 64), (3, 70_001)])
def test_dense_and_sparse_rows_agree(shape):
    random = np.random.default_rng(0)
    values = random.standard_normal(shape) * (random.random(shape) < 0.4)
    values[0], values[-1], values[1, 0] = 0, 0, np.nan
    assert_array_equal(digests(scipy.sparse.csr_array(values)), digests(values))
    assert_array_equal(digests(np.asfortranarray(values))[1:], digests(values[1:]))


@pytest.mark.parametrize("dtype", ["u1", "i2", "i8", "u8", "f2", "f4", ">f4", ">f8"])
def test_the_type_does_not_matter(dtype):
    values = np.random.default_rng(0).integers(0, 200, (100, 5))
    assert_array_equal(digests(values.astype(dtype)), digests(values.astype("f8")))


def test_float32_keeps_the_rough_digest_and_loses_the_fine_one():
    values = np.random.default_rng(0).standard_normal((100, 5))
    values[0, :2] = -1e-300, 1e300
    with np.errstate(over="ignore"):
        exact, rounded = digests(values), digests(values.astype("f4"))
    assert_array_equal(exact[:, 0], rounded[:, 0])
    assert exact[:, 1].all() and not rounded[:, 1].any()


def test_there_is_one_zero_and_one_nan():
    odd = np.array([[2**63, 0xFFF8_0000_0000_07A2, 1 << 62]], np.uint64).view("f8")
    assert_array_equal(digests(odd), digests(np.array([[0, np.nan, 2]])))


@pytest.mark.parametrize("choices", [(-1, 1), (1, 2), (0, 1), (1e9, 1e9 + 1e-6)])
def test_rows_that_differ_in_few_bits_do_not_collide(choices):
    rows = np.array(list(itertools.product(choices, repeat=16)), "f8")
    assert len(np.unique(digests(rows), axis=0)) == len(rows)


@pytest.mark.parametrize("layout", [np.asarray, scipy.sparse.csr_array])
def test_a_blank_row_is_one_value_throughout(layout):
    values = layout(np.array([[0, 0, 0], [2, 2, 2], [np.nan] * 3, [2, 0, 2], [2, np.nan, 2]]))
    assert blank_rows(values, digests(values)[:, 0]).tolist() == [True, True, True, False, False]
