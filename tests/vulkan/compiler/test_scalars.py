"""A scalar reaches a kernel exactly, as a constant or an argument, in a plan or under TVM's machine."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest
import tvm
from tvm import relax, te, tirx

from targets import vulkan
from tests.vulkan.graphs import compile_graph, emitted_kernels, make_module

pytestmark = pytest.mark.device

MASK = np.array([True, False, False, True, False])
PAIRS = pytest.mark.parametrize(
    ("dtype", "a", "b"),
    [
        ("float32", 3, -7),
        ("int32", 16777217, -7),
        ("int64", 16777217, -7),
        ("int64", 2**62 + 1, -(2**63)),
        ("uint32", 2**32 - 1, 0),
        ("bool", True, False),
    ],
)


def run_plan(mod, *arguments):
    return vulkan.compile(mod)(*arguments)


def run_machine(mod, *arguments, tuned=True):
    target, device = vulkan.target(), tvm.vulkan(0)
    executable = tvm.compile(mod, target, relax_pipeline=vulkan.pipeline(target) if tuned else "default")
    arguments = [tvm.runtime.tensor(a, device) if isinstance(a, np.ndarray) else a for a in arguments]
    return relax.VirtualMachine(executable, device)["main"](*arguments).numpy()


def run_stock(mod, *arguments):
    return run_machine(mod, *arguments, tuned=False)


FLOWS = pytest.mark.parametrize("run", [run_plan, run_machine, run_stock])


def with_scalar_arguments(tensor_type, dtypes, element):
    """A module of one kernel: `element(value, scalars)` for each value of a tensor."""
    tensor = relax.Var("tensor", relax.TensorType(*tensor_type))
    scalars = [tirx.Var(f"s{i}", dtype) for i, dtype in enumerate(dtypes)]
    placeholder = te.placeholder(tensor_type[0], tensor_type[1])
    params = [tirx.Var(f"p{i}", dtype) for i, dtype in enumerate(dtypes)]
    result = te.compute(tensor_type[0], lambda i: element(placeholder[i], params))
    builder = relax.BlockBuilder()
    kernel = builder.add_func(
        te.create_prim_func([placeholder, *params, result]).without_attr("global_symbol"), "kernel"
    )
    with builder.function("main", [tensor, *scalars]):
        with builder.dataflow():
            call = relax.call_tir(kernel, [tensor, *scalars], relax.TensorType(tensor_type[0], result.dtype))
            output = builder.emit_output(call)
        builder.emit_func_output(output)
    return builder.get()


def assert_where(actual, dtype, a, b):
    np.testing.assert_array_equal(actual, np.where(MASK, np.array(a, dtype), np.array(b, dtype)), strict=True)


@FLOWS
@PAIRS
def test_where_of_constants(run, dtype, a, b):
    constants = [relax.const(np.array(value, dtype), dtype) for value in (a, b)]
    mod = make_module(lambda mask: relax.op.where(mask, *constants), [([5], "bool")])
    assert_where(run(mod, MASK), dtype, a, b)


@FLOWS
@PAIRS
def test_where_of_rank_0_tensors(run, dtype, a, b):
    mod = make_module(relax.op.where, [([5], "bool"), ([], dtype), ([], dtype)])
    assert_where(run(mod, MASK, np.array(a, dtype), np.array(b, dtype)), dtype, a, b)


@FLOWS
@PAIRS
def test_where_of_scalar_arguments(run, dtype, a, b):
    mod = with_scalar_arguments(([5], "bool"), [dtype] * 2, lambda mask, pair: tirx.Select(mask, *pair))
    assert_where(run(mod, MASK, np.array(a, dtype).item(), np.array(b, dtype).item()), dtype, a, b)


@FLOWS
def test_scalars_past_the_push_constants_go_through_a_buffer(run):
    count = vulkan.devices()[0].max_push_constant_bytes // 8 + 2
    values = [(-1) ** i * (2**40 + i) for i in range(count)]

    def pick(index, scalars):
        result = scalars[0]
        for i, scalar in enumerate(scalars):
            result = tirx.Select(index == i, scalar, result)
        return result

    with emitted_kernels() as kernels:
        mod = with_scalar_arguments(([count], "int32"), ["int64"] * count, pick)
        assert run(mod, np.arange(count, dtype=np.int32), *values).tolist() == values
    assert [kernel.arguments_in_buffer for kernel in kernels] == [True]


def test_a_replay_sees_a_changed_scalar():
    model = vulkan.compile(with_scalar_arguments(([5], "float32"), ["float32"], lambda x, s: x / s[0]))
    x = np.arange(1, 6, dtype=np.float32)
    for divisor in (2.0, 4.0, 2.0, 0.0, -0.0, np.nan, 2):
        with np.errstate(divide="ignore"):
            np.testing.assert_array_equal(model(x, divisor), x / np.float32(divisor))


def test_the_whole_range_of_uint64_arrives():
    model = vulkan.compile(
        with_scalar_arguments(([5], "bool"), ["uint64"] * 2, lambda m, s: tirx.Select(m, *s))
    )
    assert_where(model(MASK, 2**64 - 1, 2**63), "uint64", 2**64 - 1, 2**63)


def test_no_identity_of_real_numbers_is_applied_to_floats():
    x, zero = np.float32([np.nan, np.inf, -2]), relax.const(0.0)

    def function(x):
        op = relax.op
        return relax.Tuple(
            [op.subtract(x, x), op.equal(x, x), op.multiply(x, zero), op.divide(zero, x), op.divide(x, zero)]
        )

    with np.errstate(all="ignore"):
        expected = [x - x, x == x, x * 0, 0 / x, x / 0]
    for actual, wanted in zip(compile_graph(function, [x])(x), expected, strict=True):
        np.testing.assert_array_equal(actual, wanted, strict=True)


def test_casts_to_and_from_bfloat16():
    x = np.float32([1.00390625, 1.01171875, -3e38, np.inf, 0.1])
    narrow = x.astype(ml_dtypes.bfloat16)

    def function(x, narrow):
        down, up = partial(relax.op.astype, dtype="bfloat16"), partial(relax.op.astype, dtype="float32")
        return relax.Tuple([down(x), up(narrow), up(down(x)), relax.op.flip(narrow, 0)])

    results = compile_graph(function, [x, narrow])(x, narrow)
    for actual, wanted in zip(results, [narrow, narrow, narrow, narrow[::-1]], strict=True):
        np.testing.assert_array_equal(actual.astype(float), wanted.astype(float))
