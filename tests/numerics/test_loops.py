"""Each compiled loop against the plain one."""

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from streampca.loops import compiled, plain
from streampca.types import Quantizer, Scaling

TYPES = ["i1", "u1", "i2", "u2", "i4", "f2", "f4", "f8", "i8", ">f4", "?"]
shapes = st.tuples(st.integers(0, 40), st.integers(0, 70))


def values_of(shape, dtype):
    return np.random.default_rng(0).uniform(-120 * ("u" not in dtype), 120, shape).astype(dtype)


def sparse_of(shape, density):
    return scipy.sparse.random_array(shape, density=density, format="csr", rng=0)


@pytest.mark.parametrize("dtype", ["i2", "u2", "f2"])
@pytest.mark.parametrize("factors", [(np.nan, 1, 0), (-999, 1, 0), (7, 0.01, 273.15)])
def test_every_16_bit_value_unpacks_to_the_same_bits(dtype, factors):
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    fast, slow = np.empty((2, 2**16), np.float32 if factors[1] == 1 else np.float64)
    with np.errstate(invalid="ignore"):
        compiled.unpack(values, fast, Scaling(*factors))
        plain.unpack(values, slow, Scaling(*factors))
    assert_array_equal(fast, slow)
    assert_array_equal(np.signbit(fast[fast == 0]), np.signbit(slow[slow == 0]))


@given(shapes, st.sampled_from(TYPES), st.sampled_from(["f4", "f8"]), st.sampled_from(range(4)))
def test_subtracting(shape, dtype, out_type, layout):
    whole = values_of(shape, dtype)
    values = [whole, whole[::-3], whole[:, 1:-1], np.asfortranarray(whole)][layout]
    shift = np.linspace(-100.1, 100.1, values.shape[1])
    expected = values.astype(np.float64) - shift
    fast, slow = np.empty((2, *values.shape), out_type)
    fast_sums, slow_sums = (
        compiled.subtract(values, shift, fast),
        plain.subtract(values, shift, slow),
    )
    error = 2 * np.finfo(out_type).eps
    assert_array_equal(slow, expected.astype(out_type))
    assert_allclose(fast, expected, rtol=error)
    assert_allclose(slow_sums, [expected.sum(axis=0), np.square(expected).sum(axis=0)], atol=1e-9)
    assert_allclose(fast_sums, slow_sums, rtol=8 * error, atol=1e4 * error)


@given(shapes, st.sampled_from(["u1", "i2", "i4"]), st.sampled_from(["f4", "f8"]))
def test_subtracting_from_packed_values(shape, dtype, out_type):
    values, shift = values_of(shape, dtype), np.linspace(1e6, 1e6 + 1, shape[1])
    expected = np.where(values == 7, np.nan, values * 0.01 + 1e6) - shift
    for each in (compiled, plain):
        sums = each.subtract(values, shift, out := np.empty(shape, out_type), Scaling(7, 0.01, 1e6))
        assert_array_equal(out, expected.astype(out_type))
        assert_allclose(sums, [expected.sum(axis=0), np.square(expected).sum(axis=0)], atol=1e-12)


@given(shapes, st.sampled_from(TYPES), st.sampled_from([0.6, 0.93]), st.randoms())
def test_taking_columns(shape, dtype, share, random):
    values = values_of(shape, dtype)
    columns = np.flatnonzero([random.random() < share for _ in range(shape[1])])
    assert_array_equal(compiled.take(values.copy(), columns), plain.take(values, columns))


@given(st.sampled_from([1, 2, 3, 4, 8, 16]), st.integers(1, 300))
def test_unshuffling(size, length):
    planes, (fast, slow) = values_of((size, length), "u1"), np.empty((2, size * length), np.uint8)
    compiled.unshuffle(planes, fast)
    plain.unshuffle(planes, slow)
    assert_array_equal(fast, slow)


@given(shapes, st.randoms())
def test_summing_bits(shape, random):
    values = values_of(shape, "f4")
    for odd in (-0.0, np.nan, -np.nan, np.inf, 1e-44) * bool(values.size):
        values.flat[random.randrange(values.size)] = odd
    factors = np.random.default_rng(0).integers(0, 2**64, shape[1], np.uint64)
    assert_array_equal(compiled.sum_bits(values, factors), plain.sum_bits(values, factors))


