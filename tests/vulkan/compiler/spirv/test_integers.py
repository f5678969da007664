import numpy as np
import pytest
from tvm import tirx

from tests.vulkan.compiler.spirv.harness import elementwise, is_refused

pytestmark = [pytest.mark.device, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
bare_or_not = pytest.mark.parametrize("bare", [False, True], ids=["native", "emulated"])


def samples(dtype):
    info, rng = np.iinfo(dtype), np.random.default_rng(1)
    edges = [info.min, info.min + 1, info.max, -9, -4, -1, 0, 1, 2, 4, 9]
    edges += [2**24 + 1, 2**32, 2**32 + 5, -(2**40)]
    drawn = rng.integers(info.min, info.max, 10, dtype) >> rng.integers(0, info.bits, 10).astype(dtype)
    return np.array([n for n in edges if info.min <= n <= info.max] + drawn.tolist(), dtype)


def pairs(dtype):
    """An odd number of pairs, so that narrow tensors end inside a word."""
    a, b = (axis.ravel() for axis in np.meshgrid(samples(dtype), samples(dtype)))
    return a[len(a) % 2 == 0 :].copy(), b[len(b) % 2 == 0 :].copy()


@bare_or_not
@pytest.mark.parametrize("dtype", INTEGERS)
def test_arithmetic_wraps_as_numpy_does(dtype, bare):
    def both(a, b, low, high, bits):
        arithmetic = [a + b, a - b, a * b, low(a, b), high(a, b)]
        bitwise = [a & b, a | b, a ^ b, ~a, a << (b & bits), a >> (b & bits)]
        return [*arithmetic, *bitwise, a < b, a >= b, a != b]

    a, b = pairs(dtype)
    bits = np.iinfo(dtype).bits - 1
    results = elementwise(
        lambda x, y: map(tirx.convert, both(x, y, tirx.min, tirx.max, tirx.const(bits, dtype))),
        a,
        b,
        bare=bare,
    )
    for result, expected in zip(results, both(a, b, np.minimum, np.maximum, bits), strict=True):
        np.testing.assert_array_equal(result, expected)


@bare_or_not
@pytest.mark.parametrize("dtype", INTEGERS)
def test_division_of_negatives_and_by_zero(dtype, bare):
    a, b = pairs(dtype)
    floor, modulo, remainder = elementwise(lambda x, y: [x // y, x % y, tirx.truncmod(x, y)], a, b, bare=bare)
    np.testing.assert_array_equal(floor, a // b)
    np.testing.assert_array_equal(modulo, a % b)
    np.testing.assert_array_equal(remainder, np.fmod(a, b))


@bare_or_not
@pytest.mark.parametrize("dtype", [*INTEGERS, "bool"])
def test_casts_from(dtype, bare):
    x = np.array([True, False, True]) if dtype == "bool" else samples(dtype)
    wanted = [*INTEGERS, "bool", "float32"]
    results = elementwise(lambda value: [value.astype(to) for to in wanted], x, bare=bare)
    for to, result in zip(wanted, results, strict=True):
        np.testing.assert_array_equal(result, x.astype(to), err_msg=to)


@bare_or_not
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_floats_truncate_to_integers_and_back(dtype, bare):
    if is_refused(dtype):
        return
    x = np.array([0, 0.9, -0.9, 5.5, -100.25, *([3e9, -(2.0**53), 2.0**62] * (dtype != "float16"))], dtype)
    whole, back, flag = elementwise(
        lambda v: [v.astype("int64"), v.astype("int64").astype(dtype), v.astype("bool")], x, bare=bare
    )
    np.testing.assert_array_equal(whole, x.astype("int64"))
    np.testing.assert_array_equal(back, np.trunc(x))
    np.testing.assert_array_equal(flag, x != 0)


@bare_or_not
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
def test_bit_counts(dtype, bare):
    x, bits = samples(dtype), np.iinfo(dtype).bits
    unsigned = [int(n) % 2**bits for n in x]
    zeros, ones = elementwise(lambda v: [tirx.clz(v), tirx.popcount(v)], x, bare=bare)
    assert zeros.tolist() == [bits - n.bit_length() for n in unsigned]
    assert ones.tolist() == [n.bit_count() for n in unsigned]


@bare_or_not
def test_bools(bare):
    a, b = np.array([0, 0, 1, 1, 1, 0, 1], bool), np.array([0, 1, 0, 1, 1, 1, 0], bool)
    results = elementwise(
        lambda x, y: [tirx.And(x, y), tirx.Or(x, y), tirx.Not(x), x ^ y, tirx.max(x, y)], a, b, bare=bare
    )
    np.testing.assert_array_equal(results, [a & b, a | b, ~a, a ^ b, a | b])
