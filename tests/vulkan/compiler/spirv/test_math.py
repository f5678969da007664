import math

import numpy as np
import pytest
from tvm import tirx

from targets.vulkan.compiler.spirv.writer.disassembly import disassemble
from tests.vulkan.compiler.spirv.harness import elementwise, is_refused
from tests.vulkan.graphs import emitted_kernels

pytestmark = [pytest.mark.device, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

FLOATS = ["float32", "float64", "float16"]
TOLERANCE = {"float16": 1e-3, "float32": 1.5e-6, "float64": 2e-14}
SPECIAL = [0, 1, -1, 0.5, -0.5, 2, 1 + 1e-4, 1 - 1e-4, math.pi, -math.pi / 2, np.inf, -np.inf, np.nan]

UNARY = {
    "exponentials": {
        "exp": np.exp,
        "exp2": np.exp2,
        "sinh": np.sinh,
        "cosh": np.cosh,
        "tanh": np.tanh,
        "erf": np.vectorize(math.erf),
    },
    "logarithms": {
        "log": np.log,
        "log2": np.log2,
        "log10": np.log10,
        "log1p": np.log1p,
        "asinh": np.arcsinh,
        "acosh": np.arccosh,
        "atanh": np.arctanh,
    },
    "circular": {"sin": np.sin, "cos": np.cos, "tan": np.tan},
    "inverse circular": {"asin": np.arcsin, "acos": np.arccos, "atan": np.arctan},
    "plain": {
        "sqrt": np.sqrt,
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "floor": np.floor,
        "ceil": np.ceil,
        "trunc": np.trunc,
        "nearbyint": np.rint,
        "abs": np.abs,
    },
}


def samples(dtype):
    rng, decades = np.random.default_rng(0), {"float16": 4, "float32": 30, "float64": 300}[dtype]
    wide = 10.0 ** rng.uniform(-decades, decades, 400) * rng.choice([-1, 1], 400)
    return np.concatenate([SPECIAL, wide, rng.uniform(-1, 1, 300), rng.uniform(-12, 12, 300)]).astype(dtype)


def assert_close(actual, exact, name, growth=0):
    """Relative to each value, as functions near their zeros deserve. Subnormals may be flushed."""
    expected, info = exact.astype(actual.dtype), np.finfo(actual.dtype)
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite], err_msg=name)
    allowed = TOLERANCE[str(actual.dtype)] * (1 + growth) * np.abs(exact) + float(info.smallest_normal)
    wrong = finite & ~(np.abs(actual - exact) <= allowed)
    assert not wrong.any(), (
        f"{name}: {actual[wrong][:4]} for {exact[wrong][:4]} at {np.flatnonzero(wrong)[:4]}"
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("group", UNARY)
def test_function_matches_numpy(group, dtype):
    if is_refused(dtype):
        return
    x = samples(dtype)
    results = elementwise(lambda value: [getattr(tirx, name)(value) for name in UNARY[group]], x)
    for (name, reference), result in zip(UNARY[group].items(), results, strict=True):
        # Vulkan allows the float32 exp an error that grows with its argument.
        growth = (
            np.minimum(np.abs(x), 100) / 8 if name in ("exp", "sinh", "cosh") and dtype == "float32" else 0
        )
        assert_close(result, reference(x.astype("float64")), name, growth)


def pairs(dtype):
    values = [0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, 2.5, 7, -7.25, 101, np.inf, -np.inf, np.nan]
    return [axis.ravel().astype(dtype) for axis in np.meshgrid(values, values)]


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_of_two_arguments(dtype):
    if is_refused(dtype):
        return
    x, y = pairs(dtype)
    references = [np.power, np.arctan2, np.hypot, np.fmod, np.maximum, np.minimum]
    functions = [tirx.power, tirx.atan2, tirx.hypot, tirx.fmod, tirx.max, tirx.min]
    results = elementwise(lambda a, b: [function(a, b) for function in functions], x, y)
    for reference, result in zip(references, results, strict=True):
        exact = reference(x.astype("float64"), y.astype("float64"))
        growth = np.nan_to_num(np.abs(np.log(np.abs(exact))), posinf=0) / 4 if reference is np.power else 0
        assert_close(result, exact, reference.__name__, growth)


def test_whole_powers_are_exact():
    x, y = np.float32([2, -3, 10, 7, -1]), np.float32([10, 5, 7, 0, 33])
    given, cubed = elementwise(lambda a, b: [tirx.power(a, b), tirx.power(a, 3.0)], x, y)
    assert given.tolist() == [1024, -243, 10**7, 1, -1]
    assert cubed.tolist() == [8, -27, 1000, 343, -1]


@pytest.mark.parametrize("bare", [False, True])
def test_narrowing_to_half_rounds_to_even(bare):
    x = np.float32([2049, 2051, 2049.5, -2051, 4099, 65503, 65519, 65520, 1e9, -np.inf, np.nan, 0.1, 1e-4])
    (result,) = elementwise(lambda value: [value.astype("float16")], x, bare=bare)
    np.testing.assert_array_equal(result, x.astype("float16"))


@pytest.mark.parametrize(("wide", "narrow"), [("float32", "float16"), ("float64", "float32")])
def test_a_narrowing_rounds_though_it_is_widened_again(wide, narrow):
    x = np.array([1.0004, 2049, 1 + 2**-40, 0.1, 2**24 + 1], wide)
    if not is_refused(wide):
        (result,) = elementwise(lambda value: [value.astype(narrow).astype(wide)], x)
        np.testing.assert_array_equal(result, x.astype(narrow).astype(wide))


def test_no_instruction_that_vulkan_leaves_loose():
    with emitted_kernels() as kernels:
        names = [name for group in UNARY.values() for name in group]
        elementwise(
            lambda x: [sum(getattr(tirx, name)(x) for name in names) + tirx.power(x, x)], samples("float32")
        )
        elementwise(lambda a: [a % (a + 3), tirx.truncmod(a, a - 3)], np.int32([-7, 7]))
    lines = [line.split() for kernel in kernels for line in disassemble(kernel.spirv).splitlines()]
    extended = {line[5] for line in lines if "OpExtInst" in line}
    assert "Exp" in extended
    assert extended <= {"Exp", "Sqrt", "FAbs", "Floor", "Ceil", "RoundEven", "Fma"}
    assert not {"OpSRem", "OpSMod", "OpFRem", "OpFMod"} & {word for line in lines for word in line}