@given(shapes.filter(all), st.sampled_from([0, 0.05, 0.5, 1]), st.randoms())
def test_sparse_loops(shape, density, random):
    matrix, weights = sparse_of(shape, density), np.arange(shape[0]) + 0.5
    columns = np.flatnonzero([random.random() < 0.3 for _ in range(shape[1])])
    for name, argument in (("take_sparse", columns), ("add_row", -matrix[:1].toarray()[0])):
        fast, slow = (getattr(each, name)(matrix, argument) for each in (compiled, plain))
        assert fast.has_canonical_format and fast.nnz == slow.nnz
        assert_array_equal(fast.toarray(), slow.toarray())
    assert_allclose(compiled.column_sums(matrix, weights), plain.column_sums(matrix, weights))
    fast, slow = np.ones((2, shape[1], shape[1]))
    compiled.add_pairs(matrix, fast)
    plain.add_pairs(matrix, slow)
    assert_allclose(np.tril(fast), np.tril(slow), rtol=1e-14)


@pytest.mark.parametrize("loops", [plain, compiled])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(1, 1, 1), (37, 67, 10), (5, 2051, 17), (2085, 9, 32)])
def test_products_with_packed_calls(loops, shape, dtype):
    (n_variants, n_bytes, count), random = shape, np.random.default_rng(0)
    calls = random.integers(0, 256, (n_variants, n_bytes), np.uint8)
    calls[::2, 1:] |= 0b10101010  # rows with few gaps
    codes = plain.CODES[calls].reshape(n_variants, -1)
    tolerance = 1e3 * np.finfo(dtype).eps

    mask = np.bitwise_or.reduce(3 * random.integers(0, 2, (n_bytes, 4)) << [0, 2, 4, 6], axis=1)
    counted = codes[:, plain.CODES[mask].ravel() > 0]
    tallies = np.column_stack([np.sum(counted == code, axis=1) for code in range(4)])
    assert (loops.count_calls(calls, mask.astype(np.uint8)) == tallies).all()

    fills, factors = random.random(n_variants), random.normal(size=(4 * n_bytes, count))
    matrix = np.choose(codes, [1, fills[:, None], 0, -1])
    found = loops.sum_people(calls, fills, factors.astype(dtype))
    assert_allclose(found, matrix @ factors, atol=tolerance)

    values, factors = random.normal(size=(n_variants, 4)), random.normal(size=(n_variants, count))
    loops.sum_variants(calls, values, factors.astype(dtype), total := np.ones((4 * n_bytes, count)))
    expected = 1 + np.take_along_axis(values, codes, axis=1).T @ factors
    assert_allclose(total, expected, atol=tolerance)


@pytest.mark.parametrize("width", [1, 2, 31, 32, 33, 100])
def test_the_least_of_each_row(width):
    values = np.random.default_rng(width).integers(0, 4 * width, (50, width)).astype(np.float32)
    (places, leads), (_, expected) = compiled.least(values), plain.least(values.copy())
    assert np.array_equal(values[np.arange(50), places], values.min(axis=1))
    assert np.array_equal(leads, expected)


@given(shapes, st.sampled_from(TYPES[:9]), st.sampled_from(["i2", "i4", "i8"]), st.booleans())
def test_coding_gives_the_same_bits(shape, dtype, whole, is_fine):
    values, products = values_of(shape, dtype).astype(float), values_of(shape[::-1], "f8").T.copy()
    is_whole = dtype[0] != "f"
    step = 3.0 if is_whole else 1e-3 if is_fine else 0.7
    by = Quantizer(step, 2.0, values.min(initial=0), values.max(initial=0), is_whole)
    if not is_whole:
        values.flat[::7], values.flat[::11] = np.nan, np.inf
    found = []
    for each in (compiled, plain):
        residuals, back = np.empty(shape, whole), np.empty(shape, dtype)
        errors = each.quantize(values, products.copy(), by, np.dtype(dtype), residuals)
        each.rebuild(products, residuals, by, back)
        assert_array_equal(errors, np.abs(back - values))
        found.append((residuals.tobytes(), back.tobytes()))
    assert found[0] == found[1]


@given(shapes, st.sampled_from([0, 1, 17, 47, 100, 1030]), st.booleans(), st.sampled_from([1, 15]))
def test_adding_a_product(shape, width, is_transposed, longer):
    shape = shape[0], shape[1] * longer
    a = values_of(shape[::-1], "f4").T if is_transposed else values_of(shape, "f4")
    b, start = values_of((shape[1], width), "f4"), values_of((shape[0], width), "f4")
    expected, size = start + a.astype(float) @ b, np.abs(start) + np.abs(a) @ np.abs(b)
    for each in (compiled, plain):
        each.add_product(a, b, total := start.copy())
        assert (np.abs(total - expected) <= 2e-6 * size).all()
